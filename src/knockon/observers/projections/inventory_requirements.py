"""The dependencies that one packaging file names, for Python or npm."""

from posixpath import basename

from knockon.codemap.codemap import CodeMap
from knockon.observers.projections.inventory_javascript import npm_dependencies
from knockon.project.manifests import EXTRA, MAIN, is_main_list, is_manifest, read_manifest


def lists_requirements(path: str) -> bool:
    return is_manifest(path) or (path.endswith(".json") and basename(path) == "package.json")


def requirements(codemap: CodeMap, path: str, blob: str) -> list[tuple[str, int | None]] | None:
    """The run-time ones with their lines, or `None` if the file does not parse."""
    if path.endswith((".txt", ".in")) and not is_main_list(path):
        return []
    if is_manifest(path):
        manifest = read_manifest(codemap, path, blob)
        shipped = (d for d in manifest.declared if d.group == MAIN or d.group.startswith(EXTRA))
        listed = [(d.name, d.line) for d in shipped if d.name != manifest.name]
        return None if manifest.broken else listed
    try:
        return npm_dependencies(codemap.read(blob).decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None
