"""The routes that read the history, of one workspace or of a fleet: lists, and the log itself."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Literal, TypeVar

import fastapi
from fastapi import FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from knockon.adaptation.plans.views import plan_view
from knockon.api import views
from knockon.api.access import needs, role_of
from knockon.api.local_history import LocalHistory
from knockon.api.openapi import gives, publish_answers
from knockon.api.replies import STOPPED, Limit, Wait, reply
from knockon.client import answers
from knockon.client.answers import Identified
from knockon.errors import NotFoundError, UnavailableError
from knockon.history import details, graph_formats
from knockon.history.feed import Batch, read_feed
from knockon.history.index import stats
from knockon.history.index.build import Bucket
from knockon.history.index.query import Queries, Query, identity
from knockon.history.reader import Reader
from knockon.history.views import Json, checkpoint_view
from knockon.schemas.events import to_json
from knockon.schemas.observations import Severity
from knockon.schemas.records import FindingState, Verdict
from knockon.threads import in_thread

T = TypeVar("T")

_DOT = "text/vnd.graphviz"
_MERMAID = "text/plain"

Workspace = Annotated[str, Field(description="A workspace's name, or a store's id")]
After = Annotated[str, Field(description="The last page's `next`")]
Time = Annotated[str, Field(description="ISO 8601; UTC unless it has an offset")]

_NUMBER: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=0, lt=2**62)])
_CURSOR = re.compile(r"now|.+:[acfp][0-9]{1,15}|[0-9]+(-[0-9]+)+")

CLOSING = "closing"
"""The key, in a request's scope, of an `asyncio.Event` that its server sets as it shuts down."""
_POLL_S = 0.5
_BATCH = 200


