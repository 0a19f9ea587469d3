"""The sightings of one observer for which no session answers. Pure."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from knockon.schemas.observations import Observation, Sighting


@dataclass(frozen=True, slots=True, kw_only=True)
class Baseline:
    present: tuple[Sighting, ...] = ()
    away: tuple[Sighting, ...] = ()
    """Gone for now. Code is often commented out, stashed or deleted and then put back."""

    @property
    def all(self) -> tuple[Sighting, ...]:
        return (*self.present, *self.away)

    def plus(self, sightings: Sequence[Sighting]) -> "Baseline":
        added = (replace(sighting, detail="") for sighting in sightings)
        return replace(self, present=(*self.present, *added))

    def after(
        self, observation: Observation, found: Mapping[int, Sighting], tree: Container[str]
    ) -> "Baseline":
        """`found` maps positions in `all` to how they look in `observation`."""
        present: list[Sighting] = []
        away: list[Sighting] = []
        for position, old in enumerate(self.all):
            if now := found.get(position):
                # Lines that merely moved leave the stored baseline as it is.
                same = (now.key, now.source) == (old.key, old.source)
                present.append(old if same else replace(now, detail=""))
            elif not covers(observation, old):
                (present if position < len(self.present) else away).append(old)
            elif old.severity != "high" or old.path not in tree:
                # What kept code from running, and was mended, is a regression if it comes back.
                away.append(old)
        return Baseline(present=tuple(present), away=tuple(away))


def covers(observation: Observation, sighting: Sighting) -> bool:
    """Whether the run would have seen `sighting`, had it been there."""
    return (
        observation.status in ("complete", "skipped")
        and sighting.path not in observation.unchecked
        and (sighting.path, sighting.gist) not in observation.not_run
    )
