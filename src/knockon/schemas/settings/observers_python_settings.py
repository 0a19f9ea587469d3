"""The settings of the Python tests and type checks, and of the roots that they run in."""

from posixpath import normpath

from pydantic import Field, field_validator

from knockon.schemas.settings.observers import ObserverSettings
from knockon.schemas.settings.table import Table


class PytestSettings(ObserverSettings):
    args: tuple[str, ...] = ()
    test_timeout_s: float = Field(default=60, gt=0)
    on_demand: bool = False
    """Run only for a stop, `wait` or `check`, and not after each change."""


class MypySettings(ObserverSettings):
    resident_mb: float = Field(default=1024, ge=0)
    """The memory of a mypy that stays loaded to give an early all-clear. 0 turns it off."""


class RootSettings(Table):
    path: str
    """A folder of the workspace; `""` for its top."""
    python: str | None = Field(default=None, min_length=1)
    args: tuple[str, ...] = ()
    """For pytest, after those of `[observers.pytest]`. Paths start at the root."""
    env: dict[str, str] = Field(default_factory=dict)
    tests: bool = True

    @field_validator("path")
    @classmethod
    def _is_inside(cls, path: str) -> str:
        path = normpath(path)
        if path.partition("/")[0] in ("", ".."):
            raise ValueError("name a folder inside the workspace, by its path from the top")
        return "" if path == "." else path
