"""Keeps one observer up with the workspace, at its own pace."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import structlog

from knockon.errors import KnockonError
from knockon.observers.protocol import TestRunner
from knockon.runtime.ledger import Ledger
from knockon.runtime.pulse import Pulse
from knockon.runtime.recorder import Recorder
from knockon.runtime.replayer import Replayer
from knockon.runtime.stage import Stage
from knockon.runtime.state import State
from knockon.schemas.sightings import Observation

_QUIET_S = 1
_RETRY_S = 5

logger = structlog.get_logger()


class Lane:
    """Each request is a ticket; a run that starts later serves all earlier tickets at once."""

    def __init__(
        self,
        stage: Stage,
        ledger: Ledger,
        replayer: Replayer,
        state: State,
        recorder: Recorder,
        pulse: Pulse,
        *,
        slot: asyncio.Lock,
        hurried: Callable[[], bool],
        must_yield: Callable[[], bool],
    ) -> None:
        self.observer = stage.observer
        self.ledger = ledger
        self.slow = self.observer.layer != "immediate"
        self.asked = 1
        self.observed = 0
        self.settled_at = 0
        """The last snapshot that it has both observed and judged."""
        self.fault = ""
        """Why its last result could not be recorded."""
        self.stage = stage
        self._replayer = replayer
        self._slot = slot
        self._state = state
        self._recorder = recorder
        self._pulse = pulse
        self._hurried = hurried
        self._must_yield = must_yield
        self._afresh_until = 1
        self._forgotten_at = 0
        self._work: asyncio.Task[None] | None = None

    def ask(self, *, afresh: bool = False) -> int:
        self.asked += 1
        if afresh:
            self._afresh_until = self.asked
        self._pulse.beat()
        return self.asked

    def interrupt(self) -> None:
        """Drop a slow run. Its tickets stay due."""
        if self.slow and self._work and not self._work.cancelling():
            self._work.cancel()

    async def run(self) -> None:
        try:
            while True:
                await self._pulse.until(self._is_due)
                self._work = asyncio.create_task(self._cycle(), name=f"cycle:{self.observer.name}")
                await asyncio.wait([self._work])
                if not self._work.cancelled() and (error := self._work.exception()):
                    await self._survive(error)
        finally:
            if self._work:
                self._work.cancel()
                await asyncio.wait([self._work])
            await self.observer.close()

    def _is_due(self) -> bool:
        return self.asked > self.observed and not (self.slow and self._must_yield())

    async def _cycle(self) -> None:
        async with self._slot:
            ticket, snapshot = self.asked, self._recorder.head
            changed = self._changed(snapshot)
            if self.observed < self._afresh_until != self._forgotten_at:
                self._forgotten_at = self._afresh_until
                self._replayer.forget()
            if not (
                isinstance(self.observer, TestRunner) and await self._hurry(self.observer, snapshot)
            ):
                await self._take(
                    snapshot, lambda: self.observer.observe(self.stage.mirror, changed)
                )
        self.observed, self.settled_at, self.fault = ticket, snapshot, ""
        self._pulse.beat()

    async def _hurry(self, runner: TestRunner, snapshot: int) -> bool:
        """Get the first new failure known and proved early. True if that was a whole run too."""
        ledger = self.ledger
        if snapshot == ledger.standing.origin:
            return False
        failing = len(ledger.live())
        for whole in (False, True):
            known = ledger.known_failures()
            look = partial(runner.look_ahead, self.stage.mirror, known, whole=whole)
            if await self._take(snapshot, look, early=True):
                return True
            if not whole:
                await self._pulse.until(self._hurried, _QUIET_S)
            if len(ledger.live()) > failing:
                break
        return False

    async def _take(
        self, snapshot: int, look: Callable[[], Awaitable[Observation]], *, early: bool = False
    ) -> bool:
        """Observe, settle and replay. True if the result was final."""
        observation = await self.stage.look(snapshot, look)
        early = early and observation.status == "partial" and not observation.note
        await self.ledger.settle(snapshot, observation, early=early)
        await self._replayer.run()
        return not early

    def _changed(self, snapshot: int) -> frozenset[str] | None:
        standing = self.ledger.standing
        if self.observed < self._afresh_until or standing.complete_at != standing.snapshot:
            return None
        delta = self._state.history.delta(standing.complete_at, snapshot)
        return frozenset(change.path for change in delta)

    async def _survive(self, error: BaseException) -> None:
        """Release whoever waits, with the fault on show, and try again in a while."""
        logger.error("lane_failed", observer=self.observer.name, exc_info=error)
        known = isinstance(error, KnockonError)
        self.fault = str(error) if known else f"Knockon failed with {error!r}; see daemon.log."
        self.observed = ticket = self.asked
        self._pulse.beat()
        await self._pulse.until(lambda: self.asked > ticket, _RETRY_S if known else None)
        self.ask(afresh=True)
