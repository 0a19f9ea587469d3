"""The few figures that the observers of structure need from one file."""

import ast
import hashlib
import marshal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from knockon.codemap.parsing import decode, parse
from knockon.codemap.scanner import timing_under
from knockon.observers.structure.slow_loops import SlowLoop, find_slow_loops
from knockon.schemas.observations import fingerprint

_BRANCHES = (ast.If, ast.IfExp, ast.For, ast.AsyncFor, ast.While, ast.ExceptHandler, ast.Match)
_LOOPS = (ast.For, ast.AsyncFor, ast.comprehension)
_NOT_BEHAVIOUR = frozenset({"annotation", "returns", "type_comment", "type_params", "ctx", "kind"})


@dataclass(frozen=True, slots=True, kw_only=True)
class Function:
    """One function's measurements."""

    name: str
    line: int
    complexity: int
    """Cyclomatic. A nested function counts by itself, and a `match` counts once."""
    statements: int
    source: str
    """Fingerprint of the line of its first branch, which a new name leaves as it is."""
    digest: int
    """Stands for its body, without comments, docstrings or types."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Facts:
    """One file's measurements."""

    parsed: bool
    functions: tuple[Function, ...] = ()
    slow_loops: tuple[SlowLoop, ...] = ()
    digests: frozenset[int] = frozenset()
    """One for each statement at the top level or in a class, other than imports and functions."""
    branches: int = 0

    def alters(self, old: "Facts") -> bool:
        """Whether code that `old` had is changed or gone. Additions alone alter nothing."""
        now = {(function.name, function.digest) for function in self.functions}
        kept = all((function.name, function.digest) in now for function in old.functions)
        return not (kept and old.digests <= self.digests)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Tally:
    """The counts for one function, or for one statement outside functions."""

    branches: int
    statements: int
    first_branch: int
    has_loop: bool
    tokens: list[object]


def read_facts(content: bytes) -> Facts:
    text = decode(content)
    module = parse(text)
    return Facts(parsed=False) if module is None else _Reader(text).facts(module)


class _Reader:
    """Measures one file. It has its own stacks, for generated code nests very deeply."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self._definitions: list[tuple[ast.FunctionDef | ast.AsyncFunctionDef, str]] = []

    def facts(self, module: ast.Module) -> Facts:
        tallies = [self._tally([part], scope) for part, scope in _parts(module)]
        functions: list[Function] = []
        found: list[SlowLoop] = []
        while self._definitions:
            node, name = self._definitions.pop()
            tally = self._tally([node.args, *node.decorator_list, *node.body], name)
            functions.append(
                Function(
                    name=name,
                    line=node.lineno,
                    complexity=tally.branches + 1,
                    statements=tally.statements,
                    source=self._source(tally.first_branch) if tally.first_branch else "",
                    digest=_digest(tally.tokens),
                )
            )
            if tally.has_loop:
                found += find_slow_loops(node, name, self._source)
        return Facts(
            parsed=True,
            functions=tuple(sorted(functions, key=lambda function: function.line)),
            slow_loops=tuple(sorted(found, key=lambda loop: loop.line)),
            digests=frozenset(_digest(tally.tokens) for tally in tallies if tally.tokens),
            branches=sum(t.branches for t in tallies) + sum(f.complexity - 1 for f in functions),
        )

    def _source(self, line: int) -> str:
        return fingerprint(self._lines[line - 1].strip() if line <= len(self._lines) else "")

    def _tally(self, nodes: Sequence[ast.AST], scope: str) -> _Tally:
        tokens: list[object] = []
        branching: list[ast.AST] = []
        statements = 0
        pending = [(node, scope) for node in reversed(nodes)]
        while pending:
            node, scope = pending.pop()
            if isinstance(node, ast.stmt):
                if not self._is_code(node, scope):
                    continue
                statements += 1
                scope = _within(scope, node.name) if isinstance(node, ast.ClassDef) else scope
            if _branches(node):
                branching.append(node)
            children = _note(node, tokens)
            if isinstance(node, ast.If) and timing_under(node.test) != "eager":
                children = [*node.body, *node.orelse]  # Such a condition is no behaviour.
            pending += [(child, scope) for child in reversed(children)]
        return _Tally(
            branches=sum(map(_branches, branching)),
            statements=statements,
            first_branch=next((node.lineno for node in branching if hasattr(node, "lineno")), 0),
            has_loop=any(isinstance(node, _LOOPS) for node in branching),
            tokens=tokens,
        )

    def _is_code(self, node: ast.stmt, scope: str) -> bool:
        """Functions are set aside, and imports and docstrings are passed over."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            self._definitions.append((node, _within(scope, node.name)))
            return False
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        return not (is_docstring or isinstance(node, ast.Import | ast.ImportFrom))


def _parts(module: ast.Module) -> Iterator[tuple[ast.AST, str]]:
    """A class is taken apart, so that a new member does not make the whole look changed."""
    for statement in module.body:
        if isinstance(statement, ast.ClassDef):
            members = (*statement.decorator_list, *statement.bases, *statement.body)
            yield from ((member, statement.name) for member in members)
        else:
            yield statement, ""


def _within(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name


def _branches(node: ast.AST) -> int:
    if isinstance(node, _BRANCHES):
        return 1
    if isinstance(node, ast.BoolOp):
        return len(node.values) - 1
    if isinstance(node, ast.comprehension):
        return 1 + len(node.ifs)
    return int(isinstance(node, ast.match_case) and node.guard is not None)


def _digest(tokens: list[object]) -> int:
    # Version 2 is the last to give equal values the same bytes, whoever else holds them.
    return int.from_bytes(hashlib.blake2b(marshal.dumps(tokens, 2), digest_size=7).digest())


def _note(node: ast.AST, tokens: list[object]) -> list[ast.AST]:
    """Add what the node itself says to `tokens`, and return its children."""
    children: list[ast.AST] = []
    tokens.append(type(node).__name__)
    for name in node._fields:
        value = None if name in _NOT_BEHAVIOUR else getattr(node, name, None)
        if isinstance(value, ast.AST):
            children.append(value)
        elif isinstance(value, list):
            children += [each for each in value if isinstance(each, ast.AST)]
        elif value is not None:
            tokens.append(value)
    return children
