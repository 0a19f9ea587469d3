"""The steps between a tree that did not have a finding and one that does."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from knockon.causation.provenance import Provenance
from knockon.causation.search import Timeline, Variant
from knockon.schemas.records import Finding, Snapshot
from knockon.schemas.tree import Change, Tree, apply_changes, compose
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.snapshots import Snapshots
from knockon.workspace.undo.plan import UndoPlan, UndoStep, plan_undo

_MAX_EARLIER_SNAPSHOTS = 100
_MAX_TRIED_PARTS = 50
_Part = tuple[int, str]
"""What one snapshot did to one path."""


@dataclass(frozen=True, slots=True)
class ReplayStep:
    """Consecutive snapshots that have the same owners."""

    snapshots: tuple[Snapshot, ...]

    @property
    def actions(self) -> tuple[str, ...]:
        return self.snapshots[0].actions

    @property
    def arrived(self) -> bool:
        return self.snapshots[0].arrival is not None


@dataclass(frozen=True, slots=True, kw_only=True)
class Span:
    """Which steps are suspects, and how they are read. See `Finding` for the fields."""

    absent_at: int
    seen_at: int
    exposed: bool = False
    reverts: tuple[int, ...] = ()

    @classmethod
    def of(cls, finding: Finding) -> "Span":
        return cls(
            absent_at=finding.absent_at,
            seen_at=finding.seen_at,
            exposed=finding.exposed,
            reverts=finding.reverts,
        )


class Window:
    """The steps of a span's straight history, numbered from 1.

    If the span is `exposed`, what git brought is in every tree, and is no step. So are the
    edits whose lines it has rewritten.
    """

    def __init__(
        self, snapshots: Snapshots, provenance: Provenance, blobs: Blobs, span: Span
    ) -> None:
        self._blobs = blobs
        self._snapshots = snapshots
        self._provenance = provenance
        self._span = span
        self._history = provenance.history(span.absent_at, span.seen_at, span.reverts)
        self.trips = self._history.trips
        self.floor = span.absent_at
        straight = self._history.snapshots
        runs = groupby(straight, lambda snapshot: (snapshot.actions, snapshot.arrival))
        steps = [ReplayStep(tuple(run)) for _, run in runs]
        self._arrived_at = self.floor
        self._overwritten: set[_Part] = set()
        if span.exposed:
            self._arrived_at = max((s.id for s in straight if s.arrival), default=self.floor)
            steps = [step for step in steps if not step.arrived]
            earlier = [each for each in straight if each.id <= self._arrived_at]
            own = {each.id for each in earlier if not each.arrival}
            changes = {each.id: snapshots.changes(each) for each in earlier}
            self._overwritten = _overwritten(changes, own, blobs)
        self.rests_on_arrivals = self._arrived_at > self.floor
        self.steps = dict(enumerate(steps, start=1))
        self.last = len(self.steps)
        self._timeline: Timeline | None = None
        self.packages = [package for snapshot in straight for package in snapshot.packages]

    def timeline(self, read: "Callable[[Window], Timeline]") -> Timeline:
        """What `read` makes of it, worked out once for all the findings that share the window."""
        self._timeline = self._timeline or read(self)
        return self._timeline

    def widened(self) -> "Window | None":
        """The same with earlier steps too, as far back as nothing arrived."""
        floor = self._snapshots.snapshot(self.floor)
        for _ in range(_MAX_EARLIER_SNAPSHOTS):
            if floor.parent is None or floor.arrival or floor.packages:
                break
            floor = self._snapshots.snapshot(floor.parent)
        if floor.id == self.floor or not self.last:
            return None
        span = replace(self._span, absent_at=floor.id)
        return Window(self._snapshots, self._provenance, self._blobs, span)

    def step_of(self, snapshot: int) -> int:
        return next(n for n, step in self.steps.items() if step.snapshots[-1].id >= snapshot)

    def snapshot(self, step: int) -> int:
        """The snapshot from which the tree after this step is built."""
        if step == self.last:
            return self._span.seen_at
        own = self.steps[step].snapshots[-1].id if step else self.floor
        return max(own, self._arrived_at)

    def is_recorded(self, variant: Variant) -> bool:
        """Whether that tree is a snapshot's, with nothing taken out or kept in."""
        return not (self.left_out(variant) or self._history.kept_at(self.snapshot(variant[0])))

    def left_out(self, variant: Variant) -> set[int]:
        """The snapshots that have to be taken out of the one from which that tree is built."""
        upto, removed = variant
        top = self.snapshot(upto)
        unwanted = (step for n, step in self.steps.items() if n > upto or n in removed)
        return {each.id for step in unwanted for each in step.snapshots if each.id <= top}

    def actions(self, steps: frozenset[int] | range) -> tuple[str, ...]:
        return tuple(dict.fromkeys(a for step in sorted(steps) for a in self.steps[step].actions))

    def simplest(self, upto: int, removed: frozenset[int]) -> Variant:
        """One name for each tree, so that it is tried once."""
        while upto in removed:
            upto -= 1
        return upto, frozenset(step for step in removed if step < upto)

    def overlay(
        self, variant: Variant, tree: Tree, withheld: Callable[[str], bool]
    ) -> tuple[Change, ...] | None:
        """What turns its snapshot's `tree` into that one, or `None` if later work is in the way."""

        def matters(change: Change) -> bool:
            sides = (entry for entry in (change.before, change.after) if entry)
            return not withheld(change.path) and all(entry.kind != "uncaptured" for entry in sides)

        top = self.snapshot(variant[0])
        kept = tuple(filter(matters, self._history.kept_at(top)))
        left_out = self.left_out(variant)
        if not left_out:
            return kept
        if kept:
            tree = dict(tree)
            apply_changes(tree, kept)
        first = min(left_out)
        changes = {
            each.id: tuple(filter(matters, self._snapshots.changes(each)))
            for each in self._history.snapshots
            if first <= each.id <= top
        }
        undone = {(each, change.path) for each in left_out for change in changes[each]}
        plan = _plan(changes, undone - self._overwritten, tree, self._blobs)
        return None if plan.conflicts else compose([*kept, *plan.changes])


def _plan(
    changes: Mapping[int, Sequence[Change]], undone: Container[_Part], tree: Tree, blobs: Blobs
) -> UndoPlan:
    steps = []
    for snapshot, own in changes.items():
        for is_undone in (False, True):
            part = tuple(c for c in own if ((snapshot, c.path) in undone) == is_undone)
            if part:
                steps.append(UndoStep(part, undone=is_undone, label=""))
    return plan_undo(steps, tree, blobs)


def _overwritten(
    changes: Mapping[int, Sequence[Change]], own: set[int], blobs: Blobs
) -> set[_Part]:
    """The parts of the `own` snapshots that cannot be taken out from under the others."""
    last = {change.path: change.after for each in changes.values() for change in each}
    tree = {path: entry for path, entry in last.items() if entry}
    parts = {(each, change.path) for each in own for change in changes[each]}
    blocked = {conflict.path for conflict in _plan(changes, parts, tree, blobs).conflicts}
    stuck = {(snapshot, path) for snapshot, path in parts if path in blocked}
    free: set[_Part] = set()
    for part in sorted(stuck, reverse=True)[:_MAX_TRIED_PARTS]:
        if not _plan(changes, free | {part}, tree, blobs).conflicts:
            free.add(part)
    return stuck - free
