"""Gives a mirror that cannot have overlays its own copy of what snapshots leave out."""

import contextlib
import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

_MAX_ENTRIES = 5000
_MAX_BYTES = 64 * 2**20
_MAX_NEIGHBOURS = 2000

_Survey: TypeAlias = dict[str, tuple[int, int]]


class SmallCopy:
    """A copy of a small file or folder, such as build output, which a check may build anew."""

    def __init__(self, real: Path, own: Path, remove: Callable[[Path], None]) -> None:
        self._real, self._own = real, own
        self._remove = remove
        self._as_copied: tuple[_Survey, _Survey | None] | None = None

    def provide(self, *, verify: bool) -> bool:
        """False if it is too large. With `verify`, also take back what a check wrote."""
        if self._as_copied and not verify:
            return True
        real = _survey(self._real)
        if real is None:
            self._as_copied = None
            return False
        if self._as_copied != (real, _survey(self._own)):
            self._remove(self._own)
            # A build may be under way. It changes the survey, so the next call copies again.
            with contextlib.suppress(OSError):
                if self._real.is_symlink():
                    self._own.symlink_to(self._real.resolve())
                elif self._real.is_dir():
                    shutil.copytree(self._real, self._own, symlinks=True)
                else:
                    shutil.copy2(self._real, self._own)
            self._as_copied = (real, _survey(self._own))
        return True


def _survey(top: Path) -> _Survey | None:
    """The size and time of all that is there; `None` if that is too much to copy."""
    found: _Survey = {}
    size, pending = 0, [str(top)]
    while pending:
        path = pending.pop()
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            found[path] = (status.st_size, status.st_ctime_ns)
            size += status.st_size
            if stat.S_ISDIR(status.st_mode):
                pending += (f"{path}/{name}" for name in os.listdir(path))
        if len(found) + len(pending) > _MAX_ENTRIES or size > _MAX_BYTES:
            return None
    return found


def link_neighbours(real: Path, own: Path, top: Path) -> None:
    """Make `../x` from `own` lead where it does from `real`, in each folder up to `top`."""
    while own != top:
        with contextlib.suppress(OSError):
            names = os.listdir(real.parent)
            present = {*os.listdir(own.parent), ".git"}
            for name in set(names) - present if len(names) <= _MAX_NEIGHBOURS else ():
                (own.parent / name).symlink_to(real.parent / name)
        real, own = real.parent, own.parent
