"""Lints with the project's ruff and its rules, or with ours and the rules that find bugs."""

import glob
import json
import re
import sys
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from posixpath import basename, dirname, relpath

from knockon.codemap.modules import folders_above
from knockon.confinement.permits import Mount
from knockon.files import remove_tree
from knockon.observers.base import CheckFailedError, WholeTreeObserver, ending_in
from knockon.observers.protocol import BuiltInTraits, Context
from knockon.project.copy.copy import Launch, ProjectCopy
from knockon.project.fixtures import fixtures_among
from knockon.project.project import Interpreter
from knockon.project.roots import holds
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Observation, Sighting
from knockon.threads import give_way, in_thread
from knockon.workspace.mirror.mirror import Mirror

_CONFIG_NAMES = (".ruff.toml", "ruff.toml", "pyproject.toml")
_CRASHES = re.compile(r"F(82[123]|50[1235-9]|52[145]|633|901)|PLE\d+|B0(16|29|30)")
_UNREADABLE = ("", "invalid-syntax", "E999", "E902")
_COMPILER_FINDS = re.compile(r"F(40[467]|622|70[12467])|PLE(011[578]|1142|1700)")
_TOO_NEW_FOR_TARGET = re.compile(r"syntax was added in Python 3\.(\d+)")


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One thing that ruff reported in a file."""

    code: str
    line: int
    message: str


_Memo = dict[tuple[str, str, Diagnostic, bool], Sighting]


class RuffObserver(WholeTreeObserver):
    """Runs ruff on a copy, once for each folder that has a configuration of its own."""

    name = "ruff"
    traits = BuiltInTraits(covers=ending_in(".py", ".pyi"))
    access = "files"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cache = context.project.scratch.resolve() / "ruff-cache"
        self._cached_paths: Sequence[str] = ()
        self._versions: dict[object, str] = {}
        self._memo: _Memo = {}

    async def _describe(self, mirror: Mirror, sources: Sources) -> str:
        interpreter = await self._project.interpreter()
        version = await self._version(ruff_command(interpreter.executable))
        if await in_thread(partial(_configured_folders, sources)):
            return f"Lints with {version} and the project's rules."
        return f"Lints with {version} and rules F and E9, since the project configures none."

    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        interpreter = await self._project.interpreter()
        command = ruff_command(interpreter.executable)
        version = await self._version(command)
        copy = self._copy_for(mirror)
        env = await copy.environ(interpreter)
        env = {k: v for k, v in env.items() if not k.startswith(("RUFF_", "PYTHONPATH"))}
        groups = await in_thread(partial(self._prepare, sources))
        found: dict[str, list[Diagnostic]] = {}
        # A run that starts where a configuration is never looks for one above the mirror.
        for folder, paths in groups.items():
            options = _default_options(interpreter, version) if folder is None else []
            if folder is not None:
                options += await in_thread(partial(_exclusions, sources, folder, paths))
            argv = [*command, "check", *options]
            output = await self._run(copy, argv, sources, folder or "", env)
            diagnostics = await in_thread(partial(parse_output, output, sources))
            found |= {path: diagnostics.get(path, []) for path in paths}
        unconfigured = frozenset(groups.get(None, ()))
        report = partial(self._report, sources, found, unconfigured, interpreter, version)
        return await in_thread(report)

    def _prepare(self, sources: Sources) -> dict[str | None, list[str]]:
        """Group the files by their outermost configured folder, or under `None`."""
        paths = sources.paths(*self.suffixes)
        # Ruff's cache overlooks that import sorting depends on which other modules exist.
        if paths != self._cached_paths:
            remove_tree(self._cache)
            self._cached_paths = paths
        configured = _configured_folders(sources)
        groups: dict[str | None, list[str]] = defaultdict(list)
        everything = any(
            re.search(r"^respect-gitignore\s*=\s*false", sources.text(name), re.M)
            for name in _CONFIG_NAMES
        )
        kept = paths if everything else sources.not_ignored(paths)
        fixtures = fixtures_among(sources, kept)
        for path in kept:
            give_way()
            if path in fixtures:
                continue
            above = [folder for folder in folders_above(path) if folder in configured]
            groups[above[-1] if above else None].append(path)
        return groups

    async def _run(
        self,
        copy: ProjectCopy,
        command: Sequence[str],
        sources: Sources,
        folder: str,
        env: Mapping[str, str],
    ) -> str:
        # Ignore files are applied here instead, so that those above the mirror have no say.
        options = ["--no-fix", "--no-fix-only", "--no-respect-gitignore", "--exit-zero"]
        self._cache.mkdir(exist_ok=True)
        launch = Launch(
            argv=[*command, *options, "--output-format=json", f"--cache-dir={self._cache}", "."],
            env=env,
            cwd=folder,
            mounts=[Mount("write", self._cache)],
            runs_project_code=False,
            is_read_only=True,
        )
        done = await copy.execute(launch, self._timeout_s)
        if done.code is None:
            raise TimeoutError
        if done.code or re.search(r"^(warning: Failed to lint|error:)", done.stderr, re.M):
            cause = " ".join(sources.scrub(done.stderr).split())[:400] or f"exit code {done.code}"
            raise CheckFailedError(
                f"ruff could not run: {cause}. Run `ruff check` in the project and mend what it "
                "reports about its configuration."
            )
        return done.stdout

    async def _version(self, command: Sequence[str]) -> str:
        key = (*command, self._project.stamp())
        if key not in self._versions:
            done = await self._project.run_tool([*command, "--version"], timeout_s=30)
            if done.code != 0:
                raise CheckFailedError(
                    f"{command[0]} does not run: {done.excerpt()}. Install ruff there again."
                )
            self._versions = {key: done.stdout.strip()}
        return self._versions[key]

    def _report(
        self,
        sources: Sources,
        found: Mapping[str, Sequence[Diagnostic]],
        unconfigured: Container[str],
        interpreter: Interpreter,
        version: str,
    ) -> Observation:
        """Where the project has chosen no rules, only a crash binds."""
        known, memo = self._memo, _Memo()
        sightings: list[Sighting] = []
        unchecked: set[str] = set()
        for path, diagnostics in sorted(found.items()):
            # Ruff cannot print a name that is not UTF-8, so its findings there are lost.
            is_readable = sources.is_file(path) and not re.search("[\udc80-\udcff]", path)
            if not is_readable or any(_stops_ruff(each, interpreter) for each in diagnostics):
                unchecked.add(path)
                continue
            for each in diagnostics:
                if not _COMPILER_FINDS.fullmatch(each.code):
                    crashes = _CRASHES.fullmatch(each.code)
                    is_advice = path in unconfigured and not crashes
                    key = (path, sources.tree[path].blob, each, is_advice)
                    memo[key] = known.get(key) or sources.sighting(
                        path,
                        each.line,
                        rule=each.code or "invalid-syntax",
                        message=each.message,
                        severity="medium" if crashes else "low",
                        advice=is_advice,
                    )
                    sightings.append(memo[key])
        self._memo = memo
        return Observation(
            status="complete",
            sightings=tuple(sightings),
            unchecked=frozenset(unchecked),
            tool=version,
        )


def ruff_command(preferred_python: str = sys.executable) -> list[str]:
    """The ruff beside that Python, or else Knockon's own."""
    for python in (preferred_python, sys.executable):
        if (program := Path(python).with_name("ruff")).is_file():
            return [str(program)]
    return [sys.executable, "-P", "-m", "ruff"]


