"""Reads a Python packaging file for its project's name and requirements, and runs nothing."""

import ast
import configparser
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from posixpath import basename, dirname, join, normpath
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from knockon.codemap.codemap import CodeMap
from knockon.codemap.parsing import decode, parse
from knockon.codemap.scanner import last_name
from knockon.project.file_kinds import is_example
from knockon.project.settings_files import table
from knockon.schemas.toml import read_toml
from knockon.threads import giving_way
from knockon.workspace.mirror.mirror import Mirror

MAIN = ""
EXTRA = "extra "
_PACKAGING = ("pyproject.toml", "setup.cfg", "setup.py", "Pipfile")
_CONDA = ("environment.yml", "environment.yaml")
_LIST_FILE = re.compile(r"(^|/)([^/]*requirements[^/]*|requirements/[^/]+)\.(txt|in)$")
_MAIN_LISTS = frozenset({"requirements", "base", "main", "common", "prod", "production"})
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(\S+)")
_EGG = re.compile(r"[#&]egg=([\w.-]+)")
_RANGE = re.compile(r"(\^|~(?!=))\s*(\d+(?:\.\d+)*)")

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


@dataclass(frozen=True, slots=True, kw_only=True)
class Declared:
    """One requirement, and where it is written."""

    name: str
    """Normalised."""
    requirement: Requirement
    path: str
    line: int | None
    group: str = MAIN

    def __str__(self) -> str:
        return f"{self.requirement.name}{self.requirement.specifier}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Manifest:
    """What one packaging file says."""

    name: str = ""
    declared: tuple[Declared, ...] = ()
    includes: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    is_project: bool = True
    """False for a file that holds only the settings of tools."""
    lists_main: bool = False
    """It says what is needed at run time, even if that is nothing."""
    incomplete: bool = False
    """It needs more than can be read from it."""
    broken: bool = False
    likely_name: str = ""
    """A guess, for where `name` cannot be read for certain."""
    mentions: tuple[str, ...] = ()
    """Every string that may be a requirement, for any tool, and even if the file is broken."""


def is_manifest(path: str) -> bool:
    if path.endswith((".txt", ".in")):
        return bool(_LIST_FILE.search(path))
    return path.endswith(_PACKAGING + _CONDA) and basename(path) in _PACKAGING + _CONDA


def is_main_list(path: str) -> bool:
    """Whether a requirements file is for run time, and not for tests, docs or the like."""
    return basename(path).partition(".")[0] in _MAIN_LISTS


def is_packaging(path: str) -> bool:
    return basename(path) in _PACKAGING


@lru_cache(maxsize=1024)
def read_manifest(codemap: CodeMap, path: str, blob: str) -> Manifest:
    """A file of any other name is read as a requirements file, since `-r` may name anything."""
    return _parse(path, codemap.read(blob))


@lru_cache(maxsize=256)
def _parse(path: str, content: bytes) -> Manifest:
    # As pip reads it. PowerShell's `pip freeze > requirements.txt` writes marked, wide text.
    text = "\n".join(decode(content).splitlines())
    reader = _Reader(path, text)
    try:
        match basename(path):
            case "pyproject.toml":
                reader.pyproject()
            case "Pipfile":
                reader.pipfile()
            case "setup.cfg":
                reader.setup_cfg()
            case "setup.py":
                reader.setup_py()
            case name if name in _CONDA:
                return Manifest(is_project=False, incomplete=True)
            case _:
                reader.requirements()
    # The last two are how a table of the wrong shape shows.
    except (ValueError, RecursionError, configparser.Error, AttributeError, TypeError):
        # A typing slip in the file must not let loose tests that its database driver was holding.
        mentions = (*reader.mentions, *_between_quotes(text))
        return Manifest(broken=True, likely_name=reader.manifest.likely_name, mentions=mentions)
    declared, mentions = tuple(reader.declared), tuple(reader.mentions)
    return replace(reader.manifest, declared=declared, mentions=mentions)


def project_name(mirror: Mirror) -> str:
    """The normalised name of the distribution at the tree's root, or `""`."""
    manifests = (_read(mirror, path) for path in _PACKAGING if path in mirror.tree)
    names = (each.name or each.likely_name for each in manifests)
    return canonicalize_name(next(filter(None, names), ""))


