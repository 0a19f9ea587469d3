"""Follows a plan or a mission from the terminal, until it ends or has to be left."""

import contextlib
import os
import select
import signal
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

from knockon.cli.terminal import Out, note
from knockon.client.connection import Connection
from knockon.errors import UnavailableError

_POLL_S = 5
_KEYBOARD_POLL_S = 0.5


class ProgressPrinter(ABC):
    """Prints the changes in the view of a plan or a mission, and interrupts that on Ctrl-C."""

    noun: ClassVar[str]
    live: ClassVar[tuple[str, ...]]
    stop_route: ClassVar[str]

    def __init__(self, connection: Connection, view: Any, out: Out) -> None:
        self._connection = connection
        self._view = view
        self._out = out

    def follow(self) -> Any:
        """What was last seen, with an `error` if the daemon went away."""
        try:
            try:
                with ending_like_ctrl_c():
                    self._watch()
            except KeyboardInterrupt:
                if self._view["state"] in self.live:
                    route = self.stop_route.format(id=self._view["id"])
                    self._take(self._connection.post(route, interrupt=True))
        except UnavailableError:
            log = self._connection.state / "daemon.log"
            error = f"Knockon's daemon stopped while the {self.noun} was running. Its log is {log}."
            return self._view | {"state": "interrupted", "note": error, "error": error}
        return self._view

    def _watch(self) -> None:
        self._take(self._view)
        while self._view["state"] in self.live:
            if self._view["state"] == "running":
                self._await_change(_POLL_S)
            elif not self._wait_out_pause():
                return

    def _await_change(self, wait_s: float) -> None:
        path = f"/v1/{self.noun}s/{self._view['id']}"
        self._take(self._connection.get(path, after=self._view["seq"], wait_s=wait_s))

    def _await_answer(self, field: str, wait_s: float) -> bool:
        """Whether the state changed in time, or the field that says what is waited for."""
        before = (self._view["state"], self._view[field])
        deadline = time.monotonic() + wait_s
        while (self._view["state"], self._view[field]) == before:
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                return False
            self._await_change(min(left_s, _POLL_S))
        return True

    @abstractmethod
    def _take(self, view: Any) -> None:
        """Keep it, and print what is new in it."""

    @abstractmethod
    def _wait_out_pause(self) -> bool:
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


def ending_like_ctrl_c() -> contextlib.AbstractContextManager[None]:
    return handling((signal.SIGTERM, signal.SIGHUP), signal.default_int_handler)


@contextlib.contextmanager
def handling(signals: Iterable[int], handler: Callable[[int, Any], object]) -> Iterator[None]:
    """A signal that is ignored, as under `nohup`, stays so, and a child inherits that."""
    heeded = [signum for signum in signals if signal.getsignal(signum) != signal.SIG_IGN]
    previous = {signum: signal.signal(signum, handler) for signum in heeded}
    try:
        yield
    finally:
        for signum, earlier in previous.items():
            signal.signal(signum, earlier)
