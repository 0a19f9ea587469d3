"""Many sidecars' logs in one database, each laid out just as it is at home."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from knockon.errors import KnockonError
from knockon.history.indexing import index_history
from knockon.schemas.events import Event, plain_event, to_json
from knockon.schemas.sources import Source
from knockon.store.catalog import Catalog
from knockon.store.kv import Driver, Transaction, pack, span
from knockon.store.log import write_event
from knockon.store.prefixed import PrefixedDriver, PrefixedTransaction

_PAGE = 1000


class Fleet:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver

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

    def store_driver(self, store: str) -> Driver:
        return PrefixedDriver(self.driver, _prefix(store))

    def catalog(self, store: str) -> Catalog:
        return Catalog(self.store_driver(store))

    def cursor(self, store: str) -> int:
        """The last of that store's events that is here."""
        return self.driver.read(lambda tx: _cursor(tx, store))

    def ingest(self, source: Source, events: Sequence[Event]) -> int:
        """Add those that are not here yet, in one transaction, and return the new cursor.

        The cursor is read and written with them, so a repeat or a late commit adds nothing.
        """
        documents = [plain_event(event) for event in events]

        def write(tx: Transaction) -> int:
            cursor = before = _cursor(tx, source.store)
            own = PrefixedTransaction(tx, _prefix(source.store))
            for event, document in zip(events, documents, strict=True):
                if event.seq > cursor + 1:
                    raise KnockonError(
                        f"Events {cursor + 1} to {event.seq - 1} of {source.workspace} are "
                        "missing. Add the earlier part of its history first."
                    )
                if event.seq > cursor:
                    write_event(own, event, document)
                    index_history(tx, own, source, event)
                    cursor = event.seq
            if cursor > before:
                tx.set(pack("source", source.store), to_json(asdict(source)))
                tx.set(pack("cursor", source.store), cursor.to_bytes(8))
            return cursor

        return self.driver.transact(write)


def _prefix(store: str) -> bytes:
    return pack("store", store)


def _cursor(tx: Transaction, store: str) -> int:
    return int.from_bytes(tx.get(pack("cursor", store)) or b"")
