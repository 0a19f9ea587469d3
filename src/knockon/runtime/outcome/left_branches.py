"""Work that a session has committed on a branch and pushed, and has then checked out of the tree.

The checks of the final tree say nothing about it, and yet it has been delivered. A branch that
was never pushed is only set aside, as a stash is.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from knockon.schemas.records import Action
from knockon.shell.git_commands import git_commands
from knockon.workspace.git.repository import run_git
from knockon.workspace.git.worktrees import left_unmerged

_COMMITS = re.compile(r"\b(commit|cherry-pick|revert|am)\b")
_EDITS_NOTHING = re.compile(
    r"cd|gh( .*)?|git (add|commit|push|fetch|pull|checkout|switch|status|log)"
)


def may_leave_branch(command: str) -> bool:
    return any(each.may_leave_branch for each in git_commands(command))


def left_unchecked(
    workspace: Path, calls: Iterable[Action], was_verified: Callable[[Action], bool]
) -> list[str]:
    """The branches with such work. `was_verified` says if the work was so as a call began.

    It runs git, so use a thread.
    """
    tips: dict[str, str] = {}
    has_committed = False
    for action in calls:
        for move in action.head_moves:
            if not move.left:
                has_committed |= not move.brought and bool(_COMMITS.search(action.input))
            elif has_committed or move.left in tips:
                has_committed = False
                tips[move.left] = move.old
                if was_verified(action) and _edits_nothing(action):
                    del tips[move.left]
    return [
        branch
        for branch, commit in tips.items()
        if _is_pushed(workspace, commit)
        and left_unmerged(workspace, commit, f"refs/heads/{branch}")
    ]


def _edits_nothing(action: Action) -> bool:
    """What one call edits, commits and checks out of the tree is in no snapshot."""
    programs = action.prediction.kind if action.prediction else ""
    return all(map(_EDITS_NOTHING.fullmatch, programs.split(", ")))


def _is_pushed(workspace: Path, commit: str) -> bool:
    holding = f"--contains={commit}"
    return bool(run_git(workspace, "for-each-ref", "--count=1", holding, "refs/remotes"))
