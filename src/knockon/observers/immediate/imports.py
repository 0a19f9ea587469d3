"""Finds imports of modules and names that are not there."""

import asyncio
import configparser
import contextlib
import os
import threading
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from posixpath import dirname, normpath
from typing import ClassVar

from knockon.codemap.codemap import CodeMap
from knockon.codemap.modules import Modules, folders_above, is_test
from knockon.codemap.outline import Outline
from knockon.observers.immediate.base import ImmediateObserver
from knockon.observers.immediate.installed import Installed, source_path
from knockon.observers.immediate.resolution import FileCheck, Surroundings, outward_face
from knockon.observers.immediate.sources import Sources
from knockon.observers.project import Interpreter, Project
from knockon.observers.protocol import Access
from knockon.schemas.sightings import Observation, Sighting
from knockon.workspace.mirror import Mirror
from knockon.workspace.policy import may_be_output


@dataclass(frozen=True, slots=True, kw_only=True)
class _Verdict:
    sightings: tuple[Sighting, ...]
    blind: bool
    consulted: frozenset[str]


class ImportsObserver(ImmediateObserver):
    """Reads source and folder listings. It imports nothing."""

    name = "imports"
    access: ClassVar[Access] = "tree"
    suffixes = (".py",)

    def __init__(self, project: Project, codemap: CodeMap) -> None:
        super().__init__(project, codemap)
        # A cancelled call's thread may still be at work when the next call comes.
        self._lock = threading.Lock()
        self._installed: Installed | None = None
        self._context: object = None
        self._outlines: Mapping[str, Outline] = {}
        self._verdicts: Mapping[str, _Verdict] = {}

    async def _describe(self, mirror: Mirror, sources: Sources) -> str:
        interpreter = await self._project.interpreter()
        return f"Resolves imports in the project and the packages of {interpreter.executable}."

    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        interpreter = await self._project.interpreter()
        roots = self._project.import_roots(interpreter, mirror)
        return await asyncio.to_thread(self._resolve, sources, interpreter, roots, afresh)

    def _resolve(
        self, sources: Sources, interpreter: Interpreter, roots: Sequence[str], afresh: bool
    ) -> Observation:
        extra = self._settings.env.get("PYTHONPATH", "").split(os.pathsep)
        places = [os.path.join(sources.workspace, entry) for entry in extra if entry]
        inside = (source_path(place, interpreter, sources.workspace) for place in places)
        roots = [*roots, *(root for root in inside if root), *_pytest_roots(sources)]
        interpreter = replace(interpreter, path=(*places, *interpreter.path))
        with self._lock:
            if afresh or not self._installed or not self._installed.is_current(interpreter):
                self._installed = Installed(interpreter, sources.workspace)
            verdicts = self._judge(sources, tuple(dict.fromkeys(roots)), self._installed)
        return Observation(
            status="complete",
            sightings=tuple(s for verdict in verdicts.values() for s in verdict.sightings),
            unchecked=frozenset(path for path, verdict in verdicts.items() if verdict.blind),
            tool="Python " + ".".join(map(str, interpreter.version)),
        )

    def _judge(
        self, sources: Sources, roots: tuple[str, ...], installed: Installed
    ) -> Mapping[str, _Verdict]:
        """Check again only the files whose verdict rests on content that has changed."""
        modules = Modules(sources.tree, roots, self._codemap.outline, installed.aliases)
        outlines = {path: modules.outline(path) for path in sources.paths(".py")}
        surroundings = _surroundings(modules, outlines)
        layout = {path: entry.kind for path, entry in sources.tree.items()}
        scripted = {dirname(path) for path, outline in outlines.items() if outline.script}
        scripts = set(filter(modules.is_script_folder, scripted))
        context = (installed, roots, surroundings, layout, scripts)
        known = self._verdicts if context == self._context else {}
        # The code map gives the same object for the same content.
        before = self._outlines
        edited = {path for path in known if before[path] is not outlines[path]}
        reshaped = {p for p in edited if outward_face(before[p]) != outward_face(outlines[p])}
        verdicts: dict[str, _Verdict] = {}
        for path in outlines:
            if path in known and path not in edited and known[path].consulted.isdisjoint(reshaped):
                verdicts[path] = known[path]
                continue
            check = FileCheck(path, modules, installed, surroundings)
            problems = check.problems()
            sure = [p for p in problems if not any(_is_out_of_sight(sources, r) for r in p.related)]
            sightings = tuple(
                sources.sighting(
                    path, p.line, rule=p.rule, message=p.message, severity="high", related=p.related
                )
                for p in sure
            )
            verdicts[path] = _Verdict(
                sightings=sightings,
                blind=check.blind or sure != problems or not outlines[path].parsed,
                consulted=frozenset(check.consulted),
            )
        self._context, self._outlines, self._verdicts = context, outlines, verdicts
        return verdicts


def _is_out_of_sight(sources: Sources, marker: str) -> bool:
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


def _pytest_roots(sources: Sources) -> Iterator[str]:
    """The folders in pytest's `pythonpath` setting. A broken file is another observer's news."""
    settings: list[object] = []
    with contextlib.suppress(ValueError, AttributeError):
        table = sources.tool_table("pyproject.toml", "pytest") or {}
        settings.append(table.get("ini_options", table).get("pythonpath"))
    for name in ("pytest.toml", ".pytest.toml"):
        with contextlib.suppress(ValueError, AttributeError):
            settings.append(tomllib.loads(sources.text(name)).get("pytest", {}).get("pythonpath"))
    for name in ("pytest.ini", ".pytest.ini", "tox.ini", "setup.cfg"):
        parser = configparser.RawConfigParser(strict=False)
        with contextlib.suppress(configparser.Error):
            parser.read_string(sources.text(name))
            settings += [
                parser.get(s, "pythonpath", fallback="") for s in ("pytest", "tool:pytest")
            ]
    for setting in settings:
        for entry in setting if isinstance(setting, list) else str(setting or "").split():
            if (folder := normpath(str(entry))) in sources.tree:
                yield folder