def database_driver(mirror: Mirror, roots: Sequence[str] = ("",)) -> tuple[str, str] | None:
    """A driver for a database server that the project may depend on, and the file that says so."""
    endings = (*_PACKAGING, ".txt", ".in")
    starts = [join(root, "") for root in roots]
    for path in sorted(path for path in giving_way(mirror.tree) if path.endswith(endings)):
        if not any(path.startswith(s) and _may_name_driver(path[len(s) :]) for s in starts):
            continue
        # Zero bytes, as in a damaged file or in wide text with no mark, must not hide a driver.
        mentions = (each.replace("\0", "") for each in _read(mirror, path).mentions)
        for found in filter(None, map(_REQUIREMENT.match, mentions)):
            name, extras = canonicalize_name(found[1]), found[2] or ""
            if name in _DRIVERS:
                return name, path
            if _DRIVER_EXTRAS.search(extras):
                return name + extras, path
    return None


def _may_name_driver(path: str) -> bool:
    *folders, name = path.split("/")
    if len(folders) > 2 or is_example(path) or "vendor" in folders:
        return False
    return name in _PACKAGING or ("requirements" in path and name.endswith((".txt", ".in")))


def _read(mirror: Mirror, path: str) -> Manifest:
    return _parse(path, mirror.read(path)) if mirror.tree[path].kind == "file" else Manifest()


