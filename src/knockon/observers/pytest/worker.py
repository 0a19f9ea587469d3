"""The daemon's end of the warm worker."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

from knockon.confinement.permits import Mount
from knockon.errors import KnockonError
from knockon.processes.runner import MemoryLimit
from knockon.project.copy.copy import Confined, Launch, ProjectCopy
from knockon.project.copy.environment import StandIn
from knockon.project.project import Interpreter, Project
from knockon.text import as_text
from knockon.threads import in_thread

Event: TypeAlias = dict[str, Any]
_PROGRAM = Path(__file__).with_name("child") / "worker.py"
_MAX_LINE_BYTES = 2**24
_CANCEL_GRACE_S = 3


class WorkerLostError(KnockonError):
    """The worker died, or would not start."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Running:
    """A started worker. It is replaced when what it was `made_for` changes."""

    process: asyncio.subprocess.Process
    launch: Launch
    confined: Confined
    errors: IO[bytes]
    made_for: object

    def send(self, data: bytes) -> None:
        assert self.process.stdin is not None
        self.process.stdin.write(data)


class WarmWorker:
    """Starts `child/worker.py` when it is first needed, and again when it is out of date.

    Each run finds the world as a fresh process would. So a worker is replaced once a run has
    written to its throwaway layers.
    """

    def __init__(self, project: Project, env: Mapping[str, str], mounts: Sequence[Mount]) -> None:
        """`env` is what the settings add to the environment."""
        self._project = project
        self._env = env
        self._mounts = mounts
        self._stack = contextlib.AsyncExitStack()
        self._running: _Running | None = None
        self._stand_in: StandIn | None = None

    async def run(
        self,
        interpreter: Interpreter,
        copy: ProjectCopy,
        roots: Sequence[str],
        request: Mapping[str, object],
        receive: Callable[[Event], None],
    ) -> Event:
        """Run pytest once, passing on each event as it happens, and return how the process ended.

        When cancelled, it ends the run and keeps the worker. Raises `WorkerLostError`.
        """
        running = await self._ready(interpreter, copy, roots)
        folders = {
            "folder": str(running.confined.temporary / "r"),
            "layers": list(map(str, running.confined.enclosure.layers)),
        }
        running.send(json.dumps({**request, **folders}).encode() + b"\n")
        ending: Event | None = None
        try:
            limit = MemoryLimit(self._project.processes.max_memory_mb)
            # The worker ends the run, and so can say which line it had reached.
            async with limit.over(running.process.pid, lambda: running.send(b"!")):
                ending = await _listen(running, receive)
            return ending | {"max_memory_mb": limit.limit_mb}
        finally:
            is_fit = False
            try:
                ending = ending or await _interrupt(running)
                is_fit = ending is not None and not (ending["wrote_to_layers"] or copy.is_set_up)
            finally:
                if is_fit:
                    await running.confined.enclosure.prepare_to_stay()
                else:
                    await self.close()

    def take_leaks(self) -> list[str]:
        """The live files that runs have imported since the last call."""
        return self._stand_in.take_leaks() if self._stand_in else []

    async def close(self) -> None:
        self._running = None
        await self._stack.aclose()

    async def _ready(
        self, interpreter: Interpreter, copy: ProjectCopy, roots: Sequence[str]
    ) -> _Running:
        purpose = (self._project.stamp(), interpreter.executable, copy, roots, copy.layout())
        running = self._running
        if running and running.process.returncode is None and purpose == running.made_for:
            self._running = None  # A refresh that is cancelled would leave its answer unread.
            if await running.confined.enclosure.refresh():
                self._running = running
                await in_thread(lambda: copy.tidy(running.launch, running.confined))
                return running
        await self.close()
        stand_in = self._stand_in = await copy.python(interpreter, roots)
        launch = Launch(
            argv=[str(stand_in.python), str(_PROGRAM), str(copy.mirror.view)],
            env=stand_in.activate(await self._environ(interpreter, copy)),
            mounts=[*stand_in.mounts(), *self._mounts],
            mentions=interpreter.locations(),
        )
        errors = self._stack.enter_context(self._project.processes.scratch_file())
        confined = await self._stack.enter_async_context(copy.confine(launch))
        process = await self._stack.enter_async_context(
            confined.start(
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
                limit=_MAX_LINE_BYTES,
            )
        )
        self._running = _Running(
            process=process, launch=launch, confined=confined, errors=errors, made_for=purpose
        )
        return self._running

    async def _environ(self, interpreter: Interpreter, copy: ProjectCopy) -> dict[str, str]:
        env = await copy.environ(interpreter)
        # Either could name a path in the live tree.
        for name in ("COVERAGE_FILE", "HYPOTHESIS_STORAGE_DIRECTORY"):
            env.pop(name, None)
        env.setdefault("PYTHONHASHSEED", "0")
        return env | dict(self._env)


async def _interrupt(running: _Running) -> Event | None:
    """How the run ended, if the worker is still there to say."""
    with contextlib.suppress(TimeoutError, KnockonError):
        async with asyncio.timeout(_CANCEL_GRACE_S):
            running.send(b"\n")
            return await _listen(running, lambda event: None)
    return None


async def _listen(running: _Running, receive: Callable[[Event], None]) -> Event:
    stdout = running.process.stdout
    assert stdout is not None
    while line := await stdout.readline():
        # A `.pth` file or `sitecustomize` may print as the worker starts.
        start = line.find(b'{"event": ')
        if start >= 0 and line.endswith(b"\n"):
            event: Event = json.loads(line[start:])
            if event["event"] == "ended":
                running.confined.enclosure.require_start(None, "")
                return event
            receive(event)
    running.errors.seek(0)
    errors = as_text(running.errors.read()).strip().rpartition("\n")[2][:300]
    cause = f": {errors}" if errors else ""
    raise WorkerLostError(
        f"The process that runs pytest died{cause}. Check that "
        "`python -m pytest` works in the project's environment."
    )
