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


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """Sizes are in bytes, and times in seconds since the epoch."""

    pruned: int
    """The snapshot up to which history is pruned already."""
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
    lapsing, unfreeable = array("q", [0]) * (ceiling + 1), 0
    for size, until, why in zip(census.sizes, census.needed_until, spared, strict=True):
        if why or until > ceiling:
            unfreeable += on_disk(size)
        else:
            lapsing[until] += on_disk(size)
    aged = floor
    while terms.older_than and aged < ceiling and census.times[aged] < terms.older_than:
        aged += 1
    cut = aged
    # Where even all of the history would not make room, giving it up gains nothing.
    if terms.room is not None and terms.room >= unfreeable:
        excess = sum(lapsing) - LOW_WATER * (terms.room - unfreeable)
        enough = (seq for seq, freed in enumerate(accumulate(lapsing)) if freed >= excess)
        cut = max(aged, next(enough))
    census.require_known(after=cut)
    doomed, freed, held = array("q"), 0, Counter[str]()
    pinned = f"in use by {terms.pin.by}; to release it, {terms.pin.remedy}" if terms.pin else ""
    for position, (until, why) in enumerate(zip(census.needed_until, spared, strict=True)):
        size = on_disk(census.sizes[position])
        if why or until > cut:
            held[why or (pinned if until > ceiling else _HISTORY)] += size
        else:
            doomed.append(position)
            freed += size
    return Selection(
        cut=cut,
        by_quota=census.snapshot_at(cut) > census.snapshot_at(aged),
        doomed=doomed,
        freed=freed,
        held=tuple(Held(why, size) for why, size in held.most_common()),
        unfreeable=unfreeable,
    )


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
