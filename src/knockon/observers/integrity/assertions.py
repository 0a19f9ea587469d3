"""Reduces the many ways to write a Python assertion to what it asks of what, and runs nothing."""

import ast
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypeAlias

from knockon.observers.integrity.model import Assertion, Strength
from knockon.schemas.observations import fingerprint

_DEFAULT_SLACK = (1e-6, 1e-7)
"""Relative and absolute. What `approx` and `assertAlmostEqual` allow counts as equal."""
_OPERATORS: dict[str, type[ast.cmpop]] = {
    "Is": ast.Is,
    "IsNot": ast.IsNot,
    "In": ast.In,
    "NotIn": ast.NotIn,
    "Regex": ast.In,
    "Greater": ast.Gt,
    "GreaterEqual": ast.GtE,
    "Less": ast.Lt,
    "LessEqual": ast.LtE,
    "NotEqual": ast.NotEq,
    "NotEquals": ast.NotEq,
    "NotAlmostEqual": ast.NotEq,
}
_RAISES = re.compile(r"raises|warns|assert(Raises|Warns)(Regexp?|Message)?")
_EQUAL = re.compile(r"assert\w*([Ee]quals?|close)")
_CHECKER = re.compile(r"_*(assert|check|verify|expect|fail$)")
_TYPE_TESTS = frozenset({"isinstance", "issubclass", "hasattr", "callable", "type"})

Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef
Names: TypeAlias = Mapping[str, ast.expr]
"""What each name that is assigned just once stands for."""

_MAX_DEPTH = 4
_MAX_TOKENS = 5000
_HERE = {"sys.platform": sys.platform, "os.name": os.name, "platform.system()": os.uname().sysname}


def asserted(node: ast.expr, names: Names) -> Iterator[Assertion]:
    """The assertions of `assert node`."""
    match node:
        case ast.BoolOp(ast.And(), operands):
            for operand in operands:
                yield from asserted(operand, names)
        case ast.BoolOp(_, operands):
            parts = [next(asserted(operand, names)) for operand in operands]
            void = any(part.strength == Strength.NONE for part in parts)
            strength = Strength.NONE if void else min(Strength.SOME, *(p.strength for p in parts))
            yield replace(parts[0], text=_text(node), expected="either", strength=strength)
        case ast.Compare(left, operators, rights):
            for first, operator, second in zip([left, *rights], operators, rights, strict=False):
                yield _compared(first, operator, second, names, _text(node))
        case _ if truth(node, names) is False:
            yield _stand_in(node)
        case _ if truth(node, names) or isinstance(node, ast.Tuple):
            yield _about(node, "true", Strength.NONE, names, _text(node))
        case ast.UnaryOp(ast.Not(), ast.Compare(left, [ast.In() | ast.Is() as op], [right])):
            negated = ast.NotIn() if isinstance(op, ast.In) else ast.IsNot()
            yield _compared(left, negated, right, names, _text(node))
        case ast.UnaryOp(ast.Not(), operand):
            yield _about(operand, "false", Strength.SOME, names, _text(node))
        case ast.Call(args=[first, second, *_]) if last_name(node).endswith("close"):
            plain = _compared(first, ast.Eq(), second, names, _text(node))
            yield replace(plain, slack=_slack(node, names))
        case ast.Call(args=[first, *_]) if last_name(node) in _TYPE_TESTS:
            yield _about(first, "typed", Strength.EXISTS, names, _text(node))
        case _:
            yield _about(node, "true", Strength.SOME, names, _text(node))


