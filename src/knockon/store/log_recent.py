"""The events that were last written or read, which a tool call asks for again and again."""

import threading
from collections import OrderedDict

from knockon.schemas.events import Event

_KEPT = 128


class Recent:
    """An event never changes, so none can be stale. Any thread may use it."""

    def __init__(self) -> None:
        self._events: OrderedDict[int, Event] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, seq: int) -> Event | None:
        return self._events.get(seq)

    def keep(self, event: Event) -> None:
        with self._lock:
            self._events[event.seq] = event
            if len(self._events) > _KEPT:
                self._events.popitem(last=False)
