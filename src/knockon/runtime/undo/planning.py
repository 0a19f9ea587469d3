"""Works out what an undo would do, and what to offer if it cannot be made. It writes nothing."""

import shlex
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from knockon.client.undo_request import UndoRequest
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.runtime.undo import gaps
from knockon.runtime.undo.targets import InEffect, Part, own_snapshots, select
from knockon.schemas.records import Action, Snapshot, number
from knockon.schemas.tree import Change, Unprotected, lies_in, parents_of, shown_paths
from knockon.text import first_lines, listed
from knockon.workspace.git.head_moves import GitAdvice, advise
from knockon.workspace.undo.in_use import InUse, find_held, find_in_use, writes
from knockon.workspace.undo.plan import Conflict, UndoPlan, linked_paths, plan_without_parts
from knockon.workspace.undo.restore import staying_folders

_HOLDS_MORE = "it holds files that Knockon does not protect, such as .git or dependencies"
_SEARCH_S = 5
"""For this long, only the very actions in the way are added. Then all that touched the file are."""
_MAX_OFFERED_FILES = 10
_LOOK_BACK_ACTIONS = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class Offer:
    """A request that was tried in place of a refused one, and can be made."""

    text: str
    request: UndoRequest


@dataclass(frozen=True, slots=True, kw_only=True)
class Undone:
    """What an undo did, or would do. With a `refusal`, nothing was written."""

    request: UndoRequest
    parts: tuple[Part, ...] = ()
    only: frozenset[str] = frozenset()
    """The request's paths, with those that cannot be separated from them."""
    refusal: str = ""
    conflicts: tuple[Conflict, ...] = ()
    in_use: tuple[InUse, ...] = ()
    offers: tuple[Offer, ...] = ()
    changes: tuple[Change, ...] = ()
    kept: tuple[Unprotected, ...] = ()
    missing: tuple[Unprotected, ...] = ()
    packages: tuple[str, ...] = ()
    git: GitAdvice | None = None
    action: Action | None = None
    is_needless: bool = False
    """The refusal is only that nothing is left to take back."""
    is_doubtful: bool = False
    """The refusal is one that `force` overrides."""
    unfinished: tuple[str, ...] = ()
    """Calls whose end was never reported. With `force`, they are taken to have been interrupted."""

    @property
    def targets(self) -> tuple[Action, ...]:
        """The actions whose changes it takes back, oldest first."""
        return tuple({part.action.id: part.action for part in self.parts}.values())

    @property
    def obstacles(self) -> tuple[Conflict | InUse, ...]:
        return (*self.conflicts, *self.in_use)

    @property
    def explanation(self) -> str:
        """The refusal, with the first few of its reasons."""
        reasons = (f"{each.path}: {each.reason}" for each in self.obstacles[:3])
        return " ".join([self.refusal, *reasons])

    @property
    def shortfall(self) -> str:
        """What it cannot bring back, in a few sentences; empty if there is nothing."""
        items = [f"{each.path}: {each.reason}".removeprefix(": ") for each in self.missing]
        if self.packages:
            items.append(f"packages {', '.join(self.packages[:5])}")
        if not items:
            return ""
        shown = first_lines([item.rstrip(".") for item in items], 3)
        return f"Not brought back: {'; '.join(shown)}."


