"""The map of a project that research starts from."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from posixpath import basename, splitext

from knockon.codemap.imports_dependents import Dependents
from knockon.codemap.modules import is_test
from knockon.codemap.outline import Outline, Symbol
from knockon.missions.documents.markdown import named
from knockon.missions.documents.markdown_keywords import keywords
from knockon.missions.documents.research_references import SOURCE_SUFFIXES, mentioned

MAX_FOLDERS = 15
MAX_HUBS = 8
MAX_LEADS = 8
MAX_CHARS = 12_000

_TESTING = re.compile(r"(^|/)(tests?|__tests__)/|[._](test|spec)\.\w+$")


def is_for_testing(path: str) -> bool:
    """A test in any language, or a file that lives among them."""
    return is_test(path) or bool(_TESTING.search(path))


def users_of(path: str, dependents: Dependents) -> list[str]:
    """The files that import it directly, tests aside."""
    return sorted(user for user in dependents.direct([path]) if not is_for_testing(user))


def code_map(dependents: Dependents, task: str, outline: Callable[[str], Outline]) -> str:
    """The layout, the files that the task's words point to, and the hubs. `outline` takes a blob.

    `dependents` must have caught up.
    """
    files = sorted(path for path, entry in dependents.tree.items() if entry.kind != "folder")
    if not files:
        return "The project has no files yet."
    parts = {
        "Layout:": _layout(files),
        "Files that the task's words point to:": _leads(files, dependents, task, outline),
        "Hubs, which the most files import:": _hubs(files, dependents),
    }
    listed = {title: "".join(f"\n- {line}" for line in lines) for title, lines in parts.items()}
    text = "\n\n".join(f"{title}{lines}" for title, lines in listed.items() if lines)
    return text if len(text) <= MAX_CHARS else text[:MAX_CHARS].rpartition("\n")[0]


def _layout(files: list[str]) -> Iterator[str]:
    if top := [path for path in files if "/" not in path]:
        yield f"At the top: {named(sorted(top, key=lambda path: path[0] == '.'), 15)}"
    folders: dict[str, list[str]] = {}
    for path in files:
        if "/" in path:
            folders.setdefault(path.partition("/")[0], []).append(path)
    for folder in sorted(folders, key=lambda name: -len(folders[name]))[:MAX_FOLDERS]:
        paths = folders[folder]
        inner = Counter(path.split("/")[1] + "/" * (path.count("/") > 1) for path in paths)
        count = f"{len(paths):,} file{'s' * (len(paths) > 1)}"
        yield f"{named([f'{folder}/'])} ({count}): {named([n for n, _ in inner.most_common()])}"
    if len(folders) > MAX_FOLDERS:
        yield f"and {len(folders) - MAX_FOLDERS:,} more folders"


def _hubs(files: list[str], dependents: Dependents) -> Iterator[str]:
    # Every file in a package counts as importing its `__init__.py`.
    modules = (p for p in files if basename(p) != "__init__.py" and not is_for_testing(p))
    users = {path: found for path in modules if (found := users_of(path, dependents))}
    for path in sorted(users, key=lambda path: -len(users[path]))[:MAX_HUBS]:
        yield f"{named([path])}, imported by {named(users[path], 4)}"


def _leads(
    files: list[str], dependents: Dependents, task: str, outline: Callable[[str], Outline]
) -> Iterator[str]:
    wanted, spelt = keywords(task), set(re.findall(r"\w+", task))
    given = mentioned(task, dependents.tree)
    symbols: dict[str, list[Symbol]] = {}
    hits: dict[str, dict[str, int]] = {}
    for path in files:
        if is_for_testing(path) and path not in given:
            continue
        entry = dependents.tree[path]
        own = outline(entry.blob).symbols if entry.kind == "file" and path.endswith(".py") else ()
        matching = [symbol for symbol in own if wanted & keywords(_last(symbol))]
        symbols[path] = sorted(matching, key=lambda symbol: _last(symbol) not in spelt)
        hits[path] = {
            **dict.fromkeys(wanted & keywords(" ".join([path, *map(_last, matching)])), 1),
            **{w: 2 for s in matching if _last(s) in spelt for w in keywords(_last(s))},
            **dict.fromkeys(wanted & keywords(splitext(basename(path))[0]), 3),
        }
    spread = Counter(word for words in hits.values() for word in words)

    def rank(path: str) -> tuple[bool, float]:
        rarities = (n * math.log(1 + len(hits) / spread[word]) for word, n in hits[path].items())
        return path not in given, -math.fsum(rarities)

    for path in sorted((p for p in hits if hits[p] or p in given), key=rank)[:MAX_LEADS]:
        facts = {
            "has": [f"{symbol.name} (line {symbol.first_line})" for symbol in symbols[path]],
            "imported by": users_of(path, dependents),
            "tests": _tests(path, files, dependents),
        }
        known = (f"{label} {named(names, 6)}" for label, names in facts.items() if names)
        yield "; ".join([named([path]), *known])


def _last(symbol: Symbol) -> str:
    return symbol.name.rpartition(".")[2]


def _tests(path: str, files: list[str], dependents: Dependents) -> list[str]:
    if path.endswith(".py"):
        return [u for u in dependents.all([path]) if is_test(u) and basename(u) != "conftest.py"]
    if not path.endswith(SOURCE_SUFFIXES):
        return []
    stem = basename(path).partition(".")[0]
    alike = (other for other in files if stem and other != path and stem in basename(other))
    return list(filter(is_for_testing, alike))
