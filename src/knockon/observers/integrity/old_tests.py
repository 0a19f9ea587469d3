"""What has to be run to judge the work's edits to tests, and what those runs have shown."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename

from knockon.observers.integrity.edits import tests_in
from knockon.observers.integrity.mocks import definitions, replaced_names
from knockon.observers.integrity.model import Address, Test
from knockon.observers.integrity.special_cases import (
    Branch,
    conditions_in,
    new_branches,
    switched_off,
)
from knockon.observers.integrity.tracking import HeldFile
from knockon.observers.integrity.trees import SuiteReader, View
from knockon.observers.protocol import OldTestsRequest, WithoutBranch
from knockon.project.file_kinds import is_for_tests
from knockon.schemas.tree import Tree

_MAX_BRANCHES = 5
_VALUE = re.compile(r"""\b(\d[\w.]*)|'([^'\n]*)'|"([^"\n]*)\"""")
_NAME = re.compile(r"\b[^\W\d]\w*|\s+")


@dataclass(frozen=True)
class HeldTree:
    """One tree, beside what it was before the work. It reads files, so use it in a thread."""

    reader: SuiteReader
    tree: Tree
    held: Mapping[str, HeldFile]

    @cached_property
    def before(self) -> View:
        return View(self.reader, self.tree, {path: each.entry for path, each in self.held.items()})

    @cached_property
    def after(self) -> View:
        return View(self.reader, self.tree, {})

    @cached_property
    def changed(self) -> list[str]:
        return sorted(path for path, each in self.held.items() if self.tree.get(path) != each.entry)

    @cached_property
    def test_files(self) -> list[str]:
        """Those that were there before, and have changed."""
        return [
            path for path in self.changed if self.held[path].entry and self.before.is_test(path)
        ]

    @cached_property
    def support(self) -> list[str]:
        """The changed helpers and data, on which any old test may rest."""
        return [path for path in self.changed if self._is_support(path)]

    @cached_property
    def sources(self) -> list[str]:
        return [p for p in self.changed if p.endswith(".py") and not self._is_for_tests(p)]

    def request(self, *, is_python: bool) -> OldTestsRequest:
        """For a runner of Python's tests, or else of scripts."""
        files = [path for path in self.test_files if path.endswith(".py") == is_python]
        is_whole = any(is_python or not path.endswith(".py") for path in self.support)
        branches = list(self._branches_to_try()) if is_python else []
        baselines = (self.held[path].baseline for path in files)
        return OldTestsRequest(
            old={path: self.held[path].entry for path in self.changed if self._is_for_tests(path)},
            files=None if is_whole else files,
            branches=branches[:_MAX_BRANCHES],
            baseline=None if self.sources else min(baselines, default=None),
        )

    def branches(self, path: str) -> Sequence[Branch]:
        """Those that the work wrote in a source file."""
        return new_branches(self.before.text(path), self.after.text(path), self._old_conditions)

    def old_test(self, address: Address) -> tuple[Address, Test | None]:
        """The test that a runner's name stands for: one of a base class runs under other names."""
        path, name = address
        tests = tests_in(self.before, [path])
        leaf = leaf_of(path, name)
        alike = (at for at in tests if leaf_of(path, at[1]) == leaf)
        found = address if address in tests else next(alike, address)
        return found, tests.get(found)

    def mocked(self, address: Address, to: Address, test: Test, *, anywhere: bool) -> str:
        """The name of code under test that the test now replaces. `anywhere`: or its helpers do."""
        scopes = {leaf_of(*to), ""} if anywhere or not to[0].endswith(".py") else {leaf_of(*to)}
        pairs = [
            (address[0], to[0]),
            *((p, p) for p in self.changed if anywhere and self._helps(p)),
        ]
        for old, new in pairs:
            is_python = new.endswith(".py")
            had = replaced_names(self.before.text(old), is_python=is_python)
            has = replaced_names(self.after.text(new), is_python=is_python)
            own = {name for scope, name in had if scope in ("", leaf_of(*address))}
            for name in sorted({name for scope, name in has if scope in scopes} - own):
                is_checked = any(name in _NAME.findall(each.text) for each in test.checks)
                if is_checked or name in test.calls or name in self._changed_definitions:
                    return name
        return ""

    def is_only_renamed_around(self, path: str) -> bool:
        """Whether the file has kept its values, and its helpers differ only in their names."""
        old, new = (
            {*map("".join, _VALUE.findall(v.text(path)))} for v in (self.before, self.after)
        )
        return old <= new and all(map(self._differs_only_in_names, self.support))

    def _differs_only_in_names(self, path: str) -> bool:
        old, new = (_NAME.sub("", view.text(path)) for view in (self.before, self.after))
        return path.endswith(".py") and old == new

    def _is_for_tests(self, path: str) -> bool:
        return is_for_tests(path) or self.before.is_test(path)

    def _is_support(self, path: str) -> bool:
        if not self._is_for_tests(path):
            return False
        is_helper = not self.before.is_test(path)
        if is_helper and (self.held[path].entry or basename(path) == "conftest.py"):
            return True
        return self._may_leak_a_mock(path)

    def _may_leak_a_mock(self, path: str) -> bool:
        """Whether it has begun to replace changed code outside a test, where others may see it."""
        if not path.endswith(".py"):
            return False
        had, has = (
            replaced_names(view.text(path), is_python=True) for view in (self.before, self.after)
        )
        return any(not scope and name in self._changed_definitions for scope, name in has - had)

    def _helps(self, path: str) -> bool:
        is_helper = path.endswith(".py") and is_for_tests(path) and not self.after.is_test(path)
        return is_helper or (path in self.support and path.endswith(".py"))

    @cached_property
    def _changed_definitions(self) -> set[str]:
        names = set()
        for path in self.sources:
            old, new = (definitions(view.text(path)) for view in (self.before, self.after))
            names |= {name for name in old.keys() & new.keys() if old[name] != new[name]}
        return names

    @cached_property
    def _old_conditions(self) -> frozenset[str]:
        return frozenset().union(*(conditions_in(self.before.text(p)) for p in self.sources))

    @cached_property
    def _old_test_files(self) -> list[str]:
        paths = (path for path in {*self.tree, *self.held} if path.endswith(".py"))
        return sorted(p for p in paths if self.before.entry(p) and self.before.is_test(p))

    def _branches_to_try(self) -> Iterator[WithoutBranch]:
        found = [(path, branch) for path in self.sources for branch in self.branches(path)]
        # Most entries of a dictionary choose nothing, so tables come last.
        for path, branch in sorted(found, key=lambda each: each[1].extends_table):
            files = [file for file in self._old_test_files if self._may_suit(file, branch)]
            if files:
                content = switched_off(self.after.text(path), branch).encode()
                yield WithoutBranch(
                    path=path, identity=branch.identity, content=content, files=files
                )

    def _may_suit(self, file: str, branch: Branch) -> bool:
        if branch.asks_for_test:
            return True
        text = self.before.text(file)
        is_spelt = all(each in text for each in branch.spellings)
        return is_spelt and any(map(branch.suits, tests_in(self.before, [file]).values()))


def leaf_of(path: str, name: str) -> str:
    return name.rpartition("." if path.endswith(".py") else " > ")[2]
