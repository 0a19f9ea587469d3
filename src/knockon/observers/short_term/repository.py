"""Gives a mirror a git repository of its own, for the tests that need to find one."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from knockon.observers.processes import Processes
from knockon.workspace.mirror import Mirror, remove_tree


@dataclass(frozen=True, slots=True, kw_only=True)
class _Origin:
    store: Path
    prefix: str
    """Where the workspace lies in the repository."""
    head: str
    commit: str
    refs: str


class PrivateRepository:
    """It has the user's commits, branches and tags, but its own index and no remotes or hooks.

    Objects are borrowed through git's alternates, which git reads from and never adds to.
    """

    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._origin: _Origin | None = None
        self._state: object = None

    async def provide(self, mirror: Mirror, env: Mapping[str, str], *, refresh: bool) -> None:
        """Take back what tests did to it. With `refresh`, follow the user's commits too."""
        folder = mirror.root / ".git"
        intact = self._state == _state(folder)
        if intact and not refresh:
            return
        # An operator's `GIT_DIR` or `GIT_INDEX_FILE` must not steer the one command that writes.
        env = {name: value for name, value in env.items() if not name.startswith("GIT_")}
        env["GIT_OPTIONAL_LOCKS"] = "0"
        origin = await self._inspect(mirror.workspace, env)
        if intact and origin == self._origin:
            return
        self._state = None
        await asyncio.to_thread(remove_tree, folder)
        if origin:
            _lay_out(folder, origin)
            if origin.commit:
                tree = f"{origin.commit}:{origin.prefix}"
                await self._git(mirror.root, env, f"--git-dir={folder}", "read-tree", tree)
        self._origin, self._state = origin, _state(folder)

    async def _inspect(self, workspace: Path, env: Mapping[str, str]) -> _Origin | None:
        places = await self._git(workspace, env, "rev-parse", "--git-common-dir", "--show-prefix")
        if not places:
            return None
        store, _, prefix = places.partition("\n")
        commit = await self._git(workspace, env, "rev-parse", "--quiet", "--verify", "HEAD")
        branch = await self._git(workspace, env, "symbolic-ref", "--quiet", "HEAD")
        refs = await self._git(
            workspace, env, "for-each-ref", "--format=%(objectname) %(refname)", "refs/"
        )
        return _Origin(
            store=(workspace / store).resolve(),
            prefix=prefix,
            head=f"ref: {branch}" if branch else commit,
            commit=commit,
            refs=refs,
        )

    async def _git(self, cwd: Path, env: Mapping[str, str], *arguments: str) -> str:
        done = await self._processes.run(["git", *arguments], cwd=cwd, env=env, timeout_s=60)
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
