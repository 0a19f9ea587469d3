"""Linux's inotify, read directly.

The kernel queues an event before the call that caused it returns, so an empty queue proves that
nothing has changed.
"""

import ctypes
import errno
import os
import select
import struct
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import structlog

from knockon.workspace.tracking.watchers import Notice, WatchError

_MODIFY, _ATTRIB, _CLOSE_WRITE = 0x2, 0x4, 0x8
_MOVED, _CREATE, _DELETE, _DELETE_SELF, _MOVE_SELF = 0xC0, 0x100, 0x200, 0x400, 0x800
_UNMOUNT, _OVERFLOW, _IGNORED = 0x2000, 0x4000, 0x8000
_DONT_FOLLOW, _EXCL_UNLINK = 0x2000000, 0x4000000
# Closing is the only sign of a write through a memory map.
_WRITES = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVED | _CREATE | _DELETE | _DELETE_SELF | _MOVE_SELF
_MASK = _WRITES | _DONT_FOLLOW | _EXCL_UNLINK
_EVENT = struct.Struct("iIII")
# Reading the path meets the same error and records it; the parent's watch tells when that ends.
_LEFT_TO_THE_READER = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP)
_REMOTE = ("nfs", "cifs", "smb", "9p", "virtiofs", "vboxsf", "ceph", "lustre", "fuse.", "fakeowner")
_MOST_PATHS = 100_000
_REST_MS = 20
_OVERFLOWED = (
    "inotify (its queue overflowed, so the whole tree was scanned and no change was missed; "
    "if that happens often, raise fs.inotify.max_queued_events)"
)

logger = structlog.get_logger()


def remote_file_system(root: Path) -> str | None:
    """The type of the file system at `root`, if other machines can write to it unseen."""
    try:
        mounts = psutil.disk_partitions(all=True)
    except OSError:
        return None
    above = [mount for mount in reversed(mounts) if root.is_relative_to(mount.mountpoint)]
    kind = max(above, key=lambda mount: len(mount.mountpoint)).fstype if above else ""
    return kind if kind.startswith(_REMOTE) and kind != "fuse.fuse-overlayfs" else None


def _slept_s() -> float:
    if sys.platform != "linux":
        raise WatchError('inotify needs Linux; set snapshots.watcher = "auto"')
    return time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()


def _call(function: Callable[..., int], *arguments: int | bytes) -> int:
    if (result := function(*arguments)) < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


class InotifyWatcher:
    """A `Watcher` that knows exactly which paths were written, unless it says that it lost some."""

    status = "inotify"

    def __init__(self, root: Path, on_change: Callable[[], None]) -> None:
        self._slept_s = _slept_s()
        self._prefix = os.fsencode(root) + b"/"
        self._on_change = on_change
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._lock = threading.Lock()
        self._watch_of: dict[str, int] = {}
        # A watch belongs to an inode, which has several paths when it is hard-linked or moved.
        self._paths_of: dict[int, set[str]] = {}
        self._written: set[str] = set()
        self._lost = self._told = self._closed = False
        try:
            self._events = _call(self._libc.inotify_init1, os.O_NONBLOCK | os.O_CLOEXEC)
            try:
                self._stop = _call(self._libc.eventfd, 0, os.O_CLOEXEC)
            except OSError:
                os.close(self._events)
                raise
        except OSError as error:
            raise WatchError.of(error) from error
        self._listener = threading.Thread(target=self._listen, name="knockon-inotify", daemon=True)
        self._listener.start()

    def watch(self, path: str) -> None:
        target = self._prefix + os.fsencode(path)
        with self._lock:
            try:
                watch = _call(self._libc.inotify_add_watch, self._events, target, _MASK)
            except OSError as error:
                if error.errno in _LEFT_TO_THE_READER:
                    return
                raise WatchError.of(error) from error
            if self._watch_of.get(path) != watch:
                self._release(path)
                self._watch_of[path] = watch
                self._paths_of.setdefault(watch, set()).add(path)

    def forget(self, path: str) -> None:
        with self._lock:
            self._release(path)

    def pending(self) -> bool:
        with self._lock:
            if self._closed:
                return True
            self._drain()
            pending = self._lost or bool(self._written)
            is_news = pending and not self._told
            self._told = pending
        if is_news:
            self._on_change()
        return pending

    def peek(self, most: int) -> frozenset[str] | None:
        with self._lock:
            return None if self._lost or len(self._written) > most else frozenset(self._written)

    def take(self) -> Notice:
        with self._lock:
            self._drain()
            notice = Notice(frozenset(self._written), complete=not self._lost)
            self._written = set()
            self._lost = self._told = False
        return notice

    def close(self) -> None:
        with self._lock:
            self._closed = True
        os.write(self._stop, struct.pack("Q", 1))
        self._listener.join()
        os.close(self._events)
        os.close(self._stop)

    def _release(self, path: str) -> None:
        if (watch := self._watch_of.pop(path, None)) is None:
            return
        self._paths_of[watch].discard(path)
        if not self._paths_of[watch]:
            del self._paths_of[watch]
            self._libc.inotify_rm_watch(self._events, watch)

    def _listen(self) -> None:
        either, stop = select.poll(), select.poll()
        either.register(self._events, select.POLLIN)
        either.register(self._stop, select.POLLIN)
        stop.register(self._stop, select.POLLIN)
        while True:
            either.poll()
            self.pending()
            # Resting lets the kernel merge a busy writer's events instead of waking us for each.
            if stop.poll(_REST_MS):
                return

    def _drain(self) -> None:
        slept_s = _slept_s()
        if abs(slept_s - self._slept_s) > 1:
            self._slept_s = slept_s
            self._lost = True
        # The bound keeps a writer that outruns us from holding the caller for ever.
        for _ in range(64):
            try:
                self._note(os.read(self._events, 65536))
            except BlockingIOError:
                break
        else:
            self._lost = True
        if len(self._written) > _MOST_PATHS:
            self._written = set()
            self._lost = True

    def _note(self, events: bytes) -> None:
        offset = 0
        while offset < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, offset)
            offset += _EVENT.size + length
            name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
            if mask & _OVERFLOW:
                self.status = _OVERFLOWED
                logger.warning("watcher_overflowed", remedy="scanning the whole tree")
            if mask & (_OVERFLOW | _UNMOUNT):
                self._lost = True
            for path in self._paths_of.get(watch, ()):
                self._written.add(f"{path}/{name}" if path and name else path or name)
            if mask & _IGNORED:
                for path in self._paths_of.pop(watch, ()):
                    del self._watch_of[path]
