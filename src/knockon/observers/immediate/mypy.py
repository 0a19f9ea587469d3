"""Type-checks across files with plain, incremental mypy."""

import asyncio
import os
import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from knockon.codemap.codemap import CodeMap
from knockon.codemap.modules import is_test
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
from knockon.observers.immediate.sources import Sources
from knockon.observers.processes import Finished
from knockon.observers.project import Interpreter, Project
from knockon.observers.protocol import Access
from knockon.schemas.sightings import Observation, fingerprint
from knockon.workspace.mirror import Mirror, remove_tree

_MATTERS = (".py", ".pyi", "py.typed", ".gitignore", *CONFIG_NAMES)
_REMEMBERED_RUNS = 8
_MAX_ATTEMPTS = 4
_MISSING_MODULE = ("import", "import-not-found", "import-untyped")
_MISSING_ANNOTATION = ("no-untyped-def", "no-untyped-call")
# Settings written for another release of mypy: it says so, and checks all the same.
_VERSION_SKEW = re.compile(r"Unrecognized option|is not supported|deprecated|: note: |: warning: ")


class MypyObserver(ImmediateObserver):
    name = "mypy"
    access: ClassVar[Access] = "files"
    default_timeout_s = 600

    def __init__(self, project: Project, codemap: CodeMap) -> None:
        super().__init__(project, codemap)
        self._folder = project.scratch / "mypy"
        self._imports = ImportsObserver(project, codemap)
        self._results: OrderedDict[object, Observation] = OrderedDict()

    async def _describe(self, mirror: Mirror, sources: Sources) -> str:
        version = await asyncio.to_thread(mypy_command.version, await self._project.interpreter())
        if config := find_config(sources):
            return f"Type-checks with {version} and the settings in {config.path}."
        return f"Type-checks with {version} and lenient settings, since the project has none."

    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        interpreter = await self._project.interpreter()
        roots = self._project.import_roots(interpreter, mirror)
        key = (interpreter, self._project.stamp(), await asyncio.to_thread(_inputs, sources))
        if afresh:
            self._results.clear()
        if key not in self._results:
            self._results[key] = await self._type_check(mirror, sources, interpreter, roots)
        self._results.move_to_end(key)
        if len(self._results) > _REMEMBERED_RUNS:
            self._results.popitem(last=False)
        return self._results[key]

    async def _type_check(
        self, mirror: Mirror, sources: Sources, interpreter: Interpreter, roots: Sequence[str]
    ) -> Observation:
        config = await asyncio.to_thread(find_config, sources)
        targets = None
        if not (config and config.names_targets):
            taken = interpreter.stdlib.__contains__
            targets = await asyncio.to_thread(choose_targets, sources, roots, config, taken)
        errors, targets = await self._errors(mirror, sources, interpreter, config, targets)
        unchecked = {path for path in sources.paths(*self.suffixes) if not sources.is_file(path)}
        unchecked |= targets.left_out if targets else set()
        errors = [e for e in errors if sources.is_file(e.path) and e.path not in unchecked]
        if targets:
            # Nothing says that the project holds its tests to its rules on annotations.
            errors = [e for e in errors if e.code not in _MISSING_ANNOTATION or not is_test(e.path)]
        errors = await self._without_missing_modules(errors, mirror, configured=bool(config))
        return Observation(
            status="complete",
            sightings=await asyncio.to_thread(sightings_of, errors, sources, roots),
            unchecked=frozenset(unchecked),
            tool=await asyncio.to_thread(mypy_command.version, interpreter),
        )

    async def _errors(
        self,
        mirror: Mirror,
        sources: Sources,
        interpreter: Interpreter,
        config: MypyConfig | None,
        targets: Targets | None,
    ) -> tuple[list[Error], Targets | None]:
        """Run mypy to its end, leaving out any files of our own choosing that stop it."""
        crashed = False
        for _ in range(_MAX_ATTEMPTS):
            if targets and not targets.files:
                return [], targets
            done = await self._run(mirror, sources, interpreter, config, targets)
            errors = await asyncio.to_thread(parse_errors, done.stdout + done.stderr, sources)
            if done.code in (0, 1) and is_whole(done.stdout, errors):
                return errors, targets
            if "Traceback" in done.stdout + done.stderr or "INTERNAL ERROR" in done.stderr:
                if crashed:
                    break
                # A run that was killed may have left its cache damaged.
                crashed = True
                await asyncio.to_thread(remove_tree, self._folder / "cache")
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
        sources: Sources,
        interpreter: Interpreter,
        config: MypyConfig | None,
        targets: Targets | None,
    ) -> Finished:
        env = self._project.environ(interpreter, mirror, self._settings)
        for name in {"MYPYPATH", "MYPY_CACHE_DIR", "MYPY_FORCE_COLOR"} - self._settings.env.keys():
            env.pop(name, None)
        if targets:
            bases = [str(sources.root / base) for base in targets.bases if base]
            env["MYPYPATH"] = os.pathsep.join(filter(None, [env.get("MYPYPATH"), *bases]))
        files = targets.files if targets else None
        argv = mypy_command.command(interpreter, sources, config, files, self._folder)
        done = await self._project.processes.run(
            argv, cwd=sources.root, env=env | {"PYTHONUTF8": "1"}, timeout_s=self._timeout_s
        )
        if done.code is None:
            raise TimeoutError
        for line in done.stderr.splitlines():
            if config and line.startswith(f"{config.path}:") and not _VERSION_SKEW.search(line):
                raise broken_config(config.path, line.partition(" ")[2])
        return done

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


def _inputs(sources: Sources) -> str:
    """Stands for everything in the tree that can change mypy's answer."""
    return fingerprint(
        "\0".join(
            f"{path}\0{entry.blob}"
            for path, entry in sorted(sources.tree.items(), key=lambda item: item[0])
            if path.endswith(_MATTERS) or entry.kind == "link"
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
