"""The daemon's end of the warm worker."""

import asyncio
import contextlib
import json
import os
import secrets
import signal
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from knockon.errors import KnockonError
from knockon.observers.memory_limit import MemoryLimit
from knockon.observers.project import Interpreter, Project
from knockon.observers.short_term.stand_in import INSIDE, StandIn
from knockon.schemas.config import PytestSettings
from knockon.schemas.sightings import fingerprint
from knockon.threads import in_thread
from knockon.workspace.mirror import Mirror, remove_tree

Event: TypeAlias = dict[str, Any]
_MAX_LINE_BYTES = 2**24
_CANCEL_GRACE_S = 3


class WorkerLostError(KnockonError):
    """The worker died, or would not start."""


class WarmWorker:
    """Starts `inside/worker.py` when it is first needed, and again when it is out of date."""

    def __init__(self, project: Project, settings: PytestSettings, label: str = "") -> None:
        """`label` tells it from the mirror's other workers."""
        self._label = label
        self._project = project
        self._settings = settings
        self._stack = contextlib.AsyncExitStack()
        self._running: tuple[asyncio.subprocess.Process, StandIn] | None = None
        self._stand_in: StandIn | None = None
        self._made_for: object = None

    async def run(
        self,
        interpreter: Interpreter,
        mirror: Mirror,
        roots: Sequence[str],
        request: Mapping[str, object],
        receive: Callable[[Event], None],
    ) -> Event:
        """Run pytest once, passing on each event as it happens, and return how the process ended.

        When cancelled, it ends the run and keeps the worker. Raises `WorkerLostError`.
        """
        process, stand_in = await self._ready(interpreter, mirror, roots)
        assert process.stdin is not None
        # Short, because tests put Unix sockets in their temporary folders.
        folder = Path(tempfile.gettempdir(), f"knockon-{secrets.token_hex(4)}").resolve()
        with self._project.processes.temporary(folder):
            process.stdin.write(json.dumps({**request, "folder": str(folder)}).encode() + b"\n")
            ending: Event | None = None
            try:
                memory = MemoryLimit(self._project.processes.max_memory_mb)
                async with memory.over(process.pid, lambda: _report_excess(process)):
                    ending = await _listen(process, stand_in, receive)
                ending["max_memory_mb"] = memory.limit_mb
            finally:
                if ending is None:
                    await self._interrupt(process, stand_in)
                # The worker clears it too, but gives up on folders that a test made read-only.
                if folder.exists():
                    await asyncio.to_thread(remove_tree, folder)
        return ending

    def take_leaks(self) -> list[str]:
        """The live files that runs have imported since the last call."""
        return self._stand_in.take_leaks() if self._stand_in else []

    async def close(self) -> None:
        self._running = None
        await self._stack.aclose()

    async def _interrupt(self, process: asyncio.subprocess.Process, stand_in: StandIn) -> None:
        assert process.stdin is not None
        stopped = False
        try:
            with contextlib.suppress(TimeoutError, WorkerLostError):
                async with asyncio.timeout(_CANCEL_GRACE_S):
                    process.stdin.write(b"\n")
                    await _listen(process, stand_in, lambda event: None)
                    stopped = True
        finally:
            if not stopped:
                await self.close()

    async def _ready(
        self, interpreter: Interpreter, mirror: Mirror, roots: Sequence[str]
    ) -> tuple[asyncio.subprocess.Process, StandIn]:
        project = self._project
        purpose = (project.stamp(), interpreter.executable, mirror.root, roots)
        if self._running and self._running[0].returncode is None and purpose == self._made_for:
            return self._running
        await self.close()
        name = f"pytest-{fingerprint(str(mirror.root) + self._label)[:8]}"
        stand_in = self._stand_in = StandIn(project.scratch.resolve() / name)
        env = self._environ(interpreter, mirror)
        bytecode = env["PYTHONPYCACHEPREFIX"]
        await in_thread(lambda: stand_in.build(interpreter, mirror, roots, bytecode))
        with (stand_in.folder / "errors").open("wb") as errors:
            process = await self._stack.enter_async_context(
                project.processes.start(
                    [str(stand_in.python), str(INSIDE / "worker.py"), str(mirror.root.resolve())],
                    cwd=mirror.root,
                    env=stand_in.activate(env),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=errors,
                    limit=_MAX_LINE_BYTES,
                )
            )
        self._running, self._made_for = (process, stand_in), purpose
        return self._running

    def _environ(self, interpreter: Interpreter, mirror: Mirror) -> dict[str, str]:
        env = self._project.environ(interpreter, mirror, self._settings)
        # Either could name a place in the live tree.
        for name in {"COVERAGE_FILE", "HYPOTHESIS_STORAGE_DIRECTORY"} - self._settings.env.keys():
            env.pop(name, None)
        env.setdefault("PYTHONHASHSEED", "0")
        env["GIT_CEILING_DIRECTORIES"] = os.path.dirname(mirror.root.resolve())
        return env


def _report_excess(worker: asyncio.subprocess.Process) -> None:
    """The worker ends the run, and so can say which line it had reached."""
    with contextlib.suppress(ProcessLookupError):
        worker.send_signal(signal.SIGUSR1)


async def _listen(
    process: asyncio.subprocess.Process, stand_in: StandIn, receive: Callable[[Event], None]
) -> Event:
    assert process.stdout is not None
    while line := await process.stdout.readline():
        # A `.pth` file or `sitecustomize` may print as the worker starts.
        start = line.find(b'{"event": ')
        if start >= 0 and line.endswith(b"\n"):
            event: Event = json.loads(line[start:])
            if event["event"] == "ended":
                return event
            receive(event)
    errors = (stand_in.folder / "errors").read_text(errors="replace").strip().rpartition("\n")[2]
    raise WorkerLostError(
        f"The process that runs pytest died{f': {errors[:300]}' if errors else ''}. Check that "
        "`python -m pytest` works in the project's environment."
    )
