"""Keeps the failures that are reported to a history server, in stores that no daemon writes."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from knockon.history.blame.incidents import Incident
from knockon.history.fleet.fleet import Fleet, relink
from knockon.schemas.events import Event, to_json
from knockon.schemas.observations import fingerprint
from knockon.schemas.records import Finding
from knockon.schemas.sources import Source, reports_of
from knockon.store.kv import Transaction, pack

T = TypeVar("T")


def keep(fleet: Fleet, incident: Incident, workspace: str, scope: str) -> tuple[Source, Finding]:
    """The incident's one finding, whichever server hears of it and however often.

    A new one is listed under `workspace`. `scope` is what the reporter narrowed the search to.
    """
    now = time.time()
    sighting = incident.sighting
    key = pack("reported", fingerprint(repr((sighting.rule, sighting.gist, scope))))

    def write(tx: Transaction) -> tuple[Source, Finding]:
        inside = Fleet(_OpenTransaction(tx))
        stored = tx.get(key)
        name, finding_id = json.loads(stored) if stored else (workspace, "")
        owner = reports_of(name)
        catalog = inside.catalog(owner.store)
        known = catalog.finding(finding_id) if finding_id else None
        if known is None:
            kind = "finding.opened"
            finding = replace(incident.finding(owner, now), id=f"f{catalog.count('finding') + 1}")
            tx.set(key, to_json([name, finding.id]))
        elif revised := incident.revising(known, owner):
            kind, finding = "finding.judged", revised
        else:
            return owner, known
        event = Event(seq=inside.cursor(owner.store) + 1, time=now, type=kind, data=finding)
        inside.ingest(owner, [event])
        relink(tx, owner, known, finding)
        return owner, finding

    return fleet.driver.transact(write)


class _OpenTransaction:
    """A driver whose every transaction is the one that is already open."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx

    def transact(self, body: Callable[[Transaction], T]) -> T:
        return body(self._tx)

    read = transact

    def close(self) -> None:
        """The transaction is its owner's to end."""
