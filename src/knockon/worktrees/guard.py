"""Holds the calls in a worktree to the plan that is loaded in the workspace."""

from knockon.gate.ruling import Ruling
from knockon.runtime.calls.policy import Policy
from knockon.runtime.recording.actions import Call
from knockon.schemas.records import Action, Prediction, Session


class PlanGuard:
    """The `Policy` of another tree's plan: its scope and its pauses. That tree does the talking."""

    def __init__(self, plan_policy: Policy) -> None:
        self._plan_policy = plan_policy

    def at_prompt(self, session: Session) -> str:
        return ""

    def restrict(self, ruling: Ruling) -> Ruling:
        return self._plan_policy.restrict(ruling)

    async def veto(self, session: Session, call: Call, prediction: Prediction) -> str:
        return await self._plan_policy.veto(session, call, prediction)

    def before(self, session: Session) -> str:
        return ""

    async def after(self, action: Action, wait_s: float) -> str:
        return ""

    async def at_stop(self, session: Session) -> str:
        return ""
