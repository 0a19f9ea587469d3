"""Tells one failure of a command from another by what it printed. Pure.

A symptom is a line of output that tells of trouble, less all that varies from run to run. Symptoms
are counted, and their order means nothing.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from knockon.schemas.observations import Answer, Observation, Sighting, Symptoms, fingerprint
from knockon.text import clip

_Counts: TypeAlias = Counter[str]

_MAX_SYMPTOMS = 1000
_MAX_LINE = 300
_MAX_QUOTED = 8
_CODE, _FAILURES, _UNLISTED = "code", "failures", "unlisted"
"""Symptoms that are only amounts: the exit code, a summary's figure, and lines past the limit."""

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
    # Launchers repeat the exit code, and stack frames move with any edit.
    r"|g?make(?:\[\d+\])?: (?:\*\*\* \[|Entering|Leaving)|npm (?:ERR!|error) |\s*ELIFECYCLE"
    r"|error Command failed|\s+at \S|\s*File \"|\S+:\d+: in |Traceback \(most",
    re.IGNORECASE,
)
_TROUBLE = re.compile(
    r"(?<![\w/-])(?:fail(?:s|ed|ing|ures?)?|errors?|fatal|panic(?:ked)?|exception|not ok|wrong"
    r"|broken|not found|no such|cannot|could not|undefined|mismatch|timed out|aborted"
    r"|segmentation fault)(?![\w/-]|\.\w)|[✗✕✖✘\N{MULTIPLICATION SIGN}❌●]"
)
_LOCATED_OR_THROWN = re.compile(
    r"\s*[^\s:]+\.\w+:\d+(?::\d+)?: \S|E {3}|.*\w(?:Error|Exception)\b:"
)
_SUMMARY = re.compile(
    r"(?<![\w.#])(?<!test )(?<!case )(?<!step )(?<!check )(\d{1,6})(?: of \d+)? (?:tests? )?"
    r"(?:failed|failing|failures?|errors?)\b"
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
    quotes: dict[str, str] = {}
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
        is_trouble = _TROUBLE.search(steady.lower()) or _LOCATED_OR_THROWN.match(line)
        counts, name = marked if is_trouble else unmarked, fingerprint(steady)[:10]
        if name in counts or len(counts) < _MAX_SYMPTOMS:
            quotes.setdefault(name, line.strip())
        else:
            name = _UNLISTED
        counts[name] += 1
    counts = marked or unmarked
    if _UNLISTED in counts:  # Which lines came first may vary.
        counts = Counter({_UNLISTED: counts.total()})
    shown = tuple((name, line) for name, line in quotes.items() if name in counts)
    if not counts:
        counts[fingerprint(f"silent {code}")[:10]] = 1
    # Some programs exit with the number of failures, so only a higher code is a further symptom.
    counts += Counter({_CODE: abs(code), _FAILURES: failures})
    return Diagnosis(_frozen(counts), shown)


def told_apart(observation: Observation, old: Iterable[Sighting]) -> Observation:
    """The observation with a failure that goes beyond the `old` ones as a sighting of its own.

    The old ones are then taken to be still there, since the new one may keep them from showing.
    """
    failure = next((each for each in observation.sightings if each.symptoms), None)
    if failure is None:
        return observation
    known = [each for each in old if each.symptoms]
    excused: _Counts = Counter()
    for each in known:
        excused |= _counts(each.symptoms)
    new = _counts(failure.symptoms) - excused
    if not new or not known:
        return observation
    further = replace(failure, excused=_frozen(excused))
    if lines := _quoted(observation.quotes, new):
        opening = f"{failure.subject} failed before, and now fails in a new way"
        further = with_output(replace(further, message=opening), lines)
    return replace(observation, sightings=(*known, further))


def with_output(failure: Sighting, lines: Sequence[str]) -> Sighting:
    """The failure with the first of these lines in its message, and all of them in its detail."""
    shown = lines[:_MAX_QUOTED]
    if not shown:
        return failure
    beginning = failure.detail.splitlines()[:_MAX_QUOTED]
    detail = failure.detail
    if not set(shown) <= set(map(str.strip, beginning)):
        detail = "\n".join([*shown, "…", detail])
    return replace(failure, message=f"{failure.message}: {clip(shown[0], 200)}", detail=detail)


def answer_failure(seen: Observation, wanted: Sighting) -> Answer:
    """A tree that fails for another reason tells nothing, since that may hide the wanted one."""
    if seen.status not in ("complete", "skipped"):
        return Answer(presence="unknown", note=seen.note)
    if not seen.sightings:
        return Answer(presence="absent")
    (failure,) = seen.sightings
    excused = _counts(wanted.excused)
    sought = _counts(wanted.symptoms) - excused
    found = _counts(failure.symptoms) - excused
    if not sought or found.keys() & (_lines_among(sought) or sought.keys()):
        return Answer(presence="present", note=failure.message)
    # Only what shows beside the wanted failure is sure not to hide it.
    beside = _lines_among(_counts(failure.symptoms)) <= _counts(wanted.symptoms).keys()
    if beside and not found:
        return Answer(presence="absent")
    return Answer(presence="unknown", note=f"It fails in another way: {failure.message}")


def _quoted(quotes: Iterable[tuple[str, str]], wanted: Mapping[str, int]) -> list[str]:
    return [line for name, line in quotes if name in wanted]


def _lines_among(counts: _Counts) -> set[str]:
    return counts.keys() - {_CODE, _FAILURES}


def _counts(symptoms: Symptoms) -> _Counts:
    return Counter(dict(symptoms))


def _frozen(counts: _Counts) -> Symptoms:
    return tuple(sorted(counts.items()))
