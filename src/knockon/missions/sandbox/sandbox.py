"""Sandboxes: copies of a snapshot in which agents, and checks on their code, run confined."""

import asyncio
import contextlib
import itertools
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from knockon.client.state_folder import state_folder
from knockon.confinement.listeners import (
    SOCKET_VARIABLES,
    bound_sockets,
    listening_ports,
    named_sockets,
)
from knockon.confinement.outside import Outside
from knockon.confinement.permits import Mount
from knockon.errors import KnockonError
from knockon.files import remove_tree
from knockon.missions.sandbox.inner_daemon import InnerDaemon, daemon_command
from knockon.processes.runner import Finished
from knockon.processes.tether import tethered
from knockon.project.copy.copy import Launch, ProjectCopy
from knockon.project.copy.variables import credential_names, quiet_environ
from knockon.project.project import Interpreter
from knockon.runtime.runtime import Runtime
from knockon.schemas.missions import Isolation
from knockon.schemas.settings.confinement import Allowances, combined
from knockon.schemas.settings.root import Config
from knockon.schemas.tree import Change, Unprotected
from knockon.threads import in_thread
from knockon.workspace.exclusions import inputs
from knockon.workspace.mirror.changes import Harvest
from knockon.workspace.mirror.mirror import Mirror
from knockon.workspace.secret_files import secret_filter

PRIVATE = Path("/tmp/.knockon")
"""Where a confined agent finds what belongs to its sandbox."""
_REMOVALS = 20
_CACHES = {"XDG_CACHE_HOME": "xdg", "UV_CACHE_DIR": "uv", "npm_config_cache": "npm"}
_DROPPED = (
    *("KNOCKON_", "GEMINI_CLI_KNOCKON_", "PYTEST_CURRENT", "PYTEST_XDIST", "OLDPWD"),
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"),
)


