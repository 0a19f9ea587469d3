"""What the observers of growth have in common."""

import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

from knockon.observers.base_analysis import MAX_FILE_BYTES, Analysis, Scene
from knockon.observers.projections.growth_pace import at_this_pace
from knockon.observers.projections.inventory import Item, added, counts
from knockon.observers.protocol_context import Context
from knockon.project.file_kinds import baseline_tree, is_aside
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Answer, Layer, Observation, Severity, Sighting
from knockon.schemas.tree import Tree
from knockon.workspace.mirror.mirror import Mirror

_MAX_FILES_KEPT = 30_000
_HORIZON_HOURS = 4

Listing = tuple[Item, ...] | None
"""A file's items, or `None` if it does not parse."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Kind:
    measure: str
    message: str
    """With `{}` for the item's name."""
    severity: Severity
    score: float
    once: bool = False
    """However many places name it, it is one thing."""


class Growth(Analysis):
    """Measures all the items, and sights those that the baseline did not have."""

    layer: ClassVar[Layer] = "projected"
    suffixes: ClassVar[tuple[str, ...]] = ("",)
    kinds: ClassVar[Mapping[str, Kind]]
    growing: ClassVar[str]
    """What the projection calls the items."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._once = {name for name, kind in self.kinds.items() if kind.once}
        self._listing = lru_cache(_MAX_FILES_KEPT)(self._list)
        self._last_read: Mapping[str, tuple[Item, ...]] = {}

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        last_read = self._last_read
        try:
            return await super().probe(mirror, wanted)
        finally:
            self._last_read = last_read

    @abstractmethod
    def _reads(self, path: str) -> bool: ...

    @abstractmethod
    def _list(self, path: str, blob: str) -> Listing: ...

    def _analyse(self, scene: Scene) -> Observation:
        sources = scene.sources
        now = self._survey(sources, sources.tree)
        before = self._survey(sources, baseline_tree(sources.tree, scene.changes))
        unchecked = frozenset(path for path, items in now.items() if items is None)
        # A broken file is taken to hold what it last did, so that no measure jumps.
        self._last_read = read = {
            path: items or self._last_read.get(path, before.get(path) or ())
            for path, items in now.items()
        }
        # Nothing is known to be new in a file that was broken at the baseline.
        old = [i for path, items in before.items() for i in items or read.get(path, ())]
        items = [each for listing in read.values() for each in listing]
        new = added(old, items, self._once)
        totals = counts(items, self._once)
        projection = at_this_pace(
            "added",
            f"{self.growing} added since the baseline",
            self._past.series("added"),
            value=len(new),
            now=time.time(),
            horizon=f"{_HORIZON_HOURS} hours",
            horizon_s=_HORIZON_HOURS * 3600,
        )
        return Observation(
            status="complete",
            sightings=tuple(self._sight(sources, i) for i in new if i.path not in unchecked),
            unchecked=unchecked,
            measures=(
                *((kind.measure, totals[name]) for name, kind in self.kinds.items()),
                ("added", len(new)),
            ),
            projections=(projection,),
        )

    def _survey(self, sources: Sources, tree: Tree) -> dict[str, Listing]:
        """The files that have items or do not parse, in order."""
        listings = {
            path: self._listing(path, entry.blob)
            for path, entry in tree.items()
            if entry.kind == "file"
            and entry.size <= MAX_FILE_BYTES
            and self._reads(path)
            and not is_aside(path)
        }
        telling = sorted(path for path, items in listings.items() if items != ())
        return {path: listings[path] for path in sources.not_ignored(telling)}

    def _sight(self, sources: Sources, new: Item) -> Sighting:
        kind = self.kinds[new.kind]
        return sources.sighting(
            new.path,
            new.line,
            rule=new.kind,
            message=kind.message.format(new.name),
            severity=kind.severity,
            score=kind.score,
            advice=True,
        )
