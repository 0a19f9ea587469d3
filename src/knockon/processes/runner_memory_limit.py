"""Ends a check whose processes take more memory together than they may.

An rlimit would not do: it counts address space, of which Node and Go reserve gigabytes that they
never use, and it holds for each process alone.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import psutil

_FIRST_LOOK_S = 0.2
_GROWTH_BYTES_PER_S = 2 * 2**30
"""About the fastest that a process can take memory. It sets how soon to look again."""
_SHORTEST_S, _LONGEST_S = 0.05, 1.0
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def default_limit_mb() -> int:
    """Half of what the machine has, or the container."""
    total = psutil.virtual_memory().total
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int(Path(file).read_text()))
    return int(total) // 2 // 2**20


def excess(limit_mb: float) -> str:
    return (
        f"using more than {limit_mb:g} MB of memory. If it needs that much, raise "
        "max_memory_mb under [observers] in knockon.toml."
    )


class MemoryLimit:
    """Looks only while its block runs, so a worker that is idle costs nothing."""

    def __init__(self, limit_mb: float) -> None:
        self.limit_mb = limit_mb
        self.was_exceeded = False

    @contextlib.asynccontextmanager
    async def over(self, pid: int, stop: Callable[[], None]) -> AsyncIterator[None]:
        """Call `stop` whenever that child of ours and its descendants are over the limit."""
        watch = asyncio.create_task(self._watch(pid, stop), name="memory-limit")
        try:
            yield
        finally:
            watch.cancel()

    async def look(self, pid: int) -> float:
        """How many more bytes they may take. Below zero, the limit has been exceeded."""
        limit = self.limit_mb * 2**20
        room = limit - await asyncio.to_thread(_bytes_held, pid, limit)
        self.was_exceeded |= room < 0
        return room

    async def _watch(self, pid: int, stop: Callable[[], None]) -> None:
        await asyncio.sleep(_FIRST_LOOK_S)
        while True:
            room = await self.look(pid)
            if room < 0:
                stop()
            await asyncio.sleep(min(max(room / _GROWTH_BYTES_PER_S, _SHORTEST_S), _LONGEST_S))


def _bytes_held(pid: int, limit: float) -> int:
    """Forks share most of their pages. Counting those once is slow, so it is done last."""
    family: list[psutil.Process] = []
    with contextlib.suppress(psutil.Error):
        top = psutil.Process(pid)
        family = [top, *top.children(recursive=True)]
    resident = sum(_size(process, exact=False) for process in family)
    return resident if resident <= limit else sum(_size(process, exact=True) for process in family)


def _size(process: psutil.Process, *, exact: bool) -> int:
    with contextlib.suppress(psutil.Error):
        if exact and psutil.LINUX:
            with contextlib.suppress(psutil.AccessDenied):
                return int(process.memory_full_info().pss)
        return int(process.memory_info().rss)
    return 0
