"""Keeps one observer up with the workspace, at its own pace."""

import asyncio
from collections.abc import Callable

import structlog

from knockon.errors import KnockonError
from knockon.runtime.ledger import Ledger
from knockon.runtime.pulse import Pulse
from knockon.runtime.recorder import Recorder
from knockon.runtime.stage import Stage
from knockon.runtime.state import State

_QUIET_S = 1
_RETRY_S = 5

logger = structlog.get_logger()


class Lane:
    """Each request is a ticket; a run that starts later serves all earlier tickets at once."""

    def __init__(
        self,
        stage: Stage,
        ledger: Ledger,
        state: State,
        recorder: Recorder,
        pulse: Pulse,
        *,
        hurried: Callable[[], bool],
        must_yield: Callable[[], bool],
    ) -> None:
        self.observer = stage.observer
        self.ledger = ledger
        self.slow = self.observer.layer != "immediate"
        self.asked = 1
        self.observed = 0
        self.fault = ""
        """Why its last result could not be recorded."""
        self._stage = stage
        self._state = state
        self._recorder = recorder
        self._pulse = pulse
        self._hurried = hurried
        self._must_yield = must_yield
        self._afresh_until = 1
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
        if self.slow:
            await self._pulse.until(self._hurried, _QUIET_S)
        ticket, snapshot = self.asked, self._recorder.head
        changed = self._changed(snapshot)
        observation = await self._stage.look(
            snapshot, lambda: self.observer.observe(self._stage.mirror, changed)
        )
        await self.ledger.settle(snapshot, observation)
        self.observed, self.fault = ticket, ""
        self._pulse.beat()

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
