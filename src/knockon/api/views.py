"""The views that need a running workspace. `history/views.py` has those that need a catalog."""

import contextlib
from dataclasses import replace
from itertools import takewhile

from knockon.adaptation.plans import views as plan_views
from knockon.adaptation.plans.run.current import CurrentPlan
from knockon.client import answers
from knockon.errors import NotFoundError
from knockon.history import views
from knockon.history.views import Json, adaptation_view, checkpoint_view, finding_view, session_view
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import plain
from knockon.schemas.observations import fingerprint
from knockon.schemas.outcomes import Assessment
from knockon.schemas.plans import Plan
from knockon.schemas.records import Action, Finding, Session, number
from knockon.workspace.diff.unified import unified


def action_view(runtime: Runtime, action: Action) -> answers.Action:
    return views.action_view(runtime.state.catalog, action, runtime.state.snapshots.changes_in)


def plan_view(runtime: Runtime, current: CurrentPlan, plan: Plan) -> answers.Plan:
    view = plan_views.plan_view(runtime.state.catalog, plan, runtime.feedback.command)
    return view | {"seq": current.seq}


def observers_view(runtime: Runtime) -> list[answers.Observer]:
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
            seen_at=lane.ledger.stored.origin,
            opened=0,
            advice=lane.runner.is_advice(sighting),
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


def calibration(runtime: Runtime) -> Json:
    """How the estimate's first choices have fared against confirmed verdicts."""
    bands = runtime.state.catalog.scores()
    guesses, right, _, error = (sum(column) for column in zip(*bands, strict=True))
    return {
        "guesses": round(guesses),
        "right": round(right),
        "brier": round(error / guesses, 4) if guesses else None,
        "bands": [
            {"guesses": round(count), "right": round(hits), "confidence": round(total / count, 4)}
            for count, hits, total, _ in bands
            if count
        ],
    }


def accuracy(runtime: Runtime) -> Json:
    """The Brier score of predicted risks, beside that of knowing only the base rate."""
    model = runtime.reviewer.model
    rate = model.harmed / (model.scored or 1)
    return {
        "scored": model.scored,
        "harmed": model.harmed,
        "brier": round(model.squared_error / model.scored, 4) if model.scored else None,
        "base_rate_brier": round(rate * (1 - rate), 4) if model.scored else None,
    }


def outcome_view(assessment: Assessment) -> Json:
    return {"outcome": assessment.outcome, **plain(assessment)}


async def report(runtime: Runtime, current: CurrentPlan, session: Session | None) -> Json:
    """The report on the given session, or on the one that last did something."""
    catalog, sessions = runtime.state.catalog, runtime.sessions
    session = session or _latest(runtime)
    assessment = await sessions.assess(session)
    since = takewhile(lambda f: f.opened >= session.started, catalog.findings(newest_first=True))
    findings = [finding for finding in since if sessions.caused(session, finding)][::-1]
    family = [catalog.session(member) for member in sessions.family(session)]
    asked = takewhile(lambda c: c.opened >= session.started, catalog.checkpoints(newest_first=True))
    members = {member.id for member in family}
    actions = list(sessions.actions(session))
    plan = _plan_of(runtime, session, actions)
    owners = [*members, plan.id] if plan else members
    adaptations = [each for owner in owners for each in catalog.adaptations(owner)]
    adaptations.sort(key=lambda adaptation: number(adaptation.id))
    return {
        "workspace": str(runtime.state.workspace),
        "session": session_view(session),
        **outcome_view(assessment),
        "hosts": sorted({member.host for member in family} - {"run"}),
        "sent_back": sum(member.sent_back for member in family),
        "actions": [action_view(runtime, action) for action in actions],
        "findings": [finding_view(finding) for finding in findings],
        "checkpoints": [checkpoint_view(c) for c in asked if c.session in members][::-1],
        "plan": plan_view(runtime, current, plan) if plan else None,
        "mission": _mission_of(runtime, session),
        "adaptations": list(map(adaptation_view, adaptations)),
        "signals": [plain(signal) for signal in runtime.findings.signals.open.values()],
        "other_findings": len({f.id for f in runtime.findings.open()} - {f.id for f in findings}),
        "observers": observers_view(runtime),
        "unprotected": [plain(each) for each in runtime.recorder.tracker.unprotected()],
    }


def _plan_of(runtime: Runtime, session: Session, actions: list[Action]) -> Plan | None:
    """The last one that the session worked to, or else the one whose steps it was made for."""
    catalog = runtime.state.catalog
    if name := next((action.plan for action in reversed(actions) if action.plan), None):
        return catalog.plan(name)
    since = takewhile(lambda p: p.started >= session.started, catalog.plans(newest_first=True))
    return next((plan for plan in since if plan.session == session.id), None)


def _mission_of(runtime: Runtime, session: Session) -> Json | None:
    missions = runtime.state.catalog.missions(newest_first=True)
    if mission := next((each for each in missions if each.session == session.id), None):
        whole = plain(mission)
        return {field: whole[field] for field in ("id", "state", "verification", "warnings")}
    return None


def _latest(runtime: Runtime) -> Session:
    catalog = runtime.state.catalog
    newest = next(catalog.sessions(newest_first=True), None)
    if newest is None:
        raise NotFoundError("No session has run here yet. Start one with `knockon run -- AGENT`.")
    since = takewhile(lambda a: a.started >= newest.started, catalog.actions(newest_first=True))
    acted = next((a.session for a in since if a.session), None)
    session = catalog.session(acted) if acted else newest
    return catalog.session(session.parent) if session.parent else session


def diff(runtime: Runtime, action: str, only: tuple[str, ...], limit_chars: int) -> str:
    """Snapshot by snapshot, since others may have written to the same file in between."""
    state = runtime.state
    secrets = dict(runtime.recorder.secrets.paths)
    parts: list[str] = []
    snapshots = state.catalog.snapshots_of(action)
    if loss := state.snapshots.loss_of(snapshots, lambda path: not only or path in only):
        return f"{action} can no longer be shown or undone. {loss.text}\n"
    for snapshot in snapshots:
        changes = [c for c in state.snapshots.changes(snapshot) if not only or c.path in only]
        if (room := limit_chars - sum(map(len, parts))) > 0:
            parts.append(unified(changes, state.blobs, limit_chars=room, secret_blobs=secrets))
    return state.redactor.text("".join(parts))
