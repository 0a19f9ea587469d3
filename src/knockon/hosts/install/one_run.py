"""Gives an agent hooks for one run, and changes none of the user's files.

Gemini CLI has no flag for hooks, and heeds its system settings only in folders that root owns. So
it gets an extension, which exists only while the run does.
"""

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from knockon.client.connection import RUN_STATE_VARIABLE
from knockon.errors import KnockonError
from knockon.hosts.install.agent_command import find_host
from knockon.hosts.install.codex_flags import with_hook_flags
from knockon.hosts.install.settings import hook_command, with_hooks, with_settings_flag

RUN_VARIABLE = "GEMINI_CLI_KNOCKON_RUN"
"""On GitHub Actions, Gemini CLI passes on few variables but those that begin as this does."""
_PREFIX = "knockon-run-"
_MANIFEST = "gemini-extension.json"


@dataclass(frozen=True, slots=True)
class HookedCommand:
    """An agent's command line, with hooks."""

    argv: list[str]
    env: dict[str, str]
    """To add to the environment."""
    extension: Path | None = None
    """Gemini CLI's."""


@contextlib.contextmanager
def hooked(
    argv: Sequence[str],
    workspace: Path,
    state: Path,
    *,
    cwd: Path,
    run: str,
    within: Path | None = None,
    gemini_folder: Path | None = None,
) -> Iterator[HookedCommand]:
    """How to start `argv` under the run whose key is `run`, for as long as the block lasts.

    `within` takes the place of the temporary folder, and `gemini_folder` that of `~/.gemini`.
    """
    host, position = find_host(argv) or ("", 0)
    program, words = list(argv[: position + 1]), argv[position + 1 :]
    env = {"KNOCKON_RUN": run, RUN_STATE_VARIABLE: str(state)}
    command = hook_command(workspace, state, host, run=run)
    if host == "claude":
        with tempfile.TemporaryDirectory(prefix="knockon-", dir=within) as scratch:
            flagged = with_settings_flag(words, workspace, state, cwd=cwd, scratch=Path(scratch))
            yield HookedCommand(program + flagged, env)
    elif host == "codex":
        yield HookedCommand(program + with_hook_flags(words, command), env)
    elif host == "gemini":
        env[RUN_VARIABLE] = run
        with installed(command, run, gemini_folder) as extension:
            yield HookedCommand(program + _with_extension(words, extension.name), env, extension)
    else:
        yield HookedCommand(list(argv), env)


@contextlib.contextmanager
def installed(command: str, run: str, gemini_folder: Path | None = None) -> Iterator[Path]:
    """Install a Gemini CLI extension for the block, and yield its folder.

    Other sessions load it too, but it acts only where `RUN_VARIABLE` is `run`. So one that a crash
    leaves behind does nothing, and the next run removes it.
    """
    extensions = _extensions(gemini_folder)
    name = f"{_PREFIX}{run[:12]}"
    guarded = f'[ "${RUN_VARIABLE}" = {run} ] && {command}'
    with contextlib.ExitStack() as undo:
        try:
            for folder in (extensions.parent, extensions):
                with contextlib.suppress(FileExistsError):
                    folder.mkdir()
                    undo.callback(_remove_if_empty, folder)
            remove_leftovers(gemini_folder)
            # It is made aside, so that neither Gemini CLI nor another run sees half of it.
            draft = extensions.with_name(f".{name}")
            undo.callback(shutil.rmtree, draft, ignore_errors=True)
            (draft / "hooks").mkdir(parents=True)
            (draft / "hooks/hooks.json").write_text(json.dumps(with_hooks({}, guarded, "gemini")))
            (draft / _MANIFEST).write_text(json.dumps({"name": name, "version": "1.0.0"}))
            fcntl.flock(undo.enter_context(open(draft / _MANIFEST, "rb")), fcntl.LOCK_EX)
            undo.callback(shutil.rmtree, draft.rename(extensions / name), ignore_errors=True)
        except OSError as error:
            raise KnockonError(
                f"Cannot put this run's hooks into {extensions}: {error.strerror}. "
                "Make that folder writable, or set GEMINI_CLI_HOME."
            ) from error
        yield extensions / name


def _with_extension(words: Sequence[str], name: str) -> list[str]:
    """Gemini CLI's arguments, `words`, with `name` added if they choose among the extensions."""
    flags = words[: words.index("--")] if "--" in words else words
    chooses = any(word.partition("=")[0] in ("-e", "--extensions") for word in flags)
    return ["--extensions", name, *words] if chooses else list(words)


def remove_leftovers(gemini_folder: Path | None = None) -> None:
    """Remove the extensions of runs that were killed. A live run holds a lock on its own."""
    for manifest in _extensions(gemini_folder).glob(f"{_PREFIX}*/{_MANIFEST}"):
        with contextlib.suppress(OSError), open(manifest, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(manifest.parent)


def _extensions(gemini_folder: Path | None) -> Path:
    if gemini_folder:
        return gemini_folder / "extensions"
    return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini", "extensions")


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
