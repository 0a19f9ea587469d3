"""The version of the store's format, and refusing a later one without touching its files."""

import contextlib
import re
import sqlite3
from pathlib import Path

from knockon.errors import KnockonError

FORMAT_VERSION = 2
_KEY = b"\x02format\0"
_HEADER = re.compile(_KEY + rb'\{\s*"version":\s*(\d{1,9})')


class NewerFormatError(KnockonError):
    """A later release wrote this history."""

    def __init__(self, folder: Path, version: int) -> None:
        super().__init__(
            f"The history in {folder} is in format {version}, and this release reads up to format "
            f"{FORMAT_VERSION}. It was left as it is. Upgrade Knockon."
        )


def refuse_newer(folder: Path) -> None:
    """Even a read-only connection makes and changes files, so the WAL is searched by itself."""
    file = folder.absolute() / "log.sqlite"
    rows = []
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"{file.as_uri()}?immutable=1&mode=ro", uri=True)) as db,
    ):
        found = db.execute("SELECT value FROM kv WHERE key = ?", (_KEY,))
        rows = [_KEY + value for (value,) in found if isinstance(value, bytes)]
    with contextlib.suppress(OSError):
        rows.append(Path(f"{file}-wal").read_bytes())
    newest = max((int(version) for row in rows for version in _HEADER.findall(row)), default=0)
    if newest > FORMAT_VERSION:
        raise NewerFormatError(folder, newest)
