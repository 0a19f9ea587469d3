import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.adaptation.plans.file.faults import Fault
from knockon.adaptation.plans.file.reading import decode_plan, read_plan, write_plan
from knockon.errors import KnockonError
from knockon.schemas.plans import Budget

PLAN = '''\
goal = "Renommer le café"
scope = "./my src/"
acceptance = ["python -m pytest -q"]
adapt = []
rollback = "escalate"
budget = { minutes = 1.5, actions = 200, tokens = 9000 }

[[steps]]
id = "étape 1"
intent = "Rename"  # [[steps]]
touches = ["my src//a.py"]
creates = ["./my src/new.py", "my src/b.py::total"]
tools = "edit"
in_place = true
run = """
echo [one] \\\\
  two
"""

[[steps]]
id = "नाम"
intent = "Call"
after = "étape 1"
'''
VALUES = tomllib.loads(PLAN)
quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def faults_of(step=None, **top):
    steps = [{"id": "a", "intent": "i", **(step or {})}]
    return read_plan(json.dumps(VALUES | {"steps": steps} | top))[1]


def test_a_plan_is_read_with_its_paths_normalised():
    written, faults = read_plan(PLAN)

    assert faults == []
    assert (written.contract.scope, written.contract.adapt) == (("my src",), ())
    assert written.contract.budget == Budget(minutes=1.5, actions=200, tokens=9000)
    first, second = written.steps
    assert first.touches == ("my src/a.py", "my src/new.py", "my src/b.py")
    assert (first.run, first.tools, first.in_place) == ("echo [one] \\\n  two\n", ("edit",), True)
    assert second.after == (first.id,)


