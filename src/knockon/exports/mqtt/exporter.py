"""Keeps one workspace connected to its broker: events and status out, observations in."""

import asyncio
import contextlib
import json
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import aiomqtt
import structlog
from pydantic import ValidationError

from knockon.errors import KnockonError, UnavailableError
from knockon.exports.exporter import Cursor, ExportState
from knockon.exports.mqtt.broker import ANSWER_S, CONNECT_S, TOPIC_ROOT, Broker, Link, pause_s
from knockon.exports.mqtt.cloudevents import cloud_event, notice, source_uri, without_data
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import to_json
from knockon.schemas.records import Signal
from knockon.schemas.reports import Report, ReportBody
from knockon.threads import in_thread

_MARK_EVERY = 100
_MARK_EVERY_IN_BACKLOG = 1000
_SIGN_OFF_S = 2
_STEADY_S = 10
_BATCH = 50
_MAX_FAILURES = 2
_LARGE_BYTES = 16 * 1024
"""A smaller event may have failed for another reason, so no limit is inferred from it."""
MAX_BYTES = 256 * 1024
MAX_WAITING = 1000
_GAP_S = 0.1
_RETRY_S = 5

logger = structlog.get_logger()


def read_document(payload: bytes) -> dict[str, Any]:
    if len(payload) > MAX_BYTES:
        raise KnockonError(
            f"The observation is over {MAX_BYTES >> 10} KB. Send the end of its traceback."
        )
    try:
        document = json.loads(payload)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise KnockonError('The observation is not a JSON object. Send {"traceback": "..."}.')
    return document


def read_report(document: dict[str, Any]) -> Report:
    """An observation, from bare fields or from a CloudEvent that has them as its data."""
    fields = document.get("data") if "specversion" in document else document
    if not isinstance(fields, dict):
        raise KnockonError("The CloudEvent has no observation. Put a JSON object in its `data`.")
    if fields.get("command"):
        raise KnockonError(
            "An observation from MQTT may not name a command. Send a traceback or paths; "
            "an operator can use `knockon observe -- CMD`."
        )
    try:
        return Report(**dict(ReportBody.model_validate(fields)))
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise KnockonError(f"Bad observation. {'; '.join(faults)}.") from None


class Inbox:
    """The observations that come over one connection. They are data, and never name a command.

    A message is acknowledged only once it is recorded or rejected. So the broker holds back what
    exceeds our rate, and sends again what a crash cut short.
    """

    def __init__(self, runtime: Runtime, link: Link, topic: str) -> None:
        self._runtime, self._link = runtime, link
        self._topic = topic
        self._waiting: asyncio.Queue[aiomqtt.Message] = asyncio.Queue(MAX_WAITING)
        self._overflow = 0

    def offer(self, message: aiomqtt.Message) -> None:
        """With no room, it is left unacknowledged, and comes again at the next connection."""
        if isinstance(message.payload, bytes | bytearray):
            message.payload = bytes(message.payload[: MAX_BYTES + 1])  # Not ours.
        try:
            self._waiting.put_nowait(message)
        except asyncio.QueueFull:
            self._overflow += 1

    async def run(self) -> None:
        while True:
            message = await self._waiting.get()
            assert isinstance(message.payload, bytes)
            # An empty message is how a retained one is cleared.
            if message.payload:
                await self._take(message.payload)
            self._link.acknowledge(message)
            if passed_over := self._overflow:
                self._overflow = 0
                await self._reject(
                    f"Passed over {passed_over:,} observations, as {MAX_WAITING:,} were waiting. "
                    "Send them at QoS 1, or more slowly."
                )
            await asyncio.sleep(_GAP_S)

    async def _take(self, payload: bytes) -> None:
        document: dict[str, Any] = {}
        try:
            document = read_document(payload)
            await self._attribute(read_report(document))
        except KnockonError as error:
            await self._reject(str(error), document.get("id"))
        except Exception as error:
            logger.error("observation_failed", exc_info=error)
            text = f"Knockon failed with {type(error).__name__}; daemon.log has the traceback."
            await self._reject(text, document.get("id"))

    async def _attribute(self, report: Report) -> None:
        runtime = self._runtime
        while True:
            # Intake cuts short the checks that are running, and a chatty monitor would starve them.
            async with runtime.scheduler.turn():
                pass
            await runtime.refresher.try_refresh()
            try:
                await runtime.reports.receive(report)
                return
            except (UnavailableError, OSError) as error:
                logger.warning("observation_deferred", error=str(error))
            await asyncio.sleep(_RETRY_S)

    async def _reject(self, reason: str, name: object = None) -> None:
        state = self._runtime.state
        data = {
            "error": state.redactor.summary(reason, 1000),
            "observation": state.redactor.summary(name, 200) if isinstance(name, str) else None,
        }
        logger.warning("observation_rejected", **data)
        rejection = notice(state.source, "observation.rejected", state.log.last_seq, data)
        await self._link.send(f"{self._topic}/rejections", to_json(rejection))


