"""Loops that will be slow on large inputs, weighted by how much depends on them."""

from collections.abc import Iterator

from knockon.observers.base_analysis import Scene
from knockon.observers.structure.analysis import Survey
from knockon.observers.structure.analysis_shape import Shape
from knockon.observers.structure.base import WEEKS, StructureObserver, advice, counted, traits_with
from knockon.observers.structure.slow_loops import Hazard, Kind
from knockon.schemas.observations import Observation, Projection, Sighting

_SERIOUS = 3
_KINDS: dict[Kind, tuple[int, str]] = {
    "quadratic": (_SERIOUS, "goes through `{inner}` for each of `{outer}`, which is quadratic"),
    "query": (_SERIOUS, "makes a query, `{inner}`, for each of `{outer}`"),
    "request": (2, "makes a request, `{inner}`, for each of `{outer}`"),
    "process": (2, "starts a process, `{inner}`, for each of `{outer}`"),
    "nested": (1, "goes through `{inner}` for each of `{outer}`"),
    "file": (1, "opens the same file, by `{inner}`, for each of `{outer}`"),
}


class ScalingObserver(StructureObserver):
    name = "scaling"
    layer = "projected"
    description = "Looks for nested loops over inputs, and for queries and I/O in loops."
    traits = traits_with({"bottlenecks": 5})

    def _judge(self, survey: Survey, scene: Scene) -> Observation:
        now, before = list(_weighed(survey.now)), list(_weighed(survey.baseline))
        load, was = (sum(score for _, _, score in each) for each in (now, before))
        text = (
            f"Growing inputs will be felt in {counted(len(now), 'loop')} ({len(before)} at the "
            f"baseline). Weighted by kind and by fan-in, that is a load of {load} (it was {was})."
        )
        projection = Projection(
            name="scaling_load",
            horizon=WEEKS,
            value=load,
            inputs=(
                ("bottlenecks", len(now)),
                ("baseline_bottlenecks", len(before)),
                ("baseline_load", was),
            ),
            text=text if now else "No loop was found that would be slow on large inputs.",
        )
        return Observation(
            status="complete",
            sightings=tuple(_scaling_sighting(*each, survey.now) for each in now),
            measures=(("bottlenecks", len(now)), ("load", load)),
            projections=(projection,),
        )


def _weighed(shape: Shape) -> Iterator[tuple[str, Hazard, int]]:
    for path, facts in shape.facts.items():
        for hazard in facts.hazards:
            yield path, hazard, _KINDS[hazard.kind][0] * (1 + shape.graph.fan_in(path))


def _scaling_sighting(path: str, hazard: Hazard, score: int, shape: Shape) -> Sighting:
    weight, wording = _KINDS[hazard.kind]
    said = wording.format(inner=hazard.inner, outer=hazard.outer)
    users = shape.graph.fan_in(path)
    reach = f" Its module is imported by {counted(users, 'other')}." if users else ""
    return advice(
        hazard.kind,
        path,
        f"{hazard.symbol} {said}.{reach}",
        score=score,
        severity="medium" if weight == _SERIOUS else "low",
        line=hazard.line,
        symbol=hazard.symbol,
        source=hazard.source,
    )
