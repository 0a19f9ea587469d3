"""Decides which blobs go, and words what that costs the user. Nothing here writes to the disk."""

import time
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

from knockon.maintenance.gc.census import FOREVER, Census
from knockon.maintenance.gc.pins import Pin
from knockon.maintenance.gc.priority import Priority
from knockon.runtime.state import State
from knockon.schemas.losses import Loss, LossCause
from knockon.schemas.records import MAIN, number
from knockon.text import in_words
from knockon.workspace.blobs.blobs import MissingBlobError
from knockon.workspace.blobs.quota import on_disk

HIGH_WATER = 0.9
LOW_WATER = 0.75
"""Of the room that is left beside what cannot go, the share that history is cut down to."""

_CURRENT = "the workspace as it is, baselines, lists of changes, plans and missions' documents"
_RECENT = "content that was just stored, and may be about to be logged"
_FOREIGN = "content from before this log was begun or repaired; only an age limit removes it"
_HISTORY = "earlier versions, for undo and replay"
_LAST_COPIES = (
    "the last copies of what actions deleted or overwrote; only `knockon gc --keep-days DAYS` or "
    "disk.keep_days removes them"
)
_MAX_NAMED = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class PruneLimits:
    """The limits for one selection. Sizes are in bytes, and times in seconds since the epoch."""

    expired: int
    """The snapshot up to which the operator has had everything pruned already."""
    pin: Pin | None
    """The oldest. An age limit stops there."""
    unchecked_from: int | None
    """The oldest snapshot that a check or a replay is still to start from."""
    older_than: float | None
    limit: float
    """What the whole state folder may take, less the room that is kept for small files."""
    other: int
    """What it takes beside the blobs."""
    wanted: int
    """By a write that was refused."""
    recent_from: float
    log_from: float


@dataclass(frozen=True, slots=True)
class Retained:
    """How much stays for one reason."""

    why: str
    bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """The blobs that are to go, by their positions in the census."""

    expired: int
    """The last event whose content all goes, for its age."""
    by_quota: Sequence[int]
    """Those that events still need, and that are lost to make room."""
    left_to_git: Sequence[int]
    doomed: Sequence[int]
    """All that go, with lists before their chunks."""
    freed: int
    held: tuple[Retained, ...]
    unfreeable: int
    """What would stay if all went that the quota may take."""


class _Remainder:
    """What stays as blobs are given up. A chunk stays while any list that has it does."""

    def __init__(self, census: Census) -> None:
        self._census = census
        self._users = [1] * len(census)
        for chunks in census.chunks.values():
            for chunk in chunks:
                self._users[chunk] += 1
        self.bytes = sum(map(on_disk, census.sizes))
        self.gone: list[int] = []

    def give_up(self, position: int) -> None:
        self._users[position] -= 1
        if not self._users[position]:
            self.gone.append(position)
            self.bytes -= on_disk(self._census.sizes[position])
            for chunk in self._census.chunks.get(position, ()):
                self.give_up(chunk)


def select(census: Census, terms: PruneLimits) -> Selection:
    expired = census.seq_of(terms.expired)
    pinned = max(expired, census.seq_of(terms.pin.snapshot)) if terms.pin else len(census.times)
    while terms.older_than and expired < pinned and census.times[expired] < terms.older_than:
        expired += 1
    census.require_known(after=expired)
    worths, needed_until = census.worths(), census.needed_until
    unchecked = len(census.times)
    if terms.unchecked_from is not None:
        unchecked = census.seq_of(terms.unchecked_from)
    needless, spare, why_held = [], [], {}
    for position in range(len(census)):
        why = "" if census.is_only_a_chunk(position) else _spared(census, position, terms)
        if why:
            why_held[position] = why
        elif needed_until[position] <= expired:
            needless.append(position)
        elif worths[position] == Priority.LAST_COPY and position not in census.in_git:
            why_held[position] = _LAST_COPIES
        else:
            why_held[position] = _HISTORY
            is_checked = needed_until[position] <= unchecked
            if is_checked or worths[position] < Priority.HISTORY or position in census.in_git:
                spare.append(position)

    def rank(position: int) -> tuple[int, int, int]:
        """Churn, then what git has, then the rest, and last of all what is still to be checked."""
        until, worth = needed_until[position], worths[position]
        if position in census.in_git:
            return 2, worth, until
        if until > unchecked:
            return 4, worth, until
        return (1 if worth == Priority.CHURN else 3), worth, until

    spare.sort(key=rank)
    least, remainder = _Remainder(census), _Remainder(census)
    for position in (*needless, *spare):
        least.give_up(position)
    for position in needless:
        remainder.give_up(position)
    goal = _goal(terms, remainder.bytes, least.bytes)
    taken = []
    for position in spare:
        if remainder.bytes <= goal:
            break
        remainder.give_up(position)
        taken.append(position)
        del why_held[position]
    gone = set(remainder.gone)
    return Selection(
        expired=expired,
        by_quota=[each for each in taken if each in gone and each not in census.in_git],
        left_to_git=[each for each in taken if each in census.in_git],
        doomed=remainder.gone,
        freed=sum(on_disk(census.sizes[each]) for each in gone),
        held=_held(census, terms, why_held, pinned),
        unfreeable=least.bytes,
    )


def _goal(terms: PruneLimits, present: int, unfreeable: int) -> float:
    """What the blobs are to be cut down to."""
    room = terms.limit - terms.other - unfreeable
    # Where even all of the history would not make room for a write, giving it up gains nothing.
    wanted = terms.wanted if terms.wanted <= room else 0
    if present + terms.other + wanted <= HIGH_WATER * terms.limit:
        return present
    return unfreeable + LOW_WATER * max(0, room - wanted)


