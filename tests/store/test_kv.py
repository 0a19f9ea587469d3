"""The contract that every driver keeps."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.store.foundationdb import FoundationDriver
from knockon.store.kv import MAX_KEY_BYTES, MAX_VALUE_BYTES, PrefixedDriver, pack, read_values, span
from knockon.store.sqlite import SqliteDriver
from tests.support.foundation import RealCluster, install_double


@pytest.fixture(params=["sqlite", "prefixed", "double", "cluster"])
def driver(request, tmp_path, monkeypatch):
    if request.param == "cluster":
        with closing(RealCluster()) as cluster:
            yield cluster.driver()
    elif request.param == "double":
        yield FoundationDriver(install_double(tmp_path, monkeypatch).file, timeout_s=60)
    else:
        with closing(SqliteDriver(tmp_path / "kv.sqlite")) as driver:
            if request.param == "prefixed":
                put(driver, [(b"l", b"a neighbour's"), (b"n", b"another's")])
            yield PrefixedDriver(driver, b"m") if request.param == "prefixed" else driver


def room(driver):
    """The longest key, since a prefix counts towards the limit."""
    return MAX_KEY_BYTES - len(getattr(driver, "_prefix", b""))


def put(driver, pairs):
    driver.transact(lambda tx: [tx.set(key, value) for key, value in pairs])


def keys(driver, begin=b"", end=b"\xff", limit=1000, **options):
    rows = driver.read(lambda tx: tx.range(begin, end, limit=limit, **options))
    return [key for key, _ in rows]


def test_ranges_are_ordered_half_open_and_limited(driver):
    put(driver, [(key, b"") for key in (b"c", b"a", b"b\0", b"b", b"\x80")])

    assert keys(driver) == [b"a", b"b", b"b\0", b"c", b"\x80"]
    assert keys(driver, b"b", b"c") == [b"b", b"b\0"]
    assert keys(driver, limit=2, reverse=True) == [b"\x80", b"c"]
    assert driver.read(lambda tx: (tx.get(b"a"), tx.get(b"z"))) == (b"", None)


@pytest.mark.parametrize("count", [0, 1, 3, 257, 600])
def test_many_keys_are_read_at_once_in_the_order_asked(driver, count):
    stored = {b"k%d" % n: b"v" * (n % 3) for n in range(0, 600, 2)}
    put(driver, stored.items())
    asked = [b"k%d" % (n * 7 % 400) for n in range(count)]

    assert driver.read(lambda tx: tx.get_many(asked)) == [stored.get(key) for key in asked]


def test_a_transaction_sees_its_own_writes_and_leaves_none_if_it_fails(driver):
    put(driver, [(b"a", b"1")])

    def fail(tx):
        tx.clear(b"a")
        tx.set(b"b", b"2")
        raise LookupError(tx.range(b"", b"\xff", limit=9))

    with pytest.raises(LookupError) as raised:
        driver.transact(fail)
    assert raised.value.args == ([(b"b", b"2")],)
    assert keys(driver) == [b"a"]


@pytest.mark.parametrize(
    ("what", "pairs"),
    [
        ("key", [(b"k" * (MAX_KEY_BYTES + 1), b"")]),
        ("value", [(b"k", bytes(MAX_VALUE_BYTES + 1))]),
        ("transaction", [(pack(number), bytes(MAX_VALUE_BYTES)) for number in range(100)]),
    ],
)
def test_what_would_not_fit_foundationdb_is_refused_whole(driver, what, pairs):
    put(driver, [(b"f" * room(driver), bytes(MAX_VALUE_BYTES))])
    with pytest.raises(ValueError, match=f"A {what} of"):
        put(driver, [(b"innocent", b""), *pairs])
    assert keys(driver) == [b"f" * room(driver)]


def test_an_empty_or_inverted_range_and_a_limit_of_nothing_give_nothing(driver):
    put(driver, [(b"a", b""), (b"b", b"")])

    assert keys(driver, b"a", b"a") == keys(driver, b"c", b"a") == keys(driver, limit=0) == []


def test_a_range_longer_than_one_reply_comes_whole_in_either_order(driver):
    pairs = [(pack(number), bytes([number]) * 20_000) for number in range(60)]
    put(driver, pairs)

    assert driver.read(lambda tx: tx.range(b"", b"\xff", limit=99)) == pairs
    assert driver.read(lambda tx: tx.range(b"", b"\xff", limit=50, reverse=True)) == pairs[:9:-1]


def test_threads_that_read_and_write_the_same_keys_lose_nothing(driver):
    def add(tx):
        count, rows = int(tx.get(b"count") or 0), tx.range(*span("row"), limit=99)
        time.sleep(0.001)
        tx.set(b"count", b"%d" % (count + 1))
        tx.set(pack("row", len(rows)), b"")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(driver.transact, [add] * 24))

    assert driver.read(lambda tx: tx.get(b"count")) == b"24"
    assert keys(driver, *span("row")) == [pack("row", number) for number in range(24)]


PARTS = st.tuples(st.text("\0\1a\xff\udce9", max_size=3), st.integers(0, 2**63))


@settings(derandomize=True, database=None, deadline=None)
@given(PARTS, PARTS)
def test_keys_sort_as_their_parts_do_and_a_span_holds_only_its_own(one, other):
    begin, end = span(one[0])
    assert (pack(*one) < pack(*other)) == (one < other)
    assert (begin <= pack(*other) < end) == (one[0] == other[0])


@pytest.mark.parametrize("page", [1, 3, 4, 6, 7])
def test_a_range_is_read_whole_in_either_order_whatever_the_page(driver, page):
    values = [b"%d" % number for number in range(6)]
    put(driver, [(pack("row", number), value) for number, value in enumerate(values)])
    put(driver, [(pack("above", 0), b"other"), (pack("under", 0), b"other")])

    assert list(read_values(driver, *span("row"), page=page)) == values
    assert list(read_values(driver, *span("row"), page=page, reverse=True)) == values[::-1]
