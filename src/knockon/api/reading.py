"""Routes that read the history."""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, TypeVar

from fastapi import FastAPI, Query, Response

from knockon.api import stories, views
from knockon.api.access import needs
from knockon.api.replies import reply
from knockon.causation.graph import neighbourhood
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import plain
from knockon.schemas.missions import Mission
from knockon.schemas.plans import Adaptation, Plan
from knockon.schemas.records import Action, Checkpoint, Finding, number

R = TypeVar("R", Action, Adaptation, Checkpoint, Finding, Mission, Plan)
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[int, Query(ge=0, lt=2**62)]


def add_reading_routes(app: FastAPI, runtime: Runtime, outlets: Callable[[], views.Json]) -> None:
    state, catalog = runtime.state, runtime.state.catalog

    @app.get("/healthz", **needs("read"))
    async def healthz() -> Response:
        return reply({"ok": not runtime.fault})

    @app.get("/openapi.json", **needs("read"))
    async def openapi() -> Response:
        return reply(app.openapi())

    @app.get("/v1/status", **needs("read"))
    async def status() -> Response:
        await runtime.try_refresh()
        tracker = runtime.recorder.tracker
        unprotected = tracker.unprotected()
        return reply(
            {
                "running": True,
                "pid": os.getpid(),
                "workspace": str(state.workspace),
                "mode": state.config.mode,
                "state": str(state.folder),
                "store": state.log.uuid,
                "name": state.source.workspace,
                **outlets(),
                "watcher": tracker.watcher_status(),
                "fault": runtime.fault,
                "snapshot": runtime.recorder.head,
                "files": sum(entry.kind in ("file", "link") for entry in tracker.tree.values()),
                "actions": runtime.recorder.action_count,
                "findings": len(runtime.findings.open()),
                "signals": len(runtime.findings.signals.open),
                "checkpoints": sum(c.state == "waiting" for c in runtime.checkpoints.live()),
                "calibration": stories.calibration(runtime),
                "predictions": stories.accuracy(runtime),
                "observers": views.observers_view(runtime),
                "unprotected": [plain(each) for each in unprotected],
            }
        )

    @app.get("/v1/observers", **needs("read"))
    async def observers() -> Response:
        return reply({"items": views.observers_view(runtime), "next": None})

    @app.get("/v1/actions", **needs("read"))
    async def actions(
        session: str | None = None, after: Cursor = 0, limit: Limit = 200
    ) -> Response:
        """Oldest first. Pass `next` as `after` for the following page."""
        await runtime.try_refresh()
        records = (
            runtime.sessions.actions(catalog.session(session), after=after)
            if session
            else catalog.actions(after=after)
        )
        return page(records, limit, lambda action: views.action_view(runtime, action))

    @app.get("/v1/actions/{action}", **needs("read"))
    async def action(action: str) -> Response:
        return reply(stories.action_story(runtime, catalog.action(action)))

    @app.get("/v1/findings", **needs("read"))
    async def findings(all: bool = False, after: Cursor = 0, limit: Limit = 200) -> Response:
        """Open findings, oldest first; with `all`, minor advice and closed ones too."""
        live = runtime.findings.live.values()
        opened = (f for f in live if f.state == "open" and not _is_minor(f))
        records = (
            catalog.findings(after=after) if all else (f for f in opened if number(f.id) > after)
        )
        return page(records, limit, views.finding_view)

    @app.get("/v1/signals", **needs("read"))
    async def signals() -> Response:
        """The open findings, one signal to a cause; then the latest large misses."""
        standing = runtime.findings.signals
        items = [plain(signal) for signal in (*standing.open.values(), *standing.misses)]
        return reply({"items": items, "next": None})

    @app.get("/v1/baseline", **needs("read"))
    async def baseline() -> Response:
        """What was already wrong."""
        items = [views.finding_view(finding) for finding in views.baseline_findings(runtime)]
        return reply({"items": items, "next": None})

    @app.get("/v1/findings/{finding:path}", **needs("read"))
    async def finding(finding: str) -> Response:
        """One finding and its evidence, by its id or its subject."""
        return reply(stories.finding_story(runtime, views.find_finding(runtime, finding)))

    @app.get("/v1/graph", **needs("read"))
    async def graph(around: str = "", depth: Annotated[int, Query(ge=1, le=6)] = 2) -> Response:
        """The causation graph around an action, a finding or `file:PATH`; else the latest one."""
        findings, actions = runtime.findings.count, runtime.recorder.action_count
        if not (around or actions):
            return reply({"nodes": [], "edges": []})
        around = around or (f"f{findings}" if findings else f"a{actions}")
        if not around.startswith("file:"):
            (catalog.action if around.startswith("a") else catalog.finding)(around)
        found = neighbourhood(catalog, around, depth=depth)
        edges = found.edges(keys=True)
        return reply(
            {
                "nodes": [{"id": node, **fields} for node, fields in found.nodes(data=True)],
                "edges": [{"source": s, "target": t, "kind": kind} for s, t, kind in edges],
            }
        )

    @app.get("/v1/report", **needs("read"))
    async def report(session: str | None = None) -> Response:
        await runtime.try_refresh()
        return reply(stories.report(runtime, catalog.session(session) if session else None))

    @app.get("/v1/events", **needs("read"))
    async def events(
        after: Cursor = 0, limit: Limit = 200, wait_s: Annotated[float, Query(ge=0, le=60)] = 0
    ) -> Response:
        """The log past the sequence number `after`, waiting up to `wait_s` for there to be any."""
        batch = await runtime.bus.receive(after, limit=limit, wait_s=wait_s)
        items = [
            {"seq": e.seq, "time": views.timestamp(e.time), "type": e.type, "data": plain(e.data)}
            for e in batch
        ]
        return reply({"items": items, "next": batch[-1].seq if batch else after})


def _is_minor(finding: Finding) -> bool:
    return finding.advice and finding.sighting.severity == "low"


def page(records: Iterator[R], limit: int, view: Callable[[R], views.Json]) -> Response:
    found = list(islice(records, limit + 1))
    following = number(found[limit - 1].id) if len(found) > limit else None
    return reply({"items": [view(record) for record in found[:limit]], "next": following})
