"""Reads from a host's transcript what no payload has: a model's tokens, and Gemini's last reply."""

import contextlib
import json
import os
import re
import stat
import threading
from datetime import datetime
from typing import Any

from knockon.files import opened
from knockon.prediction.model import keep_recent

_MAX_READ_BYTES = 4 * 2**20
_MAX_TRANSCRIPTS = 600
_MAX_REPLIES = 200
_MAX_COUNT = 10**9


def transcript_of(host: str, path: object, agent: str) -> str:
    """Claude Code names the main transcript for a subagent's calls too. Empty if there is none."""
    if not (isinstance(path, str) and os.path.isabs(path) and path.endswith(".jsonl")):
        return ""
    if host == "claude" and agent:
        own = f"{path.removesuffix('.jsonl')}/subagents/agent-{agent}.jsonl"
        return own if re.fullmatch(r"[\w-]+", agent) else ""
    return path


def last_reply(path: str) -> str:
    """The text of the latest reply in a transcript of Gemini CLI. It blocks."""
    with contextlib.suppress(OSError, ValueError):
        for line in reversed(_Transcript(path, 0).new_lines()):
            with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
                entry = json.loads(line)
                if entry["type"] == "gemini":
                    return entry["content"] if isinstance(entry["content"], str) else ""
    return ""


class Meter:
    """Counts the tokens that each transcript has gained since it was last read."""

    def __init__(self) -> None:
        self._transcripts: dict[str, _Transcript] = {}
        self._lock = threading.Lock()

    def knows(self, path: str) -> bool:
        return path in self._transcripts

    def read(self, path: str, since: float = 0) -> int | None:
        """Uncached input plus output since the last read, or `None` if none was ever reported.

        `since` is where a transcript's first read begins. It blocks, and so belongs in a thread.
        """
        with self._lock:
            transcript = self._transcripts.get(path) or _Transcript(path, since)
            keep_recent(self._transcripts, path, transcript, _MAX_TRANSCRIPTS)
            return transcript.read()


class _Transcript:
    """One transcript, and how far it has been counted."""

    def __init__(self, path: str, since: float) -> None:
        self._path = path
        self._since = since
        self._offset: int | None = None
        self._replies: dict[str, int] = {}
        """What each recent reply has been counted as. Hosts write one reply several times."""

    def read(self) -> int | None:
        try:
            lines = self.new_lines()
        except (OSError, ValueError):
            return None
        used = sum(self._count(line) for line in lines if b"tokens" in line)
        return used if self._replies else None

    def new_lines(self) -> list[bytes]:
        if not stat.S_ISREG(os.stat(self._path).st_mode):
            return []
        with opened(self._path, os.O_NOCTTY) as descriptor:
            size = os.fstat(descriptor).st_size
            if self._offset is None or self._offset > size:
                self._offset = max(0, size - _MAX_READ_BYTES)
            content = os.pread(descriptor, min(size - self._offset, _MAX_READ_BYTES), self._offset)
        whole = content.rfind(b"\n") + 1
        # A line that is still being written is left for next time, unless it could never fit.
        is_endless = not whole and len(content) == _MAX_READ_BYTES
        self._offset += len(content) if is_endless else whole
        return content[:whole].split(b"\n")

    def _count(self, line: bytes) -> int:
        try:
            entry = json.loads(line)
            reply, used = _usage(entry)
            if datetime.fromisoformat(entry["timestamp"]).timestamp() < self._since:
                return 0
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
            return 0
        known = self._replies.get(reply, 0)
        keep_recent(self._replies, reply, max(used, known), _MAX_REPLIES)
        return max(0, used - known)


def _usage(entry: Any) -> tuple[str, int]:
    """The reply that an entry is about, and its tokens. Raises if it reports none."""
    added: tuple[str, ...]
    match entry["type"]:
        case "assistant":
            reply, usage = entry["message"]["id"], entry["message"]["usage"]
            added, cached = ("input_tokens", "cache_creation_input_tokens", "output_tokens"), ""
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
