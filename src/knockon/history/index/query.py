"""The lists of the history API: from a query's filters and cursor to one page of rows."""

import contextlib
import operator
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from knockon.errors import KnockonError, UnavailableError
from knockon.history import views
from knockon.history.details import named_for
from knockon.history.index.rows import (
    SETBACK_KEY,
    Kind,
    Position,
    Row,
    decode_row,
    get_row,
    list_prefix,
    microseconds,
    position_from,
    row_key,
    term,
)
from knockon.history.reader import MAX_MERGED_STORES, Reader
from knockon.history.views import ChangesIn, Json, consequences_view, count_marks, timestamp
from knockon.schemas.events import Event, Record
from knockon.schemas.plans import Plan
from knockon.schemas.records import Action, Cause, Checkpoint, Finding, culprits, number
from knockon.schemas.sources import Source, id_order, store_of
from knockon.store.catalog import Catalog
from knockon.store.kv import Driver, Transaction, pack
from knockon.store.log import read_events

R = TypeVar("R", bound=Record)

BUDGET = 10_000
"""Keys that a page may pass over, besides those for the rows that it returns."""
_BUDGET_PER_ROW = 10
_ROWS_PER_READ = 100
_LAST = 2**63
READ_COST = 10
"""Of going to the database, in keys."""
_MIN_CHUNK, _MAX_CHUNK = 16, 256


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    """The filters, order and cursor of one request for a list."""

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
class RowPage:
    """The rows of one page, and where the next page goes on from, if there may be one."""

    rows: list[tuple[Position, Row]]
    following: Position | None


def filter_terms(query: Query) -> list[str]:
    """The lists for the filters that need no looking up."""
    path = posixpath.normpath(query.path)
    fields = {name: getattr(query, name) for name in ("observer", "severity", "verdict", "state")}
    fields["path"] = "" if path == "." else path
    return [term(name, value) for name, value in fields.items() if value]


def select(
    reader: Reader, kind: Kind, query: Query, terms: Sequence[str], *, again: bool = False
) -> RowPage:
    """The rows that are on all of `terms`. With `again`, the cursor's own row may be the first."""
    stores = reader.stores(query.workspace)
    groups = [[name] for name in terms]
    if stores and not reader.own and len(stores) <= MAX_MERGED_STORES:
        groups.append([term("store", store) for store in stores])
    since = microseconds(query.since or 0)
    until = _LAST if query.until is None else microseconds(query.until)
    low, high = Position(since, "", 0), Position(until, "", 0)
    if query.until is not None:
        setback = int.from_bytes(reader.driver.read(lambda tx: tx.get(SETBACK_KEY)) or b"")
        high = Position(until + setback, "", 0)
    cursor = _resume(reader, kind, query, again=again) if query.after else None
    if cursor:
        low, high = (low, min(high, cursor)) if query.newest_first else (max(low, cursor), high)
    budget = BUDGET + _BUDGET_PER_ROW * query.limit
    groups = groups or [[term("all")]]
    back = query.newest_first
    wanted = query.limit + 1
    walk = Walk(reader.driver, kind, groups, low, high, reverse=back, budget=budget, wanted=wanted)
    only = set(stores or ())
    positions = (each for each in walk if not only or each.store in only)
    found: list[tuple[Position, Row]] = []
    while batch := list(islice(positions, min(_ROWS_PER_READ, wanted - len(found)))):
        for position, row in zip(batch, _rows(reader, kind, batch), strict=True):
            # It may have changed since the lists were read.
            if row and since <= row.time < until and all(name in row.terms for name in terms):
                found.append((position, row))
            else:
                walk.spend(READ_COST)
    if len(found) > query.limit:
        return RowPage(found[: query.limit], found[query.limit - 1][0])
    return RowPage(found, walk.cut_at)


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
    if not again:
        number += -1 if query.newest_first else 1
    return Position(decode_row(last[0][1]).place, source.store, number) if last else None


def identity(source: Source, short_id: str) -> Json:
    name = source.global_id(short_id)
    return {"global_id": name, "store": source.store, "workspace": source.workspace}


