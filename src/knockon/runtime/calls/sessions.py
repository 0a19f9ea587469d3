"""Sessions, and what each of them answers for."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from heapq import merge
from typing import Any, Literal

from knockon.processes.liveness import is_alive
from knockon.runtime.calls.feedback_text import involved
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.scheduler import Scheduler
from knockon.runtime.recording.actions import Actions, subscribe_to_call_ends
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.missions import MISSION
from knockon.schemas.observations import SEVERITIES, fingerprint
from knockon.schemas.records import EXTERNAL, Action, Finding, Prompt, Session, culprits, number

_WEIGHTS = {"low": 1, "medium": 3, "high": 10, "critical": 30}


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
        *,
        has_work_left: Callable[[Session], bool],
    ) -> None:
        """`has_work_left` says whether a plan that governs a session is unfinished."""
        self._state = state
        self._catalog = state.catalog
        self._recorder = recorder
        self._actions = actions
        self._findings = findings
        self._scheduler = scheduler
        self._has_work_left = has_work_left
        self._files: dict[str, set[str]] = {}
        subscribe_to_call_ends(state.log, self._note_files)

    async def join(self, host: str, key: str, *, run: str = "", **fields: Any) -> Session:
        """The session that the host knows by `key`, begun now unless it is under way.

        `run` is the key of the run that the client was started under.
        """
        if host != MISSION:  # Its checks run in sandboxes.
            self._scheduler.activate()
        above = self._catalog.session_by_key("run", fingerprint(run)) if run else None
        if above and above.ended is not None:
            above = None
        name = fingerprint(f"{above.id} {key}" if above else key)
        known = self._catalog.session_by_key(host, name)
        if known and known.ended is None:
            return known
        async with self._recorder.captured(), self._recorder.outage:
            if known := self._catalog.session_by_key(host, name):
                resumed = replace(known, ended=None)
                return known if known == resumed else self._state.record("session.resumed", resumed)
            if above:
                fields |= {
                    "parent": above.id,
                    "fail_on": above.fail_on,
                    "unattended": above.unattended,
                }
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
        for member in map(self._catalog.session, reversed(family)):
            self._files.pop(member.id, None)
            self._actions.forget_agents(member.id)
            if member.ended is None:
                ended = replace(member, ended=time.time(), outcome=self.outcome(member))
                self._state.record("session.ended", ended)
        return self._catalog.session(session.id)

    def end_orphans(self) -> None:
        for session in self._catalog.open_sessions():
            if session.pid and not is_alive(session.pid, since=session.started):
                ended = replace(session, ended=time.time(), outcome="unverified")
                self._state.record("session.ended", ended)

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

    def caused(self, session: Session, finding: Finding, *, agent: str | None = None) -> bool:
        """With `agent`, only that subagent's calls count, or the main agent's for `""`."""
        family = self.family(session)
        if finding.causes:
            actions = map(self._catalog.action, culprits(finding))
        elif finding.verdict == "flaky":
            return session.host == "run" and finding.seen_at > session.baseline
        else:  # Nobody is accused, but whoever worked meanwhile cannot be called verified.
            window = self._state.snapshots.between(finding.absent_at, finding.seen_at)
            actions = map(self._catalog.action, (a for s in window for a in s.actions))
        return any(a.session in family and agent in (None, a.agent) for a in actions)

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
        return len(self.files(session)) + sum(_WEIGHTS[signal.urgency] for signal in own)

    def _note_files(self, action: Action) -> None:
        if action.session in self._files:
            self._files[action.session].update(action.changed)

    def failing(self, session: Session) -> list[Finding]:
        """Its open findings that stand between it and being verified."""
        threshold = SEVERITIES.index(session.fail_on)
        return [
            finding
            for finding in self.answerable(session)
            if SEVERITIES.index(finding.sighting.severity) >= threshold
            and finding.verdict != "flaky"
        ]

    def outcome(self, session: Session) -> Literal["verified", "unverified"]:
        checked = all(each.checked or each.advisory for each in self._scheduler.progress())
        is_open = not checked or self._has_work_left(session)
        if self.failing(session) or (is_open and self.has_worked(session)):
            return "unverified"
        return "verified"
