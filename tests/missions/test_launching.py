import json
import os
import stat
import sys
from pathlib import Path

import pytest

from knockon.missions.agents import launch as launching
from knockon.missions.agents.launch import host_of, launch
from knockon.schemas.settings.features import Profile
from knockon.schemas.settings.root import Config
from tests.support.projects import SHOP, until
from tests.support.sandboxing import both_isolations, contents, inside, running, watched
from tests.support.trees import write

PLAN = """
goal = "Describe the shop"
scope = ["README.md"]
acceptance = ["grep -q Open README.md"]
steps = [{ id = "describe", intent = "Say that it is open", touches = ["README.md"] }]
"""


def start(project, command, *, prompt="", timeout_s=60, env=None, **fields):
    profile = Profile(name="mine", command=command, **fields)
    terms = {"timeout_s": timeout_s, "transcript": project.root.parent / "transcript"}

    def work(sandbox):
        return launch(sandbox, profile, "plan", prompt, **terms)

    return inside(project, work, writable=False, env=env)


@pytest.mark.parametrize(
    ("command", "host"),
    [
        ("claude --model opus --allowedTools 'Bash(git *)'", "claude"),
        ("npx @openai/codex", "codex"),
        ("~/bin/gemini -m pro", "gemini"),
        ("LANG=C claude", "claude"),
        ("claude --model opus[1m] --disallowedTools mcp__*", "claude"),
        ("aider --model claude", ""),
        ("claude -p | tail -1", ""),
    ],
)
def test_a_host_is_recognised_unless_a_shell_has_to_run_it(command, host):
    assert host_of(Profile(name="mine", command=command)) == host


@both_isolations
def test_a_command_gets_the_prompt_and_the_stage_and_prints_the_document(watch, isolation):
    script = '#!/bin/sh\necho "$KNOCKON_STAGE $1 $(cat)"; echo "key $API_TOKEN" >&2\n'
    project = watched(watch, isolation, SHOP | {"my agent.sh": script})
    (project.root / "my agent.sh").chmod(0o755)

    done = start(
        project, "'./my agent.sh' 'a; b'", prompt="Café", env={"API_TOKEN": "hunter2hunter2"}
    )

    assert (done.text, done.fault, done.tokens, done.read) == ("plan a; b Café\n", "", None, None)
    transcript = project.root.parent / "transcript"
    assert transcript.read_text().startswith("plan a; b Café\n\n--- standard error ---\nkey ")
    assert "hunter2" not in transcript.read_text()
    assert stat.S_IMODE(transcript.stat().st_mode) == 0o600


@both_isolations
def test_a_crash_a_missing_program_and_endless_output_are_faults(watch, isolation, monkeypatch):
    project = watched(watch, isolation)
    monkeypatch.setattr(launching, "MAX_OUTPUT_MB", 1)
    monkeypatch.setattr(launching, "MAX_TRANSCRIPT_CHARS", 1000)

    assert [start(project, c).fault for c in ("echo oops >&2; exit 3", "no-such-agent", "yes")] == [
        "mine exited with 3: oops.",
        "mine could not start: there is no program no-such-agent to run. Install it, or correct "
        "the command.",
        "mine printed more than 1 MB, and was stopped.",
    ]
    assert (project.root.parent / "transcript").stat().st_size < 1100


@both_isolations
def test_an_agent_that_never_finishes_is_ended_with_all_that_it_started(watch, isolation):
    project, mark = watched(watch, isolation), f"601.{os.getpid()}"

    done = start(project, f"(setsid sleep {mark} &); sleep {mark}", timeout_s=2)

    assert done.fault == "mine did not finish within 2 s (missions.timeout_s)."
    until(lambda: not running(mark))


def test_an_agent_keeps_its_login_and_sessions_but_cannot_change_its_settings(watch):
    project, home = watched(watch), Path.home()
    kept = [".claude/.credentials.json", ".claude/projects/a", "codex/auth.json", ".mine/state"]
    fixed = [".claude/settings.json", ".claude/hooks/a", "codex/config.toml", ".profile"]
    thrown_away = [".claude.json", ".claude/shell-snapshots/a"]
    write(home, dict.fromkeys([*kept, *fixed, *thrown_away], "old\n"))
    before = contents(home)
    paths = " ".join([*kept, *fixed, *thrown_away, "codex/hooks.json"])

    command = f"cd; for path in {paths}; do echo new > $path; done; true"
    done = start(project, command, env={"CODEX_HOME": str(home / "codex")}, writable=("~/.mine",))

    assert done.fault == ""
    assert contents(home) == before | dict.fromkeys(kept, b"new\n")


@pytest.mark.parametrize("place", ["project/shop", "", "state/project"])
def test_a_profile_cannot_make_the_workspace_or_knockons_state_writable(watch, place):
    project = watched(watch)

    done = start(project, "true", writable=(str(project.root.parent / place),))

    assert "as writable, which would let its agent change" in done.fault


@both_isolations
def test_an_executor_is_one_action_and_reaches_the_inner_daemon_only_as_an_agent(watch, isolation):
    project = watched(watch, isolation)
    before = contents(project.root)
    command = (
        "echo Open >> README.md; knockon plan done >&2; "
        'knockon --json approve c1; cd "$KNOCKON_HOME"/*/; echo; echo *.sock'
    )
    profile = Profile(name="mine", command=command)
    config = Config.model_validate({"python": sys.executable, "observers": {"only": []}})
    terms = {"timeout_s": 120, "transcript": project.root.parent / "transcript"}

    async def work(sandbox):
        async with sandbox.watch(config) as daemon:
            assert (await daemon.post("/v1/plans", text=PLAN))["plan"]
            done = await launch(sandbox, profile, "execute", "", daemon=daemon, **terms)
            return done, await daemon.items("/v1/actions"), await daemon.get("/v1/plans/latest")

    done, actions, plan = inside(project, work)

    refusal, _, sockets = done.text.rpartition("\n\n")
    assert json.loads(refusal)["error"].startswith("This needs the operator role")
    assert sockets == "agent.sock\n"
    assert [(each["tool"], each["changed"]) for each in actions] == [("agent", ["README.md"])]
    assert [step["state"] for step in plan["steps"]] == ["done"]
    assert contents(project.root) == before
