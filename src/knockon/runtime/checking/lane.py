"""Keeps one observer up with the workspace, at its own pace."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import structlog

from knockon.conditions import Condition
from knockon.errors import KnockonError
from knockon.observers.identity import agree
from knockon.observers.protocol import Observer, TestRunner, traits_of
from knockon.runtime.checking.ledger import Ledger
from knockon.runtime.checking.old_tests import OldTests
from knockon.runtime.checking.replay import Replayer
from knockon.runtime.checking.runner import ObserverRunner
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.observations import Answer, Observation, RunStatus, Sighting, Trial
from knockon.schemas.records import MAIN
from knockon.schemas.tree import Change
from knockon.store.catalog import Catalog
from knockon.threads import in_thread

_QUIET_S = 1
_RETRY_S = 5
_EARLY_PATIENCE_S = 3
_CLOSE_LIMIT_S = 10
_UNKNOWN_DURATION_S = 60
_STARVED_FACTOR = 10
_NEGLIGIBLE_S = 0.25

_GLANCE_QUIET_S = 2
_GLANCE_WITHIN_S = 30

_MAX_NAMED = 10
_KEPT_OBSERVATIONS = 3

logger = structlog.get_logger()


@dataclass(frozen=True, slots=True, kw_only=True)
class Pace:
    """When a lane may start a run, and when that may no longer be interrupted."""

    quiet_s: float = 0
    """A run starts after this long without a change,"""
    within_s: float = 0
    """or this long after the first change that it has not seen."""
    patience_s: float = 5
    """Once it has been put off for this long, at least, a run is left to finish."""
    budgeted: bool = False

    def start_at(self, first_change: float, last_change: float) -> float:
        return min(last_change + self.quiet_s, first_change + self.within_s)

    def after(self, status: RunStatus) -> "Pace":
        """What could not run last time is not tried again at each change of a burst."""
        return _LAYERS["immediate"] if status == "unknown" and not self.within_s else self

    def is_starved(self, waited_s: float, duration_s: float | None) -> bool:
        """A protected run holds up the other tests, so a long one has to wait longer for that."""
        if duration_s is None:
            duration_s = _UNKNOWN_DURATION_S if self.patience_s >= _UNKNOWN_DURATION_S else 0
        return waited_s > max(self.patience_s, _STARVED_FACTOR * duration_s)


_LAYERS = {
    "immediate": Pace(quiet_s=0.2, within_s=2),
    "short-term": Pace(quiet_s=1, within_s=4, budgeted=True),
    "projected": Pace(quiet_s=10, within_s=50, budgeted=True),
}
_EAGER = Pace(patience_s=60)
_SLOW = Pace(quiet_s=10, within_s=600, patience_s=60, budgeted=True)


def pace_of(observer: Observer, within_s: float | None) -> Pace:
    """`within_s` is the operator's choice, if there is one."""
    traits = traits_of(observer)
    if traits.eager:
        pace = _EAGER
    elif traits.slow:
        pace = _SLOW
    else:
        pace = _LAYERS[observer.layer]
    return pace if within_s is None else replace(pace, quiet_s=within_s / 4, within_s=within_s)


