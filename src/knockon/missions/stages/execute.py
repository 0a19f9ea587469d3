"""The execute stage: agents work in sandboxes, and only a snapshot of their work leaves them.

Brings the executors' work out of their sandboxes, as one snapshot and one hand-off.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from knockon.adaptation.plans.file.reading import Written, write_plan
from knockon.adaptation.plans.scope import Bounds, breach, is_byproduct
from knockon.codemap.modules import folders_above
from knockon.errors import KnockonError
from knockon.missions.agents import prompts
from knockon.missions.agents.briefing import Crew, Failure
from knockon.missions.agents.launch import host_of
from knockon.missions.documents import handoff
from knockon.missions.record import MissionRecord
from knockon.missions.sandbox.inner_daemon import InnerDaemon
from knockon.missions.sandbox.sandbox import Sandbox
from knockon.missions.stages import learn
from knockon.schemas.observations import fingerprint
from knockon.schemas.plans import Contract, Step
from knockon.schemas.settings.features import Profile
from knockon.schemas.tree import Change, compose
from knockon.threads import in_thread
from knockon.workspace.diff.unified import unified
from knockon.workspace.undo.plan import plan_merge

_CORRECTION = "correct the work"
_OPEN = ("pending", "running", "stumbled")

Json = dict[str, Any]

_MAX_DIFF_CHARS = 50_000_000
_MAX_LESSONS = 20


@dataclass(slots=True, kw_only=True)
class Workstream:
    """One sandbox's share of the steps, and what came of it."""

    steps: Sequence[Step]
    guards: Sequence[Step] = ()
    """The agent's steps whose check passes before the work too, as a refactoring's does."""
    broken: Sequence[Step] = ()
    """Those of them whose check fails after it."""
    changes: tuple[Change, ...] = ()
    notes: list[str] = field(default_factory=list)
    fault: str = ""
    pause: str = ""
    plan: Json | None = None
    findings: list[Json] = field(default_factory=list)
    actions: list[Json] = field(default_factory=list)

    def finished(self) -> list[str]:
        steps = self.plan["steps"] if self.plan else ()
        over = (step["id"] for step in steps if step["state"] in ("done", "removed"))
        return [name for name in over if all(step.id != name for step in self.broken)]


class Convergence:
    def __init__(self, record: MissionRecord) -> None:
        self._record = record
        self._state = record.state

    async def reap(
        self, lane: Workstream, sandbox: Sandbox, shown: Sequence[Change], written: Written | None
    ) -> None:
        """The diff is saved however the work ended, since the sandbox is about to go."""
        reaped = await sandbox.harvest()
        lane.changes = compose([*shown, *reaped.changes])
        if written:
            bounds = Bounds(self._state.workspace)
            lane.changes = without_litter(lane.changes, written.contract, bounds)
        self._record.warn(*(f"{s.path} {s.reason}, and is left out." for s in reaped.stranded[:3]))
        file = self._record.fresh_file("execute", ".diff")
        file.write_bytes((await self._diff(lane.changes)).encode("utf-8", "backslashreplace"))

    async def converge(self, lanes: Sequence[Workstream]) -> tuple[int, list[Workstream]]:
        """One snapshot with the lanes' work. One that collides with another is left for later."""
        record, recorder, state = self._record, self._record.runtime.recorder, self._state
        name, base = record.mission.id, record.mission.base
        async with recorder.locked() as recording:
            result, merged = recording.fork(name, base, lanes[0].changes), [lanes[0]]
            for number, lane in enumerate(lanes[1:], start=2):
                own = recording.fork(f"{name}/{number}", base, lane.changes)
                merge = plan_merge(state.snapshots, state.blobs, own, result, record.tree(result))
                if merge.conflicts:
                    clash = merge.conflicts[0].path
                    record.warn(f"Two executors changed {clash}, so the second one goes again.")
                else:
                    whole = compose([*state.snapshots.delta(base, result), *merge.changes])
                    result = recording.fork(name, base, whole)
                    merged.append(lane)
        return result, merged

    async def hand_off(
        self, lanes: Sequence[Workstream], merged: Sequence[Workstream], written: Written | None
    ) -> None:
        record = self._record
        mission, changes = record.mission, record.changes()
        plans = [lane.plan for lane in lanes if lane.plan]
        text = handoff.handoff_text(
            [note for lane in lanes for note in lane.notes],
            [change.path for change in changes if not change.only_folder],
            plans,
            [finding for lane in lanes for finding in lane.findings],
            [lane.fault or lane.pause for lane in lanes if lane.fault or lane.pause],
        )
        record.put("handoff", text, snapshot=mission.result)
        record.put("diff", await self._diff(changes), snapshot=mission.result)
        learnt = list(mission.lessons)
        for lane in lanes:
            own = [lane.plan] if lane.plan else []
            learnt += learn.from_execution(own, lane.findings, lane.actions)
        planned = {step.id for step in written.steps} if written else set()
        done = [name for lane in merged for name in lane.finished() if name in planned]
        record.amend(
            finished=(*mission.finished, *done), lessons=tuple(dict.fromkeys(learnt))[:_MAX_LESSONS]
        )

    async def _diff(self, changes: Sequence[Change]) -> str:
        blobs = self._state.blobs
        return await in_thread(lambda: unified(changes, blobs, limit_chars=_MAX_DIFF_CHARS))


