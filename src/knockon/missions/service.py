"""Begins, resumes and stops missions. One runs at a time."""

import asyncio
import contextlib
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

import structlog

from knockon.adaptation.plans.run.service import Plans
from knockon.conditions import Condition
from knockon.errors import KnockonError, NotFoundError
from knockon.missions.agents.launch import require_program
from knockon.missions.agents.profiles import profiles_for
from knockon.missions.record import MissionRecord
from knockon.missions.sandbox.sandbox import Sandboxes
from knockon.missions.stages.learn import conclude
from knockon.missions.workflow import Workflow
from knockon.processes.liveness import is_alive
from knockon.runtime.runtime import Runtime
from knockon.schemas.events import EventType, encode_all
from knockon.schemas.missions import MISSION, Mission, Order

MAX_TASK_CHARS = 100_000
_POLL_S = 0.5
_RECENT = 20

logger = structlog.get_logger()


class Missions:
    """The workspace's missions, and the task of the one that is under way."""

    def __init__(self, runtime: Runtime, plans: Plans) -> None:
        self._runtime = runtime
        self._plans = plans
        self._state = runtime.state
        self.changed = Condition()
        self._lock = asyncio.Lock()
        self._under_way: tuple[str, asyncio.Task[None]] | None = None
        for mission in self._unfinished():
            self._interrupt(mission.id, "Knockon stopped before the mission ended.")

    async def run(self) -> None:
        """Own the task of each mission. When this is cancelled, so is that."""
        try:
            await asyncio.Future()
        finally:
            if self._under_way:
                self._under_way[1].cancel()
                await asyncio.wait([self._under_way[1]])

    def find(self, name: str) -> Mission:
        catalog = self._state.catalog
        if name != "latest":
            return catalog.mission(name)
        if not (count := catalog.count("mission")):
            raise NotFoundError("There is no mission here yet. `knockon mission TASK` begins one.")
        return catalog.mission(f"m{count}")

    async def open(
        self,
        order: Order,
        *,
        resume: str = "",
        afresh: bool = False,
        pid: int | None = None,
        environ: Mapping[str, str] | None = None,
    ) -> Mission:
        """Begin a mission, or resume the named one, or the unfinished one with this very order."""
        environ = environ or os.environ
        async with self._lock:
            if self._under_way and not self._under_way[1].done():
                raise KnockonError(
                    f"The mission {self._under_way[0]} is under way. Wait for it, or end it with "
                    "`knockon mission --stop`."
                )
            self._runtime.project.require_checks()
            isolation, why = Sandboxes(self._runtime, environ).isolation()
            if resume:
                mission = self._reopened(self.find(resume))
            else:
                source = await self._store_order(order, environ)
                same = (each for each in self._unfinished() if each.source == source and not afresh)
                mission = next(same, None) or await self._begun(order, source)
            record = MissionRecord(self._runtime, mission, self.changed)
            workflow = Workflow(record, self._plans, environ)
            record.warn(*filter(None, [why]))
            is_known = self._state.catalog.seq_of("mission", mission.id)
            kind: EventType = "mission.resumed" if is_known else "mission.began"
            record.save(kind, state="running", note="", isolation=isolation)
            work = self._supervise(mission.id, workflow, pid)
            self._under_way = (mission.id, asyncio.create_task(work, name=f"mission:{mission.id}"))
            return record.mission

    async def stop(self, name: str, *, interrupt: bool = False) -> Mission:
        async with self._lock:
            name = self.find(name).id
            if self._under_way and self._under_way[0] == name:
                self._under_way[1].cancel()
                await asyncio.wait([self._under_way[1]])
            mission = self.find(name)
            if mission.ended is None and not interrupt:
                await self._end(MissionRecord(self._runtime, mission, self.changed))
            return self.find(name)

    async def _end(self, record: MissionRecord) -> None:
        """A stop that comes after the merge must not say that nothing was applied."""
        if record.mission.stage == "apply":
            # This logs a write that was cut short.
            await self._runtime.refresher.refresh(full=True)
            if action := record.merged():
                record.amend(action=action.id)
                return await conclude(record, "applied")
        return await conclude(record, "stopped", "The operator stopped it.")

    async def _store_order(self, order: Order, environ: Mapping[str, str]) -> str:
        """Refuse an order that cannot work, and return the blob that holds any other."""
        if not order.task.strip() or len(order.task) > MAX_TASK_CHARS:
            raise KnockonError(f"Give the task in 1 to {MAX_TASK_CHARS:,} characters.")
        profiles = profiles_for(order.agents, self._state.config.missions.agents)
        tools = os.path.dirname((await self._runtime.project.interpreter()).executable)
        path = os.pathsep.join([tools, environ.get("PATH", os.defpath)])
        for profile in profiles if order.agents else ():
            require_program(profile, path)
        return self._state.blobs.put(encode_all(Order, order))

    async def _begun(self, order: Order, source: str) -> Mission:
        name = self._state.log.next_id(Mission)
        await self._runtime.refresher.refresh(full=True)
        task = self._state.redactor.summary(order.task, 2000)
        session = await self._runtime.sessions.join(MISSION, name, intent=task[:500])
        return Mission(
            id=name,
            session=session.id,
            task=task,
            source=source,
            single=order.single,
            dry_run=order.dry_run,
            stage="execute" if order.single else "understand",
            isolation="copy",
            base=self._runtime.recorder.head,
            started=time.time(),
        )

    def _reopened(self, mission: Mission) -> Mission:
        """A failed one gets its returns and corrections anew."""
        if mission.ended is None:
            return mission
        if mission.state != "failed":
            raise KnockonError(f"{mission.id} has ended as {mission.state}. Begin a new mission.")
        loss = self._state.snapshots.pruned
        if loss and mission.base < loss.snapshot:
            raise KnockonError(f"{mission.id} cannot be resumed. {loss.text} Begin a new mission.")
        fresh = replace(mission, ended=None, traced_to=None, returns=0, corrections=0)
        learnt = tuple(lesson for lesson in mission.lessons if lesson.kind != "outcome")
        return replace(fresh, verification=None, lessons=learnt)

    def _unfinished(self) -> list[Mission]:
        recent = islice(self._state.catalog.missions(newest_first=True), _RECENT)
        return [mission for mission in recent if mission.ended is None]

    async def _supervise(self, name: str, workflow: Workflow, pid: int | None) -> None:
        note = "`knockon mission` ended before the mission did."
        work = asyncio.create_task(workflow.run(), name=f"workflow:{name}")
        try:
            while not work.done() and (pid is None or is_alive(pid)):
                await asyncio.wait([work], timeout=_POLL_S)
        finally:
            work.cancel()
            await asyncio.wait([work])
            error = None if work.cancelled() else work.exception()
            if error:
                logger.error("mission_failed", mission=name, exc_info=error)
                known = isinstance(error, KnockonError | OSError)
                note = str(error) if known else f"Knockon failed with {error!r}; see daemon.log."
            with contextlib.suppress(KnockonError):
                self._interrupt(name, note)
            self.changed.notify()

    def _interrupt(self, name: str, note: str) -> None:
        mission = self._state.catalog.mission(name)
        if mission.state == "running":
            self._state.record(
                "mission.interrupted", replace(mission, state="interrupted", note=note)
            )
