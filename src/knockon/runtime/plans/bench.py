"""Copies of the workspace in which a plan's commands run."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from functools import partial

from knockon.client.places import credentials_in
from knockon.observers.processes import Finished
from knockon.observers.project import Project
from knockon.observers.short_term.command import IsolatedShell
from knockon.observers.short_term.repository import PrivateRepository
from knockon.runtime.actions import runs_tests
from knockon.runtime.plans.book import Book
from knockon.runtime.recorder import Recorder
from knockon.runtime.scheduler import Scheduler
from knockon.runtime.state import State
from knockon.schemas.tree import Change
from knockon.threads import in_thread
from knockon.workspace.harvest import Harvest, harvest
from knockon.workspace.mirror import Mirror, remove_tree
from knockon.workspace.policy import is_input

# File times move in ticks of a few milliseconds, and a write within the same one would not show.
_TICK_S = 0.02


def verdict(done: Finished) -> str:
    """How a command failed, to follow its name in a sentence."""
    how = "did not finish in time" if done.code is None else f"exited with {done.code}"
    return f"{how}: {done.excerpt(2)[-300:]}" if done.excerpt() else how


class Benches:
    """Lends out copies, which are kept between uses so that each costs only what has changed."""

    def __init__(
        self, state: State, recorder: Recorder, project: Project, scheduler: Scheduler, book: Book
    ) -> None:
        self.state = state
        self.recorder = recorder
        self.project = project
        self.book = book
        self._scheduler = scheduler
        self._free: list[Bench] = []
        self._made = 0

    @contextlib.asynccontextmanager
    async def borrow(self) -> AsyncIterator["Bench"]:
        if not self._free:
            self._made += 1
            self._free.append(Bench(self, f"track.{self._made}"))
        bench = self._free.pop()
        try:
            yield bench
        finally:
            self._free.append(bench)

    async def check(
        self,
        command: str,
        snapshot: int,
        overlay: Sequence[Change] = (),
        *,
        timeout_s: float | None = None,
    ) -> Finished:
        async with self.borrow() as bench:
            await bench.show(snapshot, overlay)
            return await bench.run(command, timeout_s=timeout_s)

    async def in_place(self, command: str) -> Finished:
        """Run it in the workspace itself, with the same Python as in a copy."""
        tools = os.path.dirname((await self.project.interpreter()).executable)
        env = dict(self.book.environ) | {"PWD": str(self.state.workspace)}
        for name in credentials_in(env):
            del env[name]
        env["PATH"] = os.pathsep.join([tools, env.get("PATH", os.defpath)])
        async with self.turn(command):
            return await self.project.processes.run(
                ["sh", "-c", command],
                cwd=self.state.workspace,
                env=env,
                timeout_s=self.state.config.adaptation.timeout_s,
            )

    def turn(self, command: str) -> contextlib.AbstractAsyncContextManager[None]:
        return self._scheduler.turn() if runs_tests(command) else contextlib.nullcontext()

    async def clear(self) -> None:
        """Call it only while none is borrowed."""
        roots = [bench.mirror.root.parent for bench in self._free]
        self._free, self._made = [], 0
        for root in roots:
            await in_thread(partial(remove_tree, root))


class Bench:
    """Unlike an observer's mirror it has the secret files: the commands are the operator's."""

    def __init__(self, benches: Benches, name: str) -> None:
        self._benches = benches
        self._state = state = benches.state
        self.mirror = Mirror(
            state.folder / "mirrors" / name / state.workspace.name,
            workspace=state.workspace,
            blobs=state.blobs,
        )
        self.mirror.begin_at(benches.recorder.head, benches.recorder.tracker.tree)
        self._shell = IsolatedShell(benches.project, name)
        self._repository = PrivateRepository(benches.project.processes)
        self._git: object = None

    async def show(self, snapshot: int, overlay: Sequence[Change] = ()) -> None:
        """Set the tree. The folder follows before each command."""
        await in_thread(lambda: self.mirror.move(self._state.history, snapshot, overlay))

    async def run(
        self, command: str, *, timeout_s: float | None = None, is_step: bool = False
    ) -> Finished:
        benches, recorder = self._benches, self._benches.recorder
        shared = [each.path for each in recorder.tracker.unprotected() if is_input(each.reason)]
        await in_thread(lambda: self.mirror.materialise(shared, verify=True))
        await self._repository.provide(self.mirror, os.environ, refresh=self._git != recorder.git)
        self._git = recorder.git
        await asyncio.sleep(_TICK_S * is_step)
        async with benches.turn(command):
            done = await self._shell.run(
                self.mirror,
                command,
                timeout_s=timeout_s or self._state.config.adaptation.timeout_s,
                base=benches.book.environ,
                as_test=not is_step,
            )
        root = f"{self.mirror.root}/"
        return replace(
            done, stdout=done.stdout.replace(root, ""), stderr=done.stderr.replace(root, "")
        )

    async def harvest(self) -> Harvest:
        state = self._state
        return await in_thread(lambda: harvest(self.mirror, state.blobs, state.config.snapshots))
