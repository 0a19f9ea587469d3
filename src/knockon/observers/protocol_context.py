"""What an observer is made with. A plugin gets the same as those that are built in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from knockon.codemap.codemap import CodeMap
from knockon.processes.runner import Finished
from knockon.project.copy.copy import ProjectCopy
from knockon.project.project import Project
from knockon.schemas.observations import Point
from knockon.schemas.records import Finding
from knockon.schemas.settings.root import ObserverSettings
from knockon.schemas.tree import Change
from knockon.workspace.mirror.mirror import Mirror


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """What one snapshot changed, and who did it."""

    snapshot: int
    changes: Sequence[Change]
    actions: tuple[str, ...] = ()
    arrived: bool = False
    """It is nobody's work: git brought it, or the daemon was stopped."""
    undoes: str | None = None
    session: str | None = None
    commit: str = ""
    """What git had checked out when its first action began."""
    also_undoes: tuple[str, ...] = ()
    """The later actions that an undo of several takes back, besides `undoes`."""


class Past(Protocol):
    """One observer's view of the history. Call it on the event loop unless it says otherwise."""

    async def changes(self, mirror: Mirror) -> Sequence[Change]:
        """How the mirror's files differ from the baseline, by path.

        That is all recorded work since the observer was first set to watch, less what git brought.
        """

    def steps(self, mirror: Mirror, after: int = 0) -> Sequence[Step]:
        """Its snapshots after this one, up to the mirror's, oldest first. Any thread may ask."""

    def series(self, measure: str, observer: str = "") -> Sequence[Point]:
        """A measure's latest values, oldest first; its own by default. Any thread may ask."""

    def churn(self, path: str) -> int:
        """How many actions have changed the file. Any thread may ask."""

    def findings(self) -> Sequence[Finding]:
        """Every observer's open findings, and those that closed most recently."""

    def accepted(self) -> Sequence[Finding]:
        """Its own findings that an operator has accepted, and that are still there."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    name: str
    settings: ObserverSettings
    project: Project
    codemap: CodeMap
    past: Past

    async def run(self, mirror: Mirror, command: str, *, timeout_s: float = 600) -> Finished:
        """Run a shell command at the mirror's top, confined. Raises `KnockonError` if it cannot."""
        copy = ProjectCopy(self.project, mirror, self.settings)
        await copy.provide_repository()
        return await copy.run(command, timeout_s=timeout_s)
