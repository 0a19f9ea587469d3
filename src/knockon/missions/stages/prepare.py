"""The stages before any file is written: understand, plan, review and route."""

import difflib
from collections.abc import Sequence
from dataclasses import replace

from knockon.adaptation.plans.file.reading import Written, decode_plan
from knockon.adaptation.plans.file.validation import Vetted
from knockon.adaptation.plans.run.service import Plans
from knockon.adaptation.plans.scope import covers
from knockon.codemap.imports import Dependents
from knockon.errors import KnockonError
from knockon.missions.agents import profiles, prompts
from knockon.missions.agents.briefing import Agents, MissionFailure
from knockon.missions.documents import research
from knockon.missions.record import FILES, MissionRecord
from knockon.schemas.missions import AgentStage, DocumentKind, Stage
from knockon.threads import in_thread

_MAX_FAULTS = 20
_MAX_QUESTIONS = 5
_MAX_OVERLOOKED = 6
_MAX_EDITED_BYTES = 2_000_000
_REVIEWED: tuple[DocumentKind, ...] = ("research", "plan")


class Preparation:
    """The `understand`, `plan`, `review` and `route` stages of one mission."""

    def __init__(self, record: MissionRecord, agents: Agents, plans: Plans) -> None:
        self._record = record
        self._agents = agents
        self._runtime = record.runtime
        self._plans = plans

    async def understand(self) -> None:
        record = self._record
        await self._runtime.refresher.refresh(full=True)
        record.amend(base=self._runtime.recorder.head)
        dependents = await self._dependents()
        code_map = await in_thread(lambda: research.code_map(dependents, record.order.task))
        prompt = prompts.understand(self._agents.brief("research", code_map=code_map))
        text = await self._agents.consult("understand", prompt, record.mission.base)
        record.put("research", text)
        if faults := await self._research_faults():
            return self._send_back("understand", faults)
        if missing := research.missing_sections(text):
            record.warn(f"The research has no heading for: {', '.join(missing)}.")
        asked = "\n".join(record.mission.answers)
        for question in research.questions(text)[:_MAX_QUESTIONS]:
            if question not in asked:
                record.ask("research", question)
        record.save("mission.researched", stage="plan", faults=())
        return None

    async def plan(self) -> None:
        record = self._record
        if await self._is_research_outdated():
            return None
        prompt = prompts.plan(self._agents.brief("research", "plan", "handoff"))
        answer = await self._agents.consult("plan", prompt, record.mission.base)
        record.put("plan", research.plan_in(answer))
        vetted = await self._vet()
        if vetted.written is None:
            return self._send_back("plan", _sentences(vetted))
        if faults := _acceptance_faults(vetted, record.order.acceptance):
            return self._send_back("plan", faults)
        dependents, steps = await self._dependents(), vetted.written.steps
        text = record.text("research")
        unmet = await in_thread(lambda: research.unmet_dependents(text, steps, dependents))
        if unmet:
            overlooked = [(each.path, *each.importers) for each in unmet[:_MAX_OVERLOOKED]]
            return self._send_back("understand", [each.fault for each in unmet], overlooked)
        record.save("mission.planned", stage="review", faults=(), reviewed=False)
        return None

    async def review(self) -> None:
        record = self._record
        if not record.order.yes:
            files = " and ".join(str(record.folder / FILES[kind]) for kind in _REVIEWED)
            text = f"Review the research and the plan, in {files}. You may edit them first."
            record.ask("review", " ".join([*record.mission.faults[:5], text]))
        record.save("mission.submitted", stage="route", faults=())

    async def route(self) -> None:
        record, agents = self._record, self._agents
        try:
            edited = self.take_edits() if record.mission.reviewed else []
        except KnockonError as error:
            return self._review_again([str(error)])
        faults = await self._research_faults() if "research" in edited else []
        if faults:
            return self._review_again(faults)
        if edited == ["research"]:
            record.save("mission.edited", stage="plan")
            return None
        if await self._is_research_outdated():
            return None
        vetted = await self._vet()
        if vetted.written is None:
            faults = _sentences(vetted)
            return self._review_again(faults) if edited else self._send_back("plan", faults)
        self._note_stale_plan(vetted.written)
        stages: list[AgentStage] = ["understand", "plan", "execute"]
        if record.order.critic:
            stages.append("verify")
        steps = vetted.written.steps
        free = await agents.free()
        found = profiles.route(
            agents.profiles, free, stages=stages, steps=steps, granted=record.mission.granted
        )
        if found.unfit:
            await agents.for_stage("execute")  # It raises for a lack that no other plan would mend.
            return self._send_back("plan", found.unfit)
        for ask in found.asks:
            record.ask("permission", ask.text, key=ask.key)
        taken = [route for route in record.mission.routes if route.subject in stages[:2]]
        routes = (*taken, *(route for route in found.routes if route.subject not in stages[:2]))
        chosen = {route.agent for route in found.routes if route.step}
        widths = (profiles.width(agents.named(n), free, record.order.parallel) for n in chosen)
        workstreams = profiles.workstreams(steps, min(widths, default=1))
        record.warn(*found.warnings)
        record.put("routes", profiles.routes_text(replace(found, routes=routes)))
        record.save(
            "mission.routed",
            stage="route" if found.asks else "execute",
            routes=routes,
            lanes=tuple(tuple(step.id for step in share) for share in workstreams),
        )
        return None

    def _send_back(
        self, stage: Stage, faults: Sequence[str], overlooked: Sequence[tuple[str, ...]] = ()
    ) -> None:
        record = self._record
        mission = record.mission
        faults = [fault[:500] for fault in faults[:_MAX_FAULTS]]
        last = max(n for n, turn in enumerate(mission.turns) if turn.stage == stage)
        turns = list(mission.turns)
        note = " ".join(faults)[:1000]
        turns[last] = replace(turns[last], note=note, overlooked=tuple(overlooked))
        record.amend(turns=tuple(turns), faults=tuple(faults), stage=stage, reviewed=False)
        if mission.returns >= record.settings.returns:
            what = "research" if stage == "understand" else "plan"
            first = " ".join(faults[:3])
            why = f"The {what} is still faulty after {mission.returns} returns."
            raise MissionFailure(f"{why} {first}")
        record.save("mission.returned", returns=mission.returns + 1)

    def _review_again(self, faults: Sequence[str]) -> None:
        self._record.save("mission.returned", stage="review", faults=tuple(faults), reviewed=False)

    def take_edits(self) -> list[DocumentKind]:
        """Store what a person changed in the reviewed files, and return which those were."""
        record = self._record
        edited: list[DocumentKind] = []
        for kind in _REVIEWED:
            path, document = record.folder / FILES[kind], record.mission.document(kind)
            assert document
            try:
                with path.open("rb") as file:
                    content = file.read(_MAX_EDITED_BYTES + 1)
            except OSError as error:
                record.write(FILES[kind], record.text(kind).encode())
                raise KnockonError(f"{path} was put back: {error.strerror}.") from error
            if len(content) > _MAX_EDITED_BYTES:
                raise KnockonError(f"{path} is over {_MAX_EDITED_BYTES:,} bytes. Shorten it.")
            old, new = record.text(kind), decode_plan(content, str(path))
            lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))
            if count := sum(line.startswith(("+", "-")) for line in lines[2:]):
                diff = record.state.redactor.text("\n".join([*lines, ""]))
                record.fresh_file(f"review-{kind}", ".diff").write_text(diff, encoding="utf-8")
                record.put(kind, new, edited=document.edited + count, snapshot=document.snapshot)
                edited.append(kind)
        return edited

    async def _is_research_outdated(self) -> bool:
        """Move to the workspace as it is now. True if the research no longer holds there."""
        record = self._record
        await self._runtime.refresher.refresh(full=True)
        document, head = record.mission.document("research"), self._runtime.recorder.head
        assert document
        text, tree = record.text("research"), record.tree(document.snapshot)
        named = await in_thread(lambda: research.mentioned(text, tree))
        record.amend(base=head)
        if not (moved := [path for path in self._since(document.snapshot) if path in named]):
            return False
        record.keep(replace(document, stale=True, snapshot=head))
        record.warn(f"The research is stale: {moved[0]} has changed. It was checked again.")
        if faults := await self._research_faults():
            self._send_back("understand", [f"{moved[0]} has changed since.", *faults])
        return bool(faults)

    def _note_stale_plan(self, written: Written) -> None:
        record = self._record
        document = record.mission.document("plan")
        assert document
        writes = [path for step in written.steps for path in step.footing.writes]
        if moved := [path for path in self._since(document.snapshot) if covers(writes, path)]:
            record.keep(replace(document, stale=True, snapshot=record.mission.base))
            record.warn(f"The plan is stale: {moved[0]} has changed. It was checked again.")

    def _since(self, snapshot: int) -> list[str]:
        changes = self._record.state.snapshots.delta(snapshot, self._record.mission.base)
        return [change.path for change in changes if not change.only_folder]

    async def _research_faults(self) -> list[str]:
        record, codemap = self._record, self._runtime.codemap
        text, tree = record.text("research"), record.tree(record.mission.base)
        return await in_thread(
            lambda: research.reference_faults(text, tree, codemap.read, codemap.outline)
        )

    async def _vet(self) -> Vetted:
        text = self._record.text("plan")
        return await self._plans.check(text, "agent", environ=self._agents.environ)

    async def _dependents(self) -> Dependents:
        project, tree = self._runtime.project, self._record.tree(self._record.mission.base)
        roots = project.roots_of(await project.interpreter(), tree)
        dependents = Dependents(tree, roots, self._runtime.codemap.outline)
        await in_thread(dependents.catch_up)
        return dependents


def _sentences(vetted: Vetted) -> list[str]:
    return [f"{fault.place}: {fault.message}" for fault in vetted.faults]


def _acceptance_faults(vetted: Vetted, given: Sequence[str]) -> list[str]:
    """A planner's acceptance has to be able to fail, unless the operator gave some."""
    assert vetted.written
    idle = [w for w in vetted.warnings if w.place == "acceptance" and w.code == "cannot-fail"]
    if given or len(idle) < len(vetted.written.contract.acceptance):
        return []
    return [f"{warning.place}: {warning.message}" for warning in idle]
