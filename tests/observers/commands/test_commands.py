import subprocess
import sys

import pytest

from knockon.errors import KnockonError
from knockon.schemas.settings.loading import load_config
from tests.support.levels import on, writable
from tests.support.trees import write

TODO = "grep -rn TODO --include=*.go ."
CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55"


def command(run, **settings):
    rest = "".join(f"{key} = {value!r}\n" for key, value in settings.items())
    return f"[[observers.command]]\nname = 'check'\nrun = '''{run}'''\n{rest}"


def checked(watch, files, run, **settings):
    return watch(files, only=["check"], config=command(run, **settings))


def told(project):
    return [(f["subject"], f["verdict"], f["causes"][0]["action"]) for f in project.findings()]


def test_only_a_new_line_is_a_finding_and_its_cause_is_proved(watch):
    files = {"api/a.go": "// TODO old\n", "api/b.go": "package b\n"}
    project = checked(watch, files, TODO, format="lines", cwd="api", severity="high")
    project.edit({"api/a.go": "package a\n// TODO old\n"})
    assert project.findings() == []

    guilty = project.edit({"api/b.go": "package b\n// TODO new\n"})
    project.edit({"api/c.go": "package c\n"})

    assert told(project) == [("api/b.go:2", "confirmed", guilty)]
    assert project.findings()[0]["severity"] == "high"
    project.edit({"api/b.go": "package b\n"})
    assert project.findings() == []


def test_it_runs_again_only_when_a_file_that_it_watches_changes(watch, tmp_path):
    settings = command("printf x >> $LOG", paths=["*.go"]) + f"env.LOG = '{tmp_path}/log'"
    settings += writable(tmp_path)
    project = watch({"a.go": ""}, only=["check"], config=settings)
    project.wait()

    for path, runs in (("notes.txt", "x"), ("b.go", "xx")):
        project.edit({path: "changed"})
        project.wait()
        assert (tmp_path / "log").read_text() == runs


def test_what_a_checker_rewrites_is_put_back_before_its_next_run(watch):
    run = f"{TODO}; sed -i s/TODO/done/ *.go"
    project = checked(watch, {"a.go": "\n"}, run, format="lines")
    project.edit({"a.go": "// TODO\n"})
    project.wait()

    project.edit({"b.go": "\n"})

    assert [finding["subject"] for finding in project.findings()] == ["a.go:1"]


def test_a_roots_own_python_imports_the_copy_even_from_an_editable_install(watch, tmp_path):
    root = tmp_path / "watched0/project/api"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    site = next(root.glob(".venv/lib/*/site-packages"))
    (site / "live.pth").write_text(str(root / "lib"))
    files = {"api/pyproject.toml": "", "api/lib/shop.py": "OPEN = 1\n"}
    project = checked(watch, files, "python -c 'import shop; assert shop.OPEN'", cwd="api")

    guilty = project.edit({"api/lib/shop.py": "OPEN = 0\n"})

    assert told(project) == [("check", "confirmed", guilty)]


def test_ruffs_sarif_is_read_from_among_chatter(watch):
    run = (
        """echo '{"version": 1}'; ruff check --select F --output-format sarif; echo Done; exit 1"""
    )
    project = checked(watch, {"ä b.py": "import os\n"}, run, format="sarif")

    guilty = project.edit({"ä b.py": "import os\nimport re\n"})

    assert told(project) == [("ä b.py:2", "confirmed", guilty)]
    assert project.findings()[0]["message"] == "F401: `re` imported but unused"


def test_integration_tests_in_junit_hold_the_agent_back(watch):
    script = """grep -q up state || result='<failure message="It is down"/>'
echo "<testsuite><testcase classname='api' name='starts'>$result</testcase></testsuite>" > out.xml
"""
    config = "[observers.integration]\nrun = 'sh suite'\nformat = 'junit'\nreport = '*.xml'"
    project = watch({"suite": script, "state": "up"}, only=["integration"], config=config)
    project.edit({"notes": "harmless"})
    assert project.findings() == []

    guilty = project.edit({"state": "down"})

    assert told(project) == [("api::starts", "confirmed", guilty)]
    assert "It is down" in project.stop()


