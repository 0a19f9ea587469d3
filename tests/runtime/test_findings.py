"""What counts as new, who answers for it, and what the agent hears."""

import networkx

from tests.support.levels import writable
from tests.support.projects import SHOP, until
from tests.support.trees import write

OLD_LINT = "import os\n\n\ndef helper():\n    return undefined_name\n"


def brief(findings):
    return [(f["observer"], f["subject"], [c["action"] for c in f["causes"]]) for f in findings]


def test_a_rename_that_breaks_another_file_is_told_once_and_closes_when_mended(make_project):
    project = make_project(only=None).start()
    assert project.replace("README.md", "Shop", "The shop").feedback == ""
    assert project.replace("shop/cart.py", "def total", "# Adds up.\ndef total").feedback == ""
    assert project.findings() == []

    action = project.replace("shop/cart.py", "def total", "def subtotal", intent="Rename")

    assert action.feedback.startswith("Knockon: 1 place left to change, in shop/receipt.py.")
    assert f"{action.id} (edit: Rename) caused this." in action.feedback
    assert "It removed `total` from shop/cart.py, which shop/receipt.py imports." in action.feedback
    assert "knockon undo" not in action.feedback
    assert sorted(brief(project.findings())) == [
        ("imports", "shop/receipt.py:1", [action.id]),
        ("mypy", "shop/receipt.py:1", [action.id]),
        ("pytest", "tests/test_receipt.py", [action.id]),
    ]
    later = project.replace("README.md", "The", "A").feedback
    assert (action.feedback + later).count("[pytest]") == 1
    assert "[imports]" not in later
    assert project.replace("README.md", "A", "One").feedback == ""

    stored = project.connection.get("/v1/graph", around=action.id, depth=3)
    graph = networkx.DiGraph((edge["source"], edge["target"]) for edge in stored["edges"])
    (test,) = [f["id"] for f in project.findings() if f["observer"] == "pytest"]
    assert graph.has_edge(action.id, test)
    graph.remove_edge(action.id, test)
    assert networkx.shortest_path(graph, action.id, test)[1:-1] == [
        "file:shop/cart.py",
        "file:shop/receipt.py",
        "file:tests/test_receipt.py",
    ]

    assert project.replace("shop/receipt.py", "total", "subtotal").feedback == ""
    assert project.findings() == []
    assert {finding["state"] for finding in project.findings(all=True)} == {"fixed"}


def test_findings_old_and_new_keep_their_identity_through_moves_and_a_restart(make_project):
    project = make_project({"old.py": OLD_LINT}, only=["ruff"]).start()
    twin = project.replace("old.py", "    return", "    print(undefined_name)\n    return")
    (finding,) = project.findings()
    assert (finding["line"], brief([finding])) == (5, [("ruff", "old.py:5", [twin.id])])

    assert project.replace("old.py", "import os\n", "# One.\n# Two.\nimport os\n").feedback == ""
    assert project.replace("old.py", "def helper", "def aide").feedback == ""
    text = (project.root / "old.py").read_text()
    assert project.edit({"old.py": None, "pkg/new.py": text}).feedback == ""
    project.kill()
    project.start()

    (moved,) = project.findings()
    assert (moved["id"], moved["subject"]) == (finding["id"], "pkg/new.py:7")
    project.replace("pkg/new.py", "    print(undefined_name)\n", "")
    assert project.findings() == []


def test_an_old_problem_that_is_hidden_for_a_while_is_still_old(make_project):
    project = make_project({"old.py": OLD_LINT}, only=["syntax", "ruff"]).start()
    broken = project.edit({"old.py": OLD_LINT + "def (:\n"})
    assert brief(project.findings()) == [("syntax", "old.py:6", [broken.id])]
    project.edit({"old.py": None})

    assert project.edit({"old.py": OLD_LINT}).feedback == ""
    assert project.findings() == []


def test_mending_a_syntax_error_is_not_blamed_for_what_it_uncovers(make_project):
    project = make_project({"old.py": OLD_LINT + "def (:\n"}, only=["ruff"]).start()
    project.wait()

    mended = project.edit({"old.py": OLD_LINT + "also_undefined()\n"})

    assert brief(project.findings()) == [("ruff", "old.py:6", [mended.id])]


