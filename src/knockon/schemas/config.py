"""The settings, with their defaults. `config_file` reads them."""

from typing import Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, model_validator

from knockon.schemas.proposals import Decision

Mode: TypeAlias = Literal["observe", "advise", "enforce"]
ObserverName: TypeAlias = Literal["syntax", "imports", "ruff", "mypy", "pytest"]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ObserverSettings(_Table):
    env: dict[str, str] = Field(default_factory=dict)
    setup: str | None = None
    teardown: str | None = None
    timeout_s: float | None = Field(default=None, gt=0)
    """Limit on one run. `None` leaves it to the observer."""


class PytestSettings(ObserverSettings):
    args: tuple[str, ...] = ()
    test_timeout_s: float = Field(default=60, gt=0)
    on_demand: bool = False
    """Run only for a stop, `wait` or `check`, and not after each change."""


class Observers(_Table):
    only: tuple[ObserverName, ...] | None = None
    skip: tuple[ObserverName, ...] = ()
    syntax: ObserverSettings = ObserverSettings()
    imports: ObserverSettings = ObserverSettings()
    ruff: ObserverSettings = ObserverSettings()
    mypy: ObserverSettings = ObserverSettings()
    pytest: PytestSettings | None = None
    """`None` until the operator has configured the tests."""

    def enabled(self, name: str) -> bool:
        return name not in self.skip and (self.only is None or name in self.only)


class SnapshotSettings(_Table):
    watcher: Literal["auto", "inotify", "watchdog", "scan"] = "auto"
    max_file_mb: float = Field(default=64, gt=0)
    max_files: int = Field(default=500_000, gt=0)
    exclude: tuple[str, ...] = ()
    """Gitignore-style patterns to leave unprotected."""
    include: tuple[str, ...] = ()
    """Gitignore-style patterns for dependency, cache or build folders to protect after all."""


class MirrorSettings(_Table):
    secrets: tuple[str, ...] = ()
    """Gitignore-style patterns for secret files that observers may see."""


class ReplaySettings(_Table):
    budget_s: float = Field(default=300, gt=0)
    """Time for the experiments on one finding, and for one look back at the baseline."""


class GateRule(_Table):
    """It applies where all of `tool`, `command` and `path` that it gives match."""

    tool: str | None = Field(default=None, min_length=1)
    command: str | None = Field(default=None, min_length=1)
    path: str | None = Field(default=None, min_length=1)
    decision: Decision
    reason: str = ""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.tool or self.command or self.path):
            raise ValueError("give the rule a tool, a command or a path")
        return self


class GateSettings(_Table):
    rules: tuple[GateRule, ...] = ()


class CheckpointSettings(_Table):
    wait_s: float = Field(default=40, ge=0, le=500)
    """How long a call is held for an answer."""
    risk: float | None = Field(default=None, gt=0, le=1)
    """Ask about a call whose predicted risk is at least this."""
    impact: float | None = Field(default=None, gt=0)
    """Ask before a session writes more, each time that its impact has grown by more than this."""
    notify: str | None = None
    """A shell command that gets each new checkpoint as JSON on its standard input."""


class Config(_Table):
    mode: Mode = "advise"
    python: str | None = None
    wait_s: float = Field(default=5, ge=0, le=20)
    """How long a tool call waits for the immediate observers."""
    stop_wait_s: float = Field(default=120, ge=0, le=540)
    """How long an agent's stop waits for the tests."""
    observers: Observers = Observers()
    snapshots: SnapshotSettings = SnapshotSettings()
    mirror: MirrorSettings = MirrorSettings()
    replay: ReplaySettings = ReplaySettings()
    gate: GateSettings = GateSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()
