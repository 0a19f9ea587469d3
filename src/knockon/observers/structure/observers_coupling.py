"""Modules that import too many of the project's other modules, or suddenly many more."""

from collections.abc import Iterator

from knockon.observers.base_analysis import Scene
from knockon.observers.protocol_context import Context
from knockon.observers.structure.analysis import Survey
from knockon.observers.structure.base import StructureObserver, advice, traits_with
from knockon.schemas.observations import Observation, Severity, Sighting


class CouplingObserver(StructureObserver):
    name = "coupling"
    layer = "short-term"
    description = "Counts how many of the project's modules each one imports."
    traits = traits_with({"excess": 10})

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.project.config.observers.coupling
        self._limit, self._jump = settings.limit, settings.jump

    def _judge(self, survey: Survey, scene: Scene) -> Observation:
        fan_outs = {path: survey.now.graph.fan_out(path) for path in survey.now.facts}
        notable = [p for p, count in fan_outs.items() if count > self._limit or p in survey.changed]
        return Observation(
            status="complete",
            sightings=tuple(each for path in notable for each in self._sightings(path, survey)),
            measures=(
                ("imports", sum(fan_outs.values())),
                ("excess", sum(max(0, count - self._limit) for count in fan_outs.values())),
            ),
        )

    def _sightings(self, path: str, survey: Survey) -> Iterator[Sighting]:
        now, origin = survey.now.graph.fan_out(path), survey.origin(path)
        was = survey.baseline.graph.fan_out(origin or "")
        has_jumped = path in survey.changed and now - was >= self._jump
        said = f"It imports {now} of the project's modules"
        if now > self._limit:
            since = f" (it was {was})" if origin and was != now else ""
            message = f"{said}{since}, over the limit of {self._limit}."
            severity: Severity = "medium" if has_jumped else "low"
            yield advice("fan-out", path, message, score=now, severity=severity)
        # A jump across the limit has just been reported.
        if origin and has_jumped and not was <= self._limit < now:
            yield advice("jump", path, f"{said}, up from {was}.", score=now, severity="medium")
