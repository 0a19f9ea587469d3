"""Growth of the security surface: ways in, ways to run things, and others' code."""

from knockon.codemap.parsing import decode
from knockon.observers.projections.growth import Growth, Kind, Listing
from knockon.observers.projections.inventory import item
from knockon.observers.projections.inventory_javascript import Script, is_script
from knockon.observers.projections.inventory_python import surface_of
from knockon.observers.projections.inventory_requirements import lists_requirements, requirements
from knockon.observers.protocol import Traits
from knockon.schemas.tree import Tree

_SURFACE_KINDS = {
    "route": Kind(measure="routes", message="A new route: {}.", severity="medium", score=2),
    "subprocess": Kind(
        measure="subprocesses", message="A new subprocess: {}.", severity="medium", score=3
    ),
    "deserialisation": Kind(
        measure="deserialisations",
        message="New deserialisation that its input can make run code: {}.",
        severity="medium",
        score=3,
    ),
    "dependency": Kind(
        measure="dependencies", message="A new dependency: {}.", severity="low", score=1, once=True
    ),
}


def _surface_reads(path: str) -> bool:
    return path.endswith(".py") or is_script(path) or lists_requirements(path)


def _surface_idle(tree: Tree) -> str:
    return "" if any(map(_surface_reads, tree)) else "There is no Python, JavaScript or TypeScript."


class SurfaceObserver(Growth):
    name = "surface"
    description = "Counts routes, subprocesses, deserialisation and dependencies."
    growing = "Routes, subprocesses, deserialisation and dependencies"
    kinds = _SURFACE_KINDS
    traits = Traits(
        advisory=True,
        declines={"routes": 10, "subprocesses": 5, "deserialisations": 3, "dependencies": 5},
        idle=_surface_idle,
    )

    def _reads(self, path: str) -> bool:
        return _surface_reads(path)

    def _list(self, path: str, blob: str) -> Listing:
        if lists_requirements(path):
            if (listed := requirements(self._codemap, path, blob)) is None:
                return None
            return tuple(item("dependency", name, path, line) for name, line in listed)
        text = decode(self._codemap.read(blob))
        if is_script(path):
            return tuple(Script(path, text).surface())
        return tuple(surface_of(path, text)) if self._codemap.outline(blob).parsed else None
