"""What one confined process may do, whichever level confines it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from knockon.schemas.settings.confinement import Service

Level: TypeAlias = Literal["namespaces", "landlock", "seatbelt", "none", "off"]
GPU_DEVICES = ("nvidia*", "dri", "kfd")
"""Patterns under `/dev`."""


@dataclass(frozen=True, slots=True)
class Mount:
    """One path, as a confined process has it. Levels without mounts know `read` and `write`."""

    kind: Literal["read", "write", "scratch", "hide", "link", "overlay"]
    """`scratch` is an empty folder, and `overlay` a full one, whose changes stay private."""
    path: Path
    source: Path | None = None
    """By default, what is at `path` outside."""
    layer: Path | None = None
    """Where an overlay's changes are kept. Without it they end with the process."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Permits:
    """A process's rights. All else can be read, apart from Knockon's state, but not changed."""

    cwd: Path
    """As the process sees it."""
    mounts: Sequence[Mount] = ()
    """Of two at one place, the later one counts."""
    has_network: bool = False
    services: Sequence[Service] = ()
    is_agent: bool = False
    """An agent's writes outside are refused, since it would take those that vanish for done."""
    mentions: Sequence[str] = ()
    """Paths, or text that holds paths, which must show even where a folder is emptied."""
    layers: Sequence[Path] = ()
    """Folders for overlays' changes, if the next process is to see them too."""

    def paths(self, kind: str) -> list[Path]:
        return [mount.path for mount in self.mounts if mount.kind == kind]


def is_within(path: Path, folders: Collection[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
