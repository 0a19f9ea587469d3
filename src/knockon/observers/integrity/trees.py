"""A tree's tests and settings, read through one cache."""

import re
from collections.abc import Mapping
from functools import lru_cache
from posixpath import splitext

from knockon.codemap.codemap import CodeMap
from knockon.codemap.modules import folders_above
from knockon.codemap.parsing import decode
from knockon.observers.base import is_readable
from knockon.observers.integrity.javascript_tests import read_script
from knockon.observers.integrity.model import FileFunctions
from knockon.observers.integrity.narrowing import DEFAULT_PATTERNS, RunScope, pytest_scope
from knockon.observers.integrity.python_tests import read_python
from knockon.project.file_kinds import fits_python_files, is_script_test
from knockon.project.settings_files import UnreadableError
from knockon.schemas.tree import Entry, Tree
from knockon.workspace.blobs.blobs import MissingBlobError

_SUPPORT = re.compile(r"(^|/)(tests?|testing)/|conftest|helper|util")
_MAX_SUITES = 200


class SuiteReader:
    """Reads the text and the tests of files, and keeps the tests by content."""

    def __init__(self, codemap: CodeMap) -> None:
        self.codemap = codemap
        self._suite = lru_cache(_MAX_SUITES)(self._read_suite)

    def text(self, entry: Entry | None) -> str:
        if entry is None or not is_readable(entry):
            return ""
        try:
            return decode(self.codemap.read(entry.blob)).replace("\r\n", "\n")
        except MissingBlobError:
            return ""

    def suite(self, path: str, entry: Entry | None) -> FileFunctions | None:
        """`None` if the file is there, and cannot be read."""
        if entry is None or entry.kind in ("folder", "link"):
            return FileFunctions()
        return self._suite(entry, splitext(path)[1])

    def _read_suite(self, entry: Entry, suffix: str) -> FileFunctions | None:
        text = self.text(entry)
        if not text and (entry.size > 3 or entry.kind != "file"):
            return None
        return read_python(text) if suffix == ".py" else read_script(text, suffix)


class View:
    """A tree as it is, but for the paths in `earlier`."""

    def __init__(
        self, reader: SuiteReader, tree: Tree, earlier: Mapping[str, Entry | None]
    ) -> None:
        self.reader = reader
        self._tree = tree
        self._earlier = earlier
        self._scopes: dict[str, RunScope | None] = {}

    def entry(self, path: str) -> Entry | None:
        return self._earlier[path] if path in self._earlier else self._tree.get(path)

    def text(self, path: str) -> str:
        return self.reader.text(self.entry(path))

    def suite(self, path: str) -> FileFunctions | None:
        return self.reader.suite(path, self.entry(path))

    def is_test(self, path: str) -> bool:
        """Whether it has the name of a test file, by default or by the project's settings."""
        if not path.endswith(".py"):
            return is_script_test(path)
        patterns = (*DEFAULT_PATTERNS, "tests.py", *self._scope(path).patterns)
        return fits_python_files(path, patterns)

    def is_reached(self, path: str) -> bool:
        """Whether a plain run of the tests comes to this test file."""
        return not path.endswith(".py") or self._scope(path).reaches(path)

    def has_asserting_helper(self, name: str) -> bool:
        """Whether the tests' own code has a function of this name that asserts."""
        for path in {**self._tree, **self._earlier}:
            entry = self.entry(path) if path.endswith(".py") and _SUPPORT.search(path) else None
            if not entry or not is_readable(entry):
                continue
            try:
                symbols = self.reader.codemap.outline(entry.blob).symbols
            except MissingBlobError:
                continue
            if any(symbol.name.rpartition(".")[2] == name for symbol in symbols):
                suite = self.suite(path)
                if suite and name in suite.asserting:
                    return True
        return False

    def _scope(self, path: str) -> RunScope:
        for folder in folders_above(path):
            if folder not in self._scopes:
                try:
                    self._scopes[folder] = pytest_scope(folder, self.text)
                except UnreadableError:
                    self._scopes[folder] = None
            if scope := self._scopes[folder]:
                return scope
        return RunScope(patterns=DEFAULT_PATTERNS)
