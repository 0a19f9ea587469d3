"""Takes back one action or many, as one action of its own."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from knockon.client.undo_request import UndoRequest
from knockon.runtime.recording.actions import Actions
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.runtime.undo.guilty_hunks import as_whole_actions, named_findings, plan_for_findings
from knockon.runtime.undo.planning import Undone, UndoPlanner
from knockon.runtime.undo.targets import resolved
from knockon.schemas.records import Action
from knockon.text import listed
from knockon.threads import in_thread

_RUNS_UNDO = re.compile(r"\bknockon\b.*\bundo\b", re.DOTALL)
_UNDO_TOOL = re.compile(r"mcp_.*knockon.*_undo")


@dataclass(frozen=True, slots=True)
class Asker:
    """What is known of who asks for an undo. From a `shell` it is a person, or a call."""

    kind: Literal["agent", "operator", "shell"]
    within: str = ""
    """The action that the request says it is part of."""


_AGENT = Asker("agent")


class Undoer:
    """Plans an undo and writes it, under the recorder's lock."""

    def __init__(self, state: State, recorder: Recorder, actions: Actions) -> None:
        self._state = state
        self._recorder = recorder
        self._actions = actions

    async def undo(
        self,
        what: str | UndoRequest,
        *,
        asker: Asker = _AGENT,
        dry_run: bool = False,
        for_plan: bool = False,
        automatic: bool = False,
        only_if: Callable[[Undone], bool] = lambda undone: True,
    ) -> Undone:
        """`what` is a request, or the id of one action that Knockon rolls back by itself.

        An `automatic` request is Knockon's own too. An undo `for_plan` belongs to the same plan
        and step as what it takes back. Unless `only_if` holds of the plan, nothing is written.
        """
        state, recorder = self._state, self._recorder
        request = UndoRequest(action=what) if isinstance(what, str) else what
        automatic = automatic or isinstance(what, str)
        async with recorder.captured(full=True) as recording:
            self._actions.end_where(recording, self._actions.is_over)
            callers = [] if automatic else self._callers(asker)
            caller = callers[0] if len(callers) == 1 else None
            request = resolved(state.catalog, request, caller)
            findings = named_findings(state.catalog, request)
            if findings and (whole := as_whole_actions(request, findings)):
                request, findings = whole, []
            if findings:
                plan = partial(plan_for_findings, state, recorder, request, findings)
            else:
                planner = UndoPlanner(state, recorder, caller)
                plan = partial(planner.plan, request, with_offers=not automatic)
            undone = await in_thread(plan)
            if undone.refusal or dry_run or not only_if(undone):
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
            if findings:
                names = tuple(finding.id for finding in findings)
                intent = f"Take back the lines of {listed(draft.undone)} behind {listed(names)}"
                draft = replace(draft, only_hunks_of=names, intent=intent)
            if asker.kind != "agent" and not callers:
                draft = replace(draft, session=None, by_operator=True)
            if for_plan:
                draft = replace(draft, plan=targets[0].plan, step=targets[0].step)
            changes, done = await recording.write(undone.changes, draft)
            return replace(undone, changes=changes, action=done)

    def _callers(self, asker: Asker) -> list[Action]:
        """The running tool calls that may have asked for the undo."""
        running = self._recorder.running
        if asker.kind == "operator":
            return []
        hooked = [
            action
            for action in running.values()
            if action.pid is None
            and action.paths is None
            and (_RUNS_UNDO.search(action.input) or _UNDO_TOOL.fullmatch(action.tool))
        ]
        if not hooked and asker.within in running:
            return [running[asker.within]]
        return hooked
