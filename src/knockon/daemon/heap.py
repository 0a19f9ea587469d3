"""Keeps the daemon from holding on to memory that it has no more use for."""

import asyncio
import ctypes
import platform
from collections.abc import Callable

from knockon.threads import in_thread

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_OWN_MAPPING_BYTES = 128 * 1024
_TRIM_S = 30


def keep_heap_small() -> None:
    """Call it before any thread starts. Unlike glibc's variables, it does not reach children."""
    if libc := _glibc():
        # Threads take turns anyway, and each one's arena would stay as large as it ever was.
        libc.mallopt(_M_ARENA_MAX, 1)
        # Left alone, this rises to the largest block freed so far, and those then never go back.
        libc.mallopt(_M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)


async def keep_trimming(*empty_caches: Callable[[], None]) -> None:
    """Now and then, until cancelled, give back to the system what those free."""
    libc = _glibc()

    def trim() -> None:
        for empty in empty_caches:
            empty()
        if libc:
            libc.malloc_trim(0)

    while True:
        await asyncio.sleep(_TRIM_S)
        await in_thread(trim)


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
