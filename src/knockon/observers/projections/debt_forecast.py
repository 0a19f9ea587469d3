"""Extrapolates a measure as a random walk with drift. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, stdev

LEAST_STEPS = 5
COVERAGE = 0.8
_Z = 1.2816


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
