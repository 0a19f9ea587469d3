"""The projections from the code's structure: regression, maintenance, scaling, architecture."""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

from knockon.observers.base import Codebase
from knockon.observers.protocol import Context
from knockon.observers.structure.analysis import Comparison, Structure
from knockon.observers.structure.base import (
    HOURS,
    WEEKS,
    StructureObserver,
    advice,
    not_enough_data,
    traits_with,
)
from knockon.observers.structure.layers import Layers, upward_imports
from knockon.observers.structure.module_graph import ModuleGraph
from knockon.observers.structure.slow_loops import Kind, SlowLoop
from knockon.project.file_kinds import is_aside
from knockon.schemas.observations import Observation, Projection, Sighting
from knockon.text import counted

_TESTED, _REACHED, _UNTESTED = 0.1, 0.5, 1.0
_MAX_JUDGED = 200

_LEAST_EDITS = 3
_MAX_REMEMBERED = 20_000

_SERIOUS = 3
_KINDS: dict[Kind, tuple[int, str]] = {
    "quadratic": (_SERIOUS, "goes through `{inner}` for each of `{outer}`, which is quadratic"),
    "query": (_SERIOUS, "makes a query, `{inner}`, for each of `{outer}`"),
    "request": (2, "makes a request, `{inner}`, for each of `{outer}`"),
    "process": (2, "starts a process, `{inner}`, for each of `{outer}`"),
    "nested": (1, "goes through `{inner}` for each of `{outer}`"),
    "file": (1, "opens the same file, by `{inner}`, for each of `{outer}`"),
}

_HUB_DEGREE = 8
_HUB_GROWTH = 1.5
_MAX_CYCLES = 100


class RegressionObserver(StructureObserver):
    """Projects how much untested code depends on the code that was changed."""

    name = "regression"
    layer = "projected"
    description = "Weighs what imports the changed code by how little the tests reach it."
    default_threshold = 5
    traits = traits_with({"untested_modules": 5})

    def _judge(self, compared: Comparison, codebase: Codebase) -> Observation:
        graph, facts = compared.now.graph, compared.now.facts
        before = {path: compared.before(path) for path in sorted(compared.changed)}
        altered = [
            p for p, old in before.items() if old and not is_aside(p) and facts[p].alters(old)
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


def _radius(paths: Collection[str], graph: ModuleGraph) -> list[str]:
    """Nobody expects tests for examples and the like, so those do not count."""
    return [path for path in graph.dependents(paths) if not is_aside(path)]


def _test_counts(radius: Collection[str], graph: ModuleGraph) -> tuple[int, int, int]:
    """How many a test imports, only leads to, and does not lead to."""
    tested = sum(path in graph.tested for path in radius)
    reached = sum(path in graph.reached for path in radius)
    return tested, reached - tested, len(radius) - reached


def _risk(radius: Collection[str], graph: ModuleGraph) -> float:
    tested, reached, untested = _test_counts(radius, graph)
    return round(_TESTED * tested + _REACHED * reached + _UNTESTED * untested, 1)


def _effect(radius: Collection[str], graph: ModuleGraph) -> str:
    _, reached, untested = _test_counts(radius, graph)
    return (
        f"can affect {counted(len(radius), 'module')}, of which the tests miss {untested} and "
        f"reach {reached} only through others"
    )


def _regression_sighting(path: str, graph: ModuleGraph) -> Sighting:
    radius = _radius([path], graph)
    message = f"The change to it {_effect(radius, graph)}."
    return advice("blast-radius", path, message, score=_risk(radius, graph))


def _regression_projection(altered: int, radius: Collection[str], graph: ModuleGraph) -> Projection:
    risk = _risk(radius, graph)
    counts = zip(("tested", "reached", "untested"), _test_counts(radius, graph), strict=True)
    text = f"Changes to {counted(altered, 'module')} {_effect(radius, graph)}: a risk of {risk:g}."
    return Projection(
        name="regression_risk",
        horizon=HOURS,
        value=risk,
        inputs=(("changed_modules", altered), *counts),
        text=text if altered else "No code that was there has changed, so the risk is 0.",
    )


class MaintenanceObserver(StructureObserver):
    """Finds files that are both complex and often changed."""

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

    def _judge(self, compared: Comparison, codebase: Codebase) -> Observation:
        now = compared.now
        edits = {path: self._churn(path, now.entries[path].blob) for path in compared.changed}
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


class ScalingObserver(StructureObserver):
    """Finds loops that will be slow on large inputs, weighted by how much depends on them."""

    name = "scaling"
    layer = "projected"
    description = "Looks for nested loops over inputs, and for queries and I/O in loops."
    traits = traits_with({"bottlenecks": 5})

    def _judge(self, compared: Comparison, codebase: Codebase) -> Observation:
        now, before = list(_weighted_loops(compared.now)), list(_weighted_loops(compared.baseline))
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
            sightings=tuple(_scaling_sighting(*each, compared.now) for each in now),
            measures=(("bottlenecks", len(now)), ("load", load)),
            projections=(projection,),
        )


