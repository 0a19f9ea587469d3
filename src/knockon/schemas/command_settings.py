"""The settings of observers that run the operator's commands."""

from typing import Literal

from pydantic import Field

from knockon.schemas.observer_settings import ObserverSettings
from knockon.schemas.sightings import Layer


class CommandSettings(ObserverSettings):
    name: str = Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,39}$")
    run: str = Field(min_length=1)
    paths: tuple[str, ...] = ()
    layer: Layer = "short-term"
    format: Literal["lines", "sarif", "junit", "exit"] = "exit"


class IntegrationSettings(ObserverSettings):
    run: str | None = None


class BenchmarksSettings(ObserverSettings):
    run: str | None = None
