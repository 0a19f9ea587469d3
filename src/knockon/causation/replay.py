"""Reaches a verdict on one finding by experiment."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import islice, takewhile

from knockon.causation.attribution import Attributor
from knockon.causation.estimate import MAX_CONFIDENCE, describe_packages
from knockon.causation.lab import RUNS, Bench, FlakyError, Lab
from knockon.causation.search import FailedBefore, Narrowed, Proof, Timeline, search, try_suspect
from knockon.schemas.records import Action, Cause, Finding, Verdict
from knockon.schemas.sightings import TestRef
from knockon.store.catalog import Catalog

Rank = Callable[[Finding, frozenset[tuple[str, str]] | None], Awaitable[list[Cause]]]
"""Every suspect for a finding, given what its check was seen to run."""

MISSING_MODULE = re.compile(r"No module named|ImportError|ModuleNotFoundError")
_ALTERS_ENVIRONMENT = re.compile(
    r"\b(pip[\dx.]*|uv|poetry|pdm|conda|mamba|micromamba|apt|apt-get|brew|npm|docker|systemctl"
    r"|kill|pkill|site-packages|venv)\b"
)
_LEAST_WEIGHT = 1e-4
_MAX_CAUSES = 5
_MAX_ACTIONS_BACK = 500
_NOTES = {
    "alone": "",
    "together": "It takes all of these actions to make it fail. ",
    "each": "Each of these actions makes it fail by itself. ",
}


class Inquiry:
    def __init__(
        self,
        finding: Finding,
        lab: Lab,
        bench: Bench,
        rank: Rank,
        attributor: Attributor,
        catalog: Catalog,
    ) -> None:
        self._finding = finding
        self._lab = lab
        self._window = lab.window
        self._bench = bench
        self._rank = rank
        self._attributor = attributor
        self._catalog = catalog
        self._ranked = list(finding.causes)

    async def judge(self, convicted: Sequence[str], *, budget_s: float) -> Finding:
        """The finding with its verdict. `convicted` were proved to cause other findings."""
        try:
            async with asyncio.timeout(budget_s):
                judged = await self._investigate(convicted)
        except FlakyError:
            judged = self._verdict("flaky", (), "It both passed and failed on the same tree.")
        except TimeoutError:
            if len(self._lab.company) > 1:  # The time may have gone to the others' tests.
                self._lab.company = ()
                return await self.judge(convicted, budget_s=budget_s)
            note = (
                f"Replay used up its {budget_s:g} s, so these are only suspects. "
                "Raise budget_s under [replay] in knockon.toml."
            )
            judged = self._verdict("unresolved", self._ranked, note)
        if judged.verdict == self._finding.verdict == "unresolved":
            judged = self._finding  # It may be older than every suspect, so none is named.
        return replace(judged, replayed=True, experiments=self._lab.experiments())

    async def _investigate(self, convicted: Sequence[str]) -> Finding:
        lab, window = self._lab, self._window
        if not window.packages and (proof := await self._try_convicted(convicted)):
            return await self._confirm(proof)
        if lab.sighting.hung:
            await lab.ask(0)  # A pass shows how long is too long.
        now = await lab.answer(window.last)
        if now.presence == "absent" and not await self._find_earlier_tests():
            return self._verdict("flaky", (), "It failed once, and passed when run again.")
        if now.presence == "unknown":
            note = f"It could not be run again by itself ({now.note}), so these are only suspects."
            return self._verdict("unresolved", self._ranked, note)
        reached = (await lab.answer(window.last)).reached
        self._ranked = await self._rank(self._finding, reached)
        environment_first = window.packages or not window.last
        if environment_first and await lab.ask(0) == "fails":
            return await self._failed_before()
        result = await search(self._timeline(), lab.ask)
        if isinstance(result, FailedBefore) and await self._needs_earlier_tests():
            if await lab.ask(window.last) == "passes":
                return self._verdict("flaky", (), "It fails only outside the suite's own order.")
            result = await search(self._timeline(), lab.ask)
        match result:
            case Proof():
                return await self._confirm(result)
            case Narrowed(suspects):
                await lab.insist([(window.last, frozenset())], again=True)
                note = "Replay narrowed it to these suspects, and could not tell them apart."
                return self._verdict("unresolved", self._causes(suspects), note)
            case FailedBefore():
                return await self._failed_before()

    async def _try_convicted(self, convicted: Sequence[str]) -> Proof | None:
        steps = self._window.steps
        suspects = [n for action in convicted for n in steps if steps[n].actions == (action,)]
        for step in suspects[:2]:
            if proof := await try_suspect(self._timeline(), self._lab.ask, step):
                self._ranked = await self._rank(self._finding, None)
                return proof
        return None

    def _timeline(self) -> Timeline:
        confidence = {cause.action: cause.confidence for cause in self._ranked}
        weights = {
            n: _LEAST_WEIGHT
            + (0 if step.arrived else sum(confidence.get(a, 0) for a in step.actions))
            for n, step in self._window.steps.items()
        }
        return self._attributor.timeline(self._window, weights)

    async def _confirm(self, proof: Proof) -> Finding:
        lab, window = self._lab, self._window
        await lab.insist(proof.decisive, again=proof.searched)
        steps = [window.steps[n] for n in proof.culprits]
        own = [n for n in proof.culprits if not window.steps[n].arrived]
        if steps[0].arrived and (proof.kind == "alone" or not own):
            return self._verdict("preexisting", (), "It came with content that moved the baseline.")
        note = _NOTES[proof.kind]
        if len(lab.after) > _MAX_CAUSES:
            note += "It depends on the tests that run before it. "
        elif lab.after:
            note += f"It fails only after {', '.join(test.subject for test in lab.after)}. "
        if not proof.both_ways:
            note += "It began to fail with this action; later work cannot be run without it. "
        causes = self._causes(own)
        if shared := [step.actions for step in steps if len(step.actions) > 1]:
            note += (
                f"Replay proved which change it was, but {' and '.join(shared[0])} overlapped, "
                "and either may have made it."
            )
            share = round(MAX_CONFIDENCE / len(causes), 4)
            return self._verdict("estimated", [replace(c, confidence=share) for c in causes], note)
        confidence = 0.99 if proof.both_ways else 0.95
        judged = self._verdict(
            "confirmed", [replace(c, confidence=confidence) for c in causes], note
        )
        several = len(self._finding.causes) > 1
        return replace(
            judged,
            guess=self._finding.causes[0] if several else None,
            in_progress=self._attributor.wrote_test(lab.sighting, window.steps[own[0]].snapshots),
        )

    async def _failed_before(self) -> Finding:
        """It fails today on a tree that came before all the suspects."""
        finding, window = self._finding, self._window
        lost_module = MISSING_MODULE.search(finding.sighting.message) and any(
            package.startswith("-") for package in window.packages
        )
        runs = RUNS if window.packages or not finding.witnessed else 3 * RUNS
        await self._lab.insist([(0, frozenset())], runs=runs, again=not window.packages)
        if not (finding.witnessed or lost_module):
            return self._verdict("preexisting", (), "It fails on the baseline too.")
        note = "The last good tree now fails too, so the cause lies outside the project's files."
        return self._verdict("environment", self._meddlers(), note)

    def _meddlers(self) -> list[Cause]:
        """The actions that could have changed the environment, likeliest first."""
        finding = self._finding
        recent = takewhile(
            lambda action: action.after is None or action.after >= finding.absent_at,
            islice(self._catalog.actions(newest_first=True), _MAX_ACTIONS_BACK),
        )
        actions = [a for a in recent if a.paths is None and a.started <= finding.opened]
        named = set(re.findall(r"\w+", finding.sighting.message.lower()))

        def removed_it(action: Action) -> bool:
            return any(p[1:].partition("-")[0].lower() in named for p in action.packages)

        def installed(action: Action) -> bool:
            return bool(action.packages) and action.after != finding.absent_at

        for confidence, could in (
            (0.9, lambda action: installed(action) and removed_it(action)),
            (0.7, installed),
            (0.4, lambda action: not action.packages and _ALTERS_ENVIRONMENT.search(action.input)),
            (0.2, lambda action: not action.packages and not action.changed),
        ):
            if found := list(filter(could, actions))[:_MAX_CAUSES]:
                return [
                    Cause(
                        action=action.id,
                        confidence=round(confidence / len(found), 4),
                        mechanism=describe_packages(action.packages)
                        if action.packages
                        else "may have changed something outside the workspace",
                    )
                    for action in found
                ]
        return []

    async def _find_earlier_tests(self) -> bool:
        """For a test that passes by itself: whether it fails after others, and after which."""
        lab, last = self._lab, self._window.last
        earlier = await self._bench.predecessors(self._finding.seen_at, lab.sighting)
        neighbours = [test for test in earlier if test.path == lab.sighting.path]
        for tests in dict.fromkeys(filter(None, (tuple(neighbours), tuple(earlier)))):
            if await lab.glance(last, tests):
                lab.after = await self._fewest(tests)
                if await lab.ask(last) != "fails":
                    raise FlakyError
                return True
        return False

    async def _fewest(self, tests: tuple[TestRef, ...]) -> tuple[TestRef, ...]:
        while len(tests) > 1:
            middle = len(tests) // 2
            for half in (tests[middle:], tests[:middle]):
                if await self._lab.glance(self._window.last, half):
                    tests = half
                    break
            else:
                break
        return tests

    async def _needs_earlier_tests(self) -> bool:
        """For a test that fails by itself on the last good tree: whether it passes after others."""
        lab = self._lab
        if lab.after or MISSING_MODULE.search(lab.sighting.message):
            return False
        earlier = await self._bench.predecessors(self._finding.seen_at, lab.sighting)
        if not earlier or await lab.glance(0, earlier):
            return False
        lab.after = tuple(earlier)
        return True

    def _causes(self, steps: Sequence[int]) -> list[Cause]:
        order = {cause.action: position for position, cause in enumerate(self._ranked)}
        actions = [
            action
            for step in steps
            for action in sorted(self._window.steps[step].actions, key=lambda a: order.get(a, 0))
        ]
        return [self._ranked[order[action]] for action in dict.fromkeys(actions) if action in order]

    def _verdict(self, verdict: Verdict, causes: Sequence[Cause], note: str) -> Finding:
        kept = tuple(causes[:_MAX_CAUSES])
        return replace(self._finding, verdict=verdict, causes=kept, note=note.strip())
