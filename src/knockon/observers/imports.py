"""Finds imports of modules and names that are not there."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from posixpath import dirname

from knockon.codemap.modules import Modules, folders_above, is_test
from knockon.codemap.outline import Outline
from knockon.errors import KnockonError
from knockon.observers.base import WholeTreeObserver, ending_in
from knockon.observers.protocol import BuiltInTraits, Context
from knockon.project.fixtures import without_fixtures
from knockon.project.import_roots import all_runner_paths
from knockon.project.installed import Installed, source_path
from knockon.project.project import Interpreter
from knockon.project.resolution import FileCheck, Surroundings, interface_of
from knockon.project.roots import Root, owner
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Observation, Sighting
from knockon.threads import give_way, giving_way, in_thread
from knockon.workspace.exclusions import may_be_output
from knockon.workspace.mirror.mirror import Mirror


@dataclass(frozen=True, slots=True, kw_only=True)
class _Result:
    """What was found in one file, and the files on which that rests."""

    sightings: tuple[Sighting, ...] = ()
    unchecked: bool
    consulted: frozenset[str] = frozenset()


class _Checker:
    """Checks the files that one interpreter runs, and remembers the last results."""

    def __init__(self, installed: Installed) -> None:
        self.installed = installed
        self._context: object = None
        self._outlines: Mapping[str, Outline] = {}
        self._results: Mapping[str, _Result] = {}

    def check(self, sources: Sources, roots: tuple[str, ...], own: set[str]) -> dict[str, _Result]:
        """Check again only the files whose result rests on content that has changed."""
        installed = self.installed
        modules = Modules(sources.tree, roots, sources.codemap.outline, installed.aliases)
        outlines = {path: modules.outline(path) for path in sources.paths(".py")}
        surroundings = _surroundings(modules, outlines)
        layout = {path: entry.kind for path, entry in giving_way(sources.tree.items())}
        scripted = {dirname(path) for path, outline in outlines.items() if outline.script}
        scripts = set(filter(modules.is_script_folder, scripted))
        context = (installed, roots, surroundings, layout, scripts)
        known = self._results if context == self._context else {}
        # The code map gives the same object for the same content.
        before = self._outlines
        edited = {p for p in (outlines if known else ()) if before[p] is not outlines[p]}
        reshaped = {p for p in edited if interface_of(before[p]) != interface_of(outlines[p])}
        results: dict[str, _Result] = {}
        for path in filter(own.__contains__, giving_way(outlines)):
            if path in known and path not in edited and known[path].consulted.isdisjoint(reshaped):
                results[path] = known[path]
                continue
            give_way()
            check = FileCheck(path, modules, installed, surroundings)
            problems = check.problems()
            sure = [p for p in problems if not any(_is_build_output(sources, r) for r in p.related)]
            sightings = tuple(
                sources.sighting(
                    path, p.line, rule=p.rule, message=p.message, severity="high", related=p.related
                )
                for p in sure
            )
            results[path] = _Result(
                sightings=sightings,
                unchecked=check.is_unsure or sure != problems or not outlines[path].parsed,
                consulted=frozenset(check.consulted),
            )
        self._context, self._outlines, self._results = context, outlines, results
        return results


class ImportsObserver(WholeTreeObserver):
    """Resolves imports from source and folder listings alone. It imports nothing."""

    name = "imports"
    suffixes = (".py",)
    traits = BuiltInTraits(kind="build", covers=ending_in(".py"))

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._checkers: dict[str | None, _Checker] = {}

    async def _describe(self, mirror: Mirror, sources: Sources) -> str:
        interpreter = await self._project.interpreter()
        others = filter(None, (root.python for root in self._project.roots(mirror)))
        pythons = ", ".join(dict.fromkeys([interpreter.executable, *others]))
        return f"Resolves imports in the project and the packages of {pythons}."

    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        tool = (await self._project.interpreter()).label
        roots = self._project.roots(mirror)
        results: dict[str, _Result] = {}
        note = ""
        for root in {root.python: root for root in reversed(roots)}.values():
            try:
                interpreter = await self._project.at(root).interpreter()
            except KnockonError as error:  # The other roots can be checked all the same.
                results |= dict.fromkeys(_files_of(sources, root, roots), _Result(unchecked=True))
                note = str(error)
                continue
            resolve = partial(self._resolve, sources, interpreter, root, roots, afresh)
            results |= await in_thread(resolve)
        return Observation(
            status="complete",
            sightings=tuple(s for path in sorted(results) for s in results[path].sightings),
            unchecked=frozenset(path for path, result in results.items() if result.unchecked),
            note=note,
            tool=tool,
        )

    def _resolve(
        self,
        sources: Sources,
        interpreter: Interpreter,
        root: Root,
        roots: Sequence[Root],
        afresh: bool,
    ) -> Mapping[str, _Result]:
        """For the files of all roots that have this one's interpreter."""
        alike = [each for each in roots if each.python == root.python]
        folders = list(self._project.import_roots_for(interpreter, sources.tree, root, roots))
        tests = self._project.config.observers.settings("pytest")
        settings = [("", self._settings.env), ("", tests.env)]
        settings += ((each.path, dict(each.env)) for each in alike)
        paths = [
            os.path.join(sources.workspace, folder, entry)
            for folder, env in settings
            for entry in filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
        ]
        added = all_runner_paths(sources, self._project.pytest_arguments(alike))
        # Another interpreter's root may name what this one does not have.
        added = [path for path in added if owner(roots, path).python in (None, root.python)]
        if "__init__.py" in sources.tree:  # pytest imports from the folder above a package.
            added.append(os.pardir)
        paths += (os.path.normpath(sources.workspace / path) for path in added)
        folders += filter(None, (source_path(p, interpreter, sources.workspace) for p in paths))
        interpreter = replace(interpreter, path=(*paths, *interpreter.path))
        checker = self._checkers.get(root.python)
        if afresh or not checker or not checker.installed.is_current(interpreter):
            checker = _Checker(Installed(interpreter, sources.workspace))
            self._checkers[root.python] = checker
        own = set(without_fixtures(sources, _files_of(sources, root, roots)))
        return checker.check(sources, tuple(dict.fromkeys(folders)), own)


def _files_of(sources: Sources, root: Root, roots: Sequence[Root]) -> list[str]:
    paths = sources.paths(".py")
    if all(each.python == root.python for each in roots):
        return paths
    return [path for path in paths if owner(roots, path).python == root.python]


def _is_build_output(sources: Sources, marker: str) -> bool:
    """Whether a package's folder is one that snapshots leave out as build output."""
    folder = dirname(marker)
    return (
        may_be_output(folder)
        and folder not in sources.tree
        and not sources.not_ignored([marker])
        and os.path.isfile(sources.workspace / marker)
    )


def _surroundings(modules: Modules, outlines: Mapping[str, Outline]) -> Surroundings:
    tests = {path for path in outlines if is_test(path)}
    rootdirs = {
        next((folder for folder in folders_above(path) if not modules.is_package(folder)), "")
        for path in tests
    }
    loose: set[str] = set()
    if any(outline.edits_path for outline in outlines.values()):
        loose = {above for folder in modules.sources for above in (folder, *folders_above(folder))}
    return Surroundings(
        # What one test patches in is no help to other files.
        plants=frozenset(
            plant
            for path, outline in outlines.items()
            if path not in tests or path.endswith("conftest.py")
            for plant in outline.plants
        ),
        test_folders=tuple(sorted(rootdirs)),
        loose_folders=tuple(sorted(folder for folder in loose if not modules.is_package(folder))),
    )
