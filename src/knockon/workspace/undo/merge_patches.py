"""Edits to a base text: following them through versions, and the ways each can be read."""

import heapq
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise
from operator import eq, itemgetter
from typing import NamedTuple

from knockon.workspace.diff.hunks import each_hunk
from knockon.workspace.diff.long_text import Lines, in_parts, split_lines

_UNCHANGED = -1


@dataclass(frozen=True, slots=True)
class Patch:
    """Replaces `base[start:stop]` with `lines`."""

    start: int
    stop: int
    lines: Lines
    label: str = ""
    adrift: bool = False
    """The lines were put in after the old ones had gone, so they may belong on either side."""


def patches_between(base: Lines, other: Lines, label: str = "", offset: int = 0) -> Iterator[Patch]:
    return (
        Patch(offset + start, offset + stop, other[other_start:other_stop], label)
        for start, stop, other_start, other_stop in each_hunk(base, other)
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

    If they are `_UNCHANGED`, each is one base line. Otherwise `step` wrote them in place of all.
    """

    low: int
    high: int
    step: int
    size: int


def _spans(flat: "array[int]") -> Iterator[_Span]:
    return (_Span(*flat[at : at + 4]) for at in range(0, len(flat), 4))


class _Cursor:
    """Hands out the spans of a text, so many lines at a time."""

    def __init__(self, flat: "array[int]") -> None:
        self._rest = _spans(flat)
        self.next = next(self._rest, None)

    def take(self, count: int) -> Iterator[_Span]:
        while count and (span := self.next):
            if span.size <= count:
                self.next = next(self._rest, None)
            elif span.step == _UNCHANGED:
                self.next = _Span(span.low + count, span.high, span.step, span.size - count)
                span = _Span(span.low, span.low + count, span.step, count)
            else:
                self.next = span._replace(size=span.size - count)
                span = span._replace(size=count)
            count -= span.size
            yield span


class Tracked:
    """The net effect on `base` of its labelled later versions, as patches in order.

    Neighbouring edits by different steps stay separate patches, which one diff of the first and
    last version could not tell apart. Lines that were changed and changed back are in no patch.
    Spans are kept four numbers at a time in arrays, since a large file may have very many.
    """

    def __init__(self, base: Lines, versions: Iterable[tuple[str, Lines]]) -> None:
        self._base = self.latest = base
        self._labels: list[str] = []
        self._spans = array("q", (0, len(base), _UNCHANGED, len(base)) if base else ())
        self._removed: list[array[int]] = []
        """For each step, the base lines that it took away."""
        self._gaps: set[int] = set()
        for label, version in versions:
            self._follow(label, version)

    def _follow(self, label: str, version: Lines) -> None:
        step, cursor, done = len(self._labels), _Cursor(self._spans), 0
        spans, removed = array("q"), array("q")
        above = 0
        for start, stop, new_start, new_stop in each_hunk(self.latest, version):
            for span in cursor.take(start - done):
                spans.extend(span)
                above = span.high
            edges: list[int] = []
            for span in cursor.take(stop - start):
                edges += (span.low, span.high)
                above = span.high
                if span.step == _UNCHANGED:
                    removed.extend(span._replace(step=step))
            if not edges:
                edges = [above, cursor.next.low if cursor.next else len(self._base)]
                self._gaps.add(self._gap(*edges))
            if new_stop > new_start:
                spans.extend((min(edges), max(edges), step, new_stop - new_start))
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
        for start, stop, step, size in chain(self._runs(), [_Span(end, end, _UNCHANGED, 0)]):
            gone = []
            while removal and removal.low < start:
                if removal.high > covered:
                    gone.append((self._labels[removal.step], removal))
                removal = next(removals, None)
            for remover, group in groupby(gone, key=itemgetter(0)):
                spans = [span for _, span in group]
                yield Patch(spans[0].low, spans[-1].high, (), remover)
            if step != _UNCHANGED:
                written, adrift = (
                    self.latest[done : done + size],
                    self._gap(start, stop) in self._gaps,
                )
                for patch in patches_between(base[start:stop], written, self._labels[step], start):
                    yield replace(patch, adrift=True) if adrift and patch.lines else patch
            covered, done = stop, done + size

    def _runs(self) -> Iterator[_Span]:
        """Join the lines that stand for the same or overlapping base lines."""
        runs: list[_Span] = []
        for span in _spans(self._spans):
            if span.step == _UNCHANGED:
                yield from runs
                yield span
                runs = []
                continue
            while runs and (span.low < runs[-1].high or span[:2] == runs[-1][:2]):
                earlier = runs.pop()
                low, high = min(span.low, earlier.low), max(span.high, earlier.high)
                span = _Span(low, high, span.step, earlier.size + span.size)
            runs.append(span)
        yield from runs


def with_leeways(base: Lines, patches: Iterable[Patch]) -> Iterator[tuple[Patch, range]]:
    """Each patch with the shifts that give the same text, because the lines around it repeat."""
    low = 0
    for patch, following in pairwise(chain(patches, [Patch(len(base), len(base), ())])):
        up = down = 0
        if not patch.lines or patch.start == patch.stop:
            block = patch.lines or base[patch.start : patch.stop]
            size, high = len(block), following.start
            while patch.start - up > low and base[patch.start - up - 1] == block[(-up - 1) % size]:
                up += 1
            while patch.stop + down < high and base[patch.stop + down] == block[down % size]:
                down += 1
        yield patch, range(-up, down + 1)
        low = patch.stop


def readings(base: Lines, patch: Patch, leeway: range) -> list[Patch]:
    """The places where a patch may really have been made.

    Those that add or remove whole indented blocks are preferred: a new function is its own
    header and body, not the identical body of the function above followed by a header.
    """
    if len(leeway) == 1:
        return [patch]
    shifted = []
    for shift in leeway:
        turn = shift % len(patch.lines) if patch.lines else 0
        lines = _joined(patch.lines[turn:], patch.lines[:turn]) if turn else patch.lines
        shifted.append(
            replace(patch, start=patch.start + shift, stop=patch.stop + shift, lines=lines)
        )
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
    return not is_closing and indent(following) <= indent(first) == least
