"""What the real tree holds now, kept current by reading only what may have changed."""

import errno
import json
import os
import stat
import time
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from knockon.errors import KnockonError
from knockon.files import opened, save_cache
from knockon.schemas.events import to_json
from knockon.schemas.settings.root import SnapshotSettings
from knockon.schemas.tree import Entry, Tree
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.blobs.encoding import LARGE_BYTES, digest
from knockon.workspace.blobs.quota import BLOCK_BYTES, QuotaError, on_disk
from knockon.workspace.exclusions import Exclusions, LeftOut, bears_on_parent, may_be_output
from knockon.workspace.ignore import Ignores
from knockon.workspace.safe_files import parent_of
from knockon.workspace.tracking.watchers import Watcher

_Stamp = tuple[int, ...]

GONE = (FileNotFoundError, NotADirectoryError)
# A second write within one tick of the file system's clock can leave the timestamps as they were.
_TICK_NS = 100_000_000
_WHOLE_SECOND_TICK_NS = 2_100_000_000
_ATTEMPTS = 3
_CHANGING = Entry(
    kind="uncaptured", reason="kept changing while it was read; it is protected once it rests"
)
_SPECIAL = Entry(
    kind="uncaptured",
    reason="a socket, pipe or device, which has no content to protect",
    reason_code="special",
)
_NO_ROOM = Entry(
    kind="uncaptured",
    reason="there is no room for it under disk.quota_gb; see `knockon gc --dry-run`",
    reason_code="no_room",
)


def lacks_room(entry: Entry | None) -> bool:
    return entry is not None and entry.reason_code == "no_room"


def unreadable(error: OSError) -> Entry:
    """The entry for a path that gave `error`, which is raised if the path is not at fault."""
    if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
        raise error
    reason = f"cannot be read ({error.strerror}); make it readable to protect it"
    return Entry(kind="uncaptured", reason=reason)


