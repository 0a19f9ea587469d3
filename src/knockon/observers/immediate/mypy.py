"""Type-checks across files with plain, incremental mypy, and glances with a resident one."""

import asyncio
import os
import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import join
from typing import ClassVar

from knockon.codemap.codemap import CodeMap
from knockon.codemap.modules import is_test
from knockon.errors import KnockonError
from knockon.observers.identity import agree
from knockon.observers.immediate import mypy_command
from knockon.observers.immediate.base import CheckFailedError, ImmediateObserver
from knockon.observers.immediate.imports import ImportsObserver
from knockon.observers.immediate.mypy_output import Error, is_whole, parse_errors, sightings_of
from knockon.observers.immediate.mypy_plan import (
    CONFIG_NAMES,
    MypyConfig,
    Targets,
    broken_config,
    choose_targets,
    find_config,
)
from knockon.observers.immediate.mypy_resident import ENTRY, Launch, Resident
from knockon.observers.immediate.mypy_scope import Scope, scopes_of
from knockon.observers.immediate.sources import Sources
from knockon.observers.processes import Finished
from knockon.observers.project import Interpreter, Project
from knockon.observers.protocol import Access
from knockon.observers.roots import Root, holds, owner
from knockon.schemas.sightings import Observation, fingerprint
from knockon.workspace.mirror import Mirror, remove_tree

_MATTERS = (".py", ".pyi", "py.typed", ".gitignore", *CONFIG_NAMES)
_REMEMBERED_RUNS = 8
_MAX_ATTEMPTS = 4
_MISSING_MODULE = ("import", "import-not-found", "import-untyped")
_MISSING_ANNOTATION = ("no-untyped-def", "no-untyped-call")
# Settings written for another release of mypy: it says so, and checks all the same.
_VERSION_SKEW = re.compile(r"Unrecognized option|is not supported|deprecated|: note: |: warning: ")


@dataclass(frozen=True, slots=True, kw_only=True)
class _Job:
    whole: Sources
    scope: Scope
    interpreter: Interpreter
    roots: Sequence[str]
    """The tree's folders that modules are imported from."""
    linked: Sequence[str]
    """Those of them that other scopes check."""
    folder: Path
    key: object = None
    """Stands for all that can change the answer."""


