"""How a part that is built on the runtime gets a say in tool calls."""

from typing import Protocol

from knockon.gate.ruling import Ruling
from knockon.runtime.recording.actions import Call
from knockon.schemas.records import Action, Prediction, Session


class Policy(Protocol):
    """Rules for an agent beyond the gate's. Plans and loop detection are the two.

    `Calls` asks the methods in the order in which they stand here. Each text is for the agent, and
    is usually empty. In `observe` mode no call is vetoed, and the agent hears none of it.
    """

    def at_prompt(self, session: Session) -> str:
        """What the agent should know as it takes up a message from its user."""

    def restrict(self, ruling: Ruling) -> Ruling:
        """The gate's ruling, or a stricter one. The recorder's lock is held meanwhile."""

    async def veto(self, session: Session, call: Call, prediction: Prediction) -> str:
        """Why a call that the gate has not denied is not to run now."""

    def before(self, session: Session) -> str:
        """News for the agent whose call has just been admitted."""

    async def after(self, action: Action, wait_s: float) -> str:
        """News for the agent whose call has just ended, within `wait_s`."""

    async def at_stop(self, session: Session) -> str:
        """A reason to send the agent back, once the observers have caught up."""
