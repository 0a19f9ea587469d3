"""The short-term observers of structure: complexity and coupling."""

from collections.abc import Iterator

from knockon.observers.base import Codebase
from knockon.observers.protocol import Context
from knockon.observers.structure.analysis import Comparison
from knockon.observers.structure.base import StructureObserver, advice, traits_with
from knockon.observers.structure.functions import Facts, Function
from knockon.schemas.observations import Observation, Severity, Sighting


class ComplexityObserver(StructureObserver):
    """Finds functions that have too many branches, or that had and gained many more."""

    name = "complexity"
    layer = "short-term"
    description = "Measures the cyclomatic complexity of each function."
    traits = traits_with({"excess": 25})

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.project.config.observers.complexity
        self._limit, self._jump = settings.limit, settings.jump

    def _judge(self, compared: Comparison, codebase: Codebase) -> Observation:
        over = [
            (path, function)
            for path, facts in compared.now.facts.items()
            for function in facts.functions
            if function.complexity > self._limit
        ]
        return Observation(
            status="complete",
            sightings=tuple(s for path, f in over for s in self._sightings(path, f, compared)),
            measures=(
                ("over_limit", len(over)),
                ("excess", sum(function.complexity - self._limit for _, function in over)),
            ),
        )

    def _sightings(self, path: str, function: Function, compared: Comparison) -> Iterator[Sighting]:
        now = function.complexity
        was = _earlier(function, compared.before(path)) if path in compared.changed else now
        has_jumped = now - was >= self._jump

        def sighting(rule: str, message: str, severity: Severity) -> Sighting:
            return advice(
                rule,
                path,
                f"{function.name} {message}",
                score=now,
                severity=severity,
                line=function.line,
                symbol=function.name,
                source=function.source,
            )

        # One more `if` that happens to cross the limit is ordinary work.
        since = f" (it was {was})" if was not in (0, now) else ""
        message = f"has a complexity of {now}{since}, over the limit of {self._limit}."
        yield sighting("complex", message, "medium" if has_jumped and was <= self._limit else "low")
        if has_jumped and was > self._limit:
            message = f"was already complex, and has gone from {was} to {now}."
            yield sighting("grew", message, "medium")


def _earlier(function: Function, before: Facts | None) -> int:
    """Its complexity at the baseline, under this name or another; 0 if it is new."""
    if before and not before.parsed:
        return function.complexity
    old = before.functions if before else ()
    same = [each for each in old if each.name == function.name]
    same = same or [each for each in old if each.source == function.source]
    return max((each.complexity for each in same), default=0)


class CouplingObserver(StructureObserver):
    """Finds modules that import too many of the project's others, or suddenly many more."""

    name = "coupling"
    layer = "short-term"
    description = "Counts how many of the project's modules each one imports."
    traits = traits_with({"excess": 10})

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.project.config.observers.coupling
        self._limit, self._jump = settings.limit, settings.jump

    def _judge(self, compared: Comparison, codebase: Codebase) -> Observation:
        fan_outs = {path: compared.now.graph.fan_out(path) for path in compared.now.facts}
        notable = [
            p for p, count in fan_outs.items() if count > self._limit or p in compared.changed
        ]
        return Observation(
            status="complete",
            sightings=tuple(each for path in notable for each in self._sightings(path, compared)),
            measures=(
                ("imports", sum(fan_outs.values())),
                ("excess", sum(max(0, count - self._limit) for count in fan_outs.values())),
            ),
        )

    def _sightings(self, path: str, compared: Comparison) -> Iterator[Sighting]:
        now, origin = compared.now.graph.fan_out(path), compared.origin(path)
        was = compared.baseline.graph.fan_out(origin or "")
        has_jumped = path in compared.changed and now - was >= self._jump
        said = f"It imports {now} of the project's modules"
        if now > self._limit:
            since = f" (it was {was})" if origin and was != now else ""
            message = f"{said}{since}, over the limit of {self._limit}."
            severity: Severity = "medium" if has_jumped else "low"
            yield advice("fan-out", path, message, score=now, severity=severity)
        is_reported = was <= self._limit and now > self._limit
        if origin and has_jumped and not is_reported:
            yield advice("jump", path, f"{said}, up from {was}.", score=now, severity="medium")
