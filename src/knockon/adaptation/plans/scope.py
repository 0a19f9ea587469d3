"""Which paths a plan's patterns stand for."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from unicodedata import normalize

from pathspec import GitIgnoreSpec

from knockon.schemas.plans import Contract

_WILD = frozenset("*?[")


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
    wild = ("\\" * each.startswith(("!", "#")) + each for each in clean if is_pattern(each))
    return named, GitIgnoreSpec.from_lines(wild)
