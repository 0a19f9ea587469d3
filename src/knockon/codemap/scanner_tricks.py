"""Notices the ways in which a file steps outside plain definitions and imports."""

import ast

from knockon.codemap.outline import Guard, Import
from knockon.codemap.scanner_guards import last_name

_MUTATORS = frozenset({"insert", "append", "extend", "update", "setdefault", "__setitem__"})
_SEARCH_LISTS = ("path", "meta_path", "path_hooks")


class Tricks:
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
            self.imports.append(
                Import(module=parts, line=line, statement_line=line, guard=Guard.EXPECTED)
            )


def _is_name(node: ast.expr, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _of_sys(node: ast.expr) -> str:
    """`x` for `sys.x`."""
    if isinstance(node, ast.Attribute) and last_name(node.value).strip("_") == "sys":
        return node.attr
    return ""


def _strings(node: ast.expr) -> list[str] | None:
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
    found = [i.value for i in items if isinstance(i, ast.Constant) and isinstance(i.value, str)]
    return found if len(found) == len(items) else None


def served_names(module: ast.Module) -> frozenset[str] | None:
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
                values = (
                    right.elts if isinstance(right, ast.Set | ast.Tuple | ast.List) else [right]
                )
                if not all(isinstance(value, ast.Constant) for value in values):
                    return None
                names.update(str(v.value) for v in values if isinstance(v, ast.Constant))
                pending += statement.orelse
            case _:
                return None
    return frozenset(names)
