"""Files that must not be replaced: those open for writing, and parts of a database.

A process that holds a replaced file goes on writing to the old one, which no longer has a name.
"""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from knockon.schemas.tree import Change
from knockon.text import listed
from knockon.workspace.databases import databases_at, main_file
from knockon.workspace.diff.renames import leaf

_SHARED_WRITABLE = re.compile(rb"^\S+ .w.s \S+ \S+ (\d+) +(/.*)$", re.MULTILINE)
_MAX_NAMED = 3


@dataclass(frozen=True, slots=True)
class InUse:
    """A file that must not be replaced, with the processes that can write to it."""

    path: str
    reason: str
    pids: tuple[int, ...] = ()


def find_in_use(root: Path, changes: Sequence[Change]) -> tuple[InUse, ...]:
    """The changes that must not be made as things stand. A change of mode alone harms nobody."""
    written = {change.path: change for change in changes if writes(change)}
    return _find(root, set(written), {path for path in written if leaf(written[path].before)})


def find_held(root: Path, paths: Iterable[str]) -> tuple[InUse, ...]:
    """Those of `paths` that a process is using, whatever would be written there."""
    return _find(root, set(paths), set())


def _find(root: Path, written: set[str], replaced: set[str]) -> tuple[InUse, ...]:
    databases = list(databases_at(root, written))
    files = WatchedFiles(root, {*written, *(path for _, members in databases for path in members)})
    writers = files.writers()
    found: dict[str, InUse] = {}
    for name, members in databases:
        own = [path for path in written if _belongs(path, name, members)]
        pids = sorted({pid for path in members for pid in writers.get(path, ())})
        others = [path for path in members if path not in written and files.has_content(path)]
        if pids and members != [name]:
            reason = f"It is part of the database {name}, which {_holding(pids)}"
        elif others and not replaced.isdisjoint(own):
            reason = (
                f"It is part of the database {name}, and to replace it without {others[0]} could "
                "corrupt that. Make the change with the database's own tools."
            )
        else:
            continue
        found.update({path: InUse(path, reason, tuple(pids)) for path in own})
    for path in written & writers.keys():
        pids = sorted(writers[path])
        found.setdefault(path, InUse(path, f"It is a file that {_holding(pids)}", tuple(pids)))
    return tuple(found[path] for path in sorted(found))


def writes(change: Change) -> bool:
    """Whether it makes, replaces or deletes a file or link."""
    before, after = leaf(change.before), leaf(change.after)
    if before and after:
        return (before.kind, before.blob) != (after.kind, after.blob)
    return before != after


def _belongs(path: str, database: str, members: Sequence[str]) -> bool:
    return path in members or path.startswith(f"{database}/") or main_file(path) == database


def _holding(pids: Sequence[int]) -> str:
    names = []
    for pid in pids[:_MAX_NAMED]:
        try:
            # Its arguments may hold a password, so only the program is named.
            names.append(f"{psutil.Process(pid).name()} (pid {pid})")
        except psutil.Error:
            names.append(f"pid {pid}")
    if len(pids) == 1:
        return f"{names[0]} has open for writing. Stop that process first."
    return f"{listed(names, total=len(pids))} have open for writing. Stop those processes first."


class WatchedFiles:
    """The regular files that are at these paths now. They stay known if they are then renamed."""

    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        self._statuses: dict[str, os.stat_result] = {}
        self._by_inode: dict[int, list[str]] = {}
        for path in paths:
            with suppress(OSError):
                status = os.lstat(root / path)
                if stat.S_ISREG(status.st_mode):
                    self._statuses[path] = status
                    self._by_inode.setdefault(status.st_ino, []).append(path)
        self._names = {path.rpartition("/")[2] for path in self._statuses}
        self._has_links = any(status.st_nlink > 1 for status in self._statuses.values())

    def has_content(self, path: str) -> bool:
        return path in self._statuses and self._statuses[path].st_size > 0

    def writers(self) -> dict[str, set[int]]:
        """The processes that can write to each file. Those of other users cannot be seen."""
        found: dict[str, set[int]] = {}
        look = self._in_proc if sys.platform == "linux" else self._by_psutil
        for pid in psutil.pids() if self._statuses else ():
            with suppress(OSError, psutil.Error):
                for path in look(pid):
                    found.setdefault(path, set()).add(pid)
        return found

    def _in_proc(self, pid: int) -> Iterator[str]:
        """psutil goes by names, which differ in a container, and does not tell mappings apart."""
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{descriptor}"
            with suppress(OSError):
                if self._may_be(os.readlink(link)) and os.lstat(link).st_mode & stat.S_IWUSR:
                    yield from self._same_as(os.stat(link))
        for inode, name in _SHARED_WRITABLE.findall(Path(f"/proc/{pid}/maps").read_bytes()):
            # The device in this list is not the one that `stat` gives on every file system.
            if self._may_be(os.fsdecode(name).replace("\\012", "\n")):
                yield from self._by_inode.get(int(inode), ())

    def _by_psutil(self, pid: int) -> Iterator[str]:
        """It does not say how a file was opened, so a reader counts too."""
        for file in psutil.Process(pid).open_files():
            with suppress(OSError):
                if self._may_be(file.path):
                    yield from self._same_as(os.stat(file.path))

    def _may_be(self, target: str) -> bool:
        """Other files are not looked at, since a `stat` can hang on a network file system."""
        name = target.rpartition("/")[2]
        is_known = name in self._names or name.startswith(".knockon-")
        return target.startswith("/") and (is_known or self._has_links)

    def _same_as(self, status: os.stat_result) -> list[str]:
        paths = self._by_inode.get(status.st_ino, ())
        return [path for path in paths if self._statuses[path].st_dev == status.st_dev]
