"""Undo by prompt, by session, since an action and by file."""

import os
from contextlib import closing

import pytest

from knockon.errors import KnockonError
from knockon.runtime.recording.actions import Call, Outcome
from knockon.store.catalog import Catalog
from knockon.store.log import EventLog
from knockon.store.redact import Redactor
from knockon.store.sqlite import SqliteDriver
from tests.support.disk import on_disk
from tests.support.prompting import Agent, by_hand, shell, texts, undo
from tests.support.trees import write

FILES = {"f": "1\n2\n3\n4\n5\n", "g": "g\n"}


@pytest.fixture
def project(watch):
    return watch(FILES, only=[])


@pytest.fixture
def agent(project):
    return Agent(project)


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_a_prompt_is_undone_as_one_action_that_keeps_all_other_work(project, host):
    agent, other = Agent(project, host=host), Agent(project, "two")
    first = agent.prompt("Tidy up")
    own = [agent.edit({"f": "one\n2\n3\n4\n5\n", "new/n": "n\n"})]
    other.prompt("Tidy up")
    other.edit({"f": "one\ntwo\n3\n4\n5\n"})
    project.restart()
    own.append(agent.shell("rm g; sed -i s/3/three/ f"))
    by_hand(project, {"f": "one\ntwo\nthree\nfour\n5\n"})
    second = agent.prompt("Tidy up")
    agent.edit({"f": "one\ntwo\nthree\nfour\nfive\n"})
    before = on_disk(project.root)

    done = undo(project, prompt=first)

    assert (first, second) == ("u1", "u3")
    assert (done["actions"], done["complete"], done["id"]) == (own, True, "a6")
    assert texts(project) == {"f": "1\ntwo\n3\nfour\nfive\n", "g": "g\n"}
    assert project.runtime.state.catalog.action("a6").undone == tuple(own)
    assert undo(project, prompt=first)["refusal"] == "Nothing of prompt u1 is left to undo."
    undo(project, "a6")
    assert on_disk(project.root) == before
    assert undo(project, prompt="last")["subject"] == "prompt u3"
    assert undo(project, prompt="last", session=other.session.id)["subject"] == "prompt u2"
    assert undo(project, prompt=first)["actions"] == own
    assert texts(project)["f"] == "1\n2\n3\nfour\n5\n"


def test_a_prompt_without_changes_is_not_taken_for_an_earlier_one(project, agent):
    with pytest.raises(KnockonError, match="No prompt is recorded here"):
        undo(project, prompt="last")
    agent.prompt()
    agent.edit({"g": "G\n"})
    agent.prompt("Why?")

    assert undo(project, prompt="last")["refusal"] == (
        "Prompt u2 has no recorded changes to undo. "
        "The latest prompt of s2 that changed files is u1."
    )
    for bad in ({}, {"prompt": "u1", "since": "a1"}, {"prompt": "u9"}, {"prompt": "p1"}):
        with pytest.raises(KnockonError, match="`knockon log` lists them"):
            undo(project, **bad)
    for path in ("../g", "/g", ""):
        with pytest.raises(KnockonError, match="is not a path in the workspace"):
            undo(project, "a1", paths=(path,))


def test_a_prompt_whose_event_was_lost_keeps_its_actions_and_its_id(project, agent):
    agent.prompt()
    agent.prompt("Lost")
    agent.edit({"g": "G\n"})
    with closing(SqliteDriver(project.root.parent / "mended.sqlite")) as driver:
        events = project.runtime.state.log.after(0, limit=1000)
        EventLog(driver, Redactor()).copy([e for e in events if e.type != "session.prompted"])
        catalog = Catalog(driver)

        assert [(each.id, each.text) for each in catalog.prompts()] == [("u2", "")]
        assert (catalog.count("prompt"), catalog.action_ids_of_prompt("u2")) == (2, ["a1"])


