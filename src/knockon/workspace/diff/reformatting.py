"""Finds the lines that a formatter has only reshaped, in Python and in what prettier formats. Pure.

They have the same tokens, once line breaks, the style of quotes, and the commas, semicolons and
parentheses that change nothing are set aside.
"""

import io
import keyword
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from knockon.workspace.diff.hunks import Hunk, find_hunks

_MAX_BYTES = 1_000_000
_PYTHON = (".py", ".pyi")
_PRETTIER = (
    *(".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts"),
    *(".json", ".css", ".scss", ".less", ".vue"),
)
_QUOTED = rb""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_OTHERS = rb"[\w$\x80-\xff]+|[=-]>|[=!<>]=+|\S"
_PYTHON_TOKEN = re.compile(
    rb"(?P<comment>#[^\n]*)|(?P<prefix>[rRbBuUfFtT]{0,2})"
    rb"""(?:(?P<long>"{3}(?:[^\\]|\\.)*?"{3}|'{3}(?:[^\\]|\\.)*?'{3})|(?P<string>%b))|%b"""
    % (_QUOTED, _OTHERS),
    re.DOTALL,
)
_PRETTIER_TOKEN = re.compile(
    rb"(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))|(?P<string>%b)|`(?:[^`\\]|\\.)*+`|%b"
    % (_QUOTED, _OTHERS),
    re.DOTALL,
)
_REGEX = re.compile(rb"/(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*+\])++/")
_WORD = re.compile(rb"[\w$\x80-\xff]+")
_OPENERS = frozenset({b"(", b"[", b"{"})
_CLOSERS = frozenset({b")", b"]", b"}"})
_BEFORE_A_LIST = frozenset({b"=", b"return", b"import", b"with"})
_BEFORE_A_VALUE = _OPENERS | {b"=", b"=>", b",", b":", b"return"}
_BEFORE_A_PYTHON_VALUE = _BEFORE_A_VALUE.union(b"-> if elif while assert in import with".split())
_AFTER_A_VALUE = _CLOSERS | {b",", b";", b":", b"="}


@dataclass(frozen=True, slots=True)
class Reshaped:
    """Some whole lines that say the same before and after, and cannot be divided."""

    hunk: Hunk
    origins: dict[int, list[int]]
    """For each new line up to the last with code, the old ones that its code was on."""


class _Token(NamedTuple):
    """A word, string, comment or sign, in one spelling for all styles."""

    text: bytes
    first: int
    last: int
    """The lines that it begins and ends on."""
    is_comment: bool = False


def can_follow(path: str, size: int) -> bool:
    return path.endswith((*_PYTHON, *_PRETTIER)) and size <= _MAX_BYTES


def reshaped(path: str, old: bytes, new: bytes) -> list[Reshaped]:
    """In order. Other changes may lie between them. Lines are counted from 0, and end at `\\n`."""
    if not can_follow(path, max(len(old), len(new))):
        return []
    was, now = (_Code(content, is_python=path.endswith(_PYTHON)) for content in (old, new))
    found = []
    for cuts in _common_cuts(was, now):
        for (i, j), (next_i, next_j) in pairwise(cuts):
            # Blank lines go with what is above them, unless they lead up to some other change.
            with_blanks = (next_i, next_j) != cuts[-1] or (next_i, next_j) == (was.end, now.end)
            before = was.lines_of(i, next_i, with_blanks=with_blanks)
            after = now.lines_of(j, next_j, with_blanks=with_blanks)
            if was.lines[before.start : before.stop] != now.lines[after.start : after.stop]:
                origins = _origins(
                    was.tokens[i:next_i], now.tokens[j:next_j], now.lines_of(j, next_j)
                )
                hunk = Hunk(before.start, before.stop, after.start, after.stop)
                found.append(Reshaped(hunk, origins))
    return found


