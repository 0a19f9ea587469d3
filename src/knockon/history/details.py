"""One action with what it caused, and one finding with its evidence."""

from collections.abc import Callable

from knockon.client import answers
from knockon.errors import NotFoundError
from knockon.history.views import Json, finding_view
from knockon.schemas.events import plain
from knockon.schemas.records import Action, Finding, culprits
from knockon.schemas.sources import id_order
from knockon.store.catalog import Catalog

Diff = Callable[[str, tuple[str, ...], int], str]
"""Takes an action's id, the only paths to show if there are any, and a limit in characters."""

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
    return {
        **({"diff": diff(action.id, (), 200_000)} if diff else {}),
        "findings": list(map(finding_view, named_for(catalog, action.id, _MAX_EDGES_TOLD))),
        "undone_by": [e.source for e in edges if e.kind == "undoes" and e.target == action.id],
        "misses": review.misses if review else (),
    }


def finding_details(
    catalog: Catalog, finding: Finding, diff: Diff | None = None
) -> answers.FindingDetails:
    named = culprits(finding)
    view = finding_view(finding)
    for cause in view["causes"]:
        action = catalog.action(cause["action"])
        cause |= {"tool": action.tool, "input": action.input, "intent": action.intent}
        cause |= {"named": action.id in named, "ambiguous_with": action.ambiguous_with}
        if diff and action.id in named:
            cause["diff"] = diff(action.id, tuple(cause["chain"][:1]), 4000)
    is_wanted = any(catalog.action(name).by_operator for name in named)
    can_undo = finding.state == "open" and finding.verdict == "confirmed" and not is_wanted
    return {
        **view,
        "detail": finding.sighting.detail,
        "experiments": [
            plain(each) | {"after": catalog.snapshot(each.snapshot).actions}
            for each in finding.experiments
        ],
        "undo": [f"knockon undo {action}" for action in named if can_undo],
    }


def find_finding(catalog: Catalog, name: str) -> Finding:
    """By its id, or else the latest with that subject."""
    try:
        return catalog.finding(name)
    except NotFoundError:
        if found := catalog.finding_by_subject(name):
            return found
        raise
