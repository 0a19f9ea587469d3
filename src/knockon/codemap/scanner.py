"""Makes a file's outline from its syntax tree.

Besides definitions and imports, it notes when each import runs, whether the code is prepared for it
to fail, and whatever makes names or modules that the source does not show.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from textwrap import dedent

from knockon.codemap.outline import Guard, Import, Outline, Symbol, Timing, Use
from knockon.codemap.parsing import decode, parse
from knockon.schemas.observations import fingerprint

MAX_SOURCE_BYTES = 4 * 2**20

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_LEAVES = (ast.Constant, ast.expr_context, ast.operator, ast.cmpop, ast.boolop, ast.unaryop)
_BLOCK_PARTS = (ast.stmt, ast.ExceptHandler, ast.match_case)
_IMPORT = re.compile(r"^(?:from[ \t]+[\w.]+[ \t]+)?import\b[ \t]*(?:\([^()]*\)|.*)", re.M)
_FAILURES = frozenset(
    {"ImportError", "ModuleNotFoundError", "AttributeError", "Exception", "BaseException"}
)
_ENVIRONMENT = re.compile(
    r"(?i:type_checking|platform|version|implementation|windows|linux|darwin|macos|posix|pypy)"
    r"|^_*(?i:(is_?)?(py\d+|win(32)?$|mac$|osx$))|^_*(HAS|HAVE)_|_AVAILABLE$"
    r"|^(MYPY|find_spec|hasattr|os\.name)$"
)
_MUTATORS = frozenset({"insert", "append", "extend", "update", "setdefault", "__setitem__"})
_SEARCH_LISTS = ("path", "meta_path", "path_hooks")


def scan(content: bytes) -> Outline:
    if len(content) > MAX_SOURCE_BYTES:
        return Outline(parsed=False)
    text = decode(content)
    if module := parse(text):
        return _Scanner(text, module).outline()
    imports = "\n".join(filter(parse, _IMPORT.findall(text)))
    module = parse(imports)
    salvaged = _Scanner(imports, module).outline().imports if module else ()
    return Outline(parsed=False, salvaged=salvaged)


class _Scanner:
    """One pass over a file. It has its own stack, for generated code nests very deeply."""

    def __init__(self, text: str, module: ast.Module) -> None:
        self._module = module
        self._timings = _import_timings(module)
        self._lines = text.split("\n")
        self._pending: list[tuple[ast.AST, str, Guard]] = []
        self._symbols: list[Symbol] = []
        self._imports: list[Import] = []
        self._aliases: dict[str, list[Import]] = defaultdict(list)
        self._reads: list[tuple[str, tuple[str, ...], int]] = []
        self._writes: list[tuple[str, tuple[str, ...]]] = []
        self._names: set[str] = set()
        self._rebound: set[str] = set()
        self._dynamism = _Dynamism()
        self._script = text.startswith("#!")
        self._lazy_annotations = False

    def outline(self) -> Outline:
        self._block(self._module.body, "", Guard.NONE)
        while self._pending:
            self._visit(*self._pending.pop())
        dynamism = self._dynamism
        imports = sorted([*self._imports, *dynamism.imports], key=lambda each: each.line)
        bound = self._names | {each.binds for each in imports}
        served = _served_names(self._module)
        return Outline(
            parsed=True,
            symbols=tuple(sorted(self._symbols, key=lambda s: (s.first_line, -s.last_line))),
            imports=tuple(
                replace(each, guard=Guard.EXPECTED)
                if not each.level and each.module[0] in dynamism.optional
                else each
                for each in imports
            ),
            uses=tuple(sorted(self._uses(), key=lambda use: (use.line, use.attributes))),
            names=frozenset(self._names).union(served or ()),
            exports=dynamism.exports(),
            plants=frozenset(self._plants()),
            dynamic=dynamism.dynamic or ("__getattr__" in bound and served is None),
            edits_path=dynamism.edits_path,
            edits_modules=dynamism.edits_modules or "__path__" in bound,
            script=self._script and not any(each.level for each in imports),
            own_environment="# /// script" in self._lines,
        )

    def _block(self, body: Sequence[ast.stmt], scope: str, guard: Guard) -> None:
        queued = []
        for statement in body:
            queued.append((statement, scope, guard))
            guard = max(guard, _guard_after(statement))
        self._pending.extend(reversed(queued))

    def _push(self, nodes: Iterable[ast.AST | None], scope: str, guard: Guard) -> None:
        self._pending += [(n, scope, guard) for n in nodes if n and not isinstance(n, _LEAVES)]

    def _visit(self, node: ast.AST, scope: str, guard: Guard) -> None:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                self._bind(node.id, scope)
        elif isinstance(node, ast.Attribute):
            self._attribute(node, scope, guard)
        elif isinstance(node, ast.stmt):
            self._statement(node, scope, guard)
        else:
            self._part(node, scope, guard)

    def _part(self, node: ast.AST, scope: str, guard: Guard) -> None:
        match node:
            case ast.Call():
                self._dynamism.call(node, top=not scope)
                if last_name(node.func) == "setattr" and len(node.args) > 1:
                    self._set_attribute(node.args[0], node.args[1])
            case ast.Subscript():
                self._dynamism.subscript(node)
            case ast.arg():
                self._rebound.add(node.arg)
                guard = self._annotation_guard(guard)
            case ast.IfExp():
                guard = max(guard, _condition_guard(node.test))
            case ast.BoolOp():
                guard = max(guard, _condition_guard(node.values[0]))
            case ast.MatchAs(name=str(n)) | ast.MatchStar(name=str(n)):
                self._bind(n, scope)
            case ast.MatchMapping(rest=str(n)) | ast.ExceptHandler(name=str(n)):
                self._bind(n, scope)
        self._push(ast.iter_child_nodes(node), scope, guard)

    def _statement(self, node: ast.stmt, scope: str, guard: Guard) -> None:
        match node:
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope, guard)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._definition(node, scope, guard)
            case ast.If():
                self._script |= _tests_for_main(node.test)
                inner = max(guard, _condition_guard(node.test))
                self._push([node.test], scope, guard)
                self._block(node.body, scope, inner)
                self._block(node.orelse, scope, inner)
            case ast.Try() | ast.TryStar():
                self._block(node.body, scope, max(guard, _handlers_guard(node.handlers)))
                self._push([*node.handlers, *node.orelse], scope, max(guard, Guard.CONDITIONAL))
                self._block(node.finalbody, scope, guard)
            case ast.With() | ast.AsyncWith():
                self._push(node.items, scope, guard)
                self._block(node.body, scope, max(guard, _contexts_guard(node.items)))
            case ast.Match():
                self._push([node.subject], scope, guard)
                self._push(node.cases, scope, max(guard, Guard.CONDITIONAL))
            case ast.Global():
                self._names.update(node.names)
            case ast.AnnAssign():
                self._push([node.target, node.value], scope, guard)
                self._push([node.annotation], scope, self._annotation_guard(guard))
            case _:
                self._push(ast.iter_child_nodes(node), scope, guard)
        if not scope:
            self._dynamism.top_level(node)
            match node:
                case ast.Assign(targets=[ast.Name(id=n)]) | ast.AnnAssign(target=ast.Name(id=n)):
                    self._add_symbol(n, node.lineno, node)

    def _annotation_guard(self, guard: Guard) -> Guard:
        return Guard.EXPECTED if self._lazy_annotations else guard

    def _definition(self, node: _Definition, scope: str, guard: Guard) -> None:
        self._bind(node.name, scope)
        name = f"{scope}.{node.name}" if scope else node.name
        self._add_symbol(name, min(n.lineno for n in (node, *node.decorator_list)), node)
        self._push(node.decorator_list, scope, guard)
        if isinstance(node, ast.ClassDef):
            self._push([*node.bases, *node.keywords], scope, guard)
        else:
            self._push([node.args], scope, guard)
            self._push([node.returns], scope, self._annotation_guard(guard))
        self._block(node.body, name, max(guard, _decorators_guard(node.decorator_list)))

    def _add_symbol(self, name: str, first_line: int, node: ast.stmt) -> None:
        last_line = node.end_lineno or first_line
        digest = fingerprint(dedent("\n".join(self._lines[first_line - 1 : last_line])))
        self._symbols.append(
            Symbol(name=name, first_line=first_line, last_line=last_line, digest=digest)
        )

    def _bind(self, name: str, scope: str) -> None:
        self._rebound.add(name)
        if not scope:
            self._names.add(name)

    def _import(self, node: ast.Import | ast.ImportFrom, scope: str, guard: Guard) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                module, level, name = alias.name, 0, ""
            else:
                module, level, name = node.module or "", node.level, alias.name
            self._lazy_annotations |= (module, name) == ("__future__", "annotations")
            bound = alias.asname or alias.name.partition(".")[0]
            found = Import(
                module=tuple(module.split(".")) if module else (),
                level=level,
                name=name,
                binds="" if scope else bound,
                line=alias.lineno,
                statement_line=node.lineno,
                guard=guard,
                timing=self._timings[node],
            )
            self._imports.append(found)
            # `import a.b` gives the name `a` to the package, not to `b`.
            whole = name or alias.asname
            self._aliases[bound].append(found if whole else replace(found, module=(bound,)))

    def _attribute(self, node: ast.Attribute, scope: str, guard: Guard) -> None:
        root, attributes = attribute_chain(node)
        if not isinstance(root, ast.Name):
            self._push([root], scope, guard)
            return
        self._dynamism.attribute(root.id, attributes, stored=isinstance(node.ctx, ast.Store))
        if not isinstance(node.ctx, ast.Load) or attributes[-2:] == ("__dict__", "update"):
            self._writes.append((root.id, attributes))
        elif guard < Guard.EXPECTED:
            self._reads.append((root.id, attributes, node.lineno))

    def _set_attribute(self, target: ast.expr, name: ast.expr) -> None:
        root, attributes = attribute_chain(target)
        if isinstance(root, ast.Name):
            written = str(name.value) if isinstance(name, ast.Constant) else "*"
            self._writes.append((root.id, (*attributes, written)))

    def _uses(self) -> set[Use]:
        """Only a name that means one thing throughout the file is surely the imported one."""
        origins = {
            alias: imports[0]
            for alias, imports in self._aliases.items()
            if alias not in self._rebound
            and len({(each.level, each.module, each.name) for each in imports}) == 1
            and all(each.guard < Guard.EXPECTED for each in imports)
        }
        return {
            Use(origin=origins[alias], attributes=attributes, line=line)
            for alias, attributes, line in self._reads
            if alias in origins and self._dynamism.tested.isdisjoint(attributes)
        }

    def _plants(self) -> Iterable[tuple[str, str]]:
        for alias, attributes in self._writes:
            for origin in self._aliases.get(alias, ()):
                chain = (origin.name or origin.module[-1], *attributes)
                yield (chain[-3], "*") if chain[-2] == "__dict__" else (chain[-2], chain[-1])


def attribute_chain(node: ast.expr) -> tuple[ast.expr, tuple[str, ...]]:
    """`a`, with `b` and `c`, for `a.b.c`."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return node, tuple(reversed(attributes))


