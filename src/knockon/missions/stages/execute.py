"""The execute stage: agents work in sandboxes, and only a snapshot of their work leaves them."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from knockon.adaptation.plans.file.reading import Written, write_plan
from knockon.adaptation.plans.scope import Bounds, breach, is_byproduct
from knockon.codemap.modules import folders_above
from knockon.errors import KnockonError
from knockon.missions.agents import prompts
from knockon.missions.agents.briefing import Agents, MissionFailure
from knockon.missions.agents.launch import host_of
from knockon.missions.documents import handoff
from knockon.missions.documents.handoff import Json
from knockon.missions.record import MissionRecord
from knockon.missions.sandbox.inner_daemon import InnerDaemon
from knockon.missions.sandbox.sandbox import Sandbox
from knockon.missions.stages import learn
from knockon.schemas.observations import fingerprint
from knockon.schemas.plans import Contract, Step
from knockon.schemas.settings.features import Profile
from knockon.schemas.tree import Change, compose, parents_of
from knockon.workspace.undo.plan import plan_merge

_CORRECTION = "correct the work"
_OPEN = ("pending", "running", "stumbled")
_MAX_LESSONS = 20
_MAX_SAID_CHARS = 1500


class Execution:
    """The `execute` stage of one mission. It runs the workstreams, and merges their work."""

    def __init__(self, record: MissionRecord, agents: Agents) -> None:
        self._record = record
        self._agents = agents
        self._state = record.state

    async def execute(self) -> None:
        record, written = self._record, self._record.written()
        fallback = await self._agents.for_stage("execute", written.steps if written else ())
        earlier = self._earlier_work(written)
        shares = self._shares(written)
        streams = [Workstream(record, self._agents, steps, fallback) for steps in shares]
        try:
            async with asyncio.TaskGroup() as tasks:
                for stream in streams:
                    work = stream.run(earlier, is_alone=len(streams) == 1)
                    tasks.create_task(work, name="mission:workstream")
        except* KnockonError as errors:
            raise errors.exceptions[0] from None
        result, merged = await self._merge(streams)
        record.amend(result=result, lanes=())
        await self._hand_off(streams, merged, written)
        if fault := next((stream.fault for stream in streams if stream.fault), ""):
            raise MissionFailure(fault)
        pauses = [stream.pause for stream in streams if stream.pause]
        for pause in pauses:
            record.ask("contract", pause, key=fingerprint(pause))
        asked = "\n".join(record.mission.answers)
        for need in [need for s in streams for note in s.notes for need in handoff.needs(note)]:
            if written and need not in asked:
                record.ask("contract", f"The executor needs more than the plan allows: {need}")
        is_through = len(merged) == len(streams) and not pauses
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
        return compose([*kept, *(c for c in above if _holds_any(c.path, kept))])

    def _shares(self, written: Written | None) -> list[list[Step]]:
        """The steps of each workstream."""
        mission = self._record.mission
        if written is None:
            return [[]]
        left = [step for step in written.steps if step.id not in mission.finished]
        if len(mission.lanes) > 1:
            return [[step for step in left if step.id in share] for share in mission.lanes]
        if mission.faults or not left:
            left.insert(0, Step(id=_CORRECTION, intent="Put right what verification found"))
        return [left]

    async def _merge(self, streams: Sequence["Workstream"]) -> tuple[int, list["Workstream"]]:
        """One snapshot with all the work. A workstream that collides is left for later."""
        record, state = self._record, self._state
        name, base = record.mission.id, record.mission.base
        async with record.runtime.recorder.locked() as recording:
            result = recording.fork(name, base, streams[0].changes)
            merged = [streams[0]]
            for number, stream in enumerate(streams[1:], start=2):
                own = recording.fork(f"{name}/{number}", base, stream.changes)
                merge = plan_merge(state.snapshots, state.blobs, own, result, record.tree(result))
                if merge.conflicts:
                    clash = merge.conflicts[0].path
                    record.warn(f"Two executors changed {clash}, so the second one goes again.")
                else:
                    whole = compose([*state.snapshots.delta(base, result), *merge.changes])
                    result = recording.fork(name, base, whole)
                    merged.append(stream)
        return result, merged

    async def _hand_off(
        self, streams: list["Workstream"], merged: list["Workstream"], written: Written | None
    ) -> None:
        record = self._record
        mission, changes = record.mission, record.changes()
        notes = [note for stream in streams for note in stream.notes]
        if said := "\n\n".join(notes).strip():
            record.amend(agent_said=record.state.redactor.summary(said, _MAX_SAID_CHARS))
        text = handoff.handoff_text(
            notes,
            [change.path for change in changes if not change.only_folder],
            [stream.plan for stream in streams if stream.plan],
            [finding for stream in streams for finding in stream.findings],
            [stream.fault or stream.pause for stream in streams if stream.fault or stream.pause],
        )
        record.put("handoff", text, snapshot=mission.result)
        record.put("diff", await record.diff(changes), snapshot=mission.result)
        learnt = list(mission.lessons)
        for stream in streams:
            plans = [stream.plan] if stream.plan else []
            learnt += learn.from_execution(plans, stream.findings, stream.actions)
        planned = {step.id for step in written.steps} if written else set()
        done = [name for stream in merged for name in stream.finished() if name in planned]
        record.amend(
            finished=(*mission.finished, *done), lessons=tuple(dict.fromkeys(learnt))[:_MAX_LESSONS]
        )


class Workstream:
    """One sandbox's share of the steps, and what came of it. `fallback` takes those unrouted."""

    def __init__(
        self, record: MissionRecord, agents: Agents, steps: Sequence[Step], fallback: Profile
    ) -> None:
        self._record = record
        self._agents = agents
        self._steps = steps
        self._fallback = fallback
        self._written = record.written()
        self._guards: Sequence[Step] = ()
        """The agent's steps whose check passes before the work too, as a refactoring's does."""
        self._broken: set[str] = set()
        """The ids of those of them whose check fails after it."""
        self.changes: tuple[Change, ...] = ()
        self.notes: list[str] = []
        self.fault = self.pause = ""
        self.plan: Json | None = None
        self.findings: list[Json] = []
        self.actions: list[Json] = []

    def finished(self) -> list[str]:
        steps = self.plan["steps"] if self.plan else ()
        over = (step["id"] for step in steps if step["state"] in ("done", "removed"))
        return [name for name in over if name not in self._broken]

    async def run(self, earlier: Sequence[Change], *, is_alone: bool) -> None:
        """Have the steps carried out, on top of the `earlier` work."""
        record, written, base = self._record, self._written, self._record.mission.base
        profiles = [self._profile(step.id) for step in self._steps if not step.run]
        # A plain command's whole run is one action, so an undo would take all of its work.
        is_hooked = all(map(host_of, profiles or [self._fallback]))
        mode = "enforce" if is_hooked and written else "advise"
        config = record.state.config.model_copy(update={"mode": mode})
        opened = self._agents.sandboxes.open(base, writable=True, readable=[record.folder])
        async with opened as sandbox:
            if checked := [step for step in self._steps if step.done_when and not step.run]:
                self._guards = await self._passing(checked, sandbox)
                await sandbox.show(base)
            shown: Sequence[Change] = ()
            try:
                async with sandbox.watch(config) as daemon:
                    if earlier:
                        async with daemon.acting("mission", "The work so far"):
                            shown = earlier
                            await sandbox.show(base, earlier)
                    try:
                        if written:
                            text = self._inner_plan(written, judged=is_alone and is_hooked)
                            await self._follow(text, sandbox, daemon)
                        else:
                            await self._launch((), sandbox, daemon)
                        self.findings = await daemon.items("/v1/findings", all=True)
                        self.actions = await daemon.items("/v1/actions")
                    finally:
                        await daemon.save_events(record.fresh_file("execute", ".jsonl"))
            finally:
                await self._save_changes(sandbox, shown)
            passing = await self._passing(self._guards, sandbox)
            self._broken = {step.id for step in self._guards if step not in passing}

    async def _save_changes(self, sandbox: Sandbox, shown: Sequence[Change]) -> None:
        """The diff is saved however the work ended, since the sandbox is about to go."""
        record = self._record
        found = await sandbox.harvest()
        self.changes = compose([*shown, *found.changes])
        if self._written:
            bounds = Bounds(record.state.workspace)
            self.changes = _without_byproducts(self.changes, self._written.contract, bounds)
        record.warn(*(f"{s.path} {s.reason}, and is left out." for s in found.stranded[:3]))
        file = record.fresh_file("execute", ".diff")
        file.write_bytes((await record.diff(self.changes)).encode("utf-8", "backslashreplace"))

    async def _passing(self, steps: Sequence[Step], sandbox: Sandbox) -> list[Step]:
        timeout_s = self._record.state.config.adaptation.timeout_s
        codes = {
            command: (await sandbox.run(command, timeout_s=timeout_s)).code
            for command in dict.fromkeys(step.done_when for step in steps)
        }
        return [step for step in steps if codes[step.done_when] == 0]

    async def _follow(self, plan: str, sandbox: Sandbox, daemon: InnerDaemon) -> None:
        """Give the steps out as they come due. Each is given once; corrections come later."""
        opened = await daemon.post("/v1/plans", text=plan, driver="agent")
        if opened["plan"] is None:
            raise KnockonError(f"The plan does not hold in the sandbox. {opened['faults'][0]}")
        given: set[str] = set()
        while not self.fault:
            self.plan = view = await _at_rest(daemon)
            left = [s for s in view["steps"] if s["state"] in _OPEN and s["id"] not in given]
            if not any(step["origin"] == "plan" for step in left):
                return
            if view["state"] == "paused" and view["until"][0].startswith("c"):  # A checkpoint's id.
                if fingerprint(view["note"]) not in self._record.mission.granted:
                    self.pause = view["note"]
                    return
                await daemon.post(f"/v1/checkpoints/{view['until'][0]}/answer", answer="proceed")
                await daemon.get("/v1/plans/latest", after=view["seq"], wait_s=30)
                continue
            batch = self._batch(left)
            if not batch or view["state"] != "running":
                return
            given.update(step.id for step in batch)
            await self._launch(batch, sandbox, daemon)
            for step in batch:
                if not self.fault and (await daemon.get("/v1/plans/latest"))["state"] == "running":
                    await daemon.post("/v1/plans/latest/done", step=step.id)

    def _batch(self, left: Sequence[Json]) -> list[Step]:
        """The next steps, up to one that Knockon runs itself or that another profile takes."""
        own = {step.id: step for step in self._steps}
        batch = []
        for view in left:
            if view["run"] or self._profile(view["id"]) != self._profile(left[0]["id"]):
                break
            batch.append(own.get(view["id"]) or Step(id=view["id"], intent=view["intent"]))
        return batch

    async def _launch(self, steps: Sequence[Step], sandbox: Sandbox, daemon: InnerDaemon) -> None:
        brief = self._agents.brief("research", "plan", "handoff")
        minutes = self._written.contract.budget.minutes if self._written else None
        launched = await self._agents.start(
            sandbox,
            self._profile(steps[0].id) if steps else self._fallback,
            "execute",
            prompts.execute(brief, steps, is_correction=bool(self._record.mission.faults)),
            daemon=daemon,
            steps=[step.id for step in steps],
            limit_s=minutes * 60 if minutes else None,
        )
        self.notes.append(launched.text)
        self.fault = launched.fault

    def _profile(self, step: str) -> Profile:
        routes = (route for route in self._record.mission.routes if route.step == step)
        return next((self._agents.named(route.agent) for route in routes), self._fallback)

    def _inner_plan(self, written: Written, *, judged: bool) -> str:
        """Its share of the plan. Earlier work may have removed what was there when it was checked.

        Unless `judged`, acceptance is left to verification: nobody could act on it in there.
        """
        own = {step.id for step in self._steps}
        steps = tuple(
            replace(
                step,
                symbols=(),
                done_when="" if step in self._guards else step.done_when,  # It would be skipped.
                creates=tuple(dict.fromkeys([*step.touches, *step.creates])),
                after=tuple(name for name in step.after if name in own),
            )
            for step in self._steps
        )
        acceptance = (*written.contract.acceptance, *self._record.order.acceptance)
        contract = replace(written.contract, acceptance=acceptance if judged else ("true",))
        return write_plan(Written(contract=contract, steps=steps))


def _without_byproducts(
    changes: Sequence[Change], contract: Contract, bounds: Bounds
) -> tuple[Change, ...]:
    """Logs and the like outside the scope are no breach, but the user's own must stay as it is."""
    broken = set(bounds.broken_by(contract, changes))
    files = {change.path: change for change in changes if not change.only_folder}
    byproducts = [
        change
        for path, change in files.items()
        if is_byproduct(path) and breach(contract, path) and change not in broken
        if files.keys().isdisjoint(folders_above(path))
    ]
    paths = {change.path for change in byproducts}
    above = parents_of(paths)
    kept = [c for c in changes if c.path not in paths and c.path not in above]
    holders = (c for c in changes if c.path in above and c.after and _holds_any(c.path, kept))
    return compose([*kept, *holders])


def _holds_any(folder: str, changes: Sequence[Change]) -> bool:
    return any(change.after and change.path.startswith(f"{folder}/") for change in changes)


async def _at_rest(daemon: InnerDaemon) -> Json:
    while True:
        view: Json = await daemon.post("/v1/plans/latest/wait", timeout_s=30)
        if view["caught_up"]:
            return view