def test_actions_that_were_already_undone_do_not_stand_in_the_way(project, agent):
    agent.prompt()
    agent.edit({"g": "first\n"})
    second = agent.edit({"g": "second\n", "f": "F\n"})
    third = agent.edit({"h": "h\n", "i": "i\n"})
    undo(project, second)
    undo(project, third, paths=("h",))
    by_hand(project, {"f": "mine\n", "h": "mine\n"})

    assert undo(project, prompt="u1")["actions"] == ["a1", third]
    assert texts(project) == {"f": "mine\n", "g": "g\n", "h": "mine\n"}


def test_an_undo_inside_a_prompt_is_part_of_it(project, agent):
    def agents_undo(**request):
        agent.act(lambda: undo(project, **request), command="knockon undo")

    agent.prompt()
    earlier = agent.edit({"g": "earlier\n"})
    agent.prompt()
    agents_undo(action=agent.edit({"f": "a trial\n"}))
    agents_undo(action=earlier)
    agent.edit({"h": "h\n"})
    assert texts(project) == FILES | {"h": "h\n"}

    undo(project, prompt="u2")

    assert texts(project) == FILES | {"g": "earlier\n"}


def test_an_agent_can_undo_its_own_last_prompt_from_inside_it(project, agent):
    other = Agent(project, "two")
    agent.prompt()
    agent.edit({"g": "mine\n"})
    other.prompt()
    other.edit({"h": "theirs\n"})

    agent.act(lambda: undo(project, prompt="last"), tool_name="mcp__knockon__undo", tool_input={})

    assert texts(project) == FILES | {"h": "theirs\n"}
    assert project.runtime.state.catalog.action("a4").prompt == "u1"


def test_subagents_jobs_and_inner_commands_belong_to_the_prompt_that_began_them(project, agent):
    actions = project.runtime.actions
    agent.prompt()
    agent.edit({"sub1": ""}, agent_id="helper")
    _, end = agent.begin("knockon exec -- touch inner")
    inner = project.run(actions.begin(project.session, Call(tool="exec")))
    write(project.root, {"inner": ""})
    project.run(actions.end(inner.id, Outcome()))
    end()
    _, end = agent.begin("serve > job")
    end(tool_response={"stdout": "", "backgroundTaskId": "b1"})
    agent.prompt()
    by_hand(project, {"job": "written by the job"})
    agent.edit({"sub2": ""}, agent_id="helper")
    agent.fire("SubagentStop", agent_id="helper")
    agent.edit({"resumed": ""}, agent_id="helper", command="touch resumed")

    done = undo(project, prompt="u1", force=True, dry_run=True)

    assert done["changed"] == ["inner", "job", "sub1", "sub2"]
    assert "inner" in undo(project, session=agent.session.id, force=True)["changed"]


def test_overlap_needs_force_only_with_an_action_that_is_not_undone_too(project, agent):
    agent.prompt()
    calls = [agent.begin(agent_id=name) for name in ("x", "y")]
    write(project.root, {"g": "by x or y\n"})
    for _, end in calls:
        end()
    assert "it overlapped with a2" in undo(project, "a1")["refusal"]
    assert undo(project, prompt="u1")["changed"] == ["g"]

    agent.prompt()
    calls = [agent.begin(), Agent(project, "two").begin()]
    by_hand(project, {"g": "by either agent\n"})
    assert (
        undo(project, prompt="u2")["refusal"] == "a4 is still running. Undo it once it has ended."
    )
    for _, end in calls:
        end()
    refusal = undo(project, prompt="u2")["refusal"]
    assert refusal.startswith("Did not undo prompt u2: a4 overlapped with a5, so it is ambiguous")
    assert undo(project, prompt="u2", force=True)["changed"] == ["g"]


def test_since_keeps_other_sessions_a_persons_edits_and_the_operators_undos(project, agent):
    earlier = agent.edit({"earlier": ""})
    agent.edit({"kept": ""})
    first = agent.edit({"first": ""})
    Agent(project, "two").edit({"theirs": ""})
    mine = by_hand(project, {"mine": ""})
    undo(project, earlier)
    agent.edit({"last": ""})
    by_hand(project, {"mine too": ""})

    assert undo(project, since=mine, dry_run=True)["changed"] == ["mine", "mine too"]
    assert undo(project, since=first)["changed"] == ["first", "last"]
    assert undo(project, session=agent.session.id)["changed"] == ["kept"]


