"""The `plan` commands, against a real daemon."""

import asyncio
import contextlib
import json
import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest

from knockon.client.state_folder import is_running
from tests.support.claude_hooks import Host, feedback
from tests.support.mcp_peers import sdk_client, text
from tests.support.projects import until
from tests.support.trees import write

CART = {
    "src/cart.py": "def total(prices):\n    return sum(prices)\n",
    "src/receipt.py": "from cart import total\n",
    "tests/test_cart.py": (
        "import cart\n\n\ndef test_sum():\n"
        "    add = getattr(cart, 'subtotal', None) or cart.total\n    assert add([1, 2]) == 3\n"
    ),
}
EXAMPLE = """\
goal = "Rename total() to subtotal()"
scope = ["src/**", "tests/**"]
off_limits = ["migrations/**"]
acceptance = ["python -m pytest -q"]                 # must pass at the end
invariants = ["python -c 'import cart'"]             # must pass after every step
adapt = ["reorder", "insert", "remove"]
risks = ["Outside callers use the old name"]
rollback = "undo"                                    # or "escalate"
budget = { minutes = 30, actions = 200 }

[[steps]]
id = "rename"
intent = "Rename the function"
touches = ["src/cart.py"]
creates = []                                         # those of `touches` that do not exist yet
symbols = ["src/cart.py::total"]
after = []
run = "sed -i 's/def total/def subtotal/' src/cart.py"
done_when = "grep -q 'def subtotal' src/cart.py"
"""


def write_plan(project, *steps):
    plan = {"goal": "Write notes", "scope": ["notes/**"], "acceptance": ["ls notes/*"]}
    write(project.root, {"plan.json": json.dumps(plan | {"steps": steps}, indent=1)})


def noting(name, first="true", **fields):
    """A step that appends its name to a file of its own, so that a repeat shows."""
    path = f"notes/{name}"
    run = f"{first} && mkdir -p notes && echo {name} >> {path}"
    step = {"id": name, "intent": f"Note {name}", "touches": [path], "creates": [path], "run": run}
    return step | fields


def meeting(mine, other):
    """Shell text that makes one file and waits for another. It fails if that never comes."""
    mine, other = shlex.quote(str(mine)), shlex.quote(str(other))
    return (
        f"echo >> {mine}; for i in $(seq 600); do test -e {other} && break; sleep 0.1; done; "
        f"test -e {other}"
    )


def states(plan):
    return {step["id"]: step["state"] for step in plan["steps"]}


def notes(project):
    return {path.name: path.read_text() for path in project.root.glob("notes/*")}


