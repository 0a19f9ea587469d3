"""A new worktree has no environment: its checks use the main tree's, on the worktree's own code."""

import subprocess
import sysconfig
import venv

import pytest

from tests.support.levels import on
from tests.support.node import FAILING_TEST, PRICES, install, typescript_workspace
from tests.support.trees import write

SHOP = {
    "src/shop/__init__.py": "",
    "src/shop/cart.py": "import only_here\n\n\ndef total(a, b):\n    return a + b\n",
    "tests/test_cart.py": (
        "from shop.cart import total\n\n\ndef test_total():\n    assert total(1, 2) == 3\n"
    ),
}


def branch_off(main, files, worktree):
    write(main, files)
    script = "git init -q; git add -A; git -c user.name=t -c user.email=t@example.invalid commit"
    script += f" -qm start; git worktree add -q {worktree}"
    subprocess.run(["sh", "-ec", script], cwd=main, check=True)


@on("namespaces", "landlock")
@pytest.mark.parametrize("where", ["main", "watched0"], ids=["beside", "inside"])
def test_an_editable_install_of_the_main_tree_leads_to_the_worktree(
    machine, watch, tmp_path, where
):
    main = tmp_path / where
    branch_off(main, SHOP, tmp_path / "watched0/project")
    venv.create(main / ".venv", symlinks=True)
    paths = f"{main / 'src'}\n{sysconfig.get_path('purelib')}\n"
    write(next(main.glob(".venv/lib/*/site-packages")), {"shop.pth": paths, "only_here.py": ""})
    project = watch({}, only=["pytest", "imports"], config="# python = is found")
    assert project.findings() == []

    action = project.replace("src/shop/cart.py", "a + b", "a - b")

    (finding,) = project.findings()
    assert finding["subject"] == "tests/test_cart.py::test_total"
    assert (finding["verdict"], finding["causes"][0]["action"]) == ("confirmed", action)


def test_the_main_trees_node_modules_lead_to_the_worktrees_own_packages(watch, tmp_path):
    branch_off(tmp_path / "main", typescript_workspace(), tmp_path / "watched0/project")
    install(tmp_path / "main", "vitest")
    project = watch({}, only=["vitest"])

    project.replace(PRICES, "* 2", "* 3")

    assert [finding["subject"] for finding in project.findings()] == [FAILING_TEST]
    assert not (project.root / "node_modules").exists()
