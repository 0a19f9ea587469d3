"""Finds lines of one version of a file in another, by their hashes and their neighbours'. Pure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from knockon.history.blame.lines import CONTEXT_LINES
from knockon.schemas.authorship import HIDDEN

DISTINCTIVE = 14
"""From this much substance, a line needs fewer of its neighbours to be recognised."""
_UNMISTAKABLE = 40
_MAX_NEIGHBOUR_COMPARISONS = 2500


def counterparts(
    recorded: Sequence[str], present: Sequence[str], weights: Mapping[int, int]
) -> dict[int, int]:
    """Where the lines of `present` that `weights` names, each with its substance, are recorded.

    Two lines are paired only if each is the other's one best fit.
    """
    weight_of = {present[at]: weight for at, weight in weights.items() if present[at] != HIDDEN}
    theirs = _grouped(recorded, weight_of)
    found = {}
    for key, ours in _grouped(present, weight_of).items():
        twins, weight = theirs.get(key, []), weight_of[key[0]]
        if not twins or len(ours) * len(twins) > _MAX_NEIGHBOUR_COMPARISONS:
            continue
        fits = {(a, b): _fit(present, a, recorded, b, weight) for a in ours for b in twins}
        for at in filter(weights.__contains__, ours):
            twin = _best({b: fits[at, b] for b in twins})
            if twin is not None and _best({a: fits[a, twin] for a in ours}) == at:
                found[at] = twin
    return found


def _grouped(
    hashes: Sequence[str], weight_of: Mapping[str, int]
) -> dict[tuple[str, str], list[int]]:
    """A commonplace line is nothing without the line above it."""
    groups = defaultdict(list)
    for at, each in enumerate(hashes):
        if each in weight_of:
            above = hashes[at - 1] if at and weight_of[each] < DISTINCTIVE else ""
            groups[each, above].append(at)
    return groups


def _fit(ours: Sequence[str], at: int, theirs: Sequence[str], twin: int, weight: int) -> int:
    """0 if the likeness could be chance. What is above counts for more: a line belongs to it."""
    above, below = (_shared(ours, at, theirs, twin, step) for step in (-1, 1))
    if weight >= DISTINCTIVE:
        enough = weight >= _UNMISTAKABLE or above >= 1 or below >= 2
    else:
        enough = above >= 1 and above + below >= CONTEXT_LINES
    return 1 + 2 * above + below if enough else 0


def _shared(ours: Sequence[str], at: int, theirs: Sequence[str], twin: int, step: int) -> int:
    """How many neighbours in a row agree. The file's edge counts as one."""
    for count in range(CONTEXT_LINES):
        at, twin = at + step, twin + step
        outside = [not 0 <= at < len(ours), not 0 <= twin < len(theirs)]
        if any(outside):
            return count + all(outside)
        if ours[at] != theirs[twin] or ours[at] == HIDDEN:
            return count
    return CONTEXT_LINES


def _best(fits: Mapping[int, int]) -> int | None:
    top = max(fits.values())
    best = [at for at, fit in fits.items() if fit == top]
    return best[0] if top and len(best) == 1 else None
