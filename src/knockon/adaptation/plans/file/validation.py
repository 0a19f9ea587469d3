"""Checks a plan against the workspace, and works out what each step stands on."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from knockon.adaptation.plans.decide.ordering import Order, better_order
from knockon.adaptation.plans.decide.ordering_precedence import Precedence
from knockon.adaptation.plans.file.commands import calls_in, installs, outlives_copy
from knockon.adaptation.plans.file.faults import Fault, Remarks, Spot
from knockon.adaptation.plans.file.reading import Written, read_into
from knockon.adaptation.plans.file.validation_claims import Claims, is_sound
from knockon.adaptation.plans.file.validation_runnable import Runnable
from knockon.adaptation.plans.file.workspace_facts import Inventory
from knockon.adaptation.plans.file.workspace_facts_knock_ons import Forgotten, KnockOns
from knockon.codemap.imports_dependents import Dependents
from knockon.codemap.outline import Outline
from knockon.gate.gate import rule_on
from knockon.gate.ruling import GateContext, Ruling
from knockon.schemas.calls import Proposal
from knockon.schemas.plans import Contract, Footing, Step
from knockon.schemas.tree import Tree

__all__ = ["Forgotten", "Site", "Vetted", "vet"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Site:
    """The workspace as it is. None of it may change during `vet`."""

    tree: Tree
    dependents: Dependents
    """Caught up with `tree`."""
    outline: Callable[[str], Outline]
    """By blob, as `read` is."""
    read: Callable[[str], bytes]
    ground: GateContext
    path: str
    """The PATH that commands get."""
    risk: Callable[[str, Sequence[str]], float]
    """That a command which writes these paths causes a finding."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Vetted:
    written: Written | None = None
    """`None` if there is any fault. Its steps have their footing, and respect `after`."""
    faults: tuple[Fault, ...] = ()
    warnings: tuple[Fault, ...] = ()
    forgotten: tuple[Forgotten, ...] = ()
    order: Order | None = None
    """A proposal, which `written` does not follow."""


def vet(
    text: str, site: Site, *, driver: Literal["run", "agent"], finished: Collection[str] = ()
) -> Vetted:
    """Finds every fault at once. Runs no command, and may be called from any thread.

    `finished` names steps that an earlier run carried out, so that their files may have gone.
    """
    remarks = Remarks()
    written = read_into(text, remarks)
    if written is None:
        return Vetted(faults=tuple(remarks.faults))
    inventory = Inventory(site.tree, site.ground, site.outline, site.read)
    given = written.contract
    contract = replace(
        given,
        scope=tuple(p for p in given.scope if is_sound(Spot("", "scope", p), remarks)),
        off_limits=tuple(
            p for p in given.off_limits if is_sound(Spot("", "off_limits", p), remarks)
        ),
    )
    steps = [_respelled(step, inventory, remarks) for step in written.steps]
    created = [path for step in steps for path in step.touches if path not in site.tree]
    knock_ons = KnockOns(inventory, site.dependents, site.outline, created)
    rulings = {step.id: _ruling(step.run, site) for step in steps if step.run}
    changes = {name: _lasting(ruling, inventory) for name, ruling in rulings.items()}
    steps = [
        _grounded(step, rulings.get(step.id), changes.get(step.id, ()), site, inventory, knock_ons)
        for step in steps
    ]
    made = [path for step in steps for path in (*step.touches, *changes.get(step.id, ()))]

    precedence = Precedence(steps, remarks)
    claims = Claims(contract, steps, inventory, precedence, remarks, finished=finished)
    adds = any(installs(c) for s in steps if s.in_place for c in calls_in(s.run, site.ground))
    runnable = Runnable(inventory, remarks, path=site.path, made=made, installs=adds)
    claims.check_off_limits()
    for spot, command in _checks(contract, steps):
        if runnable.check(spot, command) and (ruling := _ruling(command, site)).decision != "allow":
            remarks.fault(spot, f"A check runs unasked, so it must be harmless. {ruling.reason}")
    for step in steps:
        claims.check(step)
        spot = Spot(step.id, "run")
        if step.run and runnable.run(spot, step.run, finished=step.id in finished):
            removed = {d.path for d in rulings[step.id].drafts if d.delete or d.moved_to}
            claims.check_writes(step, changes[step.id], removed)
            _note_ruling(spot, rulings[step.id], remarks, finished=step.id in finished)
        elif not step.run and driver == "run" and spot not in remarks.unread:
            remarks.fault(
                spot,
                "It is missing, so the step is an agent's. Give it a command, or use "
                "`knockon plan load` to govern an attached agent.",
            )

    ordered = () if remarks.faults else tuple(precedence.in_order())
    return Vetted(
        written=Written(contract, ordered) if ordered else None,
        faults=tuple(remarks.faults),
        warnings=tuple(remarks.warnings),
        forgotten=knock_ons.forgotten([s for s in steps if s.id not in finished], tuple(made)),
        order=better_order([replace(s, state="done") if s.id in finished else s for s in ordered]),
    )