class Queries:
    """The lists, for one request. It remembers the stores and sessions that it has looked up."""

    def __init__(self, reader: Reader, changes_in: ChangesIn | None = None) -> None:
        self._reader = reader
        self._changes_in = changes_in
        self._source = cache(self._find_source)
        self._catalog = cache(reader.catalog)
        self._prompt_text = cache(lambda store, name: self._catalog(store).prompt(name).text)
        self._sessions: dict[tuple[str, str | None], tuple[str, str]] = {}

    def workspaces(self, after: str, limit: int) -> Json:
        reader = self._reader
        rest = [source for source in reader.sources() if source.store > after]
        items = [
            {"store": s.store, "workspace": s.workspace, "events": reader.last_seq(s.store)}
            for s in rest[:limit]
        ]
        return {"items": items, "next": rest[limit - 1].store if len(rest) > limit else None}

    def actions(self, query: Query) -> Json:
        def view(source: Source, row: Row, action: Action) -> Json:
            return self._action_row(source, action, row.facts.get("marks", {}))

        terms = [*filter_terms(query), *self._session_terms("session", query)]
        return self._page("action", Action, query, terms, view)

    def action_rows(self, source: Source, actions: Sequence[Action]) -> list[Json]:
        """The same rows for given records, without waiting for an index that is behind."""
        counts = self._indexed_marks(source.store, actions)
        if counts is None:
            catalog = self._reader.catalog(source.store)
            counts = [count_marks(named_for(catalog, action.id)) for action in actions]
        return [self._action_row(source, *pair) for pair in zip(actions, counts, strict=True)]

    def findings(self, query: Query) -> Json:
        terms = [*filter_terms(query), *self._session_terms("session", query), *_shown(query)]
        return self._page("finding", Finding, query, terms, lambda s, _, f: views.finding_view(f))

    def plans(self, query: Query, plan_view: Callable[[Catalog, Plan], Mapping[str, Any]]) -> Json:
        def view(source: Source, row: Row, plan: Plan) -> Mapping[str, Any]:
            return plan_view(self._reader.catalog(source.store), plan)

        return self._page("plan", Plan, query, [], view)

    def checkpoints(self, query: Query) -> Json:
        view = views.checkpoint_view
        return self._page("checkpoint", Checkpoint, query, _shown(query), lambda s, _, c: view(c))

    def attributions(self, query: Query) -> Json:
        """A finding's rows are in the order of its causes' ids, which no verdict can change."""
        resumed = re.fullmatch(r"(.+?):((?:[0-9a-f-]{36}:)?a[0-9]{1,15})", str(query.after))
        terms = [term("attributed"), *filter_terms(query), *_shown(query)]
        terms += self._session_terms("suspect", query)
        session = query.session and self._reader.locate(query.session, query.workspace)
        asked = replace(query, after=resumed[1], limit=query.limit + 1) if resumed else query
        chosen = select(self._reader, "finding", asked, terms, again=bool(resumed))
        follows = operator.lt if query.newest_first else operator.gt
        items: list[Json] = []
        for source, row, finding in self._records(Finding, chosen.rows):
            causes = sorted(
                finding.causes, key=lambda cause: id_order(cause.action), reverse=query.newest_first
            )
            if resumed and resumed[1] == source.global_id(finding.id):
                causes = [c for c in causes if follows(id_order(c.action), id_order(resumed[2]))]
            for cause in causes:
                store, _ = store_of(cause.action, source.store)
                about = row.facts["causes"].get(cause.action)
                if not about:
                    continue
                if session and (session[0].store != store or session[1] not in about["family"]):
                    continue
                if len(items) == query.limit:
                    return {"items": items, "next": items[-1]["id"]}
                items.append(self._attribution(source, row, finding, cause))
        end = chosen.following
        return {"items": items, "next": end and f"{end.store}:f{end.number}"}

    def _attribution(self, source: Source, row: Row, finding: Finding, cause: Cause) -> Json:
        sighting = finding.sighting
        action = row.facts["causes"][cause.action]
        session = next(iter(action["family"]), None)
        store, name = store_of(cause.action, source.store)
        is_judged = finding.replayed or finding.verdict != "estimated"
        return {
            "id": f"{source.global_id(finding.id)}:{cause.action}",
            "finding": source.global_id(finding.id),
            "action": f"{store}:{name}",
            "session": session and f"{store}:{session}",
            "store": source.store,
            "workspace": source.workspace,
            "repository": action["repository"],
            "commit": action["commit"],
            "agent": action["agent"],
            "model": action["model"] or self._session(store, session)[1],
            "tool": action["tool"],
            "acted": timestamp(action["time"] / 1e6),
            "opened": timestamp(finding.opened),
            "judged": timestamp(row.facts["judged"] if is_judged else None),
            "closed": timestamp(finding.closed),
            "path": sighting.path,
            "subject": sighting.subject,
            "message": sighting.message,
            "observer": finding.observer,
            "layer": finding.layer,
            "severity": sighting.severity,
            "advice": finding.advice,
            "verdict": finding.verdict,
            "state": finding.state,
            "named": cause.action in culprits(finding),
            "confidence": cause.confidence,
            "mechanism": cause.mechanism,
        }

    def _indexed_marks(
        self, store: str, actions: Sequence[Action]
    ) -> list[Mapping[str, int]] | None:
        def read(tx: Transaction) -> list[Mapping[str, int]]:
            rows = (get_row(tx, "action", store, number(action.id)) for action in actions)
            return [row.facts.get("marks", {}) if row else {} for row in rows]

        with contextlib.suppress(UnavailableError):
            if self._reader.is_current():
                return self._reader.driver.read(read)
        return None

    def _action_row(self, source: Source, action: Action, marks: Mapping[str, int]) -> Json:
        view: Json = dict(views.action_view(self._catalog(source.store), action, self._changes_in))
        view |= identity(source, action.id)
        host, model = self._session(source.store, action.session)
        prompt = self._prompt_text(source.store, action.prompt) if action.prompt else ""
        view |= {"host": host, "model": action.model or model, "prompt_text": prompt}
        return view | {"consequences": consequences_view(marks)}

    def _page(
        self,
        kind: Kind,
        shape: type[R],
        query: Query,
        terms: Sequence[str],
        view: Callable[[Source, Row, R], Mapping[str, Any]],
    ) -> Json:
        chosen = select(self._reader, kind, query, terms)
        items: list[Json] = [dict(view(*each)) for each in self._records(shape, chosen.rows)]
        for item, (position, _) in zip(items, chosen.rows, strict=True):
            item |= identity(self._source(position.store), item["id"])
        end = chosen.following
        if end and (self._reader.own or query.workspace == end.store):
            return {"items": items, "next": end.number}  # There can only ever be one store.
        return {"items": items, "next": end and f"{end.store}:{kind[0]}{end.number}"}

    def _records(
        self, shape: type[R], rows: Sequence[tuple[Position, Row]]
    ) -> Iterator[tuple[Source, Row, R]]:
        """Each as it was when its row was written, so that it passes the filters."""
        wanted: dict[str, list[int]] = {}
        for position, row in rows:
            wanted.setdefault(position.store, []).append(row.seq)
        events: dict[str, Iterator[Event]] = {}
        for store, numbers in wanted.items():
            found = read_events(self._reader.store_driver(store), numbers)
            events[store] = iter(found)
            if names := [each.data.session for each in found if isinstance(each.data, Action)]:
                self._read_sessions(store, names)
        for position, row in rows:
            record = next(events[position.store]).data
            assert isinstance(record, shape)
            yield self._source(position.store), row, record

    def _session_terms(self, label: str, query: Query) -> list[str]:
        if not query.session:
            return []
        source, name = self._reader.locate(query.session, query.workspace)
        return [term(label, source.store, self._reader.catalog(source.store).session(name).id)]

    def _find_source(self, store: str) -> Source:
        source = self._reader.source(store)
        assert source is not None
        return source

    def _session(self, store: str, name: str | None) -> tuple[str, str]:
        """Its host and its latest model."""
        if (store, name) not in self._sessions:
            self._read_sessions(store, [name])
        return self._sessions[store, name]

    def _read_sessions(self, store: str, names: Sequence[str | None]) -> None:
        found = self._catalog(store).sessions_named([name for name in set(names) if name])
        for name in names:
            session = found.get(name or "")
            self._sessions[store, name] = (session.host, session.model) if session else ("", "")


