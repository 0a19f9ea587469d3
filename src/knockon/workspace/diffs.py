"""Changes as people read them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from knockon.schemas.tree import Change, Entry
from knockon.store.redact import is_dotenv, without_value
from knockon.workspace.blobs import Blobs, MissingBlobError, Readable
from knockon.workspace.fates import leaf
from knockon.workspace.hunks import Hunk, find_hunks, is_text, split_lines

_CONTEXT_LINES = 3
# Control characters in a file or its name must not act on the reader's terminal.
_VISIBLE = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if code != 9}
_VISIBLE |= {10: "\\n", 13: "\\r"}


@dataclass(frozen=True, slots=True)
class LineRange:
    """One hunk's line numbers, from 1. An empty range starts at the line after the gap."""

    before: range
    after: range


def changed_lines(change: Change, blobs: Readable) -> tuple[LineRange, ...]:
    """The hunks of a text file, without context; none for anything else or for lost content."""
    sides = leaf(change.before), leaf(change.after)
    if any(entry and entry.kind != "file" for entry in sides):
        return ()
    try:
        old, new = (blobs.get(entry.blob) if entry else b"" for entry in sides)
    except MissingBlobError:
        return ()
    if not is_text(old) or not is_text(new):
        return ()
    return tuple(
        LineRange(range(old_start + 1, old_stop + 1), range(new_start + 1, new_stop + 1))
        for old_start, old_stop, new_start, new_stop in find_hunks(
            split_lines(old), split_lines(new)
        )
    )


def unified(changes: Sequence[Change], blobs: Blobs, *, limit_chars: int = 200_000) -> str:
    """A diff in git's style, for reading rather than applying. Past the limit, a note ends it."""
    parents = {change.path.rpartition("/")[0] for change in changes}
    shown: list[str] = []
    room = limit_chars
    for index, change in enumerate(changes):
        for line in _describe(change, blobs, implied=change.path in parents):
            room -= len(line) + 1
            if room < 0:
                shown.append(
                    f"[The diff is cut here, at {limit_chars:,} characters: "
                    f"{len(changes) - index:,} of {len(changes):,} paths are not shown in full.]\n"
                )
                return "".join(shown)
            shown.append(line + "\n")
    return "".join(shown)


def _printable(content: bytes) -> str:
    return content.decode(errors="backslashreplace").translate(_VISIBLE)


def _mode(entry: Entry) -> str:
    if entry.kind == "link":
        return "120000"
    return f"{(0o40000 if entry.kind == 'folder' else 0o100000) | entry.mode:06o}"


def _describe(change: Change, blobs: Blobs, *, implied: bool) -> Iterator[str]:
    """`implied` says that the files in a folder already show it coming or going."""
    before, after = change.before, change.after
    name = _printable(os.fsencode(change.path))
    header = f"diff --git a/{name} b/{name}"
    if unsaved := next((e for e in (before, after) if e and e.kind == "uncaptured"), None):
        verb = "changed" if before and after else "deleted" if before else "created"
        yield header
        yield f"{name} was {verb}; its content was not saved ({unsaved.reason})"
        return
    if before and after and before.kind != after.kind:
        for sides in ((before, None), (None, after)):
            half = Change(path=change.path, before=sides[0], after=sides[1])
            yield from _describe(half, blobs, implied=implied)
        return
    entry = before or after
    if entry is None or (entry.kind == "folder" and implied and not (before and after)):
        return
    yield header
    if not before or not after:
        noun = "folder" if entry.kind == "folder" else "file"
        yield f"{'deleted' if before else 'new'} {noun} mode {_mode(entry)}"
    elif _mode(before) != _mode(after):
        yield f"old mode {_mode(before)}"
        yield f"new mode {_mode(after)}"
    if entry.kind == "folder" or (before and after and before.blob == after.blob):
        return
    try:
        old, new = (blobs.get(side.blob) if side else b"" for side in (before, after))
    except MissingBlobError as error:
        yield str(error)
        return
    old_name = f"a/{name}" if before else "/dev/null"
    new_name = f"b/{name}" if after else "/dev/null"
    if not is_text(old) or not is_text(new):
        yield f"Binary files {old_name} and {new_name} differ"
    elif old != new:
        yield f"--- {old_name}"
        yield f"+++ {new_name}"
        # Any value in a dotenv file may be a secret, whatever its name or shape.
        masked = is_dotenv(change.path)
        for line in _body(split_lines(old), split_lines(new)):
            yield line[0] + without_value(line[1:]) if masked and line[0] in " +-" else line


def _body(old: list[bytes], new: list[bytes]) -> Iterator[str]:
    groups: list[list[Hunk]] = []
    for hunk in find_hunks(old, new):
        if groups and hunk.old_start - groups[-1][-1].old_stop <= 2 * _CONTEXT_LINES:
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
    for group in groups:
        first, last = group[0], group[-1]
        above = min(_CONTEXT_LINES, first.old_start)
        below = min(_CONTEXT_LINES, len(old) - last.old_stop)
        old_span = _span(first.old_start - above, last.old_stop + below)
        new_span = _span(first.new_start - above, last.new_stop + below)
        yield f"@@ -{old_span} +{new_span} @@"
        done = first.old_start - above
        for hunk in group:
            yield from _marked(" ", old[done : hunk.old_start])
            yield from _marked("-", old[hunk.old_start : hunk.old_stop])
            yield from _marked("+", new[hunk.new_start : hunk.new_stop])
            done = hunk.old_stop
        yield from _marked(" ", old[done : done + below])


def _span(start: int, stop: int) -> str:
    size = stop - start
    return str(stop) if size == 1 else f"{start + 1 if size else start},{size}"


def _marked(mark: str, lines: list[bytes]) -> Iterator[str]:
    for line in lines:
        yield mark + _printable(line.removesuffix(b"\n"))
        if not line.endswith(b"\n"):
            yield "\\ No newline at end of file"
