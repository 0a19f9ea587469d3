"""Takes one edit out of a text and keeps the edits made since.

The text that the edit left is the base. The reversal and the later work are both patches to it.
Where repeated lines let a patch be read at several positions, every reading has to agree.
"""

import heapq
import io
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, groupby, islice, pairwise, product
from operator import eq, itemgetter
from typing import Literal, NamedTuple, TypeVar

from knockon.workspace.diff.hunks import find_hunks
from knockon.workspace.diff.long_text import LineCounts, Lines, in_parts, split_lines

V = TypeVar("V", bound=Hashable)
Cause = Literal["changed", "inside", "ambiguous", "moved"]

_MAX_READINGS = 256
_MAX_PATCHES_HELD = 50_000
_MAX_LINES_COMPARED = 2_000_000
_UNCHANGED = -1


@dataclass(frozen=True, slots=True)
class Patch:
    """A replacement of `base[start:stop]` with `lines`."""

    start: int
    stop: int
    lines: Lines
    label: str = ""
    is_floating: bool = False
    """The lines were put in after the old ones had gone, so they may belong on either side."""


def patches_between(base: Lines, other: Lines, label: str = "", offset: int = 0) -> Iterator[Patch]:
    return (
        Patch(offset + start, offset + stop, other[other_start:other_stop], label)
        for start, stop, other_start, other_stop in find_hunks(base, other)
    )


@dataclass(frozen=True, slots=True)
class Patched:
    """`base[start:stop]` with these ordered, disjoint patches applied. Nothing is copied."""

    base: Lines
    start: int
    stop: int
    patches: Sequence[Patch] = ()

    def __len__(self) -> int:
        return self.stop - self.start + sum(len(p.lines) - p.stop + p.start for p in self.patches)

    def __iter__(self) -> Iterator[bytes]:
        return chain.from_iterable(self.parts())

    def parts(self) -> Iterator[Lines]:
        done = self.start
        for patch in self.patches:
            yield from in_parts(self.base[done : patch.start])
            yield from in_parts(patch.lines)
            done = patch.stop
        yield from in_parts(self.base[done : self.stop])

    def reads_as(self, other: "Patched") -> bool:
        return len(self) == len(other) and all(map(eq, self, other))


class _Span(NamedTuple):
    """`size` lines in a row, which stand for the base lines from `low` up to `high`.

    If they are `_UNCHANGED`, each is one base line. Otherwise `edit` wrote them in place of all.
    """

    low: int
    high: int
    edit: int
    size: int


def _spans(flat: "array[int]") -> Iterator[_Span]:
    return (_Span(*flat[at : at + 4]) for at in range(0, len(flat), 4))


class _Cursor:
    """A position in the spans of a text, from which to take so many lines at a time."""

    def __init__(self, flat: "array[int]") -> None:
        self._rest = _spans(flat)
        self.next = next(self._rest, None)

    def take(self, count: int) -> Iterator[_Span]:
        while count and self.next:
            span = self.next
            if span.size <= count:
                self.next = next(self._rest, None)
            elif span.edit == _UNCHANGED:
                self.next = _Span(span.low + count, span.high, span.edit, span.size - count)
                span = _Span(span.low, span.low + count, span.edit, count)
            else:
                self.next = span._replace(size=span.size - count)
                span = span._replace(size=count)
            count -= span.size
            yield span


