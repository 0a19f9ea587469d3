"""What the real tree holds now, kept current by looking only where it may have changed."""

import os
import stat
from collections.abc import Container, Iterable

from knockon.errors import KnockonError
from knockon.schemas.tree import Entry, Tree
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.blobs.quota import on_disk
from knockon.workspace.exclusions import LeftOut, Policy, bears_on_parent, may_be_output
from knockon.workspace.tracking.scan_contents import Contents, unreadable
from knockon.workspace.tracking.watchers import Watcher

_GONE = (FileNotFoundError, NotADirectoryError)


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def enclosing(path: str, among: Container[str]) -> str | None:
    """The nearest of `among` that is `path` or a folder above it. The root is the empty path."""
    while path not in among:
        if not path:
            return None
        path = parent_of(path)
    return path


class Survey:
    """After an error it is sound again once `update` has covered the root."""

    def __init__(
        self,
        root_descriptor: int,
        policy: Policy,
        contents: Contents,
        blobs: Blobs,
        max_files: int,
        accepted: Tree,
    ) -> None:
        self.found: dict[str, Entry] = {}
        self.left_out: dict[str, LeftOut] = {}
        """Paths that exist but are not looked into."""
        self.uncaptured: dict[str, str] = {}
        self.altered: set[str] = set()
        """Where `found` has changed. The reader clears it, and `redrawn` too."""
        self.redrawn = False
        """Whether `left_out` has changed."""
        self._root = root_descriptor
        self._policy = policy
        self._contents = contents
        self._blobs = blobs
        self._max_files = max_files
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
            self._contents.forget(path)
            if not everything:
                starts.update(self._starts_for(path))
        # Listing comes first, so that a limit is met before anything is stored.
        self._walk(starts)
        if self._newly_linked and "" not in starts:
            self._walk({""})  # The file's other names got no event, and could be anywhere.
        unread = self._unread
        fresh = sum(path not in self.found for path in unread)
        folders = len(self._children) - 1
        self._check_count(len(self.found) + fresh - folders)
        self._blobs.quota.expect(sum(on_disk(status.st_size) for status in unread.values()))
        self._blobs.require_room(sum(status.st_size for status in unread.values()))
        while unread:
            path, status = unread.popitem()
            self._record(path, self._contents.read(path, status))

    def stands_alone(self, path: str, max_bytes: int) -> bool:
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
        except _GONE:
            siblings.discard(path)
            self._drop(path)
        except OSError as error:
            siblings.add(path)
            self._leave_unreadable(path, error)
        else:
            siblings.add(path)
            self._place(path, status)

    def _place(self, path: str, status: os.stat_result) -> None:
        folder = stat.S_ISDIR(status.st_mode)
        if verdict := self._policy.judge_name(path, folder=folder):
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
                self._contents.forget(path)
        elif self._hard_links.pop(path, None) is not None:
            self._watcher.forget(path)
        if (entry := self._contents.recall(path, status)) is None:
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
            if isinstance(error, _GONE):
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
            self._mark(folder, None)
            names = [path.rpartition("/")[2] for path in children]
            if folder and self._policy.awaits_evidence(folder, names):
                self._awaiting_evidence.add(folder)
            else:
                self._awaiting_evidence.discard(folder)
            if folder:
                self._record(folder, Entry(kind="folder", mode=stat.S_IMODE(status.st_mode)))
            for path, child in children.items():
                self._place(path, child)
            self._check_count(self._count)
        if may_be_output(folder):
            self._maybe_output.add(folder)

    def _read_folder(
        self, folder: str
    ) -> tuple[os.stat_result, LeftOut | None, dict[str, os.stat_result]]:
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        descriptor = os.open(folder or ".", flags, dir_fd=self._root)
        try:
            names = os.listdir(descriptor)
            saved = self._saved_in(folder, names)
            verdict = self._policy.judge_contents(folder, names, saved=saved) if folder else None
            prefix = folder and folder + "/"
            children = {}
            for name in () if verdict else names:
                try:
                    if name != ".git":
                        children[prefix + name] = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
            return os.fstat(descriptor), verdict, children
        finally:
            os.close(descriptor)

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
            self._contents.forget(path)
            self._record(path, None)
            self._mark(path, verdict if path == top else None)
            if not (keep_watch and path == top):
                self._watcher.forget(path)

    def _record(self, path: str, entry: Entry | None) -> None:
        if entry == self.found.get(path):
            return
        self.altered.add(path)
        if entry is None:
            del self.found[path]
        else:
            self.found[path] = entry
        if entry and entry.kind == "uncaptured":
            self.uncaptured[path] = entry.reason
        else:
            self.uncaptured.pop(path, None)

    def _mark(self, path: str, verdict: LeftOut | None) -> None:
        if verdict == self.left_out.get(path):
            return
        self.redrawn = True
        if verdict is None:
            del self.left_out[path]
        else:
            self.left_out[path] = verdict

    def _check_count(self, files: int) -> None:
        if files > self._max_files:
            raise KnockonError(
                f"The workspace holds more than {self._max_files:,} files, the limit set by "
                "snapshots.max_files. Add large folders to snapshots.exclude, raise the limit, "
                "or start Knockon in a smaller folder."
            )
