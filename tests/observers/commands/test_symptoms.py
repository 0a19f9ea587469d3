import pytest

from knockon.observers.symptoms import answer_failure, told_apart

PYTEST = """tests/test_a.py .F. [100%]
=== FAILURES ===
E   assert <Cart at 0x7f3a12> == 2
tests/test_a.py:3: AssertionError
FAILED tests/test_a.py::test_total - in /tmp/pytest-of-dev/pytest-12/total0
=== 1 failed, 2 passed in 0.12s ===
"""
GO = "--- FAIL: TestA (0.00s)\n--- FAIL: TestB (0.01s)\nFAIL\nFAIL\tx/shop\t0.3s\n"
MAKE = "old problem\nmake: *** [Makefile:2: test] Error 1\n"


def new_in(judged, before, after, codes=(1, 1)):
    old = judged("exit", before, codes[0]).sightings
    return told_apart(judged("exit", after, codes[1]), old).sightings[1:]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (PYTEST, PYTEST.replace("7f3a12", "55d0ff").replace("-12", "-13").replace(":3:", ":41:")),
        (PYTEST, PYTEST.replace("2 passed in 0.12s", "9 passed, 1 skipped in 1.5s") + "b.py ..\n"),
        (GO, "--- FAIL: TestB (2.50s)\n--- PASS: TestError\n--- FAIL: TestA (0.00s)\n"),
        (GO + "2 failed\n", "--- FAIL: TestB (0.01s)\n1 failed\n"),
        ("not ok 2 - adds\n", "ok 2 - handles an error\nnot ok 3 - adds\n"),
        ("Mon Jan  4 06:00:10 UTC 2027\nno", "Tue Feb 12 16:10:00 UTC 2027\nno"),
        ("pid 12 took 950ms in tmp.XyZabcdefg", "pid 4711 took 1m3.2s in tmp.qRstuVwxyz"),
        (
            "run 3f9a1c2b at 2027-01-04T06:00:10Z failed",
            "run 12345678 at 2027-01-05T00:00:00Z failed",
        ),
        ("Checking a.js\n" + MAKE, "Checking a.js\nChecking b.js\n" + MAKE),
        ("", ""),
        ("not ok 1 - a\n", "not ok 1 - a\n# Subtest: an error\nok 2 - an error\n"),
        ("  cart\n    1) adds\n", "  cart\n    1) adds\n  error handling\n    ✔ throws\n"),
        ("a.c:2:8: error: no x\n", "a.c:1:1: warning: unused\na.c:3:8: error: no x\n"),
        ("F401 unused\n1 | import os\n", "F401 unused\n2 | import os\n3 | error = 1\n"),
    ],
)
def test_output_that_only_varies_or_improves_is_no_new_failure(judged, before, after):
    assert new_in(judged, before, after) == ()


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        (PYTEST, PYTEST + "FAILED tests/test_b.py::test_tax\n", "test_tax"),
        (GO, "./cart.go:3:1: syntax is off\nFAIL\n", "syntax is off"),
        (MAKE, "limit is 3\n" + MAKE, "limit is 3"),
        (GO, GO + "expected 4 rows\n", "expected 4 rows"),
        ("test 1 failed\n", "test 2 failed\n", "test 2 failed"),
        ("FAIL: row 7\n", "FAIL: row 7\nFAIL: row 8\n", "FAIL: row"),
        ("Tests: 1 failed, 9 passed\n", "Tests: 2 failed, 8 passed\n", "exited with 1"),
        (MAKE, "", "exited with 1"),
    ],
)
def test_a_further_or_another_failure_is_new_and_is_quoted(judged, before, after, shown):
    (new,) = new_in(judged, before, after)

    assert shown in new.message


def test_a_higher_exit_code_is_a_further_failure(judged):
    assert new_in(judged, MAKE, MAKE, (1, 139))
    assert not new_in(judged, MAKE, MAKE, (2, 1))


def test_replay_looks_for_the_new_reason_and_learns_nothing_from_another(judged):
    (further,) = new_in(judged, "FAIL: a\n", "FAIL: a\nFAIL: b\n")
    (instead,) = new_in(judged, "FAIL: a\n", "FAIL: b\n")
    trees = [("", 0), ("FAIL: a\n", 1), ("FAIL: b\n", 1), ("FAIL: c\n", 1)]

    def answers(wanted):
        return [answer_failure(judged("exit", *tree), wanted).presence for tree in trees]

    assert answers(further) == ["absent", "absent", "present", "unknown"]
    assert answers(instead) == ["absent", "unknown", "present", "unknown"]


def test_an_old_warning_does_not_explain_why_a_build_failed(judged):
    warning = "main.go:1:1: warning: unused\n"

    seen = judged("lines", warning + "collect2: error: ld returned 1 exit status\n")

    assert seen.status == "unknown"
    assert "names only warnings, and no file for an error (collect2: error: ld" in seen.note
    assert judged("lines", warning + "1 problem (0 errors, 1 warning)\n").status == "complete"
