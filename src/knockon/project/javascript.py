"""Parses JavaScript and TypeScript with tree-sitter.

The grammar rejects some valid code, such as `f<typeof import("x")>()` and Flow's types, and
recovers soon after it. So a file counts as broken only if its brackets do not match either.
"""

import re
import time
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from tree_sitter import Language, Node, Parser, Point

from knockon.threads import give_way, giving_way

SUFFIXES = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts")
_MAX_PARSE_S = 1.0
_CHUNK_BYTES = 512
_STRINGS = frozenset({"string", "template_string", "template_literal_type"})
_PIECE = re.compile(r"\d[\w.]*|[\w$]+|[^\s;,]")
_PAIRS = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True, slots=True)
class Script:
    """A parsed file of JavaScript or TypeScript."""

    source: bytes
    root: Node

    def text(self, node: Node | None) -> str:
        return self.source[node.start_byte : node.end_byte].decode(errors="replace") if node else ""

    def is_broken(self) -> bool:
        return self.root.has_error and closing_brackets([word for word, _ in self.tokens()]) is None

    def nodes(self, *, whole: Container[str] = ()) -> Iterator[Node]:
        """Its nodes in source order, without what lies inside those of the types in `whole`."""
        pending = [self.root]
        while pending:
            node = pending.pop()
            yield node
            if node.type not in whole:
                pending += reversed(node.children)

    def tokens(self) -> Iterator[tuple[str, Node]]:
        """Its literals, words and single signs, without comments, commas and semicolons.

        Stored digests of tests are made of these, so the way in which they are cut has to stay.
        """
        for node in giving_way(self.nodes(whole={*_STRINGS, "regex"})):
            pieces = []
            if node.type in _STRINGS:
                pieces = [self.text(node)]
            elif node.type == "regex":
                pattern, slash, flags = self.text(node).rpartition("/")
                pieces = [pattern + slash, flags]
            elif node.type == "jsx_text":
                pieces = [f"'{word}'" for word in self.text(node).split()]
            elif not node.child_count and node.type != "comment":
                pieces = _PIECE.findall(self.text(node))
            yield from ((piece, node) for piece in pieces if piece)


def parse_script(text: str, suffix: str) -> Script | None:
    """`None` if it is broken, or takes too long to parse."""
    script = parse_any(text, suffix)
    return None if script is None or script.is_broken() else script


def parse_any(text: str, suffix: str) -> Script | None:
    """Broken or not. `None` if it takes too long to parse."""
    source = text.encode(errors="replace")
    deadline = time.thread_time() + _MAX_PARSE_S

    # Recovery from errors can take quadratic time, and an early end of input stops it.
    def read(offset: int, _: Point) -> bytes:
        give_way()
        return source[offset : offset + _CHUNK_BYTES] if time.thread_time() < deadline else b""

    # In plain TypeScript `<T>x` is a cast, and everywhere else it opens an element.
    language = _language(jsx=suffix not in (".ts", ".mts", ".cts"))
    script = Script(source, Parser(language).parse(read).root_node)
    return script if time.thread_time() < deadline else None


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def closing_brackets(tokens: Sequence[str]) -> dict[int, int] | None:
    """Where each bracket is closed, by where it is opened. `None` if they do not match."""
    closers, waiting = {}, []
    for position, token in enumerate(tokens):
        if token in _PAIRS:
            waiting.append(position)
        elif token in _PAIRS.values():
            if not waiting or _PAIRS[tokens[waiting[-1]]] != token:
                return None
            closers[waiting.pop()] = position
    return None if waiting else closers


@cache
def _language(*, jsx: bool) -> Language:
    import tree_sitter_typescript as grammars  # A project without scripts never loads it.

    return Language(grammars.language_tsx() if jsx else grammars.language_typescript())
