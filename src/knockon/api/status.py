"""Routes that read the state of the daemon and its workspace."""

import os
from collections.abc import Callable

from fastapi import FastAPI, Response

from knockon.api import views
from knockon.api.access import needs
from knockon.api.openapi import gives
from knockon.api.parts import Parts
from knockon.api.replies import reply
from knockon.client import answers
from knockon.history.views import finding_view
from knockon.runtime.checking.lane import idle_limits
from knockon.schemas.events import plain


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
        tracker = runtime.recorder.tracker
        confinement = runtime.project.confinement
        outage = runtime.recorder.outage.last
        view = {
            "running": True,
            "pid": os.getpid(),
            "workspace": str(state.workspace),
            "worktrees": list(map(str, parts.worktrees.watched())),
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
            "calibration": views.calibration(runtime),
            "predictions": views.accuracy(runtime),
            "observers": views.observers_view(runtime),
            "unprotected": [plain(each) for each in tracker.unprotected()],
        }
        return reply(view)

    @app.get("/v1/observers", **needs("read"), **gives(answers.Observer, paged=True))
    async def observers() -> Response:
        return reply({"items": views.observers_view(runtime), "next": None})

    @app.get("/v1/signals", **needs("read"))
    async def signals() -> Response:
        """The open findings, one signal to a cause; then the latest large misses."""
        current = runtime.findings.signals
        items = [plain(signal) for signal in (*current.open.values(), *current.misses)]
        return reply({"items": items, "next": None, "seq": state.log.last_seq})

    @app.get("/v1/baseline", **needs("read"), **gives(answers.Finding, paged=True))
    async def baseline() -> Response:
        """What was already wrong."""
        items = [finding_view(finding) for finding in views.baseline_findings(runtime)]
        return reply({"items": items, "next": None})

    @app.get("/v1/outcome", **needs("read"))
    async def outcome(session: str | None = None) -> Response:
        """Whether a session's work, or else the tree as it is, is verified. Nothing is awaited."""
        await runtime.refresher.try_refresh()
        named = catalog.session(session) if session else None
        return reply(views.outcome_view(await runtime.sessions.assess(named)))

    @app.get("/v1/report", **needs("read"))
    async def report(session: str | None = None) -> Response:
        await runtime.refresher.try_refresh()
        named = catalog.session(session) if session else None
        own = await views.report(runtime, parts.plans.current, named)
        guests = await parts.visits.reopened(catalog.session(own["session"]["id"]))
        others = [await views.report(g.tree.runtime, g.tree.plan, g.session) for g in guests]
        return reply(own | {"worktrees": others})
