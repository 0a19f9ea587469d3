import asyncio
import os
import subprocess
import sys
import time

from knockon.client.state_folder import is_running
from knockon.processes.liveness import is_alive
from knockon.schemas.settings.root import Config
from tests.support.building import built
from tests.support.disk import in_log, on_disk
from tests.support.projects import until
from tests.support.trees import write


def test_the_users_commits_never_meet_a_lock_of_ours_and_their_own_lock_stays(make_project):
    project = make_project({"f": ""})
    project.git("init")
    project.start()
    for number in range(50):
        with project.sidecar.action("shell", wait_s=0):
            write(project.root, {"f": str(number)})
            project.git("add", ".")
            project.git("commit", "-m", number)
    lock = project.root / ".git/index.lock"
    lock.write_text("theirs")

    assert project.edit({"f": "locked"}).changed == ["f"]
    assert lock.read_text() == "theirs"
    assert {(a["tool"], a["arrival"], *a["changed"]) for a in project.log()} == {
        ("shell", None, "f"),
        ("edit", None, "f"),
    }


def test_kills_during_snapshots_harm_no_repository_and_a_big_action_is_whole(make_project):
    project = make_project({"nested/f": ""})
    for folder in (project.root / "nested", project.root):
        for command in (["init"], ["add", "."], ["commit", "-m", "first"]):
            project.git(*command, cwd=folder)
    repositories = [on_disk(project.root / name) for name in (".git", "nested/.git")]
    state = project.connection.state
    write(project.root, {f"nested/old/{number}": str(number) for number in range(1000)})
    for stored in (1, 500):
        project.connection.launch()
        until(lambda: len(list(state.glob("blobs/??/*"))) >= stored)  # noqa: B023
        project.kill()
        assert [on_disk(project.root / name) for name in (".git", "nested/.git")] == repositories
    assert not is_running(state)
    before = on_disk(project.root)

    files = {f"many/{number // 100}/{number}": str(number % 7) for number in range(5000)}
    action = project.edit(files)

    assert action.changed == sorted(files)
    assert in_log(state) == on_disk(project.root)
    assert len(project.undo(action.id)["changed"]) == 5000
    assert in_log(state) == on_disk(project.root) == before


def test_what_cannot_be_saved_is_listed_and_never_costs_another_file_its_snapshot(make_project):
    project = make_project({"f": "v1"}, config="[snapshots]\nmax_file_mb = 0.01\n").start()
    write(project.root, {"f": "v2", "empty/g": "", "big": b"x" * 20_000})
    project.git("init", cwd=project.root / "empty")
    os.mkfifo(project.root / "pipe")
    (project.root / "secret").touch(mode=0)

    action = project.edit({"f": "v3"})
    project.undo(action.id)

    assert (project.root / "f").read_text() == "v2"
    listed = {each["path"] for each in project.connection.get("/v1/status")["unprotected"]}
    unreadable = set() if os.access(project.root / "secret", os.R_OK) else {"secret"}
    assert listed >= {"big", "pipe", *unreadable}
    (conflict,) = project.undo(project.edit({"big": None}).id)["conflicts"]
    assert "was never saved" in conflict["reason"]


def test_a_client_that_dies_keeps_its_own_changes_and_gets_no_later_ones(make_project):
    project = make_project({}).start()
    script = (
        "import knockon, os\n"
        "with knockon.connect().action('doomed'):\n"
        "    open('half', 'w').close()\n"
        "    os._exit(9)\n"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=project.root).returncode == 9
    until(lambda: project.log()[0]["result"] != "running")
    write(project.root, {"later": ""})

    assert [(a["tool"], a["result"], a["changed"]) for a in project.log()] == [
        ("doomed", "unknown", ["half"]),
        ("external", "ok", ["later"]),
    ]


def test_a_process_that_inherited_a_dead_clients_id_is_not_taken_for_it():
    assert is_alive(os.getpid(), since=time.time())
    assert not is_alive(os.getpid(), since=time.time() - 30 * 86400)


def test_a_checkout_that_ends_during_a_snapshot_is_all_put_down_to_git(make_project, monkeypatch):
    project = make_project({"a": "1"})
    for command in (["init"], ["add", "."], ["commit", "-m", "1"], ["checkout", "-b", "other"]):
        project.git(*command)
    write(project.root, {"a": "2"})
    project.git("commit", "-am", "2")

    async def record():
        async with built(project.root, project.connection.state, Config(), []) as parts:
            return await overtake(parts.runtime)

    async def overtake(runtime):
        tracker = runtime.recorder.tracker
        capture = tracker.capture

        def overtaken(**options):
            monkeypatch.setattr(tracker, "capture", capture)
            changes = capture(**options)
            project.git("checkout", "main")
            return changes

        monkeypatch.setattr(tracker, "capture", overtaken)
        await runtime.refresher.refresh(full=True)
        await runtime.refresher.refresh(full=True)
        return list(runtime.state.catalog.actions())

    assert [(a.changed, a.arrival) for a in asyncio.run(record())] == [(("a",), "git")]
