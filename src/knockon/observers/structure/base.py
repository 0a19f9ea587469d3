"""What the observers of structure have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace

from knockon.observers.base import Analysis, Codebase, idle_without
from knockon.observers.protocol import BuiltInTraits, Context
from knockon.observers.structure.analysis import Comparison, comparer_for
from knockon.schemas.observations import Observation, Projection, Severity, Sighting, fingerprint

HOURS = "the next hours"
WEEKS = "the next weeks"


class StructureObserver(Analysis):
    """An observer that judges a `Comparison`, and waits for files that do not parse."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._comparer = comparer_for(context.codemap)

    def _analyse(self, codebase: Codebase) -> Observation:
        compared = self._comparer.compare(codebase)
        seen = self._judge(compared, codebase)
        sightings = tuple(each for each in seen.sightings if each.path not in compared.broken)
        seen = replace(seen, sightings=sightings, unchecked=compared.broken)
        if not compared.unsettled:
            return seen
        why = f"{compared.unsettled[0]} does not parse"
        waiting = tuple(not_enough_data(each.name, each.horizon, why) for each in seen.projections)
        return replace(seen, measures=(), projections=waiting)

    @abstractmethod
    def _judge(self, compared: Comparison, codebase: Codebase) -> Observation:
        """Files that do not parse are dealt with afterwards."""


def traits_with(declines: Mapping[str, float], *, advisory: bool = True) -> BuiltInTraits:
    idle = idle_without(lambda path: path.endswith(".py"), "There are no .py files to check.")
    return BuiltInTraits(advisory=advisory, declines=declines, idle=idle)


def advice(
    rule: str,
    path: str,
    message: str,
    *,
    score: float,
    severity: Severity = "low",
    line: int | None = None,
    symbol: str = "",
    source: str = "",
    identity: str = "",
    related: Iterable[str] = (),
) -> Sighting:
    """A sighting that reads no file, since there may be thousands. Its message may vary."""
    return Sighting(
        rule=rule,
        path=path,
        symbol=symbol,
        gist=fingerprint(identity or rule),
        source=source or fingerprint(""),
        subject=f"{path}:{line}" if line else path,
        line=line,
        message=message[:500],
        severity=severity,
        related=tuple(other for other in dict.fromkeys(related) if other != path),
        score=score,
        advice=True,
    )


def not_enough_data(name: str, horizon: str, why: str, **inputs: float) -> Projection:
    text = f"There is not enough data: {why}."
    return Projection(
        name=name, horizon=horizon, value=None, inputs=tuple(inputs.items()), text=text
    )