def last_name(node: ast.AST) -> str:
    """`c` for `c` and for `a.b.c`; empty for any other expression."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _tests_for_main(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and last_name(test.left) == "__name__"


def timing_under(test: ast.expr) -> Timing:
    """When the body of an `if` with this condition runs, at the soonest."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        test = test.values[0]
    is_false = isinstance(test, ast.Constant) and not test.value
    if is_false or last_name(test) in ("TYPE_CHECKING", "MYPY"):
        return "typing"
    return "lazy" if _tests_for_main(test) else "eager"


def _import_timings(module: ast.Module) -> dict[ast.AST, Timing]:
    timings: dict[ast.AST, Timing] = {}
    pending: list[tuple[ast.AST, Timing]] = [(module, "eager")]
    while pending:
        node, timing = pending.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            timings[node] = timing
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            pending += [(each, "lazy") for each in node.body]
        elif isinstance(node, ast.If):
            inner = max(timing, timing_under(node.test))
            pending += [(each, inner) for each in node.body]
            pending += [(each, timing) for each in node.orelse]
        else:
            children = ast.iter_child_nodes(node)
            pending += [(each, timing) for each in children if isinstance(each, _BLOCK_PARTS)]
    return timings


def _condition_guard(test: ast.expr) -> Guard:
    """The guard on both branches of a condition."""
    if _tests_for_main(test):
        return Guard.NONE
    if isinstance(test, ast.Constant) or any(map(_ENVIRONMENT.search, _words(test))):
        return Guard.EXPECTED
    return Guard.CONDITIONAL


