"""Lets tasks wait: for a condition on state that the loop owns, or for a word from a thread."""

import asyncio
import contextlib
from collections.abc import Callable


class Condition:
    """Tasks that each wait until a test of theirs comes true. Only the loop may use it."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._is_due = False

    def notify(self) -> None:
        """Say that the state has changed."""
        if self._waiting and not self._is_due:
            self._is_due = True
            next(iter(self._waiting)).get_loop().call_soon(self._wake)

    async def until(self, holds: Callable[[], object], timeout_s: float | None = None) -> bool:
        """Whether `holds()` came true in time."""
        if timeout_s != 0:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    while not holds():
                        woken = asyncio.get_running_loop().create_future()
                        self._waiting[woken] = holds
                        try:
                            await woken
                        finally:
                            del self._waiting[woken]
        return bool(holds())

    def _wake(self) -> None:
        """Only those who have a reason: every observer waits here, through every tool call."""
        self._is_due = False
        for woken, holds in list(self._waiting.items()):
            try:
                if not woken.done() and holds():
                    woken.set_result(None)
            except Exception as error:  # noqa: BLE001 - it is the waiter's to deal with
                woken.set_exception(error)


class ThreadFlag:
    """A flag that any thread may set, and that one task at a time waits for."""

    def __init__(self) -> None:
        self.is_set = False
        self._changed = Condition()
        self._loop: asyncio.AbstractEventLoop | None = None

    def set(self) -> None:
        if self.is_set:
            return
        self.is_set = True
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._changed.notify)

    def clear(self) -> None:
        self.is_set = False

    async def wait(self, timeout_s: float) -> bool:
        """Whether it was set in time."""
        self._loop = asyncio.get_running_loop()
        return await self._changed.until(lambda: self.is_set, timeout_s)
