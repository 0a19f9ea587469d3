"""One thing that a project runs, reads or exposes, and which of them are new."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass

from knockon.schemas.observations import fingerprint


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    kind: str
    name: str
    """What it is known by, wherever it stands."""
    path: str
    line: int | None
    source: str = ""
    """Fingerprint of its code, which tells it from others of its name."""


def item(kind: str, name: str, path: str, line: int | None, code: str = "") -> Item:
    return Item(kind=kind, name=name[:200], path=path, line=line, source=code and fingerprint(code))


def counts(items: Sequence[Item], once: Container[str]) -> Counter[str]:
    """How many there are of each kind. Items of the kinds in `once` count once for each name."""
    named = {(each.kind, each.name) for each in items if each.kind in once}
    return Counter(kind for kind, _ in named) + Counter(i.kind for i in items if i.kind not in once)


def added(before: Sequence[Item], after: Sequence[Item], once: Container[str]) -> list[Item]:
    """Those of `after` that are more than `before` had. To move or reword one adds nothing."""
    known = {(each.kind, each.name) for each in before}
    firsts = {(each.kind, each.name): each for each in reversed(after) if each.kind in once}
    old, new = list(before), [each for each in after if each.kind not in once]
    likenesses: tuple[Callable[[Item], Hashable], ...] = (
        lambda each: (each.kind, each.name, each.path, each.source),
        lambda each: (each.kind, each.name, each.source),
        lambda each: (each.kind, each.name, each.path),
        lambda each: (each.kind, each.name),
    )
    for likeness in likenesses:
        old, new = _unmatched(old, new, likeness), _unmatched(new, old, likeness)
    new += [each for key, each in firsts.items() if key not in known]
    return sorted(new, key=lambda each: (each.path, each.line or 0, each.name))


def _unmatched(
    items: Sequence[Item], others: Sequence[Item], likeness: Callable[[Item], Hashable]
) -> list[Item]:
    spare = Counter(map(likeness, others))
    left = []
    for each in items:
        spare[likeness(each)] -= 1
        if spare[likeness(each)] < 0:
            left.append(each)
    return left
