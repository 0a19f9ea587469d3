"""A repository's refs as the commands of one call would leave them, and the commits that go."""

import os
import re
import time
from pathlib import Path

from knockon.shell.model_marks import exact
from knockon.workspace.git.repository import Repository, read_text, run_git

HEADS = "refs/heads/"
_BUDGET_S = 2.0
_MAX_COMMITS = 1000
_REVISION = re.compile(r"(.*?)((?:[~^]|@\{).*)?", re.DOTALL)
# A line of FETCH_HEAD names where the commit came from. `.` is this repository.
_FETCHED = re.compile(r"^([0-9a-f]{40,64})\t.* of (?!\.$)", re.MULTILINE)


class NoAnswer(Exception):
    """Git failed, or the time for one call's questions is spent."""


class Refs:
    """It only reads the repository. A tip is a commit's id, or empty if that is not known.

    A commit that the call itself makes has no id yet, so its tip is its parent's, then `+N`.
    """

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._ends_at = time.monotonic() + _BUDGET_S
        listing = self._ask(
            "for-each-ref", "--format=%(if)%(symref)%(then)%(else)%(refname) %(objectname)%(end)"
        )
        self.tips = dict(line.split(" ") for line in listing.split("\n") if line)
        self.head = self._try("symbolic-ref", "--quiet", "HEAD") or "HEAD"
        """The ref that HEAD stands for: itself, if it is detached."""
        if self.head == "HEAD":
            self.tips["HEAD"] = self._try("rev-parse", "--verify", "--quiet", "HEAD")
        self.kept = set(_FETCHED.findall(read_text(repository.private / "FETCH_HEAD")))
        """Tips that are safe without a ref: fetched, or pushed or merged earlier in the call."""
        self.picked: set[str] = set()
        """Commits that were cherry-picked earlier in the call, without their ancestors."""
        self._made = 0
        self._previous = ""

    def resolve(self, revision: str) -> str:
        found = _REVISION.fullmatch(revision)
        if not found or not exact(revision) or revision.startswith("-") or "\0" in revision:
            return ""
        name, steps = found[1], found[2] or ""
        if steps.startswith("@{"):
            if name in ("", "HEAD", "@") and steps.startswith(("@{u", "@{push")):
                name = self.head.removeprefix(HEADS)
        elif (ref := self.full_name(name)) in self.tips:
            if not steps:
                return self.tips[ref]
            name = self.tips[ref].partition("+")[0]
        return self._try("rev-parse", "--verify", "--quiet", f"{name}{steps}^{{commit}}")

    def full_name(self, name: str) -> str:
        if name in ("HEAD", "@"):
            return self.head
        spellings = (f"refs/{kind}/{name}" for kind in ("tags", "heads", "remotes"))
        return next((ref for ref in spellings if ref in self.tips), name)

    def previous(self) -> str:
        """The branch that `git checkout -` returns to."""
        return self._previous or self._try("rev-parse", "--abbrev-ref", "@{-1}")

    def switch(self, head: str) -> None:
        self._previous, self.head = self.head.removeprefix(HEADS), head

    def commit(self) -> None:
        self._made += 1
        self.tips[self.head] = f"{self.tips.get(self.head, '').partition('+')[0]}+{self._made}"

    def move(self, ref: str, tip: str) -> int:
        """Point `ref` at `tip`, or at nothing known, and count the commits that this drops."""
        old = self.tips.pop(ref, "")
        if tip:
            self.tips[ref] = tip
        return self.dropped(old, replacement=tip)

    def dropped(self, tip: str, *, replacement: str = "", without: str = "") -> int:
        """How many commits up to `tip` are on no branch, tag or remote other than `without`.

        Merges do not count, nor do commits whose change `replacement` has too, or without one, the
        current branch.
        """
        holders = self.kept | {replacement}
        holders.update(
            held
            for ref, held in self.tips.items()
            if ref != without and ref.startswith((HEADS, "refs/tags/", "refs/remotes/"))
        )
        if not tip or tip in holders:
            return 0
        commit, _, made = tip.partition("+")
        ids = {held.partition("+")[0] for held in holders} - {""}
        lost: set[str] = set()
        if commit:
            revisions = "".join([f"{commit}\n", *(f"^{each}\n" for each in ids)])
            limits = ("--no-merges", "--ignore-missing", f"--max-count={_MAX_COMMITS}")
            lost.update(self._ask("rev-list", *limits, "--stdin", stdin=revisions).split())
        is_on_branch = self.head not in ("HEAD", without)
        successor = replacement or (self.tips.get(self.head, "") if is_on_branch else "")
        if lost and (new := successor.partition("+")[0]):
            lost.difference_update(re.findall(r"- (\w+)", self._try("cherry", new, commit)))
        return len(lost - self.picked) + bool(made)

    def common_ancestor(self, one: str, other: str) -> str:
        return self._try("merge-base", one.partition("+")[0], other.partition("+")[0])

    def _try(self, *arguments: str) -> str:
        try:
            return self._ask(*arguments)
        except NoAnswer:
            if time.monotonic() >= self._ends_at:
                raise
            return ""

    def _ask(self, *arguments: str, stdin: str = "") -> str:
        left_s = self._ends_at - time.monotonic()
        top, text = self.repository.top, stdin.encode()
        output = run_git(top, *arguments, stdin=text, deadline_s=left_s) if left_s > 0 else None
        if output is None:
            raise NoAnswer
        return os.fsdecode(output).strip()


def has_unpushed(top: str) -> bool:
    """Whether the repository at `top` has commits that its remotes lack. True if git fails."""
    arguments = ("rev-list", "--max-count=1", "--all", "--not", "--remotes", "--tags")
    is_repository = Repository.at(Path(top)) is not None
    return is_repository and run_git(Path(top), *arguments, deadline_s=_BUDGET_S) != b""
