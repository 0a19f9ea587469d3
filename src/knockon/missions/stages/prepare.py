"""The stages before any file is written: understand, plan, review and route."""

import difflib
from collections.abc import Sequence
from dataclasses import replace

from knockon.adaptation.plans.file.reading import Written, decode_plan
from knockon.adaptation.plans.file.validation import Vetted
from knockon.adaptation.plans.scope import covers
from knockon.codemap.imports_dependents import Dependents
from knockon.errors import KnockonError
from knockon.missions.agents import profiles_routing, prompts
from knockon.missions.agents.briefing import Crew, Failure
from knockon.missions.documents import research
from knockon.missions.record import FILES, MissionRecord
from knockon.schemas.missions import AgentStage, DocumentKind, Stage
from knockon.threads import in_thread

_MAX_FAULTS = 20
_MAX_QUESTIONS = 5
_MAX_EDITED_BYTES = 2_000_000
_REVIEWED: tuple[DocumentKind, ...] = ("research", "plan")


class Discovery:
    """Each stage ends by logging the next one, so a resumed mission repeats none that ended."""

    def __init__(self, dossier: MissionRecord, crew: Crew) -> None:
        self._dossier = dossier
        self._crew = crew
        self._runtime = dossier.runtime

    async def understand(self) -> None:
        dossier, outline = self._dossier, self._runtime.codemap.outline
        await self._runtime.refresh(full=True)
        dossier.amend(base=self._runtime.recorder.head)
        dependents = await self._dependents()
        chart = await in_thread(lambda: research.code_map(dependents, dossier.order.task, outline))
        prompt = prompts.understand(self._crew.brief("research", code_map=chart))
        text = await self._crew.consult("understand", prompt, dossier.mission.base)
        dossier.put("research", text)
        if faults := await self._research_faults():
            return self._send_back("understand", faults)
        if missing := research.missing_sections(text):
            dossier.warn(f"The research has no heading for: {', '.join(missing)}.")
        asked = "\n".join(dossier.mission.answers)
        for question in research.questions(text)[:_MAX_QUESTIONS]:
            if question not in asked:
                dossier.ask("research", question)
        dossier.save("researched", stage="plan", faults=())
        return None

    async def plan(self) -> None:
        dossier = self._dossier
        if await self._is_research_outdated():
            return None
        prompt = prompts.plan(self._crew.brief("research", "plan", "handoff"))
        answer = await self._crew.consult("plan", prompt, dossier.mission.base)
        dossier.put("plan", research.plan_in(answer))
        vetted = await self._vet()
        if vetted.written is None:
            return self._send_back("plan", _sentences(vetted))
        if faults := _toothless(vetted, dossier.order.acceptance):
            return self._send_back("plan", faults)
        dependents, steps = await self._dependents(), vetted.written.steps
        text = dossier.text("research")
        unmet = await in_thread(
            lambda: research.unmet_dependents(text, steps, dependents.tree, dependents)
        )
        if unmet:
            return self._send_back("understand", unmet)
        dossier.save("planned", stage="review", faults=(), reviewed=False)
        return None

    async def review(self) -> None:
        dossier = self._dossier
        if not dossier.order.yes:
            files = " and ".join(str(dossier.folder / FILES[kind]) for kind in _REVIEWED)
            text = f"Review the research and the plan, in {files}. You may edit them first."
            dossier.ask("review", " ".join([*dossier.mission.faults[:5], text]))
        dossier.save("submitted", stage="route", faults=())

    async def route(self) -> None:
        dossier, crew = self._dossier, self._crew
        try:
            edited = self.take_edits() if dossier.mission.reviewed else []
        except KnockonError as error:
            return self._review_again([str(error)])
        if "research" in edited and (faults := await self._research_faults()):
            return self._review_again(faults)
        if edited == ["research"]:
            dossier.save("edited", stage="plan")
            return None
        if await self._is_research_outdated():
            return None
        vetted = await self._vet()
        if vetted.written is None:
            faults = _sentences(vetted)
            return self._review_again(faults) if edited else self._send_back("plan", faults)
        self._mark_plan(vetted.written)
        stages: list[AgentStage] = ["understand", "plan", "execute"]
        stages += ["verify"] if dossier.order.critic else []
        steps, free = vetted.written.steps, await crew.free()
        found = profiles_routing.route(
            crew.profiles, free, stages=stages, steps=steps, granted=dossier.mission.granted
        )
        if found.unfit:
            await crew.for_stage("execute")  # It raises for a lack that no other plan would mend.
            return self._send_back("plan", found.unfit)
        for ask in found.asks:
            dossier.ask("permission", ask.text, key=ask.key)
        taken = [route for route in dossier.mission.routes if route.subject in stages[:2]]
        routes = (*taken, *(route for route in found.routes if route.subject not in stages[:2]))
        chosen = {route.agent for route in found.routes if route.subject.startswith("step ")}
        widths = (
            profiles_routing.width(crew.named(n), free, dossier.order.parallel) for n in chosen
        )
        lanes = profiles_routing.lanes(steps, min(widths, default=1))
        dossier.warn(*found.warnings)
        dossier.put("routes", profiles_routing.routes_text(replace(found, routes=routes)))
        dossier.save(
            "routed",
            stage="route" if found.asks else "execute",
            routes=routes,
            lanes=tuple(tuple(step.id for step in lane) for lane in lanes),
        )
        return None

    def _send_back(self, stage: Stage, faults: Sequence[str]) -> None:
        dossier = self._dossier
        mission, faults = dossier.mission, [fault[:500] for fault in faults[:_MAX_FAULTS]]
        last = max(n for n, turn in enumerate(mission.turns) if turn.stage == stage)
        turns = list(mission.turns)
        turns[last] = replace(turns[last], note=" ".join(faults)[:1000])
        dossier.amend(turns=tuple(turns), faults=tuple(faults), stage=stage, reviewed=False)
        if mission.returns >= dossier.settings.returns:
            what = "research" if stage == "understand" else "plan"
            first = " ".join(faults[:3])
            raise Failure(f"The {what} is still faulty after {mission.returns} returns. {first}")
        dossier.save("returned", returns=mission.returns + 1)

    def _review_again(self, faults: Sequence[str]) -> None:
        self._dossier.save("returned", stage="review", faults=tuple(faults), reviewed=False)

    def take_edits(self) -> list[DocumentKind]:
        dossier, edited = self._dossier, []
        for kind in _REVIEWED:
            path, document = dossier.folder / FILES[kind], dossier.mission.document(kind)
            assert document
            try:
                with path.open("rb") as file:
                    content = file.read(_MAX_EDITED_BYTES + 1)
            except OSError as error:
                dossier.write(FILES[kind], dossier.text(kind).encode())
                raise KnockonError(f"{path} was put back: {error.strerror}.") from error
            if len(content) > _MAX_EDITED_BYTES:
                raise KnockonError(f"{path} is over {_MAX_EDITED_BYTES:,} bytes. Shorten it.")
            old, new = dossier.text(kind), decode_plan(content, str(path))
            lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))
            if count := sum(line.startswith(("+", "-")) for line in lines[2:]):
                diff = dossier.state.redactor.text("\n".join([*lines, ""]))
                dossier.fresh_file(f"review-{kind}", ".diff").write_text(diff, encoding="utf-8")
                dossier.put(kind, new, edited=document.edited + count, snapshot=document.snapshot)
                edited.append(kind)
        return edited

    async def _is_research_outdated(self) -> bool:
        """Move to the workspace as it is now. True if the research no longer holds there."""
        dossier = self._dossier
        await self._runtime.refresh(full=True)
        document, head = dossier.mission.document("research"), self._runtime.recorder.head
        assert document
        text, tree = dossier.text("research"), dossier.tree(document.snapshot)
        named = await in_thread(lambda: research.mentioned(text, tree))
        dossier.amend(base=head)
        if not (moved := [path for path in self._since(document.snapshot) if path in named]):
            return False
        dossier.file(replace(document, stale=True, snapshot=head))
        dossier.warn(f"The research is stale: {moved[0]} has changed. It was checked again.")
        if faults := await self._research_faults():
            self._send_back("understand", [f"{moved[0]} has changed since.", *faults])
        return bool(faults)

    def _mark_plan(self, written: Written) -> None:
        dossier = self._dossier
        document = dossier.mission.document("plan")
        assert document
        writes = [path for step in written.steps for path in step.footing.writes]
        if moved := [path for path in self._since(document.snapshot) if covers(writes, path)]:
            dossier.file(replace(document, stale=True, snapshot=dossier.mission.base))
            dossier.warn(f"The plan is stale: {moved[0]} has changed. It was checked again.")

    def _since(self, snapshot: int) -> list[str]:
        changes = self._dossier.state.history.delta(snapshot, self._dossier.mission.base)
        return [change.path for change in changes if not change.only_folder]

    async def _research_faults(self) -> list[str]:
        dossier, codemap = self._dossier, self._runtime.codemap
        text, tree = dossier.text("research"), dossier.tree(dossier.mission.base)
        return await in_thread(
            lambda: research.reference_faults(text, tree, codemap.read, codemap.outline)
        )

    async def _vet(self) -> Vetted:
        environ = self._crew.environ
        return await self._runtime.plans.check(self._dossier.text("plan"), "agent", environ=environ)

    async def _dependents(self) -> Dependents:
        project, tree = self._runtime.project, self._dossier.tree(self._dossier.mission.base)
        roots = project.roots_of(await project.interpreter(), tree)
        dependents = Dependents(tree, roots, self._runtime.codemap.outline)
        await in_thread(dependents.catch_up)
        return dependents


def _sentences(vetted: Vetted) -> list[str]:
    return [f"{fault.place}: {fault.message}" for fault in vetted.faults]


def _toothless(vetted: Vetted, given: Sequence[str]) -> list[str]:
    """A planner's acceptance has to be able to fail, unless the operator gave some."""
    assert vetted.written
    idle = [w for w in vetted.warnings if "acceptance" in w.place and "cannot fail" in w.message]
    if given or len(idle) < len(vetted.written.contract.acceptance):
        return []
    return [f"{warning.place}: {warning.message}" for warning in idle]
