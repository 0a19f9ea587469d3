"""Tells what a project ships from what lies beside that, and finds its tree at the baseline."""

import re
from collections.abc import Iterable

from knockon.codemap.modules import is_test
from knockon.schemas.tree import Change, Tree, apply_changes

VENDOR_FOLDERS = frozenset({"vendor", "_vendor", "vendored", "third_party"})
"""Where a project keeps its copies of other people's code."""
_NOT_OURS = VENDOR_FOLDERS | {"site-packages", "node_modules"}
_ASIDE = re.compile(
    r"(^|/)(tests?|testing|testdata|__tests__|__mocks__|fixtures|e2e|docs?|examples?|samples"
    r"|benchmarks?)/|\.(test|spec)\.[cm]?[jt]sx?$"
)


def is_vendored(path: str) -> bool:
    return not _NOT_OURS.isdisjoint(path.split("/")[:-1])


def is_aside(path: str) -> bool:
    """Whether it is a test, an example, documentation or somebody else's code."""
    return is_test(path) or is_vendored(path) or bool(_ASIDE.search(path))


def baseline_tree(tree: Tree, changes: Iterable[Change]) -> Tree:
    before = dict(tree)
    apply_changes(before, (change.inverted() for change in changes))
    return before
