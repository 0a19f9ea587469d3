"""What execution says about a plan's goal, resources and dependencies. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from knockon.adaptation.plans.decide import situation
from knockon.adaptation.plans.scope import covers
from knockon.schemas.plans import Dependency, Plan, Reading, Step, Subject
from knockon.schemas.records import Finding

_UNITS = ("minutes", "actions", "tokens")
_LEAST_STEPS = 2
_MAX_FILES = 10
_USED = 0.5


@dataclass(frozen=True, slots=True, kw_only=True)
class Resources:
    """What a plan has spent, and what it is on course to spend."""

    spent: dict[str, float | None]
    per_step: dict[str, float | None] | None = None
    """The burn rate, once two steps are done."""
    projected: dict[str, float | None] | None = None
    at_risk: tuple[str, ...] = ()
    """The steps that the budget will not last for, at that rate."""


def grants(plan: Plan) -> int:
    """How many times the budget has been granted."""
    return 1 + sum(Subject.parse(key).topic == "budget" for key in plan.allowed)


def limits(plan: Plan) -> dict[str, float]:
    budget = {unit: getattr(plan.contract.budget, unit) for unit in _UNITS}
    return {unit: limit * grants(plan) for unit, limit in budget.items() if limit is not None}


def exhausted(plan: Plan) -> str:
    """Which part of the budget is used up, in words, if any is."""
    under_way = sum(step.state == "running" and bool(step.run) for step in plan.steps)
    for unit, limit in limits(plan).items():
        spent = getattr(plan.spent, unit) or 0
        if unit == "actions":
            spent += under_way
        if spent >= limit:
            return f"{round(spent, 2):g} of {limit:g} {unit}"
    return ""


def resources(plan: Plan) -> Resources:
    spent = {unit: getattr(plan.spent, unit) for unit in _UNITS}
    done = sum(step.state == "done" and step.attempts > 0 for step in plan.steps)
    if done < _LEAST_STEPS:
        return Resources(spent=spent)
    rate = {unit: each and each / done for unit, each in spent.items()}
    left = [step.id for step in plan.steps if step.is_open]

    def after(steps: int) -> dict[str, float | None]:
        return {unit: each and round(each + steps * rate[unit], 3) for unit, each in spent.items()}

    at_risk = (
        name
        for position, name in enumerate(left, start=1)
        if any((after(position)[unit] or 0) > limit for unit, limit in limits(plan).items())
    )
    return Resources(
        spent=spent,
        per_step={unit: each and round(each, 3) for unit, each in rate.items()},
        projected=after(len(left)),
        at_risk=tuple(at_risk),
    )


def nearer(earlier: Reading, later: Reading) -> int:
    """1, 0 or -1. Acceptance commands count first, then open findings, then finished steps."""
    both = zip(earlier.passing, later.passing, strict=False)
    gained = sum(now - was for was, now in both if was is not None and now is not None)
    change = gained or earlier.findings - later.findings or len(later.steps)
    return (change > 0) - (change < 0)


def is_reachable(plan: Plan) -> bool:
    """Whether the steps that can still run could complete the plan."""
    lost = (s for s in plan.steps if s.origin == "plan" and not s.is_open)
    is_whole = all(step.state in situation.FINISHED for step in lost)
    return is_whole and (plan.accepted is not False or bool(situation.live(plan)))


def refinement(plan: Plan) -> str:
    """What to change in the plan, where its goal is out of reach."""
    if is_reachable(plan):
        return ""
    advice = list(filter(None, (_advice(plan, step) for step in plan.steps)))
    last = plan.readings[-1].passing if plan.readings and plan.accepted is False else ()
    failing = [c for c, ok in zip(plan.contract.acceptance, last, strict=False) if ok is False]
    if failing and not advice:
        advice.append(f"No step makes `{failing[0][:200]}` pass. Add one, or narrow the goal.")
    return " ".join(advice[:5])


def learned(plan: Plan, step: Step, findings: Sequence[Finding]) -> list[Dependency]:
    """The edges for what a step touched or broke beyond its declared files."""
    touched = undeclared(step)[:_MAX_FILES]
    broken: dict[str, float] = {}
    for finding in findings[:_MAX_FILES]:
        own = [cause.confidence for cause in finding.causes if cause.action in step.actions]
        path = finding.sighting.path
        if own and path and not covers(step.footing.writes, path):
            broken[path] = max(own)
    edge = partial(Dependency, source=step.id)
    edges = [edge(target=f"file:{path}", kind="touched", strength=1.0) for path in touched]
    edges += [edge(target=f"file:{path}", kind="broke", strength=broken[path]) for path in broken]
    paths = [*touched, *broken]
    for other in (each for each in plan.steps if each.is_open):
        if any(covers(other.footing.writes, path) for path in paths):
            edges.append(edge(target=other.id, kind="overlaps", strength=1.0))
        elif any(path in other.footing.uses for path in paths):
            edges.append(edge(target=other.id, kind="overlaps", strength=_USED))
    return edges


def undeclared(step: Step) -> list[str]:
    if step.footing.opaque:
        return []
    return [path for path in step.changed if not covers(step.footing.writes, path)]


def _advice(plan: Plan, step: Step) -> str:
    if step.origin != "plan" or step.state not in ("failed", "rolled_back"):
        return ""
    if step.stumble and step.stumble.kind == "scope":
        return f"Add {', '.join(step.stumble.paths[:3])} to the scope, or narrow {step.id}."
    own = (each for each in plan.dependencies if (each.source, each.kind) == (step.id, "broke"))
    if broken := [each.target.removeprefix("file:") for each in own]:
        return f"Correct {step.id}, or add a step after it that updates {', '.join(broken[:3])}."
    if plan.accepted:
        return f"Drop {step.id}, which acceptance does not need, or correct it."
    return f"Correct {step.id}, or add the step that it needs."
