"""What git, an undo, a formatter or a person does between a session's edits.

None of it changes who wrote the fault, and all of it ends in the tree that the edits alone make.
Commands run in the project's root, on the branch `main`.
"""

import random
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from benchmarks.support.harmless import Edit

COMMIT = "git commit -qam Work --allow-empty"
WORKTREE = "../side"
_MAX_MEANWHILE = 3


@dataclass(frozen=True, slots=True)
class Move:
    kind: Literal["call", "format", "person", "mend", "undo", "redo", "test"]
    """A `call` is the agent's. To `mend`, it edits the faulty file to be without the fault."""
    command: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Script:
    before: dict[int, list[Move]] = field(default_factory=dict)
    """By the position of the next edit. The session's length stands for its end."""
    setup: str = ""
    """Run before Knockon starts."""
    in_worktree: range = range(0)
    """These edits are made there, and come to the workspace with the last move after them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Stage:
    rng: random.Random
    edits: Sequence[Edit]
    culprit: int
    test_file: str
    faulty_width: int

    @property
    def path(self) -> str:
        return self.edits[self.culprit].paths[0]

    def earlier(self) -> int:
        return self.rng.randint(0, self.culprit)

    def later(self) -> int:
        return self.rng.randint(self.culprit + 1, len(self.edits))

    def perhaps_test(self) -> list[Move]:
        return [Move("test")] * self.rng.randrange(2)

    def either(self, command: str) -> Move:
        """By the agent, or one time in three by a person."""
        return Move(self.rng.choice(("call", "call", "person")), command)

    def round_trip(self, first: int, last: int, away: list[Move], back: list[Move]) -> Script:
        """The edits from `first` up to `last` go away. Later ones to other files go on."""
        gone = {path for edit in self.edits[first:last] for path in edit.paths}
        end = last
        while end < min(len(self.edits), last + _MAX_MEANWHILE):
            if gone.intersection(self.edits[end].paths):
                break
            end += 1
        before = {last: [*self.perhaps_test(), *away]}
        before.setdefault(end, []).extend([*self.perhaps_test(), *back])
        return Script(before=before)


def stash(s: Stage) -> Script:
    first = s.earlier()
    script = s.round_trip(first, s.later(), [s.either("git stash")], [s.either("git stash pop")])
    script.before[first] = [Move("call", COMMIT)]
    return script


def checkout_file(s: Stage) -> Script:
    away, back = s.rng.choice(
        (
            (Move("mend"), f"git checkout -- {s.path}"),
            (Move("call", f"git checkout pristine -- {s.path}"), f"git checkout HEAD -- {s.path}"),
        )
    )
    moves = [Move("call", COMMIT), *s.perhaps_test(), away, *s.perhaps_test(), Move("call", back)]
    return Script(before={s.later(): moves})


def reset(s: Stage) -> Script:
    # The branch keeps the commit, or else the gate would rightly ask before it is dropped.
    drop = Move("call", "git reset --hard HEAD~")
    commit, keep = Move("call", COMMIT), Move("call", "git branch kept")
    moves = s.rng.choice(
        (
            [commit, keep, drop, *s.perhaps_test(), s.either("git reset --hard kept")],
            [commit, Move("mend"), commit, keep, *s.perhaps_test(), drop],
        )
    )
    return Script(before={s.later(): [*s.perhaps_test(), *moves]})


def undo_and_redo(s: Stage) -> Script:
    return s.round_trip(s.culprit, s.culprit + 1, [Move("undo")], [Move("redo")])


def _by_branch(s: Stage, back: str) -> Script:
    first = s.earlier()
    away = [Move("call", COMMIT), Move("call", "git switch main")]
    script = s.round_trip(first, s.later(), away, [Move("call", COMMIT), Move("call", back)])
    script.before[first] = [Move("call", f"{COMMIT} && git switch -c side")]
    return script


def cherry_pick(s: Stage) -> Script:
    return _by_branch(s, "git cherry-pick side")


def rebase(s: Stage) -> Script:
    return _by_branch(s, "git rebase main side")


def formatter(s: Stage) -> Script:
    """Lines get too short for the faulty one, and the quotes change."""
    ruff = shlex.join((sys.executable, "-m", "ruff", "format", "--isolated", "--no-cache"))
    quotes = shlex.quote("format.quote-style = 'single'")
    command = f"{ruff} --line-length {s.faulty_width - 1} --config {quotes} {s.path}"
    return Script(before={len(s.edits): [*s.perhaps_test(), Move("format", command)]})


def pull(s: Stage) -> Script:
    """The tests that show the fault are a colleague's, and pass upstream."""
    setup = (
        f"printf 'def test_nothing():\\n    assert 1 + 1 == 2\\n' > {s.test_file} && {COMMIT}"
        " && git clone -q --bare . ../upstream.git && git remote add origin ../upstream.git"
        " && git fetch -q && git branch -qu origin/main && git clone -q ../upstream.git ../other"
        f" && cd ../other && git checkout -q pristine -- {s.test_file} && {COMMIT} && git push -q"
    )
    how = s.rng.choice(("--rebase", "--no-rebase --no-edit"))
    moves = [*s.perhaps_test(), Move("call", COMMIT), Move("call", f"git pull {how}")]
    return Script(before={s.later(): moves}, setup=setup)


def worktree_merge(s: Stage) -> Script:
    first = s.rng.randint(max(0, s.culprit - _MAX_MEANWHILE), s.culprit)
    last = min(len(s.edits), s.culprit + 1 + s.rng.randrange(_MAX_MEANWHILE))
    how = s.rng.choice(("--ff-only", "--no-ff --no-edit", "--squash"))
    before = {
        first: [Move("call", COMMIT), Move("call", f"git worktree add {WORKTREE} -b side")],
        last: [Move("call", f"cd {WORKTREE} && {COMMIT}"), Move("call", f"git merge {how} side")],
    }
    return Script(before=before, in_worktree=range(first, last))


SCRIPTS: dict[str, Callable[[Stage], Script]] = {
    "stash": stash,
    "checkout-file": checkout_file,
    "reset": reset,
    "undo-redo": undo_and_redo,
    "cherry-pick": cherry_pick,
    "rebase": rebase,
    "formatter": formatter,
    "pull": pull,
    "worktree-merge": worktree_merge,
}
