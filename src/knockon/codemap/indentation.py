"""Finds the definition that holds each line of Python, going by indentation alone.

`Outline.enclosing` is exact. This is for half-finished code, which does not parse, and for the many
versions of a large file, which would cost too much to parse.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

HEADER = re.compile(r"\s*(?:async\s+)?(def|class)\s+(\w+)")
_STRING = re.compile(r"""#.*|('''|\"\"\")|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")


class Line(NamedTuple):
    """A line that is neither blank nor a comment."""

    number: int
    text: str
    indent: int
    role: Literal["header", "statement", "continuation"]
    """A continuation lies in a string, or begins by closing a bracket."""
    scope: str
    """The dotted name of the innermost class or function. A header lies in its own."""
    function: str
    """The same, of the innermost function."""


def read_lines(lines: Iterable[str], first_number: int = 0) -> Iterator[Line]:
    # Each open definition: its indentation, and the `scope` and `function` within it.
    definitions = [(-1, "", "")]
    quote = ""
    for number, text in enumerate(lines, first_number):
        code = text.lstrip()
        in_string = bool(quote)
        if not in_string and code[:1] in ("", "#"):
            continue
        if in_string or '"""' in text or "'''" in text:
            quote = _open_quote(text, quote)
        indent = len(text) - len(code)
        if in_string or code[0] in ")]}":
            yield Line(number, text, indent, "continuation", *definitions[-1][1:])
            continue
        while indent <= definitions[-1][0]:
            definitions.pop()
        _, scope, function = definitions[-1]
        if header := HEADER.match(code):
            scope = f"{scope}.{header[2]}".lstrip(".")
            function = scope if header[1] == "def" else function
            definitions.append((indent, scope, function))
        yield Line(number, text, indent, "header" if header else "statement", scope, function)


def scopes_of(lines: Sequence[str], numbers: Sequence[int]) -> list[str]:
    """The `scope` of each of these lines of code, which are counted from 0 and in order."""
    if not numbers:
        return []
    # Reading starts at the top-level definition above them, unless that may lie in a string.
    above = range(numbers[0], 0, -1)
    start = next((n for n in above if lines[n].startswith(("def ", "class ", "async def "))), 0)
    skipped = "\n".join(lines[:start])
    if skipped.count('"""') % 2 or skipped.count("'''") % 2:
        start = 0
    wanted = set(numbers)
    found = read_lines(lines[start : numbers[-1] + 1], start)
    return [line.scope for line in found if line.number in wanted]


def _open_quote(line: str, quote: str) -> str:
    """The triple quote that is open at the line's end, given the one open at its start."""
    position = 0
    while True:
        if quote:
            end = line.find(quote, position)
            if end < 0:
                return quote
            position, quote = end + 3, ""
        elif found := _STRING.search(line, position):
            position, quote = found.end(), found[1] or ""
        else:
            return ""
