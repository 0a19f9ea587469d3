"""Tells a test that was renamed, moved, re-parametrised or merged from one that is gone.

It has only the tests' names, and a glance at the source that works in any language.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from functools import cache, cached_property
from itertools import islice

from knockon.observers.base import is_readable
from knockon.project.javascript import SUFFIXES
from knockon.schemas.observations import TestKey
from knockon.schemas.tree import Change, Entry, Tree
from knockon.text import as_text

_MAX_FILES = 300
_MAX_COMPARED = 50
_PARAMETERS = re.compile(r"(?<=\w)(?:\([^()]*\))?\[.*\]$|(?<=\w)\(\)$", re.DOTALL)
_GO_SUBTEST = re.compile(r"((?:^|::)(?:Test|Fuzz)\w*)/.*")
_DEFINITION = re.compile(
    r"\b(?:def|fn|func|fun|function|void|Task)[ \t]+(\w+)[ \t]*[(<]"
    r"""|\b(?:it|test)[ (]\s*(?:"([^"\n]+)"|'([^'\n]+)'|`([^`\n]+)`)"""
)
_NAMESAKE = re.compile(r" \(\d+\)$")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def family_of(name: str) -> str:
    """A test's name without its parameters."""
    if name.endswith(("]", ")")):
        name = _PARAMETERS.sub("", name)
    return _GO_SUBTEST.sub(r"\1", name) if "/" in name else name


def leaf_of(name: str) -> str:
    """A test's name without the classes, modules and groups around it."""
    return _NAMESAKE.sub("", name.rpartition(" > ")[2].rpartition("::")[2])


class Edits:
    """What became of the files between two runs. A test with no path may be in any of them."""

    def __init__(
        self,
        changes: Sequence[Change],
        tree: Tree,
        read: Callable[[str], bytes | None],
        *,
        own_paths: Set[str] | None = None,
        has_integrity: bool = False,
    ) -> None:
        """`own_paths` is given if git brought anything: what was changed besides."""
        self._changes = {change.path: change for change in changes}
        self._tree = tree
        self._read = read
        self._own_paths = own_paths
        self._has_integrity = has_integrity
        self._defined = cache(self._definitions)

    def has(self, path: str) -> bool:
        return path in self._changes

    def came_by_git(self, path: str) -> bool:
        """Whether what is new in this file, or gone from it, is nobody's work."""
        if self._own_paths is None:
            return False
        return path not in self._own_paths if path else not self._own_paths

    def is_read(self, path: str) -> bool:
        """Whether the `integrity` observer follows this file's tests."""
        return self._has_integrity and path.endswith((".py", *SUFFIXES))

    def removed(self, path: str, name: str) -> bool:
        """Whether the test's definition was taken out."""
        if not path:
            return leaf_of(name) in self._removed_anywhere
        change, leaf = self._changes.get(path), leaf_of(name)
        if change is None:
            return False
        if change.after is None:
            return True
        return self._defined(change.after)[leaf] < self._defined(change.before)[leaf]

    def stays(self, path: str, name: str) -> bool:
        """Whether the test is still written where it was, and so has not become another."""
        is_defined = leaf_of(name) in self._defined(self._tree.get(path))
        return is_defined and not self.removed(path, name)

    @cached_property
    def _removed_anywhere(self) -> set[str]:
        changes = islice(self._changes.values(), _MAX_FILES)
        return {name for c in changes for name in self._defined(c.before) - self._defined(c.after)}

    def _definitions(self, entry: Entry | None) -> Counter[str]:
        content = self._read(entry.blob) if entry and is_readable(entry) else None
        return Counter(map("".join, _DEFINITION.findall(as_text(content or b""))))


