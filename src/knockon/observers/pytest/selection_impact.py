"""How likely the changes since one edition are to have touched a test."""

import os
import re
from collections.abc import Callable, Mapping

from knockon.observers.pytest.launch_arguments import is_config
from knockon.observers.pytest.past_runs import ENVIRONMENT, PastResult, PastRuns
from knockon.observers.pytest.results_notes import ELSEWHERE, symbol
from knockon.observers.pytest.selection_revision import compare, functions_naming

Read = Callable[[str], bytes]
"""A blob's content; empty if it is not to be had."""

_RAN_IT = 1.0
_NAMES_IT = 0.4
_NEARBY = 0.1
_UNSEEN = 0.03
_ANYTHING = 0.01
_MAX_COMPARED = 200
_MAX_NAMES = 30
_PROSE = (".md", ".rst")
_PIECE = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")


def pieces(text: str) -> set[str]:
    return {piece.lower().removesuffix("s") for piece in _PIECE.findall(text)} - {"test"}


class Impact:
    def __init__(self, memory: PastRuns, delta: Mapping[str, str] | None, read: Read) -> None:
        self._memory = memory
        self._read = read
        self._masks: dict[float, int] = {}
        self._functions: set[tuple[str, str]] = set()
        self._revised: set[str] = set()
        self._floors: dict[str, float] = {}
        """What holds for every test whose path starts so."""
        self._names: set[str] = set()
        self._topic: set[str] = set()
        self._unseen = self._added = False
        self._of_reach: dict[int, float] = {}
        self._of_file: dict[str, tuple[float, float]] = {}
        if delta is None or len(delta) > _MAX_COMPARED:
            self._floor("", _ANYTHING)
            return
        for path, old in delta.items():
            self._take(path, old, memory.tree.get(path, ""))
        if self._unseen:
            self._hit(memory.mask(ELSEWHERE[0]), _UNSEEN)

    def on(self, path: str, record: PastResult) -> float:
        """Zero if the test is not due."""
        if path not in self._of_file:
            self._of_file[path] = self._on_file(path)
        floor, affinity = self._of_file[path]
        if record.reach is None:
            chance = _UNSEEN * self._unseen
        elif (known := self._of_reach.get(record.reach)) is not None:
            chance = known
        else:
            chance = self._of_reach[record.reach] = self._on_reach(record.reach)
        if path in self._revised and (path, symbol(record.name)) in self._functions:
            chance = 2 * _RAN_IT
        # A failing test never reached the file that it lacked.
        chance += floor + _ANYTHING * (record.failed and self._added)
        if not chance:
            return 0
        return chance * affinity * (1 + len(self._topic & pieces(symbol(record.name))))

    def _on_reach(self, reach: int) -> float:
        weight = sum(weight for weight, mask in self._masks.items() if reach & mask)
        # A test that runs little else is probably about this code, and checks it closely.
        return float(weight / (1 + reach.bit_count()) ** 0.25)

    def _on_file(self, path: str) -> tuple[float, float]:
        floor = max((w for start, w in self._floors.items() if path.startswith(start)), default=0)
        if floor and 0 < len(self._names) <= _MAX_NAMES:
            content = self._read(self._memory.tree[path])
            floor += _NEARBY * any(name.encode() in content for name in self._names)
        return floor, 1 + bool(self._topic & pieces(os.path.basename(path)))

    def _take(self, path: str, old: str, new: str) -> None:
        self._added |= not old
        self._topic |= pieces(os.path.basename(path).partition(".")[0])
        if path == ENVIRONMENT or is_config(path) or path.endswith((".so", ".pyd", ".pth")):
            self._floor("", _ANYTHING)
        elif path.endswith(".py"):
            self._take_code(path, self._read(old), self._read(new))
        else:
            self._take_data(path, came_or_went=not (old and new))

    def _take_data(self, path: str, *, came_or_went: bool) -> None:
        memory = self._memory
        self._hit(opened := memory.mask(path), _RAN_IT)
        self._floor(path, _RAN_IT)
        self._unseen |= not path.endswith(_PROSE)
        if came_or_went and (folder := os.path.dirname(path)):
            # Whatever reads its neighbours may list the folder.
            for other in memory.paths():
                if os.path.dirname(other) == folder:
                    self._hit(neighbour := memory.mask(other, [""]), _NEARBY)
                    opened |= neighbour
        if opened & (memory.at_import or 0):
            self._floor("", _ANYTHING)
            self._names.add(os.path.basename(path))

    def _take_code(self, path: str, before: bytes, after: bytes) -> None:
        memory = self._memory
        revision = compare(before, after)
        if not (revision.functions or revision.structural):
            return
        self._unseen = True
        self._revised.add(path)
        self._functions.update((path, name) for name in revision.functions)
        self._topic |= pieces(" ".join([*revision.functions, *revision.names]))
        self._hit(ran := memory.mask(path, revision.functions), _RAN_IT)
        if 0 < len(revision.names) <= _MAX_NAMES:
            self._hit(memory.mask(path, functions_naming(after, revision.names)), _NAMES_IT)
        folder, name = os.path.split(path)
        if name == "conftest.py":
            # A new fixture may override another, and a hook runs outside any test.
            if revision.structural or revision.names or "pytest_" in " ".join(revision.functions):
                self._floor(folder and folder + "/", _ANYTHING)
                self._names |= revision.names
        elif revision.structural or ran & (memory.at_import or 0):
            self._hit(anywhere := memory.mask(path), _NEARBY)
            self._floor(path, _NEARBY)
            self._names |= revision.names
            if path not in memory.listed and (anywhere or memory.at_import is None):
                self._floor("", _ANYTHING)

    def _hit(self, mask: int, weight: float) -> None:
        self._masks[weight] = self._masks.get(weight, 0) | mask

    def _floor(self, start: str, weight: float) -> None:
        self._floors[start] = max(weight, self._floors.get(start, 0))
