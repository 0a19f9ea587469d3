from dataclasses import replace

import pytest

from knockon.adaptation.plans.file.reading import Written
from knockon.api.views import action_view
from knockon.missions import reports
from knockon.missions.agents import prompts
from knockon.missions.documents import handoff, research
from knockon.missions.stages import learn
from knockon.missions.stages.learn import decision_record
from knockon.schemas.missions import Check, Document, Lesson, Turn, Verification
from knockon.schemas.plans import Contract
from knockon.schemas.tree import Change, Entry
from tests.support import planning
from tests.support.documents import Project, mission, step

CONTRACT = Contract(
    goal="Round totals",
    scope=("cart.py", "test_*.py"),
    off_limits=("db.py",),
    acceptance=("make check",),
    risks=("Floats",),
)
WRITTEN = Written(CONTRACT, (step("round", "cart.py"),))
ACCEPTED = Check(name="acceptance", subject="make check", passed=True)
TREE = {"cart.py": Entry(kind="file")}


def verified(*checks, **fields):
    return mission(verification=Verification(snapshot=2, checks=checks), **fields)


def failing(name, *paths):
    return Check(name=name, passed=False, paths=paths)


def texts(found):
    return [lesson.text for lesson in found]


def test_a_real_execution_gives_its_hand_off_and_teaches_what_broke_and_what_mended_it(watch):
    project = watch(planning.SHOP, only=["imports"])
    planned = planning.Planned(project)
    steps = [planning.step("rename", touches=["cart.py"], done_when="grep -q finished cart.py")]
    planned.load(steps)
    planned.edit({"cart.py": "def subtotal(prices):\n    return sum(prices)\n"})
    project.wait()

    def views():
        return [planned.settle()], project.findings(all=True)

    broken = handoff.handoff_text(["All is well."], ["cart.py"], *views(), [])
    assert "- imports: `till.py" in broken.split("## What failed")[1].split("##")[0]

    planned.edit({"till.py": planning.SHOP["till.py"].replace("total", "subtotal")})
    project.wait()
    planned.edit({"cart.py": "def subtotal(prices):\n    return sum(prices)  # finished\n"})
    project.wait()
    plans, findings = views()
    actions = [action_view(project.runtime, a) for a in project.runtime.state.catalog.actions()]
    learnt = learn.from_execution(plans, findings, actions)

    assert {(each.kind, frozenset(each.paths)) for each in learnt} == {
        (kind, frozenset({"cart.py", "till.py"})) for kind in ("fragile", "fix", "dependency")
    }
    assert any(text.endswith("was mended after a change to `till.py`.") for text in texts(learnt))
    assert learn.from_execution([], findings, actions * 2) == []
    mended = handoff.handoff_text([], ["cart.py"], plans, findings, [])
    assert "- Step `rename`: done." in mended
    assert "- Acceptance `test -f cart.py` passed" in mended
    assert "- `till.py`, which step `rename` changed without declaring it." in mended


def test_even_a_clean_mission_teaches_the_next_one():
    first = verified(ACCEPTED, state="applied")
    first = replace(first, lessons=tuple(learn.from_mission(first, ["cart.py"])))
    brief = prompts.Brief(task="Other", lessons=learn.relevant([first], "Other", TREE))

    assert (
        '- The task "Round the totals" was applied, and changed `cart.py`. '
        "It was proved by `make check`.\n"
    ) in prompts.understand(brief)


def test_a_failure_is_remembered_though_its_new_files_never_arrived():
    check = replace(ACCEPTED, passed=False, detail="1\nfailed")
    failed = verified(check, state="failed", corrections=1, failures=(check,))
    failed = replace(failed, lessons=tuple(learn.from_mission(failed, ["new.py"])))

    assert texts(learn.relevant([failed], "", TREE)) == [
        'The task "Round the totals" failed in the stage verify, and nothing was applied. '
        "It had changed `new.py`. acceptance `make check` failed (1 failed)."
    ]


def test_returned_research_and_corrections_become_lessons(tmp_path):
    shop = Project(tmp_path, planning.SHOP)
    (unmet,) = research.unmet_dependents("", WRITTEN.steps, shop.dependents)
    overlooked = ((unmet.path, *unmet.importers),)
    turns = (Turn(stage="understand", note="In any words.", overlooked=overlooked),)
    done = verified(ACCEPTED, state="applied", turns=turns, corrections=1)

    assert texts(learn.from_mission(replace(done, failures=(failing("mypy"),)), ["a.py"]))[1:] == [
        "`cart.py` is imported by `till.py`, which research overlooked.",
        "A change to `a.py` first failed verification, and a correction mended it: mypy failed.",
    ]
    returned = mission(state="failed", stage="understand", turns=(*turns, Turn(stage="plan")))
    assert learn.traced(returned, "", None) == "understand"


def test_lessons_are_ranked_by_words_then_age_without_the_repeated_dry_or_outdated():
    def taught(text, *paths, **fields):
        return mission(task="", lessons=(Lesson(kind="fix", text=text, paths=paths),), **fields)

    earlier = [
        *(taught("newest"), taught("taxes dry", dry_run=True), taught("taxes gone", "gone.py")),
        *(taught("newest"), taught("older"), taught("the tax", "gone.py", "cart.py")),
        *(taught(f"lesson {n}") for n in range(50)),
    ]
    found = texts(learn.relevant(earlier, "Add taxes", TREE))

    assert found[:4] == ["the tax", "newest", "older", "lesson 0"]
    assert len(found) == learn.MAX_GIVEN


