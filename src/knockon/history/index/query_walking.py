"""Finds the positions that are on every one of several lists, with a bound on the work.

Each round reads as many positions from every list. The list that gets furthest is the sparsest
there, and only its positions are looked for in the others. So no counts need be kept to choose it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from knockon.history.index.rows import Kind, Position, list_prefix, position_from
from knockon.store.kv import Driver, Transaction, pack

READ_COST = 10
"""Of going to the database, in keys."""
_LEAST, _MOST = 16, 256


@dataclass(frozen=True, slots=True)
class _Stretch:
    """The next positions of a group of lists, packed, so that they compare as bytes."""

    prefixes: list[bytes]
    positions: list[bytes]
    is_last: bool


class Walk:
    """`terms` are groups of lists: a position must be on some list of every group.

    It goes from `low` to `high`, both included, or back. Afterwards `cut_at` is the last position
    that it dealt with if the budget ran out, and `None` if it did not. `wanted` is about how many
    positions will be taken.
    """

    def __init__(
        self,
        driver: Driver,
        kind: Kind,
        terms: Sequence[Sequence[str]],
        low: Position,
        high: Position,
        *,
        reverse: bool,
        budget: int,
        wanted: int,
    ) -> None:
        self.budget = budget
        self.cut_at: Position | None = None
        self._driver = driver
        self._groups = [[list_prefix(kind, name) for name in each] for each in terms]
        self._begin, self._end = pack(*low), pack(*high) + b"\0"
        self._reverse = reverse
        self._size = min(_MOST, max(_LEAST, wanted))

    def __iter__(self) -> Iterator[Position]:
        while self._begin < self._end:
            found, reached, cost = self._driver.read(self._round)
            self.budget -= cost
            yield from map(position_from, found)
            if reached is None:
                return
            if self.budget <= 0:
                self.cut_at = position_from(reached)
                return
            if self._reverse:
                self._end = reached
            else:
                self._begin = reached + b"\0"
            self._size = min(_MOST, 2 * self._size)

    def _round(self, tx: Transaction) -> tuple[list[bytes], bytes | None, int]:
        """The positions found, how far the round got unless to the end, and what it cost."""
        stretches = [self._read(tx, prefixes) for prefixes in self._groups]
        cost = sum(READ_COST * len(each.prefixes) + len(each.positions) for each in stretches)
        whole = sorted((s for s in stretches if s.is_last), key=lambda each: len(each.positions))
        cut = [each for each in stretches if not each.is_last]
        cut.sort(key=lambda each: each.positions[-1], reverse=not self._reverse)
        sparsest, *others = whole + cut
        found = sparsest.positions
        for other in others:
            listed = set(other.positions)
            unread = [] if other.is_last else self._past(other.positions[-1], found)
            for prefix in other.prefixes if unread else ():
                values = tx.get_many([prefix + each for each in unread])
                listed.update(at for at, v in zip(unread, values, strict=True) if v is not None)
                cost += READ_COST + len(unread)
            found = [each for each in found if each in listed]
        return found, None if sparsest.is_last else sparsest.positions[-1], cost

    def _read(self, tx: Transaction, prefixes: list[bytes]) -> _Stretch:
        positions: set[bytes] = set()
        for prefix in prefixes:
            keys, start = (prefix + self._begin, prefix + self._end), len(prefix)
            rows = tx.range(*keys, limit=self._size, reverse=self._reverse)
            positions.update([key[start:] for key, _ in rows])
        nearest = sorted(positions, reverse=self._reverse)[: self._size]
        return _Stretch(prefixes, nearest, is_last=len(positions) < self._size)

    def _past(self, mark: bytes, positions: list[bytes]) -> list[bytes]:
        return [each for each in positions if (each < mark if self._reverse else each > mark)]
