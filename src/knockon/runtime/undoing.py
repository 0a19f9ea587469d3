"""Takes back one action, as an action of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from knockon.runtime.actions import Actions
from knockon.runtime.recorder import Recorder
from knockon.runtime.state import State
from knockon.runtime.writing import Writer
from knockon.schemas.records import Action, Snapshot
from knockon.schemas.tree import Change, Unprotected
from knockon.threads import in_thread
from knockon.workspace.restore import staying_folders
from knockon.workspace.tracks import plan_without
from knockon.workspace.undo import Conflict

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
    def __init__(self, state: State, recorder: Recorder, actions: Actions, writer: Writer) -> None:
        self._state = state
        self._recorder = recorder
        self._actions = actions
        self._writer = writer

    async def undo(
        self, action: str, *, dry_run: bool = False, force: bool = False, for_plan: bool = False
    ) -> Undone:
        """`force` takes back changes too whose owner or earlier state is in doubt.

        An undo `for_plan` belongs to the same plan and step as what it takes back.
        """
        state, recorder = self._state, self._recorder
        async with recorder.lock:
            await recorder.capture(full=True)
            self._actions.end_abandoned()
            target = state.catalog.action(action)
            action = target.id
            snapshots = state.catalog.snapshots_of(action)
            # What git brought is taken back only if that is all there is to the action.
            own = [s for s in snapshots if s.arrival != "git"] or snapshots
            if own and (loss := state.catalog.pruning_of(own[0].id, is_undo=bool(target.undoes))):
                refusal = f"{action} can no longer be undone. {loss.text}"
                return Undone(target=target, refusal=refusal)
            if refusal := _refusal(target, own, force=force):
                return Undone(target=target, refusal=refusal)
            ids, tree = {snapshot.id for snapshot in own}, recorder.tracker.tree
            plan = await in_thread(
                lambda: plan_without(state.history, state.blobs, ids, recorder.head, tree)
            )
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
            caller = recorder.running.get(self._actions.caller() or "")
            draft = self._writer.undo_draft(action, caller)
            if for_plan:
                draft = replace(draft, plan=target.plan, step=target.step)
            changes, done = await self._writer.write(changes, draft)
            return Undone(target=target, changes=changes, kept=kept, action=done)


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
