"""Take one edit out of a text and keep the edits made since.

The text that the edit left is the base. The reversal and the later work are both patches to it.
Where repeated lines let a patch be read in several places, every reading has to agree.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from typing import Literal

from knockon.workspace.hunks import split_lines
from knockon.workspace.patches import (
    Lines,
    Patch,
    apply_patches,
    indent,
    leeways,
    patches_between,
    readings,
    track,
)

Cause = Literal["changed", "inside", "ambiguous", "moved"]

_MAX_READINGS = 256
_MAX_LINES_COMPARED = 2_000_000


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


def reverse_edit(before: bytes, after: bytes, later: Sequence[tuple[str, bytes]]) -> bytes | Clash:
    """The last of the labelled `later` versions, without the edit from `before` to `after`."""
    later = _without_detours(after, later)
    if not later or later[-1][1] == before:
        return before
    current = later[-1][1]
    # A missing final newline is set aside, so that appending is not a change to the last line and
    # a restored last line is never glued to what now follows it.
    ending = b"\r\n" if b"\r\n" in after else b"\n"
    old, base, now = (_closed_lines(content, ending) for content in (before, after, current))
    theirs = track(base, ((label, _closed_lines(content, ending)) for label, content in later))
    merged = _merge(base, patches_between(base, old), theirs)
    if isinstance(merged, Clash):
        return merged

    appended = bool(theirs) and theirs[-1].start == len(base)
    same_end = _is_open(current) == _is_open(after)
    if same_end and not appended and merged[-1:] == old[-1:]:
        leave_open = _is_open(before)
    elif same_end and old == base:
        return Clash("changed", later[-1][0], range(len(now), len(now) + 1))
    else:
        leave_open = _is_open(current) and merged[-1:] == now[-1:]
    return b"".join(merged).removesuffix(ending if leave_open else b"")


def _without_detours(after: bytes, later: Sequence[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    """Leave out each stretch of versions that ends where it began."""
    route = {after: ""}
    for label, content in later:
        route.setdefault(content, label)
        while next(reversed(route)) != content:
            route.popitem()
    return [(label, content) for content, label in route.items()][1:]


def _is_open(content: bytes) -> bool:
    return bool(content) and not content.endswith(b"\n")


def _closed_lines(content: bytes, ending: bytes) -> list[bytes]:
    return split_lines(content + ending if _is_open(content) else content)


def _merge(base: Lines, ours: list[Patch], theirs: list[Patch]) -> list[bytes] | Clash:
    written_later = {line.strip() for patch in theirs for line in patch.lines}
    counts = Counter(base)
    settled = []
    growth = 0
    for region in _regions(base, ours, theirs):
        start, stop = region.start, region.stop
        untouched = list(base[start:stop])
        reverted = apply_patches(base, (patch for patch, _ in region.ours), start, stop)
        now = apply_patches(base, (patch for patch, _ in region.later), start, stop)
        outcome: list[bytes] | Cause
        if now == untouched:
            outcome = reverted
        elif not region.ours:
            outcome = now
        elif now == reverted:
            # Lines that went from here and turned up elsewhere were moved, not taken back.
            gone = {line.strip() for line in untouched if _has_words(line)}
            gone -= {line.strip() for line in now}
            outcome = "moved" if gone and gone <= written_later else now
        elif _is_coincidence(base, region, counts):
            outcome = "ambiguous"
        else:
            outcome = _settle(base, region)
        if isinstance(outcome, str):
            return _clash(outcome, region, growth)
        settled.append(Patch(start, stop, tuple(outcome)))
        growth += len(now) - len(untouched)
    return apply_patches(base, settled, 0, len(base))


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


def _regions(base: Lines, ours: list[Patch], theirs: list[Patch]) -> Iterator[_Region]:
    placed = [
        (patch, leeway, is_ours)
        for is_ours, side in ((True, ours), (False, theirs))
        for patch, leeway in zip(side, leeways(base, side), strict=True)
    ]
    region = _Region(0, 0)
    for patch, leeway, is_ours in sorted(placed, key=lambda item: item[0].start + item[1][0]):
        start, stop = patch.start + leeway[0], patch.stop + leeway[-1]
        if start > region.stop:
            yield region
            region = _Region(start, stop)
        region.stop = max(region.stop, stop)
        (region.ours if is_ours else region.later).append((patch, leeway))
    yield region


def _has_words(line: bytes) -> bool:
    return bool(line.strip(b" \t\r\n(){}[],;"))


def _is_coincidence(base: Lines, region: _Region, counts: Counter[bytes]) -> bool:
    """Whether our lines are commonplace ones that only seem to survive amid a later rewrite."""
    starting = {patch.start: patch for patch, _ in region.later}
    ending = {patch.stop: patch for patch, _ in region.later}
    for own, _ in region.ours:
        above, below = ending.get(own.start), starting.get(own.stop)
        if not above or not below or above.label != below.label or own.start == own.stop:
            continue
        if all(len(patch.lines) == patch.stop - patch.start for patch in (above, below)):
            continue
        if all(counts[line] > 1 or not _has_words(line) for line in base[own.start : own.stop]):
            return True
    return False


def _settle(base: Lines, region: _Region) -> list[bytes] | Cause:
    """The one result that all readings of the region allow."""
    patches = region.ours + region.later
    size = region.stop - region.start + sum(len(patch.lines) for patch, _ in patches)
    count = 1
    for _, leeway in patches:
        count *= len(leeway)
        if count > 1 and (count > _MAX_READINGS or count * size > _MAX_LINES_COMPARED):
            return "ambiguous"
    result: list[bytes] | None = None
    for choice in product(*(readings(base, patch, leeway) for patch, leeway in patches)):
        ours, later = choice[: len(region.ours)], choice[len(region.ours) :]
        if any(a.stop > b.start for side in (ours, later) for a, b in pairwise(side)):
            continue
        ordered = _interleave(base, ours, later)
        if isinstance(ordered, str):
            return ordered
        if ordered is not None:
            lines = apply_patches(base, ordered, region.start, region.stop)
            if result is not None and lines != result:
                return "ambiguous"
            result = lines
    return "inside" if result is None else result


def _interleave(
    base: Lines, ours: Sequence[Patch], later: Sequence[Patch]
) -> list[Patch] | Cause | None:
    """Both sides in order; a cause if they collide; `None` if only this reading gives no order."""
    done = {(patch.start, patch.stop, patch.lines) for patch in later}
    due = [(own, True) for own in ours if (own.start, own.stop, own.lines) not in done]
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
        unanchored = other.adrift or other.start == other.stop
        same_gap = unanchored and other.start <= own.start == own.stop <= other.stop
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
