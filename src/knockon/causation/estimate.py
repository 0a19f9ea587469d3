"""The first guess at which action caused a finding. Pure: the same evidence, the same guess."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from knockon.causation.edits import Edit, words
from knockon.schemas.observations import Reach, Sighting, fingerprint
from knockon.schemas.records import Cause, Terms
from knockon.text import listed

WEIGHTS = Terms(recency=0.30, scope=0.30, fit=0.25, history=0.15)
MAX_CONFIDENCE = 0.9
"""Anything higher takes an experiment."""
PROVED = 0.99

_SHARPNESS = 20
# Any action since the check last passed could be the one, so age tells little.
_RECENCY_HALF_LIFE = 150
_QUOTED_LINE = re.compile(r"(?:, line \d+, |:\d+: )in .*\n +(.+)")
_CONFIG_FILES = (".toml", ".cfg", ".ini")
_PROSE_FILES = (".md", ".rst")
_COMMON = words("and not the for self def return import from None True False assert has name")


@dataclass(frozen=True, slots=True, kw_only=True)
class Suspect:
    """An action that may have caused a finding, with what it changed."""

    action: str
    edits: tuple[Edit, ...]
    packages: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """What is known about a finding, whichever suspect is weighed."""

    sighting: Sighting
    reach: Mapping[str, tuple[str, ...]]
    """For each file that the finding's file imports, directly or not, the way there."""
    reached: Reach = None
    """The functions and data files that the check was seen to use, if it was traced."""
    nearby: frozenset[str]
    """The words in the code around the finding."""
    record: Callable[[str], float]
    """How often changes to a file have proved guilty, from 0 to 1."""


def estimate(evidence: Evidence, suspects: Sequence[Suspect]) -> list[Cause]:
    """Rank `suspects`, given oldest first. The confidences add up to `MAX_CONFIDENCE`."""
    scorer = _Scorer(evidence)
    weighed = [
        scorer.weigh(suspect, recency=round(0.5 ** (age / _RECENCY_HALF_LIFE), 3))
        for age, suspect in enumerate(reversed(suspects))
    ]
    odds = [math.exp(_SHARPNESS * score(terms)) for terms, _, _ in weighed]
    total = sum(odds)
    causes = [
        Cause(
            action=suspect.action,
            confidence=round(MAX_CONFIDENCE * odd / total, 4),
            mechanism=mechanism,
            chain=chain,
            terms=terms,
        )
        for suspect, odd, (terms, mechanism, chain) in zip(
            reversed(suspects), odds, weighed, strict=True
        )
    ]
    return sorted(causes, key=lambda cause: -score(cause.terms) if cause.terms else 0)


def score(terms: Terms) -> float:
    return (
        WEIGHTS.recency * terms.recency
        + WEIGHTS.scope * terms.scope
        + WEIGHTS.fit * terms.fit
        + WEIGHTS.history * terms.history
    )


def describe_packages(packages: Sequence[str]) -> str:
    parts = []
    for verb, sign in (("uninstalled", "-"), ("installed", "+")):
        if names := [package[1:] for package in packages if package[0] == sign]:
            parts.append(f"{verb} {listed(names)}")
    return " and ".join(parts) or "changed a folder"


