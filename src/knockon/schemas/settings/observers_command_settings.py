"""The settings of observers that run the operator's commands."""

from posixpath import normpath
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, model_validator

from knockon.schemas.observations import Layer, Severity
from knockon.schemas.settings.observers import ObserverSettings


def _inside(path: str) -> str:
    plain = normpath(path)
    if plain.startswith("/") or plain.partition("/")[0] == ".." or "\0" in plain:
        raise ValueError("give a relative path that does not lead upwards")
    return "" if plain == "." else plain


_Inside: TypeAlias = Annotated[str, AfterValidator(_inside)]


class RunSettings(ObserverSettings):
    run: str | None = Field(default=None, min_length=1)
    cwd: _Inside = ""
    paths: tuple[str, ...] = ()
    """Gitignore-style patterns, from the workspace's root. With none, all files below `cwd`."""
    report: _Inside = ""
    """The files that the command writes its report to: a path or a glob, from `cwd`."""


class CheckSettings(RunSettings):
    format: Literal["lines", "sarif", "junit", "exit"] = "exit"
    severity: Severity | None = None

    @model_validator(mode="after")
    def _reads_its_report(self) -> Self:
        if self.report and self.format == "exit":
            raise ValueError('to have the report read, set format to "lines", "sarif" or "junit"')
        return self


class CommandSettings(CheckSettings):
    name: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,39}$")
    run: str = Field(min_length=1)
    layer: Layer = "short-term"


class IntegrationSettings(CheckSettings):
    pass


class BenchmarksSettings(RunSettings):
    format: Literal["auto", "time"] = "auto"
    threshold: float | None = Field(default=None, gt=1)
    repeats: int = Field(default=15, ge=7, le=200)
    """The most pairs of runs that one comparison may take."""
