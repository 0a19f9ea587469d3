"""The project's Python, made to import the project from a mirror.

A mirror at the workspace's own path needs only a hook, which adds the folders to import from. Any
other gets a virtual environment that holds no packages itself: as its Python starts,
`child/redirect.py` adds the real ones and moves every path into the live tree. Since
`sys.executable` and the console scripts are its own, this holds in the processes that tests start
too, even with `-I` or an empty environment. It also hides an installed copy of the project.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from knockon.confinement.permits import Mount
from knockon.errors import KnockonError
from knockon.files import remove_tree
from knockon.project.manifests import project_name
from knockon.project.project import Interpreter
from knockon.workspace.mirror.mirror import Mirror

_REDIRECT = Path(__file__).with_name("child") / "redirect.py"
_MODULE = "_knockon_redirect"
# The second form is what installers write when the path is too long for a plain `#!` line.
_LAUNCHER = re.compile(rb"#!/bin/sh\n'''exec' (.*)\n' '''\n|#!(.*)\n")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")


class StandIn:
    """The Python that commands in one mirror run with, and the folder that holds its hooks."""

    def __init__(
        self,
        folder: Path,
        interpreter: Interpreter,
        mirror: Mirror,
        roots: Sequence[str],
        bytecode: Path,
    ) -> None:
        """`roots` are folders of the tree to import from when all else fails."""
        self.folder = folder.resolve()
        self.python = Path(interpreter.executable)
        self._interpreter = interpreter
        self._mirror = mirror
        self._roots = roots
        self._bytecode = bytecode
        self._hook = self.folder / "hook"
        self._leaks = self.folder / "leaks"
        self._made_for: object = None

    def provide(self, packages: object) -> None:
        """Make it afresh, unless it was made for these packages."""
        if packages != self._made_for or not self._leaks.exists():
            self._made_for = None
            self._build()
            self._made_for = packages

    def mounts(self) -> list[Mount]:
        return [Mount("read", self.folder), Mount("write", self._leaks)]

    def activate(self, env: Mapping[str, str]) -> dict[str, str]:
        def prepended(folder: Path, name: str) -> str:
            return os.pathsep.join(filter(None, [str(folder), env.get(name)]))

        active = {**env, "PYTHONPATH": prepended(self._hook, "PYTHONPATH")}
        environment = self.python.parent.parent
        if (environment / "pyvenv.cfg").exists():
            active |= dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), str(environment))
        if environment == self.folder:
            active["PATH"] = prepended(self.python.parent, "PATH")
        return active

    def take_leaks(self) -> list[str]:
        """The live files that any process has imported since the last call."""
        if lines := self._leaks.read_bytes().splitlines():
            self._leaks.write_bytes(b"")
        return sorted(set(map(os.fsdecode, lines)))

    def require_no_leaks(self) -> None:
        if leaks := self.take_leaks():
            raise KnockonError(
                f"The command imported {leaks[0]} from the workspace itself instead of from the "
                "copy under test. Remove the absolute path that leads there."
            )

    def _build(self) -> None:
        interpreter = self._interpreter
        remove_tree(self.folder)
        self._hook.mkdir(parents=True)
        self._leaks.touch()
        site = self.folder / "lib" / interpreter.library / "site-packages"
        settings = self._settings()
        settings |= {"bytecode": str(self._bytecode), "ours": [str(self._hook), str(site)]}
        shutil.copyfile(_REDIRECT, self._hook / f"{_MODULE}.py")
        # For the real environment's Python, which a test may also start by its path.
        (self._hook / "sitecustomize.py").write_text(
            f"import {_MODULE}\n{_MODULE}.enter({settings!a}, stand_in=False)\n"
            f"{_MODULE}.run_displaced_sitecustomize()\n"
        )
        if self._mirror.mounted and not (settings["hidden"] or settings["origins"]):
            self.python = Path(interpreter.executable)
            return
        self.python = self.folder / "bin" / "python"
        for folder in (site, self.python.parent):
            folder.mkdir(parents=True)
        self._link_interpreter(interpreter)
        self._copy_scripts(Path(interpreter.executable).parent)
        (site / "knockon.pth").write_text(
            f"import sys; sys.path.insert(0, {str(self._hook)!a}); import {_MODULE}; "
            f"{_MODULE}.enter({settings!a}, stand_in=True)\n"
        )

    def _settings(self) -> dict[str, object]:
        interpreter, mirror = self._interpreter, self._mirror
        workspace = mirror.workspace.resolve()
        sites = [e for e in interpreter.path if e in interpreter.sites and os.path.isdir(e)]
        installs = _find_installs(sites, interpreter.path, mirror)
        roots = (*installs.roots, *self._roots)
        path = [*interpreter.path, *(str(mirror.view / name) for name in roots)]
        for info in installs.metadata:
            if info.relative_to(workspace).as_posix() not in mirror.tree:
                shutil.copytree(info, self.folder / "metadata" / info.name, dirs_exist_ok=True)
                path.append(str(self.folder / "metadata"))
        tools = os.path.dirname(interpreter.executable)
        libraries = [e for e in interpreter.path if e.endswith(("-packages", interpreter.library))]
        # Knockon's state may lie in the tree that a worktree borrows from, too.
        named = [interpreter.prefix, tools, *sites, *libraries, str(self.folder)]
        folders = dict.fromkeys([*named, *map(os.path.realpath, named)])
        return {
            "workspace": str(workspace),
            "origins": list(interpreter.installed_from),
            "mirror": str(mirror.view),
            "prefix": os.path.realpath(interpreter.prefix),
            "dependencies": [folder for folder in folders if not workspace.is_relative_to(folder)],
            "sites": sites,
            "path": path,
            "hidden": installs.modules,
            "leaks": str(self._leaks),
        }

    def _link_interpreter(self, interpreter: Interpreter) -> None:
        real = Path(interpreter.executable).resolve()
        prefix = Path(interpreter.prefix)
        home = f"home = {real.parent}"
        with contextlib.suppress(OSError):
            lines = (prefix / "pyvenv.cfg").read_text().splitlines()
            home = next((line for line in lines if line.startswith("home")), home)
        (self.folder / "pyvenv.cfg").write_text(f"{home}\ninclude-system-site-packages = false\n")
        major, minor = interpreter.version[:2]
        for name in ("python", f"python{major}", f"python{major}.{minor}"):
            self.python.with_name(name).symlink_to(real)
        # Packages look for their data and their shared libraries under `sys.prefix`.
        for entry in (prefix / "share", prefix / "etc", prefix / "include", *prefix.glob("lib/*")):
            if entry.exists() and not _PYTHON.fullmatch(entry.name):
                (self.folder / entry.relative_to(prefix)).symlink_to(entry)

    def _copy_scripts(self, tools: Path) -> None:
        launcher = f"#!{self.python}\n"
        if len(launcher) > 127 or " " in launcher:
            launcher = f"#!/bin/sh\n'''exec' {shlex.quote(str(self.python))} \"$0\" \"$@\"\n' '''\n"
        for script in tools.iterdir():
            target = self.python.with_name(script.name)
            if target.is_symlink() or not script.is_file():
                continue
            with contextlib.suppress(OSError), script.open("rb") as file:
                found = _LAUNCHER.match(file.read(1024))
                if found and os.fsencode(tools / "python") in (found[1] or found[2]):
                    file.seek(found.end())
                    target.write_bytes(os.fsencode(launcher) + file.read())
                    target.chmod(0o755)
                else:
                    target.symlink_to(script)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Installs:
    """The copies of a project that are installed in its own environment."""

    modules: tuple[str, ...]
    """Dotted names that must not be imported from `site-packages`."""
    roots: tuple[str, ...]
    """The tree's folders to import them from instead."""
    metadata: tuple[Path, ...]
    """The `.egg-info` folders that `setup.py develop` left in the live tree."""


