"""Notices when something that snapshots leave out is destroyed, so that an undo can say so."""

import os
import stat
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from knockon.files import opened
from knockon.schemas.tree import Lost
from knockon.workspace.exclusions import LeftOut

_REPOSITORY = LeftOut("a git repository")
_WATCHED_ROLES = ("data", "dependencies")
"""Each build replaces files in its output, so only the removal of all of that counts."""
_MAX_WATCHED = 200
"""Each costs a `stat` at every look. For any others, only their removal is noticed."""
_MAX_NAMES = 2000
_SAMPLE_BYTES = 4096


class _Known(NamedTuple):
    """A left-out path as it was last seen: a folder's `names`, or a `sample` of a file."""

    why: LeftOut
    made_by: tuple[str, ...]
    status: os.stat_result | None = None
    names: frozenset[str] = frozenset()
    sample: int | None = None


class LossDetector:
    """A watch on the left-out paths, but for caches. Of a folder, it sees the names at its top."""

    def __init__(self, root_descriptor: int) -> None:
        self._root = root_descriptor
        self._present: dict[str, LeftOut] = {}
        self._repositories: set[str] = set()
        self._known: dict[str, _Known] = {}
        self._has_changed = False
        self.lost: dict[str, Lost] = {}
        """What `look` has found, until `recorded`."""

    def recorded(self) -> None:
        self.lost.clear()

    def reasons(self) -> dict[str, str]:
        return {path: why.reason for path, why in self._present.items()}

    def watch(self, left_out: Mapping[str, LeftOut], uncaptured: Mapping[str, str]) -> None:
        """Watch these paths, in place of those that were left out until now."""
        present = {path: LeftOut(reason, "data") for path, reason in uncaptured.items()}
        for path, why in left_out.items():
            if not why.is_cache and why.role != "state":
                present[path] = why
        self._has_changed |= present != self._present
        self._present = present

    def find_repositories(self, folders: Iterable[str]) -> None:
        for folder in folders:
            path = f"{folder}/.git".lstrip("/")
            if path not in self._repositories and self._status(path):
                self._repositories.add(path)
                self._has_changed = True

    def look(self, owners: Callable[[str], tuple[str, ...]]) -> None:
        """Compare with the last look. `owners` names the actions that may have made a path."""
        repositories = {path: self._status(path) for path in self._repositories}
        gone = {path for path, status in repositories.items() if not status}
        if self._has_changed or gone:
            self._repositories -= gone
            self._follow(dict.fromkeys(self._repositories, _REPOSITORY) | self._present, owners)
            self._has_changed = False
        for path in self._repositories - self._present.keys():
            self._known[path] = self._known[path]._replace(status=repositories[path])
        watched = (path for path, known in self._known.items() if known.why.role in _WATCHED_ROLES)
        for path in islice(watched, _MAX_WATCHED):
            self._compare(path)

    def _follow(
        self, present: Mapping[str, LeftOut], owners: Callable[[str], tuple[str, ...]]
    ) -> None:
        """Take up what has come, and let go of what has gone."""
        arrived = {}
        for path in present.keys() - self._known.keys():
            self._known[path] = _Known(present[path], owners(path))
            if status := self._status(path):
                arrived[_stamp(status)] = path
        for path in self._known.keys() - present.keys():
            known = self._known[path]
            # Otherwise it has only come into sight, or lies in something else that is left out.
            is_gone = not self._status(path)
            if is_gone and known.status and _stamp(known.status) in arrived:
                destination = arrived[_stamp(known.status)]
                self._known[destination] = self._known[destination]._replace(made_by=known.made_by)
                self._note_loss(path, f"moved it to {destination}")
            elif is_gone and not (known.status and stat.S_ISSOCK(known.status.st_mode)):
                self._note_loss(path, "deleted it")  # A socket's server makes it again.
            del self._known[path]

    def _compare(self, path: str) -> None:
        known = self._known[path]
        then, now = known.status, self._status(path)
        if then and now and _stamp(then) == _stamp(now):
            return
        if now is None:
            self._known[path] = known._replace(status=None)
            return
        if stat.S_ISDIR(now.st_mode):
            names = self._names(path)
            self._known[path] = known._replace(status=now, names=names)
            gone = known.names - names
            if known.why.role == "dependencies":  # Tools keep their caches under hidden names.
                gone = frozenset(name for name in gone if not name.startswith("."))
            if gone and len(names) < _MAX_NAMES:
                self._note_loss(path, f"deleted {min(gone)} from it")
            return
        sample = self._sample(path, now.st_size) if stat.S_ISREG(now.st_mode) else None
        self._known[path] = known._replace(status=now, sample=sample)
        if then and stat.S_ISREG(then.st_mode):
            # A file that only grew is taken to have kept what it held, as a log does.
            has_grown = now.st_size > then.st_size and now.st_ino == then.st_ino
            if not has_grown or self._sample(path, then.st_size) != known.sample:
                self._note_loss(path, "overwrote it")

    def _sample(self, path: str, size: int) -> int | None:
        """A checksum of both ends of the file's first `size` bytes."""
        length = min(size, _SAMPLE_BYTES)
        with suppress(OSError), opened(path, os.O_NOFOLLOW, dir_fd=self._root) as descriptor:
            ends = (os.pread(descriptor, length, start) for start in (0, size - length))
            return zlib.crc32(b"".join(ends))
        return None

    def _note_loss(self, path: str, what_happened: str) -> None:
        known = self._known[path]
        reason = f"{what_happened}, and it was not saved ({known.why.reason})"
        self.lost[path] = Lost(path=path, reason=reason, made_by=known.made_by)

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(path, dir_fd=self._root)
        except OSError:
            return None

    def _names(self, folder: str) -> frozenset[str]:
        opening = opened(folder, os.O_DIRECTORY, dir_fd=self._root)
        with suppress(OSError), opening as descriptor, os.scandir(descriptor) as entries:
            return frozenset(entry.name for entry in islice(entries, _MAX_NAMES))
        return frozenset()


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
