"""Carries a count forward at the pace that it has kept so far."""

from collections.abc import Sequence

from knockon.schemas.observations import Point, Projection

_LEAST_POINTS = 3
_LEAST_SHARE_OF_HORIZON = 1 / 8


def at_this_pace(
    name: str,
    what: str,
    points: Sequence[Point],
    *,
    value: float,
    now: float,
    horizon: str,
    horizon_s: float,
) -> Projection:
    """A straight line from the oldest point through today's `value`. It never goes below zero."""
    span_s = max(0, now - points[0].time) if points else 0
    needed_s = horizon_s * _LEAST_SHARE_OF_HORIZON
    inputs = (("now", value), ("points", len(points)), ("span_hours", round(span_s / 3600, 2)))
    if len(points) < _LEAST_POINTS or span_s < needed_s:
        text = (
            f"{what}: {value:g} now, and not enough data to look {horizon} ahead. That takes "
            f"{_LEAST_POINTS} runs over {_duration(needed_s)}."
        )
        return Projection(name=name, horizon=horizon, value=None, inputs=inputs, text=text)
    first = points[0].value
    ahead = round(max(0, value + (value - first) * horizon_s / span_s), 1)
    return Projection(
        name=name,
        horizon=horizon,
        value=ahead,
        inputs=(*inputs, ("first", first)),
        text=(
            f"{what}: from {first:g} to {value:g} in {_duration(span_s)}. "
            f"At that pace, {ahead:g} in {horizon}."
        ),
    )


def _duration(seconds: float) -> str:
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.0f} hours" if seconds < 3 * 86400 else f"{seconds / 86400:.0f} days"
