"""Decides whether an agent may stop."""

from dataclasses import replace

from knockon.runtime.runtime import Runtime
from knockon.schemas.outcomes import OutcomeName
from knockon.schemas.records import Session

MAX_SEND_BACKS = 3
SENT_BACK = "Knockon: not done yet"
"""Begins the reason for refusing a stop."""
_MAX_OPENING_CHARS = 1300


class Stops:
    """Sends an agent back to work, or lets it stop."""

    def __init__(self, runtime: Runtime) -> None:
        self._state = runtime.state
        self._scheduler = runtime.scheduler
        self._sessions = runtime.sessions
        self._feedback = runtime.feedback

    def decide(
        self, session: Session, messages: str, *, has_worked: bool, outcome: OutcomeName
    ) -> str:
        """The reason to send the agent back, or nothing if it may stop. Either is logged.

        What is merely unchecked sends nobody back, since only the operator can add a check.
        """
        config = self._state.config
        session = self._state.catalog.session(session.id)
        failing = [
            finding
            for finding in self._sessions.failing(session)
            if finding.id not in session.conceded and self._feedback.still_stands(finding)
        ]
        broken = [
            progress
            for progress in self._scheduler.progress()
            if progress.status == "unknown"
            and not progress.advisory
            and (progress.complete_at or 0) >= session.baseline
        ]
        problems = failing or messages or (has_worked and broken)
        if problems and session.sent_back < MAX_SEND_BACKS and config.mode != "observe":
            attempt = session.sent_back + 1
            self._state.record("session.sent_back", replace(session, sent_back=attempt))
            opening = f"{SENT_BACK} ({attempt} of {MAX_SEND_BACKS})."
            if messages:
                opening += f"\n{messages}"
            elif not failing:
                opening += f" {broken[0].name} worked before and cannot run now. {broken[0].note}"
            closing = "If this is intended, say so in your answer, and the operator can accept it."
            opening = opening[:_MAX_OPENING_CHARS]
            return self._feedback.send(session, failing, opening=opening, closing=closing)
        conceded = (*session.conceded, *(finding.id for finding in failing))[-1000:]
        self._state.record("session.stopped", replace(session, outcome=outcome, conceded=conceded))
        return ""
