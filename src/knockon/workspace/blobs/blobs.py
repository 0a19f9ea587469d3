"""Content-addressed storage for file contents and other whole documents."""

import contextlib
import errno
import hashlib
import io
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol, TypeAlias

from knockon.errors import KnockonError
from knockon.files import sync
from knockon.workspace.blobs import encoding
from knockon.workspace.blobs.encoding import LARGE_BYTES, Chunk, digest
from knockon.workspace.blobs.in_git import InGit
from knockon.workspace.blobs.quota import NoRoomError, Quota, on_disk

_SMALL_BYTES = 2**20
_RESERVE_BYTES = 64 * 2**20
_LOG_BYTES = 2 * 2**20
"""Content leaves this much free, or `gc` could not log what it is about to prune."""
_LIST = ".chunks"
_FILE_NAME = re.compile(rf"[0-9a-f]{{62}}({re.escape(_LIST)})?")

_Files: TypeAlias = dict[str, bytes | memoryview]
"""What is to be written, by file name."""


class MissingBlobError(KnockonError):
    """Some saved content is missing or damaged, and no other source has it."""

    def __init__(self, blob: str, problem: str, why: str = "") -> None:
        text = f"The saved content {blob[:12]} is {problem} in Knockon's state folder. {why}"
        super().__init__(text.strip())


class Readable(Protocol):
    """A source of content by its hash."""

    def get(self, blob: str) -> bytes: ...


class BlobFile(NamedTuple):
    """One file of the store."""

    blob: str
    size: int
    stored_at: float
    """The time of its last `put`."""
    is_list: bool


