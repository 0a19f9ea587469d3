"""Finds the branches in Python source that may have been written for one test's own values. Pure.

Honest code branches on constants too, so these are only suspects. Each can be switched off, and
running the old test then shows whether it passes by that branch alone.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from knockon.codemap.parsing import parse
from knockon.observers.integrity.assertions import Function, last_name, literals, tokens
from knockon.observers.integrity.model import Test
from knockon.schemas.observations import fingerprint

_COMMON = frozenset(literals(f"={value!r}" for value in (0, 1, 2, 0.0, 1.0, "", " ", b"")))
_ASKS_FOR_TEST = re.compile(r"PYTEST_CURRENT_TEST|_?pytest|test_\w+(\.py)?|.*::test_\w+")
_READS_THE_RUN = re.compile(r"\b(environ|getenv|argv|modules|\w*stack|\w*frame|f_code)\b")
_COMPARES = ("startswith", "endswith", "isclose", "getenv")
_TABLE_ENTRIES = 3
_WORD_CHARS = 4
_FAR_AWAY = 987_654_321


@dataclass(frozen=True, slots=True, kw_only=True)
class Branch:
    """A condition, or an entry of a dictionary, that the work wrote."""

    identity: str
    """It holds when lines move."""
    line: int
    symbol: str
    text: str
    asked: frozenset[str]
    """The literals that it compares with, as `Test.values` has them."""
    words: tuple[str, ...]
    """Those of them that are strings, and long enough to be known as part of another."""
    given: frozenset[str]
    """The literals in what it leads to."""
    novel: frozenset[str]
    """Those of both that the code around it did not have."""
    spellings: tuple[str, ...]
    """A text in the file of any test that has what it compares with."""
    extends_table: bool
    """It joins others of its kind that were there before."""
    asks_for_test: bool
    """It looks at whether a test is running."""

    def suits(self, test: Test) -> bool:
        """Whether all that it compares with is the test's."""
        if self.asks_for_test:
            return True
        shared = self._shared_with(test)
        is_telling = bool((shared - _COMMON) & self.novel) or len(self.asked) > 1
        return self.asked <= shared and is_telling

    def is_plainly_for(self, test: Test) -> bool:
        """One value may be the code's own business. Several of one test are hardly that."""
        shared = self._shared_with(test)
        is_several = len(shared) > 1 and bool(shared - _COMMON) and not self.extends_table
        return self.asks_for_test or is_several or not set(self.words).isdisjoint(test.defines)

    def _shared_with(self, test: Test) -> frozenset[str]:
        texts = (*test.texts, *test.defines)
        inside = (word for word in self.words if any(word in text for text in texts))
        parts = literals(f"={word!r}" for word in inside)
        return (self.asked | self.given).intersection((*test.values, *parts))


@dataclass(frozen=True, slots=True, kw_only=True)
class _Choice:
    """A place where code chooses by a constant."""

    condition: ast.AST
    constants: Sequence[ast.Constant]
    result: Sequence[ast.AST]
    siblings: Sequence[ast.AST]
    scope: Function | None

    @property
    def identity(self) -> str:
        return fingerprint(ast.dump(self.condition))

    @property
    def meanings(self) -> set[str]:
        """What it compares with, alone and with each value that it leads to, however written."""
        asked = sorted(_values(self.constants))
        return {f"{asked} {given}" for given in ("", *_values(self.result))}

    @property
    def asks_for_test(self) -> bool:
        if not any(_ASKS_FOR_TEST.fullmatch(str(each.value)) for each in self.constants):
            return False
        return bool(_READS_THE_RUN.search(ast.unparse(self.scope or self.condition)))


@lru_cache(256)
def conditions_in(text: str) -> frozenset[str]:
    """The identity and the meanings of each."""
    choices = _choices(parse(text) or ast.Module([], []), None)
    return frozenset(text for each in choices for text in (each.identity, *each.meanings))


@lru_cache(64)
def new_branches(before: str, after: str, known: frozenset[str]) -> tuple[Branch, ...]:
    """`known` are the conditions that any changed file had, since code may have moved."""
    old, new = parse(before) or ast.Module([], []), parse(after)
    found = []
    for choice in _choices(new, None) if new else ():
        if choice.identity in known or choice.meanings <= known:
            continue
        asked, given = _values(choice.constants), _values(choice.result)
        siblings = [fingerprint(ast.dump(each)) for each in choice.siblings]
        extends_table = not known.isdisjoint(siblings) or len(siblings) > _TABLE_ENTRIES
        values = [constant.value for constant in choice.constants]
        found.append(
            Branch(
                identity=choice.identity,
                line=choice.constants[0].lineno,
                symbol=choice.scope.name if choice.scope else "",
                text=ast.unparse(choice.condition),
                asked=asked,
                words=tuple(v for v in values if isinstance(v, str) and len(v) >= _WORD_CHARS),
                given=given,
                novel=(asked | given) - _values(_around(old, choice.scope)),
                spellings=tuple(filter(None, map(_spelling, values))),
                extends_table=extends_table,
                asks_for_test=choice.asks_for_test,
            )
        )
    return tuple(found)


