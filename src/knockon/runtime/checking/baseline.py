"""The problems for which no session answers, and whether a fresh sighting is one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from knockon.causation.environment import any_removed
from knockon.runtime.checking.mending import Mending
from knockon.runtime.checking.roster import Roster
from knockon.runtime.checking.runner import ObserverRunner
from knockon.schemas.observations import VANISHED, Answer, Observation, Sighting, fingerprint
from knockon.schemas.records import ObserverState, Snapshot
from knockon.text import as_text
from knockon.workspace.blobs.blobs import MissingBlobError
from knockon.workspace.snapshots import Snapshots


@dataclass(frozen=True, slots=True, kw_only=True)
class Baseline:
    """One observer's old sightings. Immutable."""

    present: tuple[Sighting, ...] = ()
    away: tuple[Sighting, ...] = ()
    """Gone for now. Code is often commented out, stashed or deleted and then put back."""
    roster: Roster | None = None
    """The tests that ran, for an observer that has reported any."""

    @property
    def all(self) -> tuple[Sighting, ...]:
        return (*self.present, *self.away)

    def plus(self, sightings: Sequence[Sighting]) -> "Baseline":
        """Tests that vanished by nobody's doing are no problem, and simply leave the roster."""
        added = (replace(each, detail="") for each in sightings if each.rule != VANISHED)
        roster = self.roster and self.roster.without(self.roster.behind(sightings))
        return replace(self, present=(*self.present, *added), roster=roster)

    def after(
        self, observation: Observation, found: Mapping[int, Sighting], mending: Mending
    ) -> "Baseline":
        """`found` maps positions in `all` to how they look in `observation`."""
        present: list[Sighting] = []
        away: list[Sighting] = []
        for position, old in enumerate(self.all):
            if now := found.get(position):
                # Lines that merely moved leave the stored baseline as it is.
                same = (now.key, now.source, now.symptoms) == (old.key, old.source, old.symptoms)
                present.append(old if same else replace(now, detail=""))
            elif not covers(observation, old):
                (present if position < len(self.present) else away).append(old)
            elif not mending.is_mended(old):
                away.append(old)
        return replace(self, present=tuple(present), away=tuple(away))


def covers(observation: Observation, sighting: Sighting) -> bool:
    """Whether the run would have seen `sighting`, had it been there."""
    return (
        observation.status in ("complete", "skipped")
        and sighting.path not in observation.unchecked
        and (sighting.path, sighting.gist) not in observation.not_run
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class LastAbsence:
    """For a sighting that is not in the baseline, the last snapshot that did not have it."""

    absent_at: int
    witnessed: bool = False
    doubt: str = ""
    """Why the baseline could not be checked for it."""
    unprovable: str = ""
    """Why no action can be named for it."""
    exposed: bool = False
    reverts: tuple[int, ...] = ()


async def date_sightings(
    fresh: Sequence[Sighting],
    snapshot: int,
    stored: ObserverState,
    runner: ObserverRunner,
    snapshots: Snapshots,
    *,
    known: Sequence[Sighting],
    same_tool: bool,
    absent_at: Mapping[str, int],
) -> list[LastAbsence | None]:
    """For each sighting that was not there before, how new it is; `None` for the baseline's.

    Only what earlier runs leave open is probed: the origin, and both sides of each arrival.
    """
    unchecked = {**dict(stored.unchecked), **absent_at}
    groups: dict[int | None, list[int]] = {}
    for position, sighting in enumerate(fresh):
        groups.setdefault(unchecked.get(sighting.path, stored.complete_at), []).append(position)
    dates: list[LastAbsence | None] = [None] * len(fresh)
    for checked_at, positions in groups.items():
        floor = checked_at or stored.origin
        trusted = checked_at is not None and same_tool
        dating = _Dating(runner, known, snapshot, floor, trusted)
        found = await dating.run([fresh[p] for p in positions], snapshots.between(floor, snapshot))
        for position, new in zip(positions, found, strict=True):
            dates[position] = new
    return dates


@dataclass(frozen=True, slots=True)
class _Dating:
    """One search back from `snapshot` to `floor`. If `trusted`, the floor had none of them."""

    runner: ObserverRunner
    known: Sequence[Sighting]
    snapshot: int
    floor: int
    trusted: bool

    async def run(self, fresh: list[Sighting], window: list[Snapshot]) -> list[LastAbsence | None]:
        dates: dict[int, LastAbsence | None] = {}

        async def ask(snapshot: int) -> dict[int, Answer]:
            undated = [position for position in range(len(fresh)) if position not in dates]
            answers = await self._answers(snapshot, [fresh[position] for position in undated])
            return dict(zip(undated, answers, strict=True))

        for arrival in reversed([snapshot for snapshot in window if snapshot.arrival]):
            after = await ask(arrival.id)
            dates |= {
                p: LastAbsence(absent_at=arrival.id) for p, a in after.items() if _is_absent(a)
            }
            parent = arrival.parent or self.floor
            for position, before in (await ask(parent)).items():
                if after[position].presence == "present" and _is_absent(before):
                    dates[position] = None
                elif after[position].presence == "present" and before.presence == "unknown":
                    doubtful = await self._doubtful(fresh[position], before, parent)
                    # A line that git brought is not the session's, and an older one may be.
                    if doubtful:
                        dates[position] = doubtful if doubtful.doubt else None
        packages_moved = any_removed(p for s in window if not s.arrival for p in s.packages)
        for position, answer in (await ask(self.floor)).items():
            if (
                _is_absent(answer)
                or answer.mixed
                or (packages_moved and answer.presence == "present")
            ):
                dates[position] = LastAbsence(absent_at=self.floor, witnessed=self.trusted)
            elif answer.presence == "present":
                dates[position] = None
            else:
                dates[position] = await self._doubtful(fresh[position], answer, self.floor)
        return [dates[position] for position in range(len(fresh))]

    async def _answers(self, snapshot: int, wanted: list[Sighting]) -> Sequence[Answer]:
        if snapshot == self.floor and self.trusted:
            return [Answer(presence="absent")] * len(wanted)
        if snapshot == self.snapshot or not wanted:
            return [Answer(presence="present")] * len(wanted)
        return await self.runner.probe(snapshot, wanted, self.known)

    async def _doubtful(
        self, sighting: Sighting, answer: Answer, snapshot: int
    ) -> LastAbsence | None:
        """With no answer from `snapshot`, a sighting is newer only on a line written since."""
        if not sighting.source:
            doubt = answer.note or "the check gave no answer"
            return LastAbsence(absent_at=self.floor, doubt=doubt)
        await self.runner.show(snapshot)
        mirror = self.runner.mirror
        entry = mirror.tree.get(sighting.path)
        try:
            content = mirror.read(sighting.path) if entry and entry.kind == "file" else b""
        except MissingBlobError as error:
            return LastAbsence(absent_at=self.floor, doubt=answer.note or str(error))
        lines = as_text(content).splitlines()
        if any(fingerprint(line.strip()) == sighting.source for line in lines):
            return None
        return LastAbsence(absent_at=self.floor)


def _is_absent(answer: Answer) -> bool:
    return answer.presence == "absent" or answer.missing
