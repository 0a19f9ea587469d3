"""The routes, subprocesses, deserialisation, settings and variables in Python source."""

import ast
import re
from collections.abc import Iterator

from knockon.codemap.parsing import parse
from knockon.codemap.scanner_guards import last_name
from knockon.observers.projections.inventory import Item, item

# Most files have none of these words, and need not be parsed.
_SURFACE_WORDS = re.compile(
    r"@[\w.]+\.(route|api_route|websocket|get|post|put|patch|delete|head|options)\b"
    r"|add_url_rule|add_\w{0,80}route|django\.(conf\.)?urls|starlette|subprocess|system|popen|spawn"
    r"|exec[lv]|pickle|marshal|shelve|dill|joblib|torch|yaml"
)
_OPERATIONS_WORDS = re.compile(r"environ|getenv|Settings|decouple|config\[")
_SETTINGS_MODULE = re.compile(r"(^|/)(settings/\w+|(\w+_)?(settings|config))\.py$")

_VERBS = frozenset({"get", "post", "put", "patch", "delete", "head", "options", "websocket"})
_ADDS_ROUTE = frozenset({"add_url_rule", "add_api_route", "add_route", "add_websocket_route"})
_URL_PATTERN = re.compile(r"django\.(conf\.)?urls\.(path|re_path|url)|starlette\.routing\.\w*Route")
_SUBPROCESS = re.compile(
    r"subprocess\.(run|call|check_call|check_output|Popen|getoutput|getstatusoutput)"
    r"|os\.(system|popen|(exec|spawn)[lv]p?e?|posix_spawnp?)|pty\.spawn"
    r"|asyncio\.(subprocess\.)?create_subprocess_(exec|shell)"
)
_PYTHON_DESERIALISER = re.compile(
    r"(_?pickle|cloudpickle|dill|marshal)\.(loads?|Unpickler)|shelve\.open|jsonpickle\.decode"
    r"|(joblib|torch)\.load|pandas\.read_pickle|yaml\.(unsafe_|full_)?load(_all)?"
)
_READS_VARIABLE = re.compile(
    r"os\.(getenv|environ\.(get|setdefault|pop))|decouple\.config|(environ|environs)\.Env(\.\w+)?"
)


def surface_of(path: str, text: str) -> Iterator[Item]:
    if not _SURFACE_WORDS.search(text):
        return
    source = _Source(text)
    for node in source.nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            for each in node.decorator_list:
                if isinstance(each, ast.Call) and (route := _decorated_route(each)):
                    yield item("route", route, path, each.lineno, node.name)
        elif isinstance(node, ast.Call):
            name = source.resolve(node.func)
            if route := _listed_route(node, name):
                yield item("route", route, path, node.lineno)
            elif _SUBPROCESS.fullmatch(name):
                shell = " with a shell" if _argument(node, "shell") is True else ""
                yield item("subprocess", name + shell, path, node.lineno, ast.dump(node))
            elif _PYTHON_DESERIALISER.fullmatch(name) and not _is_safe(node):
                yield item("deserialisation", name, path, node.lineno, ast.dump(node))


def operations_of(path: str, text: str) -> Iterator[Item]:
    is_settings = bool(_SETTINGS_MODULE.search(path))
    if not (is_settings or _OPERATIONS_WORDS.search(text)):
        return
    source = _Source(text)
    variables = list(_variables(source))
    yield from (item("variable", name, path, line) for name, line in variables)
    taken = {name for name, _ in variables}
    for name, line in _settings(source, is_settings):
        if name not in taken and not name.startswith("_"):
            yield item("setting", name, path, line)


class _Source:
    def __init__(self, text: str) -> None:
        self.module = parse(text) or ast.Module([], [])
        self.nodes = list(ast.walk(self.module))
        self.constants: dict[str, str] = {}
        self._origins: dict[str, str] = {}
        for node in self.nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    self._origins[alias.asname or top] = alias.name if alias.asname else top
            elif isinstance(node, ast.ImportFrom) and not node.level:
                self._origins |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
        for node in self.module.body:
            match node:
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str(value))):
                    self.constants[name] = value
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(func=maker)):
                    if (origin := self.resolve(maker)).endswith(".Env"):
                        self._origins[name] = origin

    def resolve(self, node: ast.expr) -> str:
        """The full name of something imported; empty for anything else."""
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        origin = self._origins.get(node.id) if isinstance(node, ast.Name) else None
        return ".".join([origin, *attributes]) if origin else ""


