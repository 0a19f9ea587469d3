"""Sees one pass over the tests through, in as many processes as it takes."""

import asyncio
from collections.abc import Mapping

from knockon.errors import KnockonError
from knockon.observers.project import Interpreter, Project
from knockon.observers.short_term.arguments import command_line
from knockon.observers.short_term.declared import database_driver
from knockon.observers.short_term.repository import PrivateRepository
from knockon.observers.short_term.suite import Suite
from knockon.observers.short_term.warm import WarmWorker, WorkerLostError
from knockon.schemas.config import PytestSettings
from knockon.schemas.sightings import TestKey
from knockon.workspace.mirror import Mirror

_TIMEOUT_S = 30 * 60


class Runner:
    def __init__(self, project: Project, settings: PytestSettings) -> None:
        self._project = project
        self._settings = settings
        self._worker = WarmWorker(project, settings)
        self._repository = PrivateRepository(project.processes)

    async def interpreter_for(self, mirror: Mirror) -> Interpreter:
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

    def suite(
        self,
        mirror: Mirror,
        known: frozenset[TestKey] | None = None,
        *,
        limit_s: float | None = None,
    ) -> Suite:
        configured_s = self._settings.test_timeout_s
        return Suite(mirror, min(limit_s or configured_s, configured_s), known)

    async def run(self, mirror: Mirror, suite: Suite, wishes: Mapping[str, object]) -> None:
        """Fill in `suite`. Raises `KnockonError` if nothing can be concluded.

        `wishes` are for the plugins under `inside`. Without `paths`, the whole suite runs.
        """
        interpreter = await self.interpreter_for(mirror)
        env = self._project.environ(interpreter, mirror, self._settings)
        await self._repository.provide(mirror, env, refresh="paths" not in wishes)
        # A part has the whole run's command line, so that it finds the same configuration.
        request: dict[str, object] = {
            "workspace": str(mirror.workspace),
            "args": command_line(mirror, self._settings.args),
            "paths": None,
            "only": None,
            **wishes,
        }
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
            suite.void = True
            raise KnockonError(
                f"The tests imported {leaks[0]} from the workspace itself instead of from the "
                "copy under test, so their results are not used. Remove the absolute path that "
                "leads there, or reinstall the project with `pip install -e .`."
            )

    async def close(self) -> None:
        await self._worker.close()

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
