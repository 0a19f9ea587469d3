"""What the observers of TypeScript and JavaScript have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from knockon.errors import KnockonError
from knockon.observers.commands.observer import digest
from knockon.observers.commands.running import CommandRunner
from knockon.observers.protocol import BuiltInTraits, Context
from knockon.project.languages import JAVASCRIPT, language_of
from knockon.project.node import SCRIPTS, Manifests, installed, with_dependencies
from knockon.project.roots import holds
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Layer, Observation, RunStatus
from knockon.schemas.outcomes import CheckKind
from knockon.schemas.tree import Tree
from knockon.text import listed
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

_MAX_NAMED = 3
_UNTYPED = (".js", ".jsx", ".mjs", ".cjs", ".vue", ".svelte", ".astro")
_OURS = (*SCRIPTS, "package.json", "tsconfig.json")


class NodeObserver(ABC):
    """An observer that runs one Node tool in every root that uses it."""

    name: ClassVar[str]
    package: ClassVar[str]
    kind: ClassVar[CheckKind] = "build"
    layer: Layer = "short-term"

    def __init__(self, context: Context) -> None:
        self.traits = BuiltInTraits(idle=self._idle, kind=self.kind, covers=self._covers)
        self._context = context
        self._manifests = Manifests(context.codemap.read)
        self._runner = CommandRunner(context, default_timeout_s=600)
        self._last: tuple[object, Observation, Mapping[str, str]] | None = None

    async def describe(self, mirror: Mirror) -> str:
        folders = await in_thread(lambda: self._folders(self._sources(mirror)))
        if not folders:
            return self._nothing_to_check()
        obstacles = {f: self._obstacle(mirror.workspace, f, mirror.tree) for f in folders}
        faults = _describe_faults({folder: why for folder, why in obstacles.items() if why})
        usable = listed([folder or "." for folder in folders if not obstacles[folder]], _MAX_NAMED)
        if not usable:
            return faults
        return f"Runs the project's {self.name} on a copy of the workspace, in {usable}. {faults}"

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        sources = self._sources(mirror)
        folders = await in_thread(lambda: self._folders(sources))
        if not folders:
            return Observation(status="skipped", note=self._nothing_to_check())
        inputs = await in_thread(lambda: self._inputs(sources, folders))
        if changed is None or self._last is None or self._last[0] != inputs:
            self._last = None
            self._last = (inputs, *await self._check(mirror, sources))
        _, seen, faults = self._last
        seen = replace(seen, tool=self._tool(mirror.workspace, folders))
        return await self._with_faults(seen, faults, folders, mirror) if faults else seen

    async def close(self) -> None:  # noqa: B027
        """Nothing is kept warm."""

    async def _with_faults(
        self, seen: Observation, faults: Mapping[str, str], folders: Sequence[str], mirror: Mirror
    ) -> Observation:
        """A root that cannot be checked leaves work unverified only if that work touched it."""
        changes = await self._context.past.changes(mirror)
        touched = [c.path for c in changes if c.path.endswith(_OURS)]
        needed = with_dependencies(faults, self._manifests.packages(mirror.tree))
        is_wanted = any(holds(folder, path) for path in touched for folder in needed)
        has_results = bool(seen.sightings or seen.passed) or len(faults) < len(folders)
        status: RunStatus = "complete" if has_results else "skipped"
        # `skipped` says that nothing is there, which would close what is open.
        findings = (f for f in self._context.past.findings() if f.observer == self.name)
        if is_wanted or any(f.closed_at is None and not has_results for f in findings):
            status = "partial" if has_results else "unknown"
        return replace(seen, status=status, note=_describe_faults(faults))

    def _inputs(self, sources: Sources, folders: Sequence[str]) -> object:
        """Roots import from each other, so a script anywhere counts for all of them."""
        paths = (
            path
            for path in sources.tree
            if path.endswith((*SCRIPTS, ".json")) or self._also_reads(path, folders)
        )
        tools = [installed(sources.workspace, f, self.name, self.package) for f in folders]
        return digest(sources.tree, paths), tools

    def _tool(self, root: Path, folders: Sequence[str]) -> str:
        """Its versions. When an install changes them, what is new is looked for in the past too."""
        found = (installed(root, folder, self.name, self.package) for folder in folders)
        versions = sorted({each[1] if each else "(not installed)" for each in found})
        return f"{self.name} {', '.join(versions)}".strip()

    def _program(self, sources: Sources, folder: str) -> str:
        """The tool's path in the copy. Raises `KnockonError` if it is not to be run there."""
        found = installed(sources.workspace, folder, self.name, self.package)
        obstacle = self._obstacle(sources.workspace, folder, sources.tree)
        if obstacle or not found:
            raise KnockonError(obstacle)
        return str(sources.view / found[0].relative_to(sources.workspace))

    def _obstacle(self, root: Path, folder: str, tree: Tree) -> str:
        if installed(root, folder, self.name, self.package):
            return ""
        return (
            f"{self.package} is not installed in node_modules. Install the project's packages, or "
            f'set skip = ["{self.name}"] under [observers].'
        )

    def _sources(self, mirror: Mirror) -> Sources:
        return Sources.of(mirror, self._context.codemap)

    def _covers(self, tree: Tree, paths: Sequence[str]) -> list[str]:
        scripts = [path for path in paths if language_of(path) == JAVASCRIPT]
        if not scripts:
            return []
        top = self._context.project.workspace
        sources = Sources(tree, top, top, top, self._context.codemap)
        return list(filter(self._reads(sources), scripts))

    def _reads(self, sources: Sources) -> Callable[[str], bool]:
        """A test for the scripts and manifests that it checks. A compiler sees only TypeScript."""
        folders = self._folders(sources)
        return lambda path: not path.endswith(_UNTYPED) and any(holds(f, path) for f in folders)

    def _idle(self, tree: Tree) -> str:
        return "" if self._is_used(tree) else self._nothing_to_check()

    def _nothing_to_check(self) -> str:
        return f"No package has anything for {self.name} to check."

    def _also_reads(self, path: str, folders: Sequence[str]) -> bool:
        return False

    @abstractmethod
    def _is_used(self, tree: Tree) -> bool:
        """A quick look, which may be wrong only by saying yes."""

    @abstractmethod
    def _folders(self, sources: Sources) -> list[str]:
        """The roots."""

    @abstractmethod
    async def _check(
        self, mirror: Mirror, sources: Sources
    ) -> tuple[Observation, Mapping[str, str]]:
        """What was seen, and by folder, what stood in the way. Those files are `unchecked`."""


def _describe_faults(faults: Mapping[str, str]) -> str:
    folders: dict[str, list[str]] = {}
    for folder, fault in faults.items():
        folders.setdefault(fault, []).append(folder or ".")
    told = (f"In {', '.join(each[:_MAX_NAMED])}: {fault}" for fault, each in folders.items())
    return " ".join(list(told)[:_MAX_NAMED])