class Sandbox:
    """A `ProjectCopy` that an agent, and a daemon of its own, can work in too.

    If it is `confined`, the copy is mounted over the workspace, so every path there leads to it.
    Checks are confined either way, like any others.
    """

    def __init__(
        self,
        runtime: Runtime,
        environ: Mapping[str, str],
        folder: Path,
        interpreter: Interpreter,
        *,
        confined: bool,
        writable: bool,
        readable: Sequence[Path],
        has_agent: bool,
    ) -> None:
        """An agent has the network, so a copy that `has_agent` goes without the secret files."""
        self.runtime = runtime
        self.folder = folder = folder.resolve()
        self.writable = writable
        self.confined = confined
        self.workspace = workspace = runtime.state.workspace
        # A mount inside the copy would leave its folders there, as if the agent had made them.
        paths = map(Path.resolve, readable)
        self.readable = [p for p in paths if not (confined and p.is_relative_to(workspace))]
        config, confinement = runtime.state.config, runtime.project.confinement
        self.state_homes = confinement.hidden(environ)
        self._outer_environ = environ
        self._interpreter = interpreter
        self._has_agent = has_agent
        self._all_allowed = _all_allowed(config)
        withheld = None
        if has_agent or not (confined and confinement.keeps_secrets_in(self._all_allowed)):
            withheld = secret_filter(workspace, config.mirror.secrets)
        self._mirror = Mirror(
            folder / "copy",
            workspace=workspace,
            blobs=runtime.state.blobs,
            withheld=withheld,
            mounted=confined,
            has_neighbours=not has_agent,
        )
        self.root, self.view = self._mirror.root, self._mirror.view
        self._copy = ProjectCopy(runtime.project, self._mirror, config.observers.like_tests())
        self._is_watched = False
        self._state_home = self._inner_state_home()
        (folder / "cache").mkdir()

    async def show(self, snapshot: int, overlay: Sequence[Change] = ()) -> None:
        """Set the folder to another tree, and take back whatever was written there."""
        mirror, recorder = self._mirror, self.runtime.recorder
        left_out = recorder.left_out()
        start = None if mirror.snapshot else (recorder.head, dict(recorder.tracker.tree))

        def lay_out() -> None:
            if start:
                mirror.begin_at(*start)
            mirror.move(self.runtime.state.snapshots, snapshot, overlay)
            mirror.materialise(inputs(left_out) if self._has_agent else left_out, verify=True)

        await in_thread(lay_out)
        if not self._is_watched:  # A daemon would take a new repository for a checkout.
            await self._copy.provide_repository()
        await self._copy.await_tick()

    async def run(self, command: str, *, timeout_s: float) -> Finished:
        """Run a check, with the project's Python and the variables that its tests get."""
        has_namespaces = await self._copy.level() == "namespaces"
        return await self._copy.run(
            command,
            timeout_s=timeout_s,
            base=self._outer_environ,
            through=() if has_namespaces else tethered(),
        )

    async def harvest(self) -> Harvest:
        """The changes since the last `show`."""
        found, is_secret = await self._copy.changes(), self._mirror.withholds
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
        file = self.root / change.path
        if change.after or not os.path.lexists(file):
            return False
        return file.parent.resolve() == file.parent

    @contextlib.asynccontextmanager
    async def watch(self, config: Config) -> AsyncIterator[InnerDaemon]:
        """A daemon for the copy, confined like it. Its first snapshot is stored on entry."""
        async with contextlib.AsyncExitStack() as stack:
            # Without /proc there is no way round the limit on the length of a socket's path.
            folder = await stack.enter_async_context(
                self.scratch(None if os.path.isdir("/proc/self/fd") else Path("/tmp"))
            )
            home = self._state_home if self.confined else folder / "door"
            pid = 1 if self.confined else os.getpid()
            daemon = InnerDaemon(folder, home / state_folder(self.view).name, pid)
            daemon.own.mkdir()
            settings = config.offline().model_dump_json()
            (daemon.own / "config.json").write_text(settings, encoding="utf-8")
            state = daemon.state if self.confined else daemon.own
            with open(folder / "complaints", "wb") as errors:
                process = await stack.enter_async_context(
                    self._start_daemon(state, daemon.own, settings, stdout=errors, stderr=errors)
                )
            await daemon.connect(process, folder / "complaints")
            self._is_watched = True
            try:
                yield daemon
            finally:
                self._is_watched = False

    @contextlib.asynccontextmanager
    async def scratch(self, within: Path | None = None) -> AsyncIterator[Path]:
        """A folder that no confined process sees unless it is mounted."""
        folder = Path(tempfile.mkdtemp(prefix="k", dir=within or self.folder)).resolve()
        try:
            yield folder
        finally:
            await in_thread(lambda: destroy(folder))

    def environ(self) -> dict[str, str]:
        """An agent's variables: the operator's, less those that lead to the real workspace."""
        dropped = (*_DROPPED, *SOCKET_VARIABLES) if self.confined else _DROPPED
        env = {k: v for k, v in self._outer_environ.items() if not k.startswith(dropped)}
        cache = PRIVATE / "cache" if self.confined else self.folder / "cache"
        env |= {name: str(cache / folder) for name, folder in _CACHES.items()}
        env |= {"PWD": str(self.view), "KNOCKON_HOME": str(self._state_home), "UV_NO_SYNC": "1"}
        env["GIT_CEILING_DIRECTORIES"] = str(self.view.parent)
        spare = map(os.path.dirname, (self._interpreter.executable, sys.executable))
        env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), *spare])
        if self.confined:
            # Installed packages keep the bytecode that they have, which a prefix would hide.
            env.pop("PYTHONPYCACHEPREFIX", None)
            return env
        env["PYTHONPYCACHEPREFIX"] = str(self.runtime.project.scratch / "step-bytecode")
        roots = (*self.runtime.project.installed_roots(self._interpreter, self._mirror.tree), "")
        return _prepended(env, "PYTHONPATH", [str(self.view / root) for root in roots])

    @contextlib.asynccontextmanager
    async def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        mounts: Sequence[Mount] = (),
        **streams: Any,
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """Start an agent in the copy. Nothing that it starts outlives it, or the block."""
        sockets = named_sockets(self._outer_environ)
        own = [
            *(Mount("hide", p) for p in sockets if not p.is_relative_to(self.workspace)),
            Mount("write", PRIVATE / "cache", self.folder / "cache"),
            *(Mount("read", folder) for folder in self.readable),
        ]
        launch = Launch(
            argv=argv if self.confined else [*tethered(), *argv],
            env=env,
            mounts=[*own, *mounts],
            mentions=self._interpreter.locations(),
            is_read_only=not self.writable,
            is_agent=True,
        )
        async with self._copy.confine(launch) as confined, confined.start(**streams) as process:
            yield process

    @contextlib.asynccontextmanager
    async def _start_daemon(
        self, state: Path, own: Path, settings: str, **streams: Any
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """It may reach whatever any of its checks may, and confines each of them further."""
        project, allowed = self.runtime.project, self._all_allowed
        outside = Outside(secrets=tuple(self._mirror.secrets))
        if not self.confined:
            argv = daemon_command(self.view, state, outside)
            tools = os.path.dirname(self._interpreter.executable)
            env = _prepended(self.environ(), "PATH", [tools])
            async with self.start(argv, env, **streams) as process:
                yield process
            return
        copy = self._copy.allowing(allowed)
        env = await copy.environ(self._interpreter, self._outer_environ)
        outside = replace(
            outside,
            is_closed=project.confinement.keeps_secrets_in(allowed),
            ports=tuple(await in_thread(listening_ports)),
            sockets=tuple(map(str, await in_thread(bound_sockets))),
            variables=tuple(credential_names(quiet_environ(self._outer_environ)) - env.keys()),
        )
        launch = Launch(
            argv=daemon_command(self.view, state, outside),
            env=env | {"KNOCKON_HOME": str(self._state_home)},
            mounts=[Mount("write", state, own)],
            mentions=[settings, *self._interpreter.locations()],
        )
        async with copy.confine(launch) as confined, confined.start(**streams) as process:
            yield process

    def _inner_state_home(self) -> Path:
        if not self.confined:
            return self.folder / "home"
        # At the outer one's place, attached hooks are the same as those of a run.
        outer = self.runtime.state.folder.parent.resolve()
        is_covered = outer in self.state_homes and not outer.is_relative_to(self.workspace)
        return outer if is_covered else PRIVATE / "home"


def _prepended(env: dict[str, str], name: str, entries: Sequence[str]) -> dict[str, str]:
    joined = os.pathsep.join(filter(None, [*entries, env.get(name)]))
    return env | {name: joined} if joined else env


def _all_allowed(config: Config) -> Allowances:
    observers = config.observers
    names = [*observers.built_in(), *observers.__pydantic_extra__]
    tables = [config.confinement, *observers.command, *map(observers.settings, names)]
    # It asks a service on the internet, from the daemon's own process.
    audit = Allowances(network=observers.audit.enabled)
    return combined([*tables, audit])


def destroy(folder: Path) -> None:
    """Remove a folder, trying again since a process that was just killed may finish a write."""
    for _ in range(_REMOVALS):
        with contextlib.suppress(OSError):
            return remove_tree(folder)
        time.sleep(0.1)
    return remove_tree(folder)


class Sandboxes:
    """Opens a mission's sandboxes, with the best isolation that this machine allows."""

    def __init__(self, runtime: Runtime, environ: Mapping[str, str]) -> None:
        self._runtime = runtime
        self._environ = environ
        runtime.state.redactor.learn(environ)

    def isolation(self) -> tuple[Isolation, str]:
        """The kind that sandboxes get here, and why, if that is only a copy."""
        wanted = self._runtime.state.config.missions.isolation
        confinement = self._runtime.project.confinement
        if wanted == "copy":
            return "copy", 'missions.isolation is "copy"'
        if confinement.bubblewrap:
            return "bubblewrap", ""
        if wanted == "bubblewrap":
            raise KnockonError(
                f'missions.isolation is "bubblewrap", but {confinement.obstacle}. Put that right, '
                'or set it to "auto" to work with an agent that nothing confines.'
            )
        return "copy", confinement.obstacle

    @contextlib.asynccontextmanager
    async def open(
        self,
        snapshot: int,
        *,
        writable: bool,
        readable: Sequence[Path] = (),
        has_agent: bool = True,
    ) -> AsyncIterator[Sandbox]:
        """`readable` are folders in the state home that stay visible. Leaving destroys it."""
        confined = self.isolation()[0] == "bubblewrap"
        interpreter = await self._runtime.project.interpreter()
        folder = _new_folder(self._runtime.state.folder / "mirrors")
        try:
            sandbox = Sandbox(
                self._runtime,
                self._environ,
                folder,
                interpreter,
                confined=confined,
                writable=writable,
                readable=readable,
                has_agent=has_agent,
            )
            await sandbox.show(snapshot)
            yield sandbox
        finally:
            await in_thread(lambda: destroy(folder))


def _new_folder(parent: Path) -> Path:
    """Names are used again, so that bytecode that is kept by path does not pile up."""
    parent.mkdir(parents=True, exist_ok=True)
    number = 1
    while True:
        folder = parent / f"sandbox.{number}"
        with contextlib.suppress(FileExistsError):
            folder.mkdir(mode=0o700)
            return folder
        number += 1
