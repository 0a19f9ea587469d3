"""Reads `file:line:col: message` and its kin."""

import re
from collections.abc import Iterable, Iterator

from knockon.observers.commands.model_places import PathFinder
from knockon.observers.commands.model_problems import MAX_MESSAGE, Problem

_PLACE = re.compile(
    r"\s*(?:\[(?P<level>ERROR|WARNING|WARN|INFO)\] )?(?P<path>[^\s:][^:]{0,500}?)"
    r"(?::(?P<line>\d{1,9})(?::(?P<column>\d{1,9})(?:-[\d:]+)?)?(?::| -|(?= )|$)"
    r"|(?:\(|:\[)(?P<line2>\d{1,9})(?:, ?(?P<column2>\d{1,9}))?[\d,]*(?:\) ?:|\])"
    r"|: line (?P<line3>\d{1,9})(?:, col (?P<column3>\d{1,9}))?[,:])(?P<text>.*)"
)
_ARROW = re.compile(r"\s*--> (?P<path>[^:]+):(?P<line>\d{1,9}):(?P<column>\d{1,9})$")
_UNDER_FILE = re.compile(r"\s+(?P<line>\d{1,9}):(?P<column>\d{1,9})\s+(?P<text>\S.*)")
_LEVEL = re.compile(
    r"(?P<level>(?:fatal )?error|warning|warn|note|help|hint|info|information|remark)"
    r"(?:(?:\[| )(?P<rule>[A-Z]{1,6}\d{1,6})\]?:|:| -|\s{2})\s*",
    re.IGNORECASE,
)
_LEADING_RULE = re.compile(r"([A-Z]{1,6}\d{2,6}):? (?:\[\*\] )?")
_TRAILING_RULE = re.compile(r"(?: \[([\w@/=.-]{2,80})\]|  ([a-z@][\w/-]{1,80}))$")
_ASIDES = frozenset({"note", "help", "hint", "info", "information", "remark"})


def read_lines(lines: Iterable[str], places: PathFinder) -> Iterator[Problem]:
    """The problems in files of the tree. Every other line is chatter."""
    previous, scrub = "", places.sources.scrub
    heading: str | None = None
    for text in lines:
        problem = None
        if heading and (found := _UNDER_FILE.match(text)):  # ESLint's default
            problem = _line_problem(heading, found, scrub(found["text"]))
        elif found := _ARROW.match(text):  # rustc's and ruff's
            problem = _line_problem(places.file(found["path"]), found, scrub(previous))
        elif found := _PLACE.match(text):
            problem = _line_problem(places.file(found["path"]), found, scrub(found["text"]))
        elif text and not text[0].isspace():
            heading = places.file(text)
        previous = text
        if problem:
            yield problem


def _line_problem(path: str | None, found: re.Match[str], text: str) -> Problem | None:
    if path is None:
        return None
    parts = found.groupdict()
    level, rule, text = parts.get("level") or "error", "", text.strip()
    if labelled := _LEVEL.match(text):
        level, rule, text = labelled["level"], labelled["rule"], text[labelled.end() :]
    if not rule and (leading := _LEADING_RULE.match(text)):
        rule, text = leading[1], text[leading.end() :]
    if not rule and (trailing := _TRAILING_RULE.search(text)):
        rule, text = trailing[1] or trailing[2], text[: trailing.start()]
    if level.lower() in _ASIDES or not text:
        return None

    def number(name: str) -> int | None:
        return int(parts[name] or parts.get(f"{name}2") or parts.get(f"{name}3") or 0) or None

    is_warning = level.lower().startswith("warn")
    return Problem(
        path=path,
        line=number("line"),
        column=number("column"),
        rule=rule or ("warning" if is_warning else "error"),
        message=text.strip()[:MAX_MESSAGE],
        is_warning=is_warning,
    )