def _find_installs(sites: Sequence[str], path: Sequence[str], mirror: Mirror) -> _Installs:
    """Copies are known by the project's name, by where pip built them, or by being links."""
    workspace = mirror.workspace.resolve()
    name = project_name(mirror)
    modules: list[str] = []
    sources: list[Path] = []
    metadata: list[Path] = []
    for site in map(Path, sites):
        for entry in sorted(site.iterdir()):
            with contextlib.suppress(OSError, ValueError):
                if entry.suffix == ".egg-link":
                    source = (site / entry.read_text().partition("\n")[0]).resolve()
                    if source.is_relative_to(workspace):
                        metadata += source.glob("*.egg-info")
                elif entry.suffix in (".dist-info", ".egg-info"):
                    if built_from := _source_of_copy(entry, workspace, name):
                        modules += _modules_of(entry)
                        sources += [built_from / "src", built_from]
                elif entry.is_symlink() and _is_source(entry.resolve(), mirror):
                    modules.append(entry.stem)
                    sources.append(entry.resolve().parent)
                elif canonicalize_name(entry.stem) == name and _import_folders(entry.stem, mirror):
                    modules.append(entry.stem)
    for folder in (Path(os.path.realpath(entry)) for entry in path):
        # setuptools' strict mode imports through a tree of links in the `build` folder.
        if folder.name.startswith("__editable__.") and folder.is_relative_to(workspace):
            sources += [folder.parent.parent / "src", folder.parent.parent]
    roots = [
        "/".join(source.relative_to(workspace).parts)
        for source in sources
        if source.is_relative_to(workspace)
    ]
    roots += [folder for module in modules for folder in _import_folders(module, mirror)[:1]]
    return _Installs(modules=tuple(modules), roots=tuple(roots), metadata=tuple(metadata))


