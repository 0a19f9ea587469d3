"""The daemon's TCP listener, opened at its start or when somebody asks for the page."""

import asyncio
import contextlib
import os

from starlette.types import ASGIApp

from knockon.api.access import Role
from knockon.api.tcp import Guarded, load_tokens
from knockon.client.state_folder import PAGE_OPENER
from knockon.daemon.listeners import Server, listen
from knockon.runtime.state import State

_OPENER_LIFE_S = 120


class Network:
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
            self._server.should_exit = True
