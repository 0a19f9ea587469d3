"""The project's own interpreter and environment, as observers use them."""

import asyncio
import contextlib
import copy
import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knockon.confinement.confinement import Confinement
from knockon.confinement.outside import Outside
from knockon.confinement.permits import Permits
from knockon.errors import KnockonError
from knockon.files import mtime_ns, read_small
from knockon.processes.runner import Finished, Processes
from knockon.project.copy.variables import Credentials, credential_names, quiet_environ
from knockon.project.import_roots import folders_in, runner_paths
from knockon.project.roots import (
    MANIFESTS,
    Root,
    configured_python,
    environment_in,
    find_roots,
    holds,
)
from knockon.schemas.settings.root import Config
from knockon.schemas.tree import Tree
from knockon.workspace.git.worktrees import in_main_worktree, innermost, other_worktrees
from knockon.workspace.mirror.mirror import Mirror

_INQUIRY = """
import importlib.util, json, os, site, sys
mappings = {}
for name, module in list(sys.modules.items()):
    if name.startswith("__editable__"):
        mappings.update(getattr(module, "MAPPING", {}))
print(json.dumps({
    "version": sys.version_info[:3],
    "prefix": sys.prefix,
    "library": os.path.basename(os.path.dirname(os.__file__)),
    "path": [entry for entry in sys.path if entry],
    "sites": site.getsitepackages() + [site.getusersitepackages()],
    "stdlib": sorted(getattr(sys, "stdlib_module_names", ())),
    "mappings": mappings,
    "tools": [name for name in ("pytest", "mypy", "ruff") if importlib.util.find_spec(name)],
}))
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Interpreter:
    """What one Python says about itself."""

    executable: str
    version: tuple[int, ...]
    path: tuple[str, ...]
    """Its `sys.path`, absolute, editable installs included."""
    sites: tuple[str, ...]
    stdlib: frozenset[str]
    mappings: tuple[tuple[str, str], ...]
    """Module names and absolute paths that setuptools' editable finders serve."""
    tools: frozenset[str]
    """Those of pytest, mypy and ruff that it can import."""
    prefix: str = ""
    library: str = ""
    """What it calls its folder under `lib`, such as `python3.13t`."""
    installed_from: tuple[str, ...] = ()
    """Other working trees, to which its editable installs lead. `path` and `mappings` have the
    workspace in their place, and a copy has to make that true."""

    @property
    def label(self) -> str:
        return "Python " + ".".join(map(str, self.version))

    def locations(self) -> list[str]:
        """Where it, and all that it imports, lies."""
        program = [self.executable, os.path.realpath(self.executable), self.prefix]
        return [*program, *self.path, *(target for _, target in self.mappings)]


@dataclass(frozen=True, slots=True)
class _LiveFiles:
    """A tree's files, with the content that they have in the workspace."""

    tree: Tree
    workspace: Path

    def read(self, path: str) -> bytes:
        return read_small(self.workspace / path)


