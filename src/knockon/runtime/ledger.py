"""Sets one observer's results against its baseline: opens, follows and closes findings."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from knockon.causation.attribution import Attributor
from knockon.observers.identity import gist, pair
from knockon.runtime.dating import New, date
from knockon.runtime.findings import Findings
from knockon.runtime.stage import Stage
from knockon.runtime.state import State
from knockon.runtime.threads import in_thread
from knockon.schemas.events import decode_all, encode_all
from knockon.schemas.records import MAIN, Finding, Standing
from knockon.schemas.sightings import Observation, Sighting, TestKey
from knockon.workspace.blobs import MissingBlobError

_Baseline = tuple[Sighting, ...]
_MAX_UNCHECKED = 1000


class Ledger:
    def __init__(
        self, state: State, findings: Findings, stage: Stage, attributor: Attributor, origin: int
    ) -> None:
        self._state = state
        self._findings = findings
        self._stage = stage
        self._attributor = attributor
        self._name = stage.observer.name
        self.standing = state.catalog.standing(MAIN, self._name) or state.record(
            "observer.added", Standing(observer=self._name, origin=origin)
        )
        self._baseline: _Baseline = ()
        try:
            if self.standing.baseline:
                self._baseline = decode_all(_Baseline, state.blobs.get(self.standing.baseline))
        except MissingBlobError:  # It can be worked out again from the origin.
            self.standing = replace(self.standing, complete_at=None, unchecked=(), baseline="")
        self.inherited: Sequence[Sighting] = self._baseline
        """The baseline's sightings that were still there in the last complete run."""

    def live(self) -> list[Finding]:
        return [f for f in self._findings.live.values() if f.observer == self._name]

    def known_failures(self) -> frozenset[TestKey]:
        known = (*self._baseline, *(finding.sighting for finding in self.live()))
        return frozenset((sighting.path, sighting.gist) for sighting in known)

    def inherit(self, sighting: Sighting) -> None:
        """Put into the baseline what replay has shown to be old."""
        self._store(self.standing, (*self._baseline, replace(sighting, detail="")))
        self.inherited = [*self.inherited, sighting]

    async def settle(self, snapshot: int, observation: Observation, *, early: bool = False) -> None:
        """Take in a result; an `early` one leaves the whole run due.

        The standing moves last, so an interruption only repeats work.
        """
        await self._stage.show(snapshot)
        baseline = list(self._baseline)
        live = self.live()
        seen = observation.sightings
        pairs = pair([*baseline, *(f.sighting for f in live)], seen, self._stage.mirror.tree)
        fresh = _ranked(seen, pairs)
        same_tool = observation.tool == self.standing.tool or not self.standing.tool
        history = self._state.history
        dates = await date(
            fresh, snapshot, self.standing, self._stage, history, same_tool=same_tool
        )
        drafts = [self._draft(s, new, snapshot) for s, new in zip(fresh, dates, strict=True) if new]
        drafts = await self._estimated(drafts, snapshot)
        found = {old: seen[new] for new, old in pairs.items()}
        followed = {f.id: found.get(len(baseline) + n) for n, f in enumerate(live)}
        outdated = await self._outdated([f for f in live if followed[f.id]], snapshot)

        self._findings.reopen(outdated)
        self._follow(followed, snapshot, observation)
        self._findings.add(drafts)
        absorbed = [s for s, new in zip(fresh, dates, strict=True) if new is None]
        self._advance(snapshot, observation, found, absorbed, early=early)

    async def _estimated(self, findings: list[Finding], snapshot: int) -> list[Finding]:
        if not findings:
            return []
        await self._stage.show(snapshot)
        roots = await self._attributor.roots(self._stage.mirror)
        tree = self._stage.mirror.tree
        return await in_thread(lambda: self._attributor.estimate(findings, tree, roots))

    async def _outdated(self, findings: list[Finding], snapshot: int) -> list[Finding]:
        """Those that may have been mended and broken anew between two looks, estimated afresh."""
        judged = [f for f in findings if f.verdict == "confirmed" and f.seen_at < snapshot]
        if not judged:
            return []
        outdated = await in_thread(lambda: self._attributor.outdated(judged, snapshot))
        anew = [
            replace(
                f, seen_at=snapshot, verdict="estimated", replayed=False, experiments=(), note=""
            )
            for f in outdated
        ]
        return await self._estimated(anew, snapshot)

    def _draft(self, sighting: Sighting, new: New, snapshot: int) -> Finding:
        summary = self._state.redactor.summary
        doubt = f"It may be old: the baseline could not be checked for it ({new.doubt})."
        return Finding(
            id="",
            observer=self._name,
            layer=self._stage.observer.layer,
            sighting=self._bounded(sighting),
            absent_at=new.absent_at,
            seen_at=snapshot,
            witnessed=new.witnessed,
            opened=time.time(),
            verdict="unresolved" if new.doubt else "estimated",
            note=summary(doubt, 500) if new.doubt else "",
        )

    def _bounded(self, sighting: Sighting) -> Sighting:
        summary = self._state.redactor.summary
        return replace(
            sighting,
            subject=summary(sighting.subject, 1000),
            message=summary(sighting.message, 500),
            detail=summary(sighting.detail, 4000),
            related=sighting.related[:20],
        )

    def _follow(
        self, followed: dict[str, Sighting | None], snapshot: int, observation: Observation
    ) -> None:
        moved, fixed, removed = [], [], []
        for finding_id, sighting in followed.items():
            finding = self._findings.live[finding_id]
            old = finding.sighting
            if sighting:
                self._findings.last_seen[finding_id] = snapshot
                if _outward(sighting) != _outward(old):
                    sighting = self._bounded(replace(sighting, rank=old.rank))
                    moved.append(replace(finding, sighting=sighting))
            elif not _covers(observation, old):
                if (old.path, old.gist) in observation.passed:
                    self._findings.last_seen.pop(finding_id, None)
                elif (old.path, old.gist) in observation.not_run:  # Skipping it mends nothing.
                    self._findings.last_seen[finding_id] = snapshot
            elif old.rule == "failed" and (old.path, old.gist) not in observation.passed:
                removed.append(finding)
            else:
                fixed.append(finding)
        self._findings.save("finding.moved", moved)
        self._findings.close(fixed, removed, snapshot)

    def _advance(
        self,
        snapshot: int,
        observation: Observation,
        found: dict[int, Sighting],
        absorbed: list[Sighting],
        *,
        early: bool,
    ) -> None:
        before = self.standing
        window = self._state.history.between(before.complete_at or snapshot, snapshot)
        rebased = any(step.arrival for step in window)
        kept, present = [], list(absorbed)
        for position, old in enumerate(self._baseline):
            if now := found.get(position):
                present.append(now)
                # Lines that merely moved leave the stored baseline as it is.
                same = (now.key, now.source) == (old.key, old.source)
                kept.append(old if same else replace(now, detail=""))
            elif not _covers(observation, old) or (
                not rebased and (old.path, old.gist) not in observation.passed
            ):
                kept.append(old)
        baseline = (*kept, *(replace(sighting, detail="") for sighting in absorbed))
        if early:
            self._store(before, baseline)
            return
        standing = replace(
            before,
            snapshot=snapshot,
            status=observation.status,
            note=self._state.redactor.summary(observation.note, 1500),
            tool=observation.tool or before.tool,
            measures=observation.measures,
        )
        if observation.status in ("complete", "skipped"):
            since = dict(before.unchecked)
            paths = sorted(observation.unchecked)[:_MAX_UNCHECKED]
            unchecked = tuple((path, since.get(path, before.complete_at)) for path in paths)
            standing = replace(standing, complete_at=snapshot, unchecked=unchecked)
            self.inherited = present
        self._store(standing, baseline)

    def _store(self, standing: Standing, baseline: _Baseline) -> None:
        if baseline != self._baseline:
            blob = self._state.blobs.put(encode_all(_Baseline, baseline))
            standing = replace(standing, baseline=blob)
        if standing != self.standing:
            self.standing = self._state.record("observer.finished", standing)
        self._baseline = baseline


def _outward(sighting: Sighting) -> tuple[object, ...]:
    return (sighting.key, sighting.line, sighting.source, gist(sighting.message))


def _covers(observation: Observation, sighting: Sighting) -> bool:
    """Whether the run would have seen `sighting`, had it been there."""
    return (
        observation.status in ("complete", "skipped")
        and sighting.path not in observation.unchecked
        and (sighting.path, sighting.gist) not in observation.not_run
    )


def _ranked(seen: Sequence[Sighting], pairs: dict[int, int]) -> list[Sighting]:
    """The unpaired sightings, each ranked after its twins that are already known."""
    counts = Counter(seen[position].key for position in pairs)
    fresh = []
    for position, sighting in enumerate(seen):
        if position not in pairs:
            counts[sighting.key] += 1
            fresh.append(replace(sighting, rank=counts[sighting.key]))
    return fresh
