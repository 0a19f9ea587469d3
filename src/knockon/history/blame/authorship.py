"""Finds a file's recorded edits, in a workspace's own log and in a fleet."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from knockon.schemas.authorship import Authorship, name_key
from knockon.schemas.events import Event, to_json
from knockon.schemas.observations import fingerprint
from knockon.schemas.sources import Source
from knockon.store.catalog import Catalog
from knockon.store.kv import Driver, Transaction, pack, span
from knockon.store.log import read_event

MAX_EDITS_BACK = 2000
_PAGE = 50


def index_authorship(tx: Transaction, source: Source, event: Event) -> None:
    """Note which stores know a file of each name. The rest is in each store's own indexes."""
    if isinstance(event.data, Authorship):
        for name in {name_key(file.path) for file in event.data.files}:
            key = pack("authored-in", name, source.store)
            tx.set(key, to_json([source.store, source.workspace]))


@dataclass(frozen=True, slots=True)
class Annal:
    """One store's account of who wrote what. For one question: it keeps what it has read."""

    source: Source
    driver: Driver
    is_own: bool = False
    """It is the history of the workspace that is asking."""
    _read: dict[tuple[str, int], Authorship] = field(default_factory=dict, compare=False)

    @property
    def catalog(self) -> Catalog:
        return Catalog(self.driver)

    def namesakes(self, path: str) -> list[tuple[str, str]]:
        """The workspace's folder and the path of each recorded file that ends as `path` does."""
        rows = _values(self.driver, "authored-name", name_key(path))
        return [(folder, whole) for folder, whole in map(json.loads, rows)]

    def edits(
        self, path: str, wanted: Callable[[Authorship], bool], *, limit: int = MAX_EDITS_BACK
    ) -> list[Authorship]:
        """The file's last wanted edits, oldest first, each with no other file."""
        found: list[Authorship] = []
        for seq in _values(self.driver, "authored", fingerprint(path)):
            record = self._edit(path, int.from_bytes(seq))
            if wanted(record):
                found.append(record)
            if len(found) == limit:
                break
        return found[::-1]

    def _edit(self, path: str, seq: int) -> Authorship:
        if (path, seq) not in self._read:
            record = self.driver.read(lambda tx: read_event(tx, seq)).data
            assert isinstance(record, Authorship)
            files = tuple(file for file in record.files if file.path == path)
            self._read[path, seq] = replace(record, files=files)
        return self._read[path, seq]


class Stores(Protocol):
    driver: Driver

    def store_driver(self, store: str) -> Driver: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Annals:
    """Every history that may be asked."""

    own: Annal | None = None
    fleet: Stores | None = None
    workspace: str = ""
    """Only the fleet's stores with this name or UUID."""
    _opened: dict[str, Annal] = field(default_factory=dict)

    def knowing(self, path: str) -> list[Annal]:
        """Those that may have a file of that name."""
        found = [self.own] if self.own else []
        if self.fleet:
            rows = _values(self.fleet.driver, "authored-in", name_key(path))
            for store, name in map(json.loads, rows):
                is_copy = self.own and self.own.source.store == store
                if self.workspace in ("", store, name) and not is_copy:
                    source = Source(store=store, workspace=name)
                    annal = Annal(source, self.fleet.store_driver(store))
                    found.append(self._opened.setdefault(store, annal))
        return found


def _values(driver: Driver, *prefix: str) -> Iterator[bytes]:
    """Last key first."""
    begin, end = span(*prefix)

    def read(tx: Transaction) -> list[tuple[bytes, bytes]]:
        return tx.range(begin, end, limit=_PAGE, reverse=True)

    while rows := driver.read(read):
        yield from (value for _, value in rows)
        if len(rows) < _PAGE:
            return
        end = rows[-1][0]
