"""Measures where a plan stands: after some steps, and at the end."""

from collections.abc import Sequence
from dataclasses import replace

from knockon.adaptation.plans.decide import progress, situation_agenda
from knockon.adaptation.plans.decide.revising import with_dependencies, with_step
from knockon.adaptation.plans.decide.situation import gather
from knockon.adaptation.plans.run.checks_breaches import Breaches
from knockon.adaptation.plans.run.copies import StepCopies, verdict
from knockon.adaptation.plans.run.steps import Executor
from knockon.adaptation.plans.scope_bounds import is_byproduct
from knockon.runtime.calls.predictor_reviewer import Reviewer
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.scheduler import Scheduler
from knockon.schemas.plans import Plan, Reading, Step

_MAX_READINGS = 30
_MAX_LISTED = 10
_TRIES_TO_VERIFY = 3


class Assessor:
    def __init__(
        self,
        benches: StepCopies,
        breaches: Breaches,
        executor: Executor,
        scheduler: Scheduler,
        reviewer: Reviewer,
        findings: Findings,
    ) -> None:
        self._benches = benches
        self._breaches = breaches
        self._executor = executor
        self._scheduler = scheduler
        self._reviewer = reviewer
        self._findings = findings
        self._state, self._recorder, self._book = benches.state, benches.recorder, benches.book
        self._settings = self._state.config.adaptation

    async def check(self) -> None:
        """Hear the observers on the steps that have ended, and see what they did for the goal."""
        plan, head = self._book.plan, self._recorder.head
        steps = situation_agenda.unchecked(plan)
        if plan.progress:
            await self._scheduler.wait(self._settings.timeout_s, advice=False)
            await self._reviewer.catch_up()
        if any(not step.run for step in steps):
            await self._check_invariants(head, steps)
        await self._check_again(head)
        passing = await self._measure(plan, head) if situation_agenda.live(plan) else ()
        reading = Reading(snapshot=head, progress=plan.progress, passing=passing)
        self._book.save("plan.checked", self._with_reading(reading, steps))

    async def verify(self) -> None:
        """Run all of acceptance on the tree as it is, whatever earlier readings said.

        A pass does not stand for a tree that was edited meanwhile.
        """
        await self._capture()
        for _ in range(_TRIES_TO_VERIFY):
            reading = await self._accept()
            await self._capture()
            is_accepted = all(reading.passing)
            if not (is_accepted and (edited := self._edited_since(reading))):
                break
        else:
            detail = f"Acceptance passed, but {edited} kept changing while it ran."
            reading, is_accepted = replace(reading, detail=detail), False
        plan = replace(self._with_reading(reading, ()), accepted=is_accepted)
        self._book.save("plan.verified", plan)

    async def is_done(self, step: Step, head: int) -> bool:
        """Whether an agent's step shows by itself that it is finished."""
        if step.mends:
            await self._scheduler.wait(self._settings.timeout_s, advice=False)
            await self._check_again(head)
            return {finding.id for finding in self._findings.open()}.isdisjoint(step.mends)
        command = self._book.unredacted(step).done_when
        return bool(command) and (await self._benches.check(command, head)).code == 0

    async def _capture(self) -> None:
        async with self._recorder.lock:
            await self._recorder.capture(full=True)

    async def _accept(self) -> Reading:
        plan, head = self._book.plan, self._recorder.head
        await self._scheduler.wait(self._settings.timeout_s, advice=False)
        ran = [step for step in plan.steps if step.run and step.state == "done"]
        if self._executor.invariants_held_at != head:
            await self._check_invariants(head, ran)
        passing, detail = [], ""
        for command in self._book.written().contract.acceptance:
            done = await self._benches.check(command, head)
            passing.append(done.code == 0)
            if done.code == 0:
                await self._breaches.note("acceptance", command, done, head, ())
            elif not detail:
                shown = self._state.redactor.summary(command, 200)
                detail = f"Acceptance `{shown}` {verdict(done).rstrip('.')}."
                await self._breaches.note("acceptance", command, done, head, ran)
        return Reading(
            snapshot=head, progress=plan.progress, passing=tuple(passing), final=True, detail=detail
        )

    def _edited_since(self, reading: Reading) -> str:
        """A file that has changed behind the plan's back."""
        plan = self._book.plan
        if plan.progress != reading.progress:
            return ""
        since = self._state.history.delta(reading.snapshot, self._recorder.head)
        return next((c.path for c in since if not (c.only_folder or is_byproduct(c.path))), "")

    async def _check_invariants(self, head: int, suspects: Sequence[Step]) -> None:
        for command in self._book.written().contract.invariants:
            done = await self._benches.check(command, head)
            await self._breaches.note("invariant", command, done, head, suspects)

    async def _check_again(self, head: int) -> None:
        contract = self._book.written().contract
        self._breaches.close_restored()
        for rule, commands in (
            ("invariant", contract.invariants),
            ("acceptance", contract.acceptance),
        ):
            for command in commands:
                known = self._breaches.standing(rule, command)
                if known and self._findings.last_seen.get(known.id) != head:
                    done = await self._benches.check(command, head)
                    await self._breaches.note(rule, command, done, head, ())

    async def _measure(self, plan: Plan, head: int) -> tuple[bool | None, ...]:
        """The acceptance commands that are quick. One that was ever too slow is not tried again."""
        commands = self._book.written().contract.acceptance
        earlier = [reading.passing for reading in plan.readings if reading.passing]
        passing: list[bool | None] = []
        for position, command in enumerate(commands):
            code = None
            if self._settings.quick_s and all(each[position] is not None for each in earlier):
                done = await self._benches.check(command, head, timeout_s=self._settings.quick_s)
                code = done.code
            passing.append(None if code is None else code == 0)
        return tuple(passing)

    def _with_reading(self, reading: Reading, steps: Sequence[Step]) -> Plan:
        plan = self._book.plan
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
        # Harm has its own answer, and a plan's commands are judged by what the step declares.
        return tuple(miss for r in reviews for miss in r.misses if miss.startswith("It took"))[:3]
