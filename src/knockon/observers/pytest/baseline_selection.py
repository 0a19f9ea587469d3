"""Keeps running the tests that the baseline's configuration chose, when today's leaves them out.

Only the choice of tests is pinned. Every other setting is today's, since it may be a failure's
cause.
"""

import ast
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from posixpath import basename, dirname

from knockon.codemap.modules import folders_above
from knockon.codemap.parsing import decode, parse
from knockon.observers.pytest.launch import PytestLaunch, is_config, launch_for
from knockon.project.pytest_config import (
    CHOOSING,
    CONFIGS,
    Files,
    config_for,
    options_in,
    spelled,
    tree_path,
)
from knockon.project.roots import Root, holds
from knockon.schemas.observations import Sighting
from knockon.schemas.tree import Change, Entry, parents_of, tree_before
from knockon.workspace.mirror.mirror import Mirror

_DEFINITION = re.compile(rb"^[ \t]*(?:async[ \t]+)?def[ \t]+(\w+)", re.MULTILINE)
_DOCTESTS = "--doctest-modules"


def may_narrow(change: Change) -> bool:
    return basename(change.path) in (*CONFIGS, "conftest.py")


class BaselineConfig:
    """Today's tree, with the configuration files that the baseline had.

    `failing` are tests that have failed since, which stay in the suite however new they are.
    """

    def __init__(self, mirror: Mirror, changes: Sequence[Change], failing: Iterable[Sighting]):
        self.tree = tree_before(mirror.tree, (c for c in changes if is_config(c.path)))
        self._mirror = mirror
        self._changes = changes
        self._failing = {(each.path, each.symbol.rpartition(".")[2]) for each in failing}

    def read(self, path: str) -> bytes:
        return self._content(self.tree[path])

    def launch_for(
        self, root: Root, roots: Sequence[Root], args: Sequence[str]
    ) -> PytestLaunch | None:
        """`None` if the baseline chose the root's tests just as today's configuration does."""
        then = launch_for(self, root, roots, args)
        if not then:
            return None
        now = launch_for(self._mirror, root, roots, args)
        choice = _choice(self, then)
        unignored = dict(self._unignored(root))
        is_same = now == then and choice == _choice(self._mirror, then)
        if is_same and not unignored:
            return None
        today = config_for(self._mirror, then.cwd, then.args)
        others = options_in(self._mirror, then.cwd, today.get("addopts")).others
        choice["addopts"] = [*(word for word in others if word != _DOCTESTS), *choice["addopts"]]
        if config_for(self, then.cwd, then.args).get("testpaths") and not choice["testpaths"]:
            # The tests have moved. With no `testpaths`, pytest would search the whole tree.
            choice["testpaths"] = list(today.get("testpaths"))
        overrides = [("-o", f"{name}={shlex.join(words)}") for name, words in choice.items()]
        return replace(
            then,
            args=(*spelled(overrides), *then.args),
            left_out=(*then.left_out, *self._newer_files()),
            pin={"unignored": unignored, "newer": dict(self._newer_functions(root))},
        )

    def _content(self, entry: Entry | None) -> bytes:
        return self._mirror.read_blob(entry.blob) if entry and entry.kind == "file" else b""

    def _unignored(self, root: Root) -> Iterator[tuple[str, list[str] | None]]:
        """For each `conftest.py`, the entries that it has begun to ignore; `None` for all."""
        for change in self._changes:
            folder = dirname(change.path)
            is_near = holds(folder, root.path) or holds(root.path, folder)
            if basename(change.path) == "conftest.py" and is_near:
                before = _ignored(self._content(change.before))
                after = _ignored(self._content(change.after))
                if after is not None and before is None:
                    yield change.path, None
                elif after and before is not None and after - before:
                    yield change.path, sorted(after - before)

    def _newer_files(self) -> list[str]:
        """The baseline never ran these, so whoever wrote them may leave them out."""
        added = {c.path for c in self._changes if c.before is None and c.after}
        added -= {path for path, _ in self._failing}
        files = (p for p, entry in self.tree.items() if entry.kind != "folder" and p not in added)
        old = parents_of(files) | {""}
        outermost = ([path, *(f for f in folders_above(path) if f not in old)] for path in added)
        # pytest 7 reaches a package's modules through its `__init__.py`.
        return sorted({ways[-1] for ways in outermost if basename(ways[-1]) != "__init__.py"})

    def _newer_functions(self, root: Root) -> Iterator[tuple[str, list[str]]]:
        for change in self._changes:
            path = change.path
            if change.before and path.endswith(".py") and "test" in path and holds(root.path, path):
                before, after = (
                    {name.decode() for name in _DEFINITION.findall(self._content(entry))}
                    for entry in (change.before, change.after)
                )
                yield path, sorted(n for n in after - before if (path, n) not in self._failing)


def _choice(files: Files, launch: PytestLaunch) -> dict[str, list[str]]:
    """All that the configuration says about which tests run."""
    config = config_for(files, launch.cwd, launch.args)
    options = options_in(files, launch.cwd, config.get("addopts"))
    choice = {name: list(config.get(name)) for name in CHOOSING}
    patterns = choice["testpaths"] if config.folder == launch.cwd else ()
    paths = ((pattern, tree_path(launch.cwd, pattern)) for pattern in patterns)
    choice["testpaths"] = [p for p, path in paths if "*" in p or not path or path in files.tree]
    doctests = [_DOCTESTS] if _DOCTESTS in options.others else []
    return choice | {"addopts": [*doctests, *spelled(options.filters), *options.paths]}


@lru_cache(maxsize=64)
def _ignored(content: bytes) -> frozenset[str] | None:
    """The strings in the statements that make `collect_ignore`; `None` if there are none such."""
    if b"collect_ignore" not in content:
        return None
    module = parse(decode(content))
    statements = [
        statement
        for statement in (module.body if module else ())
        if any(
            isinstance(node, ast.Name) and node.id.startswith("collect_ignore")
            for node in ast.walk(statement)
        )
    ]
    constants = (n for each in statements for n in ast.walk(each) if isinstance(n, ast.Constant))
    found = frozenset(node.value for node in constants if isinstance(node.value, str))
    return found if statements or not module else None
