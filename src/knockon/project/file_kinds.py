"""What a file is to its project, going by its path: a test, an example, or somebody else's code.

The questions differ on purpose, from the narrowest to the widest. `codemap.modules.is_test` is the
one for Python's test modules, `conftest.py` included.
"""

import re
from collections.abc import Iterable, Set
from fnmatch import fnmatch
from posixpath import basename

from knockon.codemap.modules import is_test

_VENDOR_FOLDERS = frozenset({"vendor", "_vendor", "vendored", "third_party"})
"""Where a project keeps its copies of other people's code."""
_INSTALLED_FOLDERS = frozenset({"site-packages", "node_modules"})
_TEST_FOLDERS = frozenset({"test", "tests", "testing", "__tests__"})
_TEST_DATA_FOLDERS = frozenset(
    {"fixture", "fixtures", "testdata", "test_data", "__mocks__", "__snapshots__"}
)
_EXAMPLE_FOLDERS = frozenset({"doc", "docs", "example", "examples", "benchmarks"})
_SAMPLE_FOLDERS = frozenset({"sample", "samples", "demo", "demos", "template", "templates"})
"""These may hold a whole project that is only for show, but also code that is shipped."""
_UNSHIPPED_FOLDERS = _EXAMPLE_FOLDERS | {"samples", "benchmark", "e2e"}
_NO_ROOT_FOLDERS = (
    _TEST_FOLDERS | _TEST_DATA_FOLDERS | _EXAMPLE_FOLDERS | _SAMPLE_FOLDERS | _VENDOR_FOLDERS
)
_NO_PACKAGE_FOLDER = re.compile(
    r"(?:^|/)(?:\.[^/]+|_*(?:test[-_]?)?(?:fixtures?|examples?|samples?|templates?|mocks)_*"
    r"|test[-_]?data|_?vendor|third[-_]party|node_modules)/"
)
_BROKEN = r"(invalid|broken|malformed|corrupt(ed)?|bad|(bad)?syntax[-_]?error)[-_./\d]"
_FIXTURE = re.compile(
    r"(^|/)_*((test[-_]?)?fixtures?|test[-_]?(data|files|inputs|resources))_*/"
    r"|(^|/)(tests?|testing|__tests__|spec)/(.*/)?("
    r"([^/]*[-_])?(data|cases|files|inputs?|outputs?|resources|assets|samples?|examples?|corpus"
    r"|golden|expected|snapshots|templates)/|example[-_][^/]*/"
    rf"|([^/]*[-_.])?{_BROKEN})"
)
_PYTEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
_PYTHON_TESTS = re.compile(r"(^|/)(tests?(_[^/]*)?|[^/]*_tests?)\.py$")
_SCRIPT_TEST = re.compile(r"(\.(test|spec)|(^|/)__tests__/.*)\.[cm]?[jt]sx?$")
_OTHER_TEST = re.compile(r"\.(test|spec)\.\w+$|_(test|spec)\.(go|rb|rs|exs|dart|cc|cpp|[jt]s)$")


def is_pytest_file(path: str) -> bool:
    """Whether pytest collects it under its default settings."""
    return "test" in path and _PYTEST_FILE.search(path) is not None


def names_python_tests(path: str) -> bool:
    """Whether some runner collects it, as Django's does `tests.py`."""
    return "test" in path and _PYTHON_TESTS.search(path) is not None


def is_script_test(path: str) -> bool:
    """Whether jest or vitest collects it under its default settings."""
    return _SCRIPT_TEST.search(path) is not None


def is_test_file(path: str) -> bool:
    """Whether its name says that it holds tests, in any language."""
    if path.endswith(".py"):
        return is_test(path) and not path.endswith("conftest.py")
    return is_script_test(path) or _OTHER_TEST.search(path) is not None


def fits_python_files(path: str, patterns: Iterable[str]) -> bool:
    """As pytest reads its `python_files`: a pattern with a folder is for the end of the path."""
    return any(
        fnmatch(f"/{path}", f"*/{each}") if "/" in each else fnmatch(basename(path), each)
        for each in patterns
    )


def is_test_code(path: str) -> bool:
    """Whether it is a test, or lies among tests as their helpers do."""
    return is_test(path) or is_test_file(path) or _lies_in(path, _TEST_FOLDERS)


def is_for_tests(path: str) -> bool:
    """Whether it is test code, or data for tests."""
    return is_test_code(path) or _lies_in(path, _TEST_DATA_FOLDERS) or may_be_fixture(path)


def may_be_fixture(path: str) -> bool:
    """Whether it lies where tests keep their input, or among tests under a name such as `bad`.

    `fixtures.py` tells whether it is really no more than that.
    """
    return _FIXTURE.search(path) is not None


def is_named_broken(path: str) -> bool:
    return re.search(rf"(^|[-_./]){_BROKEN}", path) is not None


def is_example(path: str) -> bool:
    """Whether it is documentation, an example or a benchmark, which no test is expected to run."""
    return _lies_in(path, _EXAMPLE_FOLDERS)


def is_vendored(path: str) -> bool:
    """Whether it is somebody else's code, copied or installed."""
    return _lies_in(path, _VENDOR_FOLDERS) or _lies_in(path, _INSTALLED_FOLDERS)


def is_aside(path: str) -> bool:
    """Whether it is anything but the project's own, shipped code."""
    return is_for_tests(path) or is_vendored(path) or _lies_in(path, _UNSHIPPED_FOLDERS)


def may_be_python_root(folder: str) -> bool:
    """Whether a packaging file in this folder marks a project to check, and not one for show."""
    return _NO_ROOT_FOLDERS.isdisjoint(folder.split("/"))


def may_be_node_package(path: str) -> bool:
    """The same for a `package.json` or `tsconfig.json`. Tests are often a package of their own."""
    return _NO_PACKAGE_FOLDER.search(path) is None


def _lies_in(path: str, folders: Set[str]) -> bool:
    return not folders.isdisjoint(path.split("/")[:-1])
