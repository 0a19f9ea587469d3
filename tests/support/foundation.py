"""A double of FoundationDB's binding, with its documented limits, errors and isolation.

A transaction reads one version and its own writes. Its commit is refused if anything that it read
has been written since. Only its age is simulated, so that a busy machine cannot fail a test.
"""

import bisect
import os
import sys
import threading
import time
import uuid
from collections import Counter, deque, namedtuple
from pathlib import Path
from types import SimpleNamespace

import pytest

from knockon.store.foundationdb import FoundationDriver
from knockon.store.kv import pack

KeyValue = namedtuple("KeyValue", "key value")

_DESCRIPTIONS = {
    1007: b"Transaction is too old to perform reads or be committed",
    1020: b"Transaction not committed due to conflict with another transaction",
    1021: b"Transaction may or may not have committed",
    1025: b"Operation aborted because the transaction was cancelled",
    1031: b"Operation aborted because the transaction timed out",
    2004: b"Key outside legal range",
    2101: b"Transaction exceeds byte limit",
    2102: b"Key length exceeds limit",
    2103: b"Value length exceeds limit",
    2104: b"Connection string invalid",
}
_RETRIED = (1007, 1020, 1021)

FAULTS = {
    "conflict": (1020, "never"),
    "unknown, committed": (1021, "now"),
    "unknown, lost": (1021, "never"),
    "timeout, committed": (1031, "now"),
    "timeout, lost": (1031, "never"),
    "timeout, late": (1031, "before the next"),
    "timeout, later": (1031, "after the next"),
    "too old": (1007, "never"),
}
"""What a commit raises, and when it reaches the database."""


class FDBError(Exception):
    def __init__(self, code):
        self.code = code
        self.description = _DESCRIPTIONS[code]


class Cluster:
    def __init__(self, file):
        self.file = str(file)
        self.faults = deque()
        """For the coming commits: keys of `FAULTS`, or None to leave one alone."""
        self.seconds_per_read = 0.0
        self.max_transaction_bytes = 10_000_000
        self.raised = Counter()
        self.transactions = 0
        self.waiting = 0
        self.changed = threading.Condition()
        self.up = True
        self.wipe()

    def wipe(self):
        with self.changed:
            self.keys, self.versions, self.commits, self._in_flight = [], {}, [], []

    def set_up(self, up):
        with self.changed:
            self.up = up
            self.changed.notify_all()

    def contents(self):
        with self.changed:
            latest = {key: self.versions[key][-1][1] for key in self.keys}
        return {key: value for key, value in latest.items() if value is not None}

    def error(self, code):
        self.raised[code] += 1
        return FDBError(code)

    def value(self, key, version):
        return next((v for at, v in reversed(self.versions.get(key, ())) if at <= version), None)

    def commit(self, version, reads, writes):
        code, lands = FAULTS.get(self.faults.popleft() if self.faults else None, (None, "now"))
        earlier, self._in_flight = self._in_flight, []
        for when, *late in earlier:
            if when == "before the next":
                self._apply(*late)
        if lands == "now" and not self._apply(version, reads, writes):
            code = code or 1020
        for when, *late in earlier:
            if when == "after the next":
                self._apply(*late)
        if lands.endswith("the next"):
            self._in_flight.append((lands, version, list(reads), dict(writes)))
        if code:
            raise self.error(code)

    def _apply(self, version, reads, writes):
        for written in self.commits[version:] if reads else ():
            if any(
                bisect.bisect_left(written, a) < bisect.bisect_left(written, b) for a, b in reads
            ):
                return False
        self.commits.append(sorted(writes))
        for key, value in writes.items():
            if key not in self.versions:
                bisect.insort(self.keys, key)
            self.versions.setdefault(key, []).append((len(self.commits), value))
        return True


class _Value:
    """Like the binding's, it is not None even for a key that is absent."""

    def __init__(self, value):
        self._value = value

    def present(self):
        return self._value is not None

    def __bytes__(self):
        return self._value


