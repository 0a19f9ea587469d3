import json
import shutil
import subprocess
import sys
from pathlib import Path

import iniconfig
import pytest

from tests.support.benches import key, messages, stamps
from tests.support.levels import on
from tests.support.trees import write

CHECKS = """\
import importlib.util, os, subprocess, sys
import shop
def output(*argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, cwd="/", **options).stdout.strip()
def test_import():
    assert shop.WHERE == "mirror"
def test_missing_module():
    assert importlib.util.find_spec("shop.newer") is None
def test_isolated_subprocess():
    assert output(sys.executable, "-I", "-m", "shop", env={}) == "mirror"
def test_console_script():
    assert output("shop") == "mirror"
def test_real_python():
    assert output(os.path.abspath(".venv/bin/python"), "-m", "shop") == "mirror"
"""
LIVE = {"shop/__init__.py": "WHERE = 'live'\n", "shop/newer.py": ""}
MAIN = "import shop\nprint(shop.WHERE)\n"
PASSES = "def test_ok():\n    pass\n"


def install_by_path(bench):
    write(bench.site, {"_shop.pth": str(bench.workspace / "src")})


def install_by_finder(bench):
    template = (
        "import sys; from setuptools.command.editable_wheel import _finder_template as make; "
        "print(make('shop', {'shop': sys.argv[1]}, {}))"
    )
    argv = [sys.executable, "-c", template, bench.workspace / "src/shop"]
    finder = "__editable___shop_finder"
    code = subprocess.run(argv, check=True, capture_output=True).stdout
    write(bench.site, {f"{finder}.py": code, "shop.pth": f"import {finder}; {finder}.install()"})


def install_by_link(bench):
    (bench.site / "shop").symlink_to(bench.workspace / "src/shop")


def install_a_copy(bench):
    origin = {"url": bench.workspace.as_uri(), "dir_info": {}}
    write(bench.site, LIVE | {"shop/__main__.py": MAIN})
    write(
        bench.site / "store-1.dist-info",
        {"RECORD": "shop/__init__.py,,\nshop/newer.py,,\n", "direct_url.json": json.dumps(origin)},
    )


def make_shop(make_bench, install):
    files = {f"src/{path}": text for path, text in (LIVE | {"shop/__main__.py": MAIN}).items()}
    bench = make_bench(files | {"tests/test_shop.py": CHECKS})
    bench.show({"src/shop/__init__.py": "WHERE = 'mirror'\n", "src/shop/newer.py": None})
    install(bench)
    script = bench.workspace / ".venv/bin/shop"
    script.write_text(f"#!{bench.workspace}/.venv/bin/python\n{MAIN}")
    script.chmod(0o755)
    return bench


@on("namespaces", "landlock")
@pytest.mark.parametrize(
    "install", [install_by_path, install_by_finder, install_by_link, install_a_copy]
)
def test_however_the_project_is_installed_only_the_mirror_is_imported(machine, make_bench, install):
    bench = make_shop(make_bench, install)
    before = stamps(bench.workspace)

    seen = bench.observe()
    bench.show({"src/shop/__init__.py": None, "src/shop/__main__.py": None, "src/shop": None})

    assert (seen.status, messages(seen), len(seen.passed)) == ("complete", {}, 5)
    assert messages(bench.observe()) == {
        "tests/test_shop.py": "ModuleNotFoundError: No module named 'shop'"
    }
    assert stamps(bench.workspace) == before


@on("landlock")
def test_a_legacy_develop_install_keeps_its_metadata(machine, make_bench):
    check = (
        "from importlib.metadata import version\ndef test_ok():\n    assert version('shop') == '7'"
    )
    bench = make_bench({"src/shop.py": "", "test_a.py": check})
    source = str(bench.workspace / "src")
    write(bench.site, {"shop.egg-link": f"{source}\n../", "easy-install.pth": source})
    write(bench.workspace, {"src/shop.egg-info/PKG-INFO": "Name: shop\nVersion: 7\n"})

    assert bench.observe().passed == {key("test_a.py::test_ok")}


def test_with_no_install_flat_and_src_modules_import_and_none_of_ours_do(make_bench):
    check = (
        "import flat, nested, os, sys\n"
        "def test_ok():\n"
        "    ours = [p for p in sys.path if 'scratch' in p or p.endswith('inside')]\n"
        "    assert not ours and os.getcwd() in sys.path\n"
    )
    bench = make_bench({"flat.py": "", "src/nested.py": "", "tests/test_a.py": check})

    assert bench.observe().passed == {key("tests/test_a.py::test_ok")}


@on("namespaces", "landlock")
def test_a_hard_coded_path_to_the_live_tree_leads_to_the_mirror(machine, make_bench, tmp_path):
    check = (
        f"import sys\nsys.path.insert(0, {str(tmp_path / 'project/lib')!r})\nimport shop\n"
        "def test_ok():\n    assert shop.WHERE == 'mirror'\n"
    )
    bench = make_bench(
        {"lib/shop.py": "WHERE = 'live'", "test_a.py": check},
        args=[str(tmp_path / "project/test_a.py")],
    )
    bench.show({"lib/shop.py": "WHERE = 'mirror'"})

    assert bench.observe().passed == {key("test_a.py::test_ok")}


