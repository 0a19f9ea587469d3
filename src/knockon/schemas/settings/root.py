"""The settings as a whole, with their defaults."""

from typing import Literal, Self, TypeAlias

from pydantic import ConfigDict, Field, model_validator

from knockon.schemas.calls import Decision
from knockon.schemas.losses import DiskSettings
from knockon.schemas.settings.confinement import Allowances, combined
from knockon.schemas.settings.features import (
    AdaptationSettings,
    FdbSettings,
    HttpSettings,
    MissionSettings,
    MqttSettings,
    OtlpSettings,
)
from knockon.schemas.settings.observers import (
    ArchitectureSettings,
    AuditSettings,
    BenchmarksSettings,
    CheckSettings,
    CommandSettings,
    ComplianceSettings,
    LimitSettings,
    MypySettings,
    ObserverSettings,
    PluginSettings,
    PytestSettings,
    RootSettings,
)
from knockon.schemas.settings.table import Table

Mode: TypeAlias = Literal["observe", "advise", "enforce"]
PLUGIN_GROUP = "knockon.observers"


class Observers(Table):
    """`[observers]`. Any table in it that is not named here is a plugin's."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, PluginSettings] = Field(init=False)

    only: tuple[str, ...] | None = None
    skip: tuple[str, ...] = ()
    cpu_share: float = Field(default=0.5, gt=0, le=1)
    """The share of the time that background checks other than pytest may take between them."""
    max_memory_mb: float | None = Field(default=None, ge=64)
    """For one check's processes together. `None` is half of the machine's memory."""
    command: tuple[CommandSettings, ...] = ()
    pytest: PytestSettings | None = None
    """`None` until the operator has configured the tests."""
    syntax: ObserverSettings = ObserverSettings()
    imports: ObserverSettings = ObserverSettings()
    ruff: ObserverSettings = ObserverSettings()
    mypy: MypySettings = MypySettings()
    integrity: ObserverSettings = ObserverSettings()
    tsc: ObserverSettings = ObserverSettings()
    vitest: ObserverSettings | None = None
    jest: ObserverSettings | None = None
    security: ObserverSettings = ObserverSettings()
    dependencies: ObserverSettings = ObserverSettings()
    coverage: ObserverSettings = ObserverSettings()
    complexity: LimitSettings = LimitSettings()
    coupling: LimitSettings = LimitSettings()
    regression: ObserverSettings = ObserverSettings()
    operations: ObserverSettings = ObserverSettings()
    maintenance: ObserverSettings = ObserverSettings()
    surface: ObserverSettings = ObserverSettings()
    debt: ObserverSettings = ObserverSettings()
    scaling: ObserverSettings = ObserverSettings()
    integration: CheckSettings = CheckSettings()
    benchmarks: BenchmarksSettings = BenchmarksSettings()
    audit: AuditSettings = AuditSettings()
    compliance: ComplianceSettings = ComplianceSettings()
    architecture: ArchitectureSettings = ArchitectureSettings()

    @classmethod
    def built_in(cls) -> list[str]:
        shared = ("only", "skip", "cpu_share", "max_memory_mb", "command")
        return [name for name in cls.model_fields if name not in shared]

    def enabled(self, name: str) -> bool:
        return name not in self.skip and (self.only is None or name in self.only)

    def settings(self, name: str) -> ObserverSettings:
        commands = (command for command in self.command if command.name == name)
        own = getattr(self, name) if name in self.built_in() else self.__pydantic_extra__.get(name)
        return next(commands, None) or own or PluginSettings()

    def like_tests(self, own: ObserverSettings | None = None) -> ObserverSettings:
        """For whatever else runs the tests: `own`, with their variables and allowances too."""
        own, tests = own or ObserverSettings(), self.settings("pytest")
        return own.model_copy(update={**dict(combined([own, tests])), "env": tests.env | own.env})


class SignalSettings(Table):
    """`[signals]`: when findings and measures add up to a signal."""

    cluster: int = Field(default=3, ge=2)
    """How many actions have to go wrong in one file to make a signal of that."""
    decline_steps: int = Field(default=3, ge=2)
    decline_interrupt_at: float | None = Field(default=None, ge=1)
    """Tell the agent of a decline once it is this many times its limit."""


class SnapshotSettings(Table):
    """`[snapshots]`: which files are protected, and how changes are noticed."""

    watcher: Literal["auto", "inotify", "watchdog", "scan"] = "auto"
    max_file_mb: float = Field(default=64, gt=0)
    max_files: int = Field(default=500_000, gt=0)
    exclude: tuple[str, ...] = ()
    """Gitignore-style patterns to leave unprotected."""
    include: tuple[str, ...] = ()
    """Gitignore-style patterns for dependency, cache or build folders to protect after all."""


class MirrorSettings(Table):
    """`[mirror]`: what the copies that checks run in may hold."""

    secrets: tuple[str, ...] = ()
    """Gitignore-style patterns for secret files that checks see even where they could leak."""


class ReplaySettings(Table):
    """`[replay]`: limits on proving a cause."""

    budget_s: float = Field(default=300, gt=0)
    """Time for the experiments on one finding, and for one look back at the baseline."""


class GateRule(Table):
    """`[[gate.rules]]`. One applies where all of its `tool`, `command` and `path` match."""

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


class GateSettings(Table):
    """`[gate]`: the operator's own rules for calls."""

    rules: tuple[GateRule, ...] = ()


