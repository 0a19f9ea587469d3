"""Works out the changes that undo some snapshots, or merge a track. It writes to no workspace."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import groupby

from knockon.schemas.tree import Change, Entry, Tree, Unprotected, compose, lies_in, parents_of
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError
from knockon.workspace.databases import family
from knockon.workspace.diff.hunks import is_text
from knockon.workspace.diff.reformatting import can_follow, unformatted
from knockon.workspace.diff.renames import FileTrail, Lineages, find_renames, leaf
from knockon.workspace.snapshots import Snapshots
from knockon.workspace.undo.merge import Clash, reverse_stored_edit

EITHER = " or "
"""Joins the actions in the label of a step that any of them could have made."""


@dataclass(frozen=True, slots=True)
class UndoStep:
    """One snapshot's changes, to be undone or kept. `label` names it in messages."""

    changes: tuple[Change, ...]
    undone: bool
    label: str


@dataclass(frozen=True, slots=True)
class Conflict:
    """A path that cannot be taken back, and why."""

    path: str
    reason: str
    later: tuple[str, ...] = ()
    """The actions that are in the way."""
    since: tuple[str, ...] = ()
    """All that have changed the file since."""


@dataclass(frozen=True, slots=True)
class UndoPlan:
    """What an undo would do. With no changes and no conflicts, nothing is left to take back."""

    changes: tuple[Change, ...]
    conflicts: tuple[Conflict, ...]
    kept: tuple[Unprotected, ...]
    withheld: tuple[Change, ...] = ()
    """The changes that were worked out, if a conflict stops them."""


def plan_undo(steps: Sequence[UndoStep], tree: Tree, blobs: Blobs) -> UndoPlan:
    """The changes to `tree` that reverse the `undone` steps and keep the work of all others.

    `steps` run without a gap, oldest first, up to `tree`. Any conflict leaves `changes` empty.
    """
    lineages = Lineages(blobs)
    targets = []
    for undone, group in groupby(steps, key=lambda step: step.undone):
        run = list(group)
        if undone:
            # The states between adjacent steps need not be reachable, or even saved.
            changes = compose(change for step in run for change in step.changes)
            targets.append((lineages.append(run[0].label, changes, undone=True), run[0].label))
        else:
            for step in run:
                lineages.append(step.label, step.changes)
    planner = _Planner(lineages, tree, blobs)
    for index, label in reversed(targets):
        planner.reverse(index, label)
    return planner.finish()


class _Refusal(Exception):
    """One path cannot be reversed. Its arguments are those of a `Conflict`, less the path."""


def _blocked(trail: FileTrail, did: str, label: str = "") -> _Refusal:
    """`label` is the step at fault. Without it, all other work on the file is in the way."""
    is_known = label in trail.others
    label = label if is_known else trail.label
    reason = f"Later, {label} {did}. Undo {label} first, or make the change by hand."
    actions = (name for other in trail.others for name in other.split(EITHER))
    since = tuple(dict.fromkeys(filter(None, actions)))
    later = tuple(filter(None, label.split(EITHER))) if is_known else since
    return _Refusal(reason, later, since)


def _describe(clash: Clash, path: str) -> str:
    first, last = clash.lines[0], clash.lines[-1]
    where = f"{path}, line {first}" if first == last else f"{path}, lines {first}-{last}"
    return {
        "changed": f"changed the same lines ({where})",
        "inside": f"made an edit that cannot be separated from these lines ({where})",
        "ambiguous": f"edited among repeated lines that cannot be told apart ({where})",
        "moved": f"moved the same lines away from {where}",
    }[clash.cause]


