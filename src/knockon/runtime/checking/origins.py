"""Follows a sighting that came with git, or with an undo, back to whoever wrote its cause.

By the clock, a stash's pop is new work and a pull's failure is old. Either may be wrong: the pop
may bring back an old failure or an earlier edit's, and the pull may show up an edit of the session.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from knockon.causation.environment import any_removed
from knockon.causation.evidence import Attributor
from knockon.causation.provenance import LOOK_BACK_SNAPSHOTS
from knockon.causation.window import Span, Window
from knockon.runtime.checking.baseline import LastAbsence
from knockon.runtime.checking.runner import ObserverRunner
from knockon.runtime.state import State
from knockon.schemas.observations import Answer, Sighting
from knockon.schemas.records import Finding
from knockon.threads import in_thread

Origin: TypeAlias = LastAbsence | Finding | None
"""A sighting is new since some snapshot, or a closed finding that is back, or the baseline's."""

_MAX_SESSIONS = 3
_MAX_REPLACED_EDITS = 3
_OWN_TEST = "The test was written in this session, and fails since git brought other work."


class Origins:
    """The second look at the sightings that are fresh in one run, after they have been dated."""

    def __init__(
        self,
        state: State,
        runner: ObserverRunner,
        attributor: Attributor,
        snapshot: int,
        known: Sequence[Sighting],
    ) -> None:
        self._state = state
        self._snapshots = state.snapshots
        self._runner = runner
        self._attributor = attributor
        self._snapshot = snapshot
        self._known = known
        self._found: dict[Sighting, Origin] = {}

    async def trace(
        self, fresh: Sequence[Sighting], dates: Sequence[LastAbsence | None], since: int
    ) -> list[Origin]:
        """`since` is the last snapshot that the observer has looked at to the end."""
        by_floor: dict[int, list[Sighting]] = {}
        for sighting, date in zip(fresh, dates, strict=True):
            if date is None or not date.doubt:
                by_floor.setdefault(date.absent_at if date else since, []).append(sighting)
        for floor, sightings in by_floor.items():
            await self._follow_round_trips(floor, sightings)
            await self._follow_reverts(floor, self._untraced(sightings))
        old = [sighting for sighting, date in zip(fresh, dates, strict=True) if date is None]
        await self._follow_arrivals(since, self._untraced(old))
        return [self._found.get(s, date) for s, date in zip(fresh, dates, strict=True)]

    async def _follow_round_trips(self, floor: int, sightings: list[Sighting]) -> None:
        """Those that `floor` lacked only because some content was away are older than it."""
        window = await self._window(Span(absent_at=floor, seen_at=self._snapshot))
        left = [trip.left for trip in window.trips if trip.left <= floor]
        if left:
            returning = await self._present_at_first(window, sightings)
            self._reopen(returning, closed_since=min(left))
            before = self._before(min(left))
            await self._date(returning, [before, *self._baselines(before - 1)])

    async def _follow_reverts(self, floor: int, sightings: list[Sighting]) -> None:
        """The same where a mend was taken back: they were there before that edit.

        A call that destroys somebody else's mend stays the cause.
        """
        if not sightings:
            return
        provenance = self._attributor.provenance
        reverts = await in_thread(lambda: provenance.reverting(floor, self._snapshot))
        window = await self._window(Span(absent_at=floor, seen_at=self._snapshot, reverts=reverts))
        trips = [trip for trip in window.trips if trip.left <= floor and trip.returned in reverts]
        if not trips:
            return
        edits = sorted({trip.left for trip in trips})
        returning = await self._present_at_first(window, sightings)
        for edit in dict.fromkeys([*reversed(edits[-_MAX_REPLACED_EDITS:]), edits[0]]):
            if not returning:
                return
            before = self._before(edit)
            older = _present(returning, await self._runner.probe(before, returning, self._known))
            returning = [sighting for sighting in returning if sighting not in older]
            mends = [trip for trip in trips if trip.left >= edit]
            trips = [trip for trip in trips if trip.left < edit]
            if any(map(provenance.destroys_others_work, mends)):
                continue
            self._reopen(older, closed_since=edit, reverts=reverts)
            # What is written outside any call may just as well be the old fault, made anew.
            may_be_old = not any(provenance.is_external(trip.returned) for trip in mends)
            await self._date(older, self._baselines(before - 1), reverts, may_be_old=may_be_old)

    async def _follow_arrivals(self, since: int, sightings: list[Sighting]) -> None:
        """What came with git is old only if it is there without the open sessions' edits too."""
        between = self._snapshots.between(since, self._snapshot) if sightings else ()
        arrivals = [each.id for each in between if each.arrival == "git"]
        if not arrivals:
            return
        for sighting in sightings:
            finding = self._closed(sighting)
            if finding and self._was_closed_by_git(finding):
                self._found[sighting] = finding
        await self._date(sightings, self._baselines(arrivals[-1] - 1))

    async def _date(
        self,
        sightings: list[Sighting],
        floors: Sequence[int],
        reverts: tuple[int, ...] = (),
        *,
        may_be_old: bool = True,
    ) -> None:
        """Each is new since the first of `floors` that lacks it, with what git brought put in.

        Otherwise it is old, unless the last of them gave no answer.
        """
        unanswered: set[Sighting] = set()
        for floor in floors:
            exposed = self._snapshots.has_arrival(floor, self._snapshot)
            span = Span(absent_at=floor, seen_at=self._snapshot, exposed=exposed, reverts=reverts)
            wanted = self._untraced(sightings)
            if not wanted:
                return
            window = await self._window(span)
            new = LastAbsence(absent_at=floor, exposed=exposed, reverts=reverts)
            answers = await self._at_first(window, wanted)
            unanswered = {
                s for s, a in zip(wanted, answers, strict=True) if a.presence == "unknown"
            }
            for sighting, answer in zip(wanted, answers, strict=True):
                if answer.missing and exposed and not await self._failed_earlier(sighting, window):
                    self._found[sighting] = replace(new, unprovable=_OWN_TEST)
                elif answer.missing or answer.presence == "absent":
                    self._found[sighting] = new
        if may_be_old:
            old = (sighting for sighting in self._untraced(sightings) if sighting not in unanswered)
            self._found.update(dict.fromkeys(old))

    async def _failed_earlier(self, sighting: Sighting, window: Window) -> bool:
        """Whether it was there before git brought anything."""
        between = self._snapshots.between(window.floor, self._snapshot)
        first = next(each.id for each in between if each.arrival)
        answers = await self._runner.probe(self._before(first), [sighting], self._known)
        return answers[0].presence == "present"

    async def _present_at_first(self, window: Window, sightings: list[Sighting]) -> list[Sighting]:
        if any_removed(window.packages):  # Every tree may fail for want of those.
            return []
        return _present(sightings, await self._at_first(window, sightings))

    async def _at_first(self, window: Window, sightings: list[Sighting]) -> Sequence[Answer]:
        if not window.last:
            return [Answer(presence="present")] * len(sightings)
        return await self._runner.probe(window, sightings, self._known)

    def _reopen(
        self, sightings: list[Sighting], *, closed_since: int, reverts: tuple[int, ...] = ()
    ) -> None:
        for sighting in sightings:
            finding = self._closed(sighting)
            if finding and (finding.closed_at or 0) >= closed_since:
                self._found[sighting] = replace(finding, reverts=(*finding.reverts, *reverts))

    def _closed(self, sighting: Sighting) -> Finding | None:
        subject = self._state.redactor.summary(sighting.subject, 1000)
        finding = self._state.catalog.finding_by_subject(subject)
        if finding is None or finding.closed_at is None:
            return None
        name = self._runner.observer.name
        return finding if (finding.observer, finding.sighting.key) == (name, sighting.key) else None

    def _was_closed_by_git(self, finding: Finding) -> bool:
        """Whether the last change to its files, before it closed, was a checkout's."""
        paths = {finding.sighting.path, *(path for cause in finding.causes for path in cause.chain)}
        for snapshot in self._snapshots.back_to(finding.seen_at, finding.closed_at or 0):
            if any(change.path in paths for change in self._snapshots.changes(snapshot)):
                return snapshot.arrival == "git"
        return False

    def _baselines(self, latest: int) -> list[int]:
        """Where the open sessions began, newest first, as far back as replay may go."""
        earliest = max(self._snapshots.horizon, self._snapshot - LOOK_BACK_SNAPSHOTS)
        began = {max(each.baseline, earliest) for each in self._state.catalog.open_sessions()}
        floors = sorted((floor for floor in began if floor <= latest), reverse=True)
        return list(dict.fromkeys([*floors[: _MAX_SESSIONS - 1], *floors[-1:]]))

    def _before(self, snapshot: int) -> int:
        return self._snapshots.snapshot(snapshot).parent or snapshot

    def _untraced(self, sightings: Sequence[Sighting]) -> list[Sighting]:
        return [sighting for sighting in sightings if sighting not in self._found]

    async def _window(self, span: Span) -> Window:
        return await in_thread(lambda: self._attributor.window(span))


def _present(sightings: Sequence[Sighting], answers: Sequence[Answer]) -> list[Sighting]:
    return [
        sighting
        for sighting, answer in zip(sightings, answers, strict=True)
        if answer.presence == "present" and not answer.mixed
    ]
