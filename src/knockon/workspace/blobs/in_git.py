"""Content that was dropped from the store because the workspace's repository has it."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from knockon.files import replace_file
from knockon.workspace.git.repository import run_git

_LINE = re.compile(r"^([0-9a-f]{64}) ([0-9a-f]{40,64}) ([0-9a-f]{40,64})$", re.MULTILINE)


class Location(NamedTuple):
    """Git's name for some content, and a commit that has it."""

    name: str
    commit: str


class InGit:
    """The file that says where git has each such blob. Any thread reads; one at a time writes."""

    def __init__(self, workspace: Path, file: Path) -> None:
        self._workspace = workspace
        self._file = file

    def __contains__(self, blob: str) -> bool:
        return blob in self._known

    def note(self, locations: Mapping[str, Location]) -> None:
        """Record where git has these blobs. Once this returns, they can be removed."""
        if locations:
            self._save(self._known | dict(locations))

    def forget(self, blobs: Collection[str]) -> None:
        if blobs:
            self._save({blob: at for blob, at in self._known.items() if blob not in blobs})

    def read(self, blob: str) -> bytes | None:
        location = self._known.get(blob)
        return run_git(self._workspace, "cat-file", "blob", location.name) if location else None

    def endangered(self) -> list[str]:
        """The blobs whose commit was amended, rebased or dropped, so that git will let them go."""
        known = self._known
        lasting = lasting_commits(self._workspace) if known else set()
        return [blob for blob, location in known.items() if location.commit not in lasting]

    @cached_property
    def _known(self) -> dict[str, Location]:
        text = ""
        with suppress(FileNotFoundError):
            text = self._file.read_text("ascii", "replace")
        return {blob: Location(*location) for blob, *location in _LINE.findall(text)}

    def _save(self, known: dict[str, Location]) -> None:
        text = "".join(f"{blob} {at.name} {at.commit}\n" for blob, at in known.items())
        # It is the only way back to the blobs that are removed.
        replace_file(self._file, text.encode(), durable=True)
        self._known = known


def lasting_commits(workspace: Path) -> set[str]:
    """The commits that a branch or a tag leads to. `git gc` may remove any other."""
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
    return object_name(content, like=name) == name


def object_name(content: bytes, *, like: str) -> str:
    """What git calls this content, in a repository that has a name such as `like`."""
    hasher = hashlib.new("sha256" if len(like) == 64 else "sha1", b"blob %d\0" % len(content))
    hasher.update(content)
    return hasher.hexdigest()
