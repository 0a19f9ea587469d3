"""The operator's rules, and tools other than a shell. No command here is ever run."""

import pytest

from knockon.client.dialects import READING_TOOLS
from knockon.gate.gate import rule_on
from knockon.schemas.calls import Draft, Proposal, Swap
from tests.support.gating import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_an_allow_rule_lifts_the_question_for_just_the_command_that_it_names(site):
    site.add_rule("allow", command="dropdb test_*")
    (site.home / "notes").write_text("mine")

    assert site.decisions("dropdb test_a", "sudo -u postgres /usr/bin/dropdb test_a") == {"allow"}
    assert not site.ruling("dropdb test_a").reversible
    assert site.decisions(
        *("dropdb test_a prod", "dropdb test_a; dropdb prod", "dropdb test_$X"),
        "dropdb test_a > ~/notes",
    ) == {"ask"}
    assert site.decisions("dropdb test_a; rm -rf ~") == {"deny"}


def test_no_rule_allows_the_catastrophic_or_switching_knockon_off(site):
    site.add_rule("allow", tool="*")

    assert site.decisions("git push -f") == {"allow"}
    assert site.decisions("rm -rf /", "knockon stop") == {"deny"}
    assert site.decisions("rm -rf /$X", "knockon $VERB") == {"ask"}


def test_an_agent_may_follow_a_plan_but_not_load_run_or_stop_one(site):
    assert site.decisions(
        *("knockon plan check run", "knockon plan show", "knockon --json plan -C . done stop"),
        *("knockon plan replay", "knockon exec -- knockon plan show", "knockon plan run --help"),
    ) == {"allow"}
    site.add_rule("allow", tool="*")
    assert site.decisions(
        *("knockon plan load p.toml", "knockon plan run p.toml", "knockon plan stop --undo"),
        *("knockon -C . --json plan -C check run p.toml", "knockon plan --json -- stop"),
        *("knockon exec -- knockon plan stop", "knockon -C . exec --intent x knockon plan run p"),
        *("python -m knockon plan load p.toml", "uv run knockon plan run p.toml"),
    ) == {"deny"}
    assert site.decisions("knockon plan $VERB p.toml") == {"ask"}
    assert site.ruling("knockon plan stop").reason == (
        "`knockon plan stop` would change which plan is in force, which only the operator may do."
    )


def test_an_agent_may_read_about_missions_but_not_run_one(site):
    assert site.decisions("knockon missions m1 --replay", "knockon mission --help") == {"allow"}
    site.add_rule("allow", tool="*")
    assert site.decisions(
        *("knockon mission 'Tidy up' --agent claude --yes", "knockon --json mission --stop"),
        *("knockon -C . mission --resume m1", "knockon compare tasks.toml --agent codex"),
        "knockon mission x --agent --help",
    ) == {"deny"}


def test_a_deny_rule_covers_every_spelling_and_gives_its_reason(site):
    site.add_rule("deny", command="git push", reason="Open a pull request.")
    site.add_rule("ask", command="kubectl apply --force")
    site.add_rule("ask", command="sudo *")

    assert site.ruling("git -C x push origin").reason == (
        '`git -C x push origin` falls under the operator\'s rule (command = "git push"). '
        "Open a pull request."
    )
    assert site.decisions("bash -c 'git push'", "env A=1 git push", "sudo git push") == {"deny"}
    assert site.decisions("kubectl -n a apply -f b --force", "sudo ls") == {"ask"}
    assert site.decisions("echo git push", "git log push", "kubectl apply -f b") == {"allow"}


def test_the_strictest_rule_wins(site):
    site.add_rule("allow", command="make *")
    site.add_rule("deny", command="make deploy")

    assert site.decisions("make deploy") == {"deny"}


def test_a_path_rule_covers_writes_and_the_deletion_of_a_parent(site):
    site.write("app/migrations/1.py")
    site.write("keys/deep/a.pem")
    site.add_rule("deny", path="app/migrations/**")
    site.add_rule("deny", path="*.pem")

    assert site.decisions(
        *("echo x >> app/migrations/2.py", "rm -rf app", "cd app && rm -r migrations"),
        *("rm -r keys", "touch b.pem", "find . -name '*.py' -delete", "mv app old"),
    ) == {"deny"}
    assert site.decisions(
        "cat app/migrations/1.py", "rm -r app/views", "find . -name '*.pyc' -delete"
    ) == {"allow"}
    assert site.call("write_file", path="b.pem", content="").decision == "deny"


def test_a_path_rule_can_open_a_folder_outside(site):
    site.add_rule("allow", path="~/cache/")
    site.add_rule("allow", path="/data/tmp/**")

    assert site.decisions("rm -rf ~/cache", "rm ~/cache/a", "rm -rf /data/tmp/*") == {"allow"}
    assert site.decisions("rm -rf ~/cache ~/b", "rm -r /data", "rm /data/tmp/../a") == {"ask"}


