"""The FoundationDB driver, on the official binding, which is imported only when it is used."""

import importlib
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from knockon.errors import KnockonError, UnavailableError
from knockon.store.kv import (
    MAX_TRANSACTION_BYTES,
    PrefixedTransaction,
    TooLargeError,
    TooOldError,
    Transaction,
    pack,
    require_sizes,
)

API_VERSION = 630
PREFIX = pack("knockon")

_TOO_OLD = 1007
_CANCELLED = (1025, 1101)
_TIMED_OUT = 1031
_TOO_LARGE = (2101, 2102, 2103)
_CONNECTION = re.compile(rb"[^@:]+:[^@:]+@[^@]+")
_MAX_CLUSTER_FILE_BYTES = 60_000

T = TypeVar("T")


class _Transaction:
    """One of the binding's transactions, as a `kv.Transaction`."""

    def __init__(self, native: Any, mode: object) -> None:
        self._native = native
        self._mode = mode
        self._written = 0

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        asked = [self._native.get(key) for key in keys]
        return [bytes(found) if found.present() else None for found in asked]

    def set(self, key: bytes, value: bytes) -> None:
        self._written += len(key) + len(value)
        require_sizes(key, value, self._written)
        self._native.set(key, value)

    def clear(self, key: bytes) -> None:
        self._native.clear(key)

    def range(
        self, begin: bytes, end: bytes, *, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        if limit == 0 or begin >= end:  # To the binding, a limit of 0 means no limit.
            return []
        rows = self._native.get_range(begin, end, limit, reverse, streaming_mode=self._mode)
        return [(row.key, row.value) for row in rows]


class FoundationDriver:
    """A `kv.Driver` on a cluster, for any thread. Making one does not contact the cluster.

    A body may run again after it was committed, and one that timed out may still be committed.
    So it has to read whatever tells it that its work is done.
    """

    def __init__(self, cluster_file: str, *, timeout_s: float = 10, prefix: bytes = PREFIX) -> None:
        _require_cluster_file(cluster_file)
        self._file = cluster_file
        self._timeout_s = timeout_s
        self._prefix = prefix
        self._fdb = _binding()
        self._lock = threading.Lock()
        self._running: set[Any] = set()
        self._closed = False
        try:
            self._database = self._fdb.open(cluster_file)
        except self._fdb.FDBError as error:
            raise KnockonError(
                f"FoundationDB cannot use the cluster file {cluster_file}: {_text(error)}. "
                "Copy it afresh from one of the cluster's servers, or save it with no byte order "
                "mark, which the client library refuses."
            ) from error

    def transact(self, body: Callable[[Transaction], T]) -> T:
        return self._run(body, commit=True)

    def read(self, body: Callable[[Transaction], T]) -> T:
        return self._run(body, commit=False)

    def close(self) -> None:
        """Whoever is waiting for the cluster gets `UnavailableError` at once."""
        with self._lock:
            self._closed = True
            for native in self._running:
                native.cancel()

    def _run(self, body: Callable[[Transaction], T], *, commit: bool) -> T:
        native = self._database.create_transaction()
        # There is no timeout by default. This one spans the retries.
        native.options.set_timeout(max(1, min(round(self._timeout_s * 1000), 2**31 - 1)))
        with self._lock:
            self._running.add(native)
        try:
            return self._retry(native, body, commit=commit)
        except self._fdb.FDBError as error:
            raise self._explain(error) from error
        finally:
            with self._lock:
                self._running.discard(native)

    def _retry(self, native: Any, body: Callable[[Transaction], T], *, commit: bool) -> T:
        was_too_old = False
        while not self._closed:
            try:
                tx = _Transaction(native, self._fdb.StreamingMode.want_all)
                result = body(PrefixedTransaction(tx, self._prefix))
                if commit:
                    native.commit().wait()
                return result
            except self._fdb.FDBError as error:
                # A cluster's recovery ages a read once. A write's caller can try a smaller one.
                if error.code == _TOO_OLD and (commit or was_too_old):
                    raise
                was_too_old |= error.code == _TOO_OLD
                native.on_error(error).wait()
        raise self._fdb.FDBError(_CANCELLED[0])

    def _explain(self, error: Any) -> KnockonError:
        cluster = f"The FoundationDB cluster in {self._file}"
        if error.code == _TIMED_OUT:
            return UnavailableError(
                f"{cluster} did not answer within {self._timeout_s:g} s. Check with `fdbcli --exec "
                "status` that it is up and configured, and that the client library has the "
                "server's major and minor version."
            )
        if error.code == _TOO_OLD:
            return TooOldError(
                f"{cluster} took over 5 s for one transaction. Try again, or ask for less."
            )
        if error.code in _TOO_LARGE:
            return TooLargeError(
                f"A transaction of over {MAX_TRANSACTION_BYTES} bytes, with what it read, was "
                f"refused by FoundationDB: {_text(error)}."
            )
        if error.code in _CANCELLED:
            return UnavailableError("Knockon stopped before FoundationDB answered. Try again.")
        return UnavailableError(
            f"{cluster} failed: {_text(error)}. Check it with `fdbcli --exec status`."
        )


def _text(error: Any) -> str:
    text = error.description
    return f"{text.decode() if isinstance(text, bytes) else text} (error {error.code})"


def _require_cluster_file(file: str) -> None:
    remedy = "Copy fdb.cluster from one of the cluster's servers, and name that."
    try:
        with open(file, "rb") as stream:
            content = stream.read(_MAX_CLUSTER_FILE_BYTES)
    except OSError as error:
        raise KnockonError(
            f"Cannot read the cluster file {file}: {error.strerror}. {remedy}"
        ) from error
    if not _CONNECTION.fullmatch(re.sub(rb"#.*", b"", content)):
        raise KnockonError(
            f"{file} is not a cluster file, which holds DESCRIPTION:ID@HOST:PORT. {remedy}"
        )


def _binding() -> Any:
    try:
        fdb = importlib.import_module("fdb")
    except ImportError as error:
        raise KnockonError(
            "FoundationDB's Python binding is not installed. "
            "Run `pip install 'foundationdb==7.3.*'`."
        ) from error
    if not hasattr(fdb, "is_api_version_selected"):
        raise KnockonError(
            "The installed `fdb` module is not FoundationDB's binding. "
            "Run `pip uninstall fdb`, then `pip install 'foundationdb==7.3.*'`."
        )
    try:
        if not fdb.is_api_version_selected():
            fdb.api_version(API_VERSION)
    except (RuntimeError, AttributeError) as error:  # The latter: a function that it lacks.
        raise KnockonError(
            f"FoundationDB's binding and client library do not match: {str(error).rstrip('.')}. "
            "Install both in the server's major and minor version, as with "
            "`pip install 'foundationdb==7.3.*'`."
        ) from error
    except Exception as error:  # The binding raises just that for a library that is not there.
        raise KnockonError(
            f"Cannot load FoundationDB's client library, libfdb_c: {str(error).rstrip('.!')}. "
            "Install the foundationdb-clients package in the server's major and minor version."
        ) from error
    return fdb
