"""Tells which changes break a plan's scope, leaving out what tools scatter as they run."""

import re
from collections.abc import Iterable
from pathlib import Path

from knockon.adaptation.plans.scope import breach, covers
from knockon.schemas.plans import Contract
from knockon.schemas.tree import Change, Tree
from knockon.workspace.ignore import Ignores

_LITTER = re.compile(
    r"(^|/)(\.coverage(\.[^/]+)?|\.DS_Store|[^/]+\.py[co]|[^/]+\.egg-info/.+|__pycache__(/.*)?)$"
)
_OUTPUT = re.compile(r"(\.(log|out|pid|tmp)|(^|/)(coverage|junit)[^/]*\.(xml|json))$")


def is_byproduct(path: str) -> bool:
    return bool(_LITTER.search(path) or _OUTPUT.search(path))


class Bounds:
    def __init__(self, workspace: Path) -> None:
        self._ignores = Ignores(workspace)

    def broken_by(self, contract: Contract, changes: Iterable[Change]) -> list[Change]:
        files = (change for change in changes if not change.only_folder)
        return [c for c in files if self._forbids(contract, c.path, is_new=c.before is None)]

    def would_break(self, contract: Contract, path: str, tree: Tree) -> bool:
        """For a file or a folder that a call names. Where only a part is barred, it may go."""
        entry = tree.get(path)
        if entry and entry.kind != "folder":
            return self._forbids(contract, path, is_new=False)
        if entry or path in ("", "."):
            inside = [p for p in tree if p.startswith(f"{path}/") and tree[p].kind != "folder"]
            return bool(inside) and all(self._forbids(contract, p, is_new=False) for p in inside)
        may_be_parent = any(each.startswith(f"{path}/") for each in contract.scope)
        is_for_scope = may_be_parent and not covers(contract.off_limits, path)
        return not is_for_scope and self._forbids(contract, path, is_new=True)

    def _forbids(self, contract: Contract, path: str, *, is_new: bool) -> bool:
        if not breach(contract, path) or _LITTER.search(path):
            return False
        if covers(contract.off_limits, path):
            return True
        return not ((is_new or _OUTPUT.search(path)) and self._ignores.ignored(path))
