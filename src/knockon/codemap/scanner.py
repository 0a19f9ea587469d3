"""Draws a file's outline in one pass over its syntax tree."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from textwrap import dedent

from knockon.codemap import scanner_guards
from knockon.codemap.outline import Guard, Import, Outline, Symbol, Use
from knockon.codemap.parsing import decode, parse
from knockon.codemap.scanner_guards import last_name
from knockon.codemap.scanner_tricks import Tricks, served_names
from knockon.schemas.observations import fingerprint

MAX_SOURCE_BYTES = 4 * 2**20

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_LEAVES = (ast.Constant, ast.expr_context, ast.operator, ast.cmpop, ast.boolop, ast.unaryop)


def scan(content: bytes) -> Outline:
    if len(content) > MAX_SOURCE_BYTES or (module := parse(text := decode(content))) is None:
        return Outline(parsed=False)
    return _Scanner(text).outline(module)


class _Scanner:
    """Keeps its own stack, since generated code nests deeper than Python recurses."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self._pending: list[tuple[ast.AST, str, Guard]] = []
        self._symbols: list[Symbol] = []
        self._imports: list[Import] = []
        self._aliases: dict[str, list[Import]] = defaultdict(list)
        self._reads: list[tuple[str, tuple[str, ...], int]] = []
        self._writes: list[tuple[str, tuple[str, ...]]] = []
        self._names: set[str] = set()
        self._rebound: set[str] = set()
        self._tricks = Tricks()
        self._script = text.startswith("#!")
        self._lazy_annotations = False

    def outline(self, module: ast.Module) -> Outline:
        self._block(module.body, "", Guard.NONE)
        while self._pending:
            self._visit(*self._pending.pop())
        tricks = self._tricks
        imports = sorted([*self._imports, *tricks.imports], key=lambda each: each.line)
        bound = self._names | {each.binds for each in imports}
        served = served_names(module)
        return Outline(
            parsed=True,
            symbols=tuple(sorted(self._symbols, key=lambda s: (s.first_line, -s.last_line))),
            imports=tuple(
                replace(each, guard=Guard.EXPECTED)
                if not each.level and each.module[0] in tricks.optional
                else each
                for each in imports
            ),
            uses=tuple(sorted(self._uses(), key=lambda use: (use.line, use.attributes))),
            names=frozenset(self._names).union(served or ()),
            exports=tricks.exports(),
            plants=frozenset(self._plants()),
            dynamic=tricks.dynamic or ("__getattr__" in bound and served is None),
            edits_path=tricks.edits_path,
            edits_modules=tricks.edits_modules or "__path__" in bound,
            script=self._script and not any(each.level for each in imports),
            own_environment="# /// script" in self._lines,
        )

    def _block(self, body: Sequence[ast.stmt], scope: str, guard: Guard) -> None:
        queued = []
        for statement in body:
            queued.append((statement, scope, guard))
            guard = max(guard, scanner_guards.after(statement))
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
                self._tricks.call(node, top=not scope)
                if last_name(node.func) == "setattr" and len(node.args) > 1:
                    self._set_attribute(node.args[0], node.args[1])
            case ast.Subscript():
                self._tricks.subscript(node)
            case ast.arg():
                self._rebound.add(node.arg)
                guard = self._of_annotation(guard)
            case ast.IfExp():
                guard = max(guard, scanner_guards.of_condition(node.test))
            case ast.BoolOp():
                guard = max(guard, scanner_guards.of_condition(node.values[0]))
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
                self._script |= scanner_guards.is_main_check(node.test)
                inner = max(guard, scanner_guards.of_condition(node.test))
                self._push([node.test], scope, guard)
                self._block(node.body, scope, inner)
                self._block(node.orelse, scope, inner)
            case ast.Try() | ast.TryStar():
                self._block(node.body, scope, max(guard, scanner_guards.of_handlers(node.handlers)))
                self._push([*node.handlers, *node.orelse], scope, max(guard, Guard.CONDITIONAL))
                self._block(node.finalbody, scope, guard)
            case ast.With() | ast.AsyncWith():
                self._push(node.items, scope, guard)
                self._block(node.body, scope, max(guard, scanner_guards.of_contexts(node.items)))
            case ast.Match():
                self._push([node.subject], scope, guard)
                self._push(node.cases, scope, max(guard, Guard.CONDITIONAL))
            case ast.Global():
                self._names.update(node.names)
            case ast.AnnAssign():
                self._push([node.target, node.value], scope, guard)
                self._push([node.annotation], scope, self._of_annotation(guard))
            case _:
                self._push(ast.iter_child_nodes(node), scope, guard)
        if not scope:
            self._tricks.top_level(node)
            match node:
                case ast.Assign(targets=[ast.Name(id=n)]) | ast.AnnAssign(target=ast.Name(id=n)):
                    self._add_symbol(n, node.lineno, node)

    def _of_annotation(self, guard: Guard) -> Guard:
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
            self._push([node.returns], scope, self._of_annotation(guard))
        self._block(node.body, name, max(guard, scanner_guards.of_decorators(node.decorator_list)))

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
            )
            self._imports.append(found)
            # `import a.b` gives the name `a` to the package, not to `b`.
            whole = name or alias.asname
            self._aliases[bound].append(found if whole else replace(found, module=(bound,)))

    def _attribute(self, node: ast.Attribute, scope: str, guard: Guard) -> None:
        root, attributes = _chain(node)
        if not isinstance(root, ast.Name):
            self._push([root], scope, guard)
            return
        self._tricks.attribute(root.id, attributes, stored=isinstance(node.ctx, ast.Store))
        if not isinstance(node.ctx, ast.Load) or attributes[-2:] == ("__dict__", "update"):
            self._writes.append((root.id, attributes))
        elif guard < Guard.EXPECTED:
            self._reads.append((root.id, attributes, node.lineno))

    def _set_attribute(self, target: ast.expr, name: ast.expr) -> None:
        root, attributes = _chain(target)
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
            if alias in origins and self._tricks.tested.isdisjoint(attributes)
        }

    def _plants(self) -> Iterable[tuple[str, str]]:
        for alias, attributes in self._writes:
            for origin in self._aliases.get(alias, ()):
                chain = (origin.name or origin.module[-1], *attributes)
                yield (chain[-3], "*") if chain[-2] == "__dict__" else (chain[-2], chain[-1])


def _chain(node: ast.expr) -> tuple[ast.expr, tuple[str, ...]]:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return node, tuple(reversed(attributes))
