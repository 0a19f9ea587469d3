"""Lets tasks wait for a condition on state that the loop owns."""

import asyncio
import contextlib
from collections.abc import Callable


class Pulse:
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def beat(self) -> None:
        """Say that the state has changed."""
        self._event.set()
        self._event = asyncio.Event()

    async def until(self, holds: Callable[[], object], timeout_s: float | None = None) -> bool:
        """Whether `holds()` came true in time."""
        if timeout_s != 0:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    while not holds():
                        await self._event.wait()
        return bool(holds())
