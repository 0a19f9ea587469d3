"""The model of risk and resources, which learns from one review of a prediction at a time.

Its features are words that describe a call, such as `drops-logic`.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from posixpath import basename
from statistics import median
from types import SimpleNamespace
from typing import TypeVar

from knockon.causation.edits import read_edit
from knockon.codemap.modules import is_test
from knockon.schemas.records import Action, MissKind, Prediction, Review, Usage
from knockon.schemas.tree import Change
from knockon.text import listed, without_mark
from knockon.workspace.diff.hunks import find_hunks
from knockon.workspace.diff.long_text import split_lines

V = TypeVar("V")

_FIRST_VARIANCE = 1.0
_VARIANCE_OF_A_NAME = 0.3
"""A file or a program is seen seldom, and one accident should not condemn it."""
_LEAST_VARIANCE = 0.02
"""Projects and agents change, so no weight is ever final."""
_MAX_WORDS = 5000
_MAX_KINDS = 1000
_SAMPLES = 9

PRIORS = {
    "writes": -3.0,
    "opaque": 0.5,
    "unseen-edit": 1.0,
    "inert": -2.0,
    "prose": -2.5,
    "renames-locals": -1.0,
    "new-file": 0.5,
    "deleted-file": 0.5,
    "code": 0.8,
    "only-adds": -0.5,
    "drops-logic": 0.7,
    "drops-definition": 0.7,
    "signature": 0.5,
    "settings": 0.5,
    "tests:0": -0.7,
    "size:21+": 0.5,
    "foreseen": 6.5,
}
"""In log-odds. Any other word begins at 0."""

_PROSE = (".md", ".rst", ".adoc", ".png", ".jpg", ".svg")
_SETTINGS = (".toml", ".cfg", ".ini", ".yaml", ".yml", ".lock")
_LOGIC = re.compile(
    rb"""#.*|("[^"\n]*"|'[^'\n]*'|\b\d[\w.]*|[-+*/%<>=!&|^~]+"""
    rb"|\b(?:and|or|not|in|is|if|else|return|raise|True|False|None)\b)"
)
_SIGNATURE = re.compile(rb"\s*(?:async\s+def|def|class)\s")
_MAX_DESCRIBED = 30

_SURE = 0.9
_UNSUSPECTED = 0.05
_FACTOR = 5
_MARGINS = {"duration_s": (10, "s"), "cpu_s": (10, "s of CPU"), "max_rss_mb": (500, "MB")}
"""A miss is large when it is over both the factor and the margin."""


@dataclass(slots=True, kw_only=True)
class Model:
    """Bayesian logistic regression with independent weights, and a median of recent usage.

    Each weight has a variance, so a word that is new moves fast and one that is well known holds.
    """

    store: str = ""
    reviews: int = 0
    """How many of the store's reviews it has learnt from."""
    scored: int = 0
    harmed: int = 0
    squared_error: float = 0
    weights: dict[str, tuple[float, float]] = field(default_factory=dict)
    samples: dict[str, tuple[Usage, ...]] = field(default_factory=dict)

    def chance(self, features: Sequence[str]) -> float:
        """The chance that such a call causes a finding. With no features, it writes nothing."""
        if not features:
            return 0
        mean, variance = map(sum, zip(*map(self._weight, features), strict=True))
        return _logistic(mean / math.sqrt(1 + math.pi * variance / 8))

    def lesson(self, feature: str) -> float:
        """How far experience has moved this word's log-odds."""
        return self._weight(feature)[0] - PRIORS.get(feature, 0)

    def usage(self, kind: str) -> Usage:
        samples = self.samples.get(kind, (Usage(),))
        columns = zip(*((s.duration_s, s.cpu_s, s.max_rss_mb) for s in samples), strict=True)
        known = ([value for value in column if value is not None] for column in columns)
        duration_s, cpu_s, max_rss_mb = (round(median(each), 3) if each else None for each in known)
        return Usage(duration_s=duration_s, cpu_s=cpu_s, max_rss_mb=max_rss_mb)

    def learn(self, review: Review) -> None:
        self.reviews += 1
        if review.usage != Usage():
            recent = (*self.samples.get(review.kind, ()), review.usage)[-_SAMPLES:]
            keep_recent(self.samples, review.kind, recent, _MAX_KINDS)
        if not review.features:
            return
        self.harmed += review.harmed
        self.squared_error += (review.chance - review.harmed) ** 2
        if review.revised:  # Its first review was scored as harmless.
            self.squared_error -= review.chance**2
        else:
            self.scored += 1
        chance = self.chance(review.features)
        weights = {feature: self._weight(feature) for feature in review.features}
        curvature = chance * (1 - chance)
        damping = 1 + curvature * sum(variance for _, variance in weights.values())
        for feature, (mean, variance) in weights.items():
            mean += variance * (review.harmed - chance) / damping
            variance = max(_LEAST_VARIANCE, variance * (1 - variance * curvature / damping))
            keep_recent(self.weights, feature, (mean, variance), _MAX_WORDS)

    def _weight(self, feature: str) -> tuple[float, float]:
        variance = _VARIANCE_OF_A_NAME if ":" in feature else _FIRST_VARIANCE
        return self.weights.get(feature) or (PRIORS.get(feature, 0), variance)


