"""The stages after the work: verify it, and apply it."""

import time
from dataclasses import replace

from knockon.missions.agents import prompts
from knockon.missions.agents.briefing import Agents, MissionFailure
from knockon.missions.record import FILES, MissionRecord
from knockon.missions.stages.learn import conclude
from knockon.missions.verify.text import verification_text
from knockon.missions.verify.verification import verify
from knockon.schemas.missions import MISSION, Check, Turn, Verification
from knockon.schemas.records import Action
from knockon.threads import in_thread
from knockon.workspace.undo.plan import plan_merge
from knockon.workspace.undo.restore import StaleRestoreError

_MAX_FAILURES = 20
_TRIES_TO_APPLY = 3


class Delivery:
    """The `verify` and `apply` stages of one mission."""

    def __init__(self, record: MissionRecord, agents: Agents) -> None:
        self._record = record
        self._agents = agents
        self._runtime, self._state = record.runtime, record.state

    async def verify(self) -> None:
        record = self._record
        mission, earlier = record.mission, record.mission.verification
        assert mission.result
        is_unchanged = earlier and not self._state.snapshots.delta(earlier.snapshot, mission.result)
        if earlier and is_unchanged and all(check.name != "steps" for check in earlier.failures):
            return self._give_up(earlier, "The correction changed nothing.")
        verification = await self._examine(mission.result)
        record.put("verification", verification_text(verification), snapshot=mission.result)
        failures = (*mission.failures, *verification.failures)[-_MAX_FAILURES:]
        record.amend(verification=verification, failures=failures)
        if not verification.failures:
            record.save("mission.verified", stage="apply")
        elif mission.corrections < record.settings.corrections:
            record.save(
                "mission.refuted",
                stage="execute",
                faults=_faults(verification),
                corrections=mission.corrections + 1,
            )
        else:
            self._give_up(verification, f"That is after {mission.corrections} corrections.")
        return None

    async def apply(self) -> None:
        record = self._record
        if record.order.dry_run:
            return await conclude(record, "verified")
        for tries_left in reversed(range(_TRIES_TO_APPLY)):
            try:
                action = await self._merge()
                break
            except StaleRestoreError:
                if not tries_left:
                    raise
        if action is None:
            record.save("mission.blocked")
            return None
        record.amend(action=action.id)
        return await conclude(record, "applied")

    async def _examine(self, result: int) -> Verification:
        record, written = self._record, self._record.written()
        began = time.monotonic()
        verification = await verify(
            self._runtime,
            self._agents.sandboxes,
            base=record.mission.base,
            result=result,
            written=written,
            order=record.order,
            reviewed=record.mission.reviewed,
            telemetry=record.fresh_file("verify", ".jsonl"),
        )
        steps = written.steps if written else ()
        checks = [
            Check(
                name="steps",
                subject=step.id,
                passed=False,
                detail=f"`{step.done_when[:200]}` fails." if step.done_when else "It is not done.",
            )
            for step in steps
            if step.id not in record.mission.finished
        ]
        verification = replace(verification, checks=(*verification.checks, *checks[:10]))
        note = " ".join(_faults(verification))[:500]
        duration_s = round(time.monotonic() - began, 3)
        record.add_turn(Turn(stage="verify", duration_s=duration_s, note=note))
        if record.order.critic and not verification.failures:
            record.put("verification", verification_text(verification), snapshot=result)
            brief = self._agents.brief("plan", "diff", "verification")
            critique = await self._agents.consult("verify", prompts.critique(brief), result)
            record.put("critique", critique, snapshot=result)
            objections = prompts.objections(critique)
            check = Check(name="critic", passed=not objections, detail=" ".join(objections)[:2000])
            verification = replace(verification, checks=(*verification.checks, check))
        return verification

    def _give_up(self, verification: Verification, why: str) -> None:
        record, written = self._record, self._record.written()
        faults = _faults(verification)
        text = f"Verification failed. {faults[0][:500]} {why}"
        if not (written and written.contract.rollback == "escalate"):
            raise MissionFailure(text)
        record.ask("correction", f"{text} Approve for one more correction.")
        record.save("mission.escalated", stage="execute", faults=faults)

    async def _merge(self) -> Action | None:
        """The one action that brings the work in, or `None` if a person has to make way for it."""
        record, state, recorder = self._record, self._state, self._runtime.recorder
        mission = record.mission
        result = mission.result
        assert result
        async with recorder.captured(full=True) as recording:
            if action := record.merged():
                return action
            head, tree = recorder.head, recorder.tracker.tree
            merge = await in_thread(
                lambda: plan_merge(state.snapshots, state.blobs, result, head, tree)
            )
            if merge.conflicts:
                paths = ", ".join(conflict.path for conflict in merge.conflicts[:5])
                record.ask(
                    "conflict",
                    f"The work is verified, but {paths} changed in the same places meanwhile, so "
                    f"nothing was written. It is in {record.folder / FILES['diff']}. Set your "
                    "edit aside and approve, or reject with a note to have it planned again.",
                )
                return None
            if not merge.changes:
                raise MissionFailure("The workspace already has all of these changes.")
            if head != mission.base and state.snapshots.delta(mission.base, head):
                record.warn("The workspace was edited meanwhile. Verification did not see that.")
            summary = state.redactor.summary(record.order.task, 1000)
            draft = recording.new_action(
                tool=MISSION,
                session=mission.session,
                input=mission.id,
                intent=summary,
                merges=result,
            )
            return (await recording.write(merge.changes, draft))[1]


def _faults(verification: Verification) -> tuple[str, ...]:
    return tuple(
        f"{' '.join(filter(None, [check.name, check.subject]))}: {check.detail}"
        for check in verification.failures[:_MAX_FAILURES]
    )
