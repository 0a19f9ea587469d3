"""Takes back one action, as an action of its own."""

import asyncio
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from knockon.errors import KnockonError
from knockon.runtime.actions import Actions
from knockon.runtime.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.records import Action, Snapshot
from knockon.schemas.tree import Change, Unprotected
from knockon.threads import in_thread
from knockon.workspace.restore import forget, recover, restore, staying_folders
from knockon.workspace.undo import Conflict, Step, plan_undo

logger = structlog.get_logger()

_HOLDS_MORE = "it holds files that Knockon does not protect, such as .git or dependencies"


@dataclass(frozen=True, slots=True, kw_only=True)
class Undone:
    """With a `refusal`, nothing was written."""

    target: Action
    refusal: str = ""
    conflicts: tuple[Conflict, ...] = ()
    changes: tuple[Change, ...] = ()
    kept: tuple[Unprotected, ...] = ()
    action: Action | None = None
    is_needless: bool = False
    """The refusal is only that nothing is left to take back."""


class Undoer:
    def __init__(self, state: State, recorder: Recorder, actions: Actions) -> None:
        self._state = state
        self._recorder = recorder
        self._actions = actions
        self._journal = state.folder / "undo.journal"
        self._unrecorded = False
        recorder.before_capture = self._catch_up

    async def undo(self, action: str, *, dry_run: bool = False, force: bool = False) -> Undone:
        """`force` takes back changes too whose owner or earlier state is in doubt."""
        state, recorder = self._state, self._recorder
        async with recorder.lock:
            await recorder.capture(full=True)
            self._actions.end_abandoned()
            target = state.catalog.action(action)
            action = target.id
            snapshots = state.catalog.snapshots_of(action)
            # What git brought is taken back only if that is all there is to the action.
            own = [s for s in snapshots if s.arrival != "git"] or snapshots
            if refusal := _refusal(target, own, force=force):
                return Undone(target=target, refusal=refusal)
            ids = {snapshot.id for snapshot in own}
            steps = [
                Step(
                    changes=state.history.changes(s),
                    undone=s.id in ids,
                    label=" or ".join(s.actions),
                )
                for s in state.history.between(own[0].parent, recorder.head)
            ]
            plan = await in_thread(lambda: plan_undo(steps, recorder.tracker.tree, state.blobs))
            if plan.conflicts:
                refusal = f"Did not undo {action}, and nothing was written."
                return Undone(target=target, refusal=refusal, conflicts=plan.conflicts)
            staying = set(await in_thread(lambda: staying_folders(state.workspace, plan.changes)))
            changes = tuple(change for change in plan.changes if change.path not in staying)
            tops = sorted(path for path in staying if path.rpartition("/")[0] not in staying)
            kept = (*plan.kept, *(Unprotected(path=path, reason=_HOLDS_MORE) for path in tops))
            if not changes:
                refusal = f"Nothing of {action} is left to undo."
                return Undone(target=target, refusal=refusal, kept=kept, is_needless=not kept)
            if dry_run:
                return Undone(target=target, changes=changes, kept=kept)
            changes, done = await self._carry_out(action, changes)
            return Undone(target=target, changes=changes, kept=kept, action=done)

    def recover(self) -> None:
        """Finish or reverse an undo that a kill cut short. Call it before the first capture."""
        state = self._state
        recovered = recover(state.workspace, state.blobs, journal=self._journal)
        if recovered:
            note = json.loads(recovered.note)
            if recovered.changes and note["head"] == self._recorder.head:
                self._record(note["undoes"], recovered.changes, completed=recovered.completed)
            logger.warning("undo_recovered", completed=recovered.completed, left=recovered.left)
            forget(self._journal)

    def _catch_up(self) -> None:
        if self._unrecorded:
            self.recover()
            self._unrecorded = False

    async def _carry_out(
        self, action: str, changes: tuple[Change, ...]
    ) -> tuple[tuple[Change, ...], Action]:
        """The changes that took effect, and the action that records them."""
        root, blobs = self._state.workspace, self._state.blobs
        note = json.dumps({"undoes": action, "head": self._recorder.head})
        try:
            await in_thread(lambda: restore(root, changes, blobs, journal=self._journal, note=note))
        except asyncio.CancelledError:
            # The files are written by now, and the last snapshot would call that external.
            self._unrecorded = True
            raise
        # Something may have been put in a folder since the plan was made.
        changes = tuple(
            c for c in changes if c.after or not c.only_folder or not os.path.isdir(root / c.path)
        )
        try:
            done = self._record(action, changes, completed=True)
        except KnockonError as error:
            self._unrecorded = True
            raise KnockonError(
                f"Undid {action} in the files; the log will show it once it can be written. {error}"
            ) from error
        forget(self._journal)
        return changes, done

    def _record(self, undoes: str, changes: Sequence[Change], *, completed: bool) -> Action:
        caller = self._recorder.running.get(self._actions.caller() or "")
        action = self._recorder.new_action(
            tool="undo",
            session=caller.session if caller else self._state.catalog.action(undoes).session,
            agent=caller.agent if caller else "",
            within=caller.id if caller else None,
            input=undoes,
            intent=f"Take back {undoes}",
            undoes=undoes,
            result="ok" if completed else "failed",
        )
        self._recorder.commit(changes, (action.id,), whole=action)
        return self._state.catalog.action(action.id)


def _refusal(action: Action, snapshots: Sequence[Snapshot], *, force: bool) -> str:
    review = f"Look at `knockon show {action.id}`; to take back all that it shows, add --force."
    others = sorted({other for s in snapshots for other in s.actions} - {action.id})
    if action.result == "running" and not action.background:
        return f"{action.id} is still running. Undo it once it has ended."
    if not any(snapshot.changes or snapshot.manifest for snapshot in snapshots):
        return f"{action.id} has no recorded changes to undo. {action.unprotected}".strip()
    if action.unprotected and not force:
        return f"Did not undo {action.id}. {action.unprotected} {review}"
    if others and not force:
        return (
            f"Did not undo {action.id}: it overlapped with {', '.join(others)}, so it is "
            f"ambiguous whose changes these are. {review}"
        )
    return ""
