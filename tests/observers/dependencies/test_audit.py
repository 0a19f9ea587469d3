"""The real pip-audit, which only ever asks this file's own service on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.end_to_end.agents import require
from tests.support.installs import Environment

PIP_AUDIT = Path(__file__).parents[3] / ".cache/pip-audit"
VULNERABLE = {("web", "1.0"): "TEST-1", ("wire", "1.0"): "TEST-2", ("old", "1.0"): "TEST-3"}


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        release = (query["package"]["name"], query["version"])
        self.server.asked.append(release)
        if self.server.is_down:
            return
        fixed = [{"type": "ECOSYSTEM", "events": [{"fixed": "1.1"}]}]
        affected = [{"package": query["package"], "ranges": fixed}]
        advisory = {"id": VULNERABLE.get(release), "summary": "Bad", "affected": affected}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"vulns": [advisory]} if advisory["id"] else {}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with HTTPServer(("127.0.0.1", 0), Service) as server:
        server.asked, server.is_down = [], False
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def audited(watch, service, tmp_path):
    def make(files, program=PIP_AUDIT / "bin/pip-audit"):
        require((PIP_AUDIT / "bin").exists(), "pip-audit is missing; `make clients` installs it")
        installed = Environment(tmp_path / "environment")
        installed.install("app", requires=["wire"]).install("wire").install("stray")
        config = f"""{installed.config}[observers.audit]
            enabled = true
            program = "{program}"
            osv_url = "http://127.0.0.1:{service.server_port}/query"
            env = {{ PYTHONPATH = "{PIP_AUDIT}", no_proxy = "127.0.0.1" }}"""
        return watch(files, only=["audit"], config=config)

    return make


def test_a_new_vulnerable_requirement_is_binding_and_nothing_is_built(audited, service, tmp_path):
    built = tmp_path / "built"
    files = {"requirements.txt": "old==1.0\n./local\n", "local/setup.py": f"open('{built}', 'w')"}
    shop = audited(files)
    assert shop.findings() == []

    action = shop.edit({"requirements.txt": "old==1.0\n./local\nweb==1.0\napp\nunpinned\n"})

    found = {
        f["message"]: (f["line"], f["advice"], f["causes"][0]["action"]) for f in shop.findings()
    }
    assert found == {
        "web 1.0 has TEST-1. It is fixed in 1.1.": (3, False, action),
        "wire 1.0, which app brings, has TEST-2. It is fixed in 1.1.": (4, True, action),
    }
    assert sorted(service.asked) == [(name, "1.0") for name in ("app", "old", "web", "wire")]
    assert not built.exists()
    shop.edit({"requirements.txt": "old==1.0\nweb==1.1\n"})
    assert shop.findings() == []


def test_a_service_that_does_not_answer_makes_it_unknown(audited, service):
    service.is_down = True

    audit = audited({"requirements.txt": "web==1.0\n"}).wait()["audit"]

    assert audit["status"] == "unknown"
    assert audit["note"].endswith(
        "Check that it can reach its vulnerability service, or set enabled = false under "
        "[observers.audit]."
    )


def test_a_missing_program_makes_it_unknown(audited, tmp_path):
    audit = audited({"requirements.txt": "web==1.0\n"}, tmp_path / "absent").wait()["audit"]

    assert audit["status"] == "unknown"
    assert "was not found. Install it, for example with `pipx install pip-audit`" in audit["note"]


def test_it_is_idle_until_the_operator_turns_it_on(watch, tmp_path):
    config = f'[observers.audit]\nprogram = "{tmp_path}/absent"'

    audit = watch({"requirements.txt": "web==1.0\n"}, only=["audit"], config=config).wait()["audit"]

    assert (audit["idle"], audit["status"]) == (True, "skipped")