@pytest.mark.parametrize("text", [PLAN, json.dumps(VALUES, indent=2, ensure_ascii=False)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_plan_reads_the_same_however_it_was_saved(text, encoding):
    saved = text.replace("\n", "\r\n")

    assert read_plan(decode_plan(saved.encode(encoding), "plan")) == read_plan(PLAN)
    assert read_plan(f"\ufeff{saved}") == read_plan(PLAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\ngoal = 'caf\xe9'", "p.toml is not UTF-8 (line 2). Save it as UTF-8."),
        (b"\xef\xbb\xbf\n\n\xe9", "p.toml is not UTF-8 (line 3). Save it as UTF-8."),
        (b"goal\0\0", "p.toml is not text: it holds NUL bytes. Save the plan as UTF-8."),
        (
            b" " * 1_000_001,
            "p.toml is larger than 1,000,000 bytes. Move long commands into scripts, or split it.",
        ),
    ],
    ids=["latin-1", "marked", "binary", "large"],
)
def test_a_file_that_is_no_plan_is_refused_with_the_remedy(content, message):
    with pytest.raises(KnockonError) as refusal:
        decode_plan(content, "p.toml")

    assert str(refusal.value) == message


def test_every_fault_is_reported_at_once_with_its_place_and_line():
    written, faults = read_plan(
        'goal = " "\nscop = ["src"]\nacceptance = [\n  "pytest",\n  3,\n]\n'
        "[budget]\nminute = 3\n"
        '[[steps]]\nid = "a"\nintent = """\n[[steps]]\n"""\ntouches = ["../x"]\n'
        '[[steps]]\nid = "a"\nrisks = []\n'
    )

    assert [step.id for step in written.steps] == ["a", "steps[1]"]
    assert faults == [
        Fault("scope", None, 'It is missing. List what may change, such as ["src/**"].'),
        Fault("goal", 1, "It is empty. Say what the plan is to achieve."),
        Fault("scop", 2, "Unknown key `scop`. The nearest known one is `scope`."),
        Fault("acceptance", 5, "It must be text, in quotes, not a number."),
        Fault("budget.minute", 8, "Unknown key `minute`. The nearest known one is `minutes`."),
        Fault(
            'step "a": touches',
            14,
            "`../x` has `..` in it. Write it from the top of the workspace.",
        ),
        Fault("steps[1].intent", 15, "It is missing. Say what the step is for."),
        Fault("steps[1].id", 16, "An earlier step is called `a` too. Rename one."),
        Fault(
            "steps[1].risks",
            17,
            "Unknown key `risks`. It belongs at the top of the plan, above any table.",
        ),
    ]


def test_a_json_key_that_is_given_twice_is_a_fault():
    text = json.dumps(VALUES, indent=1).replace('"Call",', '"Call",\n"intent": "Again",')
    line = text.splitlines().index('"intent": "Again",') + 1

    assert read_plan(text)[1] == [
        Fault("steps[1].intent", line, "The key is given twice. Keep one.")
    ]


@pytest.mark.parametrize(
    ("step", "top", "place", "said"),
    [
        ({"id": "a;b"}, {}, "steps[0].id", "may hold only"),
        ({"id": "a" * 81}, {}, "steps[0].id", "the limit is 80"),
        ({"run": "a\0"}, {}, 'step "a": run', "U+0000"),
        ({"intent": "\ud800"}, {}, 'step "a": intent', "U+D800"),
        ({"run": ["ls"]}, {}, 'step "a": run', "not a list"),
        ({"run": "é" * 50_001}, {}, 'step "a": run', "the limit is 100,000"),
        ({"in_place": "yes"}, {}, 'step "a": in_place', "true or false"),
        ({"touches": "/etc/hosts"}, {}, 'step "a": touches', "is absolute"),
        ({"touches": "a.py::f"}, {}, 'step "a": touches', "is a symbol"),
        ({"touches": ["a"] * 1_001}, {}, 'step "a": touches', "the limit is 1,000"),
        ({"touches": [f"{n}*" for n in range(201)]}, {}, "steps", "201 different patterns"),
        ({"symbols": "total"}, {}, 'step "a": symbols', "`path::name`"),
        ({"\x1b[2J": 1}, {}, 'step "a": \\x1b[2J', "Unknown key `\\x1b[2J`"),
        ({}, {"steps": []}, "steps", "It is empty"),
        ({}, {"steps": {"id": "a"}}, "steps", "[[steps]]"),
        ({}, {"steps": ["a"]}, "steps[0]", "must be a table"),
        ({}, {"steps": [{}] * 201}, "steps", "the limit is 200"),
        ({}, {"adapt": ["skip"]}, "adapt", "`reorder`, `insert`, `remove`"),
        ({}, {"rollback": "redo"}, "rollback", "`undo`, `escalate`"),
        ({}, {"budget": {"minutes": float("nan")}}, "budget.minutes", "above 0"),
        ({}, {"budget": {"actions": 1.5}}, "budget.actions", "whole number"),
        ({}, {"budget": {"tokens": True}}, "budget.tokens", "must be a number"),
    ],
)
def test_a_bad_value_is_one_fault_at_its_place(step, top, place, said):
    (fault,) = faults_of(step, **top)

    assert fault.place == place
    assert said in fault.message


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ('goal = "a"\nscope = [src]\n', 2, "not valid TOML"),
        ('{"goal": "a",\n"scope": }', 2, "not valid JSON"),
        ('[{"id": "a"}]', 1, "It is a list"),
        ("a = " + "[" * 100_000, 1, "16 levels"),
        ("a." * 100_000 + "a = 1", 1, "16 levels"),
        ("a = [" + "1," * 30_000 + "]", 1, "20,000 values"),
        ("a = " + "9" * 5_000, 1, "not valid TOML"),
        ("#" * 1_000_001, None, "1,000,000 bytes"),
    ],
    ids=range(8),
)
def test_text_that_cannot_be_read_gives_one_fault_and_no_plan(text, line, said):
    written, (fault,) = read_plan(text)

    assert (written, fault.place, fault.line) == (None, "plan", line)
    assert said in fault.message


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
) | st.text("ab/.: ~", max_size=8)


def assert_refused_or_written_back(text):
    written, faults = read_plan(text)

    assert all(f"{fault.place}{fault.message}".isprintable() for fault in faults)
    assert faults or read_plan(write_plan(written)) == (written, [])


@quick
@given(st.sampled_from([*VALUES, *VALUES["steps"][0], "symbols", "after"]), ANYTHING)
def test_any_value_is_refused_or_survives_being_written_back(key, value):
    change = {key: value} if key in VALUES else {"steps": [VALUES["steps"][0] | {key: value}]}

    assert_refused_or_written_back(json.dumps(VALUES | change))


@quick
@given(st.integers(0, len(PLAN)), st.integers(0, 9), st.text("[]{}\"'=,.:#\\\n a\0", max_size=4))
def test_any_typing_slip_is_refused_or_survives_being_written_back(at, cut, typed):
    for text in (PLAN, json.dumps(VALUES)):
        assert_refused_or_written_back(text[:at] + typed + text[at + cut :])
