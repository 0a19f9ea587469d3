"""Ways in which a log gets damaged."""

import contextlib
import json
import sqlite3

from knockon.store.kv import pack, span

PAGE = 4096


def overwrite(file, offset, content):
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(content)


def stored_events(file):
    with contextlib.closing(sqlite3.connect(file)) as db:
        query = "SELECT value FROM kv WHERE key >= ? AND key < ? ORDER BY key"
        return [json.loads(value) for (value,) in db.execute(query, span("event"))]


def garble_events(file, which):
    """Returns the numbers of the events that `which` chose."""
    chosen = [event["seq"] for event in stored_events(file) if which(event)]
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        for seq in chosen:
            db.execute("UPDATE kv SET value = x'7b00ff' WHERE key = ?", (pack("event", seq, 0),))
    return chosen


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
