"""Counts a model's tokens from the transcript that its host keeps, since no payload has them."""

import json
import os
import re
import stat
import threading
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

_MAX_READ_BYTES = 4 * 2**20
_MAX_TRANSCRIPTS = 200
_MAX_REPLIES = 200
_MAX_COUNT = 10**9


@dataclass(slots=True)
class _Place:
    since: float
    offset: int | None = None
    replies: dict[str, int] = field(default_factory=dict)
    """What each recent reply has been counted as. Hosts write one reply several times."""


def transcript_of(host: str, path: object, agent: str) -> str:
    """Claude Code names the main transcript for a subagent's calls too. Empty if there is none."""
    if not (isinstance(path, str) and os.path.isabs(path) and path.endswith(".jsonl")):
        return ""
    if host == "claude" and agent:
        own = f"{path.removesuffix('.jsonl')}/subagents/agent-{agent}.jsonl"
        return own if re.fullmatch(r"[\w-]+", agent) else ""
    return path


class Meter:
    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}
        self._lock = threading.Lock()

    def knows(self, path: str) -> bool:
        return path in self._places

    def read(self, path: str, since: float = 0) -> int | None:
        """Uncached input plus output since the last read, or `None` if none was ever reported.

        `since` is where a transcript's first read begins. It blocks, and so belongs in a thread.
        """
        with self._lock:
            place = self._places[path] = self._places.pop(path, _Place(since))
            if len(self._places) > _MAX_TRANSCRIPTS:
                del self._places[next(iter(self._places))]
            try:
                lines = _new_lines(path, place)
            except (OSError, ValueError):
                return None
            used = sum(_count(line, place) for line in lines if b"tokens" in line)
            return used if place.replies else None


def _new_lines(path: str, place: _Place) -> list[bytes]:
    if not stat.S_ISREG(os.stat(path).st_mode):
        return []
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        size = os.fstat(descriptor).st_size
        if place.offset is None or place.offset > size:
            place.offset = max(0, size - _MAX_READ_BYTES)
        content = os.pread(descriptor, min(size - place.offset, _MAX_READ_BYTES), place.offset)
    finally:
        os.close(descriptor)
    whole = content.rfind(b"\n") + 1
    # A line that is still being written is left for next time, unless it could never fit.
    place.offset += whole or (len(content) if len(content) == _MAX_READ_BYTES else 0)
    return content[:whole].split(b"\n")


def _count(line: bytes, place: _Place) -> int:
    try:
        entry = json.loads(line)
        reply, used = _usage(entry)
        if datetime.fromisoformat(entry["timestamp"]).timestamp() < place.since:
            return 0
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        return 0
    known = place.replies.get(reply, 0)
    place.replies[reply] = max(used, known)
    if len(place.replies) > _MAX_REPLIES:
        del place.replies[next(iter(place.replies))]
    return max(0, used - known)


def _usage(entry: Any) -> tuple[str, int]:
    """The reply that an entry is about, and its tokens. Raises if it reports none."""
    added: tuple[str, ...]
    match entry["type"]:
        case "assistant":
            reply, usage, cached = entry["message"]["id"], entry["message"]["usage"], ""
            added = ("input_tokens", "cache_creation_input_tokens", "output_tokens")
        case "token_usage_record":
            reply, usage = entry["payload"]["response_id"], entry["payload"]["usage"]
            added, cached = ("input_tokens", "output_tokens"), "cached_input_tokens"
        case "gemini":
            reply, usage = entry["id"], entry["tokens"]
            added, cached = ("input", "tool", "output", "thoughts"), "cached"
        case _:
            raise KeyError("type")
    counts = [usage.get(name) or 0 for name in (*added, cached)]
    if not all(type(count) is int and 0 <= count < _MAX_COUNT for count in counts):
        raise ValueError("not a count")
    return str(reply)[:200], max(0, sum(counts[:-1]) - counts[-1])
