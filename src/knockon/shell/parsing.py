"""Parses shell text, and corrects for the ways in which tree-sitter-bash differs from bash.

Heredocs and long strings are lifted out first. The grammar ends a heredoc at any line that merely
starts with the delimiter, and rejects `cat <<EOF; b`. A large written file is then free to parse.
"""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point

from knockon.shell.limits import MAX_PARSE_S, MAX_PIPES, MAX_SYNTAX_CHARS, TooMuch, WorkLimit
from knockon.text import without_mark

HEREDOC = "\ufde0"
"""`<<EOF` becomes `<`, this, and the body's number."""
HERESTRING = "\ufde1"
STRING = "\ufde2"

_PLACEHOLDER = re.compile(f"{HEREDOC}\\d+ ?|{STRING}\\d+")
_CHAINS = frozenset({"list", "pipeline", "negated_command"})
_LOOSE = re.compile(r"""[;&|\n(){}`]|>+|(?:'[^']*+'|"[^"]*+"|[^\s;&|(){}`>])++""")
_CHUNK_BYTES = 512
_LONG_CHARS = 2_000
_CODE = re.compile(r"""\\.|\$?'|"|\(\(|[()\n]|(?<![^\s;&|(])#|<<<[ \t]*|<<""", re.DOTALL)
_QUOTED = re.compile(r'\\.|"|\$\(\(?', re.DOTALL)
_OPENER = re.compile(r"""(-?)[ \t]*((?:'[^'\n]*+'|"[^"\n]*+"|\\.|[^\s;&|<>()'"\\])++)""")
_ESCAPED = re.compile(r"(?:[^'\\]++|\\.)*+'", re.DOTALL)
_PLAIN = re.compile(r'[^"\\$`]*+"')


@dataclass(frozen=True, slots=True)
class Lifted:
    """A heredoc's body or a long string, which was taken out of the text."""

    text: str
    expands: bool = False


@dataclass(frozen=True, slots=True)
class _Opener:
    """A `<<EOF` whose body begins on the next line."""

    number: int
    delimiter: str
    indented: bool
    expands: bool


def lift(text: str) -> tuple[str, list[Lifted]]:
    """The text without heredocs and long strings, and those. It is cut just past the size limit."""
    if len(text) < _LONG_CHARS and "<<" not in text and "\\\n" not in text:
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
        is_heredoc = token == "<<" and nesting[-1:] != ["(("]
        head = _OPENER.match(text, at) if is_heredoc else None
        if token == "\\\n":
            token = ""
        elif token == '"' and quoted:
            nesting.pop()
        elif token in ("'", '"', "$'"):
            end = _string_end(text, at, token)
            if end - at > _LONG_CHARS and token != "$'":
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
        elif head:
            delimiter = re.sub(r"""['"\\]""", "", head[2][:_LONG_CHARS])
            is_indented, expands = bool(head[1]), delimiter == head[2]
            waiting.append(_Opener(len(lifted), delimiter, is_indented, expands))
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


@dataclass(frozen=True, slots=True)
class Script:
    """Parsed shell text, with what was lifted out of it. `source` is our own UTF-8."""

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

    def restored(self, text: str, prefix: str) -> Lifted | None:
        """What was lifted out, if `text` is a placeholder with that prefix."""
        number = text[1:]
        is_placeholder = text[:1] == prefix and number.isdecimal() and len(number) < 9
        if is_placeholder and int(number) < len(self.lifted):
            return self.lifted[int(number)]
        return None


@dataclass(slots=True)
class Command:
    """One command of a pipeline."""

    node: Node | None
    redirects: list[Node] = field(default_factory=list)


@dataclass(slots=True)
class Pipeline:
    """Commands that are joined by `|`, and the `&&` or `||` that they come `after`, if any."""

    after: str
    commands: list[Command] = field(default_factory=list)


def parse(text: str, budget: WorkLimit) -> Script:
    text = without_mark(text).replace("\0", "").replace("\r\n", "\n")
    skeleton, lifted = lift(text)
    budget.spend(syntax=min(len(skeleton), MAX_SYNTAX_CHARS), text=len(text))
    source = skeleton[:MAX_SYNTAX_CHARS].encode(errors="replace") + b"\n"
    return Script(source, _parse_in_time(source), lifted, len(skeleton) > MAX_SYNTAX_CHARS)


def _parse_in_time(source: bytes) -> Node:
    # A broken pipeline takes memory by the square of its length, and running out is a crash.
    if source.count(b"|") - 2 * source.count(b"||") > MAX_PIPES:
        raise TooMuch(f"more than {MAX_PIPES:,} pipes")
    parser = Parser(Language(tree_sitter_bash.language()))
    if len(source) <= 4 * _CHUNK_BYTES:
        return parser.parse(source).root_node
    deadline = time.thread_time() + MAX_PARSE_S

    # Recovery from errors can take quadratic time, and an early end of input stops it.
    def read(offset: int, _: Point) -> bytes:
        if time.thread_time() > deadline:
            return b""
        end = offset + _CHUNK_BYTES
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
        kind, commands = node.type, found[-1].commands
        if kind in _CHAINS or kind == "redirected_statement":
            pending += reversed(node.children)
        elif kind in ("&&", "||"):
            found.append(Pipeline(kind))
        elif kind.endswith("_redirect"):
            if not commands:
                commands.append(Command(None))
            commands[-1].redirects.append(node)
        elif node.is_named and kind != "comment":
            commands.append(Command(node))
    return found


def group_words(nodes: Iterable[Node]) -> list[list[Node]]:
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
    for token in _LOOSE.findall(script.between(0, len(script.source))):
        if token not in ";&|\n(){}`":
            if words or token not in ("if", "then", "else", "elif", "do", "while", "until", "!"):
                words.append(token.replace('"', "").replace("'", ""))
        elif words:
            yield words
            words = []