class LaterEdits:
    """The net effect on `base` of its labelled later versions, as patches in order.

    Neighbouring changes by different edits stay separate patches, which one diff of the first and
    last version could not tell apart. Lines that were changed and changed back are in no patch.
    Spans are kept four numbers at a time in arrays, since a large file may have very many.
    """

    def __init__(self, base: Lines, versions: Iterable[tuple[str, Lines]]) -> None:
        self._base = self.latest = base
        self._labels: list[str] = []
        self._spans = array("q", (0, len(base), _UNCHANGED, len(base)) if base else ())
        self._removed: list[array[int]] = []
        """For each edit, the base lines that it took away."""
        self._gaps: set[int] = set()
        for label, version in versions:
            self._follow(label, version)

    def _follow(self, label: str, version: Lines) -> None:
        edit = len(self._labels)
        cursor = _Cursor(self._spans)
        spans, removed = array("q"), array("q")
        done = above = 0
        for start, stop, new_start, new_stop in find_hunks(self.latest, version):
            for span in cursor.take(start - done):
                spans.extend(span)
                above = span.high
            edges: list[int] = []
            for span in cursor.take(stop - start):
                edges += (span.low, span.high)
                above = span.high
                if span.edit == _UNCHANGED:
                    removed.extend(span._replace(edit=edit))
            if not edges:
                edges = [above, cursor.next.low if cursor.next else len(self._base)]
                self._gaps.add(self._gap(*edges))
            if new_stop > new_start:
                spans.extend((min(edges), max(edges), edit, new_stop - new_start))
            done = stop
        for span in cursor.take(len(self.latest) - done):
            spans.extend(span)
        self._labels.append(label)
        self._removed.append(removed)
        self._spans, self.latest = spans, version

    def _gap(self, low: int, high: int) -> int:
        return low * (len(self._base) + 1) + high

    def __iter__(self) -> Iterator[Patch]:
        base, end = self._base, len(self._base)
        removals = heapq.merge(*map(_spans, self._removed))
        removal = next(removals, None)
        covered = done = 0
        for start, stop, edit, size in chain(self._runs(), [_Span(end, end, _UNCHANGED, 0)]):
            gone = []
            while removal and removal.low < start:
                if removal.high > covered:
                    gone.append((self._labels[removal.edit], removal))
                removal = next(removals, None)
            for remover, group in groupby(gone, key=itemgetter(0)):
                spans = [span for _, span in group]
                yield Patch(spans[0].low, spans[-1].high, (), remover)
            if edit != _UNCHANGED:
                written = self.latest[done : done + size]
                is_floating = self._gap(start, stop) in self._gaps
                for patch in patches_between(base[start:stop], written, self._labels[edit], start):
                    yield replace(patch, is_floating=True) if is_floating and patch.lines else patch
            covered, done = stop, done + size

    def _runs(self) -> Iterator[_Span]:
        """Join the lines that stand for the same or overlapping base lines."""
        runs: list[_Span] = []
        for span in _spans(self._spans):
            if span.edit == _UNCHANGED:
                yield from runs
                yield span
                runs = []
                continue
            while runs and (span.low < runs[-1].high or span[:2] == runs[-1][:2]):
                earlier = runs.pop()
                low, high = min(span.low, earlier.low), max(span.high, earlier.high)
                span = _Span(low, high, span.edit, earlier.size + span.size)
            runs.append(span)
        yield from runs


def with_shifts(base: Lines, patches: Iterable[Patch]) -> Iterator[tuple[Patch, range]]:
    """Each patch with the shifts that give the same text, because the lines around it repeat."""
    low = 0
    for patch, following in pairwise(chain(patches, [Patch(len(base), len(base), ())])):
        up = down = 0
        if not patch.lines or patch.start == patch.stop:
            block = patch.lines or base[patch.start : patch.stop]
            size = len(block)
            while patch.start - up > low and base[patch.start - up - 1] == block[(-up - 1) % size]:
                up += 1
            most_down = following.start - patch.stop
            while down < most_down and base[patch.stop + down] == block[down % size]:
                down += 1
        yield patch, range(-up, down + 1)
        low = patch.stop


