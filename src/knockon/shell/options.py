"""Splits a command's arguments into options and operands."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Options:
    """A command's options, each with its value, and its operands. `names` has spaces between."""

    given: list[tuple[str, str]]
    operands: list[str]

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    def values(self, names: str) -> list[str]:
        wanted = names.split()
        return [value for name, value in self.given if name in wanted]

    def value(self, names: str) -> str:
        return next(reversed(self.values(names)), "")

    def operand(self, at: int, default: str = "") -> str:
        return self.operands[at] if at < len(self.operands) else default


def read_options(arguments: Sequence[str], valued: str = "", *, stop: bool = False) -> Options:
    """As GNU getopt does. `valued` take a value. With `stop`, an operand ends the options."""
    takes_value = valued.split()
    found = Options([], [])
    words = iter(arguments)
    for word in words:
        if word == "--":
            found.operands.extend(words)
        elif word[:1] != "-" or word == "-":
            found.operands.extend((word, *words) if stop else (word,))
        elif word in takes_value:
            found.given.append((word, next(words, "")))
        elif word[1] == "-":
            name, _, value = word.partition("=")
            found.given.append((name, value))
        else:
            for at, letter in enumerate(word[1:40], start=2):
                if f"-{letter}" in takes_value:
                    found.given.append((f"-{letter}", word[at:] or next(words, "")))
                    break
                found.given.append((f"-{letter}", ""))
    return found


def subcommands(arguments: Sequence[str]) -> list[list[str]]:
    """Ways to read the first operands, when it is not known which options take a value."""
    readings: list[list[str]] = [[]]
    doubtful = False
    for word in arguments[:60]:
        if word[:1] not in "-+":
            skipping = readings[-8:] if doubtful else []
            readings = [[*words, word[:200]] for words in readings] + skipping
        doubtful = word.startswith("-") and "=" not in word
    return readings[-24:] + readings[:1] if len(readings) > 24 else readings
