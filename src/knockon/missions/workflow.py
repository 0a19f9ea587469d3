"""Takes one mission from stage to stage, and waits for people in between."""

from collections.abc import Mapping
from functools import partial

from knockon.adaptation.plans.run.service import Plans
from knockon.errors import KnockonError
from knockon.missions.agents.briefing import Agents, MissionFailure
from knockon.missions.record import MissionRecord
from knockon.missions.stages.deliver import Delivery
from knockon.missions.stages.execute import Execution
from knockon.missions.stages.learn import conclude
from knockon.missions.stages.prepare import Preparation
from knockon.missions.verify.scripts import stale_build
from knockon.missions.verify.verification import reproduces
from knockon.missions.verify.work import read_work
from knockon.schemas.missions import AGENT_STAGES, Question
from knockon.schemas.records import Checkpoint
from knockon.threads import in_thread

_POLL_S = 5


class Workflow:
    """One run of a mission, from where the log has it until it ends or is interrupted."""

    def __init__(self, record: MissionRecord, plans: Plans, environ: Mapping[str, str]) -> None:
        self._record = record
        self._runtime = record.runtime
        self._agents = agents = Agents(record, environ)
        preparation = Preparation(record, agents, plans)
        delivery = Delivery(record, agents)
        self._take_edits = preparation.take_edits
        self._stages = {
            "understand": preparation.understand,
            "plan": preparation.plan,
            "review": preparation.review,
            "route": preparation.route,
            "execute": Execution(record, agents).execute,
            "verify": delivery.verify,
            "apply": delivery.apply,
        }

    async def run(self) -> None:
        """Go on until the mission has ended. If cancelled, it can be resumed from the log."""
        record = self._record
        try:
            await self._require_builds()
            await self._require_problem()
            while record.mission.ended is None:
                await self._await_answers()
                if record.mission.ended is None:
                    await self._take_stage()
        except MissionFailure as failure:
            await conclude(record, "failed", str(failure))

    async def _require_builds(self) -> None:
        """No agent is started on work that a command of the order could never judge."""
        order, mission = self._record.order, self._record.mission
        commands = list(filter(None, [*order.acceptance, order.reproduce]))
        if mission.turns or not commands:
            return
        work = await read_work(self._runtime, mission.base, mission.base)
        for command in commands:
            if fault := await in_thread(partial(stale_build, work, command)):
                raise MissionFailure(f"`{command[:200]}` cannot judge the work. {fault}")

    async def _require_problem(self) -> None:
        record, command = self._record, self._record.order.reproduce
        if command and not record.mission.turns:
            timeout_s = record.state.config.adaptation.timeout_s
            sandboxes = self._agents.sandboxes
            if not await reproduces(sandboxes, record.mission.base, command, timeout_s):
                raise MissionFailure(
                    f"`{command[:200]}` passes already, so it does not show the problem. "
                    "Give --reproduce a command that fails today."
                )

    async def _take_stage(self) -> None:
        """Run the next stage. Without bubblewrap, also see that the real tree was left alone."""
        record, runtime = self._record, self._runtime
        stage = record.mission.stage
        if record.mission.isolation != "copy" or stage not in AGENT_STAGES:
            return await self._stages[stage]()
        await runtime.refresher.refresh(full=True)
        before = runtime.recorder.head
        try:
            await self._stages[stage]()
        except MissionFailure as failure:
            text = await self._workspace_change(before, stage)
            raise MissionFailure(f"{failure} {text}".strip()) from None
        if text := await self._workspace_change(before, stage):
            record.ask("conflict", f"{text} Approve if that was you.")
            record.save("mission.doubted")
        return None

    async def _workspace_change(self, before: int, stage: str) -> str:
        runtime, snapshots = self._runtime, self._record.state.snapshots
        await runtime.refresher.refresh(full=True)
        if not (changes := snapshots.delta(before, runtime.recorder.head)):
            return ""
        taken = snapshots.between(before, runtime.recorder.head)
        actions = [action for snapshot in taken for action in snapshot.actions]
        return (
            f"{changes[0].path} changed in the real workspace during {stage}, which may have been "
            f"the agent. `knockon undo {actions[-1]}` takes the last such change back."
        )

    async def _await_answers(self) -> None:
        """Take up the answers, and wait for those that it cannot go on without."""
        record, catalog = self._record, self._record.state.catalog
        while True:
            self._runtime.checkpoints.live()  # That lets old ones lapse.
            waiting = []
            asked = record.mission.questions
            for question in asked:
                if question not in record.mission.questions:  # A new plan has made it moot.
                    continue
                checkpoint = catalog.checkpoint(question.checkpoint)
                if checkpoint.state == "waiting":
                    if not (question.kind == "research" and record.order.yes):
                        waiting.append(checkpoint)
                elif checkpoint.answer == "abort":
                    return await conclude(record, "stopped", f"{checkpoint.id} was rejected.")
                else:
                    self._take_answer(question, checkpoint)
            if record.mission.questions != asked:
                continue
            state = "waiting" if waiting else "running"
            if record.mission.state != state:
                record.save("mission.paused" if waiting else "mission.continued", state=state)
            if not waiting:
                return None
            await self._runtime.checkpoints.await_answer(waiting[0], _POLL_S)

    def _take_answer(self, question: Question, checkpoint: Checkpoint) -> None:
        record, mission = self._record, self._record.mission
        record.amend(questions=tuple(each for each in mission.questions if each != question))
        if checkpoint.answer is None:  # It lapsed, which is no consent.
            record.ask(question.kind, question.text, key=question.key)
        elif question.kind == "research":
            answer = checkpoint.note or "Use your own judgement."
            record.amend(answers=(*mission.answers, f"{question.text} Answer: {answer}"))
        elif checkpoint.answer == "modify" or (question.kind == "contract" and not question.key):
            if question.kind == "review":  # The next plan is written over the edited one.
                try:
                    self._take_edits()
                except KnockonError as error:
                    record.warn(f"Your edits were not taken. {error}")
            asked = "" if question.kind == "review" else question.text
            self._plan_again(f"{asked} The operator says: {checkpoint.note or 'Agreed.'}".strip())
        else:
            note = [f"The operator says: {checkpoint.note}"] if checkpoint.note else []
            corrections = 1 if question.kind == "correction" else 0
            record.amend(
                answers=(*mission.answers, *note),
                granted=(*mission.granted, *filter(None, [question.key])),
                reviewed=mission.reviewed or question.kind == "review",
                corrections=mission.corrections + corrections,
            )
        record.save("mission.answered")
        record.close_checkpoints()

    def _plan_again(self, said: str) -> None:
        """A new contract begins from the workspace again. The diffs so far stay in the folder."""
        record = self._record
        record.drop("diff", "verification", "critique", "routes")
        record.amend(
            stage="execute" if record.mission.single else "plan",
            base=self._runtime.recorder.head,
            answers=(*record.mission.answers, said),
            questions=(),
            result=None,
            verification=None,
            finished=(),
            faults=(),
            returns=0,
            corrections=0,
            reviewed=False,
        )
