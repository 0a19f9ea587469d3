"""Events as CloudEvents 1.0, in the structured JSON format."""

import time
import uuid
from datetime import UTC, datetime
from typing import Any

from knockon.schemas.events import Event, plain
from knockon.schemas.sources import Source

TYPE_PREFIX = "knockon."
SEQUENCE_DIGITS = 15
"""The sequence extension must sort as text, so the number is padded with zeros."""


def cloud_event(source: Source, event: Event) -> dict[str, Any]:
    """The same however often it is sent. `subject` is the record's id, where it has one."""
    subject = str(getattr(event.data, "id", ""))
    return {
        **_envelope(source, event.type, source.global_id(str(event.seq)), event.seq, event.time),
        **({"subject": subject} if subject else {}),
        "data": plain(event.data),
    }


def without_data(document: dict[str, Any]) -> dict[str, Any]:
    """Stands in for an event that is too large. `dataref` is where the HTTP API has it."""
    rest = {name: value for name, value in document.items() if name != "data"}
    return rest | {"dataref": f"/v1/events?after={int(document['sequence']) - 1}&limit=1"}


def notice(source: Source, kind: str, seq: int, data: dict[str, Any]) -> dict[str, Any]:
    """News that is not in the log, such as a status. `seq` is a position in the log."""
    return _envelope(source, kind, str(uuid.uuid4()), seq, time.time()) | {"data": data}


def source_uri(source: Source) -> str:
    return f"urn:uuid:{source.store}"


def _envelope(source: Source, kind: str, name: str, seq: int, when: float) -> dict[str, Any]:
    return {
        "specversion": "1.0",
        "id": name,
        "source": source_uri(source),
        "type": TYPE_PREFIX + kind,
        "time": datetime.fromtimestamp(when, UTC).isoformat(timespec="milliseconds"),
        "datacontenttype": "application/json",
        "sequence": f"{seq:0{SEQUENCE_DIGITS}d}",
        "workspace": source.workspace,
    }
