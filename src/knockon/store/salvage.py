"""The events that can still be read from a damaged log, and what is known of the others."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from knockon.schemas.events import Event, event_from, from_json
from knockon.store.checksums import HEADER, checked
from knockon.store.compression import decompress
from knockon.store.kv import pack, span
from knockon.store.salvage_pages import Pages

_SEQ = slice(len(pack("event")) + 1, len(pack("event", 0)))


class Salvage:
    """Reads `database` and its WAL once, and changes neither."""

    def __init__(self, database: Path) -> None:
        self.uuid = ""
        self.last_seq = 0
        """The highest number of which there is any trace."""
        self.last_action = 0
        """Likewise, from the indexes."""
        # Without a name it is a temporary file, since a long history need not fit in memory.
        self._parts = sqlite3.connect("")
        self._parts.execute("CREATE TABLE part (seq, key, value)")
        with contextlib.closing(Pages(database)) as pages:
            # The header, which gives the format, may be among what is lost.
            has_checksums = any(checked(value, key) for key, value in pages.rows() if value)
            for key, value in pages.rows():
                if has_checksums and value and key != HEADER:
                    self._take(key, checked(value, key))
                else:
                    self._take(key, value)
            last = None if pages.wal.is_damaged else pages.key_before(span("event")[1])
        self._parts.execute("CREATE INDEX by_seq ON part (seq)")
        is_event = last is not None and last.startswith(pack("event"))
        self.has_end = is_event and int.from_bytes((last or b"")[_SEQ]) == self.last_seq
        """Whether it is certain that there were no events after `last_seq`."""

    def events(self) -> Iterator[Event]:
        """In order. SQLite leaves copies of a row behind as it moves it, and any sound one does."""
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
    """Empty if it cannot be read."""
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
