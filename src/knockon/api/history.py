"""The history routes, which are the same for one workspace and for a fleet."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal, TypeVar

from fastapi import FastAPI, Query, Request, Response

from knockon.adaptation.plans.views import plan_view
from knockon.api import history_filters, views
from knockon.api.access import needs, role_of
from knockon.api.history_streaming import add_event_routes
from knockon.api.local_history import LocalHistory
from knockon.api.openapi import answers, publish_shapes
from knockon.api.replies import reply
from knockon.errors import NotFoundError
from knockon.history import details, graph_formats
from knockon.history.index import query_selecting, stats
from knockon.history.index.query import Queries, identity
from knockon.history.reader import Reader
from knockon.history.views import Json, checkpoint_view
from knockon.threads import in_thread

T = TypeVar("T")

_DOT = "text/vnd.graphviz"
_MERMAID = "text/plain"


def add_history_routes(app: FastAPI, reader: Reader, home: LocalHistory | None = None) -> None:
    """`home` is the daemon's. Without it there are no diffs."""
    changes_in, diff = (home.changes_in, home.diff) if home else (None, None)

    async def read(work: Callable[[], T]) -> T:
        return await (home.read(work) if home else in_thread(work))

    async def look(work: Callable[[], T]) -> T:
        """For work that a daemon does on its loop, where no record can change meanwhile."""
        return work() if home else await in_thread(work)

    async def indexed(work: Callable[[], Json]) -> Response:
        if home:
            await home.catch_up()
        return await read(lambda: reply(work()))

    async def listed(
        ask: Callable[[Queries, query_selecting.Query], Json], query: query_selecting.Query
    ) -> Response:
        return await indexed(lambda: ask(Queries(reader, changes_in), query))

    @app.get("/v1/whoami", **needs("read"), **answers("Caller"))
    async def whoami(request: Request) -> Response:
        return reply({"role": role_of(request), "server": "sidecar" if home else "history"})

    @app.get("/v1/workspaces", **needs("read"), **answers("WorkspaceRow", paged=True))
    async def workspaces(
        after: str = "", limit: Annotated[int, Query(ge=1, le=1000)] = 200
    ) -> Response:
        return reply(await look(lambda: Queries(reader).workspaces(after, limit)))

    @app.get("/v1/actions", **needs("read"), **answers("ActionRow", paged=True))
    async def actions(asked: Annotated[history_filters.ActionFilters, Query()]) -> Response:
        """Pass `next` as `after` for the following page, until it is null."""
        query = asked.query()
        if home:
            await home.runtime.try_refresh()
            if home.is_plain(query):
                return reply(home.actions(query))
        return await listed(Queries.actions, query)

    @app.get("/v1/actions/{action}", **needs("read"), **answers("ActionRow"))
    async def action(action: str, workspace: str = "") -> Response:
        """One action and the findings that it is named for."""

        def tell() -> Json:
            source, name = reader.locate(action, workspace)
            catalog = reader.catalog(source.store)
            found = catalog.action(name)
            (row,) = Queries(reader, changes_in).action_rows(source, [found])
            return row | details.action_story(catalog, found, diff)

        return reply(await look(tell))

    @app.get("/v1/findings", **needs("read"), **answers("FindingRow", paged=True))
    async def findings(asked: Annotated[history_filters.FindingFilters, Query()]) -> Response:
        """Open findings; with `all` or a `state`, minor advice and closed ones too."""
        query = asked.query()
        if home and home.is_plain(query) and not query.session:
            return reply(home.findings(query))
        return await listed(Queries.findings, query)

    @app.get("/v1/findings/{finding:path}", **needs("read"), **answers("FindingRow"))
    async def finding(finding: str, workspace: str = "") -> Response:
        """One finding and its evidence, by its id or its subject."""

        def tell() -> Json:
            source, name = reader.locate(finding, workspace)
            catalog = reader.catalog(source.store)
            if home:
                found = views.find_finding(home.runtime, name)
            else:
                found = details.find_finding(catalog, name)
            return details.finding_story(catalog, found, diff) | identity(source, found.id)

        return reply(await look(tell))

    @app.get("/v1/attributions", **needs("read"), **answers("AttributionRow", paged=True))
    async def attributions(
        asked: Annotated[history_filters.AttributionFilters, Query()],
    ) -> Response:
        """One current row for each finding and cause; with `all=false`, of open findings only."""
        return await listed(Queries.attributions, asked.query())

    @app.get("/v1/graph", **needs("read"), **answers("Graph", _DOT, _MERMAID))
    async def graph(
        around: str = "",
        depth: Annotated[int, Query(ge=1, le=6)] = 2,
        format: Literal["json", "dot", "mermaid"] = "json",
        workspace: str = "",
    ) -> Response:
        """The causation graph around an action, a finding or `file:PATH`; else the latest one."""
        found = await look(lambda: graph_formats.graph(reader, around, depth, workspace))
        if format == "dot":
            return Response(graph_formats.to_dot(found), media_type=_DOT)
        if format == "mermaid":
            return Response(graph_formats.to_mermaid(found), media_type=_MERMAID)
        return reply(found)

    @app.get("/v1/stats", **needs("read"), **answers("Stats"))
    async def totals(asked: Annotated[history_filters.StatsFilters, Query()]) -> Response:
        """Totals by time, and the files, tools and agents behind the most regressions."""
        first, end = history_filters.period_from(asked.since, asked.until)
        bucket, workspace = asked.bucket, asked.workspace
        ask = partial(stats.stats, reader, bucket, workspace=workspace, since=first, until=end)
        return await indexed(ask)

    @app.get("/v1/plans", **needs("read"), **answers("Identified", paged=True))
    async def plans(asked: Annotated[history_filters.PlanFilters, Query()]) -> Response:
        query = asked.query()
        if home and home.is_plain(query):
            return reply(home.plans(query))
        return await listed(lambda queries, query: queries.plans(query, plan_view), query)

    @app.get("/v1/checkpoints", **needs("read"), **answers("Identified", paged=True))
    async def checkpoints(asked: Annotated[history_filters.CheckpointFilters, Query()]) -> Response:
        """Those that wait for an answer, or with `all` every one."""
        query = asked.query()
        if home:
            home.runtime.checkpoints.live()  # It closes those that have lapsed.
            if home.is_plain(query):
                return reply(home.checkpoints(query))
        return await listed(Queries.checkpoints, query)

    @app.get("/v1/checkpoints/{checkpoint}", **needs("read"), **answers("Identified"))
    async def checkpoint(checkpoint: str, workspace: str = "") -> Response:
        def tell() -> Json:
            source, name = reader.locate(checkpoint, workspace)
            found = reader.catalog(source.store).checkpoint(name)
            return checkpoint_view(found) | identity(source, found.id)

        return reply(await look(tell))

    add_event_routes(app, reader, home)
    publish_shapes(app)
    if not home:
        _add_plan_route(app, reader)


def _add_plan_route(app: FastAPI, reader: Reader) -> None:
    """The daemon has its own, which can wait for a change."""

    @app.get("/v1/plans/{plan}", **needs("read"), **answers("Identified"))
    async def show_plan(plan: str, workspace: str = "") -> Response:
        """One plan, or a store's `latest`."""

        def tell() -> Json:
            source, name = reader.locate(plan, workspace)
            catalog = reader.catalog(source.store)
            found = catalog.last_plan() if name == "latest" else catalog.plan(name)
            if found is None:
                raise NotFoundError(f"{source.workspace} has had no plan yet.")
            return plan_view(catalog, found) | identity(source, found.id)

        return reply(await in_thread(tell))
