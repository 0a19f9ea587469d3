"""Runs one observer's commands in its mirror, and keeps what they print on disk."""

import asyncio
import contextlib
import io
import json
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO

from knockon.confinement.permits import Mount
from knockon.confinement.programs import child_program
from knockon.errors import KnockonError
from knockon.observers.commands.streams import (
    CHUNK_BYTES,
    MAX_REPORT_BYTES,
    TooLargeError,
    UnreadableError,
    lines_of,
)
from knockon.observers.protocol import Context
from knockon.processes.runner import MemoryLimit, excess
from knockon.project.copy.copy import copies_for
from knockon.threads import in_thread
from knockon.workspace.mirror.mirror import Mirror

_POLL_S = 0.2
_FIRST_LINES = 5
_KILLED = range(129, 160)
_PROGRAM_FOLDER = re.compile(r"^/\S*/bin/")
"""It may be so long that it leaves no room for the message."""
_TAIL_BYTES = 2000
_LIMIT = f"{MAX_REPORT_BYTES >> 20} MB"
_NO_PROGRAM = re.compile(
    r"(?:\S*/)?(?:ba|da)?sh: .*: (?:command )?not found$|\S*python[\d.]*: No module named [^.]+$"
    r"|make(?:\[\d+\])?: \*\*\* .*Error 127$"
    r"|npm \S+ (?:could not determine executable|Missing script)"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Output:
    """A finished command's exit code and streams, and the folder that it ran in."""

    code: int
    stdout: IO[bytes]
    stderr: IO[bytes]
    folder: Path
    duration_s: float

    def reports(self, pattern: str) -> Iterator[IO[bytes]]:
        """The files that match, or else what was printed. Raises `UnreadableError`."""
        if not pattern:
            yield from (self.stdout, self.stderr)
            return
        files = _matching(self.folder, pattern)
        if not files:
            raise UnreadableError(f"was not written to {pattern}")
        if sum(file.stat().st_size for file in files) > MAX_REPORT_BYTES:
            raise TooLargeError(f"is over {_LIMIT}")
        for file in files:
            with file.open("rb") as opened:
                yield opened

    def first_lines(self, report: str = "") -> str:
        """For an error message, on one line."""
        lines = []
        for path in _matching(self.folder, report)[:1]:
            with path.open("rb") as file:
                lines = _head(file)
        lines += [*_head(self.stdout), *_head(self.stderr)]
        shown = (_PROGRAM_FOLDER.sub("", line).strip()[:160] for line in lines)
        return " | ".join(shown)[:900] or "(no output)"

    def last_lines(self) -> str:
        """Not through `as_text`, which would guess the encoding from bytes in mid-stream."""
        tails = []
        for file in (self.stdout, self.stderr):
            file.seek(max(0, _size(file) - _TAIL_BYTES // 2))
            tails.append(file.read(_TAIL_BYTES).decode("utf-8", "replace").strip())
        return "\n".join(filter(None, tails))

    def lines(self) -> Iterator[str]:
        """All that it printed."""
        yield from lines_of(self.stdout)
        yield from lines_of(self.stderr)

    @property
    def was_killed(self) -> bool:
        return self.code < 0 or self.code in _KILLED

    def lacks_program(self) -> bool:
        """A pipeline or a launcher hides the shell's own exit code, but not its words."""
        return self.code in (126, 127) or any(map(_NO_PROGRAM.match, _head(self.stderr)))


class CommandRunner:
    """Runs one observer's commands in its `ProjectCopy`. `scratch` is a folder for their caches."""

    def __init__(self, context: Context, *, default_timeout_s: float) -> None:
        self._processes = context.project.processes
        self.scratch = context.project.scratch.resolve() / "commands" / context.name
        self._copy_for = copies_for(context.project, context.settings)
        self._may_write = bool(context.project.config.allowances(context.settings).writable)
        self._timeout_s = context.settings.timeout_s or default_timeout_s

    @contextlib.asynccontextmanager
    async def run(
        self,
        mirror: Mirror,
        command: str,
        *,
        cwd: str = "",
        report: str = "",
        env: Mapping[str, str] | None = None,
    ) -> AsyncIterator[Output]:
        """An earlier `report` is deleted first. Raises `KnockonError` if there is no result."""
        folder = mirror.root / cwd
        if not (folder.is_dir() and folder.resolve().is_relative_to(mirror.root.resolve())):
            raise KnockonError(
                f"There is no folder {cwd} to run in. Bring it back, or correct cwd."
            )
        copy = self._copy_for(mirror)
        await copy.require_confinement()
        await copy.provide_repository()
        launch, stand_in = await copy.shell(command, cwd=cwd)
        self.scratch.mkdir(parents=True, exist_ok=True)
        mounts = [*launch.mounts, Mount("write", self.scratch)]
        launch = replace(launch, env={**launch.env, **(env or {})}, mounts=mounts)
        for stale in await in_thread(lambda: _matching(folder, report)):
            stale.unlink()
        memory = MemoryLimit(self._processes.max_memory_mb)
        with contextlib.ExitStack() as stack:
            stdout = stack.enter_context(self._processes.scratch_file())
            stderr = stack.enter_context(self._processes.scratch_file())
            if "/" in report and mirror.shared:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.scratch)))
                collect = child_program("collect", report, folder, self._private(mirror))
                launch = replace(launch, argv=[*collect, *launch.argv])
            async with copy.confine(launch) as confined:
                began = time.monotonic()
                async with confined.start(stdout=stdout, stderr=stderr) as process:
                    async with memory.over(process.pid):
                        code = await self._wait(process, stdout, stderr)
                    duration_s = time.monotonic() - began
                confined.enclosure.require_start(code, " ".join(_head(stderr)))
            if memory.was_exceeded:
                raise KnockonError(f"The command was stopped for {excess(memory.limit_mb)}")
            stand_in.require_no_leaks()
            yield Output(
                code=code, stdout=stdout, stderr=stderr, folder=folder, duration_s=duration_s
            )

    def _private(self, mirror: Mirror) -> str:
        """The folders in which nothing that a command sees is the user's own file, as JSON."""
        folders = [mirror.own_folder]
        if mirror.mounted and not self._may_write:
            folders.append(mirror.view)
        return json.dumps([str(folder.resolve()) for folder in folders])

    async def _wait(self, process: asyncio.subprocess.Process, *files: IO[bytes]) -> int:
        deadline = time.monotonic() + self._timeout_s
        while (left_s := deadline - time.monotonic()) > 0:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(left_s, _POLL_S)):
                    await process.wait()
            if sum(map(_size, files)) > MAX_REPORT_BYTES:
                raise KnockonError(f"The command printed over {_LIMIT}. Make it print less.")
            if process.returncode is not None:
                return process.returncode
        raise KnockonError(
            f"The command did not finish in {self._timeout_s:g} s. If it is only slow, raise its "
            "timeout_s in knockon.toml and restart Knockon."
        )


def _matching(folder: Path, pattern: str) -> list[Path]:
    """The files that match, but never through a link, which may lead to the workspace's own."""
    if not pattern:
        return []
    real = folder.resolve()
    return sorted(f for f in real.glob(pattern) if f.is_file() and f.resolve() == f)


def _head(file: IO[bytes]) -> list[str]:
    file.seek(0)
    lines = lines_of(io.BytesIO(file.read(CHUNK_BYTES)))
    return list(islice(filter(str.strip, lines), _FIRST_LINES))


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size
