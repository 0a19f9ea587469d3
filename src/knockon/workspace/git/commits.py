"""Reads commits and the files in them. Nothing that a caller names is ever taken for an option."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from knockon.errors import KnockonError
from knockon.workspace.git.repository import Repository, blobs_in_batch, read_text, run_git

MAX_COMMITS = 1000
_FILE_MODES = (b"100644", b"100755")
_URL = re.compile(r"^\s*url\s*=\s*\"?([^\"\r\n]*)", re.MULTILINE)
_REMOTE = re.compile(r'^\s*\[remote "[^\n]*\]([^\[]*)', re.MULTILINE)
_MAX_NAMES = 50
_MAX_SUSPECT_COMMITS = 50


@dataclass(frozen=True, slots=True)
class Commit:
    """A commit, with the time at which it was committed in whole seconds."""

    id: str
    time: int
    parents: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class FileChange:
    """A file that a commit changed. `old_blob` is empty if there was no such file before."""

    path: str
    blob: str
    old_path: str
    old_blob: str


def check_revision(revision: str) -> None:
    is_option = revision.startswith("-")
    if not revision or is_option or not revision.isprintable() or len(revision) > 250:
        raise KnockonError(
            f"{revision[:250]!r} is not a revision. Give a commit's id, a branch or a tag."
        )


def repository_name(location: str) -> str:
    """The same for one repository's HTTPS and SSH addresses."""
    name = location.strip().removeprefix("file://")
    if not name.startswith("/"):
        if "://" in name:
            name = re.sub(r"^(?:[^/]*@)?([^/:]*)(?::\d*)?", r"\1", name.partition("://")[2])
        else:
            name = re.sub(r"^(?:[^/]*@)?([^/:]*):/?", r"\1/", name)
        name = name.partition("?")[0].lower()
    return re.sub(r"(/?\.git)?$", "", name.rstrip("/.")) if name else ""


def folder_in_repository(workspace: Path) -> str:
    """The workspace's path in it, with a slash at the end; empty at the top or outside any."""
    workspace = workspace.resolve()
    repository = Repository.around(workspace)
    inside = workspace.relative_to(repository.top).parts if repository else ()
    return "".join(f"{part}/" for part in inside)


