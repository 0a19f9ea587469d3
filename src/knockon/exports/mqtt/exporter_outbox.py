"""Publishes the log in order, and knows how much of it the broker has."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import structlog

from knockon.exports.exporter import Cursor
from knockon.exports.mqtt.broker import Link
from knockon.exports.mqtt.cloudevents import cloud_event, without_data
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import to_json
from knockon.schemas.records import Signal
from knockon.threads import in_thread

_BATCH = 50
_STRIKES = 2
_LARGE_BYTES = 16 * 1024
"""A smaller event may have failed for another reason, so no limit is inferred from it."""

logger = structlog.get_logger()


@dataclass(frozen=True, slots=True, kw_only=True)
class _Parcel:
    seq: int
    topics: tuple[str, ...]
    payload: bytes


class Outbox:
    """MQTT 3.1.1 has no way to refuse a message but to hang up.

    So after a lost connection, whatever was in flight goes one event at a time. An event that
    keeps ending the connection, and is larger than any that got through, goes without its data.
    """

    def __init__(self, runtime: Runtime, topic: str, cursor: Cursor) -> None:
        self._state, self._bus = runtime.state, runtime.bus
        self._topic = topic
        self._cursor = cursor
        self.position = cursor.seq
        """Every event up to here is acknowledged. It is behind the cursor during a resend."""
        self._doubtful = range(0)
        self._strikes = (0, 0)
        """An event, and how many connections ended while it alone was in flight."""
        self._largest_taken = 0
        self._refused: set[int] = set()
        self._limit_bytes = float("inf")

    def rewind(self, held: int | None) -> None:
        """Go back to what the broker says that it `held`, within the window for resending."""
        floor = max(0, self._cursor.seq - self._state.config.mqtt.resend)
        self.position = max(floor, min(held or 0, self._cursor.seq))

    async def run(self, link: Link, on_progress: Callable[[], Awaitable[None]]) -> None:
        flying: deque[tuple[_Parcel, asyncio.Task[None]]] = deque()

        async def land(*, leave: int) -> None:
            while len(flying) > leave:
                parcel, sending = flying[0]
                await sending
                flying.popleft()
                self.position = parcel.seq
                self._largest_taken = max(self._largest_taken, len(parcel.payload))

        def launch(parcel: _Parcel) -> None:
            flying.append((parcel, asyncio.create_task(_send(link, parcel), name="mqtt:publish")))

        try:
            while True:
                sent = flying[-1][0].seq if flying else self.position
                await self._bus.receive(sent, limit=0, wait_s=None)
                for parcel in await self._pack(sent):
                    if parcel.seq in self._doubtful:
                        await land(leave=0)
                        launch(parcel)
                        await land(leave=0)
                    else:
                        launch(parcel)
                    sent = parcel.seq
                await land(leave=_BATCH if sent < self._state.log.last_seq else 0)
                await in_thread(self._save)
                await on_progress()
        finally:
            self._save()
            self._suspect([parcel for parcel, _ in flying])
            for _, sending in flying:
                sending.cancel()
            await asyncio.gather(*(sending for _, sending in flying), return_exceptions=True)

    def _save(self) -> None:
        if self.position > self._cursor.seq:
            self._cursor.advance(self.position)

    def _suspect(self, lost: list[_Parcel]) -> None:
        if not lost:
            return
        first, size = lost[0].seq, len(lost[0].payload)
        if first in self._doubtful and first in self._refused:
            self._refused.remove(first)  # It fails without its data too, so size is not the cause.
            self._strikes, self._limit_bytes = (0, 0), float("inf")
        elif first in self._doubtful:
            seq, strikes = self._strikes
            self._strikes = (first, strikes + 1 if seq == first else 1)
            if self._strikes[1] >= _STRIKES and size > self._largest_taken:
                self._refused.add(first)
                if size >= _LARGE_BYTES:
                    self._limit_bytes = min(self._limit_bytes, size)
        self._doubtful = range(first, max(lost[-1].seq + 1, self._doubtful.stop))

    async def _pack(self, after: int) -> list[_Parcel]:
        def pack() -> list[_Parcel]:
            parcels = []
            for event in self._state.log.after(after, limit=_BATCH):
                document = cloud_event(self._state.source, event)
                payload = to_json(document)
                if event.seq in self._refused or len(payload) >= self._limit_bytes:
                    logger.warning("mqtt_event_too_large", seq=event.seq, bytes=len(payload))
                    payload = to_json(without_data(document))
                topics = [f"{self._topic}/events/{event.type}"]
                if isinstance(event.data, Signal):
                    topics.append(f"{self._topic}/signals/{event.data.urgency}")
                parcels.append(_Parcel(seq=event.seq, topics=tuple(topics), payload=payload))
            return parcels

        return await in_thread(pack)


async def _send(link: Link, parcel: _Parcel) -> None:
    for topic in parcel.topics:
        await link.send(topic, parcel.payload)
