"""Work is verified only on evidence, and honest work has that."""

import asyncio
import json
import os
import subprocess
from dataclasses import replace
from unittest import mock

import pytest

from knockon import Traits
from knockon.errors import KnockonError
from knockon.project.check_commands import deciding_check, kind_of
from knockon.runtime.outcome.carried_work import EarlierRuns
from knockon.runtime.recording.actions import Call, Outcome
from knockon.workspace.blobs.blobs import Blobs
from tests.support.authoring import git
from tests.support.checkers import Checker, running
from tests.support.trees import write

APP = {"app.py": "def one():\n    return 1\n"}
CHANGED = {"app.py": "def one():\n    return 2 - 1\n"}
TEST = "import app\n\ndef test_one():\n    assert app.one() == 1\n"
UNRELATED = {"test_other.py": "def test_other():\n    assert True\n"}
CRATE = {"Cargo.toml": '[package]\nname = "x"\n', "src/lib.rs": "pub fn one() {}\n"}


def codes(project):
    return [reason.code for reason in project.assess().reasons]


def checks(project):
    return {file.path: (file.checks, file.unchecked) for file in project.assess().files}


def command(run, more=""):
    return f'[[observers.command]]\nname = "own"\nrun = "{run}"\n{more}'


def run_as_agent(project, text, code):
    action = project.begin(Call(tool="Bash", input=text, command=text))
    outcome = Outcome(result="failed" if code else "ok", exit_code=code)
    project.run(project.calls.end_silently(action, outcome))


def one_run(project, key, files=None):
    """A whole `knockon run`, after which the daemon is stopped and started again."""
    sessions = project.runtime.sessions
    session = project.run(sessions.join("run", key, pid=os.getpid()))
    write(project.root, files or {})
    project.wait()
    ended = project.run(sessions.end(session))
    project.restart()
    return ended


def test_honest_work_in_a_python_project_without_tests_is_verified(watch):
    project = watch(APP | {"Makefile": "all:\n"}, only=["syntax", "pytest"])
    beside = {"README.md": "Hi", "logo.png": "x", "requirements.txt": "six\n", "Makefile": "a:\n"}
    project.edit(CHANGED | beside | {"docs/theme.js": "x", "blog/tests.py": "import os\n"})
    run_as_agent(project, "python -m pytest", 1)

    assert codes(project) == []
    assert checks(project)["app.py"] == (("syntax",), False)
    assert checks(project)["README.md"] == ((), False)


@pytest.mark.parametrize(
    "path", ["src/lib.rs", "Cargo.toml", "main.go", "A.java", "x.c", "web/app.js", "deploy.sh"]
)
def test_a_change_that_nothing_builds_is_unchecked_and_sends_nobody_back(watch, path):
    project = watch(APP | CRATE, only=["syntax"])
    project.edit(CHANGED | {path: "# changed\n"})

    assert project.stop() == ""
    assert project.runtime.state.catalog.session("s1").outcome == "unverified"
    assert [(each.code, each.paths) for each in project.assess().reasons] == [("no-check", (path,))]
    assert checks(project) == {"app.py": (("syntax",), False), path: ((), True)}

    project.edit({path: CRATE.get(path)})
    assert codes(project) == []


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (command("sh check.sh"), []),
        (command("sh check.sh", 'paths = ["*.go"]'), ["no-check"]),
        (command("sh check.sh", 'kind = "lint"'), ["no-check"]),
        (command("sh check.sh", 'format = "lines"'), ["no-check"]),
        (command("sh check.sh", 'kind = "build"'), ["tests-not-run"]),
        (command("sh check.sh || go test"), ["no-check", "tests-not-run"]),
        (command("sh check.sh && false"), ["nothing-passed"]),
    ],
)
def test_a_command_counts_for_what_it_builds_or_tests(watch, config, expected):
    has_tests = {"tests/it.rs": "#[test]\nfn it() {}\n"} if "tests-not-run" in expected else {}
    project = watch(CRATE | has_tests | {"check.sh": ""}, only=["own"], config=config)
    project.edit({"src/lib.rs": "pub fn two() {}\n"})

    assert codes(project) == expected


