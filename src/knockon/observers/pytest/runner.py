"""Runs one pass over the tests, in as many processes as it takes. `try_out` runs a chosen few."""

import asyncio
import os
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from knockon.confinement.permits import Mount
from knockon.errors import KnockonError
from knockon.observers.identity import CHANGING
from knockon.observers.protocol import HeldError, Past
from knockon.observers.pytest.baseline_selection import BaselineConfig, may_narrow
from knockon.observers.pytest.failures import symbol
from knockon.observers.pytest.launch import (
    PytestLaunch,
    command_line,
    has_test_files,
    launch_for,
    may_find_other_tests,
)
from knockon.observers.pytest.results import Suite, names_behind
from knockon.observers.pytest.worker import Event, WarmWorker, WorkerLostError
from knockon.project.copy.copy import copies_for
from knockon.project.copy.withheld import ATTEMPT
from knockon.project.file_kinds import is_pytest_file
from knockon.project.manifests import database_driver
from knockon.project.project import Interpreter, Project
from knockon.project.pytest_config import options_in
from knockon.project.roots import Root, holds, owner
from knockon.schemas.observations import SETUP, UNHANDLED, Answer, Sighting, TestKey, Trial
from knockon.schemas.settings.observers import PytestSettings
from knockon.schemas.tree import Change
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

_TIMEOUT_S = 30 * 60
_WARM_WORKERS = 4
_OTHER_RUNNER = (
    " If the tests have another runner, such as Django's, name that under [[observers.command]], "
    'and set skip = ["pytest"] under [observers].'
)


