"""What to do about a step whose attempt failed, and which other step it seems to need. Pure."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from posixpath import basename, splitext

from knockon.adaptation.decisions import rollback
from knockon.adaptation.plans.decide.situation import (
    Situation,
    dependents,
    is_current,
    is_verified,
    live,
)
from knockon.adaptation.plans.scope import covers, is_pattern
from knockon.schemas.plans import Adaptation, Dependency, Plan, Step, Subject

_FINAL = ("scope", "unsafe")
NAMED = 0.8
"""The failure names something that the other step makes."""
NEAR = 0.5
"""The other step changes a file that the failure has to do with."""

_QUOTED = re.compile(r"""['"`]([\w./-]{2,200})['"`]""")
_MISSING = re.compile(r"No module named '(?:[\w.]*\.)?(\w+)'")


def retry(situation: Situation) -> Adaptation | None:
    """Move a step that failed behind what it seems to need. It runs again only after a change."""
    plan = situation.plan
    for step in plan.steps:
        if step.state == "stumbled" and step.stumble:
            if step.actions:  # It ran in the workspace itself.
                return _clear_away(situation, step)
            if step.stumble.kind in _FINAL or step.attempts > plan.policy.retries or step.mends:
                return _abandon(plan, step)
            if decision := _postpone(plan, step):
                return decision
    return None


def give_up(situation: Situation) -> Adaptation | None:
    """Once nothing else can change, a step that failed would only fail again."""
    plan = situation.plan
    if live(plan) or not is_current(plan):
        return None
    stuck = (step for step in plan.steps if step.is_open and step.stumble)
    return next((_abandon(plan, step) for step in stuck), None)


def second_chance(situation: Situation) -> Adaptation | None:
    """Acceptance fails: try again a step that did nothing, or was undone, before later ones ran."""
    plan = situation.plan
    if not is_verified(plan) or plan.accepted or "reorder" not in plan.contract.adapt:
        return None
    for step in plan.steps:
        # One that plainly writes no file has done its work outside the workspace.
        may_write = step.footing.writes or step.footing.opaque
        should_write = may_write and not (step.done_when or step.in_place)
        did_nothing = step.state == "done" and should_write and not step.actions
        was_undone = step.state == "rolled_back" and step.stumble is None
        subject = Subject.key("again", step.id)
        if not (step.run and (did_nothing or was_undone)) or step.origin != "plan":
            continue
        later = [other.id for other in _landed_since(plan, step)]
        if later and step.attempts <= plan.policy.retries and not situation.has_tried(subject):
            outcome = "changed nothing" if did_nothing else "was rolled back"
            return Adaptation(
                kind="reorder",
                trigger="miss",
                subject=subject,
                reason=f"Acceptance fails, and {step.id} {outcome} before {', '.join(later)} ran. "
                "It is tried once more, after them.",
                evidence=(f"snapshot:{plan.readings[-1].snapshot}",),
                step=step.id,
                order=behind(plan, step, later),
                requeue=True,
            )
    return None


def behind(plan: Plan, step: Step, others: list[str]) -> tuple[str, ...]:
    """The order with `step`, and all that comes after it, moved just past the last of `others`."""
    names = [each.id for each in plan.steps]
    moving = {step.id, *dependents(plan, step)}
    end = max(names.index(name) for name in (step.id, *others)) + 1
    return (*sorted(names[:end], key=moving.__contains__), *names[end:])


def candidates(plan: Plan, step: Step) -> list[Step]:
    """The steps that could still run before it."""
    below = dependents(plan, step)
    return [each for each in live(plan) if each.id != step.id and each.id not in below]


def _landed_since(plan: Plan, step: Step) -> list[Step]:
    below = {step.id, *dependents(plan, step)}
    landed = (each for each in plan.steps if each.actions and each.id not in below)
    return [each for each in landed if (each.ended_at or 0) > (step.began_at or 0)]


