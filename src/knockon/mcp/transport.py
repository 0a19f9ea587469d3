"""MCP's stdio transport: one JSON message to a line."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def standard_input() -> Iterator[bytes]:
    # A thread that still waits on `sys.stdin` when Python exits makes it abort.
    with open(0, "rb", closefd=False) as stream:
        yield from stream


def decode(line: bytes) -> object:
    """`None` for what is not JSON. Bad UTF-8 is let through, as servers on Node let it through."""
    try:
        return json.loads(line.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def warn(text: str) -> None:
    """Clients keep a server's standard error in their logs."""
    with contextlib.suppress(OSError):
        os.write(2, f"knockon: {text}\n".encode(errors="backslashreplace"))


class Outlet:
    """Writes whole lines from any thread, and drops them once the reader has gone."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor: int | None = descriptor
        self._lock = threading.Lock()

    def write(self, line: bytes, *, unless: threading.Event | None = None) -> bool:
        """Whether it was written. Whoever sets `unless` and then writes never overtakes `line`."""
        with self._lock:
            if self._descriptor is None or (unless and unless.is_set()):
                return False
            rest = memoryview(line if line.endswith(b"\n") else line + b"\n")
            try:
                while rest:
                    rest = rest[os.write(self._descriptor, rest) :]
            except OSError:
                return False
            return True

    def send(self, message: object) -> None:
        self.write(encode(message))

    def close(self) -> None:
        with self._lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None
