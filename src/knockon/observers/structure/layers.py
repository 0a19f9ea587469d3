"""The operator's layers, and the imports that point up through them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from knockon.codemap.modules import folders_above
from knockon.observers.structure.analysis import Shape


@dataclass(frozen=True, slots=True, kw_only=True)
class Breach:
    path: str
    line: int
    target: str
    lower: str
    upper: str


class Layers:
    def __init__(self, names: Sequence[str]) -> None:
        """From the top down."""
        self.names = tuple(names)
        self._rank = lru_cache(100_000)(self._find_rank)

    def ranks(self, shape: Shape) -> dict[str, int]:
        """For each module that is in a layer, that layer's position."""
        ranks = ((path, self._rank(path, _bases(path, shape))) for path in shape.facts)
        return {path: rank for path, rank in ranks if rank is not None} if self.names else {}

    def breaches(self, shape: Shape, ranks: dict[str, int]) -> Iterator[Breach]:
        for path, rank in ranks.items():
            for target in shape.graph.imports[path]:
                if ranks.get(target, rank) < rank:
                    yield Breach(
                        path=path,
                        line=shape.links[path][target].line,
                        target=target,
                        lower=self.names[rank],
                        upper=self.names[ranks[target]],
                    )

    def _find_rank(self, path: str, bases: tuple[str, ...]) -> int | None:
        """The most specific layer counts, so that one may be carved out of another."""
        modules = [path[len(base) :].lstrip("/")[: -len("py")].replace("/", ".") for base in bases]
        fitting = [n for n in self.names if any(each.startswith(f"{n}.") for each in modules)]
        return self.names.index(max(fitting, key=len)) if fitting else None


def _bases(path: str, shape: Shape) -> tuple[str, ...]:
    """The folders that the module's dotted name may start in."""
    above = list(folders_above(path))
    packages = [
        n for n, folder in enumerate(above[:-1]) if f"{folder}/__init__.py" in shape.entries
    ]
    outside = above[packages[-1] + 1 :][:1] if packages else []
    return (*outside, *(root for root in shape.roots if root in above))
