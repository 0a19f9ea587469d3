"""One daemon at a time for a state folder."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from knockon.errors import KnockonError

_RETRY_S = 0.01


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
        # A client that asks whether a daemon runs holds the lock for an instant.
        yield acquire(lock, patience_s=0.1)
    finally:
        os.close(lock)


def acquire(lock: int, *, patience_s: float) -> bool:
    """Whether the lock on this open file was had in time."""
    for _ in range(round(patience_s / _RETRY_S)):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(_RETRY_S)
    return False
