import pytest

from knockon.observers.commands.model import answer_tests
from tests.observers.commands.test_commands import checked, told
from tests.support.trees import write

JAVA = "api/src/test/java/shop/CartTest.java"
GO = """<testsuites><testsuite name="x/shop" failures="1">
<properties><property name="go.version" value="go1.24"/></properties>
<testcase classname="x/shop" name="TestAdd"><failure message="Failed">=== RUN   TestAdd
    cart_test.go:9: got 3
--- FAIL: TestAdd (0.00s)</failure></testcase>
<testcase classname="x/shop" name="TestAdd"/></testsuite>
<testsuite name="x/mail"><testcase classname="" name="TestMain">
<failure message="Failed">FAIL x/mail [build failed]</failure></testcase>
</testsuite></testsuites>"""
PRODUCERS = {
    "surefire": (
        """<testsuite name="shop.CartTest" failures="1">
        <testcase classname="shop.CartTest" name="flaky"><flakyFailure message="once">
        <stackTrace>x</stackTrace></flakyFailure></testcase>
        <testcase classname="shop.CartTest" name="adds"><failure message="first"/>
        <rerunFailure message="second"/></testcase>
        <testcase classname="shop.CartTest" name="off"><skipped/></testcase></testsuite>""",
        [("failed", f"{JAVA}::adds", "first")],
        (1, 1),
    ),
    "gradle": (
        """<testsuite name="shop.CartTest"><testcase classname="shop.CartTest"
        name="initializationError"><failure message="No database"/></testcase></testsuite>""",
        [("collection", JAVA, "No database")],
        (0, 0),
    ),
    "gotestsum": (
        GO,
        [
            ("failed", "x/shop::TestAdd", "cart_test.go:9: got 3"),
            ("collection", "x/mail::TestMain", "FAIL x/mail [build failed]"),
        ],
        (0, 0),
    ),
    "jest-junit": (
        """<testsuites><testsuite name="src/cart.test.js" errors="1">
        <testcase classname="Test suite failed to run" name="src/cart.test.js">
        <error>Cannot find module\x1b</error></testcase></testsuite></testsuites>""",
        [("collection", "src/cart.test.js", "Cannot find module")],
        (0, 0),
    ),
    "node --test": (
        """<testsuites><testsuite name="cart"><testcase classname="test" name="adds"/></testsuite>
        <testsuite name="tax"><testcase classname="test" name="adds"><failure message="2 == 3"/>
        </testcase></testsuite></testsuites>""",
        [("failed", "tax::adds", "2 == 3")],
        (1, 0),
    ),
    "phpunit": (
        """<testsuites><testsuite name="CartTest" file="ROOT/tests/CartTest.php">
        <testsuite name="CartTest::testAdd"><testcase name="testAdd #0"/>
        <testcase name="testAdd #1"><failure>Not 3</failure></testcase>
        </testsuite></testsuite></testsuites>""",
        [("failed", "tests/CartTest.php::testAdd #1", "Not 3")],
        (1, 0),
    ),
    "ctest and googletest": (
        """<testsuite name="c"><testcase name="a" status="fail"><failure message="Failed"/>
        <system-out>Starting\ncart.c:4: wrong total</system-out></testcase>
        <testcase name="b" status="notrun"><skipped message="Unable to find executable"/></testcase>
        <testcase name="c" status="notrun"><skipped message="SKIP_RETURN_CODE=77"/></testcase>
        <testcase name="d" status="disabled"/><testcase name="e" status="run" result="skipped"/>
        </testsuite>""",
        [
            ("failed", "c::a", "cart.c:4: wrong total"),
            ("failed", "c::b", "Unable to find executable"),
        ],
        (0, 3),
    ),
    "errors of whole suites": (
        """<testsuites><testsuite name="a"><testcase name="t"/><error message="No port"/>
        </testsuite><testsuite name="b" errors="1"/></testsuites>""",
        [
            ("collection", "a", "No port"),
            ("collection", "b", "The report counts an error, but names no test for it"),
        ],
        (1, 0),
    ),
}


@pytest.mark.parametrize("producer", PRODUCERS)
def test_each_producers_failures_passes_and_skips_are_told_apart(judged, producer):
    report, failures, counts = PRODUCERS[producer]

    seen = judged("junit", report)

    assert [(each.rule, each.subject, each.message) for each in seen.sightings] == failures
    assert (len(seen.passed), len(seen.not_run)) == counts


def test_a_go_test_that_passed_when_rerun_has_passed(judged):
    seen = judged("junit", GO.partition('<testsuite name="x/mail"')[0] + "</testsuites>", code=0)

    assert (seen.status, seen.sightings, len(seen.passed)) == ("complete", (), 1)


def suite(name, *results):
    cases = "".join(f"<testcase classname='cart' name='adds'>{r}</testcase>" for r in results)
    return f"<testsuite name='{name}'>{cases}</testsuite>"


def test_two_tests_with_one_name_are_two_in_whichever_order_their_suites_come(judged):
    old, new = suite("b", "<failure/>", ""), suite("a", "")
    before = judged("junit", old + new)

    assert judged("junit", new + old) == before
    assert len(before.passed) == 2
    (swapped,) = judged("junit", suite("b", "", "<failure/>") + new).sightings
    assert swapped.subject == "cart::adds (3)"
    assert answer_tests(before, [swapped])[0].presence == "absent"


def test_every_report_file_is_read_and_a_summary_among_them_is_not(judged, tmp_path):
    summary = '<?xml version="1.0"?><failsafe-summary/>'
    write(tmp_path, {"a.xml": suite("a", ""), "b.xml": summary, "c.xml": suite("c", "<error/>")})

    seen = judged("junit", "", report="*.xml")

    assert (len(seen.passed), len(seen.sightings)) == (1, 1)
    write(tmp_path, {"d.xml": ""})
    assert judged("junit", "", report="*.xml").status == "unknown"


def test_an_old_failure_does_not_explain_why_the_command_was_killed(judged):
    assert judged("junit", suite("a", "<failure/>"), code=137).status == "partial"


@pytest.mark.parametrize("is_start_seen", [True, False])
def test_code_that_no_longer_builds_is_a_finding_though_no_report_is_written(watch, is_start_seen):
    suite = """if grep -q bad lib.rs; then
    printf 'error: unclosed delimiter\\n --> lib.rs:1:9\\n' >&2; exit 101
    fi
    echo '<testsuite><testcase file="lib.rs" name="adds"/></testsuite>' > out.xml
    """
    files = {"suite": suite, "lib.rs": "good\n"}
    project = checked(watch, files, "sh suite", format="junit", report="out.xml")
    if is_start_seen:
        project.wait()

    guilty = project.edit({"lib.rs": "bad\n"})
    project.edit({"notes": "harmless"})

    assert told(project) == [("check", "confirmed", guilty)]
    feedback = project.stop()
    assert "No test could run: lib.rs:1: unclosed delimiter" in feedback
    assert "It changed lib.rs." in feedback
    project.edit({"lib.rs": "better\n"})
    assert project.findings() == []
    assert project.assess().outcome == "verified"
