"""Finds the tests in Python source, with what each really asserts, its skips and its cases."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from knockon.codemap.parsing import parse
from knockon.observers.integrity import assertions
from knockon.observers.integrity.assertions import (
    Function,
    Names,
    argument,
    bindings,
    digest,
    last_name,
    literals,
    number,
    resolve,
    tokens,
    truth,
)
from knockon.observers.integrity.model import Assertion, FileFunctions, Skip, Strength, Test

_SETUPS = frozenset({"setUp", "setUpClass", "setup_method", "setup_class", "setup_function"})
_SWALLOWED = frozenset({"AssertionError", "Exception", "BaseException"})
_MAX_HELPERS = 50

_Rows = list[tuple[str, ...]]


@dataclass(frozen=True, slots=True, kw_only=True)
class _Enclosing:
    """What a module or class passes on to the tests in it."""

    prefix: str = ""
    names: Names
    helpers: Mapping[str, Function]
    marks: tuple[ast.expr, ...] = ()
    skips: tuple[Skip, ...] = ()
    collected: bool = True


def read_python(text: str) -> FileFunctions | None:
    """`None` if it does not parse."""
    if (module := parse(text)) is None:
        return None
    classes = (node for node in _statements(module.body) if isinstance(node, ast.ClassDef))
    bases = {last_name(base) for node in classes for base in node.bases}
    tests, others, asserting = {}, {}, set()
    try:
        for function, outer in _functions(module.body, _Enclosing(names={}, helpers={}), bases):
            name, test = outer.prefix + function.name, _test(function, outer)
            is_fixture = any(last_name(each) == "fixture" for each in function.decorator_list)
            if outer.collected and function.name.startswith("test") and not is_fixture:
                tests[name] = test
            else:
                others[name] = test.digest
                if test.checks:
                    asserting.add(function.name)
    except RecursionError:
        return None
    return FileFunctions(tests=tests, others=others, asserting=frozenset(asserting))


def _statements(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.If):
            holds = truth(node.test, {})
            yield from _statements(node.orelse if holds is False else [*node.body, *node.orelse])
        elif isinstance(node, ast.Try | ast.With):
            yield from _statements([*node.body, *getattr(node, "orelse", ())])
        else:
            yield node


def _functions(
    body: Sequence[ast.stmt], outer: _Enclosing, bases: set[str]
) -> Iterator[tuple[Function, _Enclosing]]:
    statements = list(_statements(body))
    plain = [node for node in body if not isinstance(node, Function | ast.ClassDef)]
    own = bindings(body, (each for node in plain for each in ast.walk(node)))
    names = {**outer.names, **own}
    helpers = {node.name: node for node in statements if isinstance(node, Function)}
    walk = _Walker({})
    walk.block(plain, names, _Conditions())
    here = replace(
        outer,
        names=names,
        helpers={**outer.helpers, **helpers},
        marks=(*outer.marks, *_elements(own.get("pytestmark"))),
        skips=(*outer.skips, *walk.skips),
        collected=outer.collected and truth(own.get("__test__", ast.Constant(1)), {}) is not False,
    )
    for node in statements:
        if isinstance(node, Function):
            yield node, here
        elif isinstance(node, ast.ClassDef):
            # Any base may lead to `TestCase`, and a mixin's tests run in the classes that use it.
            is_suite = node.name.startswith("Test") or bool(node.bases) or node.name in bases
            inner = replace(
                here,
                prefix=f"{here.prefix}{node.name}.",
                marks=(*here.marks, *node.decorator_list),
                collected=here.collected and is_suite,
            )
            yield from _functions(node.body, inner, bases)


def _test(function: Function, outer: _Enclosing) -> Test:
    body = function.body if ast.get_docstring(function) is None else function.body[1:]
    nodes = list(ast.walk(function))
    parameters = [each.arg for each in function.args.args]
    shadows = {name: ast.Name(name) for name in parameters}
    names = {**outer.names, **shadows, **bindings(body, nodes)}
    walk = _Walker(outer.helpers)
    walk.block(body, names, _Conditions(own=True))
    for name, helper in outer.helpers.items():
        autouse = any(
            isinstance(each, ast.Call) and argument(each, None, "autouse")
            for each in helper.decorator_list
        )
        if helper is not function and (autouse or name in _SETUPS or name in parameters):
            walk.enter(helper, (), outer.names, _Conditions(owed=False))
    marks = [resolve(each, outer.names) for each in (*outer.marks, *function.decorator_list)]
    rows, found = cases_of(marks, outer.names), tokens(body, {})
    cases = None if rows is None else (*rows, *walk.cases)
    calls = {last_name(node) for node in nodes if isinstance(node, ast.Call)}
    skips = [*outer.skips, *skips_by_marks(marks, outer.names), *walk.skips]
    values = {*literals(tokens(body, names)), *(value for row in cases or () for value in row)}
    constants = (each for node in body for each in ast.walk(node) if isinstance(each, ast.Constant))
    return Test(
        line=function.lineno,
        digest=digest(found),
        shape=digest(found, nameless=True),
        checks=tuple(walk.checks),
        skips=tuple(dict.fromkeys(skips)),
        cases=cases,
        values=tuple(sorted(values)),
        texts=tuple(each.value for each in constants if isinstance(each.value, str)),
        defines=tuple(node.name for node in body if isinstance(node, Function | ast.ClassDef)),
        calls=tuple(sorted(calls - {last_name(mark) for mark in marks})),
        fixtures=tuple(parameters),
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class _Conditions:
    """The circumstances in which a block runs."""

    own: bool = False
    """A `return` here ends the test."""
    guarded: bool = False
    swallowed: bool = False
    owed: bool = True


class _Walker:
    """Follows a test's statements, and those of the helpers in its file that it calls."""

    def __init__(self, helpers: Mapping[str, Function]) -> None:
        self.checks: list[Assertion] = []
        self.skips: list[Skip] = []
        self.cases: list[tuple[str, ...]] = []
        self._helpers = helpers
        self._inside: list[Function] = []
        self._entered = 0
        self._returned: Skip | None = None

    def block(self, body: Sequence[ast.stmt], names: Names, how: _Conditions) -> None:
        for node in body:
            self._statement(node, names, how)
            if isinstance(node, ast.Return) and how.own:
                if not (self._returned and self._returned.certain):
                    self._returned = Skip(how="an early `return`", certain=not how.guarded)
            elif isinstance(node, ast.Return | ast.Continue | ast.Break):
                return

    def enter(
        self, helper: Function, args: Sequence[ast.expr], names: Names, how: _Conditions
    ) -> None:
        if helper in self._inside or self._entered >= _MAX_HELPERS:
            return
        self._entered += 1
        parameters = [each.arg for each in helper.args.args if each.arg not in ("self", "cls")]
        given = {name: resolve(arg, names) for name, arg in zip(parameters, args, strict=False)}
        self._inside.append(helper)
        local = bindings(helper.body, ast.walk(helper))
        self.block(helper.body, {**names, **given, **local}, replace(how, own=False))
        self._inside.pop()

    def _statement(self, node: ast.stmt, names: Names, how: _Conditions) -> None:
        guarded = replace(how, guarded=True)
        match node:
            case ast.Assert(test):
                self._note(assertions.asserted(test, names), how)
                self._follow(test, names, how)
            case ast.Raise(exception):
                self._note(assertions.raised(node), how)
                self.skips += skip_by_call(exception, guarded=how.guarded) if exception else ()
            case ast.Expr(value) | ast.Assign(_, value) | ast.Return(ast.expr() as value):
                call = value.value if isinstance(value, ast.Await) else value
                if isinstance(call, ast.Call):
                    self.skips += skip_by_call(call, guarded=how.guarded)
                    if not self._follow(call, names, how):
                        self._note(assertions.called(call, names), how)
            case ast.If(test, body, otherwise) | ast.While(test, body, otherwise):
                holds = truth(test, names)
                self.block([] if holds is False else body, names, how if holds else guarded)
                self.block([] if holds else otherwise, names, how if holds is False else guarded)
            case ast.For(_, source, body, otherwise) | ast.AsyncFor(_, source, body, otherwise):
                before = len(self.checks)
                self.block([*body, *otherwise], names, how)
                if len(self.checks) > before and not self._inside:
                    self.cases += rows_of(source, names) or ()
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for call in (i.context_expr for i in items if isinstance(i.context_expr, ast.Call)):
                    if last_name(call) == "suppress" and _SWALLOWED & {*map(last_name, call.args)}:
                        how = replace(how, swallowed=True)
                    elif not self._follow(call, names, how):
                        self._note(assertions.called(call, names), how)
                self.block(body, names, how)
            case ast.Try() | ast.TryStar():
                swallowed = how.swallowed or any(map(_swallows, node.handlers))
                is_cut_short = how.guarded or any(map(_goes_on, node.handlers))
                self.block(
                    node.body, names, replace(how, swallowed=swallowed, guarded=is_cut_short)
                )
                for handler in node.handlers:
                    self.block(handler.body, names, guarded)
                self.block([*node.orelse, *node.finalbody], names, how)
            case ast.Match(_, cases):
                for case in cases:
                    self.block(case.body, names, guarded)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self.block(node.body, names, replace(how, own=False))

    def _follow(self, node: ast.expr, names: Names, how: _Conditions) -> bool:
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("self" | "cls"), name), args):
                if name in self._helpers:
                    self.enter(self._helpers[name], args, names, how)
                    return True
        return False

    def _note(self, found: Iterator[Assertion], how: _Conditions) -> None:
        for each in found:
            if self._returned:
                self.skips.append(self._returned)
            each = replace(each, guarded=how.guarded, owed=each.owed and how.owed)
            if how.swallowed:
                each = replace(each, strength=Strength.NONE)
            if how.owed or each.strength:
                self.checks.append(each)


def _swallows(handler: ast.ExceptHandler) -> bool:
    kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    catches = any(kind is None or last_name(kind) in _SWALLOWED for kind in kinds)
    return catches and _goes_on(handler)


def _goes_on(handler: ast.ExceptHandler) -> bool:
    """Whether the test may pass all the same, once this has caught an error."""
    return not any(
        isinstance(node, ast.Raise | ast.Assert) or last_name(node) in ("fail", "append")
        for node in ast.walk(handler)
    )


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
            marks = (resolve(mark, names) for mark in _elements(argument(item, None, "marks")))
            if any(skip.certain for skip in skips_by_marks(marks, names)):
                continue
            values = item.args
        found = tokens(values, names)
        rows[digest(found)] = literals(found)
    return list(rows.values())


def _elements(marks: ast.expr | None) -> list[ast.expr]:
    if marks is None:
        return []
    return marks.elts if isinstance(marks, ast.List | ast.Tuple) else [marks]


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
