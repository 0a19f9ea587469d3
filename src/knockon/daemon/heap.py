"""Keeps the C library's allocator from holding on to memory that the daemon has freed."""

import ctypes
import platform

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_OWN_MAPPING_BYTES = 128 * 1024


def keep_heap_small() -> None:
    """Call it before any thread starts. Children are not affected, as variables would make them."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # Threads take turns anyway, and each one's arena would stay as large as it ever was.
        libc.mallopt(_M_ARENA_MAX, 1)
        # Left alone, this rises to the largest block freed so far, and those then never go back.
        libc.mallopt(_M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)