class _Planner:
    """A plan in the making. It reverses steps, newest first, and adds each reversal as a step."""

    def __init__(self, lineages: Lineages, tree: Tree, blobs: Blobs) -> None:
        self._lineages = lineages
        self._tree = tree
        self._blobs = blobs
        self._result: dict[str, Entry | None] = {}
        self._made: list[Change] = []
        self._conflicts: dict[str, Conflict] = {}
        self._kept: dict[str, str] = {}

    def reverse(self, index: int, label: str) -> None:
        changes = self._lineages.changes(index)
        old_names = {new: old for old, new in self._lineages.renames(index).items()}
        renamed = set(old_names.values())
        self._made = []
        due: dict[str, Entry] = {}
        moves = {}
        vacated = set()
        for path, change in changes.items():
            origin = old_names.get(path, path)
            before, after = leaf(changes[origin].before), leaf(change.after)
            if path in renamed or (before is None and after is None):
                continue
            if before and before.reason_code == "special" and after is None:
                continue  # It had no content, and no backup would have any.
            trail = self._lineages.follow(path, index)
            if after is None and not (trail.passed_through(before) and self._get(trail.path)):
                # A file that only took over the deleted one's name is not followed.
                trail = self._lineages.at(path, leaf(self._get(path)))
            with self._noting_conflict(trail.path):
                if origin == path:
                    result = self._reverse_leaf(before, after, trail)
                    destination = trail.path
                    self._require_whole_database(path, index)
                else:
                    result = self._reverse_rename(changes[origin], change, trail)
                    destination = moves[trail.path] = origin
                if trail.path in vacated or (result and destination in due):
                    raise _blocked(trail, f"put another file at {destination}")
                if leaf(self._get(trail.path)):
                    vacated.add(trail.path)
                if result:
                    due[destination] = result
        for path in vacated:
            self._set(path, None)
        self._reverse_folders(changes, due)
        for path in sorted(due):
            with self._noting_conflict(path):
                self._place(path, due[path])
        made = compose(self._made)
        arrived = {change.path for change in made if change.after}
        renames = {new: old for new, old in moves.items() if old in arrived}
        self._lineages.append(label, made, renames, undone=True)

    def finish(self) -> UndoPlan:
        changes = compose(
            Change(path=path, before=self._tree.get(path), after=after)
            for path, after in self._result.items()
        )
        for change in changes:
            with self._noting_conflict(change.path):
                # The present content counts too: without it the undo could not be undone.
                for entry in (change.after, change.before):
                    if entry and entry.kind in ("file", "link"):
                        self._read(change.path, entry)
        conflicts = tuple(self._conflicts[path] for path in sorted(self._conflicts))
        kept = tuple(
            Unprotected(path=path, reason=reason)
            for path, reason in sorted(self._kept.items())
            if self._get(path)
        )
        if conflicts:
            return UndoPlan((), conflicts, kept, withheld=changes)
        return UndoPlan(changes, (), kept)

    @contextmanager
    def _noting_conflict(self, path: str) -> Iterator[None]:
        try:
            yield
        except _Refusal as refusal:
            self._conflicts.setdefault(path, Conflict(path, *refusal.args))

    def _get(self, path: str) -> Entry | None:
        return self._result[path] if path in self._result else self._tree.get(path)

    def _set(self, path: str, entry: Entry | None) -> None:
        self._made.append(Change(path=path, before=self._get(path), after=entry))
        self._result[path] = entry

    def _read(self, path: str, entry: Entry) -> bytes:
        try:
            return self._blobs.get(entry.blob)
        except MissingBlobError as error:
            raise _Refusal(
                f"{error} Without it {path} cannot be reversed safely. "
                "Restore the file from version control or a backup."
            ) from error

    def _reverse_leaf(
        self, before: Entry | None, after: Entry | None, trail: FileTrail
    ) -> Entry | None:
        """What should be at `trail.path` in place of the file or link that is there now."""
        path = trail.path
        now = leaf(self._get(path))
        if before and before.kind == "uncaptured":
            raise _Refusal(
                f"The earlier content of {path} was never saved ({before.reason}). "
                "Restore it from version control or a backup."
            )
        if now == before:
            return now
        if now and after and not before and after.kind == "uncaptured":
            if now.kind != "uncaptured":
                raise _blocked(trail, f"changed {path}, which this action created")
            self._kept[path] = f"deleting it could not be undone ({now.reason})"
            return now
        if now and now.kind == "uncaptured":
            raise _Refusal(
                f"The present content of {path} is not saved ({now.reason}), and undo would "
                "destroy it. Make the change by hand."
            )
        if now == after:
            return before
        if now is None:
            raise _blocked(trail, f"deleted {path}")
        if before is None:
            raise _blocked(trail, f"changed {path}, which this action created")
        if after is None:
            if trail.passed_through(before):
                return now
            raise _blocked(trail, f"created another {path}")
        if not before.kind == after.kind == now.kind == "file":
            raise _blocked(trail, f"replaced {path}")
        mode = self._reverse_mode(path, before, after, now)
        if now.blob == after.blob:
            return replace(before, mode=mode)
        if before.blob in (after.blob, now.blob):
            return replace(now, mode=mode)
        content = self._reverse_text(before, after, now, trail)
        return replace(now, blob=self._blobs.put(content), size=len(content), mode=mode)

    def _require_whole_database(self, path: str, index: int) -> None:
        """One file of a database must not be taken back if another was changed later."""
        names = family(path)
        entries = {name: self._lineages.last_leaf(name) or self._tree.get(name) for name in names}
        main, *_ = entries.values()
        for name, entry in entries.items():
            if name == path or not (entry and main and main.kind == "file"):
                continue
            trail = self._lineages.follow(name, index)
            is_same = not trail.others or self._lineages.is_as_at(name, index, self._get(name))
            if not is_same and not is_text(self._read(path, main)):
                raise _blocked(trail, f"changed {name}, which is one database with {path}")

    def _reverse_mode(self, path: str, before: Entry, after: Entry, now: Entry) -> int:
        if before.mode == after.mode:
            return now.mode
        if now.mode not in (before.mode, after.mode):
            raise _blocked(self._lineages.at(path), f"changed the mode of {path} again")
        return before.mode

    def _reverse_text(self, before: Entry, after: Entry, now: Entry, trail: FileTrail) -> bytes:
        if not all(is_text(self._read(trail.path, entry)) for entry in (before, after, now)):
            raise _blocked(trail, f"changed {trail.path}, which is binary and cannot be merged")
        versions = []
        for label, entry in trail.versions:
            # If it is missing, the next version's diff covers this step too.
            with suppress(MissingBlobError):
                if entry and entry.kind == "file" and is_text(self._blobs.get(entry.blob)):
                    versions.append((label, entry.blob))
        versions.append((trail.label, now.blob))
        merged = reverse_stored_edit(before.blob, after.blob, versions, self._blobs.get)
        if not isinstance(merged, Clash):
            return merged
        # A formatter is in nobody's way: the lines that it reshaped go, whatever their shape.
        if can_follow(trail.path, max(before.size, after.size, now.size)):
            old, new, current = (self._blobs.get(entry.blob) for entry in (before, after, now))
            restored = unformatted(trail.path, old, new, current)
            if restored != current:
                versions.append((trail.label, self._blobs.put(restored)))
                again = reverse_stored_edit(before.blob, after.blob, versions, self._blobs.get)
                if not isinstance(again, Clash):
                    return again
        raise _blocked(trail, _describe(merged, trail.path), merged.label)

    def _reverse_rename(self, source: Change, target: Change, trail: FileTrail) -> Entry | None:
        """What should be at the old name."""
        if trail.path not in (source.path, target.path):
            raise _blocked(trail, f"renamed {target.path} again, to {trail.path}")
        if not leaf(self._get(trail.path)) and self._get(source.path) == source.before:
            return None
        return self._reverse_leaf(source.before, target.after, trail)

    def _reverse_folders(self, changes: dict[str, Change], due: dict[str, Entry]) -> None:
        created = []
        for path, change in changes.items():
            before, after, now = (
                None if leaf(entry) else entry
                for entry in (change.before, change.after, self._get(path))
            )
            if before and after and now:
                with self._noting_conflict(path):
                    self._set(path, replace(now, mode=self._reverse_mode(path, before, after, now)))
            elif before and not after and not now:
                due[path] = before
            elif now and after and not (change.before and change.before.kind == "uncaptured"):
                created.append(path)
        if not created:
            return
        # All that a new folder holds arrived in these steps, so the tree need not be searched.
        held: dict[str, list[str]] = {path: [] for path in created}
        for path in self._lineages.touches.keys() | due.keys():
            held.get(path.rpartition("/")[0], []).append(path)
        for path in sorted(created, reverse=True):
            if any(child in due or self._get(child) for child in held[path]):
                self._kept.setdefault(path, "it holds files that this undo does not remove")
            else:
                self._set(path, None)

    def _place(self, path: str, entry: Entry) -> None:
        present = self._get(path)
        if present and present != entry:
            if present.kind == "folder":
                raise _Refusal(
                    f"{path} is now a folder that holds other work. Move it away and undo again."
                )
            raise _blocked(self._lineages.at(path), f"created another {path}")
        if parent := path.rpartition("/")[0]:
            above = self._get(parent)
            if above is None:
                self._place(parent, self._lineages.last_folder(parent))
            elif above.kind != "folder":
                raise _blocked(self._lineages.at(parent), f"replaced the folder {parent}")
        self._set(path, entry)