def _postpone(plan: Plan, step: Step) -> Adaptation | None:
    stumble = step.stumble
    assert stumble
    others = candidates(plan, step)
    has_changed = step.tried_after != plan.progress
    meanwhile = _landed_since(plan, step)
    text = f"{stumble.text}\n{stumble.detail}"
    need = prerequisite(step, [*meanwhile, *others] if has_changed else others, text, stumble.paths)
    waited_for = {other.id for other in others}
    known = (d for d in reversed(plan.dependencies) if (d.source, d.kind) == (step.id, "needs"))
    need = next((each for each in known if each.target in waited_for), need)
    if others and step.attempts >= plan.policy.retries:  # The last try is not spent on a guess.
        need = None
    if stumble.kind == "conflict" and meanwhile:
        need = Dependency(source=step.id, target=meanwhile[-1].id, kind="overlaps", strength=1)
    if need:
        first, when = [need.target], f"after {need.target}, which it seems to depend on"
    elif others:
        first, when = [other.id for other in others], "once the other steps have run"
    elif has_changed or stumble.kind == "conflict":
        first, when = [], "since the workspace has changed"
    else:
        return None
    return Adaptation(
        kind="reorder",
        trigger="signal",
        subject=Subject.key("retry", step.id, step.attempts),
        reason=f"{stumble.text} {step.id} is tried again {when}.",
        evidence=(stumble.action,),
        step=step.id,
        order=behind(plan, step, first),
        requeue=True,
        dependencies=(need,) if need else (),
    )


def _clear_away(situation: Situation, step: Step) -> Adaptation:
    assert step.stumble
    subject = Subject.key("undo", step.actions[-1])
    if situation.has_tried(subject):
        return _abandon(situation.plan, step)
    reason = f"{step.stumble.text} What it wrote is taken back."
    return replace(rollback(step, subject, reason), requeue=True)


def _abandon(plan: Plan, step: Step) -> Adaptation:
    stumble = step.stumble
    assert stumble
    is_harmful = stumble.kind in ("invariant", "undone") and plan.contract.rollback == "undo"
    tries = f" It was tried {step.attempts} times." if step.attempts > 1 else ""
    kept = "What it wrote is still there." if step.actions else "None of its work was kept."
    return Adaptation(
        kind="rollback" if is_harmful and not step.actions else "escalate",
        trigger="limit" if step.attempts > plan.policy.retries else "signal",
        subject=Subject.key("abandon", step.id, step.attempts),
        reason=f"{stumble.text}{tries} {kept}",
        evidence=(stumble.action,),
        step=step.id,
    )


def prerequisite(
    step: Step, others: Sequence[Step], text: str, paths: Collection[str]
) -> Dependency | None:
    """The likeliest of `others`. `text` and `paths` are the failure's evidence."""
    names = {part for quoted in _QUOTED.findall(text) for part in re.split("[./]", quoted)}
    names -= {"", *_symbol_names([*step.symbols, *step.creates])}
    scored = [(_likelihood(step, other, text, names, paths), other) for other in others]
    strength, best = max(scored, key=lambda pair: pair[0], default=(0, step))
    if not strength:
        return None
    return Dependency(source=step.id, target=best.id, kind="needs", strength=strength)


def _likelihood(
    step: Step, other: Step, text: str, names: Collection[str], paths: Collection[str]
) -> float:
    made = [path for path in other.creates if "::" not in path and not is_pattern(path)]
    if (
        any(basename(path) in text or _module(path) in names for path in made)
        or any(name in names for name in _symbol_names(other.creates))
        or any(_defines(other.run, name) for name in names)
        or any(_writes_module(other, name) for name in _MISSING.findall(text))
    ):
        return NAMED
    near = (*paths, *step.footing.uses, *step.footing.writes)
    return NEAR if any(covers(other.footing.writes, path) for path in near) else 0


def _writes_module(step: Step, name: str) -> bool:
    """For a step that does not declare what it creates."""
    named = " ".join([step.run, *step.footing.writes])
    return bool(re.search(rf"\b{name}(/__init__)?\.py\b", named))


def _module(path: str) -> str:
    return basename(splitext(path)[0].removesuffix("/__init__"))


def _symbol_names(symbols: Sequence[str]) -> list[str]:
    return [re.split("::|[.]", each)[-1] for each in symbols if "::" in each]


def _defines(command: str, name: str) -> bool:
    if name not in command:
        return False
    word = re.escape(name)
    opening = r"(?:def|class|function|const|let|fn|func)"
    return bool(re.search(rf"{opening} {word}\b|(?:^|\\n|['\"\s]){word}(?::[^=\n]+)? = ", command))