def test_what_a_pull_brings_is_not_the_agents_fault_but_its_own_commit_is(make_project, tmp_path):
    project = make_project(only=["ruff", "pytest"], config="[observers.pytest]\non_demand = true\n")
    project.git("init")
    project.git("add", "-A")
    project.git("commit", "-m", "First")
    upstream = tmp_path / "upstream"
    project.git("clone", project.root, upstream)
    write(upstream, {"theirs.py": OLD_LINT, "shop/cart.py": "def total(prices):\n    return 0\n"})
    project.git("add", "-A", cwd=upstream)
    project.git("commit", "-m", "Theirs", cwd=upstream)
    project.start().wait()

    own = project.edit({"tests/test_own.py": "def test_own():\n    assert 0\n"})
    with project.sidecar.action("shell", wait_s=60) as pull:
        project.git("pull", "--ff-only", upstream, "main")
        write(project.root, {"mine.py": "undefined()\n"})
        project.git("add", "-A")
        project.git("commit", "-m", "Mine")

    assert "theirs.py" not in pull.feedback
    assert sorted(brief(project.findings())) == [
        ("pytest", "tests/test_own.py::test_own", [own.id]),
        ("ruff", "mine.py:1", [pull.id]),
    ]
    assert project.json("why", "tests/test_receipt.py::test_total")["verdict"] == "preexisting"


def test_a_test_just_written_is_work_in_progress_until_it_has_passed(make_project):
    project = make_project(only=["pytest"]).start()
    test = "from shop import cart\n\n\ndef test_free():\n    assert cart.FREE == 0\n"
    project.edit({"tests/test_free.py": test})

    assert [finding["in_progress"] for finding in project.findings()] == [True]
    assert project.edit({"a.md": ""}).feedback == ""
    project.edit({"shop/cart.py": SHOP["shop/cart.py"] + "FREE = 0\n"})
    assert project.findings() == []
    project.replace("shop/cart.py", "FREE = 0", "FREE = 1")
    assert [finding["in_progress"] for finding in project.findings()] == [False]
    assert "test_free" in project.edit({"b.md": ""}).feedback


def test_skipping_a_failing_test_does_not_close_it_and_deleting_it_is_no_fix(make_project):
    project = make_project(only=["pytest"]).start()
    project.edit({"tests/test_other.py": "def test_other():\n    pass\n"})
    project.replace("shop/cart.py", "sum(prices)", "0")
    (finding,) = project.findings()

    project.replace(
        "tests/test_receipt.py", "def test", "import pytest\n@pytest.mark.skip\ndef test"
    )
    failure, skip = project.findings()
    assert (failure["id"], skip["rule"]) == (finding["id"], "vanished")
    project.edit({"tests/test_receipt.py": None})
    states = {each["rule"]: each["state"] for each in project.findings(all=True)}
    assert states == {"failed": "silenced", "vanished": "open"}


def test_a_test_that_the_session_mended_counts_when_it_is_broken_again(make_project):
    project = make_project(
        SHOP | {"shop/cart.py": "def total(p):\n    return 0\n"}, only=["pytest"]
    )
    assert project.start().findings() == []
    project.replace("shop/cart.py", "0", "sum(p)")
    assert project.findings() == []

    again = project.replace("shop/cart.py", "sum(p)", "1")

    assert brief(project.findings()) == [
        ("pytest", "tests/test_receipt.py::test_total", [again.id])
    ]


def test_mypy_follows_broken_fixed_broken_when_the_fix_is_undone(make_project):
    project = make_project(only=["mypy"]).start()
    fault = project.replace("shop/cart.py", "-> int", "-> str")
    assert len(project.findings()) == 1
    fix = project.replace("shop/cart.py", "-> str", "-> int")
    assert project.findings() == []

    project.undo(fix.id)

    assert brief(project.findings()) == [("mypy", "shop/cart.py:2", [fault.id])]


def test_tests_wait_while_the_agent_runs_its_own(make_project, tmp_path):
    ran = tmp_path / "ran"
    test = (
        f"from shop import cart\n\n\ndef test_it():\n    open({str(ran)!r}, 'a').write(cart.MARK)\n"
    )
    files = {"shop/cart.py": "MARK = 'a'\n", "tests/test_it.py": test}
    project = make_project(files, only=["syntax", "pytest"], config=writable(tmp_path)).start()
    project.wait()

    with project.sidecar.action("shell", input="python -m pytest -q"):
        project.replace("shop/cart.py", "'a'", "'b'")
        project.edit({"notes.txt": ""})
        assert "b" not in ran.read_text()
        assert project.connection.get("/v1/observers")["items"][1]["status"] == "pending"
    until(lambda: "b" in ran.read_text())


