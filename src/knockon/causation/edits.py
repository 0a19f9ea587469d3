"""What one change did to a file, in terms that can be set beside a finding."""

import re
from dataclasses import dataclass
from typing import Literal

from knockon.codemap.codemap import CodeMap
from knockon.schemas.sightings import fingerprint
from knockon.schemas.tree import Change, Entry
from knockon.workspace.blobs import Blobs, MissingBlobError
from knockon.workspace.diffs import changed_lines

_WORD = re.compile(r"[^\W\d]\w{2,}")
_MAX_BYTES = 1_000_000
_MAX_LINES = 2000


def words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text))


@dataclass(frozen=True, slots=True, kw_only=True)
class Edit:
    path: str
    verb: Literal["added", "changed", "deleted"]
    written: frozenset[str] = frozenset()
    """Fingerprints of the lines that it wrote."""
    words: frozenset[str] = frozenset()
    """Words that it brought in or took out."""
    symbols: tuple[str, ...] = ()
    """The definitions that its lines lie in."""
    removed: tuple[str, ...] = ()
    """Definitions that are gone."""
    inert: bool = False
    """Only comments or blank lines."""


def read_edit(change: Change, blobs: Blobs, codemap: CodeMap) -> Edit:
    verb: Literal["added", "changed", "deleted"] = (
        "added" if change.before is None else "deleted" if change.after is None else "changed"
    )
    try:
        before, after = _lines(change.before, blobs), _lines(change.after, blobs)
        hunks = changed_lines(change, blobs) if before and after else ()
    except MissingBlobError:
        return Edit(path=change.path, verb=verb)
    if before and after:
        gone = [line for hunk in hunks for line in hunk.before][:_MAX_LINES]
        come = [line for hunk in hunks for line in hunk.after][:_MAX_LINES]
    else:
        gone, come = (list(range(1, len(side) + 1))[:_MAX_LINES] for side in (before, after))
    old = [before[line - 1].strip() for line in gone if line <= len(before)]
    new = [after[line - 1].strip() for line in come if line <= len(after)]
    symbols: list[str] = []
    defined: list[list[str]] = [[], []]
    is_python = change.path.endswith((".py", ".pyi"))
    for side, (entry, lines) in enumerate(((change.before, gone), (change.after, come))):
        if is_python and entry and lines:
            symbols += map(codemap.outline(entry.blob).enclosing, lines[:200])
        if is_python and entry and entry.kind == "file":
            defined[side] = [symbol.name for symbol in codemap.outline(entry.blob).symbols]
    parses = not (is_python and after and change.after) or codemap.outline(change.after.blob).parsed
    return Edit(
        path=change.path,
        verb=verb,
        written=frozenset(map(fingerprint, new)),
        words=words("\n".join(old)) ^ words("\n".join(new)),
        symbols=tuple(dict.fromkeys(filter(None, symbols))),
        removed=tuple(name for name in defined[0] if parses and name not in set(defined[1])),
        inert=is_python and bool(hunks) and all(line[:1] in ("", "#") for line in old + new),
    )


def _lines(entry: Entry | None, blobs: Blobs) -> list[str]:
    if entry is None or entry.kind != "file" or entry.size > _MAX_BYTES:
        return []
    content = blobs.get(entry.blob)
    return content.decode("utf-8-sig", "replace").split("\n") if content else []
