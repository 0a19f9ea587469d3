"""The worktrees that a daemon watches besides its own workspace, each with all of its own parts."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import structlog

from knockon.adaptation.plans.run.current import CurrentPlan
from knockon.adaptation.plans.run.policy import PlanPolicy
from knockon.adaptation.sessions.policy import SessionPolicy
from knockon.errors import KnockonError
from knockon.processes.lifetime import Lifetime
from knockon.runtime.calls.calls import Calls
from knockon.runtime.runtime import Runtime
from knockon.runtime.state import State
from knockon.workspace.git.worktrees import identity_of, other_worktrees

IDLE_S = 900
"""A watch that nothing has used for this long ends. The next call there begins it again."""
_POLL_S = 0.5

T = TypeVar("T")

logger = structlog.get_logger()


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class WorkingTree:
    """One working tree's parts, as the other trees use them."""

    runtime: Runtime
    calls: Calls
    """It records in this tree, and in no other."""
    plan: CurrentPlan
    plan_policy: PlanPolicy
    session_policy: SessionPolicy

    @property
    def path(self) -> Path:
        return self.runtime.state.workspace


class Serve(Protocol):
    """Watches one worktree until its `lifetime` is over. Raises `KnockonError` if it cannot."""

    def __call__(
        self,
        path: Path,
        lifetime: Lifetime,
        on_ready: Callable[[WorkingTree], None],
        *,
        new_baseline: bool,
    ) -> Awaitable[None]: ...


@dataclass(slots=True)
class _Watch:
    """One worktree's watch, from its start to its end."""

    path: Path
    identity: object
    lifetime: Lifetime = field(default_factory=lambda: Lifetime(os.getpid(), lambda: None))
    tree: WorkingTree | None = None
    fault: str = "its watch has just ended"
    started: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    used: float = field(default_factory=time.monotonic)

    def use(self) -> WorkingTree | None:
        """Its tree, unless that is not ready, is being closed, or has been removed."""
        self.used = time.monotonic()
        return self.tree if self.is_current else None

    @property
    def is_current(self) -> bool:
        return not self.lifetime.is_ending and identity_of(self.path) == self.identity

    def begin(self, tree: WorkingTree) -> None:
        self.tree = tree
        self.started.set()

    def fail(self, fault: str) -> None:
        self.fault = fault

    def end(self) -> None:
        self.tree = None
        self.started.set()
        self.ended.set()


class Worktrees:
    """Begins a worktree's watch when it is needed, and ends it when the worktree goes or idles."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._watches: dict[Path, _Watch] = {}
        self._listeners: list[Callable[[WorkingTree], None]] = []
        self._serving: tuple[asyncio.TaskGroup, Serve] | None = None

    def subscribe(self, listener: Callable[[WorkingTree], None]) -> None:
        """Hear of each tree as its watch begins."""
        self._listeners.append(listener)

    @contextlib.asynccontextmanager
    async def serving(self, serve: Serve) -> AsyncIterator[None]:
        """Outside this block there are no worktrees. Leaving it ends every watch."""
        async with asyncio.TaskGroup() as tasks:
            self._serving = (tasks, serve)
            yield
            self._serving = None
            for watch in list(self._watches.values()):
                if watch.tree and watch.is_current:
                    await self._end_guests(watch.tree.runtime)
                watch.lifetime.stop()

    def existing(self) -> dict[str, Path]:
        """By its top folder, the workspace that each worktree has, watched or not."""
        return other_worktrees(self._state.workspace) if self._serving else {}

    def watched(self) -> list[Path]:
        return [tree.path for tree in self.trees()]

    def trees(self) -> list[WorkingTree]:
        return [watch.tree for watch in self._watches.values() if watch.tree]

    def get(self, path: Path) -> WorkingTree | None:
        watch = self._watches.get(path)
        return watch.use() if watch else None

    async def open(self, path: Path, *, new_baseline: bool) -> WorkingTree:
        """Its tree, once the first snapshot is stored. Raises `KnockonError` if that fails."""
        while (watch := self._watches.get(path)) and not watch.is_current:
            watch.lifetime.stop()
            await watch.ended.wait()
        if watch is None:
            if self._serving is None or path not in self.existing().values():
                raise KnockonError("it is no longer a worktree of this repository")
            tasks, serve = self._serving
            watch = self._watches[path] = _Watch(path, identity_of(path))
            tasks.create_task(self._keep(watch, serve, new_baseline), name=f"worktree:{path}")
        await watch.started.wait()
        tree = watch.use()
        if tree is None:
            raise KnockonError(watch.fault)
        return tree

    async def while_watched(self, tree: WorkingTree, work: Coroutine[Any, Any, T]) -> T | None:
        """The result of work in that tree, or `None` if its watch ends first."""
        watch = self._watches.get(tree.path)
        if watch is None or watch.tree is not tree:
            work.close()
            return None
        working = asyncio.create_task(work, name="in-worktree")
        ending = asyncio.create_task(watch.ended.wait(), name="worktree-ends")
        try:
            await asyncio.wait([working, ending], return_when=asyncio.FIRST_COMPLETED)
            has_failed = working.done() and working.exception() is not None
            if not working.done() or (has_failed and not watch.is_current):
                return None
            return working.result()
        finally:
            working.cancel()
            ending.cancel()

    async def _keep(self, watch: _Watch, serve: Serve, new_baseline: bool) -> None:
        def on_ready(tree: WorkingTree) -> None:
            for listener in self._listeners:
                listener(tree)
            watch.begin(tree)

        try:
            async with asyncio.TaskGroup() as tasks:
                idle_check = tasks.create_task(self._stop_when_unused(watch), name="idle-check")
                await serve(watch.path, watch.lifetime, on_ready, new_baseline=new_baseline)
                idle_check.cancel()
        except* Exception as errors:
            error: Exception = errors
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            is_expected = isinstance(error, KnockonError)
            logger.error("worktree_failed", path=str(watch.path), exc_info=not is_expected)
            watch.fail(str(error) if is_expected else f"Knockon failed there with {error!r}")
        finally:
            del self._watches[watch.path]
            watch.end()

    async def _stop_when_unused(self, watch: _Watch) -> None:
        await watch.started.wait()
        while watch.tree and watch.is_current:
            runtime = watch.tree.runtime
            if runtime.recorder.running or any(each.busy for each in runtime.scheduler.progress()):
                watch.use()
            if time.monotonic() - watch.used > IDLE_S:
                watch.lifetime.release(os.getpid())  # A command may still be holding it.
            else:
                watch.lifetime.hold(os.getpid())
            await self._end_guests(runtime)
            await asyncio.sleep(_POLL_S)
        watch.lifetime.stop()

    async def _end_guests(self, runtime: Runtime) -> None:
        for guest in runtime.state.catalog.open_sessions():
            own = self._state.catalog.session_by_key(guest.host, guest.key)
            if own and own.ended and own.ended > guest.started:
                await runtime.sessions.end(guest)