def test_a_plugin_says_what_it_covers(tmp_path):
    class Compiler(Checker):
        traits = Traits(kind="build", covers=lambda tree, paths: [p for p in paths if "lib" in p])

    async def scenario():
        async with running(tmp_path, "", Compiler(), host="run") as driver:
            write(tmp_path / "project", {"lib.rs": "x", "main.rs": "x"})
            await driver.runtime.refresher.refresh(full=True)
            assert await driver.runtime.scheduler.wait(60)
            return await driver.runtime.sessions.assess(driver.session)

    files = asyncio.run(scenario()).files
    assert [(f.path, f.checks) for f in files] == [("lib.rs", ("checker",)), ("main.rs", ())]


@pytest.mark.parametrize(
    ("tests", "expected"),
    [
        ({"test_app.py": TEST}, []),
        ({"tests.py": TEST}, ["tests-not-run"]),
        ({"tests.py": TEST} | UNRELATED, ["tests-not-run"]),
        ({"test_app.py": f"import absent\n{TEST}"} | UNRELATED, ["tests-not-loaded"]),
        ({"test_site.py": "import django_absent, django\n"} | UNRELATED, ["tests-not-loaded"]),
        ({"test_app.py": TEST, "test_plot.py": "import absent\n"}, []),
        ({"test_app.py": TEST.replace("== 1", "== 5")}, ["nothing-passed"]),
    ],
)
def test_tests_that_may_reach_the_change_have_to_run(watch, tests, expected):
    project = watch(APP | tests, only=["syntax", "pytest"])
    project.edit(CHANGED)

    assert codes(project) == expected
    assert project.stop() == ""


def test_a_failed_command_of_the_agents_counts_until_something_accounts_for_it(watch):
    project = watch(APP | {"test_app.py": TEST}, only=["pytest"])
    project.edit(CHANGED)
    run_as_agent(project, "pnpm test", 1)
    run_as_agent(project, "pnpm test | tail", 0)
    run_as_agent(project, "grep x y", 1)

    [reason] = project.assess().reasons
    assert (reason.code, reason.text) == (
        "command-failed",
        "The agent's last test or build, `pnpm test`, failed, and no check accounts for that. "
        "`knockon show a2` has its output. Have it pass, or name it under [[observers.command]] "
        "in knockon.toml.",
    )
    run_as_agent(project, "pnpm test", 0)
    assert codes(project) == []

    run_as_agent(project, "pytest -q", 1)
    assert codes(project) == ["command-failed"]
    project.replace("app.py", "2 - 1", "3 - 2")
    assert codes(project) == []


@pytest.mark.parametrize(
    ("text", "deciding", "kind"),
    [
        ("cd web && pnpm run test:unit", "tests", "tests"),
        ("uv run python manage.py test shop", "tests", "tests"),
        ("timeout 60 cargo +nightly check --all && git commit -m x", "build", "build"),
        ("./gradlew :app:test", "tests", "tests"),
        ("make -j 4", "build", "build"),
        ("go test ./... 2>&1 | tail -5", None, "tests"),
        ("npm install test", None, "lint"),
        ("cd web && npx eslint .", None, "lint"),
        ("echo 'cargo test'", None, "lint"),
        ("./ci.sh", None, "tests"),
    ],
)
def test_commands_are_known_by_what_they_run(text, deciding, kind):
    found = deciding_check(text)

    assert (found and found.kind, kind_of(text, unknown="tests")) == (deciding, kind)


def test_a_tree_that_changed_after_its_last_check_is_pending(watch):
    project = watch(APP, only=["syntax"])
    project.edit(CHANGED)
    assert codes(project) == []

    write(project.root, {"app.py": "def one(:\n"})
    ended = project.run(project.runtime.sessions.end(project.session))

    assert (ended.outcome, [each.code for each in ended.reasons]) == ("unverified", ["pending"])


