"""The operator's layers, and the imports that point up through them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from knockon.codemap.modules import folders_above
from knockon.observers.structure.analysis import Structure


class Layers:
    """The configured layers, by dotted name from the top down."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self._rank = lru_cache(100_000)(self._find_rank)

    def ranks(self, structure: Structure) -> dict[str, int]:
        """For each module that is in a layer, that layer's position."""
        ranks = ((path, self._rank(path, _bases(path, structure))) for path in structure.facts)
        return {path: rank for path, rank in ranks if rank is not None} if self.names else {}

    def _find_rank(self, path: str, bases: tuple[str, ...]) -> int | None:
        """The most specific layer counts, so that one may be carved out of another."""
        modules = [path[len(base) :].lstrip("/")[: -len("py")].replace("/", ".") for base in bases]
        fitting = [n for n in self.names if any(each.startswith(f"{n}.") for each in modules)]
        return self.names.index(max(fitting, key=len)) if fitting else None


def upward_imports(structure: Structure, ranks: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Each import of a higher layer by a lower one: the module, and the one that it imports."""
    for path, rank in ranks.items():
        for target in structure.graph.imports[path]:
            if ranks.get(target, rank) < rank:
                yield path, target


def _bases(path: str, structure: Structure) -> tuple[str, ...]:
    """The folders that the module's dotted name may start in."""
    above = list(folders_above(path))
    packages = [
        n for n, folder in enumerate(above[:-1]) if f"{folder}/__init__.py" in structure.entries
    ]
    outside = above[packages[-1] + 1 :][:1] if packages else []
    return (*outside, *(root for root in structure.roots if root in above))
