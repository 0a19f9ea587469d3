"""Finds a Python file's statements, which of them have changed, and which the tests ran."""

import ast
import io
import os
import re
import tokenize
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from posixpath import dirname
from typing import Any

from knockon.codemap.parsing import decode, parse
from knockon.observers.pytest.launch import is_config
from knockon.project.file_kinds import is_pytest_file
from knockon.schemas.observations import fingerprint
from knockon.schemas.tree import Change
from knockon.workspace.diff.hunks import find_hunks

_REMEMBERED_FILES = 20_000
_REMEMBERED_IN_DETAIL = 256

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
    """A statement that a test can be seen to run. Of one that has a block, only the heading."""

    symbol: str
    """The function that it is in, dotted; `""` for what runs on import."""
    first: int
    last: int
    shape: str
    """Stays the same through changes of layout and comments."""


def statements_in(content: bytes, *, shapes: bool = True) -> tuple[Statement, ...] | None:
    """In the file's order; `None` if it does not parse."""
    text = decode(content)
    module = parse(text)
    if module is None:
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
                    lacks_node = field in ("orelse", "finalbody")
                    if inside and not (lacks_node and has_pragma_above(inside)):
                        yield from walk(inside, symbol, prefix)

    def has_pragma_above(block: Sequence[ast.stmt]) -> bool:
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


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """What one run of the tests went through."""

    blobs: Mapping[str, str]
    """The tree that the tests ran on."""
    packages: object
    ran: Mapping[str, int]
    """For each Python file, a bit mask over its statements."""
    opened: frozenset[str]
    exact: frozenset[str]
    """The files in which no line that ran can have been missed."""
    unchecked: frozenset[str]
    """Files in roots whose tests could not run."""


