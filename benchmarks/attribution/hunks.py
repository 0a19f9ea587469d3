"""Where a planted fault lies in the final tree, by a plain diff with and without it."""

import ast
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher

from benchmarks.support.checkouts import run


@dataclass(frozen=True, slots=True)
class FaultyHunk:
    path: str
    faulty: range
    """The fault's own lines. For a deletion, it is empty, and starts at the line after."""
    hunk: range
    """The whole run of lines, around those, that its action changed."""


def changed_lines(before: bytes, after: bytes) -> list[range]:
    """The numbers in `after` of each run of changed lines."""
    matcher = SequenceMatcher(None, before.splitlines(), after.splitlines(), autojunk=False)
    runs = (each for each in matcher.get_opcodes() if each[0] != "equal")
    return [range(start + 1, stop + 1) for _, _, _, start, stop in runs]


def locate(path: str, final: bytes, without_fault: bytes, without_action: bytes) -> FaultyHunk:
    faulty = _span(changed_lines(without_fault, final))
    around = (each for each in changed_lines(without_action, final) if _meet(each, faulty))
    return FaultyHunk(path, faulty, _span([faulty, *around]))


def locate_formatted(path: str, final: bytes, without_fault: bytes, command: str) -> FaultyHunk:
    """The hunk is all the lines over which the formatter spread the faulty statement's own code."""
    *argv, _ = shlex.split(command)
    mended, final = (run(*argv, "-", stdin=each).encode() for each in (without_fault, final))
    faulty = _span(changed_lines(mended, final))
    statements = (node for node in ast.walk(ast.parse(final)) if isinstance(node, ast.stmt))
    around = (lines for lines in map(_own_lines, statements) if _meet(lines, faulty))
    return FaultyHunk(path, faulty, _span([faulty, *around]))


def is_exact(truth: FaultyHunk, path: str, line: int, lines: Collection[int]) -> bool:
    """Whether a reported hunk shows the fault, and nothing outside its hunk."""
    if not truth.faulty:
        return (path, line) == (truth.path, truth.faulty.start) and not lines
    has_fault = not set(lines).isdisjoint(truth.faulty)
    return path == truth.path and has_fault and {line, *lines} <= set(truth.hunk)


def _own_lines(statement: ast.stmt) -> range:
    """Without the block that it opens."""
    assert statement.end_lineno
    body = getattr(statement, "body", None)
    return range(statement.lineno, body[0].lineno if body else statement.end_lineno + 1)


def _meet(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


def _span(runs: Iterable[range]) -> range:
    edges = [edge for each in runs for edge in (each.start, each.stop)]
    return range(min(edges), max(edges))
