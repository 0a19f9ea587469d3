"""Finds the step that another one turned out to need, from what its failure says. Pure."""

import re
from collections.abc import Collection, Sequence
from posixpath import basename, splitext

from knockon.adaptation.plans.scope import covers, is_pattern
from knockon.schemas.plans import Dependency, Step

NAMED = 0.8
"""The failure names something that the other step makes."""
NEAR = 0.5
"""The other step changes a file that the failure has to do with."""

_QUOTED = re.compile(r"""['"`]([\w./-]{2,200})['"`]""")
_MISSING = re.compile(r"No module named '(?:[\w.]*\.)?(\w+)'")


def prerequisite(
    step: Step, others: Sequence[Step], text: str, paths: Collection[str]
) -> Dependency | None:
    """The likeliest of `others`. `text` and `paths` are the failure's evidence."""
    names = {part for quoted in _QUOTED.findall(text) for part in re.split("[./]", quoted)}
    names -= {"", *_symbol_names(step)}
    scored = [(_likelihood(step, other, text, names, paths), other) for other in others]
    strength, best = max(scored, key=lambda pair: pair[0], default=(0, step))
    if not strength:
        return None
    return Dependency(source=step.id, target=best.id, kind="needs", strength=strength)


def _likelihood(
    step: Step, other: Step, text: str, names: Collection[str], paths: Collection[str]
) -> float:
    made = [path for path in other.creates if "::" not in path and not is_pattern(path)]
    if any(basename(path) in text or _module(path) in names for path in made):
        return NAMED
    if any(name in names for name in _symbol_names(other, only_new=True)):
        return NAMED
    if any(_defines(other.run, name) for name in names):
        return NAMED
    if any(_writes_module(other, name) for name in _MISSING.findall(text)):
        return NAMED
    near = (*paths, *step.footing.uses, *step.footing.writes)
    return NEAR * any(covers(other.footing.writes, path) for path in near)


def _writes_module(step: Step, name: str) -> bool:
    """For a step that does not declare what it creates."""
    named = " ".join([step.run, *step.footing.writes])
    return bool(re.search(rf"\b{name}(/__init__)?\.py\b", named))


def _module(path: str) -> str:
    return basename(splitext(path)[0].removesuffix("/__init__"))


def _symbol_names(step: Step, *, only_new: bool = False) -> list[str]:
    symbols = step.creates if only_new else (*step.symbols, *step.creates)
    return [re.split("::|[.]", each)[-1] for each in symbols if "::" in each]


def _defines(command: str, name: str) -> bool:
    if name not in command:
        return False
    word = re.escape(name)
    opening = r"(?:def|class|function|const|let|fn|func)"
    return bool(re.search(rf"{opening} {word}\b|(?:^|\\n|['\"\s]){word}(?::[^=\n]+)? = ", command))
