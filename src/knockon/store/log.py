"""The event log: numbered, immutable, and committed before anyone is told.

The events that were last written or read, which a tool call asks for again and again.
"""

import json
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from knockon.client.format_version import FORMAT_VERSION
from knockon.errors import KnockonError
from knockon.schemas.events import Event, Fact, event_from, from_json, plain, plain_event, to_json
from knockon.store.compression import compress, decompress, is_compressed
from knockon.store.indexes import index
from knockon.store.kv import MAX_VALUE_BYTES, Driver, Transaction, check_sizes, pack, span
from knockon.store.redact import Redactor
from knockon.store.sqlite import DamagedError

_PAGE = 200
_AT_ONCE = 64
_PART_BYTES = 950
"""SQLite gives a row of over 1,002 bytes a page of 4,096 to itself."""
_MAX_PARTS = 20_000

_KEPT = 128


class EventLog:
    """One writer. `on_append` hears of each commit."""

    def __init__(self, driver: Driver, redactor: Redactor) -> None:
        self.driver = driver
        self.redactor = redactor
        self.recent = Recent()
        self.on_append: Callable[[], None] = lambda: None
        self.uuid, self.last_seq = driver.transact(_open)

    def append(self, facts: Sequence[Fact]) -> list[Event]:
        """Commit all of `facts` or none, redacted. Returns them as they were stored."""
        now = time.time()
        documents = [
            {"seq": seq, "time": now, "type": kind, "data": self.redactor.document(plain(record))}
            for seq, (kind, record) in enumerate(facts, start=self.last_seq + 1)
        ]
        return self._write([event_from(document) for document in documents], documents)

    def copy(self, events: Sequence[Event]) -> None:
        """Commit another log's next events as they are."""
        self._write(list(events), [plain_event(event) for event in events])

    def _write(self, events: list[Event], documents: Sequence[object]) -> list[Event]:
        def write(tx: Transaction) -> None:
            for event, document in zip(events, documents, strict=True):
                content = to_json(document)
                # A fleet holds it as it is, so it has to fit there.
                check_sizes(b"", b"", len(content))
                for key, value in compressed_rows(event.seq, compress(content)):
                    tx.set(key, value)
                index(tx, event)

        if events:
            self.driver.transact(write)
            self.last_seq = events[-1].seq
            for event in events:
                self.recent.keep(event)
            self.on_append()
        return events

    def after(self, seq: int, *, limit: int = _PAGE) -> list[Event]:
        wanted = range(seq + 1, min(seq + limit, self.last_seq) + 1)
        return self.driver.read(lambda tx: [read_event(tx, each) for each in wanted])


def compressed_rows(seq: int, compressed: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of an event in a workspace's log."""
    return _rows(seq, compressed, _PART_BYTES)


def write_plain_event(tx: Transaction, event: Event, document: object) -> None:
    """Write an event as a fleet holds it. `document` is its plain form."""
    for key, value in _rows(event.seq, to_json(document), MAX_VALUE_BYTES):
        tx.set(key, value)
    index(tx, event)


def _rows(seq: int, stored: bytes, part_bytes: int) -> Iterator[tuple[bytes, bytes]]:
    for part, start in enumerate(range(0, len(stored), part_bytes)):
        yield pack("event", seq, part), stored[start : start + part_bytes]


def read_event(tx: Transaction, seq: int) -> Event:
    try:
        return event_from(from_json(read_content(tx, seq)))
    except (DamagedError, ValueError, KeyError, TypeError) as error:
        raise DamagedError("The log", f"event {seq} cannot be read") from error


def read_events(driver: Driver, numbers: Sequence[int]) -> list[Event]:
    try:
        return [event_from(document) for document in read_documents(driver, numbers)]
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError("The log", "an event cannot be read") from error


def read_documents(driver: Driver, numbers: Sequence[int]) -> list[dict[str, Any]]:
    """These events as stored, decoded outside of short transactions, so a writer hardly waits."""
    contents: list[bytes] = []

    def read(tx: Transaction) -> list[bytes]:
        wanted = numbers[len(contents) : len(contents) + _AT_ONCE]
        firsts = tx.get_many([pack("event", seq, 0) for seq in wanted])
        return [
            first if first and _is_only_part(first) else _stored(tx, seq)
            for seq, first in zip(wanted, firsts, strict=True)
        ]

    while len(contents) < len(numbers):
        contents += driver.read(read)
    try:
        return [from_json(decompress(content)) for content in contents]
    except ValueError as error:
        raise DamagedError("The log", "an event cannot be read") from error


def read_content(tx: Transaction, seq: int) -> bytes:
    """One event's JSON; empty if there is no such event. Raises `ValueError`."""
    return decompress(_stored(tx, seq))


def read_last_seq(tx: Transaction) -> int:
    last = tx.range(*span("event"), limit=1, reverse=True)
    end = len(pack("event", 0))
    return int.from_bytes(last[0][0][end - 8 : end]) if last else 0


def _stored(tx: Transaction, seq: int) -> bytes:
    return b"".join(value for _, value in tx.range(*span("event", seq), limit=_MAX_PARTS))


def _is_only_part(first: bytes) -> bool:
    return len(first) < (_PART_BYTES if is_compressed(first) else MAX_VALUE_BYTES)


def _open(tx: Transaction) -> tuple[str, int]:
    stored = tx.get(pack("format"))
    if stored is None:
        stored = to_json({"version": FORMAT_VERSION, "uuid": str(uuid.uuid4())})
        tx.set(pack("format"), stored)
    try:
        header = json.loads(stored)
    except ValueError as error:
        raise DamagedError("The log", "its header cannot be read") from error
    if header["version"] > FORMAT_VERSION:
        raise KnockonError(
            f"This workspace's history is in format {header['version']}, and this release reads "
            f"up to format {FORMAT_VERSION}. It was left as it is. Upgrade Knockon."
        )
    return header["uuid"], read_last_seq(tx)


class Recent:
    """An event never changes, so none can be stale. Any thread may use it."""

    def __init__(self) -> None:
        self._events: OrderedDict[int, Event] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, seq: int) -> Event | None:
        return self._events.get(seq)

    def keep(self, event: Event) -> None:
        with self._lock:
            self._events[event.seq] = event
            if len(self._events) > _KEPT:
                self._events.popitem(last=False)
