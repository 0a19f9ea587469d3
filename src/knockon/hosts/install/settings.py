"""Puts Knockon's hooks into an agent's settings, and takes them out again."""

import contextlib
import copy
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from knockon.client import hook
from knockon.errors import KnockonError
from knockon.hosts.install import jsonc
from knockon.hosts.install.layouts import LAYOUTS, timeout
from knockon.hosts.last_heard import forget_heard
from knockon.text import MARK, as_text

Settings = dict[str, Any]

_SHIM = Path(hook.__file__).with_name("shim.py")
_SHIM_PATH = "knockon/client/shim.py"


def hook_command(
    workspace: Path, state: Path, host: str = "claude", *, long_holds: bool = True, run: str = ""
) -> str:
    """The hook's shell command. It never fails, so an uninstalled Knockon blocks no call.

    Version 0.1 installed it without `long_holds`, under a timeout that allows none.
    """
    argv = [sys.executable, "-I", "-S", str(_SHIM), host, str(workspace), str(state)]
    if long_holds:
        argv += filter(None, [str(hook.HOLD_LIMIT_S), run])
    line = shlex.join(argv)
    if host == "claude":
        return f"{{ {line}; }} 2>/dev/null || true"
    # Gemini CLI expands `$NAME` even inside quotes. Codex uses the login shell, which may be fish.
    return (line.replace("$", "$''") if host == "gemini" else line) + " 2>/dev/null || true"


def with_hooks(
    settings: Settings, command: str, host: str = "claude", *, long_holds: bool = True
) -> Settings:
    merged = without_hooks(settings)
    for event in LAYOUTS[host].events:
        handler: Settings = {"name": "knockon"} if host == "gemini" else {}
        handler |= {"type": "command", "command": command}
        handler["timeout"] = timeout(host, event, long_holds=long_holds)
        merged.setdefault("hooks", {}).setdefault(event, []).append({"hooks": [handler]})
    return merged


def without_hooks(settings: Settings) -> Settings:
    """The settings without our hooks, or the groups and lists that held nothing else."""
    stripped = copy.deepcopy(settings)
    for event, groups in _events(stripped):
        for group in list(groups):
            handlers = group.get("hooks", ())
            theirs = [handler for handler in handlers if _SHIM_PATH not in str(handler)]
            if len(theirs) == len(handlers):
                continue
            group["hooks"] = theirs
            if not theirs:
                groups.remove(group)
            if not groups:
                del stripped["hooks"][event]
            if not stripped["hooks"]:
                del stripped["hooks"]
    return stripped


def installed_hooks(workspace: Path, host: str = "claude") -> list[tuple[str, Settings]]:
    """Each of Knockon's handlers in the host's settings, with its event."""
    path = workspace / LAYOUTS[host].file
    return _ours(_parse(_read(path) or b"", path, host))


def attach(workspace: Path, state: Path, host: str = "claude") -> Path:
    path = workspace / LAYOUTS[host].file
    original = _read(path)
    settings = _parse(original or b"", path, host)
    command = hook_command(workspace, state, host)
    present, needed = _ours(settings), _ours(with_hooks({}, command, host))
    if len(present) == len(needed) and all(each in present for each in needed):
        return path  # Codex trusts a hook at its place in the file, so it must not move.
    try:
        if not present:
            content = None if original is None else original.hex()
            backup = json.dumps({"content": content, "folder": path.parent.exists()})
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write(_backup(state, host), backup.encode())
        path.parent.mkdir(exist_ok=True)
        # A byte order mark would keep a host from reading the file. `detach` puts it back.
        _write(path, _rewrite(original or b"", with_hooks(settings, command, host)))
    except OSError as error:
        raise _unwritable(path, error) from error
    forget_heard(state, host)
    return path


