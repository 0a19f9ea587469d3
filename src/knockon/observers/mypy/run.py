"""One scope of one tree, with all that plain and resident mypy both need to check it."""

import asyncio
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knockon.confinement.permits import Mount
from knockon.observers.mypy.run_mypy_command import OUTPUT
from knockon.observers.mypy.run_mypy_output import Error, parse_errors
from knockon.observers.mypy.targets import (
    CONFIG_NAMES,
    MypyConfig,
    Targets,
    choose_targets,
    find_config,
)
from knockon.observers.mypy.targets_mypy_scope import Scope
from knockon.processes.runner import Finished
from knockon.project.copy.copy import Launch, ProjectCopy
from knockon.project.project import Interpreter, Project
from knockon.project.roots import Root, holds, owner
from knockon.project.tree_view import Sources
from knockon.schemas.observations import fingerprint

_MATTERS = (".py", ".pyi", "py.typed", ".gitignore", *CONFIG_NAMES)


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
