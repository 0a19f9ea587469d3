"""The life of a tool call, from the prompt that it serves to the agent's stop."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from knockon.gate.ruling import Ruling
from knockon.runtime.calls.admission import Admission, Hold
from knockon.runtime.calls.feedback_text import MAX_CHARS
from knockon.runtime.calls.policy import Policy
from knockon.runtime.calls.predictor import BUDGET_S
from knockon.runtime.calls.questions import Questions
from knockon.runtime.calls.stops import Objection, Stops
from knockon.runtime.outcome.left_branches import may_leave_branch
from knockon.runtime.recording.actions import Call, Outcome
from knockon.runtime.runtime import Runtime
from knockon.schemas.calls import Proposal
from knockon.schemas.records import Action, Prediction, Session

_LOOK_UP_S = 1
"""How often a held call checks that its caller is still there."""
_DEFAULT_HOLD = Hold()


@dataclass(frozen=True, slots=True)
class Ended:
    """A call's action as it was stored, and what the agent is to hear. That is often nothing."""

    action: Action
    feedback: str


class Calls:
    """Takes every tool call through its steps. Hooks, the HTTP routes and MCP all come here.

    1. `prompt` files the calls that follow under the user's message.
    2. `begin` predicts a call, decides whether it may run, snapshots, and opens its action.
    3. The agent runs the call.
    4. `end` snapshots and closes the action. The snapshot wakes the observers, which open findings
       (see `runtime/checking`). `end` waits for the immediate ones, and has the feedback worded.
    5. `stop` waits for all of them, and sends the agent back if it has left something broken.
    """

    def __init__(self, runtime: Runtime, policies: Sequence[Policy]) -> None:
        """`policies` go from the widest to the narrowest, and speak in that order."""
        self._config = runtime.state.config
        self._recorder = runtime.recorder
        self._actions = runtime.actions
        self._predictor = runtime.predictor
        self._approvals = runtime.approvals
        self._checkpoints = runtime.checkpoints
        self._scheduler = runtime.scheduler
        self._sessions = runtime.sessions
        self._feedback = runtime.feedback
        self.questions = Questions(runtime)
        self._stops = Stops(runtime, self.questions)
        self._policies = policies
        self._is_observing = self._config.mode == "observe"
        # One approval must not let two calls through.
        self._deciding = asyncio.Lock()

    def prompt(self, session: Session, text: str) -> str:
        """Record a message from the user. Returns its id."""
        return self._sessions.prompt(session, text)

    def briefing(self, session: Session) -> str:
        """What the agent should hear along with a prompt."""
        if self._is_observing:
            return ""
        briefings = [policy.at_prompt(session) for policy in self._policies]
        return _joined([self._feedback.at_prompt(session), *briefings])

    def news_before(self, session: Session, agent: str, action: Action | None) -> str:
        """What the agent should hear in the reply that lets `action` run, or that refuses a call.

        It counts as told, so ask only where that reply reaches the model.
        """
        return "" if self._is_observing else self._feedback.before(session, agent, action)

    async def predict(self, proposal: Proposal, *, budget_s: float = BUDGET_S) -> Prediction:
        """What a call would do, and the gate's decision on it. No action is recorded."""
        return await self._predictor.predict(proposal, budget_s=budget_s, restrict=self._restrict)

    async def begin(self, session: Session, call: Call, hold: Hold = _DEFAULT_HOLD) -> Admission:
        """Predict, ask the policies, ask a person if need be, snapshot, and open the action."""
        return await self.admit(session, call, await self.predict(call.proposal()), hold)

    async def admit(
        self, session: Session, call: Call, prediction: Prediction, hold: Hold
    ) -> Admission:
        """`begin`, for a call that has been predicted."""
        if may_leave_branch(call.command):
            await self._sessions.before_checkout(session)
        wait_s = 0 if session.unattended else self._config.checkpoints.wait_s
        deadline = time.monotonic() + (wait_s if hold.for_s is None else min(hold.for_s, wait_s))
        while True:
            async with self._deciding:
                admission = await self._decide(session, call, prediction, hold)
            if admission.status == "go":
                news = [policy.before(session) for policy in self._policies]
                return replace(admission, text=_joined([admission.text, *news]))
            if admission.status != "held" or admission.checkpoint is None:
                return admission
            if hold.for_s == 0 and wait_s:
                return replace(admission, wait_s=wait_s)
            left_s = deadline - time.monotonic()
            if left_s > 0:
                await self._checkpoints.await_answer(admission.checkpoint, min(left_s, _LOOK_UP_S))
            if left_s <= 0 or await hold.gave_up():
                await self._actions.deny(session, call, prediction, admission.text)
                return admission if wait_s else replace(admission, status="refused")

    async def begin_late(
        self, session: Session, call: Call, prediction: Prediction | None = None
    ) -> Action:
        """Open the action of a call that has run already, or that another tree has admitted."""
        return await self._actions.begin(session, call, prediction)

    def mark_unprotected(self, name: str, reason: str) -> None:
        """The call may have begun before its snapshot was taken."""
        self._actions.mark_unprotected(name, reason)

    def check_paths(self, name: str, reported: tuple[str, ...]) -> None:
        """See `Actions.check_paths`."""
        self._actions.check_paths(name, reported)

    async def hooked_action(self, name: str, call: Call) -> Action | None:
        """The hook's action for an MCP call, unless the gate objects to more than it did there.

        Hooks know the tool by another name, so a rule may have passed it by.
        """
        hooked = self._actions.hooked_action(name, call)
        if hooked is None or self._is_observing:
            return hooked
        ruling = await self._predictor.rule(call.proposal(), restrict=self._restrict)
        seen = hooked.prediction.decision if hooked.prediction else "allow"
        return hooked if ruling.decision in ("allow", seen) else None

    async def end(
        self, name: str, outcome: Outcome, *, background: bool = False, wait_s: float | None = None
    ) -> Ended:
        """Snapshot, close the action, wait for the immediate observers, and word the feedback.

        With `background`, the call's job may still write. `wait_s` stands in for the setting.
        """
        action = await self._actions.end(name, outcome, background=background)
        if action.session is None:
            return Ended(action, "")
        if self._is_observing:
            wait_s = 0
        elif wait_s is None:
            wait_s = self._config.wait_s
        deadline = time.monotonic() + wait_s
        if action.changed or action.packages or self._recorder.head != action.before:
            await self._scheduler.wait_immediate(wait_s)
        await self._feedback.wait_for_results(action, deadline - time.monotonic())
        messages = []
        for policy in self._policies:
            messages.append(await policy.after(action, max(0, deadline - time.monotonic())))
        if self._is_observing:
            return Ended(action, "")
        news = self._feedback.after(action.session, action, messages)
        question = self.questions.after(action, room=MAX_CHARS - len(news))
        return Ended(action, _joined([news, question]))

    async def end_silently(self, name: str, outcome: Outcome, *, background: bool = False) -> None:
        """End a call in passing, where no reply could carry feedback. The next one will."""
        await self._actions.end(name, outcome, background=background)

    async def abandon(self, which: Callable[[Action], object], *, credited: bool = True) -> None:
        """End the running calls whose end will never be reported. See `Actions.abandon`."""
        await self._actions.abandon(which, credited=credited)

    async def stop(
        self, session: Session, message: str = "", elsewhere: Sequence[Objection] = ()
    ) -> str:
        """The reason to send the agent back to work, or nothing if it may stop.

        `message` is the last that the agent said. `elsewhere` were found outside this tree.
        """
        self._stops.hear(session, message, elsewhere)
        began = time.monotonic()
        await self._recorder.capture(full=True)
        has_worked = self._sessions.has_worked(session)
        if has_worked and not self._is_observing:
            await self._scheduler.wait(self._config.stop_wait_s, advice=False)
        messages = [await policy.at_stop(session) for policy in self._policies]
        if has_worked and not self._is_observing and self._sessions.failing(session):
            left_s = began + self._config.stop_wait_s - time.monotonic()
            await self._scheduler.wait_for_trials(left_s)
        if has_worked:  # A job in the background may have written while the checks ran.
            await self._recorder.capture()
        assessment = await self._sessions.assess(session)
        return self._stops.decide(session, assessment, messages, elsewhere)

    async def still_checking(self, session: Session) -> list[str]:
        """After a stop, the observers that it ran out of time for."""
        return self._stops.still_checking(session)

    async def _decide(
        self, session: Session, call: Call, prediction: Prediction, hold: Hold
    ) -> Admission:
        """Decide once: by an earlier answer, then the gate, the policies, and a person."""
        known = self._actions.repeated(session, call)
        if known and known.result in ("running", "denied"):
            return self._approvals.repeat(known)
        if not self._is_observing:
            refusal = await self.refusal(session, call, prediction)
            if refusal:
                denied = await self._actions.deny(session, call, prediction, refusal)
                return Admission(status="refused", text=denied.output)
            checkpoint = self._approvals.checkpoint_for(session, call, prediction)
            if checkpoint:
                return await self._approvals.admit(checkpoint, session, call, prediction, hold)
        return Admission(status="go", action=await self._actions.begin(session, call, prediction))

    async def refusal(self, session: Session, call: Call, prediction: Prediction) -> str:
        """Why the gate or a policy turns the call away, if one does."""
        if prediction.decision == "deny":
            return f"Knockon denied this call. {prediction.reason} Do not try it in another way."
        for policy in reversed(self._policies):  # The narrowest reason helps the agent most.
            veto = await policy.veto(session, call, prediction)
            if veto:
                return veto
        return ""

    def _restrict(self, ruling: Ruling) -> Ruling:
        for policy in self._policies:
            ruling = policy.restrict(ruling)
        return ruling


def _joined(texts: Iterable[str]) -> str:
    return "\n".join(text for text in texts if text)
