"""Takes heredocs and long strings out of shell text before it is parsed.

tree-sitter-bash ends a heredoc at any line that merely starts with the delimiter, and rejects
`cat <<EOF; b`. Without the bodies, parsing also costs nothing for the size of a written file.
"""

import re
from dataclasses import dataclass

from knockon.shell.limits import MAX_SYNTAX_CHARS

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
