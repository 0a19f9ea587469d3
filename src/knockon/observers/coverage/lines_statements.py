"""The statements of a Python file that a test can be seen to run."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from knockon.codemap.parsing import decode, parse
from knockon.schemas.observations import fingerprint

_PRAGMA = re.compile(r"#\s*pragma[:\s]?\s*no\s*cover", re.IGNORECASE)
_NEVER_IN_TESTS = re.compile(
    r"(\w+\.)?TYPE_CHECKING|__name__ == '__main__'|'__main__' == __name__|False|0"
)
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
# Some Pythons compile these to nothing, and so never report their lines.
_UNSEEN = (
    *(ast.Pass, ast.Break, ast.Continue, ast.Global, ast.Nonlocal),
    *(ast.Try, ast.TryStar, ast.ExceptHandler, ast.match_case),
)
_LAYOUT = (tokenize.NEWLINE, tokenize.INDENT)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True, slots=True)
class Statement:
    """For one that has a block, only its heading."""

    symbol: str
    """The function that it is in, dotted; `""` for what runs on import."""
    first: int
    last: int
    shape: str
    """Stays the same through changes of layout and comments."""


def statements_in(content: bytes, *, shapes: bool = True) -> tuple[Statement, ...] | None:
    """In the file's order; `None` if it does not parse."""
    text = decode(content)
    if (module := parse(text)) is None:
        return None
    lines = text.split("\n")
    exempt = {n for n, line in enumerate(lines, 1) if "#" in line and _PRAGMA.search(line)}

    def walk(block: Sequence[Any], symbol: str, prefix: str) -> Iterator[Statement]:
        for node in block:
            first, last = _span(node)
            is_exempt = not exempt.isdisjoint(range(first, last + 1))
            if isinstance(node, ast.If) and (is_exempt or _is_never_in_tests(node.test)):
                yield from walk(node.orelse, symbol, prefix)
            elif not is_exempt:
                if _is_executable(node):
                    yield Statement(symbol, first, last, _shape(node) if shapes else "")
                if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
                    name = prefix + node.name
                    inner = name if isinstance(node, _FUNCTIONS) else symbol
                    yield from walk(node.body, inner, f"{name}.")
                    continue
                for field in _BLOCKS:
                    inside = getattr(node, field, ())
                    if inside and not (field in ("orelse", "finalbody") and is_spared(inside)):
                        yield from walk(inside, symbol, prefix)

    def is_spared(block: Sequence[ast.stmt]) -> bool:
        """`else` and `finally` have no node, so a pragma on them is on the line above the block."""
        above = block[0].lineno - 1
        return above in exempt and lines[above - 1].lstrip().startswith(("else", "finally"))

    try:
        return tuple(walk(module.body, "", ""))
    except RecursionError:
        return None


def behaviour_of(content: bytes) -> str:
    """The same for two files that differ only in blank lines and comments other than pragmas."""
    text = decode(content)
    try:
        words = [
            (token.type, "" if token.type in _LAYOUT else token.string)
            for token in tokenize.generate_tokens(io.StringIO(text).readline)
            if token.type not in (tokenize.NL, tokenize.COMMENT) or _PRAGMA.search(token.string)
        ]
    except (tokenize.TokenError, SyntaxError):
        return fingerprint(text)
    return fingerprint(repr(words))


def _span(node: Any) -> tuple[int, int]:
    if isinstance(node, ast.match_case):
        return node.pattern.lineno, node.pattern.lineno
    first = min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])
    if not any(hasattr(node, field) for field in _BLOCKS):
        return first, node.end_lineno
    parts = (part for value in _heading(node) for part in ast.walk(value))
    return first, max([node.lineno, *(getattr(part, "end_lineno", 0) for part in parts)])


def _heading(node: ast.AST) -> Iterator[ast.AST]:
    for field, value in ast.iter_fields(node):
        if field not in _BLOCKS:
            values = value if isinstance(value, list) else [value]
            yield from (each for each in values if isinstance(each, ast.AST))


def _shape(node: ast.AST) -> str:
    parts = [type(node).__name__, str(getattr(node, "name", "")), *map(ast.dump, _heading(node))]
    return fingerprint(" ".join([*parts, getattr(node, "module", None) or ""]))


def _is_never_in_tests(test: ast.expr) -> bool:
    subject = test.left if isinstance(test, ast.Compare) else test
    is_simple = isinstance(subject, ast.Name | ast.Attribute | ast.Constant)
    return is_simple and _NEVER_IN_TESTS.fullmatch(ast.unparse(test)) is not None


def _is_executable(node: ast.AST) -> bool:
    match node:
        case ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
            return False
        case ast.If(test=ast.Constant()) | ast.While(test=ast.Constant()):
            return False
        case ast.Raise(exc=ast.Name(id=name) | ast.Call(func=ast.Name(id=name))):
            return name != "NotImplementedError"
    return not isinstance(node, _UNSEEN)
