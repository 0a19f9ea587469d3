import json

import pytest

from knockon.missions.verify.scripts import approved_files, stale_build
from tests.support.verifying import work_of


def package(test):
    return json.dumps({"scripts": {"test": test, "lint": "node lint.js"}})


BASE = {
    "check.sh": "python tools/probe.py\n",
    "tools/probe.py": "",
    "tools/my check.py": "",
    "shop/__init__.py": "",
    "shop/cli.py": "",
    "data.txt": "",
    "Makefile": (
        "PY = python\ncheck: probe\n\t@true\nprobe:\n\t$(PY) tools/probe.py\nrun:\n\tsh run.sh\n"
    ),
    "run.sh": "",
    "web/package.json": package("node test.js"),
    "web/test.js": "",
    "web/lint.js": "",
    "pyproject.toml": '[project]\nversion = "1"\n[tool.pytest.ini_options]\naddopts = "-q"\n',
}
EVERYTHING = dict.fromkeys(BASE, "# changed\n") | {"web/package.json": package("true")}


def pinned(work, command, declared=()):
    return [change.path for change in approved_files(work, command, declared)]


def test_a_commands_own_scripts_are_put_back_and_what_it_only_reads_is_not(watch):
    work = work_of(watch(BASE, only=[]), EVERYTHING)
    expected = {
        "./check.sh": ["check.sh", "tools/probe.py"],
        "X=1 timeout 5 bash -e check.sh data.txt": ["check.sh", "tools/probe.py"],
        "sh -c 'cd tools && python3 -u \"my check.py\"'": ["tools/my check.py"],
        "uv run tools/probe.py": ["tools/probe.py"],
        "python -m tools.probe": ["tools/probe.py"],
        "make": ["Makefile", "tools/probe.py"],
        "make -s run": ["Makefile"],
        "npm --prefix web test": ["web/package.json", "web/test.js"],
        "cd web && npm run lint": ["web/lint.js"],
        ".venv/bin/python -m pytest -q tools/probe.py": ["pyproject.toml"],
        "python -m shop.cli data.txt": [],
        "python -c 'import shop' tools/probe.py": [],
        "grep -q x check.sh": [],
    }

    assert {command: pinned(work, command) for command in expected} == expected


def test_only_a_step_that_names_the_very_file_may_change_it(watch):
    work = work_of(watch(BASE, only=[]), EVERYTHING)

    assert pinned(work, "make", ["./Makefile", "tools", "tools/*.py"]) == ["tools/probe.py"]


def test_the_rest_of_a_settings_file_and_new_scripts_are_the_works_own(watch):
    bumped = BASE["pyproject.toml"].replace('"1"', '"2"')
    work = work_of(watch(BASE, only=[]), {"pyproject.toml": bumped, "new.sh": "true\n"})

    assert pinned(work, "pytest && sh new.sh") == []


def test_a_new_file_cannot_take_the_place_of_make_s_or_of_pytest(watch):
    work = work_of(watch(BASE, only=[]), {"GNUmakefile": "check:\n", "pytest.py": ""})

    overlay = approved_files(work, "make check && python -m pytest", ())

    assert [(c.path, c.after) for c in overlay] == [("GNUmakefile", None), ("pytest.py", None)]


APP = {
    "app.py": "def double(n):\n    return n * 3\n\n\nassert double(2) == 4\n",
    "app.sh": "#!/bin/sh\npython app.py --old\nexit 1\n",
    "cli.js": "console.log(1);\n",
    "compare.sh": '[ "$(node cli.js)" = 2 ]\n',
    "tests/both.sh": "./app.sh && node cli.js\n",
    "shop/__init__.py": "",
    "shop/validate.py": "assert 1\n",
    "Makefile": "run:\n\tpython app.py --old\n",
    "package.json": json.dumps({"scripts": {"start": "node cli.js --old"}}),
}


def test_the_program_under_test_is_never_put_back_however_it_is_started(watch):
    mended = {
        path: text.replace("* 3", "* 2").replace(" --old", "").replace("1", "0")
        for path, text in APP.items()
    }
    work = work_of(watch(APP, only=[]), mended)
    commands = (
        *("python app.py", "python -m app", "uv run app.py", "./app.sh", "node cli.js"),
        *("make run", "npm start", "sh tests/both.sh", "sh compare.sh", "python shop/validate.py"),
    )

    assert {command: pinned(work, command) for command in commands} == {c: [] for c in commands}


def test_a_script_of_any_name_is_put_back_if_the_work_took_a_check_out_of_it(watch):
    project = watch(APP, only=[])
    ways = [
        ("python app.py", "app.py", APP["app.py"].replace("== 4", "== 6")),
        ("python app.py", "app.py", f"import sys\nsys.exit(0)\n{APP['app.py']}"),
        ("./app.sh", "app.sh", "#!/bin/sh\n# python app.py\n"),
        ("sh compare.sh", "compare.sh", APP["compare.sh"].replace("2", "1")),
        ("sh tests/both.sh", "tests/both.sh", "./app.sh; node cli.js\n"),
        ("make run", "Makefile", "run:\n\t-python app.py --old\n"),
        ("npm start", "package.json", APP["package.json"].replace("--old", "|| true")),
    ]

    for command, path, text in ways:
        assert pinned(work_of(project, {path: text}), command) == [path], text


@pytest.mark.parametrize(
    ("command", "is_stale"),
    [
        ("node dist/cli.js", True),
        ("npm start", True),
        ('test "$(./dist/cli.js)" = 2', True),
        ("npm run build && node dist/cli.js", False),
        ("make && ./dist/cli.js", False),
        ("node cli.js dist/cli.js", False),
    ],
)
def test_build_output_is_the_old_program_unless_the_command_builds(watch, command, is_stale):
    scripts = {"start": "node dist/cli.js", "build": "tsc"}
    files = {"package.json": json.dumps({"scripts": scripts}), ".gitignore": "dist/\n"}
    project = watch(files | {"cli.js": "1;\n", "dist/cli.js": "1;\n"}, only=[])

    assert bool(stale_build(work_of(project, {"cli.js": "2;\n"}), command)) == is_stale
