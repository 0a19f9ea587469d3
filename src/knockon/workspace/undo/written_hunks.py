"""Splits what an action changed into hunks, follows them, and plans the undo of only some."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, islice, takewhile

from knockon.schemas.records import GuiltyHunk, Snapshot, WrittenHunk
from knockon.schemas.tree import Change, Entry, Tree, parents_of, shown_paths
from knockon.threads import give_way
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError
from knockon.workspace.blobs.encoding import digest
from knockon.workspace.diff.hunks import Hunk, find_hunks, is_text
from knockon.workspace.diff.long_text import Lines, split_lines
from knockon.workspace.diff.reformatting import reshaped
from knockon.workspace.diff.renames import Lineages
from knockon.workspace.snapshots import Snapshots
from knockon.workspace.undo.plan import EITHER, UndoPlan, UndoStep, plan_undo

_MAX_SPLIT_BYTES = 1_000_000
_MAX_LISTED_LINES = 50


class WrittenHunks:
    """The reader of recorded hunks. It keeps what it reads, so make one for each piece of work.

    Consecutive snapshots with the same owners count as one change, which the last of them names.
    Every method blocks, and may raise `MissingBlobError`.
    """

    def __init__(self, snapshots: Snapshots, blobs: Blobs) -> None:
        self._snapshots = snapshots
        self._blobs = blobs
        self._changes = cache(self._read_changes)
        self._unsaved: dict[str, bytes] = {}

    def get(self, blob: str) -> bytes:
        """Content by its hash, that of `change_by` included."""
        return self._unsaved[blob] if blob in self._unsaved else self._blobs.get(blob)

    def of(self, own: Sequence[Snapshot]) -> list[WrittenHunk]:
        """All the hunks of one action's snapshots."""
        continued = {snapshot.parent for snapshot in own}
        hunks = []
        for snapshot in (each.id for each in own if each.id not in continued):
            changes = self._changes(snapshot)
            for path in shown_paths(list(changes.values())):
                give_way()
                spans = self._spans(changes[path]) or [None]
                hunks += [WrittenHunk(snapshot=snapshot, path=path, span=span) for span in spans]
        return hunks

    def file_change(self, hunk: WrittenHunk) -> Change:
        """The whole change to the path, of which `hunk` is a part."""
        return self._changes(hunk.snapshot)[hunk.path]

    def change_by(self, hunks: Sequence[WrittenHunk]) -> Change:
        """What some hunks of one `file_change` did, as if they had been made last."""
        change = self.file_change(hunks[0])
        spans = sorted(hunk.span for hunk in hunks if hunk.span)
        old, new = self._lines(change.before), self._lines(change.after)
        if not spans or old is None or new is None:
            return change
        assert change.after
        lines: list[bytes] = []
        done = 0
        for old_start, old_stop, new_start, new_stop in spans:
            lines += new[done:new_start]
            lines += old[old_start:old_stop]
            done = new_stop
        content = b"".join([*lines, *new[done:]])
        blob = digest(content)
        self._unsaved[blob] = content
        return replace(change, before=replace(change.after, blob=blob, size=len(content)))

    def plan_without(self, hunks: Collection[WrittenHunk], last: int, tree: Tree) -> UndoPlan:
        """The changes that take only these hunks out of `tree`, which is the snapshot `last`."""
        by_file: dict[int, dict[str, list[WrittenHunk]]] = {}
        for hunk in set(hunks):
            by_file.setdefault(hunk.snapshot, {}).setdefault(hunk.path, []).append(hunk)
        steps = []
        for snapshot in self._snapshots.between(min(by_file) - 1, last):
            label = EITHER.join(snapshot.actions)
            if snapshot.id in by_file:
                kept, undone = self._divided(snapshot.id, by_file[snapshot.id].values())
                steps.append(UndoStep(kept, undone=False, label=label))
                steps.append(UndoStep(undone, undone=True, label=label))
            else:
                steps.append(UndoStep(self._snapshots.changes(snapshot), undone=False, label=label))
        plan = plan_undo(steps, tree, self._blobs)
        # A folder that the action made stays without a word, if the rest of its work is in there.
        paths = {hunk.path for hunk in hunks}
        return replace(plan, kept=tuple(each for each in plan.kept if each.path in paths))

    def located(self, hunks: Sequence[WrittenHunk], last: int) -> tuple[GuiltyHunk, ...]:
        """Where they are in the snapshot `last`; in a file that is gone, where they last were."""
        later = self._snapshots.between(min(hunk.snapshot for hunk in hunks), last)
        lineages = Lineages(self._blobs)
        for snapshot in later:
            lineages.append("", self._snapshots.changes(snapshot))
        found = []
        for hunk in hunks:
            written = self.file_change(hunk).after
            passed = sum(snapshot.id <= hunk.snapshot for snapshot in later)
            trail = lineages.follow(hunk.path, passed - 1)
            versions = [written, *(entry for _, entry in trail.versions)]
            now = next(filter(None, reversed(versions)), None)
            was, lines = self._lines(written) or (), self._lines(now) or ()
            place = range(len(lines))
            if hunk.span:
                place = _moved(trail.path, range(*hunk.span[2:]), was, lines)
            found.append(
                GuiltyHunk(
                    path=trail.path,
                    line=max(1, min(place.start + 1, len(lines))),
                    lines=tuple(number + 1 for number in islice(place, _MAX_LISTED_LINES)),
                    written=hunk,
                )
            )
        return tuple(sorted(found, key=lambda hunk: (hunk.path, hunk.line)))

    def _read_changes(self, last: int) -> dict[str, Change]:
        snapshots = self._snapshots
        owners = snapshots.snapshot(last).actions
        run = takewhile(
            lambda each: each.actions == owners and not each.arrival, snapshots.back_to(None, last)
        )
        return {change.path: change for change in snapshots.changes_in(list(run)[::-1])}

    def _spans(self, change: Change) -> list[tuple[int, int, int, int] | None]:
        """None for a change that is all of a piece: a file that comes or goes, a binary, a mode."""
        before, after = change.before, change.after
        if not (before and after and before.mode == after.mode):
            return []
        try:
            old, new = self._lines(before), self._lines(after)
        except MissingBlobError:
            return []
        if old is None or new is None:
            return []
        pieces = (piece for hunk in find_hunks(old, new) for piece in _pieces(hunk, old, new))
        return [(a, b, c, d) for a, b, c, d in pieces]

    def _lines(self, entry: Entry | None) -> Lines | None:
        if entry is None or entry.kind != "file" or entry.size > _MAX_SPLIT_BYTES:
            return None
        content = self._blobs.get(entry.blob)
        return split_lines(content) if is_text(content) else None

    def _divided(
        self, snapshot: int, files: Iterable[Sequence[WrittenHunk]]
    ) -> tuple[tuple[Change, ...], tuple[Change, ...]]:
        """Its changes as two steps: all but these hunks, and then these with their folders."""
        changes = self._changes(snapshot)
        undone = {change.path: change for change in map(self.change_by, files)}
        for change in undone.values():
            if change.before and change.before.blob in self._unsaved:
                self._blobs.put(self._unsaved.pop(change.before.blob))
        folders = (changes[path] for path in parents_of(undone) if path in changes)
        undone |= {each.path: each for each in folders if not (each.before and each.after)}
        kept = (
            replace(change, after=undone[path].before) if path in undone else change
            for path, change in changes.items()
        )
        return tuple(c for c in kept if c.before != c.after), tuple(undone.values())