def test_a_tool_rule_is_a_glob_and_all_of_a_rules_fields_must_match(site):
    site.add_rule("ask", tool="mcp__github__*")
    site.add_rule("deny", tool="Write", path="docs/")

    assert site.call("mcp__github__get_issue").decision == "ask"
    assert site.call("Write", file_path="docs/a", content="").decision == "deny"
    assert site.decisions("echo > docs/a") == {"allow"}


def test_a_file_tool_is_judged_by_where_it_writes(site):
    def write(path):
        draft = Draft(path=str(path), content="x")
        return rule_on(Proposal(tool="Write", drafts=(draft,), paths=(str(path),)), site.context)

    plan = site.home / ".claude/plans/a.md"
    plan.parent.mkdir(parents=True)
    for file in (plan, site.home / ".bashrc"):
        file.write_text("mine")

    assert write(site.workspace / "a.py").drafts == (Draft(path="a.py", content="x"),)
    assert [write(p).decision for p in (plan, site.home / "new")] == ["allow", "allow"]
    assert [write(p).decision for p in (site.home / ".bashrc", ".git/config")] == ["ask", "ask"]
    assert write(site.state / "a").decision == "deny"


@pytest.mark.parametrize(
    ("tool", "arguments", "decision"),
    [
        ("run_shell_command", {"command": "git push -f"}, "ask"),
        ("mcp__box__executeCommand", {"cmd": ["rm", "-rf", "/"]}, "deny"),
        ("exec", {"command": "rm", "args": ["-r", "a"], "cwd": "/srv"}, "ask"),
        ("Terminal", {"input": "knockon stop"}, "deny"),
        ("run_python", {"code": "import shutil\nshutil.rmtree('/srv/a')"}, "ask"),
        ("post_comment", {"command": "rm -rf /"}, "allow"),
        ("query", {"sql": "drop table users"}, "ask"),
        ("query", {"query": "DELETE FROM users"}, "ask"),
        ("query", {"query": "DELETE FROM users WHERE id = 1"}, "allow"),
        ("web_search", {"query": "drop table syntax"}, "allow"),
        ("delete_file", {"path": "a.py"}, "allow"),
        ("delete_file", {"path": "/srv/a"}, "ask"),
        ("move_file", {"source": ".git", "destination": "old"}, "ask"),
        ("read_file", {"path": "/etc/passwd"}, "allow"),
        ("drop_database", {"name": "a"}, "ask"),
        ("mcp__github__delete_repository", {}, "ask"),
        ("remove_label", {}, "allow"),
        ("mcp__knockon__approve", {"id": "c1"}, "deny"),
    ],
)
def test_other_tools_are_judged_by_their_name_and_arguments(site, tool, arguments, decision):
    assert site.call(tool, **arguments).decision == decision


@pytest.mark.parametrize("paths", [(), ("log.txt",)])
def test_declared_paths_do_not_excuse_what_a_name_or_an_argument_shows(site, paths):
    def ruling(tool, **arguments):
        return rule_on(Proposal(tool=tool, paths=paths, arguments=arguments), site.context)

    assert ruling("drop_database").decision == "ask"
    assert ruling("query", sql="drop table users").decision == "ask"
    assert ruling("delete_file", path="/srv/a").decision == "ask"
    assert ruling("knockon_approve").decision == "deny"
    assert (ruling("frobnicate").writes, ruling("frobnicate").opaque) == (paths, False)


@pytest.mark.parametrize("tool", sorted(READING_TOOLS))
def test_a_hosts_reading_tool_passes_a_path_rule(site, tool):
    site.add_rule("deny", path="LICENSE")
    arguments = {"file_path": "LICENSE", "pattern": "drop table a", "prompt": "git push -f"}
    if tool == "TaskUpdate" or tool.endswith(("Create", "Write")):
        del arguments["file_path"]  # They take none.
    ruling = rule_on(Proposal(tool=tool, paths=(), arguments=arguments), site.context)

    assert (ruling.decision, ruling.writes, ruling.opaque) == ("allow", (), False)


def test_a_path_rule_covers_the_paths_given_to_an_unknown_tool(site):
    assert site.call("sign", path="/srv/a").decision == "allow"
    site.add_rule("deny", path="LICENSE")

    assert site.call("sign", path="LICENSE").reason == (
        '`sign` may change LICENSE, and falls under the operator\'s rule (path = "LICENSE").'
    )
    assert site.call("sign", outputFiles=["a", f"{site.workspace}/LICENSE"]).decision == "deny"
    assert site.call("sign", path="README", title="LICENSE").decision == "allow"
    assert site.call("read_file", path="LICENSE").decision == "allow"


def test_a_servers_edit_tool_gives_drafts(site):
    ruling = site.call("edit_file", path="a.py", edits=[{"oldText": "a", "newText": "b"}])

    assert ruling.drafts == (Draft(path="a.py", swaps=(Swap(old="a", new="b"),)),)
    assert (ruling.writes, ruling.opaque) == (("a.py",), False)


def test_an_unknown_tool_is_allowed_and_said_to_be_unknown(site):
    ruling = site.call("frobnicate", level=3)

    assert (ruling.decision, ruling.opaque) == ("allow", True)
    assert ruling.reason == (
        "The tool `frobnicate` is unknown, and nothing in its input looks harmful."
    )
