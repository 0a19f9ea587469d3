"""Which workspace holds a folder, where its state is kept, and which variables are secret."""

import fcntl
import hashlib
import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from knockon.errors import KnockonError

TOKEN_VARIABLES = {
    "read": "KNOCKON_READ_TOKEN",
    "agent": "KNOCKON_AGENT_TOKEN",
    "operator": "KNOCKON_TOKEN",
}
MQTT_PASSWORD_VARIABLE = "KNOCKON_MQTT_PASSWORD"
PAGE_OPENER = "open-page.html"
"""A file in the state folder that sends a browser on to the page. It holds a token."""
RESERVE = "reserve"
"""A file in the state folder that is given up when a full disk leaves `gc` no room to work."""
_PROJECT_MARKS = (".git", "knockon.toml", "pyproject.toml", "setup.py", "setup.cfg")


def credentials_in(environ: Mapping[str, str]) -> list[str]:
    """The variables that would let an agent approve its own calls, or write to the broker."""
    names = [TOKEN_VARIABLES["operator"], MQTT_PASSWORD_VARIABLE]
    if split_password(environ.get("KNOCKON_MQTT", ""))[1]:
        names.append("KNOCKON_MQTT")
    return [name for name in names if name in environ]


def split_password(url: str) -> tuple[str, str]:
    """The URL without its password, and that password, still percent-encoded."""
    found = re.fullmatch(r"((?:\w+://)?+[^:/]*):(.*)(@[^@]*)", url, re.DOTALL)
    return (found[1] + found[3], found[2]) if found else (url, "")


def broker_login(url: str) -> tuple[str, dict[str, str]]:
    """A broker's URL as a command line may show it, and the variable that holds its password."""
    from urllib.parse import unquote  # A hook's start has no time to load it.

    shown, password = split_password(url)
    if "%00" in password:
        raise KnockonError("The broker's password has a NUL character (%00). Choose another.")
    return shown, {MQTT_PASSWORD_VARIABLE: unquote(password)} if password else {}


def state_home() -> Path:
    if configured := os.environ.get("KNOCKON_HOME"):
        return Path(configured).expanduser().resolve()
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support" / "knockon"
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "knockon"


def state_homes(environ: Mapping[str, str]) -> list[Path]:
    """Every place where daemons that were started with these variables, or some, keep state."""
    below = {
        "KNOCKON_HOME": ("",),
        "XDG_STATE_HOME": ("knockon",),
        "HOME": (".local/state/knockon", "Library/Application Support/knockon"),
    }
    given = (name for name in below if environ.get(name))
    return [Path(environ[name], path).expanduser() for name in given for path in below[name]]


def state_folder(workspace: Path) -> Path:
    name = re.sub(r"[^A-Za-z0-9]+", "-", workspace.name)[:12].strip("-") or "workspace"
    return state_home() / f"{name}-{hashlib.sha256(os.fsencode(workspace)).hexdigest()[:12]}"


def find_workspace(start: "str | os.PathLike[str]") -> Path:
    """The nearest folder that Knockon knows, else the nearest project, else `start` itself.

    Above the top of a repository only a running daemon counts, and above a worktree nothing does.
    """
    here = Path(start).resolve()
    if _is_removed(here):
        raise KnockonError(
            f"{start} is gone. `log`, `show`, `findings`, `why` and `report` still read its "
            "history. For anything else, put the folder back, as with `git worktree add`."
        )
    if not here.is_dir():
        raise KnockonError(f"{start} is not a folder. Name the project's folder.")
    project = None
    left_repository = False
    for folder in (here, *here.parents):
        if _is_too_wide(folder):
            break
        state = state_folder(folder)
        is_known = is_running(state) if left_repository else has_history(state)
        if is_known:
            return folder
        if project is None and any(os.path.lexists(folder / mark) for mark in _PROJECT_MARKS):
            project = folder
        if _is_worktree(folder):
            break
        left_repository = left_repository or os.path.lexists(folder / ".git")
    if project is None and _is_too_wide(here):
        raise KnockonError(
            f"Refusing to use {here} as a workspace: Knockon would copy everything in it. "
            "Go to the project's own folder, or name it with -C."
        )
    return project or here


def find_history(start: "str | os.PathLike[str]") -> Path:
    """As `find_workspace`, but a removed worktree can still be named, to read its history."""
    here = Path(start).resolve()
    return here if _is_removed(here) else find_workspace(start)


def _is_removed(folder: Path) -> bool:
    return not folder.exists() and has_history(state_folder(folder))


def watching(workspace: Path) -> Path:
    """The main working tree, if this is a worktree that its running daemon would watch."""
    if not _is_worktree(workspace):
        return workspace
    pointer = os.fsdecode((workspace / ".git").read_bytes()).removeprefix("gitdir: ").strip()
    common = (workspace / pointer).resolve().parent.parent  # From `.git/worktrees/NAME`.
    if common.name != ".git":  # A bare repository has no main working tree.
        return workspace
    main = common.parent
    own, mains = state_folder(workspace), state_folder(main)
    has_own = is_running(own) and last_daemon(own).get("pid") != last_daemon(mains).get("pid")
    return main if is_running(mains) and not has_own else workspace


def has_history(state: Path) -> bool:
    return (state / "log.sqlite").exists()


def is_running(state: Path) -> bool:
    """Whether a daemon holds the workspace's lock. The system frees it however the daemon ends."""
    try:
        with open(state / "daemon.lock", "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return False
    return False


def last_daemon(state: Path) -> dict[str, Any]:
    """The `pid` and `mode` of the latest daemon, and whether it `stopped` cleanly."""
    try:
        note = json.loads((state / "daemon.json").read_bytes())
    except (OSError, ValueError):
        return {}
    return note if isinstance(note, dict) else {}


def _is_too_wide(folder: Path) -> bool:
    return folder == folder.parent or Path.home().resolve().is_relative_to(folder)


def _is_worktree(folder: Path) -> bool:
    try:
        # A worktree's submodule points further down, at `worktrees/NAME/modules/...`.
        return bool(re.search(rb"/worktrees/[^/]+/?\s*$", (folder / ".git").read_bytes()))
    except OSError:
        return False
