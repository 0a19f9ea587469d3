"""Gets folders out of the way at once, however long the disk takes to delete them.

A large one is moved aside, and deleted by a process that may outlive its caller.
"""

import contextlib
import fcntl
import os
import secrets
import subprocess
import sys
from pathlib import Path

from knockon.files import opened, remove_tree

DISCARDED = "discarded"
MOST_AT_ONCE = 1000
"""A folder with no more entries than this is not worth a process."""
_BOOT = (
    "import os, pathlib, sys; os.nice(10); sys.path[:] = sys.argv[2:]; "
    "from knockon.files import remove_tree; "
    "remove_tree(pathlib.Path(sys.argv[1]))"
)


def discard(path: Path, state: Path) -> None:
    """On return `path` is free for use again. It lies in the `state` folder."""
    if _is_large(path):
        with contextlib.suppress(OSError):  # A full disk may have no room even for the move.
            (state / DISCARDED).mkdir(exist_ok=True)
            return _hand_over(path.rename(state / DISCARDED / secrets.token_hex(8)))
    return remove_tree(path)


def resume_deleting(state: Path) -> None:
    """Start deleting whatever has lost its process, as after a reboot. It does not wait."""
    for folder in list(state.glob(f"{DISCARDED}/*")):
        _hand_over(folder)


def _is_large(path: Path) -> bool:
    entries = 0
    for _, folders, files in () if path.is_symlink() else os.walk(path):
        entries += len(folders) + len(files)
        if entries > MOST_AT_ONCE:
            return True
    return False


def _hand_over(folder: Path) -> None:
    """The process inherits a lock on the folder, so that a second one is never set to it."""
    with contextlib.suppress(OSError), opened(folder, os.O_DIRECTORY | os.O_NOFOLLOW) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        paths = [str(folder.absolute()), *filter(os.path.isabs, sys.path)]
        # The shell ends at once, which leaves us no child to reap.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "discard", sys.executable, "-EPc", _BOOT, *paths],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=[lock],
            start_new_session=True,
            check=False,
        )