class _Reader:
    """Builds the `Manifest` of one file. It has a method for each kind of file."""

    def __init__(self, path: str, text: str) -> None:
        self.manifest = Manifest()
        self.declared: list[Declared] = []
        self.mentions: list[str] = []
        self._path = path
        self._text = text
        self._used: set[int] = set()

    def pyproject(self) -> None:
        document = read_toml(self._text)
        names = (table(document, *keys).get("name") for keys in (["project"], ["tool", "poetry"]))
        self._note(likely_name=next((name for name in names if name and isinstance(name, str)), ""))
        self.mentions += _mentions_in(document)
        project, tools = document.get("project", {}), document.get("tool", {})
        poetry, groups = tools.get("poetry", {}), document.get("dependency-groups", {})
        self._add(project.get("dependencies", ()))
        for extra, texts in project.get("optional-dependencies", {}).items():
            self._add(texts, EXTRA + extra)
        groups = groups | tools.get("pdm", {}).get("dev-dependencies", {})
        for group, texts in groups.items():
            self._add((text for text in texts if isinstance(text, str)), f"group {group}")
        self._add(tools.get("uv", {}).get("dev-dependencies", ()), "group dev")
        self._add_keyed(poetry.get("dependencies", {}), MAIN)
        self._add_keyed(poetry.get("dev-dependencies", {}), "group dev")
        for group, members in poetry.get("group", {}).items():
            self._add_keyed(members.get("dependencies", {}), f"group {group}")
        dynamic = {"dependencies", "optional-dependencies"}.intersection(project.get("dynamic", ()))
        served = tools.get("setuptools", {}).get("dynamic", {})
        files = served.get("dependencies", {}).get("file", ())
        self._note(
            name=canonicalize_name(project.get("name") or poetry.get("name", "")),
            includes=tuple(map(self._beside, [files] if isinstance(files, str) else files)),
            is_project=bool(project or poetry or groups),
            lists_main=bool(files) or "dependencies" in project or "dependencies" in poetry,
        )
        if dynamic - set(served) and not poetry:
            self._note(incomplete=True)

    def pipfile(self) -> None:
        document = read_toml(self._text)
        self._note(lists_main=True)
        self.mentions += _mentions_in(document)
        self._add_keyed(document.get("packages", {}), MAIN)
        self._add_keyed(document.get("dev-packages", {}), "group dev")

    def setup_cfg(self) -> None:
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
        parser.read_string(self._text)
        try:
            configparser.RawConfigParser().read_string(self._text)
        except configparser.Error:  # A key is there twice, and `parser` has kept only the last.
            self.mentions += _between_quotes(self._text)
        for section in parser.sections():
            for key, value in parser.items(section):
                if _LISTS.search(f"{section} {key}"):
                    self.mentions += value.splitlines()
        main = parser.get("options", "install_requires", fallback=None)
        if main and main.strip().startswith("file:"):
            files = main.partition(":")[2].split(",")
            self._note(includes=tuple(self._beside(file.strip()) for file in files))
        else:
            self._add((main or "").splitlines())
        if parser.has_section("options.extras_require"):
            for extra, texts in parser.items("options.extras_require"):
                self._add(texts.splitlines(), EXTRA + extra)
        self._note(
            name=canonicalize_name(parser.get("metadata", "name", fallback="")),
            is_project=parser.has_section("metadata") or parser.has_section("options"),
            lists_main=main is not None,
        )

    def setup_py(self) -> None:
        if (script := parse(self._text)) is None:
            raise ValueError
        nodes = list(ast.walk(script))
        self._guess_from_script(nodes)
        calls = [n for n in nodes if isinstance(n, ast.Call) and last_name(n.func) == "setup"]
        if not any(word in self._text for word in ("setuptools", "distutils", "skbuild")):
            calls = []
        self._note(is_project=bool(calls), incomplete=len(calls) > 1)
        given = {each.arg: each.value for call in calls[:1] for each in call.keywords}
        if None in given:
            self._note(incomplete=True)
        if isinstance(name := _literal(given.get("name"), nodes), str):
            self._note(name=canonicalize_name(name))
        for key in ("install_requires", "extras_require", "tests_require"):
            value = _literal(given.get(key), nodes)
            if key in given and value is None:
                self._note(incomplete=True)
            elif isinstance(value, dict):
                for extra, texts in value.items():
                    self._add(texts, EXTRA + extra)
            elif value is not None and key == "install_requires":
                self._add(value)
                self._note(lists_main=True)
            elif value is not None:
                self._add(value, "group test")

    def _guess_from_script(self, nodes: list[ast.AST]) -> None:
        """Go by what its variables and arguments are called, whatever is done with them."""
        for node in nodes:
            if not isinstance(node, ast.keyword | ast.Assign):
                continue
            label = node.arg if isinstance(node, ast.keyword) else ast.unparse(node.targets[0])
            if label and label.lower() == "name" and not self.manifest.likely_name:
                self._note(likely_name=next(_strings_in(node.value), ""))
            elif label and _LISTS.search(label):
                strings = list(_strings_in(node.value))
                self.mentions += strings
                # `parse` empties the strings of a script that is written for a newer Python.
                if "" in map(str.strip, strings):
                    lines = self._text.split("\n")[node.lineno - 1 : node.end_lineno]
                    self.mentions += _between_quotes("\n".join(lines))

    def requirements(self) -> None:
        self.mentions += self._text.split("\n")
        pending, first = "", 0
        for number, line in enumerate([*self._text.split("\n"), ""], start=1):
            if not pending:
                first = number
            pending += re.sub(r"(^|\s)#.*", "", line)
            if pending.endswith("\\"):
                pending = pending[:-1] + " "
            else:
                self._requirement_line(pending.strip(), first)
                pending = ""

    def _requirement_line(self, text: str, line: int) -> None:
        if include := _INCLUDE.match(text):
            path = self._beside(include[2])
            if include[1] in ("-r", "--requirement"):
                self._note(includes=(*self.manifest.includes, path))
            else:
                self._note(constraints=(*self.manifest.constraints, path))
            return
        text = re.sub(r"^(-e|--editable)[\s=]*", "", text).partition(" --")[0]
        if egg := _EGG.search(text):
            text = f"{egg[1]} @ {text.split()[0]}"
        if text and not text.startswith("-") and not re.fullmatch(r"\./?(\[.*\])?", text):
            self._declare(text, MAIN, line)

    def _add(self, texts: Iterable[str] | str, group: str = MAIN) -> None:
        for text in texts.splitlines() if isinstance(texts, str) else texts:
            if text := text.strip():
                self._declare(text, group, self._line_of(re.escape(text)))

    def _add_keyed(self, entries: dict[str, Any], group: str) -> None:
        for name, text, is_optional in _from_poetry(entries):
            line = self._line_of(rf"^[\"']?{re.escape(name)}[\"']?\s*=")
            self._declare(text, EXTRA + name if is_optional else group, line)

    def _declare(self, text: str, group: str, line: int | None) -> None:
        try:
            wanted = Requirement(text)
        except InvalidRequirement:
            self._note(incomplete=True)
            return
        name = canonicalize_name(wanted.name)
        self.declared.append(
            Declared(name=name, requirement=wanted, path=self._path, line=line, group=group)
        )

    def _line_of(self, pattern: str) -> int | None:
        """Parsers keep no positions, so take the first unused match that is a whole entry."""
        if not pattern.startswith("^"):
            pattern = rf"(?<=[\"']){pattern}(?=[\"'])|(?<=\s){pattern}(?=[ \t]*(#|$))"
        starts = (m.start() for m in re.finditer(pattern, self._text, re.MULTILINE))
        start = next((start for start in starts if start not in self._used), None)
        if start is None:
            return None
        self._used.add(start)
        return self._text.count("\n", 0, start) + 1

    def _beside(self, name: str) -> str:
        return normpath(join(dirname(self._path), name))

    def _note(self, **fields: Any) -> None:
        self.manifest = replace(self.manifest, **fields)


