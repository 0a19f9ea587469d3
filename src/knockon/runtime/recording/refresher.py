"""Records what changes while no tool call is there to claim it."""

import asyncio
import contextlib
import time

import structlog

from knockon.errors import KnockonError
from knockon.runtime.recording.actions import Actions, is_abandoned
from knockon.runtime.recording.ownership import BRIEF_CALL_S
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.losses import Loss
from knockon.workspace.blobs.quota import NoRoomError
from knockon.workspace.git import position
from knockon.workspace.tracking.tracker import WorkspaceGoneError

_BURST_GAP_S = 0.15
_LONGEST_BURST_S = 3
_LONGEST_GIT_S = 30
_POLL_S = 2
_CALL_S = 0.02
"""The end of the call that made a change usually follows at once, and goes first."""

logger = structlog.get_logger()


class Refresher:
    """Takes the snapshots that no call takes: at the start, on request, and after each burst."""

    def __init__(self, state: State, recorder: Recorder, actions: Actions) -> None:
        self._state = state
        self._recorder = recorder
        self._actions = actions
        self._fault = ""
        state.log.subscribe(Loss, self._note_loss)

    @property
    def fault(self) -> str:
        """Why changes cannot be recorded just now."""
        return self._recorder.outage.reason or self._fault

    async def start(self, *, new_baseline: bool) -> None:
        """Catch up with the disk. With `new_baseline`, no session answers for what is found."""
        async with self._recorder.locked() as recording:
            # What changed while nobody watched is not pinned on a call that may be long over.
            self._actions.end_where(
                recording, lambda action: action.pid is None or is_abandoned(action)
            )
            recording.finish_last_write()
            try:
                await recording.capture(full=True, offline=new_baseline)
                await recording.save(force=True)
            except (NoRoomError, WorkspaceGoneError):
                # The commands that make room need a daemon too, and so does reading the history.
                if new_baseline or not recording.head:
                    raise

    async def finish(self) -> None:
        """Take the daemon's last snapshot, if that can be done."""
        try:
            async with self._recorder.captured() as recording:
                await recording.save(force=True)
        except (KnockonError, OSError) as error:
            logger.warning("last_snapshot_failed", error=str(error))

    async def refresh(self, *, full: bool = False, idle: bool = False) -> None:
        """Record whatever has changed, so that an answer is about the tree as it is."""
        async with self._recorder.captured(full=full, idle=idle) as recording:
            self._actions.end_where(recording, self._actions.is_over)

    async def try_refresh(self) -> None:
        """Like `refresh`, for readers: the history stays readable when recording fails."""
        try:
            # What a running call has written so far is left to make one snapshot at its end.
            if not self._call_is_writing():
                await self.refresh(idle=True)
                self._fault = ""
        except (KnockonError, OSError) as error:
            self._fault = str(error)

    async def run(self) -> None:
        """Record each burst of changes that no tool call is about to claim, until cancelled."""
        recorder = self._recorder
        is_due = False
        while True:
            is_due |= await recorder.changed.wait(_POLL_S)
            await asyncio.sleep(_CALL_S)
            recorder.changed.clear()
            is_due = is_due or bool(recorder.outage.reason) or recorder.tracker.has_postponed()
            if self._call_is_writing() or self._edit_is_ending():
                continue
            has_abandoned = any(map(self._actions.is_over, recorder.running.values()))
            if not (is_due or has_abandoned or recorder.packages_moved()):
                continue
            try:
                with contextlib.suppress(KnockonError):  # The refresh makes room, or says why not.
                    await self._let_burst_end()
                if not (self._call_is_writing() or self._edit_is_ending()):
                    await self.refresh(idle=True)
                    async with recorder.locked() as recording:
                        await recording.save()
                        is_due = bool(recording.half_done)
                    self._fault = ""
            except (KnockonError, OSError) as error:
                if str(error) != self._fault:
                    logger.error("snapshot_failed", error=str(error))
                self._fault = str(error)

    def _note_loss(self, event_type: str, loss: Loss) -> None:
        if loss.cause == "outage":
            self._fault = ""

    def _call_is_writing(self) -> bool:
        return any(
            action.paths is None and not action.background and not self._actions.is_over(action)
            for action in self._recorder.running.values()
        )

    def _edit_is_ending(self) -> bool:
        """Its reply may show that it wrote another file than the one that it declared."""
        running = self._recorder.running.values()
        return any(each.paths and time.time() - each.started < BRIEF_CALL_S for each in running)

    async def _let_burst_end(self) -> None:
        workspace, changed = self._state.workspace, self._recorder.changed
        began = time.monotonic()
        while True:
            await asyncio.sleep(_BURST_GAP_S)
            elapsed_s = time.monotonic() - began
            if position.busy(workspace) and elapsed_s < _LONGEST_GIT_S:
                continue
            if elapsed_s > _LONGEST_BURST_S or self._call_is_writing():
                return
            # The watcher speaks up once per look, so it takes a look to hear of more.
            async with self._recorder.locked() as recording:
                changed.clear()
                if not await recording.has_unsaved_changes():
                    return
            await asyncio.sleep(_BURST_GAP_S)
            if not changed.is_set and not position.busy(workspace):
                return
