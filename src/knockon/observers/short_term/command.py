"""Runs a shell command in a mirror, where Python imports the mirror and not the live tree."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from knockon.errors import KnockonError
from knockon.observers.processes import Finished
from knockon.observers.project import Project
from knockon.observers.short_term.stand_in import StandIn
from knockon.schemas.config import PytestSettings
from knockon.threads import in_thread
from knockon.workspace.mirror import Mirror

# Not after `>`: what matches is pointed at the real file, which must not be written.
_READ_FROM_ABOVE = re.compile(r"(?<![^\s=<])\.\./[\w./-]+")


def _outside(mirror: Mirror, path: str) -> str:
    """A file beside the workspace is not beside the mirror."""
    real = os.path.normpath(mirror.workspace / path)
    is_outside = os.path.isfile(real) and not real.startswith(f"{mirror.workspace}/")
    return shlex.quote(real) if is_outside else path


class IsolatedShell:
    """Commands get the variables that the tests get, such as a throwaway database's address."""

    def __init__(self, project: Project, name: str = "shell") -> None:
        self._project = project
        self._stand_in = StandIn(project.scratch.resolve() / name)
        self._made_for: object = None

    async def run(
        self,
        mirror: Mirror,
        command: str,
        *,
        timeout_s: float,
        base: Mapping[str, str] = os.environ,
        as_test: bool = True,
        through: Sequence[str] = (),
    ) -> Finished:
        project = self._project
        interpreter = await project.interpreter()
        settings = project.config.observers.pytest if as_test else None
        env = project.environ(interpreter, mirror, settings or PytestSettings(), base)
        env["GIT_CEILING_DIRECTORIES"] = os.path.dirname(mirror.root.resolve())
        roots = project.roots_of(interpreter, mirror.tree)[:-1]
        if (purpose := (project.stamp(), interpreter.executable, roots)) != self._made_for:
            self._made_for = None
            bytecode = env["PYTHONPYCACHEPREFIX"]
            await in_thread(lambda: self._stand_in.build(interpreter, mirror, roots, bytecode))
            self._made_for = purpose
        self._stand_in.take_leaks()
        # The workspace's own path would lead the command out of the copy.
        aimed = command.replace(f"{mirror.workspace}/", "./")
        aimed = _READ_FROM_ABOVE.sub(lambda found: _outside(mirror, found[0]), aimed)
        done = await project.processes.run(
            [*through, "sh", "-c", aimed],
            cwd=mirror.root,
            env=self._stand_in.activate(env),
            timeout_s=timeout_s,
        )
        if leaks := self._stand_in.take_leaks():
            raise KnockonError(
                f"The command imported {leaks[0]} from the workspace itself instead of from the "
                "copy under test. Remove the absolute path that leads there."
            )
        return done