class MqttExporter:
    """The exporter for MQTT.

    A broker that is killed goes back to what it last saved, acknowledged or not. A retained message
    on `cursor` is saved with the rest, and so tells us where to go on from.
    """

    def __init__(
        self, runtime: Runtime, *, connect_s: float = CONNECT_S, resubscribe_s: float = 3
    ) -> None:
        state = runtime.state
        self._connect_s = connect_s
        self._resubscribe_s = resubscribe_s
        self._runtime, self._source = runtime, state.source
        self._broker = Broker(state.config.mqtt, state.workspace, os.environ)
        state.redactor.learn(self._broker.secrets)
        self._topic = f"{TOPIC_ROOT}/{state.source.workspace}"
        owner = f"{state.source.store} {self._broker.target}/{self._topic}"
        self._cursor = Cursor(state.folder / "mqtt.cursor", owner, state.log.last_seq)
        self._outbox = Outbox(runtime, self._topic, self._cursor)
        self._held: int | None = None
        """The position that the broker has on `cursor`."""
        self._is_rewound = False
        """The outbox has been set by what this connection's broker holds."""
        self._fault = ""

    def state(self) -> ExportState:
        target, position = self._broker.target, self._outbox.position
        return ExportState(name="mqtt", target=target, cursor=position, fault=self._fault)

    async def run(self) -> None:
        # Brokers need not take more than 23 letters and digits.
        session = f"knockon{self._source.store.replace('-', '')[-16:]}"
        failures = 0
        while True:
            began = time.monotonic()
            reached = self._cursor.seq
            will = aiomqtt.Will(f"{self._topic}/status", self._status("lost"), qos=1, retain=True)
            stopping = None
            connecting = self._broker.connect(session=session, will=will, timeout_s=self._connect_s)
            try:
                async with connecting as link:
                    try:
                        await self._serve(link)
                    except asyncio.CancelledError as cancellation:
                        stopping = cancellation
                        await self._sign_off(link)
            except KnockonError as error:
                if str(error) != self._fault:
                    logger.warning("mqtt_failed", target=self._broker.target, error=str(error))
                was_steady = not self._fault and time.monotonic() - began > _STEADY_S
                failures = 0 if was_steady or self._cursor.seq > reached else failures + 1
                self._fault = str(error)
            if stopping:
                raise stopping
            await asyncio.sleep(pause_s(failures))

    async def _serve(self, link: Link) -> None:
        """Receive, publish and record observations, until one of the three fails."""
        self._held = None
        self._is_rewound = False
        inbox = Inbox(self._runtime, link, self._topic)
        parts = [
            asyncio.create_task(self._receive(link, inbox), name="mqtt:receive"),
            asyncio.create_task(self._publish(link), name="mqtt:outbox"),
            asyncio.create_task(inbox.run(), name="mqtt:inbox"),
        ]
        # On Python 3.11 a TaskGroup loses a cancellation that comes together with a failure.
        try:
            done, _ = await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for part in parts:
                part.cancel()
            await asyncio.gather(*parts, return_exceptions=True)
        done.pop().result()

    async def _receive(self, link: Link, inbox: Inbox) -> None:
        """`retain` is set only on the copy that each new subscription gets."""
        takes_retained = not self._cursor.seq
        async for message in link.messages:
            topic = message.topic.value
            if topic == f"{self._topic}/observations" and (takes_retained or not message.retain):
                inbox.offer(message)
                continue
            if topic == f"{self._topic}/cursor" and isinstance(message.payload, bytes | bytearray):
                with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
                    mark = json.loads(message.payload)
                    if mark["source"] == source_uri(self._source):
                        self._held = int(str(mark["sequence"]))
            link.acknowledge(message)

    async def _publish(self, link: Link) -> None:
        await link.listen(f"{self._topic}/cursor", qos=0)
        if not await link.listen(f"{self._topic}/observations"):
            logger.warning("mqtt_subscription_refused", topic=f"{self._topic}/observations")
        async with asyncio.timeout(ANSWER_S):
            await link.unsubscribe(f"{self._topic}/cursor")
        await link.send(f"{self._topic}/status", self._status("online"), retain=True)
        held = self._held
        self._outbox.rewind(held)
        self._is_rewound = True
        self._fault = ""
        logger.info("mqtt_connected", target=self._broker.target, after=self._outbox.position)
        if held is None and self._cursor.seq:
            # A broker that forgot our cursor forgot its subscribers too. Let them come back first.
            await asyncio.sleep(self._resubscribe_s)
        await self._mark(link)

        async def mark_now_and_then() -> None:
            position = self._outbox.position
            in_backlog = position < self._runtime.state.log.last_seq
            interval = _MARK_EVERY_IN_BACKLOG if in_backlog else _MARK_EVERY
            if position >= (self._held or 0) + interval:
                await self._mark(link)

        await self._outbox.run(link, mark_now_and_then)

    async def _mark(self, link: Link) -> None:
        self._held = self._outbox.position
        mark = notice(self._source, "cursor", self._held, {})
        await link.send(f"{self._topic}/cursor", to_json(mark), retain=True)

    async def _sign_off(self, link: Link) -> None:
        async with asyncio.timeout(_SIGN_OFF_S):
            if self._is_rewound:
                await self._mark(link)
            await link.send(f"{self._topic}/status", self._status("stopped"), retain=True)

    def _status(self, why: str) -> bytes:
        data = {
            "state": "online" if why == "online" else "offline",
            "reason": None if why == "online" else why,
            "mode": self._runtime.state.config.mode,
        }
        return to_json(notice(self._source, "status", self._runtime.state.log.last_seq, data))


