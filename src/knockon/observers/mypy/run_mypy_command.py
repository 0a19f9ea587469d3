"""Builds a mypy command that sees the mirror wherever the environment points at live source."""

import contextlib
import json
import os
import shlex
import sys
from collections.abc import Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from knockon.observers.mypy.targets import MypyConfig
from knockon.project.installed import source_path
from knockon.project.project import Interpreter
from knockon.project.tree_view import Sources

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
