"""Erosion of the import structure: new cycles, broken layers and growing hubs."""

from collections.abc import Iterator

from knockon.observers.base_analysis import Scene
from knockon.observers.protocol_context import Context
from knockon.observers.structure.analysis import Survey
from knockon.observers.structure.base import WEEKS, StructureObserver, advice, counted, traits_with
from knockon.observers.structure.import_graph import Graph
from knockon.observers.structure.layers import Breach, Layers
from knockon.schemas.observations import Observation, Projection, Sighting

_HUB_DEGREE = 8
_HUB_GROWTH = 1.5
_MAX_CYCLES = 100


class ArchitectureObserver(StructureObserver):
    name = "architecture"
    layer = "projected"
    description = "Looks for new import cycles, for growing hubs, and at any configured layers."

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._layers = Layers(context.project.config.observers.architecture.layers)
        self.traits = traits_with({"erosion": 5}, advisory=not self._layers.names)

    def _judge(self, survey: Survey, scene: Scene) -> Observation:
        layers, now, baseline = self._layers, survey.now, survey.baseline
        ranks = layers.ranks(now)
        breaches = list(layers.breaches(now, ranks))
        old_breaches = list(layers.breaches(baseline, layers.ranks(baseline)))
        hubs = _hubs(now.graph)
        parts = {
            "modules_in_cycles": len(now.graph.tangles),
            "upward_imports": len(breaches),
            "hubs": len(hubs),
        }
        erosion = sum(parts.values())
        was = len(baseline.graph.tangles) + len(old_breaches) + len(_hubs(baseline.graph))
        used = set(ranks.values())
        empty = ", ".join(name for rank, name in enumerate(layers.names) if rank not in used)
        note = empty and f"No module is in {empty}; check layers under [observers.architecture]."
        text = (
            f"Later changes will have to work around {counted(len(now.graph.tangles), 'module')} "
            f"in import cycles, {counted(len(breaches), 'upward import')} and "
            f"{counted(len(hubs), 'hub')}: {erosion} in all, against {was} at the baseline. {note}"
        )
        return Observation(
            status="complete",
            sightings=(
                *(_breach(each, scene) for each in breaches),
                *_new_cycles(survey),
                *_growing(hubs, survey),
            ),
            note=note,
            measures=(("erosion", erosion), *parts.items()),
            projections=(
                Projection(
                    name="erosion",
                    horizon=WEEKS,
                    value=erosion,
                    inputs=(*parts.items(), ("baseline", was)),
                    text=text.strip(),
                ),
            ),
        )


def _breach(breach: Breach, scene: Scene) -> Sighting:
    return scene.sources.sighting(
        breach.path,
        breach.line,
        rule="layer",
        message=(
            f"It imports {breach.target}, but {breach.lower} is a layer below {breach.upper}. "
            "Move what it needs down, or pass that in from above."
        ),
        identity=f"{breach.lower} imports {breach.upper}",
        severity="medium",
        related=[breach.target],
    )


def _new_cycles(survey: Survey) -> Iterator[Sighting]:
    """One for each cycle, at an import in it that the baseline did not have."""
    graph, old = survey.now.graph, survey.baseline.graph
    told: set[str] = set()
    for path in sorted(survey.changed.keys() & graph.tangles.keys())[:_MAX_CYCLES]:
        origin = survey.origin(path) or ""
        known = {*old.loads(origin), *old.tangles.get(origin, ())}
        for target in graph.loads(path):
            if target not in graph.tangles[path] or survey.origin(target) in known:
                continue
            cycle = graph.cycle(path, target)
            if not told.issuperset(cycle):
                told.update(cycle)
                joins = any(survey.origin(each) in old.tangles for each in cycle)
                what = "widens an import cycle" if joins else "makes an import cycle"
                yield advice(
                    "cycle",
                    path,
                    f"It {what}: {' -> '.join(cycle)}.",
                    score=len(cycle) - 1,
                    severity="low" if joins else "medium",
                    line=survey.now.links[path][target].line,
                    identity=target,
                    related=cycle,
                )


def _hubs(graph: Graph) -> list[str]:
    """Much depends on a hub, and it depends on much, so changes spread through it."""
    return [p for p in graph.imports if min(graph.fan_in(p), graph.fan_out(p)) >= _HUB_DEGREE]


def _growing(hubs: list[str], survey: Survey) -> Iterator[Sighting]:
    graph, old = survey.now.graph, survey.baseline.graph
    for path in hubs:
        origin = survey.origin(path) or ""
        users, used = graph.fan_in(path), graph.fan_out(path)
        if users * used >= _HUB_GROWTH * old.fan_in(origin) * old.fan_out(origin):
            message = (
                f"It is a growing hub: {users} modules import it and it imports {used}, against "
                f"{old.fan_in(origin)} and {old.fan_out(origin)} at the baseline."
            )
            yield advice("hub", path, message, score=users + used)
