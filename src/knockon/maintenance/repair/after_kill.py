"""Clears away what a killed daemon left. Its cleanup process does that, or else the next daemon."""

from pathlib import Path

from knockon.processes.runner import Processes
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.trash import discard, resume_deleting
from knockon.workspace.undo.journal import JOURNAL
from knockon.workspace.undo.restore import recover

_TEMPORARY = ("lines-", "security-", "tmp")


def sweep(folder: Path) -> None:
    """End its children, and remove its mirrors, step copies, sandboxes and temporary folders."""
    scratch = folder / "scratch"
    if (scratch / "processes").is_dir():
        Processes(scratch / "processes").end_orphans()
    resume_deleting(folder)
    discard(folder / "mirrors", folder)
    for prefix in _TEMPORARY:
        for path in list(scratch.glob(f"{prefix}*")):
            discard(path, folder)


def clean_up(workspace: Path, folder: Path) -> None:
    """Make the workspace whole, and sweep. The journal stays, for the next daemon to log."""
    try:
        if (folder / JOURNAL).exists():
            recover(workspace, Blobs(folder / "blobs"), journal=folder / JOURNAL)
    finally:
        sweep(folder)