class Coverage:
    """Facts about files by their content. It blocks, so call it in a thread."""

    def __init__(self, read_blob: Callable[[str], bytes]) -> None:
        self._read = read_blob
        self._spans = lru_cache(_REMEMBERED_FILES)(self._find_spans)
        self._behaviour = lru_cache(_REMEMBERED_FILES)(lambda blob: behaviour_of(read_blob(blob)))
        self._edited = lru_cache(_REMEMBERED_IN_DETAIL)(self._find_edited)
        self.statements = lru_cache(_REMEMBERED_IN_DETAIL)(
            lambda blob: statements_in(read_blob(blob)) if blob else ()
        )

    def differs(self, old: str, new: str) -> bool:
        """Whether two versions of a Python file may behave differently. `""` is no file."""
        return old != new and (not (old and new) or self._behaviour(old) != self._behaviour(new))

    def changed(self, changes: Sequence[Change], code: Collection[str]) -> dict[str, list[int]]:
        """For each file of `code`, the positions of the statements that the baseline lacked.

        One that was only laid out anew, or moved with its function, has not changed.
        """
        pairs = {c.path: blobs_of(c) for c in changes if c.path.endswith(".py")}
        known = Counter(
            _identity(each) for old, _ in pairs.values() for each in self.statements(old) or ()
        )
        edited: dict[str, list[tuple[int, Statement]]] = defaultdict(list)
        for path, (old, new) in pairs.items():
            positions = self._edited(old, new)
            for position, statement in enumerate(self.statements(new) or ()):
                if position in positions:
                    edited[path].append((position, statement))
                else:
                    known[_identity(statement)] -= 1
        changed: dict[str, list[int]] = defaultdict(list)
        for path, found in edited.items():
            for position, statement in found:
                known[_identity(statement)] -= 1
                if known[_identity(statement)] < 0 and path in code:
                    changed[path].append(position)
        return dict(changed)

    def read_records(
        self, records: bytes, blobs: Mapping[str, str]
    ) -> tuple[dict[str, int], frozenset[str]]:
        """`Run.ran` and `Run.opened`, from what `pytest/child/line_tracer.py` wrote."""
        lines: dict[str, set[int]] = defaultdict(set)
        for found in re.finditer(rb"(\d+) ([^\0]+)\0", records):
            lines[os.fsdecode(found[2])].add(int(found[1]))
        ran = {}
        for path, seen in lines.items():
            if path.endswith(".py") and path in blobs and not is_pytest_file(path):
                spans = self._spans(blobs[path]) or array("I")
                ran[path] = sum(
                    1 << position
                    for position, first in enumerate(spans[::2])
                    if not seen.isdisjoint(range(first, spans[2 * position + 1] + 1))
                )
        return ran, frozenset(path for path, seen in lines.items() if 0 in seen)

    def percent(self, run: Run, code: Collection[str]) -> float | None:
        paths = [path for path in code if path in run.blobs and path not in run.unchecked]
        total = sum(len(self._spans(run.blobs[path]) or ()) // 2 for path in paths)
        ran = sum(run.ran.get(path, 0).bit_count() for path in paths)
        return round(100 * ran / total, 2) if total else None

    def still_holds(self, run: Run, blobs: Mapping[str, str]) -> bool:
        """Whether the tests would go the same way through this tree."""
        read_from = {dirname(path) for path in run.opened} - {""}
        for path, old, new in _differences(run.blobs, blobs):
            if path.endswith(".py"):
                if self.differs(old, new):
                    return False
            elif path in run.opened or is_config(path) or path.endswith((".so", ".pyd")):
                return False
            # Whatever reads a file's neighbours may list the folder.
            if not (old and new) and dirname(path) in read_from:
                return False
        return True

    def carried_over(self, run: Run, path: str, blob: str) -> int:
        """The statements of another version of a file that would run, going by similar ones."""
        mask, then = run.ran.get(path, 0), self.statements(run.blobs.get(path, "")) or ()
        verdicts: dict[object, list[bool]] = {}
        """Statements that read alike, in two branches of one function, are matched in order."""
        missed = set()
        for position, each in enumerate(then):
            has_run = bool(mask >> position & 1)
            verdicts.setdefault((each.symbol, each.shape), []).append(has_run)
            if not has_run:
                missed.add(each.symbol)
        ran = 0
        for position, each in enumerate(self.statements(blob) or ()):
            alike = verdicts.get((each.symbol, each.shape))
            would_run = alike.pop(0) if alike else each.symbol not in missed
            if would_run:
                ran |= 1 << position
        return ran

    def may_have_lost_a_caller(self, run: Run, blobs: Mapping[str, str], names: set[str]) -> bool:
        """Whether this tree has a test, or a use of one of `names`, that the run's tree lacked."""
        mention = re.compile("|".join(rf"(?<!def )\b{re.escape(name)}\b" for name in names))
        for path, later, blob in _differences(run.blobs, blobs):
            if is_config(path):
                return True
            if not (blob and path.endswith(".py")):
                continue
            kept = {(each.symbol, each.shape) for each in self.statements(later) or ()}
            symbols = {symbol for symbol, _ in kept}
            lines = decode(self._read(blob)).split("\n")
            for each in self.statements(blob) or ():
                if (each.symbol, each.shape) in kept:
                    continue
                is_lost_test = is_pytest_file(path) and each.symbol not in symbols
                if is_lost_test or mention.search(" ".join(lines[each.first - 1 : each.last])):
                    return True
        return False

    def _find_spans(self, blob: str) -> "array[int] | None":
        """Each statement's first and last line in turn, which is small enough to keep."""
        found = statements_in(self._read(blob), shapes=False)
        return None if found is None else array("I", [n for s in found for n in (s.first, s.last)])

    def _find_edited(self, old: str, new: str) -> frozenset[int]:
        before, after = (
            [line.strip().encode(errors="replace") for line in decode(content).split("\n")]
            for content in (self._read(blob) if blob else b"" for blob in (old, new))
        )
        lines = {n + 1 for h in find_hunks(before, after) for n in range(h.new_start, h.new_stop)}
        return frozenset(
            position
            for position, each in enumerate(self.statements(new) or ())
            if not lines.isdisjoint(range(each.first, each.last + 1))
        )


def blobs_of(change: Change) -> tuple[str, str]:
    old, new = (e.blob if e and e.kind == "file" else "" for e in (change.before, change.after))
    return old, new


def _identity(statement: Statement) -> tuple[str, str]:
    return statement.symbol.rpartition(".")[2], statement.shape


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    for path in sorted({path for path, _ in old.items() ^ new.items()}):
        yield path, old.get(path, ""), new.get(path, "")
