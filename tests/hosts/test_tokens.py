"""Token counts, from transcripts in the shapes that the real clients write."""

import json
import os
from datetime import UTC, datetime

import pytest

from knockon.hosts.tokens import Meter, transcript_of
from tests.support.conduct import Hooks


def line(host, reply, when=None):
    """A reply of 10 new and 100 cached input tokens, and 5 of output."""
    if host == "claude":
        usage = {"input_tokens": 3, "cache_creation_input_tokens": 7, "output_tokens": 5}
        usage["cache_read_input_tokens"] = 100
        entry = {"type": "assistant", "message": {"id": reply, "usage": usage}}
    elif host == "codex":
        usage = {"input_tokens": 110, "cached_input_tokens": 100, "output_tokens": 5}
        usage["reasoning_output_tokens"] = 2
        entry = {"type": "token_usage_record", "payload": {"response_id": reply, "usage": usage}}
    else:
        tokens = {"input": 110, "cached": 100, "output": 3, "thoughts": 2, "tool": 0, "total": 115}
        entry = {"type": "gemini", "id": reply, "tokens": tokens}
    stamp = when or datetime.now(UTC).isoformat()
    return json.dumps(entry | {"timestamp": stamp}).encode() + b"\n"


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_each_reply_counts_once_and_only_when_its_line_is_whole(tmp_path, host):
    path, meter = tmp_path / "café talk.jsonl", Meter()
    append(path, line(host, "one") * 2 + line(host, "two")[:30])
    assert meter.read(str(path)) == 15
    assert meter.read(str(path)) == 0

    append(path, line(host, "two")[30:] + line(host, "one") + line(host, "three"))
    assert meter.read(str(path)) == 30


def test_garbage_and_endless_lines_are_passed_over(tmp_path):
    path, meter = tmp_path / "talk.jsonl", Meter()
    good = line("gemini", "one")
    junk = [b'\xff"tokens"\0', b'["tokens"]', b"[" * 10**5 + b"tokens", b'{"tokens": 1}']
    junk += [good.replace(b"110", bad) for bad in (b"-1", b'"1"', b"1e400", b"true")]
    append(path, b"\n".join(junk) + line("gemini", "two", when="never"))
    assert meter.read(str(path)) is None

    append(path, b"x" * 5 * 2**20 + b"\n" + good)
    assert [meter.read(str(path)) for _ in range(2)] == [None, 15]


def test_only_regular_files_are_read(tmp_path):
    os.mkfifo(tmp_path / "pipe.jsonl")
    (tmp_path / "folder.jsonl").mkdir()

    for name in ("pipe.jsonl", "folder.jsonl", "missing.jsonl", "nul\0.jsonl"):
        assert Meter().read(f"{tmp_path}/{name}") is None


def test_a_subagent_of_claude_has_its_own_transcript():
    assert transcript_of("claude", "/a/b.jsonl", "c1") == "/a/b/subagents/agent-c1.jsonl"
    assert transcript_of("claude", "/a/b.jsonl", "../c") == ""
    assert transcript_of("codex", ["/a/b.jsonl"], "") == ""


def test_a_call_gets_neither_an_earlier_conversations_tokens_nor_any_twice(watch, tmp_path):
    project, path = watch(only=[]), tmp_path / "talk.jsonl"
    append(path, line("claude", "old", when="2020-01-01T00:00:00.000Z"))
    for reply in ("one", "two"):
        hooks = Hooks("claude", project)
        hooks.fire("SessionStart")
        append(path, line("claude", reply))
        call = hooks.tool("Bash", command="true") | {"transcript_path": str(path)}
        hooks.fire("PreToolUse", **call)
        hooks.fire("PostToolUse", **call)
        project.restart()

    assert [action.tokens for action in project.runtime.state.catalog.actions()] == [15, 15]
