"""Many stores' logs in one database, each laid out just as it is in its workspace.

It also keeps the order in which events arrived. Time cannot give that, since a daemon may send old
events late, and one counter would make all daemons conflict. So each of a few shards has a counter.
"""

import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace

from knockon.errors import KnockonError
from knockon.history.index.build import index_history
from knockon.schemas.events import Event, plain_event, to_json
from knockon.schemas.records import Action, Finding
from knockon.schemas.sources import Source, store_of
from knockon.store.catalog import Catalog
from knockon.store.indexes import Edge
from knockon.store.kv import (
    Driver,
    PrefixedDriver,
    PrefixedTransaction,
    Transaction,
    pack,
    read_values,
    span,
)
from knockon.store.log import read_event, write_plain_event

FORMAT_VERSION = 1
_PAGE = 1000
SHARDS = 16


class DivergedError(KnockonError):
    """A log and the fleet hold different events under the same number."""

    def __init__(self, source: Source, seq: int) -> None:
        super().__init__(
            f"The fleet holds another event {seq} for {source.workspace} (store {source.store}): "
            "that log was restored or copied, and both versions went on. This one was not added. "
            "To record more, keep it with `knockon export`, stop Knockon, and move the "
            "workspace's state folder aside, which begins a new history."
        )


class Fleet:
    """The stores in one database, and the one way to add events to them."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    def check_format(self) -> None:
        self.driver.read(_check_format)

    def sources(self) -> list[Source]:
        values = read_values(self.driver, *span("source"), page=_PAGE)
        return [Source(**json.loads(value)) for value in values]

    def source(self, store: str) -> Source | None:
        found = self.driver.read(lambda tx: tx.get(pack("source", store[:1000])))
        return Source(**json.loads(found)) if found else None

    def store_driver(self, store: str) -> Driver:
        return PrefixedDriver(self.driver, _prefix(store))

    def catalog(self, store: str) -> Catalog:
        return LinkedCatalog(store, self)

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
                if tx.get(pack("format")) is None:  # Else every daemon would conflict on it.
                    tx.set(pack("format"), to_json({"version": FORMAT_VERSION}))
                tx.set(pack("source", source.store), to_json(asdict(source)))
                tx.set(pack("cursor", source.store), cursor.to_bytes(8))
            return cursor

        return self.driver.transact(write)


def _prefix(store: str) -> bytes:
    return pack("store", store)


def _check_format(tx: Transaction) -> None:
    stored = tx.get(pack("format"))
    version = json.loads(stored)["version"] if stored else FORMAT_VERSION
    if version > FORMAT_VERSION:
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


def shard_of(store: str) -> int:
    return zlib.crc32(store.encode("utf-8", "surrogatepass")) % SHARDS


def arrival_key(shard: int, count: int) -> bytes:
    return pack("history", "arrival", shard, count)


def note_arrival(tx: Transaction, store: str, event: Event) -> None:
    shard = shard_of(store)
    head = pack("history", "lane", shard)  # The stored keys call a shard a lane.
    count = int.from_bytes(tx.get(head) or b"") + 1
    tx.set(head, count.to_bytes(8))
    tx.set(arrival_key(shard, count), to_json([event.time, store, event.seq]))


def shard_lengths(tx: Transaction) -> list[int]:
    stored = tx.get_many([pack("history", "lane", shard) for shard in range(SHARDS)])
    return [int.from_bytes(length or b"") for length in stored]


def relink(tx: Transaction, owner: Source, old: Finding | None, new: Finding) -> None:
    """Let each cause lead to the finding, without a write to the cause's own store."""
    name = owner.global_id(new.id)
    for cause in old.causes if old else ():
        tx.clear(pack("suspected", *store_of(cause.action, owner.store), name))
    for cause in new.causes:
        tx.set(pack("suspected", *store_of(cause.action, owner.store), name), to_json(name))


class LinkedCatalog(Catalog):
    """One store's catalog in a fleet. Its own ids are short, and other stores' are global."""

    def __init__(self, store: str, fleet: Fleet) -> None:
        super().__init__(fleet.store_driver(store))
        self._store = store
        self._fleet = fleet

    def action(self, action: str) -> Action:
        store, name = store_of(action, self._store)
        found = self._catalog(store).action(name)
        return found if store == self._store else replace(found, id=action)

    def finding(self, finding: str) -> Finding:
        store, name = store_of(finding, self._store)
        found = self._catalog(store).finding(name)
        if store == self._store:
            return found
        causes = (replace(c, action=self._seen(c.action, store)) for c in found.causes)
        return replace(found, id=finding, causes=tuple(causes))

    def edges(self, node: str, *, limit: int) -> list[Edge]:
        store, name = store_of(node, self._store)
        edges = self._catalog(store).edges(name, limit=limit)
        if name.startswith("a") and len(edges) < limit:
            keys = span("suspected", store, name)
            room = limit - len(edges)
            rows = self._fleet.driver.read(lambda tx: tx.range(*keys, limit=room))
            edges += (Edge(name, "suspected", json.loads(value)) for _, value in rows)
        return [
            Edge(self._seen(e.source, store), e.kind, self._seen(e.target, store)) for e in edges
        ]

    def labels(self, nodes: Sequence[str]) -> list[str]:
        owners = [store_of(node, self._store) for node in nodes]
        found = {
            store: iter(self._catalog(store).labels([name for at, name in owners if at == store]))
            for store in {store for store, _ in owners}
        }
        return [next(found[store]) for store, _ in owners]

    def _catalog(self, store: str) -> Catalog:
        return Catalog(self._fleet.store_driver(store))

    def _seen(self, node: str, where: str) -> str:
        """What is called `node` in the store `where`, by the name that it has here."""
        store, name = store_of(node, where)
        return name if store == self._store or name.startswith("file:") else f"{store}:{name}"
