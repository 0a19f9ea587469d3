"""The `[missions]` table, and the agents' profiles in it."""

from typing import Literal

from pydantic import Field

from knockon.schemas.missions import AGENT_STAGES, AgentStage
from knockon.schemas.settings.table import Table


class Profile(Table):
    name: str = Field(min_length=1)
    command: str = Field(min_length=1)
    """A host's name with any flags, or any command line."""
    strength: int = Field(default=2, ge=1, le=3)
    stages: tuple[AgentStage, ...] = AGENT_STAGES
    allow: tuple[str, ...] = ("*",)
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    """Patterns for the tools that steps name. `deny` comes first, then `ask`."""
    cpus: float = Field(default=0, ge=0)
    memory_mb: float = Field(default=0, ge=0)
    vram_mb: float = Field(default=0, ge=0)
    """What has to be free for it to be chosen."""
    writable: tuple[str, ...] = ()
    """Its own state, besides what is known of the hosts."""


class MissionSettings(Table):
    isolation: Literal["auto", "bubblewrap", "copy"] = "auto"
    timeout_s: float = Field(default=1800, gt=0)
    """For one agent process."""
    returns: int = Field(default=3, ge=0)
    """How often research or a plan may be sent back, in all."""
    corrections: int = Field(default=2, ge=0)
    agents: tuple[Profile, ...] = ()
