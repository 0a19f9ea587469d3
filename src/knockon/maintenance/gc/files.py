"""The state folder apart from its blobs: how large it is, and which files in it can go."""

import contextlib
import os
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from knockon.files import DRAFT_SUFFIX
from knockon.workspace.blobs.quota import on_disk
from knockon.workspace.trash import DISCARDED
from knockon.workspace.undo.journal import JOURNAL

File = tuple[str, os.stat_result]

_CACHE_SHARE = 0.1
_LOG_SHARE = 0.5
_STALE_CACHE_S = 7 * 86_400
_CACHES = ("scratch/bytecode", "scratch/ruff-cache")
_DRAFTS = (DRAFT_SUFFIX, ".draft")  # Earlier releases use the second.
_TRANSCRIPTS = (".log", ".jsonl", ".prompt.md")


def size_of(files: Iterable[File]) -> int:
    return sum(on_disk(status.st_size) for _, status in files)


def other_size(folder: Path, limit: float) -> int:
    """Neither a cache nor the log may crowd out content, so each counts only up to a share.

    Mirrors and the index's write-ahead file are left out: they go with the daemon.
    """
    files = _files(folder, skip=("blobs", "mirrors", "scratch", DISCARDED))
    lasting = size_of(each for each in files if not each[0].endswith("/history.sqlite-wal"))
    caches = size_of(_files(folder / "scratch"))
    return int(min(lasting, _LOG_SHARE * limit) + min(caches, _CACHE_SHARE * limit))


def abandoned(folder: Path, *, before: float, live: Container[str]) -> list[File]:
    """Drafts that nobody has written to since `before`, and cache files a week older still."""
    drafts = [each for each in _files(folder, deep=False) if each[0].endswith(_DRAFTS)]
    # An undo may be syncing its journal, which it clears away itself.
    drafts = [each for each in drafts if not each[0].endswith(JOURNAL + DRAFT_SUFFIX)]
    drafts += _files(folder / "blobs" / "incoming")
    found = [each for each in drafts if each[1].st_mtime < before and each[0] not in live]
    for cache in _CACHES:
        found += (f for f in _files(folder / cache) if f[1].st_mtime < before - _STALE_CACHE_S)
    return found


def transcripts(folder: Path, missions: Iterable[str]) -> list[File]:
    """A mission's documents and diffs stay: they may be the only copy of work never applied."""
    files = (each for name in missions for each in _files(folder / "missions" / name, deep=False))
    return [each for each in files if each[0].endswith(_TRANSCRIPTS)]


def remove(files: Iterable[File]) -> int:
    """The bytes freed. A file that has been written since it was listed stays."""
    freed = 0
    for path, status in files:
        with contextlib.suppress(OSError):
            if os.lstat(path).st_mtime_ns == status.st_mtime_ns:
                os.unlink(path)
                freed += on_disk(status.st_size)
    return freed


def _files(top: Path, *, deep: bool = True, skip: tuple[str, ...] = ()) -> Iterator[File]:
    """Links are never followed, and what vanishes meanwhile is left out."""
    due = [] if top.is_symlink() else [str(top)]
    while due:
        with contextlib.suppress(OSError), os.scandir(due.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    if not entry.is_dir(follow_symlinks=False):
                        yield entry.path, entry.stat(follow_symlinks=False)
                    elif deep and entry.name not in skip:
                        due.append(entry.path)
        skip = ()
