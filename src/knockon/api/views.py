"""The views that need a running workspace, beside those that a catalog is enough for."""

import contextlib
from dataclasses import replace

from knockon.adaptation.plans import views as plan_views
from knockon.errors import NotFoundError
from knockon.history import views
from knockon.history.views import (
    Json,
    adaptation_view,
    checkpoint_view,
    finding_view,
    prediction_view,
    session_view,
    timestamp,
)
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import plain
from knockon.schemas.observations import fingerprint
from knockon.schemas.plans import Plan
from knockon.schemas.records import Action, Finding

__all__ = [
    "Json",
    "adaptation_view",
    "checkpoint_view",
    "finding_view",
    "prediction_view",
    "session_view",
    "timestamp",
]


def action_view(runtime: Runtime, action: Action) -> Json:
    return views.action_view(runtime.state.catalog, action, runtime.recorder.changes_in)


def plan_view(runtime: Runtime, plan: Plan) -> Json:
    view = plan_views.plan_view(runtime.state.catalog, plan, runtime.messenger.command)
    return view | {"seq": runtime.plans.book.seq}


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
    subject = runtime.state.redactor.text(name)
    for present in (runtime.findings.live.values(), baseline_findings(runtime)):
        for finding in present:
            if subject in (finding.id, finding.sighting.subject):
                return finding
        for finding in present:
            if finding.sighting.subject.startswith(f"{subject}["):
                return finding
    # The error quotes the name as it was given, or it would tell a right guess at a secret.
    return catalog.finding_by_subject(subject) or catalog.finding(name)
