import shutil

import pytest

from tests.end_to_end.agents import require
from tests.observers.commands.test_commands import checked, command, told
from tests.support.teamwork import Team, setting

SUITE = """code=0
for name in a b c; do grep -q good $name || { echo "FAIL: $name is bad"; code=1; }; done
exit $code
"""


def suite(watch, script=SUITE, *, broken="", **settings):
    files = {name: "bad" if name in broken else "good" for name in "abc"}
    return checked(watch, {"suite": script, **files}, "sh suite", **settings)


@pytest.mark.parametrize("is_start_seen", [True, False])
def test_an_old_failure_does_not_hide_a_further_one_behind_the_exit_code(watch, is_start_seen):
    project = suite(watch, broken="a")
    if is_start_seen:
        project.wait()

    guilty = project.edit({"b": "bad"})
    project.edit({"notes": "harmless"})

    assert told(project) == [("check", "confirmed", guilty)]
    assert "It failed before, and now fails in a new way: FAIL: b is bad" in project.stop()
    project.edit({"b": "good"})
    assert project.findings() == []
    assert project.wait()["check"]["preexisting"] == 1


@pytest.mark.parametrize("broken", ["a", "ab"])
def test_what_was_mended_and_is_broken_again_is_new(watch, broken):
    project = suite(watch, broken=broken)
    project.wait()
    project.edit({"a": "good"})
    assert project.findings() == []

    guilty = project.edit({"a": "worse"})

    assert told(project) == [("check", "confirmed", guilty)]


def test_a_command_that_goes_on_failing_is_judged_for_what_it_says_now(watch):
    project = suite(watch)
    first = project.edit({"a": "bad"})
    assert told(project) == [("check", "confirmed", first)]

    second = project.edit({"b": "bad", "c": "bad"})
    (finding,) = project.findings()
    assert {cause["action"] for cause in finding["causes"]} == {first, second}

    project.edit({"a": "good now"})
    assert told(project) == [("check", "confirmed", second)]
    assert "`sh suite` exited with 1: FAIL: b is bad\n    FAIL: c is bad\n" in project.stop()


@pytest.mark.parametrize("broken", ["", "a"])
def test_random_words_neither_raise_an_alarm_nor_hinder_a_proof(watch, broken):
    word = "$(head -c 200 /dev/urandom | tr -dc g-z)"
    project = suite(watch, SUITE.replace("is bad", f"is {word}"), broken=broken)
    project.wait()
    project.edit({"notes": "harmless"})
    assert project.findings() == []

    guilty = project.edit({"b": "bad"})

    assert told(project) == [("check", "confirmed", guilty)]


@pytest.mark.parametrize(
    ("meanwhile", "is_new"),
    [("good\n", True), ("# bad\n", False), ("", False), (None, False)],
)
def test_a_checkers_error_is_new_again_once_mended_but_not_once_put_aside(watch, meanwhile, is_new):
    project = checked(watch, {"a.go": "bad\n"}, "! grep -rn ^bad --include=*.go .", format="lines")
    project.wait()
    project.edit({"a.go": meanwhile})
    project.wait()

    again = project.edit({"a.go": "bad\n"})

    assert told(project) == ([("a.go:1", "confirmed", again)] if is_new else [])


def test_a_test_with_no_file_that_was_mended_and_fails_again_is_new(watch):
    script = """grep -q good a || result='<failure/>'
echo "<testsuite><testcase name='starts'>$result</testcase></testsuite>"
"""
    project = suite(watch, script, broken="a", format="junit", severity="medium")
    project.wait()
    project.edit({"a": "good"})
    project.wait()

    guilty = project.edit({"a": "bad"})

    assert told(project) == [("starts", "confirmed", guilty)]


def test_what_a_pull_adds_to_a_failure_is_old_and_an_edit_after_it_is_not(tmp_path, throwaway_home):
    config = command("! grep -h ' = 2' price.py label.py")
    project = Team(tmp_path, before=setting("net", 2), only=["check"], config=config)
    try:
        project.colleague(setting("name", 2))
        project.agent("git pull -q")
        guilty = project.agent(setting("fee", 2))

        assert told(project) == [("check", "confirmed", guilty)]
        project.agent(setting("fee", 1))
        assert project.findings() == []
    finally:
        project.close()


