"""The order of a plan's steps: what `after` requires, what may be swapped, and what is better."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from itertools import accumulate, pairwise
from posixpath import dirname
from typing import NamedTuple
from unicodedata import normalize

from knockon.adaptation.plans.file.faults import PlanKey, Remarks, quoted
from knockon.adaptation.plans.scope import covers, is_pattern, overlap
from knockon.schemas.plans import Dependency, Step

SUSPECT_RISK = 0.9
RISK_BANDS = 5
"""Risks are estimates, so those in one band count as equal."""
MIN_STEPS_SAVED = 0.5
MIN_SWITCHES_SAVED = 2
MIN_FILES_SPARED = 5
MAX_FOLDERS = 40

_WORD = re.compile(r"[\w./*?@+~-]+")
_NOT_READ = re.compile(r"\bmkdir\b[^;&|\n]*|\b[A-Z]*PATH=\S*|\b(?:from|import) [\w.]+")
_EVERYTHING = re.compile(r"\s(?:\./?|\*)(?![^\s;&|)])")
_PROGRAM = re.compile(r"\s*(?:\w+=\S*\s+)*(\S*)")


@dataclass(frozen=True, slots=True)
class Order:
    """A better order for a plan's steps, with what it gains."""

    steps: tuple[str, ...]
    """Every step's id, pending or not."""
    reason: str
    gain: str


def independent(a: Step, b: Step) -> bool:
    """Whether, for all that is known, they may run together or in either order."""
    if a.footing.opaque or b.footing.opaque or a.in_place or b.in_place:
        return False
    return not (_collide(a.footing.writes, b.footing.writes) or _needs(a, b) or _needs(b, a))


def better_order(
    steps: Sequence[Step], dependencies: Sequence[Dependency] = (), suspects: Collection[str] = ()
) -> Order | None:
    """Another order for the pending steps, if it gains enough to be worth a revision.

    Steps that are not independent, or that a dependency joins, keep their relative order.
    Asking again about the result gives `None`.
    """
    pending = [step for step in steps if step.state == "pending"]
    risks = {step.id: min(1, step.footing.risk) for step in pending}
    risks |= {name: max(risks[name], SUSPECT_RISK) for name in suspects if name in risks}
    constraints = _Constraints(dependencies)
    arranged: list[Step] = []
    for stretch in _stretches(steps, pending, constraints):
        arranged += _arrange(stretch, constraints, risks, arranged[-1] if arranged else None)
    reasons, gains = _gains(_cost(pending, risks), _cost(arranged, risks))
    if not gains:
        return None
    filling = iter(arranged)
    moved = next(new for old, new in zip(pending, arranged, strict=True) if old is not new)
    return Order(
        tuple((next(filling) if step.state == "pending" else step).id for step in steps),
        f'Step "{moved.id}" moves up, so that {" and ".join(reasons)}.',
        f"{'. '.join(gains)}.",
    )


