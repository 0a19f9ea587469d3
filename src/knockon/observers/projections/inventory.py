"""Lists what a Python, packaging or deployment file runs, reads or exposes, and what is new."""

import ast
import json
import re
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from posixpath import basename, splitext

import yaml

from knockon.codemap.codemap import CodeMap
from knockon.codemap.parsing import parse
from knockon.codemap.scanner import attribute_chain, last_name
from knockon.project.manifests import EXTRA, MAIN, is_main_list, is_manifest, read_manifest
from knockon.project.node import shipped_dependencies
from knockon.project.settings_files import ini_of
from knockon.schemas.observations import fingerprint
from knockon.schemas.toml import read_toml
from knockon.text import as_text

_LIBRARIES = {
    "PostgreSQL": "psycopg psycopg2 psycopg-binary psycopg2-binary asyncpg pg8000 pg postgres",
    "MySQL": "pymysql mysqldb mysqlclient aiomysql asyncmy mysql mysql2 mysql-connector-python",
    "MariaDB": "mariadb",
    "SQL Server": "pymssql mssql tedious",
    "Oracle": "oracledb cx-oracle",
    "MongoDB": "pymongo motor mongoengine beanie mongodb mongoose",
    "Redis": "redis aioredis django-redis valkey ioredis rq arq bull bullmq",
    "Memcached": "pymemcache pylibmc memcache memcached",
    "Cassandra": "cassandra cassandra-driver",
    "Neo4j": "neo4j neo4j-driver",
    "Elasticsearch": "elasticsearch @elastic/elasticsearch",
    "OpenSearch": "opensearchpy opensearch-py @opensearch-project/opensearch",
    "ClickHouse": "clickhouse-driver clickhouse-connect @clickhouse/client",
    "InfluxDB": "influxdb influxdb-client",
    "FoundationDB": "fdb foundationdb",
    "Kafka": "kafka kafka-python aiokafka confluent-kafka kafkajs",
    "RabbitMQ": "pika aio-pika amqp amqplib",
    "NATS": "nats nats-py",
    "MQTT": "paho paho-mqtt aiomqtt mqtt",
    "a task broker": "celery kombu dramatiq",
}
SERVERS = {name: server for server, names in _LIBRARIES.items() for name in names.split()}

_COMPOSE = re.compile(r"(docker-)?compose([.-][\w.-]+)?\.ya?ml")
_VARIABLES_FILE = re.compile(r"\.?env\.(example|sample|template|dist)")
_SETTINGS_FILE = re.compile(
    r"(^|/)(config/[\w.-]+|config|settings|appsettings)\.(toml|ya?ml|json|ini)$"
)
_OTHERS = (".yml", ".yaml", ".service", ".timer", ".socket", "Procfile")
_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "CronJob", "Job", "Pod")
_WORKLOAD = re.compile(rf"""^kind:\s*["']?({"|".join(_WORKLOADS)})\b""", re.MULTILINE)
_MAX_SETTINGS = 500
_MAX_DEPTH = 3
_NONE = (None, None)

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


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """One thing that a project runs, reads or exposes, such as a service or a route."""

    kind: str
    name: str
    """What it is known by, wherever it is."""
    path: str
    line: int | None
    source: str = ""
    """Fingerprint of its code, which tells it from others of its name."""


def item(kind: str, name: str, path: str, line: int | None, code: str = "") -> Item:
    return Item(kind=kind, name=name[:200], path=path, line=line, source=code and fingerprint(code))


def counts(items: Sequence[Item], once: Container[str]) -> Counter[str]:
    """How many there are of each kind. Items of the kinds in `once` count once for each name."""
    named = {(each.kind, each.name) for each in items if each.kind in once}
    return Counter(kind for kind, _ in named) + Counter(i.kind for i in items if i.kind not in once)


def added(before: Sequence[Item], after: Sequence[Item], once: Container[str]) -> list[Item]:
    """Those of `after` that are more than `before` had. To move or reword one adds nothing."""
    known = {(each.kind, each.name) for each in before}
    firsts = {(each.kind, each.name): each for each in reversed(after) if each.kind in once}
    old = list(before)
    new = [each for each in after if each.kind not in once]
    likenesses: tuple[Callable[[Item], Hashable], ...] = (
        lambda each: (each.kind, each.name, each.path, each.source),
        lambda each: (each.kind, each.name, each.source),
        lambda each: (each.kind, each.name, each.path),
        lambda each: (each.kind, each.name),
    )
    for likeness in likenesses:
        old, new = _unmatched(old, new, likeness), _unmatched(new, old, likeness)
    new += [each for key, each in firsts.items() if key not in known]
    return sorted(new, key=lambda each: (each.path, each.line or 0, each.name))


def _unmatched(
    items: Sequence[Item], others: Sequence[Item], likeness: Callable[[Item], Hashable]
) -> list[Item]:
    spare = Counter(map(likeness, others))
    left = []
    for each in items:
        spare[likeness(each)] -= 1
        if spare[likeness(each)] < 0:
            left.append(each)
    return left


