"""Finds how sandboxes can be isolated here, and opens them."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from knockon.errors import KnockonError
from knockon.missions.sandbox.sandbox import Sandbox, destroy
from knockon.runtime.runtime import Runtime
from knockon.schemas.missions import Isolation
from knockon.threads import in_thread


class Sandboxes:
    def __init__(self, runtime: Runtime, environ: Mapping[str, str]) -> None:
        self._runtime = runtime
        self._environ = environ
        runtime.state.redactor.learn(environ)

    def isolation(self) -> tuple[Isolation, str]:
        """The kind that sandboxes get here, and why, if that is only a copy."""
        wanted = self._runtime.state.config.missions.isolation
        confinement = self._runtime.project.confinement
        if wanted == "copy":
            return "copy", 'missions.isolation is "copy"'
        if confinement.bubblewrap:
            return "bubblewrap", ""
        if wanted == "bubblewrap":
            raise KnockonError(
                f'missions.isolation is "bubblewrap", but {confinement.obstacle}. Put that right, '
                'or set it to "auto" to work with an agent that nothing confines.'
            )
        return "copy", confinement.obstacle

    @contextlib.asynccontextmanager
    async def open(
        self,
        snapshot: int,
        *,
        writable: bool,
        readable: Sequence[Path] = (),
        has_agent: bool = True,
    ) -> AsyncIterator[Sandbox]:
        """`readable` are folders in the state home that stay visible. Leaving destroys it."""
        confined = self.isolation()[0] == "bubblewrap"
        interpreter = await self._runtime.project.interpreter()
        folder = _new_folder(self._runtime.state.folder / "mirrors", "sandbox")
        try:
            sandbox = Sandbox(
                self._runtime,
                self._environ,
                folder,
                interpreter,
                confined=confined,
                writable=writable,
                readable=readable,
                has_agent=has_agent,
            )
            await sandbox.show(snapshot)
            yield sandbox
        finally:
            await in_thread(lambda: destroy(folder))


def _new_folder(parent: Path, name: str) -> Path:
    """Names are used again, so that bytecode that is kept by path does not pile up."""
    parent.mkdir(parents=True, exist_ok=True)
    folders = (parent / f"{name}.{number}" for number in itertools.count(1))
    while True:
        with contextlib.suppress(FileExistsError):
            (folder := next(folders)).mkdir(mode=0o700)
            return folder
