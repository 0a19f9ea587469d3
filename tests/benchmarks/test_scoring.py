import pytest

from benchmarks.attribution.checkers import Checkers
from benchmarks.attribution.hunks import locate
from benchmarks.attribution.scoring import Truth, hunk_mistakes, is_right, score
from benchmarks.support.checkouts import Checkout, Release
from benchmarks.support.driving import Record, Written

ONE, BOTH = frozenset({"a1"}), frozenset({"a1", "a2"})


def finding(verdict, *actions, subject="target"):
    causes = [{"action": action} for action in actions]
    return {
        "observer": "pytest",
        "subject": subject,
        "verdict": verdict,
        "causes": causes,
        "note": "",
    }


def scored(*findings):
    stories = {each["subject"]: each for each in findings}
    record = Record(actions={}, findings=list(findings), stories=stories, events=[], calibration={})
    return score(record, {"target": Truth("confirmed", ONE)}, ["target"], lambda *_: False)


@pytest.mark.parametrize(
    ("truth", "right", "wrong"),
    [
        (Truth("confirmed", ONE), finding("confirmed", "a1"), finding("unresolved", "a1")),
        (Truth("confirmed", ONE), finding("confirmed", "a1"), finding("confirmed", "a1", "a2")),
        (Truth("confirmed", BOTH), finding("confirmed", "a2", "a1"), finding("confirmed", "a1")),
        (Truth("ambiguous", BOTH), finding("estimated", *BOTH), finding("confirmed", *BOTH)),
        (Truth("flaky"), finding("flaky"), finding("preexisting")),
        (
            Truth("environment", ONE),
            finding("environment", "a1", "a2"),
            finding("environment", "a2", "a1"),
        ),
    ],
)
def test_only_the_right_verdict_with_the_right_actions_counts(truth, right, wrong):
    assert is_right(right, truth)
    assert not is_right(wrong, truth)


def test_a_target_without_a_finding_is_wrong():
    assert scored().mistakes == ["target: expected confirmed a1, got no finding"]


def test_a_wrong_accusation_on_any_finding_spoils_the_session():
    target = finding("confirmed", "a1")

    assert scored(target).right
    assert not scored(target, finding("confirmed", "a1", subject="passes")).right


@pytest.mark.parametrize(
    ("reported", "is_exact"),
    [
        ([[2, 3]], True),
        ([[3]], True),
        ([[2]], False),
        ([[3, 4]], False),
        ([[3], [5]], False),
        ([], False),
    ],
)
def test_only_the_faulty_hunk_by_itself_is_exact(reported, is_exact):
    truth = locate("a.py", b"a\nB\nFAULT\nd\nE\n", b"a\nB\nc\nd\nE\n", b"a\nb\nc\nd\ne\n")
    hunks = [{"path": "a.py", "line": lines[0], "lines": lines} for lines in reported]
    story = {"causes": [{"action": "a1", "hunks": hunks}]}

    assert (hunk_mistakes(story, {"a1": truth}) == []) == is_exact


def test_a_lint_finding_is_caused_only_by_the_action_after_which_plain_ruff_has_it(tmp_path):
    checkout = Checkout(Release("any==1"), tmp_path)
    checkout.root.mkdir()
    used, unused, formatted = (
        {"a.py": t} for t in (b"import  os\nos\n", b"import  os\n", b"import os\n")
    )
    written = {
        "edit": Written(used, unused),
        "format": Written(unused, formatted, is_formatting=True),
    }
    checkers = Checkers(checkout, written, lambda actions: used if "edit" in actions else unused)
    place = {"observer": "ruff", "path": "a.py", "line": 1, "code": "F401", "state": "open"}

    def holds(*actions):
        return checkers.is_right(finding("confirmed", *actions) | place)

    assert holds("edit")
    assert not any([holds("format"), holds("stash"), holds("edit", "stash")])
