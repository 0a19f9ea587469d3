"""Runs the tests of every Node package, with the project's own vitest or jest."""

import re
import shlex
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from posixpath import join, relpath

from knockon.errors import KnockonError
from knockon.observers.commands.formats_jest_report import read_jest_report
from knockon.observers.commands.model import Tally, answer_tests
from knockon.observers.commands.model_places import PathFinder
from knockon.observers.commands.observer_inputs import is_within
from knockon.observers.commands.running import Output
from knockon.observers.commands.streams import UnreadableError
from knockon.observers.node.base import NodeObserver
from knockon.observers.node.tests_suites import Suite, find_suites, users_of
from knockon.observers.node.tests_vite_links import allowing_links, is_refused_link
from knockon.observers.protocol import Access
from knockon.project.node import lacks_build
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Answer, Observation, Sighting
from knockon.schemas.tree import Tree
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

_REPORT = "knockon-report.json"
_DRIVERS = frozenset(
    {"pg", "postgres", "pg-promise", "mysql", "mysql2", "mariadb", "mssql", "tedious", "oracledb"}
    | {"mongodb", "mongoose", "redis", "ioredis", "@prisma/client", "cassandra-driver"}
    | {"neo4j-driver", "@elastic/elasticsearch", "@neondatabase/serverless"}
)
_NOT_FOR_NODE = (".py", ".pyi", ".md", ".rst", ".log")


class _TestsObserver(NodeObserver):
    access: Access = "execute"

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        """Only the files that hold these tests are run."""
        sources = self._sources(mirror)
        paths = {each.path for each in wanted if each.path in sources.tree}
        tally, note = Tally(), ""
        for suite in await in_thread(lambda: find_suites(self.name, sources, self._manifests)):
            if files := sorted(filter(suite.holds, paths)):
                found, fault = await self._run(mirror, sources, suite, files)
                tally.merge(found)
                note = note or fault
        return answer_tests(tally.observation(note=note), wanted)

    def _is_used(self, tree: Tree) -> bool:
        return bool(users_of(self.name, tree, self._manifests.packages(tree)))

    def _folders(self, sources: Sources) -> list[str]:
        return [suite.folder for suite in find_suites(self.name, sources, self._manifests)]

    def _also_reads(self, path: str, folders: Sequence[str]) -> bool:
        return not path.endswith(_NOT_FOR_NODE) and any(is_within(path, f) for f in folders)

    def _obstacle(self, root: Path, folder: str, tree: Tree) -> str:
        package = self._manifests.packages(tree).get(folder)
        drivers = sorted(package.needs & _DRIVERS) if package else ()
        project = self._context.project
        is_safe = project.confinement.keeps_services_out(project.config.confinement)
        if drivers and not is_safe and getattr(project.config.observers, self.name) is None:
            return (
                f"The tests are held, since {join(folder, 'package.json')} names the database "
                f"driver {drivers[0]}. To let them run, add an [observers.{self.name}] table to "
                "knockon.toml, with an env that points them at a throwaway database."
            )
        return super()._obstacle(root, folder, tree)

    async def _check(
        self, mirror: Mirror, sources: Sources
    ) -> tuple[Observation, Mapping[str, str]]:
        tally, faults = Tally(), {}
        for suite in await in_thread(lambda: find_suites(self.name, sources, self._manifests)):
            found, fault = await self._run(mirror, sources, suite, ())
            tally.merge(found)
            if fault:
                faults[suite.folder] = fault
        return tally.observation(), faults

    async def _run(
        self, mirror: Mirror, sources: Sources, suite: Suite, files: Sequence[str]
    ) -> tuple[Tally, str]:
        """The results of `files`, or of all, and what stood in the way, if anything did."""
        try:
            arguments = self._arguments(suite, [str(mirror.view / f) for f in files], mirror)
            command = shlex.join([self._program(sources, suite.folder), *arguments])
            env = {**suite.env, **self._context.settings.env}
            async with self._shell.run(
                mirror, command, cwd=suite.folder, report=_REPORT, env=env
            ) as output:
                return await in_thread(lambda: self._read(output, sources, suite, files))
        except KnockonError as error:
            return Tally(unchecked={*suite.files, *files}), sources.scrub(str(error))

    def _read(
        self, output: Output, sources: Sources, suite: Suite, files: Sequence[str]
    ) -> tuple[Tally, str]:
        places, tally = PathFinder(sources, suite.folder), Tally()
        packages = self._manifests.packages(sources.tree)
        run_it = f"Run {self.name} yourself to see why. It begins: {output.first_lines()}"
        unbuilt = ""
        try:
            for report in output.reports(_REPORT):
                for case in read_jest_report(report, places):
                    if case.outcome != "passed" and lacks_build(case.text, packages, sources):
                        tally.unchecked.add(unbuilt := case.path)
                    elif suite.holds(case.path):
                        tally.add([case], places)
        except UnreadableError as error:
            raise KnockonError(
                f"It exited with {output.code}, and its report {error}. {run_it}"
            ) from None
        if unbuilt:
            return tally, (
                f"{unbuilt} imports build output, which is not there. Build it, or set "
                f'setup = "..." under [observers.{self.name}].'
            )
        if not (files or tally.passed or tally.failed):
            raise KnockonError(
                f'No test ran. Check its configuration, or set skip = ["{self.name}"] '
                "under [observers]."
            )
        if output.code and not tally.failed:
            return tally, sources.scrub(
                f"No test failed, but it exited with {output.code}. {run_it}"
            )
        return tally, ""

    @abstractmethod
    def _arguments(self, suite: Suite, files: Sequence[str], mirror: Mirror) -> list[str]: ...


