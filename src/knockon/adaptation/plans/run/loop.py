"""Keeps a plan going: asks the engine, applies its decisions, and starts whatever is due."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

import structlog

from knockon.adaptation.plans.decide.engine import decide
from knockon.adaptation.plans.decide.revising import concluded, helped, revised, with_step
from knockon.adaptation.plans.decide.situation import (
    Situation,
    gather,
    is_check_due,
    is_verified,
    live,
    startable,
)
from knockon.adaptation.plans.run.checks import Assessor, Breaches
from knockon.adaptation.plans.run.copies import StepCopies
from knockon.adaptation.plans.run.steps import Executor
from knockon.adaptation.rollback import Adaptations
from knockon.errors import KnockonError
from knockon.processes.liveness import is_alive
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import ADAPTATION_EVENTS, EventType
from knockon.schemas.observations import fingerprint
from knockon.schemas.plans import PLAN, Adaptation, Plan, Step
from knockon.schemas.records import Checkpoint

_POLL_S = 0.5
_RETRY_S = 5
_CHECK, _FOLLOW = "/check", "/follow"
"""Names for jobs that no step can have."""

logger = structlog.get_logger()


class PlanLoop:
    """A plan's loop. Commands and checks are jobs beside it, so neither waits for the other."""

    def __init__(
        self,
        runtime: Runtime,
        copies: StepCopies,
        executor: Executor,
        assessor: Assessor,
        breaches: Breaches,
        adaptations: Adaptations,
    ) -> None:
        self._copies = copies
        self._executor = executor
        self._assessor = assessor
        self._breaches = breaches
        self._adaptations = adaptations
        self._runtime = runtime
        self._state, self._recorder, self._current = runtime.state, runtime.recorder, copies.current
        self.lock = asyncio.Lock()
        """Held for each turn, and by whoever begins or ends a plan."""
        self.driver: int | None = None
        """The `plan run` that has asked this daemon to go on."""
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._woken = asyncio.Event()
        self._is_resting = True
        self._followed: dict[str, int] = {}

    def drive_for(self, pid: int | None) -> None:
        """Run steps for as long as this process lives; with `None`, for nobody."""
        self.driver = pid

    def wake(self) -> None:
        self._is_resting = False
        self._woken.set()

    async def rest(self, timeout_s: float, *, wholly: bool = False) -> bool:
        """Wait until all that has happened is answered; with `wholly`, until no command runs."""

        def is_at_rest() -> bool:
            jobs = self._jobs.keys() if wholly else self._jobs.keys() & {_CHECK, _FOLLOW}
            return self._is_resting and not jobs

        return await self._current.changed.until(is_at_rest, timeout_s)

    async def run(self) -> None:
        try:
            while True:
                self._woken.clear()
                self._is_resting = False
                try:
                    async with self.lock:
                        await self._turn()
                except Exception as error:  # noqa: BLE001 - recording must outlive a plan's fault
                    await self._recover(error)
                self._is_resting = not self._woken.is_set()
                self._current.changed.notify()
                await self._await_news()
        finally:
            await self._cancel(list(self._jobs))

    async def halt(self) -> None:
        """End every job, and leave each step in a state that it can go on from."""
        await self._cancel(list(self._jobs))
        await self._reclaim()

    async def end(self, kind: EventType, plan: Plan) -> None:
        """Give the plan its last state. No job may be left."""
        for step in plan.steps:
            if step.state == "running":
                plan = with_step(plan, step.id, state="pending")
        session = self._state.catalog.session(plan.session)
        assessment = await self._runtime.sessions.assess(session, plan=plan)
        plan = self._current.save(kind, replace(plan, ended=time.time(), until=()))
        self._judge(gather(self._state.catalog, plan))
        self._breaches.close_all()
        self._close_checkpoints()
        self._runtime.sessions.conclude(session, assessment)
        self._followed.clear()
        await self._copies.clear()

    async def _await_news(self) -> None:
        plan = self._current.latest
        if not (plan and plan.is_live):
            await self._woken.wait()
            return
        logged = self._state.bus.receive(self._state.log.last_seq, limit=1, wait_s=_POLL_S)
        waits = [asyncio.ensure_future(logged), asyncio.ensure_future(self._woken.wait())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()

    async def _turn(self) -> None:
        for name, job in list(self._jobs.items()):
            if job.done():
                self._jobs.pop(name).result()
        plan = self._current.latest
        if not (plan and plan.is_live):
            return
        if plan.driver == "run" and not is_alive(self.driver):
            await self.halt()
            if plan.state == "running":
                note = "`knockon plan run` ended before the plan did. Run it again to resume."
                plan = replace(self._current.plan, state="interrupted", note=note)
                self._current.save("plan.interrupted", plan)
        elif self._runtime.scheduler.active:
            if self._current.tick():
                await self._cancel([s.id for s in plan.steps if not (s.in_place or s.result)])
            await self._reclaim()
            self._breaches.close_restored()
            await self._go_on()

    async def _go_on(self) -> None:
        while self._current.plan.is_live:
            situation = gather(self._state.catalog, self._current.plan)
            plan = situation.plan
            if unmade := next((a for a in situation.past if a.state == "decided"), None):
                await self._apply(unmade)
            elif decision := decide(situation):
                await self._apply(self._adaptations.record(decision))
            elif plan.state == "running" and (step := startable(plan)):
                self._begin(step)
            elif not self._jobs and (ended := concluded(situation)):
                await self.end("plan.concluded", ended)
            else:
                self._judge(situation)
                self._start_due(situation)
                return

    async def _apply(self, adaptation: Adaptation) -> None:
        undos: list[str] = []
        if adaptation.undo:
            # Half of a command's work is no state that a plan could go on from.
            is_command = bool(self._current.plan.step(adaptation.step).run)
            adaptation, undos = await self._adaptations.take_back(
                adaptation, whole=is_command, objectors=[self._breaches.objection]
            )
        else:
            adaptation = replace(adaptation, state="applied")
        if adaptation.asks:
            adaptation = replace(adaptation, checkpoint=self._ask(adaptation).id)
        elif adaptation.kind == "stop":
            await self.halt()
        plan = revised(self._current.plan, adaptation, undos)
        fact = (ADAPTATION_EVENTS[adaptation.state], replace(adaptation, version=plan.version))
        self._current.save("plan.adapted", plan, fact)
        if adaptation.kind == "stop":
            await self.end("plan.stopped", self._current.plan)
        elif adaptation.kind == "resume":
            self._close_checkpoints()

    def _ask(self, adaptation: Adaptation) -> Checkpoint:
        plan = self._current.plan
        question = Checkpoint(
            id="",
            session=plan.session,
            call=fingerprint(adaptation.id),
            tool=PLAN,
            input=plan.contract.goal[:1000],
            trigger="plan",
            reason=adaptation.reason,
            risk=0,
            opened=time.time(),
        )
        checkpoints = self._runtime.checkpoints
        return checkpoints.find(question.call) or checkpoints.open(question)

    def _close_checkpoints(self) -> None:
        for checkpoint in self._runtime.checkpoints.live():
            if checkpoint.session == self._current.plan.session:
                self._runtime.checkpoints.close(checkpoint)

    def _judge(self, situation: Situation) -> None:
        for adaptation in situation.past:
            verdict = helped(adaptation, situation) if adaptation.helped is None else None
            if verdict is not None:
                self._state.record("adaptation.judged", replace(adaptation, helped=verdict))

    def _begin(self, step: Step) -> None:
        plan = self._current.plan
        self._current.amend(
            "plan.step_began",
            step.id,
            state="running",
            attempts=step.attempts + 1,
            began_at=self._recorder.head,
            last_began_at=step.began_at,
            progress=plan.progress,
        )
        self._followed.pop(step.id, None)
        if step.run:
            self._start(step.id, partial(self._executor.attempt, step.id))

    def _start_due(self, situation: Situation) -> None:
        plan, head = situation.plan, self._recorder.head
        if _CHECK not in self._jobs:
            alarmed = any(map(situation.is_serious, situation.findings))
            if is_check_due(plan, alarmed=alarmed) or self._breaches.are_stale(plan.until):
                self._start(_CHECK, self._assessor.check)
            elif not (live(plan) or is_verified(plan) or plan.state == "paused"):
                self._start(_CHECK, self._assessor.verify)
        for step in plan.steps:
            if step.state == "running" and step.run and step.id not in self._jobs:
                self._start(step.id, partial(self._executor.attempt, step.id))
            elif step.state == "running" and not step.run and _FOLLOW not in self._jobs:
                is_due = self._followed.get(step.id) != head and (step.done_when or step.mends)
                if is_due:
                    self._start(_FOLLOW, partial(self._follow, step, head))

    async def _follow(self, step: Step, head: int) -> None:
        is_done = await self._assessor.is_done(step, head)
        self._followed[step.id] = head
        step = self._current.plan.step(step.id)
        if not (is_done and step.state == "running" and head == self._recorder.head):
            return
        if head == step.began_at and not (step.met or step.actions or step.mends):
            self._current.amend("plan.step_met", step.id, state="pending", met=True, attempts=0)
        else:
            self._current.finish_step(step.id, head)

    def _start(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        async def job() -> None:
            try:
                await work()
            finally:
                self.wake()

        self._jobs[name] = asyncio.create_task(job(), name=f"plan:{name}")

    async def _cancel(self, names: list[str]) -> None:
        jobs = [self._jobs.pop(name) for name in names if name in self._jobs]
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)

    async def _reclaim(self) -> None:
        for step in self._current.plan.steps:
            if step.state == "running" and step.run and step.id not in self._jobs:
                await self._executor.reclaim(step)

    async def _recover(self, error: Exception) -> None:
        logger.error("plan_failed", exc_info=error)
        known = isinstance(error, KnockonError | OSError)
        note = str(error) if known else f"Knockon failed with {error!r}; see daemon.log."
        await self._cancel(list(self._jobs))
        with contextlib.suppress(KnockonError):
            plan = self._current.plan
            is_run = plan.driver == "run" and plan.is_live
            state = "interrupted" if is_run else plan.state
            self._current.save("plan.interrupted", replace(plan, state=state, note=note))
        self._is_resting = True
        self._current.changed.notify()
        await asyncio.sleep(_RETRY_S)
        self.wake()
