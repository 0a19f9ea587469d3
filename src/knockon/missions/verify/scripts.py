"""Finds the files that a command executes, so that it can be run as it was when approved."""

import json
import re
from collections.abc import Collection, Iterable
from posixpath import dirname, join, normpath

from knockon.adaptation.plans.file.commands import shape_of
from knockon.codemap.modules import folders_above
from knockon.missions.verify.work import Work
from knockon.project.pytest_config import CONFIGS
from knockon.project.settings_files import UnreadableError, ini_of, table, toml_of
from knockon.schemas.tree import Change, Tree
from knockon.shell.model import Argv
from knockon.shell.options import read_options
from knockon.shell.wrappers import SHELLS, plain_name, unwrap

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
_MAX_COMMANDS = 500


def approved_files(work: Work, command: str, declared: Collection[str]) -> list[Change]:
    """The overlay that puts back, on the result, what `command` executes and is not `declared`."""
    reader = _Reader(work)
    reader.read(command, "")
    paths = reader.executed - {normpath(path) for path in declared}
    paths = {path for path in paths if work.before.get(path) != work.after.get(path)}
    folders = {f for path in paths for f in folders_above(path) if f and f not in work.after}
    return [
        Change(path=path, before=work.after.get(path), after=work.before.get(path))
        for path in sorted(paths | (folders & work.before.keys()))
    ]


class _Reader:
    """Follows a command through the base's scripts and task files."""

    def __init__(self, work: Work) -> None:
        self.executed: set[str] = set()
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
                module = f"{inner.argv[0].replace('.', '/')}.py"
                # A module of a package is the project's own code, and no script.
                marker = _at(cwd, join(dirname(module), "__init__.py"))
                if program == "python" and marker not in self._work.before:
                    self._script(module, cwd)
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
        if self._is_file(path := _at(folder, name)):
            self.executed.add(path)
            text = self._work.text(self._work.before, path)
            if is_shell or path.endswith(".sh") or re.match(r"#!.*sh\b", text):
                self.read(text, folder)

    def _tasks(self, program: str, arguments: list[str], folder: str) -> None:
        options = read_options(arguments, "-C --directory -f --file --justfile --noxfile")
        folder = _at(folder, options.value("-C --directory"))
        names = options.values("-f --file --justfile --noxfile") or _TASK_FILES[program]
        paths = [_at(folder, name) for name in names]
        used = next(filter(self._is_file, paths), None)
        if used is None:
            return
        # One that is new, and that the program prefers, would take its place.
        self.executed.update(paths[: paths.index(used) + 1])
        text = self._work.text(self._work.before, used)
        for name in " ".join(_INCLUDE.findall(text)).split():
            self._script(name, folder)
            text += "\n" + self._work.text(self._work.before, _at(folder, name))
        if program in ("make", "just"):
            for line in _recipes(text, [word for word in options.operands if "=" not in word]):
                self.read(line, folder)

    def _package(self, arguments: list[str], folder: str) -> None:
        options = read_options(arguments, "-C --prefix --cwd --dir")
        folder = _at(folder, options.value("-C --prefix --cwd --dir"))
        path = join(folder, "package.json")
        work = self._work
        old, new = (_scripts(work.text(tree, path)) for tree in (work.before, work.after))
        words = (word for word in options.operands if word not in ("run", "run-script"))
        name = next(("test" if word == "t" else word for word in words), None)
        if name in old:
            for each in (f"pre{name}", name, f"post{name}"):
                if old.get(each) != new.get(each):
                    self.executed.add(path)
                self.read(old.get(each, ""), folder)

    def _pytest(self, arguments: list[str], folder: str) -> None:
        work, options = self._work, read_options(arguments, "-c --config-file -k -m -p -o")
        for name in options.values("-c --config-file"):
            self._script(name, folder)
        # `python -m pytest` would run a new file of this name instead.
        shadows = (join(folder, name) for name in ("pytest.py", "pytest/__init__.py"))
        self.executed.update(path for path in shadows if path not in work.before)
        starts = [_at(folder, word.partition("::")[0]) for word in ("", *options.operands)]
        for above in {each for start in starts for each in folders_above(join(start, "x"))}:
            for name, section in CONFIGS.items():
                path = join(above, name)
                old, new = (self._settings(t, path, section) for t in (work.before, work.after))
                if old != new and self._is_file(path):
                    self.executed.add(path)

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


def _scripts(text: str) -> dict[str, str]:
    try:
        return {name: str(run) for name, run in table(json.loads(text), "scripts").items()}
    except (ValueError, RecursionError):
        return {}


def _recipes(makefile: str, targets: list[str]) -> Iterable[str]:
    """The command lines of these targets, or of the first, and of all that they need."""
    values = {"MAKE": "make"} | dict(_VARIABLE.findall(makefile))
    text = re.sub(r"\$[({](\w+)[)}]", lambda found: values.get(found[1], "$X"), makefile)
    rules = _RULE.findall(text.replace("\\\n", " "))
    wanted = targets or [names.split()[0] for names, _, _ in rules[:1]]
    for target in wanted:
        for names, needs, body in rules:
            if target in names.split():
                needs, _, inline = needs.partition(";")
                wanted += [name for name in needs.split() if name not in wanted]
                yield from (line.lstrip(" \t@+-") for line in (inline, *body.splitlines()))