class UndoPlanner:
    """Works out one undo. Use it in a thread, while holding the recorder's lock."""

    def __init__(self, state: State, recorder: Recorder, caller: Action | None) -> None:
        self._state = state
        self._catalog = state.catalog
        self._recorder = recorder
        self._caller = caller

    def plan(self, request: UndoRequest, *, with_offers: bool) -> Undone:
        undone = self._attempt(request)
        if not with_offers:
            return undone
        offers: list[Offer | None] = []
        if undone.obstacles:
            offers = [self._with_later(undone), self._rest(undone)]
        elif undone.unfinished and not request.force:
            offers = [self._as_interrupted(undone)]
        return replace(undone, offers=tuple(filter(None, offers)))

    def _attempt(self, request: UndoRequest) -> Undone:
        state, recorder = self._state, self._recorder
        selected = select(self._catalog, request)
        own = {action.id: own_snapshots(self._catalog, action, request) for action in selected}
        snapshots = {snapshot.id: snapshot for each in own.values() for snapshot in each}
        if refusal := self._expired(selected, own):
            return Undone(request=request, refusal=refusal)
        running = [action for action in selected if self._is_busy(action, request, own[action.id])]
        # Of a call with a process, it is known that it still runs.
        unfinished = tuple(action.id for action in running if action.pid is None)
        if busy := [action for action in running if action.pid or not request.force]:
            refusal = f"{busy[0].id} is still running. Undo it once it has ended."
            return Undone(request=request, refusal=refusal, unfinished=unfinished)
        only = self._linked(snapshots, request.paths)
        in_effect = InEffect(self._catalog, state.snapshots, selected)
        parts = [part for a in selected for part in in_effect.parts(a, own[a.id], only)]
        arrivals_undone = any(part.snapshot.arrival == "git" for part in parts)
        undone = Undone(
            request=request,
            parts=tuple(parts),
            only=frozenset(only),
            missing=gaps.missing(
                selected, list(snapshots.values()), only, recorder.tracker.unsaved.reasons()
            ),
            packages=() if only else gaps.packages(selected),
            unfinished=unfinished,
        )
        if parts or not only:
            git = advise(selected, recorder.git.commit, arrivals_undone=arrivals_undone)
            undone = replace(undone, git=git)
        if not any(snapshot.changes or snapshot.manifest for snapshot in snapshots.values()):
            return replace(undone, refusal=self._nothing_recorded(request, selected))
        doubt = "" if request.force else _doubt(request, selected, parts)
        if doubt:
            return replace(undone, refusal=doubt, is_doubtful=True)
        return self._with_changes(undone) if parts else _nothing_left(undone)

    def _with_changes(self, undone: Undone) -> Undone:
        state, recorder = self._state, self._recorder
        paths: dict[int, frozenset[str]] = {}
        for part in undone.parts:
            paths[part.snapshot.id] = part.paths | paths.get(part.snapshot.id, frozenset())
        tree = recorder.tracker.tree
        plan = plan_without_parts(state.snapshots, state.blobs, paths, recorder.head, tree)
        staying = set(staying_folders(state.workspace, plan.changes))
        changes = tuple(change for change in plan.changes if change.path not in staying)
        in_use = self._held(plan) if plan.conflicts else find_in_use(state.workspace, changes)
        if plan.conflicts or in_use:
            refusal = f"Did not undo {undone.request.subject}, and nothing was written."
            blocked = {conflict.path for conflict in plan.conflicts}
            for part in undone.parts:
                if loss := state.snapshots.loss_of([part.snapshot], blocked.__contains__):
                    refusal = f"{part.action.id} can no longer be undone in full. {loss.text}"
                    break
            # To take back later work would not free a file that is in use.
            held = {each.path for each in in_use}
            conflicts = tuple(each for each in plan.conflicts if each.path not in held)
            return replace(undone, refusal=refusal, conflicts=conflicts, in_use=in_use)
        tops = sorted(path for path in staying if path.rpartition("/")[0] not in staying)
        kept = (*plan.kept, *(Unprotected(path=path, reason=_HOLDS_MORE) for path in tops))
        if undone.only:
            kept = tuple(each for each in kept if lies_in(each.path, undone.only))
        undone = replace(undone, changes=changes, kept=kept)
        return undone if changes else _nothing_left(undone)

    def _held(self, plan: UndoPlan) -> tuple[InUse, ...]:
        """The files in use among those that a plan with conflicts is about."""
        paths = [conflict.path for conflict in plan.conflicts]
        paths += [change.path for change in plan.withheld if writes(change)]
        return find_held(self._state.workspace, paths)

    def _expired(self, selected: Sequence[Action], own: dict[str, list[Snapshot]]) -> str:
        for action in selected:
            snapshots = own[action.id]
            loss = self._catalog.expiry_of(snapshots[0].id) if snapshots else None
            if loss:
                return f"{action.id} can no longer be undone. {loss.text}"
        return ""

    def _is_busy(self, action: Action, request: UndoRequest, own: Sequence[Snapshot]) -> bool:
        """Whether the undo has to wait for its end."""
        if action.result != "running" or action.background:
            return False
        # The call that asks for this undo is part of the prompt, and cannot end before it.
        is_caller = self._caller is not None and action.id == self._caller.id
        return action.id == request.action or (bool(own) and not is_caller)

    def _nothing_recorded(self, request: UndoRequest, selected: Sequence[Action]) -> str:
        subject = request.subject
        worktree = next((path for action in selected for path in action.worktrees), None)
        if worktree:
            return (
                f"The work of {subject} was done in another worktree, which has a history of its "
                f"own. `knockon -C {shlex.quote(worktree)} log` lists what can be undone there."
            )
        if request.action:
            return f"{subject} has no recorded changes to undo. {selected[0].unprotected}".strip()
        text = f"{subject[0].upper()}{subject[1:]} has no recorded changes to undo."
        if request.prompt:
            session = self._catalog.prompt(request.prompt).session
            past = islice(
                self._catalog.actions(session=session, newest_first=True), _LOOK_BACK_ACTIONS
            )
            changing = (action.prompt for action in past if action.changed)
            other = next((each for each in changing if each not in (None, request.prompt)), None)
            if other:
                return f"{text} The latest prompt of {session} that changed files is {other}."
        return text

    def _linked(self, snapshots: Collection[int], paths: Collection[str]) -> set[str]:
        state = self._state
        return linked_paths(state.snapshots, state.blobs, snapshots, self._recorder.head, paths)

    def _with_later(self, refused: Undone) -> Offer | None:
        """The request with the later actions in its way, and with those in theirs."""
        tried, deadline = refused, time.monotonic() + _SEARCH_S
        while tried.conflicts or tried.is_doubtful:
            request = tried.request
            known = {*request.also, *(action.id for action in tried.targets)}
            later = {name for conflict in tried.conflicts for name in conflict.later} - known
            if not later or time.monotonic() > deadline:
                later |= {name for conflict in tried.conflicts for name in conflict.since} - known
            if tried.is_doubtful:
                later = {name for part in tried.parts for name in part.snapshot.actions} - known
            if later:
                request = replace(request, also=tuple(sorted({*request.also, *later}, key=number)))
            elif tried.is_doubtful:
                request = replace(request, force=True)
            else:
                return None
            tried = self._attempt(request)
        added = [name for name in tried.request.also if name not in refused.request.also]
        if not added:
            return None
        text = f"To take back {', '.join(map(self._with_owner, added))} too"
        if tried.refusal:
            rest = self._without_obstacles(tried) if tried.in_use else None
            if rest is None:
                return None
            tried, text = rest, f"{text}, except in files in use"
        # The later actions go whole, and may have done much that was not in the way.
        expected = {path for part in refused.parts for path in part.paths}
        expected.update(conflict.path for conflict in refused.conflicts)
        if beyond := [path for path in shown_paths(tried.changes) if path not in expected]:
            text += f", which also changes {listed(beyond, _MAX_OFFERED_FILES)}"
        return Offer(text=text, request=tried.request)

    def _as_interrupted(self, refused: Undone) -> Offer | None:
        """An agent reports no end for a call that its user has interrupted."""
        tried = self._attempt(replace(refused.request, force=True))
        # The command must not quietly override another doubt as well.
        if _doubt(tried.request, select(self._catalog, tried.request), tried.parts):
            return None
        claimed = (part for part in tried.parts if part.action.id in tried.unfinished)
        changes = (
            change
            for part in claimed
            for change in self._state.snapshots.changes(part.snapshot)
            if change.path in part.paths
        )
        paths = sorted(set(shown_paths(tuple(changes))))
        text = f"If {', '.join(refused.unfinished)} was interrupted, to end it and undo"
        if paths:
            text += (
                f", with all that has changed in {listed(paths, _MAX_OFFERED_FILES)} since it began"
            )
        if not tried.refusal:
            return Offer(text=text, request=tried.request)
        rest = self._without_obstacles(tried)
        if rest is None:
            return None
        blocked = listed(sorted({each.path for each in tried.obstacles}), _MAX_OFFERED_FILES)
        return Offer(text=f"{text}, except in {blocked}", request=rest.request)

    def _with_owner(self, name: str) -> str:
        action = self._catalog.action(name)
        if action.prompt:
            return f"{name} (prompt {action.prompt})"
        if action.by_operator:
            return f"{name} (the operator's undo)"
        if action.undoes or action.tool == "external":
            return f"{name} ({action.tool})"
        return f"{name} (session {action.session})"

    def _rest(self, refused: Undone) -> Offer | None:
        rest = self._without_obstacles(refused)
        return Offer(text="To undo the rest", request=rest.request) if rest else None

    def _without_obstacles(self, refused: Undone) -> Undone | None:
        """The undo of only those paths that nothing is in the way of."""
        snapshots = {part.snapshot.id for part in refused.parts}
        changed = {path for part in refused.parts for path in part.paths}
        tried, blocked = refused, set[str]()
        while more := {each.path for each in tried.obstacles} - blocked:
            blocked = self._linked(snapshots, blocked | more)
            paths = _covering(changed, blocked, refused.only)
            if not paths:
                return None
            tried = self._attempt(replace(refused.request, paths=paths))
        return None if tried.refusal else tried


