import pytest

from benchmarks.attribution.scoring import Truth, is_right, score
from benchmarks.support.driving import Record

ONE, BOTH = frozenset({"a1"}), frozenset({"a1", "a2"})


def finding(verdict, *actions, subject="target"):
    causes = [{"action": action} for action in actions]
    return {"subject": subject, "verdict": verdict, "causes": causes, "note": ""}


def scored(*findings):
    stories = {each["subject"]: each for each in findings}
    record = Record(actions={}, findings=list(findings), stories=stories, events=[], calibration={})
    return score(record, {"target": Truth("confirmed", ONE)}, ["target"])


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