def _spared(census: Census, position: int, terms: PruneLimits) -> str:
    """Why it stays however much room is needed, if it does."""
    stored_at, named_at = census.stored_at[position], census.named_at[position]
    if census.needed_until[position] == FOREVER:
        return _CURRENT
    if stored_at > named_at and stored_at >= terms.recent_from:
        return _RECENT
    if not named_at and (terms.older_than or 0) < stored_at < terms.log_from:
        return _FOREIGN
    return ""


def _held(
    census: Census, terms: PruneLimits, why_held: dict[int, str], pinned: int
) -> tuple[Retained, ...]:
    """A chunk that several blobs share is put down to the firmest of their reasons."""
    firmest_first = [_CURRENT, _LAST_COPIES, _RECENT, _FOREIGN, _HISTORY]
    held, counted = Counter[str](), set[int]()
    for position in sorted(why_held, key=lambda each: firmest_first.index(why_held[each])):
        why = why_held[position]
        is_history = why in (_LAST_COPIES, _HISTORY)
        if terms.pin and terms.older_than and is_history and census.needed_until[position] > pinned:
            why = f"in use by {terms.pin.by}; to release it, {terms.pin.remedy}"
        parts = {position, *census.chunks.get(position, ())} - counted
        held[why] += sum(on_disk(census.sizes[each]) for each in parts)
        counted |= parts
    return tuple(Retained(why, size) for why, size in held.most_common())


@dataclass(frozen=True, slots=True, kw_only=True)
class Cost:
    """What the user loses by a selection."""

    loss: Loss | None = None
    actions: tuple[str, ...] = ()
    """Those that can no longer be undone."""
    only_copies: tuple[str, ...] = ()
    """In words, the work among it that may exist nowhere else."""


def cost_of(
    state: State, census: Census, terms: PruneLimits, chosen: Selection, keep_days: float | None
) -> Cost:
    """Blocks. `keep_days` is what stood in for the setting, if anything did."""
    expired = census.snapshot_at(chosen.expired)
    has_expired = expired > max(1, terms.expired)
    if not has_expired and not chosen.by_quota:
        return Cost()
    last_needed = max((census.needed_until[each] for each in chosen.by_quota), default=0)
    reach = max(expired, census.snapshot_at(last_needed))
    lost = {census.name(each) for each in chosen.by_quota}
    actions = _newly_lost(state, terms.expired, expired, reach, lost)
    copies = _only_copies(state, actions, terms.expired, expired)
    cause, how = _cause(state, chosen, keep_days)
    now = time.time()
    last = actions[-1] if actions else f"snapshot {reach}"
    day = time.strftime("%Y-%m-%d", time.localtime(now))
    if has_expired:
        text = f"File contents up to {last} were pruned on {day}, {how}."
    else:
        text = (
            f"Some file contents up to {last} were pruned on {day}, {how}. "
            "Files that actions deleted or overwrote are kept, except caches and files that churn."
        )
    loss = Loss(
        cause=cause,
        snapshot=max(reach, state.snapshots.horizon),
        overwritten=max(expired, terms.expired),
        actions=len(actions),
        time=now,
        text=f"{text} That included {', and '.join(copies)}." if copies else text,
    )
    return Cost(loss=loss, actions=actions, only_copies=tuple(copies))


def _newly_lost(
    state: State, after: int, expired: int, reach: int, lost: Container[str]
) -> tuple[str, ...]:
    """The actions with a snapshot that has expired, or that names a lost blob."""
    catalog, found = state.catalog, set[str]()
    for position in range(after + 1, reach + 1):
        snapshot = catalog.snapshot(position)
        if snapshot.track != MAIN or not (snapshot.changes or snapshot.manifest):
            continue
        if position <= expired or any(
            entry and entry.blob in lost
            for change in state.snapshots.changes(snapshot)
            for entry in (change.before, change.after)
        ):
            found.update(snapshot.actions)
    return tuple(sorted((name for name in found if _is_whole(state, name)), key=number))


def _is_whole(state: State, action: str) -> bool:
    try:
        return not state.snapshots.loss_of(state.catalog.snapshots_of(action))
    except MissingBlobError:
        return False


def _only_copies(state: State, actions: tuple[str, ...], after: int, expired: int) -> list[str]:
    catalog = state.catalog
    undos = [name for name in actions if catalog.action(name).undoes]
    undos = [name for name in undos if catalog.action(name).before < expired]
    missions = [
        mission.id
        for mission in catalog.missions()
        if mission.result and mission.state != "applied" and after <= mission.base < expired
    ]
    copies = [f"what undo overwrote in {_latest(undos)}"] if undos else []
    if missions:
        copies.append(f"the unapplied work of {_latest(missions)}, of which the diffs stay")
    return copies


def _cause(state: State, chosen: Selection, keep_days: float | None) -> tuple[LossCause, str]:
    if chosen.by_quota:
        return "quota", f"to stay within disk.quota_gb ({in_words(state.blobs.quota.limit)})"
    if keep_days is None:
        return "retention", f"by disk.keep_days = {state.config.disk.keep_days or 0:g}"
    return "gc", f"by `knockon gc --keep-days {keep_days:g}`"


def _latest(names: list[str]) -> str:
    rest = len(names) - _MAX_NAMED
    return ", ".join(names[-_MAX_NAMED:]) + (f" and {rest:,} earlier ones" if rest > 0 else "")
