"""Runs a command, and ends all that it started once it is over or the daemon is gone.

It stands in for a pid namespace where there is no bubblewrap: `tether.py DAEMON_PID COMMAND...`.
"""

import contextlib
import ctypes
import os
import subprocess
import sys

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_POLL_S = 0.2


def tethered() -> list[str]:
    """What to put before a command."""
    return [sys.executable, "-E", "-P", __file__, str(os.getpid())]


def _main(daemon: int, argv: list[str]) -> int:
    if sys.platform == "linux":  # Orphans become our children, however they detach themselves.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(argv)
    except OSError as error:
        os.write(2, os.fsencode(f"{argv[0]}: {error.strerror}\n"))
        return 127
    while child.returncode is None and os.getppid() == daemon:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_POLL_S)
    code = 1 if child.returncode is None else child.returncode
    while left := psutil.Process().children(recursive=True):
        for process in left:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(left, timeout=_POLL_S)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(_main(int(sys.argv[1]), sys.argv[2:]))
