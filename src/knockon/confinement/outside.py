"""What a daemon in a mission's sandbox cannot see for itself."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Outside:
    """The machine beyond the sandbox. Empty for a daemon that is in none."""

    is_closed: bool = False
    """The sandbox has no network but the services that are named."""
    ports: tuple[int, ...] = ()
    sockets: tuple[str, ...] = ()
    """Where servers listen."""
    variables: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    """The credentials and the secret files that the sandbox goes without."""
