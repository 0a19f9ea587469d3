"""Reads what a command executes, and tells its own test scripts from the program under test.

A file is the command's own if its name says so, or if the work took a check out of it. Any other
is the program, of which only the work's version counts.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from posixpath import basename, dirname, join, normpath, splitext
from typing import TypeAlias

from knockon.adaptation.plans.file.commands import shape_of
from knockon.codemap.modules import folders_above
from knockon.missions.verify.work import Work
from knockon.observers.integrity.narrowing import commands_in
from knockon.project.file_kinds import is_test_code
from knockon.project.pytest_config import CONFIGS
from knockon.project.settings_files import UnreadableError, ini_of, table, toml_of
from knockon.schemas.tree import Change, Tree
from knockon.shell.model import Argv
from knockon.shell.options import read_options
from knockon.shell.wrappers import SHELLS, plain_name, unwrap

Tasks: TypeAlias = dict[str, list[str]]
"""The command lines of each target or script, by its name."""

_INTERPRETERS = {
    "python": ("-W -X", "-c -m"),
    "node": ("-r --require --import --loader", "-e --eval -p --print --test"),
    **dict.fromkeys(("ruby", "perl", "php", "tsx", "ts-node"), ("-I", "-e")),
}
"""For each, the options that take a value, and those with which it runs no script."""
_TASK_FILES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "tox": ("tox.ini", "tox.toml"),
    "nox": ("noxfile.py",),
}
"""In each program's order of preference."""
_RULE = re.compile(r"^([\w/-][\w./ -]*):(?!=)(.*)((?:\n(?:[ \t#].*)?(?=\n|\Z))*)", re.MULTILINE)
_VARIABLE = re.compile(r"^(\w+)[ \t]*[:?]?=[ \t]*(.*)", re.MULTILINE)
_INCLUDE = re.compile(r"^-?include[ \t]+(.*)", re.MULTILINE)
_CHECK_NAME = re.compile(
    r"(?<![a-z])((self|unit|smoke|run)?tests?|(type)?checks?|verify|validate|accept(ance)?|smoke"
    r"|sanity|probe|repro(duce)?|regression|specs?|e2e|ci|lint)(?![a-z])"
)
_ASSERTION = re.compile(
    r"\bassert|\bexpect\(|\bexit\(0 if\b|\bgrep +-\w*q|\bset +-\w*e"
    r"|(^|[|;&!] *)(diff|cmp) +[^= ]|(^|[;&!] *|\bif +)(test|\[\[?) .*(\$\(|`)"
)
_WAY_OUT = re.compile(
    r"^(exit\b|(sys|process)\.exit\(|raise SystemExit|set \+e|@?-\w)|(\|\||;) *(true|:|exit 0)\s*$"
)
_BUILDS_NOTHING = frozenset({"echo", "printf", "test", "set", "export", "grep", "diff", "cat"})
_MAX_COMMANDS = 500


def approved_files(work: Work, command: str, declared: Collection[str]) -> list[Change]:
    """The overlay that puts back, on the result, those of the command's own not `declared`."""
    reader = _Reader(work)
    reader.read(command, "")
    paths = reader.checks - {normpath(path) for path in declared}
    paths = {path for path in paths if work.before.get(path) != work.after.get(path)}
    folders = {f for path in paths for f in folders_above(path) if f and f not in work.after}
    return [
        Change(path=path, before=work.after.get(path), after=work.before.get(path))
        for path in sorted(paths | (folders & work.before.keys()))
    ]


def stale_build(work: Work, command: str) -> str:
    """Why the command cannot judge any work, if it runs build output without building it."""
    reader = _Reader(work)
    reader.read(command, "")
    if not reader.unbuilt:
        return ""
    return (
        f"It runs {reader.unbuilt[0]}, which was built before the work, so it would test the old "
        "program. Give a command that builds first: `BUILD && COMMAND`."
    )