class Revisions:
    """A reader of one repository's commits. It remembers git's answers, so use it for one query."""

    def __init__(self, top: Path, common: Path) -> None:
        self.top = top
        self._common = common
        self.descends = cache(self._descends)
        self.changes = cache(self._changes)

    @classmethod
    def around(cls, folder: Path) -> "Revisions | None":
        """The repository that holds `folder`, or the bare one that it is."""
        folder = folder.resolve()
        if (folder / "HEAD").is_file() and (folder / "objects").is_dir():
            return cls(folder, folder)
        found = Repository.around(folder)
        return cls(found.top, found.common) if found else None

    @cached_property
    def names(self) -> frozenset[str]:
        """Its folder and its remotes, and those of any remote that is a folder here."""
        found: set[str] = set()
        pending = [self]
        while pending and len(found) < _MAX_NAMES:
            each = pending.pop()
            found.update(repository_name(str(folder)) for folder in (each.top, each._common))
            for section in _REMOTE.findall(read_text(each._common / "config")):
                for url in _URL.findall(section):
                    local = each.top / url.strip().removeprefix("file://")
                    is_here = "\0" not in url and os.path.isdir(local)
                    if is_here and repository_name(str(local.resolve())) not in found:
                        pending += filter(None, [Revisions.around(local)])
                    found.add(repository_name(url))
        return frozenset(found)

    @property
    def shallow(self) -> frozenset[str]:
        """The commits whose parents this clone lacks."""
        return frozenset(read_text(self._common / "shallow").split())

    def commit(self, revision: str) -> Commit | None:
        check_revision(revision)
        named = run_git(self.top, "rev-parse", "--quiet", "--verify", "--end-of-options", revision)
        if not named or not re.fullmatch(rb"[0-9a-f]+\n", named):
            return None
        found = self._list([f"{named.decode().strip()}^{{commit}}"], limit=1)
        return found[0] if found else None

    def commits(self, revisions: Sequence[str]) -> list[Commit]:
        """A commit stands for itself and a range for those in it. Each range is newest first."""
        for revision in revisions:
            check_revision(revision)
        excluded = [revision for revision in revisions if revision.startswith("^")]
        found: dict[str, Commit] = {}
        for revision in (each for each in revisions if each not in excluded):
            single = None if excluded else self.commit(revision)
            listed = (
                [single] if single else self._list([revision, *excluded], limit=MAX_COMMITS + 1)
            )
            if listed is None:
                raise KnockonError(
                    f"Git does not know {' '.join([revision, *excluded])} in {self.top}. Check the "
                    "name, or fetch it; in a shallow clone, use `git fetch --unshallow`."
                )
            found.update((commit.id, commit) for commit in listed)
            if len(found) > MAX_COMMITS:
                raise KnockonError(f"That is over {MAX_COMMITS:,} commits. Name a shorter range.")
        if not found:
            raise KnockonError(
                f"There is no commit in {' '.join(revisions)}. A range is OLDER..NEWER."
            )
        return list(found.values())

    def between(self, good: str, bad: str, paths: Sequence[str]) -> list[Commit]:
        """The latest commits in `good..bad` that change any of `paths`."""
        return self._list([f"{good}..{bad}"], paths, limit=_MAX_SUSPECT_COMMITS) or []

    def files(self, commit: str) -> dict[str, str]:
        """Each regular file's blob."""
        listed = self._output("ls-tree", "-r", "-z", "--full-tree", commit)
        rows = (row.split(b"\t", 1) for row in listed.split(b"\0") if row.startswith(_FILE_MODES))
        return {os.fsdecode(path): about.split()[2].decode() for about, path in rows}

    def read(self, blobs: Iterable[str], *, max_bytes: int) -> dict[str, bytes]:
        """The content of each blob that is here and no larger than `max_bytes`."""
        asked = "".join(f"{blob}\n" for blob in set(blobs) if blob).encode()
        listed = self._output("cat-file", "--batch-check", stdin=asked)
        sizes = map(bytes.split, listed.splitlines())
        small = [row[0] for row in sizes if row[1] == b"blob" and int(row[2]) <= max_bytes]
        output = self._output("cat-file", "--batch", stdin=b"".join(each + b"\n" for each in small))
        return dict(blobs_in_batch(output))

    def origin_of(self, commit: str, path: str, line: int) -> tuple[Commit, str, int] | None:
        """The commit that brought a line, with the file's name and the line's number there."""
        plain = ("--incremental", "--no-textconv", "--no-ignore-revs-file")
        said = run_git(self.top, "blame", *plain, f"-L{line},{line}", commit, "--", path) or b""
        named = re.search(rb"^filename (.*)", said, re.MULTILINE)
        origin = self.commit(said.split()[0].decode()) if named else None
        if named is None or origin is None:
            return None
        name = named[1]
        if name.startswith(b'"'):
            name = name[1:-1].decode("unicode_escape").encode("latin-1")
        return origin, os.fsdecode(name), int(said.split()[1])

    def _descends(self, commit: str, ancestor: str) -> bool:
        """Whether `commit` is `ancestor` or comes after it. False if git does not have it."""
        if not re.fullmatch(r"[0-9a-f]{40,64}", commit):
            return False
        return run_git(self.top, "merge-base", "--is-ancestor", ancestor, commit) is not None

    def _changes(self, parent: str, commit: str) -> list[FileChange]:
        """The regular files that differ from `parent`'s; with no parent, all of them."""
        if not parent:
            return [FileChange(path, blob, path, "") for path, blob in self.files(commit).items()]
        fields = iter(self._output("diff-tree", "-r", "-z", "-M", parent, commit).split(b"\0")[:-1])
        found = []
        for about in fields:
            old_mode, mode, old_blob, blob, status = about.lstrip(b":").split()
            old_path = os.fsdecode(next(fields))
            path = os.fsdecode(next(fields)) if status.startswith(b"R") else old_path
            if mode in _FILE_MODES:
                earlier = old_blob.decode() if old_mode in _FILE_MODES else ""
                found.append(FileChange(path, blob.decode(), old_path, earlier))
        return found

    def _list(
        self, revisions: Sequence[str], paths: Sequence[str] = (), *, limit: int
    ) -> list[Commit] | None:
        order = ["--topo-order"] if limit > 1 else []
        options = ["--format=%H %ct %P", *order, f"--max-count={limit}", "--end-of-options"]
        listed = run_git(self.top, "rev-list", *options, *revisions, "--", *paths)
        if listed is None:
            return None
        rows = (row.split() for row in listed.decode().splitlines() if not row.startswith("commit"))
        return [Commit(row[0], int(row[1]), tuple(row[2:])) for row in rows]

    def _output(self, *arguments: str, stdin: bytes = b"") -> bytes:
        output = run_git(self.top, *arguments, stdin=stdin)
        if output is None:
            raise KnockonError(
                f"`git {arguments[0]}` failed in {self.top}. Check the repository with "
                "`git fsck`; a partial clone has to fetch the files first."
            )
        return output
