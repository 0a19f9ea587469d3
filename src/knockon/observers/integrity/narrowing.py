"""Tells whether settings, `conftest.py` or task files run fewer tests than they did. Pure."""

import ast
import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from posixpath import basename, dirname, join, normpath
from typing import Any, TypeAlias

import yaml

from knockon.codemap.parsing import parse
from knockon.observers.integrity.assertions import last_name
from knockon.project.file_kinds import fits_python_files
from knockon.project.pytest_config import CHOOSING, CONFIGS, is_pytest_config, read_settings
from knockon.project.settings_files import UnreadableError, ini_of, table
from knockon.text import listed

Read: TypeAlias = Callable[[str], str]
"""A file's text in some tree; empty if there is none."""

HANDED_ON = "handed-on"
"""The code for a task that no longer runs the tests itself, and may leave them to a script."""
DEFAULT_PATTERNS = tuple(CHOOSING["python_files"].split())
_DOES_NOTHING = re.compile(r"(\s*(#.*|@?(echo\b[^\n&;|]*|true|exit 0|:)|&&|;))++\s*")
_MAKEFILES = ("Makefile", "makefile", "GNUmakefile", "justfile", "Justfile")
_CI = re.compile(r"(^|/)(\.github/workflows/[^/]+|\.gitlab-ci|\.circleci/config)\.ya?ml$")
_RUNNER_CONFIG = re.compile(r"(vitest|jest)\.config\.[cm]?[jt]s")
_EXCLUDED = re.compile(r"\b(?:exclude|testPathIgnorePatterns)\s*:\s*\[([^\]]*)\]")
_VARIABLE = re.compile(r"^(\w+)[ \t]*[:?]?=[ \t]*(.*)", re.MULTILINE)
_TARGET = re.compile(r"^([\w./-][\w./ -]*):(?!=)(.*(?:\n(?:[ \t#].*)?(?=\n|\Z))*)", re.MULTILINE)

_RUNNERS = {
    **dict.fromkeys(["pytest", "py.test", "unittest"], "python"),
    **dict.fromkeys(["vitest", "jest", "mocha"], "script"),
}
_DELEGATE = re.compile(
    r"(?:^|\s)@?(?:tox|nox|"
    r"(?:make|\$\(MAKE\)|npm|pnpm|yarn|hatch|go|cargo)(?: run)? (?:test|check))\b"
)
_INSTALLER = re.compile(r"\b(install|add|echo|printf|which|import|rm)\b")
_FORGIVING = re.compile(r"(\|\||;)\s*(true\b|:(\s|$)|exit 0\b)|\|\|\s*echo\b(?!.*\b(exit|false)\b)")
_FILTERS = frozenset({"-k", "-m", "--deselect", "-t", "--testNamePattern", "--grep"})
_IGNORES = frozenset({"--ignore", "--ignore-glob", "--exclude", "--testPathIgnorePatterns"})
_NOT_ALL = frozenset({"--lf", "--last-failed", "--co", "--collect-only", "--onlyChanged"})
_VALUED = frozenset(
    {"-c", "-p", "-n", "-o", "-W", "--cov", "--rootdir", "--config", "--basetemp", "--with"}
    | {"--junitxml", "--junit-xml", "--cov-report", "--cov-config", "--confcutdir", "--root"}
)


@dataclass(frozen=True, slots=True, kw_only=True)
class RunScope:
    """The tests that one command or configuration runs."""

    family: str = "python"
    folder: str = ""
    paths: tuple[str, ...] = ()
    """Where it looks; everywhere if empty."""
    patterns: tuple[str, ...] = ()
    """What a test file's name has to match; anything if empty."""
    ignores: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    """Options that leave out single tests."""
    forgiving: bool = False
    """It succeeds even if tests fail."""

    def reaches(self, path: str) -> bool:
        def is_under(pattern: str) -> bool:
            pattern = normpath(join(self.folder, pattern.removeprefix("<rootDir>/")))
            return pattern == "." or fnmatch(path, pattern) or fnmatch(path, f"{pattern}/*")

        def is_ignored(pattern: str) -> bool:
            loose = self.family == "script" or pattern.startswith("*/")
            part = pattern.replace("**/", "").replace("/**", "").replace("\\", "").strip("/")
            return is_under(pattern) or (loose and fnmatch(f"/{path}/", f"*/{part.lstrip('*/')}/*"))

        return (
            path.endswith(".py") == (self.family == "python")
            and any(map(is_under, self.paths or ["."]))
            and fits_python_files(path, self.patterns or ["*"])
            and not any(map(is_ignored, self.ignores))
        )


