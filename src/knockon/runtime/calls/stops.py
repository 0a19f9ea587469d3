"""Decides whether an agent may stop.

An agent that is sent back again and again learns to cheat. So it is sent back only once for one
thing, and it may give up: what it says then goes to the reviewer.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from knockon.runtime.calls.questions import MAX_ANSWER_CHARS, Questions
from knockon.runtime.runtime import Runtime
from knockon.schemas.observations import fingerprint
from knockon.schemas.outcomes import Assessment
from knockon.schemas.records import Finding, Session
from knockon.text import clip, first_lines, listed, one_line, plain_text

MAX_SEND_BACKS = 3
SENT_BACK = "Knockon: not done yet"
ONE_MOMENT = "Knockon: before you finish."
"""One of these begins the reason for refusing a stop: the first, if there is a fault."""
_MAY_GIVE_UP = (
    "If you cannot mend this, or it is intended, change nothing and say why. You may then stop, "
    "and your explanation goes to the reviewer."
)
_LINTERS = ("ruff", "mypy")
_MAX_MESSAGE_CHARS = 1300
_MAX_BRIEF_LINES = 3
_MAX_KEPT = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class Objection:
    """A reason to send an agent back, other than a finding in this tree."""

    text: str
    about: tuple[str, ...]
    """A key for each thing that it is about. It is news as long as one of them is."""

    def is_news(self, session: Session) -> bool:
        return not set(self.about) <= set(session.sent_back_for)


class Stops:
    """Sends an agent back to work, or lets it stop."""

    def __init__(self, runtime: Runtime, questions: Questions) -> None:
        self._state = runtime.state
        self._recorder = runtime.recorder
        self._findings = runtime.findings
        self._scheduler = runtime.scheduler
        self._sessions = runtime.sessions
        self._feedback = runtime.feedback
        self._questions = questions

    def hear(self, session: Session, message: str, elsewhere: Sequence[Objection]) -> None:
        """Keep the message with which an agent stops, if it answers a question or a send-back."""
        session = self._state.catalog.session(session.id)
        answer = self._state.redactor.summary(plain_text(message).strip(), MAX_ANSWER_CHARS)
        # It may have been sent back by a worktree that it has removed since.
        was_told = session.sent_back > 0 and any(not each.is_news(session) for each in elsewhere)
        if answer and (was_told or _was_sent_back_for_fault(session)):
            self._sessions.amend(session, answer=answer)
        self._questions.hear(session, answer)

    def decide(
        self,
        session: Session,
        assessment: Assessment,
        messages: Sequence[str],
        elsewhere: Sequence[Objection],
    ) -> str:
        """The reason to send the agent back, or nothing if it may stop. Either is logged.

        `messages` are the policies'. What is merely unchecked sends nobody back, since only the
        operator can add a check.
        """
        session = self._state.catalog.session(session.id)
        said = [Objection(text=text, about=(fingerprint(text),)) for text in messages if text]
        conflicts = _conflicts(assessment)
        objections = [*conflicts, *said, *self._broken_checks(session)]
        failing = self._sessions.failing(session)
        has_given_up = (
            _was_sent_back_for_fault(session) and session.sent_back_at == self._recorder.head
        )
        # To remove a worktree is a change, though this tree does not show it.
        has_given_up &= not any(each.is_news(session) for each in elsewhere)
        may_send_back = self._state.config.mode != "observe" and session.sent_back < MAX_SEND_BACKS
        if may_send_back and not has_given_up:
            reason = self._send_back(session, failing, [*elsewhere, *objections])
            if reason:
                return reason
        for each in said:
            if each.is_news(session):
                self._feedback.remember(session.id, each.text)
        if not (failing or objections or elsewhere):
            session = replace(session, answer="")
        if not conflicts:  # A later one in the same file is another.
            kept = (key for key in session.sent_back_for if not key.startswith("conflict "))
            session = replace(session, sent_back_for=tuple(kept))
        stopped = replace(session, outcome=assessment.outcome, sent_back_at=None)
        self._state.record("session.stopped", stopped)
        return ""

    def still_checking(self, session: Session) -> list[str]:
        """The observers that have yet to see the session's work as it is."""
        if self._state.config.mode == "observe" or not self._sessions.has_worked(session):
            return []
        binding = (each for each in self._scheduler.progress() if not each.advisory)
        return [each.name for each in binding if each.status == "pending"]

    def _send_back(
        self, session: Session, failing: Sequence[Finding], objections: Sequence[Objection]
    ) -> str:
        """Log and word a send-back for what is news, if anything is."""
        behind = self.still_checking(session)
        failing = [each for each in failing if each.id not in session.conceded]
        stale = [each for each in failing if self._awaits_check(each, behind)]
        current = [f for f in failing if f not in stale and self._feedback.still_stands(f)]
        objections = [each for each in objections if each.is_news(session)]
        is_fault = bool(current or objections)
        remarks = [*_waiting_for(stale, behind), *self._advice(session, is_sent_back=is_fault)]
        remarks = [each for each in remarks if each.is_news(session)]
        question = self._questions.ask(session)
        if not (is_fault or remarks or question):
            return ""

        session = self._state.catalog.session(session.id)
        about = (key for each in (*objections, *remarks) for key in each.about)
        # A question after a send-back leaves that open to be answered too.
        earlier = session.sent_back_at if _was_sent_back_for_fault(session) else None
        sent_back = replace(
            session,
            sent_back=session.sent_back + 1,
            sent_back_at=self._recorder.head if is_fault else earlier,
            conceded=(*session.conceded, *(each.id for each in current)),
            sent_back_for=(*session.sent_back_for, *about)[-_MAX_KEPT:],
        )
        self._state.record("session.sent_back", sent_back)

        heading = f"{SENT_BACK} ({sent_back.sent_back} of {MAX_SEND_BACKS})."
        told = clip("\n".join(each.text for each in objections), _MAX_MESSAGE_CHARS)
        opening = f"{heading if is_fault else ONE_MOMENT}\n{told}".rstrip()
        closing = [each.text for each in remarks]
        if behind and not stale:
            closing.append(f"Knockon is still checking with {listed(behind)}.")
        if is_fault:
            closing.append(_MAY_GIVE_UP)
        current = [self._without_repeated_lines(session, each) for each in current]
        if behind:  # What has yet to run may show that an undo does harm.
            current = [replace(each, undo_trial=None) for each in current]
        reason = self._feedback.send(session, current, opening=opening, closing="\n".join(closing))
        return f"{reason}\n{question}".rstrip()

    def _without_repeated_lines(self, session: Session, finding: Finding) -> Finding:
        """Less its guilty lines, if the agent has had those."""
        told = self._state.catalog.told(session.id, finding.id)
        places = [f"{hunk.path}:{hunk.line}" for cause in finding.causes for hunk in cause.hunks]
        if told and places and re.search(rf" {re.escape(places[0])}\b", told.text):
            return replace(finding, causes=tuple(replace(c, hunks=()) for c in finding.causes))
        return finding

    def _awaits_check(self, finding: Finding, behind: Sequence[str]) -> bool:
        """Any change may have mended it, even one in a file that the failure does not name."""
        seen = self._findings.last_seen(finding.id)
        return finding.observer in behind and (seen is None or self._scheduler.has_work_since(seen))

    def _broken_checks(self, session: Session) -> list[Objection]:
        """A finding of a check that runs is the likely cause, as a syntax error is for mypy."""
        unknown = [each for each in self._scheduler.progress() if each.status == "unknown"]
        finders = {each.observer for each in self._sessions.failing(session)}
        if not self._sessions.has_worked(session) or finders - {each.name for each in unknown}:
            return []
        return [
            Objection(
                text=f"{progress.name} worked before and cannot run now. {progress.note}",
                about=(f"check {progress.name}",),
            )
            for progress in unknown
            if not progress.advisory and (progress.complete_at or 0) >= session.baseline
        ]

    def _advice(self, session: Session, *, is_sent_back: bool) -> list[Objection]:
        """What linters see that the project has not chosen. Only leftovers are worth a turn."""
        found = [
            each
            for each in self._findings.open(advice=True)
            if each.advice
            and each.observer in _LINTERS
            and f"advice {each.id}" not in session.sent_back_for
            and self._findings.last_seen(each.id) == self._recorder.head
            and self._sessions.caused(session, each)
        ]
        is_worth_a_turn = session.fail_on == "low" and not session.sent_back
        if not (found and (is_sent_back or (is_worth_a_turn and any(map(_is_leftover, found))))):
            return []
        lines = first_lines(list(map(_line, found)), _MAX_BRIEF_LINES)
        text = "\n".join(["Only advice, which you may leave:", *lines])
        return [Objection(text=text, about=tuple(f"advice {each.id}" for each in found))]


