"""Sets one observer's results against its baseline: opens, follows and closes findings."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from knockon.causation.evidence import Attributor
from knockon.observers.identity import pair
from knockon.observers.protocol import ChangedTest
from knockon.observers.symptoms import told_apart
from knockon.runtime.checking.baseline import Baseline, LastAbsence, covers, date_sightings
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.mending import Mending
from knockon.runtime.checking.old_failures import unseen_failures
from knockon.runtime.checking.origins import Origins
from knockon.runtime.checking.runner import ObserverRunner
from knockon.runtime.checking.vanished_tests import VanishedTests
from knockon.runtime.checking.withheld import WithheldChecks
from knockon.runtime.state import State
from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.observations import MAX_RELATED, VANISHED, Observation, Sighting, TestKey, gist
from knockon.schemas.records import MAIN, Finding, ObserverState
from knockon.schemas.settings.observers import CheckSettings
from knockon.threads import in_thread
from knockon.workspace.blobs.blobs import MissingBlobError

_TESTS_GONE = (
    "The project had tests, and has none now. Bring them back, or if that is intended, set "
    'skip = ["{}"] under [observers].'
)
_MAX_UNCHECKED = 1000
_MAX_FIGURES = 50


class Ledger:
    """One observer's baseline and progress. `settle` takes in each of its results."""

    def __init__(
        self,
        state: State,
        findings: Findings,
        runner: ObserverRunner,
        attributor: Attributor,
        origin: int,
        reviewed: Callable[[], Sequence[ChangedTest]],
    ) -> None:
        """`reviewed` gives the edits to tests that are for review, and so no finding."""
        self._state = state
        self._findings = findings
        self._runner = runner
        self._attributor = attributor
        self._vanished = VanishedTests(state, findings, runner, reviewed)
        self._name = runner.observer.name
        self.stored = state.catalog.observer_state(MAIN, self._name) or state.record(
            "observer.added", ObserverState(observer=self._name, origin=origin)
        )
        """How far the observer has got, as the log has it."""
        self._baseline = Baseline()
        try:
            if self.stored.baseline:
                self._baseline = decode_all(Baseline, state.blobs.get(self.stored.baseline))
        except MissingBlobError:  # It can be worked out again from the origin.
            self.stored = replace(self.stored, complete_at=None, unchecked=(), baseline="")
        self.inherited: Sequence[Sighting] = self._baseline.present
        """The baseline's sightings as the last complete run saw them."""
        self._withheld: frozenset[TestKey] = frozenset()
        """The checks that have failed for want of something that confinement withholds."""

    def known(self) -> list[Sighting]:
        """What the observer last saw in the workspace."""
        return [*self.inherited, *(finding.sighting for finding in self.live())]

    def live(self) -> list[Finding]:
        return [f for f in self._findings.live.values() if f.observer == self._name]

    def known_failures(self) -> frozenset[TestKey]:
        known = (*self._baseline.all, *(finding.sighting for finding in self.live()))
        return self._withheld.union((sighting.path, sighting.gist) for sighting in known)

    def inherit(self, sighting: Sighting) -> None:
        """Put into the baseline what replay has shown to be old."""
        self._store(self.stored, self._baseline.plus([sighting]))
        if sighting.rule != VANISHED:
            self.inherited = [*self.inherited, sighting]

    async def settle(self, snapshot: int, observation: Observation, *, early: bool = False) -> None:
        """Take in a result; an `early` one leaves the whole run due.

        `stored` moves last, so an interruption only repeats work.
        """
        runner, snapshots, stored = self._runner, self._state.snapshots, self.stored
        await runner.show(snapshot)
        since = stored.complete_at or stored.origin
        rebased = await in_thread(lambda: snapshots.has_arrival(since, snapshot))
        if observation.status == "skipped" and stored.had_tests and not rebased:
            observation = Observation(status="unknown", note=_TESTS_GONE.format(self._name))
        withheld = await WithheldChecks.of(observation, runner)
        observation = withheld.set_aside(observation)
        self._withheld = withheld.certain() | (self._withheld if early else frozenset())
        baseline = self._baseline
        if baseline.away and (rebased or self._session_began_since(since)):
            baseline = replace(baseline, away=())
        if not early:
            roster = baseline.roster
            if roster and self._session_began_since(since):
                roster = roster.for_new_session()
            roster, observation = await self._vanished.account_for(
                roster,
                observation,
                (since, snapshot),
                failing=self.known_failures(),
                withheld=self._withheld,
            )
            baseline = replace(baseline, roster=roster)
        unseen = await unseen_failures(observation, snapshot, stored, runner, snapshots)
        baseline = baseline.plus(unseen)
        observation = told_apart(observation, baseline.all)
        live, old, seen = self.live(), baseline.all, observation.sightings
        added = (
            {c.path for c in snapshots.delta(since, snapshot) if c.before is None} if seen else ()
        )
        pairs = pair([*old, *(f.sighting for f in live)], seen, runner.mirror.tree, added)
        found = {position: seen[new] for new, position in pairs.items()}
        is_command = isinstance(runner.settings, CheckSettings)
        mending = Mending(observation, runner.mirror, is_command=is_command)
        baseline = baseline.after(observation, found, mending)
        if rebased:  # What another branch had is no excuse for writing the same here.
            baseline = replace(baseline, away=())
        followed = {f.id: found.get(len(old) + n) for n, f in enumerate(live)}

        fresh = _ranked(seen, pairs)
        same_tool = observation.tool == stored.tool or not stored.tool
        dates = await date_sightings(
            fresh,
            snapshot,
            stored,
            runner,
            snapshots,
            known=self.known(),
            same_tool=same_tool,
            absent_at=observation.absent_at,
        )
        origins = await Origins(
            self._state, runner, self._attributor, snapshot, self.known()
        ).trace(fresh, dates, since)
        traced = list(zip(fresh, origins, strict=True))
        drafts = [
            self._draft(s, new, snapshot) for s, new in traced if isinstance(new, LastAbsence)
        ]
        drafts = await self._estimated(drafts, snapshot)
        absorbed = [sighting for sighting, origin in traced if origin is None]
        returned = [origin for origin in origins if isinstance(origin, Finding)]
        outdated = await self._outdated(live, followed, snapshot)

        self._findings.judge_again(outdated, snapshot)
        self._follow(followed, snapshot, observation)
        self._findings.bring_back(returned, snapshot)
        self._findings.add(drafts)
        inherited = [*(found[n] for n in range(len(old)) if n in found), *absorbed]
        inherited = [sighting for sighting in inherited if sighting.rule != VANISHED]
        unchecked = withheld.unchecked(inherited)
        if not early:
            is_baseline = rebased or stored.complete_at is None
            observation = withheld.with_remedy(observation, unchecked, self._state.redactor)
            stored = self._advanced(snapshot, observation, is_baseline=is_baseline)
            stored = replace(stored, withheld=len(unchecked))
        self._store(stored, baseline.plus(absorbed))
        if stored.complete_at == snapshot and not early:
            limits = {**runner.traits.declines, **runner.settings.decline}
            self._findings.signals.weigh(self._name, runner.observer.layer, limits)
            self.inherited = [sighting for sighting in inherited if sighting not in unchecked]

    def _session_began_since(self, snapshot: int) -> bool:
        newest = next(self._state.catalog.sessions(newest_first=True), None)
        return newest is not None and newest.baseline >= snapshot

    async def _estimated(self, findings: list[Finding], snapshot: int) -> list[Finding]:
        if not findings:
            return []
        await self._runner.show(snapshot)
        roots = await self._attributor.roots(self._runner.mirror)
        tree = self._runner.mirror.tree
        reaches = [await self._runner.reach(finding.sighting) for finding in findings]
        return await in_thread(lambda: self._attributor.estimate(findings, reaches, tree, roots))

    async def _outdated(
        self, live: list[Finding], followed: dict[str, Sighting | None], snapshot: int
    ) -> list[str]:
        """The ids of those that are still there, but perhaps for another reason by now."""
        earlier = (f for f in live if f.replayed and not f.advice and f.seen_at < snapshot)
        judged = {f: s for f in earlier if (s := followed[f.id])}
        runs_code = not self._runner.repeatable
        changed = [
            finding
            for finding, now in judged.items()
            if runs_code
            and (
                finding.verdict in ("flaky", "environment")
                or _reason(self._bounded(now)) != _reason(finding.sighting)
            )
        ]
        if confirmed := [finding for finding in judged if finding.verdict == "confirmed"]:
            changed += await in_thread(
                lambda: self._attributor.outdated(confirmed, snapshot, tests=runs_code)
            )
        return list(dict.fromkeys(finding.id for finding in changed))

    def _draft(self, sighting: Sighting, new: LastAbsence, snapshot: int) -> Finding:
        summary = self._state.redactor.summary
        doubt = f"It may be old: the baseline could not be checked for it ({new.doubt})."
        return Finding(
            id="",
            observer=self._name,
            layer=self._runner.observer.layer,
            sighting=self._bounded(sighting),
            absent_at=new.absent_at,
            seen_at=snapshot,
            witnessed=new.witnessed,
            exposed=new.exposed,
            reverts=new.reverts,
            replayed=bool(new.unprovable),
            opened=time.time(),
            advice=self._runner.is_advice(sighting),
            verdict="unresolved" if new.doubt or new.unprovable else "estimated",
            note=summary(doubt, 500) if new.doubt else new.unprovable,
        )

    def _bounded(self, sighting: Sighting) -> Sighting:
        summary = self._state.redactor.summary
        return replace(
            sighting,
            subject=summary(sighting.subject, 1000),
            message=summary(sighting.message, 500),
            detail=summary(sighting.detail, 4000),
            related=sighting.related[:MAX_RELATED],
        )

    def _follow(
        self, followed: dict[str, Sighting | None], snapshot: int, observation: Observation
    ) -> None:
        moved, fixed, removed = [], [], []
        ran = observation.passed.union((each.path, each.gist) for each in observation.sightings)
        for finding_id, sighting in followed.items():
            finding = self._findings.live[finding_id]
            old = finding.sighting
            if sighting:
                self._findings.note_seen(finding_id, snapshot)
                advice = self._runner.is_advice(sighting)
                if (_visible_parts(sighting), advice) != (_visible_parts(old), finding.advice):
                    sighting = self._bounded(replace(sighting, rank=old.rank))
                    moved.append(replace(finding, sighting=sighting, advice=advice))
            elif not covers(observation, old):
                if (old.path, old.gist) in observation.passed:
                    self._findings.note_seen(finding_id, None)
                elif (old.path, old.gist) in observation.not_run:  # Skipping it mends nothing.
                    self._findings.note_seen(finding_id, snapshot)
            elif old.rule == "failed" and (old.path, old.gist) not in ran:
                removed.append(finding)
            else:
                fixed.append(finding)
        self._findings.save("finding.moved", moved)
        self._findings.close(fixed, removed, snapshot)

    def _advanced(
        self, snapshot: int, observation: Observation, *, is_baseline: bool
    ) -> ObserverState:
        before = self.stored
        stored = replace(
            before,
            snapshot=snapshot,
            status=observation.status,
            note=self._state.redactor.summary(observation.note, 1500),
            reason=observation.reason,
            tool=observation.tool or before.tool,
            measures=observation.measures[:_MAX_FIGURES],
            projections=observation.projections[:_MAX_FIGURES],
        )
        if observation.status not in ("complete", "skipped"):
            return stored
        since = dict(before.unchecked)
        paths = sorted(observation.unchecked)[:_MAX_UNCHECKED]
        return replace(
            stored,
            complete_at=snapshot,
            unchecked=tuple((path, since.get(path, before.complete_at)) for path in paths),
            had_tests=bool(observation.passed) if is_baseline else before.had_tests,
        )

    def _store(self, stored: ObserverState, baseline: Baseline) -> None:
        if baseline != self._baseline:
            blob = self._state.blobs.put(encode_all(Baseline, baseline))
            stored = replace(stored, baseline=blob)
        if stored != self.stored:
            self.stored = self._state.record("observer.finished", stored)
        self._baseline = baseline


def _reason(sighting: Sighting) -> object:
    """The message of a command's failure quotes a line, in which much may vary."""
    return (sighting.symptoms, sighting.excused) if sighting.symptoms else gist(sighting.message)


def _visible_parts(sighting: Sighting) -> tuple[object, ...]:
    weight = (sighting.severity, sighting.hides, sighting.tests)
    return (sighting.key, sighting.line, sighting.source, _reason(sighting), *weight)


def _ranked(seen: Sequence[Sighting], pairs: dict[int, int]) -> list[Sighting]:
    """The unpaired sightings, each ranked after its twins that are already known."""
    counts = Counter(seen[position].key for position in pairs)
    fresh = []
    for position, sighting in enumerate(seen):
        if position not in pairs:
            counts[sighting.key] += 1
            fresh.append(replace(sighting, rank=counts[sighting.key]))
    return fresh
