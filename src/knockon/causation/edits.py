"""What one change did to a file, in terms that can be set beside a finding.

It goes by lines and indentation. Parsing every version of a large file would cost more than the
experiments that it helps to order, and half-finished code does not parse.
"""

import builtins
import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from knockon.codemap.indentation import HEADER, scopes_of
from knockon.schemas.observations import fingerprint
from knockon.schemas.tree import Change, Entry
from knockon.text import as_text
from knockon.workspace.blobs.blobs import MissingBlobError, Readable
from knockon.workspace.diff.unified import changed_lines

Verb: TypeAlias = Literal["added", "changed", "deleted"]

_WORD = re.compile(r"[^\W\d]\w{2,}")
_ASSIGNMENT = re.compile(r"(\w+)\s*(?::[^=]+)?=")
_DOCSTRING = re.compile(r'(?:\A|:[ \t\r]*\n)[ \t]*([rR]?"""(?s:.*?)""")')
# A name after a dot or `def`, or inside quotes, is no variable's, so each is one token with them.
_TOKEN = re.compile(r"""(?:\.|def |class )?\w+|"[^"\n]*"|'[^'\n]*'|^[ \t]+|\S""", re.MULTILINE)
_BUILT_IN = frozenset({*keyword.kwlist, *dir(builtins)})
_MAX_BYTES = 1_000_000
_MAX_LINES = 2000
_MAX_PLACED_LINES = 100


def words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text))


@dataclass(frozen=True, slots=True, kw_only=True)
class Edit:
    """One change to one file, summed up."""

    path: str
    verb: Verb
    before: Entry | None = None
    after: Entry | None = None
    written: frozenset[str] = frozenset()
    """Fingerprints of the stripped lines that it wrote."""
    erased: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()
    """Words that it brought in or took out."""
    symbols: tuple[str, ...] = ()
    """The dotted definitions that its lines lie in; `""` is the module's top level."""
    removed: tuple[str, ...] = ()
    """Names that it no longer defines."""
    inert: bool = False
    """Only comments, docstrings or blank lines."""
    renames: bool = False
    """It only gave variables names that are new to the file."""

    def rewrites(self, earlier: "Edit") -> bool:
        """Whether it changed, or put back, lines that an earlier edit to the same file touched."""
        overlap = (self.erased & earlier.written) | (self.written & earlier.erased)
        return bool(overlap) or self.after == earlier.before


def read_edit(change: Change, blobs: Readable) -> Edit:
    verb: Verb = "added" if change.after else "deleted"
    if change.before and change.after:
        verb = "changed"
    try:
        before, after = _lines(change.before, blobs), _lines(change.after, blobs)
        hunks = changed_lines(change, blobs) if before and after else ()
    except MissingBlobError:
        before, after, hunks = [], [], ()
    if before and after:
        gone = [line - 1 for hunk in hunks for line in hunk.before if line <= len(before)]
        come = [line - 1 for hunk in hunks for line in hunk.after if line <= len(after)]
    else:
        gone, come = list(range(len(before))), list(range(len(after)))
    old = [before[number] for number in gone[:_MAX_LINES]]
    new = [after[number] for number in come[:_MAX_LINES]]
    symbols: list[str] = []
    removed: list[str] = []
    is_python = change.path.endswith((".py", ".pyi"))
    if is_python:
        for text, numbers in ((before, gone), (after, come)):
            prose = _docstring_lines(text) if numbers else set()
            code = [n for n in numbers if n not in prose and _is_code(text[n])]
            symbols += scopes_of(text, code[:_MAX_PLACED_LINES])
        kept = set(_defined(new))
        removed = [name for name in _defined(old) if name not in kept]
    return Edit(
        path=change.path,
        verb=verb,
        before=change.before,
        after=change.after,
        written=_fingerprints(new),
        erased=_fingerprints(old),
        words=words("\n".join(old)) ^ words("\n".join(new)),
        symbols=tuple(dict.fromkeys(symbols)),
        removed=tuple(removed),
        inert=is_python and bool(hunks) and not symbols,
        renames=is_python and "" not in symbols and _only_renames(old, new, before),
    )


def _lines(entry: Entry | None, blobs: Readable) -> list[str]:
    if entry is None or entry.kind != "file" or not 0 < entry.size <= _MAX_BYTES:
        return []
    return as_text(blobs.get(entry.blob)).split("\n")


def _fingerprints(lines: Sequence[str]) -> frozenset[str]:
    return frozenset(map(fingerprint, filter(None, map(str.strip, lines))))


def _is_code(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")


def _docstring_lines(lines: Sequence[str]) -> set[int]:
    text = "\n".join(lines)
    numbers: set[int] = set()
    line = counted = 0
    for found in _DOCSTRING.finditer(text):
        line += text.count("\n", counted, found.start(1))
        counted = found.start(1)
        numbers.update(range(line, line + found[1].count("\n") + 1))
    return numbers


def _only_renames(old: Sequence[str], new: Sequence[str], before: Sequence[str]) -> bool:
    was, now = (_TOKEN.findall("\n".join(lines)) for lines in (old, new))
    if not was or len(was) != len(now):
        return False
    swaps = {(a, b) for a, b in zip(was, now, strict=True) if a != b}
    known = set(_TOKEN.findall("\n".join(before))) | _BUILT_IN
    names = all(a.isidentifier() and b.isidentifier() and b not in known for a, b in swaps)
    return bool(swaps) and names and not {a for a, _ in swaps} & {*now, *_BUILT_IN}


def _defined(lines: Sequence[str]) -> list[str]:
    found = (HEADER.match(line) or _ASSIGNMENT.match(line) for line in lines)
    return [match.groups()[-1] for match in found if match]
