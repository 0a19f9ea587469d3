"""Passwords reach the broker, and neither a command line nor the state folder."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from knockon.client.state_folder import last_daemon
from knockon.daemon.kept_settings import keep_settings, kept_settings, lacking_secrets
from knockon.schemas.settings.root import Config
from tests.support.disk import events_as_stored
from tests.support.projects import until


@pytest.fixture
def url(broker):
    broker.start(users={"ci": "DUMMY@pw"})
    return broker.url.replace("//", "//ci:DUMMY%40pw@")


def command_lines(pid):
    process = psutil.Process(pid)
    return " ".join(word for each in (process, *process.children(True)) for word in each.cmdline())


def files_with_passwords(project):
    files = (path for path in project.connection.state.rglob("*") if path.is_file())
    contents = {path.name: path.read_bytes() for path in files}
    if "log.sqlite" in contents:
        contents["the log's events"] = events_as_stored(project.connection.state)
    return [name for name, content in contents.items() if b"DUMMY" in content]


def has_published(project):
    return project.connection.post("/v1/exports/flush", timeout_s=60)["flushed"]


@pytest.mark.parametrize(
    ("arguments", "sign"),
    [
        ("start --foreground --mqtt {}", "watching"),
        ("signals --mqtt={}", "Following"),
        ("run --mqtt {} -- cat -", ""),
    ],
)
def test_a_command_logs_in_with_a_password_that_ps_does_not_show(
    url, make_project, tmp_path, arguments, sign
):
    project = make_project({})
    argv = [sys.executable, "-P", "-m", "knockon", *arguments.format(url).split()]
    said = tmp_path / "said"
    with (
        said.open("w") as output,
        subprocess.Popen(
            argv, cwd=project.root, stdin=subprocess.PIPE, stdout=output, stderr=output
        ) as process,
    ):
        try:
            if "run" in argv:
                until(
                    lambda: any(c.name() == "cat" for c in psutil.Process(process.pid).children())
                )
            until(lambda: sign in said.read_text())
            assert "signals" in argv or has_published(project)
            seen = command_lines(process.pid)
        finally:
            process.send_signal(signal.SIGTERM)

    assert url.replace(":DUMMY%40pw", "") in seen
    assert "DUMMY" not in seen
    assert files_with_passwords(project) == []


def test_a_daemon_that_is_restarted_without_its_password_says_so_and_loses_nothing(
    url, make_project
):
    project = make_project({}).start(flags={"mqtt": url})
    assert has_published(project)
    assert "DUMMY" not in command_lines(last_daemon(project.connection.state)["pid"])
    project.kill()

    project.start(last_config=True).edit({"a.txt": "recorded"})

    until(lambda: project.connection.get("/v1/status")["exports"][0]["fault"])
    assert "for which Knockon has no password" in " ".join(project.cli("status").stdout.split())
    project.stop()
    assert has_published(project.start(flags={"mqtt": url}))


def test_what_an_earlier_release_kept_is_used_once_more_and_removed(url, make_project):
    project = make_project({})
    state = project.connection.state
    state.mkdir(parents=True)
    crashed = {"pid": 0, "mode": "advise", "holder": None, "stopped": False, "flags": {"mqtt": url}}
    (state / "daemon.json").write_text(json.dumps(crashed))
    (state / "config.json").write_text(
        json.dumps({"mqtt": {"url": url}, "observers": {"only": []}})
    )
    (state / "open-page.html").write_text("DUMMY")

    assert has_published(project.start(borrow=True, last_config=True))
    assert "DUMMY" not in command_lines(last_daemon(state)["pid"])
    project.connection.post("/v1/holds/release", pid=os.getpid())

    assert project.connection.await_end(30)
    assert files_with_passwords(project) == []


def test_kept_settings_get_their_secrets_back_only_from_the_same_settings(tmp_path):
    def settings(mode, host):
        return Config.model_validate(
            {
                "mode": mode,
                "otlp": {"endpoint": f"https://ci:DUMMYotlp@{host}"},
                "checkpoints": {"notify": f"curl -u ci:DUMMYcurl {host}"},
                "observers": {"pytest": {"env": {"DB_PASSWORD": "DUMMY", "DEBUG": "1"}}},
            }
        )

    first = settings("enforce", "a.invalid")
    keep_settings(tmp_path, first)

    assert "DUMMY" not in (tmp_path / "config.json").read_text()
    assert kept_settings(tmp_path, lambda: settings("observe", "a.invalid")) == first
    changed = kept_settings(tmp_path, lambda: settings("enforce", "b.invalid"))
    assert changed.otlp.endpoint == "https://ci@a.invalid"
    assert lacking_secrets(changed) == ["checkpoints.notify"]


def test_kept_rules_and_patterns_still_match_when_the_settings_have_changed(tmp_path):
    rules = [
        {"command": "deploy --token DUMMYrule", "decision": "deny"},
        {"path": "API_KEY=live/**", "decision": "ask"},
    ]
    snapshots = {"include": ["sk-2024-exported-notebooks/"]}
    first = Config.model_validate({"gate": {"rules": rules}, "snapshots": snapshots})
    keep_settings(tmp_path, first)

    kept = kept_settings(tmp_path, Config)

    assert kept.gate.rules[0].command == "deploy --token *"
    assert (kept.gate.rules[1], kept.snapshots) == (first.gate.rules[1], first.snapshots)
