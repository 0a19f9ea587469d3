"""Reads SQLite's write-ahead log, whose frames SQLite silently drops from the first bad one on.

The format is at https://www.sqlite.org/fileformat2.html#the_write_ahead_log.
"""

import struct
from dataclasses import dataclass
from pathlib import Path

PAGE_BYTES = 4096
"""SQLite's default, for a file whose header no longer says."""
_HEADER, _FRAME_HEADER = 32, 24
_ORDERS = {b"\x37\x7f\x06\x82": "<", b"\x37\x7f\x06\x83": ">"}


@dataclass(frozen=True, slots=True)
class Wal:
    """What a write-ahead log holds."""

    pages: tuple[tuple[int, bytes], ...] = ()
    """Each sound, committed page with its number, oldest first."""
    is_damaged: bool = False
    """It holds commits that SQLite would pass over."""


def read_wal(database: Path) -> Wal:
    """Call it only while nothing writes to the database."""
    try:
        content = Path(f"{database}-wal").read_bytes()
    except FileNotFoundError:
        return Wal()
    if len(content) < _HEADER + _FRAME_HEADER:
        return Wal()
    order = _ORDERS.get(content[:4], "=")
    is_headed = order != "=" and _checksum(content[:24], bytes(8), order) == content[24:32]
    size = _FRAME_HEADER + (int.from_bytes(content[8:12]) if is_headed else PAGE_BYTES)
    salt = content[16:24] if is_headed else content[40:48]
    pages: list[tuple[int, bytes]] = []
    committed = commits_after_break = 0
    is_broken = False
    previous = content[24:32]
    for start in range(_HEADER, len(content) - size + 1, size):
        head = content[start : start + _FRAME_HEADER]
        page = content[start + _FRAME_HEADER : start + size]
        is_current = head[8:16] == salt
        if is_current and _checksum(head[:8] + page, previous, order) == head[16:]:
            pages.append((int.from_bytes(head[:4]), page))
        else:
            is_broken = True
        if is_current and any(head[4:8]):
            committed = len(pages)
            if is_broken:
                commits_after_break += 1
        previous = head[16:]
    # A kill in the middle of a commit leaves one, which nobody was told of.
    return Wal(tuple(pages[:committed]), is_damaged=not is_headed or commits_after_break > 1)


def _checksum(content: bytes, previous: bytes, order: str) -> bytes:
    first, second = struct.unpack(">II", previous)
    for one, other in struct.iter_unpack(f"{order}II", content):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return struct.pack(">II", first, second)
