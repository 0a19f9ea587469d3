import json
import re

import pytest

from knockon.errors import KnockonError
from knockon.hosts.install.one_run import hooked
from knockon.hosts.install.settings import attach, detach, hook_command, with_settings_flag
from tests.support.trees import write

SETTINGS_FILE = ".claude/settings.local.json"

THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./mine.sh"}]}


@pytest.fixture
def places(tmp_path):
    (tmp_path / "it's a project").mkdir()
    return tmp_path / "it's a project", tmp_path / "state"


def commands(path, event="PreToolUse"):
    groups = json.loads(path.read_bytes())["hooks"][event]
    return [handler["command"] for group in groups for handler in group["hooks"]]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{}",
        b'\xef\xbb\xbf{\r\n\t"model": "caf\xc3\xa9"\r\n}\r\n',
        b'{"hooks": {}, "big": 1e3, "odd": "\\ud800"}',
        b'{"hooks": {"Stop": [], "PreToolUse": [{"hooks": []}]}}',
        json.dumps({"hooks": {"PreToolUse": [THEIRS]}}, indent=7).encode(),
    ],
)
def test_detach_gives_back_the_very_bytes_even_after_attaching_twice(places, content):
    write(places[0], {SETTINGS_FILE: content})
    path = places[0] / SETTINGS_FILE
    path.chmod(0o640)

    attach(*places)
    attach(*places)

    theirs = ["./mine.sh"] if b"mine" in content else []
    assert commands(path) == [*theirs, hook_command(*places)]
    assert detach(*places)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (content, 0o640)
    assert not detach(*places)


def test_detach_leaves_nothing_where_there_was_nothing(make_project):
    project = make_project()

    assert project.json("attach", "claude")["settings"] == str(project.root / SETTINGS_FILE)
    assert project.cli("detach", "claude").stdout == "Took the hooks out.\n"

    assert not (project.root / ".claude").exists()


def test_detach_keeps_what_was_edited_since(places):
    write(places[0], {SETTINGS_FILE: '{"model": "old"}'})
    path = attach(*places)
    settings = json.loads(path.read_bytes()) | {"model": "new"}
    settings["hooks"]["Stop"][0]["hooks"] += THEIRS["hooks"]
    path.write_text(json.dumps(settings))

    detach(*places)

    kept = {"model": "new", "hooks": {"Stop": [{"hooks": THEIRS["hooks"]}]}}
    assert json.loads(path.read_bytes()) == kept


@pytest.mark.parametrize("content", [b"{ }", None])
def test_linked_settings_stay_a_link(places, tmp_path, content):
    link, target = places[0] / SETTINGS_FILE, tmp_path / "dotfile.json"
    link.parent.mkdir()
    link.symlink_to(target)
    if content:
        target.write_bytes(content)

    attach(*places)
    assert commands(target) == [hook_command(*places)]
    detach(*places)

    assert link.readlink() == target
    assert (target.read_bytes() if target.exists() else None) == content


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b'{"a": 1,}', "is not valid JSON"),
        (b"\xff", "is not valid JSON"),
        (b"[]", "does not have the shape"),
        (b'{"hooks": {"Stop": "./mine.sh"}}', "does not have the shape"),
    ],
)
@pytest.mark.parametrize("change", [attach, detach])
def test_settings_that_cannot_be_understood_are_left_alone(places, change, content, problem):
    write(places[0], {SETTINGS_FILE: content})

    with pytest.raises(KnockonError, match=f"settings.local.json {problem}.*left as it is"):
        change(*places)

    assert (places[0] / SETTINGS_FILE).read_bytes() == content


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("claude -p hi", "claude --settings FILE -p hi"),
        ("env A=b timeout 5m /opt/claude", "env A=b timeout 5m /opt/claude --settings FILE"),
        ("npx -y @anthropic-ai/claude-code", "npx -y @anthropic-ai/claude-code --settings FILE"),
        ("claude -- --settings", "claude --settings FILE -- --settings"),
        ("vault exec work -- claude", "vault exec work -- claude --settings FILE"),
        ("aider --model claude", None),
        ("env A=b python agent.py claude", None),
    ],
)
def test_a_run_adds_hooks_only_where_claude_is_the_program(places, command, wanted):
    with hooked(command.split(), *places, cwd=places[0], run="key") as started:
        line = " ".join(started.argv)

    assert re.sub(r"\S+/settings.json", "FILE", line) == (wanted or command)


def test_a_run_keeps_the_settings_file_named_in_the_command(places, tmp_path):
    write(places[0], {"mine.json": json.dumps({"hooks": {"PreToolUse": [THEIRS]}})})

    argv = with_settings_flag(["--settings=mine.json"], *places, cwd=places[0], scratch=tmp_path)

    assert argv == ["--settings", str(tmp_path / "settings.json")]
    assert commands(tmp_path / "settings.json") == ["./mine.sh", hook_command(*places)]
