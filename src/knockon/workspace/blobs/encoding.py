"""The forms in which content lies in a file: as it is, compressed, or as a list of chunks."""

import hashlib
import struct
from dataclasses import dataclass

import zstandard
from pyfastcdc import FastCDC

from knockon.workspace.blobs.quota import BLOCK_BYTES

LARGE_BYTES = 256 * 1024
"""Content over this size is cut into chunks, none of which is larger."""
HEADER = struct.Struct(">4sI")
"""What a compressed file begins with: a magic number, and the size of the whole file."""

_MAGIC = b"\0KZ\2"
_AVERAGE_CHUNK_BYTES = 64 * 1024
_LEVEL = 1
_LISTED_CHUNK = struct.Struct(">32sI")


@dataclass(frozen=True, slots=True)
class Chunk:
    """One part of some large content, stored as a blob of its own."""

    blob: str
    size: int


def digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def encode(content: bytes | memoryview) -> bytes | memoryview:
    """The content compressed, where that takes less of the disk."""
    if len(content) <= BLOCK_BYTES:
        return content
    frame = zstandard.compress(content, _LEVEL)
    size = HEADER.size + len(frame)
    return HEADER.pack(_MAGIC, size) + frame if size < len(content) else content


def decode(stored: bytes, size: int) -> bytes:
    """What `encode` was given, which had `size` bytes. Damage gives other bytes, not an error."""
    if len(stored) == size:
        return stored
    return decompressed(stored) or b""


def decompressed(stored: bytes) -> bytes | None:
    """`None` if it is not a whole compressed file. A user's file may also look like one."""
    if not is_whole_and_compressed(stored, len(stored)):
        return None
    frame = memoryview(stored)[HEADER.size :]
    try:
        if zstandard.frame_content_size(frame) > LARGE_BYTES:
            return None
        return zstandard.decompress(frame)
    except zstandard.ZstdError:
        return None


def is_whole_and_compressed(start: bytes, file_size: int) -> bool:
    return start.startswith(HEADER.pack(_MAGIC, file_size % 2**32))


def cut(content: bytes) -> list[tuple[Chunk, memoryview]]:
    """The content decides where the cuts fall, so an insertion changes only the chunks near it."""
    parts = FastCDC(_AVERAGE_CHUNK_BYTES, max_size=LARGE_BYTES).cut_buf(content)
    return [(Chunk(digest(part.data), part.length), part.data) for part in parts]


def encode_list(chunks: list[Chunk]) -> bytes:
    return b"".join(_LISTED_CHUNK.pack(bytes.fromhex(each.blob), each.size) for each in chunks)


def decode_list(stored: bytes) -> list[Chunk]:
    """The chunks in a stored list, less an entry that was cut short."""
    whole = stored[: len(stored) - len(stored) % _LISTED_CHUNK.size]
    return [Chunk(name.hex(), size) for name, size in _LISTED_CHUNK.iter_unpack(whole)]
