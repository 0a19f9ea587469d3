"""Goes through a workspace's whole log, and the saved content of its latest snapshot."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from knockon.client.state_folder import is_running
from knockon.schemas.events import Event, decode_all
from knockon.schemas.records import MAIN, Snapshot
from knockon.schemas.tree import Change, Entry, apply_changes
from knockon.store.integrity import refuse_truncated, verify
from knockon.store.sqlite import DamagedError
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError
from knockon.workspace.blobs.encoding import digest


@dataclass(frozen=True, slots=True, kw_only=True)
class Checkup:
    """What a reading of the whole log found."""

    events: int
    unsaved: dict[str, Entry]
    """The files whose saved content is damaged or missing."""


def check_up(folder: Path, *, is_locked: bool = False) -> Checkup:
    """Raises `DamagedError`. `is_locked`: the daemon's lock is the caller's own."""
    file = folder / "log.sqlite"
    if is_locked or not is_running(folder):
        refuse_truncated(file)
    if not file.exists():
        raise DamagedError(file, "it was deleted, and only the running daemon still has it")
    blobs = Blobs(folder / "blobs")
    tree: dict[str, Entry] = {}

    def follow(event: Event) -> None:
        snapshot = event.data
        if isinstance(snapshot, Snapshot) and snapshot.track == MAIN:
            apply_changes(tree, snapshot.changes)
            try:
                listed = blobs.get(snapshot.manifest) if snapshot.manifest else b"[]"
            except MissingBlobError as error:
                cause = f"the list of snapshot {snapshot.id}'s changes cannot be read"
                raise DamagedError(file, cause) from error
            apply_changes(tree, decode_all(tuple[Change, ...], listed))

    events = verify(file, follow)
    files = ((path, entry) for path, entry in tree.items() if entry.kind == "file")
    unsaved = {path: entry for path, entry in files if blobs.find(entry.blob) is None}
    return Checkup(events=events, unsaved=unsaved)


def save_again(workspace: Path, folder: Path, unsaved: dict[str, Entry]) -> list[str]:
    """Take each file's content from the workspace, where it is unchanged. Returns those paths."""
    blobs, saved = Blobs(folder / "blobs"), []
    for path, entry in unsaved.items():
        file = workspace / path
        with contextlib.suppress(OSError):
            if file.is_file() and file.stat().st_size == entry.size:
                content = file.read_bytes()
                if digest(content) == entry.blob:
                    blobs.put(content)
                    saved.append(path)
    return saved