def test_an_undefined_name_that_was_mended_elsewhere_is_new_when_it_returns(watch):
    project = watch({"a.py": "print(os)\n"}, only=["ruff"])
    project.wait()
    project.edit({"a.py": "import os\n\nprint(os)\n"})
    project.wait()

    guilty = project.edit({"a.py": "print(os)\n"})

    assert told(project) == [("a.py:1", "confirmed", guilty)]


COUNTED = """import unittest

class Cases(unittest.TestCase):
    def test_a(self):
        self.assertEqual(open("a").read(), "good")

    @unittest.skipIf(open("b").read() == "off", "off")
    def test_b(self):
        pass
"""


@pytest.mark.parametrize("is_start_seen", [True, False])
def test_fewer_tests_behind_a_good_exit_code_are_a_finding(watch, is_start_seen):
    files = {"cases.py": COUNTED, "a": "good", "b": "on"}
    project = checked(watch, files, "python -m unittest cases")
    if is_start_seen:
        broke = project.edit({"a": "bad"})
        assert told(project) == [("check", "confirmed", broke)]
        project.edit({"a": "good", "cases.py": COUNTED.replace("test_a", "test_renamed")})
        assert project.assess().outcome == "verified"

    guilty = project.edit({"b": "off"})
    project.edit({"notes": "harmless"})

    assert told(project) == [("check", "confirmed", guilty)]
    assert "1 test that ran before no longer runs" in project.stop()
    project.edit({"b": "on"})
    assert project.assess().outcome == "verified"


def test_a_go_test_that_is_skipped_is_a_finding_although_go_prints_no_count(watch, tmp_path):
    require(shutil.which("go"), "Go is not installed")
    (cache := tmp_path / "go-cache").mkdir()
    tests = 'package shop\n\nimport "testing"\n\nfunc TestA(t *testing.T) {}\n'
    files = {"go.mod": "module shop\n", "a_test.go": tests + "func TestB(t *testing.T) {}\n"}
    project = checked(watch, files, f"GOCACHE={cache} go test -vet=off", writable=[str(cache)])
    assert project.wait()["check"]["measures"]["passed"] == 2

    guilty = project.edit({"a_test.go": tests + "func TestB(t *testing.T) { t.Skip() }\n"})

    assert told(project) == [("check", "confirmed", guilty)]


@pytest.mark.parametrize(
    ("printed", "passed"),
    [
        ("test result: ok. 88 passed; 0 failed;\ntest result: ok. 7 passed; 0 failed;", 95),
        ("test result: ok. 0 passed; 0 failed; 0 ignored", None),
        ("Ran 9 tests in 0.3s\n\nOK (skipped=2, expected failures=1)", 6),
        ("Ran 0 tests in 0.000s\n\nOK", 0),
        ("===== 499 passed, 2 xfailed, 1 xpassed in 26.09s =====", 499),
        ("# tests 4\n# pass 3\n# skipped 1", 3),
        ("ok 1 - a\nok 2 - b # SKIP\n1..2\n# pass 1", 1),
        ("1..3\nok 1 a\nok 2 b # skip\nok 3 c", 2),
        ("Test Suites: 1 passed, 1 total\nTests:       1 skipped, 1 todo, 2 passed, 4 total", 2),
        (" Test Files  1 passed (1)\n      Tests  2 passed | 1 skipped | 1 todo (4)", 2),
        ("  5 passing (4ms)\n  1 pending", 5),
        ("3 examples, 0 failures, 1 pending", 2),
        (
            "[INFO] Tests run: 4, Failures: 0, Errors: 0, Skipped: 1, Time elapsed: 0.1 s - in A\n"
            "[WARNING] Tests run: 4, Failures: 0, Errors: 0, Skipped: 1",
            3,
        ),
        ("1/2 Test #1: a ...   Passed    0.00 sec\n2/2 Test #2: b ...***Skipped   0.01 sec", 1),
        ("ok 3 files were read", None),
        ("All 3 passed", None),
    ],
)
def test_the_tests_that_passed_are_read_from_the_runners_summary(judged, printed, passed):
    assert dict(judged("exit", printed, code=0).measures).get("passed") == passed
