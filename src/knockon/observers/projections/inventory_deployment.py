"""The services, variables and settings that deployment and configuration files name."""

import configparser
import json
import re
from collections.abc import Iterator
from itertools import islice
from posixpath import basename, splitext

import yaml

from knockon.observers.projections.inventory import Item, item
from knockon.schemas.toml import read_toml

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


def is_deployment(path: str) -> bool:
    is_named = path.endswith(_OTHERS) or _VARIABLES_FILE.fullmatch(basename(path))
    # Folders such as .github and .vscode configure tools, and not the project.
    return bool(is_named or _SETTINGS_FILE.search(path)) and not re.search(r"(^|/)\.\w+/", path)


def deployed(path: str, text: str) -> tuple[Item, ...] | None:
    """`None` if the file does not parse."""
    try:
        return tuple(item(kind, name, path, line) for kind, name, line in _read(path, text))
    except (yaml.YAMLError, ValueError, RecursionError, configparser.Error):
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


_NONE = (None, None)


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
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(text)
        return {name: dict(section) for name, section in parser.items() if section}
    # This loader builds only strings, lists and mappings, and passes over a project's own tags.
    return next(yaml.load_all(text, yaml.BaseLoader), None)


def _leaves(value: object, keys: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict) and value and len(keys) < _MAX_DEPTH:
        for key, member in value.items():
            yield from _leaves(member, (*keys, str(key)))
    elif keys:
        yield keys
