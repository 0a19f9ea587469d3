"""Finds the copies of a project that are installed in its own environment."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from knockon.project.manifests_declared import normalised, project_name
from knockon.workspace.mirror.mirror import Mirror


@dataclass(frozen=True, slots=True, kw_only=True)
class Installs:
    modules: tuple[str, ...]
    """Dotted names that must not be imported from `site-packages`."""
    roots: tuple[str, ...]
    """The tree's folders to import them from instead."""
    metadata: tuple[Path, ...]
    """The `.egg-info` folders that `setup.py develop` left in the live tree."""


def find_installs(sites: Sequence[str], path: Sequence[str], mirror: Mirror) -> Installs:
    """Copies are known by the project's name, by where pip built them, or by being links."""
    workspace = mirror.workspace.resolve()
    name = project_name(mirror)
    modules: list[str] = []
    sources: list[Path] = []
    metadata: list[Path] = []
    for site in map(Path, sites):
        for entry in sorted(site.iterdir()):
            with contextlib.suppress(OSError, ValueError):
                if entry.suffix == ".egg-link":
                    source = (site / entry.read_text().partition("\n")[0]).resolve()
                    if source.is_relative_to(workspace):
                        metadata += source.glob("*.egg-info")
                elif entry.suffix in (".dist-info", ".egg-info"):
                    if built_from := _source_of_copy(entry, workspace, name):
                        modules += _modules_of(entry)
                        sources += [built_from / "src", built_from]
                elif entry.is_symlink() and _is_source(target := entry.resolve(), mirror):
                    modules.append(entry.stem)
                    sources.append(target.parent)
                elif normalised(entry.stem) == name and _homes(entry.stem, mirror):
                    modules.append(entry.stem)
    for place in (Path(os.path.realpath(entry)) for entry in path):
        # setuptools' strict mode imports through a farm of links in the `build` folder.
        if place.name.startswith("__editable__.") and place.is_relative_to(workspace):
            sources += [place.parent.parent / "src", place.parent.parent]
    roots = [
        "/".join(source.relative_to(workspace).parts)
        for source in sources
        if source.is_relative_to(workspace)
    ]
    roots += [home for module in modules for home in _homes(module, mirror)[:1]]
    return Installs(modules=tuple(modules), roots=tuple(roots), metadata=tuple(metadata))


def _is_source(target: Path, mirror: Mirror) -> bool:
    workspace = mirror.workspace.resolve()
    if not target.is_relative_to(workspace) or target == workspace:
        return False
    top = target.relative_to(workspace).parts[0]
    is_outside = top in mirror.shared or (mirror.root / top).is_symlink()
    return not is_outside and "site-packages" not in target.parts


def _source_of_copy(info: Path, workspace: Path, name: str) -> Path | None:
    with contextlib.suppress(OSError):
        origin = json.loads((info / "direct_url.json").read_bytes())
        source = Path(unquote(urlsplit(origin.get("url", "")).path)).resolve()
        if "dir_info" in origin and source.is_relative_to(workspace):
            return None if origin["dir_info"].get("editable") else source
    return workspace if normalised(info.stem.partition("-")[0]) == name else None


def _modules_of(info: Path) -> Iterator[str]:
    """A distribution's outermost modules. Namespace packages are shared, so they are entered."""
    if not (info / "RECORD").exists():
        yield from (info / "top_level.txt").read_text().split()
        return
    listed = (line.partition(",")[0] for line in (info / "RECORD").read_text().splitlines())
    # An editable install's finder is the way to the source, not a copy of it.
    files = {file for file in listed if file.endswith(".py") and "_editable_" not in file}
    for file in sorted(files):
        parts = file.removesuffix(".py").removesuffix("/__init__").split("/")
        above = ("/".join([*parts[:depth], "__init__.py"]) for depth in range(1, len(parts)))
        if all(map(str.isidentifier, parts)) and files.isdisjoint(above):
            yield ".".join(parts)


def _homes(module: str, mirror: Mirror) -> list[str]:
    """The folders that this module could be imported from, shallowest first."""
    stem = "/" + module.replace(".", "/")
    homes = [
        f"/{path}".removesuffix(ending)[1:]
        for ending in (f"{stem}/__init__.py", f"{stem}.py")
        for path in mirror.tree
        if f"/{path}".endswith(ending)
    ]
    outermost = (home for home in homes if f"{home}/__init__.py" not in mirror.tree)
    return sorted(outermost, key=lambda home: (home.count("/"), bool(home), home))
