"""Decides how long the daemon stays."""

import asyncio
import contextlib
import os
from collections.abc import Callable

from knockon.errors import UnavailableError
from knockon.processes.liveness import is_alive

_PATROL_S = 1


class Lifetime:
    """When the daemon is to end: with its last holder if it was borrowed, or else when stopped."""

    def __init__(self, holder: int | None, on_pin: Callable[[], None]) -> None:
        self._pinned = holder is None
        self._holders = {holder} if holder else set()
        self._on_pin = on_pin
        self._ending = asyncio.Event()
        self.was_stopped = False
        """Somebody asked for its end; it did not merely run out of holders."""

    @property
    def holder(self) -> int | None:
        return None if self._pinned else min(self._holders, default=None)

    @property
    def is_ending(self) -> bool:
        return self._ending.is_set()

    def hold(self, pid: int | None) -> int:
        """Keep running while `pid` does, or until stopped. Returns the daemon's own id."""
        if self._ending.is_set():
            raise UnavailableError("Knockon is stopping. Try again in a moment.")
        if pid is not None:
            self._holders.add(pid)
        elif not self._pinned:
            self._pinned = True
            self._on_pin()
        return os.getpid()

    def release(self, pid: int) -> bool:
        """Whether that makes the daemon stop."""
        self._holders = {holder for holder in self._holders if holder != pid and is_alive(holder)}
        if not self._pinned and not self._holders:
            self._ending.set()
        return self._ending.is_set()

    def stop(self) -> None:
        self.was_stopped = True
        self._ending.set()

    async def over(self) -> None:
        while not self._ending.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if self._pinned else _PATROL_S):
                    await self._ending.wait()
            self.release(0)
