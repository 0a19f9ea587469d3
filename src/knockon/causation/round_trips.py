"""Rewrites one file's history as if what was taken away and put back had never left. Pure.

A stash and its pop then change nothing, and the lines stay with the step that wrote them. The
first and the last version always stay as they are.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from knockon.schemas.tree import Entry
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError
from knockon.workspace.diff.hunks import is_text
from knockon.workspace.diff.long_text import Lines, split_lines
from knockon.workspace.undo.merge import Patched, patches_between, reverse_edit

_MAX_BYTES = 1_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Role:
    """What one snapshot may have done with content, other than write it."""

    snapshot: int
    takes_away: bool = False
    """It may have taken recorded work away, as a checkout or an undo does."""
    stashes: bool = False
    """It may have taken away work from before the record, too."""
    puts_back_since: int | None = None
    """It may have put back what was taken away after this snapshot."""
    reverts: bool = False
    """It may also have put back what an ordinary edit replaced. That edit then counts no more."""


class RoundTrip(NamedTuple):
    """The snapshots that took some content away, and that put it back."""

    left: int
    returned: int


class _Difference(NamedTuple):
    """The lines that went and that came, blank ones aside."""

    erased: frozenset[bytes]
    written: frozenset[bytes]


def straighten(
    versions: Sequence[Entry | None], roles: Sequence[Role], blobs: Blobs
) -> tuple[list[Entry | None], set[RoundTrip]]:
    """The versions without the round trips, and those. Step `n` led from version `n` on."""
    history = _FileHistory(versions, roles, blobs)
    for step in range(len(roles)):
        with suppress(MissingBlobError):  # Without the content, the step keeps what it did.
            history.put_back(step)
    return history.versions, history.trips


class _FileHistory:
    """One file's versions, from which the round trips are taken, oldest first."""

    def __init__(
        self, versions: Sequence[Entry | None], roles: Sequence[Role], blobs: Blobs
    ) -> None:
        self.versions = list(versions)
        self.trips: set[RoundTrip] = set()
        self._roles = roles
        self._blobs = blobs
        self._differences: dict[tuple[Entry | None, Entry | None], _Difference] = {}

    def put_back(self, step: int) -> None:
        """Cancel whatever `step` put back against the earlier steps that took it away."""
        role, roles = self._roles[step], self._roles
        if role.puts_back_since is None:
            return
        earlier = [n for n in reversed(range(step)) if roles[n].snapshot > role.puts_back_since]
        for taker in earlier:
            if roles[taker].takes_away:
                self._cancel(taker, step, is_any_work=roles[taker].stashes)
        if not role.reverts or not self._changes(step):
            return
        for taker in earlier:
            if self.versions[taker] == self.versions[step + 1]:
                self._note([n for n in range(taker, step) if self._changes(n)], step)
                self.versions[taker + 1 : step + 1] = [self.versions[taker]] * (step - taker)
                return
        for taker in earlier:
            self._cancel(taker, step, is_any_work=True)

    def _changes(self, step: int) -> bool:
        return self.versions[step] != self.versions[step + 1]

    def _note(self, takers: Sequence[int], step: int) -> None:
        returned = self._roles[step].snapshot
        self.trips.update(RoundTrip(self._roles[n].snapshot, returned) for n in takers)

    def _cancel(self, taker: int, step: int, *, is_any_work: bool) -> None:
        """Unless `is_any_work`, `taker` has to have taken away what earlier steps did."""
        if not (self._changes(taker) and self._changes(step)):
            return
        before, away = self.versions[taker : taker + 2]
        now, back = self.versions[step : step + 2]
        is_exact = (now, back) == (away, before)
        if any(entry and entry.kind == "folder" for entry in (before, away)):
            is_whole = is_exact and away is None  # A file that is kept needs its folder.
        else:
            is_whole = is_exact and (is_any_work or away in self.versions[:taker])
        target = back if is_whole else self._with_returning(taker, step, is_any_work=is_any_work)
        if target == now:
            return
        between = self._carried_back(taker, step, target)
        if between is None and now == away:  # What was done to those lines meanwhile is gone.
            between = [target] * (step - taker)
        if between is not None:
            self.versions[taker + 1 : step + 1] = between
            self._note([taker], step)

    def _with_returning(self, taker: int, step: int, *, is_any_work: bool) -> Entry | None:
        """The version before `step`, with those of its hunks that reverse `taker`."""
        now, back = self.versions[step : step + 2]
        base, result = self._lines(now), self._lines(back)
        if base is None or result is None:
            return now
        taken = self._difference(taker)
        may_come, may_go = taken.erased, taken.written
        if not is_any_work:
            recorded = [self._difference(n) for n in range(taker)]
            may_come &= frozenset().union(*(each.written for each in recorded))
            may_go &= frozenset().union(*(each.erased for each in recorded))
        patches = list(patches_between(base, result))
        returning = [
            patch
            for patch in patches
            if _visible(patch.lines) <= may_come
            and _visible(base[patch.start : patch.stop]) <= may_go
        ]
        if not any(_visible(p.lines) or _visible(base[p.start : p.stop]) for p in returning):
            return now
        if len(returning) == len(patches):
            return back
        return self._stored(b"".join(Patched(base, 0, len(base), returning)), like=now)

    def _carried_back(
        self, taker: int, step: int, target: Entry | None
    ) -> list[Entry | None] | None:
        """The versions after `taker` with the returning lines in, unless work is in their way."""
        carried = [target]
        for n in range(step - 1, taker, -1):
            if not self._changes(n):
                carried.append(carried[-1])
                continue
            sides = (carried[-1], self.versions[n + 1], self.versions[n])
            wanted, later, earlier = (self._text(entry) if entry else None for entry in sides)
            if wanted is None or later is None or earlier is None:
                return None
            merged = reverse_edit(wanted, later, [("", earlier)])
            if not isinstance(merged, bytes):
                return None
            carried.append(self._stored(merged, like=self.versions[n]))
        return carried[::-1]

    def _difference(self, step: int) -> _Difference:
        sides = (self.versions[step], self.versions[step + 1])
        if sides not in self._differences:
            old, new = map(self._lines, sides)
            erased: set[bytes] = set()
            written: set[bytes] = set()
            if old is not None and new is not None:
                for patch in patches_between(old, new):
                    erased |= _visible(old[patch.start : patch.stop])
                    written |= _visible(patch.lines)
            self._differences[sides] = _Difference(frozenset(erased), frozenset(written))
        return self._differences[sides]

    def _lines(self, entry: Entry | None) -> Lines | None:
        content = self._text(entry) if entry else b""
        return None if content is None else split_lines(content)

    def _text(self, entry: Entry) -> bytes | None:
        if entry.kind != "file" or entry.size > _MAX_BYTES:
            return None
        content = self._blobs.get(entry.blob)
        return content if is_text(content) else None

    def _stored(self, content: bytes, *, like: Entry | None) -> Entry:
        assert like  # A file that comes or goes has one hunk, which returns whole or not at all.
        return replace(like, blob=self._blobs.put(content), size=len(content))


def _visible(lines: Lines) -> frozenset[bytes]:
    return frozenset(filter(None, map(bytes.rstrip, lines)))
