"""The confinement of one process, from before its start until after its end."""

import asyncio
import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from knockon.confinement.forwarding import Forwarder
from knockon.confinement.landlock import taken_ports
from knockon.confinement.programs import child_program
from knockon.errors import KnockonError
from knockon.processes.runner import Processes
from knockon.threads import in_thread

_POLL_S = 0.002
_REFRESH_LIMIT_S = 10
_END_LIMIT_S = 5


class Enclosure:
    """One process's confinement. Start `[*prefix, *argv]` once, and pass on `descriptors`."""

    def __init__(self, processes: Processes, stack: contextlib.AsyncExitStack) -> None:
        self.stack = stack
        """Closing it ends the helpers that the process needed, and waits for the sandbox's end."""
        self.prefix: list[str] = []
        self.descriptors: list[int] = []
        self.layers: Sequence[Path] = ()
        """The folders that keep what the process writes outside its copy until it ends."""
        self._processes = processes
        self._status = stack.enter_context(processes.scratch_file())
        """Bubblewrap or `child/restrict.py` writes lines of JSON here."""
        self._reports_start = False
        self._overlays: Sequence[Path] = ()
        self._refresher: asyncio.subprocess.Process | None = None
        self._refused_ports: frozenset[int] | None = None
        self._fault = ""
        stack.push_async_callback(self._await_end)

    def use_bubblewrap(
        self, command: Sequence[str], overlays: Sequence[Path], emptied: Sequence[Path]
    ) -> None:
        self.prefix = [*command, "--json-status-fd", str(self._status.fileno()), "--"]
        self.descriptors.append(self._status.fileno())
        self._reports_start = True
        self._overlays = overlays
        self.layers = [*overlays[:1], *emptied]  # Overlays share one file system.

    async def _await_end(self) -> None:
        """Bubblewrap ends a moment before the processes in it, which can write until then."""
        if b"child-pid" not in self._report():
            return
        with contextlib.suppress(OSError):
            init = os.pidfd_open(await self._first_pid())
            ended, loop = asyncio.Event(), asyncio.get_running_loop()
            loop.add_reader(init, ended.set)
            try:
                await asyncio.wait_for(ended.wait(), _END_LIMIT_S)
            finally:
                loop.remove_reader(init)
                os.close(init)

    def use_restrictions(
        self, mark: int, rulesets: Sequence[int] = (), refused: frozenset[int] | None = None
    ) -> None:
        rules = ",".join(map(str, [mark, *rulesets]))
        self.prefix = child_program("restrict", self._status.fileno(), rules)
        self.descriptors += [self._status.fileno(), *rulesets]
        self._reports_start = True
        self._refused_ports = refused

    def use_seatbelt(self, command: Sequence[str]) -> None:
        self.prefix = list(command)

    def forward(self, forwarder: Forwarder) -> None:
        """Have bubblewrap hold the command back until the services can be reached."""
        held, release = os.pipe()
        self.prefix[-1:-1] = ["--block-fd", str(held)]
        self.descriptors.append(held)

        async def let_in() -> None:
            try:
                await forwarder.open(await self._first_pid())
            except KnockonError as error:
                self._fault = str(error)
            finally:
                os.write(release, b".")

        async def end() -> None:
            task.cancel()
            await asyncio.wait([task])
            await forwarder.close()
            os.close(held)
            os.close(release)

        task = asyncio.create_task(let_in(), name="forwarding")
        self.stack.push_async_callback(end)

    def require_start(self, code: int | None, said: str) -> None:
        """Raises `KnockonError` if a process that ended with `code` never ran as it should."""
        if self._fault:
            raise KnockonError(self._fault)
        if code == 1 and self._reports_start and b"exit-code" not in self._report():
            raise KnockonError(
                f"The check could not be started in its confinement: {said}. Restart Knockon, "
                "which tests afresh what this machine allows."
            )

    async def prepare_to_stay(self) -> None:
        """Once the process has started, this spares its first `refresh` a wait."""
        if self._overlays and self._refresher is None:
            argv = child_program("enter", await self._first_pid(), "refresh", *self._overlays)
            pipe, null = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
            self._refresher = await self.stack.enter_async_context(
                self._processes.start(argv, env={}, stdin=pipe, stdout=pipe, stderr=null)
            )

    async def refresh(self) -> bool:
        """Bring a process that stays up to date with the outside. False if only a new one would be.

        An overlay goes on showing a file that has been replaced under it, until it is remounted.
        """
        if self._fault:
            return False
        if self._refused_ports is not None:
            return await in_thread(taken_ports) <= self._refused_ports
        if not self._overlays:
            return True
        await self.prepare_to_stay()
        assert self._refresher is not None
        assert self._refresher.stdin is not None
        assert self._refresher.stdout is not None
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_REFRESH_LIMIT_S):
                self._refresher.stdin.write(b".")
                return await self._refresher.stdout.read(1) == b"."
        return False

    async def _first_pid(self) -> int:
        while b"\n" not in (report := self._report()):
            await asyncio.sleep(_POLL_S)
        return int(json.loads(report.partition(b"\n")[0])["child-pid"])

    def _report(self) -> bytes:
        return os.pread(self._status.fileno(), 4096, 0)
