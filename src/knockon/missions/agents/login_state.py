"""What a confined agent may keep: its login and its sessions, but nothing that would run later.

A host's folder is rebuilt for each process. So a settings file that does not exist yet cannot be
planted either, and nothing needs to be put into the user's folder to hold its place.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from knockon.confinement.permits import Mount
from knockon.errors import KnockonError
from knockon.schemas.settings.features import Profile

_MAX_COPY_BYTES = 16 * 2**20
_SETTINGS = (
    *("settings*.json", "*.toml", "hooks.json", "*.md", ".env", "trusted*"),
    *("hooks", "agents", "commands", "skills", "plugins", "rules", "prompts", "policies"),
    *("extensions", "output-styles", "scripts", "bin", "local", "packages", ".git"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Layout:
    """Where a host keeps what, within its own folder."""

    logins: tuple[str, ...]
    sessions: str
    """The folder, as `strftime` takes it, where the sandbox's daemon reads the tokens used."""
    private: tuple[str, ...]
    """Left out: what the user's other sessions run, and databases whose logs would be lost."""


_LAYOUTS = {
    "claude": _Layout(
        logins=(".credentials.json",),
        sessions="projects",
        private=("shell-snapshots", "session-env", "sessions", "ide", "backups", "daemon*"),
    ),
    "codex": _Layout(
        logins=("auth.json", ".credentials.json"),
        sessions="sessions/%Y/%m/%d",
        # Without its database it indexes every session that it finds.
        private=("*sqlite*", "*sessions", "shell_snapshots", "tmp", ".tmp", "app-server*"),
    ),
    "gemini": _Layout(
        logins=("oauth_creds.json", "google_accounts.json", "*-tokens*.json", "*credentials.json"),
        sessions="tmp",
        private=(),
    ),
}


def folder_of(host: str, env: Mapping[str, str]) -> Path:
    home = env.get("HOME") or Path.home()
    if host == "gemini":
        return Path(env.get("GEMINI_CLI_HOME") or home, ".gemini").resolve()
    chosen = env.get("CLAUDE_CONFIG_DIR" if host == "claude" else "CODEX_HOME")
    return Path(chosen or Path(home, f".{host}")).resolve()


def state_mounts(
    profile: Profile, host: str, env: Mapping[str, str], scratch: Path, guarded: Sequence[Path]
) -> list[Mount]:
    """No mount is in or above a `guarded` folder. A plain command gets those of every host."""
    mounts = [Mount("write", _writable(profile, text, env, guarded)) for text in profile.writable]
    for name in [host] if host else _LAYOUTS:
        folder = folder_of(name, env)
        if _overlap(folder, guarded):
            continue
        if host:
            with contextlib.suppress(OSError):
                folder.mkdir(mode=0o700, exist_ok=True)
                (folder / time.strftime(_LAYOUTS[name].sessions)).mkdir(parents=True, exist_ok=True)
        if os.path.isdir(folder):
            mounts += _rebuilt(folder, _LAYOUTS[name], scratch / name, guarded)
    # Claude Code writes this file all the time, and it names MCP servers to start.
    file = Path(env.get("HOME") or Path.home(), ".claude.json").resolve()
    if host in ("", "claude") and os.path.isfile(file) and not _overlap(file, guarded):
        mounts.append(Mount("write", file, Path(shutil.copy(file, scratch / "claude.json"))))
    return mounts


def _rebuilt(folder: Path, layout: _Layout, own: Path, guarded: Sequence[Path]) -> Iterator[Mount]:
    own.mkdir(mode=0o700)
    yield Mount("write", folder, own)
    for entry in folder.iterdir():
        with contextlib.suppress(OSError):  # The user's own session may be at work there.
            if _is_among(entry, layout.private):
                continue
            if _is_among(entry, layout.logins) and not _overlap(entry.resolve(), guarded):
                if entry.is_file():
                    yield Mount("write", entry)
            elif entry.is_symlink():
                (own / entry.name).symlink_to(os.readlink(entry))
            elif _is_among(entry, _SETTINGS) or entry.stat().st_size > _MAX_COPY_BYTES:
                yield from _read_only(entry)
            elif entry.is_file():
                shutil.copy(entry, own / entry.name)
            elif entry.is_dir() and entry.suffix != ".lock":
                yield Mount("write", entry)
    sessions = folder / time.strftime(layout.sessions)
    if sessions.is_dir() and sessions.resolve() == sessions:
        yield Mount("write", sessions)


def _read_only(entry: Path) -> Iterator[Mount]:
    """Gemini CLI's extensions are mounted one by one, which leaves room for a run's hooks."""
    if entry.name != "extensions" or not entry.is_dir():
        yield Mount("read", entry)
        return
    for each in entry.iterdir():
        yield Mount("link", each, each.resolve()) if each.is_symlink() else Mount("read", each)


def _writable(profile: Profile, text: str, env: Mapping[str, str], guarded: Sequence[Path]) -> Path:
    home = Path(env.get("HOME") or Path.home())
    folder = (home if text == "~" else home / text.removeprefix("~/")).resolve()
    subject = f"The profile {profile.name} lists {text} as writable"
    if clash := _overlap(folder, guarded):
        raise KnockonError(
            f"{subject}, which would let its agent change {clash}. Name only the agent's own state."
        )
    try:
        if not folder.exists():
            folder.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise KnockonError(f"{subject}, which cannot be made: {error.strerror}.") from error
    return folder


def _overlap(path: Path, guarded: Sequence[Path]) -> Path | None:
    """Whoever can write above a folder can move it away, whatever is mounted on it."""
    return next((g for g in guarded if path.is_relative_to(g) or g.is_relative_to(path)), None)


def _is_among(entry: Path, patterns: Sequence[str]) -> bool:
    return any(fnmatch(entry.name, pattern) for pattern in patterns)
