"""Finds the TypeScript projects of a tree, and checks their types with the project's own tsc."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from posixpath import dirname, join, normpath

from knockon.codemap.imports import closure
from knockon.codemap.modules import folders_above
from knockon.errors import KnockonError
from knockon.observers.commands.formats import read_lines
from knockon.observers.commands.model import MAX_MESSAGE, LineProblem, PathFinder, gathered, sighted
from knockon.observers.commands.running import Output
from knockon.observers.commands.streams import UnreadableError, lines_of
from knockon.observers.identity import answers_from
from knockon.observers.node.base import NodeObserver
from knockon.observers.protocol import Access
from knockon.project.file_kinds import may_be_node_package
from knockon.project.node import SCRIPTS, Manifests, lacks_build, named, nearest
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Answer, Observation, Sighting
from knockon.schemas.tree import Tree
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

_WITHOUT_FILE = re.compile(r"error (TS\d+): (.*)")
_DIAGNOSTIC = re.compile(r"error TS\d+: ")
_NO_INPUTS = ("TS18002", "TS18003")
# After one of these, tsc reports no type errors at all.
_SYNTAX = re.compile(
    r"TS(?:100[2359]|101[012]|1068|1109|1110|112[5-9]|113\d|114[0-6]|116[01]|118[015]|1359|138[129]"
    r"|1390|143[4-9]|144[0-3]|1472|2657|1700[28]|1701[45])"
)
# A component needs its framework's checker, and a type behind a link cannot be given a short name.
_NOT_OURS = re.compile(
    r"Cannot find module '[^']*\.(?:vue|svelte|astro)'|cannot be named without .*node_modules"
)
_BUILD = 'Build it with setup = "..." under [observers.tsc], or give tsconfig.json references.'

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_REFERENCES = re.compile(r'"references"\s*:\s*\[([^\]]*)')
_PATH = re.compile(r'"path"\s*:\s*"([^"]*)"')
_CHOOSES = re.compile(r'"(?:include|files)"\s*:|"checkJs"')
_TYPESCRIPT = (".ts", ".tsx", ".mts", ".cts")


@dataclass(frozen=True, slots=True, kw_only=True)
class TsProject:
    """A tsconfig.json that tsc has to be started on."""

    config: str
    builds: bool
    """It has references, which only `tsc --build` follows."""
    files: frozenset[str]
    """The scripts that it answers for: those whose nearest tsconfig.json is one of its own."""


def declared_configs(tree: Tree, manifests: Manifests) -> list[str]:
    users = {f for f, package in manifests.packages(tree).items() if "typescript" in package.needs}
    configs = named(tree, "tsconfig.json") if users else ()
    return [c for c in configs if may_be_node_package(c) and not users.isdisjoint(folders_above(c))]


def find_roots(sources: Sources, manifests: Manifests) -> list[TsProject]:
    """Those that build come first, since the others may import what they put out."""
    tree = sources.tree
    owned: dict[str, set[str]] = {dirname(path): set() for path in named(tree, "tsconfig.json")}
    for path in sources.not_ignored(filter(sources.is_file, sources.paths(*SCRIPTS))):
        owner = nearest(path, owned)
        if owner is not None:
            owned[owner].add(path)
    text_of = cache(lambda config: _without_comments(manifests.text(tree, config)))
    configs = sources.not_ignored(declared_configs(tree, manifests))
    reach = {c: closure([c], lambda each: _references(each, text_of(each))) for c in configs}
    roots: list[TsProject] = []
    covered: set[str] = set()
    for config in sorted(configs, key=lambda config: -len(reach[config])):
        files = frozenset(path for each in reach[config] for path in owned.get(dirname(each), ()))
        builds = len(reach[config]) > 1
        # One that only holds options for the packages below it would check them all, wrongly.
        has_own = any(p.endswith(_TYPESCRIPT) for p in files) or _CHOOSES.search(text_of(config))
        if config not in covered and (builds or (files and has_own)):
            roots.append(TsProject(config=config, builds=builds, files=files))
            covered |= reach[config]
    return roots


def _without_comments(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or "", text)


def _references(config: str, text: str) -> Iterator[str]:
    for path in _PATH.findall("".join(_REFERENCES.findall(text))):
        name = path if path.endswith(".json") else join(path, "tsconfig.json")
        yield normpath(join(dirname(config), name))


class TscObserver(NodeObserver):
    """Runs tsc on each root, and keeps the errors in the files that the root answers for."""

    name = "tsc"
    package = "typescript"
    access: Access = "files"

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        seen, faults = await self._check(mirror, self._sources(mirror))
        seen = replace(seen, note=next(iter(faults.values()), ""))
        return await in_thread(lambda: answers_from(seen, wanted, mirror.tree))

    def _is_used(self, tree: Tree) -> bool:
        return bool(declared_configs(tree, self._manifests))

    def _folders(self, sources: Sources) -> list[str]:
        return [dirname(root.config) for root in find_roots(sources, self._manifests)]

    async def _check(
        self, mirror: Mirror, sources: Sources
    ) -> tuple[Observation, Mapping[str, str]]:
        problems: list[LineProblem] = []
        unchecked: set[str] = set()
        faults: dict[str, str] = {}
        try:
            for root in await in_thread(lambda: find_roots(sources, self._manifests)):
                try:
                    found, hidden = await self._run(mirror, sources, root)
                    problems = gathered([*problems, *found])
                except KnockonError as error:
                    told = f"Its report {error}." if isinstance(error, UnreadableError) else error
                    faults[dirname(root.config)] = sources.scrub(str(told))
                    hidden = root.files | {root.config}
                unchecked |= hidden
        finally:
            await in_thread(lambda: mirror.refresh(verify=True))
        sightings = await in_thread(lambda: tuple(sighted(p, sources, "medium") for p in problems))
        seen = Observation(status="complete", sightings=sightings, unchecked=frozenset(unchecked))
        return seen, faults

    async def _run(
        self, mirror: Mirror, sources: Sources, root: TsProject
    ) -> tuple[list[LineProblem], frozenset[str]]:
        """The problems, and the files that could not be looked into."""
        folder = dirname(root.config)
        check = ["--project", ".", "--noEmit", "--emitDeclarationOnly", "false"]
        arguments = ["--build", "--force"] if root.builds else check
        command = shlex.join([self._program(sources, folder), *arguments, "--pretty", "false"])
        async with self._runner.run(mirror, command, cwd=folder) as output:
            return await in_thread(lambda: self._read(output, sources, root))

    def _read(
        self, output: Output, sources: Sources, root: TsProject
    ) -> tuple[list[LineProblem], frozenset[str]]:
        has_diagnostics = any(map(_DIAGNOSTIC.search, lines_of(output.stdout)))
        if output.code and (not has_diagnostics or output.code not in range(1, 5)):
            raise KnockonError(
                f"tsc exited with {output.code}. Run it yourself to see why. It begins: "
                f"{output.first_lines()}"
            )
        found = gathered(_problems(output, sources, root))
        only_settings_failed = found and not any(p.path.endswith(SCRIPTS) for p in found)
        is_stopped = only_settings_failed or any(_SYNTAX.fullmatch(p.rule) for p in found)
        packages = self._manifests.packages(sources.tree)
        unbuilt = [p for p in found if lacks_build(p.message, packages, sources)]
        if setting := next((p for p in unbuilt if not p.path.endswith(SCRIPTS)), None):
            raise KnockonError(f"It needs build output ({setting.message}). {_BUILD}")
        unchecked = {problem.path for problem in unbuilt}
        # Another project's files, seen through an import, are judged by that project's options.
        configs = {dirname(path) for path in named(sources.tree, "tsconfig.json")}
        kept = [
            p
            for p in found
            if p.path not in unchecked and not _NOT_OURS.search(p.message)
            if p.path in root.files or p.path.endswith(".json") or nearest(p.path, configs) is None
        ]
        return kept, root.files if is_stopped else frozenset(unchecked)


def _problems(output: Output, sources: Sources, root: TsProject) -> Iterator[LineProblem]:
    # Indented lines only explain the one above.
    lines = (line for line in lines_of(output.stdout) if not line.startswith(" "))
    problems = read_lines(lines, PathFinder(sources, dirname(root.config)))
    yield from (problem for problem in problems if problem.path)
    for found in filter(None, map(_WITHOUT_FILE.match, lines_of(output.stdout))):
        if found[1] not in _NO_INPUTS:
            yield LineProblem(path=root.config, rule=found[1], message=found[2][:MAX_MESSAGE])
