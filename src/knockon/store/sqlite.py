"""The embedded driver. A kill loses no commit; a power cut may lose the last moments."""

import contextlib
import sqlite3
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from knockon.errors import KnockonError, UnavailableError
from knockon.store.kv import Transaction, require_sizes

T = TypeVar("T")
_CACHE_KB = 16_000
_KEYS_PER_QUERY = 256
_ROWS_PER_INSERT = 16
TABLE = "CREATE TABLE IF NOT EXISTS kv (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID"


class DamagedError(KnockonError):
    """Some of a workspace's log cannot be read."""

    def __init__(self, file: Path | str, cause: str) -> None:
        super().__init__(
            f"{file} is damaged: {cause}. Your files are untouched. Run `knockon doctor --repair` "
            "to save what can be read, or move it aside to begin a new history."
        )


class _Transaction:
    """A `kv.Transaction` that inserts in batches, as each statement lets other threads run."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._written = 0
        self._unsent: list[bytes] = []
        """Keys and values by turns."""

    def get(self, key: bytes) -> bytes | None:
        row = self._execute("SELECT value FROM kv WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found: dict[bytes, bytes] = {}
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            some = list(keys[start : start + _KEYS_PER_QUERY])
            # Filled up to a power of two, so that few statements have to be compiled and kept.
            some += some[:1] * ((1 << (len(some) - 1).bit_length()) - len(some))
            marks = ",".join("?" * len(some))
            found.update(self._execute(f"SELECT key, value FROM kv WHERE key IN ({marks})", some))
        return [found.get(key) for key in keys]

    def set(self, key: bytes, value: bytes) -> None:
        # SQLite would take more, but whatever is stored here must also fit a FoundationDB replica.
        self._written += len(key) + len(value)
        require_sizes(key, value, self._written)
        self._unsent += (key, value)
        if len(self._unsent) == 2 * _ROWS_PER_INSERT:
            self.flush()

    def clear(self, key: bytes) -> None:
        self._execute("DELETE FROM kv WHERE key = ?", (key,))

    def range(
        self, begin: bytes, end: bytes, *, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        order = "DESC" if reverse else "ASC"
        query = f"SELECT key, value FROM kv WHERE key >= ? AND key < ? ORDER BY key {order} LIMIT ?"
        return self._execute(query, (begin, end, limit)).fetchall()

    def flush(self) -> None:
        if self._unsent:
            rows, self._unsent = self._unsent, []
            marks = ",".join(["(?, ?)"] * (len(rows) // 2))
            self._connection.execute(f"INSERT OR REPLACE INTO kv VALUES {marks}", rows)

    def _execute(self, statement: str, values: Sequence[object]) -> sqlite3.Cursor:
        self.flush()
        return self._connection.execute(statement, values)


class SqliteDriver:
    """A `kv.Driver` on one file. Safe to use from several threads; transactions take turns."""

    def __init__(self, path: Path, *, lock_wait_s: float = 1, read_only: bool = False) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._lock_wait_ms = round(lock_wait_s * 1000)
        self._locked_out = False
        try:
            self._connection = sqlite3.connect(
                f"{path.absolute().as_uri()}?mode=ro" if read_only else path,
                timeout=lock_wait_s,
                isolation_level=None,
                check_same_thread=False,
                uri=read_only,
            )
            # A page of history reads rows all over the tree, which outgrow the default of 2 MB.
            self._connection.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
            if not read_only:
                self._connection.executescript(
                    f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {TABLE}"
                )
        except sqlite3.Error as error:
            raise explain(self._path, error) from error

    def transact(self, body: Callable[[Transaction], T]) -> T:
        with self._lock:
            try:
                result = self._run("BEGIN IMMEDIATE", body)
            except UnavailableError:
                self._note_lockout(locked_out=True)
                raise
            self._note_lockout(locked_out=False)
            return result

    def read(self, body: Callable[[Transaction], T]) -> T:
        return self._run("BEGIN", body)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def release_memory(self) -> None:
        """Empty the page cache. The system's own still has the pages."""
        with self._lock, contextlib.suppress(sqlite3.Error):
            self._connection.execute("PRAGMA shrink_memory")

    def rescue(self) -> None:
        """If the file was deleted while it was open, write it out again. Close it next."""
        draft = self._path.with_suffix(".rescued")
        with self._lock, contextlib.suppress(sqlite3.Error, OSError):
            if not self._path.exists():
                with contextlib.closing(sqlite3.connect(draft)) as copy:
                    self._connection.backup(copy)
                for ending in ("-wal", "-shm"):
                    Path(f"{self._path}{ending}").unlink(missing_ok=True)
                draft.replace(self._path)

    def _note_lockout(self, *, locked_out: bool) -> None:
        """Only the first writer waits: a queue of them, each waiting in turn, would look frozen."""
        if locked_out != self._locked_out:
            self._locked_out = locked_out
            wait_ms = 0 if locked_out else self._lock_wait_ms
            self._connection.execute(f"PRAGMA busy_timeout = {wait_ms}")

    def _run(self, begin: str, body: Callable[[Transaction], T]) -> T:
        with self._lock:
            try:
                self._connection.execute(begin)
                try:
                    result = body(transaction := _Transaction(self._connection))
                    transaction.flush()
                    self._connection.execute("COMMIT")
                finally:
                    if self._connection.in_transaction:
                        self._connection.execute("ROLLBACK")
            except sqlite3.Error as error:
                raise explain(self._path, error) from error
            return result


def explain(path: Path, error: sqlite3.Error) -> KnockonError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return UnavailableError(
            f"Another program holds a lock on {path}, so nothing was recorded. "
            "Close that program and try again."
        )
    if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        return UnavailableError(
            f"Cannot write to {path}: {error}. Free some disk space and try again."
        )
    # A table that is missing, or cannot be understood, is only a general error to SQLite.
    is_damage = name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"))
    if is_damage and path.name == "log.sqlite":
        return DamagedError(path, str(error))
    return KnockonError(
        f"Cannot use {path}: {error}. Your files are untouched. Restore it from a "
        "backup, or move it aside to begin a new history."
    )
