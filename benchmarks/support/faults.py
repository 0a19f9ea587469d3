"""Seeded mutations of real source lines, each shown by plain pytest to fail a test."""

import ast
import copy
import random
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from benchmarks.support.checkouts import Checkout
from benchmarks.support.plain import file_of, run_pytest, survey
from benchmarks.support.splices import Function, Source, Splice, body_of, parse, render

_ATTEMPTS = 40
_HANG_S = 20
_TEST_CODE = re.compile(r"(^|/)(tests?/|testing/|test_[^/]*$|conftest\.py$)")
_PAIRS = (
    (ast.Eq, ast.NotEq),
    (ast.Is, ast.IsNot),
    (ast.In, ast.NotIn),
    (ast.Lt, ast.GtE),
    (ast.Gt, ast.LtE),
    (ast.And, ast.Or),
    (ast.Add, ast.Sub),
)
_OPPOSITE: dict[type, type] = {a: b for pair in _PAIRS for a, b in (pair, pair[::-1])}


class NoFaultError(Exception):
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Fault:
    splice: Splice
    """It replaces one expression with another."""
    failed: list[str]
    """The tests that it fails in one test file, in their order. The first also fails alone."""
    imported: list[str]
    """The files that this test file imports."""
    reached: list[str]
    """`path:first line` of the functions that the first failing test runs."""

    @property
    def test(self) -> str:
        return self.failed[0]


def is_test_code(path: str) -> bool:
    return _TEST_CODE.search(path) is not None


def mutations(source: Source, function: Function) -> Iterator[Splice]:
    for node in body_of(function):
        for target, text in _changes(node):
            if target.lineno == target.end_lineno:
                yield source.replacing(target, text)


def _changes(node: ast.AST) -> Iterator[tuple[ast.expr, str]]:
    match node:
        case ast.Compare(ops=[op]) if type(op) in _OPPOSITE:
            comparison = copy.copy(node)
            comparison.ops = [_OPPOSITE[type(op)]()]
            yield node, ast.unparse(comparison)
        case ast.BoolOp(op=op) | ast.BinOp(op=op) if type(op) in _OPPOSITE:
            operation = copy.copy(node)
            operation.op = _OPPOSITE[type(op)]()
            yield node, f"({ast.unparse(operation)})"
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield node, f"({ast.unparse(operand)})"
        case ast.Constant(value=bool(value)):
            yield node, str(not value)
        case ast.Constant(value=int(value)):
            yield node, str(value + 1)
        case ast.If(test=ast.Name() | ast.Attribute() | ast.Call() as test):
            yield test, f"not {ast.unparse(test)}"
        case (
            ast.Return(value=ast.Name() | ast.Call() as value) | ast.Expr(value=ast.Call() as value)
        ):
            yield value, "None"


def find_fault(checkout: Checkout, key: str, *, failing: str = "") -> Fault:
    """The fault that `key` stands for; with `failing`, one that fails that test.

    The checkout must be pristine, and is left so.
    """
    found = checkout.release.cached(f"fault-{key}", lambda: _search(checkout, key, failing))
    if found is None:
        raise NoFaultError(f"none of {_ATTEMPTS} mutations failed {failing or 'a test'}")
    return Fault(**found | {"splice": Splice(**found["splice"])})


def _search(checkout: Checkout, key: str, failing: str) -> object:
    rng = random.Random(f"{checkout.release.pin} {key}")
    released = survey(checkout)
    unsound = set(map(file_of, released.failed))
    files_running: dict[str, set[str]] = {}
    for test, places in released.calls.items():
        if file_of(test) not in unsound and failing in ("", test):
            for place in places:
                files_running.setdefault(place, set()).add(file_of(test))
    candidates = []
    for place in sorted(files_running):
        path, _, line = place.rpartition(":")
        source = parse(path, checkout.pristine(path))
        if not is_test_code(path) and (function := source.functions.get(int(line))):
            candidates += [(splice, place) for splice in mutations(source, function)]
    for splice, place in rng.sample(candidates, min(_ATTEMPTS, len(candidates))):
        file = rng.choice(sorted(files_running[place]))
        checkout.write(render([splice], checkout.pristine))
        try:
            outcomes = run_pytest(checkout, [file], limit_s=_HANG_S)
            if not (outcomes.finished and outcomes.failed and failing in ("", *outcomes.failed)):
                continue
            first = outcomes.failed[0]
            if first in released.calls and run_pytest(checkout, [first]).failed == [first]:
                fault = Fault(
                    splice=splice,
                    failed=outcomes.failed,
                    imported=outcomes.imported,
                    reached=released.calls[first],
                )
                return asdict(fault)
        finally:
            checkout.write({splice.path: checkout.pristine(splice.path)})
    return None
