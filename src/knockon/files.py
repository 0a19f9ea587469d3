"""Making files last."""

import os
import shutil
from pathlib import Path


def sync(path: Path) -> None:
    """Return once a file's content, or a folder's list of names, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_tree(path: Path) -> None:
    """Delete whatever is at `path`, read-only folders included, and never follow a link."""
    if not path.is_dir() or path.is_symlink():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for parent, folders, _ in os.walk(path):
        for name in folders:
            if not os.path.islink(child := os.path.join(parent, name)):
                os.chmod(child, 0o700)
    shutil.rmtree(path)
