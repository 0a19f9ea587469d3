"""Content that was dropped from the store because the workspace's repository has it."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from knockon.files import sync
from knockon.workspace.repository import run_git

_LINE = re.compile(r"^([0-9a-f]{64}) ([0-9a-f]{40}|[0-9a-f]{64})$", re.MULTILINE)


class InGit:
    """A file that gives git's name for each such blob. Safe to use from several threads."""

    def __init__(self, workspace: Path, file: Path) -> None:
        self._workspace = workspace
        self._file = file
        self._objects: dict[str, str] | None = None

    def __contains__(self, blob: str) -> bool:
        return blob in self._known()

    def note(self, objects: Mapping[str, str]) -> None:
        """Once this returns, the blobs can be removed."""
        new = {blob: name for blob, name in objects.items() if blob not in self}
        if not new:
            return
        with self._file.open("a") as file:
            # Each line begins with its break, in case a kill cut the last one short.
            file.writelines(f"\n{blob} {name}" for blob, name in new.items())
        sync(self._file)
        sync(self._file.parent)
        self._objects = self._known() | new

    def read(self, blob: str) -> bytes | None:
        name = self._known().get(blob)
        return run_git(self._workspace, "cat-file", "blob", name) if name else None

    def _known(self) -> dict[str, str]:
        if self._objects is None:
            text = ""
            with suppress(FileNotFoundError):
                text = self._file.read_text("ascii", "replace")
            self._objects = dict(_LINE.findall(text))
        return self._objects


def lasting_commits(workspace: Path) -> set[str]:
    """Those that a branch or a tag leads to. `git gc` may remove any other."""
    listed = run_git(workspace, "rev-list", "--branches", "--tags", "--remotes")
    return set(os.fsdecode(listed or b"").split())


def objects_at(workspace: Path, files: Sequence[tuple[str, str]]) -> Iterable[str]:
    """Git's name for the content of each commit's path, or "" if it has none or cannot say."""
    request = "".join(f"{commit}:./{path}\n" for commit, path in files)
    reply = run_git(workspace, "cat-file", "--batch-check", stdin=os.fsencode(request)) or b""
    lines = os.fsdecode(reply).split("\n")[:-1]
    if len(lines) != len(files):
        return [""] * len(files)
    found = (re.fullmatch(r"([0-9a-f]+) blob \d+", line) for line in lines)
    return [each[1] if each else "" for each in found]


def is_object(content: bytes, name: str) -> bool:
    """Whether git calls this content `name`."""
    hasher = hashlib.new("sha1" if len(name) == 40 else "sha256", b"blob %d\0" % len(content))
    hasher.update(content)
    return hasher.hexdigest() == name
