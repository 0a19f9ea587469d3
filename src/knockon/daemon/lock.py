"""One daemon at a time for a state folder."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from knockon.errors import KnockonError


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[bool]:
    """Keeps other daemons out of the state folder. False if one is there already."""
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)  # It may have been restored from a backup.
        lock = os.open(folder / "daemon.lock", os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise KnockonError(
            f"Cannot keep state in {folder}: {error.strerror}. Point KNOCKON_HOME elsewhere."
        ) from error
    try:
        yield _acquire(lock)
    finally:
        os.close(lock)


def _acquire(lock: int) -> bool:
    # A client that asks whether a daemon runs holds the lock for an instant.
    for _ in range(10):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.01)
    return False
