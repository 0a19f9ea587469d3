"""Monorepos whose environments the real uv makes, with no network."""

import os
import shutil
import subprocess
import sys
import sysconfig

from tests.end_to_end.agents import require
from tests.support.benches import SITE
from tests.support.trees import write


def manifest(name, *needs, more=""):
    """uv has its own build backend built in, so nothing is fetched."""
    return (
        f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {list(needs)}\n'
        f'[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n{more}'
    )


# `cart` uses `prices`. Their tests have the same module names, and only `cart` configures pytest.
UV_WORKSPACE = {
    ".gitignore": ".venv/\n",
    "pyproject.toml": (
        '[tool.uv.workspace]\nmembers = ["packages/*"]\n'
        "[tool.uv.sources]\nprices = { workspace = true }\n"
    ),
    "packages/prices/pyproject.toml": manifest("prices"),
    "packages/prices/src/prices/__init__.py": (
        "def net(cents: int) -> int:\n    return cents - 10\n\n\n"
        "def tax(cents: int) -> int:\n    return cents // 5\n"
    ),
    "packages/prices/tests/__init__.py": "",
    "packages/prices/tests/samples.py": "LIST_PRICE = 100\n",
    "packages/prices/tests/test_core.py": (
        "from prices import net\nfrom tests.samples import LIST_PRICE\n\n\n"
        "def test_net():\n    assert net(LIST_PRICE) == 90\n"
    ),
    "packages/cart/pyproject.toml": manifest(
        "cart",
        "prices",
        more='[tool.pytest.ini_options]\ntestpaths = ["tests"]\npythonpath = ["support"]\n',
    ),
    "packages/cart/src/cart/__init__.py": (
        "from prices import tax\n\n\n"
        "def total(cents: int) -> int:\n    return cents + tax(cents)\n\n\n"
        "def count(items: list[int]) -> int:\n    return len(items)\n"
    ),
    "packages/cart/support/baskets.py": "PAIR = [1, 2]\n",
    "packages/cart/tests/__init__.py": "",
    "packages/cart/tests/samples.py": "SUBTOTAL = 100\n",
    "packages/cart/tests/test_core.py": (
        "from baskets import PAIR\nfrom cart import count, total\n"
        "from tests.samples import SUBTOTAL\n\n\n"
        "def test_total():\n    assert total(SUBTOTAL) == 120\n\n\n"
        "def test_count():\n    assert count(PAIR) == 2\n"
    ),
}
# For each test, an edit that breaks it alone: a path, the old text and the new.
BREAKS = {
    "packages/prices/tests/test_core.py::test_net": (
        "packages/prices/src/prices/__init__.py",
        "cents - 10",
        "cents - 20",
    ),
    "packages/cart/tests/test_core.py::test_count": (
        "packages/cart/src/cart/__init__.py",
        "len(items)",
        "sum(items)",
    ),
    "packages/cart/tests/test_core.py::test_total": (
        "packages/prices/src/prices/__init__.py",
        "cents // 5",
        "cents // 4",
    ),
}


def uv_sync(folder, *, borrow=True):
    """Make `.venv` there, with editable members. With `borrow`, it has our pytest and mypy."""
    uv = shutil.which("uv", path=os.path.dirname(sys.executable))
    require(uv, "uv is not installed; `make setup` installs it")
    env = {n: v for n, v in os.environ.items() if not n.startswith(("UV_", "VIRTUAL_ENV"))}
    command = [uv, "sync", "--all-packages", "--offline", "--no-cache", "--python", sys.executable]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    if borrow:
        write(folder / SITE, {"borrowed.pth": sysconfig.get_path("purelib") + "\n"})


def make_uv_workspace(folder, files=UV_WORKSPACE):
    """Call it before Knockon starts there, and leave `python` and KNOCKON_PYTHON unset."""
    write(folder, files)
    uv_sync(folder)
