"""Which actions an undo request stands for, and which of their changes are still in effect."""

import posixpath
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from knockon.client.undo_request import LAST, UndoRequest
from knockon.errors import KnockonError, NotFoundError
from knockon.schemas.records import EXTERNAL, Action, Snapshot, number
from knockon.schemas.tree import Change, lies_in, parents_of
from knockon.store.catalog import Catalog
from knockon.workspace.snapshots import Snapshots


@dataclass(frozen=True, slots=True)
class Part:
    """The changes that are to be taken back from one snapshot of one action."""

    action: Action
    snapshot: Snapshot
    paths: frozenset[str]


def resolved(catalog: Catalog, request: UndoRequest, caller: Action | None) -> UndoRequest:
    """The request with plain paths, and an id for `last`. An agent's last prompt is its own."""
    request.check()
    paths = tuple(dict.fromkeys(map(_plain_path, request.paths)))
    request = replace(request, paths=() if "." in paths else paths)
    if request.prompt != LAST:
        return request
    session = request.session or (caller.session if caller and caller.prompt else None)
    if session:
        members = [catalog.session(session), *catalog.children(session)]
        latest = max((number(each.prompt) for each in members if each.prompt), default=0)
    else:
        latest = catalog.count("prompt")
    if not latest:
        raise NotFoundError(
            f"No prompt is recorded {f'for {session}' if session else 'here'}. "
            "Undo a session, or since an action, instead; `knockon log` lists them."
        )
    return replace(request, prompt=f"u{latest}", session="")


def _plain_path(path: str) -> str:
    plain = posixpath.normpath(path)
    if not path or plain.partition("/")[0] in ("", ".."):
        raise KnockonError(
            f"{path[:200]!r} is not a path in the workspace. Give one such as src/cart.py."
        )
    return plain


def select(catalog: Catalog, request: UndoRequest) -> list[Action]:
    """The actions of a resolved request, oldest first."""
    if request.prompt:
        found = list(catalog.actions_of_prompt(catalog.prompt(request.prompt).id))
    elif request.session:
        found = _of_session(catalog, request.session)
    elif request.since:
        found = _since(catalog, catalog.action(request.since))
    else:
        found = [catalog.action(request.action)]
    by_id = {action.id: action for action in (*found, *map(catalog.action, request.also))}
    return sorted(by_id.values(), key=lambda action: number(action.id))


def _of_session(catalog: Catalog, name: str) -> list[Action]:
    """Its calls and those of the sessions under it.

    A `run` also answers for external changes. They are a person's, unless its agent reported no
    call at all: then they are the only record of that agent's work.
    """
    session = catalog.session(name)
    family = {session.id, *(child.id for child in catalog.children(session.id))}
    later = list(catalog.actions(after=session.first_action - 1))
    own = [action for action in later if action.session in family]
    return _with_inner(list(filter(_is_call, own)) or [a for a in own if a.tool == EXTERNAL], later)


def _since(catalog: Catalog, first: Action) -> list[Action]:
    """That action, and the later ones of its session. External changes follow an external one."""
    later = list(catalog.actions(after=number(first.id)))
    same = [action for action in later if action.session == first.session]
    if first.tool == EXTERNAL:
        return [first, *(action for action in same if action.tool == EXTERNAL)]
    return _with_inner([first, *filter(_is_call, same)], later)


def _is_call(action: Action) -> bool:
    """An undo that no tool call asked for is filed under a session, but is not its work."""
    return action.tool != EXTERNAL and not (action.undoes and not action.within)


def _with_inner(chosen: Sequence[Action], candidates: Iterable[Action]) -> list[Action]:
    """Adds what ran inside them, such as `knockon exec`, which has a session of its own."""
    by_id = {action.id: action for action in chosen}
    for action in candidates:
        if action.within in by_id:
            by_id[action.id] = action
    return list(by_id.values())


def own_snapshots(catalog: Catalog, action: Action, request: UndoRequest) -> list[Snapshot]:
    """What git brought counts only for an action that is named, and that did nothing else."""
    snapshots = catalog.snapshots_of(action.id)
    own = [snapshot for snapshot in snapshots if snapshot.arrival != "git"]
    if not own and action.id in (request.action, *request.also):
        return snapshots
    return own


class InEffect:
    """Tells which changes of the selected actions have not been taken back already.

    An action and its undo cancel out, so neither is reversed, and the pair counts as other work.
    """

    def __init__(self, catalog: Catalog, snapshots: Snapshots, selected: Sequence[Action]) -> None:
        self._snapshots = snapshots
        self._selected = selected
        names = {action.id for action in selected}
        self._reversible = {a.id for a in selected if not a.undoes or not names >= {*a.undone}}
        self._undos: dict[str, list[Action]] = {}
        for later in catalog.actions(after=number(selected[0].id)) if selected else ():
            if later.result == "ok" and not later.only_hunks_of:  # That is just a later edit.
                for target in later.undone:
                    self._undos.setdefault(target, []).append(later)

    def parts(
        self, action: Action, snapshots: Sequence[Snapshot], only: Collection[str]
    ) -> list[Part]:
        if action.id not in self._reversible:
            return []
        undos = self._undos.get(action.id, [])
        parents = parents_of(only)
        parts = []
        for snapshot in snapshots:
            later = [undo for undo in undos if undo.before >= snapshot.id]
            paths = frozenset(
                change.path
                for change in self._snapshots.changes(snapshot)
                if _is_wanted(change, only, parents)
                and not any(self._has_taken_back(undo, change) for undo in later)
            )
            if paths:
                parts.append(Part(action, snapshot, paths))
        return parts

    def _has_taken_back(self, undo: Action, change: Change) -> bool:
        # One action may be undone again, for a folder that had to stay the first time.
        if len(self._selected) == 1 and not undo.paths and _makes_folder(change):
            return False
        return self._holds(undo, change.path)

    def _holds(self, undo: Action, path: str) -> bool:
        """Whether this undo covers `path`, and will still be in effect there afterwards."""
        holds: dict[str, bool] = {}
        pending = [undo]
        while pending:  # A chain of undos of undos may be longer than the stack allows.
            each = pending[-1]
            later = self._undos.get(each.id, [])
            if unknown := [other for other in later if other.id not in holds]:
                pending += unknown
                continue
            covers = each.paths is None or lies_in(path, each.paths)
            is_cancelled = any(holds[other.id] for other in later)
            holds[pending.pop().id] = (
                covers and not is_cancelled and each.id not in self._reversible
            )
        return holds[undo.id]


def _is_wanted(change: Change, only: Collection[str], parents: Collection[str]) -> bool:
    """A folder that was made for a wanted file goes with it, if it is then empty."""
    if not only or lies_in(change.path, only):
        return True
    return change.path in parents and _makes_folder(change)


def _makes_folder(change: Change) -> bool:
    return change.only_folder and change.before is None
