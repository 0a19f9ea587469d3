"""Puts what agents have answered beside the reasons that they were asked about. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from knockon.schemas.outcomes import FOR_REVIEW, Assessment, OutcomeReason
from knockon.schemas.records import Question, Session


def change_of(reason: OutcomeReason) -> str:
    """What is the same for two reasons that are about the same change."""
    return f"{reason.code} {reason.test}"


def question_about(reason: OutcomeReason, asked: Sequence[Question]) -> Question | None:
    """The latest about its test or that test's whole file, and an answered one if there is any."""
    whole_file = replace(reason, test=reason.test.partition("::")[0])
    keys = {change_of(reason), change_of(whole_file)}
    found = [each for each in reversed(asked) if not keys.isdisjoint(each.changes)]
    return next((each for each in found if each.answer), found[0] if found else None)


def with_answers(
    assessment: Assessment,
    sessions: Sequence[Session],
    *,
    elsewhere: Iterable[Assessment] = (),
    earlier: Sequence[Session] = (),
) -> Assessment:
    """`sessions` did the work, and `elsewhere` is its part in other worktrees.

    The `earlier` ones left some of it. Sessions are given oldest first.
    """
    asked = [question for session in (*earlier, *sessions) for question in session.questions]
    reasons = []
    for reason in assessment.reasons:
        question = question_about(reason, asked) if reason.code in FOR_REVIEW else None
        reasons.append(
            replace(reason, answer=reason.answer or question.answer) if question else reason
        )
    said = [*(each.answer for each in elsewhere), *(each.answer for each in sessions)]
    answer = next(filter(None, reversed(said)), "") if assessment.outcome == "unverified" else ""
    return replace(assessment, reasons=tuple(reasons), answer=answer)
