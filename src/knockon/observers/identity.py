"""Recognises a sighting again after lines, symbols or files have moved, or a test's id has."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence

from knockon.schemas.observations import SETUP, Answer, Observation, Sighting

CHANGING = "|".join(
    [
        r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})",  # A UUID.
        r"\b0x[0-9a-fA-F]{6,}",  # An address.
        r"(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d(?:[.,]\d+)?",  # A time,
        r"\b1\d{9}(?:\d{3}){0,3}(?:\.\d+)?\b",  # or one since 1970.
        r"(?:/private)?(?:/tmp|/var/tmp|/var/folders)/[\w./+-]+",
    ]
)
"""A pattern for what is nearly always made anew on each run, if the source does not spell it."""
_RANDOM = (
    r"(?<![a-zA-Z\d])(?:\d*\.\d{4,}|\d{4,}|(?<=@)[a-f\d]{6,8}"  # Numbers, and Java's addresses.
    r"|[a-f\d]{8,}|(?=[a-zA-Z]*\d)[a-zA-Z\d]{8,})(?![a-zA-Z\d])"  # Tokens.
)
_UNSTEADY = re.compile(f"{CHANGING}|{_RANDOM}")
_IDENTIFIER = re.compile(r"(?:[\w./$-]+::)*(?:[A-Za-z_]\w*(?![\w-]))?")
"""The name of a class and a function, which no run makes up."""
_MEMBERS = re.compile(r"(?<=[\[{(])[^\[\]{}(),]+(?:,[^\[\]{}(),]+)+(?=[\]})])")


def steady_name(name: str, is_in_source: Callable[[str], bool]) -> str:
    """A test's name without what may differ from run to run: ids, times, and the order of a set."""

    def blanked(found: re.Match[str]) -> str:
        return found[0] if is_in_source(found[0]) else "*"

    def ordered(found: re.Match[str]) -> str:
        if is_in_source(found[0]):
            return found[0]
        return ", ".join(sorted(member.strip() for member in found[0].split(",")))

    found = _IDENTIFIER.match(name)
    start = found.end() if found else 0
    return name[:start] + _MEMBERS.sub(ordered, _UNSTEADY.sub(blanked, name[start:]))


def pair(
    old: Sequence[Sighting],
    new: Sequence[Sighting],
    tree: Container[str],
    added: Container[str] | None = None,
) -> dict[int, int]:
    """Map positions in `new` to the positions in `old` of the same problems.

    Closer likenesses are paired first, and among equals, earlier members of `old`. `tree` holds
    the paths that exist where `new` was seen: only a file that is gone can have been renamed,
    and a test, which has no source line to know it by, only into a file that was `added`.
    """
    pairs: dict[int, int] = {}
    free = list(range(len(old)))

    def match(likeness: Callable[[Sighting], Hashable], able: Callable[[Sighting], object]) -> None:
        nonlocal free
        waiting: dict[Hashable, list[int]] = defaultdict(list)
        for position in reversed(free):
            if able(old[position]):
                waiting[likeness(old[position])].append(position)
        if not waiting:
            return
        for position, sighting in enumerate(new):
            twins = None if position in pairs else waiting.get(likeness(sighting))
            if twins:
                stayed = old[twins[-1]].path == sighting.path
                if stayed or sighting.source or added is None or sighting.path in added:
                    pairs[position] = twins.pop()
        taken = set(pairs.values())
        free = [position for position in free if position not in taken]

    match(lambda s: (s.key, s.source), lambda s: True)
    match(lambda s: s.key, lambda s: True)
    # A test that could not be set up now gets further, and still fails.
    match(lambda s: (s.rule, s.path, s.gist), lambda s: s.part == SETUP)
    # The file was renamed.
    match(lambda s: (s.rule, s.symbol, s.gist, s.source), lambda s: s.path not in tree)
    # The enclosing symbol was renamed.
    match(lambda s: (s.rule, s.path, s.gist, s.source), lambda s: s.source)
    # The file was renamed, and the message names its module.
    match(lambda s: (s.rule, s.symbol, s.source), lambda s: s.source and s.path not in tree)
    # The file and the symbol were both renamed.
    match(lambda s: (s.rule, s.gist, s.source), lambda s: s.source and s.path not in tree)
    # The file was renamed and reformatted.
    match(
        lambda s: (s.rule, s.symbol, s.gist), lambda s: s.source and s.symbol and s.path not in tree
    )
    # A whole definition moved to another file.
    match(lambda s: (s.rule, s.symbol, s.gist, s.source), lambda s: s.source and s.symbol)
    return pairs


def agree(one: Observation, other: Observation) -> bool:
    """Whether they cover the same and see the same problems, on whichever lines."""
    if (one.status, one.note, one.unchecked) != (other.status, other.note, other.unchecked):
        return False
    return sorted(s.key for s in one.sightings) == sorted(s.key for s in other.sightings)


def look_alikes(wanted: Sequence[Sighting], known: Iterable[Sighting]) -> list[Sighting]:
    """One of `known` for each other place where `answers_from` might look for a wanted one."""
    looks = {(each.rule, each.source or each.gist) for each in wanted}
    asked = {each.key for each in wanted}
    alike = (each for each in known if (each.rule, each.source or each.gist) in looks)
    return list({each.key: each for each in alike if each.key not in asked}.values())


def answers_from(
    observation: Observation, wanted: Sequence[Sighting], tree: Container[str]
) -> list[Answer]:
    """Answer a probe from a whole run, for observers that have no cheaper way to look."""
    asked = {sighting.key for sighting in wanted}
    in_place: dict[Hashable, list[Sighting]] = defaultdict(list)
    strays: dict[Hashable, list[Sighting]] = defaultdict(list)
    for other in observation.sightings:
        if other.key in asked:
            in_place[other.key].append(other)
        else:
            strays[other.rule, other.source or other.gist].append(other)
    moved: dict[Hashable, list[Sighting]] = {}
    ran = observation.passed.union((each.path, each.gist) for each in observation.sightings)

    def twins_of(sighting: Sighting) -> list[Sighting]:
        # A look-alike elsewhere is this one, moved, only if it answers to no other question
        # and nothing stands in this one's own place.
        if sighting.key in in_place:
            return in_place[sighting.key]
        if (sighting.key, sighting.source) not in moved:
            seen = strays[sighting.rule, sighting.source or sighting.gist]
            paired = pair([sighting] * len(seen), seen, tree)
            moved[sighting.key, sighting.source] = [seen[position] for position in paired]
        return moved[sighting.key, sighting.source]

    def answer(sighting: Sighting) -> Answer:
        twins = twins_of(sighting)
        if len(twins) >= sighting.rank:
            return Answer(presence="present", note=twins[sighting.rank - 1].message)
        test = (sighting.path, sighting.gist)
        if test in observation.not_run and sighting.rule == "failed":
            return Answer(presence="unknown", skipped=True, note="It was skipped")
        if observation.status == "skipped" or (
            observation.status == "complete" and sighting.path not in observation.unchecked
        ):
            if sighting.rule == "failed" and observation.passed and test not in ran:
                return Answer(presence="unknown", missing=True, note="There is no such test")
            return Answer(presence="absent")
        note = observation.note or f"{sighting.path} could not be checked"
        return Answer(presence="unknown", note=note)

    return [answer(sighting) for sighting in wanted]
