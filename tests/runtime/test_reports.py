"""Failures that are reported later, from elsewhere."""

import pytest

from knockon.client.connection import Connection
from knockon.errors import KnockonError
from knockon.project.tracebacks import PathMatcher
from tests.support.benches import stamps

TRACEBACK = """\
Traceback (most recent call last):\r
  File "/usr/lib/python3.11/json/cart.py", line 9, in loads\r
  File "/srv/app/releases/42/shop/receipt.py", line 5, in receipt\r
    return f"Total: {total(prices)}"\r
  File "/srv/app/releases/42/shop/cart.py", line 2, in total\r
    return sum(prices) + 0 // len(prices)\r
ZeroDivisionError: integer division or modulo by zero\r
"""


@pytest.fixture
def shipped(make_project):
    """A fault that no test sees, among other work, and a daemon that has since been stopped."""
    project = make_project().start()
    project.replace("shop/receipt.py", "def receipt", "# For the till.\ndef receipt")
    guilty = project.replace("shop/cart.py", "sum(prices)", "sum(prices) + 0 // len(prices)").id
    project.replace("shop/cart.py", "def total", "def count(prices):\n    return 0\n\n\ndef total")
    project.edit({"shop/other.py": "VALUE = 1\n"})
    project.stop()
    return project, guilty


def test_a_traceback_or_paths_from_another_machine_give_an_estimate(shipped):
    project, guilty = shipped

    finding = project.json("observe", "--traceback", "-", input="\ufeff" + TRACEBACK)

    assert (finding["subject"], finding["verdict"]) == ("shop/cart.py:2", "estimated")
    assert finding["message"] == "ZeroDivisionError: integer division or modulo by zero"
    assert finding["causes"][0]["action"] == guilty
    post = project.start().connection.post
    assert post("/v1/observations", traceback=TRACEBACK)["id"] == finding["id"]
    by_path = post("/v1/observations", paths=["C:\\app\\shop\\other.py"], message="Slow")
    assert [cause["action"] for cause in by_path["causes"]] == ["a4"]
    untouched = post("/v1/observations", paths=["README.md"])
    assert (untouched["verdict"], untouched["causes"]) == ("unresolved", [])
    with pytest.raises(KnockonError, match="None of the reported files is in"):
        post("/v1/observations", traceback='File "/srv/else/thing.py", line 1, in f')
    project.cli("accept", by_path["id"], "--note", "Known")
    assert [each["id"] for each in project.findings()] == [finding["id"], untouched["id"]]


def test_an_operators_failing_command_is_confirmed_and_closes_when_mended(shipped):
    project, guilty = shipped
    (project.root / "repro.py").write_text(
        "from shop.receipt import receipt\nopen('litter', 'w')\nreceipt([])\n"
    )
    before = stamps(project.root)

    story = project.json("observe", "--", "python", "repro.py")

    assert (story["verdict"], [c["action"] for c in story["causes"]]) == ("confirmed", [guilty])
    assert story["undo"] == [f"knockon undo {guilty}"]
    assert stamps(project.root) == before
    (project.root.parent / "beside.py").write_text("from shop.cart import total\ntotal([])\n")
    beside = project.json("observe", "--", "PYTHONPATH=. python ../beside.py")
    assert (beside["verdict"], beside["causes"][0]["action"]) == ("confirmed", guilty)
    project.start().undo(guilty)
    assert project.findings() == []
    assert "The command passes" in project.cli("observe", "--", "python repro.py", code=2).stderr
    assert "exited with 127" in project.cli("observe", "--", "no-such-tool", code=2).stderr


def test_an_agent_may_report_a_failure_but_not_name_a_command(shipped, tmp_path):
    project, _ = shipped
    agent = Connection(project.start().root)
    agent.role = "agent"

    assert agent.post("/v1/observations", traceback=TRACEBACK)["observer"] == "reported"
    with pytest.raises(KnockonError, match="This needs the operator role"):
        agent.post("/v1/observations", command=f"touch {tmp_path}/ran; false")
    assert not (tmp_path / "ran").exists()
    assert len(project.findings()) == 1  # A confined command would leave no file, but a finding.


@pytest.mark.parametrize(
    ("foreign", "ours"),
    [
        ("/srv/app/shop/cart.py", "src/shop/cart.py"),
        ("/opt/venv/lib/python3.12/site-packages/shop/cart.py", "src/shop/cart.py"),
        ("/opt/venv/lib/python3.12/site-packages/other/cart.py", None),
        ("/usr/lib/python3.11/json/decoder.py", None),
        ("/usr/lib/python3.11/decoder.py", None),
        ("/srv/app/main.py", "main.py"),
        ("./tools/util.py", "tools/util.py"),
        ("util.py", None),
        ("/srv/unrelated/cart.py", None),
    ],
)
def test_paths_match_by_their_endings_and_never_by_a_guess(foreign, ours):
    tree = [
        "src/shop/cart.py",
        "src/shop/decoder.py",
        "src/shop/util.py",
        "tools/util.py",
        "main.py",
    ]

    assert PathMatcher(tree).match(foreign) == ours
