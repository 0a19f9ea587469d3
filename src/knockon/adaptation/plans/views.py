"""A plan as clients see it."""

from dataclasses import asdict
from itertools import pairwise
from typing import cast

from knockon.adaptation.plans.decide import progress, situation
from knockon.adaptation.plans.decide.ordering import better_order
from knockon.adaptation.plans.text import briefing
from knockon.client import answers
from knockon.history.views import Json, adaptation_view, timestamp
from knockon.schemas.events import plain
from knockon.schemas.plans import REVISIONS, Plan
from knockon.store.catalog import Catalog

_STEP_FIELDS = (
    *("id", "intent", "state", "touches", "creates", "symbols", "tools", "after", "run"),
    *("done_when", "in_place", "origin", "attempts", "actions", "changed", "duration_s", "note"),
)


def plan_view(catalog: Catalog, plan: Plan, command: str = "knockon") -> answers.Plan:
    adaptations = list(catalog.adaptations(plan.id))
    current = situation.current(plan)
    order = better_order(plan.steps, plan.dependencies) if plan.is_live else None
    own = ("id", "version", "driver", "file", "state", "note", "until", "accepted", "pace")
    view = {
        **{name: getattr(plan, name) for name in own},
        **plain(plan.contract),
        "session": plan.session,
        "started": timestamp(plan.started),
        "ended": timestamp(plan.ended),
        "seq": catalog.seq_of("plan", plan.id),
        "steps": [{name: getattr(step, name) for name in _STEP_FIELDS} for step in plan.steps],
        "next": current.id if current and plan.state == "running" else None,
        "briefing": briefing(plan, command),
        "revisions": [
            adaptation_view(a) for a in adaptations if a.kind in REVISIONS and a.state == "applied"
        ],
        "adaptations": list(map(adaptation_view, adaptations)),
        "dependencies": list(map(plain, plan.dependencies)),
        "progress": _progress_view(plan),
        "resources": asdict(progress.resources(plan)),
        "order": asdict(order) if order else None,
    }
    return cast(answers.Plan, view)


def _progress_view(plan: Plan) -> Json:
    nearer = [0, *(progress.nearer(*pair) for pair in pairwise(plan.readings))]
    shown = ("steps", "passing", "findings", "side_effects", "final")
    return {
        "steps_done": sum(step.state in situation.FINISHED for step in plan.steps),
        "steps": len(plan.steps),
        "readings": [
            {name: getattr(reading, name) for name in shown} | {"nearer": change}
            for reading, change in zip(plan.readings, nearer, strict=False)
        ],
        "reachable": progress.is_reachable(plan),
        "refinement": progress.refinement(plan),
    }
