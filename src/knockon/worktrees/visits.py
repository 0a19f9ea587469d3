"""What each session has done in other worktrees, kept on its record in the workspace's own log."""

import asyncio
import contextlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from knockon.client.state_folder import is_running, state_folder
from knockon.errors import KnockonError
from knockon.runtime.calls.stops import Objection
from knockon.runtime.state import State
from knockon.schemas.outcomes import Assessment, OutcomeReason
from knockon.schemas.records import EXTERNAL, Action, Session, Visit
from knockon.text import addressed
from knockon.threads import in_thread
from knockon.workspace.git.worktrees import (
    has_new_work,
    head_of,
    holds_unmerged,
    identity_of,
    left_unmerged,
    was_made_since,
)
from knockon.worktrees.trees import WorkingTree, Worktrees

_MAX_KEPT_FILES = 500
_UNREPORTED = "It was made and changed during the run, and no call there was reported."
_UNCHECKED = "Its latest changes had not been checked when it was removed, or could not be watched."


@dataclass(frozen=True, slots=True)
class Guest:
    """A session as another working tree knows it."""

    tree: WorkingTree
    session: Session
    is_first: bool = False
    """The tree's watch had yet to begin."""


class Visits:
    """Gives a session one of its own in each worktree, and answers for that work at home.

    A worktree's work counts until it is merged, and so checked in the workspace, or thrown away.
    """

    def __init__(self, state: State, worktrees: Worktrees) -> None:
        self._state = state
        self._catalog = state.catalog
        self._worktrees = worktrees
        worktrees.subscribe(self._follow)

    def of(self, session: Session) -> tuple[Visit, ...]:
        return self._catalog.session(session.id).worktrees

    async def enter(self, session: Session, path: Path) -> Guest:
        """The session in that worktree. If it cannot be watched, that is noted, and raised."""
        is_new = not any(Path(v.path) == path and v.session for v in self._family_visits(session))
        is_first = self._worktrees.get(path) is None
        try:
            tree = await self._worktrees.open(path, new_baseline=is_new)
        except KnockonError as error:
            self.note_gap(session, path, f"Knockon could not watch it: {error}")
            raise
        run = None
        if session.parent:
            run = await tree.runtime.sessions.adopt(self._catalog.session(session.parent), None)
        guest = await tree.runtime.sessions.adopt(session, run)
        if session.parent and guest.parent:
            self._amend(session.parent, path, session=guest.parent)
        prompt = self._catalog.session(session.id).prompt
        if prompt and prompt != self._visit(session.id, path).prompt:
            tree.calls.prompt(guest, self._catalog.prompt(prompt).text)
        self._amend(session.id, path, session=guest.id, prompt=prompt)
        return Guest(tree, tree.runtime.state.catalog.session(guest.id), is_first)

    def watched(self, session: Session) -> list[Guest]:
        """Those of its worktrees that are being watched just now."""
        guests = []
        for visit in self.of(session):
            tree = self._worktrees.get(Path(visit.path))
            if tree and visit.session:
                guests.append(Guest(tree, tree.runtime.state.catalog.session(visit.session)))
        return guests

    async def reopened(self, session: Session) -> list[Guest]:
        """All that still exist and can be watched, as they have to be after a restart."""
        for visit in self.of(session):
            # A look at the past is no reason to take a worktree over from its own daemon.
            is_past = session.ended is not None and is_running(state_folder(Path(visit.path)))
            if visit.session and not is_past:
                with contextlib.suppress(KnockonError):
                    await self._worktrees.open(Path(visit.path), new_baseline=False)
        return self.watched(session)

    async def at_work(self, session: Session) -> list[Guest]:
        """Those that hold work which the workspace lacks, each caught up with the session."""
        guests = []
        for guest in await self.reopened(session):
            path = guest.tree.path
            if await in_thread(partial(holds_unmerged, path, self._state.workspace)):
                with contextlib.suppress(KnockonError):
                    guests.append(await self.enter(session, path))
        return guests

    async def wait(self, session: Session, timeout_s: float | None, *, advice: bool) -> bool:
        """Whether the observers of its worktrees caught up in time."""

        async def catch_up(tree: WorkingTree) -> bool:
            tree.runtime.scheduler.activate()
            await tree.runtime.refresher.refresh(full=True)
            return await tree.runtime.scheduler.wait(timeout_s, advice=advice)

        guests = await self.reopened(session)
        waits = (self._worktrees.while_watched(g.tree, catch_up(g.tree)) for g in guests)
        return False not in await asyncio.gather(*waits)

    async def assess(self, session: Session) -> dict[str, Assessment]:
        """By its path, how the session's work stands in each worktree where that counts."""
        if session.host == "run" and not self._catalog.children(session.id):
            await self._note_unreported(session)
        if not self.of(session):
            return {}
        await self._reassess(session)
        if session.parent:  # The worktree may be gone by the time that its run ends.
            await self._reassess(self._catalog.session(session.parent))
        standing = [v for v in self.of(session) if await in_thread(partial(self._stands, v))]
        return {visit.path: _assessment(visit) for visit in standing}

    def note_sent_back(self, session: Session) -> None:
        """Note at home which findings in its worktrees it was sent back for, as those may go."""
        current = self._catalog.session(session.id)
        keys = list(current.sent_back_for)
        for guest in self.watched(session):
            keys += (_key(guest.tree.path, name) for name in guest.session.conceded)
        if new := set(keys) - set(current.sent_back_for):
            amended = replace(current, sent_back_for=(*current.sent_back_for, *sorted(new)))
            self._state.record("session.amended", amended)

    def note_questions(self, session: Session) -> None:
        """Note at home what it was asked in its worktrees, so that a merge brings no repeat."""
        current = self._catalog.session(session.id)
        known = {each.changes for each in current.questions}
        asked = (each for guest in self.watched(session) for each in guest.session.questions)
        if new := [each for each in asked if each.changes not in known]:
            amended = replace(current, questions=(*current.questions, *new))
            self._state.record("session.amended", amended)

    async def left_in_removed(self, session: Session) -> list[Objection]:
        """What it has left broken on the branches of removed worktrees."""
        left = []
        for visit in self.of(session):
            if identity_of(Path(visit.path)):
                continue
            broken = [each for each in _assessment(visit).reasons if each.code == "broken"]
            if not broken:
                continue
            if await in_thread(partial(self._stands, visit)):
                about = tuple(_key(visit.path, name) for name in broken[0].findings)
                left.append(Objection(text=f"In {visit.path}: {broken[0].text}", about=about))
        return left

    async def _reassess(self, session: Session) -> None:
        for guest in await self.reopened(session):
            path = guest.tree.path
            found = await self._worktrees.while_watched(guest.tree, _assess(guest))
            if found and self._worktrees.get(path):  # It may have been half removed meanwhile.
                kept = replace(found, files=found.files[:_MAX_KEPT_FILES])
                self._amend(session.id, path, assessment=kept, **_position(path))

    async def _note_unreported(self, run: Session) -> None:
        """An agent without hooks reports no call, so a worktree that it made is all that shows."""
        for path in set(self._worktrees.existing().values()) - set(self._worktrees.watched()):
            if was_made_since(path, run.started) and await in_thread(partial(has_new_work, path)):
                self.note_gap(run, path, _UNREPORTED)

    def note_gap(self, session: Session, path: Path, gap: str) -> None:
        """Some of its work there went unrecorded, so no check can vouch for it."""
        for name in filter(None, (session.id, session.parent)):
            self._amend(name, path, gap=gap, has_worked=True, **_position(path))

    def note_edit(self, session: Session, path: Path) -> None:
        """It is about to write there, in a call that may remove the worktree before it ends."""
        for name in filter(None, (session.id, session.parent)):
            self._amend(name, path, has_worked=True, assessment=None)

    def _stands(self, visit: Visit) -> bool:
        workspace, path = self._state.workspace, Path(visit.path)
        if identity_of(path):
            return holds_unmerged(path, workspace)
        return left_unmerged(workspace, visit.commit, visit.branch)

    def _follow(self, tree: WorkingTree) -> None:
        tree.runtime.state.log.subscribe(Action, partial(self._note_action, tree))

    def _note_action(self, tree: WorkingTree, event_type: str, action: Action) -> None:
        is_work = action.tool != EXTERNAL and (action.changed or action.head_moves)
        if not (is_work and action.session and self._worktrees.get(tree.path)):
            return
        guest = tree.runtime.state.catalog.session(action.session)
        facts: dict[str, Any] = _position(tree.path)
        if action.changed:
            facts |= {"has_worked": True, "assessment": None}
        if self._state.config.checkpoints.impact is not None:
            facts["impact"] = tree.runtime.sessions.impact(guest)
        for session in self._catalog.open_sessions():
            if self._visit(session.id, tree.path).session in (guest.id, guest.parent):
                self._amend(session.id, tree.path, **facts)

    def _family_visits(self, session: Session) -> tuple[Visit, ...]:
        return self._catalog.session(session.parent or session.id).worktrees

    def _visit(self, session: str, path: Path) -> Visit:
        known = (
            each for each in self._catalog.session(session).worktrees if each.path == str(path)
        )
        return next(known, Visit(path=str(path)))

    def _amend(self, name: str, path: Path, /, **facts: Any) -> None:
        session = self._catalog.session(name)
        visits = {each.path: each for each in session.worktrees}
        visits[str(path)] = replace(self._visit(name, path), **facts)
        if tuple(visits.values()) != session.worktrees:
            amended = replace(session, worktrees=tuple(visits.values()))
            self._state.record("session.amended", amended)


async def _assess(guest: Guest) -> Assessment:
    await guest.tree.runtime.refresher.try_refresh()
    return await guest.tree.runtime.sessions.assess(guest.session)


def _key(worktree: Path | str, finding: str) -> str:
    return f"{finding} in {worktree}"


def _position(worktree: Path) -> dict[str, str]:
    commit, branch = head_of(worktree)
    return {"commit": commit, "branch": branch}


def _assessment(visit: Visit) -> Assessment:
    gap = visit.gap
    if visit.has_worked and visit.assessment is None:
        gap = gap or _UNCHECKED
    found = visit.assessment or Assessment()
    reasons = [replace(each, text=addressed(each.text, visit.path)) for each in found.reasons]
    if reasons and not identity_of(Path(visit.path)):
        work = visit.branch.removeprefix("refs/heads/") or visit.commit[:12]
        remedy = f"That worktree is gone, so first merge {work}, or add a worktree for it there."
        reasons[0] = replace(reasons[0], text=f"{reasons[0].text} {remedy}")
    if gap:
        text = f"{gap} Merge its work into the workspace to have it checked."
        reasons.append(OutcomeReason(code="unwatched", text=text))
    return replace(found, reasons=tuple(reasons))