class Runner:
    """Runs pytest in each root in turn. Those with one interpreter and `env` share a worker."""

    def __init__(
        self, project: Project, settings: PytestSettings, past: Past, mounts: Sequence[Mount] = ()
    ) -> None:
        """`mounts` are Knockon's own files that the runs use."""
        self._mounts = mounts
        self._project = project
        self._settings = settings
        self._past = past
        self._workers: OrderedDict[object, WarmWorker] = OrderedDict()
        self._leaks: list[str] = []
        self.copy_for = copies_for(project, settings)
        self.numbered: set[tuple[str, str]] = set()
        """The paths and dotted names of the tests whose cases are known by their order."""

    def roots(self, mirror: Mirror) -> Sequence[Root]:
        roots = self._project.roots(mirror)
        if len(roots) > 1 and not self._project.config.roots:
            told = options_in(mirror, "", self._settings.args)
            if told.paths or told.config:  # The operator has said what the suite is.
                return roots[:1]
        return roots

    def launches(self, mirror: Mirror, roots: Sequence[Root]) -> list[PytestLaunch]:
        found = (launch_for(mirror, root, roots, self._settings.args) for root in roots)
        return list(filter(None, found))

    def may_have_tests(self, mirror: Mirror) -> bool:
        if not self._project.config.roots and has_test_files(mirror):
            return True
        roots = self.roots(mirror)
        if any(owner(roots, path).tests for path in filter(is_pytest_file, mirror.tree)):
            return True
        if len(roots) > 1:
            return bool(self.launches(mirror, roots))
        args = (*self._settings.args, *roots[0].args)
        return roots[0].tests and may_find_other_tests(mirror, args)

    def raise_if_held(self, mirror: Mirror, roots: Sequence[Root]) -> None:
        """Raises `HeldError` if this tree's tests must not run."""
        config = self._project.config
        is_safe = self._project.confinement.keeps_services_out(config.allowances(self._settings))
        if is_safe or config.observers.pytest is not None:
            return
        # One root's driver holds them all, since any of them may import that root.
        if found := database_driver(mirror, [root.path for root in roots]):
            driver, path = found
            raise HeldError(
                f"The tests are held: {path} depends on {driver}, and this confinement would not "
                "keep them from a real database. "
                "To run them, add the line `[observers.pytest]` to knockon.toml and restart "
                "Knockon. To point them at a throwaway database, add below it, with the project's "
                'own variable: `env = { DATABASE_URL = "..." }`.'
            )

    async def interpreter_for(self, root: Root) -> Interpreter:
        """Raises `KnockonError` if it cannot run tests."""
        interpreter = await self._project.at(root).interpreter()
        if "pytest" not in interpreter.tools:
            where = f"for {root.path} under [[roots]] in" if root.path else "in"
            # Skipping it would end the tests of every other root too.
            otherwise = "" if root.path else _OTHER_RUNNER
            raise KnockonError(
                f"pytest is not installed for {interpreter.executable}. Install it there, or set "
                f'python = "..." {where} knockon.toml and restart Knockon.{otherwise}'
            )
        return interpreter

    async def setting(self, mirror: Mirror) -> object:
        """What the tests run with, packages aside. Raises `KnockonError` if none can run."""
        roots = self.roots(mirror)
        await self.copy_for(mirror).require_confinement()
        self.raise_if_held(mirror, roots)
        config = self._project.config
        if len(roots) > 1:
            return ([root.python for root in roots], config.observers.pytest, config.roots)
        return ((await self.interpreter_for(roots[0])).executable, config.observers.pytest)

    def suite(
        self,
        mirror: Mirror,
        known: frozenset[TestKey] | None = None,
        *,
        limit_s: float | None = None,
    ) -> Suite:
        configured_s = self._settings.test_timeout_s
        return Suite(mirror, min(limit_s or configured_s, configured_s), known)

    async def run(self, mirror: Mirror, suite: Suite, options: Mapping[str, Any]) -> None:
        """Fill in `suite`. Raises `KnockonError` if nothing can be concluded.

        `options` are for the plugins in `child`. Without `paths`, the whole suite runs.
        """
        roots = self.roots(mirror)
        await self.copy_for(mirror).require_confinement()
        self.raise_if_held(mirror, roots)
        changes = await self._past.changes(mirror)
        timeout_s = self._settings.timeout_s or _TIMEOUT_S
        self._leaks = []
        try:
            async with asyncio.timeout(timeout_s):
                await self._run_roots(mirror, suite, options, roots, changes)
        except TimeoutError:
            suite.give_up(
                f"The tests did not finish in {timeout_s:g} s. Raise timeout_s under "
                "[observers.pytest] in knockon.toml, or leave the slow ones out with args."
            )
        finally:
            if self._leaks:
                suite.invalidate()
        if self._leaks:
            raise KnockonError(
                f"The tests imported {self._leaks[0]} from the workspace itself instead of from "
                "the copy under test, so their results are not used. Remove the absolute path "
                "that leads there, or reinstall the project with `pip install -e .`."
            )

    async def close(self) -> None:
        while self._workers:
            await self._workers.popitem()[1].close()

    async def _run_roots(
        self,
        mirror: Mirror,
        suite: Suite,
        options: Mapping[str, Any],
        roots: Sequence[Root],
        changes: Sequence[Change],
    ) -> None:
        began = time.monotonic()
        blocked = []
        for root in _wanted_roots(roots, options):
            launches = [launch_for(mirror, root, roots, self._settings.args)]
            if any(map(may_narrow, changes)):
                launches.append(await self._pinned(mirror, changes, root, roots))
            for launch in filter(None, launches):
                own = _options_for_root(options, root, roots, time.monotonic() - began)
                if suite.new_failures() or (launch.pin and _is_answered(suite, own)):
                    break
                if len(roots) == 1 and not launch.pin:
                    await self._launch(mirror, suite, launch, roots, own)
                elif reason := await self._launch_part(mirror, suite, launch, roots, own):
                    blocked.append((root, f"In {root.path or 'the top folder'}: {reason}"))
                    break
                if "" in suite.closed:
                    break
        for root, reason in blocked:
            was_touched = any(owner(roots, c.path) is root for c in changes)
            suite.pass_over_root(reason, was_touched=was_touched)
        has_results = suite.passed or suite.sightings() or suite.notes.names or self._leaks
        if blocked and "paths" not in options and not has_results:
            raise KnockonError(suite.root_note)

    async def _pinned(
        self, mirror: Mirror, changes: Sequence[Change], root: Root, roots: Sequence[Root]
    ) -> PytestLaunch | None:
        failing = [each.sighting for each in self._past.findings() if each.observer == "pytest"]
        args = self._settings.args
        return await in_thread(
            lambda: BaselineConfig(mirror, changes, failing).launch_for(root, roots, args)
        )

    async def _launch_part(
        self,
        mirror: Mirror,
        suite: Suite,
        launch: PytestLaunch,
        roots: Sequence[Root],
        options: Mapping[str, Any],
    ) -> str:
        """Add one launch's results to `suite`. Returns why none of its tests could run, if so."""
        part = suite.part()
        try:
            await self._launch(mirror, part, launch, roots, options)
        except KnockonError as error:
            part.give_up(str(error), nothing_ran=True)
        finally:
            reason = part.shortfall if "" in part.closed else ""
            # A choice of tests that no longer starts may be why the configuration was changed.
            if not (launch.pin and reason):
                own = (path for path in mirror.tree if owner(roots, path) is launch.root)
                suite.absorb(part, own, pinned=bool(launch.pin))
        return "" if launch.pin else reason

    async def _launch(
        self,
        mirror: Mirror,
        suite: Suite,
        launch: PytestLaunch,
        roots: Sequence[Root],
        options: Mapping[str, Any],
    ) -> None:
        root = launch.root
        interpreter = await self.interpreter_for(root)
        copy = self.copy_for(mirror)
        await copy.provide_repository(refresh="paths" not in options)
        # A part has the whole run's command line, so that it finds the same configuration.
        request: dict[str, object] = {
            "workspace": str(mirror.workspace),
            "cwd": launch.cwd,
            "args": command_line(mirror, launch.args, launch.cwd),
            "left_out": launch.left_out,
            "pin": launch.pin,
            "paths": [root.path] if root.path else None,
            "only": None,
            "changing": CHANGING,
            "numbered": list(self.numbered),
            **options,
        }
        worker = await self._worker_for(root)
        folders = self._project.import_roots_for(interpreter, mirror.tree, root, roots)[:-1]
        worker.take_leaks()
        try:
            await _run_to_end(partial(worker.run, interpreter, copy, folders), suite, request)
        finally:
            self._leaks += worker.take_leaks()

    async def _worker_for(self, root: Root) -> WarmWorker:
        key = (root.python, root.env)
        if key not in self._workers:
            if len(self._workers) >= _WARM_WORKERS:
                await self._workers.popitem(last=False)[1].close()
            env = self._settings.env | dict(root.env)
            self._workers[key] = WarmWorker(self._project.at(root), env, self._mounts)
        self._workers.move_to_end(key)
        return self._workers[key]


