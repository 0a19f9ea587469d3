"""A check sees what the user's own run sees."""

import os
import subprocess
import sys

import pytest

from tests.support.benches import key
from tests.support.levels import CONFINING, on
from tests.support.proving import proves_a_regression
from tests.support.trees import write

BUILT = {"dist/.vite/manifest.json": "{}"}
"""Shows `dist` to be a tool's output, so that snapshots leave it out."""


def needing(*conditions):
    """`test_cart.py`, whose one test also needs these to hold."""
    asserts = "".join(f"    assert {condition}\n" for condition in conditions)
    return (
        "import os, subprocess, sys\nfrom pathlib import Path\nimport cart\n\n\n"
        "def git(line):\n    return subprocess.getoutput(f'git {line}')\n\n\n"
        f"def test_total():\n{asserts}    assert cart.total([1, 2]) == 3\n"
    )


@on("namespaces", "bubblewrap 0.9")
def test_tests_run_at_the_real_path_with_the_real_python_and_the_secret_files(
    machine, shop, tmp_path
):
    root = tmp_path / "watched0/project"
    test = needing(
        f"os.getcwd() == {str(root)!r} == os.path.dirname(cart.__file__)",
        f"sys.executable == {sys.executable!r}",
        "Path('.env').read_text() == 'TAX=2'",
    )

    assert proves_a_regression(shop({"test_cart.py": test, ".env": "TAX=2"}, ignored=[".env"]))


@on(*CONFINING)
def test_neighbours_generated_folders_large_files_and_git_are_there(machine, shop, tmp_path):
    write(tmp_path, {"watched0/contracts/rates": "2"})
    test = needing(
        "Path('../contracts/rates').read_text() == '2'",
        "Path('.nuxt/app').read_text() == Path('web/dist/app').read_text() == 'built'",
        "len(Path('big.bin').read_bytes()) == 20_000",
        "Path('web/dist/app').write_text('built anew')",
        "git('log --format=%s') == 'start'",
    )
    files = {
        ".nuxt/app": "built",
        "web/dist/app": "built",
        "web/dist/.vite/a": "",
        "big.bin": "x" * 20_000,
    }
    config = "snapshots.max_file_mb = 0.01"
    project = shop(files | {"test_cart.py": test}, ignored=[".nuxt", "dist"], config=config)

    assert proves_a_regression(project)
    assert (project.root / "web/dist/app").read_text() == "built"


@on("namespaces", "landlock")
def test_a_workspace_deep_in_a_repository_finds_the_folders_above_it(machine, watch, tmp_path):
    write(tmp_path, {"contracts/rates": "2"})
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    test = needing("(Path(__file__).resolve().parents[2] / 'contracts/rates').read_text() == '2'")
    files = {"cart.py": "def total(prices):\n    return sum(prices)\n", "test_cart.py": test}

    assert proves_a_regression(watch(files, only=["pytest"]))


@on("namespaces")
def test_git_is_the_users_own_and_stays_as_it_is(machine, shop):
    test = needing(
        "git('remote') == 'origin'",
        "git('tag') == ''",
        "git('tag litter') == ''",
    )
    project = shop({"test_cart.py": test})
    subprocess.run(["git", "remote", "add", "origin", "elsewhere"], cwd=project.root, check=True)

    assert proves_a_regression(project)
    assert not (project.root / ".git/refs/tags/litter").exists()


@on("namespaces", "landlock")
def test_a_warm_worker_sees_files_that_were_replaced_outside(machine, shop, tmp_path):
    write(tmp_path, {"watched0/contracts/rate": "2", "watched0/contracts/next": "3"})
    test = needing(
        "cart.RATE == Path('../contracts/rate').read_text() == Path('dist/rate').read_text()"
    )
    cart = "RATE = '2'\n\n\ndef total(prices):\n    return sum(prices)\n"
    files = {"test_cart.py": test, "cart.py": cart, "dist/rate": "2", "dist/next": "3"} | BUILT
    project = shop(files, ignored=["dist"])
    assert project.wait()["pytest"]["measures"]["passed"] == 1

    for folder in (tmp_path / "watched0/contracts", project.root / "dist"):
        (folder / "next").replace(folder / "rate")
    project.replace("cart.py", "'2'", "'3'")

    assert project.findings(all=True) == []
    assert project.wait()["pytest"]["measures"]["passed"] == 1


@on(*CONFINING)
def test_no_run_finds_what_an_earlier_one_wrote(machine, shop):
    places = ["Path.home()", "Path(os.environ['TMPDIR'])", "Path('dist')"]
    test = needing(*(f"({place} / 'once').open('x')" for place in places))
    test = f"import threading, time\nthreading.Thread(target=time.sleep, args=[9]).start()\n{test}"
    project = shop({"test_cart.py": test, "dist/app": ""} | BUILT, ignored=["dist"])

    assert proves_a_regression(project)