class MypyObserver(ImmediateObserver):
    name = "mypy"
    access: ClassVar[Access] = "files"
    default_timeout_s = 600

    def __init__(self, project: Project, codemap: CodeMap) -> None:
        super().__init__(project, codemap)
        self._folder = project.scratch / "mypy"
        self._imports = ImportsObserver(project, codemap)
        self._results: OrderedDict[object, Observation] = OrderedDict()
        self._residents: dict[Path, Resident] = {}
        self._guesses: dict[Path, tuple[object, Observation]] = {}
        """Each resident's last answer, and the key of its job, until plain mypy has judged it."""

    async def glance(self, mirror: Mirror) -> Observation:
        sources, roots = Sources(mirror, self._codemap), self._project.roots(mirror)
        scopes = await asyncio.to_thread(scopes_of, sources, roots)
        jobs = [await self._job(sources, scope, roots) for scope in scopes]
        if all(job.key in self._results for job in jobs):
            return Observation(status="unknown")
        seen = [self._results.get(job.key) or await self._guess(mirror, job) for job in jobs]
        return _joined(list(filter(None, seen))) if all(seen) else Observation(status="unknown")

    async def close(self) -> None:
        for resident in self._residents.values():
            await resident.close()

    async def _describe(self, mirror: Mirror, sources: Sources) -> str:
        version = await asyncio.to_thread(mypy_command.version, await self._project.interpreter())
        if config := find_config(sources):
            return f"Type-checks with {version} and the settings in {config.path}."
        return f"Type-checks with {version} and lenient settings, since the project has none."

    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        if afresh:
            self._results.clear()
        roots = self._project.roots(mirror)
        scopes = await asyncio.to_thread(scopes_of, sources, roots)
        results: list[Observation] = []
        faults: list[KnockonError] = []
        for scope in scopes:
            try:
                results.append(await self._check_scope(mirror, sources, scope, roots))
            except KnockonError as error:  # The other roots can be checked all the same.
                faults.append(error)
                paths = (join(scope.home, path) for path in scope.sources.paths(*self.suffixes))
                results.append(Observation(status="unknown", unchecked=frozenset(paths)))
        while len(self._results) > _REMEMBERED_RUNS * len(scopes):
            self._results.popitem(last=False)
        if faults and len(faults) == len(scopes):
            raise faults[0]
        return _joined(results, sources.scrub(str(faults[0])) if faults else "")

    async def _check_scope(
        self, mirror: Mirror, sources: Sources, scope: Scope, roots: Sequence[Root]
    ) -> Observation:
        job = await self._job(sources, scope, roots)
        if job.key not in self._results:
            config, targets = await asyncio.to_thread(_plan, job)
            errors, targets = await self._errors(mirror, job, config, targets)
            self._results[job.key] = await self._report(mirror, job, config, targets, errors)
            await self._judge_resident(job, self._results[job.key])
        self._results.move_to_end(job.key)
        return self._results[job.key]

    async def _guess(self, mirror: Mirror, job: _Job) -> Observation | None:
        key, guess = self._guesses.get(job.folder, (None, None))
        if key == job.key:
            return guess
        config, targets = await asyncio.to_thread(_plan, job)
        if targets and not targets.files:
            return None
        if job.folder not in self._residents:
            self._residents[job.folder] = Resident(self._project.processes, self._timeout_s)
        sources, files = job.scope.sources, targets.files if targets else None
        argv = mypy_command.command(
            job.interpreter, job.whole, sources, config, files, job.folder / "resident", ENTRY
        )
        env, settings = self._environ(mirror, job, targets), (config, self._project.stamp())
        launch = Launch(argv=argv, cwd=sources.root, env=env, settings=settings)
        done = await self._residents[job.folder].check(launch)
        if done is None or done.code == 2:
            return None
        errors = await asyncio.to_thread(_parse, done, job)
        if not is_whole(done.stdout, errors):
            return None
        guess = await self._report(mirror, job, config, targets, errors)
        self._guesses[job.folder] = (job.key, guess)
        return guess

    async def _judge_resident(self, job: _Job, truth: Observation) -> None:
        if resident := self._residents.get(job.folder):
            key, guess = self._guesses.pop(job.folder, (None, None))
            if guess and key == job.key:
                if agree(guess, truth):
                    resident.trust()
                else:
                    await resident.distrust("plain mypy disagreed")
            resident.warm_up()

    async def _job(self, sources: Sources, scope: Scope, roots: Sequence[Root]) -> _Job:
        project, root = self._project.at(scope.roots[0]), scope.roots[0]
        interpreter = await project.interpreter()
        folders = project.import_roots_for(interpreter, sources.tree, root, roots)
        label = f"{root.python}\0{scope.home}" if root.python or scope.home else ""
        job = _Job(
            whole=sources,
            scope=scope,
            interpreter=interpreter,
            roots=folders,
            linked=[f for f in folders if f and owner(roots, f) not in scope.roots],
            folder=self._folder / fingerprint(label) if label else self._folder,
        )
        inputs = await asyncio.to_thread(_inputs, job, roots)
        return replace(job, key=(label, interpreter, project.stamp(), inputs))

    async def _report(
        self,
        mirror: Mirror,
        job: _Job,
        config: MypyConfig | None,
        targets: Targets | None,
        errors: list[Error],
    ) -> Observation:
        sources, home = job.scope.sources, job.scope.home
        unchecked = {path for path in sources.paths(*self.suffixes) if not sources.is_file(path)}
        unchecked |= targets.left_out if targets else set()
        errors = [e for e in errors if sources.is_file(e.path) and e.path not in unchecked]
        if targets:
            # Nothing says that the project holds its tests to its rules on annotations.
            errors = [e for e in errors if e.code not in _MISSING_ANNOTATION or not is_test(e.path)]
        errors = [replace(error, path=join(home, error.path)) for error in errors]
        errors = await self._without_missing_modules(errors, mirror, configured=bool(config))
        return Observation(
            status="complete",
            sightings=await asyncio.to_thread(sightings_of, errors, job.whole, job.roots),
            unchecked=frozenset(join(home, path) for path in unchecked),
            tool=await asyncio.to_thread(mypy_command.version, job.interpreter),
        )

    async def _errors(
        self,
        mirror: Mirror,
        job: _Job,
        config: MypyConfig | None,
        targets: Targets | None,
    ) -> tuple[list[Error], Targets | None]:
        """Run mypy to its end, leaving out any files of our own choosing that stop it."""
        crashed = False
        for _ in range(_MAX_ATTEMPTS):
            if targets and not targets.files:
                return [], targets
            done = await self._run(mirror, job, config, targets)
            errors = await asyncio.to_thread(_parse, done, job)
            if done.code in (0, 1) and is_whole(done.stdout, errors):
                return errors, targets
            if "Traceback" in done.stdout + done.stderr or "INTERNAL ERROR" in done.stderr:
                if crashed:
                    break
                # A run that was killed may have left its cache damaged.
                crashed = True
                await asyncio.to_thread(remove_tree, job.folder / "cache")
                continue
            # Ordinary errors in files that were finished come before the one that stopped it.
            blockers = {e.path for e in errors if e.code == "syntax" or e is errors[-1]}
            if not targets or done.code != 2 or blockers.isdisjoint(targets.files):
                break
            files = tuple(file for file in targets.files if file not in blockers)
            targets = replace(targets, files=files, left_out=targets.left_out | blockers)
        raise _failure(done, errors)

    async def _run(
        self,
        mirror: Mirror,
        job: _Job,
        config: MypyConfig | None,
        targets: Targets | None,
    ) -> Finished:
        sources, interpreter = job.scope.sources, job.interpreter
        env = self._environ(mirror, job, targets)
        files = targets.files if targets else None
        argv = mypy_command.command(interpreter, job.whole, sources, config, files, job.folder)
        done = await self._project.processes.run(
            argv, cwd=sources.root, env=env, timeout_s=self._timeout_s
        )
        if done.code is None:
            raise TimeoutError
        for line in done.stderr.splitlines():
            if config and line.startswith(f"{config.path}:") and not _VERSION_SKEW.search(line):
                raise broken_config(config.path, line.partition(" ")[2])
        return done

    def _environ(self, mirror: Mirror, job: _Job, targets: Targets | None) -> dict[str, str]:
        env = self._project.environ(job.interpreter, mirror, self._settings)
        for name in {"MYPYPATH", "MYPY_CACHE_DIR", "MYPY_FORCE_COLOR"} - self._settings.env.keys():
            env.pop(name, None)
        if targets:
            bases = [str(job.scope.sources.root / base) for base in targets.bases if base]
            bases += [str(job.whole.root / folder) for folder in job.linked]
            env["MYPYPATH"] = os.pathsep.join(filter(None, [env.get("MYPYPATH"), *bases]))
        return env | {"PYTHONUTF8": "1"}

    async def _without_missing_modules(
        self, errors: list[Error], mirror: Mirror, *, configured: bool
    ) -> list[Error]:
        """Keep only those that the project's settings ask for and no other observer reports."""
        others = [error for error in errors if error.code not in _MISSING_MODULE]
        if not configured or len(others) == len(errors):
            return others
        if not self._project.config.observers.enabled("imports"):
            return errors
        seen = await self._imports.observe(mirror, frozenset())
        reported = {(sighting.path, sighting.line) for sighting in seen.sightings}
        return [
            e for e in errors if e.code not in _MISSING_MODULE or (e.path, e.line) not in reported
        ]


