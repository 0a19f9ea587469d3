"""The workspace's head snapshot and running actions, and the lock on changing them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping

from knockon.conditions import ThreadFlag
from knockon.project.project import Project
from knockon.runtime.recording.outage import Outage
from knockon.runtime.recording.recording import MakeRoom, Recording
from knockon.runtime.state import State
from knockon.schemas.records import Action
from knockon.workspace.exclusions import Role
from knockon.workspace.git import position


class Recorder:
    """Where the recorded workspace stands. Anyone may read that.

    To change it, take the `Recording` from `captured` or `locked`, and keep that until whatever
    depends on the snapshot has been logged.
    """

    def __init__(
        self, state: State, project: Project, outage: Outage, *, make_room: MakeRoom
    ) -> None:
        self._lock = asyncio.Lock()
        self.outage = outage
        self.changed = ThreadFlag()
        """Set when the watcher has noticed something on disk."""
        self._running = {action.id: action for action in state.catalog.open_actions()}
        self.running: Mapping[str, Action] = self._running
        state.log.subscribe(Action, self._follow)
        self._recording = Recording(
            state, project, outage, self.running, make_room=make_room, on_change=self.changed.set
        )
        self.tracker = self._recording.tracker
        self.secrets = self._recording.secrets

    @property
    def head(self) -> int:
        """The workspace's latest snapshot, or 0 before the first."""
        return self._recording.head

    @property
    def git(self) -> position.GitState:
        """Where git stood at `head`."""
        return self._recording.git

    @contextlib.asynccontextmanager
    async def locked(self) -> AsyncIterator[Recording]:
        """Take the lock, with no snapshot."""
        async with self._lock:
            yield self._recording

    @contextlib.asynccontextmanager
    async def captured(self, *, full: bool = False, idle: bool = False) -> AsyncIterator[Recording]:
        """Take the lock and snapshot. For the options, see `Recording.capture`."""
        async with self._lock:
            await self._recording.capture(full=full, idle=idle)
            yield self._recording

    async def capture(self, *, full: bool = False) -> None:
        """Snapshot, where nothing else has to be logged along with that."""
        async with self._lock:
            await self._recording.capture(full=full)

    def packages_moved(self) -> bool:
        return self._recording.packages_moved()

    def left_out(self) -> dict[str, Role]:
        """What a copy needs besides the snapshot. Secrets in it are redacted from now on."""
        left_out = self.tracker.left_out()
        self.secrets.learn_unsaved(left_out)
        return left_out

    def close(self) -> None:
        self.tracker.close()

    def _follow(self, event_type: str, action: Action) -> None:
        if action.result == "running":
            self._running[action.id] = action
        else:
            self._running.pop(action.id, None)