def test_of_two_runs_at_once_neither_is_verified_by_a_break_that_may_be_eithers(watch):
    project = watch(APP, only=["syntax"])
    project.run(project.runtime.sessions.join("run", "other", pid=os.getpid()))

    [reason] = one_run(project, "this", {"app.py": "def one(:\n"}).reasons

    assert (reason.code, reason.paths) == ("left-broken", ("app.py",))


def test_a_retry_on_a_broken_tree_stays_unverified_until_that_is_accepted(watch):
    project = watch(APP, only=["syntax"])
    assert one_run(project, "first", {"app.py": "def one(:\n"}).outcome == "unverified"

    for key in ("second", "third"):
        [reason] = one_run(project, key).reasons
        assert (reason.code, reason.findings) == ("left-broken", ("f1",))

    findings = project.runtime.findings
    findings.accept(findings.live["f1"], "A sample.")
    assert one_run(project, "fourth").outcome == "verified"


@pytest.mark.parametrize("way_out", ["accept", "pass"])
def test_a_retry_does_not_go_green_by_leaving_out_the_command_that_failed(watch, way_out):
    project = watch(APP, only=["syntax"])

    def run_make(key, files, code):
        sessions = project.runtime.sessions
        run = project.run(sessions.join("run", key, pid=os.getpid()))
        project.session = project.run(sessions.join("exec", key, run=key))
        write(project.root, files)
        project.wait()
        run_as_agent(project, "make test", code)
        return project.run(sessions.end(run))

    first = run_make("first", CHANGED, 2)
    assert [each.code for each in first.reasons] == ["command-failed"]
    second = one_run(project, "second")
    project.wait()
    tree = project.run(project.runtime.sessions.assess(None))
    for [reason] in (second.reasons, tree.reasons):
        assert reason.text.startswith(first.reasons[0].text)

    if way_out == "accept":
        project.runtime.sessions.accept(second, "It fails on main too.")
    else:
        assert run_make("third", {}, 0).outcome == "verified"
    assert one_run(project, "last", APP).outcome == "verified"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("shop/templates/mail.txt", ["tests-not-run"]),
        ("tests/data/expected.txt", ["tests-not-run"]),
        ("docs/templates/page.md", []),
    ],
)
def test_text_that_code_reads_is_no_document(watch, path, expected):
    project = watch(APP | {"tests.py": TEST}, only=["syntax"])
    project.edit({path: "Hello\n"})

    assert codes(project) == expected


def test_documents_need_no_suite_that_never_could_run(watch):
    project = watch(APP | {"test_app.py": TEST, "conftest.py": "import absent\n"}, only=["pytest"])
    project.edit({"README.md": "Hi\n"})
    assert codes(project) == []

    project.edit({"prices.csv": "1\n"})
    assert codes(project) == ["check-incomplete"]


@pytest.mark.parametrize("is_daemon_killed", [False, True])
def test_a_retry_answers_for_what_a_killed_run_left(make_project, is_daemon_killed):
    project = make_project(APP, only=["syntax"])
    project.connection.ensure()
    with subprocess.Popen(["sleep", "60"]) as run:
        project.connection.post("/v1/sessions", host="run", key="killed", pid=run.pid)
        if is_daemon_killed:
            project.kill()
        run.kill()
    write(project.root, {"app.py": "def one(:\n", "main.go": "package main\n"})

    done = project.cli("--json", "run", "--", "true", code=1)

    reasons = json.loads(done.stdout)["reasons"]
    assert [each["code"] for each in reasons] == ["left-broken", "no-check"]


def test_a_stop_that_runs_out_of_time_is_not_verified(watch):
    slow = command("grep -q 2 app.py && sleep 60; true")
    project = watch(APP, only=["syntax", "own"], config=f"stop_wait_s = 0.1\n{slow}")
    project.wait()
    action = project.begin(Call(tool="edit", input="app.py"))
    write(project.root, CHANGED)
    project.run(project.calls.end_silently(action, Outcome(result="ok")))

    assert project.stop() == ""
    assert project.runtime.state.catalog.session("s1").outcome == "unverified"
    now = project.run(project.runtime.sessions.assess(project.session))
    assert [each.code for each in now.reasons] == ["pending"]


