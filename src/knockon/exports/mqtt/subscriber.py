"""Follows the signals of every workspace on a broker."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

import aiomqtt

from knockon.exports.mqtt.broker import TOPIC_ROOT, Broker, BrokerError, pause_s
from knockon.exports.mqtt.cloudevents import TYPE_PREFIX
from knockon.schemas.events import plain, revive
from knockon.schemas.records import Signal

_TOPICS = f"{TOPIC_ROOT}/+/signals/+"
_REMEMBERED = 20_000


async def tail_signals(
    broker: Broker, tell: Callable[[dict[str, Any]], None], remark: Callable[[str], None]
) -> None:
    """Tell each signal event once, until cancelled. Only the first connection's failure raises."""
    seen: dict[str, None] = {}
    failures: int | None = None
    while True:
        try:
            async with broker.connect() as link:
                if not await link.listen(_TOPICS):
                    raise BrokerError(f"The broker refuses {_TOPICS} to this user. Check its ACL.")
                failures = 0
                remark(f"Following {broker.target}. Ctrl-C stops.")
                async for message in link.messages:
                    link.acknowledge(message)
                    try:
                        name, signal = _read(message)
                    except (ValueError, KeyError, TypeError, RecursionError):
                        topic = message.topic.value[:200]
                        remark(f"Skipped a message with no signal on {topic!r}.")
                        continue
                    if name not in seen:
                        seen[name] = None
                        tell(signal)
                    if len(seen) > _REMEMBERED:
                        del seen[next(iter(seen))]
        except BrokerError as error:
            if failures is None:
                raise
            if failures == 0:
                remark(f"{error} Trying again; signals sent meanwhile are not shown.")
            failures += 1
            await asyncio.sleep(pause_s(failures))


def _read(message: aiomqtt.Message) -> tuple[str, dict[str, Any]]:
    """Anyone may have written it. The workspace is the topic's, which a broker's ACL can guard."""
    assert isinstance(message.payload, bytes | bytearray)
    event = json.loads(message.payload)
    return str(event["id"])[:200], plain(revive(Signal, event["data"])) | {
        "event": str(event["type"]).removeprefix(TYPE_PREFIX),
        "workspace": message.topic.value.split("/")[2],
        "time": str(event["time"]),
    }
