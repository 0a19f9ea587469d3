"""Looks up the current state of records through the indexes."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, TypeVar

from knockon.errors import NotFoundError
from knockon.schemas.events import Event, Record, from_json
from knockon.schemas.losses import Loss
from knockon.schemas.missions import Mission
from knockon.schemas.observations import Point, fingerprint
from knockon.schemas.plans import Adaptation, Plan
from knockon.schemas.records import (
    MAIN,
    Action,
    Checkpoint,
    Feedback,
    Finding,
    ObserverState,
    Prompt,
    Review,
    Session,
    Signal,
    Snapshot,
    number,
)
from knockon.store.indexes import CONFIDENCE_BANDS, SCORE_SCALE, Edge
from knockon.store.kv import Driver, Transaction, pack, read_values, span
from knockon.store.log import EventCache, read_count, read_documents, read_event, read_events

R = TypeVar("R", bound=Record)


class Catalog:
    """The read-only queries over one log. Those by id raise `NotFoundError`; others give `None`."""

    def __init__(self, driver: Driver, recent: EventCache | None = None) -> None:
        self._driver = driver
        self._recent = recent

    def snapshot(self, snapshot: int) -> Snapshot:
        found = self._one(Snapshot, "snapshot", snapshot)
        if found is None:
            raise NotFoundError(f"There is no snapshot {snapshot}.")
        return found

    def head(self, track: str) -> Snapshot | None:
        return self._one(Snapshot, "head", track)

    def snapshot_after(self, snapshot: int) -> Snapshot | None:
        """The next snapshot on the main track."""
        later = self._each(Snapshot, "snapshot", after=snapshot)
        return next((each for each in later if each.track == MAIN), None)

    def expiry_of(self, snapshot: int) -> Loss | None:
        """The pruning by age that took all that this snapshot replaced, if any has."""
        later = self._each(Loss, "pruned", after=snapshot - 1)
        return next((loss for loss in later if loss.overwritten >= snapshot), None)

    def last_pruning(self) -> Loss | None:
        return self._one(Loss, "pruned", self.count("pruned"))

    def snapshots_of(self, action: str) -> list[Snapshot]:
        return list(self._each(Snapshot, "action-snapshot", number(action)))

    def session(self, session: str) -> Session:
        return self._by_id(Session, "session", session, "`knockon log --json` names them")

    def sessions_named(self, names: Sequence[str]) -> dict[str, Session]:
        numbers = self._numbers([pack("session", number(name)) for name in names])
        found = (event.data for event in read_events(self._driver, list(filter(None, numbers))))
        return {each.id: each for each in found if isinstance(each, Session)}

    def session_by_key(self, host: str, key: str) -> Session | None:
        return self._one(Session, "session-key", host, key)

    def sessions(self, *, newest_first: bool = False) -> Iterator[Session]:
        return self._each(Session, "session", reverse=newest_first)

    def open_sessions(self) -> list[Session]:
        return list(self._each(Session, "session-open"))

    def children(self, session: str) -> list[Session]:
        return list(self._each(Session, "session-child", number(session)))

    def prompt(self, prompt: str) -> Prompt:
        seq = self.seq_of("prompt", prompt) if re.fullmatch(r"u[0-9]{1,15}", prompt) else 0
        if not seq:
            raise NotFoundError(
                f"There is no prompt {prompt[:200]!r} here; `knockon log` lists them."
            )
        event = self._driver.read(lambda tx: read_event(tx, seq))
        record = event.data
        name = f"u{number(prompt)}"
        if isinstance(record, Action):  # Its own event was lost from a damaged log.
            return Prompt(id=name, session=record.session or "", text="", started=record.started)
        assert isinstance(record, Session)
        return Prompt(id=name, session=record.id, text=record.intent, started=event.time)

    def prompts(self, *, after: int = 0) -> Iterator[Prompt]:
        names = (f"u{each}" for each in range(after + 1, self.count("prompt") + 1))
        return (self.prompt(name) for name in names if self.seq_of("prompt", name))

    def actions_of_prompt(self, prompt: str) -> Iterator[Action]:
        return self._each(Action, "prompt-action", number(prompt))

    def action_ids_of_prompt(self, prompt: str) -> list[str]:
        rows = self._rows("prompt-action", number(prompt), limit=100_000)
        return [f"a{int.from_bytes(key[-8:])}" for key, _ in rows]

    def action(self, action: str) -> Action:
        return self._by_id(Action, "action", action, "`knockon log` lists them")

    def action_by_call(self, session: str, call: str) -> Action | None:
        return self._one(Action, "action-call", number(session), call)

    def actions(
        self, *, session: str | None = None, after: int = 0, newest_first: bool = False
    ) -> Iterator[Action]:
        prefix = ("session-action", number(session)) if session else ("action",)
        return self._each(Action, *prefix, after=after, reverse=newest_first)

    def last_action(self, session: str) -> Action | None:
        keys = span("session-action", number(session))
        read = partial(self._record, Action)
        return next(read_values(self._driver, *keys, read, page=1, reverse=True), None)

    def open_actions(self) -> list[Action]:
        return list(self._each(Action, "action-open"))

    def last_writer(self, track: str, path: str) -> Action | None:
        return self._one(Action, "last-writer", track, path)

    def finding(self, finding: str) -> Finding:
        return self._by_id(Finding, "finding", finding, "`knockon findings --all` lists them")

    def finding_by_subject(self, subject: str) -> Finding | None:
        return self._one(Finding, "finding-subject", fingerprint(subject))

    def findings(self, *, after: int = 0, newest_first: bool = False) -> Iterator[Finding]:
        return self._each(Finding, "finding", after=after, reverse=newest_first)

    def live_findings(self) -> list[Finding]:
        """The findings that are open or accepted."""
        return list(self._each(Finding, "finding-live"))

    def observer_state(self, track: str, observer: str) -> ObserverState | None:
        return self._one(ObserverState, "standing", track, observer)

    def observer_states(self, track: str) -> list[ObserverState]:
        read = partial(self._record, ObserverState)
        return list(read_values(self._driver, *span("standing", track), read))

    def told(self, session: str, finding: str) -> Feedback | None:
        return self._one(Feedback, "told", number(session), number(finding))

    def told_signal(self, session: str, signal: str) -> bool:
        return self._one(Feedback, "told-signal", number(session), number(signal)) is not None

    def series(self, track: str, observer: str, measure: str, *, limit: int) -> list[Point]:
        """The measure's latest values from complete runs, oldest first."""
        rows = self._rows("measure", track, observer, measure[:200], limit=limit, reverse=True)
        values = (json.loads(value) for _, value in reversed(rows))
        return [Point(snapshot=at, time=time, value=value) for at, time, value in values]

    def last_arrival(self, track: str) -> int:
        """The latest snapshot that moved the baseline, or 0."""
        found = self._one(Snapshot, "arrival", track)
        return found.id if found else 0

    def edges(self, node: str, *, limit: int) -> list[Edge]:
        rows = self._rows("edge", node, limit=limit)
        return [Edge(*from_json(value.partition(b"\n")[0])) for _, value in rows]

    def labels(self, nodes: Sequence[str]) -> list[str]:
        """The tool of each action, and the subject of each finding."""
        keys = [pack("action" if node[0] == "a" else "finding", number(node)) for node in nodes]
        numbers = self._numbers(keys)
        stored = iter(read_documents(self._driver, list(filter(None, numbers))))
        return [_label(next(stored)["data"]) if seq else "" for seq in numbers]

    def record_of(self, path: str, victim: str) -> tuple[int, int, int]:
        """How often `path` was edited, was a confirmed cause, and was proved to break `victim`."""
        keys = (("edits", path), ("guilty", path), ("broke", path, victim))
        edits, caused, broke = self._numbers([pack("tally", *key) for key in keys])
        return edits, caused, broke

    def scores(self) -> list[list[float]]:
        """For each band of confidence: guesses, right ones, summed confidence and squared error."""
        cells = product(range(CONFIDENCE_BANDS), range(4))
        scaled = self._numbers([pack("tally", "scores", *cell) for cell in cells])
        scores = [each / SCORE_SCALE for each in scaled]
        return [scores[start : start + 4] for start in range(0, len(scores), 4)]

    def open_signals(self) -> list[Signal]:
        return list(self._each(Signal, "signal-open"))

    def checkpoint(self, checkpoint: str) -> Checkpoint:
        hint = "`knockon checkpoints --all` lists them"
        return self._by_id(Checkpoint, "checkpoint", checkpoint, hint)

    def checkpoints(self, *, after: int = 0, newest_first: bool = False) -> Iterator[Checkpoint]:
        return self._each(Checkpoint, "checkpoint", after=after, reverse=newest_first)

    def live_checkpoints(self) -> list[Checkpoint]:
        return list(self._each(Checkpoint, "checkpoint-live"))

    def plan(self, plan: str) -> Plan:
        return self._by_id(Plan, "plan", plan, "`knockon plan show` shows the latest")

    def plans(self, *, after: int = 0, newest_first: bool = False) -> Iterator[Plan]:
        return self._each(Plan, "plan", after=after, reverse=newest_first)

    def last_plan(self) -> Plan | None:
        """The latest plan, which is the only one that can be live."""
        return self._one(Plan, "plan", self.count("plan"))

    def adaptations(
        self, owner: str = "", *, after: int = 0, newest_first: bool = False
    ) -> Iterator[Adaptation]:
        """Those of one plan or session, or all of them. Their ids are `d1`, `d2` and so on."""
        prefix = ("adaptation-of", owner) if owner else ("adaptation",)
        return self._each(Adaptation, *prefix, after=after, reverse=newest_first)

    def mission(self, mission: str) -> Mission:
        return self._by_id(Mission, "mission", mission, "`knockon missions` lists them")

    def missions(self, *, after: int = 0, newest_first: bool = False) -> Iterator[Mission]:
        return self._each(Mission, "mission", after=after, reverse=newest_first)

    def mission_events(self, mission: str, *, limit: int) -> list[Event]:
        rows = self._rows("mission-event", number(mission), limit=limit)
        return read_events(self._driver, [int.from_bytes(seq) for _, seq in rows])

    def reviews(self, *, after: int = 0) -> Iterator[Review]:
        return self._each(Review, "review", after=after)

    def review_of(self, action: str) -> Review | None:
        return self._one(Review, "action-review", number(action))

    def due_for_review(self) -> Iterator[Action]:
        return self._each(Action, "review-due")

    def is_confirmed_cause(self, action: str) -> bool:
        """Whether it was ever the confirmed cause of a finding."""
        return self._driver.read(lambda tx: tx.get(pack("convicted", number(action)))) is not None

    def seq_of(self, table: str, short_id: str) -> int:
        """The event that last changed a record, or 0."""
        return self._numbers([pack(table, number(short_id))])[0]

    def count(self, table: str) -> int:
        """How many records of one kind there are."""
        return self._driver.read(lambda tx: read_count(tx, table))

    def _rows(
        self, *prefix: str | int, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        return self._driver.read(lambda tx: tx.range(*span(*prefix), limit=limit, reverse=reverse))

    def _numbers(self, keys: Sequence[bytes]) -> list[int]:
        found = self._driver.read(lambda tx: tx.get_many(keys))
        return [int.from_bytes(seq or b"") for seq in found]

    def _by_id(self, shape: type[R], table: str, short_id: str, hint: str) -> R:
        well_formed = re.fullmatch(rf"{table[0]}[0-9]{{1,15}}", short_id)
        found = self._one(shape, table, number(short_id)) if well_formed else None
        if found is None:
            raise NotFoundError(f"There is no {table} {short_id[:200]!r} here; {hint}.")
        return found

    def _one(self, shape: type[R], *key: str | int) -> R | None:
        def read(tx: Transaction) -> R | None:
            seq = tx.get(pack(*key))
            return self._record(shape, tx, seq) if seq else None

        return self._driver.read(read)

    def _each(
        self, shape: type[R], *prefix: str | int, after: int = 0, reverse: bool = False
    ) -> Iterator[R]:
        begin, end = pack(*prefix, after + 1), span(*prefix)[1]
        return read_values(self._driver, begin, end, partial(self._record, shape), reverse=reverse)

    def _record(self, shape: type[R], tx: Transaction, seq: bytes) -> R:
        event = self._recent.get(int.from_bytes(seq)) if self._recent else None
        if event is None:
            event = read_event(tx, int.from_bytes(seq))
            if self._recent and shape is Session:  # A walk through the others would flush it.
                self._recent.keep(event)
        assert isinstance(event.data, shape)
        return event.data


def _label(stored: dict[str, Any]) -> str:
    return str(stored["tool"] if "tool" in stored else stored["sighting"]["subject"])
