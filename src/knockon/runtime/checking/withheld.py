"""Sets aside the checks that failed for want of something that confinement withheld."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from knockon.project.copy.withheld import SKIPPED, Want, remedy
from knockon.runtime.checking.runner import ObserverRunner
from knockon.schemas.observations import Observation, Sighting, TestKey
from knockon.store.redact import Redactor
from knockon.text import listed
from knockon.threads import in_thread

_MAX_NAMED = 3


@dataclass(frozen=True, slots=True)
class WithheldChecks:
    """What each of an observation's sightings went without, where there is a sign of that.

    With a certain sign the check is unchecked. With a doubtful one it is still a finding if it is
    new, since it has passed under the same confinement, but it is never an old problem.
    """

    by_sighting: Mapping[Sighting, Want]

    @classmethod
    async def of(cls, observation: Observation, runner: ObserverRunner) -> "WithheldChecks":
        if runner.repeatable or not observation.sightings:
            return cls({})
        withheld = await runner.copy.withheld()
        # A reported failure is the user's own word, whatever it says.
        seen = [each for each in observation.sightings if runner.observer.name != "reported"]
        wants = await in_thread(lambda: list(map(withheld.in_sighting, seen)))
        return cls({each: want for each, want in zip(seen, wants, strict=True) if want})

    def certain(self) -> frozenset[TestKey]:
        wants = self.by_sighting.items()
        return frozenset((each.path, each.gist) for each, want in wants if want.is_certain)

    def set_aside(self, observation: Observation) -> Observation:
        """The observation with the certain ones as tests that did not run."""
        certain = self.certain()
        kept = (s for s in observation.sightings if (s.path, s.gist) not in certain)
        sightings = tuple(sighting for sighting in kept if sighting.rule != SKIPPED)
        return replace(observation, sightings=sightings, not_run=observation.not_run | certain)

    def unchecked(self, old: Iterable[Sighting]) -> set[Sighting]:
        """The certain ones, and the doubtful ones among those that have always failed."""
        certain = {each for each, want in self.by_sighting.items() if want.is_certain}
        return certain | self.by_sighting.keys() & set(old)

    def with_remedy(
        self, observation: Observation, unchecked: Collection[Sighting], redactor: Redactor
    ) -> Observation:
        """The observation with those checks' files as unchecked, and the remedy in its note."""
        if not unchecked:
            return observation
        ordered = sorted(unchecked, key=lambda sighting: sighting.subject)
        first = [redactor.summary(each.subject, 120) for each in ordered[:_MAX_NAMED]]
        names = listed(first, total=len(ordered))
        wants = [self.by_sighting[sighting] for sighting in ordered]
        verb = "lacked" if all(want.is_certain for want in wants) else "may have lacked"
        note = (
            f"{names} {verb} something that checks are confined from "
            f"({redactor.summary(ordered[0].message, 200)}). {remedy(wants)} {observation.note}"
        )
        paths = {sighting.path for sighting in ordered if sighting.path}
        return replace(observation, note=note.strip(), unchecked=observation.unchecked | paths)
