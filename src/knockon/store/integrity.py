"""Finds out whether a workspace's log is whole: quickly at each start, or to its last event."""

import contextlib
import sqlite3
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from knockon.schemas.events import Event
from knockon.store.checksums import HEADER, lacks_checksums, value_of, without_checksum
from knockon.store.kv import pack, span
from knockon.store.salvage import decoded, uuid_in
from knockon.store.sqlite import DamagedError, explain
from knockon.store.wal import read_wal

REPAIRED = "log.repaired"
"""A repair's complete result, from when the damaged log is safely kept until this replaces it."""


def refuse_truncated(file: Path) -> None:
    """Raises `DamagedError` where opening the log would destroy what is left, or hide a loss.

    Call it only while nothing writes to the log.
    """
    if file.with_name(REPAIRED).exists():
        raise DamagedError(file, "its repair was cut short")
    wal = read_wal(file)
    if wal.is_damaged:
        raise DamagedError(file, "its write-ahead log has commits that cannot be read")
    if not file.exists():
        if wal.pages:
            raise DamagedError(file, "it is gone, though its write-ahead log is still there")
    elif not file.stat().st_size and (wal.pages or file.with_name("tree.json").exists()):
        raise DamagedError(file, "it is empty")


def verify(file: Path, examine: Callable[[Event], None]) -> int:
    """Check each page and row, and decode each event, beside any writer. Returns their number."""
    address = f"{file.absolute().as_uri()}?mode=ro"
    seq = 0
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as db:
            (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise DamagedError(file, f"SQLite finds a fault ({verdict.splitlines()[-1]})")
            header = db.execute("SELECT value FROM kv WHERE key = ?", (HEADER,)).fetchone()
            if header and not uuid_in(header[0]):
                raise DamagedError(file, "its header cannot be read")
            has_checksums = not lacks_checksums(header[0] if header else None)
            query = "SELECT key, value FROM kv WHERE key >= ? AND key < ? ORDER BY key"
            end = len(pack("event", 0))
            events = groupby(db.execute(query, span("event")), key=lambda row: row[0][:end])
            for seq, (key, parts) in enumerate(events, start=1):
                content = b"".join(_part(*row, has_checksum=has_checksums) for row in parts)
                event = decoded(seq, content) if key == pack("event", seq) else None
                if event is None:
                    raise DamagedError(file, f"event {seq} cannot be read")
                examine(event)
            if has_checksums:
                for key, value in db.execute("SELECT key, value FROM kv"):
                    value_of(key, value)
    except sqlite3.Error as error:
        raise explain(file, error) from error
    return seq


def _part(key: object, stored: object, *, has_checksum: bool) -> bytes:
    """One row of an event; empty if it is damaged."""
    if not (isinstance(key, bytes) and isinstance(stored, bytes)):
        return b""
    return (without_checksum(stored, key) or b"") if has_checksum else stored
