"""The few figures that the observers of structure need from one file."""

import ast
import hashlib
import marshal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from knockon.codemap.parsing import decode, parse
from knockon.codemap.scanner import is_main_check, last_name
from knockon.observers.structure.slow_loops import Hazard, hazards
from knockon.schemas.observations import fingerprint

Timing: TypeAlias = Literal["eager", "lazy", "typing"]
"""When an import runs: as its module loads, later, or never. They sort in that order."""

_BRANCHES = (ast.If, ast.IfExp, ast.For, ast.AsyncFor, ast.While, ast.ExceptHandler, ast.Match)
_LOOPS = (ast.For, ast.AsyncFor, ast.comprehension)
_NOT_BEHAVIOUR = frozenset({"annotation", "returns", "type_comment", "type_params", "ctx", "kind"})


@dataclass(frozen=True, slots=True, kw_only=True)
class Function:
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
    parsed: bool
    functions: tuple[Function, ...] = ()
    hazards: tuple[Hazard, ...] = ()
    eager: tuple[int, ...] = ()
    typing: tuple[int, ...] = ()
    """The lines of the imports that run as the module loads, and of those that never run."""
    digests: frozenset[int] = frozenset()
    """One for each statement at the top level or in a class, other than imports and functions."""
    branches: int = 0

    def timing(self, line: int) -> Timing:
        return "eager" if line in self.eager else "typing" if line in self.typing else "lazy"

    def alters(self, old: "Facts") -> bool:
        """Whether code that `old` had is changed or gone. Additions alone alter nothing."""
        now = {(function.name, function.digest) for function in self.functions}
        kept = all((function.name, function.digest) in now for function in old.functions)
        return not (kept and old.digests <= self.digests)


@dataclass(slots=True)
class _Tally:
    branches: int = 0
    statements: int = 0
    first_branch: int = 0
    has_loop: bool = False
    tokens: list[object] = field(default_factory=list)


def read_facts(content: bytes) -> Facts:
    module = parse(text := decode(content))
    return Facts(parsed=False) if module is None else _Reader(text).facts(module)


class _Reader:
    """Keeps its own stacks, since generated code nests deeper than Python recurses."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self._definitions: list[tuple[ast.FunctionDef | ast.AsyncFunctionDef, str]] = []
        self._imports: dict[Timing, list[int]] = {"eager": [], "lazy": [], "typing": []}

    def facts(self, module: ast.Module) -> Facts:
        tallies = [self._tally([part], scope, "eager") for part, scope in _parts(module)]
        functions: list[Function] = []
        found: list[Hazard] = []
        while self._definitions:
            node, name = self._definitions.pop()
            tally = self._tally([node.args, *node.decorator_list, *node.body], name, "lazy")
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
            found += hazards(node, name, self._source) if tally.has_loop else ()
        return Facts(
            parsed=True,
            functions=tuple(sorted(functions, key=lambda function: function.line)),
            hazards=tuple(sorted(found, key=lambda hazard: hazard.line)),
            eager=tuple(self._imports["eager"]),
            typing=tuple(self._imports["typing"]),
            digests=frozenset(_digest(tally.tokens) for tally in tallies if tally.tokens),
            branches=sum(t.branches for t in tallies) + sum(f.complexity - 1 for f in functions),
        )

    def _source(self, line: int) -> str:
        return fingerprint(self._lines[line - 1].strip() if line <= len(self._lines) else "")

    def _tally(self, nodes: Sequence[ast.AST], scope: str, timing: Timing) -> _Tally:
        tally = _Tally()
        pending = [(node, scope, timing) for node in reversed(nodes)]
        while pending:
            node, scope, timing = pending.pop()
            if isinstance(node, ast.stmt):
                if not self._is_code(node, scope, timing):
                    continue
                tally.statements += 1
                scope = _within(scope, node.name) if isinstance(node, ast.ClassDef) else scope
            if branches := _branches(node):
                tally.branches += branches
                tally.first_branch = tally.first_branch or getattr(node, "lineno", 0)
                tally.has_loop |= isinstance(node, _LOOPS)
            children = _note(node, tally.tokens)
            if isinstance(node, ast.If) and (inner := _timing_under(node.test)):
                pending += [(child, scope, timing) for child in reversed(node.orelse)]
                pending += [(child, scope, max(timing, inner)) for child in reversed(node.body)]
            else:
                pending += [(child, scope, timing) for child in reversed(children)]
        return tally

    def _is_code(self, node: ast.stmt, scope: str, timing: Timing) -> bool:
        """Imports and functions are set aside, and docstrings are passed over."""
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._imports[timing].append(node.lineno)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            self._definitions.append((node, _within(scope, node.name)))
        else:
            return not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        return False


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


def _timing_under(test: ast.expr) -> Timing | None:
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        test = test.values[0]
    if last_name(test) in ("TYPE_CHECKING", "MYPY"):
        return "typing"
    if isinstance(test, ast.Constant) and not test.value:
        return "typing"
    return "lazy" if is_main_check(test) else None