class CpuShare:
    """The share of all time that background checks may take between them."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._free_at = 0.0

    def free_at(self, duration_s: float | None) -> float:
        """When a run that last took this long may start. A cheap one need not wait."""
        return self._free_at if duration_s is None or duration_s > _NEGLIGIBLE_S else 0

    def charge(self, began: float, ended: float) -> None:
        self._free_at = max(self._free_at, began) + (ended - began) / self._share


class Lane:
    """The loop that runs one observer, settles its results, and has them replayed.

    Each request is a numbered ticket. A run serves all the tickets that were given before it began.
    """

    def __init__(
        self,
        runner: ObserverRunner,
        ledger: Ledger,
        replayer: Replayer,
        state: State,
        recorder: Recorder,
        wakeup: Condition,
        *,
        slot: asyncio.Lock,
        budget: CpuShare,
        is_awaited: Callable[["Lane"], bool],
        call_waits: Callable[[], bool],
        must_yield: Callable[["Lane"], bool],
        old_tests: OldTests,
    ) -> None:
        self.observer = runner.observer
        self.ledger = ledger
        self.background = self.observer.layer != "immediate"
        self.runs_code = self.background and not runner.repeatable
        self.advisory = runner.traits.advisory and runner.settings.interrupt_at is None
        self.asked = 1
        self.observed = 0
        self.settled_at = 0
        """The last snapshot that it has both observed and judged."""
        self.fault = ""
        """Why its last result could not be recorded."""
        self.runner = runner
        self.observations: dict[int, Observation] = {}
        """The last few results of an observer that binds, by snapshot, oldest first."""
        self._tried_paths: frozenset[str] = frozenset()
        """Where the trees of trials have differed from the last one that was observed."""
        self._mirror = asyncio.Lock()
        self._glances = Glances(runner)
        self._replayer = replayer
        self._old_tests = old_tests
        self._slot = slot
        self._state = state
        self._recorder = recorder
        self._wakeup = wakeup
        self._is_awaited = partial(is_awaited, self)
        self._call_waits = call_waits
        self._must_yield = partial(must_yield, self)
        self._pace = pace_of(self.observer, runner.settings.within_s)
        self._budget = budget
        self._first_change = self._last_change = time.monotonic()
        """When the oldest and the newest ticket that no finished run has served were given."""
        self._unanswered_since: float | None = None
        """When the oldest ticket was given that has had no result at all, not even an early one."""
        self._duration_s = dict(ledger.stored.measures).get("duration_s")
        self._looking_ahead = self._interrupt_later = False
        self._afresh_until = 1
        self._forgotten_at = 0
        self._work: asyncio.Task[None] | None = None

    def ask(self, *, afresh: bool = False) -> int:
        self._last_change = time.monotonic()
        self._unanswered_since = self._unanswered_since or self._last_change
        if self.asked == self.observed:
            self._first_change = self._last_change
        self.asked += 1
        if afresh:
            self._afresh_until = self.asked
        self._wakeup.notify()
        return self.asked

    def skip_first_run(self) -> None:
        """For a lane that has nothing to look at until it is asked."""
        self.observed = self.asked

    def has_answered(self, ticket: int) -> bool:
        """Whether it has been served, or at least seems to bring nothing new."""
        return max(self.observed, self._glances.cleared) >= ticket

    def interrupt(self) -> None:
        """Drop a slow run of the project's code. Its tickets stay due."""
        if self.runs_code and self._work and not self._work.cancelling():
            self._work.cancel()

    def outdate(self) -> None:
        """Interrupt a run for newer work, unless that has gone on for so long that it starves."""
        now = time.monotonic()
        # An advisory check can always be interrupted until it has finished once.
        may_stay = not (self.advisory and self._duration_s is None)
        if may_stay and self._pace.is_starved(now - self._first_change, self._duration_s):
            return
        if self._looking_ahead and now - (self._unanswered_since or now) > _EARLY_PATIENCE_S:
            self._interrupt_later = True
        else:
            self.interrupt()

    async def try_out(self, snapshot: int, overlay: Sequence[Change]) -> Observation:
        """A whole run on a tree that the workspace might be given. Nothing of it is recorded."""
        runner = self.runner
        async with self._turn(needs_slot=self.background):
            changed = await self._changed(snapshot)
            self._tried_paths = self._tried_paths.union(changed or (), (c.path for c in overlay))
            hint = None if changed is None else self._tried_paths
            return await runner.look(
                snapshot, lambda: self.observer.observe(runner.mirror, hint), overlay
            )

    async def probe(
        self, snapshot: int, overlay: Sequence[Change], wanted: Sequence[Sighting]
    ) -> Sequence[Answer]:
        """As `try_out`, for only these sightings."""
        async with self._turn(needs_slot=self.background):
            known = self.ledger.known()
            return await self.runner.probe_tree(snapshot, overlay, wanted, known, Trial())

    @contextlib.asynccontextmanager
    async def _turn(self, *, needs_slot: bool) -> AsyncIterator[None]:
        async with self._slot if needs_slot else contextlib.nullcontext(), self._mirror:
            yield

    async def run(self) -> None:
        try:
            while True:
                await self._await_turn()
                self._work = asyncio.create_task(self._cycle(), name=f"cycle:{self.observer.name}")
                await asyncio.wait([self._work])
                if not self._work.cancelled() and (error := self._work.exception()):
                    await self._recover(error)
        finally:
            if self._work:
                self._work.cancel()
                await asyncio.wait([self._work])
            await self._close()

    async def _close(self) -> None:
        try:
            async with asyncio.timeout(_CLOSE_LIMIT_S):
                await self.observer.close()
        except Exception as error:
            logger.error("close_failed", observer=self.observer.name, exc_info=error)

    async def _await_turn(self) -> None:
        while True:
            await self._wakeup.until(self._is_due)
            pace = self._pace.after(self.ledger.stored.status)
            start_at = pace.start_at(self._first_change, self._last_change)
            if self._pace.budgeted:
                start_at = max(start_at, self._budget.free_at(self._duration_s))
            cleared = self.has_answered(self.asked)
            if cleared:
                start_at = self._glances.confirm_at(self._first_change, self._last_change)
            left_s = start_at - time.monotonic() if self.background or self.observed else 0
            if left_s <= 0 or self._is_needed_now(was_cleared=False):
                return
            await self._wakeup.until(partial(self._is_needed_now, cleared), left_s)

    def _is_needed_now(self, was_cleared: bool) -> bool:
        is_wanted = was_cleared or (not self.background and self._call_waits())
        return self._is_awaited() or (is_wanted and not self.has_answered(self.asked))

    def _is_due(self) -> bool:
        return self.asked > self.observed and not (self.runs_code and self._must_yield())

    async def _cycle(self) -> None:
        needs_turn = self.background and not await self.runner.find_idle()
        async with self._turn(needs_slot=needs_turn):
            ticket, snapshot, began = self.asked, self._recorder.head, time.monotonic()
            if await self._glance(ticket, snapshot):
                return
            try:
                await self._serve(snapshot)
            finally:
                if self._pace.budgeted and not self._is_awaited():
                    self._budget.charge(began, time.monotonic())
        self._first_change = time.monotonic()
        if self.ledger.stored.status != "skipped":
            self._duration_s = self._first_change - began
        self.observed, self.settled_at, self.fault = ticket, snapshot, ""
        self._wakeup.notify()

    async def _glance(self, ticket: int, snapshot: int) -> bool:
        """Whether the real run can be put off. Only a call that waits gains anything by that."""
        if self._is_awaited() or not self._call_waits() or self.observed < self._afresh_until:
            return False
        if not await self._glances.clear(ticket, snapshot):
            return False
        self._wakeup.notify()
        return time.monotonic() < self._glances.confirm_at(self._first_change, self._last_change)

    async def _observe_origin(self, snapshot: int) -> None:
        """Otherwise an old problem that the first call happens to hide would come back as new."""
        stored, snapshots = self.ledger.stored, self._state.snapshots
        origin = stored.origin
        is_first = stored.snapshot is None
        if self.background or not is_first or not snapshots.horizon <= origin < snapshot:
            return
        # The origin's files with today's packages would show problems that it never had.
        if not await in_thread(
            lambda: any(s.packages for s in snapshots.back_to(origin, snapshot))
        ):
            await self._observe(origin, lambda: self.observer.observe(self.runner.mirror, None))

    async def _serve(self, snapshot: int) -> None:
        await self._observe_origin(snapshot)
        changed = await self._changed(snapshot)
        is_afresh = self.observed < self._afresh_until
        has_forgotten = self._forgotten_at == self._afresh_until
        if is_afresh and not has_forgotten:
            self._forgotten_at = self._afresh_until
            self._replayer.forget()
            self._old_tests.forget(self.observer.name)
        tests = self.runner.traits.tests
        if tests and await self._look_ahead(tests, snapshot):
            return
        await self._observe(snapshot, lambda: self.observer.observe(self.runner.mirror, changed))

    async def _look_ahead(self, tests: TestRunner, snapshot: int) -> bool:
        """Get the first new failure known and proved early. True if that was a whole run too."""
        ledger = self.ledger
        if snapshot == ledger.stored.origin:
            return False
        failing = len(ledger.live())
        for whole in (False, True):
            known = ledger.known_failures()
            look = partial(tests.look_ahead, self.runner.mirror, known, whole=whole)
            self._looking_ahead, self._interrupt_later = not whole, False
            try:
                if await self._observe(snapshot, look, early=True):
                    return True
            finally:
                self._looking_ahead = False
            if self._interrupt_later:
                self.interrupt()
                await asyncio.sleep(0)
            if not whole:
                await self._wakeup.until(self._is_awaited, _QUIET_S)
            if len(ledger.live()) > failing:
                break
        return False

    async def _observe(
        self, snapshot: int, look: Callable[[], Awaitable[Observation]], *, early: bool = False
    ) -> bool:
        """Observe, settle and replay. True if the result was final."""
        observation = await self.runner.look(snapshot, look)
        early = early and observation.status == "partial" and not observation.note
        if not (early or self.advisory):
            kept = [*self.observations.items(), (snapshot, observation)]
            self.observations = dict(kept[-_KEPT_OBSERVATIONS:])
        if not early:
            observation = await self._old_tests.run_after(self.runner, snapshot, observation)
        await self.ledger.settle(snapshot, observation, early=early)
        if not early:
            self._tried_paths = frozenset()
        await self._replayer.run()
        self._glances.settled(observation)
        self._unanswered_since = None
        return not early

    async def _changed(self, snapshot: int) -> frozenset[str] | None:
        stored = self.ledger.stored
        if self.observed < self._afresh_until or stored.complete_at != stored.snapshot:
            return None
        delta = await in_thread(lambda: self._state.snapshots.delta(stored.complete_at, snapshot))
        return self._tried_paths.union(change.path for change in delta)

    async def _recover(self, error: BaseException) -> None:
        """Release whoever waits, with the fault on show, and try again in a while."""
        logger.error("lane_failed", observer=self.observer.name, exc_info=error)
        known = isinstance(error, KnockonError)
        self.fault = str(error) if known else f"Knockon failed with {error!r}; see daemon.log."
        self.observed = ticket = self.asked
        self._wakeup.notify()
        await self._wakeup.until(lambda: self.asked > ticket, _RETRY_S if known else None)
        self.ask(afresh=True)


