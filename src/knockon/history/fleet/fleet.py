"""Many sidecars' logs in one database, each laid out just as it is at home.

The order in which a fleet's events arrived.

Time cannot give it, since a sidecar may send old events late, and one counter would have every
sidecar conflict with every other. So each store writes to one of a few lanes, each with a counter.

One store's catalog in a fleet, where a reported failure has its causes in other stores.
"""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from knockon.errors import KnockonError
from knockon.history.index.build import index_history
from knockon.schemas.events import Event, plain_event, to_json
from knockon.schemas.records import Action, Finding
from knockon.schemas.sources import Source, home_of
from knockon.store.catalog import Catalog
from knockon.store.indexes import Edge
from knockon.store.kv import Driver, PrefixedDriver, PrefixedTransaction, Transaction, pack, span
from knockon.store.log import read_event, write_plain_event

FORMAT_VERSION = 1
_PAGE = 1000

LANES = 16


class DivergedError(KnockonError):
    def __init__(self, source: Source, seq: int) -> None:
        super().__init__(
            f"The fleet holds another event {seq} for {source.workspace} (store {source.store}): "
            "that log was restored or copied, and both versions went on. This one was not added. "
            "To record more, keep it with `knockon export`, stop Knockon, and move the "
            "workspace's state folder aside, which begins a new history."
        )


class Fleet:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    def check_format(self) -> None:
        self.driver.read(_check_format)

    def sources(self) -> list[Source]:
        found: list[Source] = []
        begin, end = span("source")

        def read(tx: Transaction) -> list[tuple[bytes, bytes]]:
            return tx.range(begin, end, limit=_PAGE)

        while rows := self.driver.read(read):
            found += (Source(**json.loads(value)) for _, value in rows)
            if len(rows) < _PAGE:
                break
            begin = rows[-1][0] + b"\0"
        return found

    def source(self, store: str) -> Source | None:
        found = self.driver.read(lambda tx: tx.get(pack("source", store[:1000])))
        return Source(**json.loads(found)) if found else None

    def store_driver(self, store: str) -> Driver:
        return PrefixedDriver(self.driver, _prefix(store))

    def catalog(self, store: str) -> Catalog:
        return LinkedCatalog(store, self.driver, self.store_driver)

    def cursor(self, store: str) -> int:
        """The last of that store's events that is here."""
        return self.driver.read(lambda tx: _cursor(tx, store))

    def check_agrees(self, source: Source, event: Event) -> None:
        """Raises `DivergedError` unless `event`, whose number is here, is the one that is here."""
        self.driver.read(lambda tx: _check_agrees(tx, source, event))

    def ingest(self, source: Source, events: Sequence[Event]) -> int:
        """Add those that are not here yet, in one transaction, and return the new cursor.

        The cursor is read and written with them, so a repeat or a late commit adds nothing.
        Begin with the last event that is here, to have it checked that this is the same log.
        """
        documents = [plain_event(event) for event in events]

        def write(tx: Transaction) -> int:
            cursor = before = _cursor(tx, source.store)
            if repeated := [event for event in events if event.seq <= cursor]:
                _check_agrees(tx, source, repeated[-1])
            own = PrefixedTransaction(tx, _prefix(source.store))
            for event, document in zip(events, documents, strict=True):
                if event.seq > cursor + 1:
                    raise KnockonError(
                        f"Events {cursor + 1} to {event.seq - 1} of {source.workspace} are "
                        "missing. Add the earlier part of its history first."
                    )
                if event.seq > cursor:
                    write_plain_event(own, event, document)
                    index_history(tx, source, event)
                    note_arrival(tx, source.store, event)
                    cursor = event.seq
            if cursor > before:
                if tx.get(pack("format")) is None:  # Else every sidecar would conflict on it.
                    tx.set(pack("format"), to_json({"version": FORMAT_VERSION}))
                tx.set(pack("source", source.store), to_json(asdict(source)))
                tx.set(pack("cursor", source.store), cursor.to_bytes(8))
            return cursor

        return self.driver.transact(write)


def _prefix(store: str) -> bytes:
    return pack("store", store)


