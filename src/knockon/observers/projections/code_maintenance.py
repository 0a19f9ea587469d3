"""Files that are both complex and often changed."""

from collections.abc import Mapping
from functools import lru_cache

from knockon.observers.base_analysis import Scene
from knockon.observers.protocol_context import Context
from knockon.observers.structure.analysis import Survey
from knockon.observers.structure.base import (
    HOURS,
    StructureObserver,
    advice,
    counted,
    not_enough_data,
    traits_with,
)
from knockon.schemas.observations import Observation, Projection

_LEAST_EDITS = 3
_MAX_REMEMBERED = 20_000


class MaintenanceObserver(StructureObserver):
    name = "maintenance"
    layer = "projected"
    description = "Multiplies how often each file was changed by how many branches it has."
    default_threshold = 500
    traits = traits_with({"hotspots": 3})

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # The count is today's. Each version keeps the one that it was first seen with, or else
        # replay would find today's hotspot in every older tree too.
        self._churn = lru_cache(_MAX_REMEMBERED)(lambda path, blob: self._past.churn(path))

    def _judge(self, survey: Survey, scene: Scene) -> Observation:
        now = survey.now
        edits = {path: self._churn(path, now.entries[path].blob) for path in survey.changed}
        branches = {path: now.facts[path].branches for path in edits}
        burdens = {path: count * branches[path] for path, count in edits.items()}
        hotspots = tuple(
            advice(
                "hotspot",
                path,
                f"It has {branches[path]} branches, and {edits[path]} actions have changed it.",
                score=burden,
            )
            for path, burden in burdens.items()
            if edits[path] >= _LEAST_EDITS and burden >= self._threshold
        )
        return Observation(
            status="complete",
            sightings=hotspots,
            measures=(("burden", sum(burdens.values())), ("hotspots", len(hotspots))),
            projections=(_maintenance_projection(burdens, sum(edits.values())),),
        )


def _maintenance_projection(burdens: Mapping[str, int], edits: int) -> Projection:
    name = "branches_per_edit"
    if edits < _LEAST_EDITS:
        why = f"{counted(edits, 'edit')} to the code, of the {_LEAST_EDITS} that it takes"
        return not_enough_data(name, HOURS, why, edits=edits)
    total, worst = sum(burdens.values()), max(burdens, key=lambda path: burdens[path])
    most = f" {worst} bears {burdens[worst] / total:.0%} of that burden." if total else ""
    return Projection(
        name=name,
        horizon=HOURS,
        value=round(total / edits, 1),
        inputs=(("edits", edits), ("files", len(burdens)), ("burden", total)),
        text=(
            f"If work goes on where the last {edits} edits were, each will be to a file whose "
            f"branches number {total / edits:.3g} on average.{most}"
        ),
    )
