"""Decides from paired runs whether something has become slower. Pure.

It is a sign test, which assumes nothing about the noise, and which one wild run cannot sway.
"""

from collections.abc import Sequence
from math import comb, sqrt

from knockon.schemas.observations import Presence

_CHANCE = 0.01
_QUICK_PAIRS = 3


def decide_slowdown(ratios: Sequence[float], threshold: float) -> Presence:
    """Each ratio sets one run against its neighbour on the baseline. `unknown` asks for more."""
    pairs, over = len(ratios), sum(ratio >= threshold for ratio in ratios)
    # Most edits change nothing, and need not pay for the whole test.
    if pairs >= _QUICK_PAIRS and max(ratios) < sqrt(threshold):
        return "absent"
    if _chance_of_at_most(pairs - over, pairs) < _CHANCE:
        return "present"
    return "absent" if _chance_of_at_most(over, pairs) < _CHANCE else "unknown"


def _chance_of_at_most(heads: int, tosses: int) -> float:
    return sum(comb(tosses, count) for count in range(heads + 1)) / (1 << tosses)
