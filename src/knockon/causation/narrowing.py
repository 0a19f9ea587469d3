"""Finds the fewest hunks without which a check passes. `passes` runs each experiment.

Hunks are numbered from 0, the likeliest first. Taking more out is not always better, since half of
a rename fails too. So every answer is a set that was seen to pass.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeAlias

Hunks: TypeAlias = frozenset[int]
Passes: TypeAlias = Callable[[Hunks], Awaitable[bool]]
"""Whether the check passes without these hunks. It is asked the same thing more than once."""

MAX_GUILTY = 20
_TRIED_ALONE = 2


async def fewest(
    words: Sequence[frozenset[str]], passes: Passes, hints: Sequence[Hunks] = ()
) -> Hunks | None:
    """`None` if no few of them will do. The check is known to fail with all the hunks in.

    `words` has those that each hunk brought in or took out. `hints` have mended other checks.
    """
    count = len(words)
    alone = [frozenset([hunk]) for hunk in range(min(count, _TRIED_ALONE))]
    for guess in (*hints, *alone):
        if await passes(guess):
            return await _shrunk(guess, words, passes)
    if not count or not await passes(frozenset(range(count))):
        return None
    enough = await _needed(count, passes)
    return await _shrunk(enough, words, passes) if enough else None


async def _needed(count: int, passes: Passes) -> Hunks | None:
    """Again and again, bisect for the least likely hunk that has to go with those before it."""
    needed: Hunks = frozenset()
    while len(needed) < MAX_GUILTY:
        too_few, enough = 0, count
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if await passes(needed.union(range(middle))):
                enough = middle
            else:
                too_few = middle
        count = enough - 1
        needed |= {count}
        if not count or await passes(needed):
            return needed
    return None


async def _shrunk(enough: Hunks, words: Sequence[frozenset[str]], passes: Passes) -> Hunks:
    for fewer in _subsets(enough, words):
        if fewer and fewer != enough and await passes(fewer):
            return await _shrunk(fewer, words, passes)
    return enough


def _subsets(hunks: Hunks, words: Sequence[frozenset[str]]) -> Iterator[Hunks]:
    """Hunks that share a name, as a definition does with its uses, may only work together."""
    ordered = sorted(hunks)
    yield from (frozenset([hunk]) for hunk in ordered)
    for hunk in reversed(ordered):
        yield hunks - {hunk}
    for hunk in reversed(ordered):
        yield hunks - {other for other in hunks if words[hunk] & words[other]}
