"""The commits that sessions' calls have made, which stay their work when git brings them back."""

import json
from collections.abc import Collection, Sequence
from functools import lru_cache

from knockon.files import load_cache, save_cache
from knockon.runtime.state import State
from knockon.schemas.records import Action
from knockon.schemas.tree import Change
from knockon.workspace.git import new_commits
from knockon.workspace.git.arrivals import Move, Reclaimed, moves_in, reclaim
from knockon.workspace.git.position import GitState
from knockon.workspace.git.repository import Repository

_MAX_REMEMBERED = 200


class OwnCommits:
    """Notes each commit that is made, in any worktree, while a call that can make one runs."""

    def __init__(self, state: State) -> None:
        self._catalog = state.catalog
        self._blobs = state.blobs
        self._root = state.workspace.resolve()
        self._file = state.folder / "commits.json"
        self._makers: dict[str, list[str]] = load_cache(self._file, _parse) or {}
        """The sessions whose calls were running, by commit and oldest first."""
        self._reflogs: dict[str, int] | None = None
        self._tips: dict[str, list[str]] = {}
        """Where the branches stood when a call began whose commits may leave no reflog."""
        self._moves_of = lru_cache(_MAX_REMEMBERED)(self._read_moves)

    def expect(self, action: Action, command: str) -> None:
        """Call it as an action begins, after `note`."""
        repository = Repository.around(self._root) if _may_commit(action) else None
        if repository is None:
            return
        if self._reflogs is None:
            self._reflogs = new_commits.reflog_sizes(repository)
        # A worktree takes its reflog with it when it is removed.
        if "commit" in command and ("worktree" in command or repository.uses_reftable):
            self._tips[action.id] = new_commits.tips(repository)

    def note(self, running: Collection[Action]) -> None:
        """Put the commits since the last look down to the calls that are running."""
        able = [action for action in running if _may_commit(action)]
        repository = Repository.around(self._root) if able else None
        if repository is None:
            self._reflogs, self._tips = None, {}
            return
        earlier, self._reflogs = self._reflogs, new_commits.reflog_sizes(repository)
        made = [] if earlier is None else new_commits.logged_between(earlier, self._reflogs)
        self._tips = {each.id: self._tips[each.id] for each in able if each.id in self._tips}
        for tips in self._tips.values():
            made += new_commits.added_to(repository, tips)
        if made:
            sessions = [action.session for action in able if action.session]
            for commit in made:
                self._makers.setdefault(commit, sessions)
            self._save()

    def forget(self, old: str, new: str) -> None:
        """The commits after `old`, up to `new`, are not own after all. It runs git."""
        repository = Repository.around(self._root)
        for commit in (
            repository.ask("rev-list", f"{old}..{new}", "--").split() if repository else ()
        ):
            self._makers.pop(commit, None)
        self._save()

    def _save(self) -> None:
        self._makers = dict(list(self._makers.items())[-_MAX_REMEMBERED:])
        save_cache(self._file, json.dumps(self._makers).encode())

    def open_makers(self) -> dict[str, list[str]]:
        """For each commit, the sessions that answer for it and are still open."""
        if not self._makers:
            return {}
        open_now = {session.id for session in self._catalog.open_sessions()}
        names = list({name for sessions in self._makers.values() for name in sessions})
        answering = {}
        for name, session in self._catalog.sessions_named(names).items():
            answering[name] = [each for each in (name, session.parent) if each in open_now]
        found = {
            commit: [each for name in sessions for each in answering.get(name, ()) if each]
            for commit, sessions in self._makers.items()
        }
        return {commit: sessions for commit, sessions in found.items() if sessions}

    def reclaim(
        self,
        changes: Sequence[Change],
        commits: Sequence[str],
        heads: Sequence[str],
        before: GitState,
    ) -> Reclaimed:
        """Part what `commits` did from the rest of `changes`, which came from `heads`, if any.

        It runs git, so use a thread.
        """
        repository = Repository.around(self._root)
        if repository is None:
            return Reclaimed(tuple(changes), (), {})
        if before.commit:  # What the branch had already is put back, not brought.
            asked = ("rev-list", "--ignore-missing", *commits, f"^{before.commit}", "--")
            lacking = set(repository.ask(*asked).split())
            commits = [commit for commit in commits if commit in lacking]
        gained = []
        if any(heads):
            known = [f"^{commit}" for commit in (before.commit, before.merging) if commit]
            gained = repository.ask("rev-list", *filter(None, heads), *known, "--").split()
        moves = {commit: self._moves_of(repository, commit) for commit in commits}
        return reclaim(changes, moves, set(gained), self._blobs)

    def _read_moves(self, repository: Repository, commit: str) -> dict[str, Move]:
        return dict(moves_in(repository, (f"{commit}^", commit), self._root))


def _may_commit(action: Action) -> bool:
    """A job in the background can run for hours beside a person, so it has to say so."""
    can = action.prediction is not None and action.prediction.bounds.commits
    return can and (not action.background or "commit" in action.input)


def _parse(content: bytes) -> dict[str, list[str]]:
    return {commit: list(sessions) for commit, sessions in json.loads(content).items()}
