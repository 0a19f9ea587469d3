"""The environment of a check: the user's, without the credentials that the project does not use."""

import asyncio
import contextlib
import re
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from knockon.processes.runner import Processes
from knockon.project.copy.repository import git
from knockon.store.redact import is_credential
from knockon.workspace.secret_contents import dotenv_variables

_OURS = ("KNOCKON_", "GEMINI_CLI_KNOCKON_")
_MISLEADING = ("GIT_", "PYTEST_CURRENT", "PYTEST_XDIST", "PYTHONDONTWRITEBYTECODE", "OLDPWD")
_NOT_CODE = (".github", ".gitlab*", ".circleci", "docs", "*.md", "*.rst", "*.lock", "*-lock.*")


def quiet_environ(base: Mapping[str, str]) -> dict[str, str]:
    """`base` without what leads to Knockon or to the real repository."""
    env = {name: value for name, value in base.items() if not name.startswith(_OURS + _MISLEADING)}
    identity = ("GIT_AUTHOR_", "GIT_COMMITTER_")
    env |= {name: value for name, value in base.items() if name.startswith(identity)}
    env["GIT_OPTIONAL_LOCKS"] = "0"
    env["UV_NO_SYNC"] = "1"
    return env


def credential_names(environ: Mapping[str, str]) -> set[str]:
    return {name for name, value in environ.items() if is_credential(name, value)}


class Credentials:
    """Tells the project's own credentials: those that its committed code, or its `.env`, names.

    The commit is the one that was checked out at the first question, so that an agent cannot get
    at a credential by naming it.
    """

    def __init__(self, workspace: Path, processes: Processes) -> None:
        self._workspace = workspace
        self._git = partial(git, processes, workspace)
        self._commit: str | None = None
        self._is_used: dict[str, bool] = {}
        self._lock = asyncio.Lock()

    async def pin(self) -> None:
        if self._commit is None:
            self._commit = await self._git("rev-parse", "--quiet", "--verify", "HEAD")
            # Without the variable, the file's value would apply, and that may be a real database.
            for file in self._workspace.glob(".env*"):
                with contextlib.suppress(OSError):
                    if file.is_file():
                        self._is_used |= {n: True for n, _ in dotenv_variables(file.read_bytes())}

    async def unused(self, environ: Mapping[str, str], allowed: Collection[str]) -> set[str]:
        names = credential_names(environ).difference(allowed)
        async with self._lock:
            await self.pin()
            if unknown := sorted(names - self._is_used.keys()):
                named = await self._named(unknown)
                self._is_used |= {name: name.upper() in named for name in unknown}
        return {name for name in names if not self._is_used[name]}

    async def _named(self, names: list[str]) -> set[str]:
        if not self._commit:
            return set()
        patterns = (f"-e{name}" for name in names)
        left_out = (f":(exclude){pattern}" for pattern in _NOT_CODE)
        found = await self._git("grep", "-IiohwF", *patterns, self._commit, "--", ".", *left_out)
        return set(re.findall(r"\w+", found.upper()))
