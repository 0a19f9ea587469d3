"""Finds calls that are repeated in vain, and files that are edited back and forth. Pure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from knockon.adaptation.decisions import warn
from knockon.prediction.model import keep_recent
from knockon.runtime.recording.call_identity import brief, is_futile, is_idle
from knockon.schemas.plans import Adaptation, Policy, Subject
from knockon.schemas.records import Action, number
from knockon.schemas.tree import Change

LONGEST_GAP_S = 1800
"""A call that comes back after longer than this is a fresh try."""
_LEAST_FLIPS = 3
_LATEST = 20
_MAX_CITED = 50
_MAX_KEPT = 1000


def answered(action: Action) -> tuple[object, ...]:
    return (action.result, action.exit_code, action.answer, is_futile(action))


def is_flip(change: Change) -> bool:
    """A file that comes and goes, as a scratch file or a lock does, is not being edited."""
    old, new = change.before, change.after
    return bool(old and new and old.blob and new.blob and old.blob != new.blob)


def decide_repeat(
    calls: Sequence[Action], head: int, earlier: Sequence[Adaptation], policy: Policy
) -> Adaptation | None:
    """`calls` are oldest first. Only those made on the snapshot `head` count."""
    runs: dict[str, list[Action]] = {}
    for call in calls:
        if call.identity and is_idle(call) and call.after == head:
            run = runs.setdefault(call.identity, [])
            if run and (
                answered(run[-1]) != answered(call)
                or call.started - run[-1].started > LONGEST_GAP_S + (run[-1].duration_s or 0)
            ):
                run.clear()
            run.append(call)
    for run in (runs[call.identity] for call in calls[-_LATEST:] if call.identity in runs):
        last = run[-1]
        waited_s = last.started - run[0].started
        if len(run) < policy.loop_warn:
            continue
        what = f"The same call ({brief(last)})"
        if is_futile(last):
            outcome = "failed in the same way" if last.result == "failed" else "changed nothing"
            reason = f"{what} has {outcome} {len(run)} times, in an unchanged workspace."
            decision = _respond(Subject.key("call", last.identity), reason, run, earlier, policy)
        elif waited_s >= policy.poll_s:
            span = f"{waited_s / 60:.0f} minutes" if waited_s >= 120 else f"{waited_s:.0f} s"
            reason = f"{what} has been made {len(run)} times in {span}, with no sign of a change."
            subject = Subject.key("wait", last.identity, head)
            is_known = any(each.subject == subject for each in earlier)
            decision = None if is_known else _respond(subject, reason, run, (), policy)
        else:
            continue
        if decision:
            return decision
    return None


def decide_cycle(
    writes: Sequence[tuple[Action, Sequence[Change]]],
    head: int,
    earlier: Sequence[Adaptation],
    policy: Policy,
) -> Adaptation | None:
    """`writes` are the session's own, oldest first, each with its changes."""
    for path, run in _cycles(writes).items():
        if len(run) >= max(policy.loop_warn, _LEAST_FLIPS) and run[-1].after == head:
            reason = f"{path} has gone back and forth between the same two versions "
            reason += f"in {len(run)} edits."
            if decision := _respond(Subject.key("cycle", path), reason, run, earlier, policy):
                return decision
    return None


def _cycles(writes: Sequence[tuple[Action, Sequence[Change]]]) -> dict[str, list[Action]]:
    """For each file, its latest edits of which each exactly reverses the one before."""
    runs: dict[str, list[Action]] = {}
    latest: dict[str, Change] = {}
    for action, changes in writes:
        for change in filter(is_flip, changes):
            if latest.get(change.path) != change.inverted():
                runs[change.path] = []
            runs[change.path].append(action)
            latest[change.path] = change
    return runs


def _respond(
    subject: str, reason: str, run: Sequence[Action], earlier: Sequence[Adaptation], policy: Policy
) -> Adaptation | None:
    """A warning first. A pause takes another repeat, and a call that can be known again."""
    names = tuple(action.id for action in run)
    given = {
        each.kind: each
        for each in earlier
        if each.topic == Subject.parse(subject).topic and set(each.evidence) & set(names)
    }
    warning = warn("loop", subject, reason, names[-_MAX_CITED:])
    if "warn" not in given:
        return warning
    is_unheeded = number(names[-1]) > number(given["warn"].evidence[-1])
    if "pause" in given or len(run) < policy.loop_pause or not (is_unheeded and run[-1].identity):
        return None
    until = ("a person approves", "another call changes the workspace")
    return replace(warning, kind="pause", until=until)


class _Run(NamedTuple):
    """The repeats of one call that gave the same answer in the same workspace."""

    state: tuple[object, ...]
    first: float
    calls: int


class RepeatTally:
    """A running count that tells when `decide_for` is worth calling. It decides nothing."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._runs: dict[str, _Run] = {}
        self._edits: dict[str, Change] = {}

    def note(self, action: Action, edits: Sequence[Change]) -> bool:
        """Whether this call, which has ended, may be part of a loop."""
        reverses = False
        for change in filter(is_flip, edits):
            reverses |= self._edits.get(change.path) == change.inverted()
            keep_recent(self._edits, change.path, change, _MAX_KEPT)
        if not (action.identity and is_idle(action)):
            return reverses
        state = (action.after, answered(action))
        run = self._runs.get(action.identity)
        if run is None or run.state != state:
            run = _Run(state, first=action.started, calls=0)
        is_repeated = run.calls + 1 >= self._policy.loop_warn
        is_overdue = is_repeated and action.started - run.first >= self._policy.poll_s
        first = action.started if is_overdue else run.first
        keep_recent(self._runs, action.identity, _Run(state, first, run.calls + 1), _MAX_KEPT)
        return is_overdue or (is_repeated and is_futile(action))
