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
from knockon.schemas.settings.root import SnapshotSettings
from knockon.schemas.tree import Change, Entry, Unprotected, apply_changes
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.exclusions import Policy, Role
from knockon.workspace.tracking.inotify import InotifyWatcher, remote_file_system
from knockon.workspace.tracking.scan import (
    Contents,
    Leeway,
    Survey,
    enclosing,
    parent_of,
    write_json,
)
from knockon.workspace.tracking.unsaved import Unsaved
from knockon.workspace.tracking.watchers import ScanWatcher, WatchdogWatcher, Watcher, WatchError

_UNSEEN = Entry(kind="uncaptured", reason="was not protected at the time")
_NO_LEEWAY = Leeway()
_LIGHT_FILES, _LIGHT_BYTES = 4, 256 * 1024
_SHORTEST_SCAN_INTERVAL_S = 2.0
_LONGEST_SCAN_INTERVAL_S = 120.0


class Tracker:
    """One call at a time, except that the four which only report may run beside any other."""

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
        policy = Policy(self._root, settings, [*leave_out, state, blobs.folder])
        try:
            state.mkdir(parents=True, exist_ok=True)
            # Held open, so that a new folder at this path cannot be given the same inode.
            self._descriptor = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise self._failure(error) from error
        self._identity = os.fstat(self._descriptor)
        self._stamps_file = state / "stamps.json"
        self._unseen_file = state / "unseen.json"
        self._contents = Contents(
            self._root, self._descriptor, blobs, tree, max_file_mb=settings.max_file_mb
        )
        self._contents.load(self._stamps_file)
        blobs.add_source(self._read_again)
        self._survey = Survey(
            self._descriptor, policy, self._contents, blobs, settings.max_files, tree
        )
        self._survey.altered.update(tree)
        self._survey.redrawn = True
        self.unsaved = Unsaved(self._descriptor)
        self._unseen = self._load_unseen()
        self._uncaptured = {path for path, entry in tree.items() if entry.kind == "uncaptured"}
        self._unaccepted: dict[str, Entry | None] = {}
        self._in_doubt = True
        self._closed = False
        self._scan_s = 0.0
        self._watcher = self._start_watcher(settings.watcher)

    def capture(self, *, full: bool = False, leeway: Leeway = _NO_LEEWAY) -> tuple[Change, ...]:
        """Every change since the accepted tree, by path, with its content stored.

        The same changes come back until they are accepted. `full` trusts no watcher.
        """
        full, self._in_doubt = full or self._in_doubt, True
        self._check_root()
        try:
            self._look(leeway, full=full)
        except OSError as error:
            self._check_root()
            raise self._failure(error) from error
        self._check_root()
        survey = self._survey
        self._contents.forget_unfit(survey.found)
        doubtful = survey.altered | self._unaccepted.keys()
        if survey.redrawn:
            doubtful |= self._uncaptured
        self._unaccepted = {
            path: entry for path in doubtful if (entry := self._real(path)) != self.tree.get(path)
        }
        if survey.redrawn or self._uncaptured or survey.uncaptured:
            self.unsaved.redraw(survey.left_out, survey.uncaptured)
        altered = ((path, survey.found.get(path)) for path in survey.altered)
        self.unsaved.find_repositories(
            p for p, entry in altered if entry and entry.kind == "folder"
        )
        survey.altered = set()
        changes = tuple(
            Change(path=path, before=self._accepted(path), after=self._unaccepted[path])
            for path in sorted(self._unaccepted)
        )
        self._settle()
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
            self._settle()

    def held(self) -> set[str]:
        """The blobs that `tree` names, or that a capture may name without storing them again."""
        pending = (*self._survey.found.values(), *self._unaccepted.values())
        entries = (*self.tree.values(), *pending, *self._contents.remembered())
        return {entry.blob for entry in entries if entry and entry.blob}

    def noticed(self) -> bool:
        """False only if `capture` would return nothing."""
        # In the order in which a running capture hands a change on, so that none slips between.
        return (
            self._watcher.pending()
            or self._in_doubt
            or bool(self._unaccepted)
            or self.has_postponed()
            or not self._root_stands()
        )

    def has_postponed(self) -> bool:
        """Whether an earlier capture left a file unsaved that the next may save."""
        return bool(self._contents.due())

    def is_light(self) -> bool:
        """Whether `capture` would, as things stand, only read a few small files."""
        written = self._watcher.peek(_LIGHT_FILES)
        if written is None or self._in_doubt or len(self._unaccepted) > _LIGHT_FILES:
            return False
        due = written | self._contents.due()
        return all(self._survey.stands_alone(path, _LIGHT_BYTES) for path in due)

    def unprotected(self) -> tuple[Unprotected, ...]:
        """What the last capture could not protect."""
        reasons = self._survey.uncaptured.copy()
        reasons.update((path, why.reason) for path, why in self._survey.left_out.copy().items())
        return tuple(Unprotected(path=path, reason=reasons[path]) for path in sorted(reasons))

    def left_out(self) -> dict[str, Role]:
        """What snapshots do not hold and a faithful copy needs, with what each is."""
        roles: dict[str, Role] = dict.fromkeys(self._survey.uncaptured.copy(), "data")
        judged = self._survey.left_out.copy().items()
        return roles | {path: why.role for path, why in judged if why.role}

    def watcher_status(self) -> str:
        return self._watcher.status

    def save(self) -> None:
        """Let a restart read only what has changed. Failing to costs time and nothing else."""
        if not self._in_doubt:
            with suppress(OSError):
                self._contents.save(self._stamps_file, self._survey.found)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._watcher.close()
            os.close(self._descriptor)

    def _read_again(self, blob: str) -> bytes | None:
        return None if self._closed else self._contents.read_again(blob)

    def _look(self, leeway: Leeway, *, full: bool) -> None:
        notice = self._watcher.take()
        written = notice.written | self._contents.begin(leeway)
        began_s = time.thread_time()
        try:
            self._survey.update(written, self._watcher, everything=full or not notice.complete)
        except WatchError as error:
            failed, self._watcher = self._watcher, self._scanner(str(error))
            failed.close()
            self._survey.update(written, self._watcher, everything=True)
        self._scan_s = time.thread_time() - began_s
        made = (parent_of(path) for path in notice.written if path.endswith("/.git"))
        self.unsaved.find_repositories(["", *made])

    def _real(self, path: str) -> Entry | None:
        if entry := self._survey.found.get(path):
            return entry
        if path in self.tree and (top := enclosing(path, self._survey.left_out)) is not None:
            if self.tree[path].kind != "uncaptured" and self._is_gone(path):
                return None  # It was deleted, and did not only go out of sight.
            why = self._survey.left_out[top].reason
            return Entry(kind="uncaptured", reason=why if top == path else f"in {top}: {why}")
        return None

    def _is_gone(self, path: str) -> bool:
        try:
            os.lstat(path, dir_fd=self._descriptor)
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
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

    def _settle(self) -> None:
        """Once the accepted tree is the real one, note what it leaves out."""
        if self._unaccepted or not self._survey.redrawn:
            return
        self._unseen = frozenset(self._survey.left_out)
        self._survey.redrawn = False
        try:
            write_json(self._unseen_file, {"left_out": list(self._unseen)})
        except OSError:
            with suppress(OSError):  # No record is safer than an old one.
                self._unseen_file.unlink()

    def _root_stands(self) -> bool:
        try:
            return os.path.samestat(os.stat(self._root), self._identity)
        except OSError:
            return False

    def _check_root(self) -> None:
        if self._closed:
            raise ValueError("The tracker is closed.")
        if not self._root_stands():
            raise KnockonError(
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
                return self._scanner(
                    f"a {kind} file system does not report other machines' writes; "
                    f'if there are none, set snapshots.watcher = "{wanted}"'
                )
        try:
            if wanted == "inotify":
                return InotifyWatcher(self._root, self._on_change)
            if wanted == "watchdog":
                return WatchdogWatcher(self._root, self._on_change, self._interval_s, self._matters)
        except WatchError as error:
            return self._scanner(str(error))
        return self._scanner()

    def _scanner(self, why: str = "") -> Watcher:
        return ScanWatcher(self._on_change, self._interval_s, why)

    def _interval_s(self) -> float:
        """Long enough that idle scans take under a hundredth of a core."""
        return min(max(_SHORTEST_SCAN_INTERVAL_S, 120 * self._scan_s), _LONGEST_SCAN_INTERVAL_S)

    def _matters(self, path: str) -> bool:
        hidden = enclosing(parent_of(path), self._survey.left_out) is not None
        return not hidden and ".git" not in path.split("/")[:-1]
