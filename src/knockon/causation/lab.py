"""Runs the experiments for one finding, remembers them, and watches for flakiness."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from knockon.causation.search import Outcome, Variant
from knockon.causation.window import Window
from knockon.schemas.records import Experiment, Finding
from knockon.schemas.sightings import Answer, Sighting, TestRef, Trial

RUNS = 5
"""How often each deciding experiment is run. A test that fails at random then fools the three of
them about once in ten thousand times, at worst."""
_FRESH_RUNS = 6
_MAX_EXPERIMENTS = 80
_MAX_NAMED = 60


class Bench(Protocol):
    """Where experiments run. It never touches the workspace."""

    @property
    def repeatable(self) -> bool:
        """Whether the same tree always gives the same answer."""

    async def experiment(
        self, window: Window, variant: Variant, wanted: Sequence[Sighting], how: Trial
    ) -> Sequence[Answer] | None:
        """`None` if that tree cannot be built."""

    async def predecessors(self, snapshot: int, sighting: Sighting) -> Sequence[TestRef]: ...


class FlakyError(Exception):
    """One tree gave both answers."""


class Lab:
    """What it has learnt outlasts an interruption. Its probes answer for its `company` too."""

    def __init__(self, finding: Finding, window: Window, bench: Bench) -> None:
        self.sighting = finding.sighting
        self.window = window
        self.company: Sequence[Lab] = ()
        self.after: tuple[TestRef, ...] = ()
        """The tests that have to run first."""
        self._bench = bench
        self._repeats = 1 if bench.repeatable else RUNS
        self._answers: dict[tuple[Variant, tuple[TestRef, ...]], Answer] = {}
        self._used: dict[tuple[Variant, tuple[TestRef, ...]], None] = {}
        if bench.repeatable and not window.packages:
            self._answers[(window.last, frozenset()), ()] = Answer(presence="present")
            if finding.witnessed and window.last:
                self._answers[(0, frozenset()), ()] = Answer(presence="absent")

    async def ask(self, upto: int, removed: frozenset[int] = frozenset()) -> Outcome:
        """Raises `FlakyError`."""
        answer = await self.answer(upto, removed)
        if answer.missing:
            return "missing"
        outcomes: dict[str, Outcome] = {"present": "fails", "absent": "passes"}
        return outcomes.get(answer.presence, "unknown")

    async def answer(self, upto: int, removed: frozenset[int] = frozenset()) -> Answer:
        variant = self.window.simplest(upto, removed)
        key = (variant, self.after)
        if key not in self._answers:
            await self._probe_with_company(variant)
        self._used[key] = None
        if self._answers[key].mixed:
            # A test that leaves a file behind fails its second run, and is not flaky for that.
            self._repeats = 1
            await self._repeat(variant, replace(self._answers[key], runs=1), _FRESH_RUNS)
        return self._answers[key]

    async def insist(self, variants: Sequence[Variant], *, runs: int = RUNS, again: bool) -> None:
        """Bring each experiment up to `runs`; with `again`, run it once more in any case."""
        for variant in () if self._bench.repeatable else dict.fromkeys(variants):
            answer = await self.answer(*variant)
            if answer.presence != "unknown":
                wanted = max(runs, answer.runs + again)
                await self._repeat(self.window.simplest(*variant), answer, wanted)

    async def glance(self, upto: int, after: Sequence[TestRef]) -> bool:
        """Whether it fails once after these tests. This is no evidence, and is not kept."""
        return (
            await self._probe((upto, frozenset()), Trial(after=tuple(after)))
        ).presence == "present"

    def experiments(self) -> tuple[Experiment, ...]:
        keys = list(self._used)[-_MAX_EXPERIMENTS:]
        return tuple(self._experiment(*key) for key in keys)

    async def _repeat(self, variant: Variant, known: Answer, runs: int) -> None:
        count = known.runs
        while count < runs:
            answer = await self._probe(variant, Trial(after=self.after, repeats=self._repeats))
            if answer.mixed:
                self._repeats = 1
            count += 1 if answer.mixed else answer.runs
            if answer.presence != known.presence:
                self._answers[variant, self.after] = replace(known, runs=count, mixed=True)
                raise FlakyError
        self._answers[variant, self.after] = replace(known, runs=count, mixed=False)

    async def _probe(self, variant: Variant, how: Trial) -> Answer:
        answers = await self._bench.experiment(self.window, variant, [self.sighting], how)
        return answers[0] if answers else Answer(presence="unknown")

    async def _probe_with_company(self, variant: Variant) -> None:
        key = (variant, self.after)
        others = [lab for lab in self.company if lab is not self and key not in lab._answers]
        labs = [self] if self.after else [self, *others]
        is_last = variant == (self.window.last, frozenset())
        how = Trial(after=self.after, repeats=self._repeats, trace=is_last)
        answers = await self._bench.experiment(
            self.window, variant, [x.sighting for x in labs], how
        )
        clash = Answer(presence="unknown", note="Later work builds on the same lines", runs=0)
        for lab, answer in zip(labs, answers or [clash] * len(labs), strict=True):
            lab._answers[key] = answer

    def _experiment(self, variant: Variant, after: tuple[TestRef, ...]) -> Experiment:
        upto, removed = variant
        answer = self._answers[variant, after]
        kept = frozenset(range(1, upto + 1)) - removed
        few = len(kept) < len(removed)
        remarks = [
            "both passed and failed" if answer.mixed else "",
            f"after {len(after)} other test{'s' * (len(after) != 1)}" if after else "",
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
