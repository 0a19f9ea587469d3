"""Decides which blobs go. Nothing here touches the disk."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from knockon.runtime.disk.census import FOREVER, Census
from knockon.runtime.disk.holders import Pin
from knockon.workspace.quota import on_disk

LOW_WATER = 0.75
"""Of the room that is left beside what cannot go, the share that history is cut down to."""

_CURRENT = "the workspace as it is, baselines, lists of changes, plans and missions' documents"
_RECENT = "content that was just stored, and may be about to be logged"
_FOREIGN = "content from before this log was begun or repaired; only an age limit removes it"
_HISTORY = "earlier versions, for undo and replay"
_OVERWRITTEN = "what undos overwrote, which goes last"


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """Sizes are in bytes, and times in seconds since the epoch."""

    pruned: int
    """The snapshot up to which history is pruned already."""
    overwritten: int
    """The same, for what undos overwrote."""
    pin: Pin | None
    older_than: float | None
    room: float | None
    """What all blobs may take, if the quota calls for pruning."""
    recent_from: float
    log_from: float


@dataclass(frozen=True, slots=True)
class Held:
    why: str
    bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    cut: int
    """The last event whose content goes."""
    undos_cut: int
    """The same for undos, and never later. What one overwrote may exist nowhere else."""
    by_quota: bool
    doomed: Sequence[int]
    """Positions in the census."""
    freed: int
    held: tuple[Held, ...]
    unfreeable: int
    """What would stay if all went that may go."""


def select(census: Census, terms: Terms) -> Selection:
    floor = census.seq_of(terms.pruned)
    ceiling = max(floor, census.seq_of(terms.pin.snapshot)) if terms.pin else len(census.times)
    spared = [_spared(census, position, terms) for position in range(len(census))]
    undos_aged = census.seq_of(terms.overwritten)
    while terms.older_than and undos_aged < ceiling and census.times[undos_aged] < terms.older_than:
        undos_aged += 1
    aged = max(floor, undos_aged)
    first, last, unfreeable = array("q", [0]) * (ceiling + 1), array("q", [0]) * (ceiling + 1), 0
    for position, (until, why) in enumerate(zip(census.needed_until, spared, strict=True)):
        size = on_disk(census.sizes[position])
        if why or until > ceiling:
            unfreeable += size
        else:
            (last if census.overwritten_at[position] > undos_aged else first)[until] += size
    cut, undos_cut = aged, undos_aged
    # Where even all of the history would not make room, giving it up gains nothing.
    if terms.room is not None and terms.room >= unfreeable:
        room = terms.room - unfreeable
        if sum(last) > room:
            undos_cut = max(undos_aged, _cut_down(last, to=LOW_WATER * room))
        cut = max(aged, undos_cut, _cut_down(first, to=LOW_WATER * max(0, room - sum(last))))
    census.require_known(after=cut)
    doomed, freed, held = array("q"), 0, Counter[str]()
    pinned = f"in use by {terms.pin.by}; to release it, {terms.pin.remedy}" if terms.pin else ""
    for position, (until, why) in enumerate(zip(census.needed_until, spared, strict=True)):
        size = on_disk(census.sizes[position])
        if why or until > cut:
            held[why or (pinned if until > ceiling else _HISTORY)] += size
        elif census.overwritten_at[position] > undos_cut:
            held[_OVERWRITTEN] += size
        else:
            doomed.append(position)
            freed += size
    return Selection(
        cut=cut,
        undos_cut=undos_cut,
        by_quota=census.snapshot_at(cut) > census.snapshot_at(aged) or undos_cut > undos_aged,
        doomed=doomed,
        freed=freed,
        held=tuple(Held(why, size) for why, size in held.most_common()),
        unfreeable=unfreeable,
    )


def _cut_down(lapsing: Sequence[int], *, to: float) -> int:
    """The first event after which no more than this many bytes lapse."""
    excess = sum(lapsing) - to
    return next(seq for seq, freed in enumerate(accumulate(lapsing)) if freed >= excess)


def _spared(census: Census, position: int, terms: Terms) -> str:
    """Why it stays wherever the cut is made, if it does."""
    stored_at, named_at = census.stored_at[position], census.named_at[position]
    if census.needed_until[position] == FOREVER:
        return _CURRENT
    if stored_at > named_at and stored_at >= terms.recent_from:
        return _RECENT
    if not named_at and (terms.older_than or 0) < stored_at < terms.log_from:
        return _FOREIGN
    return ""