def _is_source(target: Path, mirror: Mirror) -> bool:
    workspace = mirror.workspace.resolve()
    if not target.is_relative_to(workspace) or target == workspace:
        return False
    top = target.relative_to(workspace).parts[0]
    is_outside = top in mirror.shared or (mirror.root / top).is_symlink()
    return not is_outside and "site-packages" not in target.parts


def _source_of_copy(info: Path, workspace: Path, name: str) -> Path | None:
    with contextlib.suppress(OSError):
        origin = json.loads((info / "direct_url.json").read_bytes())
        source = Path(unquote(urlsplit(origin.get("url", "")).path)).resolve()
        if "dir_info" in origin and source.is_relative_to(workspace):
            return None if origin["dir_info"].get("editable") else source
    return workspace if canonicalize_name(info.stem.partition("-")[0]) == name else None


def _modules_of(info: Path) -> Iterator[str]:
    """A distribution's outermost modules. Namespace packages are shared, so they are entered."""
    if not (info / "RECORD").exists():
        yield from (info / "top_level.txt").read_text().split()
        return
    listed = (line.partition(",")[0] for line in (info / "RECORD").read_text().splitlines())
    # An editable install's finder is the way to the source, not a copy of it.
    files = {file for file in listed if file.endswith(".py") and "_editable_" not in file}
    for file in sorted(files):
        parts = file.removesuffix(".py").removesuffix("/__init__").split("/")
        above = ("/".join([*parts[:depth], "__init__.py"]) for depth in range(1, len(parts)))
        if all(map(str.isidentifier, parts)) and files.isdisjoint(above):
            yield ".".join(parts)


def _import_folders(module: str, mirror: Mirror) -> list[str]:
    """The folders that this module could be imported from, shallowest first."""
    stem = "/" + module.replace(".", "/")
    folders = [
        f"/{path}".removesuffix(ending)[1:]
        for ending in (f"{stem}/__init__.py", f"{stem}.py")
        for path in mirror.tree
        if f"/{path}".endswith(ending)
    ]
    outermost = (folder for folder in folders if f"{folder}/__init__.py" not in mirror.tree)
    return sorted(outermost, key=lambda folder: (folder.count("/"), folder))