def readings(base: Lines, patch: Patch, shifts: range) -> list[Patch]:
    """The positions at which a patch may really have been made.

    Those that add or remove whole indented blocks are preferred: a new function is its own
    header and body, not the identical body of the function above followed by a header.
    """
    if len(shifts) == 1:
        return [patch]
    shifted = []
    for shift in shifts:
        turn = shift % len(patch.lines) if patch.lines else 0
        lines = _joined(patch.lines[turn:], patch.lines[:turn]) if turn else patch.lines
        start, stop = patch.start + shift, patch.stop + shift
        shifted.append(replace(patch, start=start, stop=stop, lines=lines))
    return [reading for reading in shifted if _is_whole_block(base, reading)] or shifted


def _joined(first: Lines, second: Lines) -> Lines:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return first + second
    return split_lines(b"".join(map(b"".join, chain(in_parts(first), in_parts(second)))))


def indent(line: bytes) -> int:
    return len(line) - len(line.lstrip(b" \t"))


def _is_whole_block(base: Lines, patch: Patch) -> bool:
    block = patch.lines or base[patch.start : patch.stop]
    first = next(filter(bytes.strip, block), None)
    if first is None:
        return True
    following = next((base[at] for at in range(patch.stop, len(base)) if base[at].strip()), b"")
    least = min(map(indent, filter(bytes.strip, block)))
    is_closing = first.lstrip().startswith((b"}", b")", b"]"))
    return not is_closing and indent(first) == least and indent(following) <= least


@dataclass(frozen=True, slots=True)
class Clash:
    """Later work that stands in the way. `lines` are numbered from 1, in the latest version."""

    cause: Cause
    label: str
    lines: range


@dataclass(slots=True)
class _Region:
    """Base lines in which patches touch, or could touch under some reading."""

    start: int
    stop: int
    ours: list[tuple[Patch, range]] = field(default_factory=list)
    later: list[tuple[Patch, range]] = field(default_factory=list)

    def add(self, patch: Patch, shifts: range, *, is_ours: bool) -> None:
        self.stop = max(self.stop, patch.stop + shifts[-1])
        (self.ours if is_ours else self.later).append((patch, shifts))


def reverse_edit(before: bytes, after: bytes, later: Sequence[tuple[str, bytes]]) -> bytes | Clash:
    """The last of the labelled `later` versions, without the edit from `before` to `after`."""
    return reverse_stored_edit(before, after, later, lambda content: content)


def reverse_stored_edit(
    before: V, after: V, later: Sequence[tuple[str, V]], read: Callable[[V], bytes]
) -> bytes | Clash:
    """The same for versions that are known by a name, such as a blob's. It reads one at a time."""
    later = _without_detours(after, later)
    if not later or later[-1][1] == before:
        return read(before)
    # A missing final newline is set aside, so that appending is not a change to the last line and
    # a restored last line is never glued to what now follows it.
    ending = b"\r\n" if b"\r\n" in read(after) else b"\n"
    is_open: dict[V, bool] = {}

    def closed_lines(version: V) -> Lines:
        content = read(version)
        is_open[version] = bool(content) and not content.endswith(b"\n")
        return split_lines(content, ending)

    base = closed_lines(after)
    old = closed_lines(before)
    old_last = old[-1:]
    is_same = old == base
    patches = patches_between(base, old)
    # Unless the patches are very many, they are all read now, which frees the old version.
    ours = chain(list(islice(patches, _MAX_PATCHES_HELD)), patches)
    del old
    theirs = LaterEdits(base, ((label, closed_lines(version)) for label, version in later))
    now = theirs.latest
    label, current = later[-1]
    merge = _Merge(base, theirs)
    if clash := merge.run(ours):
        return clash

    same_end = is_open[current] == is_open[after]
    if same_end and not merge.is_appended and merge.last == old_last:
        leave_open = is_open[before]
    elif same_end and is_same:
        return Clash("changed", label, range(len(now), len(now) + 1))
    else:
        leave_open = is_open[current] and merge.last == now[-1:]
    if leave_open and merge.last and merge.last[0].endswith(ending):
        merge.output.truncate(merge.output.tell() - len(ending))
    return merge.output.getvalue()


