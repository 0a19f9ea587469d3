"""`export`, `import` and `serve`, as a user runs them."""

import asyncio
import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from knockon.daemon.history_server import create_history_app
from knockon.history.fleet.fleet import Fleet
from knockon.store.foundationdb import FoundationDriver
from tests.support.fleets import ask
from tests.support.foundation import install_double
from tests.support.projects import until

SECRET = "ghp_" + "a1B2" * 9


@contextlib.contextmanager
def serving(folder, env):
    argv = [sys.executable, "-P", "-m", "knockon", "serve", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=folder, env=env, **pipes) as server:
        try:
            yield json.loads("".join(iter(server.stdout.readline, "}\n")) + "}")
            server.send_signal(signal.SIGTERM)
            assert (server.communicate(timeout=60), server.returncode) == (("", ""), 0)
        finally:
            server.kill()


def get(server, path, *, token=None, **headers):
    token = token or (Path(server["tokens"]) / "read.token").read_text().strip()
    with contextlib.closing(http.client.HTTPConnection(urlsplit(server["url"]).netloc)) as link:
        link.request("GET", path, headers={"Authorization": f"Bearer {token}", **headers})
        response = link.getresponse()
        return response.status, json.loads(response.read())


def test_a_runners_history_is_carried_to_a_server_that_also_follows_its_own_machine(
    make_project, tmp_path, monkeypatch
):
    runner = make_project(only=["syntax"], config='name = "runner"\n')
    runner.start().edit({"notes.json": "{ private words"}, intent=f"<script>\x1b[2J {SECRET}")
    first = runner.json("export", tmp_path / "first.jsonl")
    runner.edit({"README.md": "unpublished prose\n"})
    runner.stop()
    second = runner.json("export", tmp_path / "second.jsonl.gz")
    assert not (runner.connection.state / "operator.sock").exists()
    assert '"authorship.noted"' in (tmp_path / "first.jsonl").read_text()
    assert SECRET not in (tmp_path / "first.jsonl").read_text()
    assert "def receipt" not in (tmp_path / "first.jsonl").read_text()

    monkeypatch.setenv("KNOCKON_HOME", str(tmp_path / "server's état"))
    home = os.environ["HOME"]  # No workspace can be there.
    settings = {"KNOCKON_HTTP": "0", "KNOCKON_HTTP_HOSTS": "history,other"}
    with serving(home, os.environ | settings) as server:
        assert get(server, "/healthz", Host="history") == (200, {"ok": True})
        assert get(server, "/healthz", Host="rebound.example")[0] == 403
        assert get(server, "/v1/actions", token="wrong")[0] == 401
        assert get(server, "/v1/actions") == (200, {"items": [], "next": None})

        runner.cli("import", tmp_path / "first.jsonl", cwd=home)
        (again,) = runner.json("import", tmp_path / "second.jsonl.gz", cwd=home)["stores"]
        assert again["added"] == second["events"] - first["events"] > 0
        (finding,) = get(server, "/v1/findings")[1]["items"]
        assert (finding["workspace"], finding["causes"][0]["action"]) == ("runner", "a1")
        assert get(server, "/v1/actions")[1]["items"][0]["intent"] == "<script>\x1b[2J [redacted]"

        make_project(name="desk", config='name = "desk"\n').start().edit({"new.txt": "x"})
        until(
            lambda: (
                [
                    a["changed"]
                    for a in get(server, "/v1/actions?workspace=desk")[1].get("items", ())
                ]
                == [["new.txt"]]
            )
        )


def test_commands_that_cannot_work_say_why_and_what_to_do(make_project):
    project = make_project()

    def error(*arguments):
        return project.json(*arguments, code=2)["error"]

    assert "Knockon has no history for" in error("export", "out.jsonl")
    assert error("import", "README.md") == (
        "README.md is not a Knockon export. Make one with `knockon export`."
    )
    assert "Cannot read the cluster file" in error("serve", "--http", "0", "--fdb", "absent")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another address" in error("serve", "--http", taken.getsockname()[1])


def test_the_server_says_503_while_its_cluster_is_away_and_recovers(tmp_path, monkeypatch):
    cluster = install_double(tmp_path, monkeypatch)
    app = create_history_app(Fleet(FoundationDriver(cluster.file, timeout_s=0.05)))

    def statuses():
        return [asyncio.run(ask(app, path))[0] for path in ("/healthz", "/v1/actions")]

    cluster.set_up(False)
    assert statuses() == [503, 503]
    cluster.set_up(True)
    assert statuses() == [200, 200]
