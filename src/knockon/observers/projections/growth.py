"""What the observers of growth have in common.

Growth in what it takes to run the project: services, settings and environment variables.

Growth of the security surface: ways in, ways to run things, and others' code.

Carries a count forward at the pace that it has kept so far.
"""

import re
import time
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

from knockon.codemap.parsing import decode
from knockon.observers.base import MAX_FILE_BYTES, Analysis, Scene
from knockon.observers.projections.inventory import (
    Item,
    Script,
    added,
    counts,
    deployed,
    is_deployment,
    is_script,
    item,
    lists_requirements,
    operations_of,
    requirements,
    server_of,
    surface_of,
)
from knockon.observers.protocol import BuiltInTraits, Context
from knockon.project.file_kinds import is_aside
from knockon.project.tree_view import Sources
from knockon.schemas.observations import (
    Answer,
    Layer,
    Observation,
    Point,
    Projection,
    Severity,
    Sighting,
)
from knockon.schemas.tree import Tree, tree_before
from knockon.workspace.mirror.mirror import Mirror

_MAX_FILES_KEPT = 30_000
_HORIZON_HOURS = 4

Listing = tuple[Item, ...] | None
"""A file's items, or `None` if it does not parse."""
_NOBODY_HAS_TO_SET = re.compile(
    r"PATH|HOME|PWD|USER(NAME|PROFILE)?|LOGNAME|SHELL|TERM|LANG|TZ|TMPDIR|TE?MP|CI|EDITOR|VISUAL"
    r"|PAGER|LESS|COLUMNS|LINES|(NO|FORCE)_COLOR|(LOCAL)?APPDATA|NODE_ENV|VIRTUAL_ENV"
    r"|(LC_|XDG_|PYTHON|PYTEST_)\w+"
)

_LEAST_POINTS = 3
_LEAST_SHARE_OF_HORIZON = 1 / 8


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
        before = self._survey(sources, tree_before(sources.tree, scene.changes))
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


_OPERATIONS_KINDS = {
    "service": Kind(
        measure="services",
        message="A new service to run: {}.",
        severity="medium",
        score=3,
        once=True,
    ),
    "backend": Kind(
        measure="backends",
        message="A new client library, which needs a server: {}.",
        severity="medium",
        score=3,
        once=True,
    ),
    "variable": Kind(
        measure="variables",
        message="A new environment variable: {}.",
        severity="medium",
        score=2,
        once=True,
    ),
    "setting": Kind(
        measure="settings", message="A new setting: {}.", severity="low", score=1, once=True
    ),
}


def _operations_reads(path: str) -> bool:
    return (
        path.endswith(".py") or is_script(path) or lists_requirements(path) or is_deployment(path)
    )


def _operations_idle(tree: Tree) -> str:
    return (
        ""
        if any(map(_operations_reads, tree))
        else "There is no code or deployment file that it can read."
    )


class OperationsObserver(Growth):
    name = "operations"
    description = "Counts services, settings and environment variables."
    growing = "Services, settings and environment variables"
    kinds = _OPERATIONS_KINDS
    traits = BuiltInTraits(
        advisory=True,
        declines={"services": 3, "backends": 3, "variables": 8, "settings": 15},
        idle=_operations_idle,
    )

    def _reads(self, path: str) -> bool:
        return _operations_reads(path)

    def _list(self, path: str, blob: str) -> Listing:
        if (items := self._everything(path, blob)) is None:
            return None
        return tuple(
            each
            for each in items
            if each.kind != "variable" or not _NOBODY_HAS_TO_SET.fullmatch(each.name)
        )

    def _everything(self, path: str, blob: str) -> Iterable[Item] | None:
        if lists_requirements(path):
            listed = requirements(self._codemap, path, blob)
            return None if listed is None else _backends(path, listed)
        text = decode(self._codemap.read(blob))
        if is_script(path):
            script = Script(path, text)
            return [*script.variables(), *_backends(path, script.imports())]
        if not path.endswith(".py"):
            return deployed(path, text)
        outline = self._codemap.outline(blob)
        imports = ((each.module[0], each.line) for each in outline.imports if not each.level)
        return [*operations_of(path, text), *_backends(path, imports)] if outline.parsed else None


def _backends(path: str, libraries: Iterable[tuple[str, int | None]]) -> list[Item]:
    servers = ((server_of(name), line) for name, line in libraries)
    return [item("backend", server, path, line) for server, line in servers if server]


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
    traits = BuiltInTraits(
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
