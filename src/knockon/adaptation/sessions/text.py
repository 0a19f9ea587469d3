"""What an agent is told of a decision about its session. Pure."""

from collections.abc import Sequence

from knockon.schemas.plans import Adaptation
from knockon.schemas.records import Checkpoint

_ADVICE = {
    "call": "Repeating it will not help: read the error and the file, and try another way.",
    "cycle": "Neither version seems to be the answer: find out why before you edit it again.",
    "wait": "If you are waiting for something, check that it is still running.",
    "trend": "Mend these before you go on.",
}


def warning(adaptation: Adaptation) -> str:
    lead = {"wait": "a long wait", "trend": "a negative trend"}.get(adaptation.topic, "a loop")
    return f"Knockon: {lead}. {adaptation.reason} {_ADVICE[adaptation.topic]}"


def paused(pause: Adaptation, checkpoint: Checkpoint, command: str) -> str:
    lead, what = "a loop", "That call is"
    if pause.trigger == "trend":
        lead, what = "a negative trend", "Writes to files that have no part in them are"
    elif pause.topic == "cycle":
        what = "Those edits are"
    text = f"Knockon: paused for {lead}. {pause.reason} {what} refused until {pause.until[-1]}"
    if checkpoint.answer:
        note = f" Their note: {checkpoint.note}" if checkpoint.note else ""
        return f"{text}. The operator rejected checkpoint {checkpoint.id}.{note}"
    return (
        f"{text}, or a person runs `{command} approve {checkpoint.id}` in their own terminal. "
        "Other calls still run."
    )


def resumed(resume: Adaptation, checkpoint: Checkpoint | None) -> str:
    note = f" Their note: {checkpoint.note}" if checkpoint and checkpoint.note else ""
    return f"Knockon: the pause is over. {resume.reason}{note}"


def rolled_back(undone: Sequence[tuple[Adaptation, str]], command: str) -> list[str]:
    """Each comes with the undo that was made for it. The ways back come before the details."""
    if not undone:
        return []
    names = ", ".join(each.taken_back for each, _ in undone)
    ways = ", then ".join(f"`{command} undo {undo}`" for _, undo in reversed(undone))
    return [
        f"Knockon undid {names}, since enforce mode leaves no confirmed regression in place. "
        f"Do that work in a way that holds, or get it back with {ways} and mend it.",
        *(f"- {each.reason} {each.note}".rstrip() for each, _ in undone),
    ]


def escalated(escalation: Adaptation) -> str:
    return f"Knockon: {escalation.reason} Mend it, or tell the user."
