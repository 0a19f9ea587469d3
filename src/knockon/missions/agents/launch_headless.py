"""The flags with which each host works through one prompt and asks nobody anything."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from knockon.schemas.settings.features_mission_settings import Profile

_CLAUDE_READS = ("Read", "Glob", "Grep", "WebFetch", "WebSearch")
_CLAUDE_EDITS = ("Edit", "Write", "NotebookEdit")
_CODEX_MODES = (
    *("-s", "--sandbox", "--full-auto", "--approve-for-me", "--yolo"),
    "--dangerously-bypass-approvals-and-sandbox",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    profile: Profile
    confined: bool
    """If not, the host's own limits are all that there is."""
    writable: bool
    readable: Sequence[Path]
    policies: Sequence[Path] = ()
    """For Gemini CLI, which takes what is denied from files."""


def headless(host: str, words: Sequence[str], terms: Terms) -> list[str]:
    """The host's arguments, with the user's `words` among them. A mode that they choose stands."""
    return {"claude": _claude_flags, "codex": _codex_flags, "gemini": _gemini_flags}[host](
        list(words), terms
    )


def gemini_policy(denied: Sequence[str]) -> str:
    names = (json.dumps(name, ensure_ascii=False) for name in denied)
    return "".join(f'[[rule]]\ntoolName = {n}\ndecision = "deny"\npriority = 999\n' for n in names)


def _claude_flags(words: list[str], terms: Terms) -> list[str]:
    """Tools are allowed by name: root may not skip permissions, and MCP tools act outside."""
    may_act = terms.confined or terms.writable
    allowed = [*_CLAUDE_READS, *(name for name in terms.profile.allow if name.startswith("mcp__"))]
    allowed += ["Bash"] * may_act
    denied = [*terms.profile.deny, *_CLAUDE_EDITS * (not terms.writable)]
    flags = ["--output-format", "stream-json", "--verbose", f"--allowedTools={','.join(allowed)}"]
    if denied:
        flags.append(f"--disallowedTools={','.join(denied)}")
    if not _has(words, "--permission-mode", "--dangerously-skip-permissions"):
        flags += ["--permission-mode", "acceptEdits" if terms.writable else "dontAsk"]
    if not _has(words, "-p", "--print"):
        flags.append("-p")
    return [*flags, *_without(words, "--output-format")]


def _codex_flags(words: list[str], terms: Terms) -> list[str]:
    flags = [flag for flag in ("--json", "--skip-git-repo-check") if flag not in words]
    if not _has(words, *_CODEX_MODES):
        own = "workspace-write" if terms.writable else "read-only"
        # Its own sandbox cannot be set up inside ours.
        flags += ["--sandbox", "danger-full-access" if terms.confined else own]
    if "exec" in words:
        words.remove("exec")
    return ["exec", *flags, *words]


def _gemini_flags(words: list[str], terms: Terms) -> list[str]:
    flags = ["--output-format", "stream-json"]
    if not _has(words, "--approval-mode", "-y", "--yolo"):
        # Headless, the default mode has only the tools that read.
        flags += ["--approval-mode", "yolo" if terms.confined or terms.writable else "default"]
    if not _has(words, "--skip-trust"):
        flags.append("--skip-trust")
    flags += [f"--include-directories={folder}" for folder in terms.readable if folder.is_dir()]
    flags += [f"--policy={place}" for place in terms.policies]
    return [*_without(words, "-o", "--output-format"), *flags]


def _has(words: Sequence[str], *flags: str) -> bool:
    return any(word.partition("=")[0] in flags for word in words)


def _without(words: Sequence[str], *flags: str) -> list[str]:
    """Less these flags and their values."""
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if before not in flags and not _has([word], *flags)]
