"""The events that can still be read from a damaged log, and what is known of the others.

Rows are read straight from the pages, since SQLite gives up at a bad header or inner page, and
Python does not have its recovery extension. The table is an index b-tree:
https://www.sqlite.org/fileformat2.html#b_tree_pages.
"""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from knockon.schemas.events import Event, event_from, from_json
from knockon.store.checksums import HEADER, without_checksum
from knockon.store.compression import decompress
from knockon.store.kv import MAX_KEY_BYTES, MAX_VALUE_BYTES, pack, span
from knockon.store.wal import PAGE_BYTES, read_wal

_SEQ = slice(len(pack("event")) + 1, len(pack("event", 0)))
_INNER, _LEAF = 2, 10
_ROOT = 2
_DEEPEST = 30
_MAGIC = b"SQLite format 3\0"


class Salvage:
    """What is left of a damaged log. It reads `database` and its WAL once, and changes neither."""

    def __init__(self, database: Path) -> None:
        self.uuid = ""
        self.last_seq = 0
        """The highest number of an event of which there is any trace."""
        self.last_action = 0
        """The same for actions, going by the indexes."""
        # Without a name it is a temporary file, since a long history need not fit in memory.
        self._parts = sqlite3.connect("")
        self._parts.execute("CREATE TABLE part (seq, key, value)")
        with contextlib.closing(Pages(database)) as pages:
            # The header, which gives the format, may be among what is lost.
            has_checksums = any(without_checksum(value or b"", key) for key, value in pages.rows())
            for key, value in pages.rows():
                if has_checksums and value and key != HEADER:
                    value = without_checksum(value, key)
                self._take(key, value)
            last = None if pages.wal.is_damaged else pages.key_before(span("event")[1])
        self._parts.execute("CREATE INDEX by_seq ON part (seq)")
        is_event = last is not None and last.startswith(pack("event"))
        self.has_end = is_event and int.from_bytes((last or b"")[_SEQ]) == self.last_seq
        """Whether it is certain that there were no events after `last_seq`."""

    def events(self) -> Iterator[Event]:
        """The readable events, in order. SQLite leaves copies of a row; any sound one will do."""
        rows = self._parts.execute("SELECT seq, key, value FROM part ORDER BY seq, rowid")
        for seq, group in groupby(rows, key=lambda row: row[0]):
            copies: dict[bytes, list[bytes]] = {}
            for _, key, value in group:
                copies.setdefault(key, []).append(value)
            parts = [copies[key] for key in sorted(copies)]
            for attempt in range(max(map(len, parts))):
                content = b"".join(part[min(attempt, len(part) - 1)] for part in parts)
                if event := decoded(seq, content):
                    yield event
                    break

    def close(self) -> None:
        self._parts.close()

    def _take(self, key: bytes, value: bytes | None) -> None:
        if (seq := _position(key, "event", 0)) is not None:
            self.last_seq = max(self.last_seq, seq)
            if value:
                self._parts.execute("INSERT INTO part VALUES (?, ?, ?)", (seq, key, value))
        elif (action := _position(key, "action")) is not None:
            self.last_action = max(self.last_action, action)
        elif key == HEADER and value and not self.uuid:
            self.uuid = uuid_in(value)


