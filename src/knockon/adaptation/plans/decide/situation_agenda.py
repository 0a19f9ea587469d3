"""What a plan can do next. Pure."""

from collections.abc import Collection, Sequence

from knockon.adaptation.plans.decide.ordering import independent
from knockon.adaptation.plans.scope import covers
from knockon.schemas.plans import Plan, Step

FINISHED = ("done", "removed")


def dependents(plan: Plan, step: Step) -> set[str]:
    """The steps that come `after` it, however indirectly."""
    names = {step.id}
    for other in plan.steps:
        if not names.isdisjoint(other.after):
            names.add(other.id)
    return names - {step.id}


def live(plan: Plan) -> list[Step]:
    """The steps that are under way, or that will be if those succeed.

    One that failed is not among them until something else has changed.
    """
    hopeful = {step.id for step in plan.steps if step.state in FINISHED}
    found = []
    for step in plan.steps:
        is_due = step.state == "pending" and step.tried_after != plan.progress
        if step.state == "running" or (is_due and hopeful.issuperset(step.after)):
            hopeful.add(step.id)
            found.append(step)
    return found


def unchecked(plan: Plan) -> list[Step]:
    return [step for step in plan.steps if step.state == "done" and not step.checked]


def is_current(plan: Plan) -> bool:
    """Whether the observers have had their say on all that the plan has done."""
    return bool(plan.readings) and plan.readings[-1].progress == plan.progress


def is_verified(plan: Plan) -> bool:
    """Whether acceptance has been run on all that it has done."""
    return is_current(plan) and plan.readings[-1].final


def startable(plan: Plan) -> Step | None:
    """The next step that may begin now. Steps that could affect each other keep their order."""
    steps = live(plan)
    finished = {step.id for step in plan.steps if step.state in FINISHED}
    running = [step for step in steps if step.state == "running"]
    commands, waiting = [step for step in running if step.run], unchecked(plan)
    width = plan.policy.parallel * min(plan.pace, 2)
    for position, step in enumerate(steps):
        if step.state != "pending" or not finished.issuperset(step.after):
            continue
        if step.mends:
            if step.run and commands:
                continue
            return step
        if not _clear_of(step, [*steps[:position], *running], plan):
            continue
        if not step.run:
            if len(commands) == len(running):
                return step
        elif len(commands) < width and _may_follow(step, waiting, len(commands), plan):
            return step
    return None


def is_check_due(plan: Plan, *, alarmed: bool) -> bool:
    """`alarmed`: something is known to be broken, so a batch is not worth filling."""
    if is_current(plan):
        return False
    waiting = len(unchecked(plan))
    is_filling = 0 < waiting < plan.pace and any(step.state == "running" for step in plan.steps)
    return not plan.readings or alarmed or not is_filling


def current(plan: Plan) -> Step | None:
    """The step that the agent should be working on."""
    return next((step for step in plan.steps if step.state == "running" and not step.run), None)


def step_for(plan: Plan, paths: Collection[str]) -> Step | None:
    """The agent's step that a call which writes these files belongs to."""
    own = [step for step in plan.steps if not step.run and step.state != "removed"]
    ranked = sorted(own, key=lambda step: (step.state != "running", not step.is_open))

    def declares(step: Step) -> bool:
        return any(covers(step.footing.writes, path) for path in paths)

    now = current(plan)
    named = next((step for step in ranked if step.is_open and declares(step)), None)
    if named and not (now and now.footing.opaque and named.state != "running"):
        return named
    return now or next(filter(declares, reversed(own)), None) or _nearest(own)


def _nearest(steps: Sequence[Step]) -> Step | None:
    pending = (step for step in steps if step.state == "pending")
    return next(pending, steps[-1] if steps else None)


def _clear_of(step: Step, others: Sequence[Step], plan: Plan) -> bool:
    joined = {(each.source, each.target) for each in plan.dependencies}
    return all(
        step.tried_after is None
        and other.tried_after is None
        and (step.id, other.id) not in joined
        and (other.id, step.id) not in joined
        and independent(step, other)
        for other in others
    )


def _may_follow(step: Step, waiting: Sequence[Step], running: int, plan: Plan) -> bool:
    """A step builds on unchecked work only within a batch."""
    if len(waiting) < plan.pace:
        return True
    has_room = len(waiting) + running < plan.policy.parallel * plan.pace
    return has_room and _clear_of(step, waiting, plan)
