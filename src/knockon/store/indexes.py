"""The indexes and graph edges that are derived from each event, in its own transaction.

A row's value is the number of the event that holds the record's current state. Edges, tallies and
measures hold their own values.
"""

from dataclasses import dataclass
from itertools import pairwise

from knockon.schemas.authorship import Authorship, name_key
from knockon.schemas.events import Event, to_json
from knockon.schemas.losses import Loss
from knockon.schemas.missions import Mission
from knockon.schemas.observations import fingerprint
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
    number,
)
from knockon.store.kv import Transaction, pack, span

CONFIDENCE_BANDS = 5
SCORE_SCALE = 1_000_000
_MAX_MEASURES = 50


@dataclass(frozen=True, slots=True)
class Edge:
    """A link in the causal graph. Nodes are action ids, finding ids, and paths after `file:`."""

    source: str
    kind: str
    target: str


def index(tx: Transaction, event: Event) -> None:
    seq = event.seq.to_bytes(8)

    def row(*key: str | int, present: object = True) -> None:
        if present:
            tx.set(pack(*key), seq)
        else:
            tx.clear(pack(*key))

    def note_prompt(prompt: str | None) -> None:
        """The first event that names a prompt is its own, unless a damaged log has lost that."""
        if prompt and tx.get(pack("prompt", number(prompt))) is None:
            row("prompt", number(prompt))

    match record := event.data:
        case Snapshot():
            row("snapshot", record.id)
            row("head", record.track)
            if record.arrival:
                row("arrival", record.track)
            for action in record.actions:
                row("action-snapshot", number(action), record.id)
        case Session():
            row("session", number(record.id))
            row("session-key", record.host, record.key)
            row("session-open", number(record.id), present=record.ended is None)
            note_prompt(record.prompt)
            if record.parent:
                row("session-child", number(record.parent), number(record.id))
        case Action():
            position = number(record.id)
            row("action", position)
            row("action-open", position, present=record.result == "running")
            if record.session:
                row("session-action", number(record.session), position)
                if record.call:
                    row("action-call", number(record.session), record.call)
            note_prompt(record.prompt)
            if record.prompt:
                row("prompt-action", number(record.prompt), position)
            for path in record.changed:
                row("last-writer", record.track, path)
                if event.type == "action.ended":
                    _count(tx, "edits", path)
            _link(tx, _action_edges(record))
            if event.type == "action.ended" and record.prediction:
                row("review-due", position)
        case Finding():
            position = number(record.id)
            row("finding", position)
            row("finding-live", position, present=record.is_live)
            row("finding-subject", fingerprint(record.sighting.subject))
            _relink(tx, record)
            is_proved = event.type == "finding.judged" and record.verdict == "confirmed"
            if is_proved and not record.advice:
                _tally_causes(tx, record)
                for cause in () if record.in_progress else record.causes:
                    _note_confirmed_cause(tx, number(cause.action))
        case ObserverState():
            row("standing", record.track, record.observer)
            if record.snapshot and record.complete_at == record.snapshot:
                for name, value in record.measures[:_MAX_MEASURES]:
                    key = ("measure", record.track, record.observer, name[:200], record.snapshot)
                    tx.set(pack(*key), to_json([record.snapshot, event.time, value]))
        case Signal():
            row("signal", number(record.id))
            row("signal-open", number(record.id), present=not record.cleared)
        case Checkpoint():
            row("checkpoint", number(record.id))
            row("checkpoint-live", number(record.id), present=record.state != "closed")
        case Review():
            row("review", number(record.id))
            row("action-review", number(record.action))
            row("review-due", number(record.action), present=False)
        case Plan():
            row("plan", number(record.id))
        case Mission():
            row("mission", number(record.id))
            row("mission-event", number(record.id), event.seq)
        case Adaptation():
            row("adaptation", number(record.id))
            row("adaptation-of", record.plan or record.session or "", number(record.id))
        case Authorship():
            row("authorship", record.snapshot)
            for file in record.files:
                row("authored", fingerprint(file.path), record.snapshot)
                named = pack("authored-name", name_key(file.path), fingerprint(file.path))
                tx.set(named, to_json([record.folder, file.path]))
        case Loss() if record.cause != "outage":
            row("pruned", record.snapshot)
        case Feedback():
            for finding in record.findings:
                row("told", number(record.session), number(finding))
            for signal in record.signals:
                row("told-signal", number(record.session), number(signal))


def _count(tx: Transaction, *key: str | int, by: int = 1) -> None:
    packed = pack("tally", *key)
    tx.set(packed, (int.from_bytes(tx.get(packed) or b"") + by).to_bytes(8))


def _is_first(tx: Transaction, action: str, *key: str) -> bool:
    once = pack("tallied", number(action), fingerprint(repr(key)))
    first = tx.get(once) is None
    tx.set(once, b"1")
    return first


def _note_confirmed_cause(tx: Transaction, position: int) -> None:
    """An action that was taken for harmless is due for another review."""
    action = tx.get(pack("action", position))
    if action and tx.get(pack("convicted", position)) is None:
        tx.set(pack("convicted", position), b"1")
        if tx.get(pack("action-review", position)):
            tx.set(pack("review-due", position), action)


def _tally_causes(tx: Transaction, finding: Finding) -> None:
    """Count each edit that is a confirmed cause once, however many findings it caused."""
    for cause in finding.causes:
        for path in cause.chain[:1]:
            for key in (("guilty", path), ("broke", path, finding.sighting.path)):
                if _is_first(tx, cause.action, *key):
                    _count(tx, *key)
    guess = finding.guess
    if guess and _is_first(tx, finding.causes[0].action, "scored"):
        right = any(cause.action == guess.action for cause in finding.causes)
        band = min(int(guess.confidence * CONFIDENCE_BANDS), CONFIDENCE_BANDS - 1)
        figures = (1, right, guess.confidence, (guess.confidence - right) ** 2)
        for column, figure in enumerate(figures):
            _count(tx, "scores", band, column, by=round(figure * SCORE_SCALE))


def _action_edges(action: Action) -> list[Edge]:
    edges = [Edge(action.id, "changed", f"file:{path}") for path in action.changed]
    edges += [Edge(parent, "precedes", action.id) for parent in action.parents]
    edges += [Edge(action.id, "undoes", target) for target in action.undone]
    return edges


def _relink(tx: Transaction, finding: Finding) -> None:
    """Replace a finding's edges, so that an action that was ruled out is linked no more."""
    for key, value in tx.range(*span("edge", finding.id), limit=1000):
        tx.clear(key)
        tx.clear(value.partition(b"\n")[2])
    edges = [Edge(f"file:{finding.sighting.path}", "shows", finding.id)]
    for cause in finding.causes:
        kind = "caused" if finding.verdict == "confirmed" else "suspected"
        edges.append(Edge(cause.action, kind, finding.id))
        files = [f"file:{path}" for path in cause.chain]
        edges += [Edge(used, "affects", user) for used, user in pairwise(files)]
    _link(tx, edges)


def _link(tx: Transaction, edges: list[Edge]) -> None:
    """Store each edge under both of its ends, each with the other's key."""
    for edge in edges:
        value = to_json([edge.source, edge.kind, edge.target])
        name = fingerprint(repr(edge))
        one, other = pack("edge", edge.source, name), pack("edge", edge.target, name)
        tx.set(one, value + b"\n" + other)
        tx.set(other, value + b"\n" + one)
