"""What to do about findings while a plan is under way. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from knockon.adaptation.decisions import ask, insert, rollback, warn
from knockon.adaptation.plans.decide.on_failed_step import NAMED, candidates, prerequisite
from knockon.adaptation.plans.decide.situation import Situation, dependents, is_current, live
from knockon.adaptation.plans.scope import breach, covers
from knockon.runtime.calls.timing import kind_of
from knockon.schemas.plans import PLAN, Adaptation, Fixer, Footing, Plan, Step, Subject
from knockon.schemas.records import Finding, may_be_meant, number
from knockon.text import and_more

_MAX_CITED = 20


def mitigate(situation: Situation) -> Adaptation | None:
    """Deal with what a finished step is proved to have broken, the latest step first."""
    for step, findings in _by_step(situation):
        if decision := _fix(situation, step, findings):
            return decision
        serious = list(filter(situation.is_serious, findings))
        respond = _for_command if step.run else _for_agent
        decision = respond(situation, step, serious) if serious else None
        if decision:
            return decision
    return _built_on_undone(situation)


def trend(situation: Situation) -> Adaptation | None:
    """Step after step leaves something behind, or a measure slowly declines."""
    plan = situation.plan
    if not live(plan):
        return None
    left = []
    for step, each in _by_step(situation):
        # The step is done, so nothing that it left is half-done work.
        setbacks = [f for f in _due(plan, step, each) if kind_of(f, ()) != "lint"]
        if setbacks:
            left.append(setbacks)
    level = min(len(left) // plan.policy.trend, 2)
    subject = Subject.key("trend", level)
    findings = [finding for due in left for finding in due]
    if level and not situation.has_tried(subject) and subject not in plan.allowed:
        reason = f"{len(left)} steps have each left a finding open."
        if level > 1:
            question = ask("trend", subject, f"{reason} Approve to go on.", ids(findings))
            return replace(question, until=ids(findings))
        if plan.driver == "agent" and "insert" in plan.contract.adapt:
            return replace(_repair(plan, findings, reason, subject), trigger="trend")
        return warn("trend", subject, f"{reason} Each step is checked.", ids(findings))
    for signal in situation.declines:
        subject = Subject.key("decline", signal.id)
        if not situation.has_tried(subject):
            return warn("trend", subject, signal.text, (signal.id,))
    return None


def hold(situation: Situation) -> Adaptation | None:
    """Commands do not build on a tree that somebody else has broken."""
    plan = situation.plan
    broken = [f for f in situation.foreign if f.replayed and situation.is_serious(f)]
    if plan.driver != "run" or not broken or all(s.state == "running" for s in live(plan)):
        return None
    return Adaptation(
        kind="pause",
        trigger="signal",
        subject=Subject.key("hold", broken[0].id),
        reason=f"{broken[0].causes[0].action}, which is no part of the plan, broke "
        f"{_summary(broken)}. The plan goes on once that is mended or accepted.",
        evidence=ids(broken),
        until=ids(broken),
    )


def is_excused(plan: Plan, step: Step, finding: Finding) -> bool:
    """Whether it is the middle of a change that a later step is there to finish."""
    coming = live(plan)
    if any(finding.id in other.mends for other in coming):
        return True
    if finding.observer == PLAN:
        return False
    sighting = finding.sighting
    files = {sighting.path, *sighting.related}
    if not step.run:
        files -= set(step.changed)
    else:
        files.update(step.changed, *(cause.chain for cause in finding.causes))
        below = dependents(plan, step)
        if any(other.footing.opaque or other.id in below for other in coming):
            return True
    later = (other for other in coming if other.id != step.id)
    return any(covers(other.footing.writes, path) for other in later for path in files)


def ids(findings: Sequence[Finding]) -> tuple[str, ...]:
    return tuple(finding.id for finding in findings[:_MAX_CITED])


def new_id(plan: Plan, stem: str) -> str:
    taken = {step.id for step in plan.steps}
    return next(f"{stem}-{n}" for n in count(1) if f"{stem}-{n}" not in taken)


def _by_step(situation: Situation) -> Iterator[tuple[Step, list[Finding]]]:
    if not is_current(situation.plan):
        return
    groups: dict[str, list[Finding]] = {}
    for finding in situation.findings:
        step = situation.culprit(finding)
        if step and step.state == "done" and step.checked:
            groups.setdefault(step.id, []).append(finding)
    for step in sorted(map(situation.plan.step, groups), key=lambda step: -(step.ended_at or 0)):
        yield step, groups[step.id]


def _due(plan: Plan, step: Step, findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if not is_excused(plan, step, finding)]


def _summary(findings: Sequence[Finding]) -> str:
    first = findings[0].sighting
    return f"{first.subject[:150]} ({first.message[:150]}){and_more(len(findings) - 1)}"


def _fix(situation: Situation, step: Step, findings: Sequence[Finding]) -> Adaptation | None:
    plan = situation.plan

    def fits(fixer: Fixer, finding: Finding) -> bool:
        sighting = finding.sighting
        is_meant = fixer.observer == finding.observer and fixer.rule in (None, sighting.rule)
        return is_meant and not breach(plan.contract, sighting.path)

    # An import that is unused for now may be just what the next step needs.
    waiting = [s for s in live(plan) if not s.mends]
    settled = [f for f in findings if not any(_may_write(s, f.sighting.path) for s in waiting)]
    for index, fixer in enumerate(plan.policy.fixers if step.origin != "fixer" else ()):
        subject = Subject.key("fixer", index, step.id, step.attempts)
        fixable = [finding for finding in settled if fits(fixer, finding)]
        if fixable and "insert" in plan.contract.adapt and not situation.has_tried(subject):
            files = tuple(dict.fromkeys(finding.sighting.path for finding in fixable))
            inserted = Step(
                id=new_id(plan, "fix"),
                intent=f"Run the fixer for {fixer.observer}",
                touches=files,
                footing=Footing(writes=files),
                run=fixer.run,
                origin="fixer",
                mends=tuple(finding.id for finding in fixable),
            )
            reason = f"{step.id} caused {_summary(fixable)}, for which a fixer is configured."
            return insert(inserted, subject, reason, ids(fixable))
    return None


def _may_write(step: Step, path: str) -> bool:
    return step.footing.opaque or covers(step.footing.writes, path)


def _for_command(
    situation: Situation, step: Step, findings: Sequence[Finding]
) -> Adaptation | None:
    plan = situation.plan
    subject = Subject.key("undo", step.actions[-1], findings[0].id)
    if situation.has_tried(subject):
        return None
    text = "\n".join(f"{f.sighting.message}\n{f.sighting.detail[-500:]}" for f in findings[:5])
    pending = [other for other in candidates(plan, step) if other.state == "pending"]
    need = prerequisite(step, pending, text, ())
    may_requeue = {"insert", "reorder"} <= set(plan.contract.adapt) and step.origin == "plan"
    below = dependents(plan, step)
    is_built_on = any(s.id in below and s.state != "pending" for s in plan.steps)
    if need and need.strength >= NAMED and may_requeue and not is_built_on and step.attempts == 1:
        reason = f"{step.id} broke {_summary(findings)}, and needs {need.target} to run first."
        undo = rollback(step, subject, f"{reason} It is undone for now.", ids(findings))
        inserted = Step(id=new_id(plan, "undo"), intent=f"Take back {step.id}", origin="undo")
        return replace(undo, kind="insert", inserted=inserted, requeue=True, dependencies=(need,))
    if due := _due(plan, step, findings):
        reason = f"{step.id} broke {_summary(due)}, and no later step mends that."
        return rollback(step, subject, reason, ids(due))
    return None


def _for_agent(situation: Situation, step: Step, findings: Sequence[Finding]) -> Adaptation | None:
    plan = situation.plan
    if not (due := _due(plan, step, findings)):
        return None
    proved = [finding for finding in due if len(finding.causes) == 1 and not may_be_meant(finding)]
    guilty = sorted({finding.causes[0].action for finding in proved}, key=number, reverse=True)
    if guilty and plan.policy.mode == "enforce":
        subject = Subject.key("undo", guilty[0], proved[0].id)
        if not situation.has_tried(subject):
            reason = f"{', '.join(guilty)} broke {_summary(proved)}, and that was still so at "
            reason += f"the end of {step.id}."
            undo = rollback(step, subject, reason)
            return replace(undo, evidence=(*ids(proved), *guilty), undo=tuple(guilty), requeue=True)
    assigned = {name for other in plan.steps if not other.run for name in other.mends}
    if not (fresh := [finding for finding in due if finding.id not in assigned]):
        return None
    reason = f"{step.id} ended with {_summary(fresh)} still broken."
    return _repair(plan, fresh, reason, Subject.key("repair", fresh[0].id))


def _repair(plan: Plan, findings: Sequence[Finding], reason: str, subject: str) -> Adaptation:
    named = (path for f in findings[:_MAX_CITED] for c in f.causes for path in c.chain[:1])
    files = tuple(path for path in dict.fromkeys(named) if not breach(plan.contract, path))
    first = findings[0]
    inserted = Step(
        id=new_id(plan, "repair"),
        intent=f"Mend {first.id}, which {first.causes[0].action} caused: {_summary(findings)}",
        touches=files,
        footing=Footing(writes=files, opaque=True),
        origin="repair",
        mends=tuple(finding.id for finding in findings),
    )
    return insert(inserted, subject, reason, ids(findings))


def _built_on_undone(situation: Situation) -> Adaptation | None:
    """An undo broke a later step's files, since that step had built on the undone one."""
    plan = situation.plan
    for finding in situation.findings if is_current(plan) else ():
        undone = list(filter(None, (situation.undoes.get(c.action) for c in finding.causes)))
        if not (undone and finding.verdict == "confirmed" and situation.is_serious(finding)):
            continue
        files = {finding.sighting.path, *finding.sighting.related}
        for step in reversed(plan.steps):
            if not (step.run and step.state == "done" and step.actions):
                continue
            subject = Subject.key("undo", step.actions[-1], finding.id)
            is_later = number(step.actions[-1]) > number(undone[0])
            if is_later and not files.isdisjoint(step.changed) and not situation.has_tried(subject):
                reason = f"{step.id} built on {undone[0]}, which was undone, and that left "
                return rollback(step, subject, f"{reason}{_summary([finding])}.", (finding.id,))
    return None