class Successors:
    """Pairs absent tests with the tests that took their place.

    `spare` are the tests that ran and are not owed, and `fresh` those of them that are new in this
    run. All come with their names, less their parameters.
    """

    def __init__(
        self,
        absent: Mapping[TestKey, str],
        spare: Mapping[TestKey, str],
        fresh: Mapping[TestKey, str],
        edits: Edits,
    ) -> None:
        self.succeeded: set[TestKey] = set()
        """The absent tests that live on."""
        self.taken: set[TestKey] = set()
        """The tests in which they do."""
        self._absent = absent
        self._spare = spare
        self._fresh = fresh
        self._edits = edits

    def match(
        self,
        *,
        survivors: Set[tuple[str, str]],
        failing: Set[TestKey],
        failed: Set[TestKey],
        missing: Set[TestKey],
    ) -> None:
        """`survivors` are the paths and names that still run, and `failing` those that fail now.

        Not just any new test stands in for one that had `failed`, or was `missing` already.
        """
        edits, absent, doubtful = self._edits, self._absent, failed | missing

        def may_have_moved(key: TestKey) -> bool:
            return not edits.stays(key[0], absent[key])

        def may_be_renamed(key: TestKey) -> bool:
            is_split = (key[0], absent[key]) in survivors and edits.has(key[0])
            return key not in doubtful and (is_split or may_have_moved(key))

        def was_removed(key: TestKey) -> bool:
            return key not in doubtful and edits.removed(key[0], absent[key])

        def may_be_merged(key: TestKey) -> bool:
            is_rewritten = edits.has(key[0]) or not key[0]
            is_whole = (key[0], absent[key]) not in survivors
            return is_rewritten and is_whole and may_be_renamed(key)

        # Some reports list a test again for each further error, as from its teardown.
        self.succeeded.update(k for k in absent if k in failed and _NAMESAKE.search(absent[k]))
        # Its cases have other ids. There may be fewer of them only if its file was rewritten.
        self._pair(self._fresh, _family, lambda key: True)
        self._merge(_family, lambda key: edits.has(key[0]))
        self._pair(self._spare, lambda key, name: leaf_of(name), may_have_moved)
        self._pair(self._fresh, _suite, may_be_renamed)
        self._merge(_suite, may_be_merged)
        # It was renamed and moved at once.
        self._pair(self._fresh, lambda key, name: "", was_removed)
        # A failing test that was renamed still fails.
        still_failing = {key: name for key, name in self._fresh.items() if key in failing}
        self._pair(still_failing, _suite, may_have_moved)
        self._pair_by_words(may_have_moved)

    def _left(self, is_able: Callable[[TestKey], bool]) -> list[TestKey]:
        return [key for key in self._absent if key not in self.succeeded and is_able(key)]

    def _pair(
        self,
        candidates: Mapping[TestKey, str],
        likeness: Callable[[TestKey, str], Hashable],
        is_able: Callable[[TestKey], bool],
    ) -> None:
        """One for one."""
        waiting: dict[Hashable, list[TestKey]] = defaultdict(list)
        for key, name in candidates.items():
            if key not in self.taken:
                waiting[likeness(key, name)].append(key)
        for key in self._left(is_able) if waiting else ():
            if alike := waiting.get(likeness(key, self._absent[key])):
                self.succeeded.add(key)
                self.taken.add(alike.pop())

    def _merge(
        self, likeness: Callable[[TestKey, str], Hashable], is_able: Callable[[TestKey], bool]
    ) -> None:
        """Any number for one."""
        likenesses = {likeness(key, name) for key, name in self._fresh.items()}
        for key in self._left(is_able) if likenesses else ():
            if likeness(key, self._absent[key]) in likenesses:
                self.succeeded.add(key)

    def _pair_by_words(self, is_able: Callable[[TestKey], bool]) -> None:
        """One for one in the same file, where the names have most of their words in common."""
        waiting: dict[str, dict[TestKey, set[str]]] = defaultdict(dict)
        for key, name in self._fresh.items():
            if key not in self.taken and len(waiting[key[0]]) < _MAX_COMPARED:
                waiting[key[0]][key] = _words(name)
        for key in self._left(lambda key: key[0] in waiting and is_able(key)):
            words, others = _words(self._absent[key]), waiting[key[0]]
            alike = (k for k, each in others.items() if 2 * len(words & each) >= len(words | each))
            if successor := next(alike, None):
                self.succeeded.add(key)
                self.taken.add(successor)
                del others[successor]


def _family(key: TestKey, name: str) -> Hashable:
    return (key[0], name)


def _suite(key: TestKey, name: str) -> Hashable:
    """Its file, or without one, the class or module that the report gives."""
    return key[0] or name.rpartition("::")[0]


def _words(name: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(leaf_of(name))} - {"test"}
