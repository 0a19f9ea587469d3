"""Reading files into blobs, and remembering which need not be read again."""

import errno
import json
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from knockon.schemas.tree import Entry, Tree
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.blobs.encoding import LARGE_BYTES, digest
from knockon.workspace.blobs.quota import BLOCK_BYTES, QuotaError
from knockon.workspace.ignore import Ignores

_Stamp = tuple[int, ...]

# A second write within one tick of the file system's clock can leave the timestamps as they were.
_TICK_NS = 100_000_000
_WHOLE_SECOND_TICK_NS = 2_100_000_000
_ATTEMPTS = 3
SPECIAL = Entry(
    kind="uncaptured", reason="a socket, pipe or device, which has no content to protect"
)
_RESTLESS = Entry(
    kind="uncaptured", reason="kept changing while it was read; it is protected once it rests"
)
NO_ROOM = Entry(
    kind="uncaptured",
    reason="there is no room for it under disk.quota_gb; see `knockon gc --dry-run`",
)


def unreadable(error: OSError) -> Entry:
    """The entry for a path that gave `error`, which is raised if the path is not at fault."""
    if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
        raise error
    reason = f"cannot be read ({error.strerror}); make it readable to protect it"
    return Entry(kind="uncaptured", reason=reason)


def write_json(file: Path, value: object) -> None:
    """Replace `file` whole or not at all."""
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(value, separators=(",", ":")))
    draft.replace(file)


