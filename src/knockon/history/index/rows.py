"""How the history index is laid out.

Each action, finding, plan and checkpoint has a row, and is on one list for each filter that it
passes. All lists are in the order of positions, so any of them can be walked together.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

from knockon.schemas.events import from_json, to_json
from knockon.schemas.observations import fingerprint
from knockon.store.kv import Transaction, pack

Kind: TypeAlias = Literal["action", "finding", "plan", "checkpoint"]

SETBACK_KEY = pack("history", "setback")
"""The furthest that any row's place lies after its time, because a clock was put back."""


class Position(NamedTuple):
    place: int
    """The record's time, or that of an earlier record in its store if that is later."""
    store: str
    number: int


@dataclass(kw_only=True)
class Row:
    seq: int
    """The event with the record's current state."""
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