def _without_detours(after: V, later: Sequence[tuple[str, V]]) -> list[tuple[str, V]]:
    """Leave out each stretch of versions that ends where it began."""
    route = {after: ""}
    for label, version in later:
        route.setdefault(version, label)
        while next(reversed(route)) != version:
            route.popitem()
    return [(label, version) for version, label in route.items()][1:]


class _Merge:
    """One merge. It writes the text as it goes, so that only one region is in hand at a time."""

    def __init__(self, base: Lines, theirs: LaterEdits) -> None:
        self._base = base
        self._theirs = theirs
        self.output = io.BytesIO()
        self.last: Lines = ()
        """The last line that was written, if there is one."""
        self.is_appended = False
        """Whether later work added lines at the very end."""

    def run(self, ours: Iterable[Patch]) -> Clash | None:
        base = self._base
        done = growth = 0
        for region in _regions(base, ours, self._theirs):
            now = Patched(base, region.start, region.stop, [patch for patch, _ in region.later])
            outcome = self._outcome(region, now)
            if isinstance(outcome, str):
                return _clash(outcome, region, growth)
            self._write(Patched(base, done, region.stop, outcome.patches))
            done = region.stop
            growth += len(now) - (region.stop - region.start)
            if region.later:
                self.is_appended = region.later[-1][0].start == len(base)
        self._write(Patched(base, done, len(base)))
        return None

    def _write(self, text: Patched) -> None:
        for part in filter(None, text.parts()):
            self.output.writelines(part)
            self.last = part[-1:]

    def _outcome(self, region: _Region, now: Patched) -> Patched | Cause:
        untouched = Patched(self._base, region.start, region.stop)
        reverted = Patched(self._base, region.start, region.stop, [own for own, _ in region.ours])
        if not region.ours:
            return now
        if not region.later or now.reads_as(untouched):
            return reverted
        if now.reads_as(reverted):
            return "moved" if self._were_moved(untouched, now) else now
        if self._is_coincidence(region):
            return "ambiguous"
        return _agreed_result(self._base, region)

    def _were_moved(self, untouched: Patched, now: Patched) -> bool:
        """Lines that went from here and turned up elsewhere were moved, not taken back."""
        staying = LineCounts(map(bytes.strip, now), len(now))
        gone = (line.strip() for line in untouched if _has_words(line))
        found = (line in self._written_later for line in gone if line not in staying)
        return next(found, False) and all(found)

    @cached_property
    def _written_later(self) -> LineCounts:
        lines = (line.strip() for patch in self._theirs for line in patch.lines)
        return LineCounts(lines, len(self._theirs.latest))

    @cached_property
    def _in_base(self) -> LineCounts:
        return LineCounts(self._base, len(self._base))

    def _is_coincidence(self, region: _Region) -> bool:
        """Whether our lines are commonplace ones that only seem to survive amid a later rewrite."""
        starting = {patch.start: patch for patch, _ in region.later}
        ending = {patch.stop: patch for patch, _ in region.later}
        for own, _ in region.ours:
            above, below = ending.get(own.start), starting.get(own.stop)
            if not above or not below or above.label != below.label or own.start == own.stop:
                continue
            if all(len(patch.lines) == patch.stop - patch.start for patch in (above, below)):
                continue
            lines = self._base[own.start : own.stop]
            if all(not _has_words(line) or self._in_base.repeats(line) for line in lines):
                return True
        return False