def _handlers_guard(handlers: Iterable[ast.ExceptHandler]) -> Guard:
    caught = any(h.type is None or not _FAILURES.isdisjoint(_words(h.type)) for h in handlers)
    return Guard.EXPECTED if caught else Guard.NONE


def _contexts_guard(items: Iterable[ast.withitem]) -> Guard:
    """`suppress(ImportError)` and `raises(ImportError)` catch; a patch may supply what is read."""
    words = {word for item in items for word in _words(item.context_expr)}
    return Guard.EXPECTED if words & _FAILURES or {"patch", "create"} <= words else Guard.NONE


def _decorators_guard(decorators: Iterable[ast.expr]) -> Guard:
    words = (word.lower() for decorator in decorators for word in _words(decorator))
    skipped = any(word.startswith(("skip", "xfail", "require", "needs")) for word in words)
    return Guard.CONDITIONAL if skipped else Guard.NONE


def _guard_after(statement: ast.stmt) -> Guard:
    """The guard that a statement puts on the rest of its block, by perhaps leaving it."""
    match statement:
        case ast.If(test=test, body=[*_, last]) if _leaves(last):
            return Guard.EXPECTED if _about_the_machine(test) else Guard.NONE
        case ast.Assert(test=test) if _about_the_machine(test):
            return Guard.EXPECTED
        case ast.Expr(value=ast.Call(func=callee)) | ast.Assign(value=ast.Call(func=callee)):
            return Guard.CONDITIONAL if last_name(callee) == "importorskip" else Guard.NONE
    return Guard.NONE