class Glances:
    """The early all-clear of an observer that can glance. Nothing of it is ever recorded.

    A ticket that is cleared stays due, and the real run follows when things are quiet. So a glance
    that overlooks a problem only delays the news: no date or verdict rests on it.
    """

    def __init__(self, runner: ObserverRunner) -> None:
        self._runner = runner
        settings = runner.settings
        # The operator's commands would run twice, and write files that no snapshot shows.
        scripted = settings.setup or settings.teardown
        self._glance = None if scripted else runner.traits.glance
        within_s = _GLANCE_WITHIN_S if settings.within_s is None else settings.within_s
        self._confirmation = Pace(quiet_s=_GLANCE_QUIET_S, within_s=within_s)
        self._last: Observation | None = None
        self.cleared = 0
        """The last ticket for which nothing seemed to have changed."""

    def settled(self, observation: Observation) -> None:
        self._last = observation if self._glance else None

    async def clear(self, ticket: int, snapshot: int) -> bool:
        glance, last = self._glance, self._last
        if glance and last and last.status == "complete" and ticket > self.cleared:
            seen = await self._runner.look(snapshot, lambda: glance(self._runner.mirror))
            if agree(seen, last):
                self.cleared = ticket
                return True
        return False

    def confirm_at(self, first_change: float, last_change: float) -> float:
        return self._confirmation.start_at(first_change, last_change)


def idle_limits(catalog: Catalog, lanes: Iterable[Lane]) -> Iterator[str]:
    """A warning for each `decline` setting about a measure that its observer has never had."""
    for lane in lanes:
        name, runner, stored = lane.observer.name, lane.runner, lane.ledger.stored
        if stored.complete_at is None or stored.status != "complete":
            continue
        known = sorted({*runner.traits.declines, *dict(stored.measures)})
        remedy = f"Its measures: {', '.join(known[:_MAX_NAMED])}." if known else "It has none."
        for measure in runner.settings.decline:
            if measure not in known and not catalog.series(MAIN, name, measure, limit=1):
                yield (
                    f"The `decline` limit for `{measure}` does nothing, since {name} has never "
                    f"had such a measure. {remedy}"
                )
