"""Gives an early all-clear for an observer that can glance. Nothing of it is ever recorded."""

from knockon.observers.identity import agree
from knockon.observers.protocol import Glancer
from knockon.runtime.checking.lane_pacing import Pace
from knockon.runtime.checking.runner import ObserverRunner
from knockon.schemas.observations import Observation

_GLANCE_QUIET_S, _GLANCE_WITHIN_S = 2, 30


class Glances:
    """A ticket that is cleared stays due: the real run follows when things are quiet.

    So a glance that overlooks a problem only delays the news. It cannot date a finding wrongly,
    and no verdict rests on it.
    """

    def __init__(self, stage: ObserverRunner) -> None:
        self._stage = stage
        observer, settings = stage.observer, stage.settings
        # The operator's commands would run twice, and write files that no snapshot shows.
        scripted = settings.setup or settings.teardown
        self._observer = observer if isinstance(observer, Glancer) and not scripted else None
        within_s = _GLANCE_WITHIN_S if settings.within_s is None else settings.within_s
        self._confirmation = Pace(quiet_s=_GLANCE_QUIET_S, within_s=within_s)
        self._standing: Observation | None = None
        self.cleared = 0
        """The last ticket for which nothing seemed to have changed."""

    def settled(self, observation: Observation) -> None:
        self._standing = observation if self._observer else None

    async def clear(self, ticket: int, snapshot: int) -> bool:
        observer, standing = self._observer, self._standing
        if observer and standing and standing.status == "complete" and ticket > self.cleared:
            seen = await self._stage.look(snapshot, lambda: observer.glance(self._stage.mirror))
            if agree(seen, standing):
                self.cleared = ticket
                return True
        return False

    def confirm_at(self, first_change: float, last_change: float) -> float:
        return self._confirmation.start_at(first_change, last_change)