def without_litter(
    changes: Sequence[Change], contract: Contract, bounds: Bounds
) -> tuple[Change, ...]:
    """Logs and the like outside the scope are no breach, but the user's own must stay as it is."""
    broken = set(bounds.broken_by(contract, changes))
    files = {change.path: change for change in changes if not change.only_folder}
    litter = [
        change
        for path, change in files.items()
        if is_byproduct(path) and breach(contract, path) and change not in broken
        if files.keys().isdisjoint(folders_above(path))
    ]
    paths = {change.path for change in litter}
    above = {folder for path in paths for folder in folders_above(path)}
    kept = [c for c in changes if c.path not in paths and c.path not in above]
    holders = (c for c in changes if c.path in above and c.after and holds_any(c.path, kept))
    return compose([*kept, *holders])


def holds_any(folder: str, changes: Sequence[Change]) -> bool:
    return any(change.after and change.path.startswith(f"{folder}/") for change in changes)


class Execution:
    def __init__(self, record: MissionRecord, crew: Crew) -> None:
        self._record = record
        self._crew = crew
        self._convergence = Convergence(record)
        self._state = record.state

    async def execute(self) -> None:
        record, written = self._record, self._record.written()
        fallback = await self._crew.for_stage("execute", written.steps if written else ())
        earlier = self._earlier_work(written)
        lanes = [Workstream(steps=steps) for steps in self._shares(written)]
        try:
            async with asyncio.TaskGroup() as tasks:
                for lane in lanes:
                    work = self._work(lane, written, earlier, fallback, is_alone=len(lanes) == 1)
                    tasks.create_task(work, name="mission:lane")
        except* KnockonError as errors:
            raise errors.exceptions[0] from None
        result, merged = await self._convergence.converge(lanes)
        record.amend(result=result, lanes=())
        await self._convergence.hand_off(lanes, merged, written)
        if fault := next((lane.fault for lane in lanes if lane.fault), ""):
            raise Failure(fault)
        pauses = [lane.pause for lane in lanes if lane.pause]
        for pause in pauses:
            record.ask("contract", pause, key=fingerprint(pause))
        asked = "\n".join(record.mission.answers)
        for need in [need for lane in lanes for note in lane.notes for need in handoff.needs(note)]:
            if written and need not in asked:
                record.ask("contract", f"The executor needs more than the plan allows: {need}")
        is_through = len(merged) == len(lanes) and not pauses
        record.save("mission.executed", stage="verify" if is_through else "execute", faults=())

    def _earlier_work(self, written: Written | None) -> tuple[Change, ...]:
        """What earlier cycles did, less whatever lies outside the scope."""
        changes = self._record.changes()
        if written is None:
            return changes
        strays = Bounds(self._state.workspace).broken_by(written.contract, changes)
        if not strays:
            return changes
        note = f"Changes outside the scope, such as to {strays[0].path}, were taken back."
        self._record.amend(faults=(*self._record.mission.faults, note))
        kept = [change for change in changes if change not in strays and not change.only_folder]
        above = (c for c in changes if c.only_folder and c.after)
        return compose([*kept, *(c for c in above if holds_any(c.path, kept))])

    def _shares(self, written: Written | None) -> list[list[Step]]:
        mission = self._record.mission
        if written is None:
            return [[]]
        left = [step for step in written.steps if step.id not in mission.finished]
        if len(mission.lanes) > 1:
            return [[step for step in left if step.id in lane] for lane in mission.lanes]
        if mission.faults or not left:
            left.insert(0, Step(id=_CORRECTION, intent="Put right what verification found"))
        return [left]

    async def _work(
        self,
        lane: Workstream,
        written: Written | None,
        earlier: Sequence[Change],
        fallback: Profile,
        *,
        is_alone: bool,
    ) -> None:
        record, base = self._record, self._record.mission.base
        profiles = [self._profile(step.id, fallback) for step in lane.steps if not step.run]
        # A plain command's whole run is one action, so an undo would take all of its work.
        is_hooked = all(map(host_of, profiles or [fallback]))
        config = self._state.config.model_copy(
            update={"mode": "enforce" if is_hooked and written else "advise"}
        )
        opened = self._crew.sandboxes.open(base, writable=True, readable=[record.folder])
        async with opened as sandbox:
            if checked := [step for step in lane.steps if step.done_when and not step.run]:
                lane.guards = await self._passing(checked, sandbox)
                await sandbox.show(base)
            shown: Sequence[Change] = ()
            try:
                async with sandbox.watch(config) as sidecar:
                    if earlier:
                        async with sidecar.acting("mission", "The work so far"):
                            await sandbox.show(base, shown := earlier)
                    try:
                        if written:
                            text = self._inner_plan(written, lane, judged=is_alone and is_hooked)
                            await self._follow(lane, text, written, sandbox, sidecar, fallback)
                        else:
                            await self._launch(lane, (), fallback, sandbox, sidecar, None)
                        lane.findings = await sidecar.items("/v1/findings", all=True)
                        lane.actions = await sidecar.items("/v1/actions")
                    finally:
                        await sidecar.save_events(record.fresh_file("execute", ".jsonl"))
            finally:
                await self._convergence.reap(lane, sandbox, shown, written)
            passing = await self._passing(lane.guards, sandbox)
            lane.broken = [step for step in lane.guards if step not in passing]

    async def _passing(self, steps: Sequence[Step], sandbox: Sandbox) -> list[Step]:
        timeout_s = self._state.config.adaptation.timeout_s
        codes = {
            command: (await sandbox.run(command, timeout_s=timeout_s)).code
            for command in dict.fromkeys(step.done_when for step in steps)
        }
        return [step for step in steps if codes[step.done_when] == 0]

    async def _follow(
        self,
        lane: Workstream,
        text: str,
        written: Written,
        sandbox: Sandbox,
        sidecar: InnerDaemon,
        fallback: Profile,
    ) -> None:
        """Give the steps out as they come due. Each is given once; corrections come later."""
        opened = await sidecar.post("/v1/plans", text=text, driver="agent")
        if opened["plan"] is None:
            raise KnockonError(f"The plan does not hold in the sandbox. {opened['faults'][0]}")
        given: set[str] = set()
        while not lane.fault:
            lane.plan = view = await _at_rest(sidecar)
            left = [step for step in view["steps"] if step["state"] in _OPEN]
            if not any(s["origin"] == "plan" and s["id"] not in given for s in left):
                return
            if view["state"] == "paused" and view["until"][0].startswith("c"):
                if fingerprint(view["note"]) not in self._record.mission.granted:
                    lane.pause = view["note"]
                    return
                await sidecar.post(f"/v1/checkpoints/{view['until'][0]}/answer", answer="proceed")
                await sidecar.get("/v1/plans/latest", after=view["seq"], wait_s=30)
                continue
            batch = self._batch([s for s in left if s["id"] not in given], lane, fallback)
            if not batch or view["state"] != "running":
                return
            given.update(step.id for step in batch)
            profile, minutes = self._profile(batch[0].id, fallback), written.contract.budget.minutes
            await self._launch(lane, batch, profile, sandbox, sidecar, minutes and minutes * 60)
            for step in () if lane.fault else batch:
                if (await sidecar.get("/v1/plans/latest"))["state"] == "running":
                    await sidecar.post("/v1/plans/latest/done", step=step.id)

    def _batch(self, left: Sequence[Json], lane: Workstream, fallback: Profile) -> list[Step]:
        """The agent's next steps, as far as one profile can take them without Knockon's."""
        own, batch = {step.id: step for step in lane.steps}, list[Step]()
        for view in left:
            step = own.get(view["id"]) or Step(id=view["id"], intent=view["intent"])
            first = batch[0] if batch else step
            if view["run"] or self._profile(step.id, fallback) != self._profile(first.id, fallback):
                break
            batch.append(step)
        return batch

    async def _launch(
        self,
        lane: Workstream,
        steps: Sequence[Step],
        profile: Profile,
        sandbox: Sandbox,
        sidecar: InnerDaemon,
        limit_s: float | None,
    ) -> None:
        is_correction = bool(self._record.mission.faults)
        brief = self._crew.brief("research", "plan", "handoff")
        launched = await self._crew.start(
            sandbox,
            profile,
            "execute",
            prompts.execute(brief, steps, is_correction=is_correction),
            sidecar=sidecar,
            steps=[step.id for step in steps],
            limit_s=limit_s,
        )
        lane.notes.append(launched.text)
        lane.fault = launched.fault

    def _profile(self, step: str, fallback: Profile) -> Profile:
        routes = self._record.mission.routes
        named = (self._crew.named(r.agent) for r in routes if r.subject == f"step {step}")
        return next(named, fallback)

    def _inner_plan(self, written: Written, lane: Workstream, *, judged: bool) -> str:
        """Its share of the plan. Earlier work may have removed what was there when it was checked.

        Unless `judged`, acceptance is left to verification: nobody could act on it in there.
        """
        own = {step.id for step in lane.steps}
        steps = tuple(
            replace(
                step,
                symbols=(),
                done_when="" if step in lane.guards else step.done_when,  # It would be skipped.
                creates=tuple(dict.fromkeys([*step.touches, *step.creates])),
                after=tuple(name for name in step.after if name in own),
            )
            for step in lane.steps
        )
        acceptance = (*written.contract.acceptance, *self._record.order.acceptance)
        contract = replace(written.contract, acceptance=acceptance if judged else ("true",))
        return write_plan(Written(contract=contract, steps=steps))


async def _at_rest(sidecar: InnerDaemon) -> Json:
    while True:
        view: Json = await sidecar.post("/v1/plans/latest/wait", timeout_s=30)
        if view["caught_up"]:
            return view
