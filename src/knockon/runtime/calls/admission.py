"""Decides whether a call may begin, and holds it for a person where one has to say."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal

from knockon.runtime.calls.checkpoints import Checkpoints, relay
from knockon.runtime.calls.feedback import own_command
from knockon.runtime.calls.predictor import Predictor
from knockon.runtime.calls.sessions import Sessions
from knockon.runtime.recording.actions import Actions, Call
from knockon.runtime.recording.call_identity import COMMENTARY
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.recording.secret_calls import shown_input
from knockon.runtime.state import State
from knockon.schemas.observations import fingerprint
from knockon.schemas.records import Action, Checkpoint, Prediction, Session, Trigger

_LOOK_UP_S = 1
_COMMAND_END = re.compile(r"""['"]?[ \t]*(?:\Z|[\n;&|)<>]|(?<= )\d>)""")


@dataclass(frozen=True, slots=True, kw_only=True)
class Admission:
    verdict: Literal["go", "prompt", "held", "refused"]
    """`prompt`: the host is to ask its user. `held`: no answer yet, so it must not run."""
    action: Action | None = None
    text: str = ""
    """With `prompt`, for the person; otherwise for the agent."""
    checkpoint: Checkpoint | None = None
    wait_s: float = 0
    """With `held`, how long the operator wants calls to wait for an answer."""


async def _never() -> bool:
    return False


class Gatekeeper:
    def __init__(
        self,
        state: State,
        recorder: Recorder,
        actions: Actions,
        sessions: Sessions,
        predictor: Predictor,
        checkpoints: Checkpoints,
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._actions = actions
        self._sessions = sessions
        self._predictor = predictor
        self._checkpoints = checkpoints
        self._settings = state.config.checkpoints
        self._command = own_command()
        self.vetoes: list[Callable[[Session, Call, Prediction], str]] = []
        """Each may give the agent a reason why a call is not to run now."""
        self.before_vetoes: list[Callable[[Session], Awaitable[None]]] = []
        # One approval must not let two calls through.
        self._deciding = asyncio.Lock()

    async def admit(
        self,
        session: Session,
        call: Call,
        *,
        host_asks: bool = False,
        hold_s: float | None = None,
        gave_up: Callable[[], Awaitable[bool]] = _never,
    ) -> Admission:
        """Predict, decide, and begin the action if it may go.

        `host_asks`: the host can ask its own user. `hold_s` shortens the wait for an answer; with
        0, a caller that is told `held` is expected to ask again.
        """
        prediction = await self._predictor.predict(call.proposal())
        wait_s = 0 if session.unattended else self._settings.wait_s
        deadline = time.monotonic() + (wait_s if hold_s is None else min(hold_s, wait_s))
        while True:
            async with self._deciding:
                admission = await self._decide(session, call, prediction, host_asks)
            if admission.verdict != "held" or admission.checkpoint is None:
                return admission
            if hold_s == 0 and wait_s:
                return replace(admission, wait_s=wait_s)
            left_s = deadline - time.monotonic()
            if left_s > 0:
                await self._checkpoints.await_answer(admission.checkpoint, min(left_s, _LOOK_UP_S))
            if left_s <= 0 or await gave_up():
                await self._actions.deny(session, call, prediction, admission.text)
                return admission if wait_s else replace(admission, verdict="refused")

    async def twin(self, name: str, call: Call) -> Action | None:
        """The hook's action for an MCP call, unless the gate objects to more than it did there.

        Hooks know the tool by another name, so a rule may have passed it by.
        """
        hooked = self._actions.twin(name, call)
        if hooked is None or self._state.config.mode == "observe":
            return hooked
        decision = (await self._predictor.rule(call.proposal())).decision
        seen = hooked.prediction.decision if hooked.prediction else "allow"
        return hooked if decision in ("allow", seen) else None

    async def _decide(
        self, session: Session, call: Call, prediction: Prediction, host_asks: bool
    ) -> Admission:
        checkpoints = self._checkpoints
        known = self._actions.repeated(session, call)
        if known and known.result in ("running", "denied"):
            return self._repeat(known)
        observing = self._state.config.mode == "observe"
        if prediction.decision == "deny" and not observing:
            text = f"Knockon denied this call. {prediction.reason} Do not try it in another way."
            return await self._refuse(session, call, prediction, text)
        for prepare in self.before_vetoes:
            await prepare(session)
        for veto in () if observing else self.vetoes:
            if text := veto(session, call, prediction):
                return await self._refuse(session, call, prediction, text)
        question = None if observing else self._question(session, call, prediction)
        if question is None:
            return Admission(
                verdict="go", action=await self._actions.begin(session, call, prediction)
            )
        checkpoint = checkpoints.find(question.call) or checkpoints.open(question)
        if checkpoint.answer in ("modify", "abort"):
            refusal = await self._refuse(session, call, prediction, relay(checkpoint))
            checkpoints.close(checkpoint)
            return replace(refusal, checkpoint=checkpoint)
        if checkpoint.answer is None and (session.unattended or not host_asks):
            text = self._unanswered(session, checkpoint)
            return Admission(verdict="held", text=text, checkpoint=checkpoint)
        action = await self._actions.begin(session, call, prediction, anew=True)
        checkpoint = replace(self._state.catalog.checkpoint(checkpoint.id), action=action.id)
        if checkpoint.answer != "proceed":
            checkpoints.save("checkpoint.prompted", checkpoint)
            return self._repeat(action)
        checkpoints.close(checkpoint)
        note = relay(checkpoint) if checkpoint.note and not checkpoint.told else ""
        return Admission(verdict="go", action=action, text=note, checkpoint=checkpoint)

    def _repeat(self, action: Action) -> Admission:
        """The answer that was given for this very call."""
        if action.result == "denied":
            return Admission(verdict="refused", text=action.output)
        for checkpoint in self._checkpoints.live():
            if checkpoint.action == action.id:
                text = f"Knockon: {checkpoint.reason}"
                return Admission(verdict="prompt", action=action, text=text, checkpoint=checkpoint)
        return Admission(verdict="go", action=action)

    async def _refuse(
        self, session: Session, call: Call, prediction: Prediction, text: str
    ) -> Admission:
        denied = await self._actions.deny(session, call, prediction, text)
        return Admission(verdict="refused", text=denied.output)

    def _question(self, session: Session, call: Call, prediction: Prediction) -> Checkpoint | None:
        """What a person has to be asked before this call, if anything."""
        settings, impact = self._settings, 0.0
        trigger: Trigger
        if prediction.decision == "ask":
            trigger, reason = "gate", prediction.reason
        elif settings.risk is not None and prediction.chance >= settings.risk:
            trigger = "risk"
            reason = f"Its predicted risk is {prediction.chance:.0%}. {prediction.reason}"
        elif impact := self._excess(session, prediction):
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

    def _excess(self, session: Session, prediction: Prediction) -> float:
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
