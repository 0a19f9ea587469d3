"""Finding a git repository and reading it, without ever writing to it."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

_DEADLINE_S = 30
_PART_BYTES = 2**16
_path = lru_cache(64)(Path)
# A partial clone would otherwise fetch the objects that it lacks, and write them to `.git`.
_PASSIVE = ("-c", "core.fsmonitor=false", "-c", "protocol.allow=never", "--literal-pathspecs")


def read_text(path: str | Path) -> str:
    """One of git's small files, stripped; empty if it cannot be read."""
    with suppress(OSError, ValueError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:  # `files.opened` is too slow for the dozen of these that each tool call makes.
            parts = [os.read(descriptor, _PART_BYTES)]
            while len(parts[-1]) == _PART_BYTES:
                parts.append(os.read(descriptor, _PART_BYTES))
            return os.fsdecode(b"".join(parts)).strip()
        finally:
            os.close(descriptor)
    return ""


def run_git(
    folder: Path, *arguments: str, stdin: bytes = b"", deadline_s: float = _DEADLINE_S
) -> bytes | None:
    """The output of a read-only command, or `None` if git is missing, fails or hangs."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
    try:
        return subprocess.run(
            ["git", *_PASSIVE, *arguments],
            cwd=folder,
            env=environment,
            input=stdin,
            capture_output=True,
            timeout=deadline_s,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None


def blobs_in_batch(output: bytes) -> Iterator[tuple[str, bytes]]:
    """The name and the content of each blob that `git cat-file --batch` found."""
    start = 0
    while (end := output.find(b"\n", start)) >= 0:
        name, kind, *size = output[start:end].split()
        start = end + 1
        if kind == b"blob":
            yield name.decode(), output[start : start + int(size[0])]
            start += int(size[0]) + 1


def git_folder(top: Path) -> Path | None:
    """The folder that `top/.git` is or points to."""
    marker = f"{top}/.git"
    if os.path.isdir(marker):
        return _path(marker)
    pointer = read_text(marker)
    if pointer.startswith("gitdir: ") and "\0" not in pointer:
        return Path(os.path.realpath(top / pointer.removeprefix("gitdir: ")))
    return None


@dataclass(frozen=True, slots=True)
class Repository:
    """Where a repository's files are. `top` is the top of its working tree."""

    top: Path
    private: Path
    """This worktree's HEAD, index and reflog."""
    common: Path
    """What all worktrees share: objects, branches and configuration."""

    @classmethod
    def at(cls, top: Path) -> "Repository | None":
        private = git_folder(top)
        if private is None or not os.path.lexists(f"{private}/HEAD"):
            return None
        common = read_text(f"{private}/commondir")
        return cls(top, private, Path(os.path.realpath(private / common)) if common else private)

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """The innermost repository that holds `folder`."""
        found = cls.at(folder)
        while found is None and folder != folder.parent:
            folder = folder.parent
            found = cls.at(folder)
        return found

    @property
    def uses_reftable(self) -> bool:
        return os.path.isdir(f"{self.common}/reftable")

    def ask(self, *arguments: str, stdin: str = "") -> str:
        """A command's output as stripped text; empty if it fails."""
        return os.fsdecode(run_git(self.top, *arguments, stdin=stdin.encode()) or b"").strip()

    def held(self, names: Iterable[str]) -> set[str]:
        """Those of these objects that it has."""
        asked = "".join(f"{name}\n" for name in names)
        answers = self.ask("cat-file", "--batch-check", stdin=asked).splitlines() if asked else []
        return {line.partition(" ")[0] for line in answers if not line.endswith(" missing")}

    def resolve(self, name: str) -> str:
        """The object that HEAD, or a name such as MERGE_HEAD, stands for; empty if none."""
        if self.uses_reftable:
            return self.ask("rev-parse", "--quiet", "--verify", name)
        value = read_text(f"{self.private}/{name}")
        for _ in range(5):
            if not value.startswith("ref: "):
                return value.partition("\n")[0]
            name = value.removeprefix("ref: ")
            value = read_text(f"{self.common}/{name}") or self._packed(name)
        return ""

    def _packed(self, name: str) -> str:
        packed = read_text(f"{self.common}/packed-refs") + "\n"
        above, found, _ = packed.partition(f" {name}\n")
        return above.rpartition("\n")[2] if found else ""
