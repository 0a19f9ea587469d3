"""The operator's rules for the code."""

import re
from typing import Annotated, Any, ClassVar

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator, Field, model_validator

from knockon.schemas.settings.observers import ObserverSettings
from knockon.schemas.settings.table import Table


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
    enabled: bool = False
    program: str = Field(default="pip-audit", min_length=1)
    osv_url: str | None = Field(default=None, pattern=r"^https?://")
    """An OSV query endpoint to ask in place of pip-audit's default service."""
    ignore: tuple[str, ...] = ()
    """Advisories, by id or alias."""


class Ban(Table):
    """A plain string stands for a table with only the key that `short_for` names."""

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
    short_for = "module"

    module: Annotated[str, AfterValidator(_module)]


class PatternBan(Ban):
    short_for = "pattern"

    pattern: Annotated[str, AfterValidator(_expression)]


class ComplianceSettings(ObserverSettings):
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
