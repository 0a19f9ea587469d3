"""Moves work from one chain of snapshots to another. Nothing here touches the workspace."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from knockon.schemas.records import Snapshot
from knockon.schemas.tree import Change, Tree, lies_in, parents_of
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.databases import family
from knockon.workspace.diff.renames import find_renames
from knockon.workspace.diff.renames_fates import leaf
from knockon.workspace.snapshots import Snapshots
from knockon.workspace.undo.plan import EITHER, UndoPlan, UndoStep, plan_undo


def plan_merge(history: Snapshots, blobs: Blobs, result: int, head: int, tree: Tree) -> UndoPlan:
    """The changes that bring a track's snapshot `result` into `tree`, which is `head`.

    Edits made since the track forked are kept. To add a change is to undo its reverse.
    """
    own = history.snapshot(result)
    reverse = tuple(change.inverted() for change in history.changes(own))
    steps = [UndoStep(changes=reverse, undone=True, label=own.track)]
    return plan_undo([*steps, *_steps(history, own.parent, head, {})], tree, blobs)


def plan_without(
    history: Snapshots, blobs: Blobs, snapshots: Collection[int], head: int, tree: Tree
) -> UndoPlan:
    """The changes that take these snapshots out of `tree`, which is `head`."""
    whole = {each: {c.path for c in history.changes(history.snapshot(each))} for each in snapshots}
    return plan_without_parts(history, blobs, whole, head, tree)


def plan_without_parts(
    history: Snapshots, blobs: Blobs, parts: Mapping[int, Collection[str]], head: int, tree: Tree
) -> UndoPlan:
    """The same for only these paths of each snapshot."""
    first = history.snapshot(min(parts))
    return plan_undo(list(_steps(history, first.parent, head, parts)), tree, blobs)


def linked_paths(
    history: Snapshots, blobs: Blobs, snapshots: Collection[int], head: int, paths: Collection[str]
) -> set[str]:
    """`paths`, and the others that an undo of these snapshots cannot separate from them.

    Those are a file's earlier names, both ends of a rename that is undone, and the other files of
    a database.
    """
    linked = set(paths)
    if not (paths and snapshots):
        return linked
    steps = history.between(history.snapshot(min(snapshots)).parent, head)
    changed = {c.path for step in steps if step.id in snapshots for c in history.changes(step)}
    size = 0
    while size != len(linked):
        size = len(linked)
        for step in reversed(steps):
            changes = history.changes(step)
            if not any(_comes_or_goes(c) and lies_in(c.path, linked) for c in changes):
                continue
            for old, new in find_renames(changes, blobs).items():
                if lies_in(new, linked) and not lies_in(old, linked):
                    linked.add(old)
                elif step.id in snapshots and lies_in(old, linked) and not lies_in(new, linked):
                    linked.add(new)
        linked |= {other for path in linked for other in family(path) if other in changed}
    return linked


def _comes_or_goes(change: Change) -> bool:
    return bool(leaf(change.before)) != bool(leaf(change.after))


def _steps(
    history: Snapshots, after: int | None, head: int, undone: Mapping[int, Collection[str]]
) -> Iterator[UndoStep]:
    """Undone steps are put next to each other where the work between them is on other paths.

    Adjacent steps are reversed as one, which needs none of the states between them.
    """
    waiting: list[UndoStep] = []
    touched: set[str] = set()
    above: set[str] = set()
    for snapshot in history.between(after, head):
        changes, paths = history.changes(snapshot), undone.get(snapshot.id, ())
        if own := [change for change in changes if change.path in paths]:
            if any(c.path in above or lies_in(c.path, touched) for c in own):
                yield from waiting
                waiting, touched, above = [], set(), set()
            yield _step(snapshot, own, undone=True)
        if kept := [change for change in changes if change.path not in paths]:
            waiting.append(_step(snapshot, kept, undone=False))
            touched.update(change.path for change in kept)
            above.update(parents_of(change.path for change in kept))
    yield from waiting


def _step(snapshot: Snapshot, changes: Sequence[Change], *, undone: bool) -> UndoStep:
    return UndoStep(changes=tuple(changes), undone=undone, label=EITHER.join(snapshot.actions))
