"""Where a plan has got to and what it can do next, read from the log and from nothing else."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from knockon.adaptation.plans.decide.ordering import independent
from knockon.adaptation.plans.scope import covers
from knockon.schemas.observations import SEVERITIES
from knockon.schemas.plans import PLAN, Adaptation, Plan, Step
from knockon.schemas.records import Checkpoint, Finding, Signal, is_silencing, number
from knockon.store.catalog import Catalog

FINISHED = ("done", "removed")


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    """All that a decision about a plan may depend on."""

    plan: Plan
    findings: tuple[Finding, ...] = ()
    """Open and binding ones that the plan may have caused."""
    foreign: tuple[Finding, ...] = ()
    """Those that somebody else has caused since it began."""
    undoes: Mapping[str, str] = field(default_factory=dict)
    """For each of their causes that is an undo of the plan's own work, the action that it undid."""
    declines: tuple[Signal, ...] = ()
    past: tuple[Adaptation, ...] = ()
    checkpoint: Checkpoint | None = None
    """The one that the plan waits for."""

    def has_tried(self, subject: str) -> bool:
        return any(a.subject == subject and not a.asks and a.kind != "resume" for a in self.past)

    def is_serious(self, finding: Finding) -> bool:
        """An operator's own command that deletes or changes a test is taken to mean it."""
        step = self.culprit(finding)
        if is_silencing(finding) and step and step.run:
            return False
        threshold = SEVERITIES.index(self.plan.policy.undo_at)
        return SEVERITIES.index(finding.sighting.severity) >= threshold

    def culprit(self, finding: Finding) -> Step | None:
        """The step with the latest action that is proved to cause it, and has not been undone."""
        proved = finding.causes if finding.verdict == "confirmed" and finding.replayed else ()
        for cause in sorted(proved, key=lambda cause: -number(cause.action)):
            for step in self.plan.steps:
                if cause.action in step.actions:
                    return step
        return None

    def open_ids(self) -> set[str]:
        return {finding.id for finding in (*self.findings, *self.foreign)}


def gather(catalog: Catalog, plan: Plan) -> Situation:
    actions = {name for step in plan.steps for name in step.actions}
    undoes = {}

    def is_own(name: str) -> bool:
        action = catalog.action(name)
        if target := next(filter(is_own, action.undone), None):
            undoes[name] = target
            return True
        return action.plan == plan.id or name in actions

    own, foreign = [], []
    owned: dict[str, bool] = {}
    for finding in catalog.live_findings():
        is_new = finding.seen_at > plan.baseline or finding.observer == PLAN
        if finding.is_binding and is_new and finding.verdict != "flaky":
            names = [cause.action for cause in finding.causes]
            owned |= {name: is_own(name) for name in names if name not in owned}
            if not names or any(owned[name] for name in names):
                own.append(finding)
            elif any(number(name) >= plan.first_action for name in names):
                foreign.append(finding)
    waited_for = next((name for name in plan.until if name.startswith("c")), None)
    return Situation(
        plan=plan,
        findings=tuple(own),
        foreign=tuple(foreign),
        undoes=undoes,
        declines=tuple(
            signal
            for signal in catalog.open_signals()
            if signal.kind == "decline" and not actions.isdisjoint(signal.causes)
        ),
        past=tuple(catalog.adaptations(plan.id)),
        checkpoint=catalog.checkpoint(waited_for) if waited_for else None,
    )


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
    expected = {step.id for step in plan.steps if step.state in FINISHED}
    found = []
    for step in plan.steps:
        is_due = step.state == "pending" and step.tried_after != plan.progress
        if step.state == "running" or (is_due and expected.issuperset(step.after)):
            expected.add(step.id)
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
    commands = [step for step in running if step.run]
    waiting = unchecked(plan)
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
    pending = (step for step in own if step.state == "pending")
    return now or next(chain(filter(declares, reversed(own)), pending, own[-1:]), None)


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
