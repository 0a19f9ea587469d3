"""Runs the project's tests on a mirror."""

import shlex
import time
from collections.abc import Sequence, Set
from itertools import takewhile
from posixpath import join

from knockon.errors import KnockonError
from knockon.observers.protocol import Access, BuiltInTraits, Context
from knockon.observers.pytest.changing_ids import ChangingIds
from knockon.observers.pytest.launch import PytestLaunch, has_test_files
from knockon.observers.pytest.prioritising import Prioritiser
from knockon.observers.pytest.runner import Runner, try_out
from knockon.project.file_kinds import is_pytest_file, names_python_tests
from knockon.project.pytest_config import CONFIGS
from knockon.project.roots import find_roots, owner
from knockon.schemas.observations import (
    Answer,
    Layer,
    Observation,
    Reach,
    RunStatus,
    Sighting,
    TestKey,
    TestRef,
    Trial,
    fingerprint,
)
from knockon.schemas.settings.observers import PytestSettings
from knockon.schemas.tree import Tree
from knockon.workspace.mirror.mirror import Mirror

_NO_TESTS = "There are no test files (test_*.py or *_test.py), so pytest does not run."


class PytestObserver:
    """The observer that reports failing tests, and answers replay and trials about them."""

    name = "pytest"
    layer: Layer = "short-term"
    access: Access = "execute"

    def __init__(self, context: Context) -> None:
        self._project = context.project
        self._settings = self._project.config.observers.pytest or PytestSettings()
        self._runner = Runner(self._project, self._settings, context.past)
        self._prioritiser = Prioritiser(self._project, self._runner)
        self._ids = ChangingIds(self._runner)
        self._codemap = context.codemap
        self.traits = BuiltInTraits(
            kind="tests",
            covers=self._covers,
            refuse=self._refuse,
            eager=True,
            tests=self,
            run_files=self._run_files,
        )

    async def describe(self, mirror: Mirror) -> str:
        if not self._runner.may_have_tests(mirror):
            return _NO_TESTS
        roots = self._runner.roots(mirror)
        await self._project.confinement.choose()
        try:
            self._runner.raise_if_held(mirror, roots)
        except KnockonError as error:
            return str(error)
        commands, remarks = [], []
        for launch in self._runner.launches(mirror, roots):
            try:
                commands.append(await self._command(mirror, launch))
            except KnockonError as error:
                remarks.append(str(error))
        remarks += [
            f"There is no folder {root.path}; correct its path under [[roots]] in knockon.toml."
            for root in self._project.config.roots
            if root.path and root.path not in mirror.tree
        ]
        runs = (
            f"Runs {', '.join(commands)} on a copy of the workspace, one test at a time, allowing "
            f"each {self._settings.test_timeout_s:g} s."
        )
        return " ".join([runs, *remarks] if commands else remarks) or _NO_TESTS

    async def _command(self, mirror: Mirror, launch: PytestLaunch) -> str:
        interpreter = await self._runner.interpreter_for(launch.root)
        python = interpreter.executable.removeprefix(f"{mirror.workspace}/")
        command = shlex.join([python, "-m", "pytest", *launch.args])
        return f"`{command}` for {launch.root.path}" if launch.root.path else f"`{command}`"

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        return await self._run_all(mirror, None)

    async def look_ahead(
        self, mirror: Mirror, known: frozenset[TestKey], *, whole: bool
    ) -> Observation:
        if whole or not self._runner.may_have_tests(mirror):
            return await self._run_all(mirror, known)
        try:
            seen = await self._prioritiser.look_ahead(mirror, known)
            if await self._ids.learn(mirror, seen.sightings):
                return Observation(status="partial")
            return seen
        except KnockonError as error:
            return Observation(status="unknown", note=str(error))

    async def _run_all(self, mirror: Mirror, known: frozenset[TestKey] | None) -> Observation:
        if not self._runner.may_have_tests(mirror):
            return Observation(status="skipped", note=_NO_TESTS)
        started = time.monotonic()
        suite = self._runner.suite(mirror, known)
        try:
            await self._prioritiser.run_all(mirror, suite)
            if await self._ids.learn(mirror, suite.failures()):
                return await self._run_all(mirror, known)
        except KnockonError as error:
            return Observation(status="unknown", note=str(error))
        sightings = suite.sightings()
        status: RunStatus = "partial" if suite.shortfall or suite.new_failures() else "complete"
        note = suite.shortfall
        finished = status == "complete"
        not_run = suite.not_run | suite.deselected
        if not (note or sightings or suite.passed):
            if not (not_run or suite.closed or has_test_files(mirror)):
                return Observation(status="skipped", note=_NO_TESTS)
            status = "unknown"
            cause = "skipped or deselected every test" if not_run else "found no test to run"
            note = (
                f"pytest {cause}. Check the project's pytest configuration, or name the tests "
                "with args under [observers.pytest] in knockon.toml."
            )
        files = mirror.files() if suite.closed else ()
        return Observation(
            status=status,
            sightings=(*sightings, *suite.skipped),
            unchecked=frozenset(filter(suite.obstacle_to, files)).union(suite.uncollected),
            passed=frozenset(suite.passed),
            not_run=frozenset(not_run).union(
                (path, fingerprint("")) for path in files if suite.skips(path)
            ),
            names=suite.notes.names,
            finished=finished,
            note=note or suite.root_note,
            tool=f"pytest {suite.version}".strip(),
            measures=(
                ("tests", len(suite.passed) + len(suite.failed) + len(suite.not_run)),
                ("passed", len(suite.passed)),
                ("failed", len(suite.failed)),
                ("duration_s", round(time.monotonic() - started, 3)),
            ),
        )

    async def recall(self, mirror: Mirror, spared: Set[TestKey]) -> Observation:
        listing, rest = self._runner.suite(mirror), self._runner.suite(mirror)
        if self._runner.may_have_tests(mirror):
            await self._runner.run(mirror, listing, {"list": True})
        names = listing.notes.names
        if others := [key for key in names if key not in spared]:
            paths = sorted({path for path, _ in others})
            await self._runner.run(mirror, rest, {"paths": paths, "only": others})
        ran = (names.keys() & spared).union(rest.passed, rest.failed)
        return Observation(status="partial", passed=frozenset(ran), names=names)

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        return await self.trial(mirror, wanted, Trial())

    async def trial(
        self, mirror: Mirror, wanted: Sequence[Sighting], how: Trial
    ) -> Sequence[Answer]:
        return await try_out(self._runner, mirror, wanted, how)

    async def predecessors(self, mirror: Mirror, sighting: Sighting) -> Sequence[TestRef]:
        """Raises `KnockonError` if the tests cannot be collected."""
        key = (sighting.path, sighting.gist)
        order = await self._prioritiser.order(mirror)
        if key not in order:
            suite = self._runner.suite(mirror)
            await self._runner.run(mirror, suite, {"list": True})
            order = suite.notes.names
        earlier = takewhile(lambda other: other != key, order) if key in order else ()
        return [
            TestRef(path=path, gist=gist, subject=f"{path}::{order[path, gist]}")
            for path, gist in earlier
        ]

    async def reach(self, sighting: Sighting) -> Reach:
        return await self._prioritiser.reach(sighting)

    async def close(self) -> None:
        await self._runner.close()
        await self._prioritiser.close()

    async def _run_files(self, mirror: Mirror, files: Sequence[str] | None) -> Observation:
        suite = self._runner.suite(mirror)
        await self._runner.run(mirror, suite, {} if files is None else {"paths": list(files)})
        return Observation(
            status="partial",
            sightings=suite.sightings(),
            passed=frozenset(suite.passed),
            not_run=frozenset(suite.not_run | suite.deselected),
            names=suite.notes.names,
        )

    def _covers(self, tree: Tree, paths: Sequence[str]) -> list[str]:
        """Python in the roots whose tests run, less the tests that only other runners collect."""
        read, project = self._codemap.read, self._project
        roots = find_roots(tree, read, project.workspace, project.config)

        def is_covered(path: str) -> bool:
            root = owner(roots, path)
            if not root.tests:
                return False
            if is_pytest_file(path) or not names_python_tests(path):
                return True
            entries = (
                tree.get(join(folder, name)) for folder in {"", root.path} for name in CONFIGS
            )
            configs = (read(entry.blob) for entry in entries if entry and entry.kind == "file")
            args = " ".join((*self._settings.args, *root.args))
            is_named = "python_files" in args or path.removeprefix(f"{root.path}/") in args
            return is_named or any(b"python_files" in config for config in configs)

        return [path for path in paths if path.endswith(".py") and is_covered(path)]

    def _refuse(self, mirror: Mirror) -> None:
        if self._runner.may_have_tests(mirror):
            self._runner.raise_if_held(mirror, self._runner.roots(mirror))
