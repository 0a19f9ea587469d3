"""Edits as replacements in the released text, so that any subset of them can be applied."""

import ast
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

Function = ast.FunctionDef | ast.AsyncFunctionDef
Read = Callable[[str], bytes]
"""Gives a file as it was released."""


@dataclass(frozen=True, slots=True)
class Splice:
    """Puts `text` in place of some bytes. A later one with the same place and tag supersedes it."""

    path: str
    start: int
    end: int
    text: str
    tag: str = ""

    def collides(self, other: "Splice") -> bool:
        return self.path == other.path and self.start < other.end and other.start < self.end

    def original(self, read: Read) -> str:
        return read(self.path)[self.start : self.end].decode()

    def reverted(self, read: Read) -> "Splice":
        return replace(self, text=self.original(read))


def render(splices: Iterable[Splice], read: Read) -> dict[str, bytes]:
    """The content of every file that the splices touch."""
    latest = {(each.path, each.start, each.end, each.tag): each for each in splices}
    ordered = sorted(latest.values(), key=lambda each: (each.path, each.start, each.end))
    files = {}
    for path, group in itertools.groupby(ordered, key=lambda each: each.path):
        original, position, parts = read(path), 0, []
        for splice in group:
            if splice.start < position:
                raise ValueError(f"Two edits overlap in {path} at byte {splice.start}.")
            parts += [original[position : splice.start], splice.text.encode()]
            position = splice.end
        files[path] = b"".join(parts) + original[position:]
    return files


class Source:
    """A released Python file, and the places in it."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        self.content = content
        self.tree = ast.parse(content)
        self._lines = [0, *itertools.accumulate(map(len, content.splitlines(keepends=True)))]
        self.functions = {
            _first_line(node): node for node in ast.walk(self.tree) if isinstance(node, Function)
        }

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        assert node.end_lineno is not None
        assert node.end_col_offset is not None
        return (
            self._lines[node.lineno - 1] + node.col_offset,
            self._lines[node.end_lineno - 1] + node.end_col_offset,
        )

    def replacing(self, node: ast.expr | ast.stmt, text: str) -> Splice:
        return Splice(self.path, *self.span(node), text)

    def inserting(self, offset: int, text: str, tag: str) -> Splice:
        return Splice(self.path, offset, offset, text, tag)

    def line_start(self, node: ast.stmt) -> int:
        return self._lines[_first_line(node) - 1]

    def indent(self, node: ast.stmt) -> str | None:
        """`None` where no statement can be put before this one."""
        start = self.span(node)[0]
        before = self.content[self._lines[node.lineno - 1] : start]
        return (
            None if before.strip() or self.content.startswith(b"elif", start) else before.decode()
        )

    def gaps(self) -> list[int]:
        """Where a top-level statement can go: before each definition, and at the end."""
        definitions = (n for n in self.tree.body if isinstance(n, Function | ast.ClassDef))
        return [*map(self.line_start, definitions), len(self.content)]


@cache
def parse(path: str, content: bytes) -> Source:
    return Source(path, content)


def body_of(function: Function) -> Iterator[ast.AST]:
    """What the function itself runs, less the parts where an expression cannot be swapped."""
    closed = Function | ast.ClassDef | ast.JoinedStr | ast.pattern
    pending: list[ast.AST] = list(function.body[ast.get_docstring(function) is not None :])
    while pending:
        node = pending.pop()
        if not isinstance(node, closed):
            yield node
            annotation = getattr(node, "annotation", None)
            pending += (child for child in ast.iter_child_nodes(node) if child is not annotation)


def _first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
