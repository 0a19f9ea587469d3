"""Records as clients see them, and the counts of the findings that an action is named for."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, cast

from knockon.client import answers
from knockon.schemas.events import plain
from knockon.schemas.observations import SEVERITIES
from knockon.schemas.plans import Adaptation
from knockon.schemas.records import (
    Action,
    Cause,
    Checkpoint,
    Finding,
    Prediction,
    Prompt,
    Session,
    Snapshot,
)
from knockon.schemas.tree import Change, compose, shown_paths
from knockon.store.catalog import Catalog

Json = dict[str, Any]
ChangesIn = Callable[[Sequence[Snapshot]], Sequence[Change]]

_PRIVATE = (
    "call",
    "key",
    "pid",
    "paths",
    "input_blob",
    "output_blob",
    "changed_count",
    "untold_undos",
    "sent_back_for",
    "sent_back_at",
    "questions",
)
_BOOKKEEPING = ("identity", "answer", "polls", "head_moves", "in_outage")
_FOR_THE_REPORT = ("reasons", "files", "answer", "since", "final", "commit", "worktrees")
_COUNTED = ("immediate", "short-term", "projected", "open")


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _public(record: object, **more: object) -> Json:
    return {name: value for name, value in plain(record).items() if name not in _PRIVATE} | more


def action_view(
    catalog: Catalog, action: Action, changes_in: ChangesIn | None = None
) -> answers.Action:
    """The longest lists of changes are blobs, which only `changes_in` can read."""
    view: Json = plain(action)
    for name in (*_PRIVATE, *_BOOKKEEPING):
        view.pop(name, None)
    view["started"] = timestamp(action.started)
    if action.prediction:
        view["prediction"] = _predicted(action.prediction, view["prediction"])
    if action.result == "running" or action.changed_count > len(action.changed):
        snapshots = catalog.snapshots_of(action.id)
        if changes_in:
            view["changed"] = shown_paths(changes_in(snapshots))
        elif not any(snapshot.manifest for snapshot in snapshots):
            view["changed"] = shown_paths(compose(c for each in snapshots for c in each.changes))
    return cast(answers.Action, view)


def prediction_view(prediction: Prediction) -> answers.Prediction:
    return _predicted(prediction, plain(prediction))


def _predicted(prediction: Prediction, fields: Json) -> answers.Prediction:
    view = {"decision": prediction.decision, "risk": prediction.risk, **fields}
    del view["kind"], view["features"], view["bounds"]
    usage = view.pop("usage")
    return cast(answers.Prediction, view | usage)


def checkpoint_view(checkpoint: Checkpoint) -> answers.Checkpoint:
    opened, answered = timestamp(checkpoint.opened), timestamp(checkpoint.answered)
    return cast(answers.Checkpoint, _public(checkpoint, opened=opened, answered=answered))


def adaptation_view(adaptation: Adaptation) -> answers.Adaptation:
    view = plain(adaptation) | {"inserted": adaptation.inserted.id if adaptation.inserted else None}
    del view["policy"], view["partly_undone"]
    return cast(answers.Adaptation, view)


def session_view(session: Session) -> answers.Session:
    started, ended = timestamp(session.started), timestamp(session.ended)
    view = _public(session, started=started, ended=ended)
    return cast(answers.Session, {k: v for k, v in view.items() if k not in _FOR_THE_REPORT})


def prompt_view(catalog: Catalog, prompt: Prompt) -> answers.Prompt:
    actions = catalog.action_ids_of_prompt(prompt.id)
    return cast(answers.Prompt, _public(prompt, started=timestamp(prompt.started), actions=actions))


def _cause_view(cause: Cause) -> answers.CauseRow:
    view = plain(cause)
    del view["whole"]
    view["hunks"] = [{"path": h.path, "line": h.line, "lines": list(h.lines)} for h in cause.hunks]
    return cast(answers.CauseRow, view)


def finding_view(finding: Finding) -> answers.Finding:
    sighting = finding.sighting
    return {
        "id": finding.id,
        "observer": finding.observer,
        "layer": finding.layer,
        "severity": sighting.severity,
        "subject": sighting.subject,
        "path": sighting.path,
        "line": sighting.line,
        "lines": sighting.lines,
        "message": sighting.message,
        "rule": sighting.rule,
        "code": sighting.code,
        "symbol": sighting.symbol,
        "verdict": finding.verdict,
        "causes": [_cause_view(cause) for cause in finding.causes],
        "state": finding.state,
        "replayed": finding.replayed,
        "in_progress": finding.in_progress,
        "advice": finding.advice,
        "score": sighting.score,
        "hides": sighting.hides,
        "deselects": sighting.deselects,
        "note": finding.note,
        "accepted": finding.accepted,
        "opened": timestamp(finding.opened or None),
        "closed": timestamp(finding.closed),
    }


def marks(finding: Finding) -> list[str]:
    """What one finding adds to the counts of each action that is named for it."""
    always: list[str] = [finding.layer, finding.sighting.severity]
    return [*always, "open"] if finding.state == "open" else always


def count_marks(findings: Iterable[Finding]) -> Mapping[str, int]:
    return Counter(mark for finding in findings for mark in marks(finding))


def consequences_view(counts: Mapping[str, int]) -> Json:
    worst = next((severity for severity in reversed(SEVERITIES) if counts.get(severity)), None)
    return {**{name: counts.get(name, 0) for name in _COUNTED}, "worst": worst}