def _weighted_loops(structure: Structure) -> Iterator[tuple[str, SlowLoop, int]]:
    for path, facts in structure.facts.items():
        for loop in facts.slow_loops:
            yield path, loop, _KINDS[loop.kind][0] * (1 + structure.graph.fan_in(path))


def _scaling_sighting(path: str, loop: SlowLoop, score: int, structure: Structure) -> Sighting:
    weight, wording = _KINDS[loop.kind]
    said = wording.format(inner=loop.inner, outer=loop.outer)
    users = structure.graph.fan_in(path)
    reach = f" Its module is imported by {counted(users, 'other')}." if users else ""
    return advice(
        loop.kind,
        path,
        f"{loop.symbol} {said}.{reach}",
        score=score,
        severity="medium" if weight == _SERIOUS else "low",
        line=loop.line,
        symbol=loop.symbol,
        source=loop.source,
    )


class ArchitectureObserver(StructureObserver):
    """Finds erosion of the import structure: new cycles, broken layers and growing hubs."""

    name = "architecture"
    layer = "projected"
    description = "Looks for new import cycles, for growing hubs, and at any configured layers."

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._layers = Layers(context.project.config.observers.architecture.layers)
        self.traits = traits_with({"erosion": 5}, advisory=not self._layers.names)

    def _judge(self, compared: Comparison, codebase: Codebase) -> Observation:
        layers, now, baseline = self._layers, compared.now, compared.baseline
        ranks = layers.ranks(now)
        upward = list(upward_imports(now, ranks))
        old_upward = list(upward_imports(baseline, layers.ranks(baseline)))
        hubs = _hubs(now.graph)
        in_cycles = len(now.graph.cycle_groups)
        parts = {"modules_in_cycles": in_cycles, "upward_imports": len(upward), "hubs": len(hubs)}
        erosion = sum(parts.values())
        was = len(baseline.graph.cycle_groups) + len(old_upward) + len(_hubs(baseline.graph))
        layer_of = {path: layers.names[rank] for path, rank in ranks.items()}
        used = set(ranks.values())
        empty = ", ".join(name for rank, name in enumerate(layers.names) if rank not in used)
        note = ""
        if empty:
            note = f"No module is in {empty}; check layers under [observers.architecture]."
        text = (
            f"Later changes will have to work around {counted(in_cycles, 'module')} "
            f"in import cycles, {counted(len(upward), 'upward import')} and "
            f"{counted(len(hubs), 'hub')}: {erosion} in all, against {was} at the baseline. {note}"
        )
        return Observation(
            status="complete",
            sightings=(
                *(_layer_sighting(*each, layer_of, now, codebase) for each in upward),
                *_new_cycles(compared),
                *_growing_hubs(hubs, compared),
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


def _layer_sighting(
    path: str, target: str, layer_of: Mapping[str, str], now: Structure, codebase: Codebase
) -> Sighting:
    return codebase.sources.sighting(
        path,
        now.edges[path][target].line,
        rule="layer",
        message=(
            f"It imports {target}, but {layer_of[path]} is a layer below {layer_of[target]}. "
            "Move what it needs down, or pass that in from above."
        ),
        identity=f"{layer_of[path]} imports {layer_of[target]}",
        severity="medium",
        related=[target],
    )


def _new_cycles(compared: Comparison) -> Iterator[Sighting]:
    """One for each cycle, at an import in it that the baseline did not have."""
    graph, old = compared.now.graph, compared.baseline.graph
    told: set[str] = set()
    for path in sorted(compared.changed.keys() & graph.cycle_groups.keys())[:_MAX_CYCLES]:
        origin = compared.origin(path) or ""
        known = {*old.loads(origin), *old.cycle_groups.get(origin, ())}
        for target in graph.loads(path):
            if target not in graph.cycle_groups[path] or compared.origin(target) in known:
                continue
            cycle = graph.cycle(path, target)
            if not told.issuperset(cycle):
                told.update(cycle)
                joins = any(compared.origin(each) in old.cycle_groups for each in cycle)
                what = "widens an import cycle" if joins else "makes an import cycle"
                yield advice(
                    "cycle",
                    path,
                    f"It {what}: {' -> '.join(cycle)}.",
                    score=len(cycle) - 1,
                    severity="low" if joins else "medium",
                    line=compared.now.edges[path][target].line,
                    identity=target,
                    related=cycle,
                )


def _hubs(graph: ModuleGraph) -> list[str]:
    """Much depends on a hub, and it depends on much, so changes spread through it."""
    return [p for p in graph.imports if min(graph.fan_in(p), graph.fan_out(p)) >= _HUB_DEGREE]


def _growing_hubs(hubs: list[str], compared: Comparison) -> Iterator[Sighting]:
    graph, old = compared.now.graph, compared.baseline.graph
    for path in hubs:
        origin = compared.origin(path) or ""
        users, used = graph.fan_in(path), graph.fan_out(path)
        if users * used >= _HUB_GROWTH * old.fan_in(origin) * old.fan_out(origin):
            message = (
                f"It is a growing hub: {users} modules import it and it imports {used}, against "
                f"{old.fan_in(origin)} and {old.fan_out(origin)} at the baseline."
            )
            yield advice("hub", path, message, score=users + used)
