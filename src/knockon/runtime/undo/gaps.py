"""What the selected actions did that an undo cannot take back."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from knockon.schemas.records import Action, Snapshot
from knockon.schemas.tree import Unprotected, lies_in


def missing(
    actions: Sequence[Action],
    snapshots: Sequence[Snapshot],
    only: Collection[str],
    unsaved: dict[str, str],
) -> tuple[Unprotected, ...]:
    """`unsaved` has the reason for each path that snapshots leave out now, caches aside.

    An item that is about no file has an empty path.
    """
    names = {action.id for action in actions}
    reasons: dict[str, str] = {}
    explained = {name for each in snapshots if each.lost for name in each.actions}
    for snapshot in snapshots:
        for loss in snapshot.lost:
            if not (loss.made_by and names.issuperset(loss.made_by)):
                reasons.setdefault(loss.path, f"{' or '.join(snapshot.actions)} {loss.reason}")
    for action in actions:
        for path in _declared(action):
            why = _why_unsaved(path, unsaved)
            if why and not any(path in each.changed for each in actions):
                reasons.setdefault(path, f"{action.id} wrote to it, and it is not saved ({why})")
                explained.add(action.id)
    found = [
        Unprotected(path=path, reason=reason)
        for path, reason in sorted(reasons.items())
        if not only or lies_in(path, only) or any(lies_in(each, (path,)) for each in only)
    ]
    if not only:
        others = [action for action in actions if action.id not in explained]
        found += (Unprotected(path="", reason=reason) for reason in _beyond_files(others))
    return tuple(found)


def packages(actions: Sequence[Action]) -> tuple[str, ...]:
    """The distributions that they installed or removed, less those that they put back."""
    net: Counter[str] = Counter()
    for action in actions:
        for package in action.packages:
            net[package[1:]] += 1 if package[0] == "+" else -1
    return tuple(f"{'+' if count > 0 else '-'}{name}" for name, count in net.items() if count)


def _why_unsaved(path: str, unsaved: dict[str, str]) -> str:
    if ".git" in path.split("/"):
        return "part of a git repository"
    return next((why for top, why in unsaved.items() if lies_in(path, (top,))), "")


def _declared(action: Action) -> tuple[str, ...]:
    """The paths that an edit tool said it would write."""
    if action.result != "ok" or action.undoes:
        return ()
    return action.paths or ()


def _beyond_files(actions: Sequence[Action]) -> Iterator[str]:
    for action in actions:
        expected = action.prediction
        if action.result == "denied":
            continue
        if action.unprotected and not action.changed:
            yield f"{action.id} may have changed files unseen. {action.unprotected}"
        elif expected and expected.decision == "ask" and not expected.reversible:
            # A call that the user declined at the question has no reported end.
            doubt = ", if it was allowed to run" if action.result == "unknown" else ""
            yield f"{action.id} may have done more than undo covers{doubt}. {expected.reason}"
