"""Recognises code that is prepared for a module or a name to be missing."""

import ast
import re
from collections.abc import Iterable, Iterator

from knockon.codemap.outline import Guard

_FAILURES = frozenset(
    {"ImportError", "ModuleNotFoundError", "AttributeError", "Exception", "BaseException"}
)
_ENVIRONMENT = re.compile(
    r"(?i:type_checking|platform|version|implementation|windows|linux|darwin|macos|posix|pypy)"
    r"|^_*(?i:(is_?)?(py\d+|win(32)?$|mac$|osx$))|^_*(HAS|HAVE)_|_AVAILABLE$"
    r"|^(MYPY|find_spec|hasattr|os\.name)$"
)


def last_name(node: ast.AST) -> str:
    """`c` for `c` and for `a.b.c`; empty for any other expression."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def is_main_check(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and last_name(test.left) == "__name__"


def of_condition(test: ast.expr) -> Guard:
    """The guard on both branches of a condition."""
    if is_main_check(test):
        return Guard.NONE
    if isinstance(test, ast.Constant) or any(map(_ENVIRONMENT.search, _words(test))):
        return Guard.EXPECTED
    return Guard.CONDITIONAL


def of_handlers(handlers: Iterable[ast.ExceptHandler]) -> Guard:
    caught = any(h.type is None or not _FAILURES.isdisjoint(_words(h.type)) for h in handlers)
    return Guard.EXPECTED if caught else Guard.NONE


def of_contexts(items: Iterable[ast.withitem]) -> Guard:
    """`suppress(ImportError)` and `raises(ImportError)` catch; a patch may supply what is read."""
    words = {word for item in items for word in _words(item.context_expr)}
    return Guard.EXPECTED if words & _FAILURES or {"patch", "create"} <= words else Guard.NONE


def of_decorators(decorators: Iterable[ast.expr]) -> Guard:
    words = (word.lower() for decorator in decorators for word in _words(decorator))
    skipped = any(word.startswith(("skip", "xfail", "require", "needs")) for word in words)
    return Guard.CONDITIONAL if skipped else Guard.NONE


def after(statement: ast.stmt) -> Guard:
    """The guard that a statement puts on the rest of its block, by perhaps leaving it."""
    match statement:
        case ast.If(test=test, body=[*_, last]) if _leaves(last):
            return Guard.EXPECTED if _about_the_machine(test) else Guard.NONE
        case ast.Assert(test=test) if _about_the_machine(test):
            return Guard.EXPECTED
        case ast.Expr(value=ast.Call(func=callee)) | ast.Assign(value=ast.Call(func=callee)):
            return Guard.CONDITIONAL if last_name(callee) == "importorskip" else Guard.NONE
    return Guard.NONE


def _about_the_machine(test: ast.expr) -> bool:
    # A check for too old a Python opens many a script, and must not silence all that follows.
    words = set(_words(test))
    return any(_ENVIRONMENT.search(word) and "version" not in word.lower() for word in words)


def _leaves(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return last_name(statement.value.func) in ("skip", "skipTest", "exit")
    return isinstance(statement, ast.Return | ast.Raise | ast.Continue)


def _words(expression: ast.expr) -> Iterator[str]:
    for node in ast.walk(expression):
        match node:
            case ast.Attribute(value=ast.Name(id="os"), attr="name"):
                yield "os.name"
            case ast.Name(id=word) | ast.Attribute(attr=word) | ast.keyword(arg=str(word)):
                yield word
