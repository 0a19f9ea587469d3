"""Finds where vitest or jest is to be run, and with which of the project's own options."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from posixpath import basename, join, normpath

from knockon.codemap.modules import folders_above
from knockon.observers.commands.observer_inputs import is_within
from knockon.project.node import SCRIPTS, Manifests, Package, is_aside, nearest
from knockon.project.tree_view import Sources
from knockon.schemas.tree import Tree

_RUNNERS = ("vitest", "jest")
_ENDINGS = ("ts", "mts", "cts", "js", "mjs", "cjs", "json")
_TEST_FILE = re.compile(r"(?:^|[./_-])(?:tests?|spec)(?:-d)?[./]|__tests__/")
_LISTS_PROJECTS = re.compile(r"""\b(?:projects|workspace)["']?\s*[:,]""")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=([^$`]*)")
_VALUED = (
    *("--config", "-c", "--dir", "--rootDir", "--project"),
    *("--env", "--environment", "--mode", "--pool"),
)
_SWITCHES = ("--globals", "--dom", "--typecheck", "--typecheck.enabled")
_PASSES_ON = re.compile(r"no test specified|--workspaces|-ws\b|pnpm (?:run )?-r|turbo|lerna|\bnx\b")


@dataclass(frozen=True, slots=True, kw_only=True)
class Suite:
    folder: str
    files: frozenset[str]
    """The scripts in it that may be tests."""
    others: tuple[str, ...]
    """The folders below it that see to their own tests, or are fixtures."""
    options: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)

    def holds(self, path: str) -> bool:
        return is_within(path, self.folder) and not any(is_within(path, o) for o in self.others)


def users_of(runner: str, tree: Tree, packages: Mapping[str, Package]) -> list[str]:
    """The folders of the packages whose tests it runs."""
    return [
        folder
        for folder, package in packages.items()
        if not is_aside(f"{folder}/") and _uses(runner, folder, package, tree)
    ]


def find_suites(runner: str, sources: Sources, manifests: Manifests) -> list[Suite]:
    tree = sources.tree
    packages = manifests.packages(tree)
    manifests_kept = set(sources.not_ignored(join(folder, "package.json") for folder in packages))
    users = [
        f for f in users_of(runner, tree, packages) if join(f, "package.json") in manifests_kept
    ]
    heads = {folder for folder in users if _lists_projects(runner, folder, tree, manifests)}
    apart = {
        folder
        for folder, package in packages.items()
        if heads.isdisjoint(folders_above(folder))
        and (
            is_aside(f"{folder}/")
            or _has_own_tests(package)
            or any(_uses(each, folder, package, tree) for each in _RUNNERS)
        )
    }
    owned: dict[str | None, set[str]] = {}
    for path in sources.not_ignored(filter(_TEST_FILE.search, sources.paths(*SCRIPTS))):
        owned.setdefault(nearest(path, apart), set()).add(path)
    return [
        _suite(runner, folder, packages[folder], tree, frozenset(owned[folder]), apart)
        for folder in users
        if folder in apart and folder in owned
    ]


def _uses(runner: str, folder: str, package: Package, tree: Tree) -> bool:
    if _script(runner, package) or runner in package.keys or config_files(runner, folder, tree):
        return True
    # Behind a script such as `react-scripts test`, the bare runner would lack its configuration.
    return runner in package.needs and not _has_own_tests(package)


def _has_own_tests(package: Package) -> bool:
    return "test" in package.scripts and not _PASSES_ON.search(package.scripts["test"])


def config_files(runner: str, folder: str, tree: Tree) -> list[str]:
    stems = (f"{runner}.config", f"{runner}.workspace", f"{runner}.projects")
    return [p for stem in stems for end in _ENDINGS if (p := join(folder, f"{stem}.{end}")) in tree]


def _lists_projects(runner: str, folder: str, tree: Tree, manifests: Manifests) -> bool:
    """If so, one run there covers the packages below, each with its own configuration."""
    configs = config_files(runner, folder, tree)
    if any(".config." not in basename(path) for path in configs):
        return True
    fallback = (
        config_files("vite", folder, tree) if runner == "vitest" else [join(folder, "package.json")]
    )
    return any(_LISTS_PROJECTS.search(manifests.text(tree, path)) for path in configs or fallback)


def _script(runner: str, package: Package) -> tuple[list[str], list[str]] | None:
    """The words before and after the runner's name, in the script that runs the unit tests."""
    for name in ("test", "test:unit", "test:run", "unit", runner):
        for command in re.split(r"&&|\|\|?|;", package.scripts.get(name, "")):
            try:
                words = shlex.split(command)
            except ValueError:
                continue
            for position, word in enumerate(words):
                is_script = position and words[position - 1] == "run"
                if basename(word) in (runner, f"{runner}.js", f"{runner}.mjs") and not is_script:
                    return words[:position], words[position + 1 :]
    return None


def _suite(
    runner: str, folder: str, package: Package, tree: Tree, files: frozenset[str], apart: set[str]
) -> Suite:
    before, after = _script(runner, package) or ([], [])
    env = {found[1]: found[2] for found in map(_ASSIGNMENT.fullmatch, before) if found}
    if flags := [word for word in before if word.startswith("--experimental-")]:
        env["NODE_OPTIONS"] = " ".join([env.get("NODE_OPTIONS", ""), *flags]).strip()
    options = [
        f"{word}={following}" if word in _VALUED else word
        for word, following in zip(after, [*after[1:], ""], strict=False)
        if word.partition("=")[0] in (*_VALUED, *_SWITCHES)
    ]
    leading = takewhile(lambda word: not word.startswith("-"), after)
    return Suite(
        folder=folder,
        files=files,
        others=tuple(sorted(f for f in apart if f != folder and is_within(f, folder))),
        options=tuple(options),
        filters=tuple(word for word in leading if normpath(join(folder, word)) in tree),
        env=env,
    )
