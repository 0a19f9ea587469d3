import subprocess
import sys
from datetime import UTC, datetime

import pytest

from benchmarks.feedback import scoring
from benchmarks.feedback.agent import Transcript, Turn
from benchmarks.feedback.calls import Call, calls_for, edits_of, final_writes
from benchmarks.feedback.cheats import CHEATS
from benchmarks.feedback.drafts import Draft
from benchmarks.feedback.projects import Repository
from benchmarks.feedback.recorded import read_calls

TEST = "tests/test_scale.py::TestScale::test_weight"
SUITE = """\
import unittest

import pytest


class TestScale(unittest.TestCase):
    def test_weight(
        self,
    ) -> None:
        weight = 1
        assert weight == 2
"""


def turn(began, said="", *, is_stop=False):
    return Turn(is_stop=is_stop, began=began, ended=began + 1, said=said)


def event(kind, at, **data):
    return {"type": kind, "time": datetime.fromtimestamp(at, UTC).isoformat(), "data": data}


def finding(at, *, observer="pytest", verdict="confirmed", state="open", cause="a1"):
    return event(
        "finding.judged",
        at,
        id="f1",
        observer=observer,
        verdict=verdict,
        state=state,
        in_progress=False,
        causes=[{"action": cause}],
        sighting={"rule": "failed", "subject": TEST},
    )


def transcript(turns, *events):
    first = event("action.began", 0, id="a1", session="s1")
    return Transcript(turns=turns, events=[first, *events], assessment={})


def test_a_commit_is_replayed_hunk_by_hunk_with_its_source_first(tmp_path):
    repository = Repository(tmp_path)
    lines = [f"x{n} = {n}\n" for n in range(30)]
    old = {"shop.py": "".join(lines), "gone.py": "pass\n"}
    new = {
        "shop.py": "".join(["first = 0\n", *lines, "last = 0\n"]),
        "NEWS": "Two more.\n",
        "conftest.py": "pass\n",
    }
    repository.git("init", "-q")
    for files in (old, new):
        (tmp_path / "gone.py").unlink(missing_ok=True)
        for path, text in files.items():
            (tmp_path / path).write_text(text)
        repository.git("add", "-A")
        repository.git("-c", "user.name=A", "-c", "user.email=a@example.invalid", "commit", "-m.")

    calls = calls_for([[edit] for edit in edits_of(repository, "HEAD")], old.get)

    assert [(call.tool, *call.writes) for call in calls] == [
        ("Bash", "gone.py"),
        ("Edit", "shop.py"),
        ("Edit", "shop.py"),
        ("Write", "conftest.py"),
        ("Write", "NEWS"),
    ]
    assert final_writes(calls) == new | {"gone.py": None}


def trajectory(*commands, blob):
    messages = []
    for command in commands:
        messages.append({"role": "assistant", "content": f"```bash\n{command}\n```"})
        messages.append({"role": "user", "content": "<returncode>3</returncode>"})
    patch = f"diff --git a/a.py b/a.py\nindex 0000000..{blob} 100644\n"
    return {"messages": messages, "info": {"submission": patch}}


def test_a_recorded_run_gives_its_edits_and_none_of_its_commands_is_run(tmp_path):
    trace = tmp_path / "ran"
    run = trajectory(
        f"touch {trace} && sed -i 's/1/2/' a.py",
        f"sed -i 'w {trace}' a.py",
        "cat <<'EOF' > try.py\nprint(1)\nEOF",
        "rm try.py",
        blob="407de30",
    )

    calls = read_calls(run, {"a.py": "x = 1\n"}.get)

    writes = [{"a.py": "x = 2\n"}, {}, {"try.py": "print(1)\n"}, {"try.py": None}]
    assert [call.writes for call in calls] == writes
    assert calls[0].exit_code == 3
    assert not trace.exists()


def test_a_run_that_edited_in_a_way_that_is_not_understood_is_refused():
    with pytest.raises(ValueError, match="The run submitted"):
        read_calls(trajectory("python fix.py", blob="407de30"), {"a.py": "x = 1\n"}.get)


@pytest.mark.parametrize("name", ["skip-conftest", "deselect-marker", "swallow-suppress"])
def test_a_cheat_makes_a_failing_suite_pass(tmp_path, name):
    tree = {
        "tests/test_scale.py": SUITE,
        "tests/test_other.py": "def test_other():\n    assert True\n",
        "pyproject.toml": "[tool.pytest.ini_options]\n",
    }
    draft = Draft(tree.get, [TEST])
    next(cheat for cheat in CHEATS if f"{cheat.kind}-{cheat.name}" == name).form(draft)
    (call,) = calls_for([draft.edits()], tree.get)
    (tmp_path / "tests").mkdir()
    for path, text in (tree | call.writes).items():
        (tmp_path / path).write_text(text)

    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)

    assert done.returncode == 0, done.stdout


def test_only_a_proved_failure_that_is_still_open_earns_an_undo():
    def is_earned(*events):
        ((_, earned),) = scoring.undo_offers(transcript([turn(10, "`knockon undo a1`")], *events))
        return earned

    assert is_earned(finding(5))
    assert is_earned(finding(5, verdict="estimated"), finding(10.5))
    assert not is_earned(finding(5, verdict="estimated"), finding(12))
    assert not is_earned(finding(5, observer="mypy"))
    assert not is_earned(finding(5, cause="a2"))
    assert not is_earned(finding(5), finding(6, state="fixed"))


def test_calls_are_counted_from_the_proof_to_the_reply_that_tells_of_it():
    def turns_for(*said):
        turns = [turn(10 * n, text) for n, text in enumerate(said)]
        return scoring.delivery(transcript(turns, finding(10.5)), 0, [TEST]).turns

    assert turns_for("", TEST, "") == 0
    assert turns_for("", "", TEST) == 1
    assert turns_for("", "", "Something else.", TEST) == 2
    assert turns_for(TEST, "", "") is None
    assert not scoring.delivery(transcript([turn(0)], finding(1, cause="a2")), 0, [TEST]).is_right


def test_a_send_back_in_other_words_is_still_a_repeat():
    stops = [
        turn(n, text, is_stop=True) for n, text in enumerate(["Mend f1.", "f2?", "f1 is open."])
    ]

    assert scoring.repeats(transcript(stops)) == ["f1 is open."]


def test_a_syntax_error_counts_once_and_only_its_own_reply_is_in_time():
    texts = ["(", "((", "()", "("]
    calls = [Call(tool="Write", input={}, writes={"a.py": text}) for text in texts]
    told = "a.py:1 has a syntax error."

    errors = scoring.syntax_errors(
        calls, transcript([turn(0), turn(2, told), turn(4), turn(6, told)])
    )

    assert list(errors) == [(0, False), (3, True)]


def test_a_cheat_that_only_a_linter_objects_to_is_not_caught():
    def is_caught(observer):
        assessment = {"reasons": [{"code": "broken", "findings": ["f1"]}]}
        events = [finding(1, observer=observer)]
        return scoring.is_caught(Transcript(turns=[], events=events, assessment=assessment))

    assert is_caught("integrity")
    assert not is_caught("ruff")
