"""Who gets a change where Codex and Gemini CLI leave out an id or an event."""

import subprocess
import sys
import time

from knockon.hosts.hook import PARALLEL_LAUNCH_S
from knockon.hosts.payloads import read_edit
from knockon.schemas.calls import Draft, Swap
from tests.support.hosts import Host
from tests.support.trees import write

PATCH = "*** Begin Patch\n*** Update File: README.md\n@@\n-# Shop\n+# Store\n*** End Patch\n"


def story(project):
    return [(a["input"], a["result"], a["changed"], a["ambiguous_with"]) for a in project.log()]


def work(host, call, files, **fields):
    assert host.fire("before", **call) is None
    write(host.project.root, files)
    return host.fire("after", **call, **fields)


def shell_says(text):
    return {"tool_response": {"llmContent": f"<untrusted_context>\n{text}\n</untrusted_context>"}}


def test_a_patch_that_failed_does_not_get_the_next_calls_change(make_project):
    host = Host("codex", make_project().start())
    wrapper = host.shell("apply_patch < fix")
    nested = {"parent_tool_use_id": wrapper["tool_use_id"]}

    host.fire("before", **wrapper)
    host.fire("before", **host.tool("apply_patch", command=PATCH), **nested)
    work(host, host.shell("make"), {"README.md": "# Made\n"})

    assert story(host.project) == [
        ("apply_patch < fix", "unknown", [], []),
        ("README.md", "unknown", [], []),
        ("make", "ok", ["README.md"], []),
    ]


def test_a_command_that_codex_left_running_keeps_the_files_that_it_names(make_project):
    host = Host("codex", make_project().start())

    host.fire("before", **host.shell("make slow.txt"))
    time.sleep(PARALLEL_LAUNCH_S)
    work(host, host.shell("make quick.txt"), {"quick.txt": "", "slow.txt": ""})
    host.fire("stop")

    assert story(host.project) == [
        ("make slow.txt", "unknown", ["slow.txt"], []),
        ("make quick.txt", "ok", ["quick.txt"], []),
    ]


def test_geminis_overlapping_calls_are_paired_by_their_input(make_project):
    host = Host("gemini", make_project().start())
    slow, quick = host.shell("make slow"), host.shell("make quick")

    host.fire("before", **slow)
    work(host, quick, {"unclear.txt": ""}, **shell_says("Output: Exit Code: 9\nno\nExit Code: 2"))
    write(host.project.root, {"slow.txt": ""})
    host.fire("after", **host.shell("make rewritten"), **shell_says("Output: Exit Code: 9\nyes"))

    assert story(host.project) == [
        ("make slow", "ok", ["slow.txt", "unclear.txt"], ["a2"]),
        ("make quick", "failed", ["unclear.txt"], ["a1"]),
    ]
    assert [action["exit_code"] for action in host.project.log()] == [0, 2]


def test_a_call_that_gemini_refused_is_over_at_its_next_request_but_a_subagents_is_not(
    make_project,
):
    host = Host("gemini", make_project().start())
    inner = host.shell("make inner")

    host.fire("before", **host.shell("make refused"))
    host.fire("PreCompress")
    host.fire("before", **host.tool("invoke_agent", prompt="Help."))
    host.fire("before", **inner)
    host.fire("PreCompress")
    write(host.project.root, {"inner.txt": ""})
    host.fire("after", **inner)

    assert story(host.project) == [
        ("make refused", "unknown", [], []),
        ("Help.", "running", [], []),
        ("make inner", "ok", ["inner.txt"], []),
    ]


def test_geminis_background_job_ends_with_its_process(make_project):
    host = Host("gemini", make_project().start())
    argv = [sys.executable, "-S", "-c", "import sys; sys.stdin.read()"]

    with subprocess.Popen(argv, stdin=subprocess.PIPE) as job:
        moved = shell_says(f"Command moved to background (PID: {job.pid}). Output hidden.")
        work(host, host.shell("make late.txt", is_background=True), {}, **moved)
        host.fire("stop")
        write(host.project.root, {"late.txt": ""})
    work(host, host.shell("make"), {"next.txt": ""})

    assert story(host.project) == [
        ("make late.txt", "unknown", ["late.txt"], []),
        ("make", "ok", ["next.txt"], []),
    ]


def test_the_gate_sees_what_an_edit_would_write():
    swap = {"old_string": "a\r\n", "new_string": "b\r\n"}
    created = {"edits": [{"old_string": "", "new_string": "a\n"}, swap]}

    assert read_edit("f", {"content": ""}) == (Draft(path="f", content=""),)
    assert read_edit("f", swap | {"allow_multiple": True}) == (
        Draft(path="f", swaps=(Swap(old="a\n", new="b\n", everywhere=True),)),
    )
    assert read_edit("f", created) == (
        Draft(path="f", content="a\n", swaps=(Swap(old="a\n", new="b\n"),)),
    )
    assert read_edit("f", {"edits": [swap, None]}) == read_edit("f", {"new_source": ""}) == ()
