"""The stated limits: their numbers, and what happens just under and just over them."""

import json
import os
import re
import socket
import threading
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from knockon.client.hook import MAX_PAYLOAD_BYTES
from knockon.client.wire import address
from knockon.errors import KnockonError
from knockon.gate.patches import read_patch
from knockon.hosts import codex
from knockon.schemas.settings.loading import load_config
from knockon.schemas.settings.root import SnapshotSettings
from knockon.schemas.toml import MAX_TOML_DEPTH, read_toml
from knockon.workspace.exclusions import MAX_FOLDER_DEPTH
from tests.support.posting import Routes

MB = 2**20
SOURCES = {
    "Depth of folders": "workspace.exclusions.MAX_FOLDER_DEPTH",
    "Size of a file whose syntax": "codemap.scanner.MAX_SOURCE_BYTES",
    "Bytes of a file that is searched": "observers.base.MAX_FILE_BYTES "
    "history.blame.lines.MAX_FILE_BYTES prediction.dry_run.MAX_BYTES",
    "Nesting of a YAML": "observers.syntax.MAX_DEPTH",
    "Nesting of a TOML": "schemas.toml.MAX_TOML_DEPTH",
    "Size of a hook's": "client.hook.MAX_PAYLOAD_BYTES",
    "Size of a request on TCP": "api.tcp.MAX_BODY_BYTES",
    "Characters of an action's": "client.calls._MAX_TEXT_CHARS",
    "Paths that an action": "runtime.recording.actions._MAX_PATHS",
    "Calls in one request": "api.checkpoints.MAX_CALLS",
    "Size of the input": "cli.commands.gate._MAX_INPUT_BYTES",
    "Characters of an observation's": "schemas.reports.MAX_TEXT_CHARS",
    "Size of an observation": "exports.mqtt.exporter.MAX_BYTES",
    "Size of a call through": "mcp.proxy._MAX_CALL_BYTES",
    "Size of a call to": "mcp.server._MAX_CALL_BYTES",
    "MCP calls": "mcp.session.MAX_CALLS",
    "Characters of shell": "shell.limits.MAX_SYNTAX_CHARS",
    "Commands in shell": "shell.limits.MAX_COMMANDS",
    "Words in shell": "shell.limits.MAX_WORDS",
    "Pipes in shell": "shell.limits.MAX_PIPES",
    "Nesting of shell": "shell.limits.MAX_DEPTH",
    "Paths that a call": "shell.limits.MAX_PATHS",
    "Bytes of a [plan]": "adaptation.plans.file.reading.MAX_BYTES",
    "Nesting of a plan": "adaptation.plans.file.reading.MAX_DEPTH",
    "Steps in": "adaptation.plans.file.reading.MAX_STEPS",
    "Acceptance": "adaptation.plans.file.reading.MAX_CHECKS",
    "Paths and symbols": "adaptation.plans.file.reading.MAX_PATHS",
    "Size of a [command's": "observers.commands.streams.MAX_REPORT_BYTES",
    "Size of one value": "observers.commands.streams.MAX_VALUE_BYTES",
    "Nesting of a report": "observers.commands.streams.MAX_DEPTH",
    "Findings": "observers.commands.model.MAX_FINDINGS",
    "Tests": "observers.commands.model.MAX_TESTS",
    "Figures": "observers.commands.benchmarks.MAX_FIGURES",
    "Characters of a [mission's]": "missions.service.MAX_TASK_CHARS",
    "Size of the output": "missions.agents.launch.MAX_OUTPUT_MB",
    "Characters of its answer": "missions.agents.launch.MAX_DOCUMENT_CHARS",
    "Bytes of a file to [import]": "history.fleet.export_files.MAX_FILE_BYTES",
    "Bytes of one line": "history.fleet.export_files.MAX_LINE_BYTES",
    "Commits": "workspace.git.commits.MAX_COMMITS",
}
DEEP_LIST = f"a = {'[' * 5000}{']' * 5000}\n"


@pytest.fixture
def routes(watch):
    return Routes(watch(only=[], config="checkpoints.wait_s = 0"))


def before(tool, **given):
    event = {"hook_event_name": "PreToolUse", "session_id": "s"}
    return event | {"tool_name": tool, "tool_input": given}


def test_every_number_in_the_table_is_that_of_the_code():
    def value(dotted):
        module, _, name = dotted.rpartition(".")
        return getattr(import_module(f"knockon.{module}"), name) * (MB if "_MB" in name else 1)

    page = (Path(__file__).parents[1] / "docs/limits.md").read_text()
    rows = re.findall(r"^\| (.+?) \| ([\d,]+) ?(MB|KB)? \| ?(?:`snapshots\.(\w+)`)? \|", page, re.M)
    assert len(rows) == page.count("\n| ") - 1 == len(SOURCES) + 2

    for title, number, unit, setting in rows:
        stated = int(number.replace(",", ""))
        if setting:
            assert stated == getattr(SnapshotSettings(), setting)
        else:
            (names,) = (names for start, names in SOURCES.items() if title.startswith(start))
            scale = {"MB": MB, "KB": 1024, "": 1}[unit]
            assert set(map(value, names.split())) == {stated * scale}, title