def uuid_in(header: bytes) -> str:
    """The store's id in this header; empty if it cannot be read."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return str(json.loads(header)["uuid"])
    return ""


def decoded(seq: int, content: bytes) -> Event | None:
    try:
        event = event_from(from_json(decompress(content)))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return event if event.seq == seq else None


def _position(key: bytes, table: str, *rest: int) -> int | None:
    """The number after `table` in a key of that shape. One of over 32 bits is itself damaged."""
    least = pack(table, 0)
    if len(key) != len(pack(table, 0, *rest)) or not key.startswith(least[:-4]):
        return None
    return int.from_bytes(key[len(least) - 4 : len(least)])


@dataclass(frozen=True, slots=True)
class _Cell:
    """A row in a page. Its `value` is `None` if a page that it spills onto is lost."""

    child: int
    key: bytes
    value: bytes | None


class Pages:
    """A database's raw pages. Have no connection open: closing this drops the process's locks."""

    def __init__(self, database: Path) -> None:
        self.wal = read_wal(database)
        self._latest = dict(self.wal.pages)
        self._file = os.open(database if database.exists() else os.devnull, os.O_RDONLY)
        header = os.pread(self._file, 18, 0)
        stated = int.from_bytes(header[16:]) if header.startswith(_MAGIC) else 0
        self._size = stated if stated >= 512 and stated.bit_count() == 1 else PAGE_BYTES

    def rows(self) -> Iterator[tuple[bytes, bytes | None]]:
        """Every readable row, unordered, but with earlier versions of one after the later ones."""
        count = -(-os.fstat(self._file).st_size // self._size)
        for _, page in reversed(self.wal.pages):
            yield from self._readable(page)
        for number in range(_ROOT, count + 1):
            yield from self._readable(self._stored(number))

    def key_before(self, end: bytes) -> bytes | None:
        """The last key below `end`, if the whole way down to it can be read."""
        number = _ROOT
        found = None
        with contextlib.suppress(ValueError):
            for _ in range(_DEEPEST):
                page = self._page(number)
                cells = [self._cell(page, offset) for offset in _offsets(page)]
                found = max((cell.key for cell in cells if cell.key < end), default=found)
                if page[0] == _LEAF:
                    return found
                later = (cell.child for cell in cells if cell.key >= end)
                number = next(later, int.from_bytes(page[8:12]))
        return None

    def close(self) -> None:
        os.close(self._file)

    def _page(self, number: int) -> bytes:
        return self._latest.get(number) or self._stored(number)

    def _stored(self, number: int) -> bytes:
        try:
            return os.pread(self._file, self._size, (number - 1) * self._size)
        except OSError:  # A bad sector, or a number that is none.
            return b""

    def _readable(self, page: bytes) -> Iterator[tuple[bytes, bytes | None]]:
        with contextlib.suppress(ValueError):
            for offset in _offsets(page):
                with contextlib.suppress(ValueError):
                    cell = self._cell(page, offset)
                    yield cell.key, cell.value

    def _cell(self, page: bytes, offset: int) -> _Cell:
        child_bytes = 4 if page[0] == _INNER else 0
        child = int.from_bytes(page[offset : offset + child_bytes])
        length, start = _varint(page, offset + child_bytes)
        if length > MAX_KEY_BYTES + MAX_VALUE_BYTES + 20:
            raise ValueError("no row is that long")
        most, least = (((self._size - 12) * share // 255) - 23 for share in (64, 32))
        local = length if length <= most else least + (length - least) % (self._size - 4)
        local = local if local <= most else least
        payload, following = page[start : start + local], page[start + local : start + local + 4]
        while len(payload) < length:
            spilled = self._page(int.from_bytes(following))
            if len(spilled) <= 4:
                break
            payload, following = payload + spilled[4 : 4 + length - len(payload)], spilled[:4]
        body, at = _varint(payload, 0)
        key_type, at = _varint(payload, at)
        value_type, at = _varint(payload, at)
        split = body + (key_type - 12) // 2
        if at != body or min(key_type, value_type) < 12 or split + (value_type - 12) // 2 != length:
            raise ValueError("not a key and a value")
        value = payload[split:] if len(payload) == length else None
        return _Cell(child, payload[body:split], value)


def _offsets(page: bytes) -> list[int]:
    if len(page) < 12 or page[0] not in (_INNER, _LEAF):
        raise ValueError("not a page of the table")
    start = 12 if page[0] == _INNER else 8
    count = int.from_bytes(page[3:5])
    ends = range(start, min(start + 2 * count, len(page)), 2)
    return [int.from_bytes(page[at : at + 2]) for at in ends]


def _varint(content: bytes, start: int) -> tuple[int, int]:
    value = 0
    for at in range(start, min(start + 4, len(content))):
        value = value << 7 | content[at] & 0x7F
        if content[at] < 0x80:
            return value, at + 1
    raise ValueError("not a length")