def detach(workspace: Path, state: Path, host: str = "claude") -> bool:
    """Whether there were hooks to remove. Unless it was edited since, the file is as it was."""
    path = workspace / LAYOUTS[host].file
    content = _read(path) or b""
    settings = _parse(content, path, host)
    remaining = without_hooks(settings)
    if remaining == settings:
        return False
    saved = _backup(state, host)
    backup: dict[str, Any] = {"content": None, "folder": True}
    if saved.exists():
        backup = json.loads(saved.read_bytes())
    original = bytes.fromhex(backup["content"] or "")
    earlier = without_hooks(with_hooks(_parse(original, path, host), _SHIM_PATH, host))
    same_comments = jsonc.comments(_text(original)) == jsonc.comments(_text(content))
    unedited = earlier == remaining and same_comments
    try:
        if backup["content"] is None and unedited:
            os.unlink(os.path.realpath(path))
            if not backup["folder"]:
                with contextlib.suppress(OSError):
                    path.parent.rmdir()
        elif unedited:
            _write(path, original)
        else:
            marked = any(each.startswith(MARK) for each in (original, content))
            _write(path, (MARK if marked else b"") + _rewrite(content, remaining))
    except OSError as error:
        raise _unwritable(path, error) from error
    saved.unlink(missing_ok=True)
    return True


def with_settings_flag(
    arguments: Sequence[str], workspace: Path, state: Path, *, cwd: Path, scratch: Path
) -> list[str]:
    """Claude Code's `arguments`, with hooks for this run alone in a file in `scratch`."""
    rest, settings = [], {}
    words = iter(arguments)
    for word in words:
        if word == "--":
            rest += [word, *words]
        elif word == "--settings" or word.startswith("--settings="):
            # Claude Code takes this flag once, so the user's own settings are merged with ours.
            settings = _flag_value(word.partition("=")[2] or next(words, ""), cwd)
        else:
            rest.append(word)
    # Claude Code runs an attached hook and this one once, provided that they are the same.
    long_holds = True
    with contextlib.suppress(KnockonError):
        older = hook_command(workspace, state, long_holds=False)
        long_holds = all(each.get("command") != older for _, each in installed_hooks(workspace))
    command = hook_command(workspace, state, long_holds=long_holds)
    path = scratch / "settings.json"
    _write(path, _rewrite(b"", with_hooks(settings, command, long_holds=long_holds)))
    return ["--settings", str(path), *rest]


def _events(settings: Settings) -> list[tuple[str, Any]]:
    """Older Gemini CLI settings keep a few switches beside the events."""
    switches = ("enabled", "disabled", "notifications")
    return [each for each in settings.get("hooks", {}).items() if each[0] not in switches]


def _ours(settings: Settings) -> list[tuple[str, Settings]]:
    return [
        (event, handler)
        for event, groups in _events(settings)
        for group in groups
        for handler in group.get("hooks", ())
        if isinstance(handler, dict) and _SHIM_PATH in str(handler)
    ]


def _backup(state: Path, host: str) -> Path:
    return state / f"{host}-settings.backup"


def _flag_value(value: str, cwd: Path) -> Settings:
    if value.lstrip().startswith("{"):
        return _parse(value.encode(), "The --settings value", "claude")
    try:
        return _parse((cwd / value).read_bytes(), value, "claude")
    except OSError as error:
        raise KnockonError(f"Cannot read --settings {value}: {error.strerror}.") from error


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.exists() else None
    except OSError as error:
        raise KnockonError(f"Cannot read {path}: {error.strerror}. Correct that.") from error


def _parse(content: bytes, source: object, host: str) -> Settings:
    try:
        text = _text(content)
        text = jsonc.without_comments(text) if LAYOUTS[host].has_comments else text
        settings = json.loads(text) if text.strip() else {}
        with_hooks(settings, "", host)
    except (ValueError, RecursionError) as error:
        problem = f"is not valid JSON ({error})"
    except (AttributeError, TypeError):
        problem = f"does not have the shape of {LAYOUTS[host].name}'s settings"
    else:
        return dict(settings)
    raise KnockonError(f"{source} {problem}. It was left as it is. Correct it and try again.")


def _text(content: bytes) -> str:
    return as_text(content, errors="surrogatepass")


def _rewrite(content: bytes, settings: Settings) -> bytes:
    return jsonc.rewrite(_text(content), settings).encode(errors="backslashreplace")


def _unwritable(path: Path, error: OSError) -> KnockonError:
    return KnockonError(
        f"Cannot change {path}: {error.strerror} ({error.filename}). Correct that and try again."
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
