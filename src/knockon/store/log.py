"""The event log: numbered, immutable, and committed before anyone is told."""

import json
import threading
import time
import uuid
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from knockon.client.format_version import FORMAT_VERSION
from knockon.errors import KnockonError
from knockon.schemas.events import Event, Fact, event_from, from_json, plain, plain_event, to_json
from knockon.schemas.missions import Mission
from knockon.schemas.plans import Adaptation, Plan
from knockon.schemas.records import Action, Checkpoint, Finding, Prompt, Review, Session, Signal
from knockon.store.checksums import EVENT_KEY_BYTES, HEADER
from knockon.store.compression import compress, decompress, is_compressed
from knockon.store.indexes import index
from knockon.store.kv import MAX_VALUE_BYTES, Driver, Transaction, pack, require_sizes, span
from knockon.store.redact import Redactor
from knockon.store.sqlite import DamagedError

R = TypeVar("R")

_PAGE = 200
_AT_ONCE = 64
_PART_BYTES = 950
"""SQLite gives a row of over 1,002 bytes a page of 4,096 to itself."""
_MAX_PARTS = 20_000
_KEPT = 128
_NUMBERED: dict[type, tuple[str, str]] = {
    Action: ("action", "a"),
    Adaptation: ("adaptation", "d"),
    Checkpoint: ("checkpoint", "c"),
    Finding: ("finding", "f"),
    Mission: ("mission", "m"),
    Plan: ("plan", "p"),
    Prompt: ("prompt", "u"),
    Review: ("review", "r"),
    Session: ("session", "s"),
    Signal: ("signal", "g"),
}
"""The index that counts each kind of record, and the letter with which its ids begin."""


class EventLog:
    """One workspace's events, in order. Only one thread may append."""

    def __init__(self, driver: Driver, redactor: Redactor) -> None:
        self.driver = driver
        self.redactor = redactor
        self.recent = EventCache()
        self._listeners: list[tuple[type, Callable[[str, Any], None]]] = []
        self._undelivered: deque[Event] = deque()
        self._is_delivering = False
        self.uuid, self.last_seq = driver.transact(_open)

    def append(self, facts: Sequence[Fact]) -> list[Event]:
        """Commit all of `facts` or none, redacted. Returns them as they were stored."""
        now = time.time()
        documents = [
            {"seq": seq, "time": now, "type": kind, "data": self.redactor.document(plain(record))}
            for seq, (kind, record) in enumerate(facts, start=self.last_seq + 1)
        ]
        return self._write([event_from(document) for document in documents], documents)

    def subscribe(self, kind: type[R], listener: Callable[[str, R], None]) -> None:
        """Hear of each committed record of this type, and its event's type, in log order.

        Listeners are called before `append` returns, in the order in which they subscribed. What
        one of them appends is delivered once all have heard of the present event. One that raises
        is logged, and the others still hear: the event is committed, whatever they make of it.
        """
        self._listeners.append((kind, listener))

    def next_id(self, kind: type) -> str:
        """The id for a new record. Append that before anything is awaited."""
        return self.next_ids(kind, 1)[0]

    def next_ids(self, kind: type, count: int) -> list[str]:
        table, letter = _NUMBERED[kind]
        last = self.driver.read(lambda tx: read_count(tx, table))
        return [f"{letter}{last + offset}" for offset in range(1, count + 1)]

    def next_snapshot(self) -> int:
        """As `next_id`, for snapshots, whose ids are bare numbers."""
        return self.driver.read(lambda tx: read_count(tx, "snapshot")) + 1

    def copy(self, events: Sequence[Event]) -> None:
        """Commit another log's next events as they are."""
        self._write(list(events), [plain_event(event) for event in events])

    def _write(self, events: list[Event], documents: Sequence[object]) -> list[Event]:
        def write(tx: Transaction) -> None:
            for event, document in zip(events, documents, strict=True):
                content = to_json(document)
                # A fleet holds it uncompressed, so it has to fit in one transaction there.
                require_sizes(b"", b"", len(content))
                for key, value in compressed_rows(event.seq, compress(content)):
                    tx.set(key, value)
                index(tx, event)

        if events:
            self.driver.transact(write)
            self.last_seq = events[-1].seq
            for event in events:
                self.recent.keep(event)
            self._deliver(events)
        return events

    def _deliver(self, events: Sequence[Event]) -> None:
        self._undelivered.extend(events)
        if self._is_delivering:
            return
        self._is_delivering = True
        try:
            while self._undelivered:
                event = self._undelivered.popleft()
                for kind, listener in self._listeners:
                    if isinstance(event.data, kind):
                        _notify(listener, event)
        finally:
            self._is_delivering = False

    def after(self, seq: int, *, limit: int = _PAGE) -> list[Event]:
        wanted = range(seq + 1, min(seq + limit, self.last_seq) + 1)
        return self.driver.read(lambda tx: [read_event(tx, each) for each in wanted])


def _notify(listener: Callable[[str, Any], None], event: Event) -> None:
    try:
        listener(event.type, event.data)
    except Exception as error:  # noqa: BLE001 - see `subscribe`
        import structlog  # Commands that only read a log have no listeners, and start faster.

        structlog.get_logger().error("listener_failed", seq=event.seq, exc_info=error)


def read_count(tx: Transaction, table: str) -> int:
    """How many records one index has numbered."""
    last = tx.range(*span(table), limit=1, reverse=True)
    return int.from_bytes(last[0][0][-8:]) if last else 0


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
    return int.from_bytes(last[0][0][EVENT_KEY_BYTES - 8 : EVENT_KEY_BYTES]) if last else 0


def new_header() -> bytes:
    """For a log that has no history yet."""
    return to_json({"version": FORMAT_VERSION, "uuid": str(uuid.uuid4())})


def _stored(tx: Transaction, seq: int) -> bytes:
    return b"".join(value for _, value in tx.range(*span("event", seq), limit=_MAX_PARTS))


def _is_only_part(first: bytes) -> bool:
    return len(first) < (_PART_BYTES if is_compressed(first) else MAX_VALUE_BYTES)


def _open(tx: Transaction) -> tuple[str, int]:
    stored = tx.get(HEADER)
    if stored is None:
        stored = new_header()
        tx.set(HEADER, stored)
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


class EventCache:
    """The events that were last written or read, which a tool call asks for again and again.

    An event never changes, so none can be stale. Any thread may use it.
    """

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
