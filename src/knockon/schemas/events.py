"""Events, and their JSON form. Each carries the whole new state of one record."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeAlias, TypeVar

import pydantic_core
from pydantic import TypeAdapter

from knockon.schemas.authorship import Authorship
from knockon.schemas.losses import Loss
from knockon.schemas.missions import Mission
from knockon.schemas.plans import Adaptation, Plan
from knockon.schemas.records import (
    Action,
    Checkpoint,
    Feedback,
    Finding,
    ObserverState,
    Review,
    Session,
    Signal,
    Snapshot,
)

Record: TypeAlias = (
    Snapshot
    | Session
    | Action
    | Finding
    | ObserverState
    | Feedback
    | Signal
    | Checkpoint
    | Review
    | Plan
    | Adaptation
    | Mission
    | Authorship
    | Loss
)
EventType: TypeAlias = Literal[
    "action.amended", "action.began", "action.denied", "action.detached", "action.ended",
    "action.unprotected",
    "adaptation.applied", "adaptation.decided", "adaptation.dropped", "adaptation.judged",
    "adaptation.refused",
    "authorship.noted",
    "checkpoint.answered", "checkpoint.closed", "checkpoint.lapsed", "checkpoint.opened",
    "checkpoint.prompted", "checkpoint.relayed",
    "feedback.sent",
    "finding.accepted", "finding.closed", "finding.doubted", "finding.judged", "finding.moved",
    "finding.narrowed", "finding.opened", "finding.reopened", "finding.silenced", "finding.tried",
    "mission.answered", "mission.began", "mission.blocked", "mission.continued", "mission.doubted",
    "mission.edited", "mission.ended", "mission.escalated", "mission.executed",
    "mission.interrupted", "mission.paused", "mission.planned", "mission.refuted",
    "mission.researched", "mission.resumed", "mission.returned", "mission.routed",
    "mission.submitted", "mission.verified",
    "observer.added", "observer.finished",
    "plan.adapted", "plan.began", "plan.checked", "plan.concluded", "plan.interrupted",
    "plan.resumed", "plan.spent", "plan.step_advanced", "plan.step_began", "plan.step_ended",
    "plan.step_met", "plan.step_ran", "plan.step_reclaimed", "plan.step_stumbled", "plan.stopped",
    "plan.undone", "plan.verified",
    "prediction.reviewed",
    "protection.limited", "protection.pruned", "protection.resumed",
    "session.amended", "session.began", "session.ended", "session.prompted", "session.resumed",
    "session.sent_back", "session.stopped", "session.stopping",
    "signal.changed", "signal.cleared", "signal.raised",
    "snapshot.taken",
]  # fmt: skip
"""A key of `RECORD_TYPES`, a dot, and what happened."""
Fact: TypeAlias = tuple[EventType, Record]
"""An event's type and record, before the log numbers it."""

T = TypeVar("T")

RECORD_TYPES: dict[str, type[Record]] = {
    "snapshot": Snapshot,
    "session": Session,
    "action": Action,
    "finding": Finding,
    "observer": ObserverState,
    "feedback": Feedback,
    "signal": Signal,
    "checkpoint": Checkpoint,
    "prediction": Review,
    "plan": Plan,
    "adaptation": Adaptation,
    "mission": Mission,
    "authorship": Authorship,
    "protection": Loss,
}
ADAPTATION_EVENTS: dict[str, EventType] = {
    "decided": "adaptation.decided",
    "applied": "adaptation.applied",
    "refused": "adaptation.refused",
    "dropped": "adaptation.dropped",
}
"""By the state that an adaptation has reached."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """One numbered entry of the log."""

    seq: int
    time: float
    type: str
    """An `EventType`, unless a later release wrote it."""
    data: Record


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def plain(value: Any, shape: Any = None, *, defaults: bool = True) -> Any:
    """A record as dicts and tuples."""
    return _adapter(shape or type(value)).dump_python(value, exclude_defaults=not defaults)


def to_json(value: object) -> bytes:
    # The standard library escapes the lone surrogates of odd file names; pydantic refuses them.
    return json.dumps(value, separators=(",", ":")).encode()


def from_json(content: bytes) -> Any:
    try:
        return pydantic_core.from_json(content)
    except ValueError:  # It is the quicker by far, but refuses lone surrogates.
        return json.loads(content)


def revive(shape: type[T], value: object) -> T:
    record: T = _adapter(shape).validate_python(value)
    return record


def encode_all(shape: type[T], value: T) -> bytes:
    return to_json(plain(value, shape, defaults=False))


def decode_all(shape: type[T], content: bytes) -> T:
    return revive(shape, from_json(content))


def plain_event(event: Event) -> dict[str, Any]:
    return {"seq": event.seq, "time": event.time, "type": event.type, "data": plain(event.data)}


def event_from(document: dict[str, Any]) -> Event:
    shape = RECORD_TYPES[document["type"].partition(".")[0]]
    data = revive(shape, document["data"])
    return Event(seq=document["seq"], time=document["time"], type=document["type"], data=data)
