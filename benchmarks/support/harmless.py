"""Edits that change a project without changing what it does."""

import ast
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from benchmarks.support.splices import Function, Read, Source, Splice, body_of, parse

_Maker = Callable[[Source, Function, random.Random, str], list[Splice]]
_WORDS = ("pending", "current", "entry", "outcome", "chosen", "working", "latest", "found")
_PLACES = ("reached", "imported", "reached", "docs", "imported", "reached", "imported", "other")
_ATTEMPTS = 200


@dataclass(frozen=True, slots=True)
class Edit:
    kind: str
    splices: tuple[Splice, ...]
    reached: bool = False
    """It changes code inside a function that the failing test runs."""

    @property
    def paths(self) -> list[str]:
        return sorted({splice.path for splice in self.splices})


def _statements(source: Source, function: Function) -> list[ast.stmt]:
    nodes = body_of(function)
    return [n for n in nodes if isinstance(n, ast.stmt) and source.indent(n) is not None]


def rename_local(source: Source, function: Function, rng: random.Random, name: str) -> list[Splice]:
    nodes = list(ast.walk(function))
    plain = [node for node in body_of(function) if isinstance(node, ast.Name)]
    visible = set(plain)
    # A name that is also bound or used in any other way would be renamed only in part.
    barred = {node.id for node in nodes if isinstance(node, ast.Name) and node not in visible}
    for node in nodes:
        barred.update(getattr(node, field, "") for field in ("arg", "name", "asname", "rest"))
        if isinstance(node, ast.Global | ast.Nonlocal):
            barred.update(node.names)
    stored = sorted({node.id for node in plain if isinstance(node.ctx, ast.Store)} - barred)
    if not stored or any(node.id in ("locals", "vars", "eval", "exec") for node in plain):
        return []
    old = rng.choice(stored)
    return [source.replacing(node, f"{old}_{name}") for node in plain if node.id == old]


def add_statement(
    source: Source, function: Function, rng: random.Random, name: str
) -> list[Splice]:
    if not (statements := _statements(source, function)):
        return []
    node = rng.choice(statements)
    indent = source.indent(node)
    lines = rng.choice(
        ([f"{name} = []"], [f"{name} = {rng.randrange(1, 99)}", f"assert {name} > 0"])
    )
    text = "".join(f"{indent}{line}\n" for line in lines)
    return [source.inserting(source.line_start(node), text, name)]


def rewrite(source: Source, function: Function, rng: random.Random, name: str) -> list[Splice]:
    options = []
    for node in body_of(function):
        match node:
            case ast.Return(value=ast.expr()) if (indent := source.indent(node)) is not None:
                start, end = source.span(node)
                keyword = Splice(source.path, start, start + len("return"), f"{name} =")
                options.append([keyword, source.inserting(end, f"\n{indent}return {name}", name)])
            case ast.If(test=test) | ast.While(test=test):
                start, end = source.span(test)
                opening = source.inserting(start, "bool(", name)
                options.append([opening, source.inserting(end, ")", name)])
            case ast.Compare(left=left, ops=[ast.IsNot()], comparators=[right]):
                same = ast.unparse(ast.Compare(left, [ast.Is()], [right]))
                options.append([source.replacing(node, f"not ({same})")])
    return rng.choice(options) if options else []


def add_function(source: Source, function: Function, rng: random.Random, name: str) -> list[Splice]:
    result = rng.choice(("[item for item in items if item]", "sorted(set(items))", "len(items)"))
    text = f"\ndef _{name}(items):\n    return {result}\n\n\n"
    return [source.inserting(rng.choice(source.gaps()), text, name)]


def docstring(source: Source, function: Function, rng: random.Random, name: str) -> list[Splice]:
    end = source.span(function.body[0])[1]
    if ast.get_docstring(function) is None or not source.content.endswith(b'"""', 0, end):
        return []
    return [source.inserting(end - 3, f" See the notes on {name}.", name)]


def comment(source: Source, function: Function, rng: random.Random, name: str) -> list[Splice]:
    if not (statements := _statements(source, function)):
        return []
    node = rng.choice(statements)
    text = f"{source.indent(node)}# The order matters here; see {name}.\n"
    return [source.inserting(source.line_start(node), text, name)]


_INSIDE: tuple[_Maker, ...] = (rename_local, add_statement, rewrite)
_ANYWHERE: tuple[_Maker, ...] = (*_INSIDE, add_function, add_function, docstring, comment)
CODE_KINDS = frozenset(maker.__name__ for maker in (*_INSIDE, add_function))


class Editor:
    """Draws harmless edits that keep clear of `taken` and of each other."""

    def __init__(
        self,
        read: Read,
        rng: random.Random,
        *,
        files: Sequence[str],
        imported: Sequence[str],
        reached: Sequence[str],
        taken: Iterable[Splice],
    ) -> None:
        self._read = read
        self._rng = rng
        self._reached = list(reached)
        self._taken = list(taken)
        self._files = {
            "imported": list(imported),
            "other": [path for path in files if path.endswith(".py") and path not in imported],
            "docs": [path for path in files if path.endswith((".md", ".rst"))] or ["NOTES.md"],
        }

    def draw(self, count: int) -> list[Edit]:
        places = [_PLACES[n % len(_PLACES)] for n in range(count)]
        self._rng.shuffle(places)
        return [
            self._draw(place, f"{self._rng.choice(_WORDS)}_{n}") for n, place in enumerate(places)
        ]

    def _draw(self, place: str, name: str) -> Edit:
        # A test may run too few functions to take its share of the edits.
        for where in (place, "imported"):
            for _ in range(_ATTEMPTS):
                edit = self._attempt(where, name)
                if edit and not any(a.collides(b) for a in edit.splices for b in self._taken):
                    self._taken += edit.splices
                    return edit
        raise RuntimeError("The files that the failing test imports have no room for an edit.")

    def _attempt(self, place: str, name: str) -> Edit | None:
        rng = self._rng
        if not (choices := self._reached if place == "reached" else self._files[place]):
            return None
        path, _, line = rng.choice(choices).partition(":")
        if place == "docs":
            end = len(self._read(path))
            return Edit("docs", (Splice(path, end, end, f"\nA note on {name}.\n", name),))
        try:
            source = parse(path, self._read(path))
        except SyntaxError:  # Some releases carry samples for other versions of Python.
            return None
        first = int(line) if line else rng.choice(list(source.functions) or [0])
        if first not in source.functions:
            return None
        maker = rng.choice(_INSIDE if line else _ANYWHERE)
        splices = maker(source, source.functions[first], rng, name)
        reached = maker in _INSIDE and f"{path}:{first}" in self._reached
        return Edit(maker.__name__, tuple(splices), reached) if splices else None