def _plan(job: _Job) -> tuple[MypyConfig | None, Targets | None]:
    config = find_config(job.scope.sources)
    if config and config.names_targets:
        return config, None
    roots = job.scope.inner([root for root in job.roots if root not in job.linked])
    taken = job.interpreter.stdlib.__contains__
    return config, choose_targets(job.scope.sources, roots, config, taken)


def _joined(results: Sequence[Observation], note: str = "") -> Observation:
    return Observation(
        status="complete",
        sightings=tuple(sighting for result in results for sighting in result.sightings),
        unchecked=frozenset(path for result in results for path in result.unchecked),
        note=note,
        tool=next((result.tool for result in results if result.tool), ""),
    )


def _parse(done: Finished, job: _Job) -> list[Error]:
    """With paths as seen from where mypy started."""
    output = done.stdout + done.stderr
    if job.scope.home:
        for start in {str(root := job.scope.sources.root), os.path.realpath(root)}:
            output = re.sub(rf"(?m)^{re.escape(start)}/", "", output)
        # What still has a whole path lies outside, and must not pass for a file of that name here.
        output = re.sub(r"(?m)^/", "../", output)
    return parse_errors(output, job.whole)


def _inputs(job: _Job, roots: Sequence[Root]) -> str:
    """Stands for everything in the tree that can change mypy's answer."""

    def is_in_sight(path: str) -> bool:
        if len(roots) == 1 or not job.scope.roots[0].python:
            return True
        root = owner(roots, path)
        return not root.path or root in job.scope.roots or any(holds(f, path) for f in job.linked)

    return fingerprint(
        "\0".join(
            f"{path}\0{entry.blob}"
            for path, entry in sorted(job.whole.tree.items(), key=lambda item: item[0])
            if (path.endswith(_MATTERS) or entry.kind == "link") and is_in_sight(path)
        )
    )


def _failure(done: Finished, errors: Sequence[Error]) -> CheckFailedError:
    if errors and done.code == 2:
        stop = next(e for e in errors if (e.path, e.code) == (errors[-1].path, errors[-1].code))
        place = f"{stop.path}:{stop.line}" if stop.line else stop.path
        if stop.code == "syntax":
            return CheckFailedError(
                f"mypy is blocked by a syntax error at {place}: {stop.message}. Mend that first."
            )
        cause = f"{place}: {stop.message}"
    else:
        cause = done.excerpt() or f"exit code {done.code}"
    return CheckFailedError(
        f"mypy could not finish: {cause}. Run mypy in the project and mend what stops it, or add "
        '"mypy" to skip under [observers] in knockon.toml.'
    )
