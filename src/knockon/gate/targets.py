"""Resolves a path or a pattern, and says what it can reach, with a bound on reading the disk."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from knockon.shell.model import BELOW, SOME, UNKNOWNS, legible, unknown

_WILD = re.compile(f"[*?\\[{SOME}{BELOW}]")
_EVERYTHING = re.compile(r"\*+|\.\*|\*\.\*|\.?\[[!^]\.\]\*|\.?\?+\*")
MAX_PATH_CHARS = 4096
_MAX_PARTS = 64
_MAX_MATCHES = 200
_MAX_ENTRIES = 20_000


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


@dataclass(frozen=True, slots=True)
class Target:
    """A resolved path, or a pattern below a resolved folder."""

    base: str
    """The absolute path up to the first wildcard."""
    pattern: tuple[str, ...] = ()
    vague: bool = False
    """A wildcard stands for a value that is not known."""

    @property
    def path(self) -> str:
        return os.path.join(self.base, *self.pattern)

    @property
    def deep(self) -> bool:
        return BELOW in self.pattern

    @property
    def sweeps(self) -> bool:
        """Whether it is everything in `base`."""
        return bool(self.pattern) and all(
            part == BELOW or _EVERYTHING.fullmatch(part) for part in self.pattern
        )

    def reaches(self, path: str, *, recursive: bool) -> bool:
        """Whether it names `path` or, if `recursive`, a folder above it."""
        if not within(path, self.base):
            return False
        names = [name for name in path[len(self.base) :].split("/") if name]
        return _matches(self.pattern, names, recursive=recursive, hidden=self.vague)

    def enters(self, folder: str) -> bool:
        """Whether it plainly names something in `folder`."""
        if within(self.base, folder):
            return True
        depth = folder[len(self.base.rstrip("/")) :].count("/")
        start = Target(self.base, self.pattern[:depth])
        goes_below = len(self.pattern) > depth and not start.deep
        return goes_below and start.reaches(folder, recursive=False)

    def shown(self, workspace: str) -> str:
        text = legible(self.path.removeprefix(workspace + "/"))
        return text if len(text) <= 100 else f"{text[:40]}…{text[-59:]}"


def resolve(cwd: str, path: str, *, follow: bool, local: bool = True) -> Target | None:
    """`None` if it could be anywhere. Without `follow`, a link at the end stands for itself."""
    joined = path if unknown(path[:1]) else os.path.join(cwd, path)
    if not joined.startswith("/") or len(joined) > MAX_PATH_CHARS:
        return None
    vague = unknown(joined)
    joined = UNKNOWNS.sub("*", joined) if vague else joined
    wild = _WILD.search(joined)
    if wild and not (local and os.path.lexists(joined)):
        cut = joined.rfind("/", 0, wild.start()) + 1
        pattern = tuple(part for part in joined[cut:].split("/") if part not in ("", "."))
        if ".." in pattern:
            normal = os.path.normpath(joined)
            return None if vague else resolve("/", normal, follow=follow, local=local)
        if len(pattern) >= _MAX_PARTS:
            return None
        return Target(real_path(joined[:cut], local=local), pattern, vague)
    folder, _, name = joined.rpartition("/")
    if follow or name in ("", ".", ".."):
        return Target(real_path(joined, local=local))
    return Target(os.path.join(real_path(folder or "/", local=local), name))


def exists(path: str) -> bool:
    """What we may not look at counts, since `sudo` can get at it."""
    try:
        os.lstat(path)
    except PermissionError:
        return True
    except (OSError, ValueError):
        return False
    return True


class Lister:
    """A reader of folders for one ruling. It sees nothing more once its allowance is spent."""

    def __init__(self) -> None:
        self._left = _MAX_ENTRIES

    def expand(self, target: Target) -> list[str]:
        """What the shell would make of a pattern. Empty if that is too much to list."""
        paths = [target.base]
        for part in target.pattern:
            paths = [
                entry.path
                for folder in paths
                for entry in self.entries(folder)
                if name_matches(entry.name, part, hidden=False)
            ]
        return paths if len(paths) <= _MAX_MATCHES and self._left > 0 else []

    def search(self, folder: str, pattern: str, skip: Collection[str] = ()) -> Iterator[str]:
        """Paths below `folder` with such a name, nearest first."""
        folders = [folder]
        for current in folders:
            for entry in self.entries(current):
                if name_matches(entry.name, pattern, hidden=True):
                    yield entry.path
                if entry.is_dir(follow_symlinks=False) and entry.path not in skip:
                    folders.append(entry.path)

    def entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        self._left -= 10
        if self._left <= 0:
            return
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    self._left -= 1
                    if self._left <= 0:
                        return
                    yield entry
        except (OSError, ValueError):
            return


def name_matches(name: str, pattern: str, *, hidden: bool) -> bool:
    if not _WILD.search(pattern):
        return name == pattern
    if name.startswith(".") and not hidden and not pattern.startswith("."):
        return False
    return fnmatchcase(name, pattern.replace(SOME, "?*").replace("[^", "[!"))


def _matches(pattern: Sequence[str], names: list[str], *, recursive: bool, hidden: bool) -> bool:
    positions = {0}
    for part in pattern:
        if part == BELOW:
            positions = set(range(min(positions, default=len(names)), len(names)))
            hidden = True
        else:
            positions = {
                at + 1
                for at in positions
                if at < len(names) and name_matches(names[at], part, hidden=hidden)
            }
    return bool(positions) if recursive else len(names) in positions


def real_path(path: str, *, local: bool = True) -> str:
    plain = "/" + os.path.normpath(path).lstrip("/")
    # Such links lead to the daemon's own streams, not to the agent's.
    if not local or plain.startswith(("/dev/std", "/dev/fd/", "/proc/self/")):
        return plain
    try:
        return os.path.realpath(path)
    except (OSError, ValueError):
        return plain
