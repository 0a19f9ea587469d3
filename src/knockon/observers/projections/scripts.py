"""Lists what a file of JavaScript or TypeScript runs, reads or exposes."""

import re
from collections.abc import Iterator
from posixpath import splitext

from tree_sitter import Node

from knockon.observers.projections.inventory import SERVERS, Item, backends, item
from knockon.project.javascript import SUFFIXES, Script, line_of, parse_script
from knockon.threads import giving_way

# Most files have none of these words, and need not be parsed.
_SURFACE_WORDS = re.compile(r"""\(\s*["'`][/*]|child_process|[en]serialize""")
_OPERATIONS_WORDS = re.compile(rf"""\.env\b|["']({"|".join(SERVERS)})["']""")

_ENVIRONMENTS = ("process.env", "import.meta.env")
_ASSIGNMENTS = {
    "variable_declarator": ("name", "value"),
    "public_field_definition": ("name", "value"),
    "required_parameter": ("pattern", "value"),
    "assignment_expression": ("left", "right"),
}
_SERVER = re.compile(r"(new\s+)?(express|(express\.)?Router|[Ff]astify|Hono)[(<]")
_VERBS = frozenset({"get", "post", "put", "patch", "delete", "head", "options", "all"})
_SUBPROCESS = re.compile(r"(exec|execFile|spawn)(Sync)?|fork")
_CHILD_PROCESS = re.compile(r"""(require\()?["'](node:)?child_process["']\)?""")


def is_script(path: str) -> bool:
    return path.endswith(SUFFIXES) and not path.endswith((".min.js", ".d.ts"))


def script_operations(path: str, text: str) -> list[Item] | None:
    """Its environment variables and client libraries, or `None` if it is broken."""
    if not _OPERATIONS_WORDS.search(text):
        return []
    script = parse_script(text, splitext(path)[1])
    return _Reader(path, script).operations() if script else None


def script_surface(path: str, text: str) -> list[Item] | None:
    """Its routes, subprocesses and deserialisation, or `None` if it is broken."""
    if not _SURFACE_WORDS.search(text):
        return []
    script = parse_script(text, splitext(path)[1])
    return list(_Reader(path, script).surface()) if script else None


class _Reader:
    """Finds the items in one parsed file."""

    def __init__(self, path: str, script: Script) -> None:
        self._path = path
        self._text = script.text
        self._nodes = list(giving_way(script.nodes()))

    def operations(self) -> list[Item]:
        variables = [item("variable", name, self._path, line) for name, line in self._variables()]
        return variables + backends(self._path, self._imports())

    def surface(self) -> Iterator[Item]:
        servers = {"app", "router", "fastify", *self._names_of(_SERVER)}
        launchers = set(self._names_of(_CHILD_PROCESS))
        if any(module == "child_process" for module, _ in self._imports()):
            launchers.add("")  # Its functions may have been imported by name.
        for call in self._of_type("call_expression"):
            owner, name = self._split(call.child_by_field_name("function"))
            line, arguments = line_of(call), _arguments(call)
            url = self._string(arguments[0]) if arguments else ""
            if (owner in servers or owner.endswith("Router")) and url.startswith(("/", "*")):
                if name == "route":
                    yield item("route", url, self._path, line)
                elif name in _VERBS and len(arguments) > 1:
                    yield item("route", f"{name.upper()} {url}", self._path, line)
            elif _SUBPROCESS.fullmatch(name):
                if owner in launchers or _CHILD_PROCESS.fullmatch(owner):
                    yield self._call("subprocess", f"child_process.{name}", call)
            elif (owner, name) == ("v8", "deserialize"):
                yield self._call("deserialisation", "v8.deserialize", call)
            elif name == "unserialize":
                yield self._call("deserialisation", name, call)

    def _call(self, kind: str, name: str, call: Node) -> Item:
        return item(kind, name, self._path, line_of(call), self._field(call, "arguments"))

    def _imports(self) -> Iterator[tuple[str, int]]:
        for node in self._nodes:
            source = node.child_by_field_name("source")
            is_call = node.type == "call_expression"
            if is_call and self._field(node, "function") in ("require", "import"):
                source = next(iter(_arguments(node)), None)
            if source:
                yield self._string(source).removeprefix("node:"), line_of(node)

    def _variables(self) -> Iterator[tuple[str, int]]:
        unread = {n.child_by_field_name("left") for n in self._of_type("assignment_expression")}
        unread |= {n.child_by_field_name("function") for n in self._of_type("call_expression")}
        for node in self._of_type("member_expression", "subscript_expression"):
            if node not in unread and self._field(node, "object") in _ENVIRONMENTS:
                key = self._string(node.child_by_field_name("index"))
                if name := key or self._field(node, "property"):
                    yield name, line_of(node)
        for target, value in self._assignments():
            if target.type == "object_pattern" and value in _ENVIRONMENTS:
                for part in target.named_children:
                    # A comment and `...rest` do not begin with a name.
                    if key_name := re.match(r"[A-Za-z_]\w*", self._text(part)):
                        yield key_name[0], line_of(target)

    def _names_of(self, pattern: re.Pattern[str]) -> Iterator[str]:
        """The names that are assigned such a value, or are imported from such a module."""
        for target, value in self._assignments():
            if pattern.match(value):
                yield self._split(target)[1]
        for node in self._of_type("import_statement", "import_require_clause"):
            if pattern.match(self._field(node, "source")):
                yield from re.findall(r"(\w+)\s*(?:from\b|=)", self._text(node))

    def _assignments(self) -> Iterator[tuple[Node, str]]:
        """Each target, with the text of its value."""
        for node in self._of_type(*_ASSIGNMENTS):
            target, value = map(node.child_by_field_name, _ASSIGNMENTS[node.type])
            if target and value:
                yield target, self._text(value)

    def _split(self, node: Node | None) -> tuple[str, str]:
        """`b` and `c` for `a.b.c`; nothing and `c` for `c`."""
        if node is None or node.type != "member_expression":
            return "", self._text(node)
        return self._field(node, "object").rpartition(".")[2], self._field(node, "property")

    def _of_type(self, *types: str) -> Iterator[Node]:
        return (node for node in self._nodes if node.type in types)

    def _field(self, node: Node, name: str) -> str:
        return self._text(node.child_by_field_name(name))

    def _string(self, node: Node | None) -> str:
        return self._text(node)[1:-1] if node and node.type in ("string", "template_string") else ""


def _arguments(call: Node) -> list[Node]:
    given = call.child_by_field_name("arguments")
    return [each for each in given.named_children if each.type != "comment"] if given else []