def add_history_routes(
    app: FastAPI, reader: Reader, local: LocalHistory | None = None, *, keep_alive_s: float = 15
) -> None:
    """Only a daemon has a `local` history. Without it there are no diffs."""
    changes_in, diff = (local.changes_in, local.diff) if local else (None, None)

    async def read(work: Callable[[], T]) -> T:
        return await (local.read(work) if local else in_thread(work))

    async def read_on_loop(work: Callable[[], T]) -> T:
        """A daemon does this on its loop, where no record can change meanwhile."""
        return work() if local else await in_thread(work)

    async def indexed(work: Callable[[], Json]) -> Response:
        if local:
            await local.catch_up()
        return await read(lambda: reply(work()))

    async def listed(ask: Callable[[Queries, Query], Json], query: Query) -> Response:
        return await indexed(lambda: ask(Queries(reader, changes_in), query))

    @app.get("/v1/whoami", **needs("read"), **gives(answers.Caller))
    async def whoami(request: Request) -> Response:
        return reply({"role": role_of(request), "server": "sidecar" if local else "history"})

    @app.get("/v1/workspaces", **needs("read"), **gives(answers.WorkspaceRow, paged=True))
    async def workspaces(after: str = "", limit: Limit = 200) -> Response:
        return reply(await read_on_loop(lambda: Queries(reader).workspaces(after, limit)))

    @app.get("/v1/actions", **needs("read"), **gives(answers.ActionRow, paged=True))
    async def actions(asked: Annotated[ActionFilters, fastapi.Query()]) -> Response:
        """Pass `next` as `after` for the following page, until it is null."""
        query = asked.query()
        if local:
            await local.runtime.refresher.try_refresh()
            if local.is_plain(query):
                return reply(local.actions(query))
        return await listed(Queries.actions, query)

    @app.get("/v1/actions/{action}", **needs("read"), **gives(answers.ActionDetails))
    async def action(action: str, workspace: str = "") -> Response:
        """One action and the findings that it is named for."""

        def describe() -> Json:
            source, name = reader.locate(action, workspace)
            catalog = reader.catalog(source.store)
            found = catalog.action(name)
            (row,) = Queries(reader, changes_in).action_rows(source, [found])
            return row | details.action_details(catalog, found, diff)

        return reply(await read_on_loop(describe))

    @app.get("/v1/findings", **needs("read"), **gives(answers.FindingRow, paged=True))
    async def findings(asked: Annotated[FindingFilters, fastapi.Query()]) -> Response:
        """Open findings; with `all` or a `state`, minor advice and closed ones too."""
        query = asked.query()
        if local and local.is_plain(query) and not query.session:
            return reply(local.findings(query))
        return await listed(Queries.findings, query)

    @app.get(
        "/v1/findings/{finding:path}", **needs("read"), **gives(answers.FindingDetails, Identified)
    )
    async def finding(finding: str, workspace: str = "") -> Response:
        """One finding and its evidence, by its id or its subject."""

        def describe() -> Json:
            source, name = reader.locate(finding, workspace)
            catalog = reader.catalog(source.store)
            if local:
                found = views.find_finding(local.runtime, name)
            else:
                found = details.find_finding(catalog, name)
            view = details.finding_details(catalog, found, diff, local.hunk_diff if local else None)
            return {**view, **identity(source, found.id)}

        return reply(await read_on_loop(describe))

    @app.get("/v1/attributions", **needs("read"), **gives(answers.AttributionRow, paged=True))
    async def attributions(asked: Annotated[AttributionFilters, fastapi.Query()]) -> Response:
        """One current row for each finding and cause; with `all=false`, of open findings only."""
        return await listed(Queries.attributions, asked.query())

    @app.get("/v1/graph", **needs("read"), **gives(answers.Graph, texts=(_DOT, _MERMAID)))
    async def graph(
        around: str = "",
        depth: Annotated[int, fastapi.Query(ge=1, le=6)] = 2,
        format: Literal["json", "dot", "mermaid"] = "json",
        workspace: str = "",
    ) -> Response:
        """The causation graph around an action, a finding or `file:PATH`; else the latest one."""
        found = await read_on_loop(lambda: graph_formats.graph(reader, around, depth, workspace))
        if format == "dot":
            return Response(graph_formats.to_dot(found), media_type=_DOT)
        if format == "mermaid":
            return Response(graph_formats.to_mermaid(found), media_type=_MERMAID)
        return reply(found)

    @app.get("/v1/stats", **needs("read"), **gives(answers.Stats))
    async def totals(asked: Annotated[StatsFilters, fastapi.Query()]) -> Response:
        """Totals by time, and the files, tools and agents behind the most regressions."""
        first, end = period_from(asked.since, asked.until)
        ask = partial(stats.stats, reader, asked.bucket, workspace=asked.workspace)
        return await indexed(lambda: ask(since=first, until=end))

    @app.get("/v1/plans", **needs("read"), **gives(answers.Plan, Identified, paged=True))
    async def plans(asked: Annotated[PlanFilters, fastapi.Query()]) -> Response:
        query = asked.query()
        if local and local.is_plain(query):
            return reply(local.plans(query))
        return await listed(partial(Queries.plans, plan_view=plan_view), query)

    @app.get(
        "/v1/checkpoints",
        **needs("read"),
        **gives(answers.Checkpoint, Identified, paged=True),
    )
    async def checkpoints(asked: Annotated[CheckpointFilters, fastapi.Query()]) -> Response:
        """Those that wait for an answer, or with `all` every one."""
        query = asked.query()
        if local:
            local.runtime.checkpoints.live()  # It closes those that have lapsed.
            if local.is_plain(query):
                return reply(local.checkpoints(query))
        return await listed(Queries.checkpoints, query)

    @app.get(
        "/v1/checkpoints/{checkpoint}",
        **needs("read"),
        **gives(answers.Checkpoint, Identified),
    )
    async def checkpoint(checkpoint: str, workspace: str = "") -> Response:
        def describe() -> Json:
            source, name = reader.locate(checkpoint, workspace)
            found = reader.catalog(source.store).checkpoint(name)
            return {**checkpoint_view(found), **identity(source, found.id)}

        return reply(await read_on_loop(describe))

    _add_event_routes(app, reader, local, keep_alive_s)
    publish_answers(app)
    if not local:
        _add_plan_route(app, reader)


def _add_plan_route(app: FastAPI, reader: Reader) -> None:
    """The daemon has its own, which can wait for a change."""

    @app.get("/v1/plans/{plan}", **needs("read"), **gives(answers.Plan, Identified))
    async def show_plan(plan: str, workspace: str = "") -> Response:
        """One plan, or a store's `latest`."""

        def describe() -> Json:
            source, name = reader.locate(plan, workspace)
            catalog = reader.catalog(source.store)
            found = catalog.last_plan() if name == "latest" else catalog.plan(name)
            if found is None:
                raise NotFoundError(f"{source.workspace} has had no plan yet.")
            return {**plan_view(catalog, found), **identity(source, found.id)}

        return reply(await in_thread(describe))


