"""Which files import which."""

from collections import deque

from knockon.codemap.modules import Modules, is_test


class ImportGraph:
    """The imports of one tree, worked out as they are asked for. Guarded imports count."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._imports: dict[str, frozenset[str]] = {}

    def imports(self, path: str) -> frozenset[str]:
        """The files that `path` imports directly, with their packages' `__init__` and its own."""
        if path not in self._imports:
            modules = self._modules
            found = set(modules.packages(path)) if path.endswith((".py", ".pyi")) else set()
            for wanted in modules.outline(path).imports:
                found.update(modules.files_run_by(path, wanted))
            self._imports[path] = frozenset(found - {path})
        return self._imports[path]

    def reach(self, path: str) -> dict[str, tuple[str, ...]]:
        """Every file that `path` leads to, nearest first, with a shortest chain to it.

        A chain includes both ends, and `path` reaches itself by a chain of one. A test file also
        reaches the `conftest.py` files above it.
        """
        chains: dict[str, tuple[str, ...]] = {path: (path,)}
        pending = deque([path])
        while pending:
            current = pending.popleft()
            conftests = self._modules.conftests(current) if is_test(current) else []
            for found in (*sorted(self.imports(current)), *conftests):
                if found not in chains:
                    chains[found] = (*chains[current], found)
                    pending.append(found)
        return chains
