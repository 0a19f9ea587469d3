"""What each earlier version of a file is worth keeping, by how it came to be replaced."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

from knockon.runtime.ownership import names_file
from knockon.workspace.encoding import LARGE_BYTES

CHURNING_VERSIONS = 5
"""A large file that has been replaced this often is taken to churn."""
_CACHE_FOLDER = re.compile(r"(^|[/._-])caches?/", re.IGNORECASE)


class Worth(IntEnum):
    """Content that is several of these counts as the highest."""

    CHURN = 1
    """A cache, or a version of a churning file that was replaced outside any call."""
    REWRITTEN = 2
    """A version of a churning file that was replaced while a command ran."""
    HISTORY = 3
    """Other content that no action destroyed."""
    LAST_COPY = 4
    """What an action deleted or overwrote. Only the operator can have it pruned."""


@dataclass(frozen=True, slots=True)
class Writer:
    """Who made a snapshot's changes."""

    kind: Literal["outside", "command", "edit"]
    """`edit` chose its files, as an edit tool or an undo does. `command` may only have been running
    while something else wrote them."""
    command: str = ""


@dataclass(frozen=True, slots=True)
class _LargeVersion:
    blob: str
    path: str
    seq: int
    was_made_outside: bool
    was_replaced_outside: bool


class Appraisal:
    """Give it the workspace's changes in order. Whether a file churns is known only at the end."""

    def __init__(self, is_ignored: Callable[[str], bool]) -> None:
        self._is_ignored = is_ignored
        self._undecided: list[_LargeVersion] = []
        self._replacements = Counter[str]()
        self._last_outside: dict[str, int] = {}
        self._last_writer: dict[str, str] = {}
        """Of each large file that has been replaced, and is still there."""

    def note(self, change: dict[str, Any], writer: Writer, seq: int) -> Worth | None:
        """The worth of the version that `change` replaced, or `None` if `settled` will give it."""
        path, before, after = change["path"], change["before"], change.get("after") or {}
        earlier_writer = self._last_writer.pop(path, None)
        is_large = before.get("size", 0) > LARGE_BYTES
        if is_large and after:
            self._replacements[path] += 1
            self._last_writer[path] = writer.kind
            if writer.kind == "outside":
                self._last_outside[path] = seq
        if writer.kind == "edit":
            return Worth.LAST_COPY
        if _CACHE_FOLDER.search(path) and self._is_ignored(path):
            return Worth.CHURN
        was_made_in_passing = earlier_writer in ("outside", "command")
        if not (is_large and was_made_in_passing):
            return Worth.HISTORY if writer.kind == "outside" else Worth.LAST_COPY
        if writer.kind == "command":
            was_emptied = after.get("size", 0) < before["size"] / 2
            was_aimed_at = earlier_writer == "outside" and names_file(writer.command, path)
            if was_emptied or was_aimed_at:
                return Worth.LAST_COPY
        made_outside, replaced_outside = earlier_writer == "outside", writer.kind == "outside"
        version = _LargeVersion(before["blob"], path, seq, made_outside, replaced_outside)
        self._undecided.append(version)
        return None

    def settled(self) -> Iterator[tuple[str, Worth]]:
        """The blobs that `note` left open, by what is known now."""
        for version in self._undecided:
            churns = self._replacements[version.path] >= CHURNING_VERSIONS
            if version.was_replaced_outside:
                yield version.blob, Worth.CHURN if churns else Worth.HISTORY
                continue
            # A server goes on writing. A person whose work was overwritten may not.
            went_on = self._last_outside.get(version.path, 0) > version.seq
            is_churn = churns and (went_on or not version.was_made_outside)
            yield version.blob, Worth.REWRITTEN if is_churn else Worth.LAST_COPY


def joint_writer(writers: Sequence[Writer]) -> Writer:
    """Where it could have been any of them, the one whose overwriting counts most."""
    kinds = {writer.kind for writer in writers}
    command = "\n".join(writer.command for writer in writers)
    if "edit" in kinds:
        return Writer("edit")
    return Writer("command", command) if "command" in kinds else Writer("outside")
