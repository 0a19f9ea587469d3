"""Which lines differ between two texts, in bounded time and memory."""

from array import array
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain, compress, count, islice, pairwise, repeat
from operator import add, lt, ne, sub
from typing import NamedTuple

from knockon.workspace.diff.long_text import Lines, LongText, in_parts

# Every pass over a region counts its lines. Real edits need two or three passes in all.
_PASSES = 8
_SPARE_LINES = 20_000
_LINES_PER_ROUND = 1_200_000
_MAX_ROUNDS = 6
_BUCKETS_PER_ROUND = 32


class Hunk(NamedTuple):
    """`old[old_start:old_stop]` became `new[new_start:new_stop]`."""

    old_start: int
    old_stop: int
    new_start: int
    new_stop: int


def is_text(content: bytes) -> bool:
    return b"\0" not in content


def find_hunks(old: Lines, new: Lines) -> Iterator[Hunk]:
    """The differences in order, anchored on lines that occur once on each side.

    A region with no such line is one hunk. A finer answer there would be a guess at which of
    several identical lines is which, and undo must not build on a guess.
    """
    found = array("q")
    budget = _PASSES * (len(old) + len(new)) + _SPARE_LINES
    pending = [iter([Hunk(0, len(old), 0, len(new))])]
    while pending:
        if (region := next(pending[-1], None)) is None:
            pending.pop()
            continue
        old_start, old_stop, new_start, new_stop = region = _trim(old, new, region)
        if old_start == old_stop and new_start == new_stop:
            continue
        if old_start < old_stop and new_start < new_stop and budget > 0:
            budget -= old_stop - old_start + new_stop - new_start
            olds, news = _pairs(old[old_start:old_stop], new[new_start:new_stop])
            if olds:
                pending.append(_gaps(old, new, region, *_anchors(olds, news)))
                continue
        found.extend(region)
    # Regions were taken from the last to the first.
    return (Hunk(*found[at : at + 4]) for at in range(len(found) - 4, -1, -4))


def _trim(old: Lines, new: Lines, region: Hunk) -> Hunk:
    old_start, old_stop, new_start, new_stop = region
    olds, news = old[old_start:old_stop], new[new_start:new_stop]
    shorter = min(len(olds), len(news))
    head = next(compress(count(), map(ne, olds, news)), shorter)
    rest = range(shorter - head)
    tail = next(compress(rest, map(ne, reversed(olds), reversed(news))), len(rest))
    return Hunk(old_start + head, old_stop - tail, new_start + head, new_stop - tail)


def _pairs(old: Lines, new: Lines) -> tuple[Sequence[int], Sequence[int]]:
    """The numbers, from 1, in `old` and in `new` of each line that occurs once on both sides."""
    if isinstance(old, LongText) or isinstance(new, LongText):
        return _pairs_by_hash(old, new)
    in_old, in_new = _unique(old), _unique(new)
    shared = [line for line in in_old if line in in_new]
    return [in_old[line] for line in shared], [in_new[line] for line in shared]


def _unique(lines: Lines) -> dict[bytes, int]:
    counts = Counter(lines)
    return {line: at for at, line in enumerate(lines, 1) if counts[line] == 1}


def _pairs_by_hash(old: Lines, new: Lines) -> tuple[Sequence[int], Sequence[int]]:
    """A table of all the lines would be several times their size, so it is made in shares.

    Here and below, iterators do the work for each line, since a loop takes three times as long.
    """
    rounds = min(max(len(old), len(new)) // _LINES_PER_ROUND + 1, _MAX_ROUNDS)
    size = rounds * _BUCKETS_PER_ROUND
    bounds = [2**64 * bucket // size - 2**63 for bucket in range(size + 1)]
    partners = array("I", [0]) * (len(old) + 1)
    for first in range(0, size, _BUCKETS_PER_ROUND):
        share = bounds[first : first + _BUCKETS_PER_ROUND + 1]
        olds, news = _buckets(old, share), _buckets(new, share)
        while olds:
            in_old, in_new = _numbered(*olds.pop()), _numbered(*news.pop())
            found = map(in_new.get, in_old, repeat(0))
            deque(map(partners.__setitem__, in_old.values(), found), maxlen=0)
    partners[0] = 0
    return array("I", compress(count(), partners)), array("I", filter(None, partners))


def _buckets(lines: Lines, bounds: Sequence[int]) -> list[tuple["array[int]", "array[int]"]]:
    """For each two neighbouring bounds, the hashes between them, and their lines' numbers."""
    buckets = [(array("q"), array("I")) for _ in bounds[1:]]
    done = 0
    for part in in_parts(lines):
        numbers = _numbered(list(map(hash, part)), range(done + 1, done + len(part) + 1))
        ordered = sorted(numbers)
        cuts = pairwise(bisect_left(ordered, bound) for bound in bounds)
        for (hashes, found), (start, stop) in zip(buckets, cuts, strict=True):
            hashes.fromlist(ordered[start:stop])
            found.extend(map(numbers.__getitem__, ordered[start:stop]))
        done += len(part)
    return buckets


def _numbered(hashes: Sequence[int], numbers: Sequence[int]) -> dict[int, int]:
    """Each hash with its line's number, or with 0 if it repeats."""
    found = dict(zip(hashes, numbers, strict=True))
    if len(found) < len(hashes):
        found.update((code, 0) for code, times in Counter(hashes).items() if times > 1)
    return found


def _anchors(olds: Sequence[int], news: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
    """The longest run of pairs that both sides have in the same order."""
    if all(map(lt, news, islice(news, 1, None))):
        return olds, news
    tops, lengths = array("I"), array("I")
    for new_at in news:
        if not tops or new_at > tops[-1]:
            lengths.append(len(tops))
            tops.append(new_at)
        else:
            lengths.append(bisect_left(tops, new_at))
            tops[lengths[-1]] = new_at
    wanted = len(tops) - 1
    chosen = bytearray(len(news))
    del tops
    for at in reversed(range(len(news))):
        if lengths[at] == wanted:
            chosen[at] = 1
            wanted -= 1
    del lengths
    return array("I", compress(olds, chosen)), array("I", compress(news, chosen))


def _gaps(
    old: Lines, new: Lines, region: Hunk, olds: Sequence[int], news: Sequence[int]
) -> Iterator[Hunk]:
    """What lies between the anchors, from the last. They are numbered within the region."""
    old_start, old_stop, new_start, new_stop = region
    # From one anchor to the next, the sum of its numbers grows by 2 unless there is a gap.
    growths = map(sub, map(add, islice(olds, 1, None), islice(news, 1, None)), map(add, olds, news))
    firsts = array("I", chain([0], compress(count(1), map(ne, growths, repeat(2)))))
    last = len(olds) - 1
    for first in reversed(firsts):
        run = Hunk(
            old_start + olds[first] - 1,
            old_start + olds[last],
            new_start + news[first] - 1,
            new_start + news[last],
        )
        yield Hunk(run.old_stop, old_stop, run.new_stop, new_stop)
        # Lines that were paired by their hashes may differ all the same.
        if any(map(ne, old[run.old_start : run.old_stop], new[run.new_start : run.new_stop])):
            yield run
        old_stop, new_stop, last = run.old_start, run.new_start, first - 1
    yield Hunk(old_start, old_stop, new_start, new_stop)