@pytest.mark.parametrize("hooked", [True, False])
def test_a_runs_external_changes_are_its_own_only_if_its_agent_reported_nothing(project, hooked):
    run = project.run(project.runtime.sessions.join("run", "key", pid=os.getpid()))
    if hooked:
        Agent(project, run="key").edit({"by the agent": ""})
    by_hand(project, {"outside": ""})

    assert undo(project, session=run.id)["changed"] == ["by the agent" if hooked else "outside"]


def test_a_path_takes_a_file_or_a_folder_and_never_half_a_rename(project, agent):
    agent.prompt()
    action = agent.shell("mv f moved; mkdir -p d/e; touch d/e/x d/e/y d/z top; echo G > g")
    agent.shell("mv g h")

    def changed(*paths, **request):
        done = undo(project, **request or {"action": action}, paths=paths, dry_run=True)
        assert done["kept"] == []
        return done["refusal"] or done["changed"]

    assert changed("moved") == changed("f") == ["f", "moved"]
    assert changed("d/e/") == ["d/e/x", "d/e/y"]
    assert changed("d/e/x", "./top") == ["d/e/x", "top"]
    assert changed("h") == changed("g") == ["h"]
    assert changed("h", prompt="u1") == ["g", "h"]
    assert changed("d/nothing") == "Nothing of a1 is left to undo in d/nothing."
    undo(project, action, paths=("d/z", "d/e"))
    assert sorted(os.listdir(project.root)) == ["h", "moved", "top"]
    undo(project, prompt="u1")
    assert texts(project) == FILES


def test_a_conflict_names_the_later_actions_and_offers_requests_that_work(project, agent):
    other = Agent(project, "two")
    agent.prompt()
    agent.edit({"f": "one\n2\n3\n4\n5\n", "g": "G\n"})
    other.prompt()
    other.edit({"f": "ONE\n2\n3\n4\n5\n", "made": "1\n"})
    other.edit({"f": "ONE\n2\n3\n4\nfive\n"})
    by_hand(project, {"made": "2\n"})
    agent.edit({"f": "ONE\n2\nthree\n4\nfive\n"})
    before = on_disk(project.root)

    refused = undo(project, prompt="last", session=agent.session.id)

    assert on_disk(project.root) == before
    assert [(each["path"], each["later"]) for each in refused["conflicts"]] == [("f", ("a2",))]
    assert [(offer["text"], offer["command"]) for offer in refused["offers"]] == [
        (
            "To take back a2 (prompt u2), a4 (external) too, which also changes made",
            "knockon undo --prompt u1 --also a2 --also a4",
        ),
        ("To undo the rest", "knockon undo --prompt u1 --path g"),
    ]
    assert undo(project, **refused["offers"][1]["request"])["changed"] == ["g"]
    assert undo(project, **refused["offers"][0]["request"])["complete"]
    assert texts(project) == FILES | {"f": "1\n2\n3\n4\nfive\n"}


def test_a_conflict_between_two_of_the_prompts_own_actions_names_the_other_work(project, agent):
    agent.prompt()
    agent.edit({"new": "1\n2\n3\n"})
    by_hand(project, {"new": "mine\n2\n3\n"})
    agent.edit({"new": "mine\n2\nthree\n"})

    (conflict,) = undo(project, prompt="u1")["conflicts"]

    assert conflict["reason"].startswith("Later, a2 changed new, which this action created.")
    assert conflict["later"] == ("a2",)


@pytest.mark.parametrize(
    "commands",
    [
        ["echo 1 > g; git commit -qam one", "echo 2 > h", "git add h", "git commit -qm two"],
        ["git checkout -qb topic; echo 1 > g; git commit -qam one"],
        ["git reset -q --hard HEAD~"],
        ["git checkout -q ahead", "echo 1 > g"],
        ["git merge -q ahead", "echo 1 > g; git commit -qam one"],
        ["git checkout -q --detach", "echo 1 > g; git commit -qa --amend -m one"],
    ],
)
def test_the_printed_git_command_puts_the_branch_back(project, agent, commands):
    shell(project, "git init -qb main; git add f; git commit -qm f; git add g; git commit -qm g")
    shell(project, "git checkout -qb ahead; echo u > up; git add up; git commit -qm up")
    shell(project, "git checkout -q main")
    where = "git symbolic-ref HEAD; git rev-parse HEAD; git status --porcelain"
    start = shell(project, where)
    agent.prompt()
    for command in commands:
        agent.shell(command)
    repository = on_disk(project.root / ".git")

    done = undo(project, prompt="u1")

    assert on_disk(project.root / ".git") == repository
    assert "up" not in done["changed"]
    shell(project, done["git"]["command"])
    assert (shell(project, where), texts(project)) == (start, FILES)


