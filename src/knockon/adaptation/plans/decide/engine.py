"""Decides how a plan adapts. Pure, so that replaying the log gives the same decisions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from knockon.adaptation.decisions import ask, insert, report_refusal, warn
from knockon.adaptation.plans.decide import on_failed_step, on_findings, progress
from knockon.adaptation.plans.decide.ordering import better_order
from knockon.adaptation.plans.decide.situation import Situation, is_verified, live, startable
from knockon.adaptation.plans.scope import breaches
from knockon.schemas.plans import REVISIONS, Adaptation, Footing, Plan, Step, Subject

MAX_PACE = 4
_MAX_SLOWDOWNS = 2


def decide(situation: Situation) -> Adaptation | None:
    """The one adaptation that is most pressing. Apply it, and ask again."""
    plan = situation.plan
    decision = None
    if plan.state == "paused":
        decision = _lift(situation)
    elif plan.state == "running":
        decision = next(filter(None, (rule(situation) for rule in _rules(plan))), None)
        decision = decision and _within_contract(situation, decision)
    return decision and replace(decision, plan=plan.id, policy=plan.policy)


def _rules(plan: Plan) -> Sequence[Callable[[Situation], Adaptation | None]]:
    """An agent that is only observed is left alone, but Knockon answers for its own commands."""
    if (plan.driver, plan.policy.mode) != ("agent", "observe"):
        return _RULES
    has_commands = any(step.run and step.is_open for step in plan.steps)
    return (on_failed_step.retry, on_failed_step.give_up, _budget, _hazard) if has_commands else ()


def _within_contract(situation: Situation, decision: Adaptation) -> Adaptation:
    """What the contract or a cap rules out is put to a person instead."""
    plan, policy = situation.plan, situation.plan.policy
    if decision.subject in plan.allowed:
        return decision
    undos = sum(bool(each.undo) for each in situation.past)
    doubtful = _doubtful(plan, plan.step(decision.step)) if decision.undo else []
    if decision.kind in REVISIONS and decision.kind not in plan.contract.adapt:
        why = f"The plan does not allow `{decision.kind}`."
    elif decision.kind in ("reorder", "insert") and _revisions(situation) >= policy.revisions:
        why = f"The plan has been revised {policy.revisions} times, which is the limit."
    elif decision.undo and plan.contract.rollback == "escalate":
        why = "The plan leaves each undo to a person."
    elif doubtful:
        why = (
            f"{', '.join(doubtful[:3])} changed while {decision.step} ran in the workspace "
            "itself, and that may be somebody else's work."
        )
    elif decision.undo and undos >= policy.rollbacks:
        why = f"The plan has had {policy.rollbacks} rollbacks, which is the limit."
    elif decision.undo and decision.requeue and plan.step(decision.step).attempts > policy.retries:
        why = f"{decision.step} has been tried {policy.retries + 1} times, which is the limit."
    else:
        return decision
    proposal = f"undo {', '.join(decision.undo)}" if decision.undo else f"{decision.kind} it"
    reason = f"{why} Approve to {proposal} as follows. {decision.reason}"
    question = ask("limit", decision.subject, reason, decision.evidence)
    return replace(question, until=decision.findings)


def _doubtful(plan: Plan, step: Step) -> list[str]:
    """An edit that a person makes while a step runs in place is recorded as the step's."""
    if not step.in_place:
        return []
    return progress.undeclared(step) or breaches(plan.contract, step.changed)


def _revisions(situation: Situation) -> int:
    return sum(each.kind in ("reorder", "insert") for each in situation.past)


def _lift(situation: Situation) -> Adaptation | None:
    checkpoint = situation.checkpoint
    paused = next(a for a in reversed(situation.past) if a.asks or a.kind == "pause")
    findings = [name for name in situation.plan.until if name.startswith("f")]
    if checkpoint and checkpoint.state != "waiting":
        is_approved = checkpoint.answer == "proceed"
        outcome = {"proceed": "approved", None: "never answered"}.get(checkpoint.answer, "rejected")
        return Adaptation(
            kind="resume" if is_approved else "stop",
            trigger="person",
            subject=paused.subject,
            reason=f"{checkpoint.id} was {outcome}. {checkpoint.note}".strip(),
            evidence=(checkpoint.id,),
        )
    if findings and situation.open_ids().isdisjoint(findings):
        return Adaptation(
            kind="resume",
            trigger="opportunity",
            subject=paused.subject,
            reason=f"{', '.join(findings)} closed.",
            evidence=tuple(findings),
        )
    return None


def _refused(situation: Situation) -> Adaptation | None:
    for each in situation.past:
        subject = Subject.key("refused", each.id)
        if each.state == "refused" and not situation.has_tried(subject):
            return report_refusal(each, subject)
    return None


