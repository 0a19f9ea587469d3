"""Runs plain, incremental mypy on one scope, and turns what it prints into sightings.

Its command sees the mirror wherever the environment points at live source. It cannot use the
copy's own Python for that, since mypy runs in Knockon's if the project has none.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from knockon.codemap.imports import ImportGraph
from knockon.codemap.modules import Modules
from knockon.codemap.outline import Import
from knockon.confinement.permits import Mount
from knockon.files import remove_tree, replace_file
from knockon.observers.base import CheckFailedError
from knockon.observers.mypy.targets import (
    CONFIG_NAMES,
    MypyConfig,
    MypyScope,
    Targets,
    broken_config,
    choose_targets,
    find_config,
)
from knockon.processes.runner import Finished
from knockon.project.copy.copy import Launch, ProjectCopy
from knockon.project.import_roots import all_runner_paths, folders_in
from knockon.project.installed import source_path
from knockon.project.project import Interpreter, Project
from knockon.project.pytest_config import CONFIGS
from knockon.project.roots import Root, holds, owner
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Sighting, fingerprint
from knockon.text import without_mark
from knockon.threads import in_thread

_MATTERS = (".py", ".pyi", "py.typed", ".gitignore", *CONFIG_NAMES, *CONFIGS)

# Plugins are imported by mypy's own process, so its import system is redirected too.
_LAUNCHER = """
import sys
sys.path[:] = filter(None, sys.path)
import json
moved, extra = json.loads(sys.argv.pop(1))
sys.path[:] = [moved.get(entry, entry) for entry in sys.path]
for name, module in list(sys.modules.items()):
    if name.startswith("__editable__") and hasattr(module, "MAPPING"):
        module.MAPPING.update({key: moved.get(at, at) for key, at in module.MAPPING.items()})
import mypy.main
{entry}
sys.path += extra
console_entry()
"""
_OUTPUT = "output"
"""The part of its folder that mypy may write in."""
_PLAIN_ENTRY = "from mypy.__main__ import console_entry"
_FIXED_OPTIONS = (
    *("--no-pretty", "--no-color-output", "--show-error-codes", "--hide-error-context"),
    *("--error-summary", "--no-install-types", "--interactive"),
)
# In code that was never written for mypy, these point at missing annotations and not at bugs.
_UNCONFIGURED_OPTIONS = ("--ignore-missing-imports", "--disable-error-code=var-annotated")

_MAX_ATTEMPTS = 4
# Settings written for another release of mypy: it says so, and checks all the same.
_VERSION_SKEW = re.compile(r"Unrecognized option|is not supported|deprecated|: note: |: warning: ")

_LINE = re.compile(
    r"(.+?)(?::(-?\d{1,9})(?::\d{1,9}){0,3})?: (error|note): (.*?)(?:  \[([a-z0-9-]+)\])?"
)
_SUMMARY = re.compile(r"^(?:Success: no issues|Found (\d{1,9}) errors? in)", re.M)
_SUGGESTION = re.compile(r"; (maybe|did you mean) .*| \(did you mean .*")
_MAX_RELATED = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Error:
    """One of mypy's errors, with the notes that follow it."""

    path: str
    line: int | None
    code: str
    message: str
    notes: tuple[str, ...] = ()
    is_advice: bool = False


def parse_errors(output: str, sources: Sources) -> list[Error]:
    errors: list[Error] = []
    lines = without_mark(output).replace("\r\n", "\n").split("\n")
    for match in filter(None, map(_LINE.fullmatch, lines)):
        path = sources.relative(match[1])
        line = max(int(match[2] or 0), 0) or None
        if match[3] == "error":
            errors.append(Error(path=path, line=line, code=match[5] or "misc", message=match[4]))
        elif errors and (errors[-1].path, errors[-1].line) == (path, line):
            errors[-1] = replace(errors[-1], notes=(*errors[-1].notes, match[4]))
    return errors


def is_whole(output: str, errors: Sequence[Error]) -> bool:
    """Whether mypy got as far as its summary, and every error that it counted was understood."""
    summary = _SUMMARY.search(output)
    return summary is not None and int(summary[1] or 0) <= len(errors)


