"""Lets a project's outlines share the names and paths that they all repeat."""

from dataclasses import replace
from functools import lru_cache
from sys import intern
from typing import Any

from knockon.codemap.outline import Import, Outline, Use

_NONE: frozenset[Any] = frozenset()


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
