"""Changes as people read them, without the content of secret files and private keys."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from types import MappingProxyType

from knockon.schemas.tree import Change, Entry
from knockon.text import as_text
from knockon.workspace.blobs.blobs import MissingBlobError, Readable
from knockon.workspace.diff.hunks import Hunk, find_hunks, is_text
from knockon.workspace.diff.long_text import split_lines
from knockon.workspace.diff.renames import leaf
from knockon.workspace.secret_contents import (
    is_public,
    private_key_lines,
    without_key,
    without_value,
)
from knockon.workspace.secret_files import is_secret_file, is_template

_CONTEXT_LINES = 3
_MAX_HUNKS = 100_000
"""More than the longest diff has room for."""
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
        for old_start, old_stop, new_start, new_stop in find_hunks(*map(split_lines, (old, new)))
    )


def unified(
    changes: Sequence[Change],
    blobs: Readable,
    *,
    limit_chars: int = 200_000,
    secret_blobs: Mapping[str, str] = MappingProxyType({}),
) -> str:
    """A diff in git's style, for reading rather than applying. Past the limit, a note ends it.

    `secret_blobs` has the paths of secret files by their blobs, so that copies are masked too.
    """
    parents = {change.path.rpartition("/")[0] for change in changes}
    names = secret_names(changes, secret_blobs)
    shown: list[str] = []
    room = limit_chars
    for index, change in enumerate(changes):
        secret_name = names.get(change.path)
        for line in _describe(change, blobs, secret_name, implied=change.path in parents):
            room -= len(line) + 1
            if room < 0:
                shown.append(
                    f"[The diff is cut here, at {limit_chars:,} characters: "
                    f"{len(changes) - index:,} of {len(changes):,} paths are not shown in full.]\n"
                )
                return "".join(shown)
            shown.append(line + "\n")
    return "".join(shown)


def secret_names(changes: Sequence[Change], secret_blobs: Mapping[str, str]) -> dict[str, str]:
    """The secret files among these and their copies, each with the name that makes it secret."""
    names = {change.path: change.path for change in changes if is_secret_file(change.path)}
    versions = [
        (change.path, entry.blob)
        for change in changes
        for entry in (change.before, change.after)
        if entry and entry.size and not is_template(change.path)
    ]
    originals = {**secret_blobs, **{blob: path for path, blob in versions if path in names}}
    return {path: originals[blob] for path, blob in versions if blob in originals} | names


def _printable(content: bytes) -> str:
    return content.decode(errors="backslashreplace").translate(_VISIBLE)


def _mode(entry: Entry) -> str:
    if entry.kind == "link":
        return "120000"
    return f"{(0o40000 if entry.kind == 'folder' else 0o100000) | entry.mode:06o}"


def _describe(
    change: Change, blobs: Readable, secret_name: str | None, *, implied: bool
) -> Iterator[str]:
    """`implied` says that the files in a folder already show it coming or going."""
    before, after = change.before, change.after
    name = _printable(os.fsencode(change.path))
    header = f"diff --git a/{name} b/{name}"
    if unsaved := next((e for e in (before, after) if e and e.kind == "uncaptured"), None):
        verb = "changed" if after else "deleted"
        if not before:
            verb = "created"
        yield header
        yield f"{name} was {verb}; its content was not saved ({unsaved.reason})"
        return
    if before and after and before.kind != after.kind:
        for half in (replace(change, after=None), replace(change, before=None)):
            yield from _describe(half, blobs, secret_name, implied=implied)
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
    name_of_file = secret_name if entry.kind == "file" else None
    try:  # One at a time, since a large text takes far less room as lines than as bytes.
        old, new = (_Side(blobs.get(e.blob) if e else b"", name_of_file) for e in (before, after))
    except MissingBlobError as error:
        yield str(error)
        return
    old_name = f"a/{name}" if before else "/dev/null"
    new_name = f"b/{name}" if after else "/dev/null"
    if not old.is_text or not new.is_text:
        yield f"Binary files {old_name} and {new_name} differ"
    elif old.lines or new.lines:
        yield f"--- {old_name}"
        yield f"+++ {new_name}"
        yield from _body(old, new)


class _Side:
    """The lines of one version of a file."""

    def __init__(self, content: bytes, secret_name: str | None) -> None:
        self.is_text = is_text(content)
        self.lines = split_lines(content) if self.is_text else ()
        # Any value in a secret file may be a secret, whatever its name or shape.
        self._secret_name = None if secret_name and is_public(as_text(content)) else secret_name
        has_key = b"PRIVATE KEY" in content
        self._in_keys = set(private_key_lines([*map(as_text, self.lines)] if has_key else ()))

    def marked(self, mark: str, start: int, stop: int) -> Iterator[str]:
        for number, line in enumerate(self.lines[start:stop], start):
            text = line.removesuffix(b"\n").decode(errors="backslashreplace")
            if number in self._in_keys:
                text = without_key(text)
            if self._secret_name:
                text = without_value(self._secret_name, text)
            text = text.translate(_VISIBLE)  # In its place, since one line may be the whole file.
            yield mark + text
            if not line.endswith(b"\n"):
                yield "\\ No newline at end of file"


def _body(old: _Side, new: _Side) -> Iterator[str]:
    groups: list[list[Hunk]] = []
    for hunk in islice(find_hunks(old.lines, new.lines), _MAX_HUNKS):
        if groups and hunk.old_start - groups[-1][-1].old_stop <= 2 * _CONTEXT_LINES:
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
    for group in groups:
        first, last = group[0], group[-1]
        above = min(_CONTEXT_LINES, first.old_start)
        below = min(_CONTEXT_LINES, len(old.lines) - last.old_stop)
        old_span = _span(first.old_start - above, last.old_stop + below)
        new_span = _span(first.new_start - above, last.new_stop + below)
        yield f"@@ -{old_span} +{new_span} @@"
        done = first.old_start - above
        for hunk in group:
            yield from old.marked(" ", done, hunk.old_start)
            yield from old.marked("-", hunk.old_start, hunk.old_stop)
            yield from new.marked("+", hunk.new_start, hunk.new_stop)
            done = hunk.old_stop
        yield from old.marked(" ", done, done + below)


def _span(start: int, stop: int) -> str:
    size = stop - start
    if size == 1:
        return str(stop)
    return f"{start + 1},{size}" if size else f"{start},0"
