"""Finds what still refers to a Python module or symbol that the work removed or renamed."""

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from posixpath import basename

from knockon.codemap.modules import Module, Modules, folders_above
from knockon.codemap.outline import Guard, Import, Outline
from knockon.codemap.parsing import parse
from knockon.codemap.scanner import last_name
from knockon.missions.verify.work import Work
from knockon.project.file_kinds import is_for_tests
from knockon.schemas.tree import Tree

_DOTTED = re.compile(r"(?<![\w./-])[^\W\d]\w*+(?:[.:][^\W\d]\w*+)++(?![/-])|(?<=-m )[^\W\d]\w*")
_SETTINGS = re.compile(
    r"\.(toml|cfg|ini|ya?ml|json|conf|service|sh|mk)$|(^|/)(Makefile|Procfile|Dockerfile[^/]*)$"
)
_PROSE = (".md", ".rst", ".txt", ".adoc")
_HISTORY = re.compile(r"change(log|s)|history|news|release|[.-]lock", re.IGNORECASE)
_LOOKS_UP = frozenset(
    {"patch", "dict", "multiple", "setattr", "delattr", "import_module", "__import__"}
    | {"resolve_name", "import_string", "run_module", "include"}
)
_TAKES_MEMBER = ("object", "setattr", "delattr", "getattr", "spy")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_MAX_HOPS = 8
_PLAIN_BASES = ("object", "ABC", "Protocol", "Generic", "NamedTuple", "Enum", "Exception")


