"""Writes an undo to the workspace, all or nothing, even across a kill."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from knockon.errors import KnockonError
from knockon.files import sync
from knockon.schemas.tree import Change
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError
from knockon.workspace.diff.renames import leaf
from knockon.workspace.safe_files import SafeFiles, is_folder, parent_of, state_of
from knockon.workspace.undo import journal as journals
from knockon.workspace.undo.apply import ConcurrentChange, Transition, bytecode_in
from knockon.workspace.undo.in_use import WatchedFiles, find_in_use, writes
from knockon.workspace.undo.journal import Journal, Phase


class StaleRestoreError(KnockonError):
    """The workspace is not what the undo was planned for."""


@dataclass(frozen=True, slots=True)
class Recovered:
    """What became of a restore that was interrupted."""

    note: str
    completed: bool
    """Whether the restore was carried forward, apart from `left`, rather than reversed."""
    changes: tuple[Change, ...]
    """Those of the plan that are in effect on disk."""
    left: tuple[str, ...]
    """Paths that hold someone else's work, or that could not be put right."""


def restore(
    root: Path, changes: Sequence[Change], blobs: Blobs, *, journal: Path, note: str
) -> None:
    """Make the changes on disk, or raise `KnockonError` having made none.

    On success `journal` stays until `forget`. A folder to be removed stays if it still holds
    anything but bytecode.
    """
    if journal.exists():
        raise KnockonError(
            "Nothing was undone: an earlier undo is unfinished. Restart Knockon to finish it."
        )
    files = SafeFiles(root)
    try:
        _require_as_planned(files, changes)
        if in_use := find_in_use(root, changes):
            reasons = " ".join(f"{each.path}: {each.reason}" for each in in_use[:3])
            raise KnockonError(f"Nothing was written, since a file is in use. {reasons}")
        displaced = WatchedFiles(root, (change.path for change in changes if writes(change)))
        _sync_blobs(changes, blobs)
        record = Journal(
            note=note,
            token=secrets.token_hex(6),
            changes=tuple(changes),
            read_only=_read_only_parents(files, changes),
        )
        journals.save(journal, record)
    except OSError as error:
        with suppress(OSError):
            journals.forget(journal)
        raise _failure("the undo", error, "Nothing was changed.") from error

    transition = Transition(files, blobs, record)
    subject = "the undo"

    def stop(path: str, error: Exception) -> None:
        nonlocal subject
        subject = path
        raise error

    try:
        transition.run(changes, stop)
        # A process may have opened a file between `find_in_use` and the swap.
        if opened := displaced.writers():
            raise ConcurrentChange(min(opened))
        transition.verify()
        transition.tidy(changes)
        journals.mark(journal, Phase.DONE)
    except (ConcurrentChange, OSError, MissingBlobError) as error:
        begun = [c for c in changes if c.path in transition.touched or _keeps_folder(c)]
        if _reverse(transition, begun, journal):
            journals.forget(journal)
            outcome = "Everything was put back."
        else:
            outcome = "Some files could not be put back; restart Knockon to finish that."
        if transition.rescued:
            outcome += f" Content with nowhere to go is in {', '.join(transition.rescued)}."
        raise _failure(subject, error, outcome) from error


def recover(root: Path, blobs: Blobs, *, journal: Path) -> Recovered | None:
    """Finish an interrupted restore, or reverse it if it cannot be finished.

    Safe to interrupt and repeat. `journal` stays until `forget`.
    """
    loaded = journals.load(journal)
    if loaded is None:
        journals.forget(journal)
        return None
    phase, record = loaded
    files = SafeFiles(root)
    transition = Transition(files, blobs, record)
    # A process that was started since the kill keeps the files that it has opened.
    held = {each.path for each in find_in_use(root, record.changes) if each.pids}
    if phase is Phase.APPLYING and any(
        change.path in held and not _has_effect(files, change) for change in record.changes
    ):
        phase = Phase.REVERSING
    if phase is Phase.APPLYING:
        try:
            transition.run(record.changes, _unless_concurrent)
            transition.tidy(record.changes)
            is_whole = all(_has_effect(files, c) or _stays(files, c) for c in record.changes)
            phase = Phase.DONE if is_whole else Phase.PARTLY
            journals.mark(journal, phase)
        except (OSError, MissingBlobError):
            phase = Phase.REVERSING
    if phase is Phase.REVERSING:
        _reverse(transition, [c for c in record.changes if c.path not in held], journal)

    completed = phase in (Phase.DONE, Phase.PARTLY)
    effective, left = [], []
    for change in record.changes:
        try:
            now = files.look(change.path)
            stayed = completed and _stays(files, change)
        except OSError:
            left.append(change.path)
            continue
        if now == state_of(change.after):
            effective.append(change)
        if now != state_of(change.after if completed else change.before) and not stayed:
            left.append(change.path)
    return Recovered(record.note, completed, tuple(effective), (*left, *transition.rescued))