@pytest.mark.parametrize("how", ["exec(LOAD)", "subprocess.run([sys.executable, '-c', LOAD])"])
@on("landlock")
def test_results_are_void_if_a_module_came_from_the_live_tree_anyway(
    machine, make_bench, tmp_path, how
):
    live = tmp_path / "project/shop.py"
    load = (
        "from importlib.machinery import SourceFileLoader; "
        f"SourceFileLoader('shop', {str(live)!r}).load_module()"
    )
    check = f"import subprocess, sys\nLOAD = {load!r}\ndef test_ok():\n    {how}\n"
    bench = make_bench({"shop.py": "", "test_a.py": check})

    seen = bench.observe()

    assert (seen.status, seen.passed) == ("unknown", set())
    assert seen.note.startswith(f"The tests imported {live} from the workspace itself")
    assert bench.probe("test_a.py::test_ok")[0].presence == "unknown"


@pytest.mark.parametrize("home", ["", "src/"])
def test_a_project_that_pytest_itself_imports_is_still_tested_afresh(make_bench, home):
    package = Path(iniconfig.__file__).parent
    files = {f"{home}iniconfig/{file.name}": file.read_text() for file in package.glob("*.py")}
    check = "import iniconfig\ndef test_it():\n    assert iniconfig.N == 1\n"
    bench = make_bench(files | {"tests/test_a.py": check})
    if home:
        write(bench.site, {"a.pth": str(bench.workspace / home)})
    module = f"{home}iniconfig/__init__.py"
    answers = []

    for ending in ("N = 1", "N = 2", "1 / 0"):
        bench.show({module: f"{files[module]}\n{ending}\n"})
        answers += bench.probe("tests/test_a.py::test_it")

    assert [answer.presence for answer in answers] == ["absent", "present", "unknown"]
    assert messages(bench.observe()) == {module: "ZeroDivisionError: division by zero"}


def test_a_project_that_is_a_plugin_has_its_asserts_rewritten(make_bench):
    bench = make_bench(
        {
            "pytest.ini": "[pytest]\naddopts = -p helper\nfilterwarnings = error\n",
            "src/helper.py": "import pytest\n@pytest.fixture\ndef three(n=3):\n    assert n == 4\n",
            "test_a.py": "def test_it(three):\n    pass\n",
        }
    )

    assert messages(bench.observe()) == {"test_a.py::test_it": "assert 3 == 4"}


@pytest.mark.parametrize("own", [{}, {"setup.cfg": "[tool:pytest]\naddopts = -k ok\n"}])
@on("landlock")
def test_configuration_above_the_mirror_does_not_leak_in(machine, make_bench, own):
    bench = make_bench({"tests/test_a.py": PASSES + "def test_two():\n    pass\n"} | own)
    above = {"pytest.ini": "[pytest]\naddopts = --no-such\n", "conftest.py": "1 / 0\n"}
    write(bench.mirror.root.parent, above)

    seen = bench.observe()

    assert (seen.status, seen.sightings, len(seen.passed)) == ("complete", (), 1 if own else 2)


GIT = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]


def git(folder, *commands):
    for command in commands:
        subprocess.run([*GIT, *command.split()], cwd=folder, check=True, capture_output=True)


@on("namespaces", "bubblewrap 0.9", "landlock")
def test_tests_find_a_repository_like_the_users_and_cannot_change_the_real_one(machine, make_bench):
    check = (
        "import subprocess\n"
        f"def git(line):\n    return subprocess.check_output({GIT} + line.split(), text=True)\n"
        "def test_ok():\n"
        "    assert git('describe --tags') == 'v1\\n'\n"
        "    assert git('ls-files') == 'test_a.py\\n'\n"
        "    git('commit --allow-empty -m litter')\n"
    )
    bench = make_bench({"test_a.py": check})
    git(bench.workspace, "init", "add test_a.py", "commit -m first", "tag v1")
    before = stamps(bench.workspace)

    assert bench.observe().passed == {key("test_a.py::test_ok")}
    assert bench.probe("test_a.py::test_ok")[0].presence == "absent"
    assert stamps(bench.workspace) == before


@on("landlock")
def test_a_workspace_without_a_repository_gets_none_not_even_one_above_the_mirror(
    machine, make_bench
):
    check = "import subprocess\ndef test_ok():\n    assert subprocess.call(['git', 'status'])\n"
    bench = make_bench({"test_a.py": check})
    git(bench.mirror.root.parent, "init")

    assert bench.observe().passed == {key("test_a.py::test_ok")}


@on("namespaces", "landlock")
def test_packages_in_the_workspace_are_loaded_ahead_and_not_taken_for_the_projects(
    machine, make_bench
):
    check = (
        "import iniconfig, sys\n"
        "def test_ok():\n"
        "    assert '/.venv/' in iniconfig.__file__\n"
        "    assert len(sys.orig_argv) == 3, 'The warm worker has started Python afresh.'\n"
    )
    bench = make_bench({"test_a.py": check})
    shutil.copytree(Path(iniconfig.__file__).parent, bench.site / "iniconfig")

    seen = bench.observe()

    assert (messages(seen), seen.passed) == ({}, {key("test_a.py::test_ok")})