def test_no_reset_is_offered_that_would_drop_somebody_elses_commit(project, agent):
    shell(project, "git init -qb main; git add .; git commit -qm start")
    agent.prompt()
    agent.shell("echo 1 > g; git commit -qam one")
    shell(project, "echo mine > f; git commit -qam mine")
    agent.prompt()
    agent.shell("echo 1 > h; git stash -qu; git stash pop -q")

    assert undo(project, prompt="u2")["git"] is None
    advice = undo(project, prompt="u1")["git"]
    assert advice["text"].startswith("The branch was moved during a1, from ")
    assert "a reset would drop their commits" in advice["text"]
    assert advice["command"] == "git reflog"


@pytest.mark.parametrize("again", [{"prompt": "u1"}, {"action": "a1"}, {"since": "a1"}])
def test_a_second_undo_keeps_the_same_change_that_a_person_has_made_since(project, agent, again):
    agent.prompt()
    agent.edit({"g": "G\n", "new": "n\n"})
    undo(project, prompt="u1")
    by_hand(project, {"g": "G\n", "new": "n\n"})

    assert undo(project, **again)["refusal"].endswith("is left to undo.")
    assert texts(project) == FILES | {"g": "G\n", "new": "n\n"}


def test_an_offer_names_the_other_files_that_the_later_actions_would_take_along(project, agent):
    action = agent.edit({"g": "first\n"})
    by_hand(project, {"g": "second\n", "notes": "mine\n"})

    (offer,) = undo(project, action)["offers"]

    assert offer["text"] == "To take back a2 (external) too, which also changes notes"


def test_a_prompt_whose_last_call_was_interrupted_is_undone_by_the_offered_command(project, agent):
    agent.prompt()
    agent.edit({"g": "G\n"})
    call, _ = agent.begin()
    write(project.root, {"half": "done\n"})

    (offer,) = undo(project, prompt="last")["offers"]

    assert offer["command"] == "knockon undo --prompt u1 --force"
    assert offer["text"] == (
        "If a2 was interrupted, to end it and undo, "
        "with all that has changed in half since it began"
    )
    assert undo(project, **offer["request"], dry_run=True)["changed"] == ["g", "half"]
    assert call in project.runtime.recorder.running
    assert undo(project, **offer["request"])["complete"]
    assert texts(project) == FILES
    assert project.runtime.state.catalog.action(by_hand(project, {"f": ""})).tool == "external"


def test_force_is_not_offered_for_an_interrupted_call_that_overlapped_another(project, agent):
    agent.prompt()
    agent.begin()
    Agent(project, "two").edit({"theirs": ""})

    refused = undo(project, prompt="u1")

    assert refused["refusal"] == "a1 is still running. Undo it once it has ended."
    assert refused["offers"] == []


def test_force_does_not_undo_a_call_whose_process_is_alive(project):
    call = Call(tool="exec", pid=os.getpid())
    action = project.run(project.runtime.actions.begin(project.session, call)).id
    write(project.root, {"g": "G\n"})

    assert undo(project, action)["offers"] == []
    assert "is still running" in undo(project, action, force=True)["refusal"]


def test_no_git_command_is_given_for_a_path_that_the_actions_did_not_change(project, agent):
    agent.shell("git init -q; echo G > g; git add g; git commit -qm one")
    action = agent.shell("echo H > g; git commit -qam two")

    assert undo(project, action, dry_run=True)["git"]
    assert undo(project, action, paths=("f",))["git"] is None
