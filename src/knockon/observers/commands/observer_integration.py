"""Runs the project's integration tests, when the agent is quiet."""

from knockon.observers.commands.observer import CommandObserver
from knockon.observers.protocol import Traits
from knockon.observers.protocol_context import Context

_IDLE = "No command is set. Give it one with run under [observers.integration]."


class IntegrationObserver(CommandObserver):
    default_timeout_s = 1800

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        idle = "" if self._settings.run else _IDLE
        self.traits = Traits(slow=True, idle=lambda tree: idle)
