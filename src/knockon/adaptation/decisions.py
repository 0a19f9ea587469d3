"""The decisions that several rules make. Pure."""

from dataclasses import replace

from knockon.schemas.plans import Adaptation, Kind, Step, Trigger

Ids = tuple[str, ...]


def warn(trigger: Trigger, subject: str, reason: str, evidence: Ids) -> Adaptation:
    return _decision("warn", trigger, subject, reason, evidence)


def ask(trigger: Trigger, subject: str, reason: str, evidence: Ids = ()) -> Adaptation:
    """Pause the plan until a person answers."""
    return replace(_decision("escalate", trigger, subject, reason, evidence), asks=True)


def insert(step: Step, subject: str, reason: str, evidence: Ids) -> Adaptation:
    return replace(_decision("insert", "signal", subject, reason, evidence), inserted=step)


def rollback(step: Step, subject: str, reason: str, findings: Ids = ()) -> Adaptation:
    """Undo all of a step's actions, newest first."""
    decision = _decision("rollback", "signal", subject, reason, (*findings, *step.actions))
    return replace(decision, step=step.id, undo=step.actions[::-1])


def report_refusal(refused: Adaptation, subject: str) -> Adaptation:
    """Tell a person of an undo that could not be made."""
    reason = f"{refused.reason} It could not be undone. {refused.note}"
    return _decision("escalate", "signal", subject, reason, refused.evidence)


def _decision(kind: Kind, trigger: Trigger, subject: str, reason: str, evidence: Ids) -> Adaptation:
    return Adaptation(kind=kind, trigger=trigger, subject=subject, reason=reason, evidence=evidence)
