"""The stages after the work: verify it, and apply it.

The work is merged with the workspace first, and that tree is verified. It is written only if the
workspace has not been edited again since; otherwise it goes back to be merged and verified.
Work that changes tested behaviour first waits for a person, unless the reviewed plan allows it.
"""

import time
from dataclasses import replace

from knockon.adaptation.plans.scope import is_byproduct
from knockon.missions.agents import prompts
from knockon.missions.agents.briefing import Agents, MissionFailure
from knockon.missions.record import FILES, MissionRecord
from knockon.missions.stages.learn import conclude
from knockon.missions.verify.observers import EVIDENCE
from knockon.missions.verify.text import review_question, verification_text
from knockon.missions.verify.verification import verify
from knockon.schemas.missions import MISSION, Check, Turn, Verification
from knockon.schemas.records import Action
from knockon.schemas.tree import compose
from knockon.text import listed
from knockon.threads import in_thread
from knockon.workspace.undo.plan import UndoPlan, plan_merge
from knockon.workspace.undo.restore import StaleRestoreError

_MAX_FAILURES = 20
_TRIES_TO_APPLY = 3
_TRIES_TO_KEEP_UP = 3
_NO_EVIDENCE = (
    "Nothing failed, but no check covers all of the work, so it is not verified. Begin again with "
    "`--accept CMD` for a command that builds or tests it, or add the observer and resume."
)


class Delivery:
    """The `verify` and `apply` stages of one mission."""

    def __init__(self, record: MissionRecord, agents: Agents) -> None:
        self._record = record
        self._agents = agents
        self._runtime, self._state = record.runtime, record.state
        self._overtaken = 0
        """How often an edit has outdated a verification that passed, since a person was asked."""

    async def verify(self) -> None:
        record = self._record
        if not record.order.dry_run:
            await self._take_in_edits()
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
        elif all(check.name == EVIDENCE for check in verification.failures):
            raise MissionFailure(_NO_EVIDENCE)  # No correction could supply it.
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
        record, mission = self._record, self._record.mission
        verification = mission.verification
        if verification and verification.unallowed and verification.approval not in mission.granted:
            text = review_question(verification, mission.agent_said, record.folder)
            record.ask("behaviour", text, key=verification.approval)
            record.save("mission.blocked")
            return None
        if record.order.dry_run:
            await self._runtime.refresher.refresh(full=True)
            if edited := await self._edited():
                record.warn(f"{edited} changed meanwhile. A dry run's verdict is without that.")
            return await conclude(record, "verified")
        for tries_left in reversed(range(_TRIES_TO_APPLY)):
            try:
                action = await self._merge()
                break
            except StaleRestoreError:
                if not tries_left:
                    raise
        if action is None:
            return None
        record.amend(action=action.id)
        return await conclude(record, "applied")

    async def _take_in_edits(self) -> None:
        """Move the work onto the workspace as it is. Where that fails, `apply` says why."""
        record, recorder = self._record, self._runtime.recorder
        async with recorder.captured(full=True) as recording:
            head = recorder.head
            if head == record.mission.base:
                return
            edited, merge = await self._edited(), await self._plan_merge()
            if merge.conflicts or not merge.changes:
                return
            result = recording.fork(record.mission.id, head, compose(merge.changes))
        record.amend(base=head, result=result)
        record.put("diff", await record.diff(record.changes()), snapshot=result)
        if edited:
            record.warn(f"{edited} changed meanwhile. The work is verified together with that.")

    async def _edited(self) -> str:
        """What has changed in the workspace since the mission's base, other than tools' litter."""
        snapshots, base = self._state.snapshots, self._record.mission.base
        head = self._runtime.recorder.head

        def find() -> list[str]:
            files = (
                change.path for change in snapshots.delta(base, head) if not change.only_folder
            )
            packages = (name for each in snapshots.between(base, head) for name in each.packages)
            return [*(path for path in files if not is_byproduct(path)), *packages]

        return listed(await in_thread(find), 3)

    async def _plan_merge(self) -> UndoPlan:
        """The caller holds the recorder's lock."""
        state, recorder, result = self._state, self._runtime.recorder, self._record.mission.result
        assert result
        head, tree = recorder.head, recorder.tracker.tree
        return await in_thread(lambda: plan_merge(state.snapshots, state.blobs, result, head, tree))

    def _verify_again(self, edited: str) -> None:
        record = self._record
        self._overtaken += 1
        if self._overtaken == _TRIES_TO_KEEP_UP:
            self._overtaken = 0
            record.ask(
                "conflict",
                f"The work passed verification {_TRIES_TO_KEEP_UP} times, but each time the "
                f"workspace had changed again, last in {edited}, so nothing was written. Approve "
                "once it is at rest, to have the work verified with it and applied.",
            )
        record.save("mission.returned", stage="verify", verification=None)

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
        """The one action that brings the work in, or `None` if the mission has to go on first."""
        record, state, recorder = self._record, self._state, self._runtime.recorder
        mission = record.mission
        result = mission.result
        assert result
        async with recorder.captured(full=True) as recording:
            if action := record.merged():
                return action
            merge = await self._plan_merge()
            if merge.conflicts:
                paths = ", ".join(conflict.path for conflict in merge.conflicts[:5])
                record.ask(
                    "conflict",
                    f"The work is verified, but {paths} changed in the same places meanwhile, so "
                    f"nothing was written. It is in {record.folder / FILES['diff']}. Set your "
                    "edit aside and approve, or reject with a note to have it planned again.",
                )
                record.save("mission.blocked")
                return None
            if not merge.changes:
                raise MissionFailure("The workspace already has all of these changes.")
            if edited := await self._edited():
                self._verify_again(edited)
                return None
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
