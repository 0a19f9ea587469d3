"""Moves work from one chain of snapshots to another. Nothing here touches the workspace."""

from collections.abc import Collection

from knockon.schemas.tree import Tree
from knockon.workspace.blobs import Blobs
from knockon.workspace.history import History
from knockon.workspace.undo import Step, UndoPlan, plan_undo


def plan_merge(history: History, blobs: Blobs, result: int, head: int, tree: Tree) -> UndoPlan:
    """The changes that bring a track's snapshot `result` into `tree`, which is `head`.

    Edits made since the track forked are kept. To add a change is to undo its reverse.
    """
    own = history.snapshot(result)
    reverse = tuple(change.inverted() for change in history.changes(own))
    steps = [Step(changes=reverse, undone=True, label=own.track)]
    return plan_undo([*steps, *_steps(history, own.parent, head, ())], tree, blobs)


def plan_without(
    history: History, blobs: Blobs, snapshots: Collection[int], head: int, tree: Tree
) -> UndoPlan:
    """The changes that take these snapshots out of `tree`, which is `head`."""
    first = history.snapshot(min(snapshots))
    return plan_undo(_steps(history, first.parent, head, snapshots), tree, blobs)


def _steps(history: History, after: int | None, head: int, undone: Collection[int]) -> list[Step]:
    return [
        Step(changes=history.changes(s), undone=s.id in undone, label=" or ".join(s.actions))
        for s in history.between(after, head)
    ]