def sightings_of(
    errors: Iterable[Error], sources: Sources, roots: Sequence[str]
) -> tuple[Sighting, ...]:
    modules = Modules(sources.tree, roots, sources.codemap.outline)
    definitions = _Definitions(modules, sources)
    return tuple(
        sources.sighting(
            error.path,
            error.line,
            rule=error.code,
            message=error.message,
            identity=_SUGGESTION.sub("", error.message),
            detail="\n".join(error.notes),
            severity="medium",
            related=definitions.behind(error),
            advice=error.is_advice,
        )
        # A warm run prints files in another order than a cold one.
        for error in sorted(errors, key=lambda e: (e.path, e.line or 0, e.code, e.message))
    )


class _Definitions:
    """Finds the files that define what an error talks about."""

    def __init__(self, modules: Modules, sources: Sources) -> None:
        self._sources = sources
        self._modules = modules
        self._graph = ImportGraph(modules)
        self._names: dict[str, frozenset[str]] = {}

    def behind(self, error: Error) -> list[str]:
        quoted = re.findall(r'"([^"]+)"', error.message)
        names = {name for text in quoted for name in re.findall(r"\w+", text)}
        found = list(self._modules_named(error))
        direct = sorted(self._graph.imports(error.path) - {error.path})
        found += [path for path in direct if not names.isdisjoint(self._defined_in(path))]
        if not found:
            further = sorted({path for near in direct for path in self._graph.imports(near)})
            found = [path for path in further if not names.isdisjoint(self._defined_in(path))]
        return (found or self._used_on_line(error))[:_MAX_RELATED]

    def _modules_named(self, error: Error) -> Iterator[str]:
        text = " ".join((error.message, *error.notes))
        for dotted in re.findall(r'(?:Module|defined in) "([\w.]+)"', text):
            wanted = Import(module=tuple(dotted.split(".")), line=0, statement_line=0)
            module = next(iter(self._modules.targets(error.path, wanted)), None)
            if module and module.file:
                yield module.file

    def _used_on_line(self, error: Error) -> list[str]:
        """The message names only types, so the culprit may be whatever the line calls."""
        outline = self._modules.outline(error.path)
        words = set(re.findall(r"\w+", self._sources.line(error.path, error.line)))
        used = (each for each in outline.imports if (each.binds or each.name) in words)
        return [f for each in used for f in [*self._modules.files_run_by(error.path, each)][-1:]]

    def _defined_in(self, path: str) -> frozenset[str]:
        if path not in self._names:
            symbols = self._modules.outline(path).symbols
            self._names[path] = frozenset(s.name for s in symbols if "." not in s.name)
        return self._names[path]


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """One scope of one tree, with all that plain and resident mypy both need to check it."""

    project: Project
    copy: ProjectCopy
    whole: Sources
    scope: MypyScope
    interpreter: Interpreter
    roots: Sequence[str]
    """The tree's folders that modules are imported from."""
    linked: Sequence[str]
    """Those of them that other scopes check."""
    folder: Path
    key: object = None
    """Stands for all that can change the answer."""
    config: MypyConfig | None = None
    targets: Targets | None = None
    """`None` if the settings name their own."""

    def planned(self) -> "Job":
        """With its `config` and `targets`, which take too long to find for a known `key`."""
        config = find_config(self.scope.sources)
        if config and config.names_targets:
            return replace(self, config=config)
        roots = self.scope.inner([root for root in self.roots if root not in self.linked])
        taken = self.interpreter.stdlib.__contains__
        targets = choose_targets(self.scope.sources, roots, config, taken)
        return replace(self, config=config, targets=targets)

    async def launch(self, folder: Path, entry: str) -> Launch:
        """Write what mypy needs into `folder`. `entry` is code that defines `console_entry`."""
        return Launch(
            argv=_command(self, folder, entry),
            env=await self._environ(),
            cwd=self.scope.cwd,
            mounts=[Mount("read", folder), Mount("write", folder / _OUTPUT)],
            mentions=self.interpreter.locations(),
            runs_project_code=bool(self.config and self.config.has_plugins),
        )

    async def _environ(self) -> dict[str, str]:
        settings = self.project.config.observers.mypy
        env = await self.copy.environ(self.interpreter)
        for name in {"MYPYPATH", "MYPY_CACHE_DIR", "MYPY_FORCE_COLOR"} - settings.env.keys():
            env.pop(name, None)
        if self.targets:
            bases = [str(self.scope.sources.view / base) for base in self.targets.bases if base]
            bases += [str(self.whole.view / folder) for folder in self.linked]
            env["MYPYPATH"] = os.pathsep.join(filter(None, [env.get("MYPYPATH"), *bases]))
        return env | {"PYTHONUTF8": "1"}

    def parse(self, done: Finished) -> list[Error]:
        """With paths as seen from where mypy started."""
        output = done.stdout + done.stderr
        if self.scope.cwd:
            output = re.sub(rf"(?m)^{re.escape(str(self.scope.sources.view))}/", "", output)
            # What still has a whole path lies outside, and must not pass for a file in here.
            output = re.sub(r"(?m)^/", "../", output)
        return parse_errors(output, self.whole)


