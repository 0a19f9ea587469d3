"""The words in which an agent hears about its plan. Pure."""

import shlex
from collections.abc import Sequence

from knockon.adaptation.plans.decide import situation
from knockon.schemas.plans import Adaptation, Plan
from knockon.text import listed

_MAX_LISTED = 8


def briefing(plan: Plan, command: str) -> str:
    """`command` is how the agent runs Knockon."""
    return f"{terms(plan)}\n{next_step(plan, command)}".strip()


def terms(plan: Plan) -> str:
    contract = plan.contract
    barred = f", and never {_listed(contract.off_limits)}" if contract.off_limits else ""
    return (
        f"Knockon: you are working to a plan. Its goal: {contract.goal[:200].rstrip('.')}. "
        f"Change only {_listed(contract.scope)}{barred}."
    )


def next_step(plan: Plan, command: str) -> str:
    if plan.state == "paused":
        return f"Knockon: the plan is paused until {conditions(plan)}. {plan.note[:400]}"
    if plan.state == "completed":
        return "Knockon: the plan is complete, and its acceptance passes."
    if plan.state != "running":
        return f"Knockon: the plan has ended as {plan.state}. {plan.note[:400]}".strip()
    if not (step := situation.current(plan)):
        return ""
    done = sum(each.state in situation.FINISHED for each in plan.steps)
    parts = [f"Knockon: your next step is {step.id} ({done} of {len(plan.steps)} done)."]
    parts.append(f"{step.intent[:700].rstrip('.')}.")
    if step.touches:
        parts.append(f"Files: {_listed(step.touches)}.")
    if step.tools:
        parts.append(f"Tools: {_listed(step.tools)}.")
    if step.done_when:
        parts.append(f"It is done when `{step.done_when[:200]}` passes.")
    elif step.mends:
        parts.append(f"Evidence: `{command} why {step.mends[0]}`.")
    else:
        parts.append(f"When it is done, run `{command} plan done {shlex.quote(step.id)}`.")
    return " ".join(parts)


def conditions(plan: Plan) -> str:
    ways = [f"a person answers {name}" for name in plan.until if name.startswith("c")]
    findings = [name for name in plan.until if name.startswith("f")]
    if findings:
        ways.append(f"{_listed(findings)} {'close' if len(findings) > 1 else 'closes'}")
    return ", or ".join(ways)


def news(adaptation: Adaptation, command: str) -> str:
    """Nothing, for one that changes nothing for the agent."""
    reason = adaptation.reason[:400]
    if adaptation.state != "applied" or adaptation.asks:
        return ""
    if adaptation.undo:
        return (
            f"Knockon undid {adaptation.taken_back}. {reason} Read the files again before you "
            f"edit them. `{command} show {adaptation.undo[0]}` has what was taken back."
        )
    if adaptation.kind in ("reorder", "insert", "remove"):
        return f"Knockon revised the plan ({adaptation.kind}). {reason}"
    is_for_agent = adaptation.kind == "resume" or adaptation.trigger == "trend"
    return f"Knockon: {reason}" if is_for_agent else ""


def _listed(names: Sequence[str]) -> str:
    return listed([name[:100] for name in names], _MAX_LISTED)
