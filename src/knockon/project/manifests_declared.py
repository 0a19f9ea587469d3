"""What a project's packaging files say: its name, and the database drivers that it needs."""

import ast
import configparser
import functools
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from knockon.schemas.toml import read_toml
from knockon.threads import giving_way
from knockon.workspace.mirror.mirror import Mirror

_DRIVERS = frozenset(
    {
        *("psycopg", "psycopg-binary", "psycopg-c", "psycopg2", "psycopg2-binary", "psycopg2cffi"),
        *("asyncpg", "aiopg", "pg8000", "pygresql", "redshift-connector"),
        *("mysqlclient", "pymysql", "aiomysql", "asyncmy", "mariadb", "mysql-connector-python"),
        *("pymongo", "motor", "mongoengine", "beanie"),
        *("redis", "aioredis", "valkey", "django-redis", "pymemcache", "pylibmc"),
        *("pyodbc", "aioodbc", "pymssql", "oracledb", "cx-oracle", "ibm-db"),
        *("cassandra-driver", "scylla-driver", "neo4j", "couchbase", "influxdb-client"),
        *("elasticsearch", "opensearch-py", "clickhouse-driver", "clickhouse-connect"),
        "snowflake-connector-python",
    }
)
_DRIVER_EXTRAS = re.compile(r"postgres|asyncpg|psycopg|mysql|mariadb|mssql|oracle|redis|mongo")
_REQUIREMENT = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*+(\[[^\]]*\])?\s*+(?:$|[<>=!~;@(#\\])")
_LISTS = re.compile(r"depend|require|extras|^(dev-)?packages$", re.IGNORECASE)
_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py", "Pipfile")
_ASIDES = frozenset({"doc", "docs", "example", "examples", "benchmarks", "vendor"})


@dataclass(frozen=True, slots=True)
class _Manifest:
    name: str = ""
    requirements: tuple[str, ...] = ()


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def project_name(mirror: Mirror) -> str:
    """The normalised name of the distribution at the tree's root, or `""`."""
    names = (_read(mirror, path).name for path in _MANIFESTS if path in mirror.tree)
    return normalised(next(filter(None, names), ""))


def database_driver(mirror: Mirror, roots: Sequence[str] = ("",)) -> tuple[str, str] | None:
    """A driver for a database server that the project depends on, and the file that says so."""
    endings = (*_MANIFESTS, ".txt", ".in")
    named = [path for path in giving_way(mirror.tree) if path.endswith(endings)]
    starts = [root and f"{root}/" for root in roots]
    for path in sorted(named):
        if not any(path.startswith(s) and _declares_requirements(path[len(s) :]) for s in starts):
            continue
        for requirement in _read(mirror, path).requirements:
            if found := _REQUIREMENT.match(requirement):
                name, extras = normalised(found[1]), found[2] or ""
                if name in _DRIVERS:
                    return name, path
                if _DRIVER_EXTRAS.search(extras):
                    return name + extras, path
    return None


def _declares_requirements(path: str) -> bool:
    *folders, name = path.split("/")
    if len(folders) > 2 or _ASIDES.intersection(folders):
        return False
    return name in _MANIFESTS or ("requirements" in path and name.endswith((".txt", ".in")))


def _read(mirror: Mirror, path: str) -> _Manifest:
    if mirror.tree[path].kind != "file":
        return _Manifest()
    return _parse(path.rpartition("/")[2], mirror.read(path).decode("utf-8-sig", "replace"))


@functools.lru_cache(maxsize=256)
def _parse(name: str, text: str) -> _Manifest:
    try:
        if name == "setup.py":
            return _from_script(text)
        if name == "setup.cfg":
            return _from_ini(text)
        if name in _MANIFESTS:
            return _from_toml(text)
    except (ValueError, SyntaxError, configparser.Error):
        # A typing slip in the file must not let loose tests that it was holding.
        return _Manifest(requirements=tuple(re.split(r"[\"'\n]", text)))
    return _Manifest(requirements=tuple(text.splitlines()))


def _from_toml(text: str) -> _Manifest:
    def listed(value: object, inside: bool) -> Iterator[str]:
        if isinstance(value, dict):
            for key, member in value.items():
                # Poetry and Pipenv name a package in a key; a key over a list names a group.
                if inside and not isinstance(member, list):
                    yield key
                yield from listed(member, inside or bool(_LISTS.search(key)))
        elif isinstance(value, list) and inside:
            yield from (member for member in value if isinstance(member, str))

    def name(value: object, *keys: str) -> str:
        for key in (*keys, "name"):
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, str) else ""

    table = read_toml(text)
    title = name(table, "project") or name(table, "tool", "poetry")
    return _Manifest(title, tuple(listed(table, False)))


def _from_ini(text: str) -> _Manifest:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    lines = (
        line
        for section in parser.sections()
        for key, value in parser.items(section)
        if _LISTS.search(f"{section} {key}")
        for line in value.splitlines()
    )
    return _Manifest(parser.get("metadata", "name", fallback=""), tuple(lines))


def _from_script(text: str) -> _Manifest:
    def strings(node: ast.AST) -> list[str]:
        constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
        return [value for value in constants if isinstance(value, str)]

    with warnings.catch_warnings(action="ignore"):
        script = ast.parse(text)
    name = ""
    requirements: list[str] = []
    for node in ast.walk(script):
        if isinstance(node, ast.keyword | ast.Assign):
            label = (
                (node.arg or "") if isinstance(node, ast.keyword) else ast.unparse(node.targets[0])
            )
            if label.lower() == "name":
                name = name or "".join(strings(node.value)[:1])
            elif _LISTS.search(label):
                requirements += strings(node.value)
    return _Manifest(name, tuple(requirements))
