"""How much untested code depends on the code that was changed."""

from collections.abc import Collection

from knockon.observers.base_analysis import Scene
from knockon.observers.structure.analysis import Survey
from knockon.observers.structure.base import HOURS, StructureObserver, advice, counted, traits_with
from knockon.observers.structure.import_graph import Graph
from knockon.project.file_kinds import is_aside
from knockon.schemas.observations import Observation, Projection, Sighting

_TESTED, _REACHED, _UNTESTED = 0.1, 0.5, 1.0
_MAX_JUDGED = 200


class RegressionObserver(StructureObserver):
    name = "regression"
    layer = "projected"
    description = "Weighs what imports the changed code by how little the tests reach it."
    default_threshold = 5
    traits = traits_with({"untested_modules": 5})

    def _judge(self, survey: Survey, scene: Scene) -> Observation:
        graph, facts = survey.now.graph, survey.now.facts
        altered = [
            path
            for path in sorted(survey.changed)
            if not is_aside(path) and (before := survey.before(path)) and facts[path].alters(before)
        ]
        # Each costs a walk of the graph, and after a sweeping change the total says it all.
        judged = sorted(altered, key=lambda path: -graph.fan_in(path))[:_MAX_JUDGED]
        radius = _radius(altered, graph)
        unreached = (p for p, each in facts.items() if each.functions and p not in graph.reached)
        untested = [path for path in unreached if not is_aside(path)]
        return Observation(
            status="complete",
            sightings=tuple(_regression_sighting(path, graph) for path in judged),
            measures=(("risk", _risk(radius, graph)), ("untested_modules", len(untested))),
            projections=(_regression_projection(len(altered), radius, graph),),
        )


def _radius(paths: Collection[str], graph: Graph) -> list[str]:
    """Nobody expects tests for examples and the like, so those do not count."""
    return [path for path in graph.dependents(paths) if not is_aside(path)]


def _split(radius: Collection[str], graph: Graph) -> tuple[int, int, int]:
    """How many a test imports, only leads to, and does not lead to."""
    tested = sum(path in graph.tested for path in radius)
    reached = sum(path in graph.reached for path in radius)
    return tested, reached - tested, len(radius) - reached


def _risk(radius: Collection[str], graph: Graph) -> float:
    tested, reached, untested = _split(radius, graph)
    return round(_TESTED * tested + _REACHED * reached + _UNTESTED * untested, 1)


def _account(radius: Collection[str], graph: Graph) -> str:
    _, reached, untested = _split(radius, graph)
    return (
        f"can affect {counted(len(radius), 'module')}, of which the tests miss {untested} and "
        f"reach {reached} only through others"
    )


def _regression_sighting(path: str, graph: Graph) -> Sighting:
    radius = _radius([path], graph)
    message = f"The change to it {_account(radius, graph)}."
    return advice("blast-radius", path, message, score=_risk(radius, graph))


def _regression_projection(altered: int, radius: Collection[str], graph: Graph) -> Projection:
    risk = _risk(radius, graph)
    counts = zip(("tested", "reached", "untested"), _split(radius, graph), strict=True)
    text = f"Changes to {counted(altered, 'module')} {_account(radius, graph)}: a risk of {risk:g}."
    return Projection(
        name="regression_risk",
        horizon=HOURS,
        value=risk,
        inputs=(("changed_modules", altered), *counts),
        text=text if altered else "No code that was there has changed, so the risk is 0.",
    )
