"""What each earlier version of a file is worth keeping, by how it came to be replaced."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, TypeAlias

from knockon.runtime.recording.ownership import names_file
from knockon.workspace.blobs.encoding import LARGE_BYTES
from knockon.workspace.blobs.quota import BLOCK_BYTES

CHURNING_VERSIONS = 5
"""A large or git-ignored file that has been replaced this often is taken to churn."""
_CACHE_FOLDER = re.compile(r"(?:.*?[/._-])?caches?(?=/)", re.IGNORECASE)

_Kind: TypeAlias = Literal["outside", "command", "edit"]


class Priority(IntEnum):
    """How much a version is worth keeping. Content that is several of these has the highest."""

    CHURN = 1
    """A cache, or a version of a churning file that was replaced outside any call."""
    REWRITTEN = 2
    """A version of a churning, git-ignored file that was replaced while a command ran."""
    HISTORY = 3
    """Other content that no action destroyed."""
    LAST_COPY = 4
    """What an action deleted or overwrote. Only the operator can have it pruned."""


@dataclass(frozen=True, slots=True)
class Writer:
    """Who made a snapshot's changes."""

    kind: _Kind
    """`edit` meant its changes, as an edit tool or an undo does. A `command` may only have been
    running while something else made them."""
    command: str = ""


@dataclass(frozen=True, slots=True)
class _Version:
    """A replaced version of a file, whose worth depends on whether that file churns."""

    blob: str
    path: str
    seq: int
    made_by: _Kind
    replaced_by: _Kind


class Prioritiser:
    """Works out each replaced version's worth, from the workspace's changes in order.

    Whether a file churns is known only at the end. `is_ignored` says whether git ignores a file, or
    with a `/` at the end, a folder.
    """

    def __init__(self, is_ignored: Callable[[str], bool]) -> None:
        self._is_ignored = is_ignored
        self._undecided: list[_Version] = []
        self._replacements = Counter[str]()
        self._last_outside: dict[str, int] = {}
        self._makers: dict[str, _Kind] = {}
        """Who wrote each file's present version, if that was after the first snapshot."""

    def note(self, change: dict[str, Any], writer: Writer, seq: int) -> Priority | None:
        """The worth of the version that `change` replaced, unless `settled` will give it."""
        path, before, after = change["path"], change.get("before"), change.get("after")
        made_by = self._makers.pop(path, None)
        if after:
            self._makers[path] = writer.kind
        if not (before and before.get("blob")):
            return None
        is_meant = writer.kind == "edit" or names_file(writer.command, path)
        if made_by is None or made_by == "edit":
            is_replaced_outside = writer.kind == "outside" and after
            return Priority.HISTORY if is_replaced_outside else Priority.LAST_COPY
        if not is_meant and self._is_in_cache(path):
            return Priority.CHURN
        if not after:
            # Watchers and servers make and remove ignored files without end.
            is_passing = made_by == writer.kind == "outside" and self._is_ignored(path)
            return Priority.HISTORY if is_passing else Priority.LAST_COPY
        size = before.get("size", 0)
        is_ignored = size > BLOCK_BYTES and self._is_ignored(path)
        if writer.kind == "outside" and not (is_ignored or size > LARGE_BYTES):
            return Priority.HISTORY
        self._replacements[path] += 1
        if writer.kind == "outside":
            self._last_outside[path] = seq
        elif is_meant or not is_ignored or after.get("size", 0) < size / 2:
            return Priority.LAST_COPY
        self._undecided.append(_Version(before["blob"], path, seq, made_by, writer.kind))
        return None

    def settled(self) -> Iterator[tuple[str, Priority]]:
        """The blobs that `note` left open, by what is known now."""
        for version in self._undecided:
            churns = self._replacements[version.path] >= CHURNING_VERSIONS
            if version.replaced_by == "outside":
                yield version.blob, Priority.CHURN if churns else Priority.HISTORY
                continue
            # A server goes on writing. A person whose work was overwritten may not.
            went_on = self._last_outside.get(version.path, 0) > version.seq
            is_churn = churns and (went_on or version.made_by != "outside")
            yield version.blob, Priority.REWRITTEN if is_churn else Priority.LAST_COPY

    def _is_in_cache(self, path: str) -> bool:
        folder = _CACHE_FOLDER.match(path)
        return folder is not None and self._is_ignored(f"{folder[0]}/") and self._is_ignored(path)


def joint_writer(writers: Sequence[Writer]) -> Writer:
    """Where it could have been any of them, the one whose overwriting counts most."""
    kinds = {writer.kind for writer in writers}
    if "edit" in kinds:
        return Writer("edit")
    if "command" in kinds:
        return Writer("command", "\n".join(writer.command for writer in writers))
    return Writer("outside")