def _was_sent_back_for_fault(session: Session) -> bool:
    return session.sent_back > 0 and session.sent_back_at is not None


def _conflicts(assessment: Assessment) -> list[Objection]:
    return [
        Objection(text=reason.text, about=tuple(f"conflict {path}" for path in reason.paths))
        for reason in assessment.reasons
        if reason.code == "conflict"
    ]


def _waiting_for(stale: Sequence[Finding], behind: Sequence[str]) -> list[Objection]:
    """Worth one more wait, unlike a check that is only slow: these failed when last seen."""
    if not stale:
        return []
    subjects = listed([one_line(each.sighting.subject, 140) for each in stale])
    text = (
        f"Knockon is still checking with {listed(behind)}, and cannot say yet whether your later "
        f"changes mended {subjects}. Change nothing for this. Stop again, and it waits once more."
    )
    return [Objection(text=text, about=tuple(f"checking {each.id}" for each in stale[:_MAX_KEPT]))]


def _is_leftover(finding: Finding) -> bool:
    """An import or a variable that nothing uses. A package's imports are there for others."""
    sighting = finding.sighting
    return sighting.rule in ("F401", "F811", "F841") and not sighting.path.endswith("__init__.py")


def _line(finding: Finding) -> str:
    sighting = finding.sighting
    return one_line(f"- {sighting.subject}: {sighting.message} ({sighting.rule})", 140)