def _configured_folders(sources: Sources) -> set[str]:
    def configures(path: str) -> bool:
        try:
            return sources.tool_table(path, "ruff") is not None
        except ValueError:
            return True

    named = (p for p in sources.tree if p.endswith(".toml") and basename(p) in _CONFIG_NAMES)
    return {dirname(path) for path in named if path.endswith("ruff.toml") or configures(path)}


def _exclusions(sources: Sources, folder: str, checked: Sequence[str]) -> list[str]:
    """Options that keep ruff out of fixtures with settings of their own, which may be broken."""
    named = [path for path in sources.tree if path.endswith(_CONFIG_NAMES) and holds(folder, path)]
    inner = sorted({dirname(path) for path in fixtures_among(sources, named)})
    unused = (each for each in inner if not any(holds(each, path) for path in checked))
    return [f"--extend-exclude=./{glob.escape(relpath(each, folder or '.'))}" for each in unused]


def _default_options(interpreter: Interpreter, version: str) -> list[str]:
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    newest_known = 14 if release >= (0, 12) else 12
    minor = max(7, min(interpreter.version[1], newest_known))
    return ["--isolated", "--select=F,E9", f"--target-version=py3{minor}"]


def parse_output(output: str, sources: Sources) -> dict[str, list[Diagnostic]]:
    found: dict[str, list[Diagnostic]] = defaultdict(list)
    try:
        if not isinstance(items := json.loads(output), list):
            raise TypeError
        for item in items:
            fields = (item["code"] or "", item["location"]["row"], item["message"])
            if tuple(map(type, fields)) != (str, int, str):
                raise TypeError
            found[sources.relative(item["filename"])].append(Diagnostic(*fields))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise CheckFailedError(
            f"ruff's output could not be read: {output[:100]!r}. Install a current ruff in the "
            "project's environment."
        ) from error
    return found


def _stops_ruff(diagnostic: Diagnostic, interpreter: Interpreter) -> bool:
    """Syntax that only the project's oldest supported Python lacks is an ordinary finding."""
    since = _TOO_NEW_FOR_TARGET.search(diagnostic.message)
    runs_here = since and int(since[1]) <= interpreter.version[1]
    return diagnostic.code in _UNREADABLE and not runs_here
