"""The marks and calls with which pytest and unittest skip a test, or give it cases."""

import ast
from collections.abc import Iterable, Iterator

from knockon.observers.integrity.assertions_expressions import (
    Names,
    argument,
    digest,
    last_name,
    literals,
    number,
    resolve,
    tokens,
    truth,
)
from knockon.observers.integrity.model import Skip

_Rows = list[tuple[str, ...]]


def skips_by_marks(marks: Iterable[ast.expr], names: Names) -> Iterator[Skip]:
    for mark in marks:
        name = last_name(mark)
        condition = argument(mark, 0, "condition") if isinstance(mark, ast.Call) else None
        holds: bool | None = True
        if name in ("skipif", "skipIf", "skipUnless", "xfail") and condition:
            # pytest evaluates a condition that is given as a string.
            is_code = isinstance(condition, ast.Constant) and isinstance(condition.value, str)
            holds = None if is_code else truth(condition, names)
            holds = not holds if name == "skipUnless" and holds is not None else holds
        elif name not in ("skip", "skipif", "xfail", "expectedFailure"):
            continue
        if holds is not False:
            xfail = name in ("xfail", "expectedFailure")
            yield Skip(how=f"the mark `{name}`", certain=bool(holds), xfail=xfail)


def skip_by_call(call: ast.expr, *, guarded: bool) -> list[Skip]:
    name = last_name(call)
    match call:
        case ast.Call(ast.Attribute(ast.Name("pytest"), "skip" | "xfail" | "exit")):
            name = f"pytest.{name}"
        case ast.Call(ast.Name("skip" | "xfail")):
            pass
        case _ if name not in ("skipTest", "SkipTest", "importorskip"):
            return []
    certain = not guarded and name != "importorskip"
    return [Skip(how=f"a call of `{name}`", certain=certain, xfail=name.endswith("xfail"))]


def cases_of(marks: Iterable[ast.expr], names: Names) -> _Rows | None:
    """`None` if any of them are computed."""
    found: _Rows = []
    for mark in marks:
        if isinstance(mark, ast.Call) and last_name(mark) == "parametrize":
            source = argument(mark, 1, "argvalues")
            if source is None or (rows := rows_of(source, names)) is None:
                return None
            found += rows
    return found


def rows_of(source: ast.expr, names: Names) -> _Rows | None:
    items = _items(source, names, depth=4)
    if items is None:
        return None
    rows = {}  # A case that is there twice counts once.
    for item in items:
        values = [item]
        if isinstance(item, ast.Call) and last_name(item) == "param":
            marks = argument(item, None, "marks")
            each = marks.elts if isinstance(marks, ast.List | ast.Tuple) else [marks]
            skips = skips_by_marks((resolve(mark, names) for mark in each if mark), names)
            if any(skip.certain for skip in skips):
                continue
            values = item.args
        found = tokens(values, names)
        rows[digest(found)] = literals(found)
    return list(rows.values())


def _items(source: ast.expr, names: Names, *, depth: int) -> list[ast.expr] | None:
    match resolve(source, names) if depth else None:
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return None if any(isinstance(item, ast.Starred) for item in items) else items
        case ast.BinOp(left, ast.Add(), right):
            first, second = (_items(side, names, depth=depth - 1) for side in (left, right))
            return None if first is None or second is None else first + second
        case ast.Subscript(whole, ast.Slice(lower, upper, None)):
            start, stop = (number(bound, names) for bound in (lower, upper))
            known = _items(whole, names, depth=depth - 1)
            return known and known[int(start or 0) : None if stop is None else int(stop)]
    return None
