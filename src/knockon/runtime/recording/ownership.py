"""Decides which running action a change belongs to."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from knockon.schemas.bounds import Bounds
from knockon.schemas.records import Action

_WRITTEN_BY_HAND = re.compile(
    r"(\.(pyi?|pyx|[cm]?[jt]sx?|vue|svelte|rs|go|java|kts?|scala|rb|php|cs|fs|swift|dart|exs?|lua"
    r"|c|cc|cpp|cxx|h|hpp|m|hs|zig|r|jl|pl|sh|sql|proto|graphql|s?css|j2|jinja2?|toml|ya?ml|ini|cfg)"
    r"|(^|/)(Makefile|Dockerfile|package\.json|tsconfig\.json))$(?<!lock\.yaml)"
)
"""Source code and settings, which tests and builds read and seldom write."""
_GIT = re.compile(r"(?<![a-z])(git|gh|glab)(?![a-z])", re.IGNORECASE)
_ANYWHERE = Bounds()
BRIEF_CALL_S = 2
"""While a call is open for longer, as for permission, a person has time to save a file."""


@dataclass(frozen=True, slots=True)
class Owners:
    """Who could have made a change: nobody (external), one action, or several (ambiguous)."""

    actions: tuple[str, ...] = ()
    shared: bool = False
    """Somebody unrecorded may have made it instead of `actions`."""
    session: str | None = None
    """The one that answers for it, if the change is external."""


def owners(path: str, running: Sequence[Action]) -> Owners:
    declared = [action for action in running if action.paths and _reaches(action.paths, path)]
    if declared:
        return _named(_innermost(declared))
    able = _innermost([action for action in running if _could_write(action, path)])
    likely = [action for action in able if _is_likely(action, path)]
    if len(likely) > 1:
        likely = [action for action in likely if _is_expected(action, path)] or likely
    if any(action.background for action in able):
        return _beside_jobs(path, running, likely, able)
    return _named(likely) if likely else _named(able, shared=True)


def running_git(running: Iterable[Action]) -> list[Action]:
    """The calls to which a checkout, a pull or a merge can be put down."""
    return [
        action
        for action in running
        if action.paths is None
        and bounds_of(action).elsewhere == "anything"
        and _may_run_git(action)
    ]


def _may_run_git(action: Action) -> bool:
    programs = action.prediction.kind if action.prediction else ""
    return not action.input or bool(_GIT.search(f"{action.tool} {action.input} {programs}"))


def _beside_jobs(
    path: str, running: Sequence[Action], likely: Sequence[Action], able: Sequence[Action]
) -> Owners:
    """A job can run for hours beside the agent and the user, so being alive is not enough."""
    naming = [action for action in likely if names_file(action.input, path)]
    if len(naming) == 1:
        return _named(naming)
    if not all(action.background for action in likely):
        return _named(likely)
    if naming:
        return _named(naming)
    # An agent that sleeps or polls is waiting for its job to do something.
    waiting = {a.session for a in running if a.paths is None and not a.background}
    return _named([action for action in able if action.session in waiting], shared=True)


def _named(actions: Sequence[Action], *, shared: bool = False) -> Owners:
    return Owners(tuple(action.id for action in actions), shared and bool(actions))


def _innermost(actions: Sequence[Action]) -> list[Action]:
    enclosing = {action.within for action in actions}
    return [action for action in actions if action.id not in enclosing]


def bounds_of(action: Action) -> Bounds:
    return action.prediction.bounds if action.prediction else _ANYWHERE


def names_path(running: Iterable[Action], path: str) -> bool:
    """Whether any of them was seen beforehand to write this very path."""
    return any(_reaches(action.paths or bounds_of(action).paths, path) for action in running)


def may_hold_a_save(action: Action, path: str) -> bool:
    """Whether it has the file only for having been under way, long enough for a person to save."""
    is_known = names_path([action], path) or names_file(action.input, path)
    return action.paths is None and not is_known and (action.open_s or 0) > BRIEF_CALL_S


def _could_write(action: Action, path: str) -> bool:
    """False for a reading tool, a command such as `grep`, or a `sed -i` on other files."""
    bounds = bounds_of(action)
    return action.paths is None and (bounds.elsewhere != "nothing" or _writes(bounds, path))


def _is_likely(action: Action, path: str) -> bool:
    bounds = bounds_of(action)
    if bounds.elsewhere == "anything" or _writes(bounds, path):
        return True
    name = _folded(path.rpartition("/")[2])
    if any(_folded(each.rpartition("/")[2]) == name for each in bounds.paths):
        return True  # It was taken from the wrong folder.
    return bounds.elsewhere == "output" and not _WRITTEN_BY_HAND.search(path)


def _is_expected(action: Action, path: str) -> bool:
    """False if it was predicted to write only other files, which is enough to settle an overlap."""
    expected = action.prediction
    return (
        not (expected and expected.exact) or covers(expected.files, path) or "." in expected.files
    )


def _writes(bounds: Bounds, path: str) -> bool:
    """A program may leave a backup beside its file, as `sed -i.bak` and `cp -b` do."""
    backups = tuple(f"{each}{mark}" for each in bounds.paths for mark in ".~")
    return _reaches(bounds.paths, path) or path.startswith(backups)


def _reaches(named: Sequence[str], path: str) -> bool:
    return covers([_folded(each) for each in named], _folded(path))


def _folded(path: str) -> str:
    """The same for all spellings of a name on macOS."""
    return unicodedata.normalize("NFC", path).casefold()


def covers(declared: Sequence[str], path: str) -> bool:
    return any(
        path == each or path.startswith(f"{each}/") or each.startswith(f"{path}/")
        for each in declared
    )


def names_file(text: str, path: str) -> bool:
    name = re.escape(path.rpartition("/")[2])
    return re.search(rf"(?<![\w.-]){name}(?![\w.-])", text) is not None