async def make_job(
    project: Project, copy: ProjectCopy, sources: Sources, scope: MypyScope, roots: Sequence[Root]
) -> Job:
    folder = project.scratch.resolve() / "mypy"
    root = scope.roots[0]
    local = project.at(root)
    interpreter = await local.interpreter()
    folders = local.import_roots_for(interpreter, sources.tree, root, roots)
    added = await in_thread(
        partial(all_runner_paths, sources, project.pytest_arguments(scope.roots))
    )
    own = (f for f in folders_in(sources.tree, added) if owner(roots, f) in scope.roots)
    folders = tuple(dict.fromkeys([*own, *folders]))
    label = f"{root.python}\0{scope.cwd}" if root.python or scope.cwd else ""
    job = Job(
        project=project,
        copy=copy,
        whole=sources,
        scope=scope,
        interpreter=interpreter,
        roots=folders,
        linked=[f for f in folders if f and owner(roots, f) not in scope.roots],
        folder=folder / fingerprint(label) if label else folder,
    )
    inputs = await in_thread(lambda: _inputs(job, roots))
    return replace(job, key=(label, interpreter, local.stamp(), inputs))


def _inputs(job: Job, roots: Sequence[Root]) -> str:
    """Stands for everything in the tree that can change mypy's answer."""

    def is_in_sight(path: str) -> bool:
        if len(roots) == 1 or not job.scope.roots[0].python:
            return True
        root = owner(roots, path)
        return not root.path or root in job.scope.roots or any(holds(f, path) for f in job.linked)

    return fingerprint(
        "\0".join(
            f"{path}\0{entry.blob}"
            for path, entry in sorted(job.whole.tree.items(), key=lambda item: item[0])
            if (path.endswith(_MATTERS) or entry.kind == "link") and is_in_sight(path)
        )
    )


def version(interpreter: Interpreter) -> str:
    path = list(interpreter.path) if "mypy" in interpreter.tools else sys.path
    found = next(iter(metadata.distributions(name="mypy", path=path)), None)
    return f"mypy {found.version}" if found else "mypy"


def _command(job: Job, folder: Path, entry: str) -> list[str]:
    interpreter, whole, config = job.interpreter, job.whole, job.config
    (folder / _OUTPUT).mkdir(parents=True, exist_ok=True)
    moved = {}
    for each in (*interpreter.path, *(target for _, target in interpreter.mappings)):
        inside = source_path(each, interpreter, whole.workspace)
        if inside is not None:
            moved[each] = str(whole.view / inside)
    path = [moved.get(each, each) for each in interpreter.path]
    is_own = "mypy" in interpreter.tools
    argv = [interpreter.executable if is_own else sys.executable, "-c"]
    argv += [_LAUNCHER.replace("{entry}", entry)]
    # Ours can load a plugin that only the project has, if it is the same kind of Python.
    argv += [json.dumps([moved, [] if is_own else path]), *_FIXED_OPTIONS]
    argv += [f"--cache-dir={folder / _OUTPUT / 'cache'}"]
    argv += [f"--config-file={config.path if config else ''}"]
    options = config.options if config else {}
    if not options.get("no_site_packages"):
        argv += [f"--python-executable={_search_path_program(interpreter, path, folder)}"]
    if options.get("junit_xml"):
        argv += [f"--junit-xml={folder / _OUTPUT / 'junit.xml'}"]
    if not is_own and "python_version" not in options:
        argv += [f"--python-version=3.{max(interpreter.version[1], 10)}"]
    if not is_own and interpreter.version[:2] > sys.version_info[:2] and find_spec("ast_serialize"):
        # The default parser is that of the Python which runs mypy, and lacks newer syntax.
        argv += ["--native-parser"]
    if not config:
        argv += _UNCONFIGURED_OPTIONS
    if job.targets:
        listing = folder / "targets"
        replace_file(listing, b"".join(b"./%b\n" % os.fsencode(file) for file in job.targets.files))
        argv += ["--namespace-packages", "--explicit-package-bases", f"@{listing}"]
    elif config:
        argv += [f"./{name}" for name in config.surviving_files(job.scope.sources) or ()]
    return argv


