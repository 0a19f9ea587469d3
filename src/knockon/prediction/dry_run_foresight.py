"""The findings that a rehearsed edit would bring, as far as reading the code can tell."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from knockon.codemap.imports_dependents import Dependents
from knockon.codemap.modules import Modules
from knockon.codemap.outline import Outline
from knockon.codemap.scanner import scan
from knockon.observers import syntax_formats
from knockon.prediction.dry_run import MAX_BYTES, DryRun
from knockon.project.installed import Installed
from knockon.project.resolution import FileCheck, Problem, Surroundings, outward_face
from knockon.schemas.tree import Change, Entry

_ALONE = Surroundings(plants=frozenset(), test_folders=(), loose_folders=())
_MAX_CHECKED = 500


def foresee(
    rehearsal: DryRun,
    dependents: Dependents,
    outline: Callable[[str], Outline],
    installed: Installed,
) -> list[str]:
    """Only what is new: a problem that the files have already is left out."""
    drafted = cache(lambda blob: scan(rehearsal.read(blob)))
    before = Modules(dependents.tree, dependents.roots, outline, installed.aliases)
    after = Modules(
        rehearsal,
        dependents.roots,
        lambda blob: drafted(blob) if rehearsal.is_new(blob) else outline(blob),
        installed.aliases,
    )
    changes = rehearsal.changes()
    omens = [
        f"This leaves {change.path} with a syntax error."
        for change in changes
        if _stops_parsing(change, rehearsal, before, after)
    ]
    sources = [change.path for change in changes if change.path.endswith(".py")]
    reshaped = [
        path
        for path in sources
        if outward_face(before.outline(path)) != outward_face(after.outline(path))
    ]
    sufferers: dict[str, list[str]] = {}
    for path in [*sources, *sorted(dependents.direct(reshaped) - {*sources})][:_MAX_CHECKED]:
        problems = FileCheck(path, after, installed, _ALONE).problems() if path in rehearsal else []
        old = FileCheck(path, before, installed, _ALONE).problems() if problems else []
        for problem in problems:
            if all(problem.message != known.message for known in old):
                loss = _loss(problem, reshaped, before, after)
                sufferers.setdefault(loss or problem.message, []).append(path)
    return [*omens, *_describe(sufferers)]


def _stops_parsing(change: Change, rehearsal: DryRun, before: Modules, after: Modules) -> bool:
    language = syntax_formats.dialect(change.path)

    def parses(entry: Entry | None, modules: Modules) -> bool:
        if entry is None or entry.kind != "file" or entry.size > MAX_BYTES:
            return True
        if language in ("py", "pyi"):
            return modules.outline(change.path).parsed
        return syntax_formats.check(rehearsal.read(entry.blob), language) in (
            None,
            syntax_formats.UNCHECKED,
        )

    known = language in ("py", "pyi", "json", "jsonc", "toml", "yaml")
    return known and not parses(change.after, after) and parses(change.before, before)


def _loss(problem: Problem, reshaped: Sequence[str], before: Modules, after: Modules) -> str:
    """What the edit takes away that the problem is about, if it does."""
    quoted = re.findall(r"'([^']*)'", problem.message)
    name = quoted[-1 if problem.rule == "missing-attribute" else 0]
    for path in reshaped:
        if path in problem.related and path in before.tree:
            outline = before.outline(path)
            if path not in after.tree:
                return f"This removes {path}"
            if name in outline.names or any(each.binds == name for each in outline.imports):
                return f"This removes `{name}` from {path}"
    return ""


def _describe(sufferers: dict[str, list[str]]) -> Iterator[str]:
    for what, repeated in sufferers.items():
        paths = list(dict.fromkeys(repeated))
        listed = ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if paths[3:] else "")
        if what.startswith("This removes"):
            users = "1 file imports" if len(paths) == 1 else f"{len(paths)} files import"
            yield f"{what}, which {users}: {listed}."
        else:
            yield f"An import in {listed} would fail. {what}."
