"""Repetition is flagged only where it cannot be getting anywhere."""

import time

import pytest

import knockon
from knockon.runtime.recording.call_identity import is_polling
from tests.support.conduct import Hooks, decided, settle, shell
from tests.support.trees import write

FAILING = "echo no match in 0.$$s; exit 1"
THERE, BACK = "sed -i s/Shop/Store/ README.md", "sed -i s/Store/Shop/ README.md"
PATCH = "*** Begin Patch\n*** Update File: README.md\n@@\n-no such text\n+x\n*** End Patch\n"


def kinds(heard):
    marks = {"REFUSED": "x", "Knockon: paused": "P", "Knockon: a lo": "W", "Knockon: the pa": "R"}
    return "".join(
        next((mark for lead, mark in marks.items() if text.startswith(lead)), text or ".")
        for text in heard
    )


def repeat(project, command, times):
    return kinds([shell(project, command) for _ in range(times)])


@pytest.mark.parametrize("command", [FAILING, "sed -i s/absent/x/ README.md"])
def test_a_futile_call_is_warned_of_then_refused_until_the_workspace_changes(watch, command):
    project = watch(only=[])

    assert repeat(project, command, 7) == "..W.Pxx"
    assert shell(project, "echo other") == ""
    assert shell(project, THERE) == "Knockon: the pause is over. The workspace has changed."
    assert repeat(project, command, 2) == ".."
    assert project.stop() == ""

    assert decided(project)[:2] == [
        ("warn", "loop", "applied", False),
        ("pause", "loop", "applied", True),
    ]
    assert all(helped is not None for *_, helped in decided(project))
    assert project.runtime.checkpoints.live() == []


def test_a_pause_names_its_conditions_outlasts_a_restart_and_lifts_on_approval(watch):
    project = watch(only=[])
    repeat(project, "exit 1", 4)
    project.restart()
    repeat(project, "exit 1", 1)
    project.restart()

    assert shell(project, "exit 1") == (
        "REFUSED Knockon: paused for a loop. The same call (Bash: exit 1) has failed in the same "
        "way 5 times, in an unchanged workspace. That call is refused until another call changes "
        "the workspace, or a person runs `knockon approve c1` in their own terminal. Other calls "
        "still run."
    )
    assert [each.trigger for each in project.runtime.checkpoints.live()] == ["loop"]
    project.runtime.checkpoints.answer("c1", "proceed", "The database is up now.")

    assert shell(project, "exit 1").endswith("approved c1. Their note: The database is up now.")
    assert repeat(project, "exit 1", 5) == ".W.Px"
    assert decided(project)[2] == ("resume", "person", "applied", False)


def test_a_rejected_pause_holds_until_somebody_edits_a_file(watch):
    project = watch(only=[])
    repeat(project, FAILING, 5)
    project.runtime.checkpoints.answer("c1", "modify", "Read it first.")

    assert shell(project, FAILING).endswith("rejected checkpoint c1. Their note: Read it first.")
    write(project.root, {"README.md": "Mended by hand\n"})
    assert repeat(project, FAILING, 1) == "R"


def test_other_calls_in_between_do_not_hide_a_loop_and_a_heeded_warning_helped(watch):
    project = watch(only=[])
    heard = [shell(project, each) for n in range(3) for each in (f"echo {n}", FAILING)]
    shell(project, THERE)

    assert kinds(heard) == ".....W"
    assert decided(project) == [("warn", "loop", "applied", True)]


def test_failures_that_differ_or_follow_edits_are_no_loop(watch):
    project = watch(only=[])

    assert repeat(project, "echo attempt $$; exit 1", 6) == "......"
    for n in range(6):
        assert shell(project, f"echo {n} > notes.txt") + shell(project, FAILING) == ""


def test_polling_is_never_flagged_as_a_loop(watch):
    project = watch(only=[])
    for command in ("test -f done", "sleep 0; exit 1", "cat job.log", "echo pending"):
        assert repeat(project, command, 10) == "." * 10
    shell(project, "true", background=True)
    assert repeat(project, FAILING, 10) == "." * 10

    settle(project, project.runtime.actions.abandon(lambda action: action.background))
    assert repeat(project, FAILING, 3) == "..W"