def _budget(situation: Situation) -> Adaptation | None:
    plan = situation.plan
    if not any(step.state == "pending" or not step.run for step in live(plan)):
        return None
    subject = Subject.key("budget", progress.grants(plan))
    evidence = tuple(name for step in plan.steps for name in step.actions)[-5:]
    if spent := progress.exhausted(plan):
        reason = f"The budget is spent: {spent}. Approve to grant as much again."
        return ask("limit", subject, reason, evidence)
    at_risk = progress.resources(plan).at_risk
    if at_risk and not situation.has_tried(subject):
        reason = f"At this rate the budget will not last for {', '.join(at_risk[:10])}."
        return warn("trend", subject, reason, evidence)
    return None


def _hazard(situation: Situation) -> Adaptation | None:
    step = startable(situation.plan)
    if not (step and step.footing.hazard):
        return None
    subject = Subject.key("run", step.id, step.attempts)
    if subject in situation.plan.allowed:
        return None
    reason = f"Approve to run {step.id}: `{step.run[:500]}`. {step.footing.hazard}"
    return ask("signal", subject, reason)


def _obsolete(situation: Situation) -> Adaptation | None:
    plan = situation.plan
    for step in plan.steps if "remove" in plan.contract.adapt else ():
        if step.state == "pending" and step.met:
            return Adaptation(
                kind="remove",
                trigger="opportunity",
                subject=Subject.key("remove", step.id),
                reason=f"{step.id} is not needed: `{step.done_when[:200]}` already passes.",
                evidence=(f"snapshot:{step.began_at}",),
                step=step.id,
            )
    return None


def _surprise(situation: Situation) -> Adaptation | None:
    """A step went very differently from what was expected, so those like it are tried early."""
    plan = situation.plan
    if not any(step.state == "pending" for step in live(plan)):
        return None
    for step in plan.steps:
        subject = Subject.key("miss", step.id)
        if step.state == "done" and step.misses and not situation.has_tried(subject):
            suspects = {each.target for each in plan.dependencies if each.source == step.id}
            order = better_order(plan.steps, plan.dependencies, suspects)
            has_room = _revisions(situation) < plan.policy.revisions
            is_settled = all(each.tried_after is None for each in plan.steps if each.is_open)
            if not (has_room and is_settled and "reorder" in plan.contract.adapt):
                order = None
            news = f"{step.id} did not go as expected. {' '.join(step.misses)}"
            return Adaptation(
                kind="reorder" if order else "warn",
                trigger="miss",
                subject=subject,
                reason=f"{news} {order.reason}" if order else news,
                evidence=step.actions[-5:],
                order=order.steps if order else (),
                gain=order.gain if order else "",
            )
    return None


def _unaccepted(situation: Situation) -> Adaptation | None:
    """The agent has been through every step, and acceptance fails."""
    plan = situation.plan
    if plan.accepted or not is_verified(plan) or live(plan):
        return None
    if all(step.run or step.origin == "undo" for step in plan.steps):
        return None
    rounds = sum(each.topic == "acceptance" for each in situation.past if each.inserted)
    subject = Subject.key("acceptance", rounds)
    reading = plan.readings[-1]
    evidence = (f"snapshot:{reading.snapshot}",)
    if rounds >= plan.policy.retries and subject not in plan.allowed:
        reason = f"Acceptance still fails after {rounds} repairs. Approve for one more."
        return ask("limit", subject, f"{reason} {progress.refinement(plan)}", evidence)
    repair = Step(
        id=on_findings.new_id(plan, "repair"),
        intent=f"Make acceptance pass. {reading.detail[-600:]}",
        footing=Footing(opaque=True),
        origin="repair",
    )
    return insert(repair, subject, "Every step is done, and acceptance fails.", evidence)


def _accelerate(situation: Situation) -> Adaptation | None:
    plan = situation.plan
    pending = sum(step.state == "pending" for step in live(plan))
    earlier = [each.subject for each in situation.past if each.kind == "accelerate"]
    starts = earlier.count(Subject.key("pace", 2))
    slowdowns = starts - 1 if plan.pace > 1 else starts
    if (
        plan.driver == "run"
        and plan.pace < MAX_PACE
        and plan.clean >= plan.policy.clean_steps * plan.pace
        and pending > plan.pace
        and slowdowns < _MAX_SLOWDOWNS
    ):
        pace, width = plan.pace * 2, plan.policy.parallel * 2
        return Adaptation(
            kind="accelerate",
            trigger="opportunity",
            subject=Subject.key("pace", pace),
            reason=f"{plan.clean} steps in a row broke nothing, so up to {width} now run at "
            f"once, and the observers are awaited after every {pace}.",
            evidence=tuple(name for step in plan.steps for name in step.actions)[-plan.clean :],
            gain=f"{math.ceil(pending / pace)} waits for the observers instead of {pending}.",
        )
    return None


_RULES = (
    _refused,
    on_failed_step.retry,
    on_findings.mitigate,
    on_failed_step.give_up,
    _obsolete,
    on_findings.hold,
    _budget,
    on_findings.trend,
    _surprise,
    on_failed_step.second_chance,
    _unaccepted,
    _accelerate,
    _hazard,
)