class CheckpointSettings(Table):
    """`[checkpoints]`: when and how a person is asked."""

    wait_s: float = Field(default=40, ge=0, le=500)
    """How long a call is held for an answer."""
    risk: float | None = Field(default=None, gt=0, le=1)
    """Ask about a call whose predicted risk is at least this."""
    impact: float | None = Field(default=None, gt=0)
    """Ask before a session writes more, each time that its impact has grown by more than this."""
    notify: str | None = None
    """A shell command that gets each new checkpoint as JSON on its standard input."""


class Config(Table):
    """All of one workspace's settings."""

    mode: Mode = "advise"
    python: str | None = None
    wait_s: float = Field(default=5, ge=0, le=20)
    """How long a tool call waits for the immediate observers."""
    stop_wait_s: float = Field(default=120, ge=0, le=540)
    """How long an agent's stop waits for the tests."""
    roots: tuple[RootSettings, ...] = ()
    observers: Observers = Observers()
    signals: SignalSettings = SignalSettings()
    snapshots: SnapshotSettings = SnapshotSettings()
    disk: DiskSettings = DiskSettings()
    mirror: MirrorSettings = MirrorSettings()
    confinement: Allowances = Allowances()
    replay: ReplaySettings = ReplaySettings()
    gate: GateSettings = GateSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()
    adaptation: AdaptationSettings = AdaptationSettings()
    missions: MissionSettings = MissionSettings()
    name: str | None = Field(default=None, pattern=r"^[\w.-]{1,64}$")
    """The workspace's, in topics and in a fleet's history."""
    http: HttpSettings = HttpSettings()
    mqtt: MqttSettings = MqttSettings()
    fdb: FdbSettings = FdbSettings()
    otlp: OtlpSettings = OtlpSettings()

    def allowances(self, settings: ObserverSettings) -> Allowances:
        """What the checks of an observer with these settings may reach."""
        return combined([self.confinement, settings])

    def variables(self) -> list[tuple[str, str]]:
        """The names and values that may be secrets: each `env`, and the exports' addresses."""
        observers = self.observers
        names = [*observers.built_in(), *observers.__pydantic_extra__]
        tables = [*map(observers.settings, names), *observers.command]
        environments = [*(table.env for table in tables), *(root.env for root in self.roots)]
        addresses = [("mqtt", self.mqtt.url or ""), ("otlp", self.otlp.endpoint or "")]
        return [*(pair for env in environments for pair in env.items()), *addresses]

    def offline(self) -> Self:
        """The same, for a daemon that is to listen on no port and send nothing."""
        tables = ("http", "mqtt", "fdb", "otlp")
        return self.model_copy(update={name: type(getattr(self, name))() for name in tables})
