"""Observations that come from the broker. They are data, and never name a command."""

import asyncio
import json
from typing import Any

import aiomqtt
import structlog
from pydantic import ValidationError

from knockon.errors import KnockonError, UnavailableError
from knockon.exports.mqtt.broker import Link
from knockon.exports.mqtt.cloudevents import notice
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import to_json
from knockon.schemas.reports import Report, ReportBody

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
    """From bare fields, or from a CloudEvent that has them as its data."""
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
    """One connection's. A message is acknowledged only once it is recorded or rejected.

    So the broker holds back what exceeds our rate, and sends again what a crash cut short.
    """

    def __init__(self, runtime: Runtime, link: Link, topic: str) -> None:
        self._runtime, self._link = runtime, link
        self._topic = topic
        self._waiting: asyncio.Queue[aiomqtt.Message] = asyncio.Queue(MAX_WAITING)
        self._overflow = 0

    def offer(self, message: aiomqtt.Message) -> None:
        """With no room, it is left unacknowledged, and comes again at the next connection."""
        if isinstance(message.payload, bytes | bytearray):
            message.payload = bytes(message.payload[: MAX_BYTES + 1])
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
            await runtime.try_refresh()
            try:
                await runtime.intake.receive(report)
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
