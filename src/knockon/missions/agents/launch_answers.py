"""Reads a host's JSON lines: its final answer, the tokens that it used and the files it read."""

import contextlib
import json
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_READERS = frozenset({"cat", "head", "tail", "sed", "nl", "less", "bat", "awk", "grep", "rg"})
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclass(slots=True)
class Answer:
    text: str | None = None
    """`None` unless the host came to an end."""
    error: str = ""
    tokens: int | None = None
    """Without those read from a cache, as a plan's budget counts them."""
    opened: list[str] = field(default_factory=list)
    """As the model wrote them. Those out of shell commands may be no paths at all."""
    said: str = ""

    def files(self, view: Path, root: Path) -> tuple[str, ...]:
        """Those of `opened` that are files of the copy, in the order of their first reading."""
        places = (Path(os.path.normpath(view / name)) for name in self.opened)
        inside = (p.relative_to(view).as_posix() for p in places if p.is_relative_to(view))
        return tuple(path for path in dict.fromkeys(inside) if os.path.isfile(root / path))


def read_answer(host: str, output: str) -> Answer:
    answer, take = (
        Answer(),
        {"claude": _read_claude, "codex": _read_codex, "gemini": _read_gemini}[host],
    )
    for line in output.split("\n"):
        # Hosts print notices between their events, and add kinds of event with each release.
        with contextlib.suppress(*_UNREADABLE):
            take(json.loads(line), answer)
    return answer


def _read_claude(event: Any, answer: Answer) -> None:
    if event["type"] == "assistant":
        for block in event["message"]["content"]:
            if block["type"] == "tool_use":
                _note_call(block["name"], block["input"], answer)
    elif event["type"] == "result":
        answer.text = str(event.get("result") or "")
        answer.error = (answer.text or str(event["subtype"])) if event.get("is_error") else ""
        counts = ("inputTokens", "outputTokens", "cacheCreationInputTokens")
        models = event["modelUsage"].values()
        answer.tokens = sum(int(model.get(name, 0)) for model in models for name in counts)


def _read_codex(event: Any, answer: Answer) -> None:
    if event["type"] == "item.completed":
        item = event["item"]
        if item["type"] == "agent_message":
            answer.said = str(item["text"])
        elif item["type"] == "command_execution":
            answer.opened += _shell_reads(item["command"])
    elif event["type"] == "turn.failed":
        answer.error = str(event["error"]["message"])
    elif event["type"] == "turn.completed":
        answer.text, usage = answer.said, event["usage"]
        fresh = usage["input_tokens"] - usage.get("cached_input_tokens", 0)
        answer.tokens = int(fresh + usage["output_tokens"])


def _read_gemini(event: Any, answer: Answer) -> None:
    if event["type"] == "message" and event["role"] == "assistant":
        answer.said += event["content"]
    elif event["type"] == "tool_use":
        answer.said = ""
        _note_call(event["tool_name"], event["parameters"], answer)
    elif event["type"] == "result":
        answer.text = answer.said
        if event["status"] != "success":
            answer.error = str(event.get("error", {}).get("message") or event["status"])
        stats = event["stats"]
        answer.tokens = int(stats["input_tokens"] - stats.get("cached", 0) + stats["output_tokens"])


def _note_call(tool: str, given: Any, answer: Answer) -> None:
    if tool in ("Read", "read_file"):
        answer.opened.append(str(given["file_path"]))
    elif tool in ("Bash", "run_shell_command"):
        answer.opened += _shell_reads(given["command"])


def _shell_reads(command: str) -> list[str]:
    """The arguments of the commands that show files."""
    lexer = shlex.shlex(command.replace("\n", ";"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    found: list[str] = []
    program = ""
    for word in lexer:
        if not word.strip(";&|()"):
            program = ""
        elif not word.strip("<>&"):
            program = ">"
        elif not program:
            program = os.path.basename(word)
        elif program in _READERS:
            found.append(word)
        elif program in ("sh", "bash", "zsh") and " " in word:
            found += _shell_reads(word)
    return found
