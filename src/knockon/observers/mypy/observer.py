"""Type-checks across files with plain, incremental mypy, and glances with a resident one.

The `asyncio.to_thread` calls only read `Sources`, which hold still. In a large project they take
long, and a call that is cancelled must not keep the agent waiting for them.
"""

import asyncio
import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from posixpath import basename, join

from knockon.codemap.modules import is_test
from knockon.errors import KnockonError
from knockon.observers.base import WholeTreeObserver, ending_in
from knockon.observers.imports import ImportsObserver
from knockon.observers.mypy.crashes import would_crash
from knockon.observers.mypy.resident import Guesses, Limits
from knockon.observers.mypy.run import Error, Job, find_errors, make_job, sightings_of, version
from knockon.observers.mypy.targets import find_config, scopes_of
from knockon.observers.protocol import BuiltInTraits, Context
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Observation, Sighting
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

_REMEMBERED_RUNS = 8
_MISSING_MODULE = ("import", "import-not-found", "import-untyped")
_MISSING_ANNOTATION = ("no-untyped-def", "no-untyped-call")
_NO_GUESS = Observation(status="unknown")


class MypyObserver(WholeTreeObserver):
    """Checks each scope of the tree, and remembers the results of the last few trees."""

    name = "mypy"
    access = "files"
    default_timeout_s = 600

    def __init__(self, context: Context, limits: Limits | None = None) -> None:
        super().__init__(context)
        self._imports = ImportsObserver(
            replace(context, settings=context.project.config.observers.settings("imports"))
        )
        self._results: OrderedDict[object, Observation] = OrderedDict()
        self._limits = limits or Limits()
        self._guesses = Guesses(context.project, self._report, self._timeout_s, self._limits)
        self.traits = BuiltInTraits(
            kind="build", covers=ending_in(*self.suffixes), glance=self.glance
        )

    async def glance(self, mirror: Mirror) -> Observation:
        if not self._project.config.observers.mypy.resident_mb:
            return _NO_GUESS
        sources = Sources.of(mirror, self._codemap)
        roots = self._project.roots(mirror)
        scopes = await asyncio.to_thread(scopes_of, sources, roots)
        copy = self._copy_for(mirror)
        jobs = [await make_job(self._project, copy, sources, scope, roots) for scope in scopes]
        unknown = sum(job.key not in self._results for job in jobs)
        if unknown == 0 or unknown > self._limits.residents:
            return _NO_GUESS
        seen = [self._results.get(job.key) or await self._guesses.guess(job) for job in jobs]
        return _joined(list(filter(None, seen))) if all(seen) else _NO_GUESS

    async def close(self) -> None:
        await self._guesses.close()

    async def _describe(self, mirror: Mirror, sources: Sources) -> str:
        interpreter = await self._project.interpreter()
        tool = await in_thread(lambda: version(interpreter))
        if config := find_config(sources):
            return f"Type-checks with {tool} and the settings in {config.path}."
        return f"Type-checks with {tool} and lenient settings, since the project has none."

    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        if afresh:
            self._results.clear()
        roots = self._project.roots(mirror)
        scopes = await asyncio.to_thread(scopes_of, sources, roots)
        results: list[Observation] = []
        faults: list[KnockonError] = []
        for scope in scopes:
            try:
                job = await make_job(self._project, self._copy_for(mirror), sources, scope, roots)
                results.append(await self._result(job))
            except KnockonError as error:  # The other roots can be checked all the same.
                faults.append(error)
                paths = (join(scope.cwd, path) for path in scope.sources.paths(*self.suffixes))
                results.append(Observation(status="unknown", unchecked=frozenset(paths)))
        while len(self._results) > _REMEMBERED_RUNS * len(scopes):
            self._results.popitem(last=False)
        if faults and len(faults) == len(scopes):
            raise faults[0]
        return _joined(results, sources.scrub(str(faults[0])) if faults else "")

    async def _result(self, job: Job) -> Observation:
        if job.key not in self._results:
            job, errors = await find_errors(await asyncio.to_thread(job.planned), self._timeout_s)
            self._results[job.key] = await self._report(job, errors)
            await self._guesses.judge(job, self._results[job.key])
        self._results.move_to_end(job.key)
        return self._results[job.key]

    async def _report(self, job: Job, errors: list[Error]) -> Observation:
        sources, cwd = job.scope.sources, job.scope.cwd
        unchecked = {path for path in sources.paths(*self.suffixes) if not sources.is_file(path)}
        if job.targets:
            unchecked |= job.targets.left_out
            # Nothing says that the project holds its tests to its rules on annotations.
            errors = [e for e in errors if e.code not in _MISSING_ANNOTATION or not is_test(e.path)]
        errors = [e for e in errors if sources.is_file(e.path) and e.path not in unchecked]
        errors = [replace(error, path=join(cwd, error.path)) for error in errors]
        errors = await self._without_missing_modules(job, errors)
        # Runs differ little, and a large project's old errors are many to keep for each.
        known = self._results[next(reversed(self._results))].sightings if self._results else ()

        def sightings() -> tuple[Sighting, ...]:
            same = {each: each for each in known}
            judged = errors if job.config else [_as_unchosen(e, job.whole) for e in errors]
            return tuple(same.get(s, s) for s in sightings_of(judged, job.whole, job.roots))

        return Observation(
            status="complete",
            sightings=await asyncio.to_thread(sightings),
            unchecked=frozenset(join(cwd, path) for path in unchecked),
            tool=await in_thread(lambda: version(job.interpreter)),
        )

    async def _without_missing_modules(self, job: Job, errors: list[Error]) -> list[Error]:
        """Keep only those that the project's settings ask for and no other observer reports."""
        others = [error for error in errors if error.code not in _MISSING_MODULE]
        if not job.config or len(others) == len(errors):
            return others
        if not self._project.config.observers.enabled("imports"):
            return errors
        if job.targets:
            # One search path cannot stand for all the ways in which the project's files are run.
            own = {basename(path).removesuffix(".py") for path in job.whole.tree}
            errors = [e for e in errors if _missing_top_level(e) not in own]
        seen = await self._imports.observe(job.copy.mirror, frozenset())
        reported = {(sighting.path, sighting.line) for sighting in seen.sightings}
        return [
            e for e in errors if e.code not in _MISSING_MODULE or (e.path, e.line) not in reported
        ]


def _as_unchosen(error: Error, sources: Sources) -> Error:
    """A project without settings for mypy has not agreed to its rules, so only a crash binds."""
    return replace(error, is_advice=not would_crash(error, sources.line(error.path, error.line)))


def _missing_top_level(error: Error) -> str | None:
    found = re.search(r'module named "(\w+)', error.message)
    return found[1] if found and error.code in _MISSING_MODULE else None


def _joined(results: Sequence[Observation], note: str = "") -> Observation:
    return Observation(
        status="complete",
        sightings=tuple(sighting for result in results for sighting in result.sightings),
        unchecked=frozenset(path for result in results for path in result.unchecked),
        note=note,
        tool=next((result.tool for result in results if result.tool), ""),
    )
