"""Whether a git command would pick a file, told from git's own files without running git."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from knockon.gate.effects import Touch
from knockon.gate.ruling import GateContext
from knockon.gate.targets import read_small
from knockon.workspace.git.repository import git_folder

_MAX_INDEX_BYTES = 16_000_000
_EXCLUDES_FILE = re.compile(r'(?im)^[ \t]*excludesfile[ \t]*=[ \t]*"?([^"#;\n]+)')


def picks(touch: Touch, path: str, ground: GateContext) -> bool:
    """True where it cannot be told."""
    if touch.only == "all":
        return True
    workspace = ground.workspace
    relative = path.removeprefix(workspace + "/")
    if relative == path or os.path.lexists(f"{path}/.git"):
        return False
    tracked, is_folder = _tracked(relative, workspace), os.path.isdir(path)
    if touch.only == "tracked":
        return not _ignored(relative, ground) if tracked is None else tracked
    if tracked and not is_folder:
        return False
    folder = relative if is_folder else os.path.dirname(relative)
    if touch.shallow and folder and _tracked(folder, workspace) is False:
        return False
    ignored = _matches(touch.excludes, relative + "/" * is_folder)
    if ignored is None and touch.only != "untracked or ignored":
        ignored = _ignored(relative, ground)
    return bool(ignored) or is_folder if touch.only == "ignored" else not ignored


def _tracked(relative: str, workspace: str) -> bool | None:
    private = git_folder(Path(workspace))
    index = read_small(f"{private}/index", _MAX_INDEX_BYTES) if private else b""
    if index[:8] not in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3"):
        return None  # Version 4 compresses its paths.
    name = os.fsencode(relative)
    return len(name).to_bytes(2, "big") + name + b"\0" in index or name + b"/" in index


def _ignored(relative: str, ground: GateContext) -> bool:
    workspace, parts = ground.workspace, relative.split("/")
    ending = "/" if os.path.isdir(f"{workspace}/{relative}") else ""
    files = [(0, _users_ignore_file(ground)), (0, f"{_common_folder(workspace)}/info/exclude")]
    files += ((n, os.path.join(workspace, *parts[:n], ".gitignore")) for n in range(len(parts)))
    for depth, file in reversed(files):
        verdict = _matches(_read(file).splitlines(), "/".join(parts[depth:]) + ending)
        if verdict is not None:
            return verdict
    return False


def _matches(patterns: Sequence[str], relative: str) -> bool | None:
    try:
        return GitIgnoreSpec.from_lines(patterns).check_file(relative).include
    except (ValueError, re.error):
        return None


def _common_folder(workspace: str) -> str:
    private = git_folder(Path(workspace)) or f"{workspace}/.git"
    return os.path.join(private, _read(f"{private}/commondir").strip())


def _users_ignore_file(ground: GateContext) -> str:
    home = ground.home
    folder = os.path.join(ground.environ.get("XDG_CONFIG_HOME") or f"{home}/.config", "git")
    configs = (
        f"{folder}/config",
        f"{home}/.gitconfig",
        f"{_common_folder(ground.workspace)}/config",
    )
    named = [f"{folder}/ignore", *_EXCLUDES_FILE.findall("\n".join(map(_read, configs)))][
        -1
    ].strip()
    return home + named[1:] if named.startswith("~/") else os.path.join(ground.workspace, named)


def _read(file: str) -> str:
    return os.fsdecode(read_small(file))
