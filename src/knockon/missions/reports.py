"""Reports on a mission: its timeline, sandboxes included, and what each stage cost."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from knockon.schemas.missions import DocumentKind, Mission, Stage
from knockon.store.catalog import Catalog

MAX_EVENTS = 5000

_ORDER: tuple[Stage, ...] = (
    *("understand", "plan", "review", "route"),
    *("execute", "verify", "apply", "learn"),
)
_WRITES: dict[Stage, DocumentKind] = {"understand": "research", "plan": "plan"}


@dataclass(frozen=True, slots=True)
class TimelineEntry:
    """One entry of a mission's timeline."""

    time: float
    source: str
    type: str
    text: str


def timeline(catalog: Catalog, mission: Mission, folder: Path) -> list[TimelineEntry]:
    entries = []
    turns = 0
    asked: set[str] = set()
    for event in catalog.mission_events(mission.id, limit=MAX_EVENTS):
        record = event.data
        assert isinstance(record, Mission)
        news = [f"{t.agent or 'Knockon'} took {t.duration_s:.1f} s." for t in record.turns[turns:]]
        questions = [each.text for each in record.questions if each.checkpoint not in asked]
        asked.update(each.checkpoint for each in record.questions)
        news += [*record.faults[:3], *questions, record.note]
        stands = f"Now {record.state}" + ("." if record.ended else f", at {record.stage}.")
        text = " ".join(filter(None, [*news, stands]))
        entries.append(TimelineEntry(time=event.time, source="mission", type=event.type, text=text))
        turns = len(record.turns)
    for file in folder.glob("*.jsonl"):
        entries += _archived(file)
    return sorted(entries, key=lambda entry: entry.time)[:MAX_EVENTS]


def _archived(file: Path) -> Iterator[TimelineEntry]:
    with file.open("rb") as lines:
        for line in lines:
            try:
                event = json.loads(line)
                text = _worded(event["type"], event["data"])
                time = _seconds(event["time"])
            except (ValueError, KeyError, TypeError):  # A kill may have cut the last line short.
                continue
            if text:
                yield TimelineEntry(time, file.stem, event["type"], text[:500])


def _seconds(time: str | float) -> float:
    return datetime.fromisoformat(time).timestamp() if isinstance(time, str) else time


def _worded(kind: str, data: dict[str, Any]) -> str:
    match kind.split("."):
        case ["action", "ended" | "denied"]:
            changed = f" It changed {', '.join(data['changed'][:5])}." if data["changed"] else ""
            return f"{data['id']} {data['tool']} {data['input'][:100]}: {data['result']}.{changed}"
        case ["finding", "opened" | "judged" | "closed"]:
            seen = data["sighting"]
            return f"{data['id']} {seen['subject']}: {seen['message']} ({data['verdict']})"
        case ["adaptation", "decided"]:
            return f"{data['kind']}: {data['reason']}"
        case ["feedback", _]:
            return str(data["text"])
        case ["plan", "step_ended" | "concluded"]:
            return ", ".join(f"{step['id']} {step['state']}" for step in data["steps"])
    return ""


def by_stage(mission: Mission) -> list[dict[str, Any]]:
    """A row for each stage that had a turn, or that the failure traces to, in the stages' order.

    `reread` counts files that an earlier stage had read too, `edited` the lines of the stage's
    document that a person changed, and `failed` says whether the failure traces to it.
    `tokens` and `reread` are `None` where they are not known.
    """
    rows: list[dict[str, Any]] = []
    earlier: set[str] | None = None
    for stage in _ORDER:
        turns = [turn for turn in mission.turns if turn.stage == stage]
        if not turns and stage != mission.traced_to:
            continue
        tokens = [turn.tokens for turn in turns if turn.tokens is not None]
        readings = [turn.read for turn in turns if turn.read is not None]
        read = {path for reading in readings for path in reading}
        is_known = bool(readings) and (earlier is not None or not rows)
        document = mission.document(_WRITES[stage]) if stage in _WRITES else None
        rows.append(
            {
                "stage": stage,
                "turns": len(turns),
                "duration_s": round(sum(turn.duration_s for turn in turns), 3),
                "tokens": sum(tokens) if tokens else None,
                "handoff_chars": sum(turn.handoff_chars for turn in turns),
                "reread": len(read.intersection(earlier or ())) if is_known else None,
                "edited": document.edited if document else 0,
                "failed": stage == mission.traced_to,
            }
        )
        if readings:
            earlier = read.union(earlier or ())
    return rows