class RemovedNames:
    """The dotted names that meant something before the work, and mean nothing after it."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self.before, self.after = (_Names(work, tree) for tree in (work.before, work.after))
        self.words: set[str] = set()
        """The last names of the modules, symbols and members that were removed or moved."""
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
        is_lost = found < len(names) and self.before.within(module, names, 0) == len(names)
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
                    if each is statement or not is_method:
                        found.add(each.name)
                case ast.Name(id=name, ctx=ast.Store()) if not is_method:
                    found.add(name)
    return found


@dataclass(frozen=True, slots=True, order=True)
class Leftover:
    """A line that still names something which has gone."""

    path: str
    line: int
    name: str
    is_certain: bool

    def __str__(self) -> str:
        return f"{self.path}:{self.line} names {self.name}"


def leftovers(work: Work) -> list[Leftover]:
    """In order of path and line. It reads files, so call it in a thread."""
    gone = RemovedNames(work)
    if not gone.words:
        return []
    found: dict[tuple[str, int], Leftover] = {}
    for path in work.after:
        is_text = path.endswith(_PROSE) or _SETTINGS.search(path)
        if not (path.endswith(".py") or (is_text and not _HISTORY.search(basename(path)))):
            continue
        text = work.text(work.after, path)
        if gone.words.isdisjoint(re.findall(r"\w+", text)) or work.is_ignored(path):
            continue
        each_one = _in_text(gone, path, text) if is_text else _Source(gone, path).search(text)
        for each in sorted(each_one, key=lambda each: each.is_certain):
            if each.name:
                found[path, each.line] = each
    return sorted(found.values())


def _dotted(gone: RemovedNames, path: str, text: str) -> str:
    return gone.lost(path, re.split("[.:]", text))


def _in_text(gone: RemovedNames, path: str, text: str) -> Iterator[Leftover]:
    is_prose = path.endswith(_PROSE)
    is_data = is_for_tests(path)
    for number, line in enumerate(text.split("\n"), 1):
        for match in _DOTTED.finditer(line):
            is_comment = "#" in line[: match.start()] or line.lstrip().startswith(";")
            is_run = ":" in match[0] or line[: match.start()].endswith("-m ")
            is_plain = is_run or (match[0].count(".") > 1 and not path.endswith(".json"))
            is_certain = is_plain and not (is_prose or is_comment or is_data)
            yield Leftover(path, number, _dotted(gone, path, match[0]), is_certain)
        for word in re.findall(r"`(\w+)(?:`|\()", line) if is_prose else ():
            if word in gone.words and not gone.is_defined(word):
                yield Leftover(path, number, word, is_certain=False)


class _Source:
    """One Python file of the result."""

    def __init__(self, gone: RemovedNames, path: str) -> None:
        self._gone, self._path = gone, path
        self._outline = gone.after.modules.outline(path)
        self._parents: dict[ast.AST, ast.AST] = {}
        self._bindings: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)

    def search(self, text: str) -> Iterator[Leftover]:
        if (module := parse(text)) is None:
            return
        self._parents = {c: node for node in ast.walk(module) for c in ast.iter_child_nodes(node)}
        for node in self._parents:
            if name := _bound_by(node):
                self._bindings[next(self._scopes(node)), name].append(node)
        for each in self._outline.imports:
            names = (*each.module, each.name) if each.name not in ("", "*") else each.module
            lost = self._gone.lost(self._path, names, each.level)
            yield Leftover(self._path, each.line, lost, is_certain=each.guard < Guard.EXPECTED)
        for node in self._parents:
            if isinstance(node, ast.expr):
                name, is_certain = self._look_at(node) or ("", False)
                if name and not self._is_expected_to_fail(node):
                    yield Leftover(self._path, node.lineno, name, is_certain=is_certain)

    def _look_at(self, node: ast.expr) -> tuple[str, bool] | None:
        words = self._gone.words
        match node:
            case ast.Name(id=name, ctx=ast.Load()) if name in words:
                is_global = not (self._binders(node, name) or hasattr(builtins, name))
                return (self._gone.lost_from(self._path, [name]), True) if is_global else None
            case ast.Attribute(value=owner, attr=name, ctx=ast.Load()) if name in words:
                return self._member(owner, name)
            case ast.Constant(value=str(text)):
                return self._string(node, text)
        return None

    def _member(self, owner: ast.expr, name: str) -> tuple[str, bool] | None:
        gone = self._gone
        if lost := self._lost(owner, [name], 0):
            return lost, not self._is_tested_for(name)
        return (f".{name}", False) if name in gone.members and not gone.is_defined(name) else None

    def _lost(self, node: ast.AST | None, names: Sequence[str], hops: int) -> str:
        """What has gone of `names`, read from `node`: a module, a class, or an instance of one."""
        if isinstance(node, ast.Attribute):
            return self._lost(node.value, [node.attr, *names], hops)
        if isinstance(node, ast.Call):
            return self._lost(node.func, names, hops)
        if not isinstance(node, ast.Name) or hops > 3:
            return ""
        binders = self._binders(node, node.id)
        found = [self._through(binder, names, hops + 1) for binder in binders[:10]]
        return found[0] if found and all(found) else ""

    def _through(self, binder: ast.AST, names: Sequence[str], hops: int) -> str:
        gone, path = self._gone, self._path
        match binder, self._parents[binder]:
            case ast.alias(name=name), ast.ImportFrom(module=module, level=level):
                package = module.split(".") if module else []
                return gone.lost(path, [*package, name, *names], level)
            case ast.alias(name=name, asname=alias), _:
                return gone.lost(path, [*name.split(".")[: None if alias else 1], *names])
            case ast.ClassDef(name=name), ast.Module():
                return gone.lost_from(path, [name, *names])
            case ast.arg(arg="self" | "cls"), _:
                owner = next((n for n in self._above(binder) if isinstance(n, ast.ClassDef)), None)
                # A subclass may supply it.
                is_sure = owner and not gone.is_defined(names[0])
                return gone.lost_from(path, [owner.name, *names]) if owner and is_sure else ""
            case ast.arg(annotation=kind), _:
                return self._lost(kind, names, hops)
            case ast.Name(), (ast.Assign(value=value) | ast.AnnAssign(value=value)):
                return self._lost(value, names, hops)
        return ""

    def _string(self, node: ast.expr, text: str) -> tuple[str, bool] | None:
        gone, path, parent = self._gone, self._path, self._parents[node]
        if gone.words.isdisjoint(re.findall(r"\w+", text)):
            return None
        statement = next(each for each in self._above(node) if isinstance(each, ast.stmt))
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign) and any(
            isinstance(each, ast.Name) and each.id == "__all__"
            for each in ast.iter_child_nodes(statement)
        ):
            return gone.lost_from(path, [text]), True
        if isinstance(parent, ast.Call):
            called, arguments = last_name(parent.func), parent.args
            if any(each.arg in ("create", "raising") for each in parent.keywords):
                return None
            if called in _TAKES_MEMBER and arguments[1:2] == [node]:
                has_default = called == "getattr" and len(arguments) > 2
                return None if has_default else self._member(arguments[0], text)
            is_target = arguments[:1] == [node] and re.fullmatch(r"\w+([.:]\w+)*", text)
            if called in _LOOKS_UP and is_target:
                return _dotted(gone, path, text), True
        for match in _DOTTED.finditer(text):
            if lost := _dotted(gone, path, match[0]):
                is_entry_point = re.fullmatch(r"([\w.-]+ *= *)?[\w.]+:[\w.]+", text)
                is_setting = match[0] == text and "settings" in path and text.count(".") > 1
                is_key = isinstance(parent, ast.Dict) and node in parent.keys
                is_idle = is_key or isinstance(parent, ast.Expr | ast.Compare)
                return lost, bool(is_entry_point or is_setting) and not is_idle
        return None

    def _above(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def _scopes(self, node: ast.AST) -> Iterator[ast.AST]:
        """Those whose names `node` sees, innermost first. A method does not see its class's."""
        is_inside = False
        for each in self._above(node):
            is_own_class = isinstance(each, ast.ClassDef) and not is_inside
            if is_own_class or isinstance(each, (*_FUNCTIONS, ast.Module)):
                is_inside = True
                yield each

    def _binders(self, node: ast.AST, name: str) -> list[ast.AST]:
        found = (self._bindings.get((scope, name)) for scope in self._scopes(node))
        return next(filter(None, found), [])

    def _is_tested_for(self, name: str) -> bool:
        return any(
            isinstance(node, ast.Constant)
            and node.value == name
            and isinstance(parent, ast.Call)
            and last_name(parent.func) == "hasattr"
            for node, parent in self._parents.items()
        )

    def _is_expected_to_fail(self, node: ast.AST) -> bool:
        """As in a test which shows that the old name has gone."""
        guards: list[ast.expr] = []
        for each in self._above(node):
            if isinstance(each, ast.With):
                guards += (item.context_expr for item in each.items)
            elif isinstance(each, ast.Try):
                guards += (handler.type for handler in each.handlers if handler.type)
        caught = {last_name(each) for guard in guards for each in ast.walk(guard)}
        return not caught.isdisjoint(("AttributeError", "ImportError", "ModuleNotFoundError"))


def _bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
    return None
