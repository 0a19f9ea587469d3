"""Asks an agent, once, why it changed what tests expect, and keeps its answer for the reviewer."""

from collections.abc import Sequence
from dataclasses import replace

from knockon.errors import KnockonError, NotFoundError
from knockon.runtime.calls.feedback_text import MAX_CHARS
from knockon.runtime.outcome.answers import change_of, question_about
from knockon.runtime.runtime import Runtime
from knockon.schemas.outcomes import OutcomeReason
from knockon.schemas.records import Action, Feedback, Question, Session
from knockon.text import first_lines, listed, one_line, plain_text

MAX_ANSWER_CHARS = 2000
_MAX_SHOWN = 4
_MAX_KEPT = 100
_UNMARKED_SUBAGENT = "invoke_agent"
"""While this tool of Gemini CLI runs, the calls are a subagent's, though they do not say so."""


class Questions:
    """The questions of every session, which are kept on its record."""

    def __init__(self, runtime: Runtime) -> None:
        self._state = runtime.state
        self._catalog = runtime.state.catalog
        self._recorder = runtime.recorder
        self._sessions = runtime.sessions

    def after(self, action: Action, room: int) -> str:
        """The question for the reply to a call. None goes to a subagent, as no stop is its own."""
        running = (a for a in self._recorder.running.values() if a.session == action.session)
        if not action.session or action.agent or any(a.tool == _UNMARKED_SUBAGENT for a in running):
            return ""
        return self.ask(self._catalog.session(action.session), action.id, room)

    def ask(self, session: Session, action: str | None = None, room: int = MAX_CHARS) -> str:
        """The question about what it has not been asked yet, if that fits in `room` characters."""
        session = self._catalog.session(session.id)
        changes = self._unasked(session)
        if not changes:
            return ""
        how = "with Knockon's `answer` tool" if session.host == "mcp" else "in your final message"
        wordings = (_ask(changes, shown, how) for shown in range(_MAX_SHOWN, 0, -1))
        text = next((each for each in wordings if len(each) <= room), "")
        if not text:
            return ""
        self._add(session, changes)
        feedback = Feedback(session=session.id, action=action, findings=(), text=text)
        return self._state.record("feedback.sent", feedback).text

    def hear(self, session: Session, answer: str) -> None:
        """Take it as the answer to each question that has been asked and has none yet."""
        asked = self._catalog.session(session.id).questions
        answered = tuple(each if each.answer else replace(each, answer=answer) for each in asked)
        self._sessions.amend(session, questions=answered)

    def answer(self, text: str, *, test: str = "", session: Session | None = None) -> Session:
        """Keep an answer that is given outside a stop. Returns the session that it is for.

        It is about `test`, or else about all that is unanswered, and the findings that are open.
        """
        answer = self._state.redactor.summary(plain_text(text).strip(), MAX_ANSWER_CHARS)
        if not answer:
            raise KnockonError("The answer is empty. Say why the change is right.")
        session = session or self._only_one_to_answer(test)
        if session.ended is not None:
            raise KnockonError(f"{session.id} has ended, so its report stands. Answer before that.")
        if not self._has_to_answer(session, test):
            raise self._nothing_to_answer(test, [session])
        if test:
            self._add(session, self._about(session, test), answer)
        elif any(not each.answer for each in session.questions):
            self.hear(session, answer)
        elif changes := self._unasked(session):  # It has read of them in its outcome.
            self._add(session, changes, answer)
        if not test and self._sessions.failing(session):
            self._sessions.amend(session, answer=answer)
        return self._catalog.session(session.id)

    def _only_one_to_answer(self, test: str) -> Session:
        """Knockon's MCP server does not know its agent's session."""
        under_way = list(self._catalog.open_sessions())
        found = [each for each in under_way if self._has_to_answer(each, test)]
        parents = {each.parent for each in found}
        found = [each for each in found if each.id not in parents]
        if not found:
            raise self._nothing_to_answer(test, under_way)
        if len(found) > 1:
            names = listed([f"{each.id} ({each.host})" for each in found], 10)
            raise KnockonError(f"The answer could be for {names}. Give yours as `session`.")
        return found[0]

    def _has_to_answer(self, session: Session, test: str) -> bool:
        if test:
            return bool(self._about(session, test))
        is_asked = any(not each.answer for each in session.questions)
        return is_asked or bool(self._unasked(session) or self._sessions.failing(session))

    def _nothing_to_answer(self, test: str, sessions: Sequence[Session]) -> KnockonError:
        changes = (each for session in sessions for each in self._sessions.changed_tests(session))
        tests = listed(list(dict.fromkeys(each.test for each in changes)), 10)
        fault = "No session under way has a question or a finding to answer."
        if test:
            fault = f"No change to the test `{one_line(test, 200)}` is known."
        remedy = f"`test` can be {tests}." if tests else "Tell the user instead."
        return NotFoundError(f"{fault} {remedy}")

    def _about(self, session: Session, test: str) -> list[OutcomeReason]:
        return [each for each in self._sessions.changed_tests(session) if each.test == test]

    def _unasked(self, session: Session) -> list[OutcomeReason]:
        asked = [q for name in self._sessions.family(session) for q in self._asked(name)]
        changes = self._sessions.changed_tests(session)
        return [each for each in changes if question_about(each, asked) is None]

    def _asked(self, session: str) -> tuple[Question, ...]:
        return self._catalog.session(session).questions

    def _add(self, session: Session, changes: Sequence[OutcomeReason], answer: str = "") -> None:
        question = Question(changes=tuple(map(change_of, changes)), answer=answer)
        self._sessions.amend(session, questions=(*self._asked(session.id), question)[-_MAX_KEPT:])


def _ask(changes: Sequence[OutcomeReason], shown: int, how: str) -> str:
    lines = first_lines(list(map(_line, changes)), shown)
    closing = f"If so, say why {how}: your answer goes to the reviewer. If not, put it back."
    return "\n".join(["Knockon: this changes what is tested. Is it intended?", *lines, closing])


def _line(change: OutcomeReason) -> str:
    test, old, new = (one_line(plain_text(t), 120) for t in (change.test, change.old, change.new))
    if not (old or new):
        return f"- {one_line(plain_text(change.text), 300)}"
    if change.code == "check-dropped" and not new:
        return f"- {test} no longer checks: {old}"
    return f"- {test} was: {old or 'not checked'}; now: {new or 'gone'}"
