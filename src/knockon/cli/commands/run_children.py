"""Runs the user's command in the foreground, as if we were not in between."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from knockon.cli.terminal import note

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True, slots=True)
class Ended:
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
) -> Ended:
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

    with _handling(forward):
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
            return Ended(127 if isinstance(error, FileNotFoundError) else 126, fault=fault)
        for signum in early:
            os.kill(child.pid, signum)
        _, status, usage = os.wait4(child.pid, 0)
    code = child.returncode = os.waitstatus_to_exitcode(status)
    return Ended(code if code >= 0 else 128 - code, usage)


@contextlib.contextmanager
def _handling(handler: Callable[[int, object], None]) -> Iterator[None]:
    """A signal that is ignored, as under `nohup`, stays so: the child inherits that."""
    heeded = [signum for signum in _PASSED_ON if signal.getsignal(signum) != signal.SIG_IGN]
    previous = {signum: signal.signal(signum, handler) for signum in heeded}
    try:
        yield
    finally:
        for signum, earlier in previous.items():
            signal.signal(signum, earlier)


def _has_keyboard() -> bool:
    """Whether we are a terminal's foreground job, wherever standard input comes from."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