def _mentions_in(value: object, *, in_list: bool = False) -> Iterator[str]:
    """The strings under each key of a TOML document that sounds like a list of requirements."""
    if isinstance(value, dict):
        for key, member in value.items():
            # Poetry and Pipenv name a package in a key; a key over a list names a group.
            if in_list and not isinstance(member, list):
                yield key
            yield from _mentions_in(member, in_list=in_list or bool(_LISTS.search(key)))
    elif isinstance(value, list) and in_list:
        yield from (member for member in value if isinstance(member, str))


def _strings_in(node: ast.AST) -> Iterator[str]:
    constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return (value for value in constants if isinstance(value, str))


def _between_quotes(text: str) -> list[str]:
    return re.split(r"[\"'\n]", text)


def _literal(node: ast.expr | None, nodes: list[ast.AST]) -> Any:
    """Its value, if it is written out, there or in a variable that nothing else touches."""
    if isinstance(node, ast.Name):
        mentions = [n for n in nodes if isinstance(n, ast.Name) and n.id == node.id]
        values = [n.value for n in nodes if isinstance(n, ast.Assign) and n.targets[0] in mentions]
        node = values[0] if len(mentions) == 2 and values else None
    try:
        return ast.literal_eval(node) if node else None
    except (ValueError, TypeError):
        return None


def _from_poetry(entries: Mapping[str, Any]) -> Iterator[tuple[str, str, bool]]:
    """Each name in a table of Poetry or Pipenv, its requirement, and whether it is optional."""
    for name, value in entries.items():
        if name == "python":
            continue
        for choice in value if isinstance(value, list) else [value]:
            given = choice if isinstance(choice, dict) else {"version": choice}
            python = SpecifierSet(_specifier(given.get("python", "")))
            markers = [f"python_version {each.operator} '{each.version}'" for each in python]
            if "platform" in given:
                markers.append(f"sys_platform == '{given['platform']}'")
            if "markers" in given:
                markers.append(f"({given['markers']})")
            extras = ",".join(given.get("extras", ()))
            text = name + (f"[{extras}]" if extras else "") + _specifier(given.get("version", ""))
            if markers:
                text += f"; {' and '.join(markers)}"
            # A condition that could not be carried over leaves it open whether it is needed.
            is_doubtful = "sys_platform" in given or ("python" in given and not python)
            yield name, text, bool(given.get("optional")) or is_doubtful


def _specifier(constraint: str) -> str:
    try:
        return str(SpecifierSet(",".join(map(_clause, constraint.split(",")))))
    except InvalidSpecifier:
        return ""  # An unreadable version is any version.


def _clause(text: str) -> str:
    text = text.strip()
    if found := _RANGE.fullmatch(text):
        parts = [int(part) for part in found[2].split(".")]
        last = len(parts) - 1
        first_not_zero = next((n for n, part in enumerate(parts) if part), last)
        bumped = first_not_zero if found[1] == "^" else min(1, last)
        limit = ".".join(map(str, [*parts[:bumped], parts[bumped] + 1]))
        return f">={found[2]},<{limit}"
    if text[:1].isdigit():
        return f"=={text}"
    return "" if text == "*" else text
