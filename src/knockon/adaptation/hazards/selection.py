"""Whether a git command would pick a file, told from git's own files without running git."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from knockon.adaptation.hazards.effects import Selection
from knockon.adaptation.hazards.targets import read_small
from knockon.adaptation.rulings import Ground
from knockon.workspace.repository import git_folder

_MAX_INDEX_BYTES = 16_000_000


def picks(only: Selection, path: str, ground: Ground) -> bool:
    """True where it cannot be told."""
    if only == "all":
        return True
    relative = path.removeprefix(ground.workspace + "/")
    if relative == path or os.path.lexists(f"{path}/.git"):
        return False
    tracked = _tracked(relative, ground.workspace)
    if only == "tracked":
        return not _ignored(relative, ground) if tracked is None else tracked
    if tracked and not os.path.isdir(path):
        return False
    return only == "untracked or ignored" or not _ignored(relative, ground)


def _tracked(relative: str, workspace: str) -> bool | None:
    private = git_folder(Path(workspace))
    index = read_small(f"{private}/index", _MAX_INDEX_BYTES) if private else b""
    if index[:8] not in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3"):
        return None  # Version 4 compresses its paths.
    name = os.fsencode(relative)
    return len(name).to_bytes(2, "big") + name + b"\0" in index or name + b"/" in index


def _ignored(relative: str, ground: Ground) -> bool:
    workspace, parts = ground.workspace, relative.split("/")
    ending = "/" if os.path.isdir(f"{workspace}/{relative}") else ""
    files = [(0, f"{ground.home}/.config/git/ignore"), (0, f"{workspace}/.git/info/exclude")]
    files += ((n, os.path.join(workspace, *parts[:n], ".gitignore")) for n in range(len(parts)))
    for depth, file in reversed(files):
        with suppress(ValueError, re.error):
            spec = GitIgnoreSpec.from_lines(os.fsdecode(read_small(file)).splitlines())
            verdict = spec.check_file("/".join(parts[depth:]) + ending).include
            if verdict is not None:
                return verdict
    return False
