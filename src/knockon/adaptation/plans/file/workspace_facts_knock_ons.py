"""What the files that a plan changes depend on, and what depends on them."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from posixpath import splitext

from knockon.adaptation.plans.file.workspace_facts import Inventory, name_parts
from knockon.adaptation.plans.scope import covers, is_pattern
from knockon.codemap.imports import ImportGraph
from knockon.codemap.imports_dependents import Dependents
from knockon.codemap.modules import Modules
from knockon.codemap.outline import Outline
from knockon.schemas.plans import Step
from knockon.schemas.tree import Entry

MAX_FORGOTTEN = 50
MAX_USES = 200
MAX_SEARCHED = 5_000
"""Looks into a file for a symbol's users, over the whole plan."""


@dataclass(frozen=True, slots=True)
class Forgotten:
    path: str
    imports: str
    """The file, or the `path::name`, that it depends on."""
    step: str


class KnockOns:
    def __init__(
        self,
        inventory: Inventory,
        dependents: Dependents,
        outline: Callable[[str], Outline],
        created: Sequence[str],
    ) -> None:
        self._inventory, self._dependents = inventory, dependents
        # With the plan's new files in place, an import that waits for one of them resolves.
        new: dict[str, Entry] = {}
        for path in created:
            if path.endswith(".py") and not is_pattern(path):
                *folders, _ = accumulate(path.split("/"), "{}/{}".format)
                new |= dict.fromkeys(folders, Entry(kind="folder")) | {path: Entry(kind="file")}
        tree = dict(ChainMap(dependents.tree, new)) if new else dependents.tree
        self._graph = ImportGraph(
            Modules(tree, dependents.roots, lambda b: outline(b) if b else Outline(parsed=True))
        )

    def uses(self, writes: Sequence[str]) -> tuple[str, ...]:
        files = self._files(writes)
        used = {each for path in files[:MAX_USES] for each in self._graph.imports(path)}
        return tuple(sorted(used.difference(files))[:MAX_USES])

    def reach(self, writes: Sequence[str]) -> int:
        return len(self._dependents.all(self._files(writes)))

    def forgotten(self, steps: Sequence[Step], touched: Sequence[str]) -> tuple[Forgotten, ...]:
        """Users of the steps' symbols, and then importers of their files, beyond `touched`."""
        found: dict[str, Forgotten] = {}
        users = (
            each
            for each in islice(self._candidates(steps), MAX_SEARCHED)
            if each.path not in found and self._uses_symbol(each.path, each.imports)
        )
        importers = (
            Forgotten(user, path, step.id)
            for step in steps
            for path in self._files(step.footing.writes)
            for user in sorted(self._dependents.direct([path]))
        )
        for each in chain(users, importers):
            if each.path not in found and not covers(touched, each.path):
                found[each.path] = each
                if len(found) == MAX_FORGOTTEN:
                    break
        return tuple(found.values())

    def _files(self, writes: Sequence[str]) -> list[str]:
        matches = (path for entry in writes for path in self._inventory.matching(entry))
        return [path for path in dict.fromkeys(matches) if path.endswith(".py")]

    def _candidates(self, steps: Sequence[Step]) -> Iterator[Forgotten]:
        for step in steps:
            for symbol in step.symbols:
                path = symbol.partition("::")[0]
                if path.endswith(".py"):
                    others = self._dependents.all([path])
                else:
                    suffix = splitext(path)[1]
                    others = self._inventory.matching(f"*{suffix}") if suffix[1:].isalnum() else []
                yield from (Forgotten(other, symbol, step.id) for other in others if other != path)

    def _uses_symbol(self, user: str, symbol: str) -> bool:
        parts = name_parts(symbol.partition("::")[2])
        outline = self._inventory.outline(user)
        imported = {each.name for each in outline.imports}
        if not outline.parsed or len(parts) > 1 or "*" in imported:
            return self._inventory.mentions(user, parts[-1])
        return parts[0] in imported or any(parts[0] in use.attributes for use in outline.uses)
