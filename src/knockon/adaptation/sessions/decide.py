"""Decides when a session is warned, paused, resumed or rolled back.

`decide_for` reads a bounded part of the log, and hands it to the pure functions below.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from knockon.adaptation.decisions import report_refusal, warn
from knockon.adaptation.sessions import loops
from knockon.runtime.calls.timing import is_setback, name_faults
from knockon.runtime.recording.call_identity import brief, is_own_write
from knockon.schemas.observations import SEVERITIES
from knockon.schemas.plans import Adaptation, Policy, Subject, Trigger
from knockon.schemas.records import MAIN, Action, Checkpoint, Finding, Session, may_be_meant, number
from knockon.schemas.tree import Change, compose
from knockon.store.catalog import Catalog
from knockon.text import and_more
from knockon.workspace.snapshots import Snapshots

WINDOW = 100
"""How many of a session's latest calls, and of its adaptations, are looked at."""
_IDLE_WINDOW = 1000
_MAX_FINDINGS = 300
_MAX_CHANGED = 100
_MAX_CITED = 100

Guilt = Mapping[str, Sequence[Finding]]


def decide_for(
    catalog: Catalog, snapshots: Snapshots, session: str, policy: Policy
) -> Adaptation | None:
    """The next decision about a session, on the log as it stands. It reads nothing else."""
    who = catalog.session(session)
    head = catalog.head(MAIN)
    if who.host == "plan" or policy.mode == "observe" or head is None:
        return None
    decision = next(filter(None, _decisions(catalog, snapshots, who, head.id, policy)), None)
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


def edits_of(snapshots: Snapshots, action: Action) -> Sequence[Change]:
    """Its own changes. Stashing and popping, or a sweep over the tree, is no edit."""
    programs = action.prediction.kind.split(", ") if action.prediction else ()
    by_git = any(program.split()[:1] == ["git"] for program in programs)
    if by_git or not is_own_write(action) or action.changed_count > _MAX_CHANGED:
        return ()
    during = snapshots.between(action.before, action.after or action.before)
    return compose(c for each in during if action.id in each.actions for c in each.changes)


def _decisions(
    catalog: Catalog, snapshots: Snapshots, session: Session, head: int, policy: Policy
) -> Iterator[Adaptation | None]:
    calls = recent_calls(catalog, session.id, head)
    if not calls:
        return
    live = catalog.live_findings()
    trending = setbacks(live)
    if session.stopping and policy.mode == "enforce":
        guilty = guilt(live)
        suspects = _suspects(catalog, session, guilty, live)
        everything = list(catalog.adaptations(session.id))
        yield decide_rollback(suspects, guilty, everything, policy)
    earlier = recent_adaptations(catalog, session.id)
    for pause in active_pauses(earlier):
        cited = cited_actions(pause)
        since = (name for name in trending if number(name) >= number(cited[0]))
        yield decide_resume(
            pause,
            catalog.checkpoint(pause.checkpoint) if pause.checkpoint else None,
            moved=catalog.action(cited[-1]).after != head,
            causes=sum(catalog.action(name).session == session.id for name in since),
            last_call=calls[-1].id,
            policy=policy,
        )
    floor = last_forgiven(earlier, trend=False)
    counted = [call for call in calls if number(call.id) > floor]
    yield loops.decide_repeat(counted, head, earlier, policy)
    edits = [(call, edits_of(snapshots, call)) for call in counted[-WINDOW:] if call.changed]
    yield loops.decide_cycle(edits, head, earlier, policy)
    floor = last_forgiven(earlier, trend=True)
    writes = [c for c in calls if number(c.id) > floor and is_own_write(c)][-4 * policy.trend :]
    if sum(write.id in trending for write in writes) >= policy.trend:
        mended_at = _last_mended(catalog, {call.id for call in calls})
        yield decide_trend(writes, trending, mended_at, earlier, policy)


def _last_mended(catalog: Catalog, own: set[str]) -> int:
    latest = islice(catalog.findings(newest_first=True), _MAX_FINDINGS)
    fixed = (f for f in latest if f.state == "fixed" and not f.advice)
    mended = (f for f in fixed if any(cause.action in own for cause in f.causes))
    return max((finding.closed_at or 0 for finding in mended), default=0)


