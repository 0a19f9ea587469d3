"""Which pauses stand, and when they lift. Pure."""

from collections.abc import Sequence

from knockon.schemas.plans import Adaptation, Policy, Trigger
from knockon.schemas.records import Checkpoint, number


def standing(earlier: Sequence[Adaptation]) -> list[Adaptation]:
    """`earlier` is oldest first."""
    pauses = {}
    for each in earlier:
        if each.kind == "pause":
            pauses[each.subject] = each
        elif each.kind == "resume":
            pauses.pop(each.subject, None)
    return list(pauses.values())


def cited_actions(adaptation: Adaptation) -> list[str]:
    return [name for name in adaptation.evidence if name.startswith("a")]


def forgiven(earlier: Sequence[Adaptation], *, trend: bool) -> int:
    """The number of the last call before a pause lifted. Counting begins anew after it."""
    resumes = (e for e in earlier if e.kind == "resume" and (e.subject == "trend") == trend)
    return max((number(name) for each in resumes for name in cited_actions(each)), default=0)


def decide_resume(
    pause: Adaptation,
    checkpoint: Checkpoint | None,
    *,
    moved: bool,
    causes: int,
    last_call: str,
    policy: Policy,
) -> Adaptation | None:
    """`moved`: the workspace has changed since. `causes`: its calls that have findings open."""
    trigger: Trigger = pause.trigger
    if checkpoint and checkpoint.answer == "proceed":
        trigger, reason = "person", f"The operator approved {checkpoint.id}."
    elif pause.trigger == "loop" and moved:
        reason = "The workspace has changed."
    elif pause.trigger == "trend" and causes < policy.trend:
        reason = f"Fewer than {policy.trend} calls still have problems open."
    elif checkpoint and checkpoint.state == "closed" and not checkpoint.answer:
        trigger, reason = "limit", f"Nobody answered {checkpoint.id} before it lapsed."
    elif pause.trigger == "trend" and policy.mode != "enforce":
        trigger, reason = "person", "The mode is no longer enforce."
    else:
        return None
    evidence = (pause.id, last_call)
    return Adaptation(
        kind="resume", trigger=trigger, subject=pause.subject, reason=reason, evidence=evidence
    )