@pytest.mark.parametrize(
    ("command", "polls"),
    [
        ("kill -0 123", True),
        ("cd x && /usr/bin/curl -f localhost:1", True),
        ("sh -c '[ -e done ]'", True),
        ("ps aux | grep job", True),
        ("timeout 5 gh run view 1 --exit-status", True),
        ("pytest -q 2>&1 | tail -5", False),
        ("npm test -- cart", False),
        ("cat > a.py <<EOF\nx\nEOF", False),
        ("python docker.py", False),
    ],
)
def test_commands_that_ask_after_something_are_told_from_work(command, polls):
    assert is_polling("Bash", command) == polls


def test_a_long_wait_earns_one_warning_and_never_a_pause(watch):
    project = watch(only=[], config="adaptation.poll_s = 0.05")
    shell(project, "test -f done")
    time.sleep(0.05)

    assert repeat(project, "test -f done", 9) == ".W......."
    assert decided(project) == [("warn", "loop", "applied", None)]


def test_editing_back_and_forth_is_warned_of_then_refused(watch):
    project = watch(only=[])

    assert kinds([shell(project, each) for each in [THERE, BACK] * 3]) == "..W.Px"
    assert kinds([shell(project, "echo new >> README.md"), shell(project, BACK)]) == "R."
    assert [kind for kind, *_ in decided(project)] == ["warn", "pause", "resume"]


def test_tries_that_are_reverted_undone_or_overwritten_are_no_cycle(watch):
    project = watch(only=[])
    for word in ("One", "Two", "Three"):
        shell(project, f"sed -i s/Shop/{word}/ README.md")
        shell(project, f"sed -i s/{word}/Shop/ README.md")
    for _ in range(3):
        shell(project, THERE)
        last = f"a{project.runtime.state.catalog.count('action')}"
        settle(project, project.runtime.undoer.undo(last))
        shell(project, THERE)
        write(project.root, {"README.md": "# Shop\n"})
    for _ in range(3):
        shell(project, "echo 1 > scratch")
        shell(project, "rm scratch")

    assert decided(project) == []


def test_observe_mode_lets_a_loop_run(watch):
    assert repeat(watch(only=[], config='mode = "observe"'), FAILING, 7) == "......."


def fail_an_edit(host, hooks, attempt):
    """The events that each host really sends when an edit does not match."""
    edit = {"file_path": "README.md", "old_string": "no such text", "new_string": "x"}
    if host == "claude":
        error = "<tool_use_error>String to replace not found in file.</tool_use_error>"
        call = hooks.tool("Edit", **edit) | {"tool_response": error}
        return hooks.fire("PostToolBatch", tool_calls=[call])
    if host == "codex":
        return hooks.fire("PreToolUse", **hooks.tool("apply_patch", command=PATCH))
    call = hooks.tool("replace", **edit, instruction=f"Try {attempt}")
    if (refusal := hooks.fire("BeforeTool", **call))[0]:
        return refusal
    response = {"llmContent": "Could not find an exact match", "error": {"message": "No match"}}
    return hooks.fire("AfterTool", **call, tool_response=response)


@pytest.mark.parametrize(
    ("host", "expected"),
    [("claude", "..W.PPPPPP"), ("codex", "...W.xxxxx"), ("gemini", "..W.Pxxxxx")],
)
def test_ten_failing_edits_are_flagged_however_the_host_reports_them(watch, host, expected):
    project = watch(only=[])
    hooks = Hooks(host, project)

    replies = [fail_an_edit(host, hooks, attempt) for attempt in range(10)]

    assert kinds(["REFUSED" if kind == "deny" else text for kind, text in replies]) == expected
    assert [kind for kind, *_ in decided(project)] == ["warn", "pause"]


def test_exec_and_the_library_are_paused_too_but_not_for_calls_without_input(make_project):
    project = make_project(config="adaptation = { loop_warn = 2, loop_pause = 3 }").start()

    said = [project.cli("exec", "--", "false", code=None).stderr for _ in range(4)]
    assert kinds(said[:3]) == ".WP"
    assert "paused for a loop" in said[3]
    assert project.log()[-1]["result"] == "denied"

    @project.sidecar.tool
    def edit(path, old):
        (project.root / path).read_text().index(old)

    for _ in range(4):
        with pytest.raises(KeyError), project.sidecar.action("edit"):
            raise KeyError
    assert len(project.json("checkpoints")) == 1
    for error in (ValueError, ValueError, ValueError, knockon.Denied):
        with pytest.raises(error):
            edit("README.md", "no such text")
    assert "Knockon: a loop." in project.sidecar.feedback()
