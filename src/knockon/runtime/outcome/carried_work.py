"""The work that an outcome covers although no call of the session is known to have done it.

A run takes on what earlier runs left unverified, or a retry loop would go green. Any session takes
on the changes that may be calls of its own which Knockon did not hear of. The functions here read
the log, so call them in a thread.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from knockon.runtime.state import State
from knockon.schemas.records import EXTERNAL, Action, Session, Snapshot, number
from knockon.store.catalog import Catalog

_MAX_SESSIONS_BACK = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class EarlierRuns:
    """The runs that have ended, as they bear on the work after some snapshot."""

    ended: Sequence[Session] = ()
    """The recent ones, and all that worked after that snapshot, newest first."""
    unsettled: str = ""
    """The id of the last, if it left that work unverified."""
    calls: Sequence[Action] = ()
    """Every call since the first of those that left it unverified.

    A test command that failed in one of them counts, or a retry would go green by not running it.
    """

    def cover(self, snapshot: int) -> bool:
        return any(run.baseline < snapshot <= (run.final or 0) for run in self.ended)


@dataclass(frozen=True, slots=True)
class CarriedWork:
    """What one session takes on."""

    session: Session
    runs: EarlierRuns
    unheard: Collection[str]
    """The external actions that may be its calls."""

    def has_snapshot(self, snapshot: Snapshot, catalog: Catalog) -> bool:
        if any(name in self.unheard for name in snapshot.actions):
            return True
        if self.session.host != "run":
            return False
        is_claimed = any(catalog.action(name).session for name in snapshot.actions)
        if snapshot.id > self.session.baseline:
            return not is_claimed
        return is_claimed or self.runs.cover(snapshot.id)

    def has_action(self, action: Action) -> bool:
        """While two runs are under way, a change outside any call is neither's, so both have it.

        So do later ones, as they have what the agent of a killed run went on to change.
        """
        if self.session.host != "run":
            return action.id in self.unheard
        is_earlier = number(action.id) < self.session.first_action
        if action.session:
            return is_earlier
        return not is_earlier or self.runs.cover(action.after or action.before)


def carried_work(catalog: Catalog, session: Session, family: Collection[str]) -> CarriedWork:
    runs = EarlierRuns()
    if session.host == "run":
        runs = earlier_runs(catalog, session.since or session.baseline)
    return CarriedWork(session, runs, _unheard_calls(catalog, session, family))


def earlier_runs(catalog: Catalog, since: int) -> EarlierRuns:
    def is_unsettled(run: Session) -> bool:
        return _has_failed(run) and not run.accepted and run.since == since

    ended = []
    for count, each in enumerate(catalog.sessions(newest_first=True)):
        if count >= _MAX_SESSIONS_BACK and each.baseline < since:
            break
        if each.host == "run" and each.ended is not None:
            ended.append(each)
    unsettled = list(takewhile(is_unsettled, ended))
    if not unsettled:
        return EarlierRuns(ended=ended)
    calls = list(catalog.actions(after=unsettled[-1].first_action - 1))
    return EarlierRuns(ended=ended, unsettled=unsettled[0].id, calls=calls)


def settled_at(state: State, head: int, commit: str, *, with_review: bool = False) -> int:
    """The snapshot after which work is still to be verified. `commit` is git's HEAD at `head`.

    Work is settled once a run has verified it or an operator has accepted it. A commit settles
    only what no run has left unverified, since a retry loop may commit after every try.
    `with_review`, the last run does not settle what it left for review; a commit does.
    """
    recent = list(islice(state.catalog.sessions(newest_first=True), _MAX_SESSIONS_BACK))
    floor = max((each.final or 1 for each in recent if each.accepted), default=1)
    run = next((each for each in recent if each.host == "run" and each.ended is not None), None)
    if run and _has_failed(run) and run.final:
        return max(floor, run.since or run.baseline)
    if run and with_review and run.outcome == "review":
        floor = max(floor, run.since or run.baseline)
    elif run:
        floor = max(floor, run.final or run.baseline)
    taken = state.snapshots.back_to(floor, head)
    return next((each.id for each in taken if each.git.get("commit") != commit), floor)


def _has_failed(run: Session) -> bool:
    if run.outcome == "review":
        return run.fail_on_review
    return run.outcome != "verified"


def _unheard_calls(catalog: Catalog, session: Session, family: Collection[str]) -> set[str]:
    """The changes of an outage, and all that precede a call that was reported only after it ran."""
    unheard: set[str] = set()
    since_last_call: list[str] = []
    for action in catalog.actions(after=session.first_action - 1):
        if action.tool == EXTERNAL and action.in_outage:
            unheard.add(action.id)
        elif action.tool == EXTERNAL:
            since_last_call.append(action.id)
        elif action.session in family:
            if action.unprotected:
                unheard.update(since_last_call)
            since_last_call = []
    return unheard
