"""A workspace and its state folder as one JSON document, with bytes as Latin-1 text."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from tests.compatibility.releases import CHECKOUT

FOLDER = CHECKOUT / "tests/store/released"
STATE, WORKSPACE = "{state}", "{workspace}"
"""What a document has in place of those folders' paths."""

_TABLE = "CREATE TABLE kv (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID"


def released() -> list[Path]:
    return sorted(FOLDER.glob("*.json"))


def raw(text: str) -> bytes:
    return text.encode("latin-1")


def save(root: Path, state: Path) -> dict[str, Any]:
    """The daemon has to be stopped."""

    def files(top: Path, pattern: str) -> dict[str, str]:
        found = (path for path in sorted(top.glob(pattern)) if path.is_file())
        return {str(path.relative_to(top)): path.read_bytes().decode("latin-1") for path in found}

    def rows(name: str) -> list[list[str]]:
        with closing(sqlite3.connect(state / name)) as database:
            found = database.execute("SELECT key, value FROM kv ORDER BY key").fetchall()
        return [[part.decode("latin-1") for part in row] for row in found]

    blobs = files(state / "blobs", "??/*")
    return {
        "workspace": files(root, "**/*"),
        "blobs": {path.replace("/", ""): text for path, text in blobs.items()},
        "files": files(state, "missions/*/*") | files(state, "tree.json"),
        "rows": rows("log.sqlite"),
        "index": rows("history.sqlite"),
    }


def load(file: Path, root: Path, state: Path) -> dict[str, Any]:
    """Lays a saved store out in these two folders, and returns the document."""
    text = file.read_text()
    for mark, path in ((STATE, state), (WORKSPACE, root)):
        text = text.replace(mark, str(path))
    saved: dict[str, Any] = json.loads(text)
    blobs = {f"blobs/{blob[:2]}/{blob[2:]}": text for blob, text in saved["blobs"].items()}
    for top, files in ((root, saved["workspace"]), (state, blobs | saved.get("files", {}))):
        for path, content in files.items():
            (top / path).parent.mkdir(parents=True, exist_ok=True)
            (top / path).write_bytes(raw(content))
    for key, name in (("rows", "log.sqlite"), ("index", "history.sqlite")):
        if key in saved:
            with closing(sqlite3.connect(state / name)) as database, database:
                database.execute(_TABLE)
                rows = [[*map(raw, row)] for row in saved[key]]
                database.executemany("INSERT INTO kv VALUES (?, ?)", rows)
    return saved
