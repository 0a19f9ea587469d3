"""Has each call judged, recorded and checked in every working tree that it acts in."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import structlog

from knockon.errors import KnockonError
from knockon.gate.places import places_of
from knockon.runtime.calls.admission import Admission, Hold
from knockon.runtime.calls.calls import Calls, Ended
from knockon.runtime.calls.feedback import own_command
from knockon.runtime.calls.policy import Policy
from knockon.runtime.calls.stops import Objection
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.calls import DECISIONS
from knockon.schemas.records import Action, Prediction, Session
from knockon.shell.git_commands import git_commands
from knockon.text import addressed
from knockon.threads import in_thread
from knockon.workspace.git.worktrees import has_new_work, innermost
from knockon.worktrees.trees import WorkingTree, Worktrees
from knockon.worktrees.visits import Guest, Visits

_QUICK_CHARS = 10_000
_MAX_CHARS = 6500
_WAIT_BEFORE_REMOVAL_S = 25
_NO_BASELINE = "One call both made it and changed it, so there is no snapshot from before the work."
_TOO_LATE = "The first call there ran before its snapshot, which may hold some of the work."
_DEFAULT_HOLD = Hold()


@dataclass(frozen=True, slots=True)
class _Twin:
    """The action that stands for a call in another tree."""

    tree: WorkingTree
    action: Action
    is_first: bool


class RoutedCalls(Calls):
    """`Calls`, for sessions that may move among a repository's working trees.

    The tree that hears of a call admits it and logs it, so its questions, plan and budget hold
    wherever the agent goes. Each other tree that the call acts in rules on its own paths, records
    a twin of the action, and has its say in the feedback and at the stop.
    """

    def __init__(
        self,
        own: WorkingTree,
        policies: Sequence[Policy],
        worktrees: Worktrees,
        visits: Visits,
        main: WorkingTree | None,
    ) -> None:
        """`main` is the tree whose daemon watches this one, if this one is a worktree of that."""
        super().__init__(own.runtime, policies)
        self._own = own
        self._worktrees = worktrees
        self._visits = visits
        self._main = main
        self._command = own_command()
        self._twins: dict[str, list[_Twin]] = {}
        self._known_before: dict[str, set[Path]] = {}
        """For a running call that may add a worktree, those that there were."""

    async def arrive(self, session: Session, folder: str) -> None:
        """A session that begins in a worktree answers for it, as it would for the workspace."""
        others = self._worktrees.existing()
        top = innermost(os.path.realpath(folder), [str(self._own.path), *others])
        if top in others:
            with contextlib.suppress(KnockonError):
                await self._visits.enter(session, others[top])

    def briefing(self, session: Session) -> str:
        return self._own_words(session, super().briefing(session))

    def news_before(self, session: Session, agent: str, action: Action | None) -> str:
        return self._own_words(session, super().news_before(session, agent, action))

    async def begin(self, session: Session, call: Call, hold: Hold = _DEFAULT_HOLD) -> Admission:
        if session.worktrees and _runs_git_worktree(call, "remove"):
            await self._check_before_removal(session)
        call, guests = await self._route(session, call)
        prediction = await self.predict(call.proposal())
        if self._main and not guests:
            proposal = self._for(self._main, call).proposal()
            prediction = _stricter(prediction, await self._main.calls.predict(proposal))
        expected = []
        for guest in guests:
            calls, theirs = guest.tree.calls, self._for(guest.tree, call)
            expected.append(await calls.predict(theirs.proposal()))
            prediction = _stricter(prediction, expected[-1])
            refusal = await calls.refusal(guest.session, theirs, expected[-1])
            if refusal and not self._is_observing:
                text = self._addressed(refusal, guest.tree)
                denied = await self._actions.deny(session, call, prediction, text)
                return Admission(status="refused", text=denied.output)
        admission = await self.admit(session, call, prediction, hold)
        if admission.action and admission.status in ("go", "ask_user"):
            await self._begin_twins(session, admission.action, call, guests, expected)
        return replace(admission, text=self._own_words(session, admission.text))

    async def begin_late(
        self, session: Session, call: Call, prediction: Prediction | None = None
    ) -> Action:
        call, guests = await self._route(session, call)
        action = await super().begin_late(session, call, prediction)
        await self._begin_twins(session, action, call, guests, [None] * len(guests))
        return action

    def mark_unprotected(self, name: str, reason: str) -> None:
        super().mark_unprotected(name, reason)
        catalog = self._own.runtime.state.catalog
        session = catalog.action(name).session
        for twin in self._take_twins(name, keep=True):
            twin.tree.calls.mark_unprotected(twin.action.id, reason)
            if twin.is_first and session:
                self._visits.note_gap(catalog.session(session), twin.tree.path, _TOO_LATE)

    def check_paths(self, name: str, reported: tuple[str, ...]) -> None:
        twins = self._take_twins(name, keep=True)
        for twin in twins:
            twin.tree.calls.check_paths(twin.action.id, reported)
        if not twins:
            super().check_paths(name, reported)

    async def end(
        self, name: str, outcome: Outcome, *, background: bool = False, wait_s: float | None = None
    ) -> Ended:
        twins = self._take_twins(name, keep=background)
        ending = super().end(name, outcome, background=background, wait_s=wait_s)
        if twins:
            others = (self._end_twin(twin, outcome, background, wait_s) for twin in twins)
            ended, texts = await asyncio.gather(ending, asyncio.gather(*others))
        else:
            ended, texts = await ending, []
        is_plain = not (twins or ended.feedback or self._known_before or self._worktrees.watched())
        if is_plain or ended.action.session is None:
            return ended
        session = self._own.runtime.state.catalog.session(ended.action.session)
        self._visits.note_questions(session)
        await self._note_new_worktrees(session, name)
        texts += self._news_from_elsewhere(session, ended.action, twins)
        return Ended(ended.action, _together([self._own_words(session, ended.feedback), *texts]))

    async def end_silently(self, name: str, outcome: Outcome, *, background: bool = False) -> None:
        await super().end_silently(name, outcome, background=background)
        for twin in self._take_twins(name, keep=background):
            await twin.tree.calls.end_silently(twin.action.id, outcome, background=background)

    async def abandon(self, which: Callable[[Action], object], *, credited: bool = True) -> None:
        await super().abandon(which, credited=credited)
        await self._abandon_lone_twins(credited=credited)

    async def stop(
        self, session: Session, message: str = "", elsewhere: Sequence[Objection] = ()
    ) -> str:
        state = self._own.runtime.state
        guests = await self._visits.at_work(session)
        count = state.catalog.session(session.id).sent_back
        for guest in guests:  # One limit holds for all the trees.
            guest.tree.runtime.sessions.amend(guest.session, sent_back=count)
        stops = (
            self._worktrees.while_watched(g.tree, g.tree.calls.stop(g.session, message))
            for g in guests
        )
        reasons = [reason or "" for reason in await asyncio.gather(*stops)]
        self._visits.note_sent_back(session)
        removed = await self._visits.left_in_removed(session)
        own = await super().stop(session, message, [*elsewhere, *removed])
        self._visits.note_questions(session)
        if any(reasons) and not own:
            current = state.catalog.session(session.id)
            state.record("session.sent_back", replace(current, sent_back=count + 1))
        told = map(self._from_worktree, reasons, (guest.tree for guest in guests))
        return _together([self._own_words(session, own), *told])

    async def still_checking(self, session: Session) -> list[str]:
        names = await super().still_checking(session)
        for guest in await self._visits.at_work(session):
            names += await guest.tree.calls.still_checking(guest.session)
        return list(dict.fromkeys(names))

    async def finish(self, run: Session) -> str:
        """A run's agent has exited. See `SessionPolicy.finish`."""
        told = [await self._own.session_policy.finish(run)]
        for guest in await self._visits.at_work(run):
            text = await guest.tree.session_policy.finish(guest.session)
            told.append(self._from_worktree(text, guest.tree))
        return _together(told)

    async def _route(self, session: Session, call: Call) -> tuple[Call, list[Guest]]:
        """The call as this tree is to take it, and the session in each other tree it acts in."""
        if call.paths == ():
            return call, []
        if self._main:
            return await self._route_to_main(self._main, session, call)
        others = self._worktrees.existing()
        if not others:
            return call, []
        tops = await self._tops(call, others)
        if call.may_be_elsewhere:
            visited = {guest.tree.path for guest in self._visits.watched(session)}
            tops += [top for top, path in others.items() if path in visited and top not in tops]
        guests = []
        for path in (others[top] for top in tops if top in others and others[top].is_dir()):
            # What cannot be watched is judged as any other place outside the workspace.
            with contextlib.suppress(KnockonError):
                guests.append(await self._visits.enter(session, path))
        paths = tuple(str(guest.tree.path) for guest in guests)
        is_elsewhere = bool(guests) and str(self._own.path) not in tops
        return replace(call, worktrees=paths, is_elsewhere=is_elsewhere), guests

    async def _route_to_main(
        self, main: WorkingTree, session: Session, call: Call
    ) -> tuple[Call, list[Guest]]:
        """For a call that came straight to a worktree. A run's calls are all in the main log."""
        run = None
        if session.parent:
            key = self._own.runtime.state.catalog.session(session.parent).key
            run = main.runtime.state.catalog.session_by_key("run", key)
        tops = await self._tops(call, [str(main.path)])
        if str(main.path) in tops:
            is_elsewhere = str(self._own.path) not in tops
            call = replace(call, worktrees=(str(main.path),), is_elsewhere=is_elsewhere)
        elif run is None:
            return call, []
        return call, [Guest(main, await main.runtime.sessions.adopt(session, run))]

    async def _tops(self, call: Call, others: Iterable[str]) -> list[str]:
        """Those of this tree and `others` in which the call acts."""
        find = partial(places_of, call.proposal(), self._predictor.context())
        try:
            is_short = len(call.whole_input or call.command) < _QUICK_CHARS
            places = find() if is_short else await in_thread(find)
        except Exception:  # noqa: BLE001 - the gate will meet the same fault, and ask
            structlog.get_logger().exception("places_failed")
            places = [call.cwd]
        every = [str(self._own.path), *others]
        return list(filter(None, dict.fromkeys(innermost(place, every) for place in places)))

    def _for(self, tree: WorkingTree, call: Call) -> Call:
        """The call as another tree is to take it: with a say on its own paths, and on no others."""
        here = self._own.path
        twins = self._twins.get(call.within or "", ())
        paths = call.paths and tuple(str(here / path) for path in call.paths)
        neighbours = {"/", str(here), *call.worktrees} - {str(tree.path)}
        is_elsewhere = str(tree.path) not in call.worktrees
        return replace(
            call,
            cwd=str(here / call.cwd),
            paths=paths,
            within=next((twin.action.id for twin in twins if twin.tree is tree), None),
            worktrees=(str(here),) if is_elsewhere else (),
            is_elsewhere=is_elsewhere,
            neighbours=tuple(neighbours),
        )

    async def _begin_twins(
        self,
        session: Session,
        action: Action,
        call: Call,
        guests: Sequence[Guest],
        expected: Sequence[Prediction | None],
    ) -> None:
        await self._abandon_lone_twins(credited=True)
        if _runs_git_worktree(call, "add"):
            self._known_before[action.id] = set(self._worktrees.existing().values())
        if action.id in self._twins:  # The request was repeated.
            return
        for guest, prediction in zip(guests, expected, strict=True):
            tree = guest.tree
            twin = await tree.calls.begin_late(guest.session, self._for(tree, call), prediction)
            self._twins.setdefault(action.id, []).append(_Twin(tree, twin, guest.is_first))
            if prediction and prediction.files and not self._main:
                self._visits.note_edit(session, tree.path)

    def _take_twins(self, name: str, *, keep: bool = False) -> list[_Twin]:
        """Those whose trees are still watched. A call may well remove the one that it runs in."""
        twins = self._twins.get(name, []) if keep else self._twins.pop(name, [])
        return [t for t in twins if t.tree in (self._main, self._worktrees.get(t.tree.path))]

    async def _end_twin(
        self, twin: _Twin, outcome: Outcome, background: bool, wait_s: float | None
    ) -> str:
        calls = twin.tree.calls
        ended = await calls.end(twin.action.id, outcome, background=background, wait_s=wait_s)
        return self._from_worktree(ended.feedback, twin.tree)

    async def _abandon_lone_twins(self, *, credited: bool) -> None:
        """End the twins of actions that were given up on."""
        for name in self._known_before.keys() - self._recorder.running.keys():
            del self._known_before[name]
        for name in self._twins.keys() - self._recorder.running.keys():
            for twin in self._take_twins(name):
                is_twin = partial(_has_id, twin.action.id)
                await twin.tree.calls.abandon(is_twin, credited=credited)

    def _news_from_elsewhere(
        self, session: Session, action: Action, twins: Sequence[_Twin]
    ) -> list[str]:
        """What has come to light in the worktrees that the agent has left."""
        if self._is_observing or not session.worktrees:
            return []
        news = []
        for guest in self._visits.watched(session):
            runtime = guest.tree.runtime
            if not runtime.findings.live or any(twin.tree is guest.tree for twin in twins):
                continue
            past = runtime.state.catalog.actions(session=guest.session.id, newest_first=True)
            last = next((each for each in past if each.agent == action.agent), None)
            if last:
                text = runtime.feedback.after(guest.session.id, last, ())
                news.append(self._from_worktree(text, guest.tree))
        return news

    async def _check_before_removal(self, session: Session) -> None:
        """Its branch outlives a worktree, so its last state is checked while that can be done."""
        if not self._is_observing and await self._visits.at_work(session):
            await self._visits.wait(session, _WAIT_BEFORE_REMOVAL_S, advice=False)
        await self._visits.assess(session)

    async def _note_new_worktrees(self, session: Session, action: str) -> None:
        """Watch those that the call made, so that a snapshot precedes whatever is done there."""
        known = self._known_before.pop(action, None)
        if known is None:
            return
        for path in set(self._worktrees.existing().values()) - {*known, *self._worktrees.watched()}:
            if not path.is_dir():
                continue
            if await in_thread(partial(has_new_work, path)):
                self._visits.note_gap(session, path, _NO_BASELINE)
            with contextlib.suppress(KnockonError):
                await self._visits.enter(session, path)

    def _own_words(self, session: Session, text: str) -> str:
        """An agent that has been in another worktree may be standing there now."""
        if text and (self._main or self._visits.of(session)):
            return self._addressed(text, self._own)
        return text

    def _from_worktree(self, text: str, tree: WorkingTree) -> str:
        if not text:
            return ""
        where = f"That is in the worktree {tree.path}: `{self._command} findings`."
        return self._addressed(f"{text}\n{where}", tree)

    def _addressed(self, text: str, tree: WorkingTree) -> str:
        return addressed(text, tree.path, self._command)


def _runs_git_worktree(call: Call, form: str) -> bool:
    return any(each.is_one_of("worktree", form) for each in git_commands(call.command))


def _stricter(own: Prediction, other: Prediction) -> Prediction:
    if DECISIONS.index(other.decision) > DECISIONS.index(own.decision):
        own = replace(own, decision=other.decision, reason=other.reason, reasons=other.reasons)
    reversible = own.reversible and other.reversible
    return replace(own, reversible=reversible, chance=max(own.chance, other.chance))


def _together(texts: Iterable[str]) -> str:
    """Once there is no room for the whole of a tree's news, its last line still names the tree."""
    told: list[str] = []
    for text in filter(None, texts):
        has_room = not told or sum(map(len, told)) + len(text) <= _MAX_CHARS
        told.append(text if has_room else "Knockon has more to tell. " + text.splitlines()[-1])
    return "\n".join(told)


def _has_id(name: str, action: Action) -> bool:
    return action.id == name