@contextlib.contextmanager
def running(project, stdin=subprocess.DEVNULL):
    argv = [sys.executable, "-P", "-m", "knockon", "plan", "run", "plan.json", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=project.root, stdin=stdin, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_example_plan_is_checked_run_shown_reported_replayed_and_undone(make_project):
    project = make_project(CART | {"plan.toml": EXAMPLE}, only=["syntax"])
    env = os.environ | {"PYTHONPATH": "src"}

    checked = project.cli("plan", "check", "plan.toml", env=env).stdout
    assert "  src/receipt.py imports src/cart.py::total  (step rename)\n" in checked
    assert checked.endswith("plan.toml is a valid plan.\n")

    ran = project.cli("plan", "run", "plan.toml", env=env).stdout
    assert ran.startswith("Running plan p1: Rename total() to subtotal()\n")
    assert "  done        rename  Rename the function  → src/cart.py  (a1" in ran
    assert "\nPlan p1 completed: 1 of 1 step done\n" in ran
    assert "\nAcceptance  passes\n" in ran
    assert (project.root / "src/cart.py").read_text().startswith("def subtotal(")
    assert not is_running(project.connection.state)

    shown = project.json("plan", "show")
    assert (shown["state"], shown["revisions"]) == ("completed", [])
    assert states(shown) == {"rename": "done"}

    project.start()
    assert "Risks       Outside callers use" in project.cli("plan", "show", "p1").stdout
    assert "  plan p1 completed, 1 of 1 step done" in project.cli("status").stdout
    assert " [rename] sed -i " in project.cli("log").stdout
    assert "\nStep      rename, of plan p1\n" in project.cli("show", "a1").stdout
    assert (
        "## Plan\n\n"
        "- Goal: Rename total() to subtotal()\n"
        "- p1 completed, 1 of 1 step done.\n"
        "- Acceptance: passes.\n\n"
        "## Steps\n\n"
        "- `rename` (done, a1): Rename the function\n\n"
    ) in project.cli("report", "--all").stdout
    assert project.cli("plan", "replay").stdout.endswith(": no difference.\n")

    clash = project.replace("src/cart.py", "def subtotal", "def add_up")
    assert "src/cart.py" in project.cli("plan", "stop", "--undo", code=1).stderr
    project.undo(clash.id)
    assert project.cli("plan", "stop", "--undo").stdout.startswith("Plan p1 stopped")
    assert (project.root / "src/cart.py").read_text() == CART["src/cart.py"]


def test_an_invalid_plan_is_refused_with_every_fault_and_nothing_runs(make_project):
    faulty = (
        EXAMPLE.replace("after = []", 'after = ["missing"]').replace("::total", "::totl")
        + '\n[[steps]]\nid = "stray"\nintent = "Leave the scope"\ntouches = ["knockon.toml"]\n'
        + 'run = "touch ran"\n'
    )
    project = make_project(CART | {"plan.toml": faulty, "broken.toml": "goal = \n"}).start()

    faults = project.json("plan", "check", "plan.toml", code=1)["faults"]
    assert [fault["line"] for fault in faults] == [16, 17, 24, 25]
    refused = project.cli("plan", "run", "plan.toml", "--json", code=2)
    assert refused.stderr.splitlines() == [
        *(f"plan.toml:{f['line']}: error: {f['place']}: {f['message']}" for f in faults),
        "knockon: plan.toml has 4 faults, so nothing was run.",
    ]
    assert json.loads(refused.stdout)["faults"] == faults

    assert project.cli("plan", "check", "none.toml", code=2).stderr == (
        "knockon: Cannot read none.toml: No such file or directory. "
        "Name a plan's TOML or JSON file.\n"
    )
    assert "broken.toml:1: error: " in project.cli("plan", "check", "broken.toml", code=2).stdout
    assert project.connection.get("/v1/plans")["items"] == project.log() == []


def test_a_plan_as_people_save_it_runs_and_its_text_stays_text(make_project, tmp_path):
    plan = (
        'goal = "Café \\u001b[2J [red]crème[/]"\nscope = ["mes données/**"]\n'
        "acceptance = [\"grep -qx thé 'mes données/été 1.txt'\"]\n\n"
        '[[steps]]\nid = "the"\nintent = "Thé \\u001b]0;x\\u0007 <b>"\n'
        'touches = ["mes données/été 1.txt"]\n'
        'run = """\ncd \'mes données\'\necho thé > \'été 1.txt\'\n"""\n'
    )
    saved = plan.replace("\n", "\r\n").encode("utf-8-sig")
    files = {"mes données/été 1.txt": "café\n", "mon plan é.toml": saved}
    project = make_project(files, name="mon projet").start()

    ran = project.cli("plan", "-C", project.root, "run", "mon plan é.toml", cwd=tmp_path)

    assert (project.root / "mes données/été 1.txt").read_bytes() == "thé\n".encode()
    for shown in (ran, project.cli("plan", "show"), project.cli("report")):
        assert "Café \\x1b[2J [red]crème[/]" in shown.stdout
        assert shown.stdout.replace("\n", "").isprintable()


def test_a_revision_is_shown_as_it_happens_and_afterwards_with_its_evidence(make_project):
    project = make_project({}, config="[adaptation]\nparallel = 1\n").start()
    write_plan(project, noting("copy", "cat notes/source"), noting("source"))

    ran = project.cli("plan", "run", "plan.json", "--json")
    shown = project.cli("plan", "show").stdout

    (revision,) = json.loads(ran.stdout)["revisions"]
    assert f"\n  reorder     {revision['reason']}" in ran.stderr
    assert (
        f"\nRevisions\n  reorder     {revision['reason']}  (helped)\n"
        f"              d1, trigger: signal; evidence: {revision['evidence'][0]}\n"
    ) in shown
    assert "\n  copy needs source  (strength " in shown


def test_independent_steps_run_at_the_same_time(make_project, tmp_path):
    project = make_project({})
    left, right = tmp_path / "left", tmp_path / "right"
    write_plan(project, noting("a", meeting(left, right)), noting("b", meeting(right, left)))

    plan = project.json("plan", "run", "plan.json")

    assert [(step["state"], step["attempts"]) for step in plan["steps"]] == [("done", 1)] * 2
    assert notes(project) == {"a": "a\n", "b": "b\n"}


@pytest.mark.parametrize("blow", ["kill the daemon", "kill the command", "terminate the command"])
def test_a_plan_cut_off_in_a_step_resumes_and_repeats_no_finished_one(make_project, tmp_path, blow):
    project = make_project({})
    first, midway, release = tmp_path / "first", tmp_path / "midway", tmp_path / "release"
    write_plan(
        project,
        noting("a", f"echo ran >> {shlex.quote(str(first))}"),
        noting("b", meeting(midway, release), after=["a"]),
    )

    with running(project) as process:
        until(midway.exists)
        if blow == "kill the daemon":
            project.kill()
        else:
            process.send_signal(signal.SIGKILL if blow == "kill the command" else signal.SIGTERM)
        document, said = process.communicate(timeout=60)
    if blow != "kill the command":
        assert (process.returncode, json.loads(document)["state"]) == (1, "interrupted")
        assert "`knockon plan run plan.json` resumes the plan" in said
        assert ("daemon stopped" in said) == (blow == "kill the daemon")
    assert project.connection.await_end(30)
    assert notes(project) == {"a": "a\n"}

    release.touch()
    # The step that was cut off had written outside its copy.
    assert "Paused until c1" in project.cli("plan", "run", "plan.json", code=1).stdout
    project.cli("approve", "c1")
    resumed = project.cli("plan", "run", "plan.json").stdout

    assert resumed.startswith("Resuming plan p1: ")
    assert notes(project) == {"a": "a\n", "b": "b\n"}
    assert first.read_text() == "ran\n"


ASKS = '[[gate.rules]]\ncommand = "echo b"\ndecision = "ask"\nreason = "It is contested."\n'


def test_a_checkpoint_pauses_the_plan_until_it_is_approved(make_project):
    project = make_project({}, config=ASKS)
    write_plan(project, noting("a"), noting("b", after=["a"]))

    assert project.cli("plan", "run", "plan.json", code=1).stdout.endswith(
        "Paused until c1 is answered. After `knockon approve c1`, `knockon plan run plan.json` "
        "resumes the plan. `knockon reject c1` stops it.\n"
    )
    assert "b" not in notes(project)
    waiting = project.start(borrow=True).cli("checkpoints").stdout
    assert "It is contested." in waiting
    assert waiting.endswith("go on as proposed; `knockon reject c1` stops the plan.\n")
    assert project.cli("approve", "c1").stdout.startswith("Approved c1. The plan may go on as ")
    assert "b" not in notes(project)

    assert project.json("plan", "run", "plan.json")["id"] == "p1"
    assert notes(project) == {"a": "a\n", "b": "b\n"}
    assert "## Adaptations\n\n- d1 escalate" in project.cli("report").stdout


def test_at_a_terminal_the_question_is_asked_and_no_stops_the_plan(make_project):
    project = make_project({}, config=ASKS)
    write_plan(project, noting("b"))
    keyboard, terminal = pty.openpty()

    with open(keyboard, "wb", 0) as keys, open(terminal) as stdin, running(project, stdin) as asker:
        keys.write(b"perhaps\nn\n")
        document, said = asker.communicate(timeout=60)

    assert said.count("Go on as proposed? `n` stops the plan. [y/n] ") == 2
    assert (asker.returncode, json.loads(document)["state"], notes(project)) == (1, "stopped", {})


def write_agents_plan(project):
    write_plan(
        project,
        {"id": "draft", "intent": "Draft the note", "done_when": "grep -q drafted notes/a"},
        {"id": "polish", "intent": "Polish the note", "after": ["draft"]},
    )


def test_a_loaded_plan_briefs_the_agent_and_keeps_it_in_scope(make_project):
    project = make_project({"notes/a": "", "README.md": "# Notes\n"})
    write_agents_plan(project)

    assert "Draft the note" in project.cli("plan", "load", "plan.json").stdout
    assert is_running(project.connection.state)

    host = Host(project)
    assert "Draft the note" in feedback(host.fire("UserPromptSubmit", prompt="Follow the plan"))
    stray = {"file_path": str(project.root / "README.md"), "content": ""}
    denied = host.before("1", tool_name="Write", tool_input=stray)["hookSpecificOutput"]
    assert denied["permissionDecision"] == "deny"
    assert "scope" in denied["permissionDecisionReason"]

    caught = host.call("2", {"README.md": "# Mine\n"}, "python tidy.py")
    assert "README.md" in caught
    assert "scope" in caught
    host.call("3", {"README.md": "# Notes\n"}, "python untidy.py")

    assert "grep -q drafted" in project.cli("plan", "done", code=1).stdout
    told = host.call("4", {"notes/a": "drafted\n"}, "python draft.py")
    assert "Polish the note" in told + project.cli("plan", "done", "draft").stdout
    assert project.log()[-1]["step"] == "draft"

    refused = project.cli("exec", "--", "knockon", "plan", "stop", code=1).stderr
    assert "only the operator may do" in refused
    assert project.json("plan", "stop")["state"] == "stopped"


def test_an_agent_follows_a_plan_through_the_mcp_tool(make_project):
    project = make_project({"notes/a": ""}).start()
    write_agents_plan(project)

    async def converse():
        async with sdk_client(project) as client:

            async def use(*, fails=False, **arguments):
                result = await client.call_tool("plan", arguments)
                assert result.is_error == fails, text(result)
                return text(result)

            assert (await use()).startswith("No plan is loaded")
            briefing = project.json("plan", "load", "plan.json")["briefing"]
            shown = await use()
            assert "\n- polish [pending]: Polish the note\n" in shown
            assert shown.endswith(briefing)

            assert "give `done: true`" in await use(step="draft", fails=True)
            assert "grep -q drafted" in await use(done=True, fails=True)
            write(project.root, {"notes/a": "drafted\n"})
            assert "Polish the note" in await use(done=True, step="draft")
            await use(done=True)

    asyncio.run(converse())

    until(lambda: project.connection.get("/v1/plans/latest")["state"] == "completed")
