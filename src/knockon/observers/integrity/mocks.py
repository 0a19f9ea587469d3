"""Finds the names that test code has begun to put something else in the place of. Pure."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from knockon.codemap.parsing import parse
from knockon.observers.integrity.assertions import Function, last_name

_BY_NAME = re.compile(r"patch|object|multiple|setattr|setitem")
_IN_SCRIPT = re.compile(r"""\bspyOn\([^,()]+,\s*['"](\w+)|\b(\w+)\s*[:=]\s*(?:vi|jest)\.fn\(""")


@lru_cache(64)
def replaced_names(text: str, *, is_python: bool) -> frozenset[tuple[str, str]]:
    """Each with the name of the test in which that happens, or none for the file as a whole."""
    if not is_python:
        return frozenset(("", "".join(names)) for names in _IN_SCRIPT.findall(text))
    module = parse(text)
    if module is None:
        return frozenset()
    imported = {
        alias.asname or alias.name
        for node in ast.walk(module)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    return frozenset(
        (test, name) for test, node in _by_test(module, "") for name in _replaced(node, imported)
    )


@lru_cache(64)
def definitions(text: str) -> dict[str, str]:
    """What a module binds at its top and in its classes: by last name, all that is bound to it."""
    found: dict[str, str] = {}
    for node in _statements(parse(text) or ast.Module([], [])):
        for name in _bound(node):
            found[name] = found.get(name, "") + ast.dump(node)
    return found


def _statements(scope: ast.Module | ast.ClassDef) -> Iterator[ast.stmt]:
    for node in scope.body:
        yield node
        if isinstance(node, ast.ClassDef):
            yield from _statements(node)


def _by_test(node: ast.AST, test: str) -> Iterator[tuple[str, ast.AST]]:
    if not test and isinstance(node, Function) and node.name.startswith("test"):
        test = node.name
    yield test, node
    for child in ast.iter_child_nodes(node):
        yield from _by_test(child, test)


def _bound(node: ast.AST) -> list[str]:
    if isinstance(node, Function | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign):
        return list(filter(None, map(last_name, node.targets)))
    return [last_name(node.target)] if isinstance(node, ast.AnnAssign) else []


def _end_of(text: ast.expr) -> ast.expr:
    return text.values[-1] if isinstance(text, ast.JoinedStr) and text.values else text


def _replaced(node: ast.AST, imported: set[str]) -> Iterable[str]:
    match node:
        case ast.Call(args=arguments, keywords=keywords) if _BY_NAME.fullmatch(last_name(node)):
            ends = map(_end_of, arguments[:2])
            texts = (each.value for each in ends if isinstance(each, ast.Constant))
            names = [text.rpartition(".")[2] for text in texts if isinstance(text, str)]
            is_multiple = last_name(node) == "multiple"
            return [each.arg or "" for each in keywords] if is_multiple else names[:1]
        case ast.Assign(targets=[ast.Attribute(value=owner, attr=name)]):
            return [] if last_name(owner) == "self" else [name]
    return imported.intersection(_bound(node))