@on("namespaces", "landlock")
def test_what_setup_builds_is_there_for_the_tests_and_nowhere_else(machine, shop, tmp_path):
    places = ["dist/app", "$HOME/made", "$TMPDIR/made"]
    test = needing(*(f"Path(os.path.expandvars({p!r})).read_text() == 'new'" for p in places))
    config = f"observers.pytest.setup = 'printf new | tee {' '.join(places)}'"
    project = shop(
        {"test_cart.py": test, "dist/app": "old"} | BUILT, ignored=["dist"], config=config
    )

    assert proves_a_regression(project)
    assert (project.root / "dist/app").read_text() == "old"
    assert not (tmp_path / "home/made").exists()


@on("namespaces", "landlock")
def test_a_build_cache_is_private_and_lasts_between_runs(machine, shop):
    config = """
        [[observers.command]]
        name = "build"
        run = "test -e target/warm || { touch target/warm; exit 1; }"
    """
    project = shop({"target/CACHEDIR.TAG": ""}, only=["build"], config=config, ignored=["target"])
    assert project.wait()["build"]["preexisting"] == 1

    project.edit({"notes.txt": ""})

    assert project.wait()["build"]["preexisting"] == 0
    assert os.listdir(project.root / "target") == ["CACHEDIR.TAG"]


def test_a_compiled_extension_of_an_installed_copy_is_found(make_bench):
    import _csv as compiled

    if not hasattr(compiled, "__file__"):
        pytest.skip("this Python has its extensions built in")
    test = "from shop import WHERE, _csv\ndef test_it():\n    assert WHERE == 'tree'\n"
    files = {"pyproject.toml": "project.name = 'shop'", "shop/__init__.py": "WHERE = 'tree'"}
    bench = make_bench(files | {"test_a.py": test})
    with open(compiled.__file__, "rb") as library:
        extension = {f"shop/{os.path.basename(compiled.__file__)}": library.read()}
    write(bench.site, {"shop/__init__.py": "WHERE = 'installed'", **extension})

    assert bench.observe().passed == {key("test_a.py::test_it")}


def test_a_test_that_fails_only_when_traced_passes_and_its_regression_is_proved(shop):
    tracing = "any(sys.monitoring.get_tool(n) for n in (3, 4))"
    if sys.version_info < (3, 12):
        tracing = "threading._profile_hook"
    test = f"import threading\n{needing(f'not {tracing}')}"
    project = shop({"test_cart.py": test, "test_later.py": "def test_old():\n    assert 0\n"})
    seen = project.wait()["pytest"]
    assert (seen["measures"]["passed"], seen["preexisting"]) == (1, 1)

    project.edit({"notes.txt": ""})

    assert project.findings(all=True) == []
    assert project.wait()["pytest"]["measures"]["tests"] == 2
    assert proves_a_regression(project)


def test_a_test_whose_luck_follows_the_tracer_for_a_while_is_flaky(shop, tmp_path):
    rolls = tmp_path / "rolls"
    rolls.write_text("0" * 1000)
    test = (
        f"from pathlib import Path\nROLLS = Path({str(rolls)!r})\n"
        "def test_it():\n    rolls = ROLLS.read_text()\n    ROLLS.write_text(rolls[1:])\n"
        "    assert rolls[0] == '0'\n"
    )
    config = f"confinement.writable = [{str(rolls)!r}]\nobservers.pytest.on_demand = true"
    project = shop({"test_luck.py": test}, config=config)
    project.wait()
    rolls.write_text("1011" + "0" * 1000)

    project.edit({"notes.txt": ""})
    project.wait()

    assert [finding["verdict"] for finding in project.findings(all=True)] == ["flaky"]


def test_a_test_that_fails_only_after_another_is_not_put_down_to_the_tracer(shop):
    test = "seen = []\ndef test_a():\n    seen.append(1)\ndef test_b():\n    assert not seen\n"

    assert shop({"test_order.py": test}).wait()["pytest"]["preexisting"] == 1


@on("namespaces", "landlock")
def test_make_builds_again_from_a_changed_python_file(machine, shop):
    files = {
        "Makefile": "dist/cart.py: cart.py\n\tcp cart.py dist/cart.py\n",
        "test_cart.py": needing().replace("import cart", "from dist import cart"),
        "dist/cart.py": "def total(prices):\n    return sum(prices)\n",
    }

    assert proves_a_regression(
        shop(files, ignored=["dist"], config="observers.pytest.setup = 'make'")
    )


@on("namespaces", "landlock")
def test_an_excluded_link_to_a_folder_is_not_copied(machine, shop, tmp_path):
    write(tmp_path, {"dataset/rows": "1", "watched0/project/notes.txt": ""})
    (tmp_path / "watched0/project/data").symlink_to(tmp_path / "dataset")
    test = needing("Path('data').is_symlink()", "Path('data/rows').read_text() == '1'")

    assert proves_a_regression(shop({"test_cart.py": test}, config="snapshots.exclude = ['data']"))