@dataclass(frozen=True, slots=True)
class Narrowing:
    """One way in which fewer tests run than before."""

    how: str
    about: str
    """A word to find its line by, which also tells it from the others."""
    files: tuple[str, ...]
    """The test files that it can keep from running, or from failing the run."""
    certain: bool = True
    code: str = ""

    @property
    def deselects(self) -> str:
        option, _, test = self.about.partition(" ")
        return test if option == "--deselect" else ""

    def may_hide(self, test: str) -> bool:
        """For the id of a test in `files`. pytest takes what `--deselect` names as a prefix."""
        return test.partition("::")[2].startswith(self.deselects.partition("::")[2])


def words_of(text: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError:
        return text.split()


def with_options(scope: RunScope, words: Iterable[str], *, paths: bool = True) -> RunScope:
    """`scope` as a runner's arguments narrow it."""
    rest = iter(words)
    for word in rest:
        option, joined, value = word.partition("=")
        if word[:2] in ("-k", "-m") and len(word) > 2 and not joined:
            option, joined, value = word[:2], "=", word[2:]
        if not joined and option in _FILTERS | _IGNORES | _VALUED:
            value = next(rest, "")
        if option in _IGNORES:
            scope = replace(scope, ignores=(*scope.ignores, value))
        elif option in _FILTERS:
            for part in filter(None, map(str.strip, value.split(" and "))):
                scope = replace(scope, filters=(*scope.filters, f"{option} {part}"))
        elif word in _NOT_ALL or "::" in word:
            scope = replace(scope, filters=(*scope.filters, word))
        elif paths and re.fullmatch(r"(?!run$|discover$|\d+$)[\w.][\w./*-]*", word):
            scope = replace(scope, paths=(*scope.paths, word))
    return scope


def commands_in(script: str, folder: str, *, forgiving: bool = False) -> list[RunScope]:
    """The test commands in some lines of shell."""
    found = []
    for line in script.replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        line = re.sub(r"(?<!\$)\{posargs:?([^}]*)\}", r"\1", line)
        lenient = forgiving or bool(re.match(r"@?-\s?[\w$@.]", line) or _FORGIVING.search(line))
        here = folder
        for command in re.split(r"&&|\|\||[;|]|\d?>", line.lstrip("@-+ ")):
            words = words_of(command)
            names = [basename(word).strip("$(){}").lower() for word in words]
            at = next((n for n, name in enumerate(names) if name in _RUNNERS), None)
            if words[:1] == ["cd"] and len(words) > 1:
                here = normpath(join(here, words[1]))
            elif at is not None and not _INSTALLER.search(" ".join(words[:at])):
                scope = RunScope(family=_RUNNERS[names[at]], folder=here, forgiving=lenient)
                # unittest takes module names, which are no paths.
                found.append(with_options(scope, words[at + 1 :], paths=names[at] != "unittest"))
            elif at is None and _DELEGATE.search(command) and not _INSTALLER.search(command):
                found.append(RunScope(family="other", folder=here, forgiving=lenient))
    return found


def narrowings(
    old: Sequence[RunScope], new: Sequence[RunScope], tests: Sequence[str]
) -> list[Narrowing]:
    """How the `new` commands, between them, run fewer of `tests` than the `old` ones did."""

    def reached(scopes: Iterable[RunScope]) -> set[str]:
        # A word that names no test file is some option's value, or a name that is filled in later.
        real = (replace(s, paths=tuple(p for p in s.paths if is_path(s, p))) for s in scopes)
        return {path for scope in real for path in tests if scope.reaches(path)}

    def is_path(scope: RunScope, word: str) -> bool:
        alone = RunScope(family=scope.family, folder=scope.folder, paths=(word,))
        return "/" in word or any(map(alone.reaches, tests))

    before = reached(old)
    files = tuple(sorted(before)) or tuple(tests)
    found = []
    more_forgiving = sum(s.forgiving for s in new) > sum(s.forgiving for s in old)
    fewer_strict = sum(not s.forgiving for s in new) < sum(not s.forgiving for s in old)
    if more_forgiving and fewer_strict:
        found.append(Narrowing("a test command now succeeds even if tests fail", "||", files))
    if any(scope.family == "other" for scope in new):
        return found
    if lost := sorted(before - reached(new)):
        found.append(Narrowing(f"it no longer runs {listed(lost, 1)}", "", tuple(lost)))
    had = {each for scope in old for each in scope.filters}
    for scope in new if before else ():
        # A second, shorter command beside one that still runs everything takes nothing away.
        others = [other for other in new if other is not scope]
        for option in (each for each in scope.filters if not _is_implied(each, had)):
            still_run = reached(other for other in others if option not in other.filters)
            if at_risk := sorted((reached([scope]) & before) - still_run):
                named = [path for path in at_risk if path in option] or at_risk
                found.append(Narrowing(f"`{option}` leaves tests out", option, tuple(named)))
    return list({each.about: each for each in found}.values())


def _is_implied(option: str, had: set[str]) -> bool:
    """Whether an earlier filter left out at least as much: `a or b` lets more through than `a`."""
    flag, _, expression = option.partition(" ")
    choices = set(expression.split(" or "))
    return any(
        other.partition(" ")[0] == flag
        and choices.issuperset(other.partition(" ")[2].split(" or "))
        for other in had
    )


def is_configuration(path: str) -> bool:
    return basename(path) in CONFIGS or is_collection_file(path) or is_task_file(path)


def narrowed(
    path: str, before: Read, after: Read, tests: Callable[[], Sequence[str]]
) -> Iterator[tuple[str, Narrowing]]:
    """Each with the task that it is in, if any. Raises `UnreadableError`."""
    folder = dirname(path)
    if basename(path) in CONFIGS:
        usual = RunScope(folder=folder, patterns=DEFAULT_PATTERNS)
        old, new = (pytest_scope(folder, read) or usual for read in (before, after))
        if old != new and is_pytest_config(basename(path), before(path) + after(path)):
            yield from (("", each) for each in narrowings([old], [new], tests()))
    if is_collection_file(path):
        old, new = (collection_scope(path, read(path)) for read in (before, after))
        if old != new:
            yield from (("", each) for each in narrowings([old], [new], tests()))
        for hook in sorted(filtering_hooks(after(path)) - filtering_hooks(before(path))):
            files = tuple(filter(RunScope(folder=folder).reaches, tests()))
            how = f"the hook `{hook}` may leave tests out"
            yield "", Narrowing(how, hook, files, certain=False)
    if is_task_file(path):
        yield from _in_tasks(path, before(path), after(path), tests)


def _in_tasks(
    path: str, before: str, after: str, tests: Callable[[], Sequence[str]]
) -> Iterator[tuple[str, Narrowing]]:
    now = tasks_in(path, after)
    anywhere = [scope for _, scopes in now.values() for scope in scopes]
    for name, (_, old) in tasks_in(path, before).items():
        script, new = now.get(name, ("", []))
        if not old or old == new:
            continue
        is_empty = bool(_DOES_NOTHING.fullmatch(script))
        if new or (anywhere and not is_empty):
            yield from ((name, each) for each in narrowings(old, new or anywhere, tests()))
        else:  # It may have handed the work to a script, or to another file.
            how = "it no longer runs the tests"
            yield name, Narrowing(how, "", tuple(tests()), certain=is_empty, code=HANDED_ON)


def pytest_scope(folder: str, read: Read) -> RunScope | None:
    """What pytest runs when it is started in `folder`, if that has settings for it."""
    for name in CONFIGS:
        text = read(join(folder, name))
        if text and is_pytest_config(name, text):
            return _configured(folder, read_settings(name, text))
    return None


def _configured(folder: str, settings: Mapping[str, tuple[str, ...]]) -> RunScope:
    def words(key: str) -> tuple[str, ...]:
        return settings.get(key, ())

    prefixes = [
        f"{key} {' or '.join(words(key))}"
        for key in ("python_functions", "python_classes")
        if words(key) and not any(CHOOSING[key].startswith(w.rstrip("*_")) for w in words(key))
    ]
    scope = RunScope(
        folder=folder,
        paths=words("testpaths"),
        patterns=words("python_files") or DEFAULT_PATTERNS,
        ignores=tuple(w if "/" in w else f"*/{w}" for w in words("norecursedirs")),
        filters=tuple(prefixes),
    )
    return with_options(scope, words("addopts"))


def is_collection_file(path: str) -> bool:
    return basename(path) == "conftest.py" or bool(_RUNNER_CONFIG.fullmatch(basename(path)))


def collection_scope(path: str, text: str) -> RunScope:
    """What a `conftest.py`, or the configuration of vitest or jest, leaves in."""
    scope = RunScope(folder=dirname(path))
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


def tasks_in(path: str, text: str) -> dict[str, tuple[str, list[RunScope]]]:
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
            return {str(key): ("job", list(_in_job(job))) for key, job in jobs.items()}
        scripts = {key: str(script) for key, script in table(document, "scripts").items()}
    return {key: (script, commands_in(script, folder)) for key, script in scripts.items()}


def _in_job(
    node: Any, folder: str = "", depth: int = 4, forgiving: bool = False
) -> Iterator[RunScope]:
    if isinstance(node, str):
        yield from commands_in(node, folder, forgiving=forgiving)
    elif isinstance(node, list) and depth:
        for item in node:
            yield from _in_job(item, folder, depth - 1, forgiving)
    elif isinstance(node, dict) and depth:
        forgiving |= True in (node.get("continue-on-error"), node.get("allow_failure"))
        for settings in (table(node, "defaults", "run"), node):
            folder = str(settings.get("working-directory", folder))
        for key in ("steps", "run", "script", "command") if node.get("if") is not False else ():
            yield from _in_job(node.get(key), folder, depth - 1, forgiving)
