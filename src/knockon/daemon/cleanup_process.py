"""A sleeping shell that outlives a killed daemon just long enough to clear up after it."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from knockon.daemon.lock import acquire

_PATIENCE_S = 60
# A line means a clean end. The system closes the pipe without one, however the daemon dies.
_WAIT = 'read -r _ || exec "$@"'
_BOOT = (
    "import pathlib, sys; sys.path[:] = sys.argv[3:]; "
    "from knockon.maintenance.repair.after_kill import clean_up; "
    "clean_up(*map(pathlib.Path, sys.argv[1:3]))"
)


@contextlib.contextmanager
def cleanup_process(workspace: Path, folder: Path) -> Iterator[None]:
    """Wait for the last daemon's process to finish, and start one. Hold the daemon's lock.

    Where none can be had, the next start does its work.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            lock = os.open(folder / "warden.lock", os.O_CREAT | os.O_RDWR, 0o600)
            stack.callback(os.close, lock)
            # The process inherits it, so the next daemon cannot begin among things being removed.
            if not acquire(lock, patience_s=_PATIENCE_S):
                raise TimeoutError
            arguments = [str(workspace), str(folder), *filter(os.path.isabs, sys.path)]
            process = subprocess.Popen(
                ["/bin/sh", "-c", _WAIT, "cleanup", sys.executable, "-EPc", _BOOT, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                pass_fds=[lock],
                start_new_session=True,
            )
            stack.callback(process.communicate, b"\n")
        yield
