"""Finds the loops of one function whose cost grows badly with its inputs.

Those are nested loops, and loops round a call that by its spelling leaves the process.
"""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeGuard

from knockon.codemap.scanner import last_name

Cost: TypeAlias = Literal["query", "request", "process", "file"]
Kind: TypeAlias = Literal["quadratic", "nested"] | Cost
_Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef

_WRAPPERS = frozenset(
    {"enumerate", "zip", "sorted", "reversed", "list", "tuple", "set", "len", "tqdm", "iteritems"}
)
_VIEWS = frozenset({"items", "keys", "values", "copy"})
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_OTHER_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_GROWING = frozenset({"append", "extend", "add", "update", "insert", "setdefault"})
_FEW_ROUNDS = re.compile(r"batch|chunk|page|attempt|retr(y|ies)", re.I)

_SQL = re.compile(
    r"\s*(select\s.*\sfrom|insert\s+into|update\s.*\sset|delete\s+from)\b", re.I | re.S
)
_DATABASE = re.compile(r"(^|_)(cur|cursor|con|conn|connection|db|database|session)$", re.I)
_STATEMENTS = frozenset({"execute", "exec", "query", "scalar", "scalars", "fetchrow", "fetchval"})
_MANAGER = frozenset({"get", "filter", "exclude", "create", "get_or_create", "update_or_create"})
_DOCUMENTS = frozenset({"find_one", "insert_one", "update_one", "delete_one"})
_VERBS = frozenset({"get", "post", "put", "patch", "delete", "head", "request"})
_CLIENT = re.compile(r"(client|session|http)$", re.I)
_PROCESSES = frozenset({"run", "call", "check_call", "check_output", "Popen"})
_PATH = re.compile(r"path|file", re.I)
_FILES = frozenset({"read_text", "read_bytes", "write_text", "write_bytes"})


@dataclass(frozen=True, slots=True, kw_only=True)
class SlowLoop:
    """A line in a loop that will be slow on large inputs."""

    kind: Kind
    symbol: str
    line: int
    source: str
    outer: str
    inner: str
    """What the enclosing loop runs over, and the inner loop's collection or the call."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Loop:
    """A loop whose length depends on data."""

    over: str
    is_input: bool
    """It runs over something with a name, and not over what a call makes up."""
    targets: frozenset[str]
    varying: frozenset[str]
    """The names that each round binds anew."""


def find_slow_loops(
    function: _Function, symbol: str, source: Callable[[int], str]
) -> list[SlowLoop]:
    """One to a line at most. `source` gives a line's fingerprint."""
    search = _Search(function)
    try:
        search.block(function.body, ())
    except RecursionError:  # Only generated code nests so deeply.
        return []
    return [
        SlowLoop(kind=kind, symbol=symbol, line=line, source=source(line), outer=outer, inner=inner)
        for line, (kind, outer, inner) in search.found.items()
    ]


class _Search:
    """A walk through one function, which knows the loops around each node."""

    def __init__(self, function: _Function) -> None:
        self.found: dict[int, tuple[Kind, str, str]] = {}
        self._parameters = {n.arg for n in ast.walk(function.args) if isinstance(n, ast.arg)}
        self._values: dict[str, list[ast.expr | None]] = {}
        assigned: dict[ast.AST, ast.expr | None] = {}
        for node in ast.walk(function):
            if isinstance(node, ast.Assign):
                assigned |= dict.fromkeys(node.targets, node.value)
            elif isinstance(node, ast.AnnAssign):
                assigned[node.target] = node.value
            elif name := _written(node):
                self._values.setdefault(name, []).append(assigned.get(node))

    def block(self, body: Sequence[ast.stmt], loops: tuple[_Loop, ...]) -> None:
        # A block that ends by leaving the loop runs only once.
        if body and isinstance(body[-1], ast.Return | ast.Raise):
            loops = ()
        elif body and isinstance(body[-1], ast.Break):
            loops = loops[:-1]
        for statement in body:
            self._visit(statement, loops)

    def _visit(self, node: ast.AST, loops: tuple[_Loop, ...]) -> None:
        if isinstance(node, ast.For | ast.AsyncFor):
            self._visit(node.iter, loops)
            self.block(node.body, self._enter(node.target, node.iter, node.body, loops))
            self.block(node.orelse, loops)
        elif isinstance(node, _COMPREHENSIONS):
            results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            for position, each in enumerate(node.generators):
                self._visit(each.iter, loops)
                body = [*each.ifs, *node.generators[position + 1 :], *results]
                loops = self._enter(each.target, each.iter, body, loops)
                for condition in each.ifs:
                    self._visit(condition, loops)
            for result in results:
                self._visit(result, loops)
        elif not isinstance(node, _OTHER_SCOPES):
            if loops and isinstance(node, ast.Call):
                self._call(node, loops)
            self._descend(node, loops)

    def _descend(self, node: ast.AST, loops: tuple[_Loop, ...]) -> None:
        for _, value in ast.iter_fields(node):
            children = value if isinstance(value, list) else [value]
            if children and isinstance(children[0], ast.stmt):
                self.block(children, loops)
            else:
                for child in children:
                    if isinstance(child, ast.AST):
                        self._visit(child, loops)

    def _enter(
        self, target: ast.expr, over: ast.expr, body: Sequence[ast.AST], loops: tuple[_Loop, ...]
    ) -> tuple[_Loop, ...]:
        collection, targets = _collection(over), _names(target)
        if collection is None or self._is_bounded(collection):
            return loops
        if any(map(_FEW_ROUNDS.search, targets)):
            return loops
        loop = _Loop(
            over=ast.unparse(collection)[:60],
            is_input=self._is_input(collection),
            targets=targets,
            varying=targets.union(n.id for n in _walk(body) if _is_binding(n)),
        )
        used = _names(collection)
        for outer in reversed(loops):
            if not outer.varying.isdisjoint(used):
                break  # The outer item's own children: all of them together are one pass.
            if outer.is_input and loop.is_input:
                is_square = outer.over == loop.over or _is_search(body, outer, loop)
                kind: Kind = "quadratic" if is_square else "nested"
                self.found.setdefault(over.lineno, (kind, outer.over, loop.over))
                break
        return (*loops, loop)

    def _call(self, call: ast.Call, loops: tuple[_Loop, ...]) -> None:
        cost, loop = _cost_of(call), loops[-1]
        # Each item's own file has to be opened, and each of a list of statements has to be run.
        if cost == "file":
            is_open = isinstance(call.func, ast.Name)
            file = call.args[:1] if is_open else [call.func]
            if not file or not loop.varying.isdisjoint(_names(file[0])):
                return
        elif cost == "query" and call.args and last_name(call.args[0]) in loop.targets:
            return
        if cost:
            self.found.setdefault(call.lineno, (cost, loop.over, ast.unparse(call.func)[-60:]))

    def _is_bounded(self, node: ast.expr, *, follow: bool = True) -> bool:
        if isinstance(node, ast.List | ast.Tuple | ast.Set):
            return not any(isinstance(each, ast.Starred) for each in node.elts)
        if isinstance(node, ast.Dict):
            return None not in node.keys
        name = last_name(node)
        if isinstance(node, ast.Constant) or name.lstrip("_")[:1].isupper():
            return True
        if not (follow and isinstance(node, ast.Name)) or name in self._parameters:
            return False
        # A name from outside the function is a table of the module's.
        for value in self._values.get(name, ()):
            if value is None or _is_empty(value):
                return False
            inner = _collection(value)
            if inner and not self._is_bounded(inner, follow=False):
                return False
        return True

    def _is_input(self, node: ast.expr) -> bool:
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        return isinstance(node, ast.Name) and (
            node.id in self._parameters or node.id in self._values
        )