def _pieces(hunk: Hunk, old: Lines, new: Lines) -> list[Hunk]:
    """A line-for-line change, cut wherever a line stayed as it was.

    The diff does not cut at lines that repeat, such as blank ones. Here an experiment checks it.
    """
    old_start, old_stop, new_start, new_stop = hunk
    if old_stop - old_start != new_stop - new_start:
        return [hunk]
    shift = new_start - old_start
    runs = groupby(range(old_start, old_stop), lambda at: old[at] != new[at + shift])
    changed = (list(run) for differs, run in runs if differs)
    return [Hunk(run[0], run[-1] + 1, run[0] + shift, run[-1] + 1 + shift) for run in changed]


def _moved(path: str, place: range, was: Lines, now: Lines) -> range:
    """Where some lines of one version are in another. If rewritten, where their successors are."""
    edits = list(find_hunks(was, now))
    is_touched = any(e.old_start <= place.stop and place.start < e.old_stop for e in edits)
    groups = reshaped(path, b"".join(was), b"".join(now)) if is_touched else []

    def successors(line: int) -> range:
        own = (g for g in groups if g.hunk.old_start <= line < g.hunk.old_stop)
        spread = [at for group in own for at, origins in group.origins.items() if line in origins]
        return range(spread[0], spread[-1] + 1) if spread else _successors(line, edits)

    start = successors(place.start).start
    return range(start, successors(place[-1]).stop if place else start)


def _successors(line: int, edits: Sequence[Hunk]) -> range:
    """The lines that stand for this one after the edits."""
    shift = 0
    for edit in takewhile(lambda each: each.old_start <= line, edits):
        shift = edit.new_stop - edit.old_stop
        is_line_for_line = shift == edit.new_start - edit.old_start
        if line < edit.old_stop and not is_line_for_line:
            return range(edit.new_start, edit.new_stop)
    return range(line + shift, line + shift + 1)