@pytest.mark.parametrize(
    ("checks", "stage"),
    [
        ([failing("pytest", "test_report.py")], "understand"),
        ([failing("mypy", "till.py"), failing("acceptance")], "plan"),
        ([failing("pytest", "test_till.py"), ACCEPTED], "plan"),
        ([failing("reproduce"), ACCEPTED], "plan"),
        ([failing("scope", "till.py")], "plan"),
        ([failing("scope", "db.py", "stray.py")], "verify"),
        ([failing("pytest", "test_till.py"), failing("acceptance", "check.sh")], "verify"),
        ([failing("mypy", "cart.py")], "verify"),
        ([failing("integrity", "test_report.py")], "verify"),
    ],
)
def test_a_failure_traces_to_the_stage_that_should_have_prevented_it(checks, stage):
    text = "cart.py:1 till.py:1 test_till.py:1 db.py:1"

    assert learn.traced(verified(*checks, state="failed"), text, WRITTEN) == stage
    assert learn.traced(verified(*checks, state="failed"), "", None) == "verify"
    assert learn.traced(verified(*checks, state="stopped"), text, WRITTEN) is None


def test_figures_count_rereading_only_where_it_is_known():
    turns = (
        Turn(stage="understand", read=("a", "b"), tokens=5, duration_s=1, handoff_chars=10),
        Turn(stage="plan", read=("a", "c")),
        Turn(stage="understand", read=("a",), tokens=2, duration_s=2, handoff_chars=20),
        Turn(stage="execute", read=("a", "c", "d")),
        Turn(stage="verify"),
    )
    plan = Document(kind="plan", blob="", chars=0, snapshot=1, edited=4)
    rows = reports.by_stage(mission(turns=turns, documents=(plan,), traced_to="plan"))

    assert [tuple(row.values()) for row in rows] == [
        ("understand", 2, 3, 7, 30, 0, 0, False),
        ("plan", 1, 0, None, 0, 1, 4, True),
        ("execute", 1, 0, None, 0, 2, 0, False),
        ("verify", 1, 0, None, 0, None, 0, False),
    ]
    blind = reports.by_stage(mission(turns=(Turn(stage="understand"), turns[1])))
    assert [row["reread"] for row in blind] == [None, None]


LAYERS = {
    "shop/__init__.py": "",
    "shop/core/__init__.py": "",
    "shop/core/cart.py": "import shop.db.rows\n",
    "shop/core/old.py": "A = 1\nB = 2\nC = 3\n",
    "shop/db/__init__.py": "",
    "shop/db/rows.py": "",
    "requirements.txt": "attrs>=1\nsix\n",
    "package.json": '{"dependencies": {"a": "1"}}',
}


def record(folder, files):
    project = Project(folder, LAYERS)
    project.scene.show(files)
    before, after = project.tree, project.scene.mirror.tree
    changes = [
        Change(path=path, before=before.get(path), after=after.get(path))
        for path in sorted({*before, *after})
        if before.get(path) != after.get(path)
    ]
    return decision_record(mission(), changes, before, [""], project.codemap, WRITTEN)


def test_ordinary_work_needs_no_decision_record(tmp_path):
    files = {
        "shop/core/old.py": "from shop.db import rows\nfrom . import cart\nimport os\n",
        "tests/test_new.py": "import shop.core\n",
        "requirements.txt": b"\xef\xbb\xbfSix\r\nattrs >= 1  # why\r\n",
        "package.json": "{broken",
    }
    assert record(tmp_path, files) == ""


def test_a_change_of_architecture_is_recorded_as_it_was_measured(tmp_path):
    files = {
        "shop/core/cart.py": "from shop.tax import rates\n",
        "shop/core/old.py": None,
        "shop/tax/rates.py": "A = 1\nB = 2\nC = 3\nD = 4\n",
        "shop/tax/__init__.py": "",
        "shop/db/rows.py": None,
        "requirements.txt": "attrs>=2\n",
        "package.json": '{"dependencies": {"a": "1"}, "devDependencies": {"b": "^2"}}',
    }
    assert record(tmp_path, files) == (
        "# Round totals\n\nMission m1, 1970-01-01. No person reviewed a plan.\n\n"
        "## Context\n\nThe task: Round the totals\n\n"
        "## Decision\n\nRound totals\n\n- Do round\n\n## Consequences\n\n"
        "- `shop/core/old.py` moved to `shop/tax/rates.py`.\n"
        "- `shop/db/rows.py` was removed.\n"
        "- The package `shop/tax` was added.\n"
        "- `shop/core` now imports `shop/tax`.\n"
        "- `shop/core` no longer imports `shop/db`.\n"
        "- `package.json` now declares `b@^2`.\n"
        "- `requirements.txt` declares `attrs>=2` instead of `attrs>=1`.\n"
        "- `requirements.txt` no longer declares `six`.\n\n"
        "- Risk: Floats\n"
    )
