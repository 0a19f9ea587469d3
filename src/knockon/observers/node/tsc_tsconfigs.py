"""Finds the TypeScript projects of a tree, and which of them tsc has to be started on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from posixpath import dirname, join, normpath

from knockon.codemap.modules import folders_above
from knockon.project.node import SCRIPTS, Manifests, is_aside, named, nearest
from knockon.project.tree_view import Sources
from knockon.schemas.tree import Tree

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_REFERENCES = re.compile(r'"references"\s*:\s*\[([^\]]*)')
_PATH = re.compile(r'"path"\s*:\s*"([^"]*)"')
_CHOOSES_FILES = re.compile(r'"(?:include|files)"\s*:')
_TYPESCRIPT = (".ts", ".tsx", ".mts", ".cts")


@dataclass(frozen=True, slots=True, kw_only=True)
class Root:
    config: str
    builds: bool
    """It has references, which only `tsc --build` follows."""
    files: frozenset[str]
    """The scripts that it answers for: those whose nearest tsconfig.json is one of its own."""


def declared_configs(tree: Tree, manifests: Manifests) -> list[str]:
    users = {f for f, package in manifests.packages(tree).items() if "typescript" in package.needs}
    configs = named(tree, "tsconfig.json") if users else ()
    return [c for c in configs if not is_aside(c) and not users.isdisjoint(folders_above(c))]


def find_roots(sources: Sources, manifests: Manifests) -> list[Root]:
    """Those that build come first, since the others may import what they put out."""
    tree = sources.tree
    owned: dict[str, set[str]] = {dirname(path): set() for path in named(tree, "tsconfig.json")}
    for path in sources.not_ignored(filter(sources.is_file, sources.paths(*SCRIPTS))):
        if (owner := nearest(path, owned)) is not None:
            owned[owner].add(path)
    texts: dict[str, str] = {}
    configs = sources.not_ignored(declared_configs(tree, manifests))
    reach = {config: _reach(config, tree, manifests, texts) for config in configs}
    roots: list[Root] = []
    covered: set[str] = set()
    for config in sorted(configs, key=lambda config: -len(reach[config])):
        files = frozenset(path for each in reach[config] for path in owned.get(dirname(each), ()))
        builds = len(reach[config]) > 1
        # One that only holds options for the packages below it would check them all, wrongly.
        has_own = any(path.endswith(_TYPESCRIPT) for path in files) or _chooses(config, texts)
        if config not in covered and (builds or (files and has_own)):
            roots.append(Root(config=config, builds=builds, files=files))
            covered |= reach[config]
    return roots


def _chooses(config: str, texts: Mapping[str, str]) -> bool:
    return bool(_CHOOSES_FILES.search(texts[config])) or '"checkJs"' in texts[config]


def _reach(config: str, tree: Tree, manifests: Manifests, texts: dict[str, str]) -> set[str]:
    """Itself, and all that it refers to."""
    reached, pending = {config}, [config]
    while pending:
        current = pending.pop()
        if current not in texts:
            text = manifests.text(tree, current)
            texts[current] = _STRING_OR_COMMENT.sub(lambda found: found[1] or "", text)
        for path in _PATH.findall("".join(_REFERENCES.findall(texts[current]))):
            name = path if path.endswith(".json") else join(path, "tsconfig.json")
            if (other := normpath(join(dirname(current), name))) not in reached:
                reached.add(other)
                pending.append(other)
    return reached
