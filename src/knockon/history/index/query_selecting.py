"""From a query's filters and cursor to the rows of one page."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from knockon.errors import KnockonError, UnavailableError
from knockon.history.index.query_walking import READ_COST, Walk
from knockon.history.index.rows import (
    SETBACK_KEY,
    Kind,
    Position,
    Row,
    decode_row,
    microseconds,
    row_key,
    term,
)
from knockon.history.reader import MAX_MERGED_STORES, Reader

BUDGET = 10_000
"""Keys that a page may pass over, besides those for the rows that it returns."""
_BUDGET_PER_ROW = 10
_ROWS_PER_READ = 100
_LAST = 2**63


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    workspace: str = ""
    session: str = ""
    since: float | None = None
    until: float | None = None
    path: str = ""
    observer: str = ""
    severity: str = ""
    verdict: str = ""
    state: str = ""
    all: bool = False
    newest_first: bool = False
    after: int | str = 0
    limit: int = 200


@dataclass(frozen=True, slots=True)
class Selection:
    rows: list[tuple[Position, Row]]
    following: Position | None
    """Where the next page goes on from, if there may be one."""


def filter_terms(query: Query) -> list[str]:
    """The lists for the filters that need no looking up."""
    path = posixpath.normpath(query.path)
    fields = {name: getattr(query, name) for name in ("observer", "severity", "verdict", "state")}
    fields["path"] = "" if path == "." else path
    return [term(name, value) for name, value in fields.items() if value]


def select(
    reader: Reader, kind: Kind, query: Query, terms: Sequence[str], *, again: bool = False
) -> Selection:
    """The rows that are on all of `terms`. With `again`, the cursor's own row may be the first."""
    stores = reader.stores(query.workspace)
    groups = [[name] for name in terms]
    if stores and not reader.home and len(stores) <= MAX_MERGED_STORES:
        groups.append([term("store", store) for store in stores])
    since = microseconds(query.since or 0)
    until = _LAST if query.until is None else microseconds(query.until)
    low, high = Position(since, "", 0), Position(until, "", 0)
    if query.until is not None:
        setback = int.from_bytes(reader.driver.read(lambda tx: tx.get(SETBACK_KEY)) or b"")
        high = Position(until + setback, "", 0)
    if query.after and (cursor := _resume(reader, kind, query, again=again)):
        low, high = (low, min(high, cursor)) if query.newest_first else (max(low, cursor), high)
    budget = BUDGET + _BUDGET_PER_ROW * query.limit
    groups = groups or [[term("all")]]
    back, wanted = query.newest_first, query.limit + 1
    walk = Walk(reader.driver, kind, groups, low, high, reverse=back, budget=budget, wanted=wanted)
    only = stores and set(stores)
    positions = (each for each in walk if not only or each.store in only)
    found: list[tuple[Position, Row]] = []
    while batch := list(islice(positions, min(_ROWS_PER_READ, wanted - len(found)))):
        for position, row in zip(batch, _rows(reader, kind, batch), strict=True):
            # It may have changed since the lists were read.
            if row and since <= row.time < until and all(name in row.terms for name in terms):
                found.append((position, row))
            else:
                walk.budget -= READ_COST
    if len(found) > query.limit:
        return Selection(found[: query.limit], found[query.limit - 1][0])
    return Selection(found, walk.cut_at)


def cursor_for(reader: Reader, kind: Kind, query: Query, at: Position | None) -> int | str | None:
    """A number where there can only ever be one store, and else a global id."""
    if at is None:
        return None
    is_alone = reader.home or query.workspace == at.store
    return at.number if is_alone else f"{at.store}:{kind[0]}{at.number}"


def _rows(reader: Reader, kind: Kind, positions: list[Position]) -> list[Row | None]:
    keys = [row_key(kind, each.store, each.number) for each in positions]
    found = reader.driver.read(lambda tx: tx.get_many(keys))
    return [decode_row(content) if content else None for content in found]


def _resume(reader: Reader, kind: Kind, query: Query, *, again: bool) -> Position | None:
    """The first position that the page may hold."""
    name = query.after if isinstance(query.after, str) else f"{kind[0]}{query.after}"
    refusal = KnockonError(
        f"{str(query.after)[:200]!r} is not a cursor of this list. "
        "Pass the last page's `next` as `after`, or leave it out to start."
    )
    # A page that was cut short may have ended at another workspace's row.
    scope = "" if isinstance(query.after, str) else query.workspace
    try:
        source, short = reader.locate(name, scope)
    except UnavailableError:
        raise
    except KnockonError:
        raise refusal from None
    if not re.fullmatch(rf"{kind[0]}[1-9][0-9]{{0,18}}", short):
        raise refusal
    number = int(short[1:])
    first, own = row_key(kind, source.store, 0), row_key(kind, source.store, number)
    last = reader.driver.read(lambda tx: tx.range(first, own + b"\0", limit=1, reverse=True))
    if isinstance(query.after, str) and not (last and last[0][0] == own):
        raise refusal
    step = 0 if again else -1 if query.newest_first else 1
    return Position(decode_row(last[0][1]).place, source.store, number + step) if last else None
