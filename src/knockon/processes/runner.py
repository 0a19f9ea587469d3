"""Runs children within limits of time and memory, and ends all that they started."""

import asyncio
import contextlib
import os
import signal
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

from knockon.processes import orphans
from knockon.threads import in_thread

MAX_OUTPUT_BYTES = 64 * 2**20

_FIRST_LOOK_S = 0.2
_GROWTH_BYTES_PER_S = 2 * 2**30
"""About the fastest that a process can take memory. It sets how soon to look again."""
_SHORTEST_S, _LONGEST_S = 0.05, 1.0
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True, slots=True, kw_only=True)
class Finished:
    """How a child ended, and what it printed."""

    code: int | None
    """`None` if the deadline passed."""
    stdout: str
    stderr: str
    withheld: str = ""
    """If it failed for want of something that confinement withheld: that, and the remedy."""

    def excerpt(self, lines: int = 3) -> str:
        """The end of what it printed, on one line, for an error message."""
        text = self.stderr.strip() or self.stdout.strip()
        return " ".join(line.strip() for line in text.splitlines()[-lines:])[-500:]


class Processes:
    """Starts each child in a process group of its own, and notes it in `folder` while it lives."""

    def __init__(self, folder: Path, max_memory_mb: float | None = None) -> None:
        self.max_memory_mb = max_memory_mb or _default_limit_mb()
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def end_orphans(self) -> None:
        """End the children that a killed daemon left running."""
        orphans.end_orphans(self._folder)

    def temporary(self, folder: Path) -> contextlib.AbstractContextManager[None]:
        """Have a child's folder removed if the daemon is killed during the block."""
        return orphans.noted_folder(self._folder, folder)

    @contextlib.asynccontextmanager
    async def start(
        self, argv: Sequence[str], *, limit: int = 2**16, **options: Any
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """Start a child; on leaving, end it and all that it started. Raises `OSError`.

        The arguments are those of `asyncio.create_subprocess_exec`, which hides the transport.
        """
        options = {"stdin": asyncio.subprocess.DEVNULL, "stdout": None, "stderr": None} | options
        env = os.environ if options.get("env") is None else options["env"]
        loop = asyncio.get_running_loop()
        protocol = asyncio.subprocess.SubprocessStreamProtocol(limit, loop)
        with orphans.new_mark(self._folder) as mark:
            options |= {"env": {**env, orphans.MARK: mark}, "start_new_session": True}
            spawn = loop.subprocess_exec(lambda: protocol, *argv, **options)
            starting = asyncio.create_task(spawn, name="start-child")
            try:
                transport, _ = await asyncio.shield(starting)
            except asyncio.CancelledError:
                # asyncio would kill only the child, and wait for pipes that its children hold.
                with contextlib.suppress(OSError):
                    transport, _ = await starting
                    await _end(asyncio.subprocess.Process(transport, protocol, loop), transport)
                raise
            process = asyncio.subprocess.Process(transport, protocol, loop)
            note = self._folder / str(process.pid)
            try:
                with contextlib.suppress(psutil.Error):
                    note.write_text(str(psutil.Process(process.pid).create_time()))
                yield process
            finally:
                try:
                    await _end(process, transport)
                finally:
                    note.unlink(missing_ok=True)

    async def run(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        timeout_s: float,
        stdin: bytes = b"",
        pass_fds: Sequence[int] = (),
    ) -> Finished:
        """Run a child to its end. One that cannot be started exits with 127, as in a shell."""
        # Files, not pipes: a grandchild that keeps a pipe open would hold up the read.
        with self.scratch_file() as source, self.scratch_file() as out, self.scratch_file() as err:
            source.write(stdin)
            source.seek(0)
            code: int | None = None
            memory = MemoryLimit(self.max_memory_mb)
            try:
                async with self.start(
                    argv, cwd=cwd, env=env, stdin=source, stdout=out, stderr=err, pass_fds=pass_fds
                ) as process:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(timeout_s), memory.over(process.pid):
                            code = await process.wait()
            except OSError as error:
                return Finished(code=127, stdout="", stderr=f"{argv[0]}: {error.strerror}")
            if memory.was_exceeded:
                said = f"It was stopped for {excess(memory.limit_mb)}"
                return Finished(code=-signal.SIGKILL, stdout="", stderr=said)
            return Finished(code=code, stdout=_text(out), stderr=_text(err))

    def scratch_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._folder)


