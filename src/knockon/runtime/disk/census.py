"""Every blob in the store, with the last event that needs it."""

import math
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from knockon.errors import KnockonError
from knockon.runtime.state import State
from knockon.schemas.events import to_json
from knockon.schemas.records import MAIN
from knockon.store.log import read_documents
from knockon.workspace.blobs import MissingBlobError

FOREVER = 2**62
_PAGE = 200
_NAME = re.compile(rb'"([0-9a-f]{64})"')
_DIGEST_BYTES = 32


def names_in(content: bytes) -> Iterator[str]:
    """Whatever looks like a blob's name in some JSON."""
    return (found[1].decode() for found in _NAME.finditer(content))


class Census:
    """It blocks, so use it in a thread. Columns stand in for objects, to keep it small.

    Any event holds what it names for ever, except for the three kinds that `_read` knows to lapse.
    So a new kind of holder is kept, unless somebody decides otherwise.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._digests = bytearray()
        self._keys = array("Q")
        self.sizes = array("q")
        self.stored_at = array("d")
        for name, size, stored_at in state.blobs.listing():
            self._digests += bytes.fromhex(name)
            self._keys.append(int(name[:16], 16))
            self.sizes.append(size)
            self.stored_at.append(stored_at)
        self.needed_until = array("q", [0]) * len(self._keys)
        """An event's number, `FOREVER`, or 0."""
        self.named_at = array("d", [0]) * len(self._keys)
        """The time of the last event that names it, or 0."""
        self.overwritten_at = array("q", [0]) * len(self._keys)
        """The event of the last undo that changed a file to or from it, or 0."""
        self.undos: dict[int, str] = {}
        """The actions that are undos, by their snapshot."""
        self.forked: list[str] = []
        """On other tracks, since the workspace's last snapshot."""
        self._last_names: Sequence[str] = ()
        self.times = array("d")
        """Of each event that has been read."""
        self.snapshots = array("q")
        """The ids of the workspace's own, in order."""
        self.snapshot_seqs = array("q")
        self.unreadable: dict[int, int] = {}
        """The snapshots whose manifest is lost, by their event's number."""

    def __len__(self) -> int:
        return len(self._keys)

    def name(self, position: int) -> str:
        return self._digests[position * _DIGEST_BYTES : (position + 1) * _DIGEST_BYTES].hex()

    def read_log(self) -> None:
        """Take in the events that are new since the last call."""
        log = self._state.log
        last = log.last_seq
        for first in range(len(self.times) + 1, last + 1, _PAGE):
            for event in read_documents(log.driver, range(first, min(first + _PAGE, last + 1))):
                self.times.append(event["time"])
                self._read(event["type"].partition(".")[0], event["data"], len(self.times))

    def hold(self, names: Iterable[str], until: int = FOREVER, named_at: float = math.inf) -> None:
        for position in self._positions(names):
            self.needed_until[position] = max(self.needed_until[position], until)
            self.named_at[position] = max(self.named_at[position], named_at)

    def seq_of(self, snapshot: int) -> int:
        """The event of the workspace's last snapshot up to this one, or 0."""
        position = bisect_left(self.snapshots, snapshot + 1)
        return self.snapshot_seqs[position - 1] if position else 0

    def snapshot_at(self, seq: int) -> int:
        """The workspace's last snapshot up to this event, or 0."""
        position = bisect_left(self.snapshot_seqs, seq + 1)
        return self.snapshots[position - 1] if position else 0

    def _positions(self, names: Iterable[str]) -> Iterator[int]:
        keys = self._keys
        for name in filter(None, names):
            key = int(name[:16], 16)
            position = bisect_left(keys, key)
            while position < len(keys) and keys[position] == key:
                yield position
                position += 1

    def _read(self, kind: str, data: dict[str, Any], seq: int) -> None:
        time = self.times[-1]
        if kind == "snapshot":
            self._read_snapshot(data, seq)
        elif kind == "action":
            self.hold((data.get("input_blob", ""), data.get("output_blob", "")), seq, time)
            # An undo is logged in one transaction with its only snapshot.
            if data.get("undoes") and self.snapshots and self.snapshots[-1] == data.get("after"):
                self.undos[self.snapshots[-1]] = data["id"]
                for position in self._positions(self._last_names):
                    self.overwritten_at[position] = self.snapshot_seqs[-1]
        elif kind == "observer":  # Only the latest baseline counts, and `holders` has that.
            self.hold([data.get("baseline", "")], 0, time)
        else:
            self.hold(names_in(to_json(data)))
            if kind == "finding" and (check := data["sighting"].get("check")):
                self.hold(self._names_inside(check) or ())

    def _read_snapshot(self, data: dict[str, Any], seq: int) -> None:
        sides = (c.get(side) for c in data.get("changes", ()) for side in ("before", "after"))
        names = [entry.get("blob", "") for entry in sides if entry]
        # A tree is rebuilt from every change since the first, so no manifest ever goes.
        if manifest := data.get("manifest"):
            self.hold([manifest])
            listed = self._names_inside(manifest)
            names += listed or ()
            if listed is None:
                self.unreadable[seq] = data["id"]
        if data.get("track", MAIN) != MAIN:
            # A loss is announced by the workspace's snapshots, so this lapses with the next one.
            self.forked += names
            return
        self.snapshots.append(data["id"])
        self.snapshot_seqs.append(seq)
        self.hold([*names, *self.forked], seq, self.times[-1])
        self._last_names, self.forked = names, []

    def _names_inside(self, blob: str) -> Iterator[str] | None:
        try:
            return names_in(self._state.blobs.get(blob))
        except MissingBlobError:
            return None

    def require_known(self, after: int) -> None:
        """Refuse to go on if it is not known what the snapshots after this event need."""
        if lost := [snapshot for seq, snapshot in self.unreadable.items() if seq > after]:
            raise KnockonError(
                f"No content was removed: the list of changes in snapshot {lost[-1]} is missing or "
                "damaged, so it is not known what that needs. Restore the state folder's blobs "
                "from a backup, or prune that snapshot too with `knockon gc --keep-days`."
            )
