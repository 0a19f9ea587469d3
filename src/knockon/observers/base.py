"""What the immediate observers have in common."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from knockon.codemap.codemap import CodeMap
from knockon.errors import KnockonError
from knockon.observers.identity import answers_from
from knockon.project.copy.copy import Copies
from knockon.project.project import Project
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Answer, Layer, Observation, Sighting
from knockon.schemas.settings.root import ObserverSettings
from knockon.workspace.mirror.mirror import Mirror


class CheckFailedError(KnockonError):
    """A check could not be made. The message gives the cause and the remedy."""


class ImmediateObserver(ABC):
    """Runs a whole check under one deadline, and answers probes from such a run."""

    name: ClassVar[str]
    layer: ClassVar[Layer] = "immediate"
    suffixes: ClassVar[tuple[str, ...]] = (".py", ".pyi")
    default_timeout_s: ClassVar[float] = 120

    def __init__(self, project: Project, codemap: CodeMap) -> None:
        self._project = project
        self._codemap = codemap
        self._settings: ObserverSettings = project.config.observers.settings(self.name)
        self._copies = Copies(project, self._settings)
        self._timeout_s = self._settings.timeout_s or self.default_timeout_s

    async def describe(self, mirror: Mirror) -> str:
        sources = Sources(mirror, self._codemap)
        if not await asyncio.to_thread(sources.paths, *self.suffixes):
            return self._nothing_to_check()
        try:
            return await self._describe(mirror, sources)
        except KnockonError as error:
            return sources.scrub(str(error))

    async def observe(self, mirror: Mirror, changed: frozenset[str] | None) -> Observation:
        # Content hashes say what changed more surely than the hint, since probes move the mirror.
        sources = Sources(mirror, self._codemap)
        try:
            async with asyncio.timeout(self._timeout_s):
                if not await asyncio.to_thread(sources.paths, *self.suffixes):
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
        return await asyncio.to_thread(answers_from, observation, wanted, paths)

    async def close(self) -> None:  # noqa: B027
        """Nothing is kept warm."""

    def _nothing_to_check(self) -> str:
        return f"There are no {', '.join(self.suffixes)} files to check."

    @abstractmethod
    async def _describe(self, mirror: Mirror, sources: Sources) -> str: ...

    @abstractmethod
    async def _check(self, mirror: Mirror, sources: Sources, *, afresh: bool) -> Observation:
        """Raises `KnockonError` or `TimeoutError` if the result is unknown."""
