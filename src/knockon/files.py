"""Writing a file in one step, keeping a cache in one, looking at one, and removing a tree."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

DRAFT_SUFFIX = ".new"


def replace_file(file: Path, content: bytes, *, durable: bool = False, mode: int = 0) -> None:
    """A reader, or a kill, finds the old content or the new, and never a part of either.

    With `durable`, so does a power cut, which finds the new content once this has returned.
    `mode` gives the file permissions other than the usual ones.
    """
    draft = file.with_name(file.name + DRAFT_SUFFIX)
    draft.write_bytes(content)
    if mode:
        draft.chmod(mode)
    if durable:
        sync(draft)
    os.replace(draft, file)
    if durable:
        sync(file.parent)


def save_cache(file: Path, content: bytes) -> bool:
    """`replace_file`, for what can be worked out again. Returns whether it could be written."""
    try:
        replace_file(file, content)
    except OSError:
        return False
    return True


def load_cache(file: Path, parse: Callable[[bytes], T]) -> T | None:
    """`None` if the file is missing, or is not what `parse` expects."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        return parse(file.read_bytes())
    return None


@contextlib.contextmanager
def opened(path: str | Path, flags: int = 0, *, dir_fd: int | None = None) -> Iterator[int]:
    """A descriptor for reading. A pipe that was put in the file's place cannot block it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags, dir_fd=dir_fd)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_small(path: str | Path, limit: int = 1_000_000) -> bytes:
    """Empty unless it is a regular file of at most `limit` bytes."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > limit:
            return b""
        with open(path, "rb") as file:
            return file.read(limit)
    except (OSError, ValueError):
        return b""


def status_of(path: str | Path) -> os.stat_result | None:
    """`None` if it is not there, or cannot be looked at. Links are followed."""
    try:
        return os.stat(path)
    except OSError:
        return None


def mtime_ns(path: str | Path) -> int | None:
    status = status_of(path)
    return status.st_mtime_ns if status else None


def sync(path: Path) -> None:
    """Return once a file's content, or a folder's list of names, would survive a power cut."""
    with opened(path) as descriptor:
        os.fsync(descriptor)


def remove_tree(path: Path) -> None:
    """Delete whatever is at `path`, read-only folders included, and never follow a link."""
    if not path.is_dir() or path.is_symlink():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for parent, folders, _ in os.walk(path):
        for name in folders:
            if not os.path.islink(child := os.path.join(parent, name)):
                os.chmod(child, 0o700)
    shutil.rmtree(path)
