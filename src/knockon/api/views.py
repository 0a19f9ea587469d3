"""Records as clients see them."""

import contextlib
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from knockon.errors import NotFoundError
from knockon.runtime.ownership import shown_paths
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import plain
from knockon.schemas.plans import Adaptation
from knockon.schemas.records import Action, Checkpoint, Finding, Prediction, Session
from knockon.schemas.sightings import fingerprint

Json = dict[str, Any]

_PRIVATE = ("call", "key", "pid", "paths", "input_blob", "output_blob", "changed_count")
_BOOKKEEPING = ("identity", "answer", "polls")


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _public(record: object) -> Json:
    return {name: value for name, value in plain(record).items() if name not in _PRIVATE}


def action_view(runtime: Runtime, action: Action) -> Json:
    view = _public(action) | {"started": timestamp(action.started)}
    view = {name: value for name, value in view.items() if name not in _BOOKKEEPING}
    view["prediction"] = action.prediction and prediction_view(action.prediction)
    if action.result == "running" or action.changed_count > len(action.changed):
        snapshots = runtime.state.catalog.snapshots_of(action.id)
        view["changed"] = shown_paths(runtime.recorder.changes_in(snapshots))
    return view


def prediction_view(prediction: Prediction) -> Json:
    view = {"decision": prediction.decision, "risk": prediction.risk, **plain(prediction)}
    del view["kind"], view["features"]
    usage = view.pop("usage")
    return view | dict(usage)


def checkpoint_view(checkpoint: Checkpoint) -> Json:
    times = {"opened": timestamp(checkpoint.opened), "answered": timestamp(checkpoint.answered)}
    return _public(checkpoint) | times


def adaptation_view(adaptation: Adaptation) -> Json:
    view: Json = plain(adaptation) | {"inserted": adaptation.inserted and adaptation.inserted.id}
    del view["policy"]
    return view


def session_view(session: Session) -> Json:
    times = {"started": timestamp(session.started), "ended": timestamp(session.ended)}
    return _public(session) | times


def finding_view(finding: Finding) -> Json:
    sighting = finding.sighting
    return {
        "id": finding.id,
        "observer": finding.observer,
        "layer": finding.layer,
        "severity": sighting.severity,
        "subject": sighting.subject,
        "path": sighting.path,
        "line": sighting.line,
        "message": sighting.message,
        "rule": sighting.rule,
        "symbol": sighting.symbol,
        "verdict": finding.verdict,
        "causes": [plain(cause) for cause in finding.causes],
        "state": finding.state,
        "replayed": finding.replayed,
        "in_progress": finding.in_progress,
        "advice": finding.advice,
        "score": sighting.score,
        "hides": sighting.hides,
        "note": finding.note,
        "accepted": finding.accepted,
        "opened": timestamp(finding.opened or None),
        "closed": timestamp(finding.closed),
    }


def observers_view(runtime: Runtime) -> list[Json]:
    return [plain(each) | {"checked": each.checked} for each in runtime.scheduler.progress()]


def baseline_findings(runtime: Runtime) -> list[Finding]:
    """What was already wrong. These are not logged one by one, so ids come from their keys."""
    text = runtime.state.redactor.text
    return [
        Finding(
            id="b" + fingerprint(repr((lane.observer.name, sighting.key, sighting.line)))[:7],
            observer=lane.observer.name,
            layer=lane.observer.layer,
            sighting=replace(
                sighting,
                subject=text(sighting.subject),
                message=text(sighting.message),
                detail=text(sighting.detail),
            ),
            state="baseline",
            absent_at=0,
            seen_at=lane.ledger.standing.origin,
            opened=0,
            advice=lane.stage.is_advice(sighting),
            verdict="preexisting",
            note="It was there at the start, or came with content that moved the baseline.",
        )
        for lane in runtime.scheduler.lanes
        for sighting in lane.ledger.inherited
    ]


def find_finding(runtime: Runtime, name: str) -> Finding:
    """By id or by subject. What is there now comes before what has closed."""
    catalog = runtime.state.catalog
    with contextlib.suppress(NotFoundError):
        return catalog.finding(name)
    name = runtime.state.redactor.text(name)
    for present in (runtime.findings.live.values(), baseline_findings(runtime)):
        for finding in present:
            if name in (finding.id, finding.sighting.subject):
                return finding
        for finding in present:
            if finding.sighting.subject.startswith(f"{name}["):
                return finding
    return catalog.finding_by_subject(name) or catalog.finding(name)