class _Reader:
    """Follows a command through the base's scripts and task files."""

    def __init__(self, work: Work) -> None:
        self.checks: set[str] = set()
        """The files that are the command's own."""
        self.unbuilt: list[str] = []
        """Build output that it runs before anything could have built that again."""
        self._may_have_built = False
        self._executed: list[str] = []
        self._work = work
        self._seen: set[tuple[str, str]] = set()

    def read(self, text: str, folder: str) -> None:
        if (text, folder) in self._seen or len(self._seen) > _MAX_COMMANDS:
            return
        self._seen.add((text, folder))
        # A `cd` may hold only in a subshell, so what follows is looked for in each folder.
        folders = [folder]
        for argv in shape_of(text).calls:
            if argv[0] in ("cd", "pushd") and argv[1:]:
                targets = (_at(each, argv[1]) for each in folders)
                folders += [p for p in targets if p in self._work.before and p not in folders]
                continue
            for each in folders:
                self._call(argv, each)
            self._may_have_built |= argv[0] not in _BUILDS_NOTHING

    def _call(self, argv: Argv, folder: str) -> None:
        if "/" in argv[0]:
            self._script(argv[0], folder)
        argv = ("source", *argv[1:]) if argv[0] == "." else plain_name(argv)
        program, *rest = argv
        if inner := unwrap(argv):
            cwd = _at(folder, inner.folder)
            if inner.script:
                self.read(inner.script, cwd)
            elif inner.argv and inner.argv[0].endswith(".py"):
                self._script(inner.argv[0], cwd)
            elif inner.argv:
                if program == "python":
                    self._script(f"{inner.argv[0].replace('.', '/')}.py", cwd)
                self._call(inner.argv, cwd)
        elif program in SHELLS or program == "source":
            options = read_options(rest, "-o", stop=True)
            for operand in options.operands[:1]:
                if options.has("-c"):
                    self.read(operand, folder)
                else:
                    self._script(operand, folder, is_shell=True)
        elif program in _INTERPRETERS:
            valued, inline = _INTERPRETERS[program]
            options = read_options(rest, valued, stop=True)
            if options.operands and not options.has(inline):
                self._script(options.operands[0], folder)
        elif program in _TASK_FILES:
            self._tasks(program, rest, folder)
        elif program in ("npm", "yarn", "pnpm", "bun"):
            self._package(rest, folder)
        elif program in ("pytest", "py.test"):
            self._pytest(rest, folder)

    def _is_file(self, path: str) -> bool:
        return path in self._work.before and self._work.before[path].kind in ("file", "link")

    def _script(self, name: str, folder: str, *, is_shell: bool = False) -> None:
        work, path = self._work, _at(folder, name)
        if not self._may_have_built and any(path.startswith(f"{each}/") for each in work.built):
            self.unbuilt.append(path)
        if not self._is_file(path):
            return
        self._executed.append(path)
        old, new = (work.text(tree, path) for tree in (work.before, work.after))
        is_shell = is_shell or path.endswith(".sh") or bool(re.match(r"#!.*sh\b", old))
        runs = self._follow([old], folder) if is_shell else []
        is_in_package = path.endswith(".py") and join(dirname(path), "__init__.py") in work.before
        is_script_that_checks = not is_in_package and (
            _is_named_as_check(basename(path))
            or self._is_loosened(old.splitlines(), new.splitlines(), runs)
        )
        if is_test_code(path) or is_script_that_checks:
            self.checks.add(path)

    def _follow(self, commands: Iterable[str], folder: str) -> list[str]:
        """Read these too. Returns the project's files that they execute."""
        known = len(self._executed)
        for command in commands:
            self.read(command, folder)
        return self._executed[known:]

    def _is_loosened(self, old: Sequence[str], new: Sequence[str], runs: Sequence[str]) -> bool:
        """Whether a script lost an assertion, dropped a file that it `runs`, or got a way out."""
        old, new = _statements(old), _statements(new)
        if any(map(_asserts, set(old) - set(new))):
            return True
        for path in runs:
            name = splitext(basename(path))[0]
            is_dropped = name in " ".join(old) and name not in " ".join(new)
            if is_dropped and path in self._work.after:
                return True
        ways_before, ways_after = (len(list(filter(_WAY_OUT.search, s))) for s in (old, new))
        return ways_after > ways_before and (bool(runs) or any(map(_asserts, old)))

    def _tasks(self, program: str, arguments: list[str], folder: str) -> None:
        self._may_have_built = True
        work = self._work
        options = read_options(arguments, "-C --directory -f --file --justfile --noxfile")
        folder = _at(folder, options.value("-C --directory"))
        names = options.values("-f --file --justfile --noxfile") or _TASK_FILES[program]
        paths = [_at(folder, name) for name in names]
        used = next(filter(self._is_file, paths), None)
        if used is None:
            return
        # One that is new, and that the program prefers, would take its place.
        self.checks.update(paths[: paths.index(used)])
        included = " ".join(_INCLUDE.findall(work.text(work.before, used))).split()
        files = [used, *filter(self._is_file, (_at(folder, name) for name in included))]
        if program not in ("make", "just"):
            self.checks.update(files)
            return
        targets = [word for word in options.operands if "=" not in word]
        old, new = (
            _recipes("\n".join(work.text(tree, path) for path in files), targets)
            for tree in (work.before, work.after)
        )
        if self._are_checks(old, new, folder):
            self.checks.update(files)

    def _package(self, arguments: list[str], folder: str) -> None:
        options = read_options(arguments, "-C --prefix --cwd --dir")
        folder = _at(folder, options.value("-C --prefix --cwd --dir"))
        path = join(folder, "package.json")
        work = self._work
        words = (word for word in options.operands if word not in ("run", "run-script"))
        name = next(("test" if word == "t" else word for word in words), "")
        old, new = (_scripts(work.text(tree, path), name) for tree in (work.before, work.after))
        if name in old and self._are_checks(old, new, folder) and old != new:
            self.checks.add(path)

    def _are_checks(self, old: Tasks, new: Tasks, folder: str) -> bool:
        """Follow the `old` tasks, and say whether they are the command's own."""
        before, after = ([line for lines in each.values() for line in lines] for each in (old, new))
        runs = self._follow((line.lstrip("@+-") for line in before), folder)
        return any(map(_is_named_as_check, old)) or self._is_loosened(before, after, runs)

    def _pytest(self, arguments: list[str], folder: str) -> None:
        work, options = self._work, read_options(arguments, "-c --config-file -k -m -p -o")
        named = (_at(folder, name) for name in options.values("-c --config-file"))
        self.checks.update(filter(self._is_file, named))
        # `python -m pytest` would run a new file of this name instead.
        shadows = (join(folder, name) for name in ("pytest.py", "pytest/__init__.py"))
        self.checks.update(path for path in shadows if path not in work.before)
        starts = [_at(folder, word.partition("::")[0]) for word in ("", *options.operands)]
        for above in {each for start in starts for each in folders_above(join(start, "x"))}:
            for name, section in CONFIGS.items():
                path = join(above, name)
                old, new = (self._settings(t, path, section) for t in (work.before, work.after))
                if old != new and self._is_file(path):
                    self.checks.add(path)

    def _settings(self, tree: Tree, path: str, section: str) -> object:
        """Only pytest's own, since the rest of a `pyproject.toml` is the work's to change."""
        text = self._work.text(tree, path)
        try:
            if path.endswith(".toml"):
                return table(toml_of(text), *section.split("."))
            return table(ini_of(text), section)
        except UnreadableError:
            return text


