"""Runs one of the operator's commands, in any language."""

from collections.abc import Sequence

from knockon.errors import KnockonError
from knockon.observers.commands.model import answer_tests
from knockon.observers.commands.observer_inputs import digest, watched_by
from knockon.observers.commands.results import judge
from knockon.observers.commands.running import Shell
from knockon.observers.identity import answers_from
from knockon.observers.protocol import Access
from knockon.observers.protocol_context import Context
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Answer, Layer, Observation, Sighting
from knockon.schemas.settings.observers_command_settings import CheckSettings, CommandSettings
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror


class CommandObserver:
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
        self._shell = Shell(context, default_timeout_s=self.default_timeout_s)
        self._watches = watched_by(self.name, settings)
        self._last: tuple[str, Observation] | None = None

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
        if (cwd := self._settings.cwd) and cwd not in mirror.tree:
            seen = Observation(status="skipped")
        elif self.access == "files" and self._last and self._last[0] == inputs:
            seen = self._last[1]
        else:
            seen = await self._run(mirror, inputs)
        if self._settings.format == "junit":
            return await in_thread(lambda: answer_tests(seen, wanted))
        return await in_thread(lambda: answers_from(seen, wanted, mirror.tree))

    async def close(self) -> None:
        """Nothing is kept warm."""

    async def _inputs(self, mirror: Mirror) -> str:
        return await in_thread(lambda: digest(mirror.tree, filter(self._watches, mirror.tree)))

    async def _run(self, mirror: Mirror, inputs: str) -> Observation:
        settings = self._settings
        if settings.paths and not inputs:
            return Observation(
                status="skipped", note=f"No file matches {' or '.join(settings.paths)}."
            )
        sources = Sources(mirror, self._codemap)
        try:
            async with self._shell.run(
                mirror, settings.run or "", cwd=settings.cwd, report=settings.report
            ) as output:
                return await in_thread(lambda: judge(output, self.name, settings, sources))
        except KnockonError as error:
            return Observation(status="unknown", note=sources.scrub(str(error)))
        finally:
            if self.access == "files":  # Even a checker may mend files, or leave some behind.
                await in_thread(lambda: mirror.refresh(verify=True))
