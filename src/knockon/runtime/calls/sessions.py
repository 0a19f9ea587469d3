"""Sessions, and what each of them answers for."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from heapq import merge
from typing import Any

from knockon.errors import KnockonError
from knockon.processes.liveness import is_alive
from knockon.runtime.calls.feedback_text import involved
from knockon.runtime.calls.operator_undos import left_broken
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.scheduler import Scheduler
from knockon.runtime.outcome.answers import with_answers
from knockon.runtime.outcome.carried_work import CarriedWork, carried_work, earlier_runs, settled_at
from knockon.runtime.outcome.decide import Evidence, assess, joined
from knockon.runtime.outcome.evidence import EvidenceGatherer, reasons_in
from knockon.runtime.outcome.left_branches import left_unchecked
from knockon.runtime.recording.actions import Actions, subscribe_to_call_ends
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.missions import MISSION
from knockon.schemas.observations import SEVERITIES, fingerprint
from knockon.schemas.outcomes import Assessment, OutcomeReason
from knockon.schemas.plans import Plan
from knockon.schemas.records import (
    EXTERNAL,
    Action,
    Finding,
    Prompt,
    Session,
    Snapshot,
    culprits,
    number,
)
from knockon.threads import in_thread

_WEIGHTS = {"low": 1, "medium": 3, "high": 10, "critical": 30}
_MAX_STORED_FILES = 5000
_NOT_KEPT = OutcomeReason(
    code="check-incomplete",
    text="The release that ran this session kept no reasons. `knockon check` checks the tree now.",
)
_CUT_OFF = OutcomeReason(
    code="pending",
    text="The session ended before its work was checked. `knockon check` checks the tree now.",
)


class Sessions:
    """Begins and ends sessions, and works out their findings and their outcomes.

    A `run` is a session too. It answers for the sessions under it, and for external changes.
    """

    def __init__(
        self,
        state: State,
        recorder: Recorder,
        actions: Actions,
        findings: Findings,
        scheduler: Scheduler,
        gatherer: EvidenceGatherer,
        *,
        plan_over: Callable[[Session], Plan | None],
        in_worktrees: Callable[[Session], Awaitable[Mapping[str, Assessment]]],
    ) -> None:
        """`plan_over` gives the plan that a session runs or is held to.

        `in_worktrees` assesses its work in each other worktree where that counts.
        """
        self._state = state
        self._catalog = state.catalog
        self._recorder = recorder
        self._actions = actions
        self._findings = findings
        self._scheduler = scheduler
        self._gatherer = gatherer
        self._plan_over = plan_over
        self._in_worktrees = in_worktrees
        self._files: dict[str, set[str]] = {}
        self._verified_at: set[tuple[str | None, int]] = set()
        """Each session and snapshot that was verified as a call was about to leave its branch."""
        subscribe_to_call_ends(state.log, self._note_files)

    async def join(self, host: str, key: str, *, run: str = "", **fields: Any) -> Session:
        """The session that the host knows by `key`, begun now unless it is under way.

        `run` is the key of the run that the client was started under.
        """
        above = self._catalog.session_by_key("run", fingerprint(run)) if run else None
        if above and above.ended is not None:
            above = None
        name = fingerprint(f"{above.id} {key}" if above else key)
        return await self._join(host, name, above, fields)

    async def adopt(self, foreign: Session, run: Session | None) -> Session:
        """The session that stands here for one of another working tree, begun if need be."""
        name = fingerprint(f"{run.key} {foreign.key}") if run else foreign.key
        terms = ("pid", "intent", "unattended", "fail_on")
        fields = {term: getattr(foreign, term) for term in terms}
        return self.amend(await self._join(foreign.host, name, run, fields), model=foreign.model)

    async def _join(
        self, host: str, name: str, above: Session | None, fields: dict[str, Any]
    ) -> Session:
        if host != MISSION:  # Its checks run in sandboxes.
            self._scheduler.activate()
        known = self._catalog.session_by_key(host, name)
        if known and known.ended is None:
            return known
        async with self._recorder.captured(), self._recorder.outage:
            if known := self._catalog.session_by_key(host, name):
                resumed = replace(known, ended=None, reasons=(), files=())
                return known if known == resumed else self._state.record("session.resumed", resumed)
            if above:
                fields |= {
                    "parent": above.id,
                    "fail_on": above.fail_on,
                    "unattended": above.unattended,
                }
            if host == "run":
                self.end_orphans(host)
                fields["since"] = await self._settled_at()
            session = Session(
                id=self._state.log.next_id(Session),
                host=host,
                key=name,
                baseline=self._recorder.head,
                first_action=number(self._state.log.next_id(Action)),
                started=time.time(),
                **fields,
            )
            return self._state.record("session.began", session)

    def amend(self, session: Session, **fields: Any) -> Session:
        current = self._catalog.session(session.id)
        amended = replace(current, **fields)
        return current if amended == current else self._state.record("session.amended", amended)

    def prompt(self, session: Session, text: str) -> str:
        """Record a message from the user, which its calls belong to from now on. Returns its id."""
        name = self._state.log.next_id(Prompt)
        intent = self._state.redactor.summary(text, 500)
        prompted = replace(
            self._catalog.session(session.id), prompt=name, intent=intent, sent_back=0
        )
        self._state.record("session.prompted", prompted)
        return name

    async def end(self, session: Session) -> Session:
        family = self.family(session)
        await self._actions.abandon(lambda action: action.session in family)
        with contextlib.suppress(KnockonError):  # It must end even if nothing can be recorded.
            await self._recorder.capture()
        for member in map(self._catalog.session, reversed(family)):
            self._files.pop(member.id, None)
            self._actions.forget_agents(member.id)
            if member.ended is None:
                self.conclude(member, await self.assess(member))
        return self._catalog.session(session.id)

    def end_orphans(self, host: str | None = None) -> None:
        """End the sessions whose processes have gone: all of them, or those of one host."""
        for session in self._catalog.open_sessions():
            is_meant = host in (None, session.host)
            if is_meant and session.pid and not is_alive(session.pid, since=session.started):
                cut_off = Assessment(reasons=(_CUT_OFF,))
                self.conclude(session, with_answers(cut_off, self._members([session])))

    def conclude(self, session: Session, assessment: Assessment) -> None:
        """Log the end of a session with its outcome, which stands from then on."""
        ended = replace(
            self._catalog.session(session.id),
            ended=time.time(),
            outcome=assessment.outcome,
            reasons=assessment.reasons,
            files=assessment.files[:_MAX_STORED_FILES],
            answer=assessment.answer,
            final=self._recorder.head,
        )
        self._state.record("session.ended", ended)

    def accept(self, session: Session, note: str) -> Session:
        """Let later runs and checks pass over what has been left unchecked or for review."""
        if session.outcome == "verified" or session.accepted:
            state = "accepted" if session.accepted else "verified"
            raise KnockonError(f"{session.id} is already {state}, so there is nothing to accept.")
        summary = self._state.redactor.summary(note, 1000) or "Accepted."
        return self.amend(session, accepted=summary, final=session.final or self._recorder.head)

    def family(self, session: Session) -> list[str]:
        return [session.id, *(child.id for child in self._catalog.children(session.id))]

    def actions(self, session: Session, *, after: int = 0) -> Iterator[Action]:
        each = (
            self._catalog.actions(session=member, after=after) for member in self.family(session)
        )
        return merge(*each, key=lambda action: number(action.id))

    def has_worked(self, session: Session) -> bool:
        return self._recorder.head != session.baseline and any(
            action.changed or action.packages or action.result == "running"
            for action in self.actions(session)
        )

    def has_worked_anywhere(self, session: Session) -> bool:
        visits = self._catalog.session(session.id).worktrees
        return any(visit.has_worked for visit in visits) or self.has_worked(session)

    def caused(self, session: Session, finding: Finding, *, agent: str | None = None) -> bool:
        """With `agent`, only that subagent's calls count, or the main agent's for `""`."""
        family = self.family(session)
        if finding.verdict == "flaky" and not finding.causes:
            return session.host == "run" and finding.seen_at > session.baseline
        return any(a.session in family and agent in (None, a.agent) for a in self._behind(finding))

    def _behind(self, finding: Finding) -> Iterator[Action]:
        if finding.causes:
            return map(self._catalog.action, culprits(finding))
        # Nobody is accused, but whoever worked meanwhile cannot be called verified.
        window = self._state.snapshots.between(finding.absent_at, finding.seen_at)
        return map(self._catalog.action, (a for s in window for a in s.actions))

    def answerable(self, session: Session, *, agent: str | None = None) -> list[Finding]:
        return [f for f in self._findings.open() if self.caused(session, f, agent=agent)]

    def files(self, session: Session) -> set[str]:
        """What its own calls have changed."""
        if session.id not in self._files:
            own = self._catalog.actions(session=session.id)
            self._files[session.id] = {path for action in own for path in action.changed}
        return self._files[session.id]

    def caused_by_others(self, session: Session) -> list[Finding]:
        """Open findings in or through its files that another agent is proved to have caused."""

        def is_anothers(action: Action) -> bool:
            return action.session not in (None, session.id) and action.tool != EXTERNAL

        return [
            finding
            for finding in self._findings.open()
            if finding.verdict == "confirmed"
            and finding.seen_at > session.baseline
            and not self.files(session).isdisjoint(involved(finding))
            and all(is_anothers(self._catalog.action(name)) for name in culprits(finding))
        ]

    def impact(self, session: Session) -> float:
        """One for each file that it has changed, and a weight for each cause of open findings."""
        own = (
            signal
            for signal in self._findings.signals.open.values()
            if signal.kind == "findings"
            and not signal.advice
            and any(self._catalog.action(name).session == session.id for name in signal.causes)
        )
        elsewhere = sum(visit.impact for visit in self._catalog.session(session.id).worktrees)
        return len(self.files(session)) + sum(_WEIGHTS[each.urgency] for each in own) + elsewhere

    def _note_files(self, action: Action) -> None:
        if action.session in self._files:
            self._files[action.session].update(action.changed)

    def failing(self, session: Session) -> list[Finding]:
        """Its open findings that stand between it and being verified."""
        return [finding for finding in self.answerable(session) if _fails(session, finding)]

    def changed_tests(self, session: Session) -> list[OutcomeReason]:
        """The reasons for review that its own calls have given so far. It waits for nothing."""
        changes, family = self._scheduler.old_tests.changes(), self.family(session)
        numbers = {number for each in changes for number in each.snapshots}
        snapshots = map(self._state.snapshots.snapshot, numbers)
        own = {
            snapshot.id
            for snapshot in snapshots
            if any(self._catalog.action(name).session in family for name in snapshot.actions)
        }
        return reasons_in(changes, own, self._state.redactor)

    async def assess(self, session: Session | None, *, plan: Plan | None = None) -> Assessment:
        """The outcome of a session's work on the tree as it is; with `None`, of the tree itself.

        It waits for no check. A session that has ended keeps the outcome that it had then.
        `plan` stands in for the session's plan, in a state that is not logged yet.
        """
        if session is None:
            return await self._assess_workspace()
        if session.ended is not None and session.outcome:
            # An earlier release kept no reasons.
            reasons = () if session.outcome == "verified" else session.reasons or (_NOT_KEPT,)
            return Assessment(reasons=reasons, files=session.files, answer=session.answer)
        elsewhere = await self._in_worktrees(session)
        carried = await in_thread(
            partial(carried_work, self._catalog, session, self.family(session))
        )
        left_branches = await self._left_branches(session)
        calls = list(self.actions(session))
        own = {action.id for action in calls}

        def is_work(snapshot: Snapshot) -> bool:
            is_own = not own.isdisjoint(snapshot.actions)
            return is_own or carried.has_snapshot(snapshot, self._catalog)

        has_worked = self.has_worked(session)
        plan = plan or self._plan_over(session)
        is_bound = plan and (plan.session == session.id or self.has_worked_anywhere(session))
        known = Evidence(
            needs_checks=has_worked,
            is_only_files=not any(action.packages for action in calls),
            findings=self.failing(session),
            left_findings=self._left_for(session, carried),
            left_branches=left_branches,
            unfinished=plan.id if plan and is_bound and plan.state != "completed" else "",
            unsettled_run=carried.runs.unsettled,
        )
        since = session.since or session.baseline
        evidence = await self._gatherer.gather(
            known,
            since,
            is_work,
            calls=carried.runs.calls or calls,
            plan=plan,
        )
        earlier = [run for run in reversed(carried.runs.ended) if (run.final or 0) > since]
        return with_answers(
            joined(assess(evidence), elsewhere),
            self._members([session]),
            elsewhere=elsewhere.values(),
            earlier=self._members(earlier),
        )

    def _members(self, sessions: Iterable[Session]) -> list[Session]:
        return [self._catalog.session(name) for each in sessions for name in self.family(each)]

    async def before_checkout(self, session: Session) -> None:
        """Note whether its work is verified, while the branch that holds it is still there."""
        head = self._recorder.head
        is_sound = self.has_worked(session) and (await self.assess(session)).outcome != "unverified"
        if is_sound and self._recorder.head == head:
            self._verified_at.add((session.id, head))

    async def _left_branches(self, session: Session) -> list[str]:
        def was_verified(action: Action) -> bool:
            return (action.session, action.before) in self._verified_at

        moving = [action for action in self.actions(session) if action.head_moves]
        if not any(move.left for action in moving for move in action.head_moves):
            return []
        return await in_thread(partial(left_unchecked, self._state.workspace, moving, was_verified))

    async def _assess_workspace(self) -> Assessment:
        since = await self._settled_at(with_review=True)
        runs = await in_thread(partial(earlier_runs, self._catalog, since))
        known = Evidence(
            needs_checks=True, findings=self._findings.open(), unsettled_run=runs.unsettled
        )
        evidence = await self._gatherer.gather(known, since, lambda _: True, calls=runs.calls)
        return assess(evidence)

    def _left_for(self, session: Session, carried: CarriedWork) -> list[Finding]:
        """The findings that it did not cause and is not sent back for, but that fail it."""
        opened = self._findings.open()
        others = [f for f in opened if _fails(session, f) and not self.caused(session, f)]
        if not others:
            return []
        undone = left_broken(session, self.files(session), others, self._catalog.action)
        return [f for f in others if f in undone or any(map(carried.has_action, self._behind(f)))]

    async def _settled_at(self, *, with_review: bool = False) -> int:
        head, commit = self._recorder.head, self._recorder.git.commit
        return await in_thread(
            partial(settled_at, self._state, head, commit, with_review=with_review)
        )


def _fails(session: Session, finding: Finding) -> bool:
    severity = SEVERITIES.index(finding.sighting.severity)
    return severity >= SEVERITIES.index(session.fail_on) and finding.verdict != "flaky"
