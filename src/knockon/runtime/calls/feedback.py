"""Decides what each agent hears while it works."""

import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from knockon.runtime.calls.checkpoints import Checkpoints
from knockon.runtime.calls.feedback_text import involved, tell, undo_notice
from knockon.runtime.calls.operator_undos import left_broken, undone_sessions
from knockon.runtime.calls.sessions import Sessions
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.hunk_diffs import quoted_lines
from knockon.runtime.checking.scheduler import Scheduler
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.losses import Loss
from knockon.schemas.records import Action, Feedback, Finding, Session, Signal, culprits

_PATIENCE_FOR_PROOF_S = 30
_MAX_RECORDED = 20_000
_MAX_NOTES_CHARS = 1300


def own_command() -> str:
    """How to run Knockon from the agent's shell."""
    if shutil.which("knockon"):
        return "knockon"
    script = Path(sys.executable).with_name("knockon")
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "knockon"])


class FeedbackSender:
    """Chooses the findings and notes that are news to an agent, and logs what it was told.

    `feedback_text.py` words the findings.
    """

    def __init__(
        self,
        state: State,
        recorder: Recorder,
        findings: Findings,
        scheduler: Scheduler,
        sessions: Sessions,
        checkpoints: Checkpoints,
    ) -> None:
        self._state = state
        self._recorder = recorder
        self._findings = findings
        self._scheduler = scheduler
        self._sessions = sessions
        self._checkpoints = checkpoints
        self._notes: dict[str, list[str]] = {}
        self.command = own_command()
        state.log.subscribe(Loss, self._tell_of_loss)
        state.log.subscribe(Action, self._note_undo)

    def remember(self, session: str, text: str) -> None:
        """Put `text` into the session's next feedback."""
        if text:
            self._notes.setdefault(session, []).append(text)

    def after(self, name: str, action: Action, messages: Sequence[str]) -> str:
        """What is new to the session `name` after a call, with the policies' `messages`."""
        notes = [*self._undo_notices(name), *self._notes.pop(name, ())]
        notes += self._checkpoints.news(name)
        notes += filter(None, messages)
        declines = self._declines(name)
        notes += [f"Knockon: a slow decline. {signal.text}" for signal in declines]
        if not (self._findings.live or notes):
            return ""
        session = self._state.catalog.session(name)
        foreign = self._sessions.caused_by_others(session)
        own = self._sessions.answerable(session, agent=action.agent)
        left = [finding for finding in self._left_by_operator(session) if finding not in own]
        news = [
            finding
            for finding in (*own, *left, *foreign)
            if not finding.in_progress
            and self._is_news(session, finding)
            and self.still_stands(finding)
        ]
        if not (news or notes):
            return ""
        return self.send(
            session,
            news,
            action=action.id,
            signals=tuple(signal.id for signal in declines),
            foreign={finding.id for finding in foreign},
            opening="\n".join(notes)[:_MAX_NOTES_CHARS],
        )

    def at_prompt(self, session: Session) -> str:
        """What a person has undone while the agent was idle, which it needs before it begins."""
        notices = self._undo_notices(session.id)
        if not notices:
            return ""
        return self.send(session, [], opening="\n".join(notices)[:_MAX_NOTES_CHARS])

    def _tell_of_loss(self, event_type: str, loss: Loss) -> None:
        """Tell open sessions that protection was lost through an outage or the quota."""
        if loss.cause in ("outage", "quota"):
            for session in self._state.catalog.open_sessions():
                self.remember(session.id, f"Knockon: {loss.text}")

    def _note_undo(self, event_type: str, undo: Action) -> None:
        """The log holds who has yet to hear of an operator's undo, as the daemon may end first."""
        if not undo.by_operator or event_type != "action.ended":
            return
        catalog = self._state.catalog
        for name in sorted(undone_sessions(undo, catalog.action)):
            session = catalog.session(name)
            self._sessions.amend(session, untold_undos=(*session.untold_undos, undo.id))

    def _left_by_operator(self, session: Session) -> list[Finding]:
        files, action = self._sessions.files(session), self._state.catalog.action
        return left_broken(session, files, self._findings.open(), action)

    def _undo_notices(self, name: str) -> list[str]:
        """Each is given out once."""
        session = self._state.catalog.session(name)
        if not session.untold_undos:
            return []
        self._sessions.amend(session, untold_undos=())
        return [undo_notice(self._state.catalog.action(undo)) for undo in session.untold_undos]

    def _declines(self, session: str) -> list[Signal]:
        """Those that are over the operator's threshold, partly its doing, and news to it."""
        catalog, limit = self._state.catalog, self._state.config.signals.decline_interrupt_at
        return [
            signal
            for signal in self._findings.signals.open.values()
            if limit is not None
            and signal.size >= limit
            and not catalog.told_signal(session, signal.id)
            and any(catalog.action(name).session == session for name in signal.causes)
        ]

    def _is_news(self, session: Session, finding: Finding) -> bool:
        """A guess waits a while for replay; it is corrected if replay then names another."""
        told = self._state.catalog.told(session.id, finding.id)
        if told is None:
            return finding.replayed or time.time() - finding.opened > _PATIENCE_FOR_PROOF_S
        return finding.verdict == "confirmed" and not set(culprits(finding)) <= set(told.blamed)

    def still_stands(self, finding: Finding) -> bool:
        """False where a change that has not been checked yet may well have mended it."""
        seen = self._findings.last_seen(finding.id)
        if seen is None:
            return False
        if any(each.packages for each in self._state.snapshots.between(seen, self._recorder.head)):
            return False
        since = self._state.snapshots.delta(seen, self._recorder.head)
        return involved(finding).isdisjoint(change.path for change in since)

    def send(
        self,
        session: Session,
        findings: Sequence[Finding],
        *,
        action: str | None = None,
        signals: tuple[str, ...] = (),
        **frame: Any,
    ) -> str:
        """Word `findings`, and log that the session was told. `frame` goes to `tell`."""
        head = self._recorder.head
        stale = {f.id for f in findings if self._findings.last_seen(f.id) != head}
        text = tell(
            findings,
            self._state.catalog.action,
            head=head,
            stale=stale,
            quote=partial(quoted_lines, self._state, self._recorder),
            command=self.command,
            **frame,
        )
        ids = tuple(finding.id for finding in findings[:_MAX_RECORDED])
        blamed = tuple(dict.fromkeys(name for finding in findings for name in culprits(finding)))
        feedback = Feedback(
            session=session.id,
            action=action,
            findings=ids,
            blamed=blamed,
            signals=signals,
            text=text,
        )
        return self._state.record("feedback.sent", feedback).text
