"""Finds the test suite of every Node package, and runs it with the project's own vitest or jest."""

import json
import re
import shlex
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from posixpath import basename, dirname, join, normpath, relpath

from knockon.codemap.modules import folders_above
from knockon.errors import KnockonError
from knockon.observers.commands.formats import read_jest_report
from knockon.observers.commands.model import Case, PathFinder, Tally, answer_tests
from knockon.observers.commands.running import Output
from knockon.observers.commands.streams import UnreadableError, lines_of
from knockon.observers.node.base import NodeObserver
from knockon.observers.node.vitest_errors import read_vitest_errors
from knockon.observers.protocol import Access, Context
from knockon.project.file_kinds import is_test_code, may_be_node_package
from knockon.project.node import (
    SCRIPTS,
    Manifests,
    NodePackage,
    lacks_build,
    nearest,
    with_dependencies,
)
from knockon.project.roots import holds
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

_RUNNERS = ("vitest", "jest")
_ENDINGS = ("ts", "mts", "cts", "js", "mjs", "cjs", "json")
_TEST_FILE = re.compile(r"(?:^|[./_-])(?:tests?|spec)(?:-d)?[./]|__tests__/")
_LISTS_PROJECTS = re.compile(r"""\b(?:projects|workspace)["']?\s*[:,]""")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=([^$`]*)")
_VALUED = (
    *("--config", "-c", "--dir", "--rootDir", "--project"),
    *("--env", "--environment", "--mode", "--pool"),
)
_SWITCHES = ("--globals", "--dom", "--typecheck", "--typecheck.enabled")
_PASSES_ON = re.compile(r"no test specified|--workspaces|-ws\b|pnpm (?:run )?-r|turbo|lerna|\bnx\b")

_WRAPPER_NAME = "knockon.vitest.config.mjs"
_WRAPPER = """\
import project from {config};
export default async (env) => {{
  const own = await (typeof project === "function" ? project(env) : project);
  const allow = [...(own.server?.fs?.allow ?? []), {workspace}];
  return {{ ...own, server: {{ ...own.server, fs: {{ ...own.server?.fs, allow }} }} }};
}};
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeSuite:
    """The tests that one run in a package's folder covers, with its script's own options."""

    folder: str
    files: frozenset[str]
    """The scripts in it that may be tests."""
    others: tuple[str, ...]
    """The folders below it that see to their own tests, or are fixtures."""
    options: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)

    def holds(self, path: str) -> bool:
        return holds(self.folder, path) and not any(holds(o, path) for o in self.others)


def users_of(runner: str, tree: Tree, packages: Mapping[str, NodePackage]) -> list[str]:
    """The folders of the packages whose tests it runs."""
    return [
        folder
        for folder, package in packages.items()
        if may_be_node_package(f"{folder}/") and _uses(runner, folder, package, tree)
    ]


def find_suites(runner: str, sources: Sources, manifests: Manifests) -> list[NodeSuite]:
    tree = sources.tree
    packages = manifests.packages(tree)
    kept = set(sources.not_ignored(join(folder, "package.json") for folder in packages))
    users = [f for f in users_of(runner, tree, packages) if join(f, "package.json") in kept]
    listing = {folder for folder in users if _lists_projects(runner, folder, tree, manifests)}
    separate = {
        folder
        for folder, package in packages.items()
        if listing.isdisjoint(folders_above(folder))
        and (
            not may_be_node_package(f"{folder}/")
            or _has_own_tests(package)
            or any(_uses(each, folder, package, tree) for each in _RUNNERS)
        )
    }
    owned: dict[str | None, set[str]] = {}
    for path in sources.not_ignored(filter(_TEST_FILE.search, sources.paths(*SCRIPTS))):
        owned.setdefault(nearest(path, separate), set()).add(path)
    return [
        _suite(runner, folder, packages[folder], tree, frozenset(owned[folder]), separate)
        for folder in users
        if folder in separate and folder in owned
    ]


def _uses(runner: str, folder: str, package: NodePackage, tree: Tree) -> bool:
    if _script(runner, package) or runner in package.keys or config_files(runner, folder, tree):
        return True
    # Behind a script such as `react-scripts test`, the bare runner would lack its configuration.
    return runner in package.needs and not _has_own_tests(package)


def _has_own_tests(package: NodePackage) -> bool:
    return "test" in package.scripts and not _PASSES_ON.search(package.scripts["test"])


def config_files(runner: str, folder: str, tree: Tree) -> list[str]:
    stems = (f"{runner}.config", f"{runner}.workspace", f"{runner}.projects")
    paths = (join(folder, f"{stem}.{ending}") for stem in stems for ending in _ENDINGS)
    return [path for path in paths if path in tree]


def _lists_projects(runner: str, folder: str, tree: Tree, manifests: Manifests) -> bool:
    """If so, one run there covers the packages below, each with its own configuration."""
    configs = config_files(runner, folder, tree)
    if any(".config." not in basename(path) for path in configs):
        return True
    fallback = [join(folder, "package.json")]
    if runner == "vitest":
        fallback = config_files("vite", folder, tree)
    return any(_LISTS_PROJECTS.search(manifests.text(tree, path)) for path in configs or fallback)


def _script(runner: str, package: NodePackage) -> tuple[list[str], list[str]] | None:
    """The words before and after the runner's name, in the script that runs the unit tests."""
    for name in ("test", "test:unit", "test:run", "unit", runner):
        for command in re.split(r"&&|\|\|?|;", package.scripts.get(name, "")):
            try:
                words = shlex.split(command)
            except ValueError:
                continue
            for position, word in enumerate(words):
                is_script = position and words[position - 1] == "run"
                if basename(word) in (runner, f"{runner}.js", f"{runner}.mjs") and not is_script:
                    return words[:position], words[position + 1 :]
    return None


def _suite(
    runner: str,
    folder: str,
    package: NodePackage,
    tree: Tree,
    files: frozenset[str],
    separate: set[str],
) -> NodeSuite:
    before, after = _script(runner, package) or ([], [])
    env = {found[1]: found[2] for found in map(_ASSIGNMENT.fullmatch, before) if found}
    if flags := [word for word in before if word.startswith("--experimental-")]:
        env["NODE_OPTIONS"] = " ".join([env.get("NODE_OPTIONS", ""), *flags]).strip()
    options = [
        f"{word}={following}" if word in _VALUED else word
        for word, following in zip(after, [*after[1:], ""], strict=False)
        if word.partition("=")[0] in (*_VALUED, *_SWITCHES)
    ]
    leading = takewhile(lambda word: not word.startswith("-"), after)
    return NodeSuite(
        folder=folder,
        files=files,
        others=tuple(sorted(f for f in separate if f != folder and holds(folder, f))),
        options=tuple(options),
        filters=tuple(word for word in leading if normpath(join(folder, word)) in tree),
        env=env,
    )


class _TestsObserver(NodeObserver):
    """Runs each suite of one test runner, and reads its JSON report."""

    access: Access = "execute"
    kind = "tests"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.traits = replace(self.traits, run_files=self._run_files)

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        """Only the files that hold these tests are run."""
        is_whole = any(not each.path for each in wanted)  # Any test may have a part in that.
        paths = None if is_whole else [each.path for each in wanted]
        return answer_tests(await self._run_files(mirror, paths), wanted)

    async def _run_files(self, mirror: Mirror, paths: Sequence[str] | None) -> Observation:
        sources = self._sources(mirror)
        there = {path for path in paths or () if path in sources.tree}
        tally, note = Tally(), ""
        for suite in await in_thread(lambda: find_suites(self.name, sources, self._manifests)):
            files = sorted(filter(suite.holds, there))
            if files or paths is None:
                found, fault = await self._run(mirror, sources, suite, files)
                tally.merge(found)
                note = note or fault
        return tally.observation(note=note)

    def _is_used(self, tree: Tree) -> bool:
        return bool(users_of(self.name, tree, self._manifests.packages(tree)))

    def _folders(self, sources: Sources) -> list[str]:
        return [suite.folder for suite in find_suites(self.name, sources, self._manifests)]

    def _reads(self, sources: Sources) -> Callable[[str], bool]:
        """What lies in a suite, and the code of the packages that a suite's package needs."""
        suites = find_suites(self.name, sources, self._manifests)
        folders = {suite.folder for suite in suites}
        needed = with_dependencies(folders, self._manifests.packages(sources.tree)) - folders

        def reads(path: str) -> bool:
            is_needed = not is_test_code(path) and any(holds(folder, path) for folder in needed)
            is_above = any(holds(dirname(path), folder) for folder in folders)
            is_shared = is_above and not path.endswith(SCRIPTS)  # Such as the top's lock file.
            return is_needed or is_shared or any(suite.holds(path) for suite in suites)

        return reads

    def _also_reads(self, path: str, folders: Sequence[str]) -> bool:
        return not path.endswith(_NOT_FOR_NODE) and any(holds(f, path) for f in folders)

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
        self, mirror: Mirror, sources: Sources, suite: NodeSuite, files: Sequence[str]
    ) -> tuple[Tally, str]:
        """The results of `files`, or of all, and what stood in the way, if anything did."""
        try:
            arguments = self._arguments(suite, [str(mirror.view / f) for f in files], mirror)
            command = shlex.join([self._program(sources, suite.folder), *arguments])
            env = {**suite.env, **self._context.settings.env}
            async with self._runner.run(
                mirror, command, cwd=suite.folder, report=_REPORT, env=env
            ) as output:
                return await in_thread(lambda: self._read(output, sources, suite, files))
        except KnockonError as error:
            return Tally(unchecked={*suite.files, *files}), sources.scrub(str(error))

    def _read(
        self, output: Output, sources: Sources, suite: NodeSuite, files: Sequence[str]
    ) -> tuple[Tally, str]:
        finder = PathFinder(sources, suite.folder)
        tally = Tally()
        packages = self._manifests.packages(sources.tree)
        run_it = f"Run {self.name} yourself to see why. It begins: {output.first_lines()}"
        unbuilt = ""
        try:
            for report in output.reports(_REPORT):
                for case in read_jest_report(report, finder):
                    if case.outcome != "passed" and lacks_build(case.text, packages, sources):
                        unbuilt = case.path
                        tally.unchecked.add(unbuilt)
                    elif suite.holds(case.path):
                        tally.add([case], finder)
        except UnreadableError as error:
            raise KnockonError(
                f"It exited with {output.code}, and its report {error}. {run_it}"
            ) from None
        if output.code:
            tally.add(self._errors(output, finder, tally), finder)
        if unbuilt:
            return tally, (
                f"{unbuilt} imports build output, which is not there. Build it, or set "
                f'setup = "..." under [observers.{self.name}].'
            )
        if not (files or tally.passed or tally.failed):
            return tally, (
                f'No test ran. Check its configuration, or set skip = ["{self.name}"] '
                "under [observers]."
            )
        if output.code not in ((0, 1) if tally.failed else (0,)):
            fault = f"It exited with {output.code}, which no failed test explains. {run_it}"
            return tally, sources.scrub(fault)
        return tally, ""

    def _errors(self, output: Output, finder: PathFinder, tally: Tally) -> list[Case]:
        """Those outside any test that its report does not have."""
        return []

    @abstractmethod
    def _arguments(self, suite: NodeSuite, files: Sequence[str], mirror: Mirror) -> list[str]: ...


class VitestObserver(_TestsObserver):
    """The observer for vitest. If Vite refuses a copy's links, it runs again and allows them."""

    name = package = "vitest"
    _needs_links = False

    async def _run(
        self, mirror: Mirror, sources: Sources, suite: NodeSuite, files: Sequence[str]
    ) -> tuple[Tally, str]:
        if not self._needs_links:
            tally, fault = await super()._run(mirror, sources, suite, files)
            failures = tally.observation().sightings
            self._needs_links = any(is_refused_link(each.message, mirror) for each in failures)
            if not self._needs_links:
                return tally, fault
        return await super()._run(mirror, sources, allowing_links(suite, mirror), files)

    def _errors(self, output: Output, finder: PathFinder, tally: Tally) -> list[Case]:
        errors = read_vitest_errors(lines_of(output.stderr), finder)
        return [error for error in errors if error.path not in tally.unchecked]

    def _arguments(self, suite: NodeSuite, files: Sequence[str], mirror: Mirror) -> list[str]:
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
    """The observer for jest."""

    name = package = "jest"

    def _arguments(self, suite: NodeSuite, files: Sequence[str], mirror: Mirror) -> list[str]:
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
            *("--json", f"--outputFile={_REPORT}"),
            f"--cacheDirectory={self._runner.scratch}/cache",
            *("--coverage=false", "--bail=0", "--watchman=false"),
            *("--runInBand", "--forceExit", "--passWithNoTests"),
        ]


def is_refused_link(message: str, mirror: Mirror) -> bool:
    """Whether a test failed on a package that it reached at its real path."""
    real = rf"(?:Cannot find module|Failed to load).*{re.escape(str(mirror.workspace))}/"
    return not mirror.mounted and re.search(real, message) is not None


def allowing_links(suite: NodeSuite, mirror: Mirror) -> NodeSuite:
    """The suite with a configuration that lets Vite load packages through a copy's links.

    They lead outside the folder that it serves, and no option of vitest's can allow that.
    """
    named = [option for option in suite.options if option.partition("=")[0] in ("--config", "-c")]
    configs = [join(suite.folder, option.partition("=")[2]) for option in named]
    for tool in ("vitest", "vite"):
        configs += (p for p in config_files(tool, suite.folder, mirror.tree) if ".config." in p)
    wrapper = mirror.root.resolve() / suite.folder / _WRAPPER_NAME
    if not configs or wrapper.resolve() != wrapper:
        return suite
    paths = {"config": mirror.view / configs[0], "workspace": mirror.workspace}
    wrapper.write_text(_WRAPPER.format(**{k: json.dumps(str(v)) for k, v in paths.items()}))
    others = (option for option in suite.options if option not in named)
    return replace(suite, options=(*others, f"--config={_WRAPPER_NAME}"))
