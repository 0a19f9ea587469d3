"""What checkers print, damaged. Output that cannot be read must never pass for a clean result."""

import contextlib
import io
import json
import math
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import assume
from hypothesis import strategies as st

from knockon.codemap.codemap import CodeMap
from knockon.observers import ruff
from knockon.observers.commands.benchmarks import read_figures
from knockon.observers.commands.formats import read_jest_report
from knockon.observers.commands.model import PathFinder, Tally
from knockon.observers.commands.results import judge
from knockon.observers.commands.running import Output
from knockon.observers.commands.streams import UnreadableError
from knockon.observers.mypy import run
from knockon.project.tracebacks import PathMatcher, foreign_frames, frames_in, last_error
from knockon.project.tree_view import Sources
from knockon.schemas.settings.observers import CheckSettings
from tests.support.fuzzing import as_on_windows, attempt, fuzz, is_plain, mangled, reshaped, saved
from tests.support.trees import Scene

FILES = {"src/a.py": "import os\nx = 1\n", "src/b é.ts": "let a\n", "tests/test_a.py": "\n"}
TSC = "src/b é.ts(1,5): error TS2322: Type 'string' is not 'number'.\n  It explains.\n"
LINES = """src/a.py:1:8: F401 [*] `os` imported but unused
[ERROR] src/a.py:[2,1] cannot find symbol
error[E0308]: mismatched types
 --> src/a.py:2:1
src/b é.ts
  1:5  warning  'a' is never used  no-unused-vars
src/a.py: line 2, col 3, Error - Bad.
"""
_PLACE = {"artifactLocation": {"uri": "src/a.py"}, "region": {"startLine": 2, "startColumn": 1}}
_RESULT = {"ruleId": "R1", "level": "error", "message": {"text": "Bad"}}
SARIF = {
    "version": "2.1.0",
    "runs": [{"results": [_RESULT | {"locations": [{"physicalLocation": _PLACE}]}]}],
}
JUNIT = """<?xml version="1.0" encoding="utf-8"?>
<testsuites><testsuite name="pytest"><testcase classname="tests.test_a" name="test_ok"/>
<testcase classname="tests.test_a" name="test_bad"><failure message="assert 1 == 2">
tests/test_a.py:1: AssertionError</failure></testcase>
<testcase file="src/a.py" name="later"><skipped/></testcase></testsuite></testsuites>"""
REPORTS = {"lines": (TSC, LINES), "sarif": (json.dumps(SARIF, indent=1),), "junit": (JUNIT,)}
_TEST = {"ancestorTitles": ["cart"], "title": "adds", "status": "failed"}
_FAILED = _TEST | {"failureMessages": ["Error: no\n    at x (src/a.py:2:1)"]}
JEST = {"testResults": [{"name": "src/b é.ts", "status": "failed", "assertionResults": [_FAILED]}]}
RUFF = [{"code": "F401", "filename": "src/a.py", "location": {"row": 1}, "message": "unused"}]
MYPY = """src/a.py:2:5: error: Module "a" has no attribute "y"; maybe "x"?  [attr-defined]
src/a.py:2:5: note: See the docs
src/a.py: error: Duplicate module named "a"
Found 2 errors in 1 file (checked 2 source files)"""
FIGURES = "parse: 1.5 ms\nthroughput = 2e3 ops\nBenchmarkAdd-8   100   12.5 ns/op\n"
MEDIANS = {"benchmarks": [{"fullname": "tests/test_a.py::test_fast", "stats": {"median": 0.25}}]}
TRACEBACK = """Traceback (most recent call last):
  File "/srv/app/src/a.py", line 2, in total
    x = 1
tests/test_a.py:1: in test_it
shop.errors.PriceError: no price
"""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    scene = Scene(tmp_path_factory.mktemp("output"), FILES)
    return Sources.of(scene.mirror, CodeMap(scene.blobs.get))


def printed(text, sources, code=1):
    streams = {"stdout": io.BytesIO(saved(text)), "stderr": io.BytesIO()}
    return Output(code=code, folder=sources.root, duration_s=0, **streams)


def judged(text, form, sources, code=1):
    settings = CheckSettings(run="check", format=form)
    return judge(printed(text, sources, code), "check", settings, sources)


def as_json(*documents):
    return reshaped(*documents).map(json.dumps) | mangled(*map(json.dumps, documents))


