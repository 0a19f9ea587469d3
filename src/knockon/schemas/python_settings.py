"""The settings of the Python tests, and of the roots that they run in."""

from pydantic import Field

from knockon.schemas.observer_settings import ObserverSettings, Table


class PytestSettings(ObserverSettings):
    args: tuple[str, ...] = ()
    test_timeout_s: float = Field(default=60, gt=0)
    on_demand: bool = False
    """Run only for a stop, `wait` or `check`, and not after each change."""


class RootSettings(Table):
    path: str
    python: str | None = None
