"""Calls that are proved to have broken something: too many in a row, or left at a stop. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from knockon.runtime.recording.call_identity import brief, is_own_write
from knockon.schemas.observations import SEVERITIES
from knockon.schemas.plans import Adaptation, Policy
from knockon.schemas.records import MAIN, Action, Finding
from knockon.schemas.records_silencing import may_be_meant

Guilt = Mapping[str, Sequence[Finding]]
_MAX_CITED = 100


def guilt(findings: Iterable[Finding]) -> Guilt:
    """The open, binding findings of each action that is proved to be their only cause."""
    found: dict[str, list[Finding]] = {}
    for finding in findings:
        is_binding = finding.state == "open" and not (finding.advice or finding.in_progress)
        is_proved = finding.verdict == "confirmed" and len(finding.causes) == 1
        if is_binding and is_proved and finding.track == MAIN:
            found.setdefault(finding.causes[0].action, []).append(finding)
    return found


def recent_writes(calls: Sequence[Action], policy: Policy) -> list[Action]:
    return list(filter(is_own_write, calls))[-4 * policy.trend :]


def decide_trend(
    writes: Sequence[Action],
    guilty: Guilt,
    mended_at: int,
    earlier: Sequence[Adaptation],
    policy: Policy,
) -> Adaptation | None:
    """`mended_at` is the last snapshot in which one of the session's findings was fixed."""
    names = [a.id for a in writes if a.id in guilty and (a.after or 0) >= mended_at]
    if len(names) < policy.trend:
        return None
    given = [each for each in earlier if each.subject == "trend"]
    warning = Adaptation(
        kind="warn",
        trigger="trend",
        subject="trend",
        reason=f"{len(names)} recent calls ({', '.join(names)}) have each left a confirmed "
        "problem open, and none was mended meanwhile.",
        evidence=(*names, *(guilty[name][0].id for name in names)),
    )
    if all(guilty.keys().isdisjoint(each.evidence) for each in given):
        return warning
    if policy.mode != "enforce" or len(names) < 2 * policy.trend or given[-1].kind == "pause":
        return None
    until = ("a person approves", f"fewer than {policy.trend} of those calls have problems open")
    return replace(warning, kind="pause", until=until)


def is_serious(finding: Finding, policy: Policy) -> bool:
    is_severe = SEVERITIES.index(finding.sighting.severity) >= SEVERITIES.index(policy.undo_at)
    return is_severe and not may_be_meant(finding)


def decide_rollback(
    suspects: Sequence[Action], guilty: Guilt, earlier: Sequence[Adaptation], policy: Policy
) -> Adaptation | None:
    """`suspects` are newest first. Nothing is undone twice, so what is brought back stays."""
    decided = {(each.kind, each.subject) for each in earlier}
    rollbacks = [each for each in earlier if each.kind == "rollback"]
    for each in rollbacks:
        if each.state == "refused" and ("escalate", each.subject) not in decided:
            return Adaptation(
                kind="escalate",
                trigger="signal",
                subject=each.subject,
                reason=f"{each.reason} It could not be undone. {each.note}",
                evidence=each.evidence,
            )
    for action in suspects:
        serious = [finding for finding in guilty[action.id] if is_serious(finding, policy)]
        subject = f"undo {action.id}"
        is_known = not decided.isdisjoint({("rollback", subject), ("escalate", subject)})
        if is_known or not serious or not is_own_write(action) or action.unprotected:
            continue
        first = serious[0].sighting
        more = f", and {len(serious) - 1} more" if len(serious) > 1 else ""
        problem = " ".join(f"{first.subject[:100]}: {first.message[:100]}".split())
        decision = Adaptation(
            kind="rollback",
            trigger="signal",
            subject=subject,
            reason=f"{action.id} ({brief(action)}) caused {serious[0].id} ({problem}){more}.",
            evidence=(action.id, *(finding.id for finding in serious[:_MAX_CITED])),
            undo=(action.id,),
        )
        if sum(each.state == "applied" for each in rollbacks) < policy.rollbacks:
            return decision
        limit = f"It was not undone, since `adaptation.rollbacks` allows {policy.rollbacks}."
        reason = f"{decision.reason} {limit}"
        return replace(decision, kind="escalate", trigger="limit", reason=reason, undo=())
    return None