def _wanted_roots(roots: Sequence[Root], options: Mapping[str, Any]) -> list[Root]:
    """The roots that have any of the wanted paths; that of the first batch comes first."""
    if len(roots) == 1 or "paths" not in options:
        return list(roots)
    paths = [*(batch[0] for batch in options.get("batches", ())), *options["paths"]]
    below = (root for root in roots if any(holds(path, root.path) for path in options["paths"]))
    return list(dict.fromkeys([*(owner(roots, path) for path in paths), *below]))


def _is_answered(suite: Suite, options: Mapping[str, Any]) -> bool:
    """A file that is asked about for its own sake has no test under `only`."""
    only = options.get("only")
    return bool(only and {path for path, _ in only} >= {*options["paths"]} and suite.has_run(only))


def _options_for_root(
    options: Mapping[str, Any], root: Root, roots: Sequence[Root], spent_s: float
) -> dict[str, Any]:
    own = dict(options)
    if "budget_s" in options:
        own["budget_s"] -= spent_s
    if len(roots) > 1 and "paths" in options:
        paths = (root.path if holds(path, root.path) else path for path in options["paths"])
        own["paths"] = [path for path in paths if owner(roots, path) is root]
    return own


async def _run_to_end(
    run_once: Callable[..., Awaitable[Event]], suite: Suite, request: dict[str, object]
) -> None:
    retried = False
    while True:
        try:
            ending = await run_once(request | suite.next_request(), suite.receive)
        except WorkerLostError:
            # It may have died while idle, too lately for us to have heard.
            if retried:
                raise
            retried = True
            continue
        if not suite.conclude(ending):
            return


async def try_out(
    runner: Runner, mirror: Mirror, wanted: Sequence[Sighting], how: Trial
) -> list[Answer]:
    there = [sighting for sighting in wanted if sighting.path in mirror.tree]
    outside = [sighting for sighting in wanted if sighting.rule == UNHANDLED]
    answers: dict[Sighting, Answer] = {}
    try:
        if outside:  # Any test may have a part in it.
            suite = runner.suite(mirror)
            await runner.run(mirror, suite, {})
            answers = {each: _answer_unhandled(suite, each) for each in outside}
        names = _names(there, how)
        while there:
            suite = runner.suite(mirror, limit_s=how.limit_s)
            await runner.run(mirror, suite, _trial_options(mirror, there, how) | {"names": names})
            answers |= {s: _with_detail(_answer(suite, s), suite, s, mirror, how) for s in there}
            # A plugin may call a test something other than the function that it comes from.
            if not any(answers[s].missing and s.path in names for s in there):
                break
            names = {}
    except KnockonError as error:
        answers = dict.fromkeys([*there, *outside], Answer(presence="unknown", note=str(error)))
    return [answers.get(sighting) or _without_file(sighting) for sighting in wanted]


