"""The history server: one API for a whole fleet. On FoundationDB it keeps nothing of its own."""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fastapi import FastAPI, Response

from knockon.api.access import needs
from knockon.api.history import add_history_routes
from knockon.api.incidents import add_incident_routes
from knockon.api.metrics import add_fleet_metrics_route
from knockon.api.page import add_page_routes
from knockon.api.replies import explain_errors, reply
from knockon.api.tcp import Guarded, load_tokens
from knockon.client.state_folder import state_home
from knockon.daemon.listeners import Server, listen
from knockon.daemon.logs import start_logging
from knockon.history.fleet.copying import Follower
from knockon.history.fleet.fleet import Fleet
from knockon.history.fleet.sources import fleet_file, open_fleet
from knockon.history.reader import Reader
from knockon.store.redact import Redactor
from knockon.threads import in_thread

_LOOK_S = 0.5
_GRACE_S = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Listening:
    """Where a history server listens, and what it reads."""

    url: str
    database: str
    tokens: str
    """The folder of those that no variable sets."""


def create_history_app(fleet: Fleet, repository: Path | None = None) -> FastAPI:
    app = FastAPI(title="Knockon history", version="1", openapi_url=None)
    explain_errors(app)
    reader = Reader(fleet)
    add_history_routes(app, reader)
    add_incident_routes(app, fleet, reader, repository)
    add_fleet_metrics_route(app, fleet)
    add_page_routes(app)

    @app.get("/healthz", **needs("read"))
    async def healthz() -> Response:
        """503 while the database does not answer."""
        await in_thread(fleet.check_format)
        return reply({"ok": True})

    @app.get("/openapi.json", **needs("read"))
    async def openapi() -> Response:
        return reply(app.openapi())

    return app


def serve_history(
    *,
    cluster_file: str | None,
    address: str,
    hosts: Sequence[str],
    repository: Path | None,
    on_ready: Callable[[Listening], None],
) -> None:
    """Run until a signal says to stop."""
    listener, url = listen(address)
    with listener, contextlib.ExitStack() as closing:
        fleet = open_fleet(cluster_file)
        closing.callback(fleet.driver.close)
        folder = state_home() / "server"
        tokens = load_tokens(folder, os.environ)
        secrets = {f"{role}_token": each for role, each in tokens.items()}
        start_logging(None, Redactor({**os.environ, **secrets}))
        server = Server(Guarded(create_history_app(fleet, repository), tokens, hosts))
        follower = None if cluster_file else Follower(state_home(), fleet)
        where = Listening(url=url, database=cluster_file or str(fleet_file()), tokens=str(folder))
        asyncio.run(_run(server, listener, fleet, follower, lambda: on_ready(where)))


async def _run(
    server: Server,
    listener: socket.socket,
    fleet: Fleet,
    follower: Follower | None,
    on_ready: Callable[[], None],
) -> None:
    def stop() -> None:
        server.stop()
        if follower is None:  # A request that waits for a cluster which is away then gets its 503.
            asyncio.get_running_loop().call_later(_GRACE_S, fleet.driver.close)

    for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signum, stop)
    on_ready()
    async with asyncio.TaskGroup() as tasks:
        following = tasks.create_task(_follow(follower), name="follow") if follower else None
        await server.serve([listener])
        if following:
            following.cancel()
    fleet.driver.close()  # Frees the threads that still wait for a cluster which is away.


async def _follow(follower: Follower) -> None:
    while True:
        if not await in_thread(follower.copy_batches):
            await asyncio.sleep(_LOOK_S)
