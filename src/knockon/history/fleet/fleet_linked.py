"""One store's catalog in a fleet, where a reported failure has its causes in other stores."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from knockon.schemas.events import to_json
from knockon.schemas.records import Action, Finding
from knockon.schemas.sources import Source, home_of
from knockon.store.catalog import Catalog
from knockon.store.indexes import Edge
from knockon.store.kv import Driver, Transaction, pack, span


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
