"""One scope of one tree, with all that plain and resident mypy both need to check it.

Builds a mypy command that sees the mirror wherever the environment points at live source.

Runs plain, incremental mypy to its end. Every finding and every verdict rests on that.

Reads what mypy prints, and turns its errors into sightings.
"""

import asyncio
import contextlib
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from knockon.codemap.imports import ImportGraph
from knockon.codemap.modules import Modules
from knockon.confinement.permits import Mount
from knockon.files import remove_tree
from knockon.observers.base import CheckFailedError
from knockon.observers.mypy.targets import (
    CONFIG_NAMES,
    MypyConfig,
    Scope,
    Targets,
    broken_config,
    choose_targets,
    find_config,
)
from knockon.processes.runner import Finished
from knockon.project.copy.copy import Launch, ProjectCopy
from knockon.project.installed import source_path
from knockon.project.project import Interpreter, Project
from knockon.project.roots import Root, holds, owner
from knockon.project.tree_view import Sources
from knockon.schemas.observations import Sighting, fingerprint
from knockon.threads import in_thread

_MATTERS = (".py", ".pyi", "py.typed", ".gitignore", *CONFIG_NAMES)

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
OUTPUT = "output"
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
    path: str
    line: int | None
    code: str
    message: str
    notes: tuple[str, ...] = ()


def parse_errors(output: str, sources: Sources) -> list[Error]:
    errors: list[Error] = []
    lines = output.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    for match in filter(None, map(_LINE.fullmatch, lines)):
        path, line = sources.relative(match[1]), max(int(match[2] or 0), 0) or None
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
            top, *rest = dotted.split(".")
            module = next(iter(self._modules.top_level(self._modules.bases(error.path), top)), None)
            for name in rest:
                module = module and self._modules.child(module, name)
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
    project: Project
    copy: ProjectCopy
    whole: Sources
    scope: Scope
    interpreter: Interpreter
    roots: Sequence[str]
    """The tree's folders that modules are imported from."""
    linked: Sequence[str]
    """Those of them that other scopes check."""
    folder: Path
    key: object = None
    """Stands for all that can change the answer."""

    def plan(self) -> tuple[MypyConfig | None, Targets | None]:
        """Without targets, the configuration names them."""
        config = find_config(self.scope.sources)
        if config and config.names_targets:
            return config, None
        roots = self.scope.inner([root for root in self.roots if root not in self.linked])
        taken = self.interpreter.stdlib.__contains__
        return config, choose_targets(self.scope.sources, roots, config, taken)

    async def launch(
        self, argv: Sequence[str], folder: Path, config: MypyConfig | None, targets: Targets | None
    ) -> Launch:
        """`folder` is the one that the command was written into."""
        return Launch(
            argv=argv,
            env=await self._environ(targets),
            cwd=self.scope.home,
            mounts=[Mount("read", folder), Mount("write", folder / OUTPUT)],
            mentions=self.interpreter.places(),
            runs_project_code=bool(config and config.has_plugins),
        )

    async def _environ(self, targets: Targets | None) -> dict[str, str]:
        settings = self.project.config.observers.mypy
        env = await self.copy.environ(self.interpreter)
        for name in {"MYPYPATH", "MYPY_CACHE_DIR", "MYPY_FORCE_COLOR"} - settings.env.keys():
            env.pop(name, None)
        if targets:
            bases = [str(self.scope.sources.view / base) for base in targets.bases if base]
            bases += [str(self.whole.view / folder) for folder in self.linked]
            env["MYPYPATH"] = os.pathsep.join(filter(None, [env.get("MYPYPATH"), *bases]))
        return env | {"PYTHONUTF8": "1"}

    def parse(self, done: Finished) -> list[Error]:
        """With paths as seen from where mypy started."""
        output = done.stdout + done.stderr
        if self.scope.home:
            output = re.sub(rf"(?m)^{re.escape(str(self.scope.sources.view))}/", "", output)
            # What still has a whole path lies outside, and must not pass for a file in here.
            output = re.sub(r"(?m)^/", "../", output)
        return parse_errors(output, self.whole)


async def make_job(
    project: Project, copy: ProjectCopy, sources: Sources, scope: Scope, roots: Sequence[Root]
) -> Job:
    folder, root = project.scratch.resolve() / "mypy", scope.roots[0]
    local = project.at(root)
    interpreter = await local.interpreter()
    folders = local.import_roots_for(interpreter, sources.tree, root, roots)
    label = f"{root.python}\0{scope.home}" if root.python or scope.home else ""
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
    inputs = await asyncio.to_thread(_inputs, job, roots)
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


def has_own_mypy(interpreter: Interpreter) -> bool:
    return "mypy" in interpreter.tools


def version(interpreter: Interpreter) -> str:
    path = list(interpreter.path) if has_own_mypy(interpreter) else sys.path
    found = next(iter(metadata.distributions(name="mypy", path=path)), None)
    return f"mypy {found.version}" if found else "mypy"


