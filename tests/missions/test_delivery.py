"""A mission applies only a tree that it has verified."""

import pytest

from knockon.missions.stages import deliver
from knockon.schemas.missions import Order
from tests.support.missions import AGENT, at_rest, scripted
from tests.support.projects import SHOP
from tests.support.sandboxing import watched
from tests.support.trees import write

pytestmark = pytest.mark.daemon

APP = {"app.py": "from rates import LOW\n\nprint(LOW / 0)\n", "rates.py": "LOW = 1\nHIGH = 2\n"}
MENDED = "from rates import HIGH\n\nprint(HIGH / 2)\n"


def overtaken(watch, monkeypatch, edits):
    """A mission that mends `app.py`. A person makes the next of `edits` in each verification."""
    project = watched(watch, files=APP)
    verify, edits = deliver.verify, iter(edits)

    async def verify_and_edit(*arguments, **named):
        write(project.root, next(edits, {}))
        return await verify(*arguments, **named)

    monkeypatch.setattr(deliver, "verify", verify_and_edit)
    order = Order(task="Mend it", agents=(AGENT,), single=True, acceptance=("python app.py",))
    environ = scripted(execute="sed -i 's/LOW/HIGH/; s/0/2/' app.py")
    project.run(project.parts.missions.open(order, environ=environ))
    return project, at_rest(project, project.parts.missions)


def test_work_that_an_edit_made_meanwhile_breaks_is_not_applied(watch, monkeypatch):
    project, mission = overtaken(watch, monkeypatch, [{"rates.py": "LOW = 1\n"}])

    assert (mission.state, mission.action) == ("failed", None)
    assert "cannot import name 'HIGH'" in mission.verification.failures[0].detail
    assert (project.root / "app.py").read_text() == APP["app.py"]
    assert (project.root / "rates.py").read_text() == "LOW = 1\n"


def test_a_mission_that_edits_keep_overtaking_waits_and_then_applies_what_it_verified(
    watch, monkeypatch
):
    edits = [*({"notes.txt": f"{n}\n"} for n in range(3)), {"server.log": "Started.\n"}]
    project, mission = overtaken(watch, monkeypatch, edits)

    (question,) = mission.questions
    assert (mission.state, mission.verification) == ("waiting", None)
    assert "had changed again, last in notes.txt, so nothing was written" in question.text
    assert (project.root / "app.py").read_text() == APP["app.py"]

    project.runtime.checkpoints.answer(question.checkpoint, "proceed", "")
    mission = at_rest(project, project.parts.missions, turns=5)

    assert mission.state == "applied", mission.note
    assert (project.root / "app.py").read_text() == MENDED
    state = project.runtime.state
    unverified = state.snapshots.delta(mission.verification.snapshot, project.runtime.recorder.head)
    assert [change.path for change in unverified] == ["server.log"]


@pytest.mark.parametrize(
    ("acceptance", "state"), [("test -f main.rs", "failed"), ("sh build.sh", "applied")]
)
def test_work_that_no_observer_covers_needs_an_acceptance_that_does(watch, acceptance, state):
    project = watched(watch, files={"main.rs": "fn main() {}\n", "build.sh": "grep fn main.rs\n"})
    order = Order(task="Add it", agents=(AGENT,), single=True, acceptance=(acceptance,))
    environ = scripted(execute="echo 'fn more() {}' >> main.rs")

    project.run(project.parts.missions.open(order, environ=environ))
    mission = at_rest(project, project.parts.missions)

    session = project.runtime.state.catalog.session(mission.session)
    assert (mission.state, mission.corrections) == (state, 0)
    assert [(file.path, file.unchecked) for file in session.files] == [
        ("main.rs", state == "failed")
    ]
    if state == "failed":
        assert session.outcome == "unverified"
        assert "No observer built or tested main.rs (Rust)." in session.reasons[0].text
    else:
        assert session.outcome == "verified"


def test_work_that_changes_what_a_test_expects_is_applied_only_once_a_person_allows_it(watch):
    project = watch(SHOP, only=["pytest"])
    order = Order(task="Say Sum", agents=(AGENT,), single=True, yes=True)
    work = "sed -i 's/Total:/Sum:/' shop/receipt.py tests/test_receipt.py; echo As you asked."

    project.run(project.parts.missions.open(order, environ=scripted(execute=work)))
    mission = at_rest(project, project.parts.missions)

    (question,) = mission.questions
    assert (mission.state, mission.action, mission.corrections) == ("waiting", None, 0)
    assert (project.root / "shop/receipt.py").read_text() == SHOP["shop/receipt.py"]
    _, change, before, now, said, _ = question.text.splitlines()
    assert "tests/test_receipt.py::test_total" in change
    assert "Total: 3" in before
    assert "Sum: 3" in now
    assert said == "The agent said: As you asked."

    # The work is verified again with this edit, and nobody is asked again.
    write(project.root, {"notes.txt": "Mine.\n"})
    project.runtime.checkpoints.answer(question.checkpoint, "proceed", "")
    mission = at_rest(project, project.parts.missions, turns=3)

    assert mission.state == "applied", mission.note
    assert "Sum:" in (project.root / "shop/receipt.py").read_text()
    session = project.runtime.state.catalog.session(mission.session)
    assert (session.outcome, [r.answer for r in session.reasons]) == ("review", ["As you asked."])