def _about_the_machine(test: ast.expr) -> bool:
    # A test for too old a Python opens many a script, and must not silence all that follows.
    words = set(_words(test))
    return any(_ENVIRONMENT.search(word) and "version" not in word.lower() for word in words)


def _leaves(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return last_name(statement.value.func) in ("skip", "skipTest", "exit")
    return isinstance(statement, ast.Return | ast.Raise | ast.Continue)


def _words(expression: ast.expr) -> Iterator[str]:
    for node in ast.walk(expression):
        match node:
            case ast.Attribute(value=ast.Name(id="os"), attr="name"):
                yield "os.name"
            case ast.Name(id=word) | ast.Attribute(attr=word) | ast.keyword(arg=str(word)):
                yield word


class _Dynamism:
    """What a file does to names and modules other than by plain definitions and imports."""

    def __init__(self) -> None:
        self.dynamic = False
        self.edits_path = False
        self.edits_modules = False
        self.imports: list[Import] = []
        """Modules that are named in strings."""
        self.optional: set[str] = set()
        """Top-level modules whose presence the file checks."""
        self.tested: set[str] = set()
        """Attributes whose presence the file checks."""
        self._exports: set[str] | None = None
        self._exports_computed = False
        self._only_read: set[ast.expr] = set()

    def exports(self) -> frozenset[str] | None:
        return None if self._exports is None or self._exports_computed else frozenset(self._exports)

    def top_level(self, node: ast.stmt) -> None:
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                | ast.AugAssign(target=ast.Name(id=name), value=value)
            ):
                if name == "__all__":
                    listed = _strings(value)
                    self._exports = {*(self._exports or ()), *(listed or ())}
                    self._exports_computed |= listed is None
                elif name == "pytest_plugins":
                    for module in _strings(value) or ():
                        self._import(module, node.lineno)
            case ast.Expr(value=ast.Call(args=arguments)):
                # A helper that is given the module's name, and returns nothing, may fill it.
                self.dynamic |= any(_is_name(argument, "__name__") for argument in arguments)
            case ast.ClassDef(decorator_list=decorators):
                self.dynamic |= "global_enum" in map(last_name, decorators)

    def call(self, node: ast.Call, *, top: bool) -> None:
        name = last_name(node.func)
        literals = [a.value if isinstance(a, ast.Constant) else None for a in node.args]
        match name, literals:
            case "globals", []:
                self.dynamic |= node not in self._only_read
            case ("vars" | "locals", []) | ("exec" | "_convert_", _):
                self.dynamic |= top and node not in self._only_read
            case "addsitedir" | "syspath_prepend", _:
                self.edits_path = True
            case "declare_namespace" | "extend_path", _:
                self.edits_modules = True
            case "hasattr", [_, str(attribute)]:
                self.tested.add(attribute)
            case "importorskip" | "find_spec", [str(module), *_]:
                self.optional.add(module.partition(".")[0])
                self._import(module, node.lineno)
            case "import_module" | "__import__", [str(module), *_]:
                self._import(module, node.lineno)
            case "dict" | "setitem", [first, *_]:
                self.edits_modules |= first == "sys.modules" or _of_sys(node.args[0]) == "modules"
            case "get", _ if isinstance(node.func, ast.Attribute):
                self._only_read.add(node.func.value)

    def subscript(self, node: ast.Subscript) -> None:
        table, stored = _of_sys(node.value), isinstance(node.ctx, ast.Store)
        self.edits_path |= stored and table in _SEARCH_LISTS
        if table == "modules":
            self.edits_modules |= stored
            self.dynamic |= _is_name(node.slice, "__name__")
        if not stored and isinstance(node.value, ast.Call):
            self._only_read.add(node.value)

    def attribute(self, root: str, attributes: tuple[str, ...], *, stored: bool) -> None:
        if not stored and attributes[-1] not in _MUTATORS:
            return
        self._exports_computed |= root == "__all__"
        self.edits_modules |= root == "__path__"
        # The slice finds `os.sys.path.insert`, and a bare `path.insert` after `from sys import`.
        *owner, table = ("sys", root, *(attributes if stored else attributes[:-1]))[-2:]
        if owner[0].strip("_") == "sys" and (table != root or attributes[-1] == "insert"):
            self.edits_path |= table in _SEARCH_LISTS
            self.edits_modules |= table in ("modules", "meta_path")

    def _import(self, module: str, line: int) -> None:
        parts = tuple(module.split("."))
        if all(parts):
            found = Import(module=parts, line=line, statement_line=line, guard=Guard.EXPECTED)
            self.imports.append(replace(found, timing="lazy"))