def command(
    interpreter: Interpreter,
    whole: Sources,
    sources: Sources,
    config: MypyConfig | None,
    files: Sequence[str] | None,
    folder: Path,
    entry: str = _PLAIN_ENTRY,
) -> list[str]:
    """Write what the command needs into `folder`. Without `files`, the configuration names them.

    `sources` is the part of `whole` that is checked, as seen from where mypy starts.
    `entry` is code that defines `console_entry`.
    """
    (folder / OUTPUT).mkdir(parents=True, exist_ok=True)
    moved = {
        place: str(whole.view / inside)
        for place in (*interpreter.path, *(target for _, target in interpreter.mappings))
        if (inside := source_path(place, interpreter, whole.workspace)) is not None
    }
    path = [moved.get(place, place) for place in interpreter.path]
    own = has_own_mypy(interpreter)
    argv = [interpreter.executable if own else sys.executable, "-c"]
    argv += [_LAUNCHER.replace("{entry}", entry)]
    # Ours can load a plugin that only the project has, if it is the same kind of Python.
    argv += [json.dumps([moved, [] if own else path]), *_FIXED_OPTIONS]
    argv += [
        f"--cache-dir={folder / OUTPUT / 'cache'}",
        f"--config-file={config.path if config else ''}",
    ]
    options = config.options if config else {}
    if not options.get("no_site_packages"):
        argv += [f"--python-executable={_stand_in(interpreter, path, folder)}"]
    if options.get("junit_xml"):
        argv += [f"--junit-xml={folder / OUTPUT / 'junit.xml'}"]
    if not own and "python_version" not in options:
        argv += [f"--python-version=3.{max(interpreter.version[1], 10)}"]
    if not own and interpreter.version[:2] > sys.version_info[:2] and _has_native_parser():
        # The default parser is that of the Python which runs mypy, and lacks newer syntax.
        argv += ["--native-parser"]
    argv += [] if config else _UNCONFIGURED_OPTIONS
    if files is not None:
        listing = folder / "targets"
        _put(listing, b"".join(b"./%b\n" % os.fsencode(file) for file in files))
        argv += ["--namespace-packages", "--explicit-package-bases", f"@{listing}"]
    elif config:
        argv += [f"./{name}" for name in config.surviving_files(sources) or ()]
    return argv


def _has_native_parser() -> bool:
    return find_spec("ast_serialize") is not None


def _stand_in(interpreter: Interpreter, path: Sequence[str], folder: Path) -> Path:
    """A program that gives mypy's one question to an interpreter, its search path, our answer.

    The real one would name the live source of an editable install.
    """
    standard = {place for place in path if os.path.isfile(os.path.join(place, "os.py"))}
    packages = [
        place
        for place in path
        if place not in standard and os.path.basename(place) != "lib-dynload"
    ]
    answer = ascii((packages, [site for site in interpreter.sites if site in path]))
    program = folder / "python"
    _put(program, f"#!/bin/sh\nprintf '%s\\n' {shlex.quote(answer)}\n".encode())
    return program


def _put(path: Path, content: bytes) -> None:
    """In one step, since a resident that is starting may read it at any moment."""
    with contextlib.suppress(FileNotFoundError):
        if path.read_bytes() == content:
            return
    draft = path.with_suffix(".new")
    draft.write_bytes(content)
    draft.chmod(0o700)
    draft.replace(path)


async def find_errors(
    job: Job, config: MypyConfig | None, targets: Targets | None, timeout_s: float
) -> tuple[list[Error], Targets | None]:
    """The errors, and the targets without any files of our own choosing that stop mypy."""
    crashed = False
    for _ in range(_MAX_ATTEMPTS):
        if targets and not targets.files:
            return [], targets
        done = await _run(job, config, targets, timeout_s)
        errors = await asyncio.to_thread(job.parse, done)
        if done.code in (0, 1) and is_whole(done.stdout, errors):
            return errors, targets
        if "Traceback" in done.stdout + done.stderr or "INTERNAL ERROR" in done.stderr:
            if crashed:
                break
            # A run that was killed may have left its cache damaged.
            crashed = True
            await asyncio.to_thread(remove_tree, job.folder / OUTPUT / "cache")
            continue
        # Ordinary errors in files that were finished come before the one that stopped it.
        blockers = {e.path for e in errors if e.code == "syntax" or e is errors[-1]}
        if not targets or done.code != 2 or blockers.isdisjoint(targets.files):
            break
        files = tuple(file for file in targets.files if file not in blockers)
        targets = replace(targets, files=files, left_out=targets.left_out | blockers)
    raise _failure(done, errors)


async def _run(
    job: Job, config: MypyConfig | None, targets: Targets | None, timeout_s: float
) -> Finished:
    sources, files = job.scope.sources, targets.files if targets else None
    argv = command(job.interpreter, job.whole, sources, config, files, job.folder)
    launch = await job.launch(argv, job.folder, config, targets)
    try:
        done = await job.copy.execute(launch, timeout_s)
    finally:
        if launch.runs_project_code:  # A plugin may have written anything.
            await in_thread(lambda: job.copy.mirror.refresh(verify=True))
    if done.code is None:
        raise TimeoutError
    for line in done.stderr.splitlines():
        if config and line.startswith(f"{config.path}:") and not _VERSION_SKEW.search(line):
            raise broken_config(config.path, line.partition(" ")[2])
    return done


def _failure(done: Finished, errors: Sequence[Error]) -> CheckFailedError:
    if errors and done.code == 2:
        stop = next(e for e in errors if (e.path, e.code) == (errors[-1].path, errors[-1].code))
        place = f"{stop.path}:{stop.line}" if stop.line else stop.path
        if stop.code == "syntax":
            return CheckFailedError(
                f"mypy is blocked by a syntax error at {place}: {stop.message}. Mend that first."
            )
        cause = f"{place}: {stop.message}"
    else:
        cause = done.excerpt() or f"exit code {done.code}"
    return CheckFailedError(
        f"mypy could not finish: {cause}. Run mypy in the project and mend what stops it, or add "
        '"mypy" to skip under [observers] in knockon.toml.'
    )
