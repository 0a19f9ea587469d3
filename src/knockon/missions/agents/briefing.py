"""Briefs the agents of one mission, and starts each as a fresh process."""

from collections.abc import Mapping, Sequence

from knockon.errors import KnockonError
from knockon.missions.agents import profiles
from knockon.missions.agents.launch import Launched, launch
from knockon.missions.agents.prompts import Brief
from knockon.missions.record import MissionRecord
from knockon.missions.sandbox.inner_daemon import InnerDaemon
from knockon.missions.sandbox.sandbox import Sandbox, Sandboxes
from knockon.missions.stages import learn
from knockon.schemas.missions import AgentStage, DocumentKind, Turn
from knockon.schemas.plans import Step
from knockon.schemas.settings.features import Profile
from knockon.threads import in_thread

_MAX_READ = 100


class MissionFailure(Exception):
    """The reason why a mission cannot go on."""


class Agents:
    """The agents that one mission may use, and the sandboxes that they work in."""

    def __init__(self, record: MissionRecord, environ: Mapping[str, str]) -> None:
        self._record = record
        self.environ = environ
        self.sandboxes = Sandboxes(record.runtime, environ)
        self.profiles = profiles.profiles_for(record.order.agents, record.settings.agents)

    async def free(self) -> profiles.FreeResources:
        return await in_thread(lambda: profiles.free_resources(self.profiles))

    async def for_stage(self, stage: AgentStage, steps: Sequence[Step] = ()) -> Profile:
        """The profile for a stage, chosen by the resources that are free as it begins."""
        record = self._record
        free = await self.free()
        granted = record.mission.granted
        found = profiles.route(self.profiles, free, stages=[stage], steps=steps, granted=granted)
        chosen = next((route for route in found.routes if route.subject == stage), None)
        if chosen is None:
            raise KnockonError(" ".join(found.unfit) or f"No profile may take the stage {stage}.")
        others = (route for route in record.mission.routes if route.subject != stage)
        record.amend(routes=(*others, chosen))
        return self.named(chosen.agent)

    def named(self, name: str) -> Profile:
        text = self._record.state.redactor.text
        for profile in self.profiles:
            if name in (profile.name, text(profile.name)):
                return profile
        raise KnockonError(f"The profile {name} is no longer configured. Restore it, and resume.")

    def brief(self, *kinds: DocumentKind, code_map: str = "") -> Brief:
        record = self._record
        mission, order = record.mission, record.order
        earlier = () if order.dry_run else record.state.catalog.missions(newest_first=True)
        others = (each for each in earlier if each.id != mission.id)
        return Brief(
            task=order.task,
            documents={kind: record.text(kind) for kind in kinds if mission.document(kind)},
            answers=mission.answers,
            faults=mission.faults,
            lessons=learn.relevant(others, order.task, record.runtime.recorder.tracker.tree),
            code_map=code_map,
            transcripts=[record.folder / t.transcript for t in mission.turns if t.transcript],
            acceptance=[*order.acceptance, *filter(None, [order.reproduce])],
        )

    async def consult(self, stage: AgentStage, prompt: str, snapshot: int) -> str:
        """The document from an agent that may only read. Raises `MissionFailure` without one."""
        record = self._record
        profile = await self.for_stage(stage)
        readable = [record.folder]
        async with self.sandboxes.open(snapshot, writable=False, readable=readable) as sandbox:
            launched = await self.start(sandbox, profile, stage, prompt)
            if record.mission.isolation == "copy":
                changes = (await sandbox.harvest()).changes
                if changes:
                    path = changes[0].path
                    record.warn(f"In {stage}, the agent changed {path}. That was discarded.")
        if launched.fault:
            raise MissionFailure(launched.fault)
        return launched.text

    async def start(
        self,
        sandbox: Sandbox,
        profile: Profile,
        stage: AgentStage,
        prompt: str,
        *,
        daemon: InnerDaemon | None = None,
        steps: Sequence[str] = (),
        limit_s: float | None = None,
    ) -> Launched:
        record = self._record
        transcript = record.fresh_file(stage, ".log")
        shown = record.state.redactor.text(prompt).encode("utf-8", "backslashreplace")
        record.write(f"{transcript.stem}.prompt.md", shown)
        timeout_s = record.settings.timeout_s
        launched = await launch(
            sandbox,
            profile,
            stage,
            prompt,
            timeout_s=min(timeout_s, limit_s or timeout_s),
            transcript=transcript,
            daemon=daemon,
            env={"KNOCKON_STEPS": "\n".join(steps)} if steps else {},
        )
        turn = Turn(
            stage=stage,
            agent=profile.name,
            steps=tuple(steps),
            duration_s=round(launched.duration_s, 3),
            tokens=launched.tokens,
            prompt_chars=len(prompt),
            handoff_chars=len(launched.text),
            read=launched.read and launched.read[:_MAX_READ],
            transcript=transcript.name,
            note=launched.fault,
        )
        record.add_turn(turn)
        return launched