def _names(wanted: Sequence[Sighting], how: Trial) -> dict[str, list[str]]:
    """For each file in which only some tests need to be made, the names that make them."""
    if how.after or any(sighting.rule != "failed" for sighting in wanted):
        return {}
    symbols: dict[str, list[str]] = {}
    for sighting in wanted:
        symbols.setdefault(sighting.path, []).append(sighting.symbol)
    behind = {path: names_behind(found) for path, found in symbols.items()}
    return {path: names for path, names in behind.items() if names}


def _trial_options(mirror: Mirror, wanted: Sequence[Sighting], how: Trial) -> dict[str, object]:
    tests = {(sighting.path, sighting.gist) for sighting in wanted if sighting.rule == "failed"}
    after = {(test.path, test.gist) for test in how.after if test.path in mirror.tree} - tests
    return {
        "paths": sorted({*map(_path_to_collect, wanted), *(path for path, _ in after)}),
        "only": list(tests | after),
        "after": list(after),
        "repeats": how.repeats,
        "trace": how.trace,
    }


def _without_file(sighting: Sighting) -> Answer:
    if sighting.rule == "collection":
        return Answer(presence="absent")
    return Answer(presence="unknown", missing=True, note=f"{sighting.path} is not there")


def _with_detail(
    answer: Answer, suite: Suite, wanted: Sighting, mirror: Mirror, how: Trial
) -> Answer:
    key = (wanted.path, wanted.gist)
    first = "passed" if key in suite.passed else "skipped"
    if key in suite.failed:
        first = "failed"
    later = suite.repeats.get(key, ())
    reached = suite.notes.reached_by(key) if how.trace else None
    return replace(
        answer,
        runs=1 + len(later),
        mixed=any(outcome != first for outcome in later),
        reached=reached and frozenset(each for each in reached if each[0] in mirror.tree),
    )


def _path_to_collect(sighting: Sighting) -> str:
    """What to collect: a `conftest.py` may fail only when its hooks meet the tests below it."""
    folder, name = os.path.split(sighting.path)
    return folder if name == "conftest.py" else sighting.path


def _answer_unhandled(suite: Suite, wanted: Sighting) -> Answer:
    if seen := suite.unhandled.get(wanted.gist):
        return Answer(presence="present", note=seen.message)
    if suite.shortfall:
        return Answer(presence="unknown", note=suite.shortfall)
    return Answer(presence="absent")


def _answer(suite: Suite, wanted: Sighting) -> Answer:
    key = (wanted.path, wanted.gist)
    of_file = wanted.rule == "collection"
    failures = suite.failed.get(key, {})
    if not of_file:
        seen = failures.get(wanted.part) or failures.get(SETUP)
    elif wanted.part:
        seen = suite.broken_classes.get((wanted.path, wanted.part))
    else:
        seen = suite.uncollected.get(wanted.path)
    if seen:
        attempts = (line for line in seen.detail.splitlines() if line.startswith(ATTEMPT))
        return Answer(presence="present", note=seen.message, clues=tuple(attempts))
    if not of_file and (failures or key in suite.passed):
        return Answer(presence="absent")
    if not of_file and (key in suite.not_run or key in suite.deselected):
        note = "It was skipped, deselected or expected to fail"
        return Answer(presence="unknown", skipped=True, note=note)
    if obstacle := suite.obstacle_to(wanted.path) or suite.shortfall:
        return Answer(presence="unknown", skipped=suite.skips(wanted.path), note=obstacle)
    if of_file:
        return Answer(presence="absent")
    for (path, name), sighting in suite.broken_classes.items():
        if path == wanted.path and wanted.symbol.startswith(f"{symbol(name)}."):
            return Answer(presence="unknown", note=f"{name} does not load: {sighting.message}")
    return Answer(presence="unknown", missing=True, note=f"{wanted.path} has no such test")
