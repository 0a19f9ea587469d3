"""The daemon's HTTP application: every route, and those that control the daemon itself."""

import asyncio
from dataclasses import asdict
from typing import Annotated, Any, Protocol

from fastapi import FastAPI, Response
from pydantic import BaseModel, Field
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from knockon.api.access import needs
from knockon.api.calls import Body, add_call_routes
from knockon.api.checkpoints import add_checkpoint_routes
from knockon.api.history import add_history_routes
from knockon.api.hooks import add_hook_routes
from knockon.api.metrics import add_metrics_route
from knockon.api.missions import add_mission_routes
from knockon.api.page import add_page_routes
from knockon.api.parts import Parts
from knockon.api.plans import add_plan_routes
from knockon.api.replies import STOPPED, explain_errors, refuse_body, reply
from knockon.api.status import add_status_routes
from knockon.api.undo import add_undo_routes
from knockon.api.worktrees import add_worktree_routes
from knockon.client.answers import Role
from knockon.client.hook import MAX_PAYLOAD_BYTES
from knockon.client.wire import REVISION_HEADER
from knockon.processes.lifetime import Lifetime
from knockon.schemas.losses import MAX_KEEP_DAYS
from knockon.threads import claim_interpreter


class Network(Protocol):
    """The daemon's listener on TCP."""

    url: str | None
    tokens: dict[Role, str]

    def open(self, app: ASGIApp) -> None:
        """Listen on TCP, unless that is so already."""


class FlushBody(Body):
    """How long to wait for the exports."""

    timeout_s: Annotated[float, Field(ge=0, le=3000)] = 30


class GcBody(Body):
    """What to free. `keep_days` stands in for the setting, this once."""

    dry_run: bool = False
    keep_days: Annotated[float, Field(ge=0, le=MAX_KEEP_DAYS)] | None = None


class HoldBody(BaseModel):
    """The process that needs the daemon, if it is not to stay until it is stopped."""

    pid: int | None = None


def create_app(parts: Parts, lifetime: Lifetime, network: Network) -> FastAPI:
    runtime, exports = parts.runtime, parts.exports
    off: Any = {"tracing": False, "metrics": False, "logs": False}  # Checking costs each request.
    app = FastAPI(title="Knockon", version="1", openapi_url=None, telemetry=off)
    explain_errors(app)
    app.add_middleware(_EveryRequest)
    add_call_routes(app, parts)
    add_undo_routes(app, parts)
    add_worktree_routes(app, parts, lifetime, lambda: network.url)
    add_checkpoint_routes(app, parts)
    add_hook_routes(app, parts)
    add_history_routes(app, parts.history.reader, parts.history)
    add_metrics_route(app, runtime, exports)
    add_mission_routes(app, parts)
    add_page_routes(app)
    add_plan_routes(app, parts)
    add_status_routes(app, parts, lambda: network.url)

    @app.post("/v1/listener", **needs("operator"))
    async def open_listener() -> Response:
        """Listen on TCP, by default on a free loopback port. The answer has every role's token."""
        network.open(app)
        return reply({"url": network.url, "tokens": network.tokens})

    @app.post("/v1/exports/flush", **needs("agent"))
    async def flush_exports(body: FlushBody) -> Response:
        """Wait until the log so far has gone out."""
        await runtime.refresher.try_refresh()
        await runtime.authorship.catch_up()
        flushed = await exports.flush(body.timeout_s)
        return reply({"flushed": flushed, "exports": exports.states()})

    @app.post("/v1/gc", **needs("operator"))
    async def gc(body: GcBody) -> Response:
        """Remove leftovers, and content past the retention or the quota. No event is removed."""
        done = await parts.collector.collect(
            runtime.recorder, dry_run=body.dry_run, keep_days=body.keep_days
        )
        answer = asdict(done)
        del answer["loss"]
        return reply(answer | {"pruned": done.loss.text if done.loss and not done.dry_run else ""})

    @app.post("/v1/holds", **needs("agent"))
    async def hold(body: HoldBody) -> Response:
        """Keep the daemon up while the process `pid` lives; with none, until it is stopped."""
        pid = lifetime.hold(body.pid)
        if body.pid is None:
            runtime.scheduler.activate()
        return reply({"pid": pid})

    @app.post("/v1/holds/release", **needs("agent"))
    async def release(body: HoldBody) -> Response:
        return reply({"stopping": lifetime.release(body.pid or 0)})

    @app.post("/v1/stop", **needs("operator"))
    async def stop() -> Response:
        lifetime.stop()
        return reply({"stopping": True})

    return app


class _EveryRequest:
    """The middleware round all of a daemon's routes."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and scope["path"].startswith(("/v1/actions", "/v1/hooks")):
            claim_interpreter()  # An agent is waiting, so background work makes way.
        answering = False

        async def mark_and_send(message: Message) -> None:
            nonlocal answering
            answering = True
            if message["type"] == "http.response.start":
                # By it, a client notices a daemon that was started before an upgrade.
                message["headers"] = [*message["headers"], REVISION_HEADER]
            await send(message)

        headers = Headers(raw=list(scope.get("headers", ())))
        handler = refuse_body(headers, MAX_PAYLOAD_BYTES) or self._app
        try:
            await handler(scope, receive, mark_and_send)
        except asyncio.CancelledError:
            if not answering:  # A shutdown has cut the request short.
                await reply({"error": STOPPED}, 503)(scope, receive, mark_and_send)
            raise
