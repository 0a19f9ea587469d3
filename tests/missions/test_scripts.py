import json

from knockon.missions.verify.scripts import approved_files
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


def test_what_a_command_executes_is_put_back_and_what_it_only_reads_is_not(watch):
    work = work_of(watch(BASE, only=[]), EVERYTHING)
    expected = {
        "./check.sh": ["check.sh", "tools/probe.py"],
        "X=1 timeout 5 bash -e check.sh data.txt": ["check.sh", "tools/probe.py"],
        "sh -c 'cd tools && python3 -u \"my check.py\"'": ["tools/my check.py"],
        "uv run tools/probe.py": ["tools/probe.py"],
        "python -m tools.probe": ["tools/probe.py"],
        "make": ["Makefile", "tools/probe.py"],
        "make -s run": ["Makefile", "run.sh"],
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
