"""Technical debt as a figure, and where it is heading.

Extrapolates a measure as a random walk with drift. Pure.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, stdev

from knockon.observers.base import Scene
from knockon.observers.structure.analysis import Shape, Survey
from knockon.observers.structure.base import (
    StructureObserver,
    advice,
    counted,
    not_enough_data,
    traits_with,
)
from knockon.schemas.observations import Observation, Point, Projection

CHANGES_AHEAD = 5
_MAX_WEEKS_AHEAD = 4
_DAY_S = 24 * 3600
_WEEK_S = 7 * _DAY_S
_FREE_COMPLEXITY = 10
_FREE_STATEMENTS = 50
_STATEMENTS_PER_POINT = 5
_FREE_FAN_OUT = 10
_POINTS_PER_TANGLED_MODULE = 5

LEAST_STEPS = 5
COVERAGE = 0.8
_Z = 1.2816


class DebtObserver(StructureObserver):
    name = "debt"
    layer = "projected"
    description = "Adds up excess complexity, length, coupling and cycles, and extrapolates that."
    default_threshold = 20
    traits = traits_with({"debt": 30})

    def _judge(self, survey: Survey, scene: Scene) -> Observation:
        now, before = _debts(survey.now), _debts(survey.baseline)
        total = sum(now.values())
        # Code that only moved between files adds nothing.
        net = total - sum(before.values())
        rises = {path: now[path] - before.get(old or "", 0) for path, old in survey.changed.items()}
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
        daily, clock = self._past.series("debt_daily"), time.time()
        is_due = not daily or clock - daily[-1].time >= _DAY_S
        return Observation(
            status="complete",
            sightings=sightings,
            measures=(("debt", total), *([("debt_daily", total)] if is_due else [])),
            projections=(project(total, clock, self._past.series("debt"), daily),),
        )


def _debts(shape: Shape) -> dict[str, int]:
    graph = shape.graph
    return {
        path: sum(
            max(0, function.complexity - _FREE_COMPLEXITY)
            + max(0, function.statements - _FREE_STATEMENTS) // _STATEMENTS_PER_POINT
            for function in facts.functions
            if function.complexity > _FREE_COMPLEXITY or function.statements > _FREE_STATEMENTS
        )
        + max(0, graph.fan_out(path) - _FREE_FAN_OUT)
        + _POINTS_PER_TANGLED_MODULE * (path in graph.tangles)
        for path, facts in shape.facts.items()
    }


def project(
    current: float, clock: float, recent: Sequence[Point], daily: Sequence[Point]
) -> Projection:
    """In weeks if there are enough days to go by, never further ahead than they reach back."""
    span_s = clock - daily[0].time if len(daily) >= LEAST_STEPS else 0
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
            f"a trend takes {LEAST_STEPS}"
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
    value: float
    low: float
    high: float
    drift: float
    spread: float
    """The expected change in one step, and the standard deviation of the steps so far."""


def forecast(values: Sequence[float], ahead: float) -> Forecast | None:
    """For a measure that is never negative, `ahead` steps after the last of `values`."""
    steps = [after - before for before, after in pairwise(values)]
    count = len(steps)
    if count < LEAST_STEPS:
        return None
    mean, spread = fmean(steps), stdev(steps)
    # One large step is no trend: the mean counts only as far as it exceeds its own error.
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
