import shutil
import sysconfig

import pytest

from knockon.observers.mypy.observer import MypyObserver
from tests.support.trees import write

CART = "def total(items: int) -> int:\n    return 1\n"
RETYPED = CART.replace("items: int", "items: str")
SHOP = {
    "src/shop/__init__.py": "",
    "src/shop/cart.py": CART,
    "src/shop/pay.py": "from shop.cart import total\n\ndef pay() -> None:\n    total(1)\n",
}
WRONG = "x: int = ''\n"


@pytest.fixture(scope="module")
def caches():
    return {}


@pytest.fixture
def typed(bench, caches):
    """Hands each project the cache of the last one like it, to spare checking typeshed again."""

    def make(files, **config):
        project = bench(MypyObserver, files, **config)
        kind = any(name in files for name in ("mypy.ini", "pyproject.toml"))
        cache = project.scratch / "mypy/cache"
        if kind in caches and caches[kind].exists():
            shutil.copytree(caches[kind], cache)
        else:
            caches[kind] = cache
        return project

    return make


def test_an_error_in_another_file_comes_and_goes_with_same_size_edits(typed):
    project = typed(SHOP)
    assert project.found() == []

    (sighting,) = project.observe({"src/shop/cart.py": RETYPED}).sightings

    assert (sighting.subject, sighting.rule, sighting.symbol, sighting.related) == (
        ("src/shop/pay.py:4", "arg-type", "pay", ("src/shop/cart.py",))
    )
    project.show({"src/shop/cart.py": CART})
    assert project.found() == []
    assert project.probe(sighting) == "absent"
    project.show({"src/shop/cart.py": RETYPED})
    assert project.observe().sightings == (sighting,)


def test_a_change_that_cannot_matter_starts_no_run(typed):
    project = typed({"a.py": WRONG})
    first = project.observe()
    shutil.rmtree(project.scratch / "mypy")

    assert project.observe({"README.md": "hello"}) == first
    assert not (project.scratch / "mypy").exists()


def test_awkward_files_do_not_block_the_rest(typed):
    files = {
        "conftest.py": WRONG,
        "tests/a/conftest.py": WRONG,
        "tests/b/conftest.py": WRONG,
        "bin/helper.py": CART,
        "bin/my-tool.py": "import helper\nhelper.total('')\n",
        "demo-1/main.py": WRONG,
        "demo-2/main.py": WRONG,
        "odd-name/__init__.py": "",
        "old.py": "print 'hello'\n",
        "loose.py": "from . import x\n",
        "stray.py": "break\n",
        "untyped.py": "import yaml, requests, gone\nitems = []\n",
        "out/made.py": WRONG,
        ".gitignore": "out/",
    }
    project = typed(files)
    write(project.mirror.root.parent, {"mypy.ini": "[mypy]\nignore_errors = True"})

    observation = project.observe()

    assert [sighting.path for sighting in observation.sightings] == [
        *("bin/my-tool.py", "conftest.py", "demo-1/main.py"),
        *("tests/a/conftest.py", "tests/b/conftest.py"),
    ]
    assert observation.unchecked == {
        *("demo-2/main.py", "odd-name/__init__.py", "old.py", "loose.py", "stray.py")
    }


def test_a_project_that_imports_through_src_is_checked(typed):
    files = {"src/cart.py": CART, "tests/test_a.py": "from src.cart import total\ntotal('')\n"}

    assert typed(files).found() == [("tests/test_a.py:2", "arg-type")]


def test_a_syntax_error_in_an_imported_module_is_unknown_and_named(typed):
    observation = typed(SHOP | {"src/shop/cart.py": "def total(:\n"}).observe()

    assert observation.status == "unknown"
    assert observation.note.startswith("mypy is blocked by a syntax error at src/shop/cart.py:1: ")


def test_the_projects_files_exclusions_and_plugins_are_honoured(typed):
    config = "[tool.mypy]\nfiles = ['src', 'gone']\nexclude = ['old']\npretty = true\n"
    plugin = "from mypy.plugin import Plugin\ndef plugin(version): return Plugin\n"
    files = {"src/old.py": WRONG, "other.py": WRONG, "src/shop/cart.py": RETYPED, "hook.py": plugin}
    project = typed(SHOP | files | {"pyproject.toml": config + "plugins = ['hook.py']"})

    (sighting,) = project.observe().sightings

    assert sighting.message == 'Argument 1 to "total" has incompatible type "int"; expected "str"'
    assert project.describe().endswith("and the settings in pyproject.toml.")


@pytest.mark.parametrize("own_mypy", [False, True])
def test_the_live_tree_is_never_read_through_an_editable_install(typed, own_mypy):
    user = "import typing\nif typing.TYPE_CHECKING:\n    import extra.part\nimport gone\n"
    extra = {"src/extra/__init__.py": "", "src/extra/py.typed": "", "src/extra/part.py": ""}
    project = typed(extra | {"mypy.ini": "[mypy]\nfiles = a.py", "a.py": user})
    project.install({"shop.pth": str(project.workspace / "src")})
    project.install({"tools.pth": sysconfig.get_path("purelib")} if own_mypy else {})

    assert project.found({"src/extra/part.py": None}) == [("a.py:3", "import-not-found")]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[mypy\n", "mypy's settings in mypy.ini are broken"),
        ("[mypy]\nwarn_unreachable = perhaps", "Not a boolean: perhaps"),
        ("[mypy]\nplugins = gone", 'Error importing plugin "gone"'),
    ],
)
def test_a_broken_configuration_is_unknown(typed, config, cause):
    observation = typed({"mypy.ini": config, "a.py": ""}).observe()

    assert observation.status == "unknown"
    assert cause in observation.note


@pytest.mark.parametrize("body", ["pass", "raise RuntimeError('no luck')"])
def test_a_mypy_that_crashes_or_says_nothing_is_unknown(bench, body):
    project = bench(MypyObserver, {"a.py": ""})
    project.install({"mypy/__init__.py": "", "mypy/__main__.py": f"def console_entry(): {body}"})

    observation = project.observe()

    assert observation.status == "unknown"
    assert observation.note.startswith("mypy could not finish: ")


def test_syntax_newer_than_our_python_is_type_checked(bench, other_python):
    files = {"a.py": "def same[T](x: T) -> T:\n    return x\n\ny: int = same('')\n"}

    project = bench(MypyObserver, files, python=other_python([14, 13, 12]))

    assert [subject for subject, _ in project.found()] == ["a.py:4"]