def assert_sound(sightings):
    for each in sightings:
        assert each.path in ("", *FILES)
        assert each.line is None or (type(each.line) is int and each.line > 0)
        assert len(each.message) < 1000


@pytest.mark.parametrize("form", REPORTS)
@fuzz(120, data=st.data())
def test_a_failed_command_is_never_clean_and_reads_alike_with_a_bom_and_crlf(sources, form, data):
    text = data.draw(as_json(SARIF) if form == "sarif" else mangled(*REPORTS[form]))

    seen = judged(text, form, sources)

    assert seen.sightings or (seen.status != "complete" and seen.note)
    assert_sound(seen.sightings)
    if is_plain(text) and len(text) < 1900:  # A longer line is cut by its bytes.
        assert judged(as_on_windows(text), form, sources).sightings == seen.sightings


@pytest.mark.parametrize("form", ["sarif", "junit"])
def test_a_report_that_is_cut_anywhere_is_unknown_even_after_exit_code_0(sources, form):
    (whole,) = REPORTS[form]

    statuses = {judged(whole[:end], form, sources, 0).status for end in range(len(whole))}

    assert statuses == {"unknown"}
    assert len(judged(whole, form, sources, 0).sightings) == 1


@fuzz(50, tests=st.dictionaries(st.text("aé<&\"' []:", min_size=1), st.booleans(), min_size=1))
def test_junit_gives_back_the_tests_that_were_written(sources, tests):
    cases = "".join(
        f"<testcase file='src/a.py' name={quoteattr(name)}>{'<error/>' * fails}</testcase>"
        for name, fails in tests.items()
    )

    seen = judged(f"<testsuite>{cases}</testsuite>", "junit", sources)

    failed = {f"src/a.py::{name}" for name, fails in tests.items() if fails}
    assert {each.subject for each in seen.sightings} == failed
    assert len(seen.passed) == len(tests) - len(failed)


@fuzz(120, text=as_json(JEST))
def test_a_damaged_jest_report_never_makes_a_failed_test_pass(sources, text):
    tally, places = Tally(), PathFinder(sources, "")

    with contextlib.suppress(UnreadableError):
        tally.add(read_jest_report(io.BytesIO(saved(text)), places), places)

    assert not tally.passed
    assert_sound(tally.failed.values())


@fuzz(150, text=as_json(RUFF))
def test_ruffs_output_is_refused_or_every_item_is_read(sources, text):
    found, refusal = attempt(lambda: ruff.parse_output(text, sources))
    if refusal is not None:
        assert refusal.startswith("ruff's output could not be read")
        return
    items = [each for listed in found.values() for each in listed]
    assert isinstance(json.loads(text), list)
    assert len(items) == len(json.loads(text))
    assert {(type(e.code), type(e.line), type(e.message)) for e in items} <= {(str, int, str)}


@fuzz(150, text=mangled(MYPY))
def test_mypys_output_counts_as_whole_only_with_every_error_of_its_summary(sources, text):
    errors = run.parse_errors(text, sources)

    assert all(error.line is None or error.line > 0 for error in errors)
    if run.is_whole(text, errors) and "\nFound 2 errors in" in text:
        assert len(errors) >= 2
    if is_plain(text):
        assert run.parse_errors(as_on_windows(text), sources) == errors


@fuzz(150, text=mangled(FIGURES) | as_json(MEDIANS))
def test_every_figure_of_a_benchmark_is_a_finite_cost(sources, text):
    try:
        figures = read_figures(printed(text, sources), "")
    except UnreadableError:
        assume(False)

    assert all(0 < cost < math.inf for cost in figures.values())
    if is_plain(text) and len(text) < 1900:
        assert read_figures(printed(as_on_windows(text), sources), "") == figures


@fuzz(150, text=mangled(TRACEBACK))
def test_a_traceback_leads_only_to_files_of_the_tree_and_reads_alike_with_crlf(text):
    kind, line = last_error(text)

    assert {frame.path for frame in frames_in(text, PathMatcher(FILES))} <= set(FILES)
    assert line in text
    assert line.startswith(kind)
    if is_plain(text):
        assert foreign_frames(text.replace("\n", "\r\n")) == foreign_frames(text)
        assert last_error(text.replace("\n", "\r\n")) == (kind, line)
