"""Keeps one workspace connected to its broker: events and status out, observations in."""

import asyncio
import contextlib
import json
import os
import time

import aiomqtt
import structlog

from knockon.errors import KnockonError
from knockon.exports.exporter import Cursor, ExportState
from knockon.exports.mqtt.broker import ANSWER_S, TOPIC_ROOT, Broker, Link, pause_s
from knockon.exports.mqtt.cloudevents import notice, source_uri
from knockon.exports.mqtt.exporter_inbox import Inbox
from knockon.exports.mqtt.exporter_outbox import Outbox
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import to_json

REGROUP_S = 3.0
_MARK_EVERY = 100
_MARK_EVERY_IN_BACKLOG = 1000
_FAREWELL_S = 2
_STEADY_S = 10

logger = structlog.get_logger()


class MqttExporter:
    """A broker that is killed goes back to what it last saved, acknowledged or not.

    A retained message on `cursor` is saved with the rest, and so tells us where to go on from.
    """

    def __init__(self, runtime: Runtime) -> None:
        state = runtime.state
        self._runtime, self._source = runtime, state.source
        self._broker = Broker(state.config.mqtt, state.workspace, os.environ)
        state.redactor.learn(self._broker.secrets)
        self._topic = f"{TOPIC_ROOT}/{state.source.workspace}"
        owner = f"{state.source.store} {self._broker.target}/{self._topic}"
        self._cursor = Cursor(state.folder / "mqtt.cursor", owner, state.log.last_seq)
        self._outbox = Outbox(runtime, self._topic, self._cursor)
        self._held: int | None = None
        """The position that the broker has on `cursor`."""
        self._is_placed = False
        """The outbox has been set by what this connection's broker holds."""
        self._fault = ""

    def standing(self) -> ExportState:
        target, position = self._broker.target, self._outbox.position
        return ExportState(name="mqtt", target=target, cursor=position, fault=self._fault)

    async def run(self) -> None:
        # Brokers need not take more than 23 letters and digits.
        session = f"knockon{self._source.store.replace('-', '')[-16:]}"
        failures = 0
        while True:
            began, reached = time.monotonic(), self._cursor.seq
            will = aiomqtt.Will(f"{self._topic}/status", self._status("lost"), qos=1, retain=True)
            stopping = None
            try:
                async with self._broker.connect(session=session, will=will) as link:
                    try:
                        await self._converse(link)
                    except asyncio.CancelledError as cancellation:
                        stopping = cancellation
                        await self._take_leave(link)
            except KnockonError as error:
                if str(error) != self._fault:
                    logger.warning("mqtt_failed", target=self._broker.target, error=str(error))
                was_steady = not self._fault and time.monotonic() - began > _STEADY_S
                failures = 0 if was_steady or self._cursor.seq > reached else failures + 1
                self._fault = str(error)
            if stopping:
                raise stopping
            await asyncio.sleep(pause_s(failures))

    async def _converse(self, link: Link) -> None:
        """Until the first of its parts fails."""
        self._held, self._is_placed = None, False
        inbox = Inbox(self._runtime, link, self._topic)
        parts = [
            asyncio.create_task(self._hear(link, inbox, not self._cursor.seq), name="mqtt:hear"),
            asyncio.create_task(self._speak(link), name="mqtt:speak"),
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

    async def _hear(self, link: Link, inbox: Inbox, takes_retained: bool) -> None:
        """`retain` is set only on the copy that each new subscription gets."""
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

    async def _speak(self, link: Link) -> None:
        await link.listen(f"{self._topic}/cursor", qos=0)
        if not await link.listen(f"{self._topic}/observations"):
            logger.warning("mqtt_subscription_refused", topic=f"{self._topic}/observations")
        async with asyncio.timeout(ANSWER_S):
            await link.unsubscribe(f"{self._topic}/cursor")
        await link.send(f"{self._topic}/status", self._status("online"), retain=True)
        held = self._held
        self._outbox.rewind(held)
        self._is_placed, self._fault = True, ""
        logger.info("mqtt_connected", target=self._broker.target, after=self._outbox.position)
        if held is None and self._cursor.seq:
            # A broker that forgot our cursor forgot its subscribers too. Let them come back first.
            await asyncio.sleep(REGROUP_S)
        await self._mark(link)

        async def mark_now_and_then() -> None:
            position = self._outbox.position
            in_backlog = position < self._runtime.state.log.last_seq
            step = _MARK_EVERY_IN_BACKLOG if in_backlog else _MARK_EVERY
            if position >= (self._held or 0) + step:
                await self._mark(link)

        await self._outbox.run(link, mark_now_and_then)

    async def _mark(self, link: Link) -> None:
        self._held = self._outbox.position
        mark = notice(self._source, "cursor", self._held, {})
        await link.send(f"{self._topic}/cursor", to_json(mark), retain=True)

    async def _take_leave(self, link: Link) -> None:
        async with asyncio.timeout(_FAREWELL_S):
            if self._is_placed:
                await self._mark(link)
            await link.send(f"{self._topic}/status", self._status("stopped"), retain=True)

    def _status(self, why: str) -> bytes:
        data = {
            "state": "online" if why == "online" else "offline",
            "reason": None if why == "online" else why,
            "mode": self._runtime.state.config.mode,
        }
        return to_json(notice(self._source, "status", self._runtime.state.log.last_seq, data))