@on("namespaces", "landlock")
def test_reports_in_a_build_folder_are_read_and_never_those_of_an_earlier_run(watch, machine):
    stale = "<testsuite><testcase name='gone'><failure/></testcase></testsuite>"
    script = """test -e target/reports/new.xml && exit 0  # Up to date, as Gradle would say.
grep -q up state || result='<failure/>'
mkdir -p target/reports
echo "<testsuite><testcase name='starts'>$result</testcase></testsuite>" > target/reports/new.xml
"""
    files = {"suite": script, "state": "up", "Cargo.toml": "", ".gitignore": "target\n"}
    files |= {"target/CACHEDIR.TAG": CACHE_TAG, "target/reports/old.xml": stale}
    project = checked(watch, files, "sh suite", format="junit", report="target/reports/*.xml")
    seen = project.wait()["check"]
    assert (seen["status"], seen["preexisting"]) == ("complete", 0)

    guilty = project.edit({"state": "down"})

    assert told(project) == [("starts", "confirmed", guilty)]
    assert [path.name for path in project.root.glob("target/reports/*")] == ["old.xml"]


def test_integration_and_benchmarks_are_idle_until_they_have_a_command(watch):
    observers = watch(only=["integration", "benchmarks"]).wait()

    assert [(each["idle"], each["status"]) for each in observers.values()] == [
        (True, "skipped")
    ] * 2


@pytest.mark.parametrize(
    ("run", "settings", "note"),
    [
        ("no-such-tool", {}, "A program that the command needs is missing"),
        ("no-such-tool | cat", {"format": "lines"}, "no-such-tool"),
        ("python -m no_such_tool", {}, "No module named no_such_tool"),
        ("echo Bad; echo option; exit 2", {"format": "lines"}, "It begins: Bad | option"),
        ("true", {"format": "junit", "report": "old.xml"}, "was not written to old.xml"),
        ("echo '<testsuites/>'", {"format": "junit"}, "holds no test that ran"),
        ("truncate -s 300M r", {"format": "sarif", "report": "r"}, "is over 256 MB"),
        ("truncate -s 300M /dev/stdout; sleep 60", {"format": "lines"}, "printed over 256 MB"),
        ("sleep 60", {"timeout_s": 0.1}, "did not finish in 0.1 s"),
        ("true", {"cwd": "gone"}, "There is no folder gone"),
    ],
)
def test_a_command_with_no_result_is_unknown_and_says_why(watch, run, settings, note):
    stale = "<testsuite><testcase name='a'/></testsuite>"
    seen = checked(watch, {"old.xml": stale}, run, **settings).wait()["check"]

    assert seen["status"] == "unknown"
    assert note in seen["note"]


def test_twenty_thousand_old_findings_are_stored_once(watch):
    files = {f"{name}.go": "// TODO\n" * 10_000 for name in "ab"}
    project = checked(watch, files, TODO, format="lines")
    state = project.runtime.state
    project.edit({"c.go": "\n"})
    assert project.wait()["check"]["preexisting"] == 20_000
    stored = project.runtime.scheduler.lanes[0].ledger.stored.baseline

    project.edit({"a.go": "package a\n" + files["a.go"], "c.go": "// TODO new\n"})

    assert [finding["subject"] for finding in project.findings(all=True)] == ["c.go:1"]
    assert state.catalog.observer_state("main", "check").baseline == stored


@pytest.mark.parametrize("setting", [{"cwd": "../other"}, {"report": "/r", "format": "sarif"}])
def test_a_place_outside_the_workspace_is_refused(tmp_path, setting):
    write(tmp_path, {"knockon.toml": command("true", **setting)})

    with pytest.raises(KnockonError, match="give a relative path that does not lead upwards"):
        load_config(tmp_path, {}, {})
