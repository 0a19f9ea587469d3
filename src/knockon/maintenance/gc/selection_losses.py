"""What a selection of blobs costs the user, and the words that announce it."""

import time
from collections.abc import Container
from dataclasses import dataclass

from knockon.maintenance.gc.census import Census
from knockon.maintenance.gc.selection import Selection, Terms
from knockon.runtime.state import State
from knockon.schemas.losses import Loss, LossCause
from knockon.schemas.records import MAIN, number
from knockon.text import in_words
from knockon.workspace.blobs.blobs import MissingBlobError

_MAX_NAMED = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Cost:
    loss: Loss | None = None
    actions: tuple[str, ...] = ()
    """Those that can no longer be undone."""
    only_copies: tuple[str, ...] = ()
    """In words, the work among it that may exist nowhere else."""


def cost_of(
    state: State, census: Census, terms: Terms, chosen: Selection, keep_days: float | None
) -> Cost:
    """It blocks. `keep_days` is what stood in for the setting, if anything did."""
    expired = census.snapshot_at(chosen.expired)
    has_expired = expired > max(1, terms.expired)
    if not has_expired and not chosen.by_quota:
        return Cost()
    last_needed = max((census.needed_until[each] for each in chosen.by_quota), default=0)
    reach = max(expired, census.snapshot_at(last_needed))
    lost = {census.name(each) for each in chosen.by_quota}
    actions = _newly_lost(state, terms.expired, expired, reach, lost)
    copies = _only_copies(state, actions, terms.expired, expired)
    cause, how = _cause(state, bool(chosen.by_quota), keep_days)
    now, last = time.time(), actions[-1] if actions else f"snapshot {reach}"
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
        snapshot=max(reach, state.history.horizon),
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
            for change in state.history.changes(snapshot)
            for entry in (change.before, change.after)
        ):
            found.update(snapshot.actions)
    return tuple(sorted((name for name in found if _is_whole(state, name)), key=number))


def _is_whole(state: State, action: str) -> bool:
    try:
        return not state.history.loss_of(state.catalog.snapshots_of(action))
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
    copies = [f"what undo overwrote in {_named(undos)}"] if undos else []
    if missions:
        copies.append(f"the unapplied work of {_named(missions)}, of which the diffs stay")
    return copies


def _cause(state: State, by_quota: bool, keep_days: float | None) -> tuple[LossCause, str]:
    if by_quota:
        return "quota", f"to stay within disk.quota_gb ({in_words(state.blobs.quota.limit)})"
    if keep_days is None:
        return "retention", f"by disk.keep_days = {state.config.disk.keep_days or 0:g}"
    return "gc", f"by `knockon gc --keep-days {keep_days:g}`"


def _named(names: list[str]) -> str:
    rest = len(names) - _MAX_NAMED
    return ", ".join(names[-_MAX_NAMED:]) + (f" and {rest:,} earlier ones" if rest > 0 else "")