def _respelled(step: Step, inventory: Inventory, remarks: Remarks) -> Step:
    """With paths as the tree spells them, and without patterns that cannot be matched."""

    def usable(key: str, entries: Sequence[str]) -> tuple[str, ...]:
        kept: dict[str, None] = {}
        for entry in entries:
            spot = Spot(step.id, "creates" if entry in step.creates else key, entry)
            spelled = inventory.spelled(entry)
            remarks.lines.setdefault(spot._replace(entry=spelled), remarks.lines.get(spot))
            if is_sound(spot, remarks):
                kept[spelled] = None
        return tuple(kept)

    return replace(
        step,
        creates=usable("creates", step.creates),
        touches=usable("touches", step.touches),
        symbols=usable("symbols", step.symbols),
    )


def _checks(contract: Contract, steps: Sequence[Step]) -> list[tuple[Spot, str]]:
    return [
        *((Spot("", "acceptance", command), command) for command in contract.acceptance),
        *((Spot("", "invariants", command), command) for command in contract.invariants),
        *((Spot(step.id, "done_when"), step.done_when) for step in steps if step.done_when),
    ]


def _ruling(command: str, site: Site) -> Ruling:
    return rule_on(Proposal(tool="exec", command=command), site.ground)


def _note_ruling(spot: Spot, ruling: Ruling, remarks: Remarks, *, finished: bool) -> None:
    if ruling.decision == "deny":
        remarks.fault(spot, f"The gate denies it. {ruling.reason} Change the command.")
    elif ruling.decision == "ask" and not finished:
        remarks.warn(spot, f"The plan will pause here for approval. {ruling.reason}")


def _lasting(ruling: Ruling, inventory: Inventory) -> tuple[str, ...]:
    """What a command plainly changes, but for files that it only makes in passing."""
    gone: set[str] = set()
    for draft in ruling.drafts:
        gone -= {draft.path, draft.moved_to}
        if (draft.delete or draft.moved_to) and not inventory.exists(draft.path):
            gone.add(draft.path)
    return tuple(path for path in ruling.writes if path not in gone)


def _grounded(
    step: Step,
    ruling: Ruling | None,
    changes: tuple[str, ...],
    site: Site,
    inventory: Inventory,
    knock_ons: KnockOns,
) -> Step:
    writes = step.touches or changes
    footing = Footing(
        writes=writes,
        opaque=not step.touches and (ruling is None or ruling.opaque),
        uses=knock_ons.uses(writes),
        reach=knock_ons.reach(writes),
        risk=site.risk(step.run, writes),
        hazard=ruling.reason if ruling and ruling.decision == "ask" else "",
    )
    unseen = any(map(inventory.unprotected, (*step.touches, *changes)))
    lost_in_copy = ruling is not None and (unseen or outlives_copy(step.run, site.ground))
    return replace(step, footing=footing, in_place=step.in_place or lost_in_copy)
