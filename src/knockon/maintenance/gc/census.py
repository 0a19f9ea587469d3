"""Lists the blobs in the store, and reads the log for what needs them."""

import math
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from knockon.errors import KnockonError
from knockon.maintenance.gc.priority import Prioritiser, Priority, Writer, joint_writer
from knockon.runtime.state import State
from knockon.schemas.events import from_json, to_json
from knockon.schemas.records import EXTERNAL, MAIN
from knockon.store.log import read_documents
from knockon.workspace.blobs import in_git
from knockon.workspace.ignore import Ignores

FOREVER = 2**62
_PAGE = 200
_NAME = re.compile(rb'"([0-9a-f]{64})"')
_DIGEST_BYTES = 32


def names_in(content: bytes) -> Iterator[str]:
    """Whatever looks like a blob's name in some JSON."""
    return (found[1].decode() for found in _NAME.finditer(content))


def _writer_of(action: dict[str, Any]) -> Writer:
    """How a running action writes, going by its event."""
    is_destructive = (action.get("prediction") or {}).get("decision", "allow") != "allow"
    if action.get("background"):  # A server's command may well name the files that it churns.
        return Writer("command")
    if action.get("paths") or is_destructive:
        return Writer("edit")
    return Writer("command", action.get("input", ""))


class Census:
    """Every blob in the store, with the last event that needs it and what it is worth.

    It blocks, so use it in a thread. Columns stand in for objects, to keep it small. Any event
    holds what it names for ever, except for the three kinds that `_read` knows to lapse. So a new
    kind of holder is kept, unless somebody decides otherwise.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._digests = bytearray()
        self._keys = array("Q")
        self.sizes = array("q")
        self.stored_at = array("d")
        lists = []
        for stored in state.blobs.listing():
            if stored.is_list:
                lists.append(len(self._keys))
            self._digests += bytes.fromhex(stored.blob)
            self._keys.append(int(stored.blob[:16], 16))
            self.sizes.append(stored.size)
            self.stored_at.append(stored.stored_at)
        self.chunks = {position: self._chunks_of(position) for position in lists}
        """The positions of each list's chunks."""
        self._listed = {chunk for chunks in self.chunks.values() for chunk in chunks}
        self.needed_until = array("q", [0]) * len(self._keys)
        """An event's number, `FOREVER`, or 0."""
        self.named_at = array("d", [0]) * len(self._keys)
        """The time of the last event that names it, or 0."""
        self._worth = bytearray(len(self._keys))
        self.in_git: dict[int, in_git.Location] = {}
        """Where git has each blob that `ask_git` found there."""
        self.forked: list[str] = []
        """On other tracks, since the workspace's last snapshot."""
        self.times = array("d")
        """Of each event that has been read."""
        self.snapshots = array("q")
        """The ids of the workspace's own, in order."""
        self.snapshot_seqs = array("q")
        self.unreadable: dict[int, int] = {}
        """The snapshots whose manifest is lost, by their event's number."""
        self._ignores = Ignores(state.workspace.resolve())
        self._prioritiser = Prioritiser(cache(self._is_ignored))
        self._last_replaced: list[str] = []
        self._running: dict[str, Writer] = {}
        self._commit = ""
        self._asked: set[tuple[str, str]] = set()
        self._maybe_committed: list[tuple[str, str, str]] = []
        """A commit, a path, and the blob that git may have there."""

    def __len__(self) -> int:
        return len(self._keys)

    def name(self, position: int) -> str:
        return self._digests[position * _DIGEST_BYTES : (position + 1) * _DIGEST_BYTES].hex()

    def is_only_a_chunk(self, position: int) -> bool:
        return position in self._listed and not self.named_at[position]

    def count_versions(self, positions: Iterable[int]) -> int:
        return sum(not self.is_only_a_chunk(position) for position in positions)

    def read_log(self) -> None:
        """Take in the events that are new since the last call."""
        log = self._state.log
        last = log.last_seq
        for first in range(len(self.times) + 1, last + 1, _PAGE):
            for event in read_documents(log.driver, range(first, min(first + _PAGE, last + 1))):
                self.times.append(event["time"])
                self._read(event["type"], event["data"], len(self.times))

    def ask_git(self) -> None:
        """Find the earlier versions that a lasting commit holds, byte for byte."""
        workspace, blobs = self._state.workspace, self._state.blobs
        lasting = in_git.lasting_commits(workspace) if self._maybe_committed else set()
        asked = [each for each in self._maybe_committed if each[0] in lasting]
        names = in_git.objects_at(workspace, [(commit, path) for commit, path, _ in asked])
        for (commit, _, blob), name in zip(asked, names, strict=True):
            content = blobs.find(blob) if name else None
            if content is not None and in_git.is_object(content, name):
                location = in_git.Location(name, commit)
                self.in_git.update(dict.fromkeys(self._positions([blob]), location))

    def hold(self, names: Iterable[str], until: int = FOREVER, named_at: float = math.inf) -> None:
        for position in self._positions(names):
            self.needed_until[position] = max(self.needed_until[position], until)
            self.named_at[position] = max(self.named_at[position], named_at)

    def value(self, names: Iterable[str], worth: Priority) -> None:
        self._raise(self._worth, names, worth)

    def worths(self) -> list[Priority]:
        """Each blob's worth, by position."""
        column = self._worth.copy()
        for blob, worth in self._prioritiser.settled():
            self._raise(column, [blob], worth)
        return [Priority(value or Priority.HISTORY) for value in column]

    def seq_of(self, snapshot: int) -> int:
        """The event of the workspace's last snapshot up to this one, or 0."""
        position = bisect_left(self.snapshots, snapshot + 1)
        return self.snapshot_seqs[position - 1] if position else 0

    def snapshot_at(self, seq: int) -> int:
        """The workspace's last snapshot up to this event, or 0."""
        position = bisect_left(self.snapshot_seqs, seq + 1)
        return self.snapshots[position - 1] if position else 0

    def require_known(self, after: int) -> None:
        """Refuse to go on if it is not known what the snapshots after this event need."""
        if lost := [snapshot for seq, snapshot in self.unreadable.items() if seq > after]:
            raise KnockonError(
                f"No content was removed: the list of changes in snapshot {lost[-1]} is missing or "
                "damaged, so it is not known what that needs. Restore the state folder's blobs "
                "from a backup, or prune that snapshot too with `knockon gc --keep-days`."
            )

    def _raise(self, column: bytearray, names: Iterable[str], worth: Priority) -> None:
        for position in self._positions(names):
            column[position] = max(column[position], worth)

    def _chunks_of(self, position: int) -> "array[int]":
        chunks = self._state.blobs.chunks(self.name(position))
        return array("I", set(self._positions(chunk.blob for chunk in chunks)))

    def _positions(self, names: Iterable[str]) -> Iterator[int]:
        keys = self._keys
        for name in filter(None, names):
            key = int(name[:16], 16)
            position = bisect_left(keys, key)
            while position < len(keys) and keys[position] == key:
                yield position
                position += 1

    def _read(self, event_type: str, data: dict[str, Any], seq: int) -> None:
        kind = event_type.partition(".")[0]
        time = self.times[-1]
        if kind == "snapshot":
            self._read_snapshot(data, seq)
        elif kind == "action":
            self.hold((data.get("input_blob", ""), data.get("output_blob", "")), seq, time)
            if data.get("result") == "running":
                self._running[data["id"]] = _writer_of(data)
            else:
                self._running.pop(data["id"], None)
        elif event_type == "protection.resumed":  # Calls went on unrecorded before it.
            self.value(self._last_replaced, Priority.LAST_COPY)
        elif kind == "observer":  # Only the latest baseline counts, and `pins` holds that.
            self.hold([data.get("baseline", "")], 0, time)
        else:
            self.hold(names_in(to_json(data)))
            if kind == "finding" and data["sighting"].get("check"):
                self.hold(names_in(self._state.blobs.find(data["sighting"]["check"]) or b""))

    def _read_snapshot(self, data: dict[str, Any], seq: int) -> None:
        changes = data.get("changes", ())
        # A tree is rebuilt from every change since the first, so no manifest ever goes.
        if manifest := data.get("manifest"):
            self.hold([manifest])
            listed = self._state.blobs.find(manifest)
            changes = from_json(listed) if listed else ()
            if listed is None:
                self.unreadable[seq] = data["id"]
        sides = (change.get(side) for change in changes for side in ("before", "after"))
        names = [entry.get("blob", "") for entry in sides if entry]
        if data.get("track", MAIN) != MAIN:
            # A loss is announced by the workspace's snapshots, so this lapses with the next one.
            self.forked += names
            return
        self.snapshots.append(data["id"])
        self.snapshot_seqs.append(seq)
        self.hold([*names, *self.forked], seq, self.times[-1])
        self.forked = []
        self._appraise(changes, data.get("actions", ()), seq)
        replacing = [change for change in changes if (change.get("before") or {}).get("blob")]
        self._last_replaced = [change["before"]["blob"] for change in replacing]
        self._note_commits(replacing, str(data.get("git", {}).get("commit", "")))

    def _appraise(self, changes: Iterable[dict[str, Any]], actions: list[str], seq: int) -> None:
        if not actions:  # The first snapshot, or what a repair put in the place of a lost one.
            return
        writer = joint_writer([self._writer(action) for action in actions])
        for change in changes:
            if worth := self._prioritiser.note(change, writer, seq):
                self.value([change["before"]["blob"]], worth)

    def _writer(self, name: str) -> Writer:
        if name in self._running:
            return self._running[name]
        action = self._state.catalog.action(name)
        if action.tool != EXTERNAL:
            return Writer("edit")
        # It may be the work of a job in the background, or of an agent that has no hooks.
        has_job = any(writer.kind == "command" for writer in self._running.values())
        return Writer("command" if action.session or has_job else "outside")

    def _is_ignored(self, path: str) -> bool:
        return self._ignores.ignored(path.rstrip("/"), folder=path.endswith("/"))

    def _note_commits(self, replacing: list[dict[str, Any]], commit: str) -> None:
        """Only the first version to be replaced under each commit is likely to be in it."""
        for change in replacing:
            path, blob = change["path"], change["before"]["blob"]
            is_stored = next(self._positions([blob]), None) is not None
            for each in {self._commit, commit} - {""}:
                if (each, path) not in self._asked and "\n" not in path:
                    self._asked.add((each, path))
                    if is_stored:
                        self._maybe_committed.append((each, path, blob))
        if commit != self._commit:
            self._commit, self._asked = commit, set()
