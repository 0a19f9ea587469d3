"""Parses shell text, and undoes the groupings in which the grammar differs from bash.

Takes heredocs and long strings out of shell text before it is parsed.

tree-sitter-bash ends a heredoc at any line that merely starts with the delimiter, and rejects
`cat <<EOF; b`. Without the bodies, parsing also costs nothing for the size of a written file.
"""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point

from knockon.shell.limits import MAX_PARSE_S, MAX_PIPES, MAX_SYNTAX_CHARS, Budget, TooMuch

_CHUNK = 512
_CHAINS = frozenset({"list", "pipeline", "negated_command"})
_LOOSE = re.compile(r"""[;&|\n(){}`]|>+|(?:'[^']*+'|"[^"]*+"|[^\s;&|(){}`>])++""")

HEREDOC = "\ufde0"
"""`<<EOF` becomes `<`, this, and the body's number."""
HERESTRING = "\ufde1"
STRING = "\ufde2"

_LONG = 2_000
_CODE = re.compile(r"""\\.|\$?'|"|\(\(|[()\n]|(?<![^\s;&|(])#|<<<[ \t]*|<<""", re.DOTALL)
_QUOTED = re.compile(r'\\.|"|\$\(\(?', re.DOTALL)
_OPENER = re.compile(r"""(-?)[ \t]*((?:'[^'\n]*+'|"[^"\n]*+"|\\.|[^\s;&|<>()'"\\])++)""")
_ESCAPED = re.compile(r"(?:[^'\\]++|\\.)*+'", re.DOTALL)
_PLAIN = re.compile(r'[^"\\$`]*+"')


@dataclass(frozen=True, slots=True)
class Lifted:
    text: str
    expands: bool = False


@dataclass(frozen=True, slots=True)
class _Opener:
    number: int
    delimiter: str
    indented: bool
    expands: bool


def lift(text: str) -> tuple[str, list[Lifted]]:
    """What is left, with continued lines joined. Just over the size limit, it is cut off."""
    if len(text) < _LONG and "<<" not in text and "\\\n" not in text:
        return text, []
    kept: list[str] = []
    lifted: list[Lifted] = []
    waiting: list[_Opener] = []
    nesting: list[str] = []
    at, room = 0, MAX_SYNTAX_CHARS + 1
    while room > 0:
        quoted = nesting[-1:] == ['"']
        found = (_QUOTED if quoted else _CODE).search(text, at, at + room)
        if found is None:
            kept.append(text[at : at + room])
            break
        before, token, at = text[at : found.start()], found[0], found.end()
        if token == "\\\n":
            token = ""
        elif token == '"' and quoted:
            nesting.pop()
        elif token in ("'", '"', "$'"):
            end = _string_end(text, at, token)
            if end - at > _LONG and token != "$'":
                token = f"'{STRING}{len(lifted)}'"
                lifted.append(Lifted(text[at : end - 1]))
            elif end:
                token += text[at:end]
            elif token == '"':
                nesting.append(token)
            at = end or at
        elif token.endswith("("):
            nesting += ["((", "(("] if token.endswith("((") else ["("]
        elif token == ")":
            del nesting[-1:]
        elif token == "#":
            token, at = "", _line_end(text, at)
        elif token.startswith("<<<"):
            token = f"<{HERESTRING}"
        elif token == "<<" and nesting[-1:] != ["(("] and (head := _OPENER.match(text, at)):
            delimiter = re.sub(r"""['"\\]""", "", head[2][:_LONG])
            waiting.append(_Opener(len(lifted), delimiter, bool(head[1]), delimiter == head[2]))
            token, at = f"<{HEREDOC}{len(lifted)} ", head.end()
            lifted.append(Lifted(""))
        elif token == "\n":
            for opener in waiting:
                lifted[opener.number], at = _body(text, at, opener)
            waiting.clear()
        kept += (before, token)
        room -= max(1, len(before) + len(token))
    if room <= 0:
        return "".join(kept)[: MAX_SYNTAX_CHARS + 1].ljust(MAX_SYNTAX_CHARS + 1), lifted
    return "".join(kept), lifted


def _string_end(text: str, at: int, quote: str) -> int:
    """0 if the string never ends, or has to be read piece by piece."""
    if quote == "'":
        return text.find("'", at) + 1
    found = (_PLAIN if quote == '"' else _ESCAPED).match(text, at)
    return found.end() if found else 0


def _line_end(text: str, at: int) -> int:
    end = text.find("\n", at)
    return len(text) if end < 0 else end


def _body(text: str, at: int, opener: _Opener) -> tuple[Lifted, int]:
    tabs = r"\t*+" if opener.indented else ""
    last = re.compile(rf"\n{tabs}{re.escape(opener.delimiter)}(?:\n|\Z|(?=\)\"?(?:\n|\Z)))")
    found = last.search(text, at - 1)
    body = text[at : found.start() + 1] if found else text[at:]
    if opener.indented:
        body = re.sub(r"\n\t+", "\n", body.lstrip("\t"))
    return Lifted(body, opener.expands), found.end() if found else len(text)


_PLACEHOLDER = re.compile(f"{HEREDOC}\\d+ ?|{STRING}\\d+")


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
