"""The errors that vitest prints, and leaves out of its JSON report."""

import re
from collections.abc import Iterable, Iterator

from knockon.observers.commands.model import MAX_TEXT, Case, PathFinder

_MAX_LINES = 40
_HEADING = re.compile(r"⎯+ (.+?)(?: \d+)? ⎯+$")
_FAILED = re.compile(r" ?FAIL +(?:\|[^|]*\| +)?(.+)")
_FAILED_SUITES = "Failed Suites"
_UNHANDLED = re.compile(r"Unhandled (?!Errors$).+|Uncaught .+")


def read_vitest_errors(lines: Iterable[str], finder: PathFinder) -> Iterator[Case]:
    """Those in the hooks of a `describe`, and those that belong to no test or suite."""
    for heading, block in _blocks(lines):
        groups = [found[1] for found in map(_FAILED.match, block) if found]
        said = [line for line in block if not _FAILED.match(line)]
        text = "\n".join(said)[:MAX_TEXT]
        if _UNHANDLED.fullmatch(heading) and said:
            yield Case(path="", name="", outcome="unhandled", message=said[0], text=text)
        for group in groups if heading == _FAILED_SUITES else ():
            file, _, name = group.partition(" > ")
            if name and (path := finder.place(file)):
                yield Case(path=path, name=name, outcome="unhandled", text=text)


def _blocks(lines: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """The first lines after each rule that is drawn, with the heading that they come under."""
    heading = ""
    block: list[str] = []
    for line in lines:
        if line.startswith("⎯"):
            yield heading, block
            found = _HEADING.match(line)
            heading, block = found[1] if found else heading, []
        elif line and len(block) < _MAX_LINES:
            block.append(line)
    yield heading, block
