"""Content-addressed storage for file contents and other whole documents."""

import contextlib
import errno
import hashlib
import os
import re
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

from knockon.errors import KnockonError
from knockon.workspace.quota import NoRoomError, Quota

_SMALL_BYTES = 2**20
_RESERVE_BYTES = 64 * 2**20
_LOG_BYTES = 2 * 2**20
"""Content leaves this much free, or `gc` could not log what it is about to prune."""
_FILE_NAME = re.compile(r"[0-9a-f]{62}")


class MissingBlobError(KnockonError):
    def __init__(self, blob: str, problem: str, why: str = "") -> None:
        text = f"The saved content {blob[:12]} is {problem} in Knockon's state folder. {why}"
        super().__init__(text.strip())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Readable(Protocol):
    def get(self, blob: str) -> bytes: ...


class Blobs:
    """Safe to use from several threads. A blob is either whole or not there."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._incoming = folder / "incoming"
        self._incoming.mkdir(parents=True, exist_ok=True)
        self.quota = Quota()
        self.pruned = ""
        """Says why old content may be missing."""
        self.drafts: set[str] = set()
        """The files that are being written just now."""
        self._claims: dict[object, set[str]] = {}
        self._claiming = threading.Lock()

    def path(self, blob: str) -> Path:
        return Path(self._name(blob))

    def files_of(self, blobs: Iterable[str]) -> list[Path]:
        """The files that hold these blobs, then the folders that list those files."""
        files = [self.path(blob) for blob in blobs]
        return [*files, *{file.parent for file in files}, self.folder]

    def holds(self, blob: str, size: int) -> bool:
        """A power cut can leave a blob short, and it must not stand in for the real content."""
        try:
            return os.stat(self._name(blob)).st_size == size
        except FileNotFoundError:
            return False

    def require_room(self, size: int) -> None:
        """Refuse a write that would fill the disk. A big one has to leave room for the user too."""
        if not size:
            return
        needed = size + (_LOG_BYTES if size < _SMALL_BYTES else _RESERVE_BYTES)
        free = shutil.disk_usage(self.folder).free
        if free < needed:
            raise NoRoomError(
                f"A snapshot needs {needed >> 20:,} MB free in {self.folder}, "
                f"which has {free >> 20:,} MB. Free some space, or add large files to "
                "snapshots.exclude."
            )

    def put(self, content: bytes) -> str:
        blob = digest(content)
        try:
            if not self._claim(blob, len(content)):
                self._write(self._name(blob), content)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise (NoRoomError if is_full else KnockonError)(
                f"Could not save content in {self.folder}: {error.strerror}. "
                "Make sure that the folder is writable and its disk has room, then try again."
            ) from error
        return blob

    def get(self, blob: str) -> bytes:
        """The content, checked against its hash."""
        try:
            content = self.path(blob).read_bytes()
        except FileNotFoundError:
            raise MissingBlobError(blob, "missing", self.pruned) from None
        if digest(content) != blob:
            raise MissingBlobError(blob, "damaged")
        return content

    def sweep(self) -> None:
        """Remove what interrupted writes left. Call it only while nothing is writing."""
        for leftover in self._incoming.iterdir():
            leftover.unlink()

    def listing(self) -> Iterator[tuple[str, int, float]]:
        """Each blob in order, with its size and the time of its last `put`."""
        for prefix in (f"{number:02x}" for number in range(256)):
            try:
                names = os.listdir(f"{self.folder}/{prefix}")
            except FileNotFoundError:
                continue
            for name in sorted(filter(_FILE_NAME.fullmatch, names)):
                with contextlib.suppress(FileNotFoundError):
                    status = os.lstat(self._name(prefix + name))
                    yield prefix + name, status.st_size, status.st_mtime

    @contextlib.contextmanager
    def watching(self) -> Iterator[set[str]]:
        """A set that gets every blob that is `put` while the block runs."""
        key = object()
        with self._claiming:
            self._claims[key] = set()
        try:
            yield self._claims[key]
        finally:
            with self._claiming:
                del self._claims[key]

    def discard(self, blob: str, *, unless: set[str]) -> bool:
        """Whether it was removed. With a set from `watching`, no `put` can lose its content."""
        with self._claiming:
            if blob in unless:
                return False
            try:
                size = os.lstat(self._name(blob)).st_size
                os.unlink(self._name(blob))
            except FileNotFoundError:
                return False
        self.quota.give_back(size)
        return True

    def _claim(self, blob: str, size: int) -> bool:
        """Whether it is there already. If so, it counts as stored just now."""
        with self._claiming:
            for claimed in self._claims.values():
                claimed.add(blob)
            if not self.holds(blob, size):
                return False
            with contextlib.suppress(OSError):  # A full disk may refuse even this.
                now_ns = time.time_ns()
                os.utime(self._name(blob), ns=(now_ns, now_ns))
            return True

    def _name(self, blob: str) -> str:
        # A first snapshot stores thousands of blobs, and `Path` would cost as much as hashing.
        return f"{self.folder}/{blob[:2]}/{blob[2:]}"

    def _write(self, target: str, content: bytes) -> None:
        draft = f"{self._incoming}/{os.urandom(12).hex()}"
        self.drafts.add(draft)
        try:
            self.quota.take(len(content))
            try:
                self._write_whole(draft, target, content)
            except BaseException:
                self.quota.give_back(len(content))
                raise
        finally:
            self.drafts.discard(draft)

    def _write_whole(self, draft: str, target: str, content: bytes) -> None:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            try:
                rest = memoryview(content)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
            finally:
                os.close(descriptor)
            try:
                os.replace(draft, target)
            except FileNotFoundError:
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(draft, target)
        except BaseException:
            Path(draft).unlink(missing_ok=True)
            raise
