"""When a lane may start, and when it may no longer be interrupted. The caller has the clock."""

from dataclasses import dataclass, replace

from knockon.observers.protocol import Observer, TestRunner, traits_of
from knockon.observers.reported import ReportedObserver
from knockon.schemas.observations import RunStatus

_UNKNOWN_DURATION_S = 60
_STARVED_FACTOR = 10
_NEGLIGIBLE_S = 0.25


@dataclass(frozen=True, slots=True, kw_only=True)
class Pace:
    quiet_s: float = 0
    """A run starts after this long without a change,"""
    within_s: float = 0
    """or this long after the first change that it has not seen."""
    patience_s: float = 5
    """Once it has been put off for this long, at least, a run is left to finish."""
    budgeted: bool = False

    def start_at(self, first_change: float, last_change: float) -> float:
        return min(last_change + self.quiet_s, first_change + self.within_s)

    def after(self, status: RunStatus) -> "Pace":
        """What could not run last time is not tried again at each change of a burst."""
        return _LAYERS["immediate"] if status == "unknown" and not self.within_s else self

    def is_starved(self, waited_s: float, duration_s: float | None) -> bool:
        """A protected run holds up the other tests, so a long one has to wait longer for that."""
        if duration_s is None:
            duration_s = _UNKNOWN_DURATION_S if self.patience_s >= _UNKNOWN_DURATION_S else 0
        return waited_s > max(self.patience_s, _STARVED_FACTOR * duration_s)


_LAYERS = {
    "immediate": Pace(quiet_s=0.2, within_s=2),
    "short-term": Pace(quiet_s=1, within_s=4, budgeted=True),
    "projected": Pace(quiet_s=10, within_s=50, budgeted=True),
}
_TESTS = Pace(patience_s=60)
_SLOW = Pace(quiet_s=10, within_s=600, patience_s=60, budgeted=True)


def pace_of(observer: Observer, within_s: float | None) -> Pace:
    """`within_s` is the operator's choice, if there is one."""
    if isinstance(observer, TestRunner | ReportedObserver):
        pace = _TESTS
    else:
        pace = _SLOW if traits_of(observer).slow else _LAYERS[observer.layer]
    return pace if within_s is None else replace(pace, quiet_s=within_s / 4, within_s=within_s)


class Budget:
    """Keeps the time that background checks run, taken together, to a share of all time."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._free_at = 0.0

    def free_at(self, duration_s: float | None) -> float:
        """When a run that last took this long may start. A cheap one need not wait."""
        return self._free_at if duration_s is None or duration_s > _NEGLIGIBLE_S else 0

    def charge(self, began: float, ended: float) -> None:
        self._free_at = max(self._free_at, began) + (ended - began) / self._share
