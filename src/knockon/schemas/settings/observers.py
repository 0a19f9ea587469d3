"""The tables under `[observers]`, and `[[roots]]`."""

import re
from posixpath import normpath
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator, Field, field_validator, model_validator

from knockon.schemas.observations import Layer, Severity
from knockon.schemas.outcomes import CheckKind
from knockon.schemas.settings.confinement import Allowances
from knockon.schemas.settings.table import Table


class ObserverSettings(Allowances):
    """The keys that every observer's table has."""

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
    """A plugin's table."""

    options: dict[str, Any] = Field(default_factory=dict)


class PytestSettings(ObserverSettings):
    """`[observers.pytest]`."""

    args: tuple[str, ...] = ()
    test_timeout_s: float = Field(default=60, gt=0)
    on_demand: bool = False
    """Run only for a stop, `wait` or `check`, and not after each change."""


class MypySettings(ObserverSettings):
    """`[observers.mypy]`."""

    resident_mb: float = Field(default=1024, ge=0)
    """The memory of a mypy that stays loaded to give an early all-clear. 0 turns it off."""


def _inside(path: str) -> str:
    plain = normpath(path)
    if plain.startswith("/") or plain.partition("/")[0] == ".." or "\0" in plain:
        raise ValueError("give a relative path that does not lead upwards")
    return "" if plain == "." else plain


_Inside: TypeAlias = Annotated[str, AfterValidator(_inside)]


class RootSettings(Table):
    """`[[roots]]`: a folder that is checked as a Python project of its own."""

    path: _Inside
    """A folder of the workspace; `""` for its top."""
    python: str | None = Field(default=None, min_length=1)
    args: tuple[str, ...] = ()
    """For pytest, after those of `[observers.pytest]`. Paths start at the root."""
    env: dict[str, str] = Field(default_factory=dict)
    tests: bool = True


class RunSettings(ObserverSettings):
    """The table of an observer that runs a command of the operator's."""

    run: str | None = Field(default=None, min_length=1)
    cwd: _Inside = ""
    paths: tuple[str, ...] = ()
    """Gitignore-style patterns, from the workspace's root. With none, all files below `cwd`."""
    report: _Inside = ""
    """The files that the command writes its report to: a path or a glob, from `cwd`."""


class CheckSettings(RunSettings):
    """The table of an observer whose command reports problems, such as `integration`."""

    format: Literal["lines", "sarif", "junit", "exit"] = "exit"
    severity: Severity | None = None
    kind: CheckKind | None = None
    """What it shows about the files that it watches. `None` goes by the command and the format."""

    @model_validator(mode="after")
    def _reads_its_report(self) -> Self:
        if self.report and self.format == "exit":
            raise ValueError('to have the report read, set format to "lines", "sarif" or "junit"')
        return self


class CommandSettings(CheckSettings):
    """`[[observers.command]]`: an observer that the operator defines."""

    name: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,39}$")
    run: str = Field(min_length=1)
    layer: Layer = "short-term"


class BenchmarksSettings(RunSettings):
    """`[observers.benchmarks]`."""

    format: Literal["auto", "time"] = "auto"
    threshold: float | None = Field(default=None, gt=1)
    repeats: int = Field(default=15, ge=7, le=200)
    """The most pairs of runs that one comparison may take."""


class LimitSettings(ObserverSettings):
    """The table of an observer that sets a count against a limit."""

    limit: int = Field(default=15, ge=1)
    """The most that passes without remark."""
    jump: int = Field(default=5, ge=1)
    """The growth since the baseline that counts as marked."""


class ArchitectureSettings(ObserverSettings):
    """`[observers.architecture]`."""

    layers: tuple[str, ...] = ()
    """Packages or modules, from the top down. None may import one that comes before it."""

    @field_validator("layers")
    @classmethod
    def _name_modules(cls, layers: tuple[str, ...]) -> tuple[str, ...]:
        for name in layers:
            if not all(part.isidentifier() for part in name.split(".")):
                raise ValueError(f"write {name!r} as it is imported, such as shop.storage")
            if layers.count(name) > 1:
                raise ValueError(f"name {name} only once")
        return layers


def _path_pattern(pattern: str) -> str:
    try:
        GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):
        raise ValueError("write it as a line of .gitignore") from None
    return pattern


def _expression(pattern: str) -> str:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"it is not a regular expression ({error}); correct it") from None
    if compiled.match(""):
        raise ValueError("it matches empty text, and so every file; make it stricter")
    return pattern


def _module(name: str) -> str:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError("give the name that Python imports, such as yaml or os.path")
    return name


def _licence(name: str) -> str:
    if not re.fullmatch(r"[\w.+*-]+", name):
        raise ValueError("give one SPDX identifier or its start, such as Apache-2.0 or GPL")
    return name


_Paths = tuple[Annotated[str, Field(min_length=1), AfterValidator(_path_pattern)], ...]
_Licences = tuple[Annotated[str, AfterValidator(_licence)], ...]


class AuditSettings(ObserverSettings):
    """`[observers.audit]`."""

    enabled: bool = False
    program: str = Field(default="pip-audit", min_length=1)
    osv_url: str | None = Field(default=None, pattern=r"^https?://")
    """An OSV query endpoint to ask in place of pip-audit's default service."""
    ignore: tuple[str, ...] = ()
    """Advisories, by id or alias."""


class Ban(Table):
    """Something forbidden. A plain string stands for a table with only the key `short_for`."""

    short_for: ClassVar[str]

    paths: _Paths = ()
    """Where it holds. With none, everywhere."""
    exempt: _Paths = ()
    reason: str = ""

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, value: Any) -> Any:
        return {cls.short_for: value} if isinstance(value, str) else value


class ImportBan(Ban):
    """A module that may not be imported."""

    short_for = "module"

    module: Annotated[str, AfterValidator(_module)]


class PatternBan(Ban):
    """A regular expression that no file may match."""

    short_for = "pattern"

    pattern: Annotated[str, AfterValidator(_expression)]


class ComplianceSettings(ObserverSettings):
    """`[observers.compliance]`: the operator's rules for the code."""

    allowed_licences: _Licences = ()
    denied_licences: _Licences = ()
    exempt_packages: tuple[str, ...] = ()
    forbidden_imports: tuple[ImportBan, ...] = ()
    forbidden_patterns: tuple[PatternBan, ...] = ()
    protected: _Paths = ()
    binding: bool = True
    """Whether violations send the agent back and fail a run. If not, they are advice."""
    ask: bool = False
    """Have the gate ask before a call changes a protected path."""
