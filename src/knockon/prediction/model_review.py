"""Sets a prediction beside what happened. Pure."""

from collections.abc import Iterator

from knockon.schemas.records import Action, Prediction, Review, Usage

_SURE = 0.9
_UNSUSPECTED = 0.05
_FACTOR = 5
_MARGINS = {"duration_s": (10, "s"), "cpu_s": (10, "s of CPU"), "max_rss_mb": (500, "MB")}
"""A miss is large when it is over both the factor and the margin."""


def review(action: Action, name: str, *, harmed: bool, revised: bool) -> Review:
    """With `revised`, only the harm is news."""
    expected = action.prediction or Prediction()
    # A call that failed early, or went on in the background, says little of what such calls take.
    measured = action.result == "ok" and not (revised or action.background)
    used = Usage(duration_s=action.duration_s, cpu_s=action.cpu_s, max_rss_mb=action.max_rss_mb)
    # An edit that never happened is no sign that such edits are safe.
    tried = bool(action.changed or harmed) or not expected.files
    misses = list(_of_risk(expected, harmed)) if tried else []
    if not revised:
        misses += _of_files(expected, action)
    if measured:
        misses += _of_usage(expected.usage, used)
    return Review(
        id=name,
        action=action.id,
        chance=expected.chance,
        harmed=harmed,
        features=expected.features if tried else (),
        kind=expected.kind,
        usage=used if measured else Usage(),
        misses=tuple(misses),
        revised=revised,
    )


def _of_risk(expected: Prediction, harmed: bool) -> Iterator[str]:
    if harmed and expected.chance < _UNSUSPECTED:
        yield f"It caused a finding, though its risk was put at {expected.chance:.0%}."
    elif not harmed and expected.chance > _SURE:
        yield f"It caused no finding, though its risk was put at {expected.chance:.0%}."


def _of_files(expected: Prediction, action: Action) -> Iterator[str]:
    def is_near(path: str, named: str) -> bool:
        return f"{path}/".startswith(f"{named}/") or named.startswith(f"{path}/")

    if expected.exact and not action.ambiguous_with and "." not in expected.files:
        others = [p for p in action.changed if not any(is_near(p, f) for f in expected.files)]
        if others:
            more = f" and {len(others) - 3} more" if others[3:] else ""
            yield f"It also changed {', '.join(others[:3])}{more}."


def _of_usage(expected: Usage, used: Usage) -> Iterator[str]:
    for name, (margin, unit) in _MARGINS.items():
        usual, now = getattr(expected, name), getattr(used, name)
        if usual is not None and now is not None and now > max(_FACTOR * usual, usual + margin):
            yield f"It took {now:.0f} {unit}, where {usual:.1f} was expected."
