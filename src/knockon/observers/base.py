"""Base classes for the built-in observers that check a whole tree at a time."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from knockon.errors import KnockonError
from knockon.observers.identity import answers_from
from knockon.observers.protocol import Access, BuiltInTraits, Context
from knockon.project.copy.copy import copies_for
from knockon.project.file_kinds import is_test_code, is_vendored
from knockon.project.fixtures import without_fixtures
from knockon.project.project import Interpreter
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Answer, Layer, Observation, Sighting
from knockon.schemas.tree import Change, Entry, Tree
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

MAX_FILE_BYTES = 1_000_000


def is_readable(entry: Entry) -> bool:
    """Whether it is a file whose content was saved, and is small enough to analyse."""
    return entry.kind == "file" and entry.size <= MAX_FILE_BYTES


def idle_without(is_wanted: Callable[[str], bool], reason: str) -> Callable[[Tree], str]:
    """`Traits.idle` for an observer that has nothing to do in a tree with no such path."""
    return lambda tree: "" if any(map(is_wanted, tree)) else reason


def ending_in(*suffixes: str) -> Callable[[Tree, Sequence[str]], list[str]]:
    """`Traits.covers` for an observer of all the files with these endings."""
    return lambda tree, paths: [path for path in paths if path.endswith(suffixes)]


class CheckFailedError(KnockonError):
    """A check could not be made. The message gives the cause and the remedy."""


class WholeTreeObserver(ABC):
    """An observer that runs under one deadline, and answers probes from a whole run."""

    name: ClassVar[str]
    description: ClassVar[str]
    layer: ClassVar[Layer] = "immediate"
    access: ClassVar[Access] = "tree"
    suffixes: ClassVar[tuple[str, ...]] = (".py", ".pyi")
    default_timeout_s: ClassVar[float] = 120
    default_threshold: ClassVar[float] = 0
    traits = BuiltInTraits()

    def __init__(self, context: Context) -> None:
        self._project = context.project
        self._codemap = context.codemap
        self._past = context.past
        self._settings = context.settings
        self._copy_for = copies_for(context.project, self._settings)
        self._timeout_s = self._settings.timeout_s or self.default_timeout_s
        configured = self._settings.threshold
        self._threshold = self.default_threshold if configured is None else configured

    async def describe(self, mirror: Mirror) -> str:
        sources = Sources.of(mirror, self._codemap)
        if not await self._has_files(sources):
            return self._nothing_to_check()
        try:
            return await self._describe(mirror, sources)
        except KnockonError as error:
            return sources.scrub(str(error))

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        # Content hashes say what changed more surely than the hint, since probes move the mirror.
        sources = Sources.of(mirror, self._codemap)
        try:
            async with asyncio.timeout(self._timeout_s):
                if not await self._has_files(sources):
                    return Observation(status="skipped", note=self._nothing_to_check())
                return await self._check(mirror, sources, afresh=changed is None)
        except TimeoutError:
            note = (
                f"The {self.name} check did not finish in {self._timeout_s:g} s. Raise timeout_s "
                f"under [observers.{self.name}] in knockon.toml and restart Knockon."
            )
        except KnockonError as error:
            note = sources.scrub(str(error))
        return Observation(status="unknown", note=note)

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        paths = frozenset(mirror.tree)
        observation = await self.observe(mirror, frozenset())
        return await in_thread(lambda: answers_from(observation, wanted, paths))

    async def close(self) -> None:  # noqa: B027
        """Nothing is kept warm."""

    async def _has_files(self, sources: Sources) -> bool:
        return bool(await in_thread(lambda: sources.paths(*self.suffixes)))

    def _nothing_to_check(self) -> str:
        files = f"{', '.join(self.suffixes)} files".lstrip()
        return f"There are no {files} to check."

    async def _describe(self, mirror: Mirror, sources: Sources) -> str:
        return self.description

    @abstractmethod
    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        """Raises `KnockonError` or `TimeoutError` if the result is unknown."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Codebase:
    """What an `Analysis` is given to look at."""

    sources: Sources
    interpreter: Interpreter
    roots: Sequence[str]
    changes: Sequence[Change]
    """From the baseline to this tree."""

    def code(self) -> list[str]:
        """The project's own Python: no tests or fixtures, and nothing ignored, vendored or huge."""
        tree = self.sources.tree
        paths = self.sources.not_ignored(
            path
            for path in self.sources.paths(".py")
            if is_readable(tree[path]) and not is_test_code(path) and not is_vendored(path)
        )
        return without_fixtures(self.sources, paths)


class Analysis(WholeTreeObserver):
    """An observer that only reads the tree and its history. It is the easiest kind to write.

    A subclass gives a `name`, a `description` and `_analyse`, which reports all that it sees, old
    and new. Sightings that score too low are dropped. CONTRIBUTING.md shows a whole one.
    """

    suffixes: ClassVar[tuple[str, ...]] = (".py",)
    default_timeout_s: ClassVar[float] = 600

    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        interpreter = await self._project.interpreter()
        codebase = Codebase(
            sources=sources,
            interpreter=interpreter,
            roots=self._project.roots_of(interpreter, mirror.tree),
            changes=await self._past.changes(mirror),
        )
        seen = await in_thread(lambda: self._analyse(codebase))
        kept = (s for s in seen.sightings if s.score is None or s.score >= self._threshold)
        return replace(seen, sightings=tuple(kept))

    @abstractmethod
    def _analyse(self, codebase: Codebase) -> Observation:
        """Runs in a thread, for past trees too. It should cost what changed: cache by blob."""
