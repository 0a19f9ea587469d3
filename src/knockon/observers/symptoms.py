"""Tells one failure of a command from another by what it printed. Pure.

A symptom is a line of output that tells of trouble, less all that varies from run to run. Symptoms
are counted, and their order means nothing.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from knockon.schemas.observations import Answer, Observation, Sighting, Symptoms, fingerprint
from knockon.text import clip

_Counts: TypeAlias = Counter[str]

_MAX_SYMPTOMS = 1000
_MAX_LINE = 300
_MAX_QUOTED = 8
_AMOUNTS = _CODE, _FAILURES, _UNLISTED = "code", "failures", "unlisted"
"""The exit code, a summary's figure, and the number of lines that are not told apart."""
_GAP = "\n…\n"

_VARYING = re.compile(
    r"(?:/private)?/(?:tmp|var/tmp|var/folders|dev/shm)/[^\s'\":,)]*|\b\.?tmp[\w.-]{6,}"
    r"|\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b|0x[\da-f]+|\b(?=[a-f]*\d)[\da-f]{6,}\b"
    r"|\b(?=[a-z]*\d+[a-z])[a-z\d]{8,}\b"
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|AM|PM)\b"
    r"|(?<!\w)(?<!test )(?<!case )(?<!step )(?<!check )-?\d[\d.,:TZ+-]*"
    r"(?: ?(?:[nuµm]?s|m|h|min|sec|second|minute)s?(?![a-z])\d*)*",
    re.IGNORECASE,
)
_MASKS = re.compile(r"[(\[]?#(?:[\s#.,:/%-]*#)?[)\]%]?")
_ROUTINE = re.compile(
    r"\W*(?:ok|pass(?:ed)?|skip(?:ped)?|warn(?:ing)?|info|debug|note)\b|=== (?:RUN|PAUSE|CONT)"
    r"|\W*(?:checking|running|testing|building|compiling|linking|downloading|installing|collecting"
    r"|collected|finished)\b(?!.*\b(?:failed|error)\b)"
    r"|\s*[✓✔√○]|.*(?:\.\.\.|:) ?(?:ok|ignored|skipped)$|.*\b(?-i:PASSED|SKIPPED|XFAIL)\b"
    r"|\s*# Subtest: |\s*\S*\d+:\d+:?\s+(?:\w*warning|note)\b|\S+:\d+: (?:\w*warning|note):"
    r"|[\s>]*\d* +\|"  # An excerpt of the source.
    # Launchers repeat the exit code, and stack frames move with any edit.
    r"|g?make(?:\[\d+\])?: (?:\*\*\* \[|Entering|Leaving)|npm (?:ERR!|error) |\s*ELIFECYCLE"
    r"|error Command failed|\s+at \S|\s*File \"|\S+:\d+: in |Traceback \(most",
    re.IGNORECASE,
)
_TROUBLE = re.compile(
    r"(?<![\w/-])(?:fail(?:s|ed|ing|ures?)?|errors?|fatal|panic(?:ked)?|exception|not ok|wrong"
    r"|broken|not found|no such|cannot|could not|undefined|mismatch|timed out|aborted"
    r"|(?:un)?expected|missing|invalid|denied|differs?"
    r"|segmentation fault)(?![\w/-]|\.\w)|[✗✕✖✘\N{MULTIPLICATION SIGN}❌●]"
)
_LOCATED_OR_THROWN = re.compile(
    r"\s*[^\s:]+\.\w+:\d+(?::\d+)?: \S|E {3}|.*\w(?:Error|Exception)(?: \[\w+\])?:"
    r"|\s+\d+\) \S|[A-Z]{1,6}\d{3,6} "  # A numbered failure, or a rule's code.
)
_TITLE = re.compile(r"(?:  )+[A-Za-z][a-z ]*$")
"""A group of tests may well be called "error handling"."""
_SUMMARY = re.compile(
    r"(?<![\w.#])(?<!test )(?<!case )(?<!step )(?<!check )(\d{1,6})(?: of \d+)? "
    r"(?:(?:sub)?tests? )?(?:failed|failing|failures?|errors?)\b"
    r"|\b(?:failed|failures|errors)(?:=|: +)(\d{1,6})(?=$|[,;)])|^\W+fail +(\d{1,6})$"
)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """The symptoms in some output."""

    symptoms: Symptoms
    quotes: tuple[tuple[str, str], ...]
    """For each symptom that is a line, the first such line, in the order of the output."""


