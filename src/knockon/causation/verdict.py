"""Reaches a verdict on one finding by experiment."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from knockon.causation.environment import MISSING_MODULE, any_removed, environment_suspects
from knockon.causation.estimate import MAX_CONFIDENCE, PROVED
from knockon.causation.evidence import Attributor
from knockon.causation.experiments import ExperimentRunner, Experiments, FlakyError
from knockon.causation.search import FailedBefore, Narrowed, Proof, Search
from knockon.causation.window import ReplayStep
from knockon.schemas.observations import Reach, TestRef, gist
from knockon.schemas.records import MAX_CAUSES, Cause, Finding, Verdict
from knockon.store.catalog import Catalog
from knockon.store.redact import MARK

Rank = Callable[[Finding, Reach], Awaitable[list[Cause]]]
"""Every suspect for a finding, given what its check was seen to run."""

_LEAST_WEIGHT = 1e-4
_MANY_RUNS_S = 5
_MAX_REWRITERS = 3
_MORE_TIME = "Raise budget_s under [replay] in knockon.toml."
_NOTES = {
    "alone": "",
    "together": "It takes all of these actions to make it fail. ",
    "each": "Each of these actions makes it fail by itself. ",
}


class Inquiry:
    """The replay of one finding, from its first experiment to its verdict."""

    def __init__(
        self,
        finding: Finding,
        experiments: Experiments,
        runner: ExperimentRunner,
        rank: Rank,
        attributor: Attributor,
        catalog: Catalog,
    ) -> None:
        self._finding = finding
        self._experiments = experiments
        self._window = experiments.window
        self._runner = runner
        self._rank = rank
        self._attributor = attributor
        self._catalog = catalog
        self._ranked = list(finding.causes)
        self._shown_once: Sequence[ReplayStep] = ()
        self._erratic = False

    async def judge(
        self, convicted: Sequence[str], earlier_tests: Sequence[TestRef], *, budget_s: float
    ) -> Finding:
        """The finding with its verdict. What other verdicts suggest is tried first."""
        try:
            async with asyncio.timeout(budget_s):
                try:
                    judged = await self._investigate(convicted, earlier_tests)
                except FlakyError:
                    self._erratic = True
                    judged = self._flaky(can_pass=await self._experiments.can_pass())
        except TimeoutError:
            judged = self._out_of_time()
        was_unresolved = self._finding.verdict == "unresolved" and not self._finding.causes
        if judged.verdict == "unresolved" and was_unresolved:
            judged = self._finding  # It may be older than every suspect, so none is named.
        if judged.verdict == "preexisting" and self._finding.verdict == "confirmed":
            judged = self._finding  # A checkout took the guilty lines away and brought them back.
        return replace(judged, replayed=True, experiments=self._experiments.experiments())

    async def _investigate(self, convicted: Sequence[str], hint: Sequence[TestRef]) -> Finding:
        experiments, window = self._experiments, self._window
        if proof := await self._try_convicted(convicted):
            return await self._confirm(proof)
        if experiments.sighting.hung:
            await experiments.ask(0)  # A pass shows how long is too long.
        reached = await self._runner.reach(experiments.sighting)
        if reached is not None and not (window.packages or hint):
            # A proof has the failure happen again anyway, so no probe goes on that first.
            self._ranked = await self._rank(self._finding, reached)
            if proof := await self._checked(await self._search(experiments).try_likeliest()):
                return await self._confirm(proof)
        now = await experiments.answer(window.last)
        if now.presence == "unknown":
            note = f"It could not be run again by itself ({now.note}), so these are only suspects."
            return self._verdict("unresolved", self._ranked, note)
        if now.presence == "absent":
            if not await experiments.fails_after_others(await self._earlier(), hint):
                return self._verdict("flaky", (), "It failed once, and passed when run again.")
            if proof := await self._try_convicted(convicted):
                return await self._confirm(proof)
        # What an earlier test leaks may come from code that this one never runs.
        reached = None if experiments.after else reached or now.reached
        self._ranked = await self._rank(self._finding, reached)
        environment_first = (window.packages and not experiments.sighting.check) or not window.last
        if environment_first and await experiments.ask(0) == "fails":
            return await self._failed_before()
        result = await self._search(experiments).run()
        lacks_module = MISSING_MODULE.search(experiments.sighting.message)
        may_need_others = not (experiments.after or lacks_module)
        if (
            isinstance(result, FailedBefore)
            and may_need_others
            and await experiments.passed_after_others(await self._earlier())
        ):
            if await experiments.ask(window.last) == "passes":
                return self._verdict("flaky", (), "It fails only outside the suite's own order.")
            result = await self._search(experiments).run()
        match result:
            case Proof():
                return await self._confirm(result)
            case Narrowed(suspects):
                await experiments.insist([(window.last, frozenset())], again=True)
                note = "Replay narrowed it to these suspects, and could not tell them apart."
                causes = self._causes([window.steps[n] for n in suspects])
                return self._verdict("unresolved", causes, note)
            case FailedBefore():
                return await self._failed_before()

    async def _earlier(self) -> Sequence[TestRef]:
        return await self._runner.predecessors(self._finding.seen_at, self._experiments.sighting)

    async def _try_convicted(self, convicted: Sequence[str]) -> Proof | None:
        window = self._window
        suspects = [
            n for a in convicted for n, step in window.steps.items() if step.actions == (a,)
        ]
        for step in () if window.packages else suspects[:2]:
            tried = await self._search(self._experiments).try_suspect(step)
            if proof := await self._checked(tried):
                self._ranked = await self._rank(self._finding, None)
                return proof
        return None

    async def _checked(self, proof: Proof | None) -> Proof | None:
        """A quick proof takes it on trust that the test, run alone, fails on the last tree.

        That is tried where there is a sign that the step's fault has been mended since.
        """
        if proof is None:
            return None
        rewrites = self._window.timeline(self._attributor.timeline).rewrites
        rewritten = any(earlier in proof.culprits for earlier, _ in rewrites)
        if rewritten or self._finding.experiments or await self._fails_otherwise(proof):
            return proof if await self._experiments.ask(self._window.last) == "fails" else None
        return proof

    def _search(self, experiments: Experiments) -> Search:
        confidence = {cause.action: cause.confidence for cause in self._ranked}
        weights = dict.fromkeys(experiments.window.steps, _LEAST_WEIGHT)
        for n, step in experiments.window.steps.items():
            if not step.arrived:
                weights[n] += sum(confidence.get(action, 0) for action in step.actions)
        timeline = experiments.window.timeline(self._attributor.timeline)
        passed_at_first = not experiments.sighting.check
        return Search(
            replace(timeline, weights=weights, passed_at_first=passed_at_first), experiments.ask
        )

    async def _confirm(self, proof: Proof) -> Finding:
        experiments, finding = self._experiments, self._finding
        steps = self._shown_once = [self._window.steps[n] for n in proof.culprits]
        await experiments.insist(proof.decisive, again=proof.searched)
        if not proof.both_ways and not await self._always_fails():
            return self._flaky(can_pass=True)
        own = [step for step in steps if not step.arrived]
        if not own:
            return self._verdict("preexisting", (), "It came with content that moved the baseline.")
        in_progress = self._attributor.wrote_test(experiments.sighting, own[0].snapshots)
        note = _NOTES[proof.kind if own == steps else "alone"]
        partners = await self._older_partners(own[0]) if len(steps) == 1 and not in_progress else []
        if partners:
            own += partners
            note = _NOTES["together"]
        if self._window.rests_on_arrivals:
            note += "Other work has arrived since, and passes without this edit. "
        if len(experiments.after) > MAX_CAUSES:
            note += "It depends on the tests that run before it. "
        elif experiments.after:
            note += f"It fails only after {', '.join(test.subject for test in experiments.after)}. "
        if proof.kind == "alone" and await self._fails_otherwise(proof):
            if successor := await self._successor(proof.culprits[0]):
                own = [successor, *own]
                note += "The later action rewrote those lines, and it fails in another way since. "
            else:
                note += "Replay made it fail in another way, so there may be a further cause. "
        if not proof.both_ways and not in_progress:
            note += "It began to fail with this action; later work cannot be run without it. "
        if shared := [step.actions for step in own if len(step.actions) > 1]:
            note += (
                f"Replay proved which change it was, but {' and '.join(shared[0])} overlapped, "
                "and either may have made it."
            )
            return self._verdict("estimated", self._sharing(own), note)
        confidence = PROVED if proof.both_ways else 0.95
        causes = [replace(cause, confidence=confidence) for cause in self._causes(own)]
        guessed = finding.verdict == "estimated" and len(finding.causes) > 1
        return replace(
            self._verdict("confirmed", causes, note),
            guess=finding.causes[0] if guessed else finding.guess,
            in_progress=in_progress,
        )

    async def _always_fails(self) -> bool:
        """With no passing tree to set against it, only many runs rule out bad luck."""
        if not self._runner.repeatable and not self._experiments.sighting.hung:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_MANY_RUNS_S):
                    return not await self._experiments.can_pass()
        return True

    async def _fails_otherwise(self, proof: Proof) -> bool:
        sighting = self._experiments.sighting
        if sighting.rule != "failed" or sighting.hung:
            return False
        answers = [await self._experiments.answer(*variant) for variant in proof.decisive]
        seen = {gist(answer.note) for answer in answers if answer.presence == "present"}
        return MARK not in sighting.message and gist(sighting.message) not in seen

    async def _successor(self, culprit: int) -> ReplayStep | None:
        """The later rewrite of the guilty lines with which it began to fail as it does now."""
        rewriters = {culprit}
        for earlier, later in sorted(self._window.timeline(self._attributor.timeline).rewrites):
            if earlier in rewriters:
                rewriters.add(later)
        wanted = gist(self._experiments.sighting.message)
        for step in sorted(rewriters - {culprit}, reverse=True)[:_MAX_REWRITERS]:
            before, after = [await self._experiments.answer(upto) for upto in (step - 1, step)]
            if gist(after.note) == wanted != gist(before.note):
                return None if self._window.steps[step].arrived else self._window.steps[step]
        return None

    async def _older_partners(self, culprit: ReplayStep) -> list[ReplayStep]:
        """An edit that does no harm until a later one joins it lies before the last passing run."""
        if (experiments := self._experiments.wider) is None:
            return []
        experiments.run_after(self._experiments.after)
        window = experiments.window
        step = window.step_of(culprit.snapshots[-1].id)
        partners = await self._search(experiments).partners(step)
        await experiments.insist([(window.last, frozenset([n])) for n in partners], again=False)
        if partners:
            self._ranked = await self._rank(replace(self._finding, absent_at=window.floor), None)
        return [window.steps[n] for n in partners]

    async def _failed_before(self) -> Finding:
        """It fails today on a tree that came before all the suspects."""
        finding, window, sighting = self._finding, self._window, self._experiments.sighting
        await self._experiments.insist([(0, frozenset())], again=False)
        is_witnessed = self._experiments.is_witnessed
        if is_witnessed and not window.packages and not await self._always_fails():
            return self._flaky(can_pass=True)
        removed = any_removed(window.packages)
        if is_witnessed or (removed and MISSING_MODULE.search(sighting.message)):
            note = "The last good tree now fails too, so the cause is not in the project's files."
            return self._verdict("environment", environment_suspects(finding, self._catalog), note)
        if removed:
            note = "It fails on the baseline too, but the packages have changed since then."
            return self._verdict("unresolved", (), note)
        if sighting.check and self._attributor.was_added(sighting.path, window):
            note = f"It fails on every tree that was tried, but {sighting.path} is new."
            return self._verdict("unresolved", self._ranked, note)
        return self._verdict("preexisting", (), "It fails on the baseline too.")

    def _flaky(self, *, can_pass: bool) -> Finding:
        if can_pass:
            return self._verdict("flaky", (), "It both passed and failed on the same tree.")
        note = "It fails every time now, but is flaky on earlier trees, so these are only suspects."
        return self._verdict("unresolved", self._ranked, note)

    def _out_of_time(self) -> Finding:
        if self._erratic:
            return self._flaky(can_pass=True)
        if causes := self._sharing(self._shown_once):
            note = f"Replay pointed to this, but had no time to make sure. {_MORE_TIME}"
            return self._verdict("estimated", causes, note)
        note = f"Replay ran out of time, so these are only suspects. {_MORE_TIME}"
        return self._verdict("unresolved", self._ranked, note)

    def _sharing(self, steps: Sequence[ReplayStep]) -> list[Cause]:
        causes = self._causes(steps)
        return [replace(c, confidence=round(MAX_CONFIDENCE / len(causes), 4)) for c in causes]

    def _causes(self, steps: Sequence[ReplayStep]) -> list[Cause]:
        ranks = {cause.action: rank for rank, cause in enumerate(self._ranked)}
        ranked = (sorted(ranks[a] for a in step.actions if a in ranks) for step in steps)
        return [self._ranked[rank] for rank in dict.fromkeys(p for each in ranked for p in each)]

    def _verdict(self, verdict: Verdict, causes: Sequence[Cause], note: str) -> Finding:
        kept = tuple(causes[:MAX_CAUSES])
        in_progress = self._finding.in_progress and verdict in ("estimated", "unresolved")
        return replace(
            self._finding, verdict=verdict, causes=kept, note=note.strip(), in_progress=in_progress
        )