def unformatted(path: str, before: bytes, after: bytes, now: bytes) -> bytes:
    """`now`, with the lines of the edit from `before` to `after` in the shape that it gave them."""
    groups = reshaped(path, after, now)
    if not groups:
        return now
    written, lines = _lines(after), _lines(now)
    edits = list(find_hunks(_lines(before), written))
    for start, stop, now_start, now_stop in (group.hunk for group in reversed(groups)):
        if any(edit.new_start < stop and start < edit.new_stop for edit in edits):
            lines[now_start:now_stop] = written[start:stop]
    restored = b"".join(lines)
    # Indentation is no token, and in Python it has a meaning.
    return now if path.endswith(_PYTHON) and _indents(restored) != _indents(now) else restored


class _Code:
    """A file's tokens that mean something, and the places at which its lines can be divided."""

    def __init__(self, content: bytes, *, is_python: bool) -> None:
        self.lines = _lines(content)
        every = list(_tokens(content, is_python=is_python))
        idle, held_together = _idle(every, is_python=is_python)
        self.tokens: list[_Token] = []
        self.cuts: dict[int, tuple[int, int]] = {}
        """By the token that follows: where the code before it ends, and where its line begins."""
        stop = 0
        for at, token in enumerate(every):
            if token.first >= stop and at not in held_together:
                self.cuts[len(self.tokens)] = (stop, token.first)
            if at not in idle:
                self.tokens.append(token)
            stop = token.last + 1
        self.end = len(self.tokens)
        self.cuts[self.end] = (stop, len(self.lines))
        self.texts = [token.text for token in self.tokens]

    def lines_of(self, first: int, following: int, *, with_blanks: bool = False) -> range:
        code_stop, next_start = self.cuts[following]
        return range(self.cuts[first][1], next_start if with_blanks else code_stop)


def _common_cuts(was: _Code, now: _Code) -> Iterator[list[tuple[int, int]]]:
    """For each stretch of equal tokens, the places at which both sides can be divided."""
    i = j = done_i = done_j = 0
    for hunk in (*find_hunks(was.texts, now.texts), Hunk(was.end, was.end, now.end, now.end)):
        # A new line that begins as the next one does is found a few tokens late.
        while i > done_i and j > done_j and was.texts[i - 1] == now.texts[j - 1]:
            i, j = i - 1, j - 1
        places = ((at, at + j - i) for at in range(i, hunk.old_start + 1))
        if cuts := [(a, b) for a, b in places if a in was.cuts and b in now.cuts]:
            yield cuts
            done_i, done_j = cuts[-1]
        i, j = hunk.old_stop, hunk.new_stop


def _origins(old: Sequence[_Token], new: Sequence[_Token], lines: range) -> dict[int, list[int]]:
    """A line with no code of its own, such as a closing parenthesis, goes with the one above."""
    found: dict[int, set[int]] = {}
    for was, now in zip(old, new, strict=True):
        for line in range(now.first, now.last + 1):
            found.setdefault(line, set()).add(min(was.first + line - now.first, was.last))
    origins = {}
    above = [old[0].first]
    for line in lines:
        above = origins[line] = sorted(found.get(line, above))
    return origins


def _tokens(content: bytes, *, is_python: bool) -> Iterator[_Token]:
    line = position = 0
    previous = b":"
    pattern = _PYTHON_TOKEN if is_python else _PRETTIER_TOKEN
    end = 0
    while found := pattern.search(content, end):
        if found[0] == b"/" and previous in _BEFORE_A_VALUE and not is_python:
            found = _REGEX.match(content, found.start()) or found
        line += content.count(b"\n", position, found.start())
        position, end = found.span()
        text, kind = found[0], found.lastgroup
        if kind == "comment":
            text = b"".join(text.split())
        elif kind == "long" and previous == b":":  # A docstring may be reindented and trimmed.
            text = b'"' + b" ".join(found[kind][3:-3].split())
        elif kind:
            text = _plain_string(found, kind, is_python=is_python)
        elif text[:1].isdigit():
            text = text.lower()
        yield _Token(text, line, line + found[0].count(b"\n"), kind == "comment")
        if kind != "comment":
            previous = text


