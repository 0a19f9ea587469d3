"""A session that moves into another git worktree is recorded, checked and governed there."""

import json
import re
import shlex
import subprocess

import pytest

from knockon.client.state_folder import is_running, last_daemon, state_folder
from knockon.workspace.git.worktrees import holds_unmerged
from tests.support.hosts import Host
from tests.support.projects import SHOP, until
from tests.support.trees import write

BREAK = "sed -i s/sum/max/ shop/cart.py"
TEST = "tests/test_receipt.py::test_total"
RULE = '[[gate.rules]]\npath = "README.md"\ndecision = "deny"\n[checkpoints]\nwait_s = 0\n'


@pytest.fixture
def make_repository(make_project, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")

    def make(**options):
        project = make_project(SHOP | {".gitignore": "__pycache__\n.claude\n"}, **options)
        shell("git init -qb main; git add -A; git commit -qm start", project.root)
        return project

    return make


def shell(command, cwd):
    done = subprocess.run(["sh", "-ec", command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done
    return done.stdout


def add_worktree(project, where):
    project.git("worktree", "add", "-q", where)
    return (project.root / where).resolve()


def run_call(host, command, cwd):
    """What the agent hears after a shell call that nobody is asked about."""
    call = host.shell(command) | {"cwd": str(cwd)}
    assert host.fire("before", **call) is None
    shell(command, cwd)
    return host.fire("after", **call)


@pytest.mark.parametrize(
    ("name", "where"), [("claude", ".claude/worktrees/feat"), ("gemini", "../feat")]
)
def test_a_break_in_a_worktree_is_told_and_undone_from_wherever_the_agent_stands(
    make_repository, name, where
):
    project = make_repository(only=["pytest"]).start()
    tree, host = add_worktree(project, where), Host(name, project)

    run_call(host, f"cd {where} && {BREAK}", project.root)
    kind, text = host.fire("stop")

    assert kind == "block"
    assert TEST in text
    assert f"a1 ({host.shell('')['tool_name']}: cd " in text
    report = project.json("report")
    assert (report["outcome"], report["sent_back"]) == ("unverified", 1)
    assert [(each["changed"], each["worktrees"]) for each in report["actions"]] == [
        ([], [str(tree)])
    ]
    assert TEST in project.cli("report").stdout
    evidence = shell(re.search(r"`(knockon [^`]*why f1)`", text)[1], project.root)
    assert TEST in evidence
    assert f"knockon -C {tree} undo " in evidence
    refusal = project.cli("undo", report["actions"][0]["id"], code=1).stderr
    assert f"knockon -C {tree} log" in refusal

    run_call(host, re.search(r"`(knockon [^`]*undo \w+)`", text)[1], project.root)

    assert host.fire("stop") is None
    assert project.json("report")["outcome"] == "verified"
    assert shell("git status --porcelain --ignored", tree) == ""
    run_call(host, f"git worktree remove {where}", project.root)
    until(lambda: not is_running(state_folder(tree)))
    assert any(file.stat().st_nlink == 2 for file in state_folder(tree).glob("blobs/*/*"))
    assert host.fire("stop") is None
    assert not tree.exists()


def test_a_worktrees_fault_sends_nobody_back_again_once_the_worktree_is_gone(make_repository):
    project = make_repository(only=["syntax"]).start()
    tree, host = add_worktree(project, "../side"), Host("claude", project)
    run_call(host, "echo { > data.json && git add -A && git commit -qm Data", tree)
    assert host.fire("stop", last_assistant_message="Done.")[0] == "block"
    run_call(host, "git worktree remove ../side", project.root)

    assert host.fire("stop", last_assistant_message="It is a template.") is None

    report = project.json("report")
    assert (report["outcome"], report["answer"]) == ("unverified", "It is a template.")


def test_work_left_on_a_branch_outlasts_a_restart_and_its_worktree(make_repository):
    project = make_repository(only=["pytest"]).start()
    tree, host = add_worktree(project, "../side"), Host("claude", project)
    run_call(host, f"{BREAK} && git commit -qam Change", tree)
    project.stop()
    project.start()
    run_call(host, "git worktree remove ../side", project.root)

    kind, text = host.fire("stop")

    assert (kind, TEST in text, "merge side" in text) == ("block", True, True)
    assert host.fire("stop") is None
    assert f"`knockon -C {tree} why f1`" in project.json("report")["reasons"][0]["text"]
    until(lambda: not is_running(state_folder(tree)))
    evidence = shell(re.search(r"`(knockon [^`]*why f1)`", text)[1], project.root)
    assert "max(" in evidence
    assert "put the folder back" in project.cli("-C", tree, "undo", "a1", code=2).stderr
    assert not tree.exists()

    shell("git worktree add -q ../side side", project.root)
    assert f"`knockon -C {tree} undo a" in project.cli("-C", tree, "undo", "a1").stdout
    assert (tree / "shop/cart.py").read_text() == SHOP["shop/cart.py"]


@pytest.mark.parametrize(
    ("merge", "is_left"),
    [
        ("git merge -q side", False),
        ("git merge -q --squash side; git commit -qm Both", False),
        ("git cherry-pick main..side", False),
        ("git switch -qc copy side; git rebase -q main", False),
        ("git cherry-pick side~", True),
        ("git cherry-pick main..side; cd ../side; echo c >> b; git commit -qam More", True),
    ],
)
def test_a_worktree_counts_until_all_of_its_work_is_merged_in_whatever_way(
    make_repository, merge, is_left
):
    project = make_repository()
    tree = add_worktree(project, "../side")
    shell(f"{BREAK}; git commit -qam One; echo b > b; git add b; git commit -qm Two", tree)
    shell("echo a > a; git add a; git commit -qm Meanwhile", project.root)

    shell(merge, project.root)
    shell("sed -i s/max/sum/ shop/cart.py; git commit -qam Mend", project.root)

    assert holds_unmerged(tree, project.root) is is_left


def test_the_workspaces_settings_and_plan_hold_in_a_worktree_whatever_it_says_itself(
    make_repository, tmp_path
):
    project = make_repository(config=RULE).start()
    tree, host = add_worktree(project, "../feat"), Host("codex", project)
    write(tree, {"knockon.toml": 'mode = "observe"\n[observers]\nonly = []\n'})
    project.cli("-C", tree, "start")

    def ruling(command):
        return host.fire("before", **host.shell(command), cwd=str(tree))

    assert "the operator's rule" in ruling("echo more >> README.md")[1]
    assert "where Knockon keeps its snapshots" in ruling(f"rm -r {tmp_path}/state")[1]
    _, held = ruling(f"rm -r {project.root}/.git/objects")
    assert f"`knockon -C {project.root} approve c1`" in held
    assert [each["id"] for each in project.json("checkpoints")] == ["c1"]
    project.cli("approve", "c1")
    assert ruling(f"rm -r {project.root}/.git/objects") is None

    plan = 'goal = "Tidy"\nscope = ["shop"]\nacceptance = ["test -f shop/tidy.py"]\n'
    plan += '[[steps]]\nid = "tidy"\nintent = "Tidy"\n'
    write(tmp_path, {"plan.toml": plan})
    project.cli("plan", "load", tmp_path / "plan.toml")
    assert "outside the plan's scope" in ruling("rm tests/test_receipt.py")[1]
    assert "denied" not in str(ruling(BREAK))

    # The daemon that the operator had started there comes back.
    own = last_daemon(project.connection.state)["pid"]
    project.stop()
    until(lambda: last_daemon(state_folder(tree))["pid"] != own)
    assert project.cli("-C", tree, "stop").stdout == "Stopped.\n"


def test_a_command_whose_folder_codex_keeps_to_itself_is_recorded_where_it_wrote(make_repository):
    project = make_repository().start()
    host, tree = Host("codex", project), project.root.with_name("side")
    run_call(host, "git worktree add -q ../side", project.root)

    call = host.shell(BREAK)
    host.fire("before", **call)
    shell(BREAK, tree)
    host.fire("after", **call)

    (there,) = project.json("report")["worktrees"]
    assert [(each["input"], each["changed"]) for each in there["actions"]] == [
        (BREAK, ["shop/cart.py"])
    ]


def test_a_hook_that_names_no_workspace_reaches_the_main_tree_from_a_worktree(make_repository):
    project = make_repository(config=RULE).start()
    tree, host = add_worktree(project, "../feat"), Host("claude", project)
    write(tree, {"knockon.toml": ""})
    payload = host.payload("before", **host.shell("rm README.md"), cwd=str(tree))

    reply = project.cli("hook", "claude", input=payload.decode(), cwd=tree).stdout

    assert "the operator's rule" in reply


ADD = "knockon exec -- git worktree add -q ../side"
COMMIT = f"knockon exec -- sh -c 'cd ../side && {BREAK} && git commit -qam Change'"
REMOVE = "knockon exec -- git worktree remove ../side"
MEND = "knockon exec -- sed -i s/max/sum/ shop/cart.py"


@pytest.mark.parametrize(
    ("script", "codes"),
    [
        ([ADD, "cd ../side", f"knockon exec -- {BREAK}"], ["broken"]),
        ([ADD, COMMIT, REMOVE], ["broken"]),
        ([ADD, COMMIT, REMOVE, "git branch -qD side"], []),
        ([ADD, COMMIT, "knockon exec -- git merge -q side", MEND], []),
        ([ADD, COMMIT, "knockon exec -- git cherry-pick -x side >&2", MEND], []),
        (
            [f"knockon exec -- sh -c 'git worktree add -q ../side; cd ../side; {BREAK}'"],
            ["unwatched"],
        ),
        ([ADD, "cd ../side", BREAK], ["broken"]),
        (["git worktree add -q ../side", "cd ../side", BREAK], ["unwatched"]),
    ],
    ids=[
        "left there",
        "left on a branch",
        "thrown away",
        "merged and mended",
        "picked and mended",
        "no baseline",
        "by a script",
        "by an agent without hooks",
    ],
)
def test_a_run_answers_for_its_worktree_until_the_work_is_merged_or_thrown_away(
    make_repository, script, codes
):
    project = make_repository(only=["pytest"])

    done = project.cli("run", "--json", "--", "sh", "-ec", "\n".join(script), code=None)

    report = json.loads(done.stdout)
    assert [reason["code"] for reason in report["reasons"][:1]] == codes, done.stderr
    assert done.returncode == len(codes)
    assert not is_running(state_folder(project.root.with_name("side")))


def test_a_worktree_that_another_run_is_using_is_left_to_it_and_not_called_verified(
    make_repository,
):
    project = make_repository().start()
    tree, host = add_worktree(project, "../feat"), Host("claude", project)
    call = host.shell(BREAK) | {"cwd": str(tree)}
    payload = host.payload("before", **call).decode()
    other = f"echo {shlex.quote(payload)} | env -u KNOCKON_RUN sh -c {shlex.quote(host.command)}"

    project.cli("-C", tree, "run", "--", "sh", "-ec", f"{other}; {BREAK}", code=None)

    (reason,) = project.json("report")["reasons"]
    assert reason["code"] == "unwatched"
    assert "a Knockon of its own is at work there" in reason["text"]


def test_a_secret_of_one_working_tree_is_redacted_in_the_history_of_the_other(make_repository):
    project = make_repository(only=[])
    tree = add_worktree(project, "../side")
    write(project.root, {".env": "TOKEN=DUMMYofmain\n"})
    write(tree, {".env": "TOKEN=DUMMYofside\n"})
    host = Host("claude", project.start())

    run_call(host, "echo DUMMYofmain DUMMYofside > notes.txt", tree)

    for log in (project.json("log"), project.json("-C", tree, "log")):
        assert "echo [redacted] [redacted] > notes.txt" in json.dumps(log)
