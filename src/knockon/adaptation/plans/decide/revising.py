"""What an adaptation makes of a plan, and whether it turned out to help. Pure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from knockon.adaptation.plans.decide.situation import FINISHED, Situation, is_verified, live
from knockon.schemas.plans import PLAN, REVISIONS, Adaptation, Dependency, Plan, Step, Stumble

_MAX_DEPENDENCIES = 200
_ENDINGS = {"failed": "failed", "blocked": "was blocked", "rolled_back": "was rolled back"}


def with_step(plan: Plan, name: str, **fields: Any) -> Plan:
    steps = (replace(step, **fields) if step.id == name else step for step in plan.steps)
    return replace(plan, steps=tuple(steps))


def with_dependencies(plan: Plan, found: Sequence[Dependency]) -> Plan:
    known = {(each.source, each.target, each.kind): each for each in (*plan.dependencies, *found)}
    return replace(plan, dependencies=tuple(known.values())[-_MAX_DEPENDENCIES:])


def unverified(plan: Plan) -> Plan:
    """The plan with acceptance due again, since anything may be edited while a plan waits."""
    latest = (replace(reading, final=False) for reading in plan.readings[-1:])
    return replace(plan, readings=(*plan.readings[:-1], *latest), accepted=None)


def revised(plan: Plan, adaptation: Adaptation, undos: Sequence[str] = ()) -> Plan:
    """The plan after an adaptation and the `undos` made for it. The contract never changes."""
    kind = adaptation.kind
    if adaptation.state != "applied":
        return replace(plan, progress=plan.progress + 1) if undos else plan
    plan = with_dependencies(plan, adaptation.dependencies)
    if adaptation.undo:
        plan = _without_work(plan, adaptation)
    elif adaptation.step:
        plan = _with_outcome(plan, adaptation)
    if adaptation.order:
        plan = replace(plan, steps=tuple(map(plan.step, adaptation.order)))
    if step := adaptation.inserted:
        plan = _inserted(plan, replace(step, state="done", checked=True) if undos else step)
    if kind == "accelerate":
        plan = replace(plan, pace=plan.pace * 2)
    elif adaptation.trigger in ("signal", "trend", "miss"):
        plan = replace(plan, pace=1, clean=0)
    if adaptation.asks or kind == "pause":
        until = (*filter(None, [adaptation.checkpoint]), *adaptation.until)
        plan = replace(plan, state="paused", until=until, note=adaptation.reason)
    elif kind == "resume":
        granted = (adaptation.subject,) if adaptation.trigger == "person" else ()
        plan = replace(plan, state="running", until=(), note="", allowed=plan.allowed + granted)
        plan = unverified(plan)
    elif kind == "stop":
        plan = replace(plan, state="stopped", until=(), note=adaptation.reason)
    return replace(plan, version=plan.version + 1) if kind in REVISIONS else plan


def helped(adaptation: Adaptation, situation: Situation) -> bool | None:
    """Whether the adaptation helped, or `None` while it is too early to say."""
    plan = situation.plan
    is_over = plan.ended is not None
    later = situation.past[situation.past.index(adaptation) + 1 :]
    if adaptation.state != "applied":
        return False
    if adaptation.findings and adaptation.kind != "resume":
        closed = situation.open_ids().isdisjoint(adaptation.findings)
        return closed if closed or is_over else None
    if adaptation.requeue:
        step = plan.step(adaptation.step)
        if any(each.step == step.id and each.kind != "remove" for each in later):
            return bool(adaptation.undo)
        is_through = step.state == "removed" or (step.state == "done" and step.checked)
        return is_through if is_through or is_over else None
    if adaptation.kind == "rollback":
        return True
    if adaptation.kind == "remove" and is_over:
        return plan.step(adaptation.step).state == "removed" and bool(plan.accepted)
    if adaptation.kind == "accelerate" and plan.pace == 1:
        return False
    return plan.state == "completed" if is_over else None


def _fresh(plan: Plan, name: str, **fields: Any) -> Plan:
    return with_step(plan, name, met=False, result=None, ended_at=None, checked=False, **fields)


def _with_outcome(plan: Plan, adaptation: Adaptation) -> Plan:
    step = plan.step(adaptation.step)
    if adaptation.kind == "remove":
        return with_step(plan, step.id, state="removed", note=adaptation.reason)
    if adaptation.requeue:
        is_conflict = step.stumble is not None and step.stumble.kind == "conflict"
        # No value that `progress` takes, for a step that may run at once, but alone.
        tried_after = step.tried_after if step.state == "stumbled" and not is_conflict else -1
        return _fresh(plan, step.id, state="pending", tried_after=tried_after, note="")
    state = "rolled_back" if adaptation.kind == "rollback" else "failed"
    return with_step(plan, step.id, state=state, note=adaptation.reason)


def _without_work(plan: Plan, adaptation: Adaptation) -> Plan:
    step = plan.step(adaptation.step)
    plan = replace(plan, progress=plan.progress + 1, accepted=None)
    for other in plan.steps:  # What made them needless may just have gone.
        if other.state == "removed" and (other.began_at or 0) > (step.began_at or 0):
            plan = _fresh(plan, other.id, state="pending", note="")
    gone = set(adaptation.undo) - set(adaptation.partly_undone)
    for other in plan.steps:
        kept = tuple(name for name in other.actions if name not in gone)
        if kept != other.actions:
            changed = other.changed if kept else ()
            plan = with_step(plan, other.id, actions=kept, changed=changed)
    if not adaptation.requeue:
        return with_step(plan, step.id, state="rolled_back", stumble=None, note=adaptation.reason)
    if not step.run:
        return _fresh(plan, step.id, state="running", attempts=step.attempts + 1)
    stumble = step.stumble
    if step.state == "done":
        needs = ", ".join(each.target for each in adaptation.dependencies)
        text = f"{step.id} broke the tree when it ran before {needs}."
        stumble = Stumble(kind="undone", text=text, action=adaptation.undo[0])
    return _fresh(plan, step.id, state="stumbled", stumble=stumble, tried_after=plan.progress)


def _inserted(plan: Plan, step: Step) -> Plan:
    """It goes ahead of all that is open, and depends on nothing, so no cycle can come of it."""
    steps = list(plan.steps)
    steps.insert(next((n for n, each in enumerate(steps) if each.is_open), len(steps)), step)
    return replace(plan, steps=tuple(steps))


def concluded(situation: Situation) -> Plan | None:
    """The plan in its last state, once there is nothing left to do or to decide."""
    plan = situation.plan
    if plan.state != "running" or live(plan) or not is_verified(plan):
        return None
    for step in plan.steps:
        if step.is_open:
            plan = with_step(plan, step.id, state="failed" if step.stumble else "blocked")
    undone = [
        f"{step.id} {_ENDINGS[step.state]}"
        for step in plan.steps
        if step.origin == "plan" and step.state not in FINISHED
    ]
    serious = [f.id for f in situation.findings if f.observer == PLAN or situation.is_serious(f)]
    faults = [
        f"{'; '.join(undone[:10])}." if undone else "",
        f"Still open: {', '.join(serious[:10])}." if serious else "",
    ]
    if plan.accepted and not any(faults):
        return replace(plan, state="completed")
    verdict = "Acceptance passes for the work that was kept." if plan.accepted else ""
    note = " ".join(filter(None, [*faults, verdict or plan.readings[-1].detail]))
    return replace(plan, state="failed", note=note)
