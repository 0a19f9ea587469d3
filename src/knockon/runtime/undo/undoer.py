"""Takes back one action or many, as one action of its own."""

from dataclasses import replace

from knockon.client.undo_request import UndoRequest
from knockon.runtime.recording.actions import Actions
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.runtime.undo.planning import Undone, UndoPlanner
from knockon.runtime.undo.targets import resolved
from knockon.text import listed
from knockon.threads import in_thread


class Undoer:
    """Plans an undo and writes it, under the recorder's lock."""

    def __init__(self, state: State, recorder: Recorder, actions: Actions) -> None:
        self._state = state
        self._recorder = recorder
        self._actions = actions

    async def undo(
        self, what: str | UndoRequest, *, dry_run: bool = False, for_plan: bool = False
    ) -> Undone:
        """`what` is a request, or the id of one action that Knockon rolls back by itself.

        An undo `for_plan` belongs to the same plan and step as what it takes back.
        """
        state, recorder = self._state, self._recorder
        request = UndoRequest(action=what) if isinstance(what, str) else what
        async with recorder.captured(full=True) as recording:
            self._actions.end_where(recording, self._actions.is_over)
            caller = recorder.running.get(self._actions.caller(of_undo=True) or "")
            request = resolved(state.catalog, request, caller)
            planner = UndoPlanner(state, recorder, caller)
            with_offers = not isinstance(what, str)
            undone = await in_thread(lambda: planner.plan(request, with_offers=with_offers))
            if undone.refusal or dry_run:
                return undone
            # Left running, they would be blamed for whatever is edited next.
            self._actions.end_where(recording, lambda action: action.id in undone.unfinished)
            targets = undone.targets
            draft = recording.undo_draft(targets, caller)
            place = f" in {listed(request.paths)}" if request.paths else ""
            draft = replace(
                draft,
                input=request.subject[:1000],
                intent=f"Take back {request.subject}{place}"[:1000],
                paths=tuple(sorted(undone.only)) or None,
                output=undone.shortfall[:1000],
            )
            if for_plan:
                draft = replace(draft, plan=targets[0].plan, step=targets[0].step)
            changes, done = await recording.write(undone.changes, draft)
            return replace(undone, changes=changes, action=done)
