"""What is wrong with a plan, and where."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from knockon.text import clip

Code: TypeAlias = Literal["", "cannot-fail"]
"""The kind of a fault, where something depends on that."""
MAX_SUGGESTIONS = 50
"""Each one is a search, so a plan with very many faults gets them for the first ones only."""


@dataclass(frozen=True, slots=True)
class Fault:
    """One thing that is wrong with a file, and where."""

    place: str
    line: int | None
    message: str
    code: Code = ""


class PlanKey(NamedTuple):
    """A value's position in a plan."""

    step: str = ""
    """Its id, or `steps[2]` for one that has none to go by. Empty for the top of the plan."""
    key: str = ""
    entry: str = ""

    @property
    def place(self) -> str:
        if not self.step:
            return self.key or "plan"
        if self.step.endswith("]"):
            return f"{self.step}.{self.key}".removesuffix(".")
        return f'step "{self.step}": {self.key}'.removesuffix(": ")


class Remarks:
    """Gathers the faults and warnings of one plan."""

    def __init__(self) -> None:
        self.lines: dict[PlanKey, int | None] = {}
        self.unread: set[PlanKey] = set()
        """Values that were refused, about whose absence nothing more is to be said."""
        self._faults: dict[Fault, None] = {}
        self._warnings: dict[Fault, None] = {}
        self._suggestions = 0

    @property
    def faults(self) -> list[Fault]:
        return sorted(self._faults, key=lambda fault: fault.line or 0)

    @property
    def warnings(self) -> list[Fault]:
        return sorted(self._warnings, key=lambda fault: fault.line or 0)

    def fault(self, spot: PlanKey, message: str, line: int | None = None) -> None:
        self._faults[Fault(spot.place, line or self._line(spot), message)] = None

    def warn(self, spot: PlanKey, message: str, code: Code = "") -> None:
        self._warnings[Fault(spot.place, self._line(spot), message, code)] = None

    def suggest(self, wrong: str, known: Iterable[str]) -> str:
        """A sentence to append, or nothing."""
        self._suggestions += 1
        if self._suggestions > MAX_SUGGESTIONS:
            return ""
        near = difflib.get_close_matches(wrong[:200], sorted(set(known)), n=1)
        return f" Did you mean {quoted(near[0])}?" if near else ""

    def _line(self, spot: PlanKey) -> int | None:
        nearer_first = (spot, PlanKey(spot.step, spot.key), PlanKey(spot.step))
        return next(filter(None, map(self.lines.get, nearer_first)), None)


def printable(text: str, limit: int = 120) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in clip(text, limit))


def quoted(text: str) -> str:
    return f"`{printable(text)}`"
