"""MCP's stdio transport, with one JSON message to a line, and the parts of those messages."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from typing import IO, Any

from knockon.text import as_text

Json = dict[str, Any]
Id = str | int | float

STATELESS = "2026-07-28"
"""It has no `initialize`: each request carries its revision and capabilities in `_meta`."""
WITH_HANDSHAKE = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
UNSUPPORTED_REVISION = -32022


def standard_input() -> Iterator[bytes]:
    # A thread that still waits on `sys.stdin` when Python exits makes it abort.
    with open(0, "rb", closefd=False) as stream:
        yield from stream


def decode(line: bytes) -> object:
    """`None` for what is not JSON. Bad UTF-8 is let through, as servers on Node let it through."""
    try:
        return json.loads(as_text(line))
    except (ValueError, RecursionError):
        return None


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def warn(text: str) -> None:
    """Clients keep a server's standard error in their logs."""
    with contextlib.suppress(OSError):
        os.write(2, f"knockon: {text}\n".encode(errors="backslashreplace"))


class LineWriter:
    """Writes whole lines from any thread, and drops them once the reader has gone."""

    def __init__(self, stream: IO[Any]) -> None:
        self._stream = stream
        self._lock = threading.Lock()

    def write(self, line: bytes, *, unless: threading.Event | None = None) -> None:
        """Whoever sets `unless` and then writes never overtakes `line`."""
        with self._lock, contextlib.suppress(OSError):
            if self._stream.closed or (unless and unless.is_set()):
                return
            rest = memoryview(line if line.endswith(b"\n") else line + b"\n")
            while rest:  # Unbuffered: a thread stuck in `sys.stdout` makes Python abort at exit.
                rest = rest[os.write(self._stream.fileno(), rest) :]

    def send(self, message: object) -> None:
        self.write(encode(message))

    def close(self) -> None:
        with self._lock:
            self._stream.close()


def part(value: object, *names: str) -> Json:
    """The object at that path, or an empty one: a peer may put anything anywhere."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def as_id(value: object) -> Id | None:
    return value if isinstance(value, str | int | float) and not isinstance(value, bool) else None


def revision(request: Json) -> object:
    """`None` where a handshake settled it."""
    return part(request, "params", "_meta").get("io.modelcontextprotocol/protocolVersion")


def answer(request: Json, result: Json) -> Json:
    kind = {"resultType": "complete"} if revision(request) else {}
    return {"jsonrpc": "2.0", "id": request["id"], "result": kind | result}


def tool_answer(request: Json, text: str, *, is_error: bool) -> Json:
    return answer(request, {"content": [text_block(text)], "isError": is_error})


def text_block(text: str) -> Json:
    # A lone surrogate from an odd file name would make the client drop the whole message.
    return {"type": "text", "text": text.encode("utf-8", "backslashreplace").decode()}


def error(request: object, code: int, text: str, **more: object) -> Json:
    fault = {"code": code, "message": text, **more}
    return {"jsonrpc": "2.0", "id": as_id(part(request).get("id")), "error": fault}


def refuse_batch(batch: list[object]) -> list[Json] | Json:
    text = "Knockon did not run this batch, as MCP no longer has them. Send one request to a line."
    requests = [each for each in map(part, batch) if "id" in each and "method" in each]
    refusals = [error(each, INVALID_REQUEST, text) for each in requests]
    return refusals or error(None, INVALID_REQUEST, text)


def text_of(result: Json) -> str:
    content = result.get("content")
    texts = (part(block).get("text") for block in (content if isinstance(content, list) else ()))
    return "\n".join(text for text in texts if isinstance(text, str))
