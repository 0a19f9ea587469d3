"""Lets tasks wait for a condition on state that the loop owns."""

import asyncio
import contextlib
from collections.abc import Callable


class Condition:
    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._is_due = False

    def beat(self) -> None:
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
