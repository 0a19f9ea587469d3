"""Long repetitive input. Nothing is timed: a reader that backtracks would take hours over these."""

import json

import pytest

from benchmarks.gate import judge
from knockon.adaptation.plans.file.reading import read_plan
from knockon.hosts.install import jsonc
from knockon.observers import syntax
from knockon.observers.mypy import run
from knockon.project.tracebacks import foreign_frames, last_error
from knockon.store.redact import Redactor


def megabyte(unit):
    return unit * (10**6 // len(unit))


@pytest.mark.parametrize("unit", ["\n", " |\n", "a.", 'File "'])
def test_the_error_at_the_end_of_a_traceback_is_found(unit):
    text = f"{megabyte(unit)}.\napp.py:3: in f\nKeyError: 1"

    assert last_error(text) == ("KeyError", "KeyError: 1")
    assert [frame.line for frame in foreign_frames(text)] == [3]


@pytest.mark.parametrize("unit", ["\n", "/* ", '\\"', "{{a"])
def test_a_broken_data_file_is_still_a_fault(unit):
    assert syntax.check(f"[x {megabyte(unit)}".encode(), "jsonc").message == "Expecting value"


@pytest.mark.parametrize("unit", ["/* ", '\\"'])
def test_what_a_settings_file_never_closes_is_no_comment(unit):
    assert jsonc.comments(f"// note\n{megabyte(unit)}") == ["// note"]


def test_a_long_line_of_numbers_from_mypy_is_chatter():
    assert run.parse_errors(megabyte("1:"), None) == []


def test_a_script_with_many_words_in_its_name_gets_a_verdict():
    name = "./reset_prod" + "_of_the" * 20

    assert [judge(name + ending).decision for ending in (".sh", ".rb")] == ["ask", "allow"]
    assert judge(f"python {name}.py").decision == "ask"


@pytest.mark.parametrize(
    "start", ["rmtree" + " " * 190_000, "db.a.remove(" + " " * 190_000, "popen([" + '"a"  ' * 40]
)
def test_a_call_that_is_never_closed_hides_nothing_in_inline_code(start):
    code = f"{start}x\nshutil.rmtree('/srv/data')"

    assert judge(f"python <<'END'\n{code}\nEND").decision == "ask"


@pytest.mark.parametrize("unit", ["a.", "[", '"\\', "'''", "a=1\n"])
def test_a_repetitive_plan_is_refused(unit):
    for text in (megabyte(unit), json.dumps({"goal": megabyte(unit)[:400_000]})):
        assert read_plan(text)[1]


def test_a_summary_of_many_secrets_reads_only_as_far_as_it_must(monkeypatch):
    redactor, lengths = Redactor(), []
    whole = redactor.text
    monkeypatch.setattr(redactor, "text", lambda text: lengths.append(len(text)) or whole(text))

    assert redactor.summary(f"ghp_{'a' * 36}\n" * 250_000, 1000).startswith("[redacted]\n" * 90)
    assert sum(lengths) < 50_000
