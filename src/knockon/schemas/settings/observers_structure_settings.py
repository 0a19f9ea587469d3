"""The settings of the observers of the code's structure."""

from pydantic import Field, field_validator

from knockon.schemas.settings.observers import ObserverSettings


class LimitSettings(ObserverSettings):
    limit: int = Field(default=15, ge=1)
    """The most that passes without remark."""
    jump: int = Field(default=5, ge=1)
    """The growth since the baseline that counts as marked."""


class ArchitectureSettings(ObserverSettings):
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
