"""Moves the workspace from one side of a journal to the other, from wherever it has got to.

No file is overwritten or deleted in place. It is swapped into a spare name and examined there,
so bytes that someone wrote at the last instant are still in hand. A spare is judged by its content
alone, which makes every method safe to interrupt and to repeat.
"""

import errno
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count

from knockon.schemas.tree import Change
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError
from knockon.workspace.diff.renames import leaf
from knockon.workspace.safe_files import FileState, SafeFiles, is_folder, parent_of, state_of
from knockon.workspace.undo.journal import Journal

_WRITABLE = 0o700


class ConcurrentChange(Exception):
    """Someone else changed a path, which is the message."""


def spare_folders(changes: Sequence[Change]) -> dict[str, str]:
    """For each path, the nearest folder above it that is there on both sides."""
    passing = {c.path for c in changes if _makes_folder(c) or _makes_folder(c.inverted())}
    folders = {}
    for change in changes:
        folder = parent_of(change.path)
        while folder in passing:
            folder = parent_of(folder)
        folders[change.path] = folder
    return folders


def bytecode_in(files: SafeFiles, folder: str) -> list[str] | None:
    """The files of the folder's `__pycache__`, if it has one that holds nothing else."""
    cache = f"{folder}/__pycache__"
    if not is_folder(files.look(cache)):
        return None
    paths = [f"{cache}/{name}" for name in files.names(cache)]
    plain = all(path.endswith(".pyc") and not is_folder(files.look(path)) for path in paths)
    return paths if plain else None


def _makes_folder(change: Change) -> bool:
    return is_folder(change.after) and not is_folder(change.before)


