"""Faults as the real commands, hook and daemon meet them."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

import knockon
from knockon.client.format_version import FORMAT_VERSION
from knockon.client.state_folder import is_running, last_daemon, state_home
from knockon.errors import KnockonError
from knockon.history.fleet.copying import Follower
from knockon.history.fleet.sources import open_fleet
from knockon.schemas.events import to_json
from knockon.store.kv import pack
from knockon.store.sqlite import SqliteDriver
from tests.faults.damage import contents, garble_events, overwrite
from tests.support.projects import until
from tests.support.trees import write

REMEDY = (
    "Your files are untouched. Run `knockon doctor --repair` to save what can be read, or move it "
    "aside to begin a new history."
)


def hook(project, event):
    payload = {"hook_event_name": event, "session_id": "one", "cwd": str(project.root)}
    payload |= {"tool_name": "Bash", "tool_input": {"command": "touch x"}, "tool_use_id": "1"}
    return json.loads(project.cli("hook", "claude", input=json.dumps(payload)).stdout)


def details(report, name):
    return [check["detail"] for check in report["checks"] if check["name"] == name]


def test_a_damaged_log_is_named_at_the_start_and_doctor_brings_it_back(make_project):
    project = make_project().start()
    action = project.edit({"README.md": "# Mine\n"}).id
    project.stop()
    file = project.connection.state / "log.sqlite"
    overwrite(file, 0, b"garbage")
    message = f"{file} is damaged: file is not a database. {REMEDY}"

    assert message in hook(project, "SessionStart")["systemMessage"]
    assert details(project.json("doctor", code=1), "history") == [message]
    assert "Nothing was lost." in project.cli("doctor", "--repair").stdout
    project.cli("undo", action)
    assert (project.root / "README.md").read_text() == "# Shop\n"


def test_damage_that_is_met_while_running_is_repaired_and_the_daemon_goes_on(make_project):
    project = make_project().start(mode="observe")
    first, second = (project.edit({name: "text\n"}).id for name in ("one.txt", "two.txt"))
    project.stop()  # The daemon that wrote the events would answer from its memory.
    project.start(mode="observe")
    file = project.connection.state / "log.sqlite"
    lost = garble_events(file, lambda event: event["data"].get("id") == first)

    assert project.cli("log", code=2).stderr == (
        f"knockon: The log is damaged: event {lost[-1]} cannot be read. {REMEDY}\n"
    )
    report = project.json("doctor", "--repair")

    assert details(report, "repair")[1:3] == [
        f"Lost events: {lost[0]}, {lost[1]}.",
        "Lost actions: a1.",
    ]
    assert is_running(project.connection.state)
    assert project.connection.mode() == "observe"
    assert [(each["id"], each["tool"]) for each in project.log()] == [
        (first, "lost"),
        (second, "edit"),
    ]
    assert not project.undo(second).get("refusal")
    assert not (project.root / "two.txt").exists()


def test_every_damaged_cache_is_built_again_without_a_false_change(make_project):
    project = make_project().start()
    action = project.edit({"README.md": "# Mine\n"}).id
    state = project.connection.state
    names = ["history.sqlite", "tree.json", "stamps.json", "unseen.json", "packages.json"]
    names += ["model.json", "originals-1.json", "config.json", "daemon.json", "read.token"]
    for garbage in (b"\xff\x00garbage", b"[[1]]", b"7"):
        project.stop()
        for name in names:
            (state / name).write_bytes(garbage)

        project.start(last_config=True)

        assert project.connection.post("/v1/listener")["tokens"]["read"].isascii()
        assert project.connection.get("/v1/stats")
        assert [each["id"] for each in project.log()] == [action]
    project.undo(action)
    assert (project.root / "README.md").read_text() == "# Shop\n"


@pytest.mark.parametrize("was_killed", [False, True])
def test_no_way_in_changes_a_byte_of_a_later_releases_state(make_project, was_killed):
    project = make_project().start()
    state = project.connection.state
    with contextlib.closing(SqliteDriver(state / "log.sqlite")) as driver:
        project.stop()
        header = to_json({"version": FORMAT_VERSION + 1})
        driver.transact(lambda tx: tx.set(pack("format"), header))
        wal = (state / "log.sqlite-wal").read_bytes(), (state / "log.sqlite").read_bytes()
    if was_killed:
        (state / "log.sqlite-wal").write_bytes(wal[0])
        (state / "log.sqlite").write_bytes(wal[1])
        (state / "daemon.json").write_text(json.dumps(last_daemon(state) | {"stopped": False}))
    before = contents(state)
    message = (
        f"The history in {state} is in format 3, and this release reads up to format 2. "
        "It was left as it is. Upgrade Knockon."
    )
    commands = ["stop", "doctor --repair", "start --foreground"]

    for command in commands if was_killed else ["log", "export out.jsonl"]:
        assert project.cli(*command.split(), code=2).stderr.endswith(f"knockon: {message}\n")
    assert message in hook(project, "PreToolUse")["systemMessage"]
    assert details(project.json("doctor", code=1), "history") == [message]
    with pytest.raises(KnockonError, match="Upgrade Knockon"), knockon.connect(project.root):
        pass
    fleet = open_fleet(None)
    assert not Follower(state_home(), fleet).copy_batches()
    fleet.driver.close()

    assert contents(state) == before


def test_an_overflow_of_the_watchers_queue_loses_nothing_and_is_announced(make_project):
    capacity = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if capacity > 100_000:
        pytest.skip("this machine's queue is too long to fill quickly")
    project = make_project({"a": "", "b": "", "gone": "", "d/kept": "old"}).start()
    pid = last_daemon(project.connection.state)["pid"]
    os.kill(pid, signal.SIGSTOP)
    for number in range(capacity + 5000):
        os.utime(project.root / "ab"[number % 2])
    write(project.root, {"gone": None, "d/kept": "new", "e/late": ""})
    os.kill(pid, signal.SIGCONT)

    assert [each["changed"] for each in until(project.log)] == [["d/kept", "e/late", "gone"]]
    assert "its queue overflowed" in project.cli("status").stdout
    assert project.edit({"e/later": ""}).id
    assert project.log()[-1]["changed"] == ["e/later"]
