"""Finds what a call's `git merge --squash` brought. Git leaves no trace of that in the reflog."""

from collections.abc import Collection, Sequence
from pathlib import Path

from knockon.schemas.records import Action
from knockon.schemas.tree import Change
from knockon.shell.git_commands import git_commands
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.git.arrivals import divide, moves_in, reclaim
from knockon.workspace.git.repository import Repository


class Squashes:
    """The branches that running calls say they squash."""

    def __init__(self, root: Path, blobs: Blobs) -> None:
        self._root = root.resolve()
        self._blobs = blobs
        self._named: dict[str, tuple[str, str]] = {}
        """By action: the branch, and its commit at the start, since the call may delete it."""

    def expect(self, action: Action, command: str) -> None:
        for each in git_commands(command):
            branch = each.squashed_branch
            if branch is not None:
                self._named[action.id] = branch, self._commit_of(branch)
                return

    def under_way(self, running: Collection[str]) -> bool:
        self._named = {name: each for name, each in self._named.items() if name in running}
        return bool(self._named)

    def split(
        self, changes: Sequence[Change], start: str
    ) -> tuple[Sequence[Change], Sequence[Change], str]:
        """What was squashed onto the commit `start`, the rest, and the branch's own commit."""
        repository = Repository.around(self._root)
        branch, earlier = next(iter(self._named.values()))
        tip = self._commit_of(branch) or earlier
        base = repository.ask("merge-base", start, tip) if repository and start and tip else ""
        if not (repository and base):
            return (), changes, ""
        moves = dict(moves_in(repository, (base, tip), self._root))
        # The merge may have failed, or never have been reached.
        brought = reclaim(changes, {tip: moves}, (), self._blobs).commits
        return *divide(changes, {path: [moves[path]] for path in brought}, self._blobs), tip

    def _commit_of(self, branch: str) -> str:
        repository = Repository.around(self._root)
        asked = ("--quiet", "--verify", "--end-of-options", f"{branch}^{{commit}}")
        return repository.ask("rev-parse", *asked) if repository and branch.isprintable() else ""
