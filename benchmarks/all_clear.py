"""Times a harmless edit up to the immediate observers' all-clear, against ruff plus warm mypy.

The daemon has the default configuration, so tests and advisers run beside the checks. Edits come in
bursts of three, with random pauses, so that some meet plain mypy as it confirms an early all-clear.
After each burst the baseline makes the same edits in a copy of its own, with the daemon and its
children suspended so that they do not slow it. Then code is broken, mended and undone, and
Knockon's type errors are compared with those of a cold mypy.
"""

import argparse
import os
import random
import re
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.metadata import version

import psutil

from benchmarks.support.checkouts import RELEASES, Checkout, Release, borrow
from benchmarks.support.command import percentile, positive, print_table, progress, throwaway_state
from benchmarks.support.driving import WAIT_S, Daemon, running
from benchmarks.support.harmless import CODE_KINDS, Edit, Editor
from benchmarks.support.splices import Splice, render

_BURST = 3
_LONGEST_PAUSE_S = 4
_ATTEMPTS = 20
_ERROR = re.compile(r"^(.+?):(\d+): error: (.*?)(?:  \[[a-z-]+\])?$", re.M)
_PACKAGE = "src/click/"


def tool(checkout: Checkout, name: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    argv = [checkout.python.with_name(name), *arguments]
    done = subprocess.run(argv, cwd=checkout.root, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        raise RuntimeError(f"{name} ended with {done.returncode}: {done.stdout}{done.stderr}")
    return done


def check(checkout: Checkout) -> tuple[float, Counter[str]]:
    """The baseline's seconds, and the rules of what it found."""
    began = time.perf_counter()
    # click's settings have ruff fix what it finds.
    linted = tool(checkout, "ruff", "check", "--no-fix", "--output-format=concise").stdout
    typed = tool(checkout, "mypy").stdout
    took_s = time.perf_counter() - began
    rules = re.findall(r"^(\S+?):\d+:\d+: (\S+)", linted, re.M)
    rules += re.findall(r"^(\S+?):\d+: (error)", typed, re.M)
    return took_s, Counter(map(" ".join, rules))


def harmless_edits(copy: Checkout, count: int, rng: random.Random) -> list[Edit]:
    """Edits to the code of the package that neither tool objects to, each after those before."""
    files = [path for path in copy.files() if path.startswith(_PACKAGE) and path.endswith(".py")]
    # Work goes where the code is: a file is drawn as often as it has functions.
    weighted = [path for path in files for _ in range(copy.pristine(path).count(b"def "))]
    editor = Editor(copy.pristine, rng, files=files, imported=weighted, reached=(), taken=())
    _, standing = check(copy)
    kept: list[Edit] = []
    for edit in editor.draw(count * _ATTEMPTS):
        if edit.kind in CODE_KINDS:
            copy.write(tree(copy, [*kept, edit]))
            if check(copy)[1] == standing:
                kept.append(edit)
            else:
                copy.write({path: copy.pristine(path) for path in edit.paths} | tree(copy, kept))
        if len(kept) == count:
            copy.write({path: copy.pristine(path) for path in files})
            return kept
    raise RuntimeError(f"Only {len(kept)} edits were harmless. Ask for fewer.")


def tree(checkout: Checkout, edits: Sequence[Edit]) -> dict[str, bytes]:
    splices: list[Splice] = [splice for edit in edits for splice in edit.splices]
    return render(splices, checkout.pristine)


def act(daemon: Daemon, checkout: Checkout, files: Mapping[str, bytes]) -> tuple[float, str, str]:
    """Seconds from before the action to its feedback; the feedback; the action's id."""
    began = time.perf_counter()
    with daemon.sidecar.action("edit", input=", ".join(files), wait_s=WAIT_S) as action:
        checkout.write(files)
    return time.perf_counter() - began, action.feedback, str(action.id)


def busy(daemon: Daemon) -> set[str]:
    """The immediate observers that have not really finished. The rest must have checked."""
    observers = daemon.connection.get("/v1/observers")["items"]
    immediate = [each for each in observers if each["layer"] == "immediate"]
    if unchecked := [each for each in immediate if not (each["busy"] or each["checked"])]:
        raise RuntimeError(f"Not checked: {unchecked}")
    return {each["name"] for each in immediate if each["busy"]}


def await_confirmation(daemon: Daemon) -> None:
    """Until the immediate observers have really finished. `wait` would wait for the tests too."""
    deadline = time.monotonic() + WAIT_S
    while time.monotonic() < deadline:
        if not busy(daemon):
            return
        time.sleep(0.2)
    raise TimeoutError(f"The immediate observers had not finished after {WAIT_S} s.")


@contextmanager
def suspended(daemon: Daemon) -> Iterator[None]:
    parent = psutil.Process(daemon.connection.get("/v1/status")["pid"])
    family = [parent]
    try:
        parent.suspend()
        family += parent.children(recursive=True)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def time_edits(
    daemon: Daemon, watched: Checkout, copy: Checkout, edits: Sequence[Edit], rng: random.Random
) -> None:
    trees = [tree(copy, edits[: n + 1]) for n in range(len(edits))]
    steps = [{p: files[p] for p in edit.paths} for files, edit in zip(trees, edits, strict=True)]
    ours: list[float] = []
    theirs: list[float] = []
    early: list[bool] = []
    check(copy)
    for start in range(0, len(steps), _BURST):
        progress(f"Edit {start + 1} of {len(steps)}")
        for place, files in enumerate(steps[start : start + _BURST]):
            time.sleep(rng.uniform(0, _LONGEST_PAUSE_S) if place else 0)
            took_s, feedback, _ = act(daemon, watched, files)
            behind = busy(daemon)
            if feedback or behind - {"mypy"}:
                raise RuntimeError(f"A harmless edit got no all-clear: {feedback or behind}")
            ours.append(took_s)
            early.append(bool(behind))  # Only the resident lets a call go before plain mypy.
        await_confirmation(daemon)
        with suspended(daemon):
            for files in steps[start : start + _BURST]:
                copy.write(files)
                theirs.append(check(copy)[0])
        pairs = zip(ours[start:], theirs[start:], strict=True)
        progress(" ".join(f"{a:.2f}/{b:.2f}" for a, b in pairs))
    kinds = Counter(edit.kind for edit in edits)
    print(", ".join(f"{number} {kind}" for kind, number in kinds.most_common()), end=" ")
    print(f"in {len({path for edit in edits for path in edit.paths})} files")
    numbers = range(len(edits))
    groups = {
        "all": list(numbers),
        "first of a burst": [n for n in numbers if n % _BURST == 0],
        "later in it": [n for n in numbers if n % _BURST],
        "cleared by the resident": [n for n in numbers if early[n]],
        "cleared by plain mypy": [n for n in numbers if not early[n]],
    }
    rows = []
    for name, members in groups.items():
        if members:
            a, b = (statistics.median(times[n] for n in members) for times in (ours, theirs))
            slow = percentile([ours[n] for n in members], 0.9)
            rows.append((name, len(members), *(round(1000 * s) for s in (a, slow, b)), a / b))
    print_table(("Edits", "Count", "Median ms", "90th", "ruff + mypy", "Ratio"), rows)


def cold_errors(watched: Checkout) -> Counter[tuple[str, int, str]]:
    said = tool(watched, "mypy", "--no-pretty", f"--cache-dir={os.devnull}").stdout
    return Counter((path, int(line), text) for path, line, text in _ERROR.findall(said))


def standing_errors(daemon: Daemon) -> Counter[tuple[str, int, str]]:
    await_confirmation(daemon)
    found = [*daemon.items("/v1/findings"), *daemon.items("/v1/baseline")]
    return Counter((f["path"], f["line"], f["message"]) for f in found if f["observer"] == "mypy")


def break_and_mend(daemon: Daemon, watched: Checkout) -> bool:
    """The sequences that dmypy is known to get wrong. Whether the errors always matched."""

    def change(name: str, old: str, new: str) -> str:
        content = (watched.root / (path := _PACKAGE + name)).read_text()
        if old not in content:
            raise RuntimeError(f"{path} has no {old!r}.")
        return act(daemon, watched, {path: content.replace(old, new, 1).encode()})[2]

    def undo(action: str) -> None:
        if refusal := daemon.connection.post(f"/v1/actions/{action}/undo")["refusal"]:
            raise RuntimeError(refusal)

    def compare(step: str) -> None:
        progress(step)
        ours, cold = standing_errors(daemon), cold_errors(watched)
        rows.append((step, ours.total(), cold.total(), "yes" if ours == cold else "NO"))

    rows: list[tuple[str, int, int, str]] = []
    compare("the harmless edits")
    renaming = change("formatting.py", "def join_options(", "def joined_options(")
    renamed = change("formatting.py", "def iter_rows(", "def each_row(")
    compare("two renames")
    undo(renaming)
    undo(renamed)
    change("parser.py", "\nclass _Option:", "\n_LIMIT: int = 1\n\n\nclass _Option:")
    compare("both undone, and an edit")
    change("parser.py", "_LIMIT: int = 1", "_LIMIT: int = 1.5")
    fix = change("parser.py", "_LIMIT: int = 1.5", "_LIMIT: int = 2")
    compare("an error and its fix")
    change("globals.py", "\n_local = ", "\n_DEPTH: int = 0\n_local = ")
    undo(fix)
    change("formatting.py", "def measure_table(", "def _measure_table(")
    compare("the fix undone, and a rename")
    print_table(("After", "Knockon's errors", "Cold mypy's", "The same"), rows)
    return all(row[-1] == "yes" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--edits", type=positive, default=30)
    options = parser.parse_args()
    release = Release(next(pin for pin in RELEASES if pin.startswith("click==")))
    tools = [f"{name}=={version(name)}" for name in ("mypy", "ruff")]
    with (
        throwaway_state(f"All-clear, seed {options.seed}"),
        borrow(release, *tools) as watched,
        borrow(release, *tools) as copy,
    ):
        print(release.pin, "with", ", ".join(tools), flush=True)
        progress("Drawing edits")
        rng = random.Random(options.seed)
        drawn = release.cached(
            "-".join(map(str, ("all-clear", options.seed, options.edits, *tools))),
            lambda: [asdict(edit) for edit in harmless_edits(copy, options.edits, rng)],
        )
        edits = [Edit(e["kind"], tuple(Splice(**s) for s in e["splices"])) for e in drawn]
        with running(watched, "") as daemon:
            daemon.connection.post("/v1/wait", timeout_s=WAIT_S, advice=False)
            time_edits(daemon, watched, copy, edits, random.Random(options.seed))
            if not break_and_mend(daemon, watched):
                raise SystemExit("Knockon's findings differ from cold mypy's.")


if __name__ == "__main__":
    main()