def _plain_string(found: re.Match[bytes], kind: str, *, is_python: bool) -> bytes:
    prefix = found["prefix"].lower().replace(b"u", b"") if is_python else b""
    body = found[kind][3:-3] if kind == "long" else found[kind][1:-1]
    body = body.replace(b"\\'", b"'").replace(b'\\"', b'"')
    if b"f" in prefix:
        body = re.sub(rb"\{[^{}]*\}", lambda field: field[0].replace(b"'", b'"'), body)
    is_key = not is_python and found.string.startswith(b":", found.end())
    return body if is_key and _WORD.fullmatch(body) else prefix + b'"' + body


def _idle(every: Sequence[_Token], *, is_python: bool) -> tuple[set[int], set[int]]:
    """The tokens that change nothing, and those that must stay with the one before them."""
    places = [at for at, token in enumerate(every) if not token.is_comment]
    edge = _Token(b"", -1, -1)
    code = [*(every[at] for at in places), edge]  # It stands before the first token too.
    idle: set[int] = set()
    held_together: set[int] = set()
    opened: list[int] = []
    commas: dict[int, int] = {}
    for n, (text, *_) in enumerate(code[:-1]):
        is_in_parentheses = bool(opened) and code[opened[-1]].text == b"("
        if text in _OPENERS:
            opened.append(n)
        elif (text == b";" and not is_in_parentheses) or (text == b"\\" and is_python):
            idle.add(places[n])
            held_together.add(places[n] if text == b";" else places[n] + 1)
        elif text == b"," and opened:
            opener = opened[-1]
            commas[opener] = commas.get(opener, 0) + 1
            bracket = b"[" if _takes_arguments(code[opener - 1].text) else b"("
            makes_tuple = is_python and commas[opener] == 1 and code[opener].text == bracket
            if code[n + 1].text in _CLOSERS and not makes_tuple:
                idle.add(places[n])
                held_together.add(places[n])
        elif text in _CLOSERS and opened:
            opener = opened.pop()
            may_be_list = is_python and not opened and code[opener - 1].text in _BEFORE_A_LIST
            is_one_value = may_be_list or opener not in commas
            is_spare = is_one_value and _is_spare(code, opener, n, is_python=is_python)
            if text == b")" and (is_spare or (is_python and _are_targets(code, opener, n))):
                idle |= {places[opener], places[n]}
                held_together.update(range(places[opener] + 1, places[n] + 1))
    return idle, held_together


def _takes_arguments(text: bytes) -> bool:
    is_name = bool(_WORD.fullmatch(text)) and not keyword.iskeyword(text.decode("latin-1"))
    return is_name or text in _CLOSERS or text == b"import"


def _is_spare(code: Sequence[_Token], opener: int, closer: int, *, is_python: bool) -> bool:
    """Whether these parentheses hold a whole value, or an arrow function's only parameter."""
    after = code[closer + 1]
    if after.text == b"=>":
        return closer - opener == 2
    leading = _BEFORE_A_PYTHON_VALUE if is_python else _BEFORE_A_VALUE
    ends_line = after.first != code[closer].last
    begins_statement = not after.text or after.text == b"@" or bool(_WORD.match(after.text))
    goes_on = after.text in (b"and", b"or", b"in", b"is", b"not", b"as", b"instanceof")
    is_whole = after.text in _AFTER_A_VALUE or (ends_line and begins_statement and not goes_on)
    return closer - opener > 1 and code[opener - 1].text in leading and is_whole


def _are_targets(code: Sequence[_Token], opener: int, closer: int) -> bool:
    """Whether these parentheses hold all that a Python loop or assignment binds."""
    before, after = code[opener - 1], code[closer + 1]
    begins_line = before.last < code[opener].first
    return (before.text, after.text) == (b"for", b"in") or (begins_line and after.text == b"=")


def _indents(content: bytes) -> list[bytes]:
    """Of each Python statement that begins a line."""
    lines, indents = _lines(content), []
    depth = free_from = 0
    for token in _tokens(content, is_python=True):
        if token.is_comment:
            continue
        if not depth and token.first >= free_from:
            line = lines[token.first]
            indents.append(line[: len(line) - len(line.lstrip())])
        depth += (token.text in _OPENERS) - (token.text in _CLOSERS)
        free_from = token.last + (2 if token.text == b"\\" else 1)
    return indents


def _lines(content: bytes) -> list[bytes]:
    return io.BytesIO(content).readlines()