def _at(folder: str, name: str) -> str:
    path = normpath(join(folder, name))
    return "" if path == "." else path


def _is_named_as_check(name: str) -> bool:
    return _CHECK_NAME.search(name.lower()) is not None


def _statements(lines: Iterable[str]) -> list[str]:
    stripped = (line.strip().removeprefix("@") for line in lines)
    return [line for line in stripped if not line.startswith(("#", "//"))]


def _asserts(line: str) -> bool:
    return bool(_ASSERTION.search(line) or commands_in(line, ""))


def _scripts(package: str, name: str) -> Tasks:
    """The scripts of a `package.json` that running `name` runs."""
    try:
        scripts = table(json.loads(package), "scripts")
    except (ValueError, RecursionError):
        return {}
    names = (f"pre{name}", name, f"post{name}")
    return {each: [str(scripts[each])] for each in names if each in scripts}


def _recipes(makefile: str, targets: Sequence[str]) -> Tasks:
    """These targets, or the first, and all that they need."""
    values = {"MAKE": "make"} | dict(_VARIABLE.findall(makefile))
    text = re.sub(r"\$[({](\w+)[)}]", lambda found: values.get(found[1], "$X"), makefile)
    rules = _RULE.findall(text.replace("\\\n", " "))
    wanted = list(targets) or [names.split()[0] for names, _, _ in rules[:1]]
    recipes: Tasks = {}
    for target in wanted:
        for names, needs, body in rules:
            if target in names.split():
                needs, _, inline = needs.partition(";")
                wanted += [name for name in needs.split() if name not in wanted]
                lines = (line.strip() for line in (inline, *body.splitlines()))
                recipes.setdefault(target, []).extend(lines)
    return recipes
