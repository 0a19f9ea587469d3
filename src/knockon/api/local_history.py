"""What the daemon's history routes have that a fleet's lack: a live workspace, and its files."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import structlog

from knockon.adaptation.plans.run.current import CurrentPlan
from knockon.api import views
from knockon.api.replies import page
from knockon.history.index.build import is_shown
from knockon.history.index.query import Queries, Query, identity
from knockon.history.reader import Reader
from knockon.history.views import Json, checkpoint_view, finding_view
from knockon.runtime.checking.hunk_diffs import diff_of
from knockon.runtime.runtime import Runtime
from knockon.schemas.records import number
from knockon.threads import in_thread

T = TypeVar("T")

_PAUSE_S = 2
_RETRY_S = 60
_BUSY_REST = 9
"""While events keep coming, it rests this many times as long as it has worked."""

logger = structlog.get_logger()


class LocalHistory:
    """A running workspace's history, whose index it keeps up to date.

    Its lists answer the plainest queries from the catalog, and so never wait for the index.
    """

    def __init__(self, runtime: Runtime, current: CurrentPlan) -> None:
        self._current = current
        state = runtime.state
        self.runtime = runtime
        self.reader = Reader.of_workspace(state.source, state.log, state.catalog, state.folder)
        self.changes_in = runtime.state.snapshots.changes_in
        self.diff = partial(views.diff, runtime)
        self.hunk_diff = partial(diff_of, runtime.state, runtime.recorder)
        self._source = state.source
        self._catalog = state.catalog
        self._indexing = asyncio.Lock()
        self._reading = asyncio.Semaphore(2)  # Tool calls need the same few threads for snapshots.

    async def run(self) -> None:
        """Keep the index near the log until cancelled, in the gaps between calls."""
        log = self.runtime.state.log
        cursor = 0
        while True:
            await self.runtime.state.bus.receive(cursor, limit=0, wait_s=None)
            await asyncio.sleep(_PAUSE_S)
            goal = seen = log.last_seq
            began = time.monotonic()
            try:
                while not await self._index_some(goal):
                    rest = _BUSY_REST if log.last_seq > seen else 1
                    seen = log.last_seq
                    await asyncio.sleep(rest * (time.monotonic() - began))
                    began = time.monotonic()
                cursor = goal
            except Exception:  # Recording goes on without the index.
                logger.exception("indexing_failed")
                await asyncio.sleep(_RETRY_S)

    async def catch_up(self) -> None:
        """Index all that has been acknowledged."""
        goal = self.runtime.state.log.last_seq
        while not (self.reader.is_current() or await self._index_some(goal)):
            pass

    async def read(self, work: Callable[[], T]) -> T:
        async with self._reading:
            return await in_thread(work)

    def is_plain(self, query: Query) -> bool:
        bare = replace(query, session="", all=False, after=0) == Query(limit=query.limit)
        return bare and isinstance(query.after, int)

    def actions(self, query: Query) -> Json:
        after = int(query.after)
        if query.session:
            session = self._catalog.session(self.reader.locate(query.session)[1])
            records = self.runtime.sessions.actions(session, after=after)
            listed = page(records, query.limit, lambda action: action)
            found, following = listed["items"], listed["next"]
        else:  # To look one record further would have the catalog decode a hundred.
            found = list(islice(self._catalog.actions(after=after), query.limit))
            last = number(found[-1].id) if found else None
            following = last if last and last < self._catalog.count("action") else None
        rows = Queries(self.reader, self.changes_in).action_rows(self._source, found)
        return {"items": rows, "next": following}

    def findings(self, query: Query) -> Json:
        after = int(query.after)
        if query.all:
            return self._list(self._catalog.findings(after=after), query, finding_view)
        live = self.runtime.findings.live.values()
        shown = [finding for finding in live if is_shown(finding) and number(finding.id) > after]
        shown.sort(key=lambda finding: number(finding.id))
        return self._list(shown, query, finding_view)

    def plans(self, query: Query) -> Json:
        records = self._catalog.plans(after=int(query.after))
        return self._list(records, query, partial(views.plan_view, self.runtime, self._current))

    def checkpoints(self, query: Query) -> Json:
        after = int(query.after)
        live = self.runtime.checkpoints.live()
        waiting = (c for c in live if c.state == "waiting" and number(c.id) > after)
        records = self._catalog.checkpoints(after=after) if query.all else waiting
        return self._list(records, query, checkpoint_view)

    def _list(self, records: Iterable[Any], query: Query, view: Callable[[Any], Any]) -> Json:
        return page(records, query.limit, lambda each: view(each) | identity(self._source, each.id))

    async def _index_some(self, goal: int) -> bool:
        async with self._indexing:
            return await in_thread(lambda: self.reader.index_batch(goal))