def backends(path: str, libraries: Iterable[tuple[str, int | None]]) -> list[Item]:
    """The servers that the client libraries among these, each with its line, speak to."""
    servers = ((SERVERS.get(name.lower().replace("_", "-")), line) for name, line in libraries)
    return [item("backend", server, path, line) for server, line in servers if server]


def is_deployment(path: str) -> bool:
    is_named = path.endswith(_OTHERS) or _VARIABLES_FILE.fullmatch(basename(path))
    # Folders such as .github and .vscode configure tools, and not the project.
    return bool(is_named or _SETTINGS_FILE.search(path)) and not re.search(r"(^|/)\.\w+/", path)


def deployed(path: str, text: str) -> tuple[Item, ...] | None:
    """`None` if the file does not parse."""
    try:
        return tuple(item(kind, name, path, line) for kind, name, line in _read(path, text))
    except (yaml.YAMLError, ValueError, RecursionError):
        is_template = "{{" in text
        return () if is_template else None


def _read(path: str, text: str) -> Iterator[tuple[str, str, int | None]]:
    name = basename(path)
    if _COMPOSE.fullmatch(name):
        services = _members(_members(yaml.compose(text, yaml.SafeLoader)).get("services", _NONE)[1])
        yield from (("service", key, line) for key, (line, _) in services.items())
        yield from _matches("variable", r"(?<!\$)\$\{([A-Za-z_]\w*)", text)
    elif name == "Procfile":
        yield from _matches("service", r"^([\w-]+):", text)
    elif name.endswith((".service", ".timer", ".socket")):
        if re.search(r"^\[(Service|Timer|Socket)\]", text, re.MULTILINE):
            yield "service", name.removesuffix(".service"), None
    elif _VARIABLES_FILE.fullmatch(name):
        yield from _matches("variable", r"^(?:export\s+)?([A-Za-z_]\w*)\s*=", text)
    elif "apiVersion:" in text:
        for document in yaml.compose_all(text, yaml.SafeLoader) if _WORKLOAD.search(text) else ():
            fields = _members(document)
            line, title = _members(fields.get("metadata", _NONE)[1]).get("name", _NONE)
            kind = fields.get("kind", _NONE)[1]
            if kind and kind.value in _WORKLOADS and isinstance(title, yaml.ScalarNode):
                yield "service", title.value, line
    elif _SETTINGS_FILE.search(path):
        for keys in islice(_leaves(_load(splitext(name)[1], text), ()), _MAX_SETTINGS):
            lines = _matches("", rf"""^[\s{{]*["']?({re.escape(keys[-1])})["']?\s*[:=]""", text)
            yield "setting", ".".join(keys), next((line for _, _, line in lines), None)


def _members(node: yaml.Node | None) -> dict[str, tuple[int | None, yaml.Node | None]]:
    """A mapping's keys, with their lines and values."""
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {
        key.value: (key.start_mark.line + 1, value)
        for key, value in pairs
        if isinstance(key, yaml.ScalarNode) and key.value != "<<"
    }


def _matches(kind: str, pattern: str, text: str) -> Iterator[tuple[str, str, int]]:
    compiled = re.compile(pattern)
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.lstrip().startswith("#"):
            yield from ((kind, found[1], number) for found in compiled.finditer(line))


def _load(suffix: str, text: str) -> object:
    if suffix == ".toml":
        return read_toml(text)
    if suffix == ".json":
        return json.loads(text)
    if suffix == ".ini":
        return ini_of(text)
    # This loader builds only strings, lists and mappings, and passes over a project's own tags.
    return next(yaml.load_all(text, yaml.BaseLoader), None)


def _leaves(value: object, keys: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict) and value and len(keys) < _MAX_DEPTH:
        for key, member in value.items():
            yield from _leaves(member, (*keys, str(key)))
    elif keys:
        yield keys


def lists_requirements(path: str) -> bool:
    return is_manifest(path) or basename(path) == "package.json"


def requirements(codemap: CodeMap, path: str, blob: str) -> list[tuple[str, int | None]] | None:
    """The run-time ones with their lines, or `None` if the file does not parse."""
    if path.endswith((".txt", ".in")) and not is_main_list(path):
        return []
    if not is_manifest(path):
        return shipped_dependencies(as_text(codemap.read(blob)))
    manifest = read_manifest(codemap, path, blob)
    shipped = (d for d in manifest.declared if d.group == MAIN or d.group.startswith(EXTRA))
    listed = [(d.name, d.line) for d in shipped if d.name != manifest.name]
    return None if manifest.broken else listed


def surface_of(path: str, text: str) -> Iterator[Item]:
    if not _SURFACE_WORDS.search(text):
        return
    source = _Source(text)
    for node in source.nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            for each in node.decorator_list:
                route = _decorated_route(each) if isinstance(each, ast.Call) else ""
                if route:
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
    """A parsed Python file, with its string constants and where its imported names come from."""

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
        root, attributes = attribute_chain(node)
        origin = self._origins.get(root.id) if isinstance(root, ast.Name) else None
        return ".".join([origin, *attributes]) if origin else ""


def _argument(call: ast.Call, *names: str, first: bool = False) -> object:
    """Its value, if it is written out. `first` says that it may also be given by position."""
    given = [each.value for each in call.keywords if each.arg in names]
    if first:
        given = call.args[:1] + given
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
