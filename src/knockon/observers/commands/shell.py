"""Runs one observer's commands in its mirror, and keeps what they print on disk."""

import asyncio
import contextlib
import io
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

from knockon.errors import KnockonError
from knockon.observers.commands.streams import (
    CHUNK_BYTES,
    MAX_REPORT_BYTES,
    TooLargeError,
    UnreadableError,
    lines_of,
)
from knockon.observers.context import Context
from knockon.observers.memory_limit import MemoryLimit, excess
from knockon.observers.processes import kill_tree
from knockon.observers.roots import owner
from knockon.observers.short_term.stand_in import StandIn
from knockon.threads import in_thread
from knockon.workspace.mirror import Mirror

_POLL_S = 0.2
_FIRST_LINES = 5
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
        if not (files := _matching(self.folder, pattern)):
            raise UnreadableError(f"was not written to {pattern}")
        if sum(file.stat().st_size for file in files) > MAX_REPORT_BYTES:
            raise TooLargeError(f"is over {_LIMIT}")
        for file in files:
            with file.open("rb") as opened:
                yield opened

    def first_lines(self, report: str = "") -> str:
        """For an error message, on one line."""
        with contextlib.ExitStack() as stack:
            written = _matching(self.folder, report)[:1] if report else ()
            files = [
                *(stack.enter_context(f.open("rb")) for f in written),
                self.stdout,
                self.stderr,
            ]
            lines = (_PROGRAM_FOLDER.sub("", line) for file in files for line in _head(file))
            shown = [line.strip()[:160] for line in lines]
        return " | ".join(shown)[:900] or "(no output)"

    def last_lines(self) -> str:
        tails = []
        for file in (self.stdout, self.stderr):
            file.seek(max(0, _size(file) - _TAIL_BYTES // 2))
            tails.append(file.read(_TAIL_BYTES).decode("utf-8", "replace").strip())
        return "\n".join(filter(None, tails))

    def lacks_program(self) -> bool:
        """A pipeline or a launcher hides the shell's own exit code, but not its words."""
        return self.code in (126, 127) or any(map(_NO_PROGRAM.match, _head(self.stderr)))


class Shell:
    """Python imports the mirror there, and not the live tree."""

    def __init__(self, context: Context, *, default_timeout_s: float) -> None:
        self._project = context.project
        self._settings = context.settings
        self.scratch = context.project.scratch.resolve() / "commands" / context.name
        self._stand_in = StandIn(self.scratch / "python")
        self._made_for: object = None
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
        environ = await self._environ(mirror, cwd) | dict(env or {})
        for stale in await in_thread(lambda: _matching(folder, report)) if report else ():
            stale.unlink()
        # The workspace's own path would lead the command out of the copy.
        way_up = os.path.relpath(mirror.root, folder)
        argv = ["sh", "-c", command.replace(f"{mirror.workspace}/", f"{way_up}/")]
        self._stand_in.take_leaks()
        with self._file() as stdout, self._file() as stderr:
            began = time.monotonic()
            async with self._project.processes.start(
                argv, cwd=folder, env=environ, stdout=stdout, stderr=stderr
            ) as process:
                memory = MemoryLimit(self._project.processes.max_memory_mb)
                async with memory.over(process.pid, lambda: kill_tree(process.pid)):
                    code = await self._wait(process, stdout, stderr)
                duration_s = time.monotonic() - began
            if memory.was_exceeded:
                raise KnockonError(f"The command was stopped for {excess(memory.limit_mb)}")
            if leaks := self._stand_in.take_leaks():
                raise KnockonError(
                    f"The command imported {leaks[0]} from the workspace itself instead of from "
                    "the copy under test. Remove the absolute path that leads there."
                )
            yield Output(
                code=code, stdout=stdout, stderr=stderr, folder=folder, duration_s=duration_s
            )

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

    async def _environ(self, mirror: Mirror, cwd: str) -> dict[str, str]:
        """With the Python of the root that `cwd` lies in."""
        every = await in_thread(lambda: self._project.roots(mirror))
        root, folder = owner(every, cwd), mirror.root / cwd
        project = self._project.at(root)
        interpreter = await project.interpreter()
        env = project.environ(interpreter, mirror, self._settings)
        roots = project.import_roots_for(interpreter, mirror.tree, root, every)[:-1]
        if (purpose := (project.stamp(), interpreter.executable, roots)) != self._made_for:
            self._made_for = None
            bytecode = env["PYTHONPYCACHEPREFIX"]
            await in_thread(lambda: self._stand_in.build(interpreter, mirror, roots, bytecode))
            self._made_for = purpose
        above = (each for each in (folder, *folder.parents) if each.is_relative_to(mirror.root))
        tools = (str(each / "node_modules" / ".bin") for each in above)
        env["PATH"] = os.pathsep.join([*tools, env["PATH"]])
        env["PWD"] = str(folder)
        env["GIT_CEILING_DIRECTORIES"] = os.path.dirname(mirror.root.resolve())
        return self._stand_in.activate(env)

    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self.scratch)


def _matching(folder: Path, pattern: str) -> list[Path]:
    """Never through a link, which may lead to the workspace's own files."""
    real = folder.resolve()
    return sorted(f for f in real.glob(pattern) if f.is_file() and f.resolve() == f)


def _head(file: IO[bytes]) -> list[str]:
    file.seek(0)
    lines = lines_of(io.BytesIO(file.read(CHUNK_BYTES)))
    return list(islice(filter(str.strip, lines), _FIRST_LINES))


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size
