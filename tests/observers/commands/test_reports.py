import json
import subprocess
import sys
import tempfile
import tracemalloc

import pytest

from knockon.codemap.codemap import CodeMap
from knockon.observers.commands.benchmarks import read_figures
from knockon.observers.commands.results import judge
from knockon.observers.commands.running import Output
from knockon.project.tree_view import Sources
from knockon.schemas.settings.observers import CheckSettings
from tests.support.trees import Scene

TESTS = """import pytest
class TestCart:
    def test_total(self): assert 1 == 2
def test_empty(): pass
@pytest.mark.skip
def test_later(): pass
"""
FILES = {"src/a.c": "x\n" * 9, "tests/test_a.py": TESTS, "tests/test_b.py": "import gone\n"}


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path, FILES)


@pytest.fixture
def printed(scene):
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:

        def output(*pieces, code=1):
            out.writelines(piece.encode() for piece in pieces)
            return Output(code=code, stdout=out, stderr=err, folder=scene.mirror.root, duration_s=1)

        yield output


@pytest.fixture
def read(scene, printed):
    def read(format, *pieces, code=1):
        sources = Sources.of(scene.mirror, CodeMap(scene.blobs.get))
        return judge(printed(*pieces, code=code), "check", CheckSettings(format=format), sources)

    return read


@pytest.mark.parametrize(
    ("text", "rule", "severity"),
    [
        ("src/a.c:3:1: bad", "error", "medium"),
        ("\ufeff./src/a.c:3: bad\r\n", "error", "medium"),
        ("src/a.c(3,1): error TS2322: bad", "TS2322", "medium"),
        ("\x1b[96msrc/a.c\x1b[0m:\x1b[93m3\x1b[0m:1 - error TS2322: bad", "TS2322", "medium"),
        ("{root}/src/a.c:3:1: warning: bad [-Wall]", "-Wall", "low"),
        ("/in/container/src/a.c:3:1: F401 [*] bad", "F401", "medium"),
        ("src/a.c:3: error: bad  [arg-type]\nsrc/a.c:3: note: see", "arg-type", "medium"),
        ("[WARNING] {root}/src/a.c:[3,1] bad", "warning", "low"),
        ("error[E0308]: bad\n --> src/a.c:3:1", "E0308", "medium"),
        ("\n{root}/src/a.c\n  3:1  error  bad  no-undef\n\n1 problem", "no-undef", "medium"),
        ("12:30:01 start\n/usr/include/a.c:1:1: theirs\nsrc/a.c:3:1: bad", "error", "medium"),
    ],
)
def test_the_common_kinds_of_line_are_read(read, scene, text, rule, severity):
    (seen,) = read("lines", text.format(root=scene.mirror.root)).sightings

    assert (seen.subject, seen.rule, seen.severity) == ("src/a.c:3", rule, severity)
    assert seen.message in ("bad", f"{rule}: bad")


def test_chatter_from_a_command_that_succeeds_is_clean(read):
    seen = read("lines", "Checked 3 files at 12:30:01\nsrc/a.c\n", code=0)

    assert (seen.status, seen.sightings) == ("complete", ())


def result(**fields):
    place = {"artifactLocation": {"uri": "src/a.c"}, "region": {"startLine": 3}}
    return {"message": {"text": "bad"}, "locations": [{"physicalLocation": place}], **fields}


def test_sarif_results_that_are_suppressed_or_passed_are_left_out(read):
    results = [
        result(ruleId="A", level="warning"),
        result(ruleId="B", suppressions=[{"kind": "inSource"}]),
        result(ruleId="C", kind="pass"),
        result(ruleId="D", locations=[]),
    ]

    seen = read("sarif", json.dumps({"runs": [{"results": results}]}))

    assert [(s.subject, s.severity) for s in seen.sightings] == [
        ("D", "low"),
        ("src/a.c:3", "low"),
    ]


def test_pytests_junit_gives_tests_and_files_that_do_not_load(
    read, scene, tmp_path, throwaway_home
):
    options = ["--continue-on-collection-errors", f"--junitxml={tmp_path}/out.xml"]
    subprocess.run([sys.executable, "-m", "pytest", *options], cwd=scene.mirror.root, check=False)

    seen = read("junit", "Running <1>\n", (tmp_path / "out.xml").read_text(), "\n<done")

    assert sorted((s.rule, s.subject, s.line) for s in seen.sightings) == [
        ("collection", "tests/test_b.py", 1),
        ("failed", "tests/test_a.py::TestCart::test_total", 3),
    ]
    assert (len(seen.passed), len(seen.not_run), seen.unchecked) == (1, 1, {"tests/test_b.py"})


def test_a_failing_command_whose_tests_all_passed_is_not_a_pass(read):
    assert read("junit", "<testsuite><testcase name='a'/></testsuite>").status == "partial"


BAD = {
    "is not SARIF": ("sarif", "Traceback"),
    "is cut short": ("sarif", '{"runs": [{"results": ['),
    "is not valid JSON": ("sarif", '{"runs": oops}'),
    "did not finish": ("sarif", '{"runs": [{"invocations": [{"executionSuccessful": false}]}]}'),
    "nested more than 100": ("sarif", '{"runs": ' + "[" * 100_000),
    "a single value": ("junit", '<testsuite name="', *["x" * 2**20] * 9),
    "is not valid XML": ("junit", "<testsuite><testcase name='a'/>"),
    "has a DOCTYPE": ("junit", '<!DOCTYPE a [<!ENTITY e "x">]><testsuite name="&e;"/>'),
    "no test that ran": ("junit", "<testsuite><testcase><skipped/></testcase></testsuite>"),
    "over 50,000 findings": ("lines", "src/a.c:3:1: bad\n" * 50_001),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_report_is_unknown_with_its_first_lines(read, cause):
    seen = read(*BAD[cause], code=0)

    assert seen.status == "unknown"
    assert cause in seen.note
    assert f"It begins: {BAD[cause][1][:12]}" in seen.note


PADDING = "x" * 50_000
LARGE = {
    "lines": ("", PADDING, "\nsrc/a.c:3:1: bad"),
    "sarif": (
        '{"runs": [{"results": [',
        json.dumps(result(snippet=PADDING)) + ",",
        '{"kind": "pass"}]}]}',
    ),
    "junit": (
        "<testsuite><testcase name='a'><failure>",
        PADDING,
        "</failure></testcase></testsuite>",
    ),
}


@pytest.mark.parametrize("format", LARGE)
def test_a_report_of_fifty_megabytes_is_read_in_little_memory(read, format):
    head, piece, tail = LARGE[format]
    tracemalloc.start()
    try:
        seen = read(format, head, *[piece] * 1000, tail)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert (seen.status, len(seen.sightings)) == ("complete", 1)
    assert peak_bytes < 3 * 2**20


def test_figures_become_costs_whatever_their_unit(printed):
    text = (
        "Running 3 benchmarks now\nparse 2 ms\nsort: 0.5\nserve = 4 req/s\nBenchmarkA-8 10 5 ns/op"
    )

    assert read_figures(printed(text), "") == pytest.approx(
        {"parse": 0.002, "sort": 0.5, "serve": 0.25, "BenchmarkA-8": 5e-9}
    )


def test_pytest_benchmarks_medians_are_read(printed):
    benchmarks = [{"name": "test_a", "fullname": "t.py::test_a", "stats": {"median": 0.25}}]
    report = json.dumps({"machine_info": {}, "benchmarks": benchmarks}, indent=4)

    assert read_figures(printed("collected 1\n", report, "1 passed"), "") == {"t.py::test_a": 0.25}
