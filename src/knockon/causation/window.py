"""The steps between a tree that did not have a finding and one that does."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

from knockon.causation.search import Timeline, Variant
from knockon.schemas.records import Snapshot
from knockon.schemas.tree import Change, Tree
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.snapshots import Snapshots
from knockon.workspace.undo.plan import UndoStep, plan_undo

_MAX_EARLIER_SNAPSHOTS = 100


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


class Window:
    """The steps after `absent_at`, up to `seen_at`, numbered from 1."""

    def __init__(self, snapshots: Snapshots, absent_at: int, seen_at: int) -> None:
        self._snapshots = snapshots
        self.floor = absent_at
        runs = groupby(snapshots.between(absent_at, seen_at), lambda s: (s.actions, s.arrival))
        self.steps = {n: ReplayStep(tuple(run)) for n, (_, run) in enumerate(runs, start=1)}
        self.last = len(self.steps)
        self._timeline: Timeline | None = None
        self.packages = [
            p for step in self.steps.values() for s in step.snapshots for p in s.packages
        ]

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
        wider = floor.id != self.floor and self.last
        return Window(self._snapshots, floor.id, self.snapshot(self.last)) if wider else None

    def step_of(self, snapshot: int) -> int:
        return next(n for n, step in self.steps.items() if step.snapshots[-1].id >= snapshot)

    def snapshot(self, step: int) -> int:
        return self.steps[step].snapshots[-1].id if step else self.floor

    def actions(self, steps: frozenset[int] | range) -> tuple[str, ...]:
        return tuple(dict.fromkeys(a for step in sorted(steps) for a in self.steps[step].actions))

    def simplest(self, upto: int, removed: frozenset[int]) -> Variant:
        """One name for each tree, so that it is tried once."""
        while upto in removed:
            upto -= 1
        return upto, frozenset(step for step in removed if step < upto)

    def overlay(
        self, variant: Variant, tree: Tree, blobs: Blobs, withheld: Callable[[str], bool]
    ) -> tuple[Change, ...] | None:
        """What takes the removed steps out of `tree`, or `None` if later work is in the way."""
        upto, removed = variant

        def matters(change: Change) -> bool:
            sides = (entry for entry in (change.before, change.after) if entry)
            return not withheld(change.path) and all(entry.kind != "uncaptured" for entry in sides)

        steps = [
            UndoStep(tuple(filter(matters, self._snapshots.changes(snapshot))), n in removed, "")
            for n in range(min(removed), upto + 1)
            for snapshot in self.steps[n].snapshots
        ]
        plan = plan_undo(steps, tree, blobs)
        return None if plan.conflicts else plan.changes
