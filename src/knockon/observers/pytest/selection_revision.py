"""Which parts of a Python file differ between two versions.

It goes by indentation, and only in the blocks that differ, so a large file costs no parse and
any syntax will do. A mistake here can change the order of the tests and nothing else.
"""

import keyword
import re
from collections import Counter
from dataclasses import dataclass

from knockon.codemap.parsing import decode

_BLOCK = re.compile(r"\n\n(?=class |def |async def |@)")
_HEADER = re.compile(r"(?:async\s+)?(def|class)\s+(\w+)")
_STRING = re.compile(r"""#.*|('''|\"\"\")|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_WORD = re.compile(r"[^\W\d]\w+")
_DOCSTRING = ('"', "'", 'r"', "r'")


@dataclass(frozen=True, slots=True, kw_only=True)
class Revision:
    functions: frozenset[str]
    """The dotted names of those that were changed, added or removed."""
    structural: bool
    """Code that runs on import changed, or a function is gone."""
    names: frozenset[str]
    """What such code, and any function that came or went, is about."""


def compare(before: bytes, after: bytes) -> Revision:
    old, new = (Counter(_BLOCK.split(decode(content))) for content in (before, after))
    was, was_loose = _divide("\n".join(old - new))
    now, now_loose = _divide("\n".join(new - old))
    names = {part for name in was.keys() ^ now.keys() for part in name.split(".")[-2:]}
    gone, come = was_loose - now_loose, now_loose - was_loose
    for scope, statement in gone | come:
        subject = [word for word in _WORD.findall(statement[:200]) if not keyword.iskeyword(word)]
        names.update(scope.split("."), subject[:1])
    names |= _words(gone) ^ _words(come)
    return Revision(
        functions=frozenset(n for n in was.keys() | now.keys() if was.get(n) != now.get(n)),
        structural=bool(gone or come or was.keys() - now.keys()),
        names=frozenset(name for name in names if name and not keyword.iskeyword(name)),
    )


def functions_naming(content: bytes, names: frozenset[str]) -> list[str]:
    """The functions that mention any of `names`, or that belong to a class among them."""
    blocks = (block for block in _BLOCK.split(decode(content)) if any(n in block for n in names))
    return [
        function
        for function, lines in _divide("\n".join(blocks))[0].items()
        if not names.isdisjoint(_WORD.findall(" ".join([function, *lines])))
    ]


def _words(statements: set[tuple[str, str]]) -> set[str]:
    return {word for _, statement in statements for word in _WORD.findall(statement)}


def _divide(text: str) -> tuple[dict[str, list[str]], set[tuple[str, str]]]:
    """Each function's own lines, and the statements outside functions, each with its class."""
    functions: dict[str, list[str]] = {}
    loose: list[tuple[str, list[str]]] = []
    # Each open definition: its indentation, its name, and the lines of the function around it.
    scopes: list[tuple[int, str, list[str] | None]] = [(-1, "", None)]
    decorators: list[str] = []
    current: list[str] = []
    quote = ""
    depth = 0
    for line in text.split("\n"):
        code, in_string = line.lstrip(), bool(quote)
        if not in_string and code[:1] in ("", "#"):
            continue
        if quote or '"""' in line or "'''" in line:
            quote = _open_quote(line, quote)
        indent = len(line) - len(code)
        if in_string or code[0] in ")]}":
            (decorators or current).append(line)
            continue
        while indent <= scopes[-1][0]:
            scopes.pop()
        _, scope, body = scopes[-1]
        if header := _HEADER.match(code):
            name = f"{scope}.{header[2]}".lstrip(".")
            if header[1] == "def":
                body = functions.setdefault(name, [])
            elif body is None:
                loose.append((name, []))
            current = loose[-1][1] if body is None else body
            current += [*decorators, line]
            decorators, depth = [], len(line)
            scopes.append((indent, name, body))
        elif decorators or code[0] == "@":
            decorators.append(line)
        elif body is not None:
            (current := body).append(line)
        elif indent > depth:
            current.append(line)
        else:
            loose.append((scope, current := [line]))
            depth = indent
    statements = ((scope, "\n".join(lines)) for scope, lines in loose)
    return functions, {
        (scope, statement)
        for scope, statement in statements
        if ">>>" in statement or not statement.lstrip().startswith(_DOCSTRING)
    }


def _open_quote(line: str, quote: str) -> str:
    """The triple quote that is open at the line's end, given the one open at its start."""
    position = 0
    while True:
        if quote:
            if (end := line.find(quote, position)) < 0:
                return quote
            position, quote = end + 3, ""
        elif found := _STRING.search(line, position):
            position, quote = found.end(), found[1] or ""
        else:
            return ""
