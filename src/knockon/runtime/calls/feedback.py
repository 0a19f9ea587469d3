"""Decides what each agent hears while it works."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from knockon.runtime.calls.checkpoints import Checkpoints
from knockon.runtime.calls.feedback_text import involved, suspects, tell, undo_notice
from knockon.runtime.calls.news import News
from knockon.runtime.calls.operator_undos import undone_sessions
from knockon.runtime.calls.sessions import Sessions
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.hunk_diffs import quoted_lines
from knockon.runtime.checking.scheduler import Scheduler
from knockon.runtime.recording.ownership import covers
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.state import State
from knockon.schemas.losses import Loss
from knockon.schemas.records import Action, Feedback, Finding, Session, Signal

_BEFORE_THE_CALL = "This was seen before the call that you are making, which may change it."
_MAX_RECORDED = 20_000
_MAX_NOTES_CHARS = 1300


def own_command() -> str:
    """How to run Knockon from the agent's shell."""
    if shutil.which("knockon"):
        return "knockon"
    script = Path(sys.executable).with_name("knockon")
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "knockon"])


class FeedbackSender:
    """Puts findings and notes into the replies to an agent, and logs what it was told.

    `news.py` chooses the findings, and `feedback_text.py` words them.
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
        self._sessions = sessions
        self._checkpoints = checkpoints
        self._news = News(state, recorder, findings, scheduler, sessions)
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
        news = self._news.due(session, action.agent)
        if not (news or notes):
            return ""
        return self.send(
            session,
            list(news),
            action=action.id,
            signals=tuple(signal.id for signal in declines),
            opening="\n".join(notes)[:_MAX_NOTES_CHARS],
        )

    async def wait_for_results(self, action: Action, wait_s: float) -> None:
        """Before a regression is told, give the tests a moment to catch up with this call.

        The call may have mended it. If not, the guilty lines are known by then.
        """
        if wait_s <= 0 or action.session is None or not self._findings.live:
            return
        news = self._news.due(self._state.catalog.session(action.session), action.agent)
        failures = [finding.id for finding in news if finding.sighting.is_test_failure]
        await self._findings.changed.until(lambda: all(map(self._is_settled, failures)), wait_s)

    def before(self, session: Session, agent: str, call: Action | None) -> str:
        """The regressions that were proved since the last reply. `call` is about to run, if any.

        The model reads this only with the call's result. So what the call may mend waits for that.
        """
        if not self._findings.live:
            return ""
        written = call.prediction.files if call and call.prediction else ()
        news = [
            finding
            for finding, kind in self._news.due(session, agent).items()
            if kind == "regression"
        ]
        may_mend = any(covers(written, path) for finding in news for path in involved(finding))
        if not news or may_mend or not all(self._is_settled(finding.id) for finding in news):
            return ""
        if call is None:
            return self.send(session, news)
        is_bounded = call.paths is not None or bool(call.prediction and call.prediction.exact)
        closing = "" if is_bounded else _BEFORE_THE_CALL
        return self.send(session, news, action=call.id, closing=closing)

    def at_prompt(self, session: Session) -> str:
        """What was found or undone while the agent was idle, which it needs before it begins."""
        notices = self._undo_notices(session.id)
        news = self._news.due(session, "")
        if not (news or notices):
            return ""
        return self.send(session, list(news), opening="\n".join(notices)[:_MAX_NOTES_CHARS])

    def _is_settled(self, name: str) -> bool:
        """Whether a failure is gone, or is known to be there still and has its guilty lines."""
        finding = self._findings.live.get(name)
        if finding is None or self._findings.last_seen(name) is None:
            return True
        is_explained = finding.replayed and (finding.narrowed or finding.verdict != "confirmed")
        return is_explained and self.still_stands(finding)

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

    def still_stands(self, finding: Finding) -> bool:
        """False where a change that has not been checked yet may well have mended it."""
        return self._news.still_stands(finding)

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
            kinds=self._news.kinds(session, findings),
            foreign={finding.id for finding in self._sessions.caused_by_others(session)},
            head=head,
            stale=stale,
            quote=partial(quoted_lines, self._state, self._recorder),
            command=self.command,
            **frame,
        )
        ids = tuple(finding.id for finding in findings[:_MAX_RECORDED])
        blamed = tuple(dict.fromkeys(name for finding in findings for name in suspects(finding)))
        feedback = Feedback(
            session=session.id,
            action=action,
            findings=ids,
            blamed=blamed,
            signals=signals,
            text=text,
        )
        return self._state.record("feedback.sent", feedback).text
