"""What history queries read from: one workspace, or a fleet."""

from dataclasses import dataclass
from pathlib import Path

from knockon.errors import KnockonError, NotFoundError
from knockon.history.fleet.fleet import Fleet
from knockon.history.index.local import LocalIndex
from knockon.schemas.sources import Source, reports_of, store_of
from knockon.store.catalog import Catalog
from knockon.store.kv import Driver
from knockon.store.log import EventLog

MAX_MERGED_STORES = 8
"""For a workspace with more stores than this, the fleet's rows are read and sifted."""
_LISTED = "GET /v1/workspaces lists them"


@dataclass(frozen=True, slots=True)
class _Workspace:
    """One workspace, with the methods of a `Fleet`."""

    own: Source
    log: EventLog
    own_catalog: Catalog
    driver: LocalIndex

    def sources(self) -> list[Source]:
        return [self.own]

    def source(self, store: str) -> Source | None:
        return self.own if store == self.own.store else None

    def catalog(self, store: str) -> Catalog:
        return self.own_catalog

    def store_driver(self, store: str) -> Driver:
        return self.log.driver

    def cursor(self, store: str) -> int:
        return self.log.last_seq


class Reader:
    """The stores that queries read, and their index. Every method blocks, but `is_current`."""

    def __init__(self, stores: Fleet | _Workspace) -> None:
        self._index = stores.driver if isinstance(stores, _Workspace) else None
        self.own = stores.own if isinstance(stores, _Workspace) else None
        """The workspace, unless this is a fleet."""
        self.driver: Driver = stores.driver
        """Holds the rows that `index_history` writes."""
        self.sources = stores.sources
        self.source = stores.source
        self.catalog = stores.catalog
        self.store_driver = stores.store_driver
        self.last_seq = stores.cursor

    @classmethod
    def of_workspace(
        cls, source: Source, log: EventLog, catalog: Catalog, folder: Path
    ) -> "Reader":
        """Make only one for a folder. It touches nothing until it is used."""
        return cls(_Workspace(source, log, catalog, LocalIndex(source, log, folder)))

    def is_current(self) -> bool:
        """Whether every event is indexed."""
        if self._index is None or self.own is None:
            return True
        return self._index.cursor >= self.last_seq(self.own.store)

    def index_batch(self, goal: int) -> bool:
        """Index one batch of events. Returns whether the event `goal` is indexed."""
        return self._index is None or self._index.index_batch(goal)

    def release_memory(self) -> None:
        if self._index:
            self._index.release_memory()

    def close(self) -> None:
        """A fleet is its owner's to close."""
        if self._index:
            self._index.close()

    def stores(self, workspace: str) -> list[str] | None:
        """Those that a workspace's name or a store's id stands for. `None` is all of them."""
        if not workspace:
            return None
        if self.source(workspace):
            return [workspace]
        if found := [each.store for each in self.sources() if each.workspace == workspace]:
            return found
        raise KnockonError(f"There is no workspace {workspace[:200]!r} here; {_LISTED}.")

    def locate(self, name: str, workspace: str = "") -> tuple[Source, str]:
        """The store that `name` is in, and `name` without that store's id before it."""
        store, _, rest = name.partition(":")
        stores = self.stores(workspace)
        source = self.source(store) if rest else None
        if source:
            if store_of(rest, "")[0]:
                raise NotFoundError(f"{name[:200]!r} names two stores. A global id is STORE:ID.")
            if stores is not None and store not in stores:
                raise NotFoundError(f"{name[:200]!r} is not in {workspace[:200]!r}.")
            return source, rest
        sources = self.sources() if stores is None else list(filter(None, map(self.source, stores)))
        # A report must not make ambiguous the short ids that worked before it.
        sources = [each for each in sources if each != reports_of(each.workspace)] or sources
        if len(sources) == 1:
            return sources[0], name
        if not sources or (rest and len(store) == 36 and store.count("-") == 4):
            raise NotFoundError(f"There is no store with {name[:200]!r} here; {_LISTED}.")
        raise KnockonError(
            f"{name[:200]!r} could be in any of {len(sources)} stores. Give its global id, "
            f"STORE:ID, or the store as `workspace`; {_LISTED}."
        )
