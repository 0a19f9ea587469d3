"""One store's part of a database that many share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from knockon.store.kv import Driver, Transaction

T = TypeVar("T")


class PrefixedTransaction:
    def __init__(self, tx: Transaction, prefix: bytes) -> None:
        self._tx = tx
        self._prefix = prefix

    def get(self, key: bytes) -> bytes | None:
        return self._tx.get(self._prefix + key)

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return self._tx.get_many([self._prefix + key for key in keys])

    def set(self, key: bytes, value: bytes) -> None:
        self._tx.set(self._prefix + key, value)

    def clear(self, key: bytes) -> None:
        self._tx.clear(self._prefix + key)

    def range(
        self, begin: bytes, end: bytes, *, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        prefix = self._prefix
        rows = self._tx.range(prefix + begin, prefix + end, limit=limit, reverse=reverse)
        return [(key[len(prefix) :], value) for key, value in rows]


class PrefixedDriver:
    def __init__(self, driver: Driver, prefix: bytes) -> None:
        self._driver = driver
        self._prefix = prefix

    def transact(self, body: Callable[[Transaction], T]) -> T:
        return self._driver.transact(lambda tx: body(PrefixedTransaction(tx, self._prefix)))

    def read(self, body: Callable[[Transaction], T]) -> T:
        return self._driver.read(lambda tx: body(PrefixedTransaction(tx, self._prefix)))

    def close(self) -> None:
        """The database is its owner's to close."""
