"""One action with what it caused, and one finding with its evidence."""

from collections.abc import Callable, Sequence

from knockon.client import answers
from knockon.errors import NotFoundError
from knockon.history.views import Json, finding_view
from knockon.schemas.events import plain
from knockon.schemas.records import (
    MAIN,
    Action,
    Finding,
    GuiltyHunk,
    culprits,
    is_undo_advised,
    undo_target,
)
from knockon.schemas.sources import id_order
from knockon.store.catalog import Catalog

Diff = Callable[[str, tuple[str, ...], int], str]
"""Takes an action's id, the only paths to show if there are any, and a limit in characters."""
HunkDiff = Callable[[Sequence[GuiltyHunk]], str]

_MAX_EDGES = 100_000
_MAX_EDGES_TOLD = 500


def named_for(catalog: Catalog, action: str, limit: int = _MAX_EDGES) -> list[Finding]:
    """The findings that `action` is named for, oldest first."""
    edges = catalog.edges(action, limit=limit)
    linked = sorted({e.target for e in edges if e.kind in ("caused", "suspected")}, key=id_order)
    return [finding for finding in map(catalog.finding, linked) if action in culprits(finding)]


def action_details(catalog: Catalog, action: Action, diff: Diff | None = None) -> Json:
    """The fields that `answers.ActionDetails` have beyond the action's row."""
    edges = catalog.edges(action.id, limit=_MAX_EDGES_TOLD)
    review = catalog.review_of(action.id)
    undos = (e.source for e in edges if e.kind == "undoes" and e.target == action.id)
    return {
        **({"diff": diff(action.id, (), 200_000)} if diff else {}),
        "findings": list(map(finding_view, named_for(catalog, action.id, _MAX_EDGES_TOLD))),
        "undone_by": [name for name in undos if not catalog.action(name).only_hunks_of],
        "misses": review.misses if review else (),
    }


def finding_details(
    catalog: Catalog, finding: Finding, diff: Diff | None = None, hunk_diff: HunkDiff | None = None
) -> answers.FindingDetails:
    named = culprits(finding)
    view = finding_view(finding)
    for cause, stored in zip(view["causes"], finding.causes, strict=True):
        action = catalog.action(cause["action"])
        cause |= {"tool": action.tool, "input": action.input, "intent": action.intent}
        cause |= {"named": action.id in named, "ambiguous_with": action.ambiguous_with}
        if hunk_diff and stored.hunks:
            cause["diff"] = hunk_diff(stored.hunks)
        elif diff and action.id in named:
            cause["diff"] = diff(action.id, tuple(cause["chain"][:1]), 4000)
    head = catalog.head(MAIN)
    is_advised = head is not None and is_undo_advised(finding, head.id)
    return {
        **view,
        "detail": finding.sighting.detail,
        "experiments": [
            plain(each) | {"after": catalog.snapshot(each.snapshot).actions}
            for each in finding.experiments
        ],
        "undo": [f"knockon undo {undo_target(finding)}"] if is_advised else [],
        "undo_note": "" if is_advised else _undo_note(finding, head.id if head else 0),
    }


def _undo_note(finding: Finding, head: int) -> str:
    trial = finding.undo_trial
    is_regression = finding.is_binding and finding.sighting.is_test_failure
    if not (is_regression and any(cause.hunks for cause in finding.causes)):
        return ""
    if trial and trial.snapshot == head:
        return f"An undo of the guilty lines is not advised. {trial.objection}"
    return "An undo of the guilty lines has not been tried on the files as they are now."


def find_finding(catalog: Catalog, name: str) -> Finding:
    """By its id, or else the latest with that subject."""
    try:
        return catalog.finding(name)
    except NotFoundError:
        if found := catalog.finding_by_subject(name):
            return found
        raise