def _collection(node: ast.expr) -> ast.expr | None:
    """What decides how long the loop is. `None` if it is cut short, or is only a count."""
    match node:
        case ast.Call(func=ast.Name(id="range"), args=[stop] | [_, stop]):
            lengths = (
                n for n in ast.walk(stop) if isinstance(n, ast.Call) and last_name(n.func) == "len"
            )
            return next(map(_collection, lengths), None)
        case ast.Call(func=ast.Name(id="range")):
            return None
        case ast.Call(func=ast.Name(id=name), args=[first, *_]) if name in _WRAPPERS:
            return _collection(first)
        case ast.Call(func=ast.Attribute(value=owner, attr=name), args=[]) if name in _VIEWS:
            return _collection(owner)
        case ast.Subscript(value=whole, slice=ast.Slice(upper=upper)):
            return None if isinstance(upper, ast.Constant) else _collection(whole)
    return node


def _is_search(body: Sequence[ast.AST], outer: _Loop, inner: _Loop) -> bool:
    """Whether the inner loop looks for an item equal to the outer one, as a dictionary would."""
    own = outer.varying - inner.varying
    for node in _walk(body):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq):
            left, right = _names(node.left), _names(node.comparators[0])
            if (left & own and right & inner.targets) or (right & own and left & inner.targets):
                return True
    return False


def _is_binding(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _written(node: ast.AST) -> str:
    """The name that the node binds, or whose collection it adds to."""
    match node:
        case ast.Name(id=name, ctx=ast.Store()):
            return name
        case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()):
            return name
        case ast.Attribute(value=ast.Name(id=name), attr=method) if method in _GROWING:
            return name
    return ""


def _is_empty(node: ast.expr) -> bool:
    """What starts empty is going to be filled."""
    return getattr(node, "elts", None) == [] or getattr(node, "keys", None) == []


def _walk(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    return (each for node in nodes for each in ast.walk(node))


def _names(node: ast.AST) -> frozenset[str]:
    return frozenset(each.id for each in ast.walk(node) if isinstance(each, ast.Name))


def _cost_of(call: ast.Call) -> Cost | None:
    name = last_name(call.func)
    owner = last_name(call.func.value) if isinstance(call.func, ast.Attribute) else ""
    first = call.args[0] if call.args else None
    if _is_query(name, owner, first):
        return "query"
    if name == "urlopen" or (name in _VERBS and _is_web(owner, first)):
        return "request"
    if (owner == "subprocess" and name in _PROCESSES) or (owner, name) == ("os", "system"):
        return "process"
    if name in _FILES and (not owner or _PATH.search(owner)):
        return "file"
    return "file" if name == "open" and isinstance(call.func, ast.Name) else None


def _is_query(name: str, owner: str, first: ast.expr | None) -> bool:
    if name in _STATEMENTS:
        return bool(first and (_DATABASE.search(owner) or _SQL.match(_text(first))))
    if owner == "objects":
        # A dictionary of that name takes its key by position.
        return name in _MANAGER and not (name == "get" and first)
    return name in _DOCUMENTS or (owner, name) == ("query", "filter_by")


def _is_web(owner: str, first: ast.expr | None) -> bool:
    if owner in ("requests", "httpx"):
        return True
    is_address = first is not None and (
        _text(first).startswith(("http", "/")) or last_name(first).lower().endswith("url")
    )
    return is_address and bool(_CLIENT.search(owner))


def _text(node: ast.expr) -> str:
    """The constant parts of a string."""
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    return "".join(
        p.value for p in parts if isinstance(p, ast.Constant) and isinstance(p.value, str)
    )
