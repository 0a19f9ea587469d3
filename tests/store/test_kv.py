"""The contract that every driver keeps."""

from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.store.kv import MAX_KEY_BYTES, MAX_VALUE_BYTES, pack, span
from knockon.store.sqlite import SqliteDriver


@pytest.fixture
def driver(tmp_path):
    with closing(SqliteDriver(tmp_path / "kv.sqlite")) as driver:
        yield driver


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
    put(driver, [(b"f" * MAX_KEY_BYTES, bytes(MAX_VALUE_BYTES))])
    with pytest.raises(ValueError, match=f"A {what} of"):
        put(driver, [(b"innocent", b""), *pairs])
    assert keys(driver) == [b"f" * MAX_KEY_BYTES]


PARTS = st.tuples(st.text("\0\1a\xff\udce9", max_size=3), st.integers(0, 2**63))


@settings(derandomize=True, database=None, deadline=None)
@given(PARTS, PARTS)
def test_keys_sort_as_their_parts_do_and_a_span_holds_only_its_own(one, other):
    begin, end = span(one[0])
    assert (pack(*one) < pack(*other)) == (one < other)
    assert (begin <= pack(*other) < end) == (one[0] == other[0])
