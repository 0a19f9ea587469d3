"""What every observer's table of settings has in common."""

from typing import Any

from pydantic import Field

from knockon.schemas.settings.confinement import Allowances


class ObserverSettings(Allowances):
    env: dict[str, str] = Field(default_factory=dict)
    setup: str | None = None
    teardown: str | None = None
    timeout_s: float | None = Field(default=None, gt=0)
    """Limit on one run. `None` leaves it to the observer."""
    within_s: float | None = Field(default=None, ge=0)
    """How long after a change it starts, at the latest. `None` leaves it to the layer."""
    threshold: float | None = None
    """The least score that is reported at all."""
    interrupt_at: float | None = None
    """The score from which advice becomes a finding that the agent has to deal with."""
    decline: dict[str, float] = Field(default_factory=dict)
    """For each measure, the change that counts as a decline. 0 turns it off."""


class PluginSettings(ObserverSettings):
    options: dict[str, Any] = Field(default_factory=dict)
