"""Accounts for the tests that ran at the baseline, whichever observer runs them."""

from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from dataclasses import replace

from knockon.conditions import Condition
from knockon.observers.protocol import ChangedTest
from knockon.observers.symptoms import failure_in
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.roster import MissingTest, Roster
from knockon.runtime.checking.runner import ObserverRunner
from knockon.runtime.checking.successors import Edits, leaf_of
from knockon.runtime.state import State
from knockon.schemas.observations import MAX_RELATED, SETUP, VANISHED, Observation, TestKey
from knockon.schemas.records import MAIN, Finding, ObserverState, is_silencing
from knockon.threads import in_thread

_INTEGRITY = "integrity"
_INTEGRITY_WAIT_S = 30


class VanishedTests:
    """Sets each whole run against the roster, and adds a sighting for the tests that it lost.

    From there on they are dated, proved and closed like any other. What the `integrity` observer
    reports of the same tests is not said again.
    """

    def __init__(
        self,
        state: State,
        findings: Findings,
        runner: ObserverRunner,
        reviewed: Callable[[], Sequence[ChangedTest]],
    ) -> None:
        self._reviewed = reviewed
        self._state = state
        self._findings = findings
        self._runner = runner
        self._has_integrity = state.config.observers.enabled(_INTEGRITY)
        self._progress = Condition()
        state.log.subscribe(ObserverState, lambda *_: self._progress.notify())

    async def account_for(
        self,
        roster: Roster | None,
        observation: Observation,
        span: tuple[int, int],
        *,
        failing: Set[TestKey],
        withheld: Set[TestKey],
    ) -> tuple[Roster | None, Observation]:
        """`span` runs from the last whole run, or else the origin, to this run's snapshot."""
        is_whole = observation.finished or observation.status in ("complete", "skipped")
        if roster is None and failure_in(observation) and not self._has_completed():
            # A command that fails as a whole counts no tests, but may have before the work.
            first = await self._first_roster(observation, *span)
            return first if first.owed else None, observation
        has_tests = roster or observation.passed or observation.finished
        if not (is_whole and has_tests):
            return roster, observation
        before = roster or await self._first_roster(observation, *span)
        own = [f for f in self._findings.live.values() if f.observer == self._runner.observer.name]
        before = before.without(before.behind(f.sighting for f in own if f.state == "accepted"))
        unjudged = before.unjudged(observation)
        withheld_files = {path for path, _ in withheld if path in observation.unchecked}
        unjudged.update(
            withheld,
            ((path, gist) for path in withheld_files for gist in before.owed.get(path, ())),
        )
        edits = await self._edits(*span)
        after = await in_thread(
            lambda: before.after(observation, edits, unjudged=unjudged, failing=failing)
        )
        if self._has_integrity and after.missing:
            await self._progress.until(lambda: self._integrity_at() >= span[1], _INTEGRITY_WAIT_S)
        after, untold = self._untold(before, after, span[1])
        due = [test for test in untold if test.key not in unjudged]
        sightings = await in_thread(lambda: after.sightings(due, observation, _hidden_by(own)))
        # What a test would do is not known while it cannot be set up, or its class does not load.
        blocked = {(s.path, s.gist) for s in observation.sightings if s.part == SETUP}
        blocked.update(unjudged - observation.passed)
        return after, replace(
            observation,
            sightings=(*observation.sightings, *self._runner.titles.redacted(sightings)),
            not_run=observation.not_run | blocked,
        )

    def _has_completed(self) -> bool:
        stored = self._state.catalog.observer_state(MAIN, self._runner.observer.name)
        return stored is not None and stored.complete_at is not None

    def _integrity_at(self) -> int:
        """The last snapshot for which that observer's findings are in."""
        stored = self._state.catalog.observer_state(MAIN, _INTEGRITY)
        return (stored.snapshot or 0) if stored else 0

    async def _first_roster(self, observation: Observation, since: int, snapshot: int) -> Roster:
        """The work may have begun before the tests had run once, and then they run there now."""
        if self._state.snapshots.horizon <= since < snapshot:
            earlier = await self._runner.recall(since, snapshot, observation.passed)
            if earlier.status != "unknown" and not failure_in(earlier):
                observation = earlier
        return await in_thread(lambda: Roster.of(observation))

    async def _edits(self, since: int, snapshot: int) -> Edits:
        snapshots, tree = self._state.snapshots, self._runner.mirror.tree

        def gather() -> Edits:
            own_paths = None
            if snapshots.has_arrival(since, snapshot):
                worked = [each for each in snapshots.between(since, snapshot) if not each.arrival]
                own_paths = {change.path for change in snapshots.changes_in(worked)}
            changes, read = snapshots.delta(since, snapshot), self._state.blobs.find
            return Edits(
                changes, tree, read, own_paths=own_paths, has_integrity=self._has_integrity
            )

        return await in_thread(gather)

    def _untold(
        self, before: Roster, after: Roster, snapshot: int
    ) -> tuple[Roster, list[MissingTest]]:
        """The missing tests that `integrity` has not reported, and the roster less those let go."""
        findings = self._findings
        lately = (
            f
            for f in findings.recently_closed
            if f.accepted or f.seen_at <= snapshot < (f.closed_at or 0)
        )
        silencings: dict[str, list[Finding]] = defaultdict(list)
        for finding in (*findings.live.values(), *lately):
            if is_silencing(finding) and not finding.advice:
                for path in {"", finding.sighting.path, *finding.sighting.related}:
                    silencings[path].append(finding)
        # One that lists as many files as it may could be about any other too.
        broad = [f for f in silencings[""] if len(f.sighting.related) >= MAX_RELATED]
        was_missing = {each.key for each in before.missing}
        reviewed = [test for each in self._reviewed() for test in each.tests]
        untold, accepted = [], []
        for test in after.missing:
            leaf = leaf_of(after.name(test))
            if any(path == test.path and name.endswith(leaf) for path, name in reviewed):
                accepted.append(test)
                continue
            about = [
                f for f in (*silencings[test.path], *broad) if _is_about(f, test, after.name(test))
            ]
            if any(f.accepted and (f.sighting.symbol or test.key in was_missing) for f in about):
                accepted.append(test)
            elif all(f.accepted for f in about) and not test.left_to_integrity:
                untold.append(test)
        return after.without(accepted), untold


def _is_about(finding: Finding, test: MissingTest, name: str) -> bool:
    """For a finding of `integrity` that involves the test's file, or any if that is not known."""
    sighting = finding.sighting
    if sighting.rule == "narrowed":
        return bool(test.path)
    if sighting.rule not in ("deleted", "skipped", "xfail", "cases", "mocked"):
        return False
    if not sighting.symbol:  # It stands for many tests, which its detail lists.
        return bool(test.path) or any(
            name.endswith(leaf_of(n)) for n in sighting.detail.split("\n")
        )
    # Each runner has its own way to join a test's title to those of its groups.
    return name.endswith(leaf_of(sighting.subject)) or bool(test.path and test.removed)


def _hidden_by(own: Sequence[Finding]) -> dict[TestKey, list[str]]:
    """The open failures of each test, and those that each earlier loss is known to hide."""
    hidden: dict[TestKey, list[str]] = defaultdict(list)
    for finding in own:
        sighting = finding.sighting
        if sighting.rule == VANISHED:
            hidden[sighting.path, sighting.gist] += sighting.hides
        elif sighting.rule == "failed" and finding.state == "open":
            hidden[sighting.path, sighting.gist].append(finding.id)
    return hidden
