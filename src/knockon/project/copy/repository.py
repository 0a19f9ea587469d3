"""Gives a mirror git, for the checks that need to find a repository."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from knockon.confinement.permits import Mount
from knockon.files import remove_tree
from knockon.processes.runner import Processes
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

_BORROWED = "borrowed"


@dataclass(frozen=True, slots=True, kw_only=True)
class _Origin:
    """The user's repository at one moment."""

    store: Path
    prefix: str
    """Where the workspace lies in the repository."""
    head: str
    commit: str
    refs: str


class CopyRepository:
    """A mirror's git: the real one under an overlay if it is layered, or else a private one.

    That has the user's commits, branches and tags, but its own index and no remotes or hooks.
    Objects are borrowed through git's alternates, which git reads from and never adds to.
    """

    def __init__(self, processes: Processes, mirror: Mirror) -> None:
        self.is_real = mirror.layered
        self._processes = processes
        self._mirror = mirror
        self._origin: _Origin | None = None
        self._state: object = None
        self.mounts: list[Mount] = []

    async def provide(self, *, refresh: bool) -> None:
        """Take back what checks did to it. With `refresh`, follow the user's commits too."""
        if self.is_real:
            self._make_mount_point()
        else:
            await self._make_private(refresh=refresh)

    def _make_mount_point(self) -> None:
        real, own = self._mirror.workspace / ".git", self._mirror.root / ".git"
        self.mounts = [Mount("overlay", real)] if real.is_dir() else []
        if real.is_dir() and own.is_dir() and not own.is_symlink():
            return
        remove_tree(own)
        if real.is_dir():
            own.mkdir()
        elif real.is_file():  # A worktree's or a submodule's, which names the repository.
            own.write_bytes(real.read_bytes())

    async def _make_private(self, *, refresh: bool) -> None:
        mirror = self._mirror
        folder = mirror.root / ".git"
        is_intact = self._state == _state(folder)
        if is_intact and not refresh:
            return
        origin = await self._inspect()
        if is_intact and origin == self._origin:
            return
        self._state = None
        self.mounts = []
        await in_thread(lambda: remove_tree(folder))
        if origin:
            _lay_out(folder, origin)
            if origin.commit:
                tree = f"{origin.commit}:{origin.prefix}"
                await git(self._processes, mirror.root, f"--git-dir={folder}", "read-tree", tree)
            if mirror.mounted:
                self._borrow_by_mount(folder, origin)
        self._origin = origin
        self._state = _state(folder)

    def _borrow_by_mount(self, folder: Path, origin: _Origin) -> None:
        """The copy hides the real `.git`. That may borrow in this way too, in a mission."""
        for name in ("objects", _BORROWED):
            if (origin.store / name).is_dir():
                (folder / _BORROWED / name).mkdir(parents=True)
                target = self._mirror.workspace / ".git" / _BORROWED / name
                self.mounts.append(Mount("read", target, origin.store / name))
        (folder / "objects/info/alternates").write_text(f"../{_BORROWED}/objects\n")

    async def _inspect(self) -> _Origin | None:
        workspace = self._mirror.workspace
        ask = partial(git, self._processes, workspace)
        folders = await ask("rev-parse", "--git-common-dir", "--show-prefix")
        if not folders:
            return None
        store, _, prefix = folders.partition("\n")
        commit = await ask("rev-parse", "--quiet", "--verify", "HEAD")
        branch = await ask("symbolic-ref", "--quiet", "HEAD")
        refs = await ask("for-each-ref", "--format=%(objectname) %(refname)", "refs/")
        return _Origin(
            store=(workspace / store).resolve(),
            prefix=prefix,
            head=f"ref: {branch}" if branch else commit,
            commit=commit,
            refs=refs,
        )


async def git(processes: Processes, cwd: Path, *arguments: str) -> str:
    """What git prints, or nothing if it fails. The operator's `GIT_DIR` and the like are unset."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env["GIT_OPTIONAL_LOCKS"] = "0"
    done = await processes.run(["git", *arguments], cwd=cwd, env=env, timeout_s=60)
    return done.stdout.removesuffix("\n") if done.code == 0 else ""


def _lay_out(folder: Path, origin: _Origin) -> None:
    (folder / "objects" / "info").mkdir(parents=True)
    (folder / "refs").mkdir()
    config = "[core]\nbare = false\nrepositoryformatversion = 0"
    if len(origin.commit) == 64:
        config = config.replace("= 0", "= 1") + "\n[extensions]\nobjectformat = sha256"
    files = {
        "HEAD": origin.head,
        "config": config,
        "packed-refs": origin.refs,
        "objects/info/alternates": str(origin.store / "objects"),
    }
    if (shallow := origin.store / "shallow").exists():
        files["shallow"] = shallow.read_text().strip()
    for name, text in files.items():
        if text:
            (folder / name).write_bytes(os.fsencode(text + "\n"))


def _state(folder: Path) -> object:
    files = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return folder, {file: os.lstat(file).st_ctime_ns for file in files}
