"""`ProjectCopy`, which runs the project's code in a mirror, confined."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from knockon.confinement.enclosure import Enclosure
from knockon.confinement.listeners import SOCKET_VARIABLES, socket_in
from knockon.confinement.permits import Level, Mount, Permits, is_within
from knockon.errors import KnockonError
from knockon.files import remove_tree, status_of
from knockon.processes.runner import Finished, Processes
from knockon.project.copy.environment import StandIn
from knockon.project.copy.repository import CopyRepository
from knockon.project.copy.temporary import make_home, temporary_folder
from knockon.project.copy.variables import quiet_environ
from knockon.project.copy.withheld import Want, Withheld
from knockon.project.project import Interpreter, Project
from knockon.project.roots import owner
from knockon.schemas.observations import fingerprint
from knockon.schemas.settings.confinement import Allowances
from knockon.schemas.settings.observers import ObserverSettings
from knockon.threads import in_thread
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.mirror.changes import Harvest, harvest
from knockon.workspace.mirror.left_out import NODE_MODULES
from knockon.workspace.mirror.mirror import Mirror
from knockon.workspace.secret_files import secret_filter

_SCRIPT_LIMIT_S = 600
_TICK_S = 0.02
_SHARED_MEMORY = "/dev/shm"
_HOME_VARIABLES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")


def mirror_for_checks(
    project: Project, folder: Path, blobs: Blobs, allowances: Allowances
) -> Mirror:
    """The most faithful mirror that the level allows. Only a `ProjectCopy` can run things in it."""
    confinement = project.confinement
    bubblewrap = confinement.bubblewrap if confinement.level(allowances) == "namespaces" else None
    withheld = None
    if not confinement.keeps_secrets_in(allowances):
        withheld = secret_filter(project.workspace, project.config.mirror.secrets)
    return Mirror(
        folder,
        workspace=project.workspace,
        blobs=blobs,
        withheld=withheld,
        mounted=bubblewrap is not None,
        layered=bubblewrap is not None and bubblewrap.overlays_workspace,
        has_neighbours=True,
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    """One program to start in a copy."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str = ""
    """A folder of the tree."""
    mounts: Sequence[Mount] = ()
    """What it needs of Knockon's own folders."""
    mentions: Sequence[str] = ()
    runs_project_code: bool = True
    """If not, it is only a checker, which runs even where nothing can confine it."""
    keeps_builds: bool = False
    """Its changes to build caches last. Only one such process may run at a time."""
    is_read_only: bool = False
    is_agent: bool = False
    """It is a mission's agent, with the network, its own environment and no throwaway layers."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Confined:
    """A launch that is ready to start."""

    argv: Sequence[str]
    options: Mapping[str, Any]
    """Its `cwd`, `env` and `pass_fds`."""
    enclosure: Enclosure
    temporary: Path
    processes: Processes

    def start(self, **streams: Any) -> AbstractAsyncContextManager[asyncio.subprocess.Process]:
        """For a process that stays, or prints too much for `run`."""
        return self.processes.start(self.argv, **self.options, **streams)

    async def run(self, timeout_s: float) -> Finished:
        """Run it to its end. Raises `KnockonError` if it could not start in its confinement."""
        done = await self.processes.run(self.argv, timeout_s=timeout_s, **self.options)
        self.enclosure.require_start(done.code, done.excerpt(1))
        return done


class ProjectCopy:
    """A mirror in which commands run with the project's Python, its git and its variables.

    Its owner moves and materialises the mirror. Calls that run the project's code raise
    `KnockonError` at the level `none`.
    """

    def __init__(
        self,
        project: Project,
        mirror: Mirror,
        settings: ObserverSettings,
        *,
        allowances: Allowances | None = None,
        is_confined: bool = True,
        repository: CopyRepository | None = None,
    ) -> None:
        """`allowances` take the place of all that the settings allow.

        Only the operator's own commands, as in a plan's steps, go without `is_confined`.
        """
        self.mirror = mirror
        self._project = project
        self._settings = settings
        self._allowances = allowances or project.config.allowances(settings)
        self._is_confined = is_confined
        self._own = mirror.own_folder
        self._set_up = self._own / "set-up"
        """While it exists, it holds links to the folders that all processes share."""
        self._stand_ins: dict[object, StandIn] = {}
        self._repository = repository or CopyRepository(project.processes, mirror)
        # Checks can write bytecode, so what runs unconfined must not read theirs.
        bytecode = "bytecode" if is_confined else "step-bytecode"
        self._bytecode = project.scratch.resolve() / bytecode

    def allowing(self, allowances: Allowances) -> "ProjectCopy":
        """The same folder and repository, for a process with other rights and no settings."""
        project, shared = self._project, self._repository
        return ProjectCopy(
            project, self.mirror, ObserverSettings(), allowances=allowances, repository=shared
        )

    async def level(self) -> Level:
        await self._project.confinement.choose()
        if self.mirror.mounted:  # A mission's copy is, whatever the settings say.
            return "namespaces"
        return self._project.confinement.level(self._allowances) if self._is_confined else "off"

    async def require_confinement(self) -> None:
        if await self.level() == "none":
            self._project.confinement.require(self._allowances)

    async def withheld(self, base: Mapping[str, str] = os.environ) -> Withheld:
        """What its processes go without, by which their failures can be judged."""
        confinement = self._project.confinement
        return Withheld(
            self.mirror,
            self._allowances,
            await self.level(),
            variables=await self._unused_credentials(quiet_environ(base)),
            hidden=confinement.hidden(base),
            outside=confinement.outside,
        )

    async def environ(
        self, interpreter: Interpreter, base: Mapping[str, str] = os.environ
    ) -> dict[str, str]:
        """The variables for a program that finds the project's modules by itself."""
        env = quiet_environ(base)
        # Bytecode for the project's packages would otherwise land in its own `.venv`.
        env["PYTHONPYCACHEPREFIX"] = str(self._bytecode)
        for name in await self._unused_credentials(env):
            del env[name]
        if await self.level() != "off":
            granted = self._writable(base)
            for name in env.keys() & SOCKET_VARIABLES:
                target = socket_in(env[name])
                if not (target and is_within(target, granted)):
                    del env[name]
        tools = os.path.dirname(interpreter.executable)
        others = [
            self._in_copy(entry) if os.path.isabs(entry) else entry
            for entry in env.get("PATH", os.defpath).split(os.pathsep)
            if entry != tools
        ]
        env["PATH"] = os.pathsep.join([tools, *others])
        if entries := env.get("PYTHONPATH"):
            env["PYTHONPATH"] = os.pathsep.join(map(self._in_copy, entries.split(os.pathsep)))
        if not self._repository.is_real:
            env["GIT_CEILING_DIRECTORIES"] = str(self.mirror.view.parent)
        return env | self._settings.env

    async def python(self, interpreter: Interpreter, roots: Sequence[str]) -> StandIn:
        """The project's Python, made to import the copy. `roots` are folders to import from."""
        key = (interpreter.executable, tuple(roots))
        if key not in self._stand_ins:
            folder = self._own / f"python-{fingerprint(repr(key))[:8]}"
            self._stand_ins[key] = StandIn(folder, interpreter, self.mirror, roots, self._bytecode)
        stand_in = self._stand_ins[key]
        packages = self._project.stamp()
        await in_thread(lambda: stand_in.provide(packages))
        return stand_in

    async def provide_repository(self, *, refresh: bool = True) -> None:
        """Take back what was done to the copy's git. With `refresh`, follow the user's commits."""
        await self._repository.provide(refresh=refresh)

    async def await_tick(self) -> None:
        """Call it after `materialise`: `changes` would miss a write in that tick of file times."""
        await asyncio.sleep(_TICK_S)

    async def changes(self) -> Harvest:
        """What commands have written since the mirror was materialised."""
        return await in_thread(lambda: harvest(self.mirror, self._project.config.snapshots))

    async def shell(
        self, command: str, *, cwd: str = "", base: Mapping[str, str] = os.environ
    ) -> tuple[Launch, StandIn]:
        """The launch of a shell command, with the Python of the root that `cwd` lies in."""
        mirror = self.mirror
        every = await in_thread(lambda: self._project.roots(mirror))
        root = owner(every, cwd)
        project = self._project.at(root)
        interpreter = await project.interpreter()
        roots = project.import_roots_for(interpreter, mirror.tree, root, every)[:-1]
        stand_in = await self.python(interpreter, roots)
        env = await self.environ(interpreter, base)
        folder = mirror.view / cwd
        above = (each for each in (folder, *folder.parents) if each.is_relative_to(mirror.view))
        tools = (str(each / NODE_MODULES / ".bin") for each in above)
        env["PATH"] = os.pathsep.join([*tools, env["PATH"]])
        if not mirror.mounted:  # The workspace's own path would lead the command out of the copy.
            top = os.path.relpath(".", cwd or ".")
            command = command.replace(f"{mirror.workspace}/", f"{top}/")
        stand_in.take_leaks()
        launch = Launch(
            argv=["sh", "-c", command],
            env=stand_in.activate(env),
            cwd=cwd,
            mounts=stand_in.mounts(),
            mentions=interpreter.locations(),
            keeps_builds=True,
        )
        return launch, stand_in

    async def run(
        self,
        command: str,
        *,
        timeout_s: float,
        base: Mapping[str, str] = os.environ,
        through: Sequence[str] = (),
    ) -> Finished:
        """Run a shell command at the copy's top. If it lacked something, its output says what."""
        launch, stand_in = await self.shell(command, base=base)
        done = await self.execute(replace(launch, argv=[*through, *launch.argv]), timeout_s)
        stand_in.require_no_leaks()
        want = await self.lacked(done, base) if done.code else None
        if want:
            return replace(done, stderr=f"{done.stderr}\n{want.told()}", withheld=want.told())
        return done

    async def lacked(self, done: Finished, base: Mapping[str, str]) -> Want | None:
        """What a command's output shows for certain that confinement kept from it."""
        withheld = await self.withheld(base)
        want = await in_thread(lambda: withheld.in_output(done))
        return want if want and want.is_certain else None

    async def execute(self, launch: Launch, timeout_s: float) -> Finished:
        async with self.confine(launch) as confined:
            return await confined.run(timeout_s)

    @contextlib.asynccontextmanager
    async def confine(self, launch: Launch) -> AsyncIterator[Confined]:
        """Start the process inside the block, and end it before leaving."""
        if launch.runs_project_code and not launch.is_agent:
            await self.require_confinement()
        mirror, processes = self.mirror, self._project.processes
        level = await self.level()
        if launch.is_agent and not mirror.mounted:  # Its login has to be writable.
            level = "off"
        async with contextlib.AsyncExitStack() as stack:
            shared = self._shared_folders()
            if shared:
                temporary = shared[0]
            else:
                temporary = await stack.enter_async_context(temporary_folder(processes))
                bytecode = self._bytecode / temporary.relative_to("/")
                stack.callback(shutil.rmtree, bytecode, ignore_errors=True)
            env = {**launch.env, "PWD": str(mirror.view / launch.cwd)}
            permits = None
            if level not in ("none", "off"):
                permits = await in_thread(lambda: self._permits(launch, temporary, shared[1:]))
                env = await in_thread(lambda: self._with_own_folders(launch, env, temporary))
            is_check = self._is_confined and not launch.is_agent
            enclosing = self._project.confinement.enclose(permits, env, is_check=is_check)
            enclosure = await stack.enter_async_context(enclosing)
            cwd = mirror.root / launch.cwd
            yield Confined(
                argv=[*enclosure.prefix, *launch.argv],
                options={"cwd": cwd, "env": env, "pass_fds": enclosure.descriptors},
                enclosure=enclosure,
                temporary=temporary,
                processes=processes,
            )

    def tidy(self, launch: Launch, confined: Confined) -> None:
        """Take back what a process that stays has left in its temporary folder and private HOME."""
        for entry in confined.temporary.iterdir():
            remove_tree(entry)
        if confined.options["env"].get("HOME") != launch.env.get("HOME"):
            self._with_own_folders(launch, dict(launch.env), confined.temporary)

    @property
    def is_set_up(self) -> bool:
        """Whether its processes share their layers just now, so that none may stay for later."""
        return self._set_up.exists()

    def layout(self) -> object:
        """Changes when a process that stays would have to be given other mounts."""
        mirror = self.mirror
        paths = [*mirror.mounts, ".git"] if mirror.mounted else []
        real = [status_of(mirror.workspace / path) for path in paths]
        real += map(status_of, self._writable(os.environ))
        own = [status_of(mirror.root / path) for path in paths]
        # A mount keeps the real folder's inode in use, but that of the copy's may be reused.
        return [each and each.st_ino for each in real], [each and each.st_ctime_ns for each in own]

    @contextlib.asynccontextmanager
    async def set_up(self, settings: ObserverSettings, table: str) -> AsyncIterator[None]:
        """Run `setup` before the block and `teardown` after it. All three share their files."""
        if not (settings.setup or settings.teardown):
            yield
            return
        processes = self._project.processes
        async with contextlib.AsyncExitStack() as stack:
            (self._set_up / "layers").mkdir(parents=True)
            stack.push_async_callback(in_thread, lambda: remove_tree(self._set_up))
            parents = ["", ""]
            if self.mirror.mounted and os.access(_SHARED_MEMORY, os.W_OK):
                parents.append(_SHARED_MEMORY)
            for number, parent in enumerate(parents):
                folder = await stack.enter_async_context(temporary_folder(processes, parent))
                (self._set_up / str(number)).symlink_to(folder)
            await self.provide_repository()
            try:
                await self._script("setup", settings.setup, table)
                await in_thread(self._forget_generated_bytecode)
                yield
            finally:
                await self._script("teardown", settings.teardown, table)

    async def _script(self, name: str, command: str | None, table: str) -> None:
        if not command:
            return
        done = await self.run(command, timeout_s=_SCRIPT_LIMIT_S)
        if done.withheld:
            raise KnockonError(f"Its {name} command failed. {done.withheld}")
        if done.code != 0:
            how = "did not finish" if done.code is None else f"exited with {done.code}"
            raise KnockonError(
                f"Its {name} command {how}: {done.excerpt()}. "
                f"Correct {name} under [observers.{table}] and restart Knockon."
            )

    def _forget_generated_bytecode(self) -> None:
        """Python would take two builds of one size, made within a second, for the same."""
        mirror = self.mirror
        top = self._bytecode / mirror.view.relative_to("/")
        for folder, below, names in os.walk(top):
            inside = Path(folder).relative_to(top)
            is_environment = (mirror.workspace / inside / "pyvenv.cfg").exists()
            below[:] = [] if is_environment else [n for n in below if not n.endswith(".versions")]
            for name in names:
                if (inside / f"{name.partition('.')[0]}.py").as_posix() not in mirror.tree:
                    Path(folder, name).unlink(missing_ok=True)

    def _shared_folders(self) -> list[Path]:
        """During `set_up`: the temporary folder, then the folders for layers."""
        if not self.is_set_up:
            return []
        temporary, *others = (link.readlink() for link in sorted(self._set_up.glob("[0-9]")))
        return [temporary, self._set_up / "layers", *others]

    async def _unused_credentials(self, environ: Mapping[str, str]) -> set[str]:
        if not self._is_confined or self._project.confinement.outside.is_closed:
            return set()
        return await self._project.credentials.unused(environ, self._allowances.variables)

    def _in_copy(self, entry: str) -> str:
        workspace = self.mirror.workspace
        target = Path(os.path.normpath(workspace / entry))
        if target.is_relative_to(workspace):
            target = self.mirror.view / target.relative_to(workspace)
        return str(target)

    def _writable(self, environ: Mapping[str, str]) -> list[Path]:
        """What the settings allow. In the workspace, that is only what the copy shares with it."""
        home, workspace = _home(environ), self.mirror.workspace
        shared = [workspace / path for path in self.mirror.shared]
        allowed = []
        for text in self._allowances.writable:
            is_at_home = text.partition("/")[0] == "~"
            target = (home / text[2:] if is_at_home else workspace / text).resolve()
            if not target.is_relative_to(workspace) or is_within(target, shared):
                allowed.append(target)
        if not allowed:
            return []
        hidden = self._project.confinement.hidden(environ)
        return [target for target in allowed if not is_within(target, hidden)]

    def _permits(self, launch: Launch, temporary: Path, layers: Sequence[Path]) -> Permits:
        allowances = self._allowances
        mounts = [*self._copy_mounts(launch), Mount("write", temporary)]
        if not launch.is_agent:
            self._bytecode.mkdir(parents=True, exist_ok=True)
            mounts.append(Mount("write", self._bytecode, self._bytecode.resolve()))
            for target in self._writable(launch.env):
                if _provide(target):
                    mounts.append(Mount("write", target))
        is_open = allowances.network is True or allowances.off or launch.is_agent
        return Permits(
            cwd=self.mirror.view / launch.cwd,
            mounts=[*mounts, *launch.mounts],
            has_network=is_open or self._project.confinement.outside.is_closed,
            services=allowances.services(),
            is_agent=launch.is_agent,
            mentions=[*launch.argv, os.path.realpath(launch.argv[0]), *launch.mentions],
            layers=layers,
        )

    def _copy_mounts(self, launch: Launch) -> Iterator[Mount]:
        mirror, root = self.mirror, self.mirror.root.resolve()
        if not mirror.mounted:
            yield Mount("read", mirror.folder.resolve())
        yield Mount("read" if launch.is_read_only else "write", mirror.view, root)
        for path, role in sorted(mirror.mounts.items()):
            target = mirror.workspace / path
            # A process may have put a link on the way, and a mount would follow it.
            if role == "state" or (root / path).resolve() != root / path:
                continue
            if not mirror.is_shared(path):
                continue
            is_fixed = launch.is_read_only or (launch.is_agent and target.name != NODE_MODULES)
            if is_fixed or not target.is_dir():
                yield Mount("read", target)
            elif role == "build" and launch.keeps_builds:
                yield Mount("overlay", target, layer=self._own / "builds" / fingerprint(path))
            else:
                yield Mount("overlay", target)
        yield from self._repository.mounts

    def _with_own_folders(
        self, launch: Launch, env: dict[str, str], temporary: Path
    ) -> dict[str, str]:
        own = dict.fromkeys(("TMPDIR", "XDG_RUNTIME_DIR"), str(temporary))
        home, writable = _home(env), self._writable(env)
        bubblewrap = self._project.confinement.bubblewrap
        is_usable = is_within(home, [*writable, *(bubblewrap.overlays if bubblewrap else ())])
        if not (is_usable or launch.is_agent or "HOME" in self._settings.env):
            own["HOME"] = str(make_home(temporary, home, writable))
            env = {name: value for name, value in env.items() if name not in _HOME_VARIABLES}
        return env | {name: value for name, value in own.items() if name not in self._settings.env}


def copies_for(project: Project, settings: ObserverSettings) -> Callable[[Mirror], ProjectCopy]:
    """Gives an observer, which is handed its mirror with each call, the one copy for it."""
    return lru_cache(1)(lambda mirror: ProjectCopy(project, mirror, settings))


def _home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home()).resolve()


def _provide(target: Path) -> bool:
    """Whether it is there now. A folder must not take the place of a stopped service's socket."""
    may_be_file = "." in target.name[1:] or target.is_relative_to("/run")
    try:
        if not (may_be_file or target.exists()):
            target.mkdir(parents=True)
        return target.exists()
    except OSError as error:
        raise KnockonError(
            f"{target} is listed under `writable`, and cannot be made: {error.strerror}. Correct "
            "knockon.toml and restart Knockon."
        ) from error
