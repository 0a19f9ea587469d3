"""Runs the observers side by side, and lets callers wait for them."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from knockon.causation.evidence import Attributor
from knockon.conditions import Condition
from knockon.observers.protocol import Observer
from knockon.observers.reported import NAME, ReportedObserver
from knockon.project.project import Project
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.lane import CpuShare, Lane
from knockon.runtime.checking.ledger import Ledger
from knockon.runtime.checking.old_tests import OldTests
from knockon.runtime.checking.replay import Replayer
from knockon.runtime.checking.runner import ObserverRunner
from knockon.runtime.checking.undo_trials import UndoTrials
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.observations import Layer, Projection, Reason, RunStatus, Sighting
from knockon.schemas.records import EXTERNAL, MAIN, Action, Snapshot
from knockon.threads import claim_interpreter

_DESCRIBE_LIMIT_S = 90
_TRIALS_WAIT_S = 15
_RUNNING_FILE = re.compile(r"(\.(log|out|pid|lock|tmp|sw[a-p]|db|sqlite3?)|-(wal|shm|journal)|~)$")


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress:
    """How far one observer has got with the workspace as it is now."""

    name: str
    layer: Layer
    status: RunStatus | Literal["pending"]
    busy: bool
    note: str
    reason: Reason
    tool: str
    description: str
    complete_at: int | None
    unchecked: tuple[str, ...]
    preexisting: int
    measures: dict[str, float]
    projections: tuple[Projection, ...]
    advisory: bool
    runs_code: bool
    idle: bool

    @property
    def checked(self) -> bool:
        return self.status in ("complete", "skipped")


def _left_s(timeout_s: float | None, began: float) -> float | None:
    return None if timeout_s is None else max(0, began + timeout_s - time.monotonic())


class Scheduler:
    """The lanes of all the observers, and the turns that they take.

    Nothing runs until `activate`, so that merely reading the history starts no tests.
    """

    def __init__(
        self,
        observers: Sequence[Observer],
        state: State,
        recorder: Recorder,
        project: Project,
        findings: Findings,
        attributor: Attributor,
        *,
        tests_running: Callable[[], bool],
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._tests_running = tests_running
        self._wakeup = Condition()
        self._awaited: list[Sequence[Lane]] = []
        self._calls_waiting = 0
        self._descriptions: dict[str, str] = {}
        self.active = False
        # Tests may use a fixed port or a real database, so whatever runs code takes turns.
        self._slot = asyncio.Lock()
        # The others that are in no hurry take turns too, and so use one core between them.
        reading, budget = asyncio.Lock(), CpuShare(state.config.observers.cpu_share)

        runners: list[ObserverRunner] = []
        self.old_tests = OldTests(observers, state, look=self._have_look)

        def lane(observer: Observer) -> Lane:
            runner = ObserverRunner(observer, state, recorder, project, runners)
            runners.append(runner)
            ledger = Ledger(
                state, findings, runner, attributor, recorder.head, self.old_tests.changes
            )
            slot = reading if runner.repeatable else self._slot
            return Lane(
                runner,
                ledger,
                Replayer(state, findings, ledger, runner, attributor),
                state,
                recorder,
                self._wakeup,
                slot=slot,
                budget=budget,
                is_awaited=self._is_awaited,
                call_waits=lambda: self._calls_waiting > 0,
                must_yield=self._must_wait,
                old_tests=self.old_tests,
            )

        def reports() -> list[Sighting]:
            return [finding.sighting for finding in self._reported.ledger.live()]

        self.lanes = [lane(observer) for observer in observers]
        self._reported: Lane = lane(ReportedObserver(project, state.blobs, reports))
        if not self._has_commands():
            self._reported.skip_first_run()
        self._all = [*self.lanes, self._reported]
        self.trials = UndoTrials(
            state,
            recorder,
            findings,
            self._wakeup,
            lanes=self._binding,
            tests_running=tests_running,
        )
        state.log.subscribe(Snapshot, self._on_snapshot)
        state.log.subscribe(Action, self._on_action)

    async def describe(self) -> None:
        """Ask each observer what it would run. Call it before `run`."""
        for runner in (lane.runner for lane in self.lanes):
            try:
                async with asyncio.timeout(_DESCRIBE_LIMIT_S):
                    description = runner.traits.idle(runner.mirror.tree) or str(
                        await runner.observer.describe(runner.mirror)
                    )
            except Exception as error:  # noqa: BLE001 - one observer's fault must not spread
                description = runner.explain(error)
            self._descriptions[runner.observer.name] = description

    def activate(self) -> None:
        self.active = True
        self._wakeup.notify()

    async def run(self) -> None:
        await self._wakeup.until(lambda: self.active)
        async with asyncio.TaskGroup() as tasks:
            for lane in self._all:
                tasks.create_task(lane.run(), name=f"lane:{lane.observer.name}")
            tasks.create_task(self.trials.run(), name="undo-trials")

    def recheck(self) -> None:
        self.trials.interrupt()
        for lane in self._all if self._has_commands() else self.lanes:
            lane.ask(afresh=True)
            lane.interrupt()

    async def wait_immediate(self, timeout_s: float) -> None:
        if timeout_s <= 0:
            return
        due = [(lane, lane.asked) for lane in self.lanes if not lane.background]
        claim_interpreter(0)
        self._calls_waiting += 1
        self._wakeup.notify()
        try:
            await self._wakeup.until(
                lambda: all(lane.has_answered(t) for lane, t in due), timeout_s
            )
        finally:
            self._calls_waiting -= 1
        await self.trials.recall()

    async def wait(self, timeout_s: float | None, *, advice: bool = True) -> bool:
        """Whether every observer caught up, in time, with the workspace as it was at the call.

        Without `advice`, those that only advise are not waited for, nor are the trials of undos.
        """
        began = time.monotonic()
        lanes = [lane for lane in self._all if advice or not lane.advisory]
        tickets = [(lane, lane.asked) for lane in lanes]
        self._awaited.append(lanes)
        for lane in self.lanes:
            if lane.advisory and self._must_wait(lane):
                lane.interrupt()
        self.activate()
        try:
            caught_up = await self._wakeup.until(
                lambda: all(lane.observed >= ticket for lane, ticket in tickets), timeout_s
            )
        finally:
            self._awaited.remove(lanes)
        if caught_up and advice:
            await self.wait_for_trials(_left_s(timeout_s, began))
        return caught_up

    async def wait_for_trials(self, timeout_s: float | None) -> None:
        """Wait a little for the trials of undos. Advice is worth no long wait."""
        await self.trials.wait(
            _TRIALS_WAIT_S if timeout_s is None else min(timeout_s, _TRIALS_WAIT_S)
        )

    @contextlib.asynccontextmanager
    async def borrow_for_report(self) -> AsyncIterator[ObserverRunner]:
        """The runner for reported failures, ahead of any run that is under way."""
        self.trials.interrupt()
        for lane in self._all:
            lane.interrupt()
        async with self._slot:
            yield self._reported.runner
            if self._has_commands():
                self._reported.ask()
                for lane in self.lanes:
                    lane.interrupt()

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """A time in which no observer runs the project's tests. Mere advice makes way for it."""
        self.trials.interrupt()
        for lane in self.lanes:
            if lane.advisory:
                lane.interrupt()
        async with self._slot:
            yield

    async def wait_for_reports(self, timeout_s: float | None) -> bool:
        """Whether every reported failure had its verdict in time. The undo is then tried too."""
        self.activate()
        began = time.monotonic()
        is_judged = await self._wakeup.until(lambda: not self._report_is_due(), timeout_s)
        if is_judged:
            lane, left_s = self._reported, _left_s(timeout_s, began)
            limit_s = _TRIALS_WAIT_S if left_s is None else min(left_s, _TRIALS_WAIT_S)
            await self._wakeup.until(lambda: lane.observed == lane.asked, limit_s)  # Its hunks.
            await self.wait_for_trials(_left_s(timeout_s, began))
        return is_judged

    async def _have_look(self, name: str, *, again: bool) -> None:
        """Return once that observer has caught up; with `again`, by a look that begins now."""
        lane = next(each for each in self.lanes if each.observer.name == name)
        ticket = lane.ask() if again else lane.asked
        await self._wakeup.until(lambda: lane.observed >= ticket)

    def _report_is_due(self) -> bool:
        lane = self._reported
        return lane.asked > lane.observed and not all(f.replayed for f in lane.ledger.live())

    def _has_commands(self) -> bool:
        return any(finding.sighting.check for finding in self._reported.ledger.live())

    def _binding(self) -> list[Lane]:
        lanes = self._all if self._has_commands() else self.lanes
        return [lane for lane in lanes if not lane.advisory]

    def has_work_since(self, snapshot: int) -> bool:
        """Whether the workspace has changed since then, in a way that could matter to a check."""
        later = self._state.snapshots.back_to(snapshot, self._recorder.head)
        return any(map(self._is_work, later))

    def has_settled(self, snapshot: int) -> bool:
        """Whether all that this snapshot broke has been found and judged."""
        return all(lane.settled_at >= snapshot or lane.advisory for lane in self.lanes)

    def progress(self) -> list[Progress]:
        return [self._progress(lane) for lane in self.lanes]

    def _progress(self, lane: Lane) -> Progress:
        stored = lane.ledger.stored
        last = stored.snapshot or 0
        behind = not last or self.has_work_since(last) or (self.active and not lane.observed)
        status: RunStatus | Literal["pending"] = stored.status
        note, reason = stored.note, stored.reason
        if lane.fault:
            status, note, reason = "unknown", lane.fault, ""
        elif behind:
            status, note, reason = "pending", "", ""
        elif stored.withheld and status == "complete":
            status = "partial"
        return Progress(
            name=stored.observer,
            layer=lane.observer.layer,
            status=status,
            busy=self.active and lane.asked > lane.observed,
            note=note,
            reason=reason,
            tool=stored.tool,
            description=self._descriptions.get(stored.observer, ""),
            complete_at=stored.complete_at,
            unchecked=tuple(path for path, _ in stored.unchecked),
            preexisting=len(lane.ledger.inherited),
            measures=dict(stored.measures),
            projections=stored.projections,
            advisory=lane.advisory,
            runs_code=lane.runs_code,
            idle=lane.runner.is_idle(),
        )

    def _is_awaited(self, lane: Lane) -> bool:
        return any(lane in lanes for lanes in self._awaited)

    def _must_wait(self, lane: Lane) -> bool:
        if lane.observer.name == NAME:
            return self._must_yield()
        unasked = getattr(lane.runner.settings, "on_demand", False) and not self._is_awaited(lane)
        ahead = (each for each in self.lanes if each.runs_code and not each.advisory)
        outranked = lane.advisory and any(each.asked > each.observed for each in ahead)
        return unasked or outranked or self._must_yield() or self._report_is_due()

    def _must_yield(self) -> bool:
        return not self._awaited and self._tests_running()

    def _on_action(self, event_type: str, action: Action) -> None:
        """Make way for an agent that runs tests itself: they may share a port or a database."""
        if self._must_yield():
            self.trials.interrupt()
            for lane in self._all:
                lane.interrupt()
        self._wakeup.notify()

    def _on_snapshot(self, event_type: str, snapshot: Snapshot) -> None:
        if snapshot.track != MAIN:
            return
        is_work = self._is_work(snapshot)
        for lane in self._all if self._has_commands() else self.lanes:
            lane.ask(afresh=bool(snapshot.packages))
            # Whoever waits would never be served if each new change put an end to the run.
            if is_work and not self._is_awaited(lane):
                lane.outdate()

    def _is_work(self, snapshot: Snapshot) -> bool:
        """False for a log or the like that some server keeps writing to."""
        if snapshot.manifest or snapshot.packages or snapshot.arrival:
            return True
        running, stored = self._recorder.running, self._state.catalog.action
        actions = (running.get(name) or stored(name) for name in snapshot.actions)
        if any(action.tool != EXTERNAL and not action.background for action in actions):
            return True
        return not all(c.only_folder or _RUNNING_FILE.search(c.path) for c in snapshot.changes)
