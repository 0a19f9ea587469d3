"""Reads a bounded part of the log, and hands it to the pure functions beside this module."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from knockon.adaptation.sessions import decide_pauses, decide_regressions, loops
from knockon.runtime.recording.call_identity import is_own_write
from knockon.schemas.plans import Adaptation, Policy
from knockon.schemas.records import MAIN, Action, Finding, Session, number
from knockon.schemas.tree import Change, compose
from knockon.store.catalog import Catalog
from knockon.workspace.snapshots import Snapshots

WINDOW = 100
"""How many of a session's latest calls, and of its adaptations, are looked at."""
_IDLE_WINDOW = 1000
_MAX_FINDINGS = 300
_MAX_CHANGED = 100


def decide_for(
    catalog: Catalog, history: Snapshots, session: str, policy: Policy
) -> Adaptation | None:
    """The next decision about a session, on the log as it stands. It reads nothing else."""
    who, head = catalog.session(session), catalog.head(MAIN)
    if who.host == "plan" or policy.mode == "observe" or head is None:
        return None
    decision = next(filter(None, _decisions(catalog, history, who, head.id, policy)), None)
    return decision and replace(decision, session=session, policy=policy)


def recent_adaptations(catalog: Catalog, session: str) -> list[Adaptation]:
    """Oldest first."""
    return list(islice(catalog.adaptations(session, newest_first=True), WINDOW))[::-1]


def recent_calls(catalog: Catalog, session: str, head: int) -> list[Action]:
    """Oldest first. A long wait takes many calls, so more are read while nothing changed."""
    calls = []
    for call in islice(catalog.actions(session=session, newest_first=True), _IDLE_WINDOW):
        calls.append(call)
        if len(calls) >= WINDOW and call.before != head:
            break
    return calls[::-1]


def edits_of(history: Snapshots, action: Action) -> Sequence[Change]:
    """Its own changes. Stashing and popping, or a sweep over the tree, is no edit."""
    programs = action.prediction.kind.split(", ") if action.prediction else ()
    by_git = any(program.split()[:1] == ["git"] for program in programs)
    if by_git or not is_own_write(action) or action.changed_count > _MAX_CHANGED:
        return ()
    steps = history.between(action.before, action.after or action.before)
    return compose(c for step in steps if action.id in step.actions for c in step.changes)


def _decisions(
    catalog: Catalog, history: Snapshots, session: Session, head: int, policy: Policy
) -> Iterator[Adaptation | None]:
    calls = recent_calls(catalog, session.id, head)
    if not calls:
        return
    live = catalog.live_findings()
    guilty = decide_regressions.guilt(live)
    if session.stopping and policy.mode == "enforce":
        suspects = _suspects(catalog, session, guilty, live)
        everything = list(catalog.adaptations(session.id))
        yield decide_regressions.decide_rollback(suspects, guilty, everything, policy)
    earlier = recent_adaptations(catalog, session.id)
    for pause in decide_pauses.standing(earlier):
        cited = decide_pauses.cited_actions(pause)
        since = (name for name in guilty if number(name) >= number(cited[0]))
        yield decide_pauses.decide_resume(
            pause,
            catalog.checkpoint(pause.checkpoint) if pause.checkpoint else None,
            moved=catalog.action(cited[-1]).after != head,
            causes=sum(catalog.action(name).session == session.id for name in since),
            last_call=calls[-1].id,
            policy=policy,
        )
    floor = decide_pauses.forgiven(earlier, trend=False)
    counted = [call for call in calls if number(call.id) > floor]
    yield loops.decide_repeat(counted, head, earlier, policy)
    edits = [(call, edits_of(history, call)) for call in counted[-WINDOW:] if call.changed]
    yield loops.decide_cycle(edits, head, earlier, policy)
    floor = decide_pauses.forgiven(earlier, trend=True)
    writes = decide_regressions.recent_writes([c for c in calls if number(c.id) > floor], policy)
    if sum(write.id in guilty for write in writes) >= policy.trend:
        mended_at = _last_mended(catalog, {call.id for call in calls})
        yield decide_regressions.decide_trend(writes, guilty, mended_at, earlier, policy)


def _last_mended(catalog: Catalog, own: set[str]) -> int:
    latest = islice(catalog.findings(newest_first=True), _MAX_FINDINGS)
    fixed = (f for f in latest if f.state == "fixed" and not f.advice)
    mended = (f for f in fixed if any(cause.action in own for cause in f.causes))
    return max((finding.closed_at or 0 for finding in mended), default=0)


def _suspects(
    catalog: Catalog, session: Session, guilty: decide_regressions.Guilt, live: Sequence[Finding]
) -> list[Action]:
    """Newest first. A call with an accepted finding is one that the operator wants."""
    if any(a.session == session.id and not a.background for a in catalog.open_actions()):
        return []
    plan = catalog.last_plan()
    # A plan answers for its finished steps: what they broke may be a later step's to mend.
    steps = plan.steps if plan and plan.is_live else ()
    may_undo = plan and plan.contract.rollback == "undo"
    governed = {a for s in steps if s.state == "done" or not may_undo for a in s.actions}
    accepted = (f for f in live if f.state == "accepted" and f.verdict == "confirmed")
    wanted = {cause.action for finding in accepted for cause in finding.causes}
    actions = map(catalog.action, sorted(guilty.keys() - wanted, key=number, reverse=True))
    return [a for a in actions if a.session == session.id and a.id not in governed]