def plan_merge(snapshots: Snapshots, blobs: Blobs, result: int, head: int, tree: Tree) -> UndoPlan:
    """The changes that bring a track's snapshot `result` into `tree`, which is `head`.

    Edits made since the track forked are kept. To add a change is to undo its reverse.
    """
    own = snapshots.snapshot(result)
    reverse = tuple(change.inverted() for change in snapshots.changes(own))
    steps = [UndoStep(changes=reverse, undone=True, label=own.track)]
    return plan_undo([*steps, *_steps(snapshots, own.parent, head, {})], tree, blobs)


def plan_without(
    snapshots: Snapshots, blobs: Blobs, ids: Collection[int], head: int, tree: Tree
) -> UndoPlan:
    """The changes that take these snapshots out of `tree`, which is `head`."""
    whole = {each: {c.path for c in snapshots.changes(snapshots.snapshot(each))} for each in ids}
    return plan_without_parts(snapshots, blobs, whole, head, tree)


def plan_without_parts(
    snapshots: Snapshots, blobs: Blobs, parts: Mapping[int, Collection[str]], head: int, tree: Tree
) -> UndoPlan:
    """The same for only these paths of each snapshot."""
    first = snapshots.snapshot(min(parts))
    return plan_undo(list(_steps(snapshots, first.parent, head, parts)), tree, blobs)