def _stamp(status: os.stat_result) -> _Stamp:
    return (status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


@dataclass(frozen=True, slots=True, kw_only=True)
class Leeway:
    """What one capture may leave unsaved."""

    can_wait: Callable[[str, os.stat_result], bool] = lambda path, status: False
    """Whether a changed file may keep its accepted entry for now."""
    drops_bulk: bool = False
    """A large or git-ignored file that the quota has no room for becomes `NO_ROOM`."""
    keeps_unfit: bool = False
    """Such files stay unsaved though there is room now, lest a running call be named for them."""


class Contents:
    """Saves files' contents. `tree` is the accepted one, which its owner keeps up to date."""

    def __init__(
        self, root: Path, root_descriptor: int, blobs: Blobs, tree: Tree, *, max_file_mb: float
    ) -> None:
        self._postponed: set[str] = set()
        """The changed files that were not read."""
        self._leeway = Leeway()
        self._root = root_descriptor
        self._ignores = Ignores(root)
        self._blobs = blobs
        self._tree = tree
        self._unfit: dict[str, tuple[int, int]] = {}
        """The size of each file that found no room, and how much of the quota was used then."""
        self._max_bytes = max_file_mb * 2**20
        # Without size or time, so that a big file that keeps growing is no change.
        self._oversized = Entry(
            kind="uncaptured",
            reason=f"larger than {max_file_mb:g} MB; raise snapshots.max_file_mb to protect it",
        )
        self._known: dict[str, tuple[_Stamp, Entry]] = {}

    def begin(self, leeway: Leeway) -> frozenset[str]:
        """Start a capture. Returns the paths that are `due`, which it has to look at again."""
        self._leeway = leeway
        due, self._postponed = self.due(), set()
        return due

    def due(self) -> frozenset[str]:
        """The files that were postponed, and those that found no room where there is more now."""
        used = self._blobs.quota.used
        unfit = (path for path, (_, then) in self._unfit.copy().items() if used < then)
        return frozenset([*self._postponed.copy(), *unfit])

    def recall(self, path: str, status: os.stat_result) -> Entry | None:
        """The entry, if `status` settles it without reading."""
        if not stat.S_ISLNK(status.st_mode) and (refusal := self._refuse(status)):
            return refusal
        known = self._known.get(path)
        if known and known[0] == _stamp(status):
            return known[1]
        if path in self._unfit:
            size, used = self._unfit[path]
            has_room = self._blobs.quota.used < used and not self._leeway.keeps_unfit
            if status.st_size >= size and not has_room:
                return NO_ROOM
        accepted = self._tree.get(path)
        if accepted and accepted.kind == "file" and self._leeway.can_wait(path, status):
            self._postponed.add(path)
            return accepted
        return None

    def read_again(self, blob: str) -> bytes | None:
        """The bytes of a file that held `blob` when it was accepted. Any thread may ask."""
        for path, entry in list(self._tree.items()):
            if entry.blob == blob and entry.kind == "file":
                with suppress(OSError):
                    outcome = self._read_file(path)
                    if not isinstance(outcome, Entry) and digest(outcome[0]) == blob:
                        return outcome[0]
        return None

    def remembered(self) -> list[Entry]:
        """All that `recall` may give without storing it again."""
        return [entry for _, entry in self._known.values()]

    def forget(self, path: str) -> None:
        self._known.pop(path, None)

    def read(self, path: str, status: os.stat_result) -> Entry | None:
        """Store the file or link that `status` was taken of; `None` if it has gone."""
        began_ns = time.time_ns()
        try:
            if link := stat.S_ISLNK(status.st_mode):
                content = os.readlink(os.fsencode(path), dir_fd=self._root)
            elif isinstance(outcome := self._read_file(path), Entry):
                return outcome
            else:
                content, status = outcome
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            replaced = error.errno in (errno.ELOOP, errno.EINVAL)
            return _RESTLESS if replaced else unreadable(error)
        blob = self._store(path, content)
        if blob is None:
            return NO_ROOM
        entry = Entry(
            kind="link" if link else "file",
            blob=blob,
            mode=0 if link else stat.S_IMODE(status.st_mode),
            size=len(content),
        )
        tick_ns = _TICK_NS if status.st_ctime_ns % 10**9 else _WHOLE_SECOND_TICK_NS
        if status.st_ctime_ns + tick_ns < began_ns:
            self._known[path] = (_stamp(status), entry)
        return entry

    def load(self, file: Path) -> None:
        """Believe a saved stamp only for content that the tree names and the store still holds."""
        with suppress(OSError, ValueError, TypeError, RecursionError):
            for path, blob, *stamp in json.loads(file.read_bytes()):
                entry = self._tree.get(path)
                if not entry or entry.blob != blob or not self._blobs.holds(blob, entry.size):
                    continue
                mode, *_ = stamp
                shape = ("link", 0) if stat.S_ISLNK(mode) else ("file", stat.S_IMODE(mode))
                if (entry.kind, entry.mode) == shape:
                    self._known[path] = (tuple(stamp), entry)

    def forget_unfit(self, present: Tree) -> None:
        """Stop waiting for room for files that are gone."""
        self._unfit = {path: at for path, at in self._unfit.items() if present.get(path) == NO_ROOM}

    def save(self, file: Path, present: Tree) -> None:
        known = ((path, *value) for path, value in self._known.items() if path in present)
        write_json(file, [(path, entry.blob, *stamp) for path, stamp, entry in known])

    def _store(self, path: str, content: bytes) -> str | None:
        """`None` if the file has to go without."""
        was_unfit = self._unfit.pop(path, None) is not None
        try:
            return self._blobs.put(content, is_bulk=True)
        except QuotaError:
            is_new = path not in self._tree or self._tree[path] == NO_ROOM
            is_ignored = (is_new or len(content) > BLOCK_BYTES) and self._ignores.covers(path)
            if len(content) <= LARGE_BYTES and not is_ignored:
                return self._blobs.put(content)
            if not (was_unfit or self._leeway.drops_bulk):
                raise
        self._unfit[path] = (len(content), self._blobs.quota.used)
        return None

    def _refuse(self, status: os.stat_result) -> Entry | None:
        if not stat.S_ISREG(status.st_mode):
            return SPECIAL
        return self._oversized if status.st_size > self._max_bytes else None

    def _read_file(self, path: str) -> tuple[bytes, os.stat_result] | Entry:
        # The path may have become a link or a pipe since it was listed.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        descriptor = os.open(path, flags, dir_fd=self._root)
        try:
            for _ in range(_ATTEMPTS):
                status = os.fstat(descriptor)
                if refusal := self._refuse(status):
                    return _RESTLESS if stat.S_ISDIR(status.st_mode) else refusal
                content = _read_start(descriptor, status.st_size)
                later = os.fstat(descriptor)
                # A log that only grew did hold exactly these bytes a moment ago.
                if len(content) == status.st_size and (
                    _stamp(later) == _stamp(status)
                    or (
                        later.st_size > status.st_size
                        and _read_start(descriptor, status.st_size) == content
                    )
                ):
                    return content, status
            return _RESTLESS
        finally:
            os.close(descriptor)


def _read_start(descriptor: int, size: int) -> bytes:
    content = os.pread(descriptor, size, 0)
    while len(content) < size and (more := os.pread(descriptor, size - len(content), len(content))):
        content += more
    return content
