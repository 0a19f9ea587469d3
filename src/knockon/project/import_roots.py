"""The folders that a test run puts on `sys.path`, beyond those that the interpreter has."""

import ast
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from posixpath import basename, dirname, join, normpath

from knockon.codemap.modules import folders_above
from knockon.codemap.parsing import decode, parse
from knockon.project.file_kinds import may_be_fixture
from knockon.project.pytest_config import CONFIGS, Files, config_for, options_in
from knockon.schemas.tree import Tree

_MAX_HOPS = 3
"""How many assignments are followed from an edit of `sys.path` to its strings."""


def runner_paths(files: Files, cwd: str = "", args: Sequence[str] = ()) -> list[str]:
    """What pytest's `pythonpath` names, from the tree's top, when pytest is started in `cwd`.

    An entry may lie outside the tree.
    """
    config = config_for(files, cwd, args)
    entries = config.get("pythonpath")
    for word in options_in(files, cwd, [*config.get("addopts"), *args]).others:
        setting = word.removeprefix("--override-ini=").removeprefix("-o")
        if setting.startswith("pythonpath="):
            entries = tuple(setting.removeprefix("pythonpath=").split())
    start = config.folder if config.path else cwd
    return [normpath(join(start, entry)) for entry in entries if "\0" not in entry]


def all_runner_paths(files: Files, args: Mapping[str, Sequence[str]] | None = None) -> list[str]:
    """`runner_paths` wherever pytest may be started, and what `conftest.py` files add.

    `args` has pytest's arguments for each folder in which Knockon starts it.
    """
    starts = dict(args or {"": ()})
    added: list[str] = []
    for path in sorted(p for p in files.tree if p.endswith((*CONFIGS, "conftest.py"))):
        if files.tree[path].kind != "file" or may_be_fixture(path):
            continue
        if basename(path) == "conftest.py":
            added += _added_by(path, files.read(path), files.tree)
        else:
            starts.setdefault(dirname(path), ())
    named = (path for cwd, words in starts.items() for path in runner_paths(files, cwd, words))
    return list(dict.fromkeys([*added, *named]))


def folders_in(tree: Tree, paths: Sequence[str]) -> list[str]:
    return [path for path in paths if path in tree and tree[path].kind == "folder"]


def _added_by(conftest: str, content: bytes, tree: Tree) -> Iterator[str]:
    """Each folder is taken to be the nearest one with the name that the edit spells out."""
    for words in _path_edits(content):
        names = [word for word in words if word not in ("", os.curdir, os.pardir)]
        for spellings in (["/".join(names)], names):  # Parts of one path, or a list of paths.
            places = (
                folders_in(tree, [join(above, name) for above in folders_above(conftest)])
                for name in filter(None, spellings)
            )
            if found := [folders[0] for folders in places if folders]:
                yield from found
                break


@lru_cache(maxsize=256)
def _path_edits(content: bytes) -> tuple[tuple[str, ...], ...]:
    """For each edit of `sys.path`, the strings that go into it, in order."""
    if b"sys.path" not in content and b"addsitedir" not in content:
        return ()
    module = parse(decode(content))
    values: dict[str, ast.expr] = {}
    edits: list[ast.expr] = []
    for node in ast.walk(module) if module else ():
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                values[name] = value
            case ast.For(target=ast.Name(id=name), iter=value):
                values[name] = value
            case ast.Assign(targets=[target], value=value) | ast.AugAssign(target, _, value):
                if _is_sys_path(target.value if isinstance(target, ast.Subscript) else target):
                    edits.append(value)
            case ast.Call(func=ast.Attribute(value=owner, attr=method), args=[*_, value]):
                is_edit = method in ("insert", "append", "extend") and _is_sys_path(owner)
                if is_edit or method == "addsitedir":
                    edits.append(value)
    return tuple(tuple(_strings(edit, values, _MAX_HOPS)) for edit in edits)


def _is_sys_path(node: ast.expr) -> bool:
    match node:
        case ast.Attribute(value=ast.Name(id="sys"), attr="path"):
            return True
    return False


def _strings(node: ast.expr, values: Mapping[str, ast.expr], hops: int) -> Iterator[str]:
    leaves = (each for each in ast.walk(node) if isinstance(each, ast.Constant | ast.Name))
    for leaf in sorted(leaves, key=lambda each: (each.lineno, each.col_offset)):
        if isinstance(leaf, ast.Name):
            if hops and leaf.id in values:
                yield from _strings(values[leaf.id], values, hops - 1)
        elif isinstance(leaf.value, str):
            yield "/".join(part for part in leaf.value.split("/") if part.strip("."))
