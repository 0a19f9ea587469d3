"""Reads back what a command wrote into a mirror, as changes to its tree."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from knockon.schemas.settings.root import SnapshotSettings
from knockon.schemas.tree import Change, Entry, Unprotected
from knockon.workspace.exclusions import Exclusions
from knockon.workspace.mirror.mirror import Mirror


@dataclass(frozen=True, slots=True, kw_only=True)
class Harvest:
    """All that a command changed in a mirror."""

    changes: tuple[Change, ...]
    stranded: tuple[Unprotected, ...]
    """What was written, or removed, where snapshots do not look. Caches are not listed."""


def harvest(mirror: Mirror, settings: SnapshotSettings) -> Harvest:
    """Compare the folder with `mirror.tree`. Call it after `materialise` and the command's end."""
    exclusions = Exclusions(mirror.workspace, settings, ())
    found: dict[str, Entry] = {}
    stranded = {path: "was removed" for path in mirror.shared if not mirror.is_shared(path)}
    folders = [""]
    while folders:
        folder = folders.pop()
        os.chmod(mirror.root / folder, stat.S_IMODE((mirror.root / folder).stat().st_mode) | 0o500)
        for child in list(os.scandir(mirror.root / folder)):
            path = f"{folder}/{child.name}" if folder else child.name
            status = child.stat(follow_symlinks=False)
            known = mirror.tree.get(path)
            is_folder = stat.S_ISDIR(status.st_mode)
            if path == ".git" or path in mirror.shared:
                continue
            if known and mirror.is_intact(path, status):
                found[path] = known
                if is_folder:
                    folders.append(path)
                continue
            why = exclusions.judge_name(path, folder=is_folder)
            if is_folder and not why:
                why = exclusions.judge_contents(path, os.listdir(child.path), copy=mirror.root)
            if why:
                if not why.is_cache:
                    stranded[path] = f"is not protected ({why.reason})"
            elif child.name == ".git" or (known and known.kind == "uncaptured"):
                stranded[path] = "is not saved"
            elif is_folder:
                found[path] = Entry(kind="folder", mode=stat.S_IMODE(status.st_mode))
                folders.append(path)
            elif status.st_size > settings.max_file_mb * 2**20:
                stranded[path] = "is over snapshots.max_file_mb"
            elif entry := _read(mirror, path, status):
                found[path] = entry
    saved = {path for path, entry in mirror.tree.items() if entry.kind != "uncaptured"}
    changes = (
        Change(path=path, before=mirror.tree.get(path), after=found.get(path))
        for path in sorted(saved | found.keys())
        if mirror.tree.get(path) != found.get(path)
    )
    unsaved = (Unprotected(path=path, reason=why) for path, why in sorted(stranded.items()))
    return Harvest(changes=tuple(changes), stranded=tuple(unsaved))


def _read(mirror: Mirror, path: str, status: os.stat_result) -> Entry | None:
    file = mirror.root / path
    if stat.S_ISLNK(status.st_mode):
        target = os.readlink(file)
        if Path(target).is_relative_to(mirror.root):
            target = str(mirror.workspace / Path(target).relative_to(mirror.root))
        content = os.fsencode(target)
        return Entry(kind="link", blob=mirror.blobs.put(content), size=len(content))
    if not stat.S_ISREG(status.st_mode):
        return None
    mode = stat.S_IMODE(status.st_mode)
    file.chmod(mode | 0o400)
    known = mirror.tree.get(path)
    if known and known.kind == "file" and mode == known.mode | 0o400:
        mode = known.mode
    content = file.read_bytes()
    return Entry(kind="file", blob=mirror.blobs.put(content), mode=mode, size=len(content))
