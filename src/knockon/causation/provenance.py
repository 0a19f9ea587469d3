"""The history by who wrote its content, rather than by who was running when it appeared."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice, pairwise

from knockon.causation.round_trips import Role, RoundTrip, straighten
from knockon.schemas.authorship import Manner
from knockon.schemas.records import EXTERNAL, Action, Session, Snapshot
from knockon.schemas.tree import Change, Entry
from knockon.shell.git_commands import GitCommand, git_commands
from knockon.store.catalog import Catalog
from knockon.threads import give_way
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError
from knockon.workspace.snapshots import Snapshots

LOOK_BACK_SNAPSHOTS = 1000
_MAX_VERSIONS = 100
_COPIES = re.compile(r"(?:^|[;&|('\"\n])\s*(?:cp|mv|patch|git\s+apply)\s")


def manner_of(actions: Sequence[Action]) -> Manner:
    """How these actions came by a snapshot's lines. Only an `action` surely wrote them."""
    if any(action.undoes for action in actions):
        return "undo"
    if any(each.brings_back for each in git_commands_of(actions)):
        return "git"
    return "external" if actions[0].tool == EXTERNAL else "action"


def git_commands_of(actions: Sequence[Action]) -> list[GitCommand]:
    commands = (action.input for action in actions if action.paths is None)
    return [each for command in commands for each in git_commands(command)]


def moves_content(action: Action) -> bool:
    """Whether it is a command that brings content from elsewhere, as `cp` or `git merge` does."""
    copies = action.paths is None and bool(_COPIES.search(action.input))
    return copies or any(each.moves_head for each in git_commands_of([action]))


@dataclass(frozen=True, slots=True)
class _StraightFile:
    """A file's recorded versions beside those without round trips. Snapshot `n` made `n + 1`."""

    snapshots: Sequence[int]
    recorded: Sequence[Entry | None]
    straight: Sequence[Entry | None]


@dataclass(frozen=True, slots=True)
class StraightHistory:
    """Some snapshots, in which content that was taken away and put back has never left."""

    snapshots: Sequence[Snapshot]
    """Oldest first. One that only took away, or only put back, is left out."""
    trips: frozenset[RoundTrip] = frozenset()
    _files: Mapping[str, _StraightFile] = field(default_factory=dict)

    def kept_at(self, snapshot: int) -> tuple[Change, ...]:
        """What turns the recorded tree of `snapshot` into this history's."""
        changes = []
        for path, file in self._files.items():
            at = bisect_right(file.snapshots, snapshot)
            if file.recorded[at] != file.straight[at]:
                changes.append(Change(path=path, before=file.recorded[at], after=file.straight[at]))
        return tuple(changes)