class _Transaction:
    def __init__(self, cluster):
        self._cluster = cluster
        self._born = time.monotonic()
        self._deadline = None
        self._cancelled = False
        self.options = SimpleNamespace(set_timeout=self._set_timeout)
        cluster.transactions += 1
        self._reset()

    def get(self, key):
        with self._cluster.changed:
            self._read(key)
            if key in self._writes:
                return _Value(self._writes[key])
            self._reads.append((key, key + b"\0"))
            return _Value(self._cluster.value(key, self._version))

    def get_range(self, begin, end, limit=0, reverse=False, streaming_mode=None):
        cluster = self._cluster
        with cluster.changed:
            self._read(begin)
            keys = cluster.keys
            stored = keys[bisect.bisect_left(keys, begin) : bisect.bisect_left(keys, end)]
            own = (key for key in self._writes if begin <= key < end)
            rows = []
            for key in sorted({*stored, *own}, reverse=reverse):
                value = self._writes.get(key, cluster.value(key, self._version))
                if value is not None:
                    rows.append(KeyValue(key, value))
                    if len(rows) == limit:
                        begin, end = (key, end) if reverse else (begin, key + b"\0")
                        break
            self._reads.append((begin, end))
            return iter(rows)

    def set(self, key, value):
        for code, is_bad in (
            (2004, key >= b"\xff"),
            (2102, len(key) > 10_000),
            (2103, len(value or b"") > 100_000),
        ):
            self._deferred = self._deferred or (code if is_bad else None)
        self._writes[key] = value
        self._written += 3 * len(key) + 1 + len(value or b"")  # Its conflict range counts too.

    def clear(self, key):
        self.set(key, None)

    def commit(self):
        """Nothing is known until the future is waited for."""
        return SimpleNamespace(wait=self._commit)

    def on_error(self, error):
        def wait():
            if error.code not in _RETRIED:
                raise error
            self._check_alive()
            self._reset()

        return SimpleNamespace(wait=wait)

    def cancel(self):
        with self._cluster.changed:
            self._cancelled = True
            self._cluster.changed.notify_all()

    def _set_timeout(self, milliseconds):
        self._deadline = self._born + milliseconds / 1000 if milliseconds else None

    def _reset(self):
        self._version, self._reads, self._writes = None, [], {}
        self._age_s, self._written, self._deferred = 0.0, 0, None

    def _commit(self):
        cluster = self._cluster
        with cluster.changed:
            if self._deferred:
                raise cluster.error(self._deferred)
            if not self._writes:
                return
            size = self._written + sum(len(begin) + len(end) for begin, end in self._reads)
            if size > cluster.max_transaction_bytes:
                raise cluster.error(2101)
            self._reach()
            cluster.commit(self._version, self._reads, self._writes)

    def _read(self, key):
        if key >= b"\xff":
            raise self._cluster.error(2004)
        self._reach()
        self._age_s += self._cluster.seconds_per_read

    def _reach(self):
        """With the cluster away this waits for the timeout, and for ever if there is none."""
        cluster = self._cluster
        assert self._deadline, "A transaction without a timeout would hang in an outage."
        while not (cluster.up or self._cancelled):
            cluster.waiting += 1
            cluster.changed.wait(max(self._deadline - time.monotonic(), 0))
            cluster.waiting -= 1
            if not cluster.up:
                self._check_alive()
        if self._cancelled:
            raise cluster.error(1025)
        if self._age_s > 5:
            raise cluster.error(1007)
        if self._version is None:
            self._version = len(cluster.commits)

    def _check_alive(self):
        if self._cancelled:
            raise self._cluster.error(1025)
        if time.monotonic() >= self._deadline:
            raise self._cluster.error(1031)


class Binding:
    """Stands for the module `fdb`, most of which is missing until a version is selected."""

    def __init__(self, cluster):
        self._cluster = cluster
        self.selected = None

    def is_api_version_selected(self):
        return self.selected is not None

    def api_version(self, version):
        if self.selected not in (None, version):
            raise RuntimeError(f"FDB API already loaded at version {self.selected}")
        self.selected = version
        self.FDBError, self.open = FDBError, self._open
        self.StreamingMode = SimpleNamespace(want_all=-2)

    def _open(self, cluster_file):
        if Path(cluster_file).read_text().strip() != Path(self._cluster.file).read_text().strip():
            raise FDBError(2104)
        return SimpleNamespace(create_transaction=lambda: _Transaction(self._cluster))


def install_double(folder, monkeypatch):
    file = folder / "fdb.cluster"
    file.write_text("test:double@127.0.0.1:4500\n")
    cluster = Cluster(file)
    monkeypatch.setitem(sys.modules, "fdb", Binding(cluster))
    return cluster


class RealCluster:
    """The cluster that FDB_CLUSTER_FILE names. A test has a random key prefix of its own."""

    def __init__(self):
        self.file = os.environ.get("FDB_CLUSTER_FILE")
        if not self.file:
            pytest.skip("FDB_CLUSTER_FILE names no FoundationDB cluster")
        self.prefix = pack("knockon-test", uuid.uuid4().hex)

    def driver(self, *, timeout_s=60):
        return FoundationDriver(self.file, timeout_s=timeout_s, prefix=self.prefix)

    def inject(self, monkeypatch):
        """Make `faults` work as the double's do, except that no commit comes late."""
        self.driver()
        self.faults, self.raised, fdb = deque(), Counter(), sys.modules["fdb"]
        commit, lock = fdb.Transaction.commit, threading.Lock()

        def faulty(native):
            with lock:
                fault = self.faults.popleft() if self.faults else None
                if fault is None:
                    return commit(native)
                code, lands = FAULTS[fault]
                self.raised[code] += 1
            if lands == "now":
                commit(native).wait()
            raise fdb.FDBError(code)

        monkeypatch.setattr(fdb.Transaction, "commit", faulty)

    def close(self):
        self.driver()
        self.faults = deque()
        native = sys.modules["fdb"].open(self.file).create_transaction()
        native.options.set_timeout(60_000)
        native.clear_range_startswith(self.prefix)
        native.commit().wait()
