"""Which lines differ between two texts, in bounded time."""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

# Every pass over a region counts its lines. Real edits need two or three passes in all.
_PASSES = 8
_SPARE_LINES = 20_000


class Hunk(NamedTuple):
    """`old[old_start:old_stop]` became `new[new_start:new_stop]`."""

    old_start: int
    old_stop: int
    new_start: int
    new_stop: int


def is_text(content: bytes) -> bool:
    return b"\0" not in content


def split_lines(content: bytes) -> list[bytes]:
    """Lines with their endings. Only LF ends a line, as in git and in line numbers of tools."""
    return io.BytesIO(content).readlines()


def find_hunks(old: Sequence[bytes], new: Sequence[bytes]) -> list[Hunk]:
    """The differences in order, anchored on lines that occur once on each side.

    A region with no such line is one hunk. A finer answer there would be a guess at which of
    several identical lines is which, and undo must not build on a guess.
    """
    hunks: list[Hunk] = []
    budget = _PASSES * (len(old) + len(new)) + _SPARE_LINES
    pending = [Hunk(0, len(old), 0, len(new))]
    while pending:
        region = _trim(old, new, pending.pop())
        old_start, old_stop, new_start, new_stop = region
        if old_start == old_stop and new_start == new_stop:
            continue
        anchors: list[tuple[int, int]] = []
        if old_start < old_stop and new_start < new_stop and budget > 0:
            budget -= old_stop - old_start + new_stop - new_start
            anchors = _anchors(old, new, region)
        if not anchors:
            hunks.append(region)
            continue
        for old_at, new_at in [*anchors, (old_stop, new_stop)]:
            if old_at > old_start or new_at > new_start:
                pending.append(Hunk(old_start, old_at, new_start, new_at))
            old_start, new_start = old_at + 1, new_at + 1
    return sorted(hunks)


def _trim(old: Sequence[bytes], new: Sequence[bytes], region: Hunk) -> Hunk:
    old_start, old_stop, new_start, new_stop = region
    while old_start < old_stop and new_start < new_stop and old[old_start] == new[new_start]:
        old_start += 1
        new_start += 1
    while old_start < old_stop and new_start < new_stop and old[old_stop - 1] == new[new_stop - 1]:
        old_stop -= 1
        new_stop -= 1
    return Hunk(old_start, old_stop, new_start, new_stop)


def _unique(lines: Sequence[bytes], start: int, stop: int) -> dict[bytes, int]:
    part = lines[start:stop]
    counts = Counter(part)
    return {line: at for at, line in enumerate(part, start) if counts[line] == 1}


def _anchors(old: Sequence[bytes], new: Sequence[bytes], region: Hunk) -> list[tuple[int, int]]:
    """The longest run of unique lines that both sides have in the same order."""
    in_new = _unique(new, region.new_start, region.new_stop)
    in_old = _unique(old, region.old_start, region.old_stop)
    pairs = [(at, in_new[line]) for line, at in in_old.items() if line in in_new]
    tops: list[int] = []
    lengths = []
    for _, new_at in pairs:
        length = bisect_left(tops, new_at)
        tops[length : length + 1] = [new_at]
        lengths.append(length)
    run: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tops) - len(run) - 1:
            run.append(pair)
    return run[::-1]
