"""Hooks for Codex and Gemini CLI, those of version 0.1, and what `doctor` makes of them."""

import json
import os
import shlex
import subprocess
import sys
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.client.dialects import HOSTS
from knockon.client.hook import HOLD_LIMIT_S, STOP_LIMIT_S
from knockon.errors import KnockonError
from knockon.hosts.install import jsonc
from knockon.hosts.install.layouts import LAYOUTS
from knockon.hosts.install.one_run import hooked
from knockon.hosts.install.settings import (
    attach,
    detach,
    hook_command,
    installed_hooks,
    with_hooks,
    without_hooks,
)
from tests.support.hosts import Host
from tests.support.trees import write

COMMENTED = (
    '\ufeff// Ours\r\n{\r\n\t"url": "http://x/*", /* a, b */\r\n\t"hooks": {\r\n'
    '\t\t"disabled": ["old"],\r\n\t\t"BeforeTool": [\r\n'
    '\t\t\t{"hooks": [{"type": "command", "command": "mine"}]} // Keep\r\n\t\t]\r\n\t}\r\n}\r\n'
).encode()


@pytest.fixture
def places(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path))
    (tmp_path / "it's $HOME").mkdir()
    return tmp_path / "it's $HOME", tmp_path / "state"


def launch(places, command, run="key"):
    return hooked(shlex.split(command), *places, cwd=places[0], run=run)


def hooks_checks(project, **options):
    checks = project.json("doctor", **options)["checks"]
    return [(each["status"], each["detail"]) for each in checks if each["name"] == "hooks"]


def test_comments_and_line_ends_survive_attaching_editing_and_detaching(places):
    write(places[0], {".gemini/settings.json": COMMENTED})

    path = attach(*places, "gemini")
    attached = path.read_bytes()
    detach(*places, "gemini")

    assert all(comment in attached for comment in (b"// Ours", b"/* a, b */", b"// Keep"))
    assert attached.count(b"\n") == attached.count(b"\r\n")
    assert path.read_bytes() == COMMENTED
    for edit in [(b"// Keep", b"// Mind"), (b"http:", b"https:")]:
        write(places[0], {".gemini/settings.json": COMMENTED})
        path.write_bytes(attach(*places, "gemini").read_bytes().replace(*edit))
        detach(*places, "gemini")
        assert path.read_bytes() == COMMENTED.replace(*edit)


@settings(max_examples=40, deadline=None)
@given(st.data())
def test_hooks_go_into_and_out_of_any_layout_and_every_comment_stays(data):
    group = '{ "hooks" : [ { "command" : "a//b" } , { "command" : "}" } ] }'
    shapes = ["{ }", '{ "hooks" : { } }', f'{{ "hooks" : {{ "Stop" : [ {group} ] }} , "a" : 1 }}']
    gaps = st.sampled_from(["", " ", "\n  ", "\r\n\t", '/* ,"] */', "// ,{\n"])
    text = "".join(token + data.draw(gaps) for token in data.draw(st.sampled_from(shapes)).split())
    value = with_hooks(json.loads(jsonc.without_comments(text)), "knockon/client/shim.py")

    for wanted in (value, without_hooks(value)):
        changed = jsonc.rewrite(text, wanted)
        assert json.loads(jsonc.without_comments(changed)) == wanted
        assert jsonc.comments(changed) == jsonc.comments(text)
        text = changed


@pytest.mark.parametrize("host", HOSTS)
def test_a_host_waits_longer_than_the_shim_and_detach_leaves_nothing(places, host):
    attach(*places, host)

    unit = 1000 if host == "gemini" else 1
    timeouts = {event: each["timeout"] / unit for event, each in installed_hooks(places[0], host)}
    assert (timeouts.get("PreToolUse") or timeouts["BeforeTool"]) > HOLD_LIMIT_S > 500
    assert (timeouts.get("Stop") or timeouts["AfterAgent"]) > STOP_LIMIT_S
    assert detach(*places, host)
    assert not list(places[0].iterdir())


def test_gemini_finds_no_variable_to_expand_in_a_path(places):
    command = hook_command(*places, "gemini")

    assert "$HOME" not in command
    assert str(places[0]) in shlex.split(command)


def test_attaching_again_does_not_move_the_hooks_that_codex_trusts(places):
    path = attach(*places, "codex")
    document = json.loads(path.read_text())
    document["hooks"]["Stop"].append({"hooks": [{"type": "command", "command": "mine"}]})
    path.write_text(json.dumps(document))

    assert attach(*places, "codex").read_text() == json.dumps(document)


