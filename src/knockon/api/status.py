"""Routes that read how the workspace stands."""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, TypeVar

from fastapi import FastAPI, Query, Response

from knockon.api import views
from knockon.api.access import needs
from knockon.api.parts import Parts
from knockon.api.replies import reply
from knockon.api.views import accuracy, calibration
from knockon.runtime.checking.lane import idle_limits
from knockon.schemas.events import plain
from knockon.schemas.missions import Mission
from knockon.schemas.plans import Adaptation, Plan
from knockon.schemas.records import Action, Checkpoint, Finding, number

R = TypeVar("R", Action, Adaptation, Checkpoint, Finding, Mission, Plan)
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[int, Query(ge=0, lt=2**62)]


def add_status_routes(app: FastAPI, parts: Parts, url: Callable[[], str | None]) -> None:
    """`url` gives the address at which the daemon listens on TCP, if it does."""
    runtime = parts.runtime
    state, catalog = runtime.state, runtime.state.catalog

    @app.get("/healthz", **needs("read"))
    async def healthz() -> Response:
        return reply({"ok": not runtime.refresher.fault})

    @app.get("/openapi.json", **needs("read"))
    async def openapi() -> Response:
        return reply(app.openapi())

    @app.get("/v1/status", **needs("read"))
    async def status() -> Response:
        await runtime.refresher.try_refresh()
        tracker, confinement = runtime.recorder.tracker, runtime.project.confinement
        unprotected, outage = tracker.unprotected(), runtime.recorder.outage.last
        return reply(
            {
                "running": True,
                "pid": os.getpid(),
                "workspace": str(state.workspace),
                "mode": state.config.mode,
                "state": str(state.folder),
                "store": state.log.uuid,
                "name": state.source.workspace,
                "http": url(),
                "exports": parts.exports.states(),
                "confinement": confinement.level(state.config.confinement),
                "confinement_note": confinement.summary(state.config.confinement),
                "watcher": tracker.watcher_status(),
                "fault": runtime.refresher.fault,
                "warnings": list(idle_limits(state.catalog, runtime.scheduler.lanes)),
                "disk": parts.collector.summary() | {"outage": outage.text if outage else ""},
                "snapshot": runtime.recorder.head,
                "files": sum(entry.kind in ("file", "link") for entry in tracker.tree.values()),
                "actions": catalog.count("action"),
                "findings": len(runtime.findings.open()),
                "signals": len(runtime.findings.signals.open),
                "checkpoints": sum(c.state == "waiting" for c in runtime.checkpoints.live()),
                "calibration": calibration(runtime),
                "predictions": accuracy(runtime),
                "observers": views.observers_view(runtime),
                "unprotected": [plain(each) for each in unprotected],
            }
        )

    @app.get("/v1/observers", **needs("read"))
    async def observers() -> Response:
        return reply({"items": views.observers_view(runtime), "next": None})

    @app.get("/v1/signals", **needs("read"))
    async def signals() -> Response:
        """The open findings, one signal to a cause; then the latest large misses."""
        standing = runtime.findings.signals
        items = [plain(signal) for signal in (*standing.open.values(), *standing.misses)]
        return reply({"items": items, "next": None, "seq": state.log.last_seq})

    @app.get("/v1/baseline", **needs("read"))
    async def baseline() -> Response:
        """What was already wrong."""
        items = [views.finding_view(finding) for finding in views.baseline_findings(runtime)]
        return reply({"items": items, "next": None})

    @app.get("/v1/report", **needs("read"))
    async def report(session: str | None = None) -> Response:
        await runtime.refresher.try_refresh()
        return reply(
            views.report(
                runtime, parts.plans.current, catalog.session(session) if session else None
            )
        )


def page(records: Iterator[R], limit: int, view: Callable[[R], views.Json]) -> Response:
    found = list(islice(records, limit + 1))
    following = number(found[limit - 1].id) if len(found) > limit else None
    return reply({"items": [view(record) for record in found[:limit]], "next": following})
