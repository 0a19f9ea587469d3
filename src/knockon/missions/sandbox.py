"""A copy of a snapshot in which agents, and checks on their code, run confined."""

import asyncio
import contextlib
import itertools
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from knockon.client.places import state_folder, state_home
from knockon.missions import confinement
from knockon.missions.confinement import PRIVATE, Bubblewrap, Mount
from knockon.missions.sidecar import Sidecar, daemon_command
from knockon.missions.tether import tethered
from knockon.observers.processes import Finished
from knockon.observers.project import Interpreter
from knockon.observers.short_term.command import IsolatedShell
from knockon.observers.short_term.installs import find_installs
from knockon.observers.short_term.repository import PrivateRepository
from knockon.runtime.runtime import Runtime
from knockon.schemas.config import Config
from knockon.schemas.tree import Change, Unprotected
from knockon.threads import in_thread
from knockon.workspace.harvest import Harvest, harvest
from knockon.workspace.mirror import Mirror, remove_tree
from knockon.workspace.node_modules import NAME as NODE_MODULES
from knockon.workspace.policy import is_input, secret_filter

# File times move in ticks of a few milliseconds, and a write within the same one would not show.
_TICK_S = 0.02
_REMOVALS = 20
_CACHES = {"XDG_CACHE_HOME": "xdg", "UV_CACHE_DIR": "uv", "npm_config_cache": "npm"}
_DROPPED = (
    *("KNOCKON_", "GEMINI_CLI_KNOCKON_", "PYTEST_CURRENT", "PYTEST_XDIST", "OLDPWD"),
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"),
)


