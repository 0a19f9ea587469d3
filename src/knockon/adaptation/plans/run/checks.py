"""Runs a plan's checks, after some steps and at the end, and opens findings for what fails."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from knockon.adaptation.plans.decide import progress
from knockon.adaptation.plans.decide.revising import with_dependencies, with_step
from knockon.adaptation.plans.decide.situation import gather, live, unchecked
from knockon.adaptation.plans.run.copies import StepCopies, how_it_failed
from knockon.adaptation.plans.run.steps import Executor
from knockon.adaptation.plans.scope import breach, is_byproduct
from knockon.causation.command import confirmed, find_guilty
from knockon.causation.estimate import PROVED
from knockon.processes.runner import Finished
from knockon.runtime.runtime import Runtime
from knockon.schemas.observations import Sighting, fingerprint
from knockon.schemas.plans import PLAN, Contract, Plan, Reading, Step
from knockon.schemas.records import Action, Cause, Finding, Verdict, number
from knockon.schemas.tree import Change

_MAX_READINGS = 30
_MAX_LISTED = 10
_TRIES_TO_VERIFY = 3
_MAX_PER_ACTION = 20


class Breaches:
    """The findings for what breaks a plan's contract: its scope, an invariant, or acceptance."""

    def __init__(self, runtime: Runtime, copies: StepCopies) -> None:
        self._copies = copies
        self._findings = runtime.findings
        self._state, self._recorder = runtime.state, runtime.recorder

    def live(self) -> list[Finding]:
        return [finding for finding in self._findings.live.values() if finding.observer == PLAN]

    def paths_out_of_scope(self) -> set[str]:
        return {f.sighting.path for f in self.live() if f.sighting.rule == "scope"}

    def of_scope(self, contract: Contract, action: Action, changes: Sequence[Change]) -> None:
        """The snapshots around an action are the proof, unless another call overlapped it."""
        known = self.paths_out_of_scope()
        suspects = (action.id, *action.ambiguous_with)
        verdict: Verdict = "unresolved" if action.ambiguous_with else "confirmed"
        drafts = []
        for path in (c.path for c in changes[:_MAX_PER_ACTION] if c.path not in known):
            sighting = Sighting(
                rule="scope",
                path=path,
                gist=fingerprint("scope"),
                subject=path,
                message=f"It was changed, and {breach(contract, path)}.",
                severity="high",
            )
            cause = partial(Cause, confidence=PROVED / len(suspects), mechanism=f"changed {path}")
            causes = tuple(cause(action=name, chain=(path,)) for name in suspects)
            draft = self._draft(sighting, action.before)
            drafts.append(replace(draft, verdict=verdict, causes=causes))
        self._findings.add(drafts)

    def close_restored(self) -> None:
        """Close those about files that are as they were."""
        head, restored = self._recorder.head, []
        for finding in self.live():
            if finding.sighting.rule == "scope" and self._findings.last_seen(finding.id) != head:
                since = self._state.snapshots.delta(finding.absent_at, head)
                if any(change.path == finding.sighting.path for change in since):
                    self._findings.note_seen(finding.id, head)
                else:
                    restored.append(finding)
        self._findings.close(restored, [], head)

    def close_all(self) -> None:
        self._findings.close([], self.live(), self._recorder.head)

    def are_stale(self, names: Sequence[str]) -> bool:
        """Whether one of these findings is of a check that has not run on the tree as it is."""
        checks = (f.id for f in self.live() if f.id in names and f.sighting.rule != "scope")
        return any(self._findings.last_seen(name) != self._recorder.head for name in checks)

    def of_command(self, rule: str, command: str) -> Finding | None:
        key = (rule, fingerprint(command))
        return next((f for f in self.live() if (f.sighting.rule, f.sighting.gist) == key), None)

    async def note(
        self, rule: str, command: str, done: Finished, head: int, suspects: Sequence[Step]
    ) -> None:
        """Open or close the finding for a check that has just run on `head`.

        Failed acceptance is only a goal not reached yet, unless a step is proved to prevent it.
        """
        if known := self.of_command(rule, command):
            self._findings.note_seen(known.id, head)
            if done.code == 0:
                self._findings.close([known], [], head)
            return
        if done.code == 0:
            return
        guilty = await self._blame(command, head, suspects) if done.code is not None else None
        if guilty is None and rule == "acceptance":
            return
        summary = self._state.redactor.summary
        sighting = Sighting(
            rule=rule,
            path=guilty.changed[0] if guilty else "",
            gist=fingerprint(command),
            subject=summary(command, 200),
            message=summary(f"The plan's {rule} check {how_it_failed(done)}", 400),
            detail=self._state.redactor.text((done.stdout + done.stderr)[-8000:])[-2000:],
            severity="high",
        )
        began_at = min((step.began_at or head for step in suspects), default=head)
        draft = self._draft(sighting, began_at)
        unproved = replace(draft, note="It does not pass without any one action of the step.")
        self._findings.add([confirmed(draft, guilty, head) if guilty else unproved])

    async def objection(
        self, findings: Sequence[Finding], head: int, undo: Sequence[Change]
    ) -> str:
        """Why not to make an undo, by the contract: it leaves a check failing, or fails one."""
        contract = self._copies.current.written().contract
        checks = {"invariant": contract.invariants, "acceptance": contract.acceptance}
        wanted = {finding.id for finding in findings}
        for rule, commands in checks.items():
            for command in commands:
                known = self.of_command(rule, command)
                is_due = known.id in wanted if known else rule == "invariant"
                if not is_due:
                    continue
                async with self._copies.borrow() as copy:
                    await copy.show(head, undo)
                    done = await copy.check(command)
                if done.code != 0:
                    shown = self._state.redactor.summary(command, 200)
                    return f"After the undo, the plan's {rule} `{shown}` would fail."
        return ""

    async def _blame(self, command: str, head: int, suspects: Sequence[Step]) -> Action | None:
        state = self._state
        names = sorted((name for step in suspects for name in step.actions), key=number)

        async def take_out(action: Action) -> Sequence[Change]:
            own = [s.id for s in state.catalog.snapshots_of(action.id) if s.id <= head]
            return await copy.changes_without(own, head) if own else ()

        async def passes_with(overlay: Sequence[Change]) -> bool:
            await copy.show(head, overlay)
            return (await copy.check(command)).code == 0

        actions, budget_s = list(map(state.catalog.action, names)), state.config.replay.budget_s
        async with self._copies.borrow() as copy:
            return await find_guilty(actions, take_out, passes_with, budget_s=budget_s)

    def _draft(self, sighting: Sighting, absent_at: int) -> Finding:
        return Finding(
            id="",
            observer=PLAN,
            layer="immediate" if sighting.rule == "scope" else "short-term",
            sighting=sighting,
            absent_at=absent_at,
            seen_at=self._recorder.head,
            opened=time.time(),
            replayed=True,
            verdict="unresolved",
        )


