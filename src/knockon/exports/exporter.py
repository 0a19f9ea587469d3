"""What the daemon asks of anything that carries its log elsewhere."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from knockon.files import load_cache, save_cache


@dataclass(frozen=True, slots=True, kw_only=True)
class ExportState:
    """How far one exporter has got."""

    name: str
    target: str
    """Where it sends, without any secret."""
    cursor: int
    """The last event that the other side has acknowledged."""
    fault: str = ""
    """Why it cannot send just now."""


class Exporter(Protocol):
    """Something that sends the log to one target."""

    def state(self) -> ExportState: ...

    async def run(self) -> None:
        """Send the log by cursor until cancelled, through any outage. Never block the loop."""


class Cursor:
    """A position in the log, kept in a file. It is 0 if lost, or for another log or target."""

    def __init__(self, file: Path, owner: str, last_seq: int) -> None:
        self._file = file
        self._owner = owner
        self.seq = min(load_cache(file, self._parse) or 0, last_seq)

    def advance(self, seq: int) -> None:
        """Failing to save it only means that some events are sent twice."""
        self.seq = seq
        save_cache(self._file, json.dumps({"owner": self._owner, "seq": seq}).encode())

    def _parse(self, content: bytes) -> int:
        saved = json.loads(content)
        return int(saved["seq"]) if saved["owner"] == self._owner else 0
