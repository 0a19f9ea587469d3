"""Runs the experiments for one finding, keeps their answers, and watches for flakiness."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from knockon.causation.search import Outcome, Variant
from knockon.causation.window import Window
from knockon.schemas.observations import Answer, Reach, Sighting, TestRef, Trial
from knockon.schemas.records import Experiment, Finding
from knockon.text import counted

RUNS = 5
"""How often each deciding experiment is run, so that luck does not pass for a cause."""
_FRESH_RUNS = 6
_CHANCES = 60
_LEAST_LIMIT_S = 2
_HANG_FACTOR = 10
_MAX_EXPERIMENTS = 80
_MAX_NAMED = 60
_NONE: frozenset[int] = frozenset()
_Key = tuple[Variant, tuple[TestRef, ...]]


class ExperimentRunner(Protocol):
    """What builds a tree and runs a check on it. It never touches the workspace."""

    @property
    def repeatable(self) -> bool:
        """Whether the same tree always gives the same answer."""

    async def experiment(
        self,
        window: Window,
        variant: Variant,
        wanted: Sequence[Sighting],
        known: Sequence[Sighting],
        how: Trial,
    ) -> Sequence[Answer] | None:
        """`None` if that tree cannot be built. `known` is all that the observer sees today."""

    async def reach(self, sighting: Sighting) -> Reach: ...

    async def predecessors(self, snapshot: int, sighting: Sighting) -> Sequence[TestRef]: ...


class FlakyError(Exception):
    """The news that one tree gave both answers."""


class Experiments:
    """The experiments on one finding. Their answers outlast an interruption."""

    def __init__(
        self, finding: Finding, window: Window, runner: ExperimentRunner, known: Sequence[Sighting]
    ) -> None:
        self._finding = finding
        self._known = known
        self.sighting = finding.sighting
        self.window = window
        self.company: Sequence[Experiments] = ()
        """Those of other findings, which each run answers for too."""
        self.wider: Experiments | None = None
        """For experiments with steps from before the check last passed."""
        self.after: tuple[TestRef, ...] = ()
        """The tests that have to run first."""
        self._runner = runner
        self._repeats = 1 if runner.repeatable else RUNS
        self._answers: dict[_Key, Answer] = {}
        self._used: dict[_Key, None] = {}
        self._limit_s: float | None = None
        self._doubtful: set[_Key] = set()
        self._rechecked: set[_Key] = set()
        self.is_witnessed = finding.witnessed and window.is_recorded((0, _NONE))
        """Whether a whole run showed that the tree before the first step did not have it."""
        if runner.repeatable and not window.packages:
            self._answers[(window.last, _NONE), ()] = Answer(presence="present")
            if self.is_witnessed and window.last:
                self._answers[(0, _NONE), ()] = Answer(presence="absent")

    def widen(self, window: Window) -> None:
        """Allow experiments in this wider window too, unless there is one already."""
        self.wider = self.wider or Experiments(self._finding, window, self._runner, self._known)

    def share_runs(self, company: "Sequence[Experiments]") -> None:
        """From now on, have each run answer for these too."""
        self.company = company
        if self.wider:
            self.wider.share_runs([each.wider for each in company if each.wider])

    def run_after(self, tests: Sequence[TestRef]) -> None:
        """From now on, run these tests first."""
        self.after = tuple(tests)

    async def ask(self, upto: int, removed: frozenset[int] = _NONE) -> Outcome:
        """Raises `FlakyError`."""
        answer = await self.answer(upto, removed)
        if answer.missing:
            return "missing"
        outcomes: dict[str, Outcome] = {"present": "fails", "absent": "passes"}
        return outcomes.get(answer.presence, "unknown")

    async def answer(self, upto: int, removed: frozenset[int] = _NONE, *, runs: int = 1) -> Answer:
        """The answer of that tree after at least `runs`. Raises `FlakyError`."""
        key = (self.window.simplest(upto, removed), self.after)
        while self._lacks(key, runs):
            await self._run(key, runs)
        self._used[key] = None
        if self._answers[key].mixed:
            raise FlakyError
        return self._answers[key]

    async def insist(self, variants: Sequence[Variant], *, again: bool) -> None:
        """Bring each experiment up to `RUNS`; with `again`, from two separate probes at least."""
        for variant in () if self._runner.repeatable else dict.fromkeys(variants):
            known = await self.answer(*variant)
            first_time = again and (variant, self.after) not in self._rechecked
            if not (self.sighting.hung and known.presence == "present"):
                await self.answer(*variant, runs=max(RUNS, known.runs + first_time))

    async def fails_after_others(self, earlier: Sequence[TestRef], hint: Sequence[TestRef]) -> bool:
        """For a test that passes by itself. If so, the fewest of them run first from now on."""
        last = self.window.last
        if hint:
            self.run_after(hint)
            if await self.ask(last) == "fails":
                return True
            self.run_after(())
        neighbours = [test for test in earlier if test.path == self.sighting.path]
        for tests in dict.fromkeys(filter(None, (tuple(neighbours), tuple(earlier)))):
            if await self._fails_once(last, tests):
                self.run_after(await self._fewest(tests))
                if await self.ask(last) != "fails":
                    raise FlakyError
                return True
        return False

    async def passed_after_others(self, earlier: Sequence[TestRef]) -> bool:
        """For a test that fails by itself on the last good tree. If so, they all run first."""
        if not earlier or await self._fails_once(0, earlier):
            return False
        self.run_after(earlier)
        return True

    def experiments(self) -> tuple[Experiment, ...]:
        own = (self._experiment(*key) for key in self._used)
        return (*own, *(self.wider.experiments() if self.wider else ()))[-_MAX_EXPERIMENTS:]

    async def can_pass(self) -> bool:
        """Whether the last tree passes at all, given many chances."""
        try:
            return (await self.answer(self.window.last, runs=_CHANCES)).presence != "present"
        except FlakyError:
            return True

    async def _fails_once(self, upto: int, after: Sequence[TestRef]) -> bool:
        """Whether it fails once after these tests. This is no evidence, and is not kept."""
        answers = await self._runner.experiment(
            self.window, (upto, _NONE), [self.sighting], self._known, Trial(after=tuple(after))
        )
        return answers is not None and answers[0].presence == "present"

    async def _fewest(self, tests: tuple[TestRef, ...]) -> tuple[TestRef, ...]:
        if len(tests) > 1:
            middle = len(tests) // 2
            for half in (tests[middle:], tests[:middle]):
                if await self._fails_once(self.window.last, half):
                    return await self._fewest(half)
        return tests

    def _lacks(self, key: _Key, runs: int) -> bool:
        known = self._answers.get(key)
        if known is None or known.mixed or known.presence == "unknown":
            return known is None
        return known.runs < max(runs, _FRESH_RUNS if key in self._doubtful else 1)

    async def _run(self, key: _Key, runs: int) -> None:
        variant, after = key
        others = (each for each in self.company if each is not self and not each.sighting.hung)
        company = [each for each in others if each._lacks(key, runs)]
        group = [self] if self.sighting.hung else [self, *company]
        trace = variant == (self.window.last, _NONE) and key not in self._answers
        # Taking out a group of suspects only steers the search. If a verdict comes to rest on it
        # after all, `insist` repeats it.
        steers = runs == 1 and key not in self._answers and len(variant[1]) > 1
        steers = steers and variant[0] == self.window.last and len(variant[1]) < variant[0] - 1
        repeats = max(self._repeats, runs) if self._repeats > 1 and not steers else 1
        how = Trial(after=after, repeats=repeats, trace=trace, limit_s=self._limit_s)
        began = time.monotonic()
        answers = await self._runner.experiment(
            self.window, variant, [x.sighting for x in group], self._known, how
        )
        clash = Answer(presence="unknown", note="Later work builds on the same lines", runs=0)
        for each, answer in zip(group, answers or [clash] * len(group), strict=True):
            each._absorb(key, answer)
        if self.sighting.hung and answers and answers[0].presence == "absent":
            # It has hung for the whole limit once. Far longer than a pass takes will do now.
            each_s = (time.monotonic() - began) / answers[0].runs
            self._limit_s = self._limit_s or max(_LEAST_LIMIT_S, _HANG_FACTOR * each_s)

    def _absorb(self, key: _Key, answer: Answer) -> None:
        if answer.mixed:
            # Repeats share a folder, and a test that leaves a file there fails its second run
            # without being flaky. Only runs on a folder that was put right can tell.
            self._repeats = 1
            self._doubtful.add(key)
            answer = replace(answer, runs=1, mixed=False)
        if known := self._answers.get(key):
            self._rechecked.add(key)
            mixed = known.mixed or known.presence != answer.presence
            answer = replace(known, runs=known.runs + answer.runs, mixed=mixed)
        self._answers[key] = answer

    def _experiment(self, variant: Variant, after: tuple[TestRef, ...]) -> Experiment:
        upto, removed = variant
        answer = self._answers[variant, after]
        kept = frozenset(range(1, upto + 1)) - removed
        few = len(kept) < len(removed)
        remarks = [
            "both passed and failed" if answer.mixed else "",
            f"after {counted(len(after), 'other test')}" if after else "",
            answer.note[:200],
        ]
        return Experiment(
            snapshot=self.window.snapshot(upto),
            without=() if few else self.window.actions(removed)[:_MAX_NAMED],
            only=self.window.actions(kept)[:_MAX_NAMED] if few else (),
            presence=answer.presence,
            runs=answer.runs,
            note="; ".join(filter(None, remarks)),
        )
