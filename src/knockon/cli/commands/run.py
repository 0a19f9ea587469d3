"""Commands that run something under Knockon: in the foreground, as if we were not in between."""

import contextlib
import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from knockon.cli.commands.gate import announcing, put_to_user
from knockon.cli.daemons import borrowed, catch_up, ensure, flush_exports
from knockon.cli.following import handling
from knockon.cli.options import Fdb, Http, ModeOption, Mqtt, network_flags, shared
from knockon.cli.render import report, status
from knockon.cli.terminal import note, say_json
from knockon.client.calls import CallReporter
from knockon.client.connection import Connection, UnreachableError
from knockon.client.library import rss_mb
from knockon.client.state_folder import credentials_in
from knockon.errors import KnockonError
from knockon.hosts.install.one_run import hooked

_ADVICE_WAIT_S = 60
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP)


class FailOn(StrEnum):
    """A severity, or the outcome `review`. Typer cannot repeat an option of `Literal` type."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"
    REVIEW = "review"


def run(
    agent: Annotated[list[str], typer.Argument(metavar="-- AGENT...", help="The agent's command.")],
    fail_on: Annotated[
        list[FailOn],
        typer.Option(
            help="The least severity that sends the agent back and fails the run, or "
            "`review`, to fail if tested behaviour changed. Give it twice for both.",
        ),
    ] = [FailOn.LOW],  # noqa: B006  Typer takes a list, and never changes it.
    report_file: Annotated[
        Path | None,
        typer.Option(
            "--report",
            metavar="FILE",
            help="Also write the report: JSON for *.json, else Markdown.",
        ),
    ] = None,
    unattended: Annotated[
        bool, typer.Option("--unattended", help="Never wait for a person.")
    ] = False,
    mode: ModeOption = None,
    http: Http = None,
    mqtt: Mqtt = None,
    fdb: Fdb = None,
) -> None:
    """Run an agent, tell it what its calls break, and report on its work.

    Exits with the agent's failure, else with 1 if the work is unverified.

    Example: knockon run -- claude -p "Rename total() to subtotal()"
    """
    report_file = shared.folder / report_file if report_file else None
    if report_file and not _is_writable(report_file):
        raise KnockonError(
            f"Cannot write the report to {report_file}. Name a file in a writable folder."
        )
    severities = [each for each in fail_on if each != FailOn.REVIEW]
    code = supervise(
        agent,
        report_file=report_file,
        mode=mode,
        flags=network_flags(http, mqtt, fdb),
        fail_on=severities[-1] if severities else FailOn.LOW,
        fail_on_review=FailOn.REVIEW in fail_on,
        unattended=unattended,
    )
    raise typer.Exit(code)


def _is_writable(file: Path) -> bool:
    if file.exists():
        return not file.is_dir() and os.access(file, os.W_OK)
    return file.parent.is_dir() and os.access(file.parent, os.W_OK)


def supervise(
    agent: Sequence[str],
    *,
    report_file: Path | None = None,
    mode: str | None = None,
    flags: dict[str, str] | None = None,
    fail_on_review: bool = False,
    **terms: object,
) -> int:
    connection = shared.connection()
    key = uuid.uuid4().hex
    hooks = hooked(agent, connection.workspace, connection.state, cwd=shared.folder, run=key)
    daemon = borrowed(connection, may_be_new=True, mode=mode, flags=flags, new_baseline=True)
    with hooks as launch, daemon:
        fields = {"host": "run", "key": key, "pid": os.getpid(), "intent": shlex.join(agent)}
        terms["fail_on_review"] = fail_on_review
        session = connection.post("/v1/sessions", **fields, **terms)["id"]
        status.short_introduction(connection.get("/v1/status"))
        with announcing(connection):
            hidden = credentials_in(os.environ)
            ended = run_child(
                launch.argv, shared.folder, launch.env, quiet=shared.json, without=hidden
            )
        if ended.fault:
            connection.post(f"/v1/sessions/{session}/end")
            if shared.json:
                say_json({"error": ended.fault})
            return ended.code
        ensure(connection, borrow=True)
        so_far = connection.get("/v1/report", session=session)
        has_written = any(action["changed"] or action["packages"] for action in so_far["actions"])
        # An earlier run may have left work.
        if has_written or so_far["worktrees"] or so_far["outcome"] != "verified":
            with contextlib.suppress(KeyboardInterrupt):
                catch_up(connection, advice=False, session=session)
                if not ended.code:  # An agent that failed or was interrupted is half way.
                    _enforce(connection, session)
                catch_up(connection, timeout_s=_ADVICE_WAIT_S, session=session)
        connection.post(f"/v1/sessions/{session}/end")
        result = connection.get("/v1/report", session=session) | {"agent_exit_code": ended.code}
        flush_exports(connection)
    if shared.json:
        say_json(result)
    else:
        print()
        report.show(result)
    if report_file:
        is_json = report_file.suffix == ".json"
        text = json.dumps(result, indent=2) if is_json else report.markdown(result, cut=False)
        report_file.write_text(text, encoding="utf-8")
    return ended.code or report.exit_code(result, fail_on_review=fail_on_review)


def _enforce(connection: Connection, session: str) -> None:
    """Calls through `exec`, the library or the proxy have had no stop at which to be undone."""
    if connection.get("/v1/status")["mode"] != "enforce":
        return
    if feedback := connection.post(f"/v1/sessions/{session}/finish")["feedback"]:
        note((feedback, "yellow"))
    result = connection.get("/v1/report", session=session)
    outside = {action["id"] for action in result["actions"] if action["tool"] == "external"}
    proved = (f for f in result["findings"] if f["state"] == "open" and f["verdict"] == "confirmed")
    causes = (cause["action"] for f in proved if not f["advice"] for cause in f["causes"])
    if left := [name for name in dict.fromkeys(causes) if name in outside]:
        note(
            f"Knockon did not undo {', '.join(left[:10])}: a change outside any tool call may be "
            f"yours. To take one back, run `knockon undo {left[0]}`."
        )


def execute(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD...", help="Run without a shell.")],
    intent: Annotated[str, typer.Option(metavar="TEXT", help="What the command is for.")] = "",
) -> None:
    """Run one command as an action.

    Its output and exit code pass through, and feedback goes to stderr.

    Example: knockon exec -- sed -i 's/total/subtotal/' src/cart.py
    """
    connection = shared.connection()
    with contextlib.suppress(UnreachableError):  # The mode decides, below.
        if ensure(connection, borrow=False) and os.isatty(2):
            status.short_introduction(connection.get("/v1/status"))
    key = " ".join(filter(None, ("exec", os.environ.get("KNOCKON_SESSION"))))
    calls = CallReporter(connection, "exec", key, lambda text: note((text, "yellow")))
    action = calls.begin(
        "exec",
        input=shlex.join(command),
        command=shlex.join(command),
        cwd=os.path.realpath(shared.folder),
        intent=intent,
        on_hold=lambda held: put_to_user(connection, held),
    )
    began = time.monotonic()
    ended = run_child(command, shared.folder, calls.environment(action), quiet=shared.json)
    usage = ended.usage
    reply = calls.end(
        action,
        result="failed" if ended.code else "ok",
        exit_code=ended.code,
        duration_s=time.monotonic() - began,
        cpu_s=round(usage.ru_utime + usage.ru_stime, 4) if usage else None,
        max_rss_mb=rss_mb(usage) if usage else None,
    )
    if reply["feedback"]:
        note(reply["feedback"])
    if shared.json:
        say_json(reply["action"] | {"feedback": reply["feedback"]})
    raise typer.Exit(ended.code)


@dataclass(frozen=True, slots=True)
class ChildExit:
    """How a child process ended."""

    code: int
    """As a shell gives it."""
    usage: resource.struct_rusage | None = None
    fault: str = ""
    """Why it could not be started."""


def run_child(
    argv: Sequence[str],
    cwd: Path,
    extra_env: Mapping[str, str],
    *,
    quiet: bool,
    without: Sequence[str] = (),
) -> ChildExit:
    """With `quiet`, its standard output goes to standard error. `without` names variables."""
    inherited = {name: value for name, value in os.environ.items() if name not in without}
    moved = {} if cwd == Path() else {"PWD": str(cwd.resolve())}
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(signum: int, frame: object) -> None:
        if child is None:
            early.append(signum)
        # A terminal sends Ctrl-C to the child as well, and a second one may mean "quit at once".
        elif signum not in _FROM_KEYBOARD or not _has_keyboard():
            with contextlib.suppress(ProcessLookupError):
                os.kill(child.pid, signum)

    with handling(_PASSED_ON, forward):
        try:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env={**inherited, **moved, **extra_env},
                stdout=sys.stderr if quiet else None,
                close_fds=False,  # The shell's `<(...)` and `3>file` are meant for the command.
            )
        except OSError as error:
            fault = f"Cannot run {argv[0]}: {error.strerror}. Check its name and your PATH."
            note((fault, "red"))
            return ChildExit(127 if isinstance(error, FileNotFoundError) else 126, fault=fault)
        for signum in early:
            os.kill(child.pid, signum)
        _, status, usage = os.wait4(child.pid, 0)
    code = child.returncode = os.waitstatus_to_exitcode(status)  # Not ours.
    return ChildExit(code if code >= 0 else 128 - code, usage)


def _has_keyboard() -> bool:
    """Whether we are a terminal's foreground job, wherever standard input comes from."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
