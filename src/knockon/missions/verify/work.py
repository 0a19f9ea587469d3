"""Reads a mission's work for the checks on it."""

from collections.abc import Callable
from dataclasses import dataclass
from posixpath import basename

from knockon.codemap.codemap import CodeMap
from knockon.errors import KnockonError
from knockon.observers.integrity.trees import SuiteReader
from knockon.project.installed import Installed
from knockon.runtime.runtime import Runtime
from knockon.schemas.tree import Change, Tree, apply_changes
from knockon.threads import in_thread
from knockon.workspace.ignore import Ignores

_ENVIRONMENTS = (".tox", ".nox")


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """A mission's work: the tree before it, the tree after it, and what differs."""

    before: Tree
    after: Tree
    changes: tuple[Change, ...]
    """Of files and links."""
    codemap: CodeMap
    roots: tuple[str, ...]
    """The folders that top-level modules are imported from."""
    built: tuple[str, ...]
    """The folders of build output, which every copy has as the real workspace does."""
    is_installed: Callable[[str], bool]
    """Whether a top-level module can be imported from outside the tree."""
    is_ignored: Callable[[str], bool]
    """By the real workspace's rules, which the work cannot have changed."""

    def text(self, tree: Tree, path: str) -> str:
        """Empty unless it is a file of a size that is worth reading."""
        return SuiteReader(self.codemap).text(tree.get(path))


async def read_work(runtime: Runtime, base: int, result: int) -> Work:
    snapshots, workspace = runtime.state.snapshots, runtime.state.workspace
    head, before = runtime.recorder.head, dict(runtime.recorder.tracker.tree)
    apply_changes(before, await in_thread(lambda: snapshots.delta(head, base)))
    changes = await in_thread(lambda: snapshots.delta(base, result))
    after = dict(before)
    apply_changes(after, changes)
    roots: tuple[str, ...]
    try:
        interpreter = await runtime.project.interpreter()
    except KnockonError:  # The observers that need one will say so.
        roots, installed = ("src", ""), None
    else:
        roots = runtime.project.roots_of(interpreter, before | after)
        installed = Installed(interpreter, workspace)
    left_out = runtime.recorder.left_out()
    outputs = (path for path, role in left_out.items() if role in ("output", "build"))
    return Work(
        before=before,
        after=after,
        changes=tuple(change for change in changes if not change.only_folder),
        codemap=runtime.codemap,
        roots=tuple(roots),
        built=tuple(path for path in outputs if basename(path) not in _ENVIRONMENTS),
        is_installed=lambda name: bool(
            installed and (name in installed.stdlib or installed.has([name]))
        ),
        is_ignored=Ignores(workspace).ignored,
    )
