"""What one Python file defines and imports.

Lets a project's outlines share the names and paths that they all repeat.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from sys import intern
from typing import Any

_NONE: frozenset[Any] = frozenset()


class Guard(IntEnum):
    """How ready the code is for an import to fail."""

    NONE = 0
    CONDITIONAL = 1
    """It runs only sometimes, so a third-party module may well be optional."""
    EXPECTED = 2
    """Failure is caught, or the line is for another platform, version or a type checker."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Symbol:
    name: str
    """Dotted from the module's top level: `Cart.total`."""
    first_line: int
    last_line: int
    digest: str
    """Fingerprint of its source, decorators included, wherever in the file it stands."""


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


@dataclass(frozen=True, slots=True, kw_only=True)
class Use:
    """Attributes read from an imported name: `m.a.b` after `import m`."""

    origin: Import
    attributes: tuple[str, ...]
    line: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Outline:
    parsed: bool
    """If not, nothing is known about the file, and every other field is empty."""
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
        """The last definition of `name`, which is the one that stands after any overloads."""
        return next((symbol for symbol in reversed(self.symbols) if symbol.name == name), None)


def shared(outline: Outline) -> Outline:
    """An equal outline that takes less memory."""
    imports = {each: _import(each) for each in outline.imports}
    return replace(
        outline,
        imports=tuple(imports[each] for each in outline.imports),
        uses=tuple(
            Use(
                origin=imports.get(use.origin, use.origin),
                attributes=_dotted(use.attributes),
                line=use.line,
            )
            for use in outline.uses
        ),
        names=frozenset(map(intern, outline.names)) or _NONE,
        plants=outline.plants or _NONE,
    )


def _import(found: Import) -> Import:
    return replace(
        found, module=_dotted(found.module), name=intern(found.name), binds=intern(found.binds)
    )


@lru_cache(4096)
def _dotted(parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(intern, parts))