def test_the_deepest_folder_is_protected_and_the_next_is_named(watch):
    project, deepest = watch({"a": ""}, only=[]), "d/" * MAX_FOLDER_DEPTH

    project.edit({f"{deepest}kept": "1", f"{deepest}d/left": "2"})

    tracker = project.runtime.recorder.tracker
    assert tracker.tree[f"{deepest}kept"].kind == "file"
    assert [(each.path, each.reason) for each in tracker.unprotected()] == [
        (f"{deepest}d", "more than 256 folders deep; move it up to protect it")
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DEEP_LIST, "it is nested too deeply to be read"),
        ("mode" + ".a" * 400_000 + " = 1", "it is nested too deeply to be read"),
        ("mode = {" + "'a' . " * 400_000 + "a = 1}", "it is nested too deeply to be read"),
        (f"[{'a.' * 400}a]\n{'a.' * 400}a = 1", "it is nested too deeply to be read"),
        ("wait_s = " + "1" * 5000, "Exceeds the limit"),
    ],
    ids=["lists", "dotted", "inline", "added up", "digits"],
)
def test_a_configuration_too_deep_or_too_long_for_python_is_refused(tmp_path, text, cause):
    (tmp_path / "knockon.toml").write_text(text)

    with pytest.raises(KnockonError, match=rf"^knockon\.toml is not valid TOML: {cause}"):
        load_config(tmp_path, {}, {})


def test_toml_is_read_down_to_its_limit():
    keys = ["a"] * MAX_TOML_DEPTH

    assert reduce(dict.get, keys, read_toml(f"{'.'.join(keys)} = 1")) == 1
    with pytest.raises(ValueError, match="nested too deeply"):
        read_toml(f"{'.'.join(keys)}.a = 1")


def test_deep_files_in_the_workspace_crash_no_observer(watch):
    project = watch(only=["syntax", "imports", "dependencies", "integrity", "complexity"])
    files = {"pyproject.toml": DEEP_LIST, "pytest.toml": "a." * 400_000 + "a = 1"}
    files |= {"a.json": "[" * 50_000 + "]" * 50_000, "shop/sum.py": "x = " + "1+" * 900 + "1"}

    project.edit(files)

    assert not [each["note"] for each in project.wait().values() if "crashed" in each["note"]]
    assert not [each for each in project.findings() if each["observer"] == "syntax"]


def test_json_of_any_depth_is_taken_or_refused_for_its_depth(routes):
    begin = {"session": {"host": "python", "key": "k"}, "tool": "run", "arguments": {"argv": "?"}}
    refusals = set()

    for path, body in (("/v1/hooks/claude", before("run", argv="?")), ("/v1/actions", begin)):
        for depth in (800, *range(920, 1000, 2), 200_000):
            text = json.dumps(body).replace('"?"', "[" * depth + "]" * depth)
            with capture_logs():  # Outside a daemon, Rich takes minutes over so deep a value.
                status, answer = routes.post(path, text.encode())
            assert status in {800: (200,), 200_000: (400,)}.get(depth, (200, 400, 403))
            refusals |= {answer["error"]} if status == 400 else set()

    assert refusals == {
        "the hook payload is nested too deeply to be read",
        "The request is nested too deeply to be read. Flatten it.",
    }


@pytest.mark.parametrize(("files", "asks"), [(2000, False), (2001, True), (100_000, True)])
def test_a_patch_is_read_off_the_loop_and_only_up_to_the_limit(routes, monkeypatch, files, asks):
    patch = "*** Begin Patch\n" + "".join(f"*** Add File: {n}.txt\n+\n" for n in range(files))
    readings = []

    def watched(text):
        drafts = read_patch(text)
        readings.append((threading.current_thread() is threading.main_thread(), len(drafts)))
        return drafts

    monkeypatch.setattr(codex, "read_patch", watched)

    _, reply = routes.post("/v1/hooks/codex", before("apply_patch", command=patch))

    assert readings == [(False, min(files, 2001))]
    assert ("since it has more than 2,000 paths" in json.dumps(reply)) == asks


def test_a_path_longer_than_any_real_one_is_not_resolved(routes):
    call = before("Write", file_path="a" * 10 + "/a" * 10**6, content="")

    assert routes.post("/v1/hooks/claude", call)[0] == 200
    assert [action.paths for action in routes.project.runtime.state.catalog.actions()] == [None]


def test_a_request_that_is_too_large_is_refused_before_its_body_is_sent(make_project):
    project = make_project(only=[]).start()
    head = f"POST /v1/actions HTTP/1.1\r\nHost: a\r\nContent-Length: {MAX_PAYLOAD_BYTES + 1}\r\n"

    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(60)
        path, descriptor = address(project.connection.state, "agent")
        peer.connect(path)
        if descriptor:
            os.close(descriptor)
        peer.sendall(f"{head}Connection: close\r\n\r\n".encode())
        answer = peer.makefile("rb").read()

    assert answer.startswith(b"HTTP/1.1 413 ")
    assert json.loads(answer.partition(b"\r\n\r\n")[2]) == {"error": "The body is over 64 MB."}
    assert project.log() == []


def test_an_observation_is_taken_up_to_its_limit(routes):
    text = "shop/cart.py:2: in total\nKeyError: 1".ljust(1_000_000, "\n")

    status, finding = routes.post("/v1/observations", {"traceback": text})

    assert (status, finding["message"]) == (200, "KeyError: 1")
    assert routes.post("/v1/observations", {"traceback": text + "\n"}) == (
        400,
        {"error": "The report is over 1,000,000 characters. Send its end."},
    )
