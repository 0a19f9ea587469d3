"""The daemon on TCP: who may do what, and from where."""

import http.client
import json
import os
import re
import socket
from urllib.parse import urlsplit

import pytest

from knockon.api.tcp import MAX_BODY_BYTES


@pytest.fixture
def served(make_project):
    project = make_project(config='[http]\nhosts = ["sidecar"]\n')
    project.cli(
        "start", "--http", "0", env=os.environ | {"KNOCKON_TOKEN": "chosen-by-the-operator"}
    )
    project.tokens = project.connection.post("/v1/listener")["tokens"]
    return project


def ask(project, method, path, role=None, body=b"{}", **headers):
    address = urlsplit(project.connection.get("/v1/status")["http"])
    assert address.hostname == "127.0.0.1"
    if role:
        headers["Authorization"] = f"Bearer {project.tokens.get(role, role)}"
    connection = http.client.HTTPConnection(address.hostname, address.port)
    connection.request(method, path, body, {"Content-Type": "application/json", **headers})
    response = connection.getresponse()
    return response.status, response.read()


def test_every_route_needs_a_token_of_its_role_and_a_reader_can_change_nothing(served):
    paths = served.connection.get("/openapi.json")["paths"]
    routes = [
        (method.upper(), re.sub(r"\{\w+\}", "a1", path), route["x-role"])
        for path, methods in paths.items()
        for method, route in methods.items()
    ]

    assert served.tokens["operator"] == "chosen-by-the-operator"
    for method, path, role in routes:
        assert [ask(served, method, path, token)[0] for token in (None, "wrong")] == [401, 401]
        assert (method == "GET") == (role == "read"), path
        if role != "read":
            assert ask(served, method, path, "read")[0] == 403, path
        if role == "operator":
            assert ask(served, method, path, "agent")[0] == 403, path
    status, content = ask(served, "GET", "/v1/status", "read")
    assert status == 200
    assert not any(token.encode() in content for token in served.tokens.values())
    assert b"knockon_recording 1.0" in ask(served, "GET", "/metrics", "read")[1]


def test_other_hosts_other_sites_and_large_bodies_are_refused(served):
    def status(**headers):
        return ask(served, "GET", "/healthz", "operator", **headers)[0]

    assert [status(Host=name) for name in ("localhost:1", "sidecar", "[::1]:1")] == [200] * 3
    assert [status(Host=name) for name in ("rebound.example", "[", "")] == [403] * 3
    assert status(Host="localhost:1", Origin="http://localhost:1") == 200
    assert [status(Origin=each) for each in ("http://other.example", "null")] == [403, 403]
    assert status(**{"Content-Length": str(MAX_BODY_BYTES + 1)}) == 413


def test_flags_outlive_a_crash_and_a_running_daemon_does_not_silently_ignore_new_ones(served):
    served.kill()
    served.cli("start")
    assert served.connection.get("/v1/status")["http"]

    refused = served.cli("start", "--mqtt", "mqtt://127.0.0.1:1", code=2)

    assert "already running here without that --mqtt" in refused.stderr


def test_an_export_that_cannot_work_stops_a_start_but_not_an_undo(make_project):
    project = make_project()
    project.edit({"README.md": "Lost\n"})
    project.stop()
    env = os.environ | {"KNOCKON_OTLP": "nowhere"}

    assert "otlp.endpoint is no HTTP URL" in project.cli("start", env=env, code=2).stderr
    project.cli("undo", "a1", env=env)

    assert (project.root / "README.md").read_text() == "# Shop\n"


def test_a_port_that_is_taken_or_a_bad_url_is_explained_without_the_password(make_project):
    project = make_project()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.cli("start", "--json", "--http", str(taken.getsockname()[1]), code=2)
    assert "Address already in use" in json.loads(done.stdout)["error"]

    done = project.cli("start", "--mqtt", "tcp://ann:hunter2@broker", code=2)

    assert "give mqtt://HOST:PORT" in done.stderr
    assert "hunter2" not in done.stderr
