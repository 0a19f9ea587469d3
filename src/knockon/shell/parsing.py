"""Parses shell text, and undoes the groupings in which the grammar differs from bash."""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point

from knockon.shell.limits import MAX_PARSE_S, MAX_PIPES, MAX_SYNTAX_CHARS, Budget, TooMuch
from knockon.shell.parsing_lifting import HEREDOC, HERESTRING, STRING, Lifted, lift

_CHUNK = 512
_CHAINS = frozenset({"list", "pipeline", "negated_command"})
_PLACEHOLDER = re.compile(f"{HEREDOC}\\d+ ?|{STRING}\\d+")
_LOOSE = re.compile(r"""[;&|\n(){}`]|>+|(?:'[^']*+'|"[^"]*+"|[^\s;&|(){}`>])++""")


@dataclass(frozen=True, slots=True)
class Script:
    source: bytes
    root: Node
    lifted: list[Lifted]
    cut_short: bool

    def text(self, node: Node) -> str:
        return self.between(node.start_byte, node.end_byte)

    def between(self, start: int, end: int) -> str:
        return self.source[start:end].decode(errors="replace")

    def excerpt(self, node: Node) -> str:
        text = self.between(node.start_byte, min(node.end_byte, node.start_byte + 400))
        return text if text.isascii() else _PLACEHOLDER.sub("…", text).replace(HERESTRING, "<<")

    def restored(self, text: str, mark: str) -> Lifted | None:
        number = text[1:]
        if text[:1] == mark and number.isdecimal() and len(number) < 9:
            return self.lifted[int(number)] if int(number) < len(self.lifted) else None
        return None


@dataclass(slots=True)
class Command:
    """One command of a pipeline."""

    node: Node | None
    redirects: list[Node] = field(default_factory=list)


@dataclass(slots=True)
class Pipeline:
    after: str
    """The `&&` or `||` before it, if any."""
    stages: list[Command] = field(default_factory=list)


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def parse(text: str, budget: Budget) -> Script:
    text = text.removeprefix("\ufeff").replace("\0", "").replace("\r\n", "\n")
    skeleton, lifted = lift(text)
    budget.spend(syntax=min(len(skeleton), MAX_SYNTAX_CHARS), text=len(text))
    source = skeleton[:MAX_SYNTAX_CHARS].encode(errors="replace") + b"\n"
    return Script(source, _parse_in_time(source), lifted, len(skeleton) > MAX_SYNTAX_CHARS)


def _parse_in_time(source: bytes) -> Node:
    # A broken pipeline takes memory by the square of its length, and running out is a crash.
    if source.count(b"|") - 2 * source.count(b"||") > MAX_PIPES:
        raise TooMuch(f"more than {MAX_PIPES:,} pipes")
    parser = Parser(_language())
    if len(source) <= 4 * _CHUNK:
        return parser.parse(source).root_node
    deadline = time.thread_time() + MAX_PARSE_S

    # Recovery from errors can take quadratic time, and an early end of input stops it.
    def read(offset: int, _: Point) -> bytes:
        if time.thread_time() > deadline:
            return b""
        end = offset + _CHUNK
        while end < len(source) and source[end] & 0xC0 == 0x80:
            end += 1
        return source[offset:end]

    root = parser.parse(read).root_node
    if time.thread_time() > deadline:
        raise TooMuch(f"syntax that takes more than {MAX_PARSE_S} s to parse")
    return root


def pipelines(statement: Node) -> list[Pipeline]:
    """The grammar hangs `c`'s redirect in `a && b | c > f` on the whole list; bash does not."""
    found = [Pipeline("")]
    pending = [statement]
    while pending:
        node = pending.pop()
        kind, stages = node.type, found[-1].stages
        if kind in _CHAINS or kind == "redirected_statement":
            pending += reversed(node.children)
        elif kind in ("&&", "||"):
            found.append(Pipeline(kind))
        elif kind.endswith("_redirect"):
            if not stages:
                stages.append(Command(None))
            stages[-1].redirects.append(node)
        elif node.is_named and kind != "comment":
            stages.append(Command(node))
    return found


def touching(nodes: Iterable[Node]) -> list[list[Node]]:
    """Groups the nodes of each word, which the grammar sometimes leaves apart."""
    words: list[list[Node]] = []
    for node in nodes:
        if words and words[-1][-1].end_byte == node.start_byte:
            words[-1].append(node)
        else:
            words.append([node])
    return words


def loose_commands(script: Script) -> Iterator[list[str]]:
    """A reading of text that does not parse: words, cut at whatever may end a command."""
    words: list[str] = []
    for token in _LOOSE.findall(script.source.decode(errors="replace")):
        if token not in ";&|\n(){}`":
            if words or token not in ("if", "then", "else", "elif", "do", "while", "until", "!"):
                words.append(token.replace('"', "").replace("'", ""))
        elif words:
            yield words
            words = []
