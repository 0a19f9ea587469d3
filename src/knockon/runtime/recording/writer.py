"""Writes changes into the workspace as one action, so that a kill leaves all of them or none."""

import asyncio
import json
import os
from collections.abc import Sequence
from dataclasses import replace

import structlog

from knockon.errors import KnockonError
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.events import plain, revive
from knockon.schemas.records import Action
from knockon.schemas.tree import Change
from knockon.threads import in_thread
from knockon.workspace.undo.journal import JOURNAL
from knockon.workspace.undo.restore import forget, made_in_full, recover, restore

logger = structlog.get_logger()


class Writer:
    def __init__(self, state: State, recorder: Recorder) -> None:
        self._state = state
        self._recorder = recorder
        self._journal = state.folder / JOURNAL
        self._unrecorded = False
        recorder.before_capture = self._catch_up

    async def write(
        self, changes: tuple[Change, ...], draft: Action
    ) -> tuple[tuple[Change, ...], Action]:
        """The changes that took effect, and their action. Hold the recorder's lock."""
        root, blobs = self._state.workspace, self._state.blobs
        note = json.dumps({"action": plain(draft), "head": self._recorder.head})
        try:
            await in_thread(lambda: restore(root, changes, blobs, journal=self._journal, note=note))
        except asyncio.CancelledError:
            # The files are written by now, and the last snapshot would call that external.
            self._unrecorded = True
            raise
        # Something may have been put in a folder since the changes were worked out.
        changes = tuple(
            c for c in changes if c.after or not c.only_folder or not os.path.isdir(root / c.path)
        )
        try:
            done = self._record(draft, changes, completed=True)
        except KnockonError as error:
            self._unrecorded = True
            deed = f"Undid {draft.input}" if draft.undoes else "Made the changes"
            raise KnockonError(
                f"{deed} in the files; the log will show it once it can be written. {error}"
            ) from error
        forget(self._journal)
        return changes, done

    def recover(self) -> None:
        """Finish or reverse a write that a kill cut short. Call it before the first capture."""
        state = self._state
        recovered = recover(state.workspace, state.blobs, journal=self._journal)
        if recovered:
            note = json.loads(recovered.note)
            # Whoever has edited a restored file since is not to be blamed for restoring it.
            changes = made_in_full(state.workspace, journal=self._journal) or recovered.changes
            if changes and note["head"] == self._recorder.head:
                if "action" in note:
                    draft = revive(Action, note["action"])
                else:  # An earlier release wrote this journal.
                    draft = self.undo_draft([state.catalog.action(note["undoes"])], None)
                self._record(draft, changes, completed=recovered.completed)
            logger.warning("undo_recovered", completed=recovered.completed, left=recovered.left)
            forget(self._journal)

    def undo_draft(self, targets: Sequence[Action], caller: Action | None) -> Action:
        """Without a caller, it is filed under the session whose work it takes back, if only one."""
        first, sessions = targets[0], {target.session for target in targets}
        owner = first.session if len(sessions) == 1 else None
        return self._recorder.new_action(
            tool="undo",
            session=caller.session if caller else owner,
            agent=caller.agent if caller else "",
            within=caller.id if caller else None,
            prompt=caller.prompt if caller else None,
            input=first.id,
            intent=f"Take back {first.id}",
            undoes=first.id,
            also_undoes=tuple(target.id for target in targets[1:]),
        )

    def _catch_up(self) -> None:
        if self._unrecorded:
            self.recover()
            self._unrecorded = False

    def _record(self, draft: Action, changes: Sequence[Change], *, completed: bool) -> Action:
        name = self._recorder.next_action_id()
        action = replace(draft, id=name, result="ok" if completed else "failed")
        self._recorder.commit(changes, (name,), whole=action)
        return self._state.catalog.action(name)