def keep_recent(table: dict[str, V], key: str, value: V, most: int) -> None:
    """Store the value. Beyond `most`, the one that was stored longest ago makes room."""
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]


def _logistic(odds: float) -> float:
    return (1 + math.tanh(odds / 2)) / 2


def of_changes(changes: Sequence[Change], read: Callable[[str], bytes]) -> list[str]:
    """A harmless edit does not make up for a risky one beside it, so it counts only alone."""
    each = [list(_of_change(change, read)) for change in changes[:_MAX_DESCRIBED]]
    weighty = [words for words in each if len(words) > 1]
    return [word for words in weighty for word in words] or (each[0] if each else ["inert"])


def of_reach(tests: int, files: int) -> list[str]:
    return [f"tests:{_bucket(tests)}", *([f"files:{_bucket(files)}"] if files > 1 else [])]


def _of_change(change: Change, read: Callable[[str], bytes]) -> Iterator[str]:
    path = change.path
    if path.endswith(_PROSE):
        yield "prose"
        return
    edit = read_edit(change, SimpleNamespace(get=read))
    if edit.inert or edit.renames:
        yield "inert" if edit.inert else "renames-locals"
        return
    yield f"path:{path}"
    yield _kind(path)
    if not (change.before and change.after):
        yield "new-file" if change.after else "deleted-file"
        return
    if change.before.kind == change.after.kind == "file":
        sides = (read(entry.blob) for entry in (change.before, change.after))
        old, new = (split_lines(without_mark(content)) for content in sides)
        hunks = list(find_hunks(old, new))
        removed = [line for start, stop, _, _ in hunks for line in old[start:stop]]
        added = [line for _, _, start, stop in hunks for line in new[start:stop]]
        yield f"size:{_bucket(max(len(removed), len(added)))}"
        if not removed:
            yield "only-adds"
        if path.endswith(".py"):
            yield from _of_code(removed, added)
            if edit.removed:
                yield "drops-definition"
            if "" in edit.symbols:
                yield "top-level"


def _of_code(removed: Sequence[bytes], added: Sequence[bytes]) -> Iterator[str]:
    def logic(lines: Sequence[bytes]) -> Counter[bytes]:
        return Counter(filter(None, _LOGIC.findall(b"".join(line[:1000] for line in lines))))

    if logic(removed) - logic(added):
        yield "drops-logic"
    elif removed and logic(added) - logic(removed):
        yield "adds-logic"
    if any(map(_SIGNATURE.match, removed)):
        yield "signature"


def _kind(path: str) -> str:
    if path.endswith(".py"):
        return "test" if is_test(path) else "code"
    return "settings" if path.endswith(_SETTINGS) else f"type:{basename(path).rpartition('.')[2]}"


def _bucket(count: int) -> str:
    buckets = ((0, "0"), (1, "1"), (5, "2-5"), (20, "6-20"))
    return next((name for most, name in buckets if count <= most), "21+")


def review(action: Action, name: str, *, harmed: bool, revised: bool) -> Review:
    """Compare an action with its prediction. With `revised`, only the harm is news."""
    expected = action.prediction or Prediction()
    # A call that failed early, or went on in the background, says little of what such calls take.
    measured = action.result == "ok" and not (revised or action.background)
    used = Usage(duration_s=action.duration_s, cpu_s=action.cpu_s, max_rss_mb=action.max_rss_mb)
    # An edit that never happened is no sign that such edits are safe.
    tried = bool(action.changed or harmed) or not expected.files
    misses: dict[str, MissKind] = {}
    if tried:
        misses |= dict.fromkeys(_of_risk(expected, harmed), "risk")
    if not revised:
        misses |= dict.fromkeys(_of_files(expected, action), "files")
    if measured:
        misses |= dict.fromkeys(_of_usage(expected.usage, used), "usage")
    return Review(
        id=name,
        action=action.id,
        chance=expected.chance,
        harmed=harmed,
        features=expected.features if tried else (),
        kind=expected.kind,
        usage=used if measured else Usage(),
        misses=tuple(misses),
        miss_kinds=tuple(misses.values()),
        revised=revised,
    )


def _of_risk(expected: Prediction, harmed: bool) -> Iterator[str]:
    if harmed and expected.chance < _UNSUSPECTED:
        yield f"It caused a finding, though its risk was put at {expected.chance:.0%}."
    elif not harmed and expected.chance > _SURE:
        yield f"It caused no finding, though its risk was put at {expected.chance:.0%}."


def _of_files(expected: Prediction, action: Action) -> Iterator[str]:
    def is_near(path: str, named: str) -> bool:
        return f"{path}/".startswith(f"{named}/") or named.startswith(f"{path}/")

    if expected.exact and not action.ambiguous_with and "." not in expected.files:
        others = [p for p in action.changed if not any(is_near(p, f) for f in expected.files)]
        if others:
            yield f"It also changed {listed(others)}."


def _of_usage(expected: Usage, used: Usage) -> Iterator[str]:
    for name, (margin, unit) in _MARGINS.items():
        usual, now = getattr(expected, name), getattr(used, name)
        if usual is not None and now is not None and now > max(_FACTOR * usual, usual + margin):
            yield f"It took {now:.0f} {unit}, where {usual:.1f} was expected."
