"""Says how to put HEAD back after an undo. Knockon itself never writes to `.git`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from knockon.schemas.records import Action, HeadMove

_SHORT = 12
_RESET = "git reset --mixed"


@dataclass(frozen=True, slots=True)
class GitAdvice:
    """What happened to HEAD, and the command for a person to run about it."""

    text: str
    command: str


def advise(actions: Sequence[Action], commit: str, *, arrivals_undone: bool) -> GitAdvice | None:
    """`commit` is HEAD now. With `arrivals_undone`, the undo takes back what git brought too."""
    names = {action.id for action in actions}
    movers = [action for action in actions if action.head_moves and action.within not in names]
    moves: list[HeadMove] = []
    for move in (move for action in movers for move in action.head_moves):
        # Calls that overlapped have each recorded the same move.
        if not (move in moves and move.old != moves[-1].new) and [move] != moves[-1:]:
            moves.append(move)
    if not moves:
        return None
    start, end = moves[0].old, moves[-1].new
    switched = any(move.left for move in moves)
    if commit == start and not (switched and commit == end):
        return None
    who = ", ".join(action.id for action in movers)
    what = "Another branch was checked out" if switched else "The branch was moved"
    way = "" if start == end else f", from {start[:_SHORT] or 'no commit'} to {end[:_SHORT]}"
    text = f"{what} during {who}{way}. Undo changes only files."
    is_unbroken = [move.old for move in moves[1:]] == [move.new for move in moves[:-1]]
    if commit != end or not is_unbroken:
        return GitAdvice(
            f"{text} Others have moved HEAD too, and a reset would drop their commits, so commit "
            "the undo instead. To see each move:",
            "git reflog",
        )
    commands: list[str] = []
    for move in reversed(moves):
        command = _reverse(move, moves_files=move.brought and not arrivals_undone)
        if commands and command.startswith(_RESET) and commands[-1].startswith(_RESET):
            commands.pop()
        commands.append(command)
    return GitAdvice(f"{text} To move it back, run after the undo:", " && ".join(commands))


def _reverse(move: HeadMove, *, moves_files: bool) -> str:
    """None of these commands overwrites uncommitted work."""
    old = move.old[:_SHORT]
    if move.left and (moves_files or move.old == move.new):
        return f"git checkout {shlex.quote(move.left)} --"
    if move.left and move.left != move.old:
        return f"git symbolic-ref HEAD {shlex.quote(f'refs/heads/{move.left}')} && git reset"
    if move.left:
        return f"git update-ref --no-deref HEAD {old} && git reset"
    if not old:
        return "git update-ref -d HEAD && git reset"
    return f"git reset --keep {old}" if moves_files else f"{_RESET} {old}"
