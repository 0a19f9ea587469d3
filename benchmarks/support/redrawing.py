"""Draws a case again and again, until one is sound."""

from collections.abc import Callable
from typing import TypeVar

from benchmarks.attribution.cases import UnsuitableError
from benchmarks.support.checkouts import Checkout
from benchmarks.support.faults import NoFaultError

T = TypeVar("T")


def first_sound(
    checkout: Checkout, draw: Callable[[int], T], *, attempts: int, what: str
) -> tuple[T, list[str]]:
    """With it, why each earlier attempt was given up. The checkout is reset after each."""
    redrawn: list[str] = []
    for attempt in range(attempts):
        try:
            return draw(attempt), redrawn
        except (UnsuitableError, NoFaultError) as reason:
            redrawn.append(str(reason))
        finally:
            checkout.reset()
    raise RuntimeError(f"No {what} could be drawn: {'; '.join(redrawn)}")
