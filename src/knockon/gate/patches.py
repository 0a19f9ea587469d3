"""Reads the edits out of a patch: Codex's `apply_patch` format, or a unified diff."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from knockon.schemas.calls import Draft, Swap
from knockon.shell.limits import MAX_PATHS
from knockon.text import without_mark

_SECTION = re.compile(r"\*\*\* (Add|Delete|Update) File: (.+)")
_HUNK = re.compile(r"@@ -\d{1,9}(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@")
_MOVE = "*** Move to: "
_NOTHING = "/dev/null"


def read_patch(text: str) -> tuple[Draft, ...]:
    """Empty if `text` is no patch. It stops at one file more than the gate examines."""
    lines = without_mark(text).replace("\r\n", "\n").removesuffix("\n").split("\n")
    enveloped = any(line.strip() == "*** Begin Patch" for line in lines[:3])
    return tuple(islice(_sections(lines) if enveloped else _files(lines), MAX_PATHS + 1))


def _split(lines: Sequence[str]) -> Iterator[tuple[str, str, Sequence[str]]]:
    """Each section's verb, path and body."""
    verb, path, start = "", "", 0
    for at, line in enumerate(lines):
        # In an update, an indented heading is a line of the file, as in a page about patches.
        if head := _SECTION.match(line if verb == "Update" else line.lstrip()):
            if verb:
                yield verb, path, lines[start:at]
            verb, path, start = head[1], head[2].strip(), at + 1
    if verb:
        yield verb, path, lines[start:]


def _sections(lines: Sequence[str]) -> Iterator[Draft]:
    for verb, path, body in _split(lines):
        if verb == "Delete":
            yield Draft(path=path, delete=True)
        elif verb == "Add":
            yield Draft(path=path, content=_side(body, "+"))
        else:
            hunks: list[list[str]] = [[]]
            for line in body:
                if line.startswith("@@"):
                    hunks.append([])
                elif not line.startswith("*** "):
                    hunks[-1].append(line)
            moves = (line.removeprefix(_MOVE).strip() for line in body if line.startswith(_MOVE))
            yield Draft(path=path, swaps=_swaps(hunks), moved_to=next(moves, ""))


def _files(lines: Sequence[str]) -> Iterator[Draft]:
    at = 0
    while at + 1 < len(lines):
        at += 1
        if not (lines[at - 1].startswith("--- ") and lines[at].startswith("+++ ")):
            continue
        old, new = _name(lines[at - 1], "a/"), _name(lines[at], "b/")
        hunks = []
        while at + 1 < len(lines) and (counts := _HUNK.match(lines[at + 1])):
            # Only the counts tell a removed `-- comment` from the next file's heading.
            start = at = at + 2
            left = int(counts[1] or 1) + int(counts[2] or 1)
            while at < len(lines) and (left > 0 or lines[at].startswith("\\")):
                left -= {"+": 1, "-": 1, "\\": 0}.get(lines[at][:1], 2)
                at += 1
            hunks.append(lines[start:at])
            at -= 1
        if new == _NOTHING:
            yield Draft(path=old, delete=True)
        elif old == _NOTHING:
            yield Draft(path=new, content="".join(_side(hunk, "+") for hunk in hunks))
        else:
            yield Draft(path=new, swaps=_swaps(hunks))


def _name(heading: str, prefix: str) -> str:
    return heading[4:].partition("\t")[0].strip('"').removeprefix(prefix)


def _swaps(hunks: Sequence[Sequence[str]]) -> tuple[Swap, ...]:
    sides = ((_side(hunk, "- "), _side(hunk, "+ ")) for hunk in hunks)
    return tuple(Swap(old=old, new=new) for old, new in sides if old != new)


def _side(lines: Sequence[str], signs: str) -> str:
    return "".join(f"{line[1:]}\n" for line in lines if (line or " ")[0] in signs)