class Blobs:
    """The store of content by its SHA-256, for any thread. A blob is whole or not there.

    Large content is a list of chunks, each a blob of its own, so its versions share what they have
    in common. With a `workspace`, content that was left to its repository is read from there.
    """

    def __init__(self, folder: Path, workspace: Path | None = None) -> None:
        self.folder = folder
        self._incoming = folder / "incoming"
        self._incoming.mkdir(parents=True, exist_ok=True)
        self.in_git = InGit(workspace or folder, folder / "in-git")
        self.quota = Quota()
        self._why_missing = ""
        self.drafts: set[str] = set()
        """The files that are being written just now."""
        self._sources: list[Callable[[str], bytes | None]] = [self.in_git.read]
        self._in_use: dict[object, list[str]] = {}
        self._claims: dict[object, set[str]] = {}
        self._claiming = threading.Lock()

    def add_source(self, read: Callable[[str], bytes | None]) -> None:
        """Look there too for a lost blob. The tracker can only be made once this store exists."""
        self._sources.append(read)

    def note_pruning(self, explanation: str) -> None:
        """Say why old content may be missing from now on."""
        self._why_missing = explanation

    def path(self, blob: str) -> Path:
        return Path(self._name(blob))

    def put(self, content: bytes, *, is_bulk: bool = False) -> str:
        """Store it, in place of any damaged copy. For `is_bulk`, see `Quota.take`."""
        return self._store(content, lambda size: self.quota.take(size, is_bulk=is_bulk))

    def get(self, blob: str) -> bytes:
        """The content, verified by its hash. Good bytes from another source repair the store."""
        content = self._read_sound(blob)
        if content is not None:
            return content
        for read in self._sources:
            content = read(blob)
            if content is not None and digest(content) == blob:
                with contextlib.suppress(KnockonError):  # The reader has what it came for.
                    self._store(content, self.quota.correct)
                return content
        if self._has_file(blob):
            raise MissingBlobError(blob, "damaged")
        if blob in self.in_git:
            raise MissingBlobError(blob, "missing", "It was left to git, which no longer has it.")
        raise MissingBlobError(blob, "missing", self._why_missing)

    def find(self, blob: str) -> bytes | None:
        """As `get`, with `None` for content that is missing or damaged."""
        with contextlib.suppress(MissingBlobError):
            return self.get(blob)
        return None

    def copy_to(self, target: Path, blob: str, size: int) -> None:
        """As `get`, into a new file. Large content is not held in memory."""
        if size > LARGE_BYTES:
            with target.open("wb") as file:
                if self._join_chunks(blob, file):
                    return
            target.unlink()
        target.write_bytes(self.get(blob))

    def take_back_from_git(self) -> None:
        """Store again what git has kept for it, and is no longer sure to keep."""
        stored = set()
        for blob in self.in_git.endangered():
            self.find(blob)  # Reading it from git stores it.
            if self._has_file(blob):
                stored.add(blob)
        for file in self.files_of(stored) if stored else ():
            sync(file)
        self.in_git.forget(stored)

    def has(self, blob: str) -> bool:
        """Whether it is kept, here or by git. Nothing is read."""
        return self._has_file(blob) or blob in self.in_git

    def holds(self, blob: str, size: int) -> bool:
        """Whether it is stored at its full size. A power cut can leave a blob short."""
        try:
            file_size = os.stat(self._name(blob)).st_size
            if file_size == size:
                return True
            with open(self._name(blob), "rb", buffering=0) as file:
                return encoding.is_whole_and_compressed(file.read(encoding.HEADER.size), file_size)
        except FileNotFoundError:
            chunks = self.chunks(blob)
            is_listed = size > 0 and sum(chunk.size for chunk in chunks) == size
            return is_listed and all(self.holds(chunk.blob, chunk.size) for chunk in chunks)

    def chunks(self, blob: str) -> list[Chunk]:
        """Its chunks; none unless it is stored as a list."""
        return encoding.decode_list(_read(self._name(blob) + _LIST) or b"")

    def files_of(self, blobs: Iterable[str]) -> list[Path]:
        """The files that hold these blobs, then the folders that list those files.

        A collection that is under way will not remove them. Raises `MissingBlobError`.
        """
        files = []
        for blob in blobs:
            with self._using([blob, *(chunk.blob for chunk in self.chunks(blob))]):
                chunks = self.chunks(blob)
                if chunks:
                    files += [Path(self._name(blob) + _LIST), *(self.path(c.blob) for c in chunks)]
                elif self.path(blob).exists():
                    files.append(self.path(blob))
                else:
                    raise MissingBlobError(blob, "missing", self._why_missing)
        return [*dict.fromkeys(files), *{file.parent for file in files}, self.folder]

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

    def sweep(self) -> None:
        """Remove what interrupted writes left. Call it only while nothing is writing."""
        for leftover in self._incoming.iterdir():
            leftover.unlink()

    def listing(self) -> Iterator[BlobFile]:
        """Every file of the store, in the order of their names."""
        for prefix in (f"{number:02x}" for number in range(256)):
            try:
                names = os.listdir(f"{self.folder}/{prefix}")
            except FileNotFoundError:
                continue
            for name in sorted(filter(_FILE_NAME.fullmatch, names)):
                with contextlib.suppress(FileNotFoundError):
                    status = os.lstat(self._name(prefix + name))
                    blob = prefix + name.removesuffix(_LIST)
                    yield BlobFile(blob, status.st_size, status.st_mtime, name.endswith(_LIST))

    @contextlib.contextmanager
    def watching(self) -> Iterator[set[str]]:
        """A set that gets every blob that is being `put` while the block runs, with its chunks."""
        key = object()
        with self._claiming:
            self._claims[key] = {blob for blobs in self._in_use.values() for blob in blobs}
        try:
            yield self._claims[key]
        finally:
            with self._claiming:
                del self._claims[key]

    def discard(self, blob: str, *, unless: set[str]) -> bool:
        """Whether it was removed. With a set from `watching`, no `put` can lose its content.

        A list's chunks stay: discard them after it.
        """
        with self._claiming:
            if blob in unless:
                return False
            removed = [self._remove(self._name(blob) + ending) for ending in ("", _LIST)]
        return any(removed)

    def _name(self, blob: str) -> str:
        # A first snapshot stores thousands of blobs, and `Path` would cost as much as hashing.
        return f"{self.folder}/{blob[:2]}/{blob[2:]}"

    def _has_file(self, blob: str) -> bool:
        return os.path.exists(self._name(blob)) or os.path.exists(self._name(blob) + _LIST)

    def _read_sound(self, blob: str) -> bytes | None:
        stored = _read(self._name(blob))
        if stored is not None:
            for content in (encoding.decompressed(stored), stored):
                if content is not None and digest(content) == blob:
                    return content
        joined = io.BytesIO()  # Unlike `join`, it never holds the content twice.
        return joined.getvalue() if self._join_chunks(blob, joined) else None

    def _join_chunks(self, blob: str, into: BinaryIO) -> bool:
        """Write its chunks, and return whether they were the whole, sound content."""
        chunks = self.chunks(blob)
        hasher = hashlib.sha256()
        for chunk in chunks:
            part = encoding.decode(_read(self._name(chunk.blob)) or b"", chunk.size)
            hasher.update(part)
            into.write(part)
        return bool(chunks) and hasher.hexdigest() == blob

    @contextlib.contextmanager
    def _using(self, blobs: list[str]) -> Iterator[None]:
        """Keep them from any collection that overlaps the block."""
        key = object()
        with self._claiming:
            self._in_use[key] = blobs
            for claimed in self._claims.values():
                claimed.update(blobs)
        try:
            yield
        finally:
            with self._claiming:
                del self._in_use[key]

    def _store(self, content: bytes, count: Callable[[int], None]) -> str:
        """`count` is told what the new files will take, and may refuse by raising."""
        blob = digest(content)
        name = self._name(blob)
        parts = encoding.cut(content) if len(content) > LARGE_BYTES else []
        try:
            with self._using([blob, *(chunk.blob for chunk, _ in parts)]):
                if _holds_exactly(name, content):  # Format 1 kept large content whole too.
                    _touch(name)
                elif parts:
                    self._write(self._files_for_chunks(name, parts), count)
                    _touch(name + _LIST)
                    self._remove(name)
                else:
                    self._write({name: encoding.encode(content)}, count)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise (NoRoomError if is_full else KnockonError)(
                f"Could not save content in {self.folder}: {error.strerror}. "
                "Make sure that the folder is writable and its disk has room, then try again."
            ) from error
        return blob

    def _files_for_chunks(self, name: str, parts: list[tuple[Chunk, memoryview]]) -> _Files:
        """The files that are missing or damaged, with the list of chunks last."""
        files: _Files = {}
        for blob, part in {chunk.blob: part for chunk, part in parts}.items():
            if not _holds_exactly(self._name(blob), bytes(part)):
                files[self._name(blob)] = encoding.encode(part)
        listed = encoding.encode_list([chunk for chunk, _ in parts])
        if _read(name + _LIST) != listed:
            files[name + _LIST] = listed
        return files

    def _write(self, files: _Files, count: Callable[[int], None]) -> None:
        draft = f"{self._incoming}/{os.urandom(12).hex()}"
        self.drafts.add(draft)
        try:
            unwritten = sum(on_disk(len(content)) for content in files.values())
            if unwritten:
                count(unwritten)
            try:
                for name, content in files.items():
                    self._write_whole(draft, name, content)
                    unwritten -= on_disk(len(content))
            finally:
                self.quota.correct(-unwritten)
        finally:
            self.drafts.discard(draft)

    def _write_whole(self, draft: str, target: str, content: bytes | memoryview) -> None:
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

    def _remove(self, name: str) -> bool:
        try:
            size = os.lstat(name).st_size
            os.unlink(name)
        except FileNotFoundError:
            return False
        self.quota.correct(-on_disk(size))
        return True


def _read(name: str) -> bytes | None:
    """`None` if it is not there, or the disk cannot read it."""
    try:
        with open(name, "rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EIO):
            return None
        raise


def _holds_exactly(name: str, content: bytes) -> bool:
    stored = _read(name)
    return stored is not None and (stored == content or encoding.decompressed(stored) == content)


def _touch(name: str) -> None:
    with contextlib.suppress(OSError):  # A full disk may refuse even this.
        now_ns = time.time_ns()
        os.utime(name, ns=(now_ns, now_ns))
