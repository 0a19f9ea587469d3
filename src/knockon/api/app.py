"""The HTTP application."""

import asyncio
from typing import Annotated, Protocol

from fastapi import FastAPI, Response
from pydantic import BaseModel, Field
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from knockon.api.access import Role, needs
from knockon.api.calls import Body, add_call_routes
from knockon.api.checkpoints import add_checkpoint_routes
from knockon.api.disk import add_disk_routes
from knockon.api.history import add_history_routes
from knockon.api.hooks import add_hook_routes
from knockon.api.metrics import add_metrics_route
from knockon.api.missions import add_mission_routes
from knockon.api.page import add_page_routes
from knockon.api.parts import Parts
from knockon.api.plans import add_plan_routes
from knockon.api.replies import STOPPED, explain_errors, reply
from knockon.api.status import add_status_routes
from knockon.api.undo import add_undo_routes
from knockon.client.hook import MAX_PAYLOAD_BYTES
from knockon.client.wire import REVISION_HEADER
from knockon.threads import claim_interpreter


class Lifetime(Protocol):
    def hold(self, pid: int | None) -> int:
        """Keep running while `pid` does, or until stopped. Returns the daemon's own id."""

    def release(self, pid: int) -> bool:
        """Whether that makes the daemon stop."""

    def stop(self) -> None: ...


class Network(Protocol):
    url: str | None
    tokens: dict[Role, str]

    def open(self, app: ASGIApp) -> None:
        """Listen on TCP, unless that is so already."""


class FlushBody(Body):
    timeout_s: Annotated[float, Field(ge=0, le=3000)] = 30


class HoldBody(BaseModel):
    pid: int | None = None


def create_app(parts: Parts, lifetime: Lifetime, network: Network) -> FastAPI:
    runtime, exports = parts.runtime, parts.exports
    app = FastAPI(title="Knockon", version="1", openapi_url=None)
    explain_errors(app)
    app.add_middleware(_BodyLimit)
    app.add_middleware(_Farewell)
    app.add_middleware(_Revision)
    app.add_middleware(_Precedence)
    add_call_routes(app, parts)
    add_undo_routes(app, parts)
    add_checkpoint_routes(app, parts)
    add_disk_routes(app, parts)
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


class _Precedence:
    """An agent is waiting for these requests, so background work makes way for them."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and scope["path"].startswith(("/v1/actions", "/v1/hooks")):
            claim_interpreter()
        await self._app(scope, receive, send)


class _Revision:
    """Lets a client notice a daemon that was started before an upgrade."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def mark_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], REVISION_HEADER]
            await send(message)

        await self._app(scope, receive, mark_and_send)


class _Farewell:
    """Tells a client whose request is cut short by a shutdown what became of it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answering = False

        async def note_and_send(message: Message) -> None:
            nonlocal answering
            answering = True
            await send(message)

        try:
            await self._app(scope, receive, note_and_send)
        except asyncio.CancelledError:
            if not answering:
                await reply({"error": STOPPED}, 503)(scope, receive, send)
            raise


class _BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", ()))
        handler = self._app
        if b"transfer-encoding" in headers:
            handler = reply({"error": "Send the body with a Content-Length."}, 411)
        elif int(headers.get(b"content-length", 0)) > MAX_PAYLOAD_BYTES:
            handler = reply({"error": f"The body is over {MAX_PAYLOAD_BYTES >> 20} MB."}, 413)
        await handler(scope, receive, send)
