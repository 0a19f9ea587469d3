"""Gives an agent hooks for one run, and changes none of the user's files."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from knockon.hosts.install import one_run_gemini_extension
from knockon.hosts.install.agent_command import find_host
from knockon.hosts.install.codex_flags import with_hook_flags
from knockon.hosts.install.settings import for_one_run, hook_command


@dataclass(frozen=True, slots=True)
class Launch:
    argv: list[str]
    env: dict[str, str]
    """To add to the environment."""


@contextlib.contextmanager
def hooked(
    argv: Sequence[str], workspace: Path, state: Path, *, cwd: Path, run: str
) -> Iterator[Launch]:
    """How to start `argv` under the run whose key is `run`, for as long as the block lasts."""
    host, position = find_host(argv) or ("", 0)
    program, words = list(argv[: position + 1]), argv[position + 1 :]
    env = {"KNOCKON_RUN": run}
    if host == "claude":
        with tempfile.TemporaryDirectory(prefix="knockon-") as scratch:
            flagged = for_one_run(argv, workspace, state, cwd=cwd, scratch=Path(scratch))
            yield Launch(flagged or list(argv), env)
    elif host == "codex":
        command = hook_command(workspace, state, host, run=run)
        yield Launch(program + with_hook_flags(words, command), env)
    elif host == "gemini":
        env[one_run_gemini_extension.RUN_VARIABLE] = run
        with one_run_gemini_extension.installed(
            hook_command(workspace, state, host, run=run), run
        ) as name:
            yield Launch(program + one_run_gemini_extension.with_extension(words, name), env)
    else:
        yield Launch(list(argv), env)
