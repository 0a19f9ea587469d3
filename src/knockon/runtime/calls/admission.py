"""The answer to a call that wants to begin, and the calls that need a person for it."""

import json
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal

from knockon.runtime.calls.checkpoints import Checkpoints, relay
from knockon.runtime.calls.feedback import own_command
from knockon.runtime.calls.sessions import Sessions
from knockon.runtime.recording.actions import Actions, Call
from knockon.runtime.recording.call_identity import COMMENTARY
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.recording.secret_calls import shown_input
from knockon.runtime.state import State
from knockon.schemas.observations import fingerprint
from knockon.schemas.records import Action, Checkpoint, Prediction, Session, Trigger

_COMMAND_END = re.compile(r"""['"]?[ \t]*(?:\Z|[\n;&|)<>]|(?<= )\d>)""")


@dataclass(frozen=True, slots=True, kw_only=True)
class Admission:
    """Whether a call may run, and what to say about that."""

    status: Literal["go", "ask_user", "held", "refused"]
    """`ask_user`: the host is to ask its user. `held`: no answer yet, so it must not run."""
    action: Action | None = None
    text: str = ""
    """With `ask_user`, for the person; otherwise for the agent."""
    checkpoint: Checkpoint | None = None
    wait_s: float = 0
    """With `held`, how long the operator wants calls to wait for an answer."""


async def _never() -> bool:
    return False


@dataclass(frozen=True, slots=True, kw_only=True)
class Hold:
    """How a caller can wait for a person's answer."""

    host_asks: bool = False
    """The host can ask its own user."""
    for_s: float | None = None
    """Shortens the wait. With 0, a caller that is told `held` is expected to ask again."""
    gave_up: Callable[[], Awaitable[bool]] = _never
    """Whether the caller has stopped waiting."""


class Approvals:
    """Finds the calls that a person has to approve, and admits them by that person's answer."""

    def __init__(
        self,
        state: State,
        recorder: Recorder,
        actions: Actions,
        sessions: Sessions,
        checkpoints: Checkpoints,
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._actions = actions
        self._sessions = sessions
        self._checkpoints = checkpoints
        self._settings = state.config.checkpoints
        self._command = own_command()

    def checkpoint_for(
        self, session: Session, call: Call, prediction: Prediction
    ) -> Checkpoint | None:
        """The checkpoint that this call has to pass, if any. One is opened if need be."""
        question = self._question(session, call, prediction)
        if question is None:
            return None
        return self._checkpoints.find(question.call) or self._checkpoints.open(question)

    async def admit(
        self,
        checkpoint: Checkpoint,
        session: Session,
        call: Call,
        prediction: Prediction,
        hold: Hold,
    ) -> Admission:
        """Refuse, hold or begin a call, as its checkpoint stands. It does not wait."""
        checkpoints = self._checkpoints
        if checkpoint.answer in ("modify", "abort"):
            denied = await self._actions.deny(session, call, prediction, relay(checkpoint))
            checkpoints.close(checkpoint)
            return Admission(status="refused", text=denied.output, checkpoint=checkpoint)
        if checkpoint.answer is None and (session.unattended or not hold.host_asks):
            text = self._unanswered(session, checkpoint)
            return Admission(status="held", text=text, checkpoint=checkpoint)
        action = await self._actions.begin(session, call, prediction, anew=True)
        checkpoint = replace(self._state.catalog.checkpoint(checkpoint.id), action=action.id)
        if checkpoint.answer != "proceed":
            checkpoints.save("checkpoint.prompted", checkpoint)
            return self.repeat(action)
        checkpoints.close(checkpoint)
        note = relay(checkpoint) if checkpoint.note and not checkpoint.told else ""
        return Admission(status="go", action=action, text=note, checkpoint=checkpoint)

    def repeat(self, action: Action) -> Admission:
        """The answer that was given for this very call."""
        if action.result == "denied":
            return Admission(status="refused", text=action.output)
        for checkpoint in self._checkpoints.live():
            if checkpoint.action == action.id:
                text = f"Knockon: {checkpoint.reason}"
                return Admission(status="ask_user", action=action, text=text, checkpoint=checkpoint)
        return Admission(status="go", action=action)

    def _question(self, session: Session, call: Call, prediction: Prediction) -> Checkpoint | None:
        """What a person has to be asked before this call, if anything."""
        settings = self._settings
        impact = 0.0
        trigger: Trigger
        if prediction.decision == "ask":
            trigger, reason = "gate", prediction.reason
        elif settings.risk is not None and prediction.chance >= settings.risk:
            trigger = "risk"
            reason = f"Its predicted risk is {prediction.chance:.0%}. {prediction.reason}"
        elif impact := self._excessive_impact(session, prediction):
            trigger = "impact"
            reason = (
                f"The session's impact has reached {impact:g}, counting the files that it changed "
                "and the findings that it left open."
            )
        else:
            return None
        outer = self._recorder.running.get(self._actions.enclosing(call) or "")
        if outer and _vouches_for(outer, call, prediction):
            return None
        summary = self._state.redactor.summary
        return Checkpoint(
            id="",
            session=session.id,
            call=fingerprint(f"impact {session.id}" if impact else _identity(call)),
            tool=summary(call.tool, 200),
            input=summary(shown_input(call.input), 4000),
            intent=summary(call.intent, 500),
            trigger=trigger,
            reason=reason,
            risk=prediction.risk,
            impact=impact,
            opened=time.time(),
        )

    def _excessive_impact(self, session: Session, prediction: Prediction) -> float:
        """The session's impact, if that is too much for another write."""
        limit = self._settings.impact
        if limit is None or (prediction.exact and not prediction.files):
            return 0
        if prediction.kind.startswith("knockon undo"):
            return 0
        impact = self._sessions.impact(session)
        tolerated = self._state.catalog.session(session.id).tolerated
        return impact if impact - tolerated > limit else 0

    def _unanswered(self, session: Session, checkpoint: Checkpoint) -> str:
        absent = "nobody is attending this run" if session.unattended else "nobody has answered"
        advice = "Go on with other work, or find a way that can be undone. Do not disguise it."
        effect = "lets exactly this call through once"
        if checkpoint.trigger == "impact":
            advice = "Stop here, and say what you have done and what is left."
            effect = "lets you go on"
        return (
            f"Knockon did not run this call: it needs a person's approval, and {absent}. "
            f"{checkpoint.reason} {advice} Tell the user that `{self._command} approve "
            f"{checkpoint.id}`, in their own terminal, {effect}."
        )


def _vouches_for(outer: Action, call: Call, prediction: Prediction) -> bool:
    """Whether the call that runs this one was let through with this one in plain sight."""
    seen = outer.prediction
    if seen is None or seen.decision != prediction.decision:
        return False
    # As a whole command: `rm -r /srv` is not in plain sight in `rm -r /srv/old`.
    _, found, rest = outer.input.partition(call.command) if call.command else ("", "", "")
    return seen.reason == prediction.reason or bool(found and _COMMAND_END.match(rest))


def _identity(call: Call) -> str:
    ignored = COMMENTARY if call.drafts else ()
    arguments = {key: value for key, value in call.arguments.items() if key not in ignored}
    what = [call.command] if call.command else [call.tool, arguments, call.input, call.paths]
    return json.dumps([call.cwd, what], sort_keys=True)
