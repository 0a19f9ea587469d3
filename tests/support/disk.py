"""What is really on disk, and what a daemon's log alone says is there."""

import hashlib
import os
import stat
from contextlib import closing

from knockon.schemas.records import Snapshot
from knockon.schemas.tree import apply_changes
from knockon.store.catalog import Catalog
from knockon.store.checksums import LogDriver
from knockon.store.log import EventLog, read_content, read_last_seq
from knockon.store.redact import Redactor
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.snapshots import Snapshots


def on_disk(root, leave_out=(".git", "node_modules", "__pycache__")):
    """`{path: (kind, hash, mode)}`, without following links."""
    found = {}
    for parent, folders, files in os.walk(root):
        folders[:] = set(folders) - set(leave_out)
        for name in {*folders, *files} - set(leave_out):
            path = os.path.join(parent, name)
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                state = ("link", hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest(), 0)
            elif stat.S_ISDIR(mode):
                state = ("folder", "", stat.S_IMODE(mode))
            else:
                with open(path, "rb") as file:
                    state = ("file", hashlib.sha256(file.read()).hexdigest(), stat.S_IMODE(mode))
            found[os.path.relpath(path, root)] = state
    return found


def events_as_stored(state):
    """The log's events as JSON. They are compressed, so a search of its file would find nothing."""
    with closing(LogDriver(state / "log.sqlite", read_only=True)) as driver:
        numbers = range(1, driver.read(read_last_seq) + 1)
        return b"".join(driver.read(lambda tx: [read_content(tx, seq) for seq in numbers]))


def in_log(state):
    """The same, replayed from the first event. Every step must fit, and every blob be there."""
    tree, blobs = {}, Blobs(state / "blobs")
    with closing(LogDriver(state / "log.sqlite", lock_wait_s=30)) as driver:
        log, history = EventLog(driver, Redactor()), Snapshots(Catalog(driver), blobs)
        for event in log.after(0, limit=log.last_seq):
            if isinstance(event.data, Snapshot):
                changes = history.changes(event.data)
                assert [c.before for c in changes] == [tree.get(c.path) for c in changes]
                apply_changes(tree, changes)
    assert all(blobs.holds(entry.blob, entry.size) for entry in tree.values() if entry.blob)
    return {p: (e.kind, e.blob, 0 if e.kind == "link" else e.mode) for p, e in tree.items()}
