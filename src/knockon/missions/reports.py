"""Retells a mission event by event, with what happened in its sandboxes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from knockon.schemas.missions import Mission
from knockon.store.catalog import Catalog

MAX_EVENTS = 5000


@dataclass(frozen=True, slots=True, kw_only=True)
class Moment:
    time: float
    source: str
    type: str
    text: str


def timeline(catalog: Catalog, mission: Mission, folder: Path) -> list[Moment]:
    moments, turns, asked = [], 0, set[str]()
    for event in catalog.mission_events(mission.id, limit=MAX_EVENTS):
        record = event.data
        assert isinstance(record, Mission)
        news = [f"{t.agent or 'Knockon'} took {t.duration_s:.1f} s." for t in record.turns[turns:]]
        questions = [each.text for each in record.questions if each.checkpoint not in asked]
        asked.update(each.checkpoint for each in record.questions)
        news += [*record.faults[:3], *questions, record.note]
        stands = f"Now {record.state}" + ("." if record.ended else f", at {record.stage}.")
        text = " ".join(filter(None, [*news, stands]))
        moments.append(Moment(time=event.time, source="mission", type=event.type, text=text))
        turns = len(record.turns)
    for file in folder.glob("*.jsonl"):
        moments += _archived(file)
    return sorted(moments, key=lambda moment: moment.time)[:MAX_EVENTS]


def _archived(file: Path) -> Iterator[Moment]:
    with file.open("rb") as lines:
        for line in lines:
            try:
                event = json.loads(line)
                text = _retold(event["type"], event["data"])
                time = _seconds(event["time"])
            except (ValueError, KeyError, TypeError):  # A kill may have cut the last line short.
                continue
            if text:
                yield Moment(time=time, source=file.stem, type=event["type"], text=text[:500])


def _seconds(time: str | float) -> float:
    return datetime.fromisoformat(time).timestamp() if isinstance(time, str) else time


def _retold(kind: str, data: dict[str, Any]) -> str:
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