@dataclass(frozen=True, slots=True, kw_only=True)
class _Publication:
    """One event, ready to be published."""

    seq: int
    topics: tuple[str, ...]
    payload: bytes


class Outbox:
    """Publishes the log in order, and knows how much of it the broker has.

    MQTT 3.1.1 has no way to refuse a message but to hang up. So after a lost connection, whatever
    was in flight goes one event at a time. An event that keeps ending the connection, and is larger
    than any that got through, goes without its data.
    """

    def __init__(self, runtime: Runtime, topic: str, cursor: Cursor) -> None:
        self._state, self._bus = runtime.state, runtime.state.bus
        self._topic = topic
        self._cursor = cursor
        self.position = cursor.seq
        """Every event up to here is acknowledged. It is behind the cursor during a resend."""
        self._doubtful = range(0)
        self._failures = (0, 0)
        """An event, and how many connections ended while it alone was in flight."""
        self._largest_taken = 0
        self._refused: set[int] = set()
        self._limit_bytes = float("inf")

    def rewind(self, held: int | None) -> None:
        """Go back to what the broker says that it `held`, within the window for resending."""
        floor = max(0, self._cursor.seq - self._state.config.mqtt.resend)
        self.position = max(floor, min(held or 0, self._cursor.seq))

    async def run(self, link: Link, on_progress: Callable[[], Awaitable[None]]) -> None:
        in_flight: deque[tuple[_Publication, asyncio.Task[None]]] = deque()

        async def drain(*, leave: int) -> None:
            while len(in_flight) > leave:
                item, sending = in_flight[0]
                await sending
                in_flight.popleft()
                self.position = item.seq
                self._largest_taken = max(self._largest_taken, len(item.payload))

        def begin(item: _Publication) -> None:
            in_flight.append((item, asyncio.create_task(_send(link, item), name="mqtt:publish")))

        try:
            while True:
                sent = in_flight[-1][0].seq if in_flight else self.position
                await self._bus.receive(sent, limit=0, wait_s=None)
                for item in await self._pack(sent):
                    if item.seq in self._doubtful:
                        await drain(leave=0)
                        begin(item)
                        await drain(leave=0)
                    else:
                        begin(item)
                    sent = item.seq
                await drain(leave=_BATCH if sent < self._state.log.last_seq else 0)
                await in_thread(self._save)
                await on_progress()
        finally:
            self._save()
            self._suspect([item for item, _ in in_flight])
            for _, sending in in_flight:
                sending.cancel()
            await asyncio.gather(*(sending for _, sending in in_flight), return_exceptions=True)

    def _save(self) -> None:
        if self.position > self._cursor.seq:
            self._cursor.advance(self.position)

    def _suspect(self, lost: list[_Publication]) -> None:
        if not lost:
            return
        first, size = lost[0].seq, len(lost[0].payload)
        if first in self._doubtful and first in self._refused:
            self._refused.remove(first)  # It fails without its data too, so size is not the cause.
            self._failures = (0, 0)
            self._limit_bytes = float("inf")
        elif first in self._doubtful:
            seq, failures = self._failures
            self._failures = (first, failures + 1 if seq == first else 1)
            if self._failures[1] >= _MAX_FAILURES and size > self._largest_taken:
                self._refused.add(first)
                if size >= _LARGE_BYTES:
                    self._limit_bytes = min(self._limit_bytes, size)
        self._doubtful = range(first, max(lost[-1].seq + 1, self._doubtful.stop))

    async def _pack(self, after: int) -> list[_Publication]:
        def pack() -> list[_Publication]:
            items = []
            for event in self._state.log.after(after, limit=_BATCH):
                document = cloud_event(self._state.source, event)
                payload = to_json(document)
                if event.seq in self._refused or len(payload) >= self._limit_bytes:
                    logger.warning("mqtt_event_too_large", seq=event.seq, bytes=len(payload))
                    payload = to_json(without_data(document))
                topics = [f"{self._topic}/events/{event.type}"]
                if isinstance(event.data, Signal):
                    topics.append(f"{self._topic}/signals/{event.data.urgency}")
                items.append(_Publication(seq=event.seq, topics=tuple(topics), payload=payload))
            return items

        return await in_thread(pack)


async def _send(link: Link, item: _Publication) -> None:
    for topic in item.topics:
        await link.send(topic, item.payload)