def _check_format(tx: Transaction) -> None:
    stored = tx.get(pack("format"))
    if stored and (version := json.loads(stored)["version"]) > FORMAT_VERSION:
        raise KnockonError(
            f"The fleet's history is in format {version}, and this release reads up to format "
            f"{FORMAT_VERSION}. It was left as it is. Upgrade Knockon."
        )


def _check_agrees(tx: Transaction, source: Source, event: Event) -> None:
    """Its time tells an event from another copy's. Its text may have been redacted further."""
    held = read_event(PrefixedTransaction(tx, _prefix(source.store)), event.seq)
    if (held.time, held.type) != (event.time, event.type):
        raise DivergedError(source, event.seq)


def _cursor(tx: Transaction, store: str) -> int:
    _check_format(tx)
    return int.from_bytes(tx.get(pack("cursor", store)) or b"")


def lane_of(store: str) -> int:
    return zlib.crc32(store.encode("utf-8", "surrogatepass")) % LANES


def arrival_key(lane: int, count: int) -> bytes:
    return pack("history", "arrival", lane, count)


def note_arrival(tx: Transaction, store: str, event: Event) -> None:
    lane = lane_of(store)
    head = pack("history", "lane", lane)
    count = int.from_bytes(tx.get(head) or b"") + 1
    tx.set(head, count.to_bytes(8))
    tx.set(arrival_key(lane, count), to_json([event.time, store, event.seq]))


def lane_lengths(tx: Transaction) -> list[int]:
    lengths = [0] * LANES
    keys = pack("history", "lane", 0), pack("history", "lane", LANES)
    for key, value in tx.range(*keys, limit=LANES):
        lengths[key[-1]] = int.from_bytes(value)
    return lengths


def relink(tx: Transaction, home: Source, old: Finding | None, new: Finding) -> None:
    """Let each cause lead to the finding, without a write to the cause's own store."""
    name = home.global_id(new.id)
    for cause in old.causes if old else ():
        tx.clear(pack("suspected", *home_of(cause.action, home.store), name))
    for cause in new.causes:
        tx.set(pack("suspected", *home_of(cause.action, home.store), name), to_json(name))


class LinkedCatalog(Catalog):
    """Ids of this store are short, and those of any other are global."""

    def __init__(self, store: str, fleet: Driver, store_driver: Callable[[str], Driver]) -> None:
        super().__init__(store_driver(store))
        self._store = store
        self._fleet = fleet
        self._store_driver = store_driver

    def action(self, action: str) -> Action:
        store, name = home_of(action, self._store)
        found = self._catalog(store).action(name)
        return found if store == self._store else replace(found, id=action)

    def finding(self, finding: str) -> Finding:
        store, name = home_of(finding, self._store)
        found = self._catalog(store).finding(name)
        if store == self._store:
            return found
        causes = (replace(c, action=self._seen(c.action, store)) for c in found.causes)
        return replace(found, id=finding, causes=tuple(causes))

    def edges(self, node: str, *, limit: int) -> list[Edge]:
        store, name = home_of(node, self._store)
        edges = self._catalog(store).edges(name, limit=limit)
        if name.startswith("a") and len(edges) < limit:
            keys, room = span("suspected", store, name), limit - len(edges)
            rows = self._fleet.read(lambda tx: tx.range(*keys, limit=room))
            edges += (Edge(name, "suspected", json.loads(value)) for _, value in rows)
        return [
            Edge(self._seen(e.source, store), e.kind, self._seen(e.target, store)) for e in edges
        ]

    def labels(self, nodes: Sequence[str]) -> list[str]:
        homes = [home_of(node, self._store) for node in nodes]
        found = {
            store: iter(self._catalog(store).labels([name for at, name in homes if at == store]))
            for store in {store for store, _ in homes}
        }
        return [next(found[store]) for store, _ in homes]

    def _catalog(self, store: str) -> Catalog:
        return Catalog(self._store_driver(store))

    def _seen(self, node: str, where: str) -> str:
        """What is called `node` in the store `where`, by the name that it has here."""
        store, name = home_of(node, where)
        return name if store == self._store or name.startswith("file:") else f"{store}:{name}"
