"""Content-addressed storage for file contents and other whole documents."""

import hashlib
import os
import tempfile
from pathlib import Path

from knockon.errors import KnockonError


class MissingBlobError(KnockonError):
    def __init__(self, blob: str, problem: str) -> None:
        super().__init__(f"The saved content {blob[:12]} is {problem} in Knockon's state folder.")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Blobs:
    """Safe to use from several threads. A blob is either whole or not there."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._incoming = folder / "incoming"
        self._incoming.mkdir(parents=True, exist_ok=True)

    def path(self, blob: str) -> Path:
        return self.folder / blob[:2] / blob[2:]

    def put(self, content: bytes) -> str:
        blob = digest(content)
        target = self.path(blob)
        try:
            # A power cut can leave a blob short, and it must not stand in for the real content.
            if target.stat().st_size == len(content):
                return blob
        except FileNotFoundError:
            target.parent.mkdir(exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=self._incoming)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
            os.replace(temporary, target)
        except BaseException:
            Path(temporary).unlink(missing_ok=True)
            raise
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
