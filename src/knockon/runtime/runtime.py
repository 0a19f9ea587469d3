"""One workspace's parts, put together."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any

import structlog

from knockon.adaptation.plans.run.service import Plans
from knockon.adaptation.rollback import Adaptations
from knockon.adaptation.sessions.policy import SessionPolicy
from knockon.causation.evidence import Attributor
from knockon.codemap.codemap import CodeMap
from knockon.confinement.outside import Outside
from knockon.errors import KnockonError
from knockon.maintenance.gc.collector import Collector, Keeper
from knockon.maintenance.repair.after_kill import sweep
from knockon.observers.protocol import Context, Observer
from knockon.observers.registry import make_observers
from knockon.project.project import Project
from knockon.runtime.calls.admission import Gatekeeper
from knockon.runtime.calls.checkpoints import Checkpoints
from knockon.runtime.calls.feedback import FeedbackSender
from knockon.runtime.calls.predictor import Predictor, Reviewer
from knockon.runtime.calls.sessions import Sessions
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.past import Archive, ObserversPast
from knockon.runtime.checking.reports import Reports
from knockon.runtime.checking.scheduler import Scheduler
from knockon.runtime.recording.actions import Actions, is_abandoned
from knockon.runtime.recording.authorship import AuthorshipRecorder
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.recording.writer import Writer
from knockon.runtime.state import State
from knockon.runtime.undo.undoer import Undoer
from knockon.schemas.losses import Loss
from knockon.schemas.settings.root import Config
from knockon.store.bus import Bus
from knockon.threads import in_thread
from knockon.workspace.blobs.quota import NoRoomError
from knockon.workspace.git import position
from knockon.workspace.tracking.scan import Leeway
from knockon.workspace.trash import discard

_BURST_GAP_S = 0.15
_LONGEST_BURST_S = 3
_LONGEST_GIT_S = 30
_PATROL_S = 2
_CALL_S = 0.02
"""The end of the call that made a change usually follows at once, and goes first."""

logger = structlog.get_logger()


class Runtime:
    """Make it on the loop, `await start()`, keep `run()` going, and `await close()` at the end."""

    def __init__(
        self, workspace: Path, folder: Path, config: Config, *, outside: Outside | None = None
    ) -> None:
        self.state = state = State(workspace, folder, config)
        self.bus = Bus(state.log)
        self.authorship = AuthorshipRecorder(state, self.bus)
        self.project = Project(
            workspace,
            config,
            folder / "scratch",
            states=[folder.parent, folder],
            outside=outside,
        )
        sweep(folder)
        self.codemap = CodeMap(state.blobs.get)
        self.findings = Findings(state)
        self._fault = ""
        self._stirred = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self.recorder = Recorder(state, self.project, self._on_change)
        self.actions = Actions(state, self.recorder, self._on_action)
        self.writer = Writer(state, self.recorder)
        self.undoer = Undoer(state, self.recorder, self.actions, self.writer)
        self.checkpoints = Checkpoints(state, self.project.processes)
        self.actions.on_end.append(self.checkpoints.settle)
        self._tasks = asyncio.TaskGroup()
        self._started = False
        self._archive = Archive(state, self.recorder, self.findings)
        collector = Collector(state, self.recorder, self.authorship, self._archive)
        self.keeper = Keeper(state, collector, self.recorder.outage)
        self.recorder.make_room = self.keeper.make_room
        self.recorder.outage.on_end = self.keeper.collector.on_loss = self._tell_agents

    @property
    def fault(self) -> str:
        """Why changes cannot be recorded just now."""
        return self.recorder.outage.reason or self._fault

    @fault.setter
    def fault(self, reason: str) -> None:
        self._fault = reason

    async def start(
        self,
        *,
        new_baseline: bool = False,
        observers: Callable[[Project, CodeMap], Sequence[Observer]] | None = None,
    ) -> None:
        """Catch up with the disk. With `new_baseline`, no session answers for what is found."""
        state, recorder = self.state, self.recorder
        # What changed while nobody watched is not pinned on a call that may have ended long ago.
        self.actions.end_where(lambda action: action.pid is None or is_abandoned(action))
        self.writer.recover()
        try:
            await recorder.capture(full=True, offline=new_baseline)
            await recorder.save(force=True)
        except NoRoomError:
            # The commands that make room need a daemon too, and so does reading the history.
            if new_baseline or not recorder.head:
                raise
        await asyncio.gather(self.project.confinement.choose(), self.project.credentials.pin())
        attributor = Attributor(
            state.snapshots, state.catalog, state.blobs, self.codemap, self.project
        )
        self.scheduler = Scheduler(
            observers(self.project, self.codemap) if observers else self._observers(),
            state,
            recorder,
            self.project,
            self.findings,
            attributor,
            origin=recorder.head,
            tests_running=self.actions.tests_running,
        )
        self.keeper.collector.observers = {lane.observer.name for lane in self.scheduler.lanes}
        self.sessions = Sessions(state, recorder, self.actions, self.findings, self.scheduler)
        self.feedback_sender = FeedbackSender(
            state, recorder, self.findings, self.scheduler, self.sessions, self.checkpoints
        )
        self.reviewer = Reviewer(state, self.bus, self.findings.signals, self.scheduler)
        self.predictor = Predictor(state, recorder, self.project, self.codemap, self.reviewer.model)
        self.actions.on_end.append(self.predictor.hand_edits.note)
        self.gatekeeper = Gatekeeper(
            state, recorder, self.actions, self.sessions, self.predictor, self.checkpoints
        )
        self.intake = Reports(
            state, recorder, self.findings, self.scheduler, attributor, self.authorship
        )
        self.adaptations = Adaptations(state, self.undoer, self.findings, self.scheduler)
        self._appoint_steward()
        self.plans = Plans(self)
        self.sessions.end_orphans()
        await self.scheduler.describe()
        self._started = True

    async def run(self) -> None:
        async with self._tasks as tasks:
            tasks.create_task(self.scheduler.run(), name="observers")
            tasks.create_task(self._watch(), name="watcher")
            tasks.create_task(self.reviewer.run(), name="reviewer")
            tasks.create_task(self.checkpoints.run(), name="notifier")
            tasks.create_task(self.plans.plan_loop.run(), name="plans")
            tasks.create_task(self.keeper.run(), name="disk")

    def spawn(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        """A task that ends with `run` at the latest. It must not raise."""
        return self._tasks.create_task(work, name=name)

    async def refresh(self, *, full: bool = False, idle: bool = False) -> None:
        """Record whatever has changed, so that an answer is about the tree as it is."""
        async with self.recorder.lock:
            await self.recorder.capture(full=full, idle=idle)
            self.actions.end_abandoned()

    async def try_refresh(self) -> None:
        """Like `refresh`, for readers: the history stays readable when recording fails."""
        try:
            # What a running call has written so far is left to make one snapshot at its end.
            if not self._call_is_writing():
                await self.refresh(idle=True)
                self.fault = ""
        except (KnockonError, OSError) as error:
            self.fault = str(error)

    async def close(self) -> None:
        try:
            if self._started:
                self.reviewer.save()
                await self.predictor.close()
                async with self.recorder.lock:
                    await self.recorder.capture()
                    await self.recorder.save(force=True)
        except (KnockonError, OSError) as error:
            logger.warning("last_snapshot_failed", error=str(error))
        finally:
            self.keeper.close()
            self.recorder.tracker.close()
            self.state.close()
            await in_thread(lambda: discard(self.state.folder / "mirrors", self.state.folder))

    def _appoint_steward(self) -> None:
        self.session_policy = session_policy = SessionPolicy(
            self.state,
            self.recorder,
            self.findings,
            self.scheduler,
            self.sessions,
            self.checkpoints,
            self.adaptations,
        )
        self.actions.on_end.append(session_policy.note)
        self.sessions.on_end.append(session_policy.part)
        self.gatekeeper.before_vetoes.append(session_policy.before)
        self.gatekeeper.vetoes.append(session_policy.veto)
        self.feedback_sender.advisers.append(session_policy)

    def _observers(self) -> list[Observer]:
        settings = self.state.config.observers
        return make_observers(
            settings,
            lambda name: Context(
                name=name,
                settings=settings.settings(name),
                project=self.project,
                codemap=self.codemap,
                past=ObserversPast(self._archive, name),
            ),
        )

    def _tell_agents(self, loss: Loss) -> None:
        """Of what nobody asked for."""
        if loss.cause == "outage":
            self._fault = ""
        if self._started and loss.cause in ("outage", "quota"):
            for session in self.state.catalog.open_sessions():
                self.feedback_sender.remember(session.id, f"Knockon: {loss.text}")

    def _on_change(self) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._stirred.set)

    def _on_action(self) -> None:
        if self._started:
            self.scheduler.on_action()

    async def _watch(self) -> None:
        """Record each burst of changes that no tool call is about to claim."""
        due = False
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATROL_S):
                    due = await self._stirred.wait()
            await asyncio.sleep(_CALL_S)
            self._stirred.clear()
            due = due or bool(self.recorder.outage.reason) or self.recorder.tracker.has_postponed()
            abandoned = any(map(self.actions.is_over, self.recorder.running.values()))
            if self._call_is_writing() or not (due or abandoned or self.recorder.packages_moved()):
                continue
            try:
                with contextlib.suppress(KnockonError):  # The refresh makes room, or says why not.
                    await self._let_burst_end()
                if not self._call_is_writing():
                    await self.refresh(idle=True)
                    async with self.recorder.lock:
                        await self.recorder.save()
                    due, self.fault = False, ""
            except (KnockonError, OSError) as error:
                if str(error) != self._fault:
                    logger.error("snapshot_failed", error=str(error))
                self.fault = str(error)

    def _call_is_writing(self) -> bool:
        running, is_over = self.recorder.running.values(), self.actions.is_over
        return any(a.paths is None and not a.background and not is_over(a) for a in running)

    async def _let_burst_end(self) -> None:
        began = time.monotonic()
        # A file that churns never lets a burst end, and each look would store another version.
        leeway = Leeway(can_wait=self.recorder.churn.is_churning, keeps_unfit=True)
        look = functools.partial(self.recorder.tracker.capture, leeway=leeway)
        while True:
            await asyncio.sleep(_BURST_GAP_S)
            elapsed_s = time.monotonic() - began
            if position.busy(self.state.workspace) and elapsed_s < _LONGEST_GIT_S:
                continue
            if elapsed_s > _LONGEST_BURST_S or self._call_is_writing():
                return
            # The watcher speaks up once per look, so it takes a look to hear of more.
            async with self.recorder.lock:
                self._stirred.clear()
                if not await self.recorder.in_thread(look):
                    return
            await asyncio.sleep(_BURST_GAP_S)
            if not self._stirred.is_set() and not position.busy(self.state.workspace):
                return
