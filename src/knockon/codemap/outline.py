"""What one Python file defines and imports."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, TypeAlias

Timing: TypeAlias = Literal["eager", "lazy", "typing"]
"""When an import runs: as its module loads, later, or never. They sort in that order."""


class Guard(IntEnum):
    """How ready the code is for an import to fail."""

    NONE = 0
    CONDITIONAL = 1
    """It runs only sometimes, so a third-party module may well be optional."""
    EXPECTED = 2
    """Failure is caught, or the line is for another platform, version or a type checker."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Symbol:
    """A definition, and the lines that it covers."""

    name: str
    """Dotted from the module's top level: `Cart.total`."""
    first_line: int
    last_line: int
    digest: str
    """Fingerprint of its source, decorators included, whatever its position in the file."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Import:
    """One imported name: `from a import b, c` makes two."""

    module: tuple[str, ...]
    level: int = 0
    """The number of leading dots."""
    name: str = ""
    """What `from` takes, or `*`. Empty for a plain `import`."""
    binds: str = ""
    """The name that it adds to the module's top level, if any."""
    line: int
    statement_line: int
    guard: Guard = Guard.NONE
    timing: Timing = "eager"


@dataclass(frozen=True, slots=True, kw_only=True)
class Use:
    """Attributes read from an imported name: `m.a.b` after `import m`."""

    origin: Import
    attributes: tuple[str, ...]
    line: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Outline:
    """One file's definitions and imports, and how far they tell the whole story."""

    parsed: bool
    """If not, every other field but `salvaged` is empty."""
    salvaged: tuple[Import, ...] = ()
    """The unindented imports of a file that does not parse. Their line numbers mean nothing."""
    symbols: tuple[Symbol, ...] = ()
    """Functions, classes and methods, and assignments at the top level, in source order."""
    imports: tuple[Import, ...] = ()
    uses: tuple[Use, ...] = ()
    names: frozenset[str] = frozenset()
    """Bound at the top level by anything but an import."""
    exports: frozenset[str] | None = None
    """`__all__`, where it is written out in full."""
    plants: frozenset[tuple[str, str]] = frozenset()
    """The last name of another module, and an attribute that this file sets on it, or `*`."""
    dynamic: bool = False
    """It may have names that its source does not show."""
    edits_path: bool = False
    """It changes where top-level modules are looked for."""
    edits_modules: bool = False
    """It may provide modules that have no file of their own."""
    script: bool = False
    """It looks meant to be run by its path."""
    own_environment: bool = False
    """It declares its dependencies inline (PEP 723)."""

    def enclosing(self, line: int) -> str:
        """The innermost symbol that holds `line`, or `""`."""
        inward = (s.name for s in reversed(self.symbols) if s.first_line <= line <= s.last_line)
        return next(inward, "")

    def symbol(self, name: str) -> Symbol | None:
        """The last definition of `name`, which is the one that counts after any overloads."""
        return next((symbol for symbol in reversed(self.symbols) if symbol.name == name), None)