def test_a_run_of_codex_keeps_the_users_flags_and_vouches_only_for_its_own_hooks(places):
    mine = """'hooks.Stop=[{hooks=[{type="command",command="mine"}]}]'"""
    with launch(places, f"npx @openai/codex -c a=1 exec --config {mine} task") as started:
        *before, flag, value, task = started.argv

    hooks = tomllib.loads(value)["hooks"]
    assert (len(before), flag, task) == (7, "-c", "task")
    assert hooks["Stop"][0]["hooks"] == [{"type": "command", "command": "mine"}]
    assert [key for key in hooks["state"] if ":stop:" in key] == [
        "/<session-flags>/config.toml:stop:1:0"
    ]
    with pytest.raises(KnockonError, match="Correct that value"):
        launch(places, "codex -c hooks.Stop=[").__enter__()


def test_geminis_extension_acts_only_in_its_run_and_a_killed_runs_is_swept_up(places, tmp_path):
    extensions = tmp_path / ".gemini/extensions"
    crash = (
        "import os\nfrom knockon.hosts.install.one_run import installed\n"
        "with installed('echo fired', 'killed'): os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", crash])
    left = json.loads((extensions / "knockon-run-killed/hooks/hooks.json").read_text())
    command = left["hooks"]["BeforeTool"][0]["hooks"][0]["command"]

    for run, output in [("killed", b"fired\n"), ("other", b"")]:
        env = {"GEMINI_CLI_KNOCKON_RUN": run}
        assert subprocess.run(command, shell=True, env=env, capture_output=True).stdout == output
    with launch(places, "gemini -e none", "one") as one, launch(places, "gemini", "two") as two:
        assert sorted(os.listdir(extensions)) == ["knockon-run-one", "knockon-run-two"]
    assert one.argv == ["gemini", "--extensions", "knockon-run-one", "-e", "none"]
    assert two.argv == ["gemini"]
    assert os.listdir(extensions) == []


def test_attached_hooks_count_again_once_the_run_that_doubled_them_is_over(make_project):
    project = make_project().start()
    run = project.connection.post("/v1/sessions", host="run", key="key", pid=os.getpid())["id"]
    own, attached = Host("gemini", project, run="key"), Host("gemini", project)

    for host in (own, attached):
        host.fire("before", **host.shell("make during"))
    project.connection.post(f"/v1/sessions/{run}/end")
    attached.fire("before", **attached.shell("make resumed"))

    assert [action["input"] for action in project.log()] == ["make during", "make resumed"]


def test_hooks_of_version_0_1_are_still_sound_and_a_run_does_not_double_them(make_project):
    project = make_project()
    places, path = (project.root, project.connection.state), project.root / LAYOUTS["claude"].file
    older = hook_command(*places, long_holds=False)
    write(project.root, {path: json.dumps(with_hooks({}, older, long_holds=False))})
    backup = {"content": b"{ }".hex(), "folder": True}
    write(places[1], {"claude-settings.backup": json.dumps(backup)})

    assert older.endswith(f" claude {places[0]} {places[1]}; }} 2>/dev/null || true")
    assert [status for status, _ in hooks_checks(project)] == ["warning"]
    with launch(places, "claude") as started, open(started.argv[2]) as flagged:
        assert json.load(flagged) == json.loads(path.read_text())
    assert detach(*places)
    assert path.read_bytes() == b"{ }"


def test_doctor_tries_each_hosts_command_records_nothing_and_runs_no_foreign_one(make_project):
    project = make_project().start()
    paths = {host: attach(project.root, project.connection.state, host) for host in HOSTS}

    assert [(status, detail.partition("yet. ")[2]) for status, detail in hooks_checks(project)] == [
        ("warning", LAYOUTS[host].trust) for host in HOSTS
    ]
    assert "No session has run" in project.cli("report", code=2).stderr

    Host("codex", project).fire("SessionStart")
    paths["claude"].write_text(paths["claude"].read_text().replace("|| true", "; touch ran"))
    paths["gemini"].write_text(paths["gemini"].read_text().replace("AfterAgent", "Notification"))
    claude, codex, gemini = hooks_checks(project, code=1)

    assert (claude[0], "for another install" in claude[1]) == ("failed", True)
    assert not (project.root / "ran").exists()
    assert (codex[0], "Codex last ran it at" in codex[1]) == ("ok", True)
    assert gemini == (
        "failed",
        ".gemini/settings.json lacks the hooks for AfterAgent. Run `knockon attach gemini` again.",
    )
