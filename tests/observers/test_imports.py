import pytest

from knockon.observers.imports import ImportsObserver
from tests.support.trees import write

SHOP = {"src/shop/__init__.py": "", "src/shop/cart.py": "def total(): ...\n"}
MAIN = 'if __name__ == "__main__":\n    pass\n'


def test_a_renamed_function_is_reported_wherever_it_is_still_used(bench):
    users = {
        "src/shop/pay.py": "def pay():\n    from .cart import (\n        total,\n    )\n",
        "tests/test_a.py": "import shop.cart\nshop.cart.total()\n",
        "tests/test_b.py": "from shop import cart as c\nc.total()\n",
    }
    project = bench(ImportsObserver, SHOP | users)
    assert project.found() == []

    sightings = project.observe({"src/shop/cart.py": "def amount(): ...\n"}).sightings

    assert [(s.subject, s.symbol, s.message, s.related) for s in sightings] == [
        (
            "src/shop/pay.py:3",
            "pay",
            "Cannot import name 'total' from '.cart'",
            ("src/shop/cart.py",),
        ),
        (
            "tests/test_a.py:2",
            "",
            "Module 'shop.cart' has no attribute 'total'",
            ("src/shop/cart.py",),
        ),
        (
            "tests/test_b.py:2",
            "",
            "Module 'shop.cart' has no attribute 'total'",
            ("src/shop/cart.py",),
        ),
    ]
    assert project.probe(sightings[0]) == "present"
    assert project.found(SHOP) == []
    assert project.probe(sightings[0]) == "absent"


@pytest.mark.parametrize(
    ("files", "subject", "rule"),
    [
        ({"a.py": "from nowhere import b, c"}, "a.py:1", "missing-module"),
        ({"a.py": "import shop.gone\nshop.gone.x"}, "a.py:1", "missing-module"),
        ({"a.py": "if len(''):\n import shop.gone"}, "a.py:2", "missing-module"),
        ({"a.py": "try:\n import gone\nexcept KeyError: pass"}, "a.py:2", "missing-module"),
        ({"src/shop/b.py": "import cart"}, "src/shop/b.py:1", "missing-module"),
        ({"src/shop/__init__.py": "from . import gone"}, "src/shop/__init__.py:1", "missing-name"),
        (
            {"b.py": "from shop.cart import gone", "a.py": "from b import gone"},
            "b.py:1",
            "missing-name",
        ),
        (
            {"b.py": "from shop.cart import *", "a.py": "from b import gone"},
            "a.py:1",
            "missing-name",
        ),
        (
            {"c.py": "__all__ = []\nx = 1", "b.py": "from c import *", "a.py": "from b import x"},
            "a.py:1",
            "missing-name",
        ),
        (
            {"b.py": "def f():\n x = globals()['f']", "a.py": "from b import x"},
            "a.py:1",
            "missing-name",
        ),
        ({"b.py": "", "b.pyi": "x: int", "a.py": "from b import x"}, "a.py:1", "missing-name"),
        ({"ns/b.py": "", "a.py": "from ns import gone"}, "a.py:1", "missing-name"),
        ({"bin/b.py": "", "bin/a.py": "import b\nb.gone"}, "bin/a.py:2", "missing-attribute"),
        (
            {"src/shop/__init__.py": "from . import cart", "a.py": "import shop\nshop.cart.gone"},
            "a.py:2",
            "missing-attribute",
        ),
        (
            {"a.py": "from shop.cart import gone\ndef f[T](x: T): f'{x[\"a\"]}'"},
            "a.py:1",
            "missing-name",
        ),
    ],
)
def test_a_broken_import_is_reported_once_at_its_source(bench, files, subject, rule):
    assert bench(ImportsObserver, SHOP | files).found() == [(subject, rule)]


def test_code_that_is_ready_for_a_missing_import_is_clean(bench):
    sources = [
        "try:\n import gone\nexcept ImportError:\n gone = None",
        "try:\n from shop.cart import gone\nexcept (OSError, ImportError):\n import fallback",
        "import contextlib\nwith contextlib.suppress(ImportError):\n import gone",
        "import sys\nif sys.version_info < (3, 9):\n from shop import gone",
        "import os\nif os.name == 'nt':\n import shop.gone",
        "import sys\nassert sys.platform == 'win32'\nimport gone",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n from _typeshed import X",
        "def f(backend):\n if backend == 'redis':\n  import redis",
        "import pytest_like as p\np.importorskip('numpy')\nimport numpy.linalg",
        "import sys\nsys.path.insert(0, '../elsewhere')\nimport gone",
        "import sys\nsys.modules['gone'] = sys\nimport gone",
        "# /// script\n# dependencies = ['gone']\n# ///\nimport gone",
        "import shop\nif hasattr(shop, 'gone'):\n shop.gone",
        "import shop\nshop.extra = 1\nshop.extra, shop.__file__",
        "from shop import cart\ndef f(cart):\n cart.items",
        "from __future__ import annotations\nimport shop\ndef f(x: shop.Gone): ...",
        "import os.path, __main__, xml.etree.ElementTree",
    ]
    files = {f"m{number}.py": source for number, source in enumerate(sources)}

    assert (
        bench(ImportsObserver, SHOP | files | {"pytest_like.py": "importorskip = 1"}).found() == []
    )


