"""What a command that fails as a whole printed on trees that its observer never looked at.

A probe tells only whether some of a failure was there, so it would excuse all the rest with that.
"""

from knockon.observers.symptoms import brought, failure_in
from knockon.runtime.checking.runner import ObserverRunner
from knockon.schemas.observations import Observation, Sighting
from knockon.schemas.records import ObserverState
from knockon.threads import in_thread
from knockon.workspace.snapshots import Snapshots


async def unseen_failures(
    observation: Observation,
    snapshot: int,
    stored: ObserverState,
    runner: ObserverRunner,
    snapshots: Snapshots,
) -> list[Sighting]:
    """For the baseline: the origin's failure, and what each arrival since added to a failure."""
    if failure_in(observation) is None:
        return []
    since = stored.complete_at or stored.origin
    window = await in_thread(lambda: snapshots.between(since, snapshot))
    # Old files with today's packages would show failures that they never had.
    if since < snapshots.horizon or any(each.packages for each in window if not each.arrival):
        return []

    async def failure_at(earlier: int) -> Sighting | None:
        if earlier == snapshot:
            return failure_in(observation)
        return failure_in(await runner.recall(earlier, snapshot, frozenset()))

    found = [await failure_at(since)] if stored.complete_at is None and since < snapshot else []
    for arrival in window:
        before = await failure_at(arrival.parent or since) if arrival.arrival else None
        if before and (after := await failure_at(arrival.id)):
            found.append(brought(before, after))
    return [failure for failure in found if failure]
