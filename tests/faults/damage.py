"""Ways in which a log gets damaged."""

import contextlib
import sqlite3

from knockon.store.checksums import LogDriver
from knockon.store.kv import pack
from knockon.store.log import read_documents, read_last_seq

PAGE = 4096


def overwrite(file, offset, content):
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(content)


def stored_events(file):
    with contextlib.closing(LogDriver(file, read_only=True)) as driver:
        return read_documents(driver, range(1, driver.read(read_last_seq) + 1))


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
