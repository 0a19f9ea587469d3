"""Keeps dmypy's checker in memory for quick guesses, and holds them to what plain mypy says."""

import asyncio
import contextlib
import json
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import structlog

from knockon.errors import KnockonError
from knockon.observers.identity import agree
from knockon.observers.mypy.run import Error, Job, is_whole
from knockon.processes.runner import MAX_OUTPUT_BYTES, Finished, MemoryLimit
from knockon.project.copy.copy import Launch, ProjectCopy
from knockon.project.project import Project
from knockon.schemas.observations import Observation
from knockon.threads import in_thread

_ANSWER_LIMIT_S = 20
_MAX_FAILURES = 3
_PAUSE_S = 3600

# dmypy's server without its socket: each line of standard input asks for what `dmypy run` does.
# The end of that input, which the system brings about however the daemon dies, ends it at once.
_ENTRY = """
def console_entry():
    import os, queue, threading
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    requests = queue.SimpleQueue()
    def listen():
        while byte := os.read(0, 1):
            requests.put(byte)
        os._exit(0)
    threading.Thread(target=listen, daemon=True).start()
    from mypy.dmypy_server import Server, process_start_options
    from mypy.fswatcher import FileData
    from mypy.version import __version__
    sys.setrecursionlimit(2**14)
    arguments, folder = sys.argv[1:], os.getcwd()
    server = Server(process_start_options(arguments, allow_sources=True), status_file="")
    while requests.get():
        is_first = not server.fine_grained_manager
        os.chdir(folder)
        server.flush_caches()
        answer = server.cmd_run(
            __version__, arguments, export_types=False, is_tty=False, terminal_width=80
        )
        if is_first and server.fine_grained_manager:
            # The files move on during this build, so a time may be noted for another content.
            for path, data in list(server.fswatcher.dump_file_data().items()):
                server.fswatcher.set_file_data(path, FileData(-1, *data[1:]))
        reply = [answer["status"], answer["out"], answer["err"]] if "status" in answer else None
        print(json.dumps(reply), file=replies, flush=True)
"""

logger = structlog.get_logger()

