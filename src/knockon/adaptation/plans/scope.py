"""Which paths a plan's patterns stand for, and which changes break its scope."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from unicodedata import normalize

from pathspec import GitIgnoreSpec

from knockon.schemas.plans import Contract
from knockon.schemas.tree import Change, Tree
from knockon.workspace.ignore import Ignores

_WILD = frozenset("*?[")

_TOOL_FILES = re.compile(
    r"(^|/)(\.coverage(\.[^/]+)?|\.DS_Store|[^/]+\.py[co]|[^/]+\.egg-info/.+|__pycache__(/.*)?)$"
)
_OUTPUT = re.compile(r"(\.(log|out|pid|tmp)|(^|/)(coverage|junit)[^/]*\.(xml|json))$")


def is_pattern(text: str) -> bool:
    return not _WILD.isdisjoint(text)


def covers(patterns: Sequence[str], path: str) -> bool:
    """Patterns are read from the workspace's top, and a folder covers all that is in it.

    One with a wildcard and no slash, such as `*.py`, holds in every folder.
    """
    path = normalize("NFC", path)
    named, spec = _compiled(tuple(patterns))
    return f"{path}/".startswith(named) or spec.match_file(path)


def breach(contract: Contract, path: str) -> str:
    """Why the plan may not change the file at `path`, or nothing."""
    if covers(contract.off_limits, path):
        return "is off limits"
    return "" if covers(contract.scope, path) else "is outside the plan's scope"


def breaches(contract: Contract, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if breach(contract, path)]


def overlap(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Whether some file may be meant by both lists of paths or patterns."""
    if any(covers(ours, each) for each in theirs) or any(covers(theirs, each) for each in ours):
        return True
    return any(
        _stem(one).startswith(_stem(other)) or _stem(other).startswith(_stem(one))
        for one in filter(_is_wide, ours)
        for other in filter(_is_wide, theirs)
    )


def _is_wide(entry: str) -> bool:
    """A pattern, or what may be a folder."""
    return is_pattern(entry) or "." not in entry.rpartition("/")[2][1:]


def _stem(entry: str) -> str:
    entry = normalize("NFC", entry)
    if not is_pattern(entry):
        return f"{entry}/"
    first = min(entry.index(char) for char in _WILD if char in entry)
    return entry[:first] if "/" in entry else ""


@lru_cache(maxsize=1024)
def _compiled(patterns: tuple[str, ...]) -> tuple[tuple[str, ...], GitIgnoreSpec]:
    clean = [normalize("NFC", each).removeprefix("./").lstrip("/") for each in patterns]
    # A name such as `pages/[id].tsx` stands for itself too.
    named = tuple("" if each in ("", ".") else f"{each.rstrip('/')}/" for each in clean)
    wild = (f"\\{each}" if each[0] in "!#" else each for each in clean if is_pattern(each))
    return named, GitIgnoreSpec.from_lines(wild)


def is_byproduct(path: str) -> bool:
    return bool(_TOOL_FILES.search(path) or _OUTPUT.search(path))


class Bounds:
    """The judge of changes against a plan's scope. It overlooks what tools leave as they run."""

    def __init__(self, workspace: Path) -> None:
        self._ignores = Ignores(workspace)

    def broken_by(self, contract: Contract, changes: Iterable[Change]) -> list[Change]:
        files = (change for change in changes if not change.only_folder)
        return [c for c in files if self._forbids(contract, c.path, is_new=c.before is None)]

    def would_break(self, contract: Contract, path: str, tree: Tree) -> bool:
        """For a file or a folder that a call names. Where only a part is barred, it may go."""
        entry = tree.get(path)
        if entry and entry.kind != "folder":
            return self._forbids(contract, path, is_new=False)
        if entry or path in ("", "."):
            inside = [p for p in tree if p.startswith(f"{path}/") and tree[p].kind != "folder"]
            return bool(inside) and all(self._forbids(contract, p, is_new=False) for p in inside)
        may_be_parent = any(each.startswith(f"{path}/") for each in contract.scope)
        is_for_scope = may_be_parent and not covers(contract.off_limits, path)
        return not is_for_scope and self._forbids(contract, path, is_new=True)

    def _forbids(self, contract: Contract, path: str, *, is_new: bool) -> bool:
        if not breach(contract, path) or _TOOL_FILES.search(path):
            return False
        if covers(contract.off_limits, path):
            return True
        return not ((is_new or _OUTPUT.search(path)) and self._ignores.ignored(path))
