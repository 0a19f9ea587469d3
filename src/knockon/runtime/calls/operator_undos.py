"""What an undo by the operator means to the sessions whose work it touches."""

from collections.abc import Callable, Collection, Iterable

from knockon.runtime.calls.feedback_text import involved
from knockon.schemas.records import EXTERNAL, Action, Finding, Session, culprits


def undone_sessions(undo: Action, action: Callable[[str], Action]) -> set[str]:
    """The sessions whose calls an undo took back, or brought back by taking back an undo."""
    sessions: set[str] = set()
    seen: set[str] = set()
    pending = set(undo.undone)
    while pending:
        target = action(pending.pop())
        seen.add(target.id)
        pending.update(set(target.undone) - seen)
        if target.within and target.within not in seen:  # `knockon exec` has a session of its own.
            pending.add(target.within)
        if target.session and target.tool != EXTERNAL:
            sessions.add(target.session)
    return sessions


def left_broken(
    session: Session,
    files: Collection[str],
    findings: Iterable[Finding],
    action: Callable[[str], Action],
) -> list[Finding]:
    """The `findings` that an operator's undo caused in the session's work, or during its `run`.

    `files` are those that it has changed. It is not sent back for these findings, but its work is
    not verified while they last.
    """

    def concerns_session(undo: Action, finding: Finding) -> bool:
        if not undo.by_operator or undo.before < session.baseline:
            return False
        if session.host == "run" or not involved(finding).isdisjoint(files):
            return True
        return session.id in undone_sessions(undo, action)

    return [
        finding
        for finding in findings
        if any(concerns_session(action(name), finding) for name in culprits(finding))
    ]
