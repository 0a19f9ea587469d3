"""Opens a log in the present format. Format 1 has plain events and no checksums."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from knockon.client.format_version import FORMAT_VERSION
from knockon.errors import UnavailableError
from knockon.files import sync
from knockon.schemas.events import to_json
from knockon.store.checksums import EVENT_KEY_BYTES, EVENTS, HEADER, LogDriver, with_checksum
from knockon.store.compression import compress, decompress
from knockon.store.log import compressed_rows, new_header
from knockon.store.sqlite import TABLE, DamagedError, explain

DRAFT = "log.migrating"


def open_log(file: Path) -> LogDriver:
    """The log, for writing, begun or migrated if need be. Hold the daemon's lock."""
    if not file.exists():
        with _drafting(file) as draft:
            _write(draft, [(HEADER, new_header())])
    driver = LogDriver(file)
    if driver.has_checksums:
        return driver
    driver.close()
    _migrate(file)
    return LogDriver(file)


@contextlib.contextmanager
def _drafting(file: Path) -> Iterator[Path]:
    """Where to write a log, which one rename then puts in the place of `file`.

    So no reader meets half of one, and after a kill the next start begins again or finds it done.
    """
    draft = file.with_name(DRAFT)
    draft.unlink(missing_ok=True)
    try:
        yield draft
        sync(draft)
        for ending in ("-wal", "-shm"):
            Path(f"{file}{ending}").unlink(missing_ok=True)
        os.replace(draft, file)
        sync(file.parent)
    except sqlite3.Error as error:
        raise explain(file, error) from error
    finally:
        draft.unlink(missing_ok=True)


def _migrate(file: Path) -> None:
    with _drafting(file) as draft, contextlib.closing(sqlite3.connect(file)) as old:
        # The write-ahead file must be empty by the rename, or it would go with the new log.
        is_busy, _, _ = old.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if is_busy:
            raise UnavailableError(
                f"Another program is reading {file}, so it cannot be brought up to format "
                f"{FORMAT_VERSION}. Close that program and try again."
            )
        _write(draft, _rows(file, old))


def _write(draft: Path, rows: Iterable[tuple[bytes, bytes]]) -> None:
    with contextlib.closing(sqlite3.connect(draft)) as new:
        new.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {TABLE}")
        new.executemany("INSERT OR REPLACE INTO kv VALUES (?, ?)", rows)
        new.commit()
        # Once the log is in place, a reader could keep this change of mode from being made.
        new.execute("PRAGMA journal_mode = WAL")


def _rows(file: Path, old: sqlite3.Connection) -> Iterator[tuple[bytes, bytes]]:
    """The new log's rows. An event is not decoded, so it keeps every byte."""

    def record_key(row: tuple[object, object]) -> bytes:
        """The same for all the parts of one event."""
        key, value = row
        if not (isinstance(key, bytes) and isinstance(value, bytes)):
            raise DamagedError(file, "a row cannot be read")
        return key[:EVENT_KEY_BYTES] if key.startswith(EVENTS) else key

    rows = old.execute("SELECT key, value FROM kv ORDER BY key")
    for first_key, group in groupby(rows, key=record_key):
        content = b"".join(value for _, value in group)
        if first_key == HEADER:
            yield HEADER, to_json(json.loads(content) | {"version": FORMAT_VERSION})
        elif first_key.startswith(EVENTS):
            seq = int.from_bytes(first_key[-8:])
            compressed = compress(content)
            if decompress(compressed) != content:
                raise DamagedError(file, f"event {seq} changed while it was copied")
            for key, value in compressed_rows(seq, compressed):
                yield key, with_checksum(value, key)
        else:
            yield first_key, with_checksum(content, first_key)
