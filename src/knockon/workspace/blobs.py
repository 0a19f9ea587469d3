"""Content-addressed storage for file contents and other whole documents."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import Protocol

from knockon.errors import KnockonError

_SMALL_BYTES = 2**20
_RESERVE_BYTES = 64 * 2**20


class MissingBlobError(KnockonError):
    def __init__(self, blob: str, problem: str) -> None:
        super().__init__(f"The saved content {blob[:12]} is {problem} in Knockon's state folder.")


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

    def path(self, blob: str) -> Path:
        return Path(self._name(blob))

    def holds(self, blob: str, size: int) -> bool:
        """A power cut can leave a blob short, and it must not stand in for the real content."""
        try:
            return os.stat(self._name(blob)).st_size == size
        except FileNotFoundError:
            return False

    def require_room(self, size: int) -> None:
        """Refuse a big write that would leave the disk full for the user's own work too."""
        if size < _SMALL_BYTES:
            return
        free = shutil.disk_usage(self.folder).free
        if free < size + _RESERVE_BYTES:
            raise KnockonError(
                f"A snapshot needs {(size + _RESERVE_BYTES) >> 20:,} MB free in {self.folder}, "
                f"which has {free >> 20:,} MB. Free some space, or add large files to "
                "snapshots.exclude."
            )

    def put(self, content: bytes) -> str:
        blob = digest(content)
        try:
            if not self.holds(blob, len(content)):
                self._write(self._name(blob), content)
        except OSError as error:
            raise KnockonError(
                f"Could not save content in {self.folder}: {error.strerror}. "
                "Make sure that the folder is writable and its disk has room, then try again."
            ) from error
        return blob

    def get(self, blob: str) -> bytes:
        """The content, checked against its hash."""
        try:
            content = self.path(blob).read_bytes()
        except FileNotFoundError:
            raise MissingBlobError(blob, "missing") from None
        if digest(content) != blob:
            raise MissingBlobError(blob, "damaged")
        return content

    def sweep(self) -> None:
        """Remove what interrupted writes left. Call it only while nothing is writing."""
        for leftover in self._incoming.iterdir():
            leftover.unlink()

    def _name(self, blob: str) -> str:
        # A first snapshot stores thousands of blobs, and `Path` would cost as much as hashing.
        return f"{self.folder}/{blob[:2]}/{blob[2:]}"

    def _write(self, target: str, content: bytes) -> None:
        draft = f"{self._incoming}/{os.urandom(12).hex()}"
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
