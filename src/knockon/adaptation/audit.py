"""Replays a stored log, and checks that it leads to the decisions that it holds."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from knockon.adaptation.plans.decide.engine import decide
from knockon.adaptation.plans.decide.situation import gather
from knockon.adaptation.sessions.decide import decide_for
from knockon.schemas.events import Event
from knockon.schemas.plans import Adaptation, Plan
from knockon.store.catalog import Catalog
from knockon.store.log import EventLog
from knockon.store.sqlite import SqliteDriver
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.snapshots import Snapshots

# A plan goes on only once there is nothing to decide, so none may be due before these.
_GOING_ON = ("plan.step_began", "plan.concluded")


@dataclass(frozen=True, slots=True, kw_only=True)
class Audit:
    """How many decisions a log holds, and where making them again gave others."""

    decisions: int
    differences: tuple[str, ...]


def replay(log: EventLog, blobs: Blobs, scratch: Path) -> Audit:
    """Make every decision again. `scratch` is a file to rebuild the indexes in, event by event."""
    with closing(SqliteDriver(scratch)) as driver:
        copy, catalog = EventLog(driver, log.redactor), Catalog(driver)
        snapshots = Snapshots(catalog, blobs)
        decisions, differences = 0, []
        for event in _events(log):
            record = event.data
            if isinstance(record, Adaptation) and event.type == "adaptation.decided":
                decisions += 1
                if record.plan:
                    again = decide(gather(catalog, catalog.plan(record.plan)))
                else:
                    again = decide_for(catalog, snapshots, record.session or "", record.policy)
                if _gist(again) != _gist(record):
                    differences.append(f"{record.id} was {_gist(record)}; now {_gist(again)}.")
            elif isinstance(record, Plan) and event.type in _GOING_ON:
                missed = decide(gather(catalog, catalog.plan(record.id)))
                if missed:
                    differences.append(f"Before event {event.seq}, {_gist(missed)} was due.")
            copy.copy([event])
        return Audit(decisions=decisions, differences=tuple(differences))


def _events(log: EventLog) -> Iterator[Event]:
    cursor, last = 0, log.last_seq
    while cursor < last:
        page = log.after(cursor)
        yield from page
        cursor = page[-1].seq


def _gist(decision: Adaptation | None) -> str:
    """All that it does. The wording is left out, since a later release may improve that."""
    if decision is None:
        return "nothing"
    inserted = decision.inserted and decision.inserted.id
    effects = (decision.step, decision.order, inserted, decision.undo, decision.until)
    return f"{decision.kind} on {decision.trigger} {decision.evidence} {effects} {decision.asks}"