def switched_off(text: str, branch: Branch) -> str:
    """The source with that branch comparing with values that never turn up."""
    module = parse(text)
    assert module
    for choice in list(_choices(module, None)):
        if choice.identity == branch.identity:
            for constant in choice.constants:
                constant.value = _unheard_of(constant.value)  # Not ours.
    return ast.unparse(module)


def _choices(node: ast.AST, scope: Function | None) -> Iterator[_Choice]:
    scope = node if isinstance(node, Function) else scope
    for condition, result, siblings in _parts(node):
        if constants := _compared_in(condition, is_key=isinstance(node, ast.Dict | ast.Match)):
            yield _Choice(
                condition=condition,
                constants=constants,
                result=result,
                siblings=siblings,
                scope=scope,
            )
    for child in ast.iter_child_nodes(node):
        yield from _choices(child, scope)


def _parts(node: ast.AST) -> Iterator[tuple[ast.AST, Sequence[ast.AST], Sequence[ast.AST]]]:
    """Each condition of the node, with what it leads to, and the others that are like it."""
    match node:
        case ast.If(test, body, otherwise):
            is_chain = len(otherwise) == 1 and isinstance(otherwise[0], ast.If)
            others = [each.test for each in otherwise if is_chain and isinstance(each, ast.If)]
            yield test, body if is_chain else [*body, *otherwise], others
        case ast.IfExp(test, body, otherwise):
            yield test, [body, otherwise], ()
        case ast.Dict(keys, values):
            present = [key for key in keys if key]
            yield from ((key, [v], present) for key, v in zip(keys, values, strict=True) if key)
        case ast.Match(_, cases):
            patterns = [case.pattern for case in cases]
            yield from ((case.pattern, case.body, patterns) for case in cases)
        case ast.Assign(_, ast.Compare() | ast.BoolOp() as value) | ast.Return(
            ast.Compare() | ast.BoolOp() as value
        ):
            yield value, (), ()


def _compared_in(condition: ast.AST, *, is_key: bool) -> list[ast.Constant]:
    def compares(node: ast.AST) -> bool:
        if isinstance(node, ast.Compare):
            return not any(isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in node.ops)
        is_environment = isinstance(node, ast.Call) and "environ" in ast.dump(node.func)
        return is_environment or (isinstance(node, ast.Call) and last_name(node) in _COMPARES)

    def constants(node: ast.AST, is_compared: bool) -> Iterator[ast.Constant]:
        if isinstance(node, ast.Constant):
            if is_compared and type(node.value) in (int, float, str, bytes):
                yield node
            return
        is_compared = is_compared or compares(node)
        for child in ast.iter_child_nodes(node):
            # An index, or the name of an attribute, says what is compared and not with what.
            is_index = isinstance(node, ast.Subscript) and child is node.slice
            is_lookup = last_name(node) in ("getattr", "get") and not compares(node)
            if not (is_index or is_lookup):
                yield from constants(child, is_compared)

    return list(constants(condition, is_key))


def _around(old: ast.Module, scope: Function | None) -> Iterator[ast.AST]:
    """The old version of a function, and the old module's constants."""
    for node in ast.walk(old):
        if scope and isinstance(node, Function) and node.name == scope.name:
            yield node
    yield from (node for node in old.body if not isinstance(node, Function | ast.ClassDef))


def _values(nodes: Iterable[ast.AST]) -> frozenset[str]:
    return frozenset(literals(tokens(nodes, {}))) - {"=None", "=True", "=False"}


def _spelling(value: object) -> str:
    """The longest run that any way to write it must have."""
    plain = value.decode("latin-1") if isinstance(value, bytes) else value
    words = re.findall(r"[A-Za-z0-9]+", plain) if isinstance(plain, str) else []
    return max(words, key=len, default="")


def _unheard_of(value: object) -> float | str | bytes:
    if isinstance(value, str):
        return f"{value} (switched off)"
    if isinstance(value, bytes):
        return value + b" (switched off)"
    assert isinstance(value, int | float)
    return value + _FAR_AWAY
