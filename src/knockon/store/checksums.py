"""A checksum at the end of stored bytes, and the driver that keeps one on each row of a log."""

import json
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from knockon.store.kv import Transaction, pack
from knockon.store.sqlite import DamagedError, SqliteDriver

T = TypeVar("T")

HEADER = pack("format")
"""The one row without a checksum, so that every release can read which format a log is in."""
EVENTS = pack("event")
EVENT_KEY_BYTES = len(pack("event", 0))
_CHECKSUM_BYTES = 4
_LAST_KEY = b"\xff"


def with_checksum(value: bytes, key: bytes = b"") -> bytes:
    return value + zlib.crc32(value, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES)


def without_checksum(stored: bytes, key: bytes = b"") -> bytes | None:
    """The value that `with_checksum` was given, or `None` if it or its key is damaged."""
    value = stored[:-_CHECKSUM_BYTES]
    return value if with_checksum(value, key) == stored else None


def lacks_checksums(header: bytes | None) -> bool:
    """Whether this is the header of a log in format 1."""
    try:
        return header is not None and json.loads(header)["version"] == 1
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError("The log", "its header cannot be read") from error


class LogDriver(SqliteDriver):
    """A workspace's log. Reading a damaged row, of an event or an index, raises `DamagedError`.

    A log in format 1 is read as it is, since only a daemon may migrate it.
    """

    def __init__(self, path: Path, *, lock_wait_s: float = 1, read_only: bool = False) -> None:
        super().__init__(path, lock_wait_s=lock_wait_s, read_only=read_only)
        self.has_checksums = False
        try:
            self.has_checksums = not lacks_checksums(self.read(lambda tx: tx.get(HEADER)))
        except BaseException:
            self.close()
            raise

    def _run(self, begin: str, body: Callable[[Transaction], T]) -> T:
        if not self.has_checksums:
            return super()._run(begin, body)
        return super()._run(begin, lambda tx: body(_ChecksumTransaction(tx)))


class _ChecksumTransaction:
    """A transaction that adds a checksum to each row written, and verifies each row read."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx

    def get(self, key: bytes) -> bytes | None:
        stored = self._tx.get(key)
        return None if stored is None else value_of(key, stored)

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        rows = zip(keys, self._tx.get_many(keys), strict=True)
        return [None if stored is None else value_of(key, stored) for key, stored in rows]

    def set(self, key: bytes, value: bytes) -> None:
        self._tx.set(key, value if key == HEADER else with_checksum(value, key))

    def clear(self, key: bytes) -> None:
        self._tx.clear(key)

    def range(
        self, begin: bytes, end: bytes, *, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        rows = self._tx.range(begin, end, limit=limit, reverse=reverse)
        # A row whose key is damaged can drop out of its range, but it still lies next to it.
        # An event needs no such care, since it cannot be read without all of its parts.
        if not begin.startswith(EVENTS):
            before = self._tx.range(b"", begin, limit=1, reverse=True)
            after = self._tx.range(end, _LAST_KEY, limit=1)
            for key, stored in (*before, *after):
                value_of(key, stored)
        return [(key, value_of(key, stored)) for key, stored in rows]


def value_of(key: bytes, stored: bytes) -> bytes:
    """A row's value without its checksum. Raises `DamagedError`."""
    if key == HEADER:
        return stored
    # Damage to a row's own header can make SQLite give it as text or a number.
    is_bytes = isinstance(key, bytes) and isinstance(stored, bytes)
    value = without_checksum(stored, key) if is_bytes else None
    if value is None:
        raise DamagedError("The log", "a row does not match its checksum")
    return value