class Project:
    """A workspace's interpreters, and what its observers share. `scratch` is for their caches."""

    def __init__(
        self,
        workspace: Path,
        config: Config,
        scratch: Path,
        *,
        states: Sequence[Path] = (),
        outside: Outside | None = None,
    ) -> None:
        """`states` are Knockon's folders, which no check may see."""
        self.workspace = workspace
        self.config = config
        self.scratch = scratch
        self.processes = Processes(scratch / "processes", config.observers.max_memory_mb)
        self.confinement = Confinement(
            workspace, [scratch, *states], self.processes, outside or Outside()
        )
        self.credentials = Credentials(workspace, self.processes)
        self._start_with(Root())

    def _start_with(self, root: Root) -> None:
        """Forget every interpreter, and answer for this root's from now on."""
        self._lock = asyncio.Lock()
        self._interpreter: Interpreter | None = None
        self._inquired: object = None
        self._root = root
        self._others: dict[str, Project] = {}

    def roots(self, mirror: Mirror) -> tuple[Root, ...]:
        """The tree's Python projects, the top first. A plain project has only that one."""
        manifests = mirror.ending_in(MANIFESTS)
        return find_roots(mirror.tree, mirror.read_blob, self.workspace, self.config, manifests)

    def at(self, root: Root) -> "Project":
        """The same workspace with that root's interpreter."""
        if root.python is None:
            return self
        if root.python not in self._others:
            other = self._others[root.python] = copy.copy(self)
            other._start_with(root)
        return self._others[root.python]

    async def inquire_all(self, tree: Tree, read_blob: Callable[[str], bytes]) -> None:
        """Let `stamp` and `packages` cover every root. Raises as `interpreter` does."""
        await self.interpreter()
        for root in find_roots(tree, read_blob, self.workspace, self.config):
            with contextlib.suppress(KnockonError):
                await self.at(root).interpreter()

    async def interpreter(self) -> Interpreter:
        """The interpreter as it is now. Raises `KnockonError` if it does not run."""
        async with self._lock:
            if self._interpreter is None or self._inquired != self._own_stamp():
                self._interpreter = await self._choose()
                self._inquired = self._own_stamp()
            return self._interpreter

    def stamp(self) -> tuple[object, ...]:
        """Changes when packages are installed or removed. It costs a few `stat` calls."""
        return (*self._own_stamp(), *(other.stamp() for other in list(self._others.values())))

    def _own_stamp(self) -> tuple[object, ...]:
        sites = self._interpreter.sites if self._interpreter else ()
        return (self._own_python(), *(mtime_ns(site) for site in sites))

    def packages(self) -> frozenset[str]:
        """Each installed distribution as `name-version`, once the interpreter is known."""
        sites = self._interpreter.sites if self._interpreter else ()
        where = f" in {self._root.path}" if self._root.path else ""
        return frozenset(
            name.rpartition(".")[0] + where
            for site in filter(os.path.isdir, sites)
            for name in os.listdir(site)
            if name.endswith((".dist-info", ".egg-info"))
        ).union(*(other.packages() for other in list(self._others.values())))

    def roots_of(self, interpreter: Interpreter, tree: Tree) -> tuple[str, ...]:
        """The tree's folders that top-level modules are imported from. `""` is its root.

        It has pytest's `pythonpath` too. Like the interpreter, that is taken as it is now.
        """
        args = self.pytest_arguments([Root()])[""]
        named = runner_paths(_LiveFiles(tree, self.workspace), "", args)
        installed = self.installed_roots(interpreter, tree)
        return (*dict.fromkeys([*installed, *folders_in(tree, named)]), "")

    def pytest_arguments(self, roots: Sequence[Root]) -> dict[str, tuple[str, ...]]:
        """What the operator gives pytest in each of these roots."""
        settings = self.config.observers.pytest
        shared = settings.args if settings else ()
        return {root.path: (*shared, *root.args) for root in roots}

    def installed_roots(self, interpreter: Interpreter, tree: Tree) -> tuple[str, ...]:
        """The folders below the tree's root that any command imports from."""
        paths = list(interpreter.path)
        paths += [os.path.dirname(path) for name, path in interpreter.mappings if "." not in name]
        real = (Path(os.path.realpath(path)) for path in paths)
        top = self.workspace
        roots = [path.relative_to(top).as_posix() for path in real if path.is_relative_to(top)]
        if "src/__init__.py" not in tree:
            roots.append("src")
        return tuple(dict.fromkeys(folders_in(tree, roots)))

    def import_roots_for(
        self, interpreter: Interpreter, tree: Tree, root: Root, roots: Sequence[Root]
    ) -> tuple[str, ...]:
        """`installed_roots`, the `src` of each root that shares the interpreter, and `""`."""
        found = self.installed_roots(interpreter, tree)
        if root.python and root.path and str(self.workspace / "src") not in interpreter.path:
            found = tuple(folder for folder in found if folder != "src")
        sources = (f"{each.path}/src" for each in roots if each.python == root.python)
        plain = (s for s in sources if s in tree and f"{s}/__init__.py" not in tree)
        return (*dict.fromkeys([*found, *plain]), "")

    def require_checks(self) -> None:
        """Raises `KnockonError` if the commands that judge a plan or a mission could not run."""
        self.confinement.require(self.config.allowances(self.config.observers.like_tests()))

    async def run_tool(self, argv: Sequence[str], *, timeout_s: float) -> Finished:
        """Ask a program of the project's environment about itself. It can change nothing."""
        env = quiet_environ(os.environ)
        for name in (*credential_names(env), "PYTHONSAFEPATH"):
            env.pop(name, None)
        if self.config.confinement.off:
            return await self.processes.run(argv, cwd=self.workspace, env=env, timeout_s=timeout_s)
        permits = Permits(cwd=self.workspace, mentions=[argv[0], os.path.realpath(argv[0])])
        return await self.confinement.run(argv, permits, env, timeout_s)

    def _own_python(self) -> str | None:
        if self._root.python:
            return self._root.python
        if configured := self.config.python:
            return configured_python(configured, self.workspace)
        return environment_in(self.workspace)

    async def _choose(self) -> Interpreter:
        if own := self._own_python():
            return await self._inquire(own)
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        if active and (python := Path(active, "bin", "python")).exists():
            return await self._inquire(str(python))
        if on_path := shutil.which("python3") or shutil.which("python"):
            interpreter = await self._inquire(on_path)
            if "pytest" in interpreter.tools:
                return interpreter
        return await self._inquire(sys.executable)

    async def _inquire(self, executable: str) -> Interpreter:
        # The real executable, since a version manager's shim picks by the current folder.
        script = f"import sys; sys.path[:1] = []; print(sys.executable)\n{_INQUIRY}"
        done = await self.run_tool([executable, "-B", "-c", script], timeout_s=60)
        try:
            *_, real, facts_json = done.stdout.splitlines()
            facts = json.loads(facts_json)
        except ValueError:
            silence = "it hangs" if done.code is None else f"it exits with code {done.code}"
            cause = done.excerpt().removeprefix("bwrap: execvp ") or silence
            where = f"for {self._root.path} under [[roots]] in" if self._root.path else "in"
            raise KnockonError(
                f"The project's Python, {executable}, does not run: {cause}. Repair that "
                f'environment, or set python = "..." {where} knockon.toml and restart Knockon.'
            ) from None
        interpreter = Interpreter(
            executable=real,
            version=tuple(facts["version"]),
            path=tuple(facts["path"]),
            sites=tuple(facts["sites"]),
            stdlib=frozenset(facts["stdlib"] or sys.stdlib_module_names),
            mappings=tuple(facts["mappings"].items()),
            tools=frozenset(facts["tools"]),
            prefix=facts["prefix"],
            library=facts["library"],
        )
        if in_main_worktree(self.workspace):
            return _led_to(self.workspace, interpreter)
        return interpreter


def _led_to(worktree: Path, interpreter: Interpreter) -> Interpreter:
    """The interpreter with this worktree's source in place of that of the repository's others."""
    others = [str(folder) for folder in other_worktrees(worktree).values()]
    installed = [os.path.realpath(folder) for folder in (interpreter.prefix, *interpreter.sites)]
    installed = [folder for folder in installed if not any(holds(folder, o) for o in others)]
    origins: set[str] = set()

    def moved(path: str) -> str:
        real = os.path.realpath(path)
        tree = innermost(real, [str(worktree), *others])
        if tree is None or tree not in others or innermost(real, installed):
            return path
        origins.add(tree)
        return f"{worktree}{real.removeprefix(tree)}"

    path = tuple(map(moved, interpreter.path))
    mappings = tuple((name, moved(target)) for name, target in interpreter.mappings)
    # An import hook of another kind may lead to the main tree, though no path shows it.
    origins.add(str(in_main_worktree(worktree)))
    return replace(interpreter, path=path, mappings=mappings, installed_from=tuple(sorted(origins)))