def _suspects(
    catalog: Catalog, session: Session, guilty: Guilt, live: Sequence[Finding]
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


def active_pauses(earlier: Sequence[Adaptation]) -> list[Adaptation]:
    """The pauses that no resume has lifted. `earlier` is oldest first."""
    pauses = {}
    for each in earlier:
        if each.kind == "pause":
            pauses[each.subject] = each
        elif each.kind == "resume":
            pauses.pop(each.subject, None)
    return list(pauses.values())


def cited_actions(adaptation: Adaptation) -> list[str]:
    return [name for name in adaptation.evidence if name.startswith("a")]


def last_forgiven(earlier: Sequence[Adaptation], *, trend: bool) -> int:
    """The number of the last call before a pause lifted. Counting begins anew after it."""
    resumes = (e for e in earlier if e.kind == "resume" and (e.topic == "trend") == trend)
    return max((number(name) for each in resumes for name in cited_actions(each)), default=0)


def decide_resume(
    pause: Adaptation,
    checkpoint: Checkpoint | None,
    *,
    moved: bool,
    causes: int,
    last_call: str,
    policy: Policy,
) -> Adaptation | None:
    """`moved`: the workspace has changed since. `causes`: its calls that have findings open."""
    trigger: Trigger = pause.trigger
    if checkpoint and checkpoint.answer == "proceed":
        trigger, reason = "person", f"The operator approved {checkpoint.id}."
    elif pause.trigger == "loop" and moved:
        reason = "The workspace has changed."
    elif pause.trigger == "trend" and causes < policy.trend:
        reason = f"Fewer than {policy.trend} calls still have problems open."
    elif checkpoint and checkpoint.state == "closed" and not checkpoint.answer:
        trigger, reason = "limit", f"Nobody answered {checkpoint.id} before it lapsed."
    elif pause.trigger == "trend" and policy.mode != "enforce":
        trigger, reason = "person", "The mode is no longer enforce."
    else:
        return None
    evidence = (pause.id, last_call)
    return Adaptation(
        kind="resume", trigger=trigger, subject=pause.subject, reason=reason, evidence=evidence
    )


def guilt(findings: Iterable[Finding]) -> Guilt:
    """The open, binding findings of each action that is proved to be their only cause."""
    found: dict[str, list[Finding]] = {}
    for finding in findings:
        is_proved = finding.verdict == "confirmed" and len(finding.causes) == 1
        if finding.is_binding and is_proved and finding.track == MAIN:
            found.setdefault(finding.causes[0].action, []).append(finding)
    return found


def setbacks(findings: Collection[Finding]) -> Guilt:
    """As `guilt`, without lint and half-done edits, which make no trend."""
    faults = name_faults(findings)
    return guilt(finding for finding in findings if is_setback(finding, faults))


def decide_trend(
    writes: Sequence[Action],
    guilty: Guilt,
    mended_at: int,
    earlier: Sequence[Adaptation],
    policy: Policy,
) -> Adaptation | None:
    """`mended_at` is the last snapshot in which one of the session's findings was fixed."""
    names = [a.id for a in writes if a.id in guilty and (a.after or 0) >= mended_at]
    if len(names) < policy.trend:
        return None
    given = [each for each in earlier if each.topic == "trend"]
    reason = (
        f"{len(names)} recent calls ({', '.join(names)}) have each left a confirmed "
        "problem open, and none was mended meanwhile."
    )
    evidence = (*names, *(guilty[name][0].id for name in names))
    warning = warn("trend", Subject.key("trend"), reason, evidence)
    if all(guilty.keys().isdisjoint(each.evidence) for each in given):
        return warning
    if policy.mode != "enforce" or len(names) < 2 * policy.trend or given[-1].kind == "pause":
        return None
    until = ("a person approves", f"fewer than {policy.trend} of those calls have problems open")
    return replace(warning, kind="pause", until=until)


def is_serious(finding: Finding, policy: Policy) -> bool:
    is_severe = SEVERITIES.index(finding.sighting.severity) >= SEVERITIES.index(policy.undo_at)
    return is_severe and not may_be_meant(finding)


def decide_rollback(
    suspects: Sequence[Action], guilty: Guilt, earlier: Sequence[Adaptation], policy: Policy
) -> Adaptation | None:
    """`suspects` are newest first. Nothing is undone twice, so what is brought back stays."""
    decided = {(each.kind, each.subject) for each in earlier}
    rollbacks = [each for each in earlier if each.kind == "rollback"]
    for each in rollbacks:
        if each.state == "refused" and ("escalate", each.subject) not in decided:
            return report_refusal(each, each.subject)
    for action in suspects:
        serious = [finding for finding in guilty[action.id] if is_serious(finding, policy)]
        subject = Subject.key("undo", action.id)
        is_known = not decided.isdisjoint({("rollback", subject), ("escalate", subject)})
        if is_known or not serious or not is_own_write(action) or action.unprotected:
            continue
        first = serious[0].sighting
        more = f",{and_more(len(serious) - 1)}" if len(serious) > 1 else ""
        problem = " ".join(f"{first.subject[:100]}: {first.message[:100]}".split())
        decision = Adaptation(
            kind="rollback",
            trigger="signal",
            subject=subject,
            reason=f"{action.id} ({brief(action)}) caused {serious[0].id} ({problem}){more}.",
            evidence=(action.id, *(finding.id for finding in serious[:_MAX_CITED])),
            undo=(action.id,),
        )
        if sum(each.state == "applied" for each in rollbacks) < policy.rollbacks:
            return decision
        limit = f"It was not undone, since `adaptation.rollbacks` allows {policy.rollbacks}."
        reason = f"{decision.reason} {limit}"
        return replace(decision, kind="escalate", trigger="limit", reason=reason, undo=())
    return None
