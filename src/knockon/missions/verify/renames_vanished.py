"""Tells whether a dotted name meant something before the work, and nothing after it."""

import ast
from collections.abc import Sequence
from functools import cache, cached_property
from posixpath import basename

from knockon.codemap.modules import Module, Modules, folders_above
from knockon.codemap.outline import Import, Outline
from knockon.codemap.parsing import parse
from knockon.missions.verify.work import Work
from knockon.schemas.tree import Tree

_MAX_HOPS = 8
_PLAIN_BASES = ("object", "ABC", "Protocol", "Generic", "NamedTuple", "Enum", "Exception")


class Vanished:
    def __init__(self, work: Work) -> None:
        self._work = work
        self.before, self.after = (_Names(work, tree) for tree in (work.before, work.after))
        self.words: set[str] = set()
        """The last names of the modules, symbols and members that have gone from their places."""
        self.members: set[str] = set()
        for path in (change.path for change in work.changes if change.path.endswith(".py")):
            old, new = (names.modules.outline(path) for names in (self.before, self.after))
            if path not in work.after:
                self.words.add(basename(path).removesuffix(".py"))
                self.words.update(basename(folder) for folder in folders_above(path))
            if new.parsed or path not in work.after:
                self.words |= _bound_in(old) - _bound_in(new)
                lost = {s.name for s in old.symbols} - {s.name for s in new.symbols}
                classes = self.before.classes(path)
                parts = (name.rpartition(".") for name in lost)
                self.members |= {member for owner, _, member in parts if owner in classes}
        self.words = {word for word in self.words | self.members if word.isidentifier()}

    def lost(self, path: str, names: Sequence[str], level: int = 0) -> str:
        """As much of `names`, imported in `path`, as leads to what has gone. Else nothing."""
        if self.words.isdisjoint(names):
            return ""
        wanted = Import(module=tuple(names), level=level, line=0, statement_line=0)
        found = self.after.reach(path, wanted)
        if found == len(names) or self.before.reach(path, wanted) < len(names):
            return ""
        # A copy of a library may have given way to the installed one.
        if not (found or level) and self._work.is_installed(names[0]):
            return ""
        return "." * level + ".".join(names[: found + 1])

    def lost_from(self, path: str, names: Sequence[str]) -> str:
        """The same, for names that start at the top level of the file itself."""
        folders = (path.rpartition("/")[0],) if basename(path) == "__init__.py" else ()
        module = Module(file=path, folders=folders)
        found = self.after.within(module, names, 0)
        is_lost = found < len(names) == self.before.within(module, names, 0)
        return ".".join(names[: found + 1]) if is_lost and names[found] in self.words else ""

    def is_defined(self, name: str) -> bool:
        """Whether any file of the result still has a symbol with this last name."""
        return name in self._defined

    @cached_property
    def _defined(self) -> set[str]:
        outlines = map(self.after.modules.outline, self._work.after)
        return {symbol.name.rpartition(".")[2] for each in outlines for symbol in each.symbols}


def _bound_in(outline: Outline) -> set[str]:
    return {*outline.names, *(each.binds for each in outline.imports)}


class _Names:
    """How many parts of a dotted name one tree has. Where that is in doubt, it has them all."""

    def __init__(self, work: Work, tree: Tree) -> None:
        self.modules = Modules(tree, work.roots, work.codemap.outline)
        self.classes = cache(lambda path: _classes(work.text(tree, path)))

    def reach(self, path: str, wanted: Import, hops: int = 0) -> int:
        starts, rest = self.modules.starts(path, wanted)
        used = len(wanted.module) - len(rest)
        return max((used + self.within(start, rest, hops) for start in starts), default=0)

    def within(self, module: Module, names: Sequence[str], hops: int) -> int:
        if not names or module.opaque or hops > _MAX_HOPS:
            return len(names)
        if child := self.modules.child(module, names[0]):
            return 1 + self.within(child, names[1:], hops)
        return self._in_file(module.file, names, hops) if module.file else 0

    def _in_file(self, path: str, names: Sequence[str], hops: int) -> int:
        outline = self.modules.outline(path)
        if not outline.parsed:
            return len(names)
        if names[0] in outline.names:
            return len(names) if self._may_have(path, names, hops) else 1
        found = 0
        for each in outline.imports:
            if each.binds == names[0] and not self._is_of_own_child(path, each):
                # A broken re-export is reported where it stands.
                head = (*each.module, each.name) if each.name else each.module
                onward = self._onward(path, each, head, names[1:], hops)
                found = max(found, len(names) if onward is None else 1 + onward)
            elif each.binds == "*":
                onward = self._onward(path, each, each.module, names, hops)
                found = max(found, len(names) if onward is None else onward)
        return found or (len(names) if outline.dynamic else 0)

    def _is_of_own_child(self, path: str, wanted: Import) -> bool:
        """Whether it is `from . import x` in a package's `__init__`, which makes no `x`."""
        targets = self.modules.targets(path, wanted)
        return wanted.binds == wanted.name and any(t and t.file == path for t in targets)

    def _onward(
        self, path: str, via: Import, head: Sequence[str], names: Sequence[str], hops: int
    ) -> int | None:
        """How many of `names` the imported thing has. `None` if that is not in the tree."""
        wanted = Import(module=(*head, *names), level=via.level, line=0, statement_line=0)
        found = self.reach(path, wanted, hops + 1) - len(head)
        return found if found >= 0 else None

    def _may_have(self, path: str, names: Sequence[str], hops: int) -> bool:
        """Whether `names[1]` may be a member of the file's `names[0]`."""
        node = self.classes(path).get(names[0])
        if node is None or not names[1:] or hops > _MAX_HOPS:
            return True
        if not {names[1], "__getattr__", "__getattribute__"}.isdisjoint(_members(node)):
            return True
        for base in (ast.unparse(each).partition("[")[0].split(".") for each in node.bases):
            if base[-1] not in _PLAIN_BASES:
                found = self._in_file(path, [*base, names[1]], hops + 1)
                if found != len(base):
                    return True
        return False


def _classes(text: str) -> dict[str, ast.ClassDef]:
    module = parse(text)
    return {n.name: n for n in (module.body if module else ()) if isinstance(n, ast.ClassDef)}


def _members(node: ast.ClassDef) -> set[str]:
    found: set[str] = set()
    for statement in node.body:
        is_method = isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef)
        for each in ast.walk(statement):
            match each:
                case ast.Attribute(attr=name, ctx=ast.Store()):
                    found.add(name)
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    found.update([each.name] if each is statement or not is_method else [])
                case ast.Name(id=name, ctx=ast.Store()) if not is_method:
                    found.add(name)
    return found
