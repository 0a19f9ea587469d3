"""The record of a mission that changed a project's architecture."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from posixpath import basename, dirname

from knockon.adaptation.plans.file.reading import Written
from knockon.codemap.codemap import CodeMap
from knockon.codemap.modules import Modules
from knockon.missions.documents.markdown import named, one_line
from knockon.missions.documents.research_orientation import is_for_testing
from knockon.missions.documents.research_references import SOURCE_SUFFIXES
from knockon.project.manifests import is_manifest, read_manifest
from knockon.schemas.missions import Mission
from knockon.schemas.tree import Change, Entry, Tree, apply_changes
from knockon.workspace.diff.renames import find_renames

MAX_LINES = 30


@dataclass(frozen=True, slots=True)
class _Blobs:
    get: Callable[[str], bytes]


def decision_record(
    mission: Mission,
    changes: Sequence[Change],
    before: Tree,
    roots: Sequence[str],
    codemap: CodeMap,
    written: Written | None,
) -> str:
    """Markdown, or nothing unless modules, imports between packages or dependencies changed."""
    after = dict(before)
    apply_changes(after, changes)
    sources = [change for change in changes if _is_module(change.path) and not change.only_folder]
    old, new = (Modules(tree, roots, codemap.outline) for tree in (before, after))
    effects = [
        *_modules(sources, codemap),
        *_imports(sources, old, new),
        *(line for change in changes for line in _dependencies(change, codemap)),
    ]
    if not effects:
        return ""
    goal = written.contract.goal if written else mission.task
    day = datetime.fromtimestamp(mission.ended or mission.started, UTC).date()
    review = "A person reviewed the plan." if mission.reviewed else "No person reviewed a plan."
    steps = [step.intent for step in written.steps] if written else []
    risks = [f"Risk: {risk}" for risk in written.contract.risks] if written else []
    parts = [
        f"# {one_line(goal, 100)}",
        f"Mission {mission.id}, {day}. {review}",
        "## Context",
        f"The task: {one_line(mission.task, 2_000)}",
        _listed(mission.answers),
        "## Decision",
        one_line(goal, 2_000) if written else "It was done in one session, with no plan.",
        _listed(steps),
        "## Consequences",
        _listed(effects),
        _listed(risks),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _listed(lines: Sequence[str]) -> str:
    rest = [f"and {len(lines) - MAX_LINES:,} more"] * (len(lines) > MAX_LINES)
    return "\n".join(f"- {one_line(line, 600)}" for line in [*lines[:MAX_LINES], *rest])


def _is_module(path: str) -> bool:
    return path.endswith(SOURCE_SUFFIXES) and not is_for_testing(path)


def _modules(sources: Sequence[Change], codemap: CodeMap) -> Iterator[str]:
    moves = find_renames(sources, _Blobs(codemap.read))
    arrivals = set(moves.values())
    for change in sources:
        path = change.path
        is_package = basename(path) == "__init__.py" and "/" in path
        what = f"The package {named([dirname(path)])}" if is_package else named([path])
        if path in moves:
            goal = dirname(moves[path]) if is_package else moves[path]
            yield f"{what} moved to {named([goal])}."
        elif not change.before and path not in arrivals:
            yield f"{what} was added."
        elif not change.after:
            yield f"{what} was removed."


def _imports(sources: Sequence[Change], old: Modules, new: Modules) -> Iterator[str]:
    for folder in sorted({dirname(c.path) for c in sources if c.path.endswith(".py")}):
        then, now = _used_by(folder, old), _used_by(folder, new)
        for verb, others in (("now imports", now - then), ("no longer imports", then - now)):
            for other in sorted(others):
                yield f"{_package(folder)} {verb} {_package(other)}."


def _package(folder: str) -> str:
    return named([folder or "./"])


def _used_by(folder: str, modules: Modules) -> set[str]:
    """The other folders that its files import from. Packages passed on the way do not count."""
    return {
        dirname(used)
        for path in filter(_is_module, modules.sources.get(folder, ()))
        for wanted in modules.outline(path).imports
        for used in list(modules.files_run_by(path, wanted))[-1:]
    } - {folder}


def _dependencies(change: Change, codemap: CodeMap) -> Iterator[str]:
    then, now = (_declared(change.path, entry, codemap) for entry in (change.before, change.after))
    if then is None or now is None:
        return
    where = named([change.path])
    for name in sorted(then.keys() | now.keys()):
        if name not in then:
            yield f"{where} now declares {named(now[name])}."
        elif name not in now:
            yield f"{where} no longer declares {named(then[name])}."
        elif then[name] != now[name]:
            yield f"{where} declares {named(now[name])} instead of {named(then[name])}."


def _declared(path: str, entry: Entry | None, codemap: CodeMap) -> dict[str, list[str]] | None:
    """Each dependency's requirements, or `None` if the file cannot be read."""
    if entry is None or not (is_manifest(path) or basename(path) == "package.json"):
        return {}
    if entry.kind != "file":
        return None
    if is_manifest(path):
        manifest = read_manifest(codemap, path, entry.blob)
        if manifest.broken:
            return None
        pairs = [
            (each.name, f"{each.name}{each.requirement.specifier}") for each in manifest.declared
        ]
    else:
        try:
            tables = json.loads(codemap.read(entry.blob))
            pairs = [
                (name, f"{name}@{version}")
                for key, table in tables.items()
                if key.lower().endswith("dependencies") and isinstance(table, dict)
                for name, version in table.items()
            ]
        except (ValueError, AttributeError, RecursionError):
            return None
    found: dict[str, list[str]] = {}
    for name, requirement in sorted(set(pairs)):
        found.setdefault(name, []).append(requirement)
    return found
