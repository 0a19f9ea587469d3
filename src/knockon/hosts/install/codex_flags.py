"""Hooks for one run of Codex, as `-c` flags that also vouch for those hooks and for no others."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from knockon.errors import KnockonError
from knockon.hosts.install.settings import with_hooks

_SOURCE = "/<session-flags>/config.toml"
"""Codex's name for the source of settings that are given as flags."""


def with_hook_flags(words: Sequence[str], command: str) -> list[str]:
    """Codex's arguments, `words`, with Knockon's hooks among them."""
    import tomllib  # The other commands need no TOML.

    overrides = _overrides(words)
    theirs: dict[str, Any] = {}
    for _, override in overrides:
        key, _, value = override.partition("=")
        if key.strip().split(".")[0] == "hooks":
            try:
                theirs |= tomllib.loads(f"{key}={value}")["hooks"]
            except (ValueError, TypeError) as error:
                raise _unreadable(key, error) from error
    # A later flag replaces an earlier one, so the user's own hooks and trust go into ours.
    try:
        state = dict(theirs.pop("state", {}))
        hooks = with_hooks({"hooks": theirs}, command, "codex")["hooks"]
    except (AttributeError, TypeError, ValueError) as error:
        raise _unreadable("hooks", error) from error
    for event, groups in hooks.items():
        handlers = groups[-1].get("hooks") if groups else None
        if handlers and command in handlers[0].values():
            key, digest = trust_entry(_SOURCE, event, len(groups) - 1, handlers[0])
            state[key] = {"trusted_hash": digest}
    # Flags after a subcommand make Codex drop those before it, so ours join the user's last one.
    at = overrides[-1][0] if overrides else 0
    return [*words[:at], "-c", f"hooks={_toml(hooks | {'state': state})}", *words[at:]]


def trust_entry(source: str, event: str, group: int, handler: dict[str, Any]) -> tuple[str, str]:
    """The key and the hash that Codex stores when its user has reviewed a group's one handler."""
    name = re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()
    identity = {"event_name": name, "hooks": [handler | {"async": False}]}
    canonical = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    digest = hashlib.sha256(canonical.encode(errors="surrogateescape")).hexdigest()
    return f"{source}:{name}:{group}:0", f"sha256:{digest}"


def _overrides(words: Sequence[str]) -> list[tuple[int, str]]:
    """Each `-c` flag's end and value."""
    found = []
    for at, word in enumerate(words):
        if word == "--":
            break
        if word in ("-c", "--config") and at + 1 < len(words):
            found.append((at + 2, words[at + 1]))
        elif joined := re.fullmatch(r"(?:--config=|-c=?)([\w.-]+\s*=.*)", word, re.DOTALL):
            found.append((at + 1, joined[1]))
    return found


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _unreadable(key: str, error: Exception) -> KnockonError:
    return KnockonError(
        f"Cannot add Knockon's hooks to those of `-c {key.strip()}=…` ({error}). "
        "Correct that value, or move it to Codex's config.toml."
    )
