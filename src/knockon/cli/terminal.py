"""Prints text that others wrote as text: no markup, and no control codes."""

import contextlib
import io
import json
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache

from rich.console import Console
from rich.text import Text

Part = str | tuple[str, str]
"""Text, or text and its style."""

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@cache
def _console(*, stderr: bool) -> Console:
    if isinstance(stream := sys.stderr if stderr else sys.stdout, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # Not every terminal has our arrows.
    return Console(stderr=stderr, soft_wrap=True, highlight=False)


def harmless(text: str) -> str:
    """Control codes, and the bytes of a name that is not UTF-8, are spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1].replace("\\udc", "\\x"), text)


def one_line(text: str, limit: int = 100) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'s' * (number != 1)}"


def say(*parts: Part, stderr: bool = False) -> None:
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    _console(stderr=stderr).print(Text.assemble(*((harmless(t), style) for t, style in styled)))


def note(*parts: Part) -> None:
    say(*parts, stderr=True)


def say_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def say_diff(diff: str, indent: str = "") -> None:
    styles = {"+++": "bold", "---": "bold", "diff": "bold", "@@": "cyan", "+": "green", "-": "red"}
    for line in diff.removesuffix("\n").split("\n") if diff else ():
        style = next((style for mark, style in styles.items() if line.startswith(mark)), "")
        say(indent, (line.removesuffix("\r"), style))


@contextlib.contextmanager
def progress(text: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, and nothing elsewhere. Yields a way to change its text."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    with _console(stderr=True).status(Text(text)) as status:
        yield lambda text: status.update(Text(harmless(text)))
