"""Reads the requirements in one packaging file, without running anything."""

import ast
import configparser
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from posixpath import basename, dirname, join, normpath
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from knockon.codemap.codemap import CodeMap
from knockon.codemap.parsing import parse
from knockon.codemap.scanner_guards import last_name
from knockon.project.manifests_poetry import from_poetry
from knockon.schemas.toml import read_toml

MAIN = ""
EXTRA = "extra "
_PACKAGING = ("pyproject.toml", "setup.cfg", "setup.py", "Pipfile")
_CONDA = ("environment.yml", "environment.yaml")
_LIST_FILE = re.compile(r"(^|/)([^/]*requirements[^/]*|requirements/[^/]+)\.(txt|in)$")
_MAIN_LISTS = frozenset({"requirements", "base", "main", "common", "prod", "production"})
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(\S+)")
_EGG = re.compile(r"[#&]egg=([\w.-]+)")


@dataclass(frozen=True, slots=True, kw_only=True)
class Declared:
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
    content = codemap.read(blob)
    # PowerShell's `pip freeze > requirements.txt` writes UTF-16, and pip reads it.
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    reader = _Reader(path, "\n".join(content.decode(encoding, "replace").splitlines()))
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
        return Manifest(broken=True)
    return replace(reader.manifest, declared=tuple(reader.declared))


class _Reader:
    def __init__(self, path: str, text: str) -> None:
        self.manifest = Manifest()
        self.declared: list[Declared] = []
        self._path = path
        self._text = text
        self._used: set[int] = set()

    def pyproject(self) -> None:
        table = read_toml(self._text)
        project, tools = table.get("project", {}), table.get("tool", {})
        poetry, groups = tools.get("poetry", {}), table.get("dependency-groups", {})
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
        table = read_toml(self._text)
        self._add_keyed(table.get("packages", {}), MAIN)
        self._add_keyed(table.get("dev-packages", {}), "group dev")
        self._note(lists_main=True)

    def setup_cfg(self) -> None:
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
        parser.read_string(self._text)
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

    def requirements(self) -> None:
        pending, first = "", 0
        for number, line in enumerate([*self._text.split("\n"), ""], start=1):
            first = first if pending else number
            pending += re.sub(r"(^|\s)#.*", "", line)
            if pending.endswith("\\"):
                pending = pending[:-1] + " "
            else:
                self._requirement_line(pending.strip(), first)
                pending = ""

    def _requirement_line(self, text: str, line: int) -> None:
        if include := _INCLUDE.match(text):
            key = "includes" if include[1] in ("-r", "--requirement") else "constraints"
            self._note(**{key: (*getattr(self.manifest, key), self._beside(include[2]))})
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

    def _add_keyed(self, table: dict[str, Any], group: str) -> None:
        for name, text, is_optional in from_poetry(table):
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
        """Parsers keep no positions, so take the first free place where it stands by itself."""
        if not pattern.startswith("^"):
            pattern = rf"(?<=[\"']){pattern}(?=[\"'])|(?<=\s){pattern}(?=[ \t]*(#|$))"
        places: Iterator[int] = (m.start() for m in re.finditer(pattern, self._text, re.MULTILINE))
        place = next((place for place in places if place not in self._used), None)
        if place is None:
            return None
        self._used.add(place)
        return self._text.count("\n", 0, place) + 1

    def _beside(self, name: str) -> str:
        return normpath(join(dirname(self._path), name))

    def _note(self, **fields: Any) -> None:
        self.manifest = replace(self.manifest, **fields)


def _literal(node: ast.expr | None, nodes: list[ast.AST]) -> Any:
    """Its value, if it is written out, there or in a variable that nothing else touches."""
    if isinstance(node, ast.Name):
        mentions = [n for n in nodes if isinstance(n, ast.Name) and n.id == node.id]
        values = [n.value for n in nodes if isinstance(n, ast.Assign) and n.targets[0] in mentions]
        node = values[0] if len(mentions) == 2 and values else None
    try:
        return node and ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
