"""The record, outside the workspace, from which an interrupted restore is put right."""

import json
import os
import zlib
from dataclasses import asdict, dataclass
from enum import Enum
from pathlib import Path

from knockon.errors import KnockonError
from knockon.files import DRAFT_SUFFIX, replace_file, sync
from knockon.schemas.tree import Change, Entry

JOURNAL = "undo.journal"
"""The journal's name in the state folder."""


class Phase(Enum):
    """How far a restore got. As the file's first byte, it changes at once, even on a full disk."""

    APPLYING = b"A"
    DONE = b"D"
    """Every change was in effect, whatever has been written since."""
    PARTLY = b"P"
    """Carried forward, except where someone else had written."""
    REVERSING = b"R"
    REVERSED = b"X"


@dataclass(frozen=True, slots=True, kw_only=True)
class Journal:
    """The changes of one restore, with what it takes to finish or reverse them."""

    note: str
    token: str
    """Part of the name of every temporary file."""
    changes: tuple[Change, ...]
    read_only: dict[str, int]
    """The modes of folders that do not change but have to be made writable for a while."""


def save(path: Path, journal: Journal) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    fields = asdict(journal, dict_factory=_stored_fields)
    fields["checksum"] = _checksum(fields)
    replace_file(path, Phase.APPLYING.value + json.dumps(fields).encode(), durable=True)


def mark(path: Path, phase: Phase) -> None:
    with path.open("r+b", buffering=0) as file:
        file.write(phase.value)
        os.fsync(file.fileno())


def load(path: Path) -> tuple[Phase, Journal] | None:
    try:
        content = path.read_bytes()
        fields = json.loads(content[1:])
        # Format 1 had none.
        if "checksum" in fields and fields.pop("checksum") != _checksum(fields):
            raise ValueError("it does not match its checksum")
        fields["changes"] = tuple(
            Change(
                path=change["path"],
                before=change["before"] and Entry(**change["before"]),
                after=change["after"] and Entry(**change["after"]),
            )
            for change in fields["changes"]
        )
        return Phase(content[:1]), Journal(**fields)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise KnockonError(
            f"The journal of an interrupted undo, {path}, cannot be read ({error}). Check the "
            "workspace for half-undone work and files named .knockon-*, then delete the journal."
        ) from error


def forget(path: Path) -> None:
    path.with_name(path.name + DRAFT_SUFFIX).unlink(missing_ok=True)
    if path.exists():
        path.unlink()
        sync(path.parent)


def _stored_fields(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Earlier releases refuse an entry with a `reason_code`, which no restored entry needs."""
    return {name: value for name, value in pairs if name != "reason_code"}


def _checksum(fields: object) -> int:
    return zlib.crc32(json.dumps(fields).encode())