def _argument(call: ast.Call, *names: str, first: bool = False) -> object:
    """Its value, if it is given and written out."""
    given = [*call.args[:first], *(each.value for each in call.keywords if each.arg in names)]
    try:
        return ast.literal_eval(given[0]) if given else None
    except (ValueError, TypeError):
        return None


def _decorated_route(call: ast.Call) -> str:
    verb = call.func.attr if isinstance(call.func, ast.Attribute) else ""
    url = _argument(call, "path", "rule", first=True)
    if verb in ("route", "api_route") and (call.args or url):
        return f"{_methods(call) or 'GET'} {url if isinstance(url, str) else '(computed)'}"
    # The slash tells a route from `@mock.patch("a.b")`.
    is_url = isinstance(url, str) and url[:1] in ("", "/")
    return f"{verb.upper()} {url or '/'}" if verb in _VERBS and is_url else ""


def _listed_route(call: ast.Call, name: str) -> str:
    if not (last_name(call.func) in _ADDS_ROUTE or _URL_PATTERN.fullmatch(name)):
        return ""
    url = _argument(call, "path", "rule", "route", first=True)
    includes = any(isinstance(a, ast.Call) and last_name(a.func) == "include" for a in call.args)
    if not isinstance(url, str) or includes:
        return ""
    if name.startswith("django."):
        return "/" + url.removeprefix("^")
    return f"{_methods(call) or 'GET'} {url}" if url.startswith("/") else ""


def _methods(call: ast.Call) -> str:
    methods = _argument(call, "methods")
    listed = methods if isinstance(methods, list | tuple | set) else ()
    return ",".join(sorted(str(method).upper() for method in listed))


def _is_safe(call: ast.Call) -> bool:
    loaders = [*call.args[1:], *(each.value for each in call.keywords if each.arg == "Loader")]
    is_plain = any(last_name(each).endswith(("SafeLoader", "BaseLoader")) for each in loaders)
    return is_plain or _argument(call, "weights_only") is True


def _variables(source: _Source) -> Iterator[tuple[str, int]]:
    for node in source.nodes:
        match node:
            case ast.Call(func=read, args=[key, *_]):
                is_read = bool(_READS_VARIABLE.fullmatch(source.resolve(read)))
            case (
                ast.Subscript(value=read, slice=key, ctx=ast.Load())
                | ast.Compare(left=key, ops=[ast.In() | ast.NotIn()], comparators=[read])
            ):
                is_read = source.resolve(read) == "os.environ"
            case _:
                continue
        if is_read and isinstance(key, ast.Constant) and isinstance(key.value, str):
            yield key.value, key.lineno
        elif is_read and isinstance(key, ast.Name) and key.id in source.constants:
            yield source.constants[key.id], key.lineno


def _settings(source: _Source, is_settings_file: bool) -> Iterator[tuple[str, int]]:
    if is_settings_file:
        yield from (each for each in _assigned(source.module.body) if each[0].isupper())
    for node in source.nodes:
        match node:
            case ast.ClassDef(bases=bases) if "BaseSettings" in map(last_name, bases):
                yield from (each for each in _assigned(node.body) if each[0] != "model_config")
            case ast.ClassDef() if is_settings_file and node.name.endswith(("Config", "Settings")):
                yield from _assigned(node.body)
            case ast.Subscript(value=ast.Attribute(attr="config"), slice=ast.Constant(value=key)):
                if isinstance(key, str) and key.isupper():
                    yield key, node.lineno


def _assigned(body: list[ast.stmt]) -> Iterator[tuple[str, int]]:
    for node in body:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                yield name, node.lineno
