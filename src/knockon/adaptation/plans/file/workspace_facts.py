"""What a workspace holds of the files and symbols that a plan names, and what depends on them."""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, takewhile
from posixpath import basename, dirname, splitext
from unicodedata import normalize

from knockon.adaptation.plans.scope import covers, is_pattern
from knockon.codemap.imports import Dependents, ImportGraph
from knockon.codemap.modules import Modules
from knockon.codemap.outline import Outline
from knockon.gate.ruling import GateContext
from knockon.schemas.plans import Step
from knockon.schemas.tree import Entry, Tree, parents_of
from knockon.text import as_text

MAX_SEARCHED_BYTES = 2_000_000
MAX_NEIGHBOURS = 2_000
MAX_FORGOTTEN = 50
MAX_USES = 200
MAX_SEARCHED = 5_000
"""Looks into a file for a symbol's users, over the whole plan."""


class TreeIndex:
    """A tree's files and symbols, in the terms in which a plan names them."""

    def __init__(
        self,
        tree: Tree,
        context: GateContext,
        outline: Callable[[str], Outline],
        read: Callable[[str], bytes],
    ) -> None:
        self.tree, self.workspace = tree, context.workspace
        self._outline, self._read = outline, read
        self._unprotected = tuple(f"{each.path}/" for each in context.unprotected)
        self._matches: dict[str, list[str]] = {}

    @cached_property
    def files(self) -> list[str]:
        return sorted(path for path, entry in self.tree.items() if entry.kind != "folder")

    def spelled(self, entry: str) -> str:
        """A path or symbol, with its accents composed or not as they are in the tree."""
        path, mark, name = entry.partition("::")
        if path.isascii() or path in self.tree:
            return entry
        folder, rest = path, ""
        while folder and normalize("NFC", folder) not in self._accented:
            folder, rest = dirname(folder), f"/{basename(folder)}{rest}"
        return f"{self._accented[normalize('NFC', folder)]}{rest}{mark}{name}" if folder else entry

    def unprotected(self, path: str) -> bool:
        entry = self.tree.get(path)
        left_out = entry is not None and entry.kind == "uncaptured"
        return left_out or f"{path}/".startswith(self._unprotected)

    def exists(self, entry: str) -> bool:
        if entry in self.tree or entry == "." or self.matching(entry):
            return True
        if not self.unprotected(entry):
            return False
        return is_pattern(entry) or os.path.lexists(f"{self.workspace}/{entry}")

    def matching(self, entry: str) -> list[str]:
        """The files that a path, a folder or a pattern stands for."""
        if entry not in self._matches:
            self._matches[entry] = list(self._matching(entry))
        return self._matches[entry]

    def neighbours(self, path: str) -> Iterator[str]:
        """What a misspelt path may have been meant for."""
        name, folder = basename(path), dirname(path)
        yield from islice((p for p in self.tree if p.endswith(name)), MAX_NEIGHBOURS)
        above = folder if folder in self.tree else ""
        beside = (p for p in self.tree if p.startswith(above))
        yield from islice(beside, MAX_NEIGHBOURS)

    def outline(self, path: str) -> Outline:
        entry = self.tree.get(path)
        if entry and entry.kind == "file" and path.endswith((".py", ".pyi")):
            return self._outline(entry.blob)
        return Outline(parsed=False)

    def text(self, path: str) -> str | None:
        entry = self.tree.get(path)
        if not entry or entry.kind != "file" or entry.size > MAX_SEARCHED_BYTES:
            return None
        return normalize("NFC", as_text(self._read(entry.blob)))

    def mentions(self, path: str, word: str) -> bool:
        text = self.text(path) or ""
        return word in text and bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))

    def defines(self, path: str, name: str) -> bool:
        """True also where that cannot be told."""
        outline, parts = self.outline(path), name_parts(name)
        if not outline.parsed:
            entry = self.tree.get(path)
            if entry is None or entry.kind == "folder":
                return entry is None
            return self.text(path) is None or all(self.mentions(path, part) for part in parts)
        names = self.names(path)
        if ".".join(parts) in names or any(each.name == "*" for each in outline.imports):
            return True
        # An outline has no attributes, and does not see into an imported name.
        owned = len(parts) > 1 and parts[0] in names
        if owned and not outline.symbol(parts[0]):
            return True
        return (owned or outline.dynamic) and all(self.mentions(path, part) for part in parts)

    def names(self, path: str) -> set[str]:
        outline = self.outline(path)
        if not outline.parsed:
            return set(re.findall(r"\w{2,80}", (self.text(path) or "")[:100_000]))
        imported = (each.binds for each in outline.imports if each.binds)
        return {*outline.names, *imported, *(symbol.name for symbol in outline.symbols)}

    @cached_property
    def _accented(self) -> dict[str, str]:
        return {normalize("NFC", path): path for path in self.tree if not path.isascii()}

    def _matching(self, entry: str) -> Iterator[str]:
        if entry in self.tree and self.tree[entry].kind != "folder":
            yield entry
        elif is_pattern(entry):
            stem = re.split(r"[*?\[\\]", entry)[0] if "/" in entry else ""
            among = self._below(stem if stem.isascii() else "")
            yield from (path for path in among if covers((entry,), path))
        else:
            yield from self._below("" if entry == "." else f"{entry}/")

    def _below(self, prefix: str) -> Iterator[str]:
        files = self.files
        rest = (files[at] for at in range(bisect_left(files, prefix), len(files)))
        return takewhile(lambda path: path.startswith(prefix), rest)


