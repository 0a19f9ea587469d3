"""Reads a report piece by piece, so that its size does not decide the daemon's."""

import re
from collections.abc import Iterator
from itertools import count, islice
from typing import IO, Any

import ijson  # type: ignore[import-untyped]

from knockon.errors import KnockonError
from knockon.text import as_text, plain_text

MAX_REPORT_BYTES = 256 * 2**20
MAX_VALUE_BYTES = 8 * 2**20
MAX_DEPTH = 100
CHUNK_BYTES = 2**16
END = object()
"""What `leaves` gives as the value of an object or array, once it has closed."""

_MAX_LINE_BYTES = 2000
_MAX_STARTS = 20
_OVERLAP_BYTES = 256


class UnreadableError(KnockonError):
    """A report that cannot be read. The message completes "Its report ..."."""


class TooLargeError(UnreadableError):
    """A report that is over a limit, so there is no use in looking for another start."""


def lines_of(file: IO[bytes]) -> Iterator[str]:
    """Each line as a terminal would leave it. A very long one is cut."""
    file.seek(0)
    while line := file.readline(_MAX_LINE_BYTES):
        piece = line
        while piece and not piece.endswith(b"\n"):
            piece = file.readline(CHUNK_BYTES)
        text = as_text(line).rstrip()
        yield plain_text(text.rpartition("\r")[2])


def starts(file: IO[bytes], opening: re.Pattern[bytes]) -> Iterator[int]:
    """The first few offsets at which a document may begin, among chatter."""

    def search() -> Iterator[int]:
        for offset in count(step=CHUNK_BYTES):
            file.seek(offset)
            chunk = file.read(CHUNK_BYTES + _OVERLAP_BYTES)
            if not chunk:
                return
            found = (match.start() for match in opening.finditer(chunk))
            yield from (offset + start for start in found if start < CHUNK_BYTES)

    return islice(search(), _MAX_STARTS)


def leaves(file: IO[bytes], start: int) -> Iterator[tuple[str, Any]]:
    """The scalars of one JSON value, each with its location, such as `.runs[].tool.name`.

    Whatever follows that value is passed over. Raises `UnreadableError`.
    """
    above: list[str] = []
    location = ""
    for event, value in _events(file, start):
        if event == "map_key":
            location = f"{above[-1]}.{value[:100]}"
        elif event in ("start_map", "start_array"):
            above.append(location)
            location += "[]"
            if len(above) > MAX_DEPTH:
                raise TooLargeError(f"is nested more than {MAX_DEPTH} deep")
        elif event in ("end_map", "end_array"):
            location = above.pop()
            yield location, END
            if not above:
                return
        else:
            yield location, value


def require_progress(waiting_bytes: int) -> None:
    """A parser holds an unfinished value whole, and goes over it again with each chunk."""
    if waiting_bytes > MAX_VALUE_BYTES:
        raise TooLargeError(f"holds a single value of over {MAX_VALUE_BYTES >> 20} MB")


def _events(file: IO[bytes], start: int) -> Iterator[tuple[str, Any]]:
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events)
    file.seek(start)
    waiting_bytes = 0
    while chunk := file.read(CHUNK_BYTES):
        try:
            parser.send(chunk)
        except (ijson.JSONError, ValueError, ArithmeticError):
            yield from events  # The fault may lie in chatter after the end.
            raise UnreadableError("is not valid JSON") from None
        waiting_bytes = 0 if events else waiting_bytes + len(chunk)
        require_progress(waiting_bytes)
        yield from events
        events.clear()
    raise UnreadableError("is cut short")
