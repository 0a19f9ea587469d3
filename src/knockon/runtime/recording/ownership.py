"""Decides which running action a change belongs to."""

import re
from collections.abc import Iterable, Sequence

from knockon.schemas.records import Action
from knockon.schemas.tree import Change


def owners(path: str, running: Sequence[Action]) -> tuple[str, ...]:
    """Who could have changed `path`: nobody (external), one action, or several (ambiguous)."""
    declared = [action for action in running if action.paths and covers(action.paths, path)]
    able = declared or [action for action in running if action.paths is None]
    enclosing = {action.within for action in able}
    able = [action for action in able if action.id not in enclosing]
    if len(able) > 1:
        able = [action for action in able if _may_write(action, path)] or able
    if not declared and any(action.background for action in able):
        # A job can run for hours beside the agent and the user, so its name on a change takes
        # more than its being alive.
        naming = [action for action in able if names_file(action.input, path)]
        if len(naming) == 1 or all(action.background for action in able):
            able = naming
    return tuple(action.id for action in able)


def by_owners(
    changes: Iterable[Change], running: Sequence[Action]
) -> dict[tuple[str, ...], list[Change]]:
    groups: dict[tuple[str, ...], list[Change]] = {}
    for change in changes:
        groups.setdefault(owners(change.path, running), []).append(change)
    return groups


def _may_write(action: Action, path: str) -> bool:
    """False for a command such as `grep`, or a `sed -i` on other files."""
    expected = action.prediction
    return (
        not (expected and expected.exact) or covers(expected.files, path) or "." in expected.files
    )


def covers(declared: Sequence[str], path: str) -> bool:
    return any(
        path == each or path.startswith(f"{each}/") or each.startswith(f"{path}/")
        for each in declared
    )


def names_file(text: str, path: str) -> bool:
    name = re.escape(path.rpartition("/")[2])
    return re.search(rf"(?<![\w.-]){name}(?![\w.-])", text) is not None
