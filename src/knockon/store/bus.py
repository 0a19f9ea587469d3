"""Delivers the log to subscribers by cursor: a slow one falls behind, and loses nothing."""

from knockon.conditions import Condition
from knockon.schemas.events import Event
from knockon.store.log import EventLog


class Bus:
    """A view of the log on which tasks wait for the events after a cursor."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._appended = Condition()
        log.subscribe(object, lambda event_type, record: self._appended.notify())

    async def receive(self, after: int, *, limit: int, wait_s: float | None) -> list[Event]:
        """The next events past the cursor `after`, in order; none if `wait_s` passes first."""
        await self._appended.until(lambda: self._log.last_seq > after, wait_s)
        return self._log.after(after, limit=limit)
