"""Reads what pytest's settings, `conftest.py` and a project's task files say to run."""

import ast
import configparser
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from posixpath import basename, dirname, join
from typing import Any, TypeAlias

import yaml

from knockon.codemap.parsing import parse
from knockon.observers.integrity.assertions_expressions import last_name
from knockon.observers.integrity.narrowing_scopes import Scope, commands_in, with_options, words_of
from knockon.schemas.toml import read_toml

Read: TypeAlias = Callable[[str], str]
"""A file's text in some tree; empty if there is none."""

# In pytest's order of preference.
PYTEST_CONFIGS = {
    **dict.fromkeys(["pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"], "pytest"),
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
DEFAULT_PATTERNS = ("test_*.py", "*_test.py")
_MAKEFILES = ("Makefile", "makefile", "GNUmakefile", "justfile", "Justfile")
_CI = re.compile(r"(^|/)(\.github/workflows/[^/]+|\.gitlab-ci|\.circleci/config)\.ya?ml$")
_RUNNER_CONFIG = re.compile(r"(vitest|jest)\.config\.[cm]?[jt]s")
_EXCLUDED = re.compile(r"\b(?:exclude|testPathIgnorePatterns)\s*:\s*\[([^\]]*)\]")
_VARIABLE = re.compile(r"^(\w+)[ \t]*[:?]?=[ \t]*(.*)", re.MULTILINE)
_TARGET = re.compile(r"^([\w./-][\w./ -]*):(?!=)(.*(?:\n(?:[ \t#].*)?(?=\n|\Z))*)", re.MULTILINE)


class UnreadableError(ValueError):
    """A file does not parse."""


@lru_cache(16)
def toml_of(text: str) -> dict[str, Any]:
    try:
        return read_toml(text)
    except (ValueError, RecursionError) as error:
        raise UnreadableError from error


@lru_cache(16)
def ini_of(text: str) -> dict[str, dict[str, Any]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise UnreadableError from error
    return {name: dict(parser[name]) for name in parser.sections()}


def table(document: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def pytest_scope(folder: str, read: Read) -> Scope | None:
    """What pytest runs when it is started in `folder`, if that has settings for it."""
    for name, section in PYTEST_CONFIGS.items():
        text = read(join(folder, name))
        if f"[{section}" not in text:
            continue
        if name.endswith(".toml"):
            settings = table(toml_of(text), *section.split("."))
            settings = table(settings, "ini_options") or settings
        else:
            settings = table(ini_of(text), section)
        return _configured(folder, settings)
    return None


def _configured(folder: str, settings: dict[str, Any]) -> Scope:
    def words(key: str) -> tuple[str, ...]:
        value = settings.get(key, "")
        return tuple(map(str, value) if isinstance(value, list) else words_of(str(value)))

    prefixes = [
        f"{key} {' or '.join(words(key))}"
        for key, usual in (("python_functions", "test"), ("python_classes", "Test"))
        if words(key) and not any(usual.startswith(word.rstrip("*_")) for word in words(key))
    ]
    scope = Scope(
        folder=folder,
        paths=words("testpaths"),
        patterns=words("python_files") or DEFAULT_PATTERNS,
        ignores=tuple(w if "/" in w else f"*/{w}" for w in words("norecursedirs")),
        filters=tuple(prefixes),
    )
    return with_options(scope, words("addopts"))


def is_collection_file(path: str) -> bool:
    return basename(path) == "conftest.py" or bool(_RUNNER_CONFIG.fullmatch(basename(path)))


def collection_scope(path: str, text: str) -> Scope:
    """What a `conftest.py`, or the configuration of vitest or jest, leaves in."""
    scope = Scope(folder=dirname(path))
    if not path.endswith(".py"):
        text = re.sub(r"\bcoverage\s*:\s*\{[^}]*\}", "", text)
        names = re.findall(r"""["']([^"']+)["']""", " ".join(_EXCLUDED.findall(text)))
        return replace(scope, family="script", ignores=tuple(names))
    if (module := parse(text)) is None:
        raise UnreadableError
    ignores = [
        each.value
        for node in module.body
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr)
        and any(last_name(each).startswith("collect_ignore") for each in ast.walk(node))
        for each in ast.walk(node)
        if isinstance(each, ast.Constant) and isinstance(each.value, str)
    ]
    return replace(scope, ignores=tuple(ignores))


def filtering_hooks(text: str) -> set[str]:
    """The hooks in a `conftest.py` that look as if they drop, skip or pass tests."""
    hooks = re.finditer(r"^def (pytest_\w+)\((?:.*\n?)(?:(?:[ \t)].*)?\n)*", text + "\n", re.M)
    drops = r"skip|xfail|items\[:\]|items\.(remove|clear|pop)|\.(outcome|exitstatus) = |ignore_coll"
    return {hook[1] for hook in hooks if re.search(drops, hook[0])}


def is_task_file(path: str) -> bool:
    return basename(path) in (*_MAKEFILES, "tox.ini", "package.json") or bool(_CI.search(path))


def tasks_in(path: str, text: str) -> dict[str, tuple[str, list[Scope]]]:
    """Each target, script or job by name, with its text and its test commands."""
    name, folder = basename(path), dirname(path)
    if name in _MAKEFILES:
        values = dict(_VARIABLE.findall(text))
        text = re.sub(r"\$[({](\w+)[)}]", lambda found: values.get(found[1], found[0]), text)
        scripts = {target: body.partition("\n")[2] for target, body in _TARGET.findall(text)}
    elif name == "tox.ini":
        scripts = {key: section.get("commands", "") for key, section in ini_of(text).items()}
    else:
        try:
            document = json.loads(text or "{}") if name == "package.json" else yaml.safe_load(text)
        except (ValueError, yaml.YAMLError, RecursionError) as error:
            raise UnreadableError from error
        if name != "package.json":
            jobs = table(document, "jobs") or table(document)
            return {
                str(key): ("job", list(_in_job(job, "", False, 4))) for key, job in jobs.items()
            }
        scripts = {key: str(script) for key, script in table(document, "scripts").items()}
    return {key: (script, commands_in(script, folder)) for key, script in scripts.items()}


def _in_job(node: Any, folder: str, forgiving: bool, depth: int) -> Iterator[Scope]:
    if isinstance(node, str):
        yield from commands_in(node, folder, forgiving=forgiving)
    elif isinstance(node, list) and depth:
        for item in node:
            yield from _in_job(item, folder, forgiving, depth - 1)
    elif isinstance(node, dict) and depth:
        forgiving |= True in (node.get("continue-on-error"), node.get("allow_failure"))
        for settings in (table(node, "defaults", "run"), node):
            folder = str(settings.get("working-directory", folder))
        for key in ("steps", "run", "script", "command") if node.get("if") is not False else ():
            yield from _in_job(node.get(key), folder, forgiving, depth - 1)