def _shown(query: Query) -> list[str]:
    return [] if query.all or query.state else [term("shown")]


@dataclass(frozen=True, slots=True)
class _Chunk:
    """The next positions of a group of lists, packed, so that they compare as bytes."""

    prefixes: list[bytes]
    positions: list[bytes]
    is_last: bool


class Walk:
    """The positions that are on some list of every group in `terms`, with a bound on the work.

    Each round reads as many positions from every group. The one that gets furthest is the sparsest
    there, and only its positions are looked for in the others, so no counts need be kept.

    It goes from `low` to `high`, both included, or back. If the budget runs out, `cut_at` is the
    last position that it dealt with. `wanted` is about how many positions will be taken.
    """

    def __init__(
        self,
        driver: Driver,
        kind: Kind,
        terms: Sequence[Sequence[str]],
        low: Position,
        high: Position,
        *,
        reverse: bool,
        budget: int,
        wanted: int,
    ) -> None:
        self._budget = budget
        self.cut_at: Position | None = None
        self._driver = driver
        self._groups = [[list_prefix(kind, name) for name in each] for each in terms]
        self._begin, self._end = pack(*low), pack(*high) + b"\0"
        self._reverse = reverse
        self._size = min(_MAX_CHUNK, max(_MIN_CHUNK, wanted))

    def spend(self, keys: int) -> None:
        self._budget -= keys

    def __iter__(self) -> Iterator[Position]:
        while self._begin < self._end:
            found, reached, cost = self._driver.read(self._round)
            self.spend(cost)
            yield from map(position_from, found)
            if reached is None:
                return
            if self._budget <= 0:
                self.cut_at = position_from(reached)
                return
            if self._reverse:
                self._end = reached
            else:
                self._begin = reached + b"\0"
            self._size = min(_MAX_CHUNK, 2 * self._size)

    def _round(self, tx: Transaction) -> tuple[list[bytes], bytes | None, int]:
        """The positions found, how far the round got unless to the end, and what it cost."""
        chunks = [self._read(tx, prefixes) for prefixes in self._groups]
        cost = sum(READ_COST * len(each.prefixes) + len(each.positions) for each in chunks)
        whole = sorted((s for s in chunks if s.is_last), key=lambda each: len(each.positions))
        cut = [each for each in chunks if not each.is_last]
        cut.sort(key=lambda each: each.positions[-1], reverse=not self._reverse)
        sparsest, *others = whole + cut
        found = sparsest.positions
        for other in others:
            listed = set(other.positions)
            unread = [] if other.is_last else self._past(other.positions[-1], found)
            for prefix in other.prefixes if unread else ():
                values = tx.get_many([prefix + each for each in unread])
                listed.update(at for at, v in zip(unread, values, strict=True) if v is not None)
                cost += READ_COST + len(unread)
            found = [each for each in found if each in listed]
        return found, None if sparsest.is_last else sparsest.positions[-1], cost

    def _read(self, tx: Transaction, prefixes: list[bytes]) -> _Chunk:
        positions: set[bytes] = set()
        for prefix in prefixes:
            keys = (prefix + self._begin, prefix + self._end)
            start = len(prefix)
            rows = tx.range(*keys, limit=self._size, reverse=self._reverse)
            positions.update([key[start:] for key, _ in rows])
        nearest = sorted(positions, reverse=self._reverse)[: self._size]
        return _Chunk(prefixes, nearest, is_last=len(positions) < self._size)

    def _past(self, edge: bytes, positions: list[bytes]) -> list[bytes]:
        return [each for each in positions if (each < edge if self._reverse else each > edge)]