def _search_path_program(interpreter: Interpreter, path: Sequence[str], folder: Path) -> Path:
    """A program that prints `path` when mypy asks it, as it would Python, for the search path.

    The real Python would name the live source of an editable install.
    """
    standard = {each for each in path if os.path.isfile(os.path.join(each, "os.py"))}
    packages = [p for p in path if p not in standard and os.path.basename(p) != "lib-dynload"]
    answer = ascii((packages, [site for site in interpreter.sites if site in path]))
    program = folder / "python"
    # In one step, since a resident that is starting may run it at any moment.
    replace_file(program, f"#!/bin/sh\nprintf '%s\\n' {shlex.quote(answer)}\n".encode(), mode=0o700)
    return program


async def find_errors(job: Job, timeout_s: float) -> tuple[Job, list[Error]]:
    """The planned job, less any targets of our own choosing that stop mypy, and its errors."""
    crashed = False
    for _ in range(_MAX_ATTEMPTS):
        targets = job.targets
        if targets and not targets.files:
            return job, []
        done = await _run(job, timeout_s)
        errors = await in_thread(partial(job.parse, done))
        if done.code in (0, 1) and is_whole(done.stdout, errors):
            return job, errors
        if "Traceback" in done.stdout + done.stderr or "INTERNAL ERROR" in done.stderr:
            if crashed:
                break
            # A run that was killed may have left its cache damaged.
            crashed = True
            await in_thread(partial(remove_tree, job.folder / _OUTPUT / "cache"))
            continue
        # Ordinary errors in files that were finished come before the one that stopped it.
        blockers = {e.path for e in errors if e.code == "syntax" or e is errors[-1]}
        if not targets or done.code != 2 or blockers.isdisjoint(targets.files):
            break
        files = tuple(file for file in targets.files if file not in blockers)
        targets = replace(targets, files=files, left_out=targets.left_out | blockers)
        job = replace(job, targets=targets)
    raise _failure(done, errors)


async def _run(job: Job, timeout_s: float) -> Finished:
    launch = await job.launch(job.folder, _PLAIN_ENTRY)
    try:
        done = await job.copy.execute(launch, timeout_s)
    finally:
        if launch.runs_project_code:  # A plugin may have written anything.
            await in_thread(lambda: job.copy.mirror.refresh(verify=True))
    if done.code is None:
        raise TimeoutError
    for line in done.stderr.splitlines():
        if job.config and line.startswith(f"{job.config.path}:") and not _VERSION_SKEW.search(line):
            raise broken_config(job.config.path, line.partition(" ")[2])
    return done


def _failure(done: Finished, errors: Sequence[Error]) -> CheckFailedError:
    if errors and done.code == 2:
        stop = next(e for e in errors if (e.path, e.code) == (errors[-1].path, errors[-1].code))
        where = f"{stop.path}:{stop.line}" if stop.line else stop.path
        if stop.code == "syntax":
            return CheckFailedError(
                f"mypy is blocked by a syntax error at {where}: {stop.message}. Mend that first."
            )
        cause = f"{where}: {stop.message}"
    else:
        cause = done.excerpt() or f"exit code {done.code}"
    return CheckFailedError(
        f"mypy could not finish: {cause}. Run mypy in the project and mend what stops it, or add "
        '"mypy" to skip under [observers] in knockon.toml.'
    )
