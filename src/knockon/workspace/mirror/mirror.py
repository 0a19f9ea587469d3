"""A scratch folder that holds exactly one tree, for observers to look at."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from knockon.files import remove_tree
from knockon.schemas.tree import Change, Entry, Tree, apply_changes
from knockon.threads import give_way, giving_way
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.exclusions import Role
from knockon.workspace.git.repository import Repository
from knockon.workspace.git.worktrees import in_main_worktree
from knockon.workspace.mirror.left_out import NODE_MODULES, NodeModules, SmallCopy, link_neighbours
from knockon.workspace.snapshots import Snapshots

_FOLDER = None
"""In place of a file's stamp."""
_EPOCH_S = 1_500_000_000
_STEADY_S = 2**20


class Mirror:
    """A tree, and a folder that holds it. Not thread-safe: one owner uses it at a time.

    `tree` and `read` follow `apply` at once; the folder at `root` follows at `materialise`.
    """

    def __init__(
        self,
        folder: Path,
        *,
        workspace: Path,
        blobs: Blobs,
        withheld: Callable[[str], bool] | None = None,
        mounted: bool = False,
        layered: bool = False,
        has_neighbours: bool = False,
    ) -> None:
        """A `mounted` one is seen at the workspace's path, with what it shares mounted on top.

        If it is `layered` too, those mounts take writes, so nothing has to be copied. One that
        `has_neighbours` has links to what lies beside the workspace, which only confinement guards.
        """
        self.folder = folder
        self.own_folder = folder.with_name(f"{folder.name}.own")
        """For whatever belongs to this mirror and is no part of the tree."""
        self.root = folder / _path_in_repository(workspace)
        self.view = workspace if mounted else self.root.resolve()
        """`root`, as the programs that run there see it."""
        self.mounted, self.layered = mounted, layered
        self.workspace = workspace
        self._main = in_main_worktree(workspace)
        self._borrowed: dict[str, NodeModules] = {}
        """The main tree's installed packages, where the workspace is a worktree without its own."""
        self._has_neighbours = has_neighbours and not mounted
        self.tree: dict[str, Entry] = {}
        self.snapshot = 0
        """The snapshot that `tree` is, or that an experiment started from."""
        self.overlay: Sequence[Change] = ()
        self.blobs = blobs
        self._withheld = withheld
        self._written: dict[str, int | None] = {}
        self._offered: Mapping[str, Role] = {}
        self._builds: Sequence[str] = ()
        self.secrets: set[str] = set()
        """The files that `tree` goes without."""
        self.shared: set[str] = set()
        """What the folder has of the things that snapshots leave out."""
        self.mounts: dict[str, Role] = {}
        """Those of them that are only mount points for the real ones."""
        self.emptied: set[str] = set()
        """Those that are build caches of its own, which begin empty."""
        self._copies: dict[str, SmallCopy] = {}
        self._node_modules: dict[str, NodeModules] = {}
        self._endings: dict[tuple[str, ...], set[str]] = {}
        self._due: set[str] | None = None
        """The paths that the folder lags behind in. `None` until there is a folder."""

    def begin_at(self, snapshot: int, tree: Tree) -> None:
        self.snapshot = snapshot
        self.apply(Change(path=path, before=None, after=entry) for path, entry in tree.items())

    def begin_like(self, other: "Mirror") -> None:
        """As `begin_at`, from a mirror with the same secrets and no overlay, and much quicker."""
        self.snapshot = other.snapshot
        self.tree = dict(other.tree)
        self.secrets = set(other.secrets)
        self._endings.clear()

    def follow(self, other: "Mirror") -> None:
        """Set `tree` to that of a mirror which has all the secrets."""
        paths = {*self.tree, *self.secrets, *other.tree}
        changes = (Change(path=p, before=self.tree.get(p), after=other.tree.get(p)) for p in paths)
        self.apply([c for c in changes if c.before != c.after or c.path in self.secrets])

    def move(self, snapshots: Snapshots, snapshot: int, overlay: Sequence[Change] = ()) -> None:
        """Set `tree` to another snapshot, with `overlay` on top in place of the last one."""
        delta = snapshots.delta(self.snapshot, snapshot)
        self.apply([*(change.inverted() for change in self.overlay), *delta, *overlay])
        self.snapshot, self.overlay = snapshot, overlay

    def apply(self, changes: Iterable[Change]) -> None:
        visible = [self._without_secret(change) for change in changes]
        apply_changes(self.tree, visible)
        for suffixes, paths in self._endings.items():
            touched = {change.path for change in visible if change.path.endswith(suffixes)}
            paths -= touched
            paths |= {path for path in touched if path in self.tree}
        if self._due is not None:
            self._due.update(change.path for change in visible)

    @property
    def has_all_secrets(self) -> bool:
        return self._withheld is None

    def withholds(self, path: str) -> bool:
        """Whether a file at `path` is a secret that `tree` goes without."""
        return self._withheld is not None and self._withheld(path)

    def read(self, path: str) -> bytes:
        """The bytes of a file in `tree`, whatever a program has done to the folder."""
        return self.read_blob(self.tree[path].blob)

    def read_blob(self, blob: str) -> bytes:
        """A file's bytes from any tree. Any thread may ask."""
        give_way()
        return self.blobs.get(blob)

    def files(self, *suffixes: str) -> list[str]:
        """The regular files with these endings, or all of them, sorted."""
        return sorted(
            path
            for path, entry in giving_way(self.tree.items())
            if entry.kind == "file" and path.endswith(suffixes or "")
        )

    def ending_in(self, suffixes: tuple[str, ...]) -> frozenset[str]:
        """The paths of any kind with these endings. Only the first call passes over `tree`."""
        if suffixes not in self._endings:
            self._endings[suffixes] = {path for path in self.tree if path.endswith(suffixes)}
        return frozenset(self._endings[suffixes])

    def relative(self, path: str) -> str | None:
        """The tree's name for a path that a tool printed, or `None` if it lies outside."""
        absolute = Path(os.path.normpath(self.view / path))
        top = next(filter(absolute.is_relative_to, (self.root, self.view)), None)
        return absolute.relative_to(top).as_posix() if top else None

    def materialise(
        self, shared: Mapping[str, Role] | None = None, *, verify: bool = False
    ) -> None:
        """Bring the folder up to `tree`, with those things in it that snapshots leave out.

        With `verify`, first take back whatever a program wrote there.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        if self._due is None:
            self._due = set(self.tree)
        if verify:
            self._sweep(self._due)
        offered, self._offered = self._offered, dict(shared or {})
        wanted = {path for path, role in self._offered.items() if self._may_share(path, role)}
        self._builds = [path for path in wanted if self._offered[path] in ("output", "build")]
        for path in self.shared - self._borrowed.keys():
            if path not in wanted or offered[path] != self._offered[path]:
                self._unshare(path)
        lent = self._lent()
        for path in self._borrowed.keys() - lent:
            del self._borrowed[path]
            self._unshare(path)
        self._remove_outdated(self._due)
        for path in sorted(self._due):
            give_way()
            if path in self.tree and self._has_parent(path):
                self._write(path, self.tree[path])
        self._due.clear()
        self.shared = {path for path in wanted if self._has_parent(path)}
        for path in self.shared:
            self._share(path, self._offered[path], verify=verify)
        for path in filter(self._has_parent, lent):
            self._borrow(path, verify=verify)
        if self._has_neighbours:
            link_neighbours(self.workspace, self.root, self.folder)

    def refresh(self, *, verify: bool = False) -> None:
        """`materialise`, with the same shared folders as last time."""
        self.materialise(self._offered, verify=verify)

    def is_intact(self, path: str, status: os.stat_result) -> bool:
        """Whether what is in the folder at `path` is still what `materialise` put there."""
        return path in self._written and self._written[path] == _stamp(status)

    def is_shared(self, path: str) -> bool:
        """Whether `path` still leads to the workspace's own."""
        target = self.root / path
        if path in self.mounts or path in self.emptied or path in self._copies:
            return target.exists() and not target.is_symlink()
        is_laid_out = path in self._node_modules or path in self._borrowed
        return target.is_dir() if is_laid_out else target.is_symlink()

    def _share(self, path: str, role: Role, *, verify: bool) -> None:
        real = self.workspace / path
        is_folder = real.is_dir()
        has_layer = self.layered and is_folder and not real.is_symlink()
        needs_own = role not in ("dependencies", "state") and not has_layer
        if needs_own and role == "build":
            self.emptied.add(path)
            self._make_empty(path, is_folder=is_folder)
        elif needs_own and self._copy(path, verify=verify):
            self.mounts.pop(path, None)
        elif self.mounted:
            self.mounts[path] = role
            self._make_empty(path, is_folder=is_folder)
        elif path.rpartition("/")[2] == NODE_MODULES:
            if path not in self._node_modules:
                self._node_modules[path] = NodeModules(path, self.workspace, self.root)
            self._node_modules[path].provide(verify=verify)
        elif not (link := self.root / path).is_symlink():
            remove_tree(link)
            link.symlink_to(self.workspace / path)

    def _lent(self) -> set[str]:
        if self._main is None:
            return set()
        folders = {os.path.dirname(path) for path in self.ending_in(("package.json",))}
        paths = {os.path.join(folder, NODE_MODULES) for folder in folders}
        lacking = paths - self._offered.keys() - self.tree.keys()
        return {path for path in lacking if (self._main / path).is_dir()}

    def _borrow(self, path: str, *, verify: bool) -> None:
        assert self._main
        if path not in self._borrowed:
            self._borrowed[path] = NodeModules(path, self._main, self.root, self.view)
        self._borrowed[path].provide(verify=verify)
        self.shared.add(path)

    def _make_empty(self, path: str, *, is_folder: bool) -> None:
        target = self.root / path
        if self.is_shared(path) and target.is_dir() == is_folder:
            return
        remove_tree(target)
        if is_folder:
            target.mkdir()
        else:
            target.touch()

    def _copy(self, path: str, *, verify: bool) -> bool:
        copy = self._copies.pop(path, None) or SmallCopy(self.workspace / path, self.root / path)
        if is_copied := copy.provide(verify=verify):
            self._copies[path] = copy
        return is_copied

    def _unshare(self, path: str) -> None:
        target = self.root / path
        # A program may have put a link on the way, and what lies behind that is not ours.
        if target.parent.resolve() == self.root.resolve().joinpath(path).parent:
            remove_tree(target)
        self.emptied.discard(path)
        for table in (self._node_modules, self._copies, self.mounts):
            table.pop(path, None)

    def _without_secret(self, change: Change) -> Change:
        if change.after and change.after.kind != "folder" and self.withholds(change.path):
            self.secrets.add(change.path)
            return Change(path=change.path, before=change.before, after=None)
        self.secrets.discard(change.path)
        return change

    def _may_share(self, path: str, role: Role) -> bool:
        """A dependency folder that was seen before it became one is an `uncaptured` entry."""
        real = self.workspace / path
        if not (os.path.isdir(real) or (os.path.isfile(real) and not self.withholds(path))):
            return False
        if role == "state" and not self.mounted:
            return False
        entry = self.tree.get(path)
        parent = path.rpartition("/")[0]
        return (not entry or entry.kind == "uncaptured") and (not parent or parent in self.tree)

    def _remove_outdated(self, due: set[str]) -> None:
        folders: set[str] = set()
        for path in sorted(due, reverse=True):
            if path in self._written and not self._is_kept_folder(path):
                remove_tree(self.root / path)
                if self._written.pop(path) is _FOLDER:
                    folders.add(path)
        if not folders:
            return
        # Whatever else was written below those folders went with them.
        for path in sorted(self._written):
            if path.rpartition("/")[0] in folders:
                del self._written[path]
                folders.add(path)
                due.add(path)

    def _is_kept_folder(self, path: str) -> bool:
        entry = self.tree.get(path)
        return bool(entry and entry.kind == "folder" and self._written[path] is _FOLDER)

    def _has_parent(self, path: str) -> bool:
        """Make the folders above `path`, unless one is a link that would lead a write outside."""
        parent = path.rpartition("/")[0]
        if not parent:
            return True
        if parent not in self._written:
            entry = self.tree.get(parent)
            if (entry and entry.kind != "folder") or not self._has_parent(parent):
                return False
            self._write(parent, Entry(kind="folder"))
        return self._written[parent] is _FOLDER

    def _write(self, path: str, entry: Entry) -> None:
        target = self.root / path
        if entry.kind == "uncaptured" or path in self._written:
            return
        remove_tree(target)
        if entry.kind == "folder":
            target.mkdir()
        elif entry.kind == "link":
            target.symlink_to(self._link_target(path))
        else:
            give_way()
            self.blobs.copy_to(target, entry.blob, entry.size)
            target.chmod(entry.mode | 0o400)
            if path.endswith((".py", ".pyi")):
                # Bytecode and mypy caches go by size and whole-second mtime, which two versions
                # can share. A time drawn from the content is the same only for the same bytes.
                mtime_s = _EPOCH_S + int(entry.blob[:7], 16)
                if self._is_newer_than_build(path):
                    # Or else `make` would take the last build for that of this content.
                    soon_s = (int(time.time()) // _STEADY_S + 1) * _STEADY_S
                    mtime_s = soon_s + int(entry.blob[:7], 16) // 4
                os.utime(target, (mtime_s, mtime_s))
        self._written[path] = _stamp(target.lstat())

    def _is_newer_than_build(self, path: str) -> bool:
        """Whether the workspace has build output that was made without the tree's file."""
        if not self._builds:
            return False
        try:
            built_at = min((self.workspace / each).stat().st_mtime for each in self._builds)
            real = self.workspace / path
            return real.stat().st_mtime > built_at or real.read_bytes() != self.read(path)
        except OSError:
            return True

    def _link_target(self, path: str) -> str:
        """Links into the workspace stay inside the mirror; others lead where they really do."""
        written = os.fsdecode(self.read(path))
        if self.mounted:
            return written
        real = Path(os.path.normpath((self.workspace / path).parent / written))
        if not real.is_relative_to(self.workspace):
            return str(real)
        if os.path.isabs(written) or self.relative(f"{path}/../{written}") is None:
            return str(self.root / real.relative_to(self.workspace))
        return written

    def _sweep(self, due: set[str]) -> None:
        intact: set[str] = set()
        pending = [(str(self.root), "")]
        while pending:
            current, above = pending.pop()
            os.chmod(current, 0o755)
            for child in list(os.scandir(current)):
                give_way()
                path = above + child.name
                if path == ".git" or path in self.shared:
                    continue
                if not self.is_intact(path, child.stat(follow_symlinks=False)):
                    remove_tree(Path(child.path))
                    continue
                intact.add(path)
                if child.is_dir(follow_symlinks=False):
                    pending.append((child.path, path + "/"))
        for path in self._written.keys() - intact:
            del self._written[path]
            due.add(path)


def _path_in_repository(workspace: Path) -> Path:
    """A mirror lies as deep in its folder, so that `../..` finds what it does in the real tree."""
    repository = Repository.around(workspace)
    return workspace.relative_to((repository.top if repository else workspace).parent)


def _stamp(status: os.stat_result) -> int | None:
    """One number, since every observer's mirror has one for every file."""
    if stat.S_ISDIR(status.st_mode):
        return _FOLDER
    return hash((status.st_mode, status.st_size, status.st_ctime_ns, status.st_ino))