class Assessor:
    """The part that measures how near a plan is to its goal, and logs each `Reading`."""

    def __init__(
        self, runtime: Runtime, copies: StepCopies, breaches: Breaches, executor: Executor
    ) -> None:
        self._copies = copies
        self._breaches = breaches
        self._executor = executor
        self._runtime = runtime
        self._state, self._recorder, self._current = runtime.state, runtime.recorder, copies.current
        self._settings = self._state.config.adaptation

    async def check(self) -> None:
        """Hear the observers on the steps that have ended, and see what they did for the goal."""
        plan, head = self._current.plan, self._recorder.head
        steps = unchecked(plan)
        if plan.progress:
            await self._runtime.scheduler.wait(self._settings.timeout_s, advice=False)
            await self._runtime.reviewer.catch_up()
        if any(not step.run for step in steps):
            await self._check_invariants(head, steps)
        await self._check_again(head)
        passing = await self._measure(plan, head) if live(plan) else ()
        reading = Reading(snapshot=head, progress=plan.progress, passing=passing)
        self._current.save("plan.checked", self._with_reading(reading, steps))

    async def verify(self) -> None:
        """Run all of acceptance on the tree as it is, whatever earlier readings said.

        A pass does not count for a tree that was edited meanwhile.
        """
        await self._recorder.capture(full=True)
        for _ in range(_TRIES_TO_VERIFY):
            reading = await self._accept()
            await self._recorder.capture(full=True)
            is_accepted, edited = all(reading.passing), self._edited_since(reading)
            if not (is_accepted and edited):
                break
        else:
            detail = f"Acceptance passed, but {edited} kept changing while it ran."
            reading, is_accepted = replace(reading, detail=detail), False
        plan = replace(self._with_reading(reading, ()), accepted=is_accepted)
        self._current.save("plan.verified", plan)

    async def is_done(self, step: Step, head: int) -> bool:
        """Whether an agent's step shows by itself that it is finished."""
        if step.mends:
            await self._runtime.scheduler.wait(self._settings.timeout_s, advice=False)
            await self._check_again(head)
            return {finding.id for finding in self._runtime.findings.open()}.isdisjoint(step.mends)
        command = self._current.unredacted(step).done_when
        return bool(command) and (await self._copies.check(command, head)).code == 0

    async def _accept(self) -> Reading:
        plan, head = self._current.plan, self._recorder.head
        await self._runtime.scheduler.wait(self._settings.timeout_s, advice=False)
        ran = [step for step in plan.steps if step.run and step.state == "done"]
        if self._executor.invariants_held_at != head:
            await self._check_invariants(head, ran)
        passing, detail = [], ""
        for command in self._current.written().contract.acceptance:
            done = await self._copies.check(command, head)
            passing.append(done.code == 0)
            if done.code == 0:
                await self._breaches.note("acceptance", command, done, head, ())
            elif not detail:
                shown = self._state.redactor.summary(command, 200)
                detail = f"Acceptance `{shown}` {how_it_failed(done).rstrip('.')}."
                await self._breaches.note("acceptance", command, done, head, ran)
        return Reading(
            snapshot=head, progress=plan.progress, passing=tuple(passing), final=True, detail=detail
        )

    def _edited_since(self, reading: Reading) -> str:
        """A file that has changed behind the plan's back."""
        plan = self._current.plan
        if plan.progress != reading.progress:
            return ""
        since = self._state.snapshots.delta(reading.snapshot, self._recorder.head)
        return next((c.path for c in since if not (c.only_folder or is_byproduct(c.path))), "")

    async def _check_invariants(self, head: int, suspects: Sequence[Step]) -> None:
        for command in self._current.written().contract.invariants:
            done = await self._copies.check(command, head)
            await self._breaches.note("invariant", command, done, head, suspects)

    async def _check_again(self, head: int) -> None:
        contract = self._current.written().contract
        self._breaches.close_restored()
        checks = {"invariant": contract.invariants, "acceptance": contract.acceptance}
        for rule, commands in checks.items():
            for command in commands:
                known = self._breaches.of_command(rule, command)
                if known and self._runtime.findings.last_seen(known.id) != head:
                    done = await self._copies.check(command, head)
                    await self._breaches.note(rule, command, done, head, ())

    async def _measure(self, plan: Plan, head: int) -> tuple[bool | None, ...]:
        """The acceptance commands that are quick. One that was ever too slow is not tried again."""
        commands = self._current.written().contract.acceptance
        earlier = [reading.passing for reading in plan.readings if reading.passing]
        passing: list[bool | None] = []
        for position, command in enumerate(commands):
            code = None
            if self._settings.quick_s and all(each[position] is not None for each in earlier):
                done = await self._copies.check(command, head, timeout_s=self._settings.quick_s)
                code = done.code
            passing.append(None if code is None else code == 0)
        return tuple(passing)

    def _with_reading(self, reading: Reading, steps: Sequence[Step]) -> Plan:
        plan = self._current.plan
        situation = gather(self._state.catalog, plan)
        side_effects = []
        for step in steps:
            if plan.step(step.id).ended_at != step.ended_at:
                continue
            own = [f for f in situation.findings if situation.culprit(f) == plan.step(step.id)]
            misses = self._misses(step)
            side_effects += [finding.id for finding in own]
            plan = with_dependencies(plan, progress.learned(plan, step, own))
            plan = with_step(plan, step.id, checked=True, misses=misses)
            plan = replace(plan, clean=0 if own or misses else plan.clean + 1)
        # The first step does not wait for the reading of the start, and may have ended by now.
        is_start = not (plan.readings or reading.progress)
        reading = replace(
            reading,
            steps=tuple(step.id for step in steps),
            findings=0 if is_start else len(situation.findings),
            side_effects=tuple(side_effects[:_MAX_LISTED]),
        )
        readings = (*plan.readings, reading)
        return replace(plan, readings=readings[:1] + readings[1:][-_MAX_READINGS:])

    def _misses(self, step: Step) -> tuple[str, ...]:
        if undeclared := progress.undeclared(step):
            return (f"It also changed {', '.join(undeclared[:3])}.",)
        reviews = filter(None, map(self._state.catalog.review_of, step.actions[-_MAX_LISTED:]))
        misses = (pair for r in reviews for pair in zip(r.misses, r.miss_kinds, strict=True))
        # Harm has its own answer, and a plan's commands are judged by what the step declares.
        return tuple(text for text, kind in misses if kind == "usage")[:3]