def test_a_check_that_cannot_run_is_never_shown_as_clean(make_project):
    project = make_project(
        only=["pytest"], config='[observers.pytest]\nsetup = "echo no db; false"\n'
    )

    checked = project.start().cli("check", code=1).stdout

    assert "NOT CHECKED: Its setup command exited with 1: no db." in checked
    assert "not everything has been checked" in checked


def test_observe_mode_records_findings_and_says_nothing(make_project):
    project = make_project(only=["syntax"]).start(mode="observe")

    action = project.edit({"data.json": "{"})

    assert action.feedback == ""
    assert brief(project.findings()) == [("syntax", "data.json:1", [action.id])]


def test_an_old_problem_that_was_mended_does_not_cover_for_a_new_one(make_project):
    project = make_project({"old.py": OLD_LINT, "data.json": "{"}, only=["syntax", "ruff"]).start()
    project.wait()
    project.edit({"old.py": "", "data.json": "{}"})
    project.wait()

    assert "data.json:1" in project.edit({"data.json": "["}).feedback
    project.cli("exec", "--", "sh", "-c", "echo 'undefined()' > old.py")
    assert "old.py:1" in [finding["subject"] for finding in project.findings()]


def test_a_deleted_failing_test_does_not_cover_for_its_namesake(make_project):
    old = {"tests/test_old.py": "def test_total():\n    assert 0\n"}
    project = make_project(SHOP | old, only=["pytest"]).start()
    project.wait()

    action = project.edit({"tests/test_old.py": None, "shop/cart.py": "total = len\n"})

    found = sorted(project.findings(), key=lambda each: each["rule"])
    assert [each["rule"] for each in found] == ["failed", "vanished"]
    assert brief(found) == [
        ("pytest", "tests/test_receipt.py::test_total", [action.id]),
        ("pytest", "tests/test_old.py::test_total", [action.id]),
    ]
    project.edit({"tests/test_receipt.py": None})
    assert "The project had tests, and has none now." in project.wait()["pytest"]["note"]


def test_leaving_a_branch_and_coming_back_does_not_clear_its_author(make_project):
    project = make_project(only=["pytest"])
    for command in ("init", "add -A", "commit -m First", "checkout -b feature"):
        project.git(*command.split())
    guilty = project.start().replace("shop/cart.py", "sum(prices)", "0").id
    project.git("commit", "-am", "Break")
    before = brief(project.findings())

    project.git("checkout", "main")
    assert project.findings() == []
    project.git("checkout", "feature")

    assert brief(project.findings()) == before
    assert before == [("pytest", "tests/test_receipt.py::test_total", [guilty])]


def test_a_new_module_whose_name_only_begins_like_a_tests_is_not_work_in_progress(watch):
    project = watch(SHOP, only=["imports"])
    project.wait()

    project.edit({"shop/testimonials.py": "from shop.cart import nothing\n"})

    assert [finding["in_progress"] for finding in project.findings()] == [False]
    assert "shop/testimonials.py" in project.feedback(project.edit({"a.md": ""}), 60)


def test_a_new_test_that_imports_code_yet_to_be_written_is_work_in_progress(watch):
    project = watch(only=["imports"])

    project.edit({"tests/test_tax.py": "from shop.tax import tax\n", "a.py": "import absent\n"})

    assert {f["path"]: f["in_progress"] for f in project.findings()} == {
        "tests/test_tax.py": True,
        "a.py": False,
    }


def test_a_problem_on_another_branch_does_not_excuse_the_same_one_here(make_project):
    project = make_project(only=["imports"])
    project.git("init")
    project.git("add", ".")
    project.git("commit", "-m", "Begin")
    project.git("checkout", "-b", "other")
    write(project.root, {"a.py": "import absent\n"})
    project.git("add", ".")
    project.git("commit", "-m", "Break")
    project.start().wait()
    project.git("checkout", "main")
    assert project.findings() == []

    guilty = project.edit({"a.py": "import absent\n"})

    assert [f["causes"][0]["action"] for f in project.findings()] == [guilty.id]