class Sandbox:
    """Under bubblewrap the copy is mounted over the workspace, so every path there leads to it."""

    def __init__(
        self,
        runtime: Runtime,
        environ: Mapping[str, str],
        folder: Path,
        walls: Bubblewrap | None,
        interpreter: Interpreter,
        writable: bool,
        readable: Sequence[Path],
    ) -> None:
        self.runtime = runtime
        self.folder = folder = folder.resolve()
        self.writable = writable
        self.confined = walls is not None
        self.workspace = workspace = runtime.state.workspace
        # A mount inside the copy would leave its folders there, as if the agent had made them.
        places = map(Path.resolve, readable)
        self.readable = [p for p in places if not (walls and p.is_relative_to(workspace))]
        self.root = folder / "copy" / workspace.name
        self.view = workspace if walls else self.root
        """The copy, as its processes see it."""
        homes = [runtime.state.folder.parent, state_home(), *_state_homes(environ)]
        self.state_homes = [home.resolve() for home in homes if home.is_dir()]
        self._outer_environ = environ
        self._walls = walls
        self._interpreter = interpreter
        self._mirror = Mirror(
            self.root,
            workspace=workspace,
            blobs=runtime.state.blobs,
            withheld=secret_filter(workspace, runtime.state.config.mirror.secrets),
            mounted=self.confined,
        )
        self._shell = IsolatedShell(runtime.project, str(folder / "python"))
        self._objects: Path | None = None
        self._is_watched = False
        self._home = self._inner_home()
        (folder / "cache").mkdir()

    async def show(self, snapshot: int, overlay: Sequence[Change] = ()) -> None:
        """Set the folder to another tree, and take back whatever was written there."""
        mirror, recorder = self._mirror, self.runtime.recorder
        inputs = [each.path for each in recorder.tracker.unprotected() if is_input(each.reason)]
        start = None if mirror.snapshot else (recorder.head, dict(recorder.tracker.tree))

        def lay_out() -> None:
            if start:
                mirror.begin_at(*start)
            mirror.move(self.runtime.state.history, snapshot, overlay)
            mirror.materialise(filter(self._may_share, inputs), verify=True)

        await in_thread(lay_out)
        if not self._is_watched:  # A daemon would take a new repository for a checkout.
            await self._provide_repository()
        await asyncio.sleep(_TICK_S)

    async def run(self, command: str, *, timeout_s: float) -> Finished:
        """Run a check, with the project's Python and the variables that its tests get."""
        if not self.confined:
            return await self._shell.run(
                self._mirror, command, timeout_s=timeout_s, base=self.environ(), through=tethered()
            )
        tests = self.runtime.state.config.observers.pytest
        env = self._with_project_python(self.environ())
        env = _led_by(env, "PYTHONPATH", await in_thread(self._source_roots))
        env |= tests.env if tests else {}
        argv = await in_thread(lambda: self._confine(["sh", "-c", command], env, (), ()))
        return await self.runtime.project.processes.run(
            argv, cwd=self.root, env=env, timeout_s=timeout_s
        )

    async def harvest(self) -> Harvest:
        """The changes since the last `show`."""
        state, is_secret = self.runtime.state, self._mirror.withholds
        found = await in_thread(lambda: harvest(self._mirror, state.blobs, state.config.snapshots))
        # The copy went without the real file, which this one must not replace.
        secrets = {
            change.path: Unprotected(path=change.path, reason="is a secret file (mirror.secrets)")
            for change in found.changes
            if change.after and change.after.kind != "folder" and is_secret(change.path)
        }
        changes = [change for change in found.changes if change.path not in secrets]
        return Harvest(
            changes=await in_thread(lambda: tuple(itertools.filterfalse(self._is_unseen, changes))),
            stranded=(*found.stranded, *secrets.values()),
        )

    def _is_unseen(self, change: Change) -> bool:
        """What snapshots can no longer hold, such as a file grown too large, was not deleted."""
        place = self.root / change.path
        if change.after or not os.path.lexists(place):
            return False
        return place.parent.resolve() == place.parent

    @contextlib.asynccontextmanager
    async def watch(self, config: Config) -> AsyncIterator[Sidecar]:
        """A daemon for the copy, confined like it. Its first snapshot is stored on entry."""
        async with contextlib.AsyncExitStack() as stack:
            # Without /proc there is no way round the limit on the length of a socket's path.
            folder = await stack.enter_async_context(
                self.scratch(None if os.path.isdir("/proc/self/fd") else Path("/tmp"))
            )
            home = self._home if self.confined else folder / "door"
            pid = 1 if self.confined else os.getpid()
            sidecar = Sidecar(folder, home / state_folder(self.view).name, pid)
            sidecar.own.mkdir()
            settings = config.offline().model_dump_json()
            (sidecar.own / "config.json").write_text(settings, encoding="utf-8")
            state = sidecar.state if self.confined else sidecar.own
            argv = daemon_command(self.view, state)
            env = self._with_project_python(self.environ())
            mounts = [Mount("write", state, sidecar.own)]
            with open(folder / "complaints", "wb") as said:
                process = await stack.enter_async_context(
                    self.start(argv, env, mounts, mentions=[settings], stdout=said, stderr=said)
                )
            await sidecar.connect(process, folder / "complaints")
            self._is_watched = True
            stack.callback(setattr, self, "_is_watched", False)
            yield sidecar

    @contextlib.asynccontextmanager
    async def scratch(self, within: Path | None = None) -> AsyncIterator[Path]:
        """A folder that no confined process sees unless it is mounted."""
        folder = Path(tempfile.mkdtemp(prefix="k", dir=within or self.folder)).resolve()
        try:
            yield folder
        finally:
            await in_thread(lambda: destroy(folder))

    def environ(self) -> dict[str, str]:
        """The operator's variables, less those that lead to the real workspace or its daemon."""
        dropped = (*_DROPPED, *confinement.SOCKET_VARIABLES * self.confined)
        env = {k: v for k, v in self._outer_environ.items() if not k.startswith(dropped)}
        cache = PRIVATE / "cache" if self.confined else self.folder / "cache"
        env |= {name: str(cache / place) for name, place in _CACHES.items()}
        env |= {"PWD": str(self.view), "KNOCKON_HOME": str(self._home), "UV_NO_SYNC": "1"}
        env["GIT_CEILING_DIRECTORIES"] = str(self.view.parent)
        spare = map(os.path.dirname, (self._interpreter.executable, sys.executable))
        env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), *spare])
        if self.confined:
            # Installed packages keep the bytecode that they have, which a prefix would hide.
            env.pop("PYTHONPYCACHEPREFIX", None)
            return env | dict.fromkeys(("TMPDIR", "XDG_RUNTIME_DIR"), str(PRIVATE / "tmp"))
        env["PYTHONPYCACHEPREFIX"] = str(self.runtime.project.scratch / "bytecode")
        return _led_by(env, "PYTHONPATH", self._import_roots())

    @contextlib.asynccontextmanager
    async def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        mounts: Sequence[Mount] = (),
        *,
        mentions: Sequence[str] = (),
        **streams: Any,
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """Start a process in the copy. Nothing that it starts outlives it, or the block."""
        whole = await in_thread(lambda: self._confine(argv, env, mounts, mentions))
        processes = self.runtime.project.processes
        async with processes.start(whole, cwd=self.root, env=env, **streams) as process:
            yield process

    def _confine(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        own: Sequence[Mount],
        mentions: Sequence[str],
    ) -> list[str]:
        if not self._walls:
            return [*tethered(), *argv]
        python, mirror = self._interpreter, self._mirror
        programs = [argv[0], python.executable, sys.executable, __file__]
        named = [*argv, *env.values(), *mentions, str(self.workspace), *python.path, *sys.path]
        hidden = [*self.state_homes, *confinement.services(self._outer_environ)]
        mounts = [
            *confinement.temporary_folders([*named, *programs, *map(os.path.realpath, programs)]),
            *confinement.hiding(hidden, self.workspace),
            Mount("write" if self.writable else "read", self.workspace, self.root),
            Mount("write", PRIVATE / "cache", self.folder / "cache"),
            *(Mount("read", place) for place in self.readable),
        ]
        for path in sorted(mirror.shared):
            # A process may have put a link on the way, and a mount would follow it.
            if (self.root / path).resolve() == self.root / path and mirror.is_shared(path):
                has_caches = self.writable and path.rpartition("/")[2] == NODE_MODULES
                mounts.append(Mount("overlay" if has_caches else "read", self.workspace / path))
        if self._objects:
            mounts.append(Mount("read", PRIVATE / "objects", self._objects))
        return [*self._walls.command([*mounts, *own], self.view), *argv]

    def _inner_home(self) -> Path:
        if not self.confined:
            return self.folder / "home"
        # At the outer one's place, attached hooks are the same as those of a run.
        outer = self.runtime.state.folder.parent.resolve()
        is_covered = confinement.hiding([outer], self.workspace)
        return outer if is_covered else PRIVATE / "home"

    def _may_share(self, path: str) -> bool:
        real = self.workspace / path
        is_plain_file = os.path.isfile(real) and not self._mirror.withholds(path)
        return is_plain_file or os.path.isdir(real)

    async def _provide_repository(self) -> None:
        repository = PrivateRepository(self.runtime.project.processes)
        await repository.provide(self._mirror, os.environ, refresh=True)
        alternates = self.root / ".git/objects/info/alternates"
        if self.confined and alternates.exists():
            self._objects = Path(os.fsdecode(alternates.read_bytes()).removesuffix("\n"))
            alternates.write_text(f"{PRIVATE / 'objects'}\n")

    def _import_roots(self) -> list[str]:
        roots = self.runtime.project.roots_of(self._interpreter, self._mirror.tree)
        return [str(self.view / root) for root in roots]

    def _source_roots(self) -> list[str]:
        """They come before an install of the project that is not editable."""
        python = self._interpreter
        sites = [site for site in python.sites if site in python.path and os.path.isdir(site)]
        copied = find_installs(sites, python.path, self._mirror).roots
        return [*self._import_roots()[:-1], *(str(self.view / root) for root in copied)]

    def _with_project_python(self, env: dict[str, str]) -> dict[str, str]:
        return _led_by(env, "PATH", [os.path.dirname(self._interpreter.executable)])


def _led_by(env: dict[str, str], name: str, entries: Sequence[str]) -> dict[str, str]:
    joined = os.pathsep.join(filter(None, [*entries, env.get(name)]))
    return env | {name: joined} if joined else env


def _state_homes(environ: Mapping[str, str]) -> Iterator[Path]:
    """Daemons of other workspaces may have their operator sockets in the default place."""
    if home := environ.get("HOME"):
        yield Path(home, ".local/state/knockon")
    if states := environ.get("XDG_STATE_HOME"):
        yield Path(states, "knockon")


def destroy(folder: Path) -> None:
    """A process that has just been killed may still finish a write."""
    for _ in range(_REMOVALS):
        with contextlib.suppress(OSError):
            return remove_tree(folder)
        time.sleep(0.1)
    return remove_tree(folder)