class Provenance:
    """Works out straight histories. It may be slow, so use a thread."""

    def __init__(self, snapshots: Snapshots, catalog: Catalog, blobs: Blobs) -> None:
        self._snapshots = snapshots
        self._catalog = catalog
        self._blobs = blobs
        self._role = lru_cache(maxsize=2 * LOOK_BACK_SNAPSHOTS)(self._read_role)
        self.history = lru_cache(maxsize=8)(self._straighten)

    def reverting(self, floor: int, last: int) -> tuple[int, ...]:
        """The snapshots in between that may have restored what an edit had replaced."""
        between = self._snapshots.between(floor, last)
        return tuple(each.id for each in between if self._role(each.id).reverts)

    def is_external(self, snapshot: int) -> bool:
        return manner_of(self._actions(snapshot)) == "external"

    def destroys_others_work(self, trip: RoundTrip) -> bool:
        """Whether a session's call took back what that session had not done."""
        if self.is_external(trip.returned):
            return False
        undoing, undone = (self._sessions(each) for each in (trip.returned, trip.left))
        return bool(undoing) and (self.is_external(trip.left) or undoing.keys() != undone.keys())

    def _straighten(self, floor: int, last: int, reverts: tuple[int, ...]) -> StraightHistory:
        """The snapshots after `floor`. Edits that those in `reverts` took back are left out too."""
        snapshots = self._snapshots
        recorded = snapshots.between(floor, last)
        returning = (each for each in recorded if self._role(each.id).puts_back_since is not None)
        paths = {change.path for each in returning for change in snapshots.changes(each)}
        if not paths:
            return StraightHistory(recorded)
        earlier = list(islice(snapshots.back_to(snapshots.horizon, floor), LOOK_BACK_SNAPSHOTS))
        files: dict[str, _StraightFile] = {}
        trips: set[RoundTrip] = set()
        for path, steps in self._steps(paths, [*reversed(earlier), *recorded]).items():
            if len(steps) < 2:
                continue
            give_way()
            ids = [snapshot for snapshot, _ in steps]
            versions = [steps[0][1].before, *(change.after for _, change in steps)]
            roles = [replace(self._role(each), reverts=each in reverts) for each in ids]
            straight, its_trips = straighten(versions, roles, self._blobs)
            if any(trip.returned > floor for trip in its_trips):
                files[path] = _StraightFile(ids, versions, straight)
                trips |= {trip for trip in its_trips if trip.returned > floor}
        return StraightHistory(self._rewritten(recorded, files), frozenset(trips), files)

    def _steps(
        self, paths: set[str], snapshots: Sequence[Snapshot]
    ) -> dict[str, list[tuple[int, Change]]]:
        """The last changes to each of these paths, with their snapshots' ids."""
        steps: dict[str, list[tuple[int, Change]]] = {}
        for snapshot in snapshots:
            with suppress(MissingBlobError):
                for change in self._snapshots.changes(snapshot) if snapshot.parent else ():
                    if change.path in paths:
                        steps.setdefault(change.path, []).append((snapshot.id, change))
        return {path: each[-_MAX_VERSIONS:] for path, each in steps.items()}

    def _rewritten(
        self, recorded: Sequence[Snapshot], files: Mapping[str, _StraightFile]
    ) -> list[Snapshot]:
        instead: dict[int, dict[str, Change]] = {}
        for path, file in files.items():
            for made_by, sides in zip(file.snapshots, pairwise(file.straight), strict=True):
                change = Change(path=path, before=sides[0], after=sides[1])
                instead.setdefault(made_by, {})[path] = change
        rewritten = []
        for snapshot in recorded:
            if snapshot.id not in instead:
                rewritten.append(snapshot)
                continue
            changes = (
                instead[snapshot.id].get(c.path, c) for c in self._snapshots.changes(snapshot)
            )
            left = tuple(change for change in changes if change.before != change.after)
            if left or snapshot.packages:
                rewritten.append(replace(snapshot, changes=left, manifest=""))
        return rewritten

    def _read_role(self, snapshot_id: int) -> Role:
        snapshot = self._snapshots.snapshot(snapshot_id)
        if not (snapshot.actions and snapshot.parent):
            return Role(snapshot=snapshot_id)
        actions = self._actions(snapshot_id)
        # A session answers for bringing back what was away when it began.
        since = max((each.baseline for each in self._sessions(snapshot_id).values()), default=0)
        moves = Role(snapshot=snapshot_id, takes_away=True, puts_back_since=since)
        if snapshot.arrival:
            return moves
        commands = git_commands_of(actions)
        match manner_of(actions):
            case "undo":
                return replace(moves, reverts=True)
            case "git":
                return replace(moves, reverts=True, stashes=any(each.stashes for each in commands))
            case "external":
                # A person's stash shows only in the reflog, and their pop leaves no trace at all.
                was, now = self._snapshots.snapshot(snapshot.parent).git, snapshot.git
                has_moved = was != now
                is_in_place = was.get("commit") == now.get("commit")
                is_stash = has_moved and is_in_place
                return replace(moves, takes_away=has_moved, stashes=is_stash, reverts=True)
        if snapshot.merged or any(each.moves_head for each in commands):
            return moves
        if any(map(moves_content, actions)):
            return replace(moves, takes_away=False)
        return Role(snapshot=snapshot_id)

    def _actions(self, snapshot: int) -> list[Action]:
        return [self._catalog.action(name) for name in self._snapshots.snapshot(snapshot).actions]

    def _sessions(self, snapshot: int) -> dict[str, Session]:
        """Those of its actions, by id. A run stands for the sessions under it."""
        own = (self._catalog.session(a.session) for a in self._actions(snapshot) if a.session)
        tops = (self._catalog.session(each.parent) if each.parent else each for each in own)
        return {each.id: each for each in tops}
