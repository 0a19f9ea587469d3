"""What one workspace has taught about risks and resources. It learns from one review at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import TypeVar

from knockon.prediction.model_features import PRIORS
from knockon.schemas.records import Review, Usage

V = TypeVar("V")

_FIRST_DOUBT = 1.0
_DOUBT_OF_A_NAME = 0.3
"""A file or a program is seen seldom, and one accident should not condemn it."""
_LEAST_DOUBT = 0.02
"""Projects and agents change, so no weight is ever final."""
_MAX_WORDS = 5000
_MAX_KINDS = 1000
_SAMPLES = 9


@dataclass(slots=True, kw_only=True)
class Model:
    """Bayesian logistic regression with independent weights, and a median of recent usage.

    Each weight has a variance, so a word that is new moves fast and one that is well known holds.
    """

    store: str = ""
    reviews: int = 0
    """How many of the store's reviews it has learnt from."""
    scored: int = 0
    harmed: int = 0
    squared_error: float = 0
    weights: dict[str, tuple[float, float]] = field(default_factory=dict)
    samples: dict[str, tuple[Usage, ...]] = field(default_factory=dict)

    def chance(self, features: Sequence[str]) -> float:
        """That a call with these features causes a finding. With none, it writes nothing."""
        if not features:
            return 0
        mean, variance = map(sum, zip(*map(self._weight, features), strict=True))
        return _logistic(mean / math.sqrt(1 + math.pi * variance / 8))

    def lesson(self, feature: str) -> float:
        """How far experience has moved this word's log-odds."""
        return self._weight(feature)[0] - PRIORS.get(feature, 0)

    def usage(self, kind: str) -> Usage:
        samples = self.samples.get(kind, (Usage(),))
        columns = zip(*((s.duration_s, s.cpu_s, s.max_rss_mb) for s in samples), strict=True)
        known = ([value for value in column if value is not None] for column in columns)
        duration_s, cpu_s, max_rss_mb = (round(median(each), 3) if each else None for each in known)
        return Usage(duration_s=duration_s, cpu_s=cpu_s, max_rss_mb=max_rss_mb)

    def learn(self, review: Review) -> None:
        self.reviews += 1
        if review.usage != Usage():
            recent = (*self.samples.get(review.kind, ()), review.usage)[-_SAMPLES:]
            _keep(self.samples, review.kind, recent, _MAX_KINDS)
        if not review.features:
            return
        self.scored += not review.revised
        self.harmed += review.harmed
        self.squared_error += (review.chance - review.harmed) ** 2
        self.squared_error -= review.revised * review.chance**2
        chance = self.chance(review.features)
        weights = {feature: self._weight(feature) for feature in review.features}
        curvature = chance * (1 - chance)
        damping = 1 + curvature * sum(variance for _, variance in weights.values())
        for feature, (mean, variance) in weights.items():
            mean += variance * (review.harmed - chance) / damping
            variance = max(_LEAST_DOUBT, variance * (1 - variance * curvature / damping))
            _keep(self.weights, feature, (mean, variance), _MAX_WORDS)

    def _weight(self, feature: str) -> tuple[float, float]:
        doubt = _DOUBT_OF_A_NAME if ":" in feature else _FIRST_DOUBT
        return self.weights.get(feature) or (PRIORS.get(feature, 0), doubt)


def _keep(table: dict[str, V], key: str, value: V, most: int) -> None:
    """What has gone unused for longest makes room."""
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]


def _logistic(odds: float) -> float:
    return (1 + math.tanh(odds / 2)) / 2