def test_names_that_a_module_gets_in_unusual_ways_are_found(bench):
    sources = [
        "def __getattr__(name): ...",
        "globals().update(x=1)",
        "for n in 'x':\n globals()[n] = 1",
        "def f():\n global x\n x = 1",
        "from os import *",
        "from shop.cart import total as x",
        "try:\n import x\nexcept ImportError:\n pass",
        "with open('f') as (a, *x): pass",
        "import sys\nsetattr(sys.modules[__name__], 'x', 1)",
        "exec('x = 1')",
        "type x = int",
        b"\xef\xbb\xbfx = 1\r\n",
    ]
    files = {f"m{number}.py": source for number, source in enumerate(sources)}
    files["a.py"] = "".join(f"from {path[:-3]} import x\n" for path in files)

    observation = bench(ImportsObserver, SHOP | files).observe()

    assert (observation.sightings, observation.unchecked) == ((), set())


@pytest.mark.parametrize(
    "files",
    [
        {"ns/deep/b.py": "x = 1", "ns/deep/c.py": "from .b import x", "a.py": "import ns.deep.b"},
        {"fast.cpython-311-x86_64-linux-gnu.so": "", "b.pyi": "", "a.py": "import b, fast\nfast.x"},
        {
            "app/__init__.py": "",
            "app/b.py": "import c",
            "app/c.py": "",
            "app/a.py": "import b\n" + MAIN,
        },
        {"tests/helper.py": "", "tests/conftest.py": "", "other/test_a.py": "import helper"},
        {"back/app/__init__.py": "", "back/app/b.py": "", "back/tests/test_a.py": "import app.b"},
        {"pytest.ini": "[pytest]\npythonpath = lib", "lib/b.py": "", "test_a.py": "import b"},
        {"t/conftest.py": "import sys\nsys.path[:0] = ['..']", "t/test_a.py": "import far"},
        {"p/__init__.py": "from .f import f", "p/f.py": "def f(): ...", "a.py": "import p\np.f.x"},
        {"p/__init__.py": "__path__ += ['x']", "a.py": "import p.plugin"},
        {"tools/json.py": "", "tools/a.py": "from json import loads"},
        {"noxfile.py": "import nox"},
    ],
)
def test_common_layouts_are_clean(bench, files):
    assert bench(ImportsObserver, files).found() == []


def test_a_module_that_only_the_live_tree_has_is_missing(bench):
    project = bench(ImportsObserver, {"src/solo.py": "", "src/b.py": "", "a.py": "import solo"})
    project.install({"shop.pth": str(project.workspace / "src")})
    assert project.found() == []

    (sighting,) = project.observe({"src/solo.py": None}).sightings

    assert sighting.message == "No module named 'solo'"
    assert sighting.related[0] == "src/solo.py"


def test_installs_and_uninstalls_are_followed(bench):
    files = {"a.py": "import redis\nfrom google.cloud.storage import X\n", "redis/redis.conf": ""}
    project = bench(ImportsObserver, files | {"b.py": "from redis import Redis"})
    assert [subject for subject, _ in project.found()] == ["a.py:2", "b.py:1"]

    project.install({"redis/__init__.py": "", "google/cloud/storage.py": ""})
    assert project.found({}) == []

    project.install({"google/cloud/storage.py": None})
    assert project.found({}) == [("a.py:2", "missing-module")]


def test_a_neighbour_named_like_an_installed_package_does_not_hide_it(bench):
    project = bench(ImportsObserver, {"plugins/redis.py": "from redis import Redis"})
    project.install({"redis.py": ""})

    assert project.found() == []


def test_importers_of_a_file_that_does_not_parse_are_unchecked(bench):
    project = bench(ImportsObserver, {"a.py": "from b import x", "b.py": "", "c.py": ""})
    (sighting,) = project.observe().sightings

    observation = project.observe({"b.py": "def ("})

    assert (observation.sightings, observation.unchecked) == ((), {"a.py", "b.py"})
    assert project.probe(sighting) == "unknown"


def test_a_package_that_snapshots_take_for_build_output_is_unchecked(bench):
    project = bench(ImportsObserver, SHOP | {".gitignore": "build/", "a.py": "import shop.build"})
    write(project.workspace, {"src/shop/build/__init__.py": ""})

    observation = project.observe()

    assert (observation.sightings, observation.unchecked) == ((), {"a.py"})


def test_an_edit_behind_a_star_import_is_seen_without_reading_other_files(bench):
    files = {"a.py": "from b import x", "b.py": "from c import *", "c.py": "x = 1", "d.py": "d = 1"}
    project = bench(ImportsObserver, files)
    project.observe()
    project.reads.clear()

    (sighting,) = project.observe({"c.py": "y = 1"}).sightings

    assert sighting.related == ("b.py", "c.py")
    assert set(project.reads) == {project.mirror.tree[path].blob for path in ("a.py", "c.py")}


def test_a_module_that_lists_its_deprecated_names_has_those_and_no_others(bench):
    hook = (
        "def __getattr__(name):\n import warnings\n if name in {'old', 'older'}:\n  return 1\n"
        " elif name == 'oldest':\n  return 2\n raise AttributeError(name)\n"
    )
    files = {"lib.py": hook, "user.py": "from lib import old, oldest\nfrom lib import gone\n"}

    sightings = bench(ImportsObserver, files).observe({}).sightings

    assert [sighting.subject for sighting in sightings] == ["user.py:2"]
