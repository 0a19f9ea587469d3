"""Which files make up one database. Such files only make sense together."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from knockon.files import opened
from knockon.schemas.tree import parents_of

SIDE_ENDINGS = ("-wal", "-shm", "-journal", ".wal", "-lock")
"""SQLite's, DuckDB's and LMDB's."""
_FOLDER_MARKERS = (
    ("PG_VERSION", "global"),
    ("CURRENT", "LOCK"),
    ("data.mdb", "lock.mdb"),
    ("WiredTiger",),
    ("ibdata1",),
)
"""PostgreSQL, LevelDB and RocksDB, LMDB, MongoDB and MySQL keep a database in a folder."""
_HEAD_BYTES = 512


def main_file(path: str) -> str:
    """The file that `path` is named after, if it is named like a side file; else `path`."""
    ending = next((ending for ending in SIDE_ENDINGS if path.endswith(ending)), "")
    return path.removesuffix(ending)


def family(path: str) -> list[str]:
    """The names that a database at or beside `path` would use, the main file first."""
    main = main_file(path)
    return [main, *(main + ending for ending in SIDE_ENDINGS)]


def databases_at(root: Path, paths: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """Each database on disk that one of `paths` belongs to: its name, and the files it has."""
    for main in sorted(set(map(main_file, paths))):
        files = [path for path in family(main) if os.path.isfile(root / path)]
        if main in files and _is_binary(root / main):
            yield main, files
    for folder in sorted(parents_of(paths)):
        top = root / folder
        if any(all(os.path.exists(top / name) for name in names) for names in _FOLDER_MARKERS):
            inside = (f"{above}/{name}" for above, _, names in os.walk(top) for name in names)
            yield folder, sorted(os.path.relpath(file, root) for file in inside)


def _is_binary(file: Path) -> bool:
    """Scripts named `run` and `run-journal` are no database. An empty file may be one."""
    try:
        with opened(file) as descriptor:
            head = os.read(descriptor, _HEAD_BYTES)
    except OSError:
        return True
    return not head or b"\0" in head
