"""The lists of the history API, as pages of rows."""

import contextlib
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

from knockon.errors import UnavailableError
from knockon.history import views
from knockon.history.details import named_for
from knockon.history.index.query_selecting import Query, cursor_for, filter_terms, select
from knockon.history.index.rows import Kind, Position, Row, get_row, term
from knockon.history.reader import Reader
from knockon.history.views import ChangesIn, Json, timestamp
from knockon.history.views_consequences import consequences_view, count_marks
from knockon.schemas.events import Event, Record
from knockon.schemas.plans import Plan
from knockon.schemas.records import Action, Cause, Checkpoint, Finding, culprits, number
from knockon.schemas.sources import Source, home_of, id_order
from knockon.store.catalog import Catalog
from knockon.store.kv import Transaction
from knockon.store.log import read_events

R = TypeVar("R", bound=Record)


def identity(source: Source, short_id: str) -> Json:
    name = source.global_id(short_id)
    return {"global_id": name, "store": source.store, "workspace": source.workspace}


class Queries:
    """For one request: it remembers the stores and sessions that it has looked up."""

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

    def plans(self, query: Query, plan_view: Callable[[Catalog, Plan], Json]) -> Json:
        def view(source: Source, row: Row, plan: Plan) -> Json:
            return plan_view(self._reader.catalog(source.store), plan)

        return self._page("plan", Plan, query, [], view)

    def checkpoints(self, query: Query) -> Json:
        def view(source: Source, row: Row, checkpoint: Checkpoint) -> Json:
            return views.checkpoint_view(checkpoint)

        return self._page("checkpoint", Checkpoint, query, _shown(query), view)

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
                store, _ = home_of(cause.action, source.store)
                about = row.facts["causes"].get(cause.action)
                is_asked = not session or (
                    session[0].store == store and about and session[1] in about["family"]
                )
                if about and is_asked:
                    if len(items) == query.limit:
                        return {"items": items, "next": items[-1]["id"]}
                    items.append(self._attribution(source, row, finding, cause))
        end = chosen.following
        return {"items": items, "next": end and f"{end.store}:f{end.number}"}

    def _attribution(self, source: Source, row: Row, finding: Finding, cause: Cause) -> Json:
        sighting, action = finding.sighting, row.facts["causes"][cause.action]
        session = next(iter(action["family"]), None)
        store, name = home_of(cause.action, source.store)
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
        view = views.action_view(self._catalog(source.store), action, self._changes_in)
        view |= identity(source, action.id)
        host, model = self._session(source.store, action.session)
        view |= {"host": host, "model": action.model or model}
        view["prompt_text"] = (
            self._prompt_text(source.store, action.prompt) if action.prompt else ""
        )
        view["consequences"] = consequences_view(marks)
        return view

    def _page(
        self,
        kind: Kind,
        shape: type[R],
        query: Query,
        terms: Sequence[str],
        view: Callable[[Source, Row, R], Json],
    ) -> Json:
        chosen = select(self._reader, kind, query, terms)
        items = [view(*each) for each in self._records(shape, chosen.rows)]
        for item, (position, _) in zip(items, chosen.rows, strict=True):
            item |= identity(self._source(position.store), item["id"])
        return {"items": items, "next": cursor_for(self._reader, kind, query, chosen.following)}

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
