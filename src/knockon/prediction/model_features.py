"""Describes a call in words whose risks can be learnt. `PRIORS` has what is assumed at first."""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from posixpath import basename

from knockon.causation.edits import read_edit
from knockon.codemap.modules import is_test
from knockon.schemas.tree import Change
from knockon.workspace.diff.hunks import find_hunks
from knockon.workspace.diff.long_text import split_lines

PRIORS = {
    "writes": -3.0,
    "opaque": 0.5,
    "unseen-edit": 1.0,
    "inert": -2.0,
    "prose": -2.5,
    "renames-locals": -1.0,
    "new-file": 0.5,
    "deleted-file": 0.5,
    "code": 0.8,
    "only-adds": -0.5,
    "drops-logic": 0.7,
    "drops-definition": 0.7,
    "signature": 0.5,
    "settings": 0.5,
    "tests:0": -0.7,
    "size:21+": 0.5,
    "foreseen": 6.5,
}
"""In log-odds. Any other word begins at 0."""

_PROSE = (".md", ".rst", ".adoc", ".png", ".jpg", ".svg")
_SETTINGS = (".toml", ".cfg", ".ini", ".yaml", ".yml", ".lock")
_LOGIC = re.compile(
    rb"""#.*|("[^"\n]*"|'[^'\n]*'|\b\d[\w.]*|[-+*/%<>=!&|^~]+"""
    rb"|\b(?:and|or|not|in|is|if|else|return|raise|True|False|None)\b)"
)
_SIGNATURE = re.compile(rb"\s*(?:async\s+def|def|class)\s")
_MAX_DESCRIBED = 30


class _Source:
    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._read = read

    def get(self, blob: str) -> bytes:
        return self._read(blob)


def of_changes(changes: Sequence[Change], read: Callable[[str], bytes]) -> list[str]:
    """A harmless edit does not make up for a risky one beside it, so it counts only alone."""
    each = [list(_of_change(change, _Source(read))) for change in changes[:_MAX_DESCRIBED]]
    weighty = [words for words in each if len(words) > 1]
    return [word for words in weighty for word in words] or (each[0] if each else ["inert"])


def of_reach(tests: int, files: int) -> list[str]:
    return [f"tests:{_bucket(tests)}", *([f"files:{_bucket(files)}"] if files > 1 else [])]


def _of_change(change: Change, source: _Source) -> Iterator[str]:
    path = change.path
    if path.endswith(_PROSE):
        yield "prose"
        return
    edit = read_edit(change, source)
    if edit.inert or edit.renames:
        yield "inert" if edit.inert else "renames-locals"
        return
    yield f"path:{path}"
    yield "test" if is_test(path) else "code" if path.endswith(".py") else _kind(path)
    if not (change.before and change.after):
        yield "new-file" if change.after else "deleted-file"
        return
    if change.before.kind == change.after.kind == "file":
        sides = (source.get(entry.blob) for entry in (change.before, change.after))
        old, new = (split_lines(content.removeprefix(BOM_UTF8)) for content in sides)
        hunks = find_hunks(old, new)
        gone = [line for start, stop, _, _ in hunks for line in old[start:stop]]
        come = [line for _, _, start, stop in hunks for line in new[start:stop]]
        yield f"size:{_bucket(max(len(gone), len(come)))}"
        if not gone:
            yield "only-adds"
        if path.endswith(".py"):
            yield from _of_code(gone, come)
            yield from ["drops-definition"] * bool(edit.removed)
            yield from ["top-level"] * ("" in edit.symbols)


def _of_code(gone: Sequence[bytes], come: Sequence[bytes]) -> Iterator[str]:
    def logic(lines: Sequence[bytes]) -> Counter[bytes]:
        return Counter(filter(None, _LOGIC.findall(b"".join(line[:1000] for line in lines))))

    if logic(gone) - logic(come):
        yield "drops-logic"
    elif gone and logic(come) - logic(gone):
        yield "adds-logic"
    if any(map(_SIGNATURE.match, gone)):
        yield "signature"


def _kind(path: str) -> str:
    return "settings" if path.endswith(_SETTINGS) else f"type:{basename(path).rpartition('.')[2]}"


def _bucket(count: int) -> str:
    return str(count) if count < 2 else "2-5" if count < 6 else "6-20" if count < 21 else "21+"
