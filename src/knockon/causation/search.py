"""Finds the guilty steps by experiment. It knows nothing of trees: `ask` runs each experiment.

Steps are numbered from 1, and `ask(n, removed)` tries the tree after step `n` without the steps in
`removed`. The check is known to fail after the last step.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, combinations
from typing import Literal, TypeAlias

Outcome: TypeAlias = Literal["fails", "passes", "missing", "unknown"]
"""`missing`: that tree has no such check. `unknown`: it cannot be built, or cannot run it."""
Variant: TypeAlias = tuple[int, frozenset[int]]
Ask: TypeAlias = Callable[[int, frozenset[int]], Awaitable[Outcome]]

_NONE: frozenset[int] = frozenset()
_MAX_QUICK_PROBES = 8
_NEGLIGIBLE = 0.02
_MAX_CULPRITS = 5
_MAX_SECOND_LOOKS = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Timeline:
    """What a search knows about the steps before it begins."""

    weights: Mapping[int, float]
    """How likely each step is to be guilty. None is zero."""
    rewrites: frozenset[tuple[int, int]] = frozenset()
    """Pairs of steps where the later one changed the earlier one's lines."""
    files: Mapping[int, frozenset[str]]
    passed_at_first: bool = True
    """Whether the check is known to have passed before the first step."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Proof:
    """The steps that were shown to be guilty."""

    culprits: tuple[int, ...]
    kind: Literal["alone", "together", "each"] = "alone"
    both_ways: bool
    """Whether the last tree was seen to pass without them."""
    decisive: tuple[Variant, ...]
    """The experiments that it rests on."""
    searched: bool = True
    """False if it held at the first try, rather than being picked from many experiments."""


@dataclass(frozen=True, slots=True)
class Narrowed:
    """The suspects that were left when no experiment could tell them apart."""

    suspects: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class FailedBefore:
    """The result that the check fails before the first step too."""


def _without(removed: frozenset[int], step: int) -> Variant:
    return step, removed


class Search:
    """One search, which must not be used again: it adjusts its weights as it goes."""

    def __init__(self, timeline: Timeline, ask: Ask) -> None:
        self._timeline = timeline
        self._weights = dict(timeline.weights)
        self._ask = ask
        self._floor = 0
        self._last = len(timeline.weights)

    async def run(self) -> Proof | Narrowed | FailedBefore:
        needed = await self._find_needed()
        if proof := await self._prove_alone(needed):
            return proof
        failing_at_first = not self._floor and await self._ask(0, _NONE) == "fails"
        if failing_at_first and not await self._find_a_pass(needed):
            return FailedBefore()
        if needed:
            self._weights[needed] += sum(self._weights.values())
        return await self._follow_timeline()

    async def try_likeliest(self) -> Proof | None:
        """A proof, if one of the likelier steps is both needed for the failure and enough."""
        return await self._prove_alone(await self._find_needed())

    async def try_suspect(self, step: int) -> Proof | None:
        """A proof, if this one step is both needed for the failure and enough for it."""
        outcome = await self._ask(self._last, await self._removable(frozenset([step])))
        return await self._prove_alone(step) if outcome == "passes" else None

    async def _prove_alone(self, step: int | None) -> Proof | None:
        """Given that the last tree passes without `step`, show that it fails with only `step`."""
        if step is None or await self._raise_floor(step, _NONE):
            return None
        alone = await self._alone(step, self._floor)
        if await self._ask(*alone) != "fails":
            return None
        without = (self._last, await self._removable(frozenset([step])))
        return Proof(culprits=(step,), both_ways=True, decisive=(without, alone), searched=False)

    async def _find_needed(self) -> int | None:
        """Halve the suspicion by taking steps out of the last tree, where broken stretches in the
        past do not matter. It gives up once the likely suspects are spent."""
        suspects = self._by_weight(self._weights)
        total = self._weight(suspects)
        is_narrowed = False
        for _ in range(_MAX_QUICK_PROBES):
            if not suspects or (not is_narrowed and self._weight(suspects) < _NEGLIGIBLE * total):
                break
            group = self._likelier_half(suspects)
            outcome = await self._ask(self._last, await self._removable(frozenset(group)))
            if outcome in ("unknown", "missing") and len(group) > 1:
                group = group[:1]
                outcome = await self._ask(self._last, await self._removable(frozenset(group)))
            if outcome != "passes":
                suspects = suspects[len(group) :]
            elif len(group) == 1:
                return group[0]
            else:
                suspects, is_narrowed = group, True
        return None

    async def _find_a_pass(self, needed: int | None) -> bool:
        """It may have been made to work within the window, and broken after that."""
        points = [needed - 1] if needed else []
        if not self._timeline.passed_at_first:
            points += [step - 1 for step in self._by_weight(self._weights)[:_MAX_SECOND_LOOKS]]
            points += [self._last - 2**n for n in range(self._last.bit_length())]
        for point in points:
            if point > 0 and await self._ask(point, _NONE) == "passes":
                self._floor = point
                return True
        return False

    async def _follow_timeline(self) -> Proof | Narrowed:
        """Find where it began to fail, take that out, and go on while the last tree still fails."""
        held: dict[int, frozenset[int]] = {}
        """Each suspect that is kept out, with the steps that have to go out with it."""
        decisive: dict[int, tuple[Variant, Variant]] = {}
        low = self._floor
        while len(held) <= _MAX_CULPRITS:
            removed = _NONE.union(*held.values())
            outcome = await self._ask(self._last, removed) if held else "fails"
            if outcome != "fails":
                return await self._conclude(held, outcome, decisive)
            low, high = await self._locate(low, self._last, partial(_without, removed))
            if not held and await self._raise_floor(high, removed):
                low = self._floor
                continue
            # Half of a refactoring fails, and so does its other half without it.
            if (needed := await self._fewest(held, high)) is not None:
                held, low = needed, high
                continue
            stretch = [step for step in range(low + 1, high + 1) if step not in removed]
            adjacent = high == low + 1 and await self._ask(low, removed) != "unknown"
            found = [high] if adjacent else await self._single_out(stretch, high, removed)
            if not found:
                return Narrowed(tuple(self._by_weight([*held, *stretch])))
            together = await self._removable(removed | set(found)) - removed - set(found)
            for step in found:
                held[step] = together | {step}
                decisive[step] = (high, removed), (high, removed | set(found))
            low = high
        return Narrowed(tuple(held))

    async def _fewest(
        self, held: dict[int, frozenset[int]], upto: int
    ) -> dict[int, frozenset[int]] | None:
        """The fewest of `held`, short of all, whose removal is enough to make that tree pass."""
        for size in range(len(held)):
            for steps in combinations(held, size):
                if await self._ask(upto, _NONE.union(*map(held.__getitem__, steps))) == "passes":
                    return {step: held[step] for step in steps}
        return None

    async def _conclude(
        self,
        held: dict[int, frozenset[int]],
        outcome: Outcome,
        decisive: dict[int, tuple[Variant, Variant]],
    ) -> Proof | Narrowed:
        both_ways = outcome == "passes"
        if len(held) > 1:
            fewer = await self._fewest(held, self._last)
            if not fewer and not both_ways:
                return Narrowed(tuple(self._by_weight(held)))
            held = fewer or held
            outcome, both_ways = "passes", True
        culprits, removed = list(held), _NONE.union(*held.values())
        later = await self._last_pass_after(culprits[0]) if outcome == "unknown" else None
        if later:
            self._floor = later
            return await self._follow_timeline()
        experiments = [variant for step in culprits for variant in decisive[step]]
        partners = await self.partners(culprits[0]) if len(culprits) == 1 else []
        experiments += [(self._last, frozenset([partner])) for partner in partners]
        if both_ways:
            experiments.append((self._last, removed))
        kind: Literal["alone", "together", "each"] = "together" if partners else "alone"
        if len(culprits) > 1:
            apart = {await self._ask(self._last, removed - held[step]) for step in culprits}
            kind = "each" if apart == {"fails"} else "together"
        if partners and outcome == "missing":
            # The step only wrote the check that shows an earlier step's fault.
            culprits, both_ways = [], True
            kind = "together" if len(partners) > 1 else "alone"
        everyone = (*culprits, *partners)
        return Proof(culprits=everyone, kind=kind, both_ways=both_ways, decisive=tuple(experiments))

    async def _last_pass_after(self, step: int) -> int | None:
        """A step that cannot be taken out is guilty only if the check never passed again."""
        for later in range(self._last - 1, step, -1):
            if await self._ask(later, _NONE) == "passes":
                return later
        return None

    async def partners(self, step: int) -> list[int]:
        """Earlier steps without which the guilty `step` does no harm, latest first."""
        partners: list[int] = []
        high = step - 1
        while len(partners) < _MAX_CULPRITS - 1 and high > self._floor:

            def keeping(upto: int) -> Variant:
                return step, frozenset(range(upto + 1, step)).difference(partners)

            start = keeping(self._floor) if partners else await self._alone(step, self._floor)
            if await self._ask(*start) == "fails":
                break
            low, high = await self._locate(self._floor, high, keeping)
            for suspect in self._by_weight(range(low + 1, high + 1))[:_MAX_SECOND_LOOKS]:
                if await self._ask(self._last, frozenset([suspect])) == "passes":
                    partners.append(suspect)
                    break
            else:
                break
            high = low
        return partners

    async def _locate(
        self, low: int, high: int, variant: Callable[[int], Variant]
    ) -> tuple[int, int]:
        """Close in on a change from not failing to failing, around trees that give no answer."""
        blind: list[int] = []
        while True:
            blind = [step for step in blind if low < step < high]
            skipped = range(min(blind), max(blind) + 1) if blind else ()
            unseen = [step for step in range(low + 1, high) if step not in skipped]
            if not unseen:
                return low, high
            steps = range(low + 1, high + 1)
            shares = dict(zip(steps, self._running_weights(steps), strict=True))
            middle = min(unseen, key=lambda step: abs(shares[step] - shares[high] / 2))
            match await self._ask(*variant(middle)):
                case "fails":
                    high = middle
                case "unknown":
                    blind.append(middle)
                case _:
                    low = middle

    async def _single_out(
        self, stretch: list[int], high: int, removed: frozenset[int]
    ) -> list[int]:
        """The guilty among steps after which nothing could be run, by taking them out later."""
        outcomes: dict[int, Outcome] = {}
        for step in self._by_weight(stretch):
            outcomes[step] = await self._ask(high, removed | {step})
            if outcomes[step] == "passes":
                return [step]
        loose = [step for step, outcome in outcomes.items() if outcome == "fails"]
        bound = [step for step in outcomes if step not in loose]
        for group in (loose, bound, stretch):
            if group and await self._ask(high, removed | set(group)) == "passes":
                needed = set(group)
                for step in reversed(self._by_weight(group)):
                    if await self._ask(high, removed | needed - {step}) == "passes":
                        needed.remove(step)
                return sorted(needed) if len(needed) <= _MAX_CULPRITS else []
        return []

    async def _raise_floor(self, step: int, removed: frozenset[int]) -> bool:
        """Whether the check passed again after `step`, which then is not why it fails now."""
        heavy = _NEGLIGIBLE * sum(self._weights.values())
        rewrites = self._timeline.rewrites
        mended = {later for earlier, later in rewrites if earlier == step}
        mended |= {b - 1 for a, b in rewrites if a > step and self._weights[b] > heavy}
        for later in sorted(mended - {self._last}, reverse=True)[:_MAX_SECOND_LOOKS]:
            if await self._ask(later, removed) == "passes":
                self._floor = later
                return True
        return False

    async def _alone(self, step: int, floor: int) -> Variant:
        """`step` on the last good tree, along with what it builds on if it cannot stand alone."""
        others = frozenset(range(floor + 1, step))
        if await self._ask(step, others) != "unknown":
            return step, others
        files = self._timeline.files
        return step, frozenset(other for other in others if not files[other] & files[step])

    async def _removable(self, steps: frozenset[int]) -> frozenset[int]:
        """`steps`, and the later rewrites of their lines if they cannot be taken out without."""
        if await self._ask(self._last, steps) != "unknown":
            return steps
        closure = set(steps)
        for earlier, later in sorted(self._timeline.rewrites):
            if earlier in closure:
                closure.add(later)
        return frozenset(closure)

    def _likelier_half(self, suspects: Sequence[int]) -> list[int]:
        half = self._weight(suspects) / 2
        sizes = range(1, max(2, len(suspects)))
        running = self._running_weights(suspects)
        return list(suspects[: min(sizes, key=lambda size: abs(running[size - 1] - half))])

    def _running_weights(self, steps: Iterable[int]) -> list[float]:
        return list(accumulate(self._weights[step] for step in steps))

    def _by_weight(self, steps: Iterable[int]) -> list[int]:
        return sorted(steps, key=lambda step: -self._weights[step])

    def _weight(self, steps: Iterable[int]) -> float:
        return sum(self._weights[step] for step in steps)
