"""Times the installed hook, `status` and `log` as whole processes, against `python -c pass`.

Knockon is installed from its wheel into a clean environment, since the `.pth` files of a
development one slow the baseline down.
"""

import argparse
import json
import os
import pty
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks.support.checkouts import run
from benchmarks.support.command import percentile, positive, print_table, progress, throwaway_state

_CHECKOUT = Path(__file__).parent.parent
_BASELINE = "python -c pass"
_HOOK_TARGET, _COMMAND_TARGET = 2, 10
_FILES = 100
_EDITS = """
import sys, knockon
from pathlib import Path
with knockon.connect(".") as sidecar:
    for n in range(int(sys.argv[1])):
        path = Path(f"notes/{n % int(sys.argv[2])}.md")
        with sidecar.action("edit", input=str(path), intent=f"note {n}", wait_s=0):
            path.write_text(f"Note {n}\\n")
"""


def install(folder: Path) -> Path:
    """Returns the folder of the environment's programs."""
    run(sys.executable, "-m", "build", "--no-isolation", "--wheel", "-o", folder, _CHECKOUT)
    run(sys.executable, "-m", "venv", "--without-pip", folder / "environment")
    programs = folder / "environment" / "bin"
    pip = (sys.executable, "-m", "pip", "--python", programs / "python", "install", "-q")
    run(*pip, "--constraint", _CHECKOUT / "requirements-dev.txt", *folder.glob("*.whl"))
    return programs


def timed(
    argv: Sequence[str | Path], *, stdin: bytes = b"", terminal: bool = False
) -> tuple[float, bytes]:
    """Seconds from the start of the process to its end, and what it printed."""
    ours, theirs = pty.openpty() if terminal else os.pipe()
    source, feed = os.pipe()
    os.write(feed, stdin)
    os.close(feed)
    parts = []
    began = time.perf_counter()
    with subprocess.Popen(argv, stdin=source, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            while part := os.read(ours, 1 << 16):
                parts.append(part)
        except OSError:  # That is how a terminal says that the other side has closed.
            pass
    took_s = time.perf_counter() - began
    os.close(ours)
    os.close(source)
    if process.returncode:
        raise RuntimeError(f"{argv} ended with {process.returncode}: {b''.join(parts)!r}")
    return took_s, b"".join(parts)


def payload(project: Path, event: str, number: int) -> bytes:
    """Claude Code's, for its Read tool."""
    path = project / f"notes/{number % _FILES}.md"
    fields: dict[str, object] = {
        "session_id": "0b1f6a52-7c1e-4a55-9f0e-3d2b8c6e4a10",
        "transcript_path": str(project.parent / "transcript.jsonl"),
        "cwd": str(project),
        "permission_mode": "default",
        "hook_event_name": event,
        "tool_name": "Read",
        "tool_input": {"file_path": str(path)},
        "tool_use_id": f"toolu_{number:024}",
    }
    if event == "PostToolUse":
        file = {"filePath": str(path), "content": path.read_text(), "numLines": 1, "startLine": 1}
        fields["tool_response"] = {"type": "text", "file": file}
    return json.dumps(fields).encode()


def measure(programs: Path, project: Path, options: argparse.Namespace) -> None:
    knockon = (programs / "knockon", "-C", project)
    run(programs / "python", "-c", _EDITS, str(options.actions), str(_FILES), cwd=project)
    run(*knockon, "wait")
    settings = Path(json.loads(run(*knockon, "attach", "claude", "--json"))["settings"])
    hooks = json.loads(settings.read_text())["hooks"]
    run(*knockon, "wait")
    times: dict[str, list[float]] = defaultdict(list)
    baselines: dict[str, list[float]] = defaultdict(list)

    def take(name: str, argv: Sequence[str | Path], stdin: bytes = b"", tty: bool = False) -> bytes:
        baselines[name].append(timed([programs / "python", "-c", "pass"])[0])
        took_s, said = timed(argv, stdin=stdin, terminal=tty)
        times[name].append(took_s)
        return said

    for number in range(options.runs):
        for event in ("PreToolUse", "PostToolUse"):
            command = hooks[event][0]["hooks"][0]["command"]
            said = take(f"hook, {event}", ["sh", "-c", command], payload(project, event, number))
            if said.strip() not in (b"", b"{}"):
                raise RuntimeError(f"The hook answered a harmless call with {said!r}.")
    actions = json.loads(run(*knockon, "log", "--json"))
    recorded = [each for each in actions if (each["tool"], each["result"]) == ("Read", "ok")]
    if len(recorded) != options.runs:
        raise RuntimeError(f"Of {options.runs} calls, {len(recorded)} were recorded as finished.")

    forms = [(name, form) for name in ("status", "log") for form in ("piped", "terminal", "--json")]
    for name, form in forms:
        times[f"{name}, {form}"] = []
    for _ in range(options.runs):
        for name, form in random.sample(forms, len(forms)):
            flags = [form] if form == "--json" else []
            said = take(f"{name}, {form}", [*knockon, name, *flags], tty=form == "terminal")
            if name == "log" and not flags and said.count(b"\n") != len(actions):
                raise RuntimeError(f"`log` did not list all {len(actions)} actions.")

    print(f"{len(actions)} actions; all {len(recorded)} hooked calls were recorded")
    rows = []
    for name, taken in times.items():
        ours, theirs = statistics.median(taken), statistics.median(baselines[name])
        target = _HOOK_TARGET if name.startswith("hook") else _COMMAND_TARGET
        milliseconds = (1000 * each for each in (ours, percentile(taken, 0.9), theirs))
        rows.append((name, *milliseconds, ours / theirs, target))
    print_table(("Command", "Median ms", "90th", _BASELINE, "Ratio", "Target"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actions", type=positive, default=300, help="edits in the history")
    parser.add_argument("--runs", type=positive, default=40, help="of each command")
    options = parser.parse_args()
    with throwaway_state("Start-up"), tempfile.TemporaryDirectory() as name:
        os.environ["TERM"] = "xterm"
        folder = Path(name).resolve()
        progress("Installing the wheel")
        programs, project = install(folder), folder / "project"
        (project / "notes").mkdir(parents=True)
        for number in range(_FILES):
            (project / f"notes/{number}.md").write_text("Nothing yet\n")
        (project / "tool.py").write_text('print("hello")\n')
        run("git", "init", "-q", project)
        run(programs / "knockon", "-C", project, "start")
        try:
            measure(programs, project, options)
        finally:
            run(programs / "knockon", "-C", project, "stop")


if __name__ == "__main__":
    main()
