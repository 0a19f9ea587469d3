"""Finds the positions that are on every one of several lists, with a bound on the work.

Each list in turn skips to the furthest position that another has reached. So the sparsest one sets
the pace wherever it is the sparsest, and no counts need be kept to choose it.
"""

from collections import deque
from collections.abc import Iterator, Sequence

from knockon.history.rows import Kind, Position, list_prefix, position_from
from knockon.store.kv import Driver, pack

READ_COST = 10
"""Of going to the database, in keys."""
_LEAST, _MOST = 4, 256


class Walk:
    """`terms` are groups of lists: a position must be on some list of every group.

    It goes from `low` to `high`, both included, or back. Afterwards `cut_at` is the last position
    that it dealt with if the budget ran out, and `None` if it did not.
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
    ) -> None:
        self.driver = driver
        self.low, self.high, self.reverse = low, high, reverse
        self.budget = budget
        self.cut_at: Position | None = None
        self._groups = [[_List(self, list_prefix(kind, name)) for name in each] for each in terms]

    def __iter__(self) -> Iterator[Position]:
        nearest, step = (max, -1) if self.reverse else (min, 1)
        bound = self.high if self.reverse else self.low
        candidate: Position | None = None
        turn = agreed = 0
        while True:
            group = self._groups[turn % len(self._groups)]
            heads = [head for each in group if (head := each.seek(bound))]
            if not heads:
                return
            head, done = nearest(heads), None
            if head != candidate:
                done, candidate, bound, agreed = candidate, head, head, 0
            turn, agreed = turn + 1, agreed + 1
            if agreed == len(self._groups):
                yield head
                done, candidate = head, None
                bound = Position(head.place, head.store, head.number + step)
            if done and self.budget <= 0:
                self.cut_at = done
                return


class _List:
    """Reads ahead by as much as its last reading proved to be of use."""

    def __init__(self, walk: Walk, prefix: bytes) -> None:
        self._walk = walk
        self._prefix = prefix
        self._ahead: deque[Position] = deque()
        self._is_last = False
        self._seeks = 16

    def seek(self, bound: Position) -> Position | None:
        """The first position at or past `bound`, which never moves back."""
        ahead, reverse = self._ahead, self._walk.reverse
        while ahead and (ahead[0] > bound if reverse else ahead[0] < bound):
            ahead.popleft()
        if not (ahead or self._is_last):
            self._read(bound)
        self._seeks += 1
        return ahead[0] if ahead else None

    def _read(self, bound: Position) -> None:
        walk, prefix = self._walk, self._prefix
        low, high = (walk.low, bound) if walk.reverse else (bound, walk.high)
        limit, self._seeks = min(_MOST, max(_LEAST, 2 * self._seeks)), 0
        keys = (prefix + pack(*low), prefix + pack(*high) + b"\0")
        rows = []
        if low <= high:
            rows = walk.driver.read(lambda tx: tx.range(*keys, limit=limit, reverse=walk.reverse))
        self._ahead.extend(position_from(key[len(prefix) :]) for key, _ in rows)
        self._is_last = len(rows) < limit
        walk.budget -= READ_COST + len(rows)
