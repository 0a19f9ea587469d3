"""HTTP servers on sockets that are opened here, so that a failure to bind is ours to explain."""

import asyncio
import contextlib
import gc
import socket
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from knockon.api.streaming import CLOSING
from knockon.errors import KnockonError
from knockon.schemas.network_settings import split_address


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        self._closing = asyncio.Event()

        async def forewarned(scope: Scope, receive: Receive, send: Send) -> None:
            scope[CLOSING] = self._closing
            await app(scope, receive, send)

        config = uvicorn.Config(
            forewarned,
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # Or else every few large pages would wait while the collector went over all our modules.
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