def diagnose(lines: Iterable[str], code: int) -> Diagnosis:
    """Where no line has a mark of trouble, each counts that is not routine."""
    marked: _Counts = Counter()
    unmarked: _Counts = Counter()
    quotes: dict[tuple[bool, str], str] = {}
    failures = 0
    for whole in lines:
        line = whole[:_MAX_LINE]
        if figures := _SUMMARY.findall(line.lower()):
            failures += sum(int("".join(groups)) for groups in figures)
            if not _LOCATED_OR_THROWN.match(line):
                continue
        steady = " ".join(_MASKS.sub(" ", _VARYING.sub("#", line)).split())
        # A bare heading, such as "FAIL", is the same for every failure.
        says_something = re.search(r"\w", _TROUBLE.sub("", steady.lower()))
        if not says_something or _ROUTINE.match(line) or _ROUTINE.match(steady):
            continue
        has_bad_word = _TROUBLE.search(steady.lower()) and not _TITLE.match(line)
        is_trouble = bool(has_bad_word or _LOCATED_OR_THROWN.match(line))
        counts, name = marked if is_trouble else unmarked, fingerprint(steady)[:10]
        if name in counts or len(counts) < _MAX_SYMPTOMS:
            quotes.setdefault((is_trouble, name), line.strip())
        else:
            name = _UNLISTED
        counts[name] += 1
    counts = marked or unmarked
    if _UNLISTED in counts:  # Which lines came first may vary.
        counts = Counter({_UNLISTED: counts.total()})
    shown = tuple(
        (name, line)
        for (is_marked, name), line in quotes.items()
        if name in counts and is_marked == bool(marked)
    )
    if not counts:
        counts[f"silent {code}"] = 1
    # Some programs exit with the number of failures, so only a higher code is a further symptom.
    counts += Counter({_CODE: abs(code), _FAILURES: failures})
    return Diagnosis(_frozen(counts), shown)


def failure_in(observation: Observation) -> Sighting | None:
    """The sighting of a command that failed as a whole."""
    return next((each for each in observation.sightings if each.symptoms), None)


def steadied(observation: Observation, steady: Container[str]) -> Observation:
    """The observation with the lines that are not `steady` from run to run merely counted."""
    failure = failure_in(observation)
    if failure is None:
        return observation
    unsteady = {name for name, _ in observation.quotes if name not in steady}
    counts: _Counts = Counter()
    for name, count in failure.symptoms:
        counts[_UNLISTED if name in unsteady else name] += count
    return replace(observation, sightings=(replace(failure, symptoms=_frozen(counts)),))


def beyond(failure: Sighting, old: Iterable[Sighting]) -> Sighting | None:
    """The failure with the `old` ones' symptoms excused, unless that leaves none."""
    excused: _Counts = Counter()
    for each in old:
        excused |= _counts(each.symptoms)
    if not _counts(failure.symptoms) - excused:
        return None
    return replace(failure, excused=_frozen(excused))


def brought(before: Sighting, after: Sighting) -> Sighting | None:
    """`after` with only the symptoms that are not as they were `before`, if there are any."""
    old = _counts(before.symptoms)
    worse = tuple((name, count) for name, count in after.symptoms if count > old[name])
    return replace(after, symptoms=worse) if worse else None


def told_apart(observation: Observation, old: Iterable[Sighting]) -> Observation:
    """The observation with a failure that goes beyond the `old` ones as a sighting of its own.

    The old ones are then taken to be still there, since the new one may keep them from showing.
    """
    failure = failure_in(observation)
    known = [each for each in old if each.symptoms] if failure else []
    further = beyond(failure, known) if failure and known else None
    if further is None:
        return observation
    sought, excused = _sought(further), _counts(further.excused)
    unheard_first = sorted(observation.quotes, key=lambda quote: quote[0] in excused)
    lines = [line for name, line in unheard_first if name in sought]
    if lines:
        further = replace(further, message="It failed before, and now fails in a new way")
    return replace(observation, sightings=(*known, with_output(further, lines)))


def with_output(failure: Sighting, lines: Sequence[str]) -> Sighting:
    """The failure with the first of these lines in its message, and all before its detail."""
    shown = lines[:_MAX_QUOTED]
    if not shown:
        return failure
    tail = failure.detail.rpartition(_GAP)[2]
    detail = "\n".join(shown)
    if not set(map(str.strip, tail.splitlines())) <= {"", *shown}:
        detail += _GAP + tail
    return replace(failure, message=f"{failure.message}: {clip(shown[0], 200)}", detail=detail)


def telling_lines(failure: Sighting) -> list[str]:
    """What a command printed about this failure, beyond the line in the message."""
    if not failure.symptoms:
        return []
    lines = map(str.strip, failure.detail.partition(_GAP)[0].splitlines())
    return [line for line in lines if line and not failure.message.endswith(line)]


def answer_failure(seen: Observation, wanted: Sighting) -> Answer:
    """A tree that fails for another reason tells nothing, since that may hide the wanted one."""
    if seen.status not in ("complete", "skipped"):
        return Answer(presence="unknown", note=seen.note)
    failure = failure_in(seen)
    if failure is None:
        return Answer(presence="absent")
    sought = _sought(wanted)
    found = _sought(replace(failure, excused=wanted.excused))
    if not sought or found & (sought.difference(_AMOUNTS) or sought):
        return Answer(presence="present", note=failure.message)
    # Only what shows beside the wanted failure is sure not to hide it.
    lines = _counts(failure.symptoms).keys() - set(_AMOUNTS)
    if not found and lines <= _counts(wanted.symptoms).keys():
        return Answer(presence="absent")
    return Answer(presence="unknown", note=f"It fails in another way: {failure.message}")


def _sought(failure: Sighting) -> set[str]:
    return set(_counts(failure.symptoms) - _counts(failure.excused))


def _counts(symptoms: Symptoms) -> _Counts:
    return Counter(dict(symptoms))


def _frozen(counts: _Counts) -> Symptoms:
    return tuple(sorted(counts.items()))