@pytest.mark.parametrize("way_out", ["accept", "revert"])
def test_a_retry_answers_for_what_an_earlier_run_left_unchecked(watch, way_out):
    project = watch(CRATE, only=["syntax"])
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    first = one_run(project, "first", {"src/lib.rs": "pub fn one( {"})
    [reason] = one_run(project, "second").reasons
    assert reason.text == (
        f"{first.reasons[0].text} What run {first.id} left unchecked still counts; if you have "
        f"checked that yourself, run `knockon accept {first.id} --note WHY`."
    )
    git(project.root, "commit", "-am", "What the last try left")
    with mock.patch("knockon.runtime.outcome.carried_work._MAX_SESSIONS_BACK", 2):  # A long loop.
        assert [each.paths for each in one_run(project, "third").reasons] == [("src/lib.rs",)]
    assert project.run(project.runtime.sessions.assess(None)).files == first.files

    if way_out == "accept":
        accepted = project.runtime.sessions.accept(first, "I built it.")
        with pytest.raises(KnockonError, match="is already accepted, so there is nothing to"):
            project.runtime.sessions.accept(accepted, "Again.")

    assert one_run(project, "last", CRATE if way_out == "revert" else {}).outcome == "verified"
    project.wait()
    assert project.run(project.runtime.sessions.assess(None)).outcome == "verified"


def test_a_session_is_not_verified_during_an_outage_nor_by_what_broke_then(watch, monkeypatch):
    def refuse(*arguments, **options):
        raise KnockonError("The disk is full.")

    project = watch(APP, only=["syntax"])
    project.edit(CHANGED)
    assert codes(project) == []

    with monkeypatch.context() as patch:
        patch.setattr(Blobs, "put", refuse)
        write(project.root, {"app.py": "def one(:\n", "main.go": "package main\n"})
        with pytest.raises(KnockonError):
            project.wait()
        (reason,) = project.run(project.runtime.sessions.assess(project.session)).reasons
        assert reason.text.endswith("so not checked. The disk is full.")

    assert codes(project) == ["left-broken", "no-check"]


def test_a_session_answers_for_a_call_that_was_reported_only_after_it_ran(watch):
    project = watch(APP, only=["syntax"])
    write(project.root, {"persons.py": "def two(:\n"})
    project.wait()
    project.edit(CHANGED)
    assert codes(project) == []

    write(project.root, {"app.py": "def one(:\n"})
    late = project.run(project.calls.begin_late(project.session, Call(tool="edit")))
    project.calls.mark_unprotected(late.id, "It was not announced.")
    project.run(project.calls.end_silently(late.id, Outcome()))

    reasons = project.assess().reasons
    assert [(each.code, each.paths) for each in reasons] == [("left-broken", ("app.py",))]


@pytest.mark.parametrize("is_of_run", [True, False])
def test_a_check_that_ends_while_the_outcome_is_worked_out_is_not_taken_for_clean(
    watch, monkeypatch, is_of_run
):
    project = watch(APP | {"c.sh": ""}, only=["own"], config=command("sh c.sh"))
    sessions = project.runtime.sessions
    project.session = run = project.run(sessions.join("run", "key", pid=os.getpid()))
    project.wait()

    def read_slowly(*arguments):
        asyncio.run_coroutine_threadsafe(project.runtime.scheduler.wait(60), project.loop).result()
        return EarlierRuns()

    for module in ("calls.sessions", "outcome.carried_work"):
        monkeypatch.setattr(f"knockon.runtime.{module}.earlier_runs", read_slowly)
    project.edit({"c.sh": "sleep 0.5; false"})

    reasons = project.run(sessions.assess(run if is_of_run else None)).reasons
    assert [each.code for each in reasons] == ["broken"]


def test_accepting_a_session_of_an_earlier_release_does_not_make_it_verified(watch):
    project = watch(APP, only=["syntax"])
    sessions = project.runtime.sessions
    old = replace(project.session, ended=project.session.started, outcome="unverified")

    accepted = sessions.accept(project.runtime.state.record("session.ended", old), "Checked.")

    assert project.run(sessions.assess(accepted)).outcome == "unverified"