def name_parts(name: str) -> list[str]:
    """Of `Cart.total`, `Cart::total` or `total()`."""
    return [part for part in re.split(r"\.|::", name.removesuffix("()")) if part] or [name]


@dataclass(frozen=True, slots=True)
class MissedDependent:
    """A file that depends on what a step changes, and that no step touches."""

    path: str
    imports: str
    """The file, or the `path::name`, that it depends on."""
    step: str


class PlanImpact:
    """What the files that a plan changes import, and what imports them."""

    def __init__(
        self, inventory: TreeIndex, dependents: Dependents, created: Sequence[str]
    ) -> None:
        self._inventory, self._dependents = inventory, dependents
        # With the plan's new files in place, an import that waits for one of them resolves.
        files = [path for path in created if path.endswith(".py") and not is_pattern(path)]
        new = dict.fromkeys(parents_of(files), Entry(kind="folder"))
        new |= dict.fromkeys(files, Entry(kind="file"))
        tree, outline = new | dependents.tree, dependents.outline
        self._graph = ImportGraph(
            Modules(tree, dependents.roots, lambda b: outline(b) if b else Outline(parsed=True))
        )

    def uses(self, writes: Sequence[str]) -> tuple[str, ...]:
        files = self._files(writes)
        used = {each for path in files[:MAX_USES] for each in self._graph.imports(path)}
        return tuple(sorted(used.difference(files))[:MAX_USES])

    def reach(self, writes: Sequence[str]) -> int:
        return len(self._dependents.all(self._files(writes)))

    def forgotten(
        self, steps: Sequence[Step], touched: Sequence[str]
    ) -> tuple[MissedDependent, ...]:
        """Users of the steps' symbols, and then importers of their files, beyond `touched`."""
        found: dict[str, MissedDependent] = {}
        users = (
            each
            for each in islice(self._candidates(steps), MAX_SEARCHED)
            if each.path not in found and self._uses_symbol(each.path, each.imports)
        )
        importers = (
            MissedDependent(user, path, step.id)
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

    def _candidates(self, steps: Sequence[Step]) -> Iterator[MissedDependent]:
        for step in steps:
            for symbol in step.symbols:
                path = symbol.partition("::")[0]
                if path.endswith(".py"):
                    others = self._dependents.all([path])
                else:
                    suffix = splitext(path)[1]
                    others = self._inventory.matching(f"*{suffix}") if suffix[1:].isalnum() else []
                yield from (
                    MissedDependent(other, symbol, step.id) for other in others if other != path
                )

    def _uses_symbol(self, user: str, symbol: str) -> bool:
        parts = name_parts(symbol.partition("::")[2])
        outline = self._inventory.outline(user)
        imported = {each.name for each in outline.imports}
        if not outline.parsed or len(parts) > 1 or "*" in imported:
            return self._inventory.mentions(user, parts[-1])
        return parts[0] in imported or any(parts[0] in use.attributes for use in outline.uses)
