"""Reads a report piece by piece, so that its size does not decide the daemon's."""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from itertools import count
from typing import IO, Any

import ijson  # type: ignore[import-untyped]

from knockon.errors import KnockonError
from knockon.text import as_text, plain_text

MAX_REPORT_BYTES = 256 * 2**20
MAX_VALUE_BYTES = 8 * 2**20
MAX_DEPTH = 100
CHUNK_BYTES = 2**16
MAX_FALSE_STARTS = 20
END = object()
"""What `leaves` gives as the value of an object or array, once it has closed."""

_MAX_LINE_BYTES = 2000
_MAX_STRING = 3000
_MAX_KEPT_VALUES = 2_000_000
_OVERLAP_BYTES = 256


class UnreadableError(KnockonError):
    """A report that cannot be read. The message completes "Its report ..."."""


class TooLargeError(UnreadableError):
    """A report that is over a limit, so there is no use in looking for another start."""


class OtherDocumentError(UnreadableError):
    """A sound document of another kind than the one that is wanted."""


def lines_of(file: IO[bytes]) -> Iterator[str]:
    """Each line as a terminal would leave it. A very long one is cut."""
    file.seek(0)
    while line := file.readline(_MAX_LINE_BYTES):
        piece = line
        while piece and not piece.endswith(b"\n"):
            piece = file.readline(CHUNK_BYTES)
        text = as_text(line.replace(b"\0", b"")).rstrip()  # A NUL would pass for wide text.
        yield plain_text(text.rpartition("\r")[2])


def starts(file: IO[bytes], opening: re.Pattern[bytes]) -> Iterator[int]:
    """The offsets at which a document may begin, among chatter."""
    for offset in count(step=CHUNK_BYTES):
        file.seek(offset)
        chunk = file.read(CHUNK_BYTES + _OVERLAP_BYTES)
        if not chunk:
            return
        found = (match.start() for match in opening.finditer(chunk))
        yield from (offset + start for start in found if start < CHUNK_BYTES)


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


def pruned(
    file: IO[bytes],
    start: int,
    keys: Container[str],
    tables: Container[str],
    convert: Mapping[tuple[str, ...], Callable[[Any], object]],
) -> Any:
    """One JSON value with only these `keys`, no nulls, and its long strings cut.

    Objects under one of `tables` keep all their keys. Each member of an array that `convert` names,
    by the keys that lead to it, is replaced as soon as it is read. Raises `UnreadableError`.
    """
    above: list[tuple[tuple[str, ...], Any]] = []
    """Each open object or array, after the keys that lead to it. `None` if it is passed over."""
    key, kept = "", 0
    for event, value in _events(file, start):
        if event == "map_key":
            key = value
            continue
        if event in ("end_map", "end_array"):
            route, value = above.pop()
            if not above:
                return value
            if value is not None and route in convert and event == "end_map":
                value = convert[route](value)
        else:
            route, parent = above[-1] if above else ((), [])
            is_wanted = parent is not None
            if isinstance(parent, dict):
                is_wanted = key in keys or (bool(route) and route[-1] in tables)
                route = (*route, key)
            if event in ("start_map", "start_array"):
                empty: Any = {} if event == "start_map" else []
                above.append((route, empty if is_wanted else None))
                if len(above) > MAX_DEPTH:
                    raise TooLargeError(f"is nested more than {MAX_DEPTH} deep")
                continue
            if not is_wanted:
                continue
        if value is not None:
            _put(above[-1][1], route[-1] if route else "", value)
            kept += 1
            if kept > _MAX_KEPT_VALUES:
                raise TooLargeError(f"holds over {_MAX_KEPT_VALUES:,} values")
    return None


def _put(parent: dict[str, Any] | list[Any], key: str, value: Any) -> None:
    if isinstance(value, str):
        value = value[:_MAX_STRING]
    if isinstance(parent, dict):
        parent[key] = value
    else:
        parent.append(value)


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
