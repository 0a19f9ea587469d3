"""The log over HTTP: by pages, and as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import FastAPI, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from knockon.api.access import needs
from knockon.api.history_filters import cursor_from
from knockon.api.local_history import LocalHistory
from knockon.api.openapi import answers
from knockon.api.replies import STOPPED, reply
from knockon.errors import UnavailableError
from knockon.history.feed import Batch, read_feed
from knockon.history.reader import Reader
from knockon.schemas.events import to_json
from knockon.threads import in_thread

CLOSING = "closing"
"""The key, in a request's scope, of an `asyncio.Event` that its server sets as it shuts down."""
KEEP_ALIVE_S = 15.0
_POLL_S = 0.5
_BATCH = 200


def add_event_routes(app: FastAPI, reader: Reader, home: LocalHistory | None) -> None:
    async def read(workspace: str, after: int | str, limit: int) -> Batch:
        work = partial(read_feed, reader, workspace, after, limit)
        return await (home.read(work) if home else in_thread(work))

    async def wait(
        workspace: str, after: int | str, limit: int, wait_s: float, closing: asyncio.Event
    ) -> Batch:
        deadline = time.monotonic() + wait_s
        while True:
            batch = await read(workspace, after, limit)
            left_s = deadline - time.monotonic()
            if batch.events or left_s <= 0 or closing.is_set():
                return batch
            if batch.cursor == after:
                await _until_news(home, after, left_s, closing)
            after = batch.cursor

    @app.get("/v1/events", **needs("read"), **answers("EventRow", paged=True))
    async def events(
        request: Request,
        workspace: str = "",
        after: str = "0",
        limit: Annotated[int, Query(ge=1, le=1000)] = 200,
        wait_s: Annotated[float, Query(ge=0, le=60)] = 0,
    ) -> Response:
        """The log past the cursor `after`, waiting up to `wait_s` for there to be any."""
        batch = await wait(workspace, cursor_from(after), limit, wait_s, _closing(request))
        if wait_s and not batch.events and _closing(request).is_set():
            raise UnavailableError(STOPPED)
        return reply({"items": [event for _, event in batch.events], "next": batch.cursor})

    @app.get(
        "/v1/events/stream",
        response_class=StreamingResponse,
        **needs("read"),
        **answers("", "text/event-stream"),
    )
    async def stream(
        request: Request,
        workspace: str = "",
        after: str = "0",
        last_event_id: Annotated[str, Header()] = "",
    ) -> Response:
        """Server-sent events from an `id` or from `now`. `Last-Event-ID` overrides `after`."""
        closing = _closing(request)

        async def messages(batch: Batch) -> AsyncIterator[bytes]:
            while not closing.is_set():
                yield _messages(batch)
                try:
                    batch = await wait(workspace, batch.cursor, _BATCH, KEEP_ALIVE_S, closing)
                except UnavailableError:
                    return  # The client comes back with its id, and is told why if it lasts.

        first = await read(workspace, cursor_from(last_event_id or after), _BATCH)
        headers = {"x-accel-buffering": "no"}
        return StreamingResponse(messages(first), headers=headers, media_type="text/event-stream")


def _messages(batch: Batch) -> bytes:
    """A keep-alive has an id too, so that a client which began at `now` resumes from then."""
    parts = [f"id: {at}\ndata: ".encode() + to_json(event) + b"\n\n" for at, event in batch.events]
    return b"".join(parts) or f": keep-alive\nid: {batch.cursor}\n\n".encode()


def _closing(request: Request) -> asyncio.Event:
    return request.scope.get(CLOSING) or asyncio.Event()


async def _until_news(
    home: LocalHistory | None, after: int | str, limit_s: float, closing: asyncio.Event
) -> None:
    """Nothing tells a server of a fleet's new events, so it has to look."""
    async with asyncio.TaskGroup() as tasks:
        waits: list[asyncio.Task[object]] = [tasks.create_task(closing.wait(), name="closing")]
        if home:
            news = home.runtime.bus.receive(int(after), limit=0, wait_s=None)
            waits.append(tasks.create_task(news, name="news"))
        timeout_s = limit_s if home else min(limit_s, _POLL_S)
        await asyncio.wait(waits, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        for each in waits:
            each.cancel()
