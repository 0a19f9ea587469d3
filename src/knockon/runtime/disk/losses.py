"""What a selection of blobs costs the user, and the words that announce it."""

import time
from dataclasses import dataclass

from knockon.runtime.disk.census import Census
from knockon.runtime.disk.selection import Selection, Terms
from knockon.runtime.state import State
from knockon.schemas.disk import Loss, LossCause
from knockon.schemas.records import MAIN, number
from knockon.sizes import in_words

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
    horizon, upto = census.snapshot_at(chosen.cut), census.snapshot_at(chosen.undos_cut)
    undos = [name for at, name in census.undos.items() if terms.overwritten < at <= upto]
    if horizon <= max(1, terms.pruned) and not undos:
        return Cost()
    others = _begun(state, terms.pruned, horizon) - set(census.undos.values())
    actions = tuple(sorted({*others, *undos}, key=number))
    missions = [
        mission.id
        for mission in state.catalog.missions()
        if mission.result and mission.state != "applied" and terms.pruned <= mission.base < horizon
    ]
    copies = [f"what undo overwrote in {_named(undos)}"] if undos else []
    if missions:
        copies.append(f"the unapplied work of {_named(missions)}, of which the diffs stay")
    cause, how = _cause(state, chosen.by_quota, keep_days)
    now, reach = time.time(), actions[-1] if others else f"snapshot {horizon}"
    day = time.strftime("%Y-%m-%d", time.localtime(now))
    text = f"File contents up to {reach} were pruned on {day}, {how}."
    loss = Loss(
        cause=cause,
        snapshot=horizon,
        overwritten=min([horizon, *(at - 1 for at in census.undos if at > upto)]),
        actions=len(actions),
        time=now,
        text=f"{text} That included {', and '.join(copies)}." if copies else text,
    )
    return Cost(loss=loss, actions=actions, only_copies=tuple(copies))


def _begun(state: State, after: int, upto: int) -> set[str]:
    """The actions whose first change lies between these snapshots."""
    catalog, found = state.catalog, set[str]()
    for position in range(after + 1, upto + 1):
        snapshot = catalog.snapshot(position)
        if snapshot.track == MAIN and (snapshot.changes or snapshot.manifest):
            found.update(snapshot.actions)
    return {name for name in found if not after or catalog.snapshots_of(name)[0].id > after}


def _cause(state: State, by_quota: bool, keep_days: float | None) -> tuple[LossCause, str]:
    if by_quota:
        return "quota", f"to stay within disk.quota_gb ({in_words(state.blobs.quota.limit)})"
    if keep_days is None:
        return "retention", f"by disk.keep_days = {state.config.disk.keep_days:g}"
    return "gc", f"by `knockon gc --keep-days {keep_days:g}`"


def _named(names: list[str]) -> str:
    rest = len(names) - _MAX_NAMED
    return ", ".join(names[-_MAX_NAMED:]) + (f" and {rest:,} earlier ones" if rest > 0 else "")
