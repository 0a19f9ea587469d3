"""Reads Python expressions without running them."""

import ast
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TypeAlias

from knockon.schemas.observations import fingerprint

Names: TypeAlias = Mapping[str, ast.expr]
"""What each name that is assigned just once stands for."""

_MAX_DEPTH = 4
_MAX_TOKENS = 5000
_HERE = {"sys.platform": sys.platform, "os.name": os.name, "platform.system()": os.uname().sysname}


def bindings(body: Iterable[ast.stmt], everything: Iterable[ast.AST]) -> dict[str, ast.expr]:
    stores = Counter(
        node.id
        for node in everything
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
    )
    found = {}
    for node in body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if value and stores[name] == 1:
                    found[name] = value
    return found


def resolve(node: ast.expr, names: Names) -> ast.expr:
    for _ in range(_MAX_DEPTH):
        if isinstance(node, ast.Name):
            node = names.get(node.id, node)
    return node


def last_name(node: ast.AST) -> str:
    """`skip` for `pytest.mark.skip`, called or not."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def argument(call: ast.Call, position: int | None, *keywords: str) -> ast.expr | None:
    named = next((each.value for each in call.keywords if each.arg in keywords), None)
    is_given = position is not None and position < len(call.args)
    return named or (call.args[position or 0] if is_given else None)


def tokens(nodes: Iterable[ast.AST], names: Names) -> list[str]:
    """Literals begin with `=`, and names with `.`."""

    def read(node: ast.AST, depth: int) -> Iterator[str]:
        if isinstance(node, ast.Constant):
            value = node.value  # `repr` refuses a very long integer.
            yield f"={value:x}" if isinstance(value, int) and value > 1e99 else f"={value!r}"
        elif isinstance(node, ast.Name):
            if node.id in names and depth < _MAX_DEPTH:
                yield from read(names[node.id], depth + 1)
            else:
                yield f".{node.id}"
        elif not isinstance(node, ast.expr_context):
            yield f".{node.attr}" if isinstance(node, ast.Attribute) else type(node).__name__
            for child in ast.iter_child_nodes(node):
                yield from read(child, depth)

    return list(islice((token for node in nodes for token in read(node, 0)), _MAX_TOKENS))


def digest(found: Iterable[str], *, nameless: bool = False) -> str:
    return fingerprint(" ".join(t for t in found if not (nameless and t[0] == ".")))[:10]


def literals(found: Iterable[str]) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(t if len(t) < 12 else fingerprint(t)[:10] for t in found if t[0] == "=")
    )


def number(node: ast.expr | None, names: Names) -> float | None:
    match node and resolve(node, names):
        case ast.Constant(int() | float() as value) if abs(value) < 1e300:
            return float(value)
        case ast.UnaryOp(ast.USub(), ast.Constant() as operand):
            return None if (found := number(operand, names)) is None else -found
    return None


def truth(node: ast.expr, names: Names) -> bool | None:
    """Whether a condition holds on this machine, where that is plain."""
    match node := resolve(node, names):
        case ast.Constant(value):
            return bool(value)
        case ast.UnaryOp(ast.Not(), operand):
            return None if (inner := truth(operand, {})) is None else not inner
        case ast.BoolOp(operator, operands):
            each = {truth(resolve(operand, names), {}) for operand in operands}
            decisive = isinstance(operator, ast.Or)
            return decisive if decisive in each else None if None in each else not decisive
        case ast.Compare(left, [ast.Eq() | ast.NotEq() as operator], [ast.Constant(value)]):
            known = left.value if isinstance(left, ast.Constant) else _HERE.get(ast.unparse(left))
            return None if known is None else (known == value) == isinstance(operator, ast.Eq)
        case ast.Call(ast.Attribute(owner, "startswith"), [ast.Constant(str(prefix))]):
            text = _HERE.get(ast.unparse(owner))
            return None if text is None else text.startswith(prefix)
    return None
