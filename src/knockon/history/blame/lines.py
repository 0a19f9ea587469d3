"""Hashes a file's lines, and finds them in another version by those hashes and their neighbours."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from functools import cached_property, lru_cache

from knockon.schemas.authorship import HASH_CHARS, HIDDEN
from knockon.text import without_mark
from knockon.workspace.diff.hunks import Hunk, find_hunks

MAX_FILE_BYTES = 1_000_000
CONTEXT_LINES = 3

_MAX_COMPARISONS = 40_000
_LONGEST_LINE = 2000
_TOKEN = re.compile(rb""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[\w\x80-\xff]+|\S""")
_WORD = re.compile(rb"[\w\x80-\xff]+")
_KEYWORDS = frozenset(
    b"return raise throw yield await pass break continue else try except catch finally end self "
    b"None null nil undefined True true False false 0 1 e err error exc result value from".split()
)

DISTINCTIVE = 14
"""From this much substance, a line needs fewer of its neighbours to be recognised."""
_UNMISTAKABLE = 40
_MAX_NEIGHBOUR_COMPARISONS = 2500


class Text:
    """A file as blame sees it: the lines that are not blank, with their numbers and hashes."""

    def __init__(self, content: bytes) -> None:
        every = without_mark(content).split(b"\n")
        self.length = len(every) if every[-1] else len(every) - 1
        """Blank lines included."""
        self.numbers = [number for number, line in enumerate(every, start=1) if line.strip()]
        self.lines = [every[number - 1].rstrip() for number in self.numbers]

    @cached_property
    def hashes(self) -> list[str]:
        return [line_hash(line) for line in self.lines]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256("".join(self.hashes).encode()).hexdigest()[:16]


def line_hash(line: bytes) -> str:
    """Spacing counts only inside quotes, and between two words."""
    return _hash_of_tokens(line) if len(line) <= _LONGEST_LINE else _hash(line.strip())


@lru_cache(maxsize=10_000)
def _hash_of_tokens(line: bytes) -> str:
    return _hash(b" ".join(_TOKEN.findall(line)))


def _hash(said: bytes) -> str:
    return hashlib.sha256(said).hexdigest()[:HASH_CHARS]


def split_hashes(joined: str) -> list[str]:
    return [joined[at : at + HASH_CHARS] for at in range(0, len(joined), HASH_CHARS)]


def substance(line: bytes) -> int:
    """How many letters and digits set it apart. `return None` has none."""
    return sum(len(word) for word in _WORD.findall(line) if word not in _KEYWORDS)


def differences(old: Text, new: Text) -> list[Hunk]:
    """In order. A line that was only reindented is among them."""
    hunks: list[Hunk] = []
    for coarse in find_hunks(old.lines, new.lines):
        for hunk in _refined(old, new, coarse):
            hunks.append(_at_paragraph(new, hunk, hunks[-1].new_stop if hunks else 0))
    return hunks


def _refined(old: Text, new: Text, hunk: Hunk) -> list[Hunk]:
    """Lines that stayed are no part of a change, even if none of them is unique."""
    gone = old.lines[hunk.old_start : hunk.old_stop]
    come = new.lines[hunk.new_start : hunk.new_stop]
    if set(gone).isdisjoint(come) or len(gone) * len(come) > _MAX_COMPARISONS:
        return [hunk]
    a, b = hunk.old_start, hunk.new_start
    opcodes = SequenceMatcher(None, gone, come, autojunk=False).get_opcodes()
    return [Hunk(a + i, a + j, b + k, b + m) for tag, i, j, k, m in opcodes if tag != "equal"]


def _at_paragraph(new: Text, hunk: Hunk, floor: int) -> Hunk:
    """A block that begins like the one after it could lie a little higher, and mostly does."""
    if hunk.old_start < hunk.old_stop:
        return hunk
    for up in range(min(hunk.new_start - floor, CONTEXT_LINES) + 1):
        start, stop = hunk.new_start - up, hunk.new_stop - up
        if up and new.lines[start] != new.lines[stop]:
            break
        if start == 0 or new.numbers[start] - new.numbers[start - 1] > 1:
            return Hunk(*(edge - up for edge in hunk))
    return hunk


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
    above, below = (_shared(ours, at, theirs, twin, by) for by in (-1, 1))
    if weight >= DISTINCTIVE:
        enough = weight >= _UNMISTAKABLE or above >= 1 or below >= 2
    else:
        enough = above >= 1 and above + below >= CONTEXT_LINES
    return 1 + 2 * above + below if enough else 0


def _shared(ours: Sequence[str], at: int, theirs: Sequence[str], twin: int, by: int) -> int:
    """How many neighbours in a row agree. The file's edge counts as one."""
    for count in range(CONTEXT_LINES):
        at, twin = at + by, twin + by
        outside = [not 0 <= at < len(ours), not 0 <= twin < len(theirs)]
        if any(outside):
            return count + 1 if all(outside) else count
        if ours[at] != theirs[twin] or ours[at] == HIDDEN:
            return count
    return CONTEXT_LINES


def _best(fits: Mapping[int, int]) -> int | None:
    top = max(fits.values())
    best = [at for at, fit in fits.items() if fit == top]
    return best[0] if top and len(best) == 1 else None
