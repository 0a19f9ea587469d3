"""The settings of the observers of the code's structure."""

from knockon.schemas.observer_settings import ObserverSettings


class ArchitectureSettings(ObserverSettings):
    layers: tuple[str, ...] = ()
    """Packages or modules, from the top down. None may import one that comes before it."""
