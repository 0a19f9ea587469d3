"""What the package.json files of a tree say."""

import json
import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from posixpath import basename, dirname, join

from knockon.codemap.imports import closure
from knockon.codemap.modules import folders_above
from knockon.files import read_small
from knockon.project.javascript import SUFFIXES
from knockon.project.settings_files import table
from knockon.project.tree_view import Sources
from knockon.schemas.tree import Entry, Tree
from knockon.text import as_text
from knockon.threads import giving_way
from knockon.workspace.git.worktrees import in_main_worktree

SCRIPTS = (*SUFFIXES, ".vue", ".svelte")
_MAX_BYTES = 2**20
_OUTPUT = r"(?:dist|build|\.next|\.nuxt|\.svelte-kit)"
_ENTRY_IN_OUTPUT = re.compile(rf'"(?:\./)?({_OUTPUT})/')
_PATH_IN_OUTPUT = re.compile(rf"(?:^|/){_OUTPUT}(?:/|$)")
_UNRESOLVED = re.compile(
    r"(?:Cannot find (?:module|package)|Cannot read file|Could not resolve|Failed to load url"
    r"|Failed to resolve (?:import|entry for package)|^File) ['\"]?([^\s'\"]+)"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class NodePackage:
    """What one package.json says."""

    name: str = ""
    keys: frozenset[str] = frozenset()
    needs: frozenset[str] = frozenset()
    scripts: Mapping[str, str] = field(default_factory=dict)
    outputs: frozenset[str] = frozenset()
    """The build folders that its entry points lie in."""


class Manifests:
    """Reads a tree's package.json and other small files. Each package.json is parsed once."""

    def __init__(self, read_blob: Callable[[str], bytes]) -> None:
        self._read_blob = read_blob
        self._package = lru_cache(maxsize=4096)(lambda blob: _parse(as_text(read_blob(blob))))

    def packages(self, tree: Tree) -> dict[str, NodePackage]:
        """By folder. It may be called while another thread changes `tree`."""
        entries = ((path, tree.get(path)) for path in named(tree, "package.json"))
        return {
            dirname(path): self._package(entry.blob)
            for path, entry in entries
            if entry and _is_readable(entry)
        }

    def text(self, tree: Tree, path: str) -> str:
        entry = tree.get(path)
        return as_text(self._read_blob(entry.blob)) if entry and _is_readable(entry) else ""


def _is_readable(entry: Entry) -> bool:
    return entry.kind == "file" and entry.size <= _MAX_BYTES


def named(tree: Tree, name: str) -> list[str]:
    return sorted(
        path for path in giving_way(list(tree)) if path.endswith(name) and basename(path) == name
    )


def nearest(path: str, folders: Container[str]) -> str | None:
    return next((folder for folder in folders_above(path) if folder in folders), None)


def with_dependencies(folders: Iterable[str], packages: Mapping[str, NodePackage]) -> set[str]:
    """These folders, and those of the workspace packages that they need."""
    by_name = {package.name: folder for folder, package in packages.items() if folder}
    needs = {f: [by_name[n] for n in each.needs if n in by_name] for f, each in packages.items()}
    return closure(folders, lambda folder: needs.get(folder, ()))


def installed(root: Path, folder: str, program: str, package: str) -> tuple[Path, str] | None:
    """The project's own copy of a program, as Node would find it from `folder`, and its version."""
    for above in folders_above(join(folder, "package.json")):
        modules = real = root / above / "node_modules"
        if not modules.exists() and (main := in_main_worktree(root)):
            real = main / above / "node_modules"  # A mirror has these at the worktree's own path.
        if (real / ".bin" / program).exists():
            manifest = _load(as_text(read_small(real / package / "package.json"))) or {}
            return modules / ".bin" / program, str(manifest.get("version", ""))
    return None


def lacks_build(message: str, packages: Mapping[str, NodePackage], sources: Sources) -> bool:
    """Whether this is a failure to find build output, which has not been built."""
    if not (found := _UNRESOLVED.search(message)):
        return False
    wanted = found[1]
    if wanted.startswith((".", "/")):
        path = wanted.removeprefix(str(sources.view))
        return "/node_modules/" not in path and bool(_PATH_IN_OUTPUT.search(path))
    return any(
        not (sources.root / folder / output).exists()
        for folder, package in packages.items()
        if f"{wanted}/".startswith(f"{package.name}/")
        for output in package.outputs
    )


def shipped_dependencies(text: str) -> list[tuple[str, int | None]] | None:
    """The published packages that it needs at run time, with their lines. `None` if broken."""
    if (manifest := _load(text)) is None:
        return None
    found = []
    for key in ("dependencies", "optionalDependencies"):
        for name, version in table(manifest, key).items():
            if not str(version).startswith(("workspace:", "file:", "link:")):
                start = text.find(f'"{name}"', text.find(f'"{key}"'))
                found.append((name, text.count("\n", 0, start) + 1 if start >= 0 else None))
    return found


def _load(text: str) -> dict[str, object] | None:
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return manifest if isinstance(manifest, dict) else None


def _parse(text: str) -> NodePackage:
    if (manifest := _load(text)) is None:
        # While it is broken, its tools have to fail. To pass them over would close findings.
        return NodePackage(needs=frozenset(re.findall(r'"(typescript|vitest|jest)"', text)))
    entries = json.dumps([manifest.get(key) for key in ("main", "module", "types", "exports")])
    return NodePackage(
        name=str(manifest.get("name", "")),
        keys=frozenset(manifest),
        needs=frozenset({*table(manifest, "dependencies"), *table(manifest, "devDependencies")}),
        scripts={k: v for k, v in table(manifest, "scripts").items() if isinstance(v, str)},
        outputs=frozenset(_ENTRY_IN_OUTPUT.findall(entries)),
    )
