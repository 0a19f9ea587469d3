import json
import os
import signal
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest

from knockon.client.connection import Connection, UnreachableError
from knockon.client.state_folder import is_running, last_daemon
from knockon.errors import UnavailableError
from tests.support.disk import in_log, on_disk
from tests.support.projects import until
from tests.support.trees import write


def begin(project, call, **fields):
    session = {"host": "python", "key": "key"}
    body = {"session": session, "tool": "edit", "call": call, "intent": call, **fields}
    return project.connection.post("/v1/actions", **body)["id"]


def test_racing_starts_give_one_private_daemon_which_sigterm_ends_cleanly(make_project):
    project = make_project()
    state = project.connection.state
    state.mkdir(parents=True, mode=0o755)
    with ThreadPoolExecutor() as pool:
        started = list(pool.map(lambda _: Connection(project.root).ensure(), range(3)))
    assert sorted(started) == [False, False, True]
    assert stat.S_IMODE(state.stat().st_mode) == 0o700
    second = project.cli("start", "--foreground", code=2)
    assert second.stderr == "knockon: Knockon is already running here. Run `knockon stop` first.\n"

    begin(project, "last")
    write(project.root, {"last": "words"})
    os.kill(last_daemon(state)["pid"], signal.SIGTERM)

    assert project.connection.await_end(30)
    assert last_daemon(state)["stopped"]
    assert not list(state.glob("*.sock"))
    assert in_log(state) == on_disk(project.root)
    lines = (state / "daemon.log").read_text().splitlines()
    assert [json.loads(line)["event"] for line in lines] == ["started", "stopped"]


def test_a_kill_under_many_clients_loses_nothing_acknowledged_and_repeats_nothing(make_project):
    project = make_project({}).start()
    acknowledged = {}

    def act(call):
        action = begin(project, call, paths=[call], pid=os.getpid())
        write(project.root, {call: call})
        project.connection.post(f"/v1/actions/{action}/end", wait_s=0)
        acknowledged[call] = action

    def client(name):
        numbers = count()
        while True:
            try:
                act(call := f"{name}-{next(numbers)}")
            except UnavailableError:
                return call

    with ThreadPoolExecutor(6) as pool:
        interrupted = pool.map(client, "abcdef")
        until(lambda: len(acknowledged) >= 60)
        project.kill()
        interrupted = list(interrupted)
    project.start()
    for call in interrupted:
        act(call)

    logged = [(a["intent"], a["id"], a["result"], a["changed"]) for a in project.log()]
    assert sorted(logged) == sorted((c, a, "ok", [c]) for c, a in acknowledged.items())
    assert in_log(project.connection.state) == on_disk(project.root)


def test_a_held_write_lock_gives_a_retryable_error_and_loses_nothing(make_project):
    project = make_project({}).start()
    action = begin(project, "first", pid=os.getpid())
    write(project.root, {"f": "kept"})

    with closing(sqlite3.connect(project.connection.state / "log.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        with ThreadPoolExecutor(10) as pool:
            errors = [pool.submit(begin, project, str(n)) for n in range(10)]
        for error in (each.exception() for each in errors):
            assert isinstance(error, UnavailableError)
            assert not isinstance(error, UnreachableError)
            assert str(error).endswith("Close that program and try again.")
        with pytest.raises(UnavailableError):
            project.connection.post(f"/v1/actions/{action}/end", result="failed")
        assert "holds a lock" in project.connection.get("/v1/status")["fault"]
    later = project.edit({"g": ""})

    assert [(a["id"], a["result"], a["changed"], a["ambiguous_with"]) for a in project.log()] == [
        (action, "failed", ["f"], []),
        (later.id, "ok", ["g"], []),
    ]


def test_a_borrowed_daemon_ends_by_itself_when_its_borrower_dies(make_project):
    project = make_project({})
    script = (
        "import os, pathlib\n"
        "from knockon.client.connection import Connection\n"
        "os._exit(0 if Connection(pathlib.Path.cwd()).ensure(borrow=True) else 1)\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=project.root, check=True)

    assert project.connection.await_end(30)
    assert last_daemon(project.connection.state)["stopped"]


def test_a_request_that_a_stop_cuts_short_is_told_so(make_project):
    project = make_project({}).start()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(project.connection.get, "/v1/events", after=1000, wait_s=60)
        project.cli("stop")
    assert str(waiting.exception()) == (
        "Knockon was stopped before it could answer. `knockon start` starts it."
    )


def test_a_start_that_cannot_work_says_why_and_leaves_nothing_running(make_project):
    project = make_project(config='mdoe = "advise"\n')
    state = project.connection.state
    assert project.cli("start", code=2).stderr == (
        "knockon: Bad setting in knockon.toml: unknown key 'mdoe'; "
        "the nearest known one is 'mode'.\n"
    )
    assert not state.exists()

    write(project.root, {"knockon.toml": ""})
    write(state, {"log.sqlite": "not a database, and worth keeping"})
    assert "move it aside to begin a new history" in project.cli("start", code=2).stderr
    assert (state / "log.sqlite").read_text() == "not a database, and worth keeping"
    assert not is_running(state)
