"""What one Python file defines and imports."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Symbol:
    name: str
    """Dotted from the module's top level: `Cart.total`."""
    first_line: int
    last_line: int
    digest: str
    """Fingerprint of its source, decorators included, wherever in the file it stands."""