def _is_name(node: ast.expr, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _of_sys(node: ast.expr) -> str:
    """`x` for `sys.x`."""
    if isinstance(node, ast.Attribute) and last_name(node.value).strip("_") == "sys":
        return node.attr
    return ""


def _strings(node: ast.expr) -> list[str] | None:
    items = node.elts if isinstance(node, ast.List | ast.Tuple | ast.Set) else [node]
    found = [i.value for i in items if isinstance(i, ast.Constant) and isinstance(i.value, str)]
    return found if len(found) == len(items) else None


def _served_names(module: ast.Module) -> frozenset[str] | None:
    """The names that a module's `__getattr__` answers to, if it spells every one of them out."""
    hooks = [s for s in module.body if isinstance(s, ast.FunctionDef) and s.name == "__getattr__"]
    if len(hooks) != 1 or not hooks[0].args.args or not isinstance(hooks[0].body[-1], ast.Raise):
        return None
    asked = hooks[0].args.args[0].arg
    names: set[str] = set()
    pending = list(hooks[0].body)
    while pending:
        match statement := pending.pop():
            case ast.Import() | ast.ImportFrom() | ast.Raise() | ast.Expr(value=ast.Constant()):
                continue
            case ast.If(
                test=ast.Compare(
                    left=ast.Name(id=left), ops=[ast.Eq() | ast.In()], comparators=[right]
                )
            ) if left == asked:
                if (served := _strings(right)) is None:
                    return None
                names.update(served)
                pending += statement.orelse
            case _:
                return None
    return frozenset(names)
