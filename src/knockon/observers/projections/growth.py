"""The `operations` and `surface` observers, which count what a project runs and exposes."""

import re
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

from knockon.codemap.parsing import decode
from knockon.observers.base import Analysis, Codebase, idle_without, is_readable
from knockon.observers.projections import inventory
from knockon.observers.projections.inventory import Item, is_deployment, lists_requirements
from knockon.observers.projections.scripts import is_script, script_operations, script_surface
from knockon.observers.protocol import BuiltInTraits, Context
from knockon.project.file_kinds import is_aside
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Answer, Layer, Observation, Point, Projection, Sighting
from knockon.schemas.tree import Tree, tree_before
from knockon.workspace.mirror.mirror import Mirror

_MAX_FILES_KEPT = 30_000
_HORIZON_HOURS = 4

Listing = Sequence[Item] | None
"""A file's items, or `None` if it does not parse."""
# Environment variables that nobody has to set for the project.
_AMBIENT = re.compile(
    r"PATH|HOME|PWD|USER(NAME|PROFILE)?|LOGNAME|SHELL|TERM|LANG|TZ|TMPDIR|TE?MP|CI|EDITOR|VISUAL"
    r"|PAGER|LESS|COLUMNS|LINES|(NO|FORCE)_COLOR|(LOCAL)?APPDATA|NODE_ENV|VIRTUAL_ENV"
    r"|(LC_|XDG_|PYTHON|PYTEST_)\w+"
)

_LEAST_POINTS = 3
_LEAST_SHARE_OF_HORIZON = 1 / 8


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind of item: how it is counted, and what is said of a new one."""

    measure: str
    message: str
    """With `{}` for the item's name."""
    score: float
    once: bool = False
    """However many places name it, it is one thing."""


_OPERATIONS_KINDS = {
    "service": Kind("services", "A new service to run: {}.", score=3, once=True),
    "backend": Kind(
        "backends", "A new client library, which needs a server: {}.", score=3, once=True
    ),
    "variable": Kind("variables", "A new environment variable: {}.", score=2, once=True),
    "setting": Kind("settings", "A new setting: {}.", score=1, once=True),
}
_SURFACE_KINDS = {
    "route": Kind("routes", "A new route: {}.", score=2),
    "subprocess": Kind("subprocesses", "A new subprocess: {}.", score=3),
    "deserialisation": Kind(
        "deserialisations", "New deserialisation that its input can make run code: {}.", score=3
    ),
    "dependency": Kind("dependencies", "A new dependency: {}.", score=1, once=True),
}