def cursor_from(text: str) -> int | str:
    try:
        return _NUMBER.validate_python(text)
    except ValidationError:
        if len(text) < 1000 and _CURSOR.fullmatch(text):
            return text
    raise HTTPException(
        422,
        f"Bad request. query.after: {text[:200]!r} is not a cursor. "
        "Pass the last page's `next`, or leave it out to start.",
    )


def period_from(since: str, until: str) -> tuple[float | None, float | None]:
    first, end = _time_from("since", since), _time_from("until", until)
    if first is not None and end is not None and first > end:
        raise HTTPException(422, "Bad request. `since` is after `until`. Swap them.")
    return first, end


def _time_from(name: str, text: str) -> float | None:
    if not text:
        return None
    try:
        # An offset's plus sign arrives as a space unless it was escaped.
        time = datetime.fromisoformat(re.sub(r"(:[0-9.]+) (\d\d:?\d\d)$", r"\1+\2", text[:100]))
    except ValueError:
        raise HTTPException(
            422,
            f"Bad request. query.{name}: {text[:200]!r} is not a time. "
            "Write it in ISO 8601, such as 2026-03-01 or 2026-03-01T14:30:00Z.",
        ) from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


class Filters(BaseModel):
    """The query parameters that every list takes."""

    workspace: Workspace = ""
    since: Time = ""
    until: Time = ""
    order: Literal["oldest", "newest"] = "oldest"
    after: After = "0"
    limit: Limit = 200

    def query(self) -> Query:
        fields = self.model_dump(exclude={"since", "until", "order", "after"}, exclude_none=True)
        since, until = period_from(self.since, self.until)
        after = cursor_from(self.after)
        newest = self.order == "newest"
        return Query(**fields, since=since, until=until, after=after, newest_first=newest)


class PlanFilters(Filters):
    """The query parameters of the list of plans."""

    limit: Limit = 50


class CheckpointFilters(Filters):
    """The query parameters of the list of checkpoints."""

    all: bool = False


class ActionFilters(Filters):
    """The query parameters of the list of actions."""

    session: Annotated[str, Field(description="With the sessions under it")] = ""
    path: Annotated[str, Field(description="A file or a folder", max_length=4096)] = ""


class FindingFilters(ActionFilters):
    """The query parameters of the list of findings."""

    observer: Annotated[str, Field(max_length=4096)] = ""
    severity: Severity | None = None
    verdict: Verdict | None = None
    state: FindingState | None = None
    all: bool = False


class AttributionFilters(FindingFilters):
    """The query parameters of the attributions. Ignoring an unknown one would mislead."""

    model_config = ConfigDict(extra="forbid")

    all: bool = True


class StatsFilters(BaseModel):
    """The query parameters of the totals."""

    model_config = ConfigDict(extra="forbid")

    bucket: Bucket = "day"
    since: Time = ""
    until: Time = ""
    workspace: Workspace = ""


def _add_event_routes(
    app: FastAPI, reader: Reader, local: LocalHistory | None, keep_alive_s: float
) -> None:
    async def read(workspace: str, after: int | str, limit: int) -> Batch:
        work = partial(read_feed, reader, workspace, after, limit)
        return await (local.read(work) if local else in_thread(work))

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
                await _until_news(local, after, left_s, closing)
            after = batch.cursor

    @app.get("/v1/events", **needs("read"), **gives(answers.EventRow, paged=True))
    async def events(
        request: Request,
        workspace: str = "",
        after: str = "0",
        limit: Limit = 200,
        wait_s: Wait = 0,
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
        **gives(texts=("text/event-stream",)),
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
                    batch = await wait(workspace, batch.cursor, _BATCH, keep_alive_s, closing)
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
    local: LocalHistory | None, after: int | str, limit_s: float, closing: asyncio.Event
) -> None:
    """Nothing tells a server of a fleet's new events, so it has to look."""
    async with asyncio.TaskGroup() as tasks:
        waits: list[asyncio.Task[object]] = [tasks.create_task(closing.wait(), name="closing")]
        if local:
            news = local.runtime.state.bus.receive(int(after), limit=0, wait_s=None)
            waits.append(tasks.create_task(news, name="news"))
        timeout_s = limit_s if local else min(limit_s, _POLL_S)
        await asyncio.wait(waits, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        for each in waits:
            each.cancel()
