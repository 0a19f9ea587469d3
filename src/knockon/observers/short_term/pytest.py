"""Runs the project's tests on a mirror."""

import asyncio
import os
import shlex
import time
from collections.abc import Sequence

from knockon.errors import KnockonError
from knockon.observers.project import Interpreter, Project
from knockon.observers.protocol import Access
from knockon.observers.short_term.arguments import (
    command_line,
    has_test_files,
    may_find_other_tests,
)
from knockon.observers.short_term.declared import database_driver
from knockon.observers.short_term.repository import PrivateRepository
from knockon.observers.short_term.suite import Suite
from knockon.observers.short_term.warm import WarmWorker, WorkerLostError
from knockon.schemas.config import PytestSettings
from knockon.schemas.sightings import Answer, Layer, Observation, RunStatus, Sighting
from knockon.workspace.mirror import Mirror

_TIMEOUT_S = 30 * 60
_NO_TESTS = "There are no test files (test_*.py or *_test.py), so pytest does not run."


class PytestObserver:
    name = "pytest"
    layer: Layer = "short-term"
    access: Access = "execute"

    def __init__(self, project: Project) -> None:
        self._project = project
        self._settings = project.config.observers.pytest or PytestSettings()
        self._worker = WarmWorker(project, self._settings)
        self._repository = PrivateRepository(project.processes)

    async def describe(self, mirror: Mirror) -> str:
        if not self._may_have_tests(mirror):
            return _NO_TESTS
        try:
            interpreter = await self._interpreter_for(mirror)
        except KnockonError as error:
            return str(error)
        python = interpreter.executable.removeprefix(f"{mirror.workspace}/")
        command = shlex.join([python, "-m", "pytest", *self._settings.args])
        return (
            f"Runs `{command}` on a copy of the workspace, one test at a time, allowing each "
            f"{self._settings.test_timeout_s:g} s."
        )

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        if not self._may_have_tests(mirror):
            return Observation(status="skipped", note=_NO_TESTS)
        started = time.monotonic()
        try:
            suite = await self._run(mirror, None)
        except KnockonError as error:
            return Observation(status="unknown", note=str(error))
        sightings = (*suite.uncollected.values(), *suite.failed.values())
        status: RunStatus = "partial" if suite.shortfall else "complete"
        note = suite.shortfall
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
            sightings=sightings,
            unchecked=frozenset(filter(suite.obstacle_to, files)).union(suite.uncollected),
            passed=frozenset(suite.passed),
            not_run=frozenset(not_run),
            note=note,
            tool=f"pytest {suite.version}".strip(),
            measures=(
                ("tests", len(suite.passed) + len(suite.failed) + len(suite.not_run)),
                ("passed", len(suite.passed)),
                ("failed", len(suite.failed)),
                ("duration_s", round(time.monotonic() - started, 3)),
            ),
        )

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        there = [sighting for sighting in wanted if sighting.path in mirror.tree]
        outcome: Suite | KnockonError | None = None
        if there:
            try:
                outcome = await self._run(mirror, there)
            except KnockonError as error:
                outcome = error

        def answer(sighting: Sighting) -> Answer:
            if outcome is None or sighting.path not in mirror.tree:
                if sighting.rule == "collection":
                    return Answer(presence="absent")
                return Answer(
                    presence="unknown", missing=True, note=f"{sighting.path} is not there"
                )
            if isinstance(outcome, KnockonError):
                return Answer(presence="unknown", note=str(outcome))
            return _answer(outcome, sighting)

        return [answer(sighting) for sighting in wanted]

    async def close(self) -> None:
        await self._worker.close()

    def _may_have_tests(self, mirror: Mirror) -> bool:
        return has_test_files(mirror) or may_find_other_tests(mirror, self._settings.args)

    async def _interpreter_for(self, mirror: Mirror) -> Interpreter:
        """Raises `KnockonError` if this tree's tests must not run, or cannot."""
        if self._project.config.observers.pytest is None and (found := database_driver(mirror)):
            driver, path = found
            raise KnockonError(
                f"The tests are held: {path} depends on {driver}, so they may use a real database. "
                "To run them, add the line `[observers.pytest]` to knockon.toml and restart "
                "Knockon. To point them at a throwaway database, add below it, with the project's "
                'own variable: `env = { DATABASE_URL = "..." }`.'
            )
        interpreter = await self._project.interpreter()
        if "pytest" not in interpreter.tools:
            raise KnockonError(
                f"pytest is not installed for {interpreter.executable}. Install it there, or set "
                'python = "..." in knockon.toml and restart Knockon.'
            )
        return interpreter

    async def _run(self, mirror: Mirror, wanted: Sequence[Sighting] | None) -> Suite:
        """Run the wanted tests, or all. Raises `KnockonError` if nothing can be concluded."""
        interpreter = await self._interpreter_for(mirror)
        env = self._project.environ(interpreter, mirror, self._settings)
        await self._repository.provide(mirror, env, refresh=wanted is None)
        # A probe has the whole run's command line, so that it finds the same configuration.
        request: dict[str, object] = {
            "workspace": str(mirror.workspace),
            "args": command_line(mirror, self._settings.args),
            "paths": wanted and sorted({_reach(sighting) for sighting in wanted}),
            "only": wanted and [(s.path, s.gist) for s in wanted if s.rule == "failed"],
        }
        suite = Suite(mirror, self._settings.test_timeout_s)
        timeout_s = self._settings.timeout_s or _TIMEOUT_S
        self._worker.take_leaks()
        try:
            async with asyncio.timeout(timeout_s):
                await self._complete(suite, interpreter, mirror, request)
        except TimeoutError:
            suite.shortfall = (
                f"The tests did not finish in {timeout_s:g} s. Raise timeout_s under "
                "[observers.pytest] in knockon.toml, or leave the slow ones out with args."
            )
        if leaks := self._worker.take_leaks():
            raise KnockonError(
                f"The tests imported {leaks[0]} from the workspace itself instead of from the "
                "copy under test, so their results are not used. Remove the absolute path that "
                "leads there, or reinstall the project with `pip install -e .`."
            )
        return suite

    async def _complete(
        self, suite: Suite, interpreter: Interpreter, mirror: Mirror, request: dict[str, object]
    ) -> None:
        retried = False
        while True:
            narrowed = request | suite.next_request()
            try:
                ending = await self._worker.run(interpreter, mirror, narrowed, suite.receive)
            except WorkerLostError:
                # It may have died while idle, too lately for us to have heard.
                if retried:
                    raise
                retried = True
                continue
            if not suite.conclude(ending):
                return


def _reach(sighting: Sighting) -> str:
    """What to collect: a `conftest.py` may fail only when its hooks meet the tests below it."""
    folder, name = os.path.split(sighting.path)
    return folder if name == "conftest.py" else sighting.path


def _answer(suite: Suite, wanted: Sighting) -> Answer:
    key = (wanted.path, wanted.gist)
    of_file = wanted.rule == "collection"
    if seen := suite.uncollected.get(wanted.path) if of_file else suite.failed.get(key):
        return Answer(presence="present", note=seen.message)
    if not of_file and key in suite.passed:
        return Answer(presence="absent")
    if not of_file and (key in suite.not_run or key in suite.deselected):
        return Answer(presence="unknown", note="It was skipped, deselected or expected to fail")
    if obstacle := suite.obstacle_to(wanted.path) or suite.shortfall:
        return Answer(presence="unknown", note=obstacle)
    if of_file:
        return Answer(presence="absent")
    return Answer(presence="unknown", missing=True, note=f"{wanted.path} has no such test")
