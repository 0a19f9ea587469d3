"""Puts Knockon's hooks into Claude Code's settings, and takes them out again."""

import contextlib
import copy
import json
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from knockon.client import hook
from knockon.errors import KnockonError

Settings = dict[str, Any]

# The hook command holds this machine's paths, so it goes in the file that is not committed.
SETTINGS_FILE = ".claude/settings.local.json"
_SHIM = Path(hook.__file__).with_name("shim.py")
_MARK = "knockon/client/shim.py"
_LAUNCHERS = frozenset(
    {"env", "time", "timeout", "nice", "nohup", "setsid", "stdbuf", "unshare", "caffeinate"}
    | {"npx", "npm", "pnpm", "pnpx", "yarn", "bunx", "uv", "poetry", "exec", "dlx", "run"}
)
_LAUNCHER_ARGUMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)
_EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure"),
    *("PostToolBatch", "SubagentStop", "Stop", "SessionEnd"),
)


def hook_command(workspace: Path, state: Path) -> str:
    """Wrapped so that a Knockon that was uninstalled cannot block the agent's every call."""
    argv = [sys.executable, "-I", "-S", str(_SHIM), "claude", str(workspace), str(state)]
    return f"{{ {shlex.join(argv)}; }} 2>/dev/null || true"


def with_hooks(settings: Settings, command: str) -> Settings:
    merged = without_hooks(settings)
    for event in _EVENTS:
        timeout_s = (hook.STOP_LIMIT_S if event == "Stop" else hook.TOOL_LIMIT_S) + 20
        handler = {"type": "command", "command": command, "timeout": timeout_s}
        merged.setdefault("hooks", {}).setdefault(event, []).append({"hooks": [handler]})
    return merged


def without_hooks(settings: Settings) -> Settings:
    """Also drops the groups and lists that held nothing but ours."""
    stripped = copy.deepcopy(settings)
    for event, groups in list(stripped.get("hooks", {}).items()):
        for group in list(groups):
            theirs = [handler for handler in group.get("hooks", ()) if _MARK not in str(handler)]
            if len(theirs) == len(group.get("hooks", ())):
                continue
            group["hooks"] = theirs
            if not theirs:
                groups.remove(group)
            if not groups:
                del stripped["hooks"][event]
            if not stripped["hooks"]:
                del stripped["hooks"]
    return stripped


def installed_commands(workspace: Path) -> set[str]:
    path = workspace / SETTINGS_FILE
    hooks = _parse(path.read_bytes(), path).get("hooks", {}) if path.exists() else {}
    handlers = (h for groups in hooks.values() for group in groups for h in group.get("hooks", ()))
    return {handler["command"] for handler in handlers if _MARK in str(handler)}


def attach(workspace: Path, state: Path) -> Path:
    path = workspace / SETTINGS_FILE
    original = path.read_bytes() if path.exists() else None
    settings = {} if original is None else _parse(original, path)
    if without_hooks(settings) == settings:
        backup = {
            "content": None if original is None else original.hex(),
            "folder": path.parent.exists(),
        }
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write(state / "claude-settings.backup", json.dumps(backup).encode())
    path.parent.mkdir(exist_ok=True)
    _write(path, _render(with_hooks(settings, hook_command(workspace, state))))
    return path


def detach(workspace: Path, state: Path) -> bool:
    """Whether there were hooks to remove. Unless it was edited since, the file is as it was."""
    path = workspace / SETTINGS_FILE
    settings = _parse(path.read_bytes(), path) if path.exists() else {}
    remaining = without_hooks(settings)
    if remaining == settings:
        return False
    saved = state / "claude-settings.backup"
    backup: Settings = (
        json.loads(saved.read_bytes()) if saved.exists() else {"content": None, "folder": True}
    )
    if backup["content"] is None and not remaining:
        os.unlink(os.path.realpath(path))
        if not backup["folder"]:
            with contextlib.suppress(OSError):
                path.parent.rmdir()
    else:
        original = bytes.fromhex(backup["content"] or "")
        unedited = without_hooks(with_hooks(_parse(original, path), _MARK)) == remaining
        _write(path, original if unedited else _render(remaining))
    saved.unlink(missing_ok=True)
    return True


def for_one_run(
    argv: Sequence[str], workspace: Path, state: Path, *, cwd: Path, scratch: Path
) -> list[str] | None:
    """`argv` with hooks for this run alone, or `None` if it does not start Claude Code."""
    position = next((n for n in _program_positions(argv) if _is_claude(argv[n])), None)
    if position is None:
        return None
    rest, settings = [], {}
    words = iter(argv[position + 1 :])
    for word in words:
        if word == "--":
            rest += [word, *words]
        elif word == "--settings" or word.startswith("--settings="):
            # Claude Code takes this flag once, so the user's own settings ride along with ours.
            settings = _flag_value(word.partition("=")[2] or next(words, ""), cwd)
        else:
            rest.append(word)
    path = scratch / "settings.json"
    _write(path, _render(with_hooks(settings, hook_command(workspace, state))))
    return [*argv[: position + 1], "--settings", str(path), *rest]


def _program_positions(argv: Sequence[str]) -> Iterator[int]:
    """Where a program is named: first, after a known launcher, or after any wrapper's `--`.

    Elsewhere the word is somebody else's argument, as in `aider --model claude`.
    """
    expected = True
    for position, word in enumerate(argv):
        if expected:
            yield position
        launches = os.path.basename(word) in _LAUNCHERS or bool(_LAUNCHER_ARGUMENT.fullmatch(word))
        expected = word == "--" or (expected and launches)


def _is_claude(word: str) -> bool:
    return os.path.basename(word) == "claude" or word.startswith("@anthropic-ai/claude-code")


def _flag_value(value: str, cwd: Path) -> Settings:
    if value.lstrip().startswith("{"):
        return _parse(value.encode(), "The --settings value")
    try:
        return _parse((cwd / value).read_bytes(), value)
    except OSError as error:
        raise KnockonError(f"Cannot read --settings {value}: {error.strerror}.") from error


def _parse(content: bytes, source: object) -> Settings:
    try:
        settings = json.loads(content) if content.strip() else {}
        with_hooks(settings, "")
    except (ValueError, RecursionError) as error:
        problem = f"is not valid JSON ({error})"
    except (AttributeError, TypeError):
        problem = "does not have the shape of Claude Code's settings"
    else:
        return dict(settings)
    raise KnockonError(f"{source} {problem}. It was left as it is. Correct it and try again.")


def _render(settings: Settings) -> bytes:
    return (
        json.dumps(settings, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
    )


def _write(path: Path, content: bytes) -> None:
    """Replace a file in one step, through a link if it is one, keeping its mode."""
    real = Path(os.path.realpath(path))
    descriptor, temporary = tempfile.mkstemp(dir=real.parent, prefix=".knockon-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        if real.exists():
            os.chmod(temporary, real.stat().st_mode)
        os.replace(temporary, real)
    except BaseException:
        os.unlink(temporary)
        raise
