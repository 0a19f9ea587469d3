"""The observers that run one of the operator's commands, whenever the files it watches change."""

import hashlib
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from knockon.errors import KnockonError
from knockon.observers.commands.counts import LIST_GO_TESTS
from knockon.observers.commands.model import answer_tests
from knockon.observers.commands.results import judge, kind_of_command
from knockon.observers.commands.running import CommandRunner
from knockon.observers.identity import answers_from
from knockon.observers.protocol import Access, BuiltInTraits, Context
from knockon.observers.symptoms import answer_failure, failure_in, steadied
from knockon.project import languages
from knockon.project.check_commands import CheckCommand, checks_in, is_meant_for
from knockon.project.roots import holds
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Answer, Layer, Observation, Sighting
from knockon.schemas.settings.observers import CheckSettings, CommandSettings, RunSettings
from knockon.schemas.tree import Tree
from knockon.threads import in_thread
from knockon.workspace.ignore import compile_patterns
from knockon.workspace.mirror.mirror import Mirror

_MAX_REPEATED_S = 30
_IDLE = "No command is set. Give it one with run under [observers.integration]."


class CommandObserver:
    """Runs the command of one `[[observers.command]]` table, and reads its report."""

    default_timeout_s: float = 600

    def __init__(self, context: Context) -> None:
        settings = context.settings
        assert isinstance(settings, CheckSettings)
        self.name = context.name
        self.layer: Layer = "short-term"
        self.access: Access = "execute"
        if isinstance(settings, CommandSettings):
            self.layer = settings.layer
            # A checker gives the same answer twice, so replay need not repeat it as it does a test.
            self.access = "files" if settings.format in ("lines", "sarif") else "execute"
        self._settings = settings
        self._codemap = context.codemap
        self._runner = CommandRunner(context, default_timeout_s=self.default_timeout_s)
        self._watches = watched_by(self.name, settings)
        self._known = checks_in(settings.run or "")
        self._command = settings.run or ""
        if settings.format == "exit" and CheckCommand("tests", languages.GO) in self._known:
            self._command = LIST_GO_TESTS + self._command
        self.traits = BuiltInTraits(
            kind=kind_of_command(settings), covers=self._covers, commands=self._known
        )
        self._last: tuple[str, Observation] | None = None
        self._steady: set[str] = set()
        """The symptoms that two runs on one tree have shown."""

    async def describe(self, mirror: Mirror) -> str:
        settings = self._settings
        where = f" in {settings.cwd}" if settings.cwd else ""
        when = f", when {' or '.join(settings.paths)} changes" if settings.paths else ""
        return f"Runs `{settings.run}`{where} on a copy of the workspace{when}."

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        inputs = await self._inputs(mirror)
        if changed is None or self._last is None or self._last[0] != inputs:
            self._last = None
            self._last = (inputs, await self._run(mirror, inputs))
        return self._last[1]

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        inputs = await self._inputs(mirror)
        cwd = self._settings.cwd
        if cwd and cwd not in mirror.tree:
            seen = Observation(status="skipped")
        elif self.access == "files" and self._last and self._last[0] == inputs:
            seen = self._last[1]
        else:
            seen = await self._run(mirror, inputs)
        if self._settings.format == "exit":
            return await in_thread(lambda: [_answer_by_exit(seen, each) for each in wanted])
        if self._settings.format == "junit":
            return await in_thread(lambda: answer_tests(seen, wanted))
        return await in_thread(lambda: answers_from(seen, wanted, mirror.tree))

    async def close(self) -> None:
        """Nothing is kept warm."""

    def _covers(self, tree: Tree, paths: Sequence[str]) -> list[str]:
        """What it watches. Unless `paths` say so, `cargo test` covers no other language."""
        watched = filter(self._watches, paths)
        return [p for p in watched if self._settings.paths or is_meant_for(self._known, p)]

    async def _inputs(self, mirror: Mirror) -> str:
        return await in_thread(lambda: digest(mirror.tree, filter(self._watches, mirror.tree)))

    async def _run(self, mirror: Mirror, inputs: str) -> Observation:
        """A quick command that fails in words not seen before runs twice: they may be random."""
        began = time.monotonic()
        seen = await self._run_once(mirror, inputs)
        names = {name for name, _ in seen.quotes} - self._steady
        is_quick = time.monotonic() - began < _MAX_REPEATED_S
        if names and is_quick and not self._settings.setup:  # What that prepared serves one run.
            await in_thread(lambda: mirror.refresh(verify=True))
            again = await self._run_once(mirror, inputs)
            if failure_in(again):
                names.intersection_update(name for name, _ in again.quotes)
        self._steady |= names
        return steadied(seen, self._steady)

    async def _run_once(self, mirror: Mirror, inputs: str) -> Observation:
        settings = self._settings
        if settings.paths and not inputs:
            patterns = " or ".join(settings.paths)
            return Observation(status="skipped", note=f"No file matches {patterns}.")
        sources = Sources.of(mirror, self._codemap)
        try:
            async with self._runner.run(
                mirror, self._command, cwd=settings.cwd, report=settings.report
            ) as output:
                return await in_thread(lambda: judge(output, self.name, settings, sources))
        except KnockonError as error:
            return Observation(status="unknown", note=sources.scrub(str(error)))
        finally:
            if self.access == "files":  # Even a checker may mend files, or leave some behind.
                await in_thread(lambda: mirror.refresh(verify=True))


class IntegrationObserver(CommandObserver):
    """Runs the project's integration tests, when the agent is quiet."""

    default_timeout_s = 1800

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        idle = "" if self._settings.run else _IDLE
        self.traits = replace(self.traits, slow=True, idle=lambda tree: idle)


def _answer_by_exit(seen: Observation, wanted: Sighting) -> Answer:
    """About the command's failure, or else about one of the tests that it counts."""
    if wanted.rule != "failed":
        return answer_failure(seen, wanted)
    if failure := failure_in(seen):
        return Answer(presence="unknown", note=failure.message)
    return answer_tests(seen, [wanted])[0]


def watched_by(name: str, settings: RunSettings) -> Callable[[str], bool]:
    """A test for the paths that a command depends on. Raises `KnockonError` for a bad pattern."""
    if not settings.paths:
        return lambda path: holds(settings.cwd, path)
    patterns = compile_patterns(settings.paths, setting=f"paths of {name}")
    return lru_cache(maxsize=100_000)(lambda path: bool(patterns.match_file(path)))


def digest(tree: Tree, paths: Iterable[str]) -> str:
    """A hash of those of `paths` that are not folders. Empty if there are none."""
    entries = ((path, tree[path]) for path in sorted(paths))
    files = [ascii((path, e.blob, e.mode, e.size)) for path, e in entries if e.kind != "folder"]
    return hashlib.sha256("".join(files).encode()).hexdigest() if files else ""
