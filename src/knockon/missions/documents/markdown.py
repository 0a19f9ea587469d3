"""Reads Markdown as models write it, and writes the short lists and names that they are shown.

A CommonMark parser would miss a fence that is indented under a line of prose, or that follows a tag
such as `<plan>`. It would not take a line in bold, or one that ends in a colon, for a heading.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from unicodedata import normalize

from knockon.adaptation.plans.file.faults import printable
from knockon.text import first_lines, listed, without_mark

MAX_PATH_CHARS = 400

_FENCE = re.compile(r"( *)(`{3,}(?!.*`)|~{3,})\s*(\w*)(.*)")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(.*)")
_LABEL = re.compile(r"(?:\d+[.)] +)?\*\*([^*]{1,80})\*\*:?|([A-Z][\w ,-]{0,40}):")
_BULLET = re.compile(r"(\s*)(?:[-*+•]|\d+[.)])\s+(.*)")
_RULE = re.compile(r"\s*[-=*_]{3,}")
_NOTHING = re.compile(
    r"(?:there (?:are|is) |i have )?"
    r"(?:n/a|(?:none|nothing|no (?:\w+ ){0,2}(?:questions?|objections?))"
    r"(?: (?:at|for|so|found|identified|remain\w*|open|needed|further|else|more|blocking)"
    r"(?: \w+){0,2})?)"
    r"\s*(?:$|[.,;:!-](?!\S)|[()—\N{EN DASH}])",
    re.IGNORECASE,
)
_COMMON = frozenset(
    """the and for with that this from into when then than are was were not but all any its has
    have should must can will would make add use fix new file code src test change please also
    only each every which what where there their them they been does work mission
    """.split()  # noqa: SIM905
)
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|(?<!s)s|e)$")


class Fenced(NamedTuple):
    """A fenced block of code."""

    language: str
    text: str


class Section(NamedTuple):
    """A heading, and the lines up to the next one."""

    title: str
    """Empty for what comes before the first heading."""
    level: int
    """7 for a line in bold, and 8 for a short one that ends in a colon."""
    heading: str
    """The line as it was written."""
    lines: list[str]


def lines_of(text: str) -> list[str]:
    return re.split(r"\r\n|\r|\n", without_mark(text))


def fenced(text: str) -> list[Fenced]:
    """A fence that is never closed runs to the end."""
    blocks: list[tuple[str, list[str]]] = []
    indent = ""
    for line, opening, inside in _walk(text):
        if opening:
            indent = opening[1]
            blocks.append((opening[3].lower(), []))
        elif inside:
            blocks[-1][1].append(line.removeprefix(indent))
    return [Fenced(language, "\n".join(lines)) for language, lines in blocks]


def sections(text: str) -> list[Section]:
    """In order and not nested. Nothing in a fence is a heading."""
    found = [Section("", 0, "", [])]
    for line, _, inside in _walk(text):
        lines = found[-1].lines
        if inside:
            lines.append(line)
        elif heading := _HEADING.fullmatch(line):
            found.append(Section(heading[2].strip(" #*_:`"), len(heading[1]), line, []))
        elif label := _LABEL.fullmatch(line.rstrip()):
            title = (label[1] or label[2]).strip(" :")
            found.append(Section(title, 7 if label[1] else 8, line, []))
        elif re.fullmatch(r"={3,}|-{3,}", line.rstrip()) and _is_title(lines):
            title = lines.pop()
            found.append(Section(title.strip(), 1 if "=" in line else 2, title, []))
        else:
            lines.append(line)
    return found


def items(lines: list[str]) -> list[str]:
    """A list's items, each on one line with what is nested in it; else the paragraphs."""
    depths = [len(bullet[1]) for bullet in map(_BULLET.match, lines) if bullet]
    top = min(depths, default=0)
    found: list[list[str]] = []
    is_open = False
    for line in lines:
        bullet = _BULLET.match(line)
        if not line.strip() or _RULE.fullmatch(line):
            is_open = False
        elif bullet and len(bullet[1]) == top:
            found.append([bullet[2].strip()])
            is_open = True
        elif found and (line[0].isspace() or (is_open and (depths or found[-1][-1][-1] != "?"))):
            found[-1].append(line.strip())
        elif not depths:
            found.append([line.strip()])
            is_open = True
    return [" ".join(parts) for parts in found]


def marker(word: str) -> re.Pattern[str]:
    """Matches a line that starts with `word:`, also as an item or in bold. Group 1 is the rest."""
    start = r"\s{0,12}(?:(?:[-*+•]|\d+[.)]|#{1,6})\s{1,4})?"
    return re.compile(rf"{start}[*_`]{{0,2}}{word}[*_`]{{0,2}}:(?:[*_`]{{1,2}}(?=\s|$))?(.*)")


def marked(text: str, pattern: re.Pattern[str]) -> list[str]:
    """What follows each marker, on its line or else below it. "None" is left out."""
    lines = lines_of(text)
    found: list[str] = []
    for at, line in enumerate(lines):
        if match := pattern.match(line):
            below = "\n".join(lines[at + 1 : at + 20]).strip("\n").partition("\n\n")[0]
            found += [match[1].strip()] if match[1].strip() else items(below.split("\n"))
    return list(dict.fromkeys(each for each in found if not says_nothing(each)))


def says_nothing(text: str) -> bool:
    bare = text.strip(" *_`()\"'-—.")
    return not bare or ("?" not in bare and bool(_NOTHING.match(re.sub(r"[*_]", "", bare))))


def printable_line(text: str, limit: int) -> str:
    return printable(" ".join(text.split()), limit)


def bullets(lines: Sequence[str], *, most: int, chars: int) -> str:
    return "\n".join(f"- {printable_line(line, chars)}" for line in first_lines(lines, most))


def named(names: Sequence[str], most: int = 5) -> str:
    """As `listed`, with each name printable and in backticks."""
    shown = [f"`{printable(name, MAX_PATH_CHARS)}`" for name in names[:most]]
    return listed(shown, most, total=len(names))


def _is_title(lines: list[str]) -> bool:
    is_alone = len(lines) == 1 or (len(lines) > 1 and not lines[-2].strip())
    return is_alone and bool(re.fullmatch(r"[^\W\d][\w ,-]{0,60}", lines[-1]))


def _walk(text: str) -> Iterator[tuple[str, re.Match[str] | None, bool]]:
    """Each line, the fence that it opens, and whether it is between two fences."""
    fence = ""
    for line in lines_of(text):
        match = _FENCE.fullmatch(line[:200])
        if not fence:
            fence = match[2] if match else ""
            yield line, match, False
        elif match and match[2].startswith(fence) and not (match[3] or match[4]):
            fence = ""
            yield line, None, False
        else:
            yield line, None, True


def keywords(text: str) -> set[str]:
    """Stems to match a task by: `round_totals` and "rounding the total" give the same two."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize("NFC", text))
    words = set(re.findall(r"[^\W\d_]{3,}", spaced.casefold()))
    return {_ENDING.sub("", word) for word in words if _COMMON.isdisjoint((word, word[:-1]))}
