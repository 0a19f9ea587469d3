"""Copies of the workspace in which a plan's commands run."""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from knockon.adaptation.plans.run.current import CurrentPlan
from knockon.client.state_folder import credentials_in
from knockon.files import remove_tree
from knockon.processes.runner import Finished
from knockon.project.copy.copy import ProjectCopy, mirror_for_checks
from knockon.project.copy.side_effects import Rehearsal, rehearse
from knockon.runtime.recording.actions import runs_tests
from knockon.runtime.runtime import Runtime
from knockon.schemas.settings.confinement import Allowances
from knockon.schemas.settings.observers import ObserverSettings
from knockon.schemas.tree import Change
from knockon.threads import in_thread
from knockon.workspace.exclusions import Role, inputs
from knockon.workspace.mirror.mirror import Mirror
from knockon.workspace.undo.plan import plan_without


def how_it_failed(done: Finished) -> str:
    """The words that follow a command's name in a sentence."""
    if done.withheld:
        return f"exited with {done.code}. {done.withheld}"
    how = "did not finish in time" if done.code is None else f"exited with {done.code}"
    return f"{how}: {done.excerpt(2)[-300:]}" if done.excerpt() else how


class StepCopies:
    """The pool of copies, which are kept between uses so that each costs only what has changed."""

    def __init__(self, runtime: Runtime, current: CurrentPlan) -> None:
        self.runtime = runtime
        self.current = current
        self._free: list[StepCopy] = []
        self._made = 0

    @contextlib.asynccontextmanager
    async def borrow(self) -> AsyncIterator["StepCopy"]:
        if not self._free:
            self._made += 1
            self._free.append(StepCopy(self, f"track.{self._made}"))
        copy = self._free.pop()
        try:
            yield copy
        finally:
            self._free.append(copy)

    async def check(self, command: str, snapshot: int, timeout_s: float | None = None) -> Finished:
        async with self.borrow() as copy:
            await copy.show(snapshot)
            return await copy.check(command, timeout_s=timeout_s)

    async def in_place(self, command: str) -> Finished:
        """Run a step in the workspace itself, with the same Python as in a copy."""
        tools = os.path.dirname((await self.runtime.project.interpreter()).executable)
        env = dict(self.current.environ) | {"PWD": str(self.runtime.state.workspace)}
        for name in credentials_in(env):
            del env[name]
        env["PATH"] = os.pathsep.join([tools, env.get("PATH", os.defpath)])
        async with self.turn(command):
            return await self.runtime.project.processes.run(
                ["sh", "-c", command],
                cwd=self.runtime.state.workspace,
                env=env,
                timeout_s=self.runtime.state.config.adaptation.timeout_s,
            )

    def turn(self, command: str) -> contextlib.AbstractAsyncContextManager[None]:
        return self.runtime.scheduler.turn() if runs_tests(command) else contextlib.nullcontext()

    async def clear(self) -> None:
        """Call it only while none is borrowed."""
        roots = [copy.folder for copy in self._free]
        self._free, self._made = [], 0
        for root in roots:
            await in_thread(partial(remove_tree, root))


class StepCopy:
    """One tree at a time, in up to three copies, each made when it is first used.

    A step is the operator's command, and runs unconfined, with the secret files. Checks run
    confined, like the tests. A rehearsal may reach nothing at all.
    """

    def __init__(self, copies: StepCopies, name: str) -> None:
        self._copies = copies
        self._state = state = copies.runtime.state
        self._recorder = copies.runtime.recorder
        self.folder = folder = state.folder / "mirrors" / name
        project, tests = copies.runtime.project, state.config.observers.like_tests()
        plain = ObserverSettings()
        self.mirror = Mirror(folder / "step", workspace=state.workspace, blobs=state.blobs)
        self.mirror.begin_at(self._recorder.head, self._recorder.tracker.tree)
        self.for_steps = ProjectCopy(project, self.mirror, plain, is_confined=False)
        checked = mirror_for_checks(
            project, folder / "check", state.blobs, state.config.allowances(tests)
        )
        self._for_checks = ProjectCopy(project, checked, tests)
        rehearsed = mirror_for_checks(project, folder / "rehearsal", state.blobs, Allowances())
        # Without its credentials a step might stop short of what it did.
        as_step = Allowances(variables=tuple(copies.current.environ))
        self._for_rehearsals = ProjectCopy(project, rehearsed, plain, allowances=as_step)
        self._git: dict[ProjectCopy, object] = {}

    async def show(self, snapshot: int, overlay: Sequence[Change] = ()) -> None:
        """Set the tree. A folder follows before each command."""
        await in_thread(lambda: self.mirror.move(self._state.snapshots, snapshot, overlay))

    async def changes_without(self, snapshots: Sequence[int], head: int) -> Sequence[Change]:
        """The overlay that takes these snapshots out of `head`."""
        await self.show(head)
        undo = partial(plan_without, self._state.snapshots, self._state.blobs, snapshots, head)
        return (await in_thread(lambda: undo(self.mirror.tree))).changes

    async def run_step(self, command: str) -> Finished:
        await self._prepare(self.for_steps, inputs(self._recorder.left_out()))
        await self.for_steps.await_tick()
        return await self._run(self.for_steps, command, None)

    async def check(self, command: str, *, timeout_s: float | None = None) -> Finished:
        await self._prepare(self._for_checks, self._recorder.left_out())
        return await self._run(self._for_checks, command, timeout_s)

    async def rehearse(self, command: str) -> Rehearsal:
        """Raises `KnockonError` where nothing can confine it."""
        copy = self._for_rehearsals
        await self._prepare(copy, self._recorder.left_out())
        timeout_s = self._state.config.adaptation.timeout_s
        return await rehearse(copy, command, self._copies.current.environ, timeout_s)

    async def _prepare(self, copy: ProjectCopy, shared: Mapping[str, Role]) -> None:
        mirror, shown, git = copy.mirror, self.mirror, self._recorder.git

        def lay_out() -> None:
            if mirror is not shown:
                mirror.follow(shown)
            mirror.materialise(shared, verify=True)

        await in_thread(lay_out)
        await copy.provide_repository(refresh=self._git.get(copy) != git)
        self._git[copy] = git

    async def _run(self, copy: ProjectCopy, command: str, timeout_s: float | None) -> Finished:
        async with self._copies.turn(command):
            done = await copy.run(
                command,
                timeout_s=timeout_s or self._state.config.adaptation.timeout_s,
                base=self._copies.current.environ,
            )
        root = f"{copy.mirror.view}/"
        return replace(
            done, stdout=done.stdout.replace(root, ""), stderr=done.stderr.replace(root, "")
        )
