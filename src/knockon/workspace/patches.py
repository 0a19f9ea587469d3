"""Edits to a base text: following them through versions, and the ways each can be read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from knockon.workspace.hunks import find_hunks

Lines = Sequence[bytes]


@dataclass(frozen=True, slots=True)
class Patch:
    """Replaces `base[start:stop]` with `lines`."""

    start: int
    stop: int
    lines: tuple[bytes, ...]
    label: str = ""
    adrift: bool = False
    """The lines were put in after the old ones had gone, so they may belong on either side."""


def patches_between(base: Lines, other: Lines, label: str = "", offset: int = 0) -> list[Patch]:
    return [
        Patch(offset + start, offset + stop, tuple(other[other_start:other_stop]), label)
        for start, stop, other_start, other_stop in find_hunks(base, other)
    ]


def apply_patches(base: Lines, patches: Iterable[Patch], start: int, stop: int) -> list[bytes]:
    """`base[start:stop]` with these ordered, disjoint patches applied."""
    result: list[bytes] = []
    for patch in patches:
        result += base[start : patch.start]
        result += patch.lines
        start = patch.stop
    result += base[start:stop]
    return result


def track(base: Lines, versions: Iterable[tuple[str, Lines]]) -> list[Patch]:
    """The net effect on `base` of its labelled later versions.

    Neighbouring edits by different steps stay separate patches, which one diff of the first and
    last version could not tell apart. Lines that were changed and changed back are in no patch.
    """
    lines = base
    # For each current line: the base lines that it stands for, and the step that wrote it, if any.
    origins: list[tuple[int, int, str | None]] = [(at, at + 1, None) for at in range(len(base))]
    removed_by: dict[int, str] = {}
    gaps = set()
    for label, version in versions:
        moved: list[tuple[int, int, str | None]] = []
        done = 0
        for start, stop, new_start, new_stop in find_hunks(lines, version):
            if replaced := origins[start:stop]:
                edges = [edge for low, high, _ in replaced for edge in (low, high)]
                removed_by.update((low, label) for low, _, writer in replaced if writer is None)
            else:
                edges = [
                    origins[start - 1][1] if start else 0,
                    origins[start][0] if start < len(origins) else len(base),
                ]
                gaps.add((edges[0], edges[1]))
            moved += origins[done:start]
            moved += [(min(edges), max(edges), label)] * (new_stop - new_start)
            done = stop
        origins, lines = moved + origins[done:], version

    patches: list[Patch] = []
    covered = 0
    for start, stop, writer, run in [*_runs(origins, lines), (len(base), len(base), None, [])]:
        for remover, group in groupby(range(covered, start), key=removed_by.__getitem__):
            gone = list(group)
            patches.append(Patch(gone[0], gone[-1] + 1, (), remover))
        if writer is not None:
            found = patches_between(base[start:stop], run, writer, start)
            adrift = (start, stop) in gaps
            patches += (replace(patch, adrift=adrift and bool(patch.lines)) for patch in found)
        covered = stop
    return patches


def _runs(
    origins: Sequence[tuple[int, int, str | None]], lines: Lines
) -> list[tuple[int, int, str | None, list[bytes]]]:
    """Join the lines that stand for the same or overlapping base lines."""
    runs: list[tuple[int, int, str | None, list[bytes]]] = []
    for (start, stop, writer), line in zip(origins, lines, strict=True):
        run = [line]
        while runs and (start < runs[-1][1] or (start, stop) == runs[-1][:2]):
            earlier_start, earlier_stop, earlier_writer, earlier = runs.pop()
            start, stop = min(start, earlier_start), max(stop, earlier_stop)
            writer = earlier_writer if writer is None else writer
            earlier += run
            run = earlier
        runs.append((start, stop, writer, run))
    return runs


def leeways(base: Lines, patches: Sequence[Patch]) -> Iterator[range]:
    """For each patch, the shifts that give the same text because the lines around it repeat."""
    for index, patch in enumerate(patches):
        low = patches[index - 1].stop if index else 0
        high = patches[index + 1].start if index + 1 < len(patches) else len(base)
        up = down = 0
        if not patch.lines or patch.start == patch.stop:
            block = patch.lines or base[patch.start : patch.stop]
            size = len(block)
            while patch.start - up > low and base[patch.start - up - 1] == block[(-up - 1) % size]:
                up += 1
            while patch.stop + down < high and base[patch.stop + down] == block[down % size]:
                down += 1
        yield range(-up, down + 1)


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
        lines = patch.lines[turn:] + patch.lines[:turn]
        shifted.append(
            replace(patch, start=patch.start + shift, stop=patch.stop + shift, lines=lines)
        )
    return [reading for reading in shifted if _is_whole_block(base, reading)] or shifted


def indent(line: bytes) -> int:
    return len(line) - len(line.lstrip(b" \t"))


def _is_whole_block(base: Lines, patch: Patch) -> bool:
    block = [line for line in patch.lines or base[patch.start : patch.stop] if line.strip()]
    if not block:
        return True
    following = next((base[at] for at in range(patch.stop, len(base)) if base[at].strip()), b"")
    return not block[0].lstrip().startswith((b"}", b")", b"]")) and indent(following) <= indent(
        block[0]
    ) == min(map(indent, block))
