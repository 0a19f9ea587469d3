"""Turns files' contents before and after one snapshot into hashes of the changed lines. Pure."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from knockon.history.blame.lines import CONTEXT_LINES, Text, differences, substance
from knockon.schemas.authorship import HIDDEN, Carry, FileEdit, Splice
from knockon.store.redact import KEY_HEADER
from knockon.workspace.diff.hunks import Hunk
from knockon.workspace.diff.reformatting import reshaped

_LEAST_MOVED = 12
"""The substance that tells a moved block from one that happens to be written again."""
_MAX_TWINS = 20
_MAX_TRIED_LINES = 1000
_NOT_A_WORD = re.compile(rb"\W+")
_KEY_BEGINS = re.compile(KEY_HEADER.encode())

_FileLine = tuple[str, int]


@dataclass(frozen=True, slots=True)
class _Pair:
    """One file before and after, and the hunks between."""

    old: Text
    new: Text
    hunks: list[Hunk]


def edits_between(
    contents: Mapping[str, tuple[bytes, bytes]], holds_secret: Callable[[bytes], bool]
) -> list[FileEdit]:
    """`contents` has each path's bytes before and after; an absent file is empty."""
    pairs = {}
    for path, sides in contents.items():
        old, new = map(Text, sides)
        if hunks := differences(old, new):
            pairs[path] = _Pair(old, new, hunks)
    carries = _MoveFinder(pairs).carries()
    for path, pair in pairs.items():
        carries[path] += _reformatted(path, pair, contents[path], carries[path])
    return [_edit(path, pair, carries[path], holds_secret) for path, pair in pairs.items()]


def _reformatted(
    path: str, pair: _Pair, sides: tuple[bytes, bytes], moved: list[Carry]
) -> list[Carry]:
    """Those for the other added lines that say what was there before, in another shape."""
    old, new = pair.old, pair.new
    added = {at for hunk in pair.hunks for at in range(hunk.new_start, hunk.new_stop)}
    added -= {at for each in moved for at in range(each.start, each.start + each.count)}
    removed = (line for hunk in pair.hunks for line in old.lines[hunk.old_start : hunk.old_stop])
    said = _NOT_A_WORD.sub(b"", b"".join(removed)).lower()
    # Most edits have no such line, and are not worth reading the whole file for.
    tried = islice(added, _MAX_TRIED_LINES)
    if not (said and any(_NOT_A_WORD.sub(b"", new.lines[at]).lower() in said for at in tried)):
        return []
    was, now = ({number - 1: at for at, number in enumerate(t.numbers)} for t in (old, new))
    return [
        Carry(start=now[line], count=1, source=was[origin])
        for group in reshaped(path, *sides)
        for line, origins in group.origins.items()
        for origin in origins
        if now.get(line) in added and origin in was
    ]


def _edit(
    path: str, pair: _Pair, carries: list[Carry], holds_secret: Callable[[bytes], bool]
) -> FileEdit:
    old, new = pair.old, pair.new
    in_key = set(_key_lines(new))

    def shown(start: int, stop: int) -> list[str]:
        return [
            HIDDEN if at in in_key or holds_secret(new.lines[at]) else new.hashes[at]
            for at in range(max(start, 0), min(stop, len(new.lines)))
        ]

    splices, added = [], set()
    for old_start, old_stop, start, stop in pair.hunks:
        hashes = shown(start, stop)
        added.update(hashes)
        splices.append(
            Splice(
                start=old_start,
                removed=old_stop - old_start,
                added="".join(hashes),
                above="".join(shown(start - CONTEXT_LINES, start)),
                below="".join(shown(stop, stop + CONTEXT_LINES)),
            )
        )
    counts = Counter(new.hashes)
    return FileEdit(
        path=path,
        before=old.digest,
        after=new.digest,
        length=len(old.lines),
        splices=tuple(splices),
        carries=tuple(carries),
        repeated="".join(sorted(each for each in added if counts[each] > 1)),
    )


def _key_lines(text: Text) -> Iterator[int]:
    inside = False
    for at, line in enumerate(text.lines):
        inside = inside or bool(_KEY_BEGINS.search(line))
        if inside:
            yield at
        inside = inside and b"-----END " not in line


class _MoveFinder:
    """Pairs added lines with removed ones that say the same, in any of the files."""

    def __init__(self, pairs: Mapping[str, _Pair]) -> None:
        self._pairs = pairs
        self._free: dict[_FileLine, Hunk] = {}
        self._by_hash: defaultdict[str, list[_FileLine]] = defaultdict(list)
        for path, pair in pairs.items():
            for hunk in pair.hunks:
                for at in range(hunk.old_start, hunk.old_stop):
                    self._free[path, at] = hunk
                    self._by_hash[pair.old.hashes[at]].append((path, at))

    def carries(self) -> defaultdict[str, list[Carry]]:
        found: defaultdict[str, list[Carry]] = defaultdict(list)
        for path, pair in self._pairs.items():
            for hunk in pair.hunks:
                at = hunk.new_start
                while at < hunk.new_stop:
                    if carry := self._take(path, hunk, at):
                        found[path].append(carry)
                    at += carry.count if carry else 1
        return found

    def _take(self, path: str, hunk: Hunk, at: int) -> Carry | None:
        new = self._pairs[path].new
        aligned = (path, hunk.old_start + at - hunk.new_start)
        twins = [aligned, *self._by_hash.get(new.hashes[at], [])[:_MAX_TWINS]]
        runs = [(self._run(new, at, hunk.new_stop, twin), twin) for twin in twins]
        for count, (origin, source) in sorted(runs, key=lambda run: (-run[0], run[1][0] != path)):
            if not count:
                break
            left = self._free[origin, source]
            in_place = (origin, left) == (path, hunk)
            whole = count == hunk.new_stop - hunk.new_start == left.old_stop - left.old_start
            weight = sum(map(substance, new.lines[at : at + count]))
            if in_place or weight >= _LEAST_MOVED or (whole and weight):
                for taken in range(source, source + count):
                    del self._free[origin, taken]
                other = "" if origin == path else origin
                return Carry(start=at, count=count, source=source, path=other)
        return None

    def _run(self, new: Text, at: int, stop: int, twin: _FileLine) -> int:
        path, source = twin
        old = self._pairs[path].old
        count = 0
        while (
            at + count < stop
            and (path, source + count) in self._free
            and old.hashes[source + count] == new.hashes[at + count]
        ):
            count += 1
        return count
