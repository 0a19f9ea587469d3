"""Parses Python source, even where it is written for a newer Python than ours."""

import ast
import re
import threading
import warnings
from importlib.util import decode_source

from knockon.text import as_text

# Warning filters are global, and CPython 3.11 shares the parser's depth count between threads.
_PARSER = threading.Lock()
_OPENING = re.compile(r"""#[^\n]*|(?:\b([A-Za-z]{1,2}))?('''|\"\"\"|'|")""")
_GENERIC = re.compile(r"^[ \t]*(?:async[ \t]+)?(?:def|class|type)[ \t]+\w+[ \t]*(?=\[)", re.M)
_KEYWORD = re.compile(r"^([ \t]*)(?:type[ \t]+(?=\w+[\s\\]*=)|lazy[ \t]+(?=import |from ))", re.M)
_EXCEPT_LIST = re.compile(r"^([ \t]*except\*?[ \t]+)([\w.]+(?:[ \t]*,[ \t]*[\w.]+)+)[ \t]*:", re.M)
_INTERPOLATING = frozenset({"f", "fr", "rf", "t", "tr", "rt"})


def decode(content: bytes) -> str:
    """The text as Python would read it, with `\\n` line ends. Undecodable bytes are replaced."""
    try:
        return decode_source(content)
    except (SyntaxError, ValueError, LookupError):
        return as_text(content)


def parse(text: str) -> ast.Module | None:
    """A tree with true line numbers, names and imports, or `None` if the text is broken."""
    try:
        try:
            return _parse(text)
        except SyntaxError:
            return _parse(_lower(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _parse(text: str) -> ast.Module:
    with _PARSER, warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def _lower(text: str) -> str:
    """Rewrite what Python has gained since 3.11, leaving every statement on its line."""
    text = _without_type_parameters(_with_empty_strings(text))
    return _EXCEPT_LIST.sub(r"\1(\2):", _KEYWORD.sub(r"\1", text))


def _with_empty_strings(text: str) -> str:
    """Drop comments, and empty each string that interpolates or holds more than a name."""
    pieces: list[str] = []
    position = 0
    while opening := _OPENING.search(text, position):
        pieces.append(text[position : opening.start()])
        position = _end_of(opening, text)
        if opening[2]:
            literal = text[opening.start() : position]
            prefix = (opening[1] or "").lower()
            kept = prefix not in _INTERPOLATING and re.fullmatch(r"\w*['\"][\w.]*['\"]", literal)
            keyword = prefix if prefix in ("if", "in", "is", "or") else ""
            blank = f'{keyword} """' + "\n" * literal.count("\n") + '"""'
            pieces.append(literal if kept else blank.lstrip())
    return "".join([*pieces, text[position:]])


def _end_of(opening: re.Match[str], text: str) -> int:
    """Where the comment or string that starts at `opening` ends."""
    position, quote = opening.end(), opening[2]
    if not quote:
        return position
    interpolates = (opening[1] or "").lower() in _INTERPOLATING
    while not text.startswith(quote, position):
        pair = text[position : position + 2]
        if not pair or (pair[0] == "\n" and len(quote) == 1):
            raise SyntaxError("unterminated string")
        if interpolates and pair[0] == "{":
            position = position + 2 if pair == "{{" else _end_of_brackets(text, position)
        else:
            is_escape = pair[0] == "\\" and not (interpolates and pair == "\\{")
            position += 2 if is_escape else 1
    return position + len(quote)


def _end_of_brackets(text: str, position: int) -> int:
    depth = 0
    while position < len(text):
        # In a format specification, `#` is a flag.
        opening = _OPENING.match(text, position)
        if opening and text[position] != "#":
            position = _end_of(opening, text)
            continue
        depth += (text[position] in "([{") - (text[position] in ")]}")
        position += 1
        if not depth:
            return position
    raise SyntaxError("unclosed bracket")


def _without_type_parameters(text: str) -> str:
    pieces: list[str] = []
    position = 0
    while header := _GENERIC.search(text, position):
        end = _end_of_brackets(text, header.end())
        pieces += [text[position : header.end()], " \\\n" * text.count("\n", header.end(), end)]
        position = end
    return "".join([*pieces, text[position:]])
