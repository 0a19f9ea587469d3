"""A running tally that tells when `decide_for` is worth calling. It never decides anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from knockon.adaptation.sessions import loops
from knockon.runtime.recording.call_identity import is_futile, is_idle
from knockon.schemas.plans import Policy
from knockon.schemas.records import Action
from knockon.schemas.tree import Change

_MAX_KEPT = 1000
V = TypeVar("V")


@dataclass(slots=True)
class _Run:
    state: tuple[object, ...]
    first: float
    count: int = 0


class RepeatTally:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._runs: dict[str, _Run] = {}
        self._edits: dict[str, Change] = {}

    def note(self, action: Action, edits: Sequence[Change]) -> bool:
        """Whether this call, which has ended, may be part of a loop."""
        reverses = False
        for change in filter(loops.is_flip, edits):
            reverses |= self._edits.get(change.path) == change.inverted()
            _keep(self._edits, change.path, change)
        if not (action.identity and is_idle(action)):
            return reverses
        state, now = (action.after, loops.answered(action)), action.started
        run = self._runs.get(action.identity)
        if run is None or run.state != state:
            run = _Run(state, now)
        _keep(self._runs, action.identity, run)
        run.count += 1
        if run.count < self._policy.loop_warn:
            return False
        if is_futile(action):
            return True
        if now - run.first < self._policy.poll_s:
            return False
        run.first = now
        return True


def _keep(latest: dict[str, V], key: str, value: V) -> None:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > _MAX_KEPT:
        del latest[next(iter(latest))]
