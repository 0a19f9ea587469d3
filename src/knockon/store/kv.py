"""The ordered key-value interface that the log is written over, with FoundationDB's limits."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Protocol, TypeVar

from knockon.errors import KnockonError, UnavailableError

MAX_KEY_BYTES = 10_000
MAX_VALUE_BYTES = 100_000
MAX_TRANSACTION_BYTES = 10_000_000

T = TypeVar("T")


class TooLargeError(KnockonError, ValueError):
    """A key, a value or a transaction is over its limit. Nothing was written."""


class TooOldError(UnavailableError):
    """A transaction keeps outliving FoundationDB's five seconds. A smaller one may not."""


def require_sizes(key: bytes, value: bytes, written: int) -> None:
    for what, size, limit in (
        ("key", len(key), MAX_KEY_BYTES),
        ("value", len(value), MAX_VALUE_BYTES),
        ("transaction", written, MAX_TRANSACTION_BYTES),
    ):
        if size > limit:
            raise TooLargeError(f"A {what} of {size} bytes is over the store's limit of {limit}.")


class Transaction(Protocol):
    """A consistent view of the keys, which includes its own writes."""

    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """As `get` for each, in one trip to the database."""

    def set(self, key: bytes, value: bytes) -> None: ...

    def clear(self, key: bytes) -> None: ...

    def range(
        self, begin: bytes, end: bytes, *, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        """At most `limit` pairs with `begin <= key < end`, in key order."""


class Driver(Protocol):
    """A database that runs transactions."""

    def transact(self, body: Callable[[Transaction], T]) -> T:
        """Commit all of `body`'s writes or none. It may be run again, so it has no other effect."""

    def read(self, body: Callable[[Transaction], T]) -> T:
        """Like `transact`, for a body that only reads."""

    def close(self) -> None: ...


def pack(*parts: str | int) -> bytes:
    """A key that sorts as its parts do. Numbers are not negative."""
    return b"".join(
        [b"\x1c" + part.to_bytes(8) if isinstance(part, int) else _text(part) for part in parts]
    )


@lru_cache(maxsize=256)
def _text(part: str) -> bytes:
    return b"\x02" + part.encode("utf-8", "surrogatepass").replace(b"\0", b"\0\xff") + b"\0"


def span(*prefix: str | int) -> tuple[bytes, bytes]:
    """The range of the keys that have more parts after `prefix`."""
    packed = pack(*prefix)
    return packed + b"\0", packed + b"\xff"


def read_values(
    driver: Driver,
    begin: bytes,
    end: bytes,
    decode: Callable[[Transaction, bytes], Any] = lambda tx, value: value,
    *,
    page: int = 100,
    reverse: bool = False,
) -> Iterator[Any]:
    """The values in a range. Each page has its own transaction, so a long walk holds nothing up."""

    def read(tx: Transaction) -> list[tuple[bytes, Any]]:
        rows = tx.range(begin, end, limit=page, reverse=reverse)
        return [(key, decode(tx, value)) for key, value in rows]

    while begin < end:
        rows = driver.read(read)
        yield from (value for _, value in rows)
        if len(rows) < page:
            return
        begin, end = (begin, rows[-1][0]) if reverse else (rows[-1][0] + b"\0", end)


class PrefixedTransaction:
    """A transaction on the keys that begin with one prefix, which its user does not see."""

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
    """One store's part of a database that many share."""

    def __init__(self, driver: Driver, prefix: bytes) -> None:
        self._driver = driver
        self._prefix = prefix

    def transact(self, body: Callable[[Transaction], T]) -> T:
        return self._driver.transact(lambda tx: body(PrefixedTransaction(tx, self._prefix)))

    def read(self, body: Callable[[Transaction], T]) -> T:
        return self._driver.read(lambda tx: body(PrefixedTransaction(tx, self._prefix)))

    def close(self) -> None:
        """The database is its owner's to close."""