def _covering(changed: set[str], blocked: set[str], only: Collection[str]) -> tuple[str, ...]:
    """Paths that cover all of `changed` but `blocked`. Many files are named by their folders."""
    mixed = parents_of(blocked) | parents_of(only) - set(only)
    free = {path for path in changed - mixed if not lies_in(path, blocked)}
    if len(free) > _MAX_OFFERED_FILES:
        free |= parents_of(free) - mixed
    return tuple(sorted(path for path in free if not lies_in(path.rpartition("/")[0], free)))


def _nothing_left(undone: Undone) -> Undone:
    request = undone.request
    place = f" in {', '.join(request.paths[:5])}" if request.paths else ""
    refusal = f"Nothing of {request.subject} is left to undo{place}."
    return replace(undone, refusal=refusal, is_needless=not undone.kept)


def _doubt(request: UndoRequest, selected: Sequence[Action], parts: Sequence[Part]) -> str:
    """Why these changes may not be the actions' own. Overlap among the selected is no doubt."""
    names = {action.id for action in selected}
    for part in parts:
        action = part.action
        lead = f"Did not undo {request.subject}"
        review = f"Look at `knockon show {action.id}`; to take back all that it shows, add --force."
        if action.unprotected:
            named = "" if action.id == request.subject else f", because of {action.id}"
            return f"{lead}{named}. {action.unprotected} {review}"
        if not names.issuperset(part.snapshot.actions):
            owners = (n for each in parts if each.action is action for n in each.snapshot.actions)
            others = ", ".join(sorted(set(owners) - names))
            who = "it" if action.id == request.subject else action.id
            return (
                f"{lead}: {who} overlapped with {others}, so it is ambiguous whose changes these "
                f"are. {review}"
            )
    return ""
