"""File operations inside the workspace that never follow a link and never overwrite."""

import ctypes
import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from knockon.files import opened
from knockon.schemas.tree import Entry
from knockon.workspace.blobs.encoding import digest

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_NOREPLACE, _EXCHANGE = 1, 2
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


class FileState(NamedTuple):
    """What is compared between a snapshot and the disk."""

    kind: str
    blob: str
    mode: int


def state_of(entry: Entry | None) -> FileState | None:
    if entry is None:
        return None
    return FileState(entry.kind, entry.blob, 0 if entry.kind == "link" else entry.mode)


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def is_folder(state: Entry | FileState | None) -> bool:
    return state is not None and state.kind == "folder"


class SafeFiles:
    """The files under `root`. Each use resolves its path afresh, one folder at a time."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @contextmanager
    def folder(self, path: str) -> Iterator[int]:
        descriptor = os.open(self.root, _FOLDER)
        try:
            for name in path.split("/") if path else ():
                above = descriptor
                descriptor = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=above)
                os.close(above)
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def _at(self, path: str) -> Iterator[tuple[int, str]]:
        parent, _, name = path.rpartition("/")
        with self.folder(parent) as descriptor:
            yield descriptor, name

    @contextmanager
    def _file(self, path: str) -> Iterator[int]:
        with self._at(path) as (parent, name), opened(name, os.O_NOFOLLOW, dir_fd=parent) as file:
            yield file

    def look(self, path: str) -> FileState | None:
        """What is at `path`. `None` if nothing is, or if a link or a file is on the way to it."""
        try:
            with self._at(path) as (parent, name):
                mode = os.stat(name or ".", dir_fd=parent, follow_symlinks=False).st_mode
                if stat.S_ISLNK(mode):
                    target = os.fsencode(os.readlink(name, dir_fd=parent))
                    return FileState("link", digest(target), 0)
            if not stat.S_ISREG(mode):
                kind = "folder" if stat.S_ISDIR(mode) else "other"
                return FileState(kind, "", stat.S_IMODE(mode))
            with self._file(path) as descriptor, open(descriptor, "rb", closefd=False) as file:
                blob = hashlib.file_digest(file, "sha256").hexdigest()
            return FileState("file", blob, stat.S_IMODE(mode))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise

    def names(self, path: str) -> list[str]:
        with self.folder(path) as descriptor:
            return os.listdir(descriptor)

    def chmod(self, path: str, mode: int) -> None:
        with self._file(path) if path else self.folder(path) as descriptor:
            os.fchmod(descriptor, mode)

    def sync(self, path: str) -> None:
        with self.folder(path) as descriptor:
            os.fsync(descriptor)

    def unlink(self, path: str) -> None:
        with suppress(FileNotFoundError), self._at(path) as (parent, name):
            os.unlink(name, dir_fd=parent)

    def mkdir(self, path: str) -> None:
        with self._at(path) as (parent, name):
            os.mkdir(name, 0o700, dir_fd=parent)
            _copy_owner(parent, name, os.fstat(parent))

    def rmdir(self, path: str) -> None:
        with self._at(path) as (parent, name):
            os.rmdir(name, dir_fd=parent)

    def create(self, path: str, state: FileState, content: bytes, *, successor_of: str) -> None:
        """Write a new file or link, with the owner and attributes of the one it is to replace."""
        with self._at(successor_of) as (parent, name):
            try:
                model = os.stat(name, dir_fd=parent, follow_symlinks=False)
            except FileNotFoundError:
                model = os.fstat(parent)
        with self._at(path) as (parent, name):
            if state.kind == "link":
                os.symlink(os.fsdecode(content), name, dir_fd=parent)
                _copy_owner(parent, name, model)
                return
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            with open(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                _copy_owner(parent, name, model)
                if stat.S_ISREG(model.st_mode):
                    self._copy_xattrs(successor_of, descriptor)
                    # Python trusts its bytecode while size and whole-second mtime are unchanged.
                    second = int(model.st_mtime)
                    if model.st_size == len(content) and abs(time.time() - second) < 2:
                        mtime_s = max(time.time(), second + 1)
                        os.utime(descriptor, (mtime_s, mtime_s))
                os.fchmod(descriptor, state.mode)
                os.fsync(descriptor)

    def _copy_xattrs(self, source: str, target: int) -> None:
        if not hasattr(os, "listxattr"):
            return
        with suppress(OSError), self._file(source) as descriptor:
            for name in os.listxattr(descriptor):
                # Privileges were granted to the old content, and any write would drop them.
                if name != "security.capability":
                    with suppress(OSError):
                        os.setxattr(target, name, os.getxattr(descriptor, name))

    def exchange(self, first: str, second: str) -> bool:
        """Swap two paths in one step, or return `False` if the filesystem cannot."""
        with self._at(first) as one, self._at(second) as other:
            return _renameat2(*one, *other, _EXCHANGE)

    def move(self, source: str, target: str) -> None:
        """Rename, or raise `FileExistsError`."""
        with self._at(source) as (old_dir, old), self._at(target) as (new_dir, new):
            if _renameat2(old_dir, old, new_dir, new, _NOREPLACE):
                return
            try:
                os.link(old, new, src_dir_fd=old_dir, dst_dir_fd=new_dir, follow_symlinks=False)
            except OSError as error:
                if error.errno not in (*_UNSUPPORTED, errno.EPERM) or self.look(target):
                    raise
                os.rename(old, new, src_dir_fd=old_dir, dst_dir_fd=new_dir)
            else:
                os.unlink(old, dir_fd=old_dir)

    def set_aside(self, source: str, target: str) -> None:
        """Rename to a name that only we use. Whatever is at `source` at that instant is kept."""
        with self._at(source) as (old_dir, old), self._at(target) as (new_dir, new):
            os.rename(old, new, src_dir_fd=old_dir, dst_dir_fd=new_dir)


def _copy_owner(parent: int, name: str, model: os.stat_result) -> None:
    """Root hands what it makes to the user. Others can only keep a replaced file's group."""
    is_root = os.geteuid() == 0
    if is_root or not stat.S_ISDIR(model.st_mode):
        with suppress(OSError):
            owner = model.st_uid if is_root else -1
            os.chown(name, owner, model.st_gid, dir_fd=parent, follow_symlinks=False)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _renameat2(old_dir: int, old: str, new_dir: int, new: str, flags: int) -> bool:
    call = getattr(_libc(), "renameat2", None)
    if call is None:
        return False
    if call(old_dir, os.fsencode(old), new_dir, os.fsencode(new), flags) == 0:
        return True
    if (code := ctypes.get_errno()) in _UNSUPPORTED:
        return False
    raise OSError(code, os.strerror(code), new)