def _stamp(status: os.stat_result) -> _Stamp:
    return (status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


@dataclass(frozen=True, slots=True, kw_only=True)
class CaptureLimits:
    """What one capture may leave unsaved."""

    can_wait: Callable[[str, os.stat_result], bool] = lambda path, status: False
    """Whether a changed file may keep its accepted entry for now."""
    drops_bulk: bool = False
    """A large or git-ignored file that the quota has no room for becomes `uncaptured`."""
    keeps_unfit: bool = False
    """Such files stay unsaved though there is room now, lest a running call be named for them."""


class FileReader:
    """A reader of files into blobs, which remembers those that need not be read again.

    `tree` is the accepted one, which its owner keeps up to date.
    """

    def __init__(
        self, root: Path, root_descriptor: int, blobs: Blobs, tree: Tree, *, max_file_mb: float
    ) -> None:
        self._postponed: set[str] = set()
        """The changed files that were not read."""
        self._limits = CaptureLimits()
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

    def begin(self, limits: CaptureLimits) -> frozenset[str]:
        """Start a capture. Returns the paths that are `due`, which it has to look at again."""
        self._limits = limits
        due, self._postponed = self.due(), set()
        return due

    def due(self) -> frozenset[str]:
        """The files that were postponed, and those that found no room where there is more now."""
        used = self._blobs.quota.used
        unfit = (path for path, (_, then) in self._unfit.copy().items() if used < then)
        return frozenset([*self._postponed.copy(), *unfit])

    def recall(self, path: str, status: os.stat_result) -> Entry | None:
        """The entry, if `status` settles it without reading."""
        refusal = None if stat.S_ISLNK(status.st_mode) else self._refuse(status)
        if refusal:
            return refusal
        known = self._known.get(path)
        if known and known[0] == _stamp(status):
            return known[1]
        if path in self._unfit:
            size, used = self._unfit[path]
            has_room = self._blobs.quota.used < used and not self._limits.keeps_unfit
            if status.st_size >= size and not has_room:
                return _NO_ROOM
        accepted = self._tree.get(path)
        if accepted and accepted.kind == "file" and self._limits.can_wait(path, status):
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
        is_link = stat.S_ISLNK(status.st_mode)
        try:
            if is_link:
                content = os.readlink(os.fsencode(path), dir_fd=self._root)
            elif isinstance(outcome := self._read_file(path), Entry):
                return outcome
            else:
                content, status = outcome
        except GONE:
            return None
        except OSError as error:
            replaced = error.errno in (errno.ELOOP, errno.EINVAL)
            return _CHANGING if replaced else unreadable(error)
        blob = self._store(path, content)
        if blob is None:
            return _NO_ROOM
        if is_link:
            entry = Entry(kind="link", blob=blob, size=len(content))
        else:
            mode = stat.S_IMODE(status.st_mode)
            entry = Entry(kind="file", blob=blob, mode=mode, size=len(content))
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

    def forget_unfit(self, found: Tree) -> None:
        """Stop waiting for room for files that are gone."""
        self._unfit = {path: at for path, at in self._unfit.items() if lacks_room(found.get(path))}

    def save(self, file: Path, found: Tree) -> None:
        rows = [(path, e.blob, *stamp) for path, (stamp, e) in self._known.items() if path in found]
        save_cache(file, to_json(rows))

    def _store(self, path: str, content: bytes) -> str | None:
        """`None` if the file has to go without."""
        was_unfit = self._unfit.pop(path, None) is not None
        try:
            return self._blobs.put(content, is_bulk=True)
        except QuotaError:
            is_new = path not in self._tree or lacks_room(self._tree[path])
            is_ignored = (is_new or len(content) > BLOCK_BYTES) and self._ignores.ignored(path)
            if len(content) <= LARGE_BYTES and not is_ignored:
                return self._blobs.put(content)
            if not (was_unfit or self._limits.drops_bulk):
                raise
        self._unfit[path] = (len(content), self._blobs.quota.used)
        return None

    def _refuse(self, status: os.stat_result) -> Entry | None:
        if not stat.S_ISREG(status.st_mode):
            return _SPECIAL
        return self._oversized if status.st_size > self._max_bytes else None

    def _read_file(self, path: str) -> tuple[bytes, os.stat_result] | Entry:
        # The path may have become a link or a pipe since it was listed.
        with opened(path, os.O_NOFOLLOW | os.O_NOCTTY, dir_fd=self._root) as descriptor:
            for _ in range(_ATTEMPTS):
                status = os.fstat(descriptor)
                if refusal := self._refuse(status):
                    return _CHANGING if stat.S_ISDIR(status.st_mode) else refusal
                content = _read_start(descriptor, status.st_size)
                later = os.fstat(descriptor)
                if len(content) != status.st_size:
                    continue
                if _stamp(later) == _stamp(status):
                    return content, status
                # A log that only grew did hold exactly these bytes a moment ago.
                has_grown = later.st_size > status.st_size
                if has_grown and _read_start(descriptor, status.st_size) == content:
                    return content, status
            return _CHANGING


def _read_start(descriptor: int, size: int) -> bytes:
    content = os.pread(descriptor, size, 0)
    while len(content) < size:
        more = os.pread(descriptor, size - len(content), len(content))
        if not more:
            break
        content += more
    return content


def enclosing(path: str, among: Container[str]) -> str | None:
    """The nearest of `among` that is `path` or a folder above it. The root is the empty path."""
    while path not in among:
        if not path:
            return None
        path = parent_of(path)
    return path


class LiveTree:
    """The tree on disk. After an error it is sound again once `update` has covered the root."""

    def __init__(
        self,
        root_descriptor: int,
        exclusions: Exclusions,
        reader: FileReader,
        blobs: Blobs,
        settings: SnapshotSettings,
        accepted: Tree,
    ) -> None:
        self.found: dict[str, Entry] = {}
        self.left_out: dict[str, LeftOut] = {}
        """Paths that exist but are not looked into."""
        self.uncaptured: dict[str, str] = {}
        self.left_out_version = 1
        """It rises whenever `left_out` changes."""
        self._altered = set(accepted)
        self._root = root_descriptor
        self._exclusions = exclusions
        self._reader = reader
        self._blobs = blobs
        self._max_files = settings.max_files
        self._accepted = accepted
        self._children: dict[str, set[str]] = {}
        self._inodes: dict[str, int] = {}
        self._hard_links: dict[str, int] = {}
        self._maybe_output: set[str] = set()
        self._awaiting_evidence: set[str] = set()

    def update(self, written: Iterable[str], watcher: Watcher, *, everything: bool) -> None:
        self._watcher = watcher
        starts = {""} if everything else set()
        for path in written:
            self._reader.forget(path)
            if not everything:
                starts.update(self._starts_for(path))
        # Listing comes first, so that a limit is met before anything is stored.
        self._walk(starts)
        if self._newly_linked and "" not in starts:
            self._walk({""})  # The file's other names got no event, and could be anywhere.
        unread = self._unread
        fresh = sum(path not in self.found for path in unread)
        folders = len(self._children) - 1
        self._enforce_max_files(len(self.found) + fresh - folders)
        self._blobs.quota.expect(sum(on_disk(status.st_size) for status in unread.values()))
        self._blobs.require_room(sum(status.st_size for status in unread.values()))
        while unread:
            path, status = unread.popitem()
            self._record(path, self._reader.read(path, status))

    def take_altered(self) -> set[str]:
        """Where `found` has changed since the last call; at first, all the accepted paths too."""
        altered, self._altered = self._altered, set()
        return altered

    def is_one_small_file(self, path: str, max_bytes: int) -> bool:
        """Whether an update for `path` comes down to one file, of at most this size."""
        if path in self._children or list(self._starts_for(path)) != [path]:
            return False
        try:
            status = os.lstat(path, dir_fd=self._root)
        except OSError:
            return True
        return stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and status.st_size <= max_bytes

    def _starts_for(self, path: str) -> Iterable[str]:
        if path == ".git":
            return
        if path.rpartition("/")[2] == ".gitignore":
            yield from self._maybe_output
        if undecided := enclosing(parent_of(path), self._awaiting_evidence):
            path = undecided
        elif bears_on_parent(path):
            path = parent_of(path)
        while path and not self._is_same_folder(parent_of(path)):
            path = parent_of(path)
        yield path

    def _is_same_folder(self, path: str) -> bool:
        """Whether `path` still leads to the folder that was listed, and not through a new link."""
        if not path or path not in self._inodes:
            return not path
        try:
            return os.lstat(path, dir_fd=self._root).st_ino == self._inodes[path]
        except OSError:
            return False

    def _walk(self, starts: set[str]) -> None:
        self._unread: dict[str, os.stat_result] = {}
        self._due: list[str] = []
        self._newly_linked = False
        self._count = 0
        if "" in starts:
            self._due.append("")
        for path in starts:
            if path and enclosing(parent_of(path), starts) is None:
                self._look_at(path)
        while self._due:
            self._list(self._due.pop())

    def _look_at(self, path: str) -> None:
        siblings = self._children[parent_of(path)]
        try:
            status = os.lstat(path, dir_fd=self._root)
        except GONE:
            siblings.discard(path)
            self._drop(path)
        except OSError as error:
            siblings.add(path)
            self._leave_unreadable(path, error)
        else:
            siblings.add(path)
            self._classify(path, status)

    def _classify(self, path: str, status: os.stat_result) -> None:
        folder = stat.S_ISDIR(status.st_mode)
        if verdict := self._exclusions.judge_name(path, folder=folder):
            self._drop(path, verdict)
            return
        if folder:
            self._due.append(path)
            return
        self._count += 1
        if path in self._children or path in self.left_out:
            self._drop(path)
        if status.st_nlink > 1:
            # A write is reported only to the folder of the name that it went through.
            self._watcher.watch(path)
            self._newly_linked |= self._hard_links.get(path) != status.st_ino
            self._hard_links[path] = status.st_ino
            try:
                status = os.lstat(path, dir_fd=self._root)  # For a write just before the watch.
            except OSError:
                self._reader.forget(path)
        elif self._hard_links.pop(path, None) is not None:
            self._watcher.forget(path)
        if (entry := self._reader.recall(path, status)) is None:
            self._unread[path] = status
        elif entry is not self.found.get(path):
            self._record(path, entry)

    def _list(self, folder: str) -> None:
        self._watcher.watch(folder)
        try:
            status, verdict, children = self._read_folder(folder)
        except OSError as error:
            if not folder:
                raise
            if isinstance(error, GONE):
                self._drop(folder)
            else:
                self._leave_unreadable(folder, error)
            return
        if verdict:
            # The watch on its top stays, to tell when the verdict no longer holds.
            self._drop(folder, verdict, keep_watch=True)
        else:
            for path in self._children.get(folder, set()) - children.keys():
                self._drop(path)
            self._children[folder] = set(children)
            self._inodes[folder] = status.st_ino
            self._set_left_out(folder, None)
            names = [path.rpartition("/")[2] for path in children]
            if folder and self._exclusions.awaits_evidence(folder, names):
                self._awaiting_evidence.add(folder)
            else:
                self._awaiting_evidence.discard(folder)
            if folder:
                self._record(folder, Entry(kind="folder", mode=stat.S_IMODE(status.st_mode)))
            for path, child in children.items():
                self._classify(path, child)
            self._enforce_max_files(self._count)
        if may_be_output(folder):
            self._maybe_output.add(folder)

    def _read_folder(
        self, folder: str
    ) -> tuple[os.stat_result, LeftOut | None, dict[str, os.stat_result]]:
        with opened(folder or ".", os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=self._root) as descriptor:
            names = os.listdir(descriptor)
            saved = self._saved_in(folder, names)
            verdict = None
            if folder:
                verdict = self._exclusions.judge_contents(folder, names, saved=saved)
            prefix = f"{folder}/" if folder else ""
            children = {}
            for name in () if verdict else names:
                try:
                    if name != ".git":
                        children[prefix + name] = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
            return os.fstat(descriptor), verdict, children

    def _saved_in(self, folder: str, names: Container[str]) -> Tree | None:
        """The accepted tree, unless an ignore rule may just have made `folder` a candidate."""
        was_source = folder in self._children and folder not in self._awaiting_evidence
        has_marker = "pyvenv.cfg" in names or "CACHEDIR.TAG" in names
        return None if was_source and not has_marker else self._accepted

    def _leave_unreadable(self, path: str, error: OSError) -> None:
        entry = unreadable(error)
        self._drop(path, LeftOut(entry.reason))
        self._record(path, entry)

    def _drop(self, top: str, verdict: LeftOut | None = None, *, keep_watch: bool = False) -> None:
        """Forget what was found at and below `top`, which is gone unless there is a verdict."""
        paths = [top]
        while paths:
            path = paths.pop()
            paths.extend(self._children.pop(path, ()))
            self._inodes.pop(path, None)
            self._hard_links.pop(path, None)
            self._maybe_output.discard(path)
            self._awaiting_evidence.discard(path)
            self._reader.forget(path)
            self._record(path, None)
            self._set_left_out(path, verdict if path == top else None)
            if not (keep_watch and path == top):
                self._watcher.forget(path)

    def _record(self, path: str, entry: Entry | None) -> None:
        if entry == self.found.get(path):
            return
        self._altered.add(path)
        if entry is None:
            del self.found[path]
        else:
            self.found[path] = entry
        if entry and entry.kind == "uncaptured":
            self.uncaptured[path] = entry.reason
        else:
            self.uncaptured.pop(path, None)

    def _set_left_out(self, path: str, verdict: LeftOut | None) -> None:
        if verdict == self.left_out.get(path):
            return
        self.left_out_version += 1
        if verdict is None:
            del self.left_out[path]
        else:
            self.left_out[path] = verdict

    def _enforce_max_files(self, files: int) -> None:
        if files > self._max_files:
            raise KnockonError(
                f"The workspace holds more than {self._max_files:,} files, the limit set by "
                "snapshots.max_files. Add large folders to snapshots.exclude, raise the limit, "
                "or start Knockon in a smaller folder."
            )
