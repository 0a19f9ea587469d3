"""All that a decision about a plan may depend on, read from the log and from nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from knockon.schemas.observations import SEVERITIES
from knockon.schemas.plans import PLAN, Adaptation, Plan, Step
from knockon.schemas.records import Checkpoint, Finding, Signal, number
from knockon.schemas.records_silencing import is_silencing
from knockon.store.catalog import Catalog


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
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
        is_binding = finding.state == "open" and not (finding.advice or finding.in_progress)
        is_new = finding.seen_at > plan.baseline or finding.observer == PLAN
        if is_binding and is_new and finding.verdict != "flaky":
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