class Transition:
    """The writes for one journal, in either direction: `run`, then `verify`, then `tidy`."""

    def __init__(self, files: SafeFiles, blobs: Blobs, journal: Journal) -> None:
        self._files = files
        self._blobs = blobs
        self._journal = journal
        folders = spare_folders(journal.changes)
        self._stems = {
            change.path: f"{folders[change.path]}/.knockon-{journal.token}-{index}".lstrip("/")
            for index, change in enumerate(journal.changes)
        }
        self._modes = {path: [mode] for path, mode in journal.read_only.items()}
        for change in journal.changes:
            modes = [e.mode for e in (change.before, change.after) if e and e.kind == "folder"]
            if modes:
                self._modes[change.path] = modes
        self.touched: set[str] = set()
        self.rescued: list[str] = []

    def run(self, changes: Sequence[Change], on_error: Callable[[str, Exception], None]) -> None:
        """Make the changes, keeping what they displace. `on_error` may raise to stop early."""
        for path in sorted(self._modes):
            state = self._files.look(path)
            ours = state and is_folder(state) and state.mode in self._modes[path]
            if state and ours and ~state.mode & _WRITABLE:
                self._files.chmod(path, state.mode | _WRITABLE)
        ordered = sorted(changes, key=lambda change: change.path)
        work = [
            *((self._remove_leaf, c) for c in ordered if leaf(c.before) and not leaf(c.after)),
            *((self._remove_folder, c) for c in ordered[::-1] if _makes_folder(c.inverted())),
            *((self._make_folder, c) for c in ordered if _makes_folder(c)),
            *((self._put_leaf, c) for c in ordered if leaf(c.after)),
        ]
        for operation, change in work:
            try:
                operation(change)
            except (ConcurrentChange, OSError, MissingBlobError) as error:
                on_error(change.path, error)

    def verify(self) -> None:
        """Raise unless every file is as planned and nothing displaced has been written to."""
        for change in self._journal.changes:
            if leaf(change.after) and self._files.look(change.path) != state_of(change.after):
                raise ConcurrentChange(change.path)
            if self._foreign_spare(change):
                raise ConcurrentChange(change.path)

    def tidy(self, changes: Sequence[Change]) -> None:
        """Clear away the spares, give folders their final modes and make it all durable."""
        for change in self._journal.changes:
            if leaf(change.before) or leaf(change.after):
                self._clear_spares(change)
        wanted = {c.path: c.after.mode for c in changes if c.after and c.after.kind == "folder"}
        for path in sorted(self._modes, reverse=True):
            state = self._files.look(path)
            modes = self._modes[path]
            mode = wanted.get(path, modes[0])
            # A new folder may inherit the set-group-id bit.
            ours = {*modes, *(known | _WRITABLE for known in modes), _WRITABLE, 0o2000 | _WRITABLE}
            if state and is_folder(state) and state.mode != mode and state.mode in ours:
                self._files.chmod(path, mode)
        for path in {parent_of(path) for path in self._stems} | self._modes.keys():
            if is_folder(self._files.look(path)):
                self._files.sync(path)

    def _spares(self, path: str) -> dict[str, FileState | None]:
        names = (self._stems[path] + ending for ending in (".a", ".b"))
        return {name: self._files.look(name) for name in names}

    def _foreign_spare(self, change: Change) -> str | None:
        known = _known(change)
        spares = self._spares(change.path)
        return next((name for name, state in spares.items() if state not in known), None)

    def _free_spare(self, change: Change, *, besides: str = "") -> str:
        spares = self._spares(change.path)
        for name in sorted(spares, key=lambda name: spares[name] is not None):
            if name != besides and spares[name] in _known(change):
                if spares[name]:
                    # A rename onto another link to the same file would do nothing.
                    self._files.unlink(name)
                return name
        raise ConcurrentChange(change.path)

    def _remove_leaf(self, change: Change) -> None:
        now = self._files.look(change.path)
        if now == state_of(change.before):
            self.touched.add(change.path)
            self._files.set_aside(change.path, self._free_spare(change))
        elif now and not (change.after and is_folder(now)):
            raise ConcurrentChange(change.path)
        if self._foreign_spare(change):
            raise ConcurrentChange(change.path)

    def _remove_folder(self, change: Change) -> None:
        path = change.path
        if not is_folder(self._files.look(path)):
            return
        self.touched.add(path)
        try:
            if self._files.names(path) == ["__pycache__"]:
                if (bytecode := bytecode_in(self._files, path)) is None:
                    return
                for file in bytecode:
                    self._files.unlink(file)
                self._files.rmdir(f"{path}/__pycache__")
        except PermissionError:
            return  # Bytecode written by another user, such as a container's root.
        try:
            self._files.rmdir(path)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise

    def _make_folder(self, change: Change) -> None:
        now = self._files.look(change.path)
        if is_folder(now):
            return
        if now or not is_folder(self._files.look(parent_of(change.path))):
            raise ConcurrentChange(change.path)
        self.touched.add(change.path)
        self._files.mkdir(change.path)

    def _put_leaf(self, change: Change) -> None:
        path = change.path
        old, new = state_of(leaf(change.before)), state_of(change.after)
        now = self._files.look(path)
        spares = self._spares(path)
        if now == new or new is None:
            return
        mid_swap = now is None and all(spares.values())
        if (now != old and not mid_swap) or not is_folder(self._files.look(parent_of(path))):
            raise ConcurrentChange(path)
        self.touched.add(path)
        if now and now[:2] == new[:2]:
            self._files.chmod(path, new.mode)
            return
        # The displaced file is better than a copy: it needs no space and keeps its hard links.
        source = self._foreign_spare(change) or next((n for n in spares if spares[n] == new), None)
        if source is None:
            source = self._free_spare(change)
            draft = self._stems[path]
            self._files.unlink(draft)
            self._files.create(draft, new, self._blobs.get(new.blob), successor_of=path)
            self._files.set_aside(draft, source)
        self._install(change, source, occupied=now is not None)
        if self._foreign_spare(change):
            raise ConcurrentChange(path)

    def _install(self, change: Change, source: str, *, occupied: bool) -> None:
        try:
            if occupied and self._files.exchange(source, change.path):
                return
            if occupied:
                self._files.set_aside(change.path, self._free_spare(change, besides=source))
            self._files.move(source, change.path)
        except (FileExistsError, FileNotFoundError) as error:
            raise ConcurrentChange(change.path) from error

    def _clear_spares(self, change: Change) -> None:
        path = change.path
        if self._files.look(self._stems[path]):
            self._files.unlink(self._stems[path])
        if foreign := self._foreign_spare(change):
            now = self._files.look(path)
            if now in _known(change) and is_folder(self._files.look(parent_of(path))):
                with suppress(ConcurrentChange):  # Then it is still a spare, and is rescued below.
                    self._install(change, foreign, occupied=now is not None)
        for name, state in self._spares(path).items():
            if state is None:
                continue
            is_saved = state in _known(change) and self._blobs.find(state.blob) is not None
            if is_saved or state == self._files.look(path):
                self._files.unlink(name)
            else:
                self._rescue(name, path)

    def _rescue(self, spare: str, path: str) -> None:
        """Give the only copy of some bytes a name that a person will notice."""
        stem = f"{parent_of(spare)}/{path.rpartition('/')[2][:50]}.knockon-saved".lstrip("/")
        names = (f"{stem}-{number}" for number in count(1))
        name = next(name for name in names if not self._files.look(name))
        self._files.move(spare, name)
        self.rescued.append(name)


def _known(change: Change) -> tuple[FileState | None, ...]:
    """What a spare may hold if nobody else has written to it."""
    return None, state_of(leaf(change.before)), state_of(leaf(change.after))
