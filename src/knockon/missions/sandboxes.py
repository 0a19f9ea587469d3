"""Finds how sandboxes can be isolated here, and opens them."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from knockon.errors import KnockonError
from knockon.missions import confinement
from knockon.missions.confinement import Bubblewrap
from knockon.missions.sandbox import Sandbox, destroy
from knockon.runtime.runtime import Runtime
from knockon.schemas.missions import Isolation
from knockon.threads import in_thread


class Sandboxes:
    def __init__(self, runtime: Runtime, environ: Mapping[str, str]) -> None:
        self._runtime = runtime
        self._environ = environ
        self._found: Bubblewrap | str | None = None
        runtime.state.redactor.learn(environ)

    async def isolation(self) -> tuple[Isolation, str]:
        """The kind that sandboxes get here, and why, if that is only a copy."""
        state = self._runtime.state
        wanted = state.config.missions.isolation
        if wanted == "copy":
            return "copy", 'missions.isolation is "copy"'
        self._found = self._found or await confinement.find_bubblewrap(
            self._runtime.project.processes, self._environ, state.workspace
        )
        if isinstance(self._found, Bubblewrap):
            return "bubblewrap", ""
        if wanted == "bubblewrap":
            raise KnockonError(
                f'missions.isolation is "bubblewrap", but {self._found}. Put that right, or set '
                'it to "auto" to work in a copy that nothing confines.'
            )
        return "copy", self._found

    @contextlib.asynccontextmanager
    async def open(
        self, snapshot: int, *, writable: bool, readable: Sequence[Path] = ()
    ) -> AsyncIterator[Sandbox]:
        """`readable` are folders in the state home that stay visible. Leaving destroys it."""
        await self.isolation()
        walls = self._found if isinstance(self._found, Bubblewrap) else None
        interpreter = await self._runtime.project.interpreter()
        folder = _new_folder(self._runtime.state.folder / "mirrors", "sandbox")
        try:
            sandbox = Sandbox(
                self._runtime, self._environ, folder, walls, interpreter, writable, readable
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
