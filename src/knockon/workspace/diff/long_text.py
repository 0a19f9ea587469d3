"""The lines of a large text, kept compressed.

As a list, short lines take four times their size, and a merge looks at several versions at once.
"""

import io
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import eq
from typing import TypeAlias, overload

import zstandard

Lines: TypeAlias = Sequence[bytes]

_LONG_BYTES = 2**19
_BLOCK_BYTES = 2**16
_HUGE_LINE_BYTES = 2**20
_OPEN_BLOCKS = 3
_HASHES_PER_BUCKET = 64


def split_lines(content: bytes, ending: bytes = b"") -> Lines:
    """Lines with their endings. Only LF ends a line, as in git and in line numbers of tools.

    A last line that has no ending gets `ending`.
    """
    ending = ending if content and not content.endswith(b"\n") else b""
    if len(content) < _LONG_BYTES:
        return tuple(io.BytesIO(content + ending).readlines())
    blocks = _Blocks(content, ending)
    return LongText(blocks, 0, blocks.firsts[-1])


class _Blocks:
    """A text in compressed blocks of whole lines. The last few that were read stay unpacked."""

    def __init__(self, content: bytes, ending: bytes) -> None:
        # In one piece, which goes back to the system when it is freed. Many small ones would not.
        self._packed = bytearray()
        self._offsets = [0]
        self._unpacker = zstandard.ZstdDecompressor()
        self._open: dict[int, tuple[bytes, ...]] = {}
        self._huge: dict[int, tuple[bytes]] = {}
        """Blocks of one huge line. They are not packed, since unpacking would make two copies."""
        self.firsts = [0]
        """The number of each block's first line, and then the number of lines."""
        packer = zstandard.ZstdCompressor(level=1)
        start = 0
        while start < len(content):
            stop = content.find(b"\n", start + _BLOCK_BYTES) + 1 or len(content)
            last = content.rfind(b"\n", start, stop - 1) + 1 or start
            is_huge = stop - last > _HUGE_LINE_BYTES
            if is_huge and last > start:
                stop, is_huge = last, False
            added = ending if stop == len(content) else b""
            block = b"".join((memoryview(content)[start:stop], added))
            if is_huge:
                self._huge[len(self.firsts) - 1] = (block,)
            else:
                self._packed += packer.compress(block)
            self._offsets.append(len(self._packed))
            self.firsts.append(self.firsts[-1] + content.count(b"\n", start, stop - 1) + 1)
            start = stop

    def holding(self, line: int) -> int:
        return bisect_right(self.firsts, line) - 1

    def lines(self, block: int, start: int, stop: int) -> tuple[bytes, ...]:
        """Those of the text's lines from `start` to `stop` that lie in this block."""
        if block not in self._open and block not in self._huge:
            if len(self._open) == _OPEN_BLOCKS:
                del self._open[next(iter(self._open))]
            packed = memoryview(self._packed)[self._offsets[block] : self._offsets[block + 1]]
            self._open[block] = tuple(io.BytesIO(self._unpacker.decompress(packed)).readlines())
        first = self.firsts[block]
        lines = self._huge.get(block) or self._open[block]
        return lines[max(start - first, 0) : stop - first]


class LongText(Sequence[bytes]):
    """A substitute for a tuple of lines. A short slice is a tuple; a long one copies nothing."""

    def __init__(self, blocks: _Blocks, start: int, stop: int) -> None:
        self._blocks, self._start, self._stop = blocks, start, stop

    def __len__(self) -> int:
        return self._stop - self._start

    @overload
    def __getitem__(self, index: int) -> bytes: ...

    @overload
    def __getitem__(self, index: slice) -> Lines: ...

    def __getitem__(self, index: int | slice) -> bytes | Lines:
        blocks = self._blocks
        chosen = range(self._start, self._stop)[index]
        if isinstance(chosen, int):
            return blocks.lines(blocks.holding(chosen), chosen, chosen + 1)[0]
        assert chosen.step == 1
        if not chosen:
            return ()
        start, stop = chosen.start, chosen.stop
        first, last = blocks.holding(start), blocks.holding(stop - 1)
        if last > first + 1:
            return LongText(blocks, start, stop)
        lines = blocks.lines(first, start, stop)
        return lines if first == last else lines + blocks.lines(last, start, stop)

    def __iter__(self) -> Iterator[bytes]:
        return chain.from_iterable(self.parts())

    def __reversed__(self) -> Iterator[bytes]:
        return chain.from_iterable(map(reversed, self.parts(backwards=True)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple | LongText):
            return NotImplemented
        return len(self) == len(other) and all(map(eq, self, other))

    def parts(self, *, backwards: bool = False) -> Iterator[tuple[bytes, ...]]:
        blocks = self._blocks
        numbers = range(blocks.holding(self._start), blocks.holding(self._stop - 1) + 1)
        for block in reversed(numbers) if backwards else numbers:
            yield blocks.lines(block, self._start, self._stop)


def in_parts(lines: Lines) -> Iterable[Lines]:
    """The lines in order, in runs that are small enough to copy."""
    return lines.parts() if isinstance(lines, LongText) else [lines]


class LineCounts:
    """A record of which lines occur and which repeat. It keeps hashes, at ten bytes a line."""

    def __init__(self, lines: Iterable[bytes], expected: int) -> None:
        self._buckets = [array("q") for _ in range(expected // _HASHES_PER_BUCKET + 1)]
        size = len(self._buckets)
        for code in map(hash, lines):
            bucket = self._buckets[code % size]
            if len(bucket) < 2 * _HASHES_PER_BUCKET or bucket.count(code) < 2:
                bucket.append(code)

    def __contains__(self, line: bytes) -> bool:
        return hash(line) in self._buckets[hash(line) % len(self._buckets)]

    def repeats(self, line: bytes) -> bool:
        return self._buckets[hash(line) % len(self._buckets)].count(hash(line)) > 1