async def _end(process: asyncio.subprocess.Process, transport: asyncio.SubprocessTransport) -> None:
    if process.returncode is None:
        _kill_tree(process.pid)
    else:
        _kill_group(process.pid)
    _close_pipes(transport)
    await process.wait()


def _kill_tree(pid: int) -> None:
    """End a child of ours that leads a process group, with descendants that left the group."""
    descendants: list[psutil.Process] = []
    with contextlib.suppress(psutil.Error):
        descendants = psutil.Process(pid).children(recursive=True)
    _kill_group(pid)
    for descendant in descendants:
        with contextlib.suppress(psutil.Error):
            descendant.kill()


def _close_pipes(transport: asyncio.SubprocessTransport) -> None:
    """`wait` also waits for the pipes, which unread output or a stray grandchild keeps open."""
    for descriptor in (0, 1, 2):
        if pipe := transport.get_pipe_transport(descriptor):
            pipe.close()


def _kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _text(file: IO[bytes]) -> str:
    """Not `as_text`: file names must survive byte for byte, and a NUL may only separate them."""
    file.seek(0)
    return file.read(MAX_OUTPUT_BYTES).decode("utf-8", "surrogateescape")


def _default_limit_mb() -> int:
    """Half of what the machine has, or the container."""
    total = psutil.virtual_memory().total
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int(Path(file).read_text()))
    return int(total) // 2 // 2**20


def excess(limit_mb: float) -> str:
    return (
        f"using more than {limit_mb:g} MB of memory. If it needs that much, raise "
        "max_memory_mb under [observers] in knockon.toml."
    )


class MemoryLimit:
    """A limit on the memory of a child and its descendants together, polled only during `over`.

    An rlimit would not do: it counts address space, of which Node and Go reserve gigabytes that
    they never use, and it holds for each process alone.
    """

    def __init__(self, limit_mb: float) -> None:
        self.limit_mb = limit_mb
        self.was_exceeded = False

    @contextlib.asynccontextmanager
    async def over(self, pid: int, stop: Callable[[], None] | None = None) -> AsyncIterator[None]:
        """Call `stop` whenever that child of ours is over the limit. By default, kill it."""
        stop = stop or (lambda: _kill_tree(pid))
        watch = asyncio.create_task(self._watch(pid, stop), name="memory-limit")
        try:
            yield
        finally:
            watch.cancel()

    async def look(self, pid: int) -> float:
        """How many more bytes they may take. Below zero, the limit has been exceeded."""
        limit = self.limit_mb * 2**20
        room = limit - await in_thread(lambda: _bytes_held(pid, limit))
        self.was_exceeded |= room < 0
        return room

    async def _watch(self, pid: int, stop: Callable[[], None]) -> None:
        await asyncio.sleep(_FIRST_LOOK_S)
        while True:
            room = await self.look(pid)
            if room < 0:
                stop()
            await asyncio.sleep(min(max(room / _GROWTH_BYTES_PER_S, _SHORTEST_S), _LONGEST_S))


def _bytes_held(pid: int, limit: float) -> int:
    """Forks share most of their pages. Counting those once is slow, so it is done last."""
    tree: list[psutil.Process] = []
    with contextlib.suppress(psutil.Error):
        top = psutil.Process(pid)
        tree = [top, *top.children(recursive=True)]
    resident = sum(_size(process, exact=False) for process in tree)
    return resident if resident <= limit else sum(_size(process, exact=True) for process in tree)


def _size(process: psutil.Process, *, exact: bool) -> int:
    with contextlib.suppress(psutil.Error):
        if exact and psutil.LINUX:
            with contextlib.suppress(psutil.AccessDenied):
                return int(process.memory_full_info().pss)
        return int(process.memory_info().rss)
    return 0
