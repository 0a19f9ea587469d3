"""How the history index is laid out.

Each action, finding, plan and checkpoint has a row, and is on one list for each filter that it
passes. All lists are in the order of positions, so any of them can be walked together.
"""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

from knockon.schemas.events import from_json, to_json
from knockon.schemas.observations import fingerprint
from knockon.store.kv import Transaction, pack

Kind: TypeAlias = Literal["action", "finding", "plan", "checkpoint"]

SETBACK_KEY = pack("history", "setback")
"""The furthest that any row's place lies after its time, because a clock was put back."""


class Position(NamedTuple):
    """Where a record is in every list."""

    place: int
    """The record's time, or that of an earlier record in its store if that is later."""
    store: str
    number: int


@dataclass(kw_only=True)
class Row:
    """What the index holds for one record. `seq` is the event with its current state."""

    seq: int
    place: int
    time: int
    terms: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)


def microseconds(seconds: float) -> int:
    return max(0, round(seconds * 1_000_000))


@lru_cache(maxsize=4096)
def term(*parts: str) -> str:
    """The name of one list. It is short whatever the parts are, since keys have a limit."""
    return fingerprint(repr(parts))


def list_prefix(kind: Kind, name: str) -> bytes:
    return pack("history", "list", kind, name)


def position_from(packed: bytes) -> Position:
    store = packed[10:-10].replace(b"\0\xff", b"\0").decode("utf-8", "surrogatepass")
    return Position(int.from_bytes(packed[1:9]), store, int.from_bytes(packed[-8:]))


def row_key(kind: Kind, store: str, number: int) -> bytes:
    return pack("history", "row", kind, store, number)


def decode_row(content: bytes) -> Row:
    return Row(**from_json(content))


def get_row(tx: Transaction, kind: Kind, store: str, number: int) -> Row | None:
    content = tx.get(row_key(kind, store, number))
    return decode_row(content) if content else None


def set_row(tx: Transaction, kind: Kind, store: str, number: int, row: Row) -> None:
    tx.set(row_key(kind, store, number), to_json(vars(row)))


def put_row(tx: Transaction, kind: Kind, store: str, number: int, old: Row | None, new: Row) -> Row:
    """Store a row and list it. It keeps its first position, so no page can miss or repeat it."""
    place, time = (old.place, old.time) if old else (_place(tx, kind, store, new.time), new.time)
    terms = list(dict.fromkeys([term("all"), term("store", store), *new.terms]))
    row = replace(new, place=place, time=time, terms=terms)
    suffix = pack(place, store, number)
    listed = set(old.terms if old else ())
    for each in listed.difference(terms):
        tx.clear(list_prefix(kind, each) + suffix)
    for each in terms:
        if each not in listed:
            tx.set(list_prefix(kind, each) + suffix, b"")
    set_row(tx, kind, store, number, row)
    return row


def _place(tx: Transaction, kind: Kind, store: str, time: int) -> int:
    """Within a store the order is that of the ids, whatever its clock did."""
    last = tx.range(row_key(kind, store, 0), row_key(kind, store, 2**63), limit=1, reverse=True)
    place = max(time, decode_row(last[0][1]).place) if last else time
    if place > time and place - time > int.from_bytes(tx.get(SETBACK_KEY) or b""):
        tx.set(SETBACK_KEY, (place - time).to_bytes(8))
    return place
