"""Runs the user's command in the foreground, as if we were not in between."""

import os
import resource
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from knockon.cli.terminal import note


@dataclass(frozen=True, slots=True)
class Ended:
    code: int
    """As a shell gives it."""
    usage: resource.struct_rusage | None = None


def run_child(
    argv: Sequence[str], cwd: Path, extra_env: Mapping[str, str], *, quiet: bool
) -> Ended:
    """With `quiet`, its standard output goes to standard error."""
    try:
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            env={**os.environ, "PWD": str(cwd.resolve()), **extra_env},
            stdout=sys.stderr if quiet else None,
        )
    except OSError as error:
        note((f"Cannot run {argv[0]}: {error.strerror}. Check its name and your PATH.", "red"))
        return Ended(127 if isinstance(error, FileNotFoundError) else 126)

    def forward(signum: int, frame: object) -> None:
        # A terminal sends Ctrl-C to the child as well, and a second one may mean "quit at once".
        if signum != signal.SIGINT or not sys.stdin.isatty():
            os.kill(child.pid, signum)

    passed_on = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    previous = [signal.signal(signum, forward) for signum in passed_on]
    try:
        _, status, usage = os.wait4(child.pid, 0)
    finally:
        for signum, handler in zip(passed_on, previous, strict=True):
            signal.signal(signum, handler)
    code = child.returncode = os.waitstatus_to_exitcode(status)
    return Ended(code if code >= 0 else 128 - code, usage)