class _Scorer:
    """The words and functions that a finding points to, which each edit is scored against."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._sighting = sighting = evidence.sighting
        self._named = words(sighting.message) - _COMMON
        around = words(f"{sighting.detail} {sighting.symbol}") | evidence.nearby
        self._mentioned = self._named | around - _COMMON
        # Every frame's line is in a traceback, but only the innermost one is where it went wrong.
        quoted = _QUOTED_LINE.findall(sighting.detail)[-1:]
        self._quoted = {fingerprint(line.strip()) for line in quoted}
        self._ran: dict[str, set[str]] = {}
        for path, symbol in evidence.reached or ():
            self._ran.setdefault(path, set()).add(symbol)

    def weigh(self, suspect: Suspect, *, recency: float) -> tuple[Terms, str, tuple[str, ...]]:
        """The terms, mechanism and chain of whichever of its edits looks worst."""
        if not suspect.edits:
            names = {package[1:].partition("-")[0].lower() for package in suspect.packages}
            fit = 0.9 if names & {word.lower() for word in self._named} else 0.2
            terms = Terms(recency=recency, scope=0.5 if names else 0.1, fit=fit, history=0)
            return terms, describe_packages(suspect.packages), ()
        edit, scope, fit = max(
            ((edit, self._scope(edit), self._fit(edit)) for edit in suspect.edits),
            key=lambda each: each[1] + each[2],
        )
        history = self._evidence.record(edit.path)
        chain = tuple(reversed(self._evidence.reach.get(edit.path, ())))
        chain = chain or tuple(dict.fromkeys(filter(None, (edit.path, self._sighting.path))))
        terms = Terms(recency=recency, scope=scope, fit=fit, history=history)
        return terms, self._mechanism(edit), chain

    def _scope(self, edit: Edit) -> float:
        sighting, evidence = self._sighting, self._evidence
        named = edit.path == sighting.path or edit.path in sighting.related
        if self._wrote_the_line(edit):
            return 1
        if self._is_sound_rename(edit):
            return 0.3
        if self._run_symbols(edit):
            return 1
        if edit.inert:
            return 0.3 if named and sighting.source else 0
        if not edit.path.endswith((".py", ".pyi")):
            if named or edit.path in self._ran:
                return 1
            if edit.path.endswith(_PROSE_FILES):
                return 0
            return 0.6 if edit.path.endswith(_CONFIG_FILES) else 0.5
        chain = evidence.reach.get(edit.path)
        if not (named or chain or edit.path in self._ran):
            return 0.6 if edit.verb == "deleted" else 0.05
        if evidence.reached is None:
            return 1 if named else round(max(0.5, 1 - 0.1 * len(chain or ())), 3)
        # Lines outside functions run at import, which a trace of the test does not show.
        outer = any(not symbol or symbol.rpartition(".")[2][0].isupper() for symbol in edit.symbols)
        if edit.symbols and not outer:
            return 0.2
        return 0.8 if edit.path in self._ran else 0.6

    def _fit(self, edit: Edit) -> float:
        if self._wrote_the_line(edit) or _among(edit.removed, self._named):
            return 1
        if edit.inert or self._is_sound_rename(edit):
            return 0
        stem = edit.path.rpartition("/")[2].partition(".")[0]
        names = edit.symbols if edit.path.endswith(".py") else (stem,)
        fit = 0.4 if edit.erased or edit.verb == "deleted" else 0.2
        if edit.written & self._quoted:
            fit += 0.3
        if edit.words & self._named:
            fit += 0.2
        if any(not name.endswith("__") for name in _among(names, self._mentioned)):
            fit += 0.1
        return round(fit, 3)

    def _is_sound_rename(self, edit: Edit) -> bool:
        """A rename that went wrong would be named in the error."""
        return edit.renames and not edit.words & self._named

    def _wrote_the_line(self, edit: Edit) -> bool:
        return edit.path == self._sighting.path and self._sighting.source in edit.written

    def _run_symbols(self, edit: Edit) -> list[str]:
        ran = self._ran.get(edit.path, ())
        return [symbol for symbol in edit.symbols if symbol and symbol in ran]

    def _mechanism(self, edit: Edit) -> str:
        path = self._sighting.path
        if self._wrote_the_line(edit):
            return f"wrote this line of {edit.path}"
        removed = _among(edit.removed, self._mentioned)
        ran = self._run_symbols(edit)
        symbols = ran or _among(edit.symbols, self._mentioned) or list(filter(None, edit.symbols))
        if edit.verb != "changed" or not (removed or symbols):
            change = f"{edit.verb} {edit.path}"
        elif removed:
            change = f"removed `{removed[0]}` from {edit.path}"
        else:
            change = f"changed `{symbols[0]}` in {edit.path}"
        if edit.path == path or not path:  # A report may not name the test's file.
            return change
        if chain := self._evidence.reach.get(edit.path):
            through = f" through {', '.join(chain[1:-1])}" if len(chain) > 2 else ""
            verb = "loads" if edit.path.endswith("conftest.py") else "imports"
            return f"{change}, which {path} {verb}{through}"
        used = edit.path in self._sighting.related or edit.path in self._ran
        return f"{change}, which {path} uses" if used else change


def _among(symbols: Iterable[str], names: frozenset[str]) -> list[str]:
    return [symbol for symbol in symbols if symbol.rpartition(".")[2] in names]