class VitestObserver(_TestsObserver):
    name = package = "vitest"
    _needs_links = False

    async def _run(
        self, mirror: Mirror, sources: Sources, suite: Suite, files: Sequence[str]
    ) -> tuple[Tally, str]:
        if not self._needs_links:
            tally, fault = await super()._run(mirror, sources, suite, files)
            failures = tally.observation().sightings
            self._needs_links = any(is_refused_link(each.message, mirror) for each in failures)
            if not self._needs_links:
                return tally, fault
        return await super()._run(mirror, sources, allowing_links(suite, mirror), files)

    def _arguments(self, suite: Suite, files: Sequence[str], mirror: Mirror) -> list[str]:
        return [
            "run",
            *(files or suite.filters),
            *suite.options,
            *(f"--exclude={relpath(other, suite.folder or '.')}/**" for other in suite.others),
            *("--reporter=json", "--reporter=dot", f"--outputFile.json={_REPORT}"),
            *("--coverage.enabled=false", "--bail=0", "--sequence.seed=1"),
            *("--no-file-parallelism", "--passWithNoTests", "--allowOnly"),
        ]


class JestObserver(_TestsObserver):
    name = package = "jest"

    def _arguments(self, suite: Suite, files: Sequence[str], mirror: Mirror) -> list[str]:
        chosen = ["--runTestsByPath", *files] if files else list(suite.filters)
        if suite.others and not chosen:
            # The option for leaving paths out would replace the project's own list. A pattern is
            # tried on both the absolute and the relative path.
            root = re.escape(f"{mirror.view / suite.folder}/")
            others = "|".join(re.escape(relpath(o, suite.folder or ".")) for o in suite.others)
            chosen = [f"^(?!(?:{root})?(?:{others})/)"]
        return [
            *chosen,
            *suite.options,
            *("--json", f"--outputFile={_REPORT}", f"--cacheDirectory={self._shell.scratch}/cache"),
            *("--coverage=false", "--bail=0", "--watchman=false"),
            *("--runInBand", "--forceExit", "--passWithNoTests"),
        ]
