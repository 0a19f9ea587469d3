"""How the real tree differs from the last accepted snapshot.

A left-out path is no entry at all. Only when the line between protected and unprotected moves does
it show, and then never as a deletion or a creation, which undo would act on: what was captured
becomes `uncaptured` for as long as it stays out of sight, and what comes into sight was
`uncaptured` before.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from knockon.errors import KnockonError
from knockon.files import save_cache, status_of
from knockon.schemas.settings.root import SnapshotSettings
from knockon.schemas.tree import Change, Entry, Unprotected, apply_changes
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.exclusions import Exclusions, Role
from knockon.workspace.safe_files import is_folder, parent_of
from knockon.workspace.tracking.inotify import InotifyWatcher, remote_file_system
from knockon.workspace.tracking.scan import GONE, CaptureLimits, FileReader, LiveTree, enclosing
from knockon.workspace.tracking.unsaved import LossDetector
from knockon.workspace.tracking.watchers import ScanWatcher, WatchdogWatcher, Watcher, WatchError

_UNSEEN = Entry(kind="uncaptured", reason="was not protected at the time")
_NO_LEEWAY = CaptureLimits()
_LIGHT_FILES = 4
_LIGHT_BYTES = 256 * 1024
_SHORTEST_SCAN_INTERVAL_S = 2.0
_LONGEST_SCAN_INTERVAL_S = 120.0


class WorkspaceGoneError(KnockonError):
    """The folder that was tracked is not at its path."""


class Tracker:
    """The accepted tree, and the means to capture what has changed since.

    Make one call at a time. Those that only report, such as `noticed`, may run beside any other.
    """

    def __init__(
        self,
        root: Path,
        blobs: Blobs,
        *,
        state: Path,
        settings: SnapshotSettings,
        tree: dict[str, Entry],
        leave_out: Sequence[Path] = (),
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self.tree = tree
        self._root = root.resolve()
        self._on_change = on_change
        exclusions = Exclusions(self._root, settings, [*leave_out, state, blobs.folder])
        try:
            state.mkdir(parents=True, exist_ok=True)
            folder = self._root
            # Its history can still be read. An empty folder stands in, unscanned.
            if not folder.exists():
                folder = state / "scratch" / "gone"
                folder.mkdir(parents=True, exist_ok=True)
            # Held open, so that a new folder at this path cannot be given the same inode.
            self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise self._failure(error) from error
        self._identity = os.fstat(self._descriptor)
        self._stamps_file = state / "stamps.json"
        self._unseen_file = state / "unseen.json"
        self._reader = FileReader(
            self._root, self._descriptor, blobs, tree, max_file_mb=settings.max_file_mb
        )
        self._reader.load(self._stamps_file)
        blobs.add_source(self._read_again)
        self._live = LiveTree(self._descriptor, exclusions, self._reader, blobs, settings, tree)
        self._noted_version = 0
        """The `left_out_version` that `_unseen` was taken from."""
        self.unsaved = LossDetector(self._descriptor)
        self._unseen = self._load_unseen()
        self._uncaptured = {path for path, entry in tree.items() if entry.kind == "uncaptured"}
        self._unaccepted: dict[str, Entry | None] = {}
        self._in_doubt = True
        self._closed = False
        self._scan_s = 0.0
        self._watcher = self._start_watcher(settings.watcher)

    def capture(
        self, *, full: bool = False, limits: CaptureLimits = _NO_LEEWAY
    ) -> tuple[Change, ...]:
        """Every change since the accepted tree, by path, with its content stored.

        The same changes come back until they are accepted. `full` trusts no watcher.
        """
        full = full or self._in_doubt
        self._in_doubt = True
        self._require_root()
        try:
            self._look(limits, full=full)
        except OSError as error:
            self._require_root()
            raise self._failure(error) from error
        self._require_root()
        live = self._live
        self._reader.forget_unfit(live.found)
        altered = live.take_altered()
        doubtful = altered | self._unaccepted.keys()
        has_left_out_changed = live.left_out_version != self._noted_version
        if has_left_out_changed:
            doubtful |= self._uncaptured
        real = ((path, self._real(path)) for path in doubtful)
        self._unaccepted = {path: entry for path, entry in real if entry != self.tree.get(path)}
        if has_left_out_changed or self._uncaptured or live.uncaptured:
            self.unsaved.watch(live.left_out, live.uncaptured)
        self.unsaved.find_repositories(path for path in altered if is_folder(live.found.get(path)))
        changes = tuple(
            Change(path=path, before=self._accepted(path), after=self._unaccepted[path])
            for path in sorted(self._unaccepted)
        )
        self._note_left_out()
        self._in_doubt = False
        return changes

    def accept(self, changes: Sequence[Change]) -> None:
        """Advance `tree`, by all that a capture returned or by one part after another."""
        for change in changes:
            path = change.path
            real = self._unaccepted.setdefault(path, self.tree.get(path))
            apply_changes(self.tree, [change])
            if change.after == real:
                del self._unaccepted[path]
            if change.after and change.after.kind == "uncaptured":
                self._uncaptured.add(path)
            else:
                self._uncaptured.discard(path)
        if not self._in_doubt:
            self._note_left_out()

    def held(self) -> set[str]:
        """The blobs that `tree` names, or that a capture may name without storing them again."""
        pending = (*self._live.found.values(), *self._unaccepted.values())
        entries = (*self.tree.values(), *pending, *self._reader.remembered())
        return {entry.blob for entry in entries if entry and entry.blob}

    def noticed(self) -> bool:
        """False only if `capture` would return nothing."""
        # In the order in which a running capture hands a change on, so that none slips between.
        return (
            self._watcher.pending()
            or self._in_doubt
            or bool(self._unaccepted)
            or self.has_postponed()
            or not self._is_root_in_place()
        )

    def has_postponed(self) -> bool:
        """Whether an earlier capture left a file unsaved that the next may save."""
        return bool(self._reader.due())

    def is_light(self) -> bool:
        """Whether `capture` would, as things stand, only read a few small files."""
        written = self._watcher.peek(_LIGHT_FILES)
        if written is None or self._in_doubt or len(self._unaccepted) > _LIGHT_FILES:
            return False
        due = written | self._reader.due()
        return all(self._live.is_one_small_file(path, _LIGHT_BYTES) for path in due)

    def unprotected(self) -> tuple[Unprotected, ...]:
        """What the last capture could not protect."""
        reasons = self._live.uncaptured.copy()
        reasons.update((path, why.reason) for path, why in self._live.left_out.copy().items())
        return tuple(Unprotected(path=path, reason=reasons[path]) for path in sorted(reasons))

    def regenerable(self) -> set[str]:
        """The unprotected paths that a tool makes again, or that have no content."""
        live = self._live
        made = {path for path, why in live.left_out.copy().items() if why.is_regenerable}
        entries = ((path, self.tree.get(path)) for path in live.uncaptured.copy())
        return made | {path for path, entry in entries if entry and entry.reason_code == "special"}

    def left_out(self) -> dict[str, Role]:
        """What snapshots do not hold and a faithful copy needs, with what each is."""
        roles: dict[str, Role] = dict.fromkeys(self._live.uncaptured.copy(), "data")
        judged = self._live.left_out.copy().items()
        return roles | {path: why.role for path, why in judged if why.role}

    def watcher_status(self) -> str:
        return self._watcher.status

    def save(self) -> None:
        """Let a restart read only what has changed. Failing to costs time and nothing else."""
        if not self._in_doubt:
            self._reader.save(self._stamps_file, self._live.found)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._watcher.close()
            os.close(self._descriptor)

    def _read_again(self, blob: str) -> bytes | None:
        return None if self._closed else self._reader.read_again(blob)

    def _look(self, limits: CaptureLimits, *, full: bool) -> None:
        notice = self._watcher.take()
        written = notice.written | self._reader.begin(limits)
        began_s = time.thread_time()
        try:
            self._live.update(written, self._watcher, everything=full or not notice.complete)
        except WatchError as error:
            failed, self._watcher = self._watcher, self._scan_watcher(str(error))
            failed.close()
            self._live.update(written, self._watcher, everything=True)
        self._scan_s = time.thread_time() - began_s
        made = (parent_of(path) for path in notice.written if path.endswith("/.git"))
        self.unsaved.find_repositories(["", *made])

    def _real(self, path: str) -> Entry | None:
        if entry := self._live.found.get(path):
            return entry
        top = enclosing(path, self._live.left_out) if path in self.tree else None
        if top is None:
            return None
        if self.tree[path].kind != "uncaptured" and self._is_gone(path):
            return None  # It was deleted, and did not only go out of sight.
        why = self._live.left_out[top].reason
        return Entry(kind="uncaptured", reason=why if top == path else f"in {top}: {why}")

    def _is_gone(self, path: str) -> bool:
        try:
            os.lstat(path, dir_fd=self._descriptor)
        except OSError as error:
            return isinstance(error, GONE)
        return False

    def _accepted(self, path: str) -> Entry | None:
        if entry := self.tree.get(path):
            return entry
        return _UNSEEN if self._unseen and enclosing(path, self._unseen) is not None else None

    def _load_unseen(self) -> frozenset[str]:
        """What was left out of the accepted tree. Without a record, it could be anything."""
        with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            return frozenset(json.loads(self._unseen_file.read_bytes())["left_out"])
        return frozenset([""] if self.tree else [])

    def _note_left_out(self) -> None:
        """Once the accepted tree is the real one, note what it leaves out."""
        if self._unaccepted or self._noted_version == self._live.left_out_version:
            return
        self._unseen = frozenset(self._live.left_out)
        self._noted_version = self._live.left_out_version
        if not save_cache(self._unseen_file, json.dumps({"left_out": [*self._unseen]}).encode()):
            with suppress(OSError):  # No record is safer than an old one.
                self._unseen_file.unlink()

    def _is_root_in_place(self) -> bool:
        status = status_of(self._root)
        return status is not None and os.path.samestat(status, self._identity)

    def _require_root(self) -> None:
        if self._closed:
            raise ValueError("The tracker is closed.")
        if not self._is_root_in_place():
            raise WorkspaceGoneError(
                f"The workspace {self._root} was deleted, moved or replaced. Its snapshots are "
                "kept. Put the folder back, or restart Knockon to follow what is there now."
            )

    def _failure(self, error: OSError) -> KnockonError:
        return KnockonError(
            f"Could not take a snapshot of {self._root}: {error}. Check that the folder can be "
            "read and that Knockon's state folder can be written, then try again."
        )

    def _start_watcher(self, wanted: str) -> Watcher:
        if wanted == "auto":
            wanted = "inotify" if sys.platform == "linux" else "watchdog"
            if kind := remote_file_system(self._root):
                return self._scan_watcher(
                    f"a {kind} file system does not report other machines' writes; "
                    f'if there are none, set snapshots.watcher = "{wanted}"'
                )
        try:
            if wanted == "inotify":
                return InotifyWatcher(self._root, self._on_change)
            if wanted == "watchdog":
                return WatchdogWatcher(self._root, self._on_change, self._interval_s, self._matters)
        except WatchError as error:
            return self._scan_watcher(str(error))
        return self._scan_watcher()

    def _scan_watcher(self, why: str = "") -> Watcher:
        return ScanWatcher(self._on_change, self._interval_s, why)

    def _interval_s(self) -> float:
        """Long enough that idle scans take under a hundredth of a core."""
        return min(max(_SHORTEST_SCAN_INTERVAL_S, 120 * self._scan_s), _LONGEST_SCAN_INTERVAL_S)

    def _matters(self, path: str) -> bool:
        hidden = enclosing(parent_of(path), self._live.left_out) is not None
        return not hidden and ".git" not in path.split("/")[:-1]