class Growth(Analysis):
    """An observer that counts items, and reports those that the baseline did not have."""

    layer: ClassVar[Layer] = "projected"
    suffixes: ClassVar[tuple[str, ...]] = ("",)
    kinds: ClassVar[Mapping[str, Kind]]
    reads: ClassVar[Callable[[str], bool]]
    growing: ClassVar[str]
    """What the projection calls the items."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._once = {name for name, kind in self.kinds.items() if kind.once}
        self._listing = lru_cache(_MAX_FILES_KEPT)(self._list)
        self._last_read: Mapping[str, Sequence[Item]] = {}

    async def probe(self, mirror: Mirror, wanted: Sequence[Sighting]) -> Sequence[Answer]:
        last_read = self._last_read
        try:
            return await super().probe(mirror, wanted)
        finally:
            self._last_read = last_read

    @abstractmethod
    def _list(self, path: str, blob: str) -> Listing: ...

    def _analyse(self, codebase: Codebase) -> Observation:
        sources = codebase.sources
        now = self._listings(sources, sources.tree)
        before = self._listings(sources, tree_before(sources.tree, codebase.changes))
        unchecked = frozenset(path for path, items in now.items() if items is None)
        # A broken file is taken to hold what it last did, so that no measure jumps.
        self._last_read = read = {
            path: items or self._last_read.get(path, before.get(path) or ())
            for path, items in now.items()
        }
        # Nothing is known to be new in a file that was broken at the baseline.
        old = [i for path, items in before.items() for i in items or read.get(path, ())]
        items = [each for listing in read.values() for each in listing]
        new = inventory.added(old, items, self._once)
        totals = inventory.counts(items, self._once)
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
            sightings=tuple(self._sighting(sources, i) for i in new if i.path not in unchecked),
            unchecked=unchecked,
            measures=(
                *((kind.measure, totals[name]) for name, kind in self.kinds.items()),
                ("added", len(new)),
            ),
            projections=(projection,),
        )

    def _listings(self, sources: Sources, tree: Tree) -> dict[str, Listing]:
        """The files that have items or do not parse, in order."""
        listings = {
            path: self._listing(path, entry.blob)
            for path, entry in tree.items()
            if is_readable(entry) and type(self).reads(path) and not is_aside(path)
        }
        relevant = sorted(path for path, items in listings.items() if items or items is None)
        return {path: listings[path] for path in sources.not_ignored(relevant)}

    def _sighting(self, sources: Sources, new: Item) -> Sighting:
        kind = self.kinds[new.kind]
        return sources.sighting(
            new.path,
            new.line,
            rule=new.kind,
            message=kind.message.format(new.name),
            severity="medium" if kind.score > 1 else "low",
            score=kind.score,
            advice=True,
        )


def _has_surface(path: str) -> bool:
    return path.endswith(".py") or is_script(path) or lists_requirements(path)


def _has_operations(path: str) -> bool:
    return _has_surface(path) or is_deployment(path)


class OperationsObserver(Growth):
    """Watches the growth in what it takes to run the project."""

    name = "operations"
    description = "Counts services, settings and environment variables."
    growing = "Services, settings and environment variables"
    kinds = _OPERATIONS_KINDS
    reads = _has_operations
    traits = BuiltInTraits(
        advisory=True,
        declines={"services": 3, "backends": 3, "variables": 8, "settings": 15},
        idle=idle_without(reads, "There is no code or deployment file that it can read."),
    )

    def _list(self, path: str, blob: str) -> Listing:
        if (items := self._everything(path, blob)) is None:
            return None
        return [i for i in items if i.kind != "variable" or not _AMBIENT.fullmatch(i.name)]

    def _everything(self, path: str, blob: str) -> Listing:
        if lists_requirements(path):
            listed = inventory.requirements(self._codemap, path, blob)
            return None if listed is None else inventory.backends(path, listed)
        text = decode(self._codemap.read(blob))
        if is_script(path):
            return script_operations(path, text)
        if not path.endswith(".py"):
            return inventory.deployed(path, text)
        outline = self._codemap.outline(blob)
        imports = ((each.module[0], each.line) for each in outline.imports if not each.level)
        if not outline.parsed:
            return None
        return [*inventory.operations_of(path, text), *inventory.backends(path, imports)]


class SurfaceObserver(Growth):
    """Watches the growth of the security surface: ways in, ways to run code, and others' code."""

    name = "surface"
    description = "Counts routes, subprocesses, deserialisation and dependencies."
    growing = "Routes, subprocesses, deserialisation and dependencies"
    kinds = _SURFACE_KINDS
    reads = _has_surface
    traits = BuiltInTraits(
        advisory=True,
        declines={"routes": 10, "subprocesses": 5, "deserialisations": 3, "dependencies": 5},
        idle=idle_without(reads, "There is no Python, JavaScript or TypeScript."),
    )

    def _list(self, path: str, blob: str) -> Listing:
        if lists_requirements(path):
            if (listed := inventory.requirements(self._codemap, path, blob)) is None:
                return None
            return tuple(inventory.item("dependency", name, path, line) for name, line in listed)
        text = decode(self._codemap.read(blob))
        if is_script(path):
            return script_surface(path, text)
        if not self._codemap.outline(blob).parsed:
            return None
        return list(inventory.surface_of(path, text))


def at_this_pace(
    name: str,
    what: str,
    points: Sequence[Point],
    *,
    value: float,
    now: float,
    horizon: str,
    horizon_s: float,
) -> Projection:
    """A straight line from the oldest point through today's `value`. It never goes below zero."""
    span_s = max(0, now - points[0].time) if points else 0
    needed_s = horizon_s * _LEAST_SHARE_OF_HORIZON
    inputs = (("now", value), ("points", len(points)), ("span_hours", round(span_s / 3600, 2)))
    if len(points) < _LEAST_POINTS or span_s < needed_s:
        text = (
            f"{what}: {value:g} now, and not enough data to look {horizon} ahead. That takes "
            f"{_LEAST_POINTS} runs over {_duration(needed_s)}."
        )
        return Projection(name=name, horizon=horizon, value=None, inputs=inputs, text=text)
    first = points[0].value
    ahead = round(max(0, value + (value - first) * horizon_s / span_s), 1)
    return Projection(
        name=name,
        horizon=horizon,
        value=ahead,
        inputs=(*inputs, ("first", first)),
        text=(
            f"{what}: from {first:g} to {value:g} in {_duration(span_s)}. "
            f"At that pace, {ahead:g} in {horizon}."
        ),
    )


def _duration(seconds: float) -> str:
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.0f} hours" if seconds < 3 * 86400 else f"{seconds / 86400:.0f} days"
