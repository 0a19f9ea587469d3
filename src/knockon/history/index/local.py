"""A workspace's own history index: a file that follows the log, and can be deleted at any time."""

import json
import sqlite3
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from knockon.errors import KnockonError, UnavailableError
from knockon.history.index.build import index_history
from knockon.schemas.events import Event, to_json
from knockon.schemas.sources import Source
from knockon.store.kv import TooLargeError, Transaction, pack
from knockon.store.log import EventLog, read_events
from knockon.store.sqlite import SqliteDriver

T = TypeVar("T")

FILE_NAME = "history.sqlite"
VERSION = 1
"""Raise it when the rows change, and every workspace builds them again."""
_BATCH = 100
_HEADER = pack("history", "header")


class LocalIndex:
    """A driver for the file, which is opened at its first use. Safe to use from several threads."""

    def __init__(self, source: Source, log: EventLog, folder: Path) -> None:
        self._source = source
        self._log = log
        self._file = folder / FILE_NAME
        self._owner = [VERSION, source.store, source.workspace]
        self._lock = threading.RLock()
        self._driver: SqliteDriver | None = None
        self._promised = 0
        """The last event that a caller was told is indexed."""
        self.cursor = 0
        """The last event that is known to be indexed."""

    def index_batch(self, goal: int) -> bool:
        """Index one batch, unless the event `goal` is in already. Returns whether it is in now."""
        with self._lock:
            self._open()
            if self.cursor < goal:
                last = min(self.cursor + _BATCH, self._log.last_seq)
                self._add(read_events(self._log.driver, range(self.cursor + 1, last + 1)))
            if self.cursor >= goal:
                self._promised = max(self._promised, goal)
            return self.cursor >= goal

    def transact(self, body: Callable[[Transaction], T]) -> T:
        return self._use(lambda driver: driver.transact(body))

    def read(self, body: Callable[[Transaction], T]) -> T:
        with self._lock:
            self._open()
            if self.cursor < self._promised:
                raise self._rebuilding()
            return self._use(lambda driver: driver.read(body))

    def release_memory(self) -> None:
        with self._lock:
            if self._driver:
                self._driver.release_memory()

    def close(self) -> None:
        with self._lock:
            if self._driver:
                self._driver.close()
            self._driver, self.cursor = None, 0

    def _add(self, events: Sequence[Event]) -> None:
        def write(tx: Transaction) -> None:
            for event in events:
                index_history(tx, self._source, event)
            tx.set(_HEADER, to_json([self._owner, events[-1].seq, events[-1].time]))

        try:
            self.transact(write)
        except TooLargeError:
            if len(events) == 1:
                raise
            self._add(events[: len(events) // 2])
        else:
            self.cursor = events[-1].seq

    def _use(self, work: Callable[[SqliteDriver], T]) -> T:
        with self._lock:
            try:
                return work(self._open())
            except KnockonError as error:
                is_busy = isinstance(error, UnavailableError)
                if is_busy or not isinstance(error.__cause__, sqlite3.Error):
                    raise
                self._discard()
                raise self._rebuilding() from error

    def _rebuilding(self) -> UnavailableError:
        return UnavailableError(
            f"{self._file} was damaged, and is being built again from the log. Try again."
        )

    def _open(self) -> SqliteDriver:
        if self._driver is None:
            try:
                self._driver = SqliteDriver(self._file)
                header = self._driver.read(lambda tx: tx.get(_HEADER))
                cursor = self._trusted(header) if header else 0
            except UnavailableError:
                self.close()
                raise
            except (KnockonError, ValueError):
                cursor = None
            if cursor is None or self._driver is None:
                self._discard()
                self._driver = SqliteDriver(self._file)
            self.cursor = cursor or 0
        return self._driver

    def _trusted(self, header: bytes) -> int | None:
        """A log that was restored, or lost its end in a power cut, may now hold other events."""
        owner, cursor, time = json.loads(header)
        if owner != self._owner or cursor > self._log.last_seq:
            return None
        (last,) = read_events(self._log.driver, [cursor])
        return last.seq if last.time == time else None

    def _discard(self) -> None:
        self.close()
        for ending in ("-wal", "-shm", ""):
            Path(f"{self._file}{ending}").unlink(missing_ok=True)
