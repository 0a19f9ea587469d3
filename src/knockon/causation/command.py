"""Proves which action makes a command fail, such as a plan's invariant or its acceptance.

A `Search` will not do, since the command may never have passed: it would find that it failed
before, and a group that it took out might hold work that the command needs.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from knockon.causation.estimate import PROVED
from knockon.schemas.records import Action, Cause, Experiment, Finding
from knockon.schemas.tree import Change


async def find_guilty(
    suspects: Sequence[Action],
    take_out: Callable[[Action], Awaitable[Sequence[Change]]],
    passes_with: Callable[[Sequence[Change]], Awaitable[bool]],
    *,
    budget_s: float,
) -> Action | None:
    """The latest suspect without which the command passes twice, and with which it fails again.

    `take_out` gives the changes that remove one from the tree, or none if that cannot be done.
    """
    deadline = time.monotonic() + budget_s
    for action in reversed(suspects):
        if action.ambiguous_with or time.monotonic() > deadline:
            continue
        undo = await take_out(action)
        seems_guilty = bool(undo) and await passes_with(undo)
        if seems_guilty and not await passes_with(()) and await passes_with(undo):
            return action
    return None


def confirmed(finding: Finding, guilty: Action, head: int) -> Finding:
    """The finding, with what `find_guilty` showed on the snapshot `head`."""
    change = f"changed {', '.join(guilty.changed[:3])}"
    cause = Cause(action=guilty.id, confidence=PROVED, mechanism=change, chain=guilty.changed[:1])
    runs = (
        Experiment(snapshot=head, presence="present", runs=2),
        Experiment(snapshot=head, without=(guilty.id,), presence="absent", runs=2),
    )
    note = f"It passes without {guilty.id}."
    return replace(finding, verdict="confirmed", causes=(cause,), experiments=runs, note=note)