def _clash(cause: Cause, region: _Region, growth: int) -> Clash:
    """Point at the later patch that overlaps ours the most."""
    candidates = []
    ours = [patch for patch, _ in region.ours[:_MAX_READINGS]]
    for patch, _ in region.later:
        overlap = max(min(patch.stop, own.stop) - max(patch.start, own.start) for own in ours)
        first = patch.start + growth + 1
        lines = range(first, first + max(len(patch.lines), 1))
        candidates.append((overlap, Clash(cause, patch.label, lines)))
        growth += len(patch.lines) - (patch.stop - patch.start)
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _regions(base: Lines, ours: Iterable[Patch], theirs: Iterable[Patch]) -> Iterator[_Region]:
    placed = heapq.merge(
        ((patch, shifts, True) for patch, shifts in with_shifts(base, ours)),
        ((patch, shifts, False) for patch, shifts in with_shifts(base, theirs)),
        key=lambda item: item[0].start + item[1][0],
    )
    region = _Region(0, 0)
    for patch, shifts, is_ours in placed:
        start = patch.start + shifts[0]
        if start > region.stop:
            yield region
            region = _Region(start, start)
        region.add(patch, shifts, is_ours=is_ours)
    yield region


def _has_words(line: bytes) -> bool:
    return bool(line.strip(b" \t\r\n(){}[],;"))


def _agreed_result(base: Lines, region: _Region) -> Patched | Cause:
    """The one result that all readings of the region allow."""
    patches = region.ours + region.later
    size = region.stop - region.start + sum(len(patch.lines) for patch, _ in patches)
    count = 1
    for _, shifts in patches:
        count *= len(shifts)
        if count > 1 and (count > _MAX_READINGS or count * size > _MAX_LINES_COMPARED):
            return "ambiguous"
    result: Patched | None = None
    for choice in product(*(readings(base, patch, shifts) for patch, shifts in patches)):
        ours, later = choice[: len(region.ours)], choice[len(region.ours) :]
        if any(a.stop > b.start for side in (ours, later) for a, b in pairwise(side)):
            continue
        ordered = _interleave(base, ours, later)
        if isinstance(ordered, str):
            return ordered
        if ordered is not None:
            lines = Patched(base, region.start, region.stop, ordered)
            if result is not None and not lines.reads_as(result):
                return "ambiguous"
            result = lines
    return "inside" if result is None else result


def _interleave(
    base: Lines, ours: Sequence[Patch], later: Sequence[Patch]
) -> list[Patch] | Cause | None:
    """Both sides in order; a cause if they collide; `None` if only this reading gives no order."""
    done: dict[tuple[int, int], list[Lines]] = {}
    for patch in later:
        done.setdefault((patch.start, patch.stop), []).append(patch.lines)
    due = [(own, True) for own in ours if own.lines not in done.get((own.start, own.stop), ())]
    both = due + [(patch, False) for patch in later]
    both.sort(key=lambda item: (item[0].start, item[0].stop))
    orderly = True
    latest: dict[bool, Patch] = {}
    for patch, is_ours in both:
        latest[is_ours] = patch
        if len(latest) < 2:
            continue
        own, other = latest[True], latest[False]
        shared = base[max(own.start, other.start) : min(own.stop, other.stop)]
        if shared and not _is_separator(base, shared, other):
            return "changed"
        if _continues_block(base, own, other):
            return "inside"
        unanchored = other.is_floating or other.start == other.stop
        same_gap = unanchored and own.start == own.stop and other.start <= own.start <= other.stop
        if same_gap or (own.start < other.stop and other.start < own.stop):
            orderly = False
    return [patch for patch, _ in both] if orderly else None


def _is_separator(base: Lines, shared: Lines, other: Patch) -> bool:
    """Blank lines between two blocks may be counted with either of them."""
    return (
        not other.lines
        and not any(line.strip() for line in shared)
        and any(line.strip() for line in base[other.start : other.stop])
    )


def _continues_block(base: Lines, own: Patch, other: Patch) -> bool:
    """Whether later lines just below ours are indented under a line that is about to go."""
    first = next((line for line in other.lines if line.strip()), None)
    if first is None or other.start != own.stop:
        return False
    replaced = next((line for line in base[other.start : other.stop] if line.strip()), None)
    if replaced is not None and indent(replaced) >= indent(first):
        return False
    added = base[own.start + len(own.lines) : own.stop]
    return any(line.strip() and indent(line) < indent(first) for line in added)
