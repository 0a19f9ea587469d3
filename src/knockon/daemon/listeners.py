"""HTTP servers, on sockets that are opened here so that a failure to bind is ours to explain."""

import asyncio
import contextlib
import gc
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from knockon.api.access import ROLES
from knockon.api.history import CLOSING
from knockon.api.tcp import Guarded, load_tokens
from knockon.client.answers import Role
from knockon.client.state_folder import PAGE_OPENER
from knockon.client.wire import address as unix_address
from knockon.confinement.mark import is_from_check
from knockon.errors import KnockonError
from knockon.runtime.state import State
from knockon.schemas.settings.features import split_address

_OPENER_LIFE_S = 120


class _Protocol(HttpToolsProtocol):
    """HTTP that hangs up on a check, whose code an agent may have written, before it can ask."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        connection = transport.get_extra_info("socket")
        if connection.family == socket.AF_UNIX and is_from_check(connection):
            transport.abort()


class Server(uvicorn.Server):
    """A uvicorn server that leaves signals to the daemon, and warns streams of its end."""

    def __init__(self, app: ASGIApp) -> None:
        self._closing = asyncio.Event()

        async def forewarned(scope: Scope, receive: Receive, send: Send) -> None:
            scope[CLOSING] = self._closing
            await app(scope, receive, send)

        config = uvicorn.Config(
            forewarned,
            http=_Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)

    def stop(self) -> None:
        self.should_exit = True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # Or else every few large pages would wait while the collector went over all our modules.
        if not gc.get_freeze_count():  # Only once, or a worktree's parts would never be freed.
            gc.freeze()
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Streams are told first, so that they end instead of being cut off."""
        self._closing.set()
        await super().shutdown(sockets)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are ours to handle: uvicorn would raise them again before we had closed."""
        yield


def listen(address: str) -> tuple[socket.socket, str]:
    """A listening TCP socket, and its URL."""
    try:
        host, port = split_address(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise KnockonError(
            f"Cannot listen on {address}: {cause}. Choose another address."
        ) from error
    shown = f"[{host}]" if ":" in host else host
    return listener, f"http://{shown}:{listener.getsockname()[1]}"


@contextlib.contextmanager
def role_sockets(folder: Path) -> Iterator[list[socket.socket]]:
    """A listening Unix socket for each role. Leaving removes their files."""
    with contextlib.ExitStack() as stack:
        sockets = []
        for role in ROLES:
            file = folder / f"{role}.sock"
            file.unlink(missing_ok=True)
            path, descriptor = unix_address(str(folder), role)
            if descriptor is not None:
                stack.callback(os.close, descriptor)
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            try:
                listener.bind(path)
            except OSError as error:
                raise KnockonError(
                    f"Cannot listen on {file}: {error}. Set KNOCKON_HOME to a short, local path."
                ) from error
            stack.callback(file.unlink, missing_ok=True)
            file.chmod(0o600)
            listener.listen(1024)
            sockets.append(listener)
        yield sockets


class Network:
    """The daemon's TCP listener, opened at its start or when somebody asks for the page."""

    def __init__(self, state: State, tasks: asyncio.TaskGroup) -> None:
        self._state = state
        self._tasks = tasks
        self._server: Server | None = None
        self.url: str | None = None
        self.tokens: dict[Role, str] = {}
        self._expiry: asyncio.TimerHandle | None = None
        self._remove_opener()

    def open(self, app: ASGIApp) -> None:
        """With no address configured, on any free loopback port."""
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(_OPENER_LIFE_S, self._remove_opener)
        if self._server is None:
            state, settings = self._state, self._state.config.http
            self.tokens = load_tokens(state.folder, os.environ)
            state.redactor.learn({f"{role}_token": token for role, token in self.tokens.items()})
            listener, self.url = listen(settings.address or "0")
            self._server = Server(Guarded(app, self.tokens, settings.hosts))
            self._tasks.create_task(self._server.serve([listener]), name="tcp")

    def _remove_opener(self) -> None:
        """`knockon ui` cannot tell when its browser has read the file, so it is removed here."""
        with contextlib.suppress(OSError):
            (self._state.folder / PAGE_OPENER).unlink()

    def close(self) -> None:
        self._remove_opener()
        if self._server:
            self._server.stop()
