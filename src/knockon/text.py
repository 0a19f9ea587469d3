"""Reading bytes as text, and fitting text, counts and lists into a message."""

import codecs
import io
import json
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import IO, AnyStr

MARK = codecs.BOM_UTF8
"""The byte order mark with which some editors begin a UTF-8 file."""
_TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")


def as_text(content: bytes | bytearray, *, errors: str = "replace") -> str:
    """What a person saved or a program printed: UTF-8, or UTF-16 or UTF-32, less any mark."""
    return content.decode(json.detect_encoding(content), errors)


def text_stream(content: IO[bytes], start: bytes) -> io.TextIOWrapper:
    """As `as_text`, for what is too large to read at once. `start` is its first four bytes."""
    return io.TextIOWrapper(content, json.detect_encoding(start))


def without_mark(content: AnyStr) -> AnyStr:
    """For text that others have decoded, and for bytes that are compared and never decoded."""
    if isinstance(content, str):
        return content.removeprefix(MARK.decode())
    return content.removeprefix(MARK)


def plain_text(text: str) -> str:
    """What a program printed, without terminal codes, and fit to be stored."""
    return _TERMINAL_CODE.sub("", text).encode("utf-8", "backslashreplace").decode()


def clip(text: str, limit: int) -> str:
    """At most `limit` characters, the last of which shows that more followed."""
    if len(text) <= limit:
        return text
    return text[: limit - 1] + "…"


def one_line(text: str, limit: int) -> str:
    """`text` with each run of white space as one space, clipped."""
    return clip(" ".join(text.split()), limit)


def counted(number: float, noun: str) -> str:
    """Such as "1 file" or "1,200 files"."""
    ending = "" if number == 1 else "s"
    return f"{number:,.0f} {noun}{ending}"


def and_more(count: int) -> str:
    """What follows a list that leaves out `count` items: " and 3 more", or nothing."""
    return f" and {count:,} more" if count > 0 else ""


def listed(names: Sequence[str], most: int = 3, *, total: int = 0) -> str:
    """Such as "a, b, c and 2 more". `total` counts them all, if `names` has only the first."""
    shown = names[:most]
    return ", ".join(shown) + and_more((total or len(names)) - len(shown))


def first_lines(lines: Sequence[str], most: int) -> list[str]:
    """At most that many, and then a line that counts the rest."""
    if len(lines) <= most:
        return list(lines)
    return [*lines[:most], and_more(len(lines) - most).lstrip()]


def consecutive(numbers: Iterable[int]) -> tuple[tuple[int, int], ...]:
    """The first and the last of each run in numbers that are in order."""
    runs: list[tuple[int, int]] = []
    for each in numbers:
        first = runs.pop()[0] if runs and runs[-1][1] == each - 1 else each
        runs.append((first, each))
    return tuple(runs)


def backticks_for(text: str, least: int = 1) -> str:
    """A run of them that nothing in `text` can close."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code_span(text: str) -> str:
    """`text` as Markdown code, on one line."""
    ticks = backticks_for(text)
    pad = " " if "`" in text else ""
    return f"{ticks}{pad}{' '.join(text.splitlines())}{pad}{ticks}"


def in_words(size_bytes: float) -> str:
    """A size in KB, MB or GB."""
    if size_bytes < 2**20:
        return f"{size_bytes / 2**10:,.0f} KB"
    unit, name = (2**30, "GB") if size_bytes >= 2**30 else (2**20, "MB")
    return f"{size_bytes / unit:,.1f} {name}"


def addressed(text: str, folder: object, command: str = "knockon") -> str:
    """The text, with each of our commands in backticks made to act on that folder's workspace.

    Each working tree counts its own ids, so in another one the same id means something else.
    """
    named = f"`{command} -C {shlex.quote(str(folder))} "
    return re.sub(f"`{re.escape(command)} (?!-C )", lambda _: named, text)