def linked_paths(
    snapshots: Snapshots, blobs: Blobs, ids: Collection[int], head: int, paths: Collection[str]
) -> set[str]:
    """`paths`, and the others that an undo of these snapshots cannot separate from them.

    Those are a file's earlier names, both ends of a rename that is undone, and the other files of
    a database.
    """
    linked = set(paths)
    if not (paths and ids):
        return linked
    steps = snapshots.between(snapshots.snapshot(min(ids)).parent, head)
    changed = {c.path for step in steps if step.id in ids for c in snapshots.changes(step)}
    size = 0
    while size != len(linked):
        size = len(linked)
        for step in reversed(steps):
            changes = snapshots.changes(step)
            if not any(_comes_or_goes(c) and lies_in(c.path, linked) for c in changes):
                continue
            for old, new in find_renames(changes, blobs).items():
                if lies_in(new, linked) and not lies_in(old, linked):
                    linked.add(old)
                elif step.id in ids and lies_in(old, linked) and not lies_in(new, linked):
                    linked.add(new)
        linked |= {other for path in linked for other in family(path) if other in changed}
    return linked


def _comes_or_goes(change: Change) -> bool:
    return bool(leaf(change.before)) != bool(leaf(change.after))


def _steps(
    snapshots: Snapshots, after: int | None, head: int, undone: Mapping[int, Collection[str]]
) -> Iterator[UndoStep]:
    """Undone steps are put next to each other where the work between them is on other paths.

    Adjacent steps are reversed as one, which needs none of the states between them.
    """
    waiting: list[UndoStep] = []
    touched: set[str] = set()
    above: set[str] = set()
    for snapshot in snapshots.between(after, head):
        changes = snapshots.changes(snapshot)
        paths = undone.get(snapshot.id, ())
        label = EITHER.join(snapshot.actions)
        if own := [change for change in changes if change.path in paths]:
            if any(c.path in above or lies_in(c.path, touched) for c in own):
                yield from waiting
                waiting, touched, above = [], set(), set()
            yield UndoStep(tuple(own), undone=True, label=label)
        if kept := [change for change in changes if change.path not in paths]:
            waiting.append(UndoStep(tuple(kept), undone=False, label=label))
            touched.update(change.path for change in kept)
            above.update(parents_of(change.path for change in kept))
    yield from waiting