Report: TypeAlias = Callable[[Job, list[Error]], Awaitable[Observation]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """How many residents there may be, and when each starts and ends."""

    residents: int = 2
    start_delay_s: float = 1
    """The agent's answer and the affected tests go first."""
    idle_s: float = 900


@dataclass(frozen=True, slots=True, kw_only=True)
class StartConditions:
    """What a process was started with. It serves only for as long as all of this stays the same."""

    copy: ProjectCopy
    launch: Launch
    settings: object
    """Stands for the configuration and the installed packages."""


class Resident:
    """One scope's resident mypy: one process at most. Calls come one at a time."""

    def __init__(self, timeout_s: float, limit_mb: float, limits: Limits) -> None:
        self._limits = limits
        self._limit_mb = limit_mb
        self._timeout_s = timeout_s
        self._terms: StartConditions | None = None
        self._wanted = False
        self._failures = 0
        """Crashes and wrong answers since the last right one."""
        self._paused_until = 0.0
        self._task: asyncio.Task[None] | None = None
        self._ready: asyncio.subprocess.Process | None = None
        self._used = asyncio.Event()

    async def guess(self, terms: StartConditions) -> Finished | None:
        """What it makes of the files as they are. `None` if it is not ready, or cannot say."""
        if terms != self._terms:
            await self.close()
            self._terms = terms
            self._failures = 0
            self._paused_until = 0
        self._wanted = True
        if self._ready is None:
            return None
        self._used.set()
        try:
            done = await self._ask(self._ready, _ANSWER_LIMIT_S)
        except asyncio.CancelledError:  # Its reply would be taken for that to the next question.
            await self.close()
            raise
        if done is None:
            await self.distrust("it gave no answer")
        return done

    def warm_up(self) -> None:
        """Have it ready soon, if it has just been asked and is not paused after failures."""
        wanted, self._wanted = self._wanted, False
        is_stopped = not self._task or self._task.done()
        if self._terms and wanted and is_stopped and time.monotonic() >= self._paused_until:
            self._task = asyncio.create_task(self._run(self._terms), name="mypy:resident")

    def trust(self) -> None:
        self._failures = 0

    async def distrust(self, cause: str) -> None:
        self._note_failure(cause)
        await self.close()

    async def close(self) -> None:
        task, self._task = self._task, None
        self._ready = None
        if task:
            task.cancel()
            await asyncio.wait([task])

    async def _run(self, terms: StartConditions) -> None:
        await asyncio.sleep(self._limits.start_delay_s)
        pipe, null = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        options = {"stdin": pipe, "stdout": pipe, "stderr": null, "limit": MAX_OUTPUT_BYTES}
        with contextlib.suppress(OSError, KnockonError):
            async with (
                terms.copy.confine(terms.launch) as confined,
                confined.start(**options) as process,
            ):
                first = await self._ask(process, self._timeout_s)
                if first and first.code != 2:
                    await self._serve(process)
                    return
        self._note_failure("it did not start")

    def _note_failure(self, cause: str) -> None:
        self._failures += 1
        if self._paused_until == math.inf:
            cause = (
                f"it took over {self._limit_mb:g} MB. To allow that, raise resident_mb under "
                "[observers.mypy] in knockon.toml and restart Knockon"
            )
        elif self._failures >= _MAX_FAILURES:
            self._paused_until = time.monotonic() + _PAUSE_S
        logger.info("resident_mypy_dropped", cause=cause)

    async def _serve(self, process: asyncio.subprocess.Process) -> None:
        self._ready = process
        logger.info("resident_mypy_ready", pid=process.pid)
        try:
            with contextlib.suppress(TimeoutError):
                while True:
                    self._used.clear()
                    async with asyncio.timeout(self._limits.idle_s):
                        await self._used.wait()
        finally:
            self._ready = None

    async def _ask(self, process: asyncio.subprocess.Process, limit_s: float) -> Finished | None:
        assert process.stdin is not None
        assert process.stdout is not None
        memory = MemoryLimit(self._limit_mb)
        done = None
        with contextlib.suppress(OSError, ValueError, TypeError):
            async with asyncio.timeout(limit_s), memory.over(process.pid):
                process.stdin.write(b"\n")
                code, stdout, stderr = json.loads(await process.stdout.readline())
            # Most answers come before the limit's first look, and memory can creep up over them.
            await memory.look(process.pid)
            done = Finished(code=code, stdout=stdout, stderr=stderr)
        if memory.was_exceeded:
            self._paused_until = math.inf  # Another would grow as large.
            return None
        return done


class Guesses:
    """The residents of the scopes that were asked about last, and their unconfirmed answers."""

    def __init__(self, project: Project, report: Report, timeout_s: float, limits: Limits) -> None:
        self._limits = limits
        self._project = project
        self._report = report
        self._timeout_s = timeout_s
        self._residents: OrderedDict[Path, Resident] = OrderedDict()
        self._unjudged: dict[Path, tuple[object, Observation]] = {}
        """Each resident's last answer, with the key of its job."""

    async def guess(self, job: Job) -> Observation | None:
        key, guess = self._unjudged.get(job.folder, (None, None))
        if key == job.key:
            return guess
        # It only reads `Sources`, so a glance whose time is up need not wait for it.
        job = await asyncio.to_thread(job.planned)
        if job.targets and not job.targets.files:
            return None
        terms = StartConditions(
            copy=job.copy,
            launch=await job.launch(job.folder / "resident", _ENTRY),
            settings=(job.config, self._project.stamp(), job.copy.layout()),
        )
        resident = await self._resident(job.folder)
        done = await resident.guess(terms)
        if done is None or done.code == 2:
            return None
        errors = await in_thread(lambda: job.parse(done))
        if not is_whole(done.stdout, errors):
            return None
        guess = await self._report(job, errors)
        self._unjudged[job.folder] = (job.key, guess)
        return guess

    async def judge(self, job: Job, truth: Observation) -> None:
        """Replace a resident that got this job wrong, and start one that was missed."""
        if resident := self._residents.get(job.folder):
            key, guess = self._unjudged.get(job.folder, (None, None))
            if guess and key == job.key:
                del self._unjudged[job.folder]
                if agree(guess, truth):
                    resident.trust()
                else:
                    await resident.distrust("plain mypy disagreed")
            resident.warm_up()

    async def close(self) -> None:
        for resident in self._residents.values():
            await resident.close()

    async def _resident(self, folder: Path) -> Resident:
        if folder not in self._residents:
            if len(self._residents) == self._limits.residents:
                oldest, resident = self._residents.popitem(last=False)
                self._unjudged.pop(oldest, None)
                await resident.close()
            resident_mb = self._project.config.observers.mypy.resident_mb
            limit_mb = min(resident_mb, self._project.processes.max_memory_mb)
            self._residents[folder] = Resident(self._timeout_s, limit_mb, self._limits)
        self._residents.move_to_end(folder)
        return self._residents[folder]
