"""Technical debt as a figure, extrapolated as a random walk with drift."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, stdev

from knockon.observers.base import Codebase
from knockon.observers.structure.analysis import Comparison, Structure
from knockon.observers.structure.base import StructureObserver, advice, not_enough_data, traits_with
from knockon.schemas.observations import Observation, Point, Projection
from knockon.text import counted

CHANGES_AHEAD = 5
_MAX_WEEKS_AHEAD = 4
_DAY_S = 24 * 3600
_WEEK_S = 7 * _DAY_S
_FREE_COMPLEXITY = 10
_FREE_STATEMENTS = 50
_STATEMENTS_PER_POINT = 5
_FREE_FAN_OUT = 10
_POINTS_PER_MODULE_IN_CYCLE = 5

LEAST_CHANGES = 5
COVERAGE = 0.8
_Z = 1.2816


class DebtObserver(StructureObserver):
    """Finds the files whose debt has risen, and projects the total."""

    name = "debt"
    layer = "projected"
    description = "Adds up excess complexity, length, coupling and cycles, and extrapolates that."
    default_threshold = 20
    traits = traits_with({"debt": 30})

    def _judge(self, compared: Comparison, codebase: Codebase) -> Observation:
        now, before = _debts(compared.now), _debts(compared.baseline)
        total = sum(now.values())
        # Code that only moved between files adds nothing.
        net = total - sum(before.values())
        rises = {
            path: now[path] - before.get(old or "", 0) for path, old in compared.changed.items()
        }
        sightings = tuple(
            advice(
                "debt",
                path,
                f"Its debt has risen from {now[path] - rise} to {counted(now[path], 'point')}.",
                score=min(rise, net),
            )
            for path, rise in rises.items()
            if min(rise, net) > 0
        )
        # The history that can be read holds few values, which a busy day would use up.
        daily = self._past.series("debt_daily")
        clock = time.time()
        measures = [("debt", total)]
        if not daily or clock - daily[-1].time >= _DAY_S:
            measures.append(("debt_daily", total))
        return Observation(
            status="complete",
            sightings=sightings,
            measures=tuple(measures),
            projections=(project(total, clock, self._past.series("debt"), daily),),
        )


def _debts(structure: Structure) -> dict[str, int]:
    debts = {}
    for path, facts in structure.facts.items():
        points = max(0, structure.graph.fan_out(path) - _FREE_FAN_OUT)
        if path in structure.graph.cycle_groups:
            points += _POINTS_PER_MODULE_IN_CYCLE
        for function in facts.functions:
            if function.complexity > _FREE_COMPLEXITY:
                points += function.complexity - _FREE_COMPLEXITY
            if function.statements > _FREE_STATEMENTS:
                points += (function.statements - _FREE_STATEMENTS) // _STATEMENTS_PER_POINT
        debts[path] = points
    return debts


def project(
    current: float, clock: float, recent: Sequence[Point], daily: Sequence[Point]
) -> Projection:
    """In weeks if there are enough days to go by, never further ahead than they reach back."""
    span_s = clock - daily[0].time if len(daily) >= LEAST_CHANGES else 0
    ahead: float
    if weeks := min(_MAX_WEEKS_AHEAD, int(max(0, span_s) // _WEEK_S)):
        points, ahead = daily, len(daily) * weeks * _WEEK_S / span_s
        horizon = f"the next {weeks} weeks" if weeks > 1 else "the next week"
        basis = f"{len(daily)} daily values over {span_s / _DAY_S:.0f} days"
    else:
        points, ahead = recent, CHANGES_AHEAD
        horizon, basis = f"the next {ahead} changes", f"the last {len(recent)} changes"
    found = forecast([*(point.value for point in points), current], ahead)
    if found is None:
        why = (
            f"the debt is {counted(current, 'point')} after {counted(len(points), 'change')}, and "
            f"a trend takes {LEAST_CHANGES}"
        )
        return not_enough_data("debt", horizon, why, current=current, steps=len(points))
    return Projection(
        name="debt",
        horizon=horizon,
        value=round(found.value, 1),
        low=round(found.low, 1),
        high=round(found.high, 1),
        inputs=(
            ("current", current),
            ("steps", len(points)),
            ("steps_ahead", round(ahead, 1)),
            ("drift", round(found.drift, 2)),
            ("spread", round(found.spread, 2)),
        ),
        text=(
            f"The debt is {counted(current, 'point')}. Going by {basis}, it will be about "
            f"{found.value:.0f} ({COVERAGE:.0%} interval: {found.low:.0f} to {found.high:.0f})."
        ),
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Forecast:
    """An expected value, with the interval that has a chance of `COVERAGE`."""

    value: float
    low: float
    high: float
    drift: float
    spread: float
    """The size expected of one change, and the standard deviation of those so far."""


def forecast(values: Sequence[float], ahead: float) -> Forecast | None:
    """For a measure that is never negative, `ahead` changes after the last of `values`."""
    changes = [after - before for before, after in pairwise(values)]
    count = len(changes)
    if count < LEAST_CHANGES:
        return None
    mean, spread = fmean(changes), stdev(changes)
    # One large change is no trend: the mean counts only as far as it exceeds its own error.
    drift = mean * max(0.0, 1 - spread**2 / count / mean**2) if mean else 0.0
    # Student's t, by the first term of its expansion.
    quantile = _Z + (_Z**3 + _Z) / (4 * (count - 1))
    margin = quantile * spread * math.sqrt(ahead + ahead**2 / count)
    value = values[-1] + drift * ahead
    return Forecast(
        value=max(0.0, value),
        low=max(0.0, value - margin),
        high=max(0.0, value + margin),
        drift=drift,
        spread=spread,
    )
