"""Reads what mypy prints, and turns its errors into sightings."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from knockon.codemap.imports import ImportGraph
from knockon.codemap.modules import Modules
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Sighting

_LINE = re.compile(
    r"(.+?)(?::(-?\d{1,9})(?::\d{1,9}){0,3})?: (error|note): (.*?)(?:  \[([a-z0-9-]+)\])?"
)
_SUMMARY = re.compile(r"^(?:Success: no issues|Found (\d{1,9}) errors? in)", re.M)
_SUGGESTION = re.compile(r"; (maybe|did you mean) .*| \(did you mean .*")
_MAX_RELATED = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Error:
    path: str
    line: int | None
    code: str
    message: str
    notes: tuple[str, ...] = ()


def parse_errors(output: str, sources: Sources) -> list[Error]:
    errors: list[Error] = []
    lines = output.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    for match in filter(None, map(_LINE.fullmatch, lines)):
        path, line = sources.relative(match[1]), max(int(match[2] or 0), 0) or None
        if match[3] == "error":
            errors.append(Error(path=path, line=line, code=match[5] or "misc", message=match[4]))
        elif errors and (errors[-1].path, errors[-1].line) == (path, line):
            errors[-1] = replace(errors[-1], notes=(*errors[-1].notes, match[4]))
    return errors


def is_whole(output: str, errors: Sequence[Error]) -> bool:
    """Whether mypy got as far as its summary, and every error that it counted was understood."""
    summary = _SUMMARY.search(output)
    return summary is not None and int(summary[1] or 0) <= len(errors)


def sightings_of(
    errors: Iterable[Error], sources: Sources, roots: Sequence[str]
) -> tuple[Sighting, ...]:
    modules = Modules(sources.tree, roots, sources.codemap.outline)
    definitions = _Definitions(modules, sources)
    return tuple(
        sources.sighting(
            error.path,
            error.line,
            rule=error.code,
            message=error.message,
            identity=_SUGGESTION.sub("", error.message),
            detail="\n".join(error.notes),
            severity="medium",
            related=definitions.behind(error),
        )
        # A warm run prints files in another order than a cold one.
        for error in sorted(errors, key=lambda e: (e.path, e.line or 0, e.code, e.message))
    )


class _Definitions:
    """Finds the files that define what an error talks about."""

    def __init__(self, modules: Modules, sources: Sources) -> None:
        self._sources = sources
        self._modules = modules
        self._graph = ImportGraph(modules)
        self._names: dict[str, frozenset[str]] = {}

    def behind(self, error: Error) -> list[str]:
        quoted = re.findall(r'"([^"]+)"', error.message)
        names = {name for text in quoted for name in re.findall(r"\w+", text)}
        found = list(self._modules_named(error))
        direct = sorted(self._graph.imports(error.path) - {error.path})
        found += [path for path in direct if not names.isdisjoint(self._defined_in(path))]
        if not found:
            further = sorted({path for near in direct for path in self._graph.imports(near)})
            found = [path for path in further if not names.isdisjoint(self._defined_in(path))]
        return (found or self._used_on_line(error))[:_MAX_RELATED]

    def _modules_named(self, error: Error) -> Iterator[str]:
        text = " ".join((error.message, *error.notes))
        for dotted in re.findall(r'(?:Module|defined in) "([\w.]+)"', text):
            top, *rest = dotted.split(".")
            module = next(iter(self._modules.top_level(self._modules.bases(error.path), top)), None)
            for name in rest:
                module = module and self._modules.child(module, name)
            if module and module.file:
                yield module.file

    def _used_on_line(self, error: Error) -> list[str]:
        """The message names only types, so the culprit may be whatever the line calls."""
        outline = self._modules.outline(error.path)
        words = set(re.findall(r"\w+", self._sources.line(error.path, error.line)))
        used = (each for each in outline.imports if (each.binds or each.name) in words)
        return [f for each in used for f in [*self._modules.files_run_by(error.path, each)][-1:]]

    def _defined_in(self, path: str) -> frozenset[str]:
        if path not in self._names:
            symbols = self._modules.outline(path).symbols
            self._names[path] = frozenset(s.name for s in symbols if "." not in s.name)
        return self._names[path]