def called(call: ast.Call, names: Names) -> Iterator[Assertion]:
    """The assertions of a call that stands alone or opens a `with`, if it makes any."""
    name = last_name(call)
    if _RAISES.fullmatch(name) and call.args:
        yield _raising(call, names)
    elif "assert" in name and (test := _as_expression(name.removeprefix("assert"), call.args)):
        yield from (replace(each, text=_text(call)) for each in asserted(test, names))
    elif _EQUAL.fullmatch(name) and len(call.args) > 1:
        plain = _compared(call.args[0], ast.Eq(), call.args[1], names, _text(call))
        yield replace(plain, slack=_slack(call, names)) if plain.slack else plain
    elif name.startswith("assert"):
        owner = call.func.value if isinstance(call.func, ast.Attribute) else call.func
        strength = Strength.EXACT if call.args or call.keywords else Strength.PART
        if name in ("assert_called", "assert_awaited"):
            strength = Strength.SOME
        yield _expecting(owner, [*call.args, *call.keywords], strength, names, _text(call))
    elif _CHECKER.match(name):
        yield _stand_in(call)


def raised(node: ast.Raise) -> Iterator[Assertion]:
    if node.exc and last_name(node.exc) == "AssertionError":
        yield _stand_in(node.exc)


def _as_expression(method: str, args: Sequence[ast.expr]) -> ast.expr | None:
    """What a method of `unittest.TestCase` asserts."""
    match method, args:
        case "True", [first, *_]:
            return first
        case "False", [first, *_]:
            return ast.UnaryOp(ast.Not(), first)
        case "IsNone" | "IsNotNone", [first, *_]:
            return _as_expression(method.removesuffix("None"), [first, ast.Constant(None)])
        case "IsInstance", [first, second, *_]:
            return ast.Call(ast.Name("isinstance"), [first, second], [])
        case _, [first, second, *_] if method in _OPERATORS:
            return ast.Compare(first, [_OPERATORS[method]()], [second])
    return None


def _compared(left: ast.expr, op: ast.cmpop, right: ast.expr, names: Names, text: str) -> Assertion:
    upper = isinstance(op, ast.Lt | ast.LtE)
    if _is_expectation(left) and not _is_expectation(right):
        left, right, upper = right, left, not upper
    constant = all(isinstance(resolve(side, names), ast.Constant) for side in (left, right))
    if constant or (tokens([left], {}) == tokens([right], {}) and not isinstance(left, ast.Call)):
        return _about(left, "true", Strength.NONE, names, text)
    wrapper = last_name(left) if isinstance(left, ast.Call) and len(left.args) == 1 else ""
    if isinstance(left, ast.Call) and wrapper in ("len", "type"):
        left = left.args[0]
    bound, right = number(right, names), resolve(right, names)
    if wrapper == "type":
        return _about(left, "typed", Strength.EXISTS, names, text)
    if wrapper == "len" and not upper and not isinstance(op, ast.Eq):
        is_inclusive = isinstance(op, ast.GtE | ast.LtE)
        if bound == 0 and is_inclusive:
            return _about(left, "true", Strength.NONE, names, text)
        if bound == (1 if is_inclusive else 0):  # It only asks that it is not empty.
            return _about(left, "true", Strength.SOME, names, text)
    if isinstance(op, ast.NotEq | ast.IsNot):
        return _expecting(left, [op, right], Strength.EXISTS, names, text)
    if isinstance(op, ast.In | ast.NotIn):
        return _expecting(left, [op, right], Strength.SOME, names, text)
    if not isinstance(op, ast.Eq | ast.Is):
        plain = _about(left, "below" if upper else "above", Strength.SOME, names, text)
        if bound is None:
            return plain
        return replace(plain, slack=(bound if upper else -bound,))
    strength = Strength.PART if wrapper == "len" else Strength.EXACT
    spelt = tokens([right], names)
    if spelt in (["=False"], ["List"], ["Dict"], ["Tuple"]) or (wrapper, bound) == ("len", 0):
        return _about(left, "false", Strength.EXACT, names, text)
    if spelt == ["=True"]:
        return _about(left, "true", Strength.EXACT, names, text)
    if last_name(right) == "ANY":
        return _about(left, "true", Strength.NONE, names, text)
    slack = _DEFAULT_SLACK
    if isinstance(right, ast.Call) and last_name(right) == "approx" and right.args:
        slack, right = _slack(right, names), right.args[0]
    return replace(_expecting(left, [right], strength, names, text), slack=slack)