def _collide(ours: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    one, other = _written(ours), _written(theirs)
    if one.patterns or other.patterns or "." in one.named or "." in other.named:
        return overlap(ours, theirs)
    return not (one.named.isdisjoint(other.paths) and other.named.isdisjoint(one.paths))


def _needs(step: Step, other: Step) -> bool:
    if other.id in step.after:
        return True
    if other.creates and any(covers(other.creates, path) for path in step.footing.uses):
        return True
    writes = other.footing.writes
    return _names(step.run, writes) or _names(step.done_when, writes)


def _names(command: str, writes: tuple[str, ...]) -> bool:
    """Whether it spells out one of the files, a folder above one, or a glob that takes one in."""
    if not (command and writes):
        return False
    text, words, globs = _words(command)
    written = _written(writes)
    return (
        "." in words
        or not words.isdisjoint(written.paths)
        or not _above(words).isdisjoint(written.named)
        or any(path in text for path in written.spaced)
        or any(fnmatchcase(path, glob) for glob in globs for path in written.paths)
        or (bool(written.patterns) and any(covers(written.patterns, word) for word in words))
    )


@lru_cache(maxsize=1024)
def _words(command: str) -> tuple[str, frozenset[str], tuple[str, ...]]:
    text = _NOT_READ.sub(" ", normalize("NFC", command)).replace("\\ ", " ")
    words = {word.removeprefix("./").rstrip("/") for word in _WORD.findall(text)} - {"", ".", "*"}
    globs = tuple(word for word in words if is_pattern(word) and word.strip("*?/."))
    return text, frozenset(words | ({"."} if _EVERYTHING.search(text) else set())), globs


class _Written(NamedTuple):
    """The paths that a step writes, prepared for comparing."""

    named: frozenset[str]
    paths: frozenset[str]
    """Those, and every folder above them."""
    spaced: tuple[str, ...]
    """Those of `paths` that are more than one word in a command."""
    patterns: tuple[str, ...]


@lru_cache(maxsize=1024)
def _written(writes: tuple[str, ...]) -> _Written:
    named = frozenset(normalize("NFC", path) for path in writes)
    paths = _above(named)
    spaced = tuple(path for path in paths if not _WORD.fullmatch(path))
    return _Written(named, paths, spaced, tuple(filter(is_pattern, writes)))


@lru_cache(maxsize=1024)
def _above(paths: frozenset[str]) -> frozenset[str]:
    parts = (path.split("/", MAX_FOLDERS) for path in paths)
    return frozenset(above for each in parts for above in accumulate(each, "{}/{}".format))


class _Constraints:
    """What keeps two steps in their order: their files, and the dependencies that were learnt."""

    def __init__(self, dependencies: Sequence[Dependency]) -> None:
        self._joined = {(each.source, each.target) for each in dependencies}
        self._files: dict[str, list[str]] = {}
        for each in dependencies:
            if each.target.startswith("file:"):
                self._files.setdefault(each.source, []).append(each.target.removeprefix("file:"))

    def hold(self, a: Step, b: Step) -> bool:
        return self._joins(a, b) or self._joins(b, a) or not independent(a, b)

    def _joins(self, a: Step, b: Step) -> bool:
        files = self._files.get(a.id, ())
        return (a.id, b.id) in self._joined or any(covers(b.footing.writes, f) for f in files)


def _stretches(
    steps: Sequence[Step], pending: list[Step], constraints: _Constraints
) -> Iterator[list[Step]]:
    """The pending steps, cut wherever one of them is bound to a step that keeps its place."""
    stretch: list[Step] = []
    for step in steps:
        if step.state == "pending":
            stretch.append(step)
        elif stretch and any(constraints.hold(step, other) for other in pending):
            yield stretch
            stretch = []
    yield stretch


def _arrange(
    steps: list[Step], constraints: _Constraints, risks: Mapping[str, float], last: Step | None
) -> Iterator[Step]:
    # Position only breaks ties, which is why arranging the result again changes nothing.
    waits = {
        at: {earlier for earlier in range(at) if constraints.hold(steps[earlier], step)}
        for at, step in enumerate(steps)
    }
    bands = [int(risks[step.id] * RISK_BANDS) for step in steps]
    for at in reversed(waits):
        for earlier in waits[at]:
            bands[earlier] = max(bands[earlier], bands[at])
    while waits:
        *_, chosen = min(
            (-bands[at], _distance(last, steps[at]), steps[at].footing.reach, at)
            for at, earlier in waits.items()
            if not earlier
        )
        del waits[chosen]
        for each in waits.values():
            each.discard(chosen)
        last = steps[chosen]
        yield last


def _distance(a: Step | None, b: Step) -> tuple[bool, bool]:
    """Whether the folder differs, and whether the program does."""
    return (False, False) if a is None else (_folder(a) != _folder(b), _program(a) != _program(b))


def _folder(step: Step) -> str:
    return dirname(next(iter(step.footing.writes), ""))


def _program(step: Step) -> str:
    program: str = _PROGRAM.findall(step.run[:200])[0]
    return program or next(iter(step.tools), "")


class _Cost(NamedTuple):
    """What an order costs, in three measures."""

    wait: float
    """Steps run until the first failure shows, expected, given that one does."""
    switches: int
    exposed: float
    """Dependents of what has been changed so far, on average over the steps."""


def _cost(steps: Sequence[Step], risks: Mapping[str, float]) -> _Cost:
    wait, clean = 0.0, 1.0
    for number, step in enumerate(steps, start=1):
        wait += number * clean * risks[step.id]
        clean *= 1 - risks[step.id]
    return _Cost(
        wait / (1 - clean) if clean < 1 else 0,
        sum(sum(_distance(a, b)) for a, b in pairwise(steps)),
        sum(accumulate(step.footing.reach for step in steps)) / max(1, len(steps)),
    )


def _gains(before: _Cost, after: _Cost) -> tuple[list[str], list[str]]:
    reasons: list[str] = []
    gains: list[str] = []
    if after.wait - before.wait >= MIN_STEPS_SAVED:
        return reasons, gains
    if before.wait - after.wait >= MIN_STEPS_SAVED:
        reasons.append("risky steps come early")
        gains.append(
            f"A first failure is expected after {after.wait:.1f} steps instead of {before.wait:.1f}"
        )
    if before.switches - after.switches >= MIN_SWITCHES_SAVED:
        reasons.append("similar steps run together")
        gains.append(
            f"Switches of folder or program fall from {before.switches} to {after.switches}"
        )
    if before.exposed - after.exposed >= max(MIN_FILES_SPARED, before.exposed / 4):
        reasons.append("steps with few dependents come first")
        gains.append(
            f"On average {after.exposed:.0f} dependent files are exposed at a time instead of "
            f"{before.exposed:.0f}"
        )
    return reasons, gains


class Precedence:
    """The graph that the steps' `after` lists make. Its faults are noted as it is built."""

    def __init__(self, steps: Sequence[Step], remarks: Remarks) -> None:
        import networkx as nx  # Loading it would add a third to the daemon's start-up.

        self._steps = {step.id: step for step in steps}
        self._position = {name: at for at, name in enumerate(self._steps)}
        self._waits: nx.DiGraph[str] = nx.DiGraph()
        self._waits.add_nodes_from(self._steps)
        self._earlier = cache(partial(nx.descendants, self._waits))
        for step in steps:
            for name in step.after:
                spot = PlanKey(step.id, "after", name)
                if name == step.id:
                    remarks.fault(spot, "A step cannot come after itself. Remove the entry.")
                elif name in self._steps:
                    self._waits.add_edge(step.id, name)
                else:
                    near = remarks.suggest(name, self._steps.keys() - {step.id})
                    remarks.fault(spot, f"There is no step {quoted(name)}.{near}")
        for component in nx.strongly_connected_components(self._waits):
            if len(component) > 1:
                first = min(component, key=self._position.__getitem__)
                second = next(name for name in self._waits[first] if name in component)
                cycle = [first, *nx.shortest_path(self._waits, second, first)]
                remarks.fault(
                    PlanKey(first, "after", second),
                    f"These steps form a cycle: {' after '.join(map(quoted, cycle))}. "
                    "Remove one of the links.",
                )

    def follows(self, step: str, other: str) -> bool:
        """Whether `after` puts `step` behind `other`, directly or not."""
        return other in self._earlier(step)

    def in_order(self) -> list[Step]:
        """As written, but for steps that have to wait. There must be no cycle."""
        import networkx as nx

        names = nx.lexicographical_topological_sort(self._waits.reverse(), self._position.get)
        return [self._steps[name] for name in names]
