"""The first guess at which action caused a finding. Pure: the same evidence, the same guess."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from knockon.causation.edits import Edit, words
from knockon.schemas.records import Cause, Terms
from knockon.schemas.sightings import Sighting

WEIGHTS = Terms(recency=0.30, scope=0.30, fit=0.25, history=0.15)
MAX_CONFIDENCE = 0.9
"""Anything higher takes an experiment."""

_SHARPNESS = 12
_RECENCY_HALF_LIFE = 20
_CONFIG_FILES = (".toml", ".cfg", ".ini")
_PROSE_FILES = (".md", ".rst")
_COMMON = words("and not the for self def return import from None True False assert has name")


@dataclass(frozen=True, slots=True, kw_only=True)
class Suspect:
    action: str
    edits: tuple[Edit, ...]
    packages: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    sighting: Sighting
    reach: Mapping[str, tuple[str, ...]]
    """For each file that the finding's file imports, directly or not, the way there."""
    nearby: frozenset[str]
    """The words in the code around the finding."""
    record: Callable[[str], float]
    """How often changes to a file have proved guilty, from 0 to 1."""


def estimate(evidence: Evidence, suspects: Sequence[Suspect]) -> list[Cause]:
    """Rank `suspects`, given oldest first. The confidences add up to `MAX_CONFIDENCE`."""
    scored = [
        _best(evidence, suspect, recency=0.5 ** (age / _RECENCY_HALF_LIFE))
        for age, suspect in enumerate(reversed(suspects))
    ]
    odds = [math.exp(_SHARPNESS * score(terms)) for terms, _, _ in scored]
    causes = [
        Cause(
            action=suspect.action,
            confidence=round(MAX_CONFIDENCE * odd / sum(odds), 4),
            mechanism=mechanism,
            chain=chain,
            terms=terms,
        )
        for suspect, odd, (terms, mechanism, chain) in zip(
            reversed(suspects), odds, scored, strict=True
        )
    ]
    return sorted(causes, key=lambda cause: -cause.confidence)


def score(terms: Terms) -> float:
    return (
        WEIGHTS.recency * terms.recency
        + WEIGHTS.scope * terms.scope
        + WEIGHTS.fit * terms.fit
        + WEIGHTS.history * terms.history
    )


def _best(
    evidence: Evidence, suspect: Suspect, *, recency: float
) -> tuple[Terms, str, tuple[str, ...]]:
    """The terms, mechanism and chain of whichever of its edits looks worst."""
    recency = round(recency, 3)
    sighting = evidence.sighting
    named = words(sighting.message) - _COMMON
    mentioned = (words(f"{sighting.detail} {sighting.symbol}") | evidence.nearby) - _COMMON
    if not suspect.edits:
        names = {package[1:].partition("-")[0].lower() for package in suspect.packages}
        fit = 0.9 if names & {word.lower() for word in named} else 0.2
        terms = Terms(recency=recency, scope=0.5, fit=fit, history=0)
        return terms, describe_packages(suspect.packages), ()
    edit, scope, fit = max(
        ((e, _scope(evidence, e), _fit(sighting, e, named, mentioned)) for e in suspect.edits),
        key=lambda each: each[1] + each[2],
    )
    terms = Terms(recency=recency, scope=scope, fit=fit, history=evidence.record(edit.path))
    chain = tuple(reversed(evidence.reach.get(edit.path, ())))
    chain = chain or tuple(dict.fromkeys((edit.path, sighting.path)))
    return terms, _mechanism(evidence, edit, named, mentioned), chain


def describe_packages(packages: Sequence[str]) -> str:
    def listed(verb: str, sign: str) -> list[str]:
        names = [package[1:] for package in packages if package[0] == sign]
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        return [f"{verb} {', '.join(names[:3])}{more}"] if names else []

    return " and ".join(listed("uninstalled", "-") + listed("installed", "+")) or "changed a folder"


def _scope(evidence: Evidence, edit: Edit) -> float:
    sighting = evidence.sighting
    if edit.path == sighting.path or edit.path in sighting.related:
        return 1
    if chain := evidence.reach.get(edit.path):
        return round(max(0.5, 1 - 0.1 * len(chain)), 3)
    if edit.path.endswith(_PROSE_FILES):
        return 0
    if edit.path.endswith(".py"):
        return 0.6 if edit.verb == "deleted" else 0.05
    return 0.5 if edit.path.endswith(_CONFIG_FILES) else 0.4


def _fit(sighting: Sighting, edit: Edit, named: frozenset[str], mentioned: frozenset[str]) -> float:
    if edit.path == sighting.path and sighting.source in edit.written:
        return 1
    if edit.inert:
        return 0
    if _among(edit.removed, named):
        return 1
    if _among(edit.symbols, named | mentioned):
        return 0.8
    stem = edit.path.rpartition("/")[2].partition(".")[0]
    if edit.words & named or (not edit.path.endswith(".py") and stem in mentioned):
        return 0.7
    if any(part in mentioned for symbol in edit.symbols for part in symbol.split(".")):
        return 0.5
    return 0.25


def _among(symbols: Sequence[str], names: frozenset[str]) -> list[str]:
    return [symbol for symbol in symbols if symbol.rpartition(".")[2] in names]


def _mechanism(
    evidence: Evidence, edit: Edit, named: frozenset[str], mentioned: frozenset[str]
) -> str:
    sighting = evidence.sighting
    removed = _among(edit.removed, named | mentioned)
    symbols = _among(edit.symbols, named | mentioned) or edit.symbols
    if edit.path == sighting.path and sighting.source in edit.written:
        return f"wrote this line of {edit.path}"
    if edit.verb != "changed" or not (removed or symbols):
        deed = f"{edit.verb} {edit.path}"
    elif removed:
        deed = f"removed `{removed[0]}` from {edit.path}"
    else:
        deed = f"changed `{symbols[0]}` in {edit.path}"
    if edit.path == sighting.path:
        return deed
    if chain := evidence.reach.get(edit.path):
        through = f" through {', '.join(chain[1:-1])}" if len(chain) > 2 else ""
        verb = "loads" if edit.path.endswith("conftest.py") else "imports"
        return f"{deed}, which {sighting.path} {verb}{through}"
    return f"{deed}, which {sighting.path} uses" if edit.path in sighting.related else deed
