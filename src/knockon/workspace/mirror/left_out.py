"""Gives a mirror that cannot have overlays its own copy of, or links to, what snapshots omit."""

import contextlib
import os
import shutil
import stat
from pathlib import Path
from typing import TypeAlias

from knockon.files import mtime_ns, remove_tree

NODE_MODULES = "node_modules"
_PACKAGE_STORES = frozenset({".pnpm", ".store", ".bun", ".deno", ".prisma"})
"""The hidden folders in it that hold packages. The others are caches."""
_MAX_LAUNCHER_BYTES = 2**20
_MAX_ENTRIES = 5000
_MAX_BYTES = 64 * 2**20
_MAX_NEIGHBOURS = 2000

_Stamps: TypeAlias = dict[str, tuple[int, int]]
_Layout: TypeAlias = "dict[str, str | Path | _Layout]"
"""For each name: a link's target, a file to copy, or a folder's own layout."""


class SmallCopy:
    """A copy of a small file or folder, such as build output, which a program may build anew."""

    def __init__(self, real: Path, own: Path) -> None:
        self._real, self._own = real, own
        self._as_copied: tuple[_Stamps, _Stamps | None] | None = None

    def provide(self, *, verify: bool) -> bool:
        """False if it is too large. With `verify`, also take back what a program wrote."""
        if self._as_copied and not verify:
            return True
        real = _stamps_in(self._real)
        if real is None:
            self._as_copied = None
            return False
        if self._as_copied != (real, _stamps_in(self._own)):
            remove_tree(self._own)
            # A build may be under way. It changes the stamps, so the next call copies again.
            with contextlib.suppress(OSError):
                if self._real.is_symlink():
                    self._own.symlink_to(self._real.resolve())
                elif self._real.is_dir():
                    shutil.copytree(self._real, self._own, symlinks=True)
                else:
                    shutil.copy2(self._real, self._own)
            self._as_copied = (real, _stamps_in(self._own))
        return True


def _stamps_in(top: Path) -> _Stamps | None:
    """The size and time of all that is there; `None` if that is too much to copy."""
    found: _Stamps = {}
    size = 0
    pending = [str(top)]
    while pending:
        path = pending.pop()
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            found[path] = (status.st_size, status.st_ctime_ns)
            size += status.st_size
            if stat.S_ISDIR(status.st_mode):
                pending += (f"{path}/{name}" for name in os.listdir(path))
        if len(found) + len(pending) > _MAX_ENTRIES or size > _MAX_BYTES:
            return None
    return found


def link_neighbours(real: Path, own: Path, top: Path) -> None:
    """Make `../x` from `own` lead where it does from `real`, in each folder up to `top`."""
    while own != top:
        with contextlib.suppress(OSError):
            names = os.listdir(real.parent)
            present = {*os.listdir(own.parent), ".git"}
            for name in set(names) - present if len(names) <= _MAX_NEIGHBOURS else ():
                (own.parent / name).symlink_to(real.parent / name)
        real, own = real.parent, own.parent


class NodeModules:
    """A mirror's own `node_modules`: links to the installed packages, and to the mirror's own.

    A link to the whole real folder would lead `@scope/pkg -> ../../packages/pkg` to the live tree,
    and would let tools write their caches there.
    """

    def __init__(self, path: str, workspace: Path, mirror: Path, view: Path | None = None) -> None:
        """`view` is where programs see the mirror, if that is not where it lies."""
        self._real, self._own = workspace / path, mirror / path
        self._workspace = workspace.resolve()
        self._mirror = mirror
        self._view = view or mirror
        self._layout: _Layout = {}
        self._stamps: dict[Path, int | None] = {}

    def provide(self, *, verify: bool) -> None:
        """Follow what is installed. With `verify`, also take back what a program wrote."""
        if not self._own.parent.resolve().is_relative_to(self._mirror.resolve()):
            return  # A program put a link there, and what lies behind it is not ours to tidy.
        moved = not self._stamps or any(mtime_ns(f) != was for f, was in self._stamps.items())
        if moved:
            self._stamps = {}
            self._layout = self._read_layout(self._real)
        if moved or verify or self._own.is_symlink() or not self._own.is_dir():
            self._lay_out(self._own, self._layout)

    def _read_layout(self, folder: Path) -> _Layout:
        self._stamps[folder] = mtime_ns(folder)
        layout: _Layout = {}
        # An install may be under way. It moves the stamp, so the next call looks again.
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name
                if (name == ".bin" or name.startswith("@")) and entry.is_dir():
                    layout[name] = self._read_layout(Path(entry.path))
                elif entry.is_file(follow_symlinks=False):
                    # pnpm's launchers find their package from where they themselves lie.
                    is_small = entry.stat().st_size <= _MAX_LAUNCHER_BYTES
                    layout[name] = Path(entry.path) if is_small else entry.path
                elif not name.startswith(".") or name in _PACKAGE_STORES:
                    layout[name] = self._target(entry.path) if entry.is_symlink() else entry.path
        return layout

    def _target(self, link: str) -> str:
        real = Path(os.path.realpath(link))
        if real.is_relative_to(self._workspace):
            inside = real.relative_to(self._workspace)
            if NODE_MODULES not in inside.parts:
                return str(self._view / inside)
        return link

    def _lay_out(self, folder: Path, layout: _Layout) -> None:
        if folder.is_symlink() or not folder.is_dir():
            remove_tree(folder)
            folder.mkdir()
        folder.chmod(0o755)
        kept = set()
        for entry in list(os.scandir(folder)):
            if _fits(entry, layout.get(entry.name)):
                kept.add(entry.name)
            else:
                remove_tree(Path(entry.path))
        for name, wanted in layout.items():
            if isinstance(wanted, dict):
                self._lay_out(folder / name, wanted)
            elif name in kept:
                continue
            elif isinstance(wanted, str):
                (folder / name).symlink_to(wanted)
            else:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    shutil.copy2(wanted, folder / name)


def _fits(entry: os.DirEntry[str], wanted: "str | Path | _Layout | None") -> bool:
    if isinstance(wanted, Path):
        is_file = entry.is_file(follow_symlinks=False)
        return is_file and entry.stat().st_mtime_ns == mtime_ns(wanted)
    if isinstance(wanted, str):
        return entry.is_symlink() and os.readlink(entry.path) == wanted
    return wanted is not None
