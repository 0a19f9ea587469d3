"""The same in JavaScript and TypeScript, by pattern, outside comments and strings."""

import json
import re
from collections.abc import Iterator

from knockon.observers.projections.inventory import Item, item

SUFFIXES = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts")

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|`(?:[^`\\]|\\.)*+`?""",
    re.DOTALL,
)
_NOT_INTERPOLATED = re.compile(r"(\$\{[^{}]*\})|[^\n]")
_IMPORT = re.compile(r"""\b(?:from|import|require)\s*+\(?\s*+["'](?:node:)?([@\w./-]+)["']""")
_VARIABLE = re.compile(r"""\b(?:process|import\.meta)\.env\??(?:\.(\w+)|\[\s*["'](\w+)["']\s*\])""")
_UNPACKED = re.compile(r"\{([^{}]{1,2000})\}\s*=\s*process\.env\b(?![.\[])")
_SERVER = re.compile(
    r"\b(\w+)\s*(?::\s*[\w.]+\s*)?=\s*(?:new\s+)?(?:express|(?:express\.)?Router|[Ff]astify|Hono)\("
)
_ROUTE = re.compile(
    r"""\b(\w+)\s*\.\s*(get|post|put|patch|delete|head|options|all|route)"""
    r"""\(\s*["'`]([/*][^"'`\n]*)["'`]\s*([,)])"""
)
_RUNNERS = "exec|execSync|execFile|execFileSync|spawn|spawnSync|fork"
_CHILD_MODULE = re.compile(
    r"""\b(\w+)\s*(?:=\s*require\(|from)\s*["'](?:node:)?child_process["']"""
)
_CALL = re.compile(rf"""(?:\b(\w+)\s*\.\s*|(child_process)["']\)\.|(?<![.\w]))({_RUNNERS})\s*\(""")
_SCRIPT_DESERIALISER = re.compile(r"\b(v8\.deserialize|unserialize)\s*\(")


def is_script(path: str) -> bool:
    return path.endswith(SUFFIXES) and not path.endswith((".min.js", ".d.ts"))


class Script:
    def __init__(self, path: str, text: str) -> None:
        self._path = path
        self._code = _TOKEN.sub(lambda m: _blank(m[0]) if m[0][0] == "/" else m[0], text)
        self._bare = _TOKEN.sub(lambda m: _blank(m[0]), text)

    def imports(self) -> Iterator[tuple[str, int]]:
        return ((found[1], line) for found, line in self._find(_IMPORT))

    def variables(self) -> Iterator[Item]:
        for found, line in self._find(_VARIABLE):
            if not re.match(r"\s*(=(?!=)|\()", self._code[found.end() : found.end() + 9]):
                yield item("variable", found[1] or found[2], self._path, line)
        for found, line in self._find(_UNPACKED):
            for name in re.findall(r"(?:^|,)\s*([A-Za-z_]\w*)", found[1]):
                yield item("variable", name, self._path, line)

    def surface(self) -> Iterator[Item]:
        servers = {"app", "router", "fastify", *_SERVER.findall(self._code)}
        for found, line in self._find(_ROUTE):
            owner, verb, url, after = found.groups()
            if (owner in servers or owner.endswith("Router")) and (after == "," or verb == "route"):
                name = url if verb == "route" else f"{verb.upper()} {url}"
                yield item("route", name, self._path, line)
        if any(module == "child_process" for module, _ in self.imports()):
            owners = {None, *_CHILD_MODULE.findall(self._code)}
            for found, line in self._find(_CALL):
                if found[1] in owners:
                    yield self._call("subprocess", f"child_process.{found[3]}", found, line)
        for found, line in self._find(_SCRIPT_DESERIALISER):
            yield self._call("deserialisation", found[1], found, line)

    def _call(self, kind: str, name: str, found: re.Match[str], line: int) -> Item:
        arguments = self._code[found.end() : found.end() + 200].partition("\n")[0]
        return item(kind, name, self._path, line, arguments)

    def _find(self, pattern: re.Pattern[str]) -> Iterator[tuple[re.Match[str], int]]:
        line, position = 1, 0
        for found in pattern.finditer(self._code):
            if self._bare[found.start() : found.end()].strip():
                line += self._code.count("\n", position, found.start())
                position = found.start()
                yield found, line


def npm_dependencies(text: str) -> list[tuple[str, int | None]]:
    """The names and lines of those that a package.json needs at run time. Raises `ValueError`."""
    table = json.loads(text)
    if not isinstance(table, dict):
        raise ValueError
    found = []
    for key in ("dependencies", "optionalDependencies"):
        listed = table.get(key)
        for name, version in listed.items() if isinstance(listed, dict) else ():
            if not str(version).startswith(("workspace:", "file:", "link:")):
                place = text.find(f'"{name}"', text.find(f'"{key}"'))
                found.append((name, text.count("\n", 0, place) + 1 if place >= 0 else None))
    return found


def _blank(token: str) -> str:
    if token[0] == "`":
        return _NOT_INTERPOLATED.sub(lambda m: m[1] or " ", token)
    return re.sub(r"[^\n]", " ", token)