def made_in_full(root: Path, *, journal: Path) -> tuple[Change, ...]:
    """The changes of a restore that was once whole, whatever has been written over them since."""
    loaded = journals.load(journal)
    if loaded is None or loaded[0] is not Phase.DONE:
        return ()
    try:
        return tuple(change for change in loaded[1].changes if not _stays(SafeFiles(root), change))
    except OSError:
        return ()


def staying_folders(root: Path, changes: Sequence[Change]) -> list[str]:
    """Folders that the changes remove, but that hold more than they and bytecode, such as .git."""
    files = SafeFiles(root)
    going = {change.path for change in changes if change.after is None}
    staying = []
    for path in sorted(going, reverse=True):
        with suppress(OSError):  # The restore itself says what is wrong with it.
            if is_folder(files.look(path)):
                rest = [name for name in files.names(path) if f"{path}/{name}" not in going]
                if rest and (rest != ["__pycache__"] or bytecode_in(files, path) is None):
                    going.remove(path)
                    staying.append(path)
    return staying


def _unless_concurrent(path: str, error: Exception) -> None:
    if not isinstance(error, ConcurrentChange):
        raise error


def _has_effect(files: SafeFiles, change: Change) -> bool:
    return files.look(change.path) == state_of(change.after)


def _stays(files: SafeFiles, change: Change) -> bool:
    """Whether it removes a folder that is there all the same."""
    return change.after is None and not leaf(change.before) and is_folder(files.look(change.path))


def _keeps_folder(change: Change) -> bool:
    return is_folder(change.before) and is_folder(change.after)


def _reverse(transition: Transition, changes: Sequence[Change], journal: Path) -> bool:
    """Put back as much as possible, and say whether that was all that is ours to put back."""
    errors: list[Exception] = []
    inverse = [change.inverted() for change in changes]
    with suppress(OSError):
        journals.mark(journal, Phase.REVERSING)
    try:
        transition.run(inverse, lambda path, error: errors.append(error))
        transition.tidy(inverse)
    except OSError:
        return False
    if not all(isinstance(error, ConcurrentChange) for error in errors):
        return False
    with suppress(OSError):
        journals.mark(journal, Phase.REVERSED)
    return True


def _failure(subject: str, error: Exception, outcome: str) -> KnockonError:
    if isinstance(error, ConcurrentChange):
        return StaleRestoreError(
            f"Did not undo: {error} was changed while the undo ran, and that change is kept. "
            f"{outcome} Run the undo again."
        )
    cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
    return KnockonError(
        f"Could not write {subject}: {cause}. {outcome} Put that right and run the undo again."
    )


def _stale(problem: str, remedy: str = "Run the undo again.") -> StaleRestoreError:
    return StaleRestoreError(f"Did not undo: {problem}. Nothing was changed. {remedy}")


def _require_as_planned(files: SafeFiles, changes: Sequence[Change]) -> None:
    planned = {change.path: change for change in changes}
    for change in changes:
        path, parent = change.path, parent_of(change.path)
        unsaved = any(e and e.kind == "uncaptured" for e in (change.before, change.after))
        if unsaved or not {"", ".", "..", ".git"}.isdisjoint(path.split("/")):
            raise KnockonError(
                f"Did not undo: {path} is not a path that Knockon protects now, and `knockon "
                "status` says why. Move away what is there and undo again, or change it by hand."
            )
        above = state_of(planned[parent].after) if parent in planned else files.look(parent)
        if change.after and not is_folder(above):
            raise _stale(f"{parent} is no longer a real folder")
        now = files.look(path)
        if now != state_of(change.before):
            raise _stale(f"{path} has changed since the undo was planned")
        if is_folder(now) and leaf(change.after):
            _require_emptied(files, path, planned)


def _require_emptied(files: SafeFiles, folder: str, planned: dict[str, Change]) -> None:
    """A folder that has to make way for a file cannot stay behind."""
    for name in files.names(folder):
        path = f"{folder}/{name}"
        if path in planned:
            if is_folder(planned[path].before):
                _require_emptied(files, path, planned)
        elif name != "__pycache__" or bytecode_in(files, folder) is None:
            remedy = "Move it away and run the undo again."
            raise _stale(f"{path} is in a folder that has to be replaced", remedy)


def _sync_blobs(changes: Sequence[Change], blobs: Blobs) -> None:
    """After this, either side can be rebuilt even if the power fails."""
    needed = {e.blob: c.path for c in changes for e in (c.before, c.after) if e and leaf(e)}
    for blob, path in needed.items():
        try:
            blobs.get(blob)
        except MissingBlobError as error:
            raise KnockonError(
                f"Did not undo {path}. {error} Nothing was changed. "
                "Restore the file from version control or a backup."
            ) from error
    for file in blobs.files_of(needed):
        sync(file)


def _read_only_parents(files: SafeFiles, changes: Sequence[Change]) -> dict[str, int]:
    parents = {parent_of(change.path) for change in changes} - {change.path for change in changes}
    states = {path: files.look(path) for path in parents}
    modes = {path: state.mode for path, state in states.items() if state and is_folder(state)}
    return {path: mode for path, mode in modes.items() if ~mode & 0o700}
