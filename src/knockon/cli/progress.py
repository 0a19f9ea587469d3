"""Follows a plan or a mission from the terminal, until it ends or has to be left."""

import contextlib
import os
import select
import shlex
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from knockon.cli.daemons import Json
from knockon.cli.options import shared
from knockon.cli.render.plans import Out
from knockon.cli.terminal import note
from knockon.client.connection import Connection
from knockon.errors import UnavailableError

POLL_S = 5
_KEYBOARD_POLL_S = 0.5


class Following(ABC):
    noun: ClassVar[str]
    live: ClassVar[tuple[str, ...]]

    def __init__(self, connection: Connection, view: Json, out: Out) -> None:
        self._connection = connection
        self._view = view
        self._out = out

    def follow(self) -> Json:
        """What was last seen, with an `error` if the daemon went away."""
        try:
            try:
                with ending_like_ctrl_c():
                    self._watch()
            except KeyboardInterrupt:
                if self._view["state"] in self.live:
                    self._take(self._connection.post(self._stop_route(), interrupt=True))
        except UnavailableError:
            log = self._connection.state / "daemon.log"
            error = f"Knockon's daemon stopped while the {self.noun} was running. Its log is {log}."
            return self._view | {"state": "interrupted", "note": error, "error": error}
        return self._view

    def _watch(self) -> None:
        self._take(self._view)
        while self._view["state"] in self.live:
            if self._view["state"] == "running":
                self._await_change(POLL_S)
            elif not self._sit_out_pause():
                return

    def _await_change(self, wait_s: float) -> None:
        path = f"/v1/{self.noun}s/{self._view['id']}"
        self._take(self._connection.get(path, after=self._view["seq"], wait_s=wait_s))

    def _stop_route(self) -> str:
        return f"/v1/{self.noun}s/{self._view['id']}/stop"

    @abstractmethod
    def _take(self, view: Json) -> None:
        """Keep it, and print what is new in it."""

    @abstractmethod
    def _sit_out_pause(self) -> bool:
        """Whether the pause came to an end."""

    def _is_waiting(self, checkpoint: str) -> bool:
        return bool(self._connection.get(f"/v1/checkpoints/{checkpoint}")["state"] == "waiting")

    def _typed(self, checkpoint: str, prompt: str) -> str | None:
        """A line from the terminal. `None` if the input ends, or an answer comes from elsewhere."""
        print(prompt, end="", file=sys.stderr, flush=True)
        while self._is_waiting(checkpoint):
            if select.select([0], [], [], _KEYBOARD_POLL_S)[0]:
                if typed := os.read(0, 4096):
                    return typed.decode(errors="replace").strip()
                break
        note()
        return None


def command_line(*words: str) -> str:
    """A command of ours, as it has to be typed in the folder where this one was."""
    folder = [] if shared.folder == Path() else ["-C", str(shared.folder)]
    return shlex.join(["knockon", *folder, *words])


@contextlib.contextmanager
def ending_like_ctrl_c() -> Iterator[None]:
    """A signal that is ignored, as under `nohup`, stays so."""
    heeded = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN]
    previous = {signum: signal.signal(signum, signal.default_int_handler) for signum in heeded}
    try:
        yield
    finally:
        for signum, earlier in previous.items():
            signal.signal(signum, earlier)
