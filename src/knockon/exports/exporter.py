"""What the daemon asks of anything that carries its log elsewhere."""

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True, slots=True, kw_only=True)
class ExportState:
    name: str
    target: str
    """Where it sends, without any secret."""
    cursor: int
    """The last event that the other side has acknowledged."""
    fault: str = ""
    """Why it cannot send just now."""


class Exporter(Protocol):
    def standing(self) -> ExportState: ...

    async def run(self) -> None:
        """Send the log by cursor until cancelled, through any outage. Never block the loop."""


class Cursor:
    """Kept in a file. One that is lost, or is for another log or target, begins again at 0."""

    def __init__(self, file: Path, owner: str, last_seq: int) -> None:
        self._file = file
        self._owner = owner
        self.seq = 0
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads(file.read_bytes())
            if saved["owner"] == owner:
                self.seq = min(int(saved["seq"]), last_seq)

    def advance(self, seq: int) -> None:
        """Failing to save it only means that some events are sent twice."""
        self.seq = seq
        draft = self._file.with_suffix(".new")
        with contextlib.suppress(OSError):
            draft.write_text(json.dumps({"owner": self._owner, "seq": seq}))
            os.replace(draft, self._file)