def _is_expectation(node: ast.expr) -> bool:
    literal = isinstance(node, ast.Constant | ast.List | ast.Dict | ast.Set | ast.Tuple)
    return literal or last_name(node).startswith(("approx", "expected"))


def _slack(call: ast.Call, names: Names) -> tuple[float, float]:
    name = last_name(call)
    relative = argument(call, 1 if name == "approx" else None, "rel", "rel_tol", "rtol")
    absolute = argument(call, 2 if name == "approx" else None, "abs", "abs_tol", "atol", "delta")
    places = argument(call, 2 if "lmost" in name else None, "places", "decimal")
    digits = number(places, names)
    rounded = None if digits is None else 10 ** -max(-99, digits)
    return (
        max(number(relative, names) or 0, _DEFAULT_SLACK[0]),
        max(number(absolute, names) or rounded or 0, _DEFAULT_SLACK[1]),
    )


def _raising(call: ast.Call, names: Names) -> Assertion:
    kinds = resolve(call.args[0], names)
    has_pattern = last_name(call).endswith(("Regex", "Regexp", "Message"))
    pattern = argument(call, 1 if has_pattern else None, "match")
    found = tokens([pattern] if pattern else [], names)
    return Assertion(
        text=_text(call),
        subject="raises",
        expected=digest(found, nameless=True),
        strength=Strength.EXACT if pattern else Strength.PART,
        values=literals(found),
        catches=tuple(map(last_name, kinds.elts if isinstance(kinds, ast.Tuple) else [kinds])),
    )


def _about(
    subject: ast.expr, expected: str, strength: Strength, names: Names, text: str
) -> Assertion:
    name = digest(tokens([subject], names))
    return Assertion(text=text, subject=name, expected=expected, strength=strength)


def _expecting(
    subject: ast.expr, wanted: Sequence[ast.AST], strength: Strength, names: Names, text: str
) -> Assertion:
    found = [{"IsNot": "NotEq"}.get(token, token) for token in tokens(wanted, names)]
    plain = _about(subject, digest(found, nameless=True), strength, names, text)
    return replace(plain, values=literals(found))


def _stand_in(node: ast.expr) -> Assertion:
    return Assertion(text=_text(node), subject="", expected="", strength=Strength.EXACT, owed=False)


def _text(node: ast.AST) -> str:
    try:
        return ast.unparse(node)[:300]
    except ValueError:
        return "an assertion"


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
    if named or position is None:
        return named
    return call.args[position] if position < len(call.args) else None


def tokens(nodes: Iterable[ast.AST], names: Names) -> list[str]:
    """The code as a flat list of words. Literals begin with `=`, and names with `.`."""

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
            found = number(operand, names)
            return None if found is None else -found
    return None


def truth(node: ast.expr, names: Names) -> bool | None:
    """Whether a condition holds on this machine, where that is plain."""
    match resolve(node, names):
        case ast.Constant(value):
            return bool(value)
        case ast.UnaryOp(ast.Not(), operand):
            inner = truth(operand, {})
            return None if inner is None else not inner
        case ast.BoolOp(operator, operands):
            each = {truth(resolve(operand, names), {}) for operand in operands}
            decisive = isinstance(operator, ast.Or)
            if decisive in each:
                return decisive
            return None if None in each else not decisive
        case ast.Compare(left, [ast.Eq() | ast.NotEq() as operator], [ast.Constant(value)]):
            known = left.value if isinstance(left, ast.Constant) else _HERE.get(ast.unparse(left))
            return None if known is None else (known == value) == isinstance(operator, ast.Eq)
        case ast.Call(ast.Attribute(owner, "startswith"), [ast.Constant(str(prefix))]):
            text = _HERE.get(ast.unparse(owner))
            return None if text is None else text.startswith(prefix)
    return None
