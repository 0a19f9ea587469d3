"""The manual's commands work in a sample project, and its JSON has the fields of the real thing."""

import json
import os
import re
import subprocess
import sys

import pytest

from knockon import KnockonError
from tests.manual.blocks import SESSIONS
from tests.manual.pages import assert_shows, block
from tests.manual.sample import TOKENS, Sample
from tests.manual.test_text import parse
from tests.support.planning import maker, step, text_of
from tests.support.projects import until

pytestmark = pytest.mark.daemon


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    (folder / "home").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - {"CI", "PATH", "PYTEST_CURRENT_TEST"}:
            patch.delenv(name)
        for name, value in TOKENS.items():
            patch.setenv(name, value)
        patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
        patch.setenv("HOME", str(folder / "home"))
        patch.setenv("KNOCKON_HOME", str(folder / "state"))
        patch.setenv("KNOCKON_PYTHON", sys.executable)
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        project = Sample(folder)
        try:
            project.open()
            yield project
        finally:
            project.close()


def assert_fits(real, example, place):
    """Each field of the example is in the real answer, with a value of the same kind."""
    if isinstance(example, dict):
        for key, value in example.items():
            assert_fits(real[key], value, f"{place}.{key}")
    elif isinstance(example, list) and example and isinstance(example[0], dict):
        assert_fits(real[0], example[0], f"{place}[0]")
    elif None not in (real, example):
        assert type(real) is type(example) or {type(real), type(example)} == {int, float}, place


@pytest.mark.parametrize("beginning", SESSIONS)
def test_a_session_runs_as_it_is_written(sample, beginning):
    outputs = sample.follow(block(beginning))

    assert outputs
    for output, shown in outputs:
        assert_shows(output, shown)


def test_the_observation_that_is_published_becomes_a_finding(sample):
    sample.follow(block("mqtt: mosquitto_pub"))

    until(lambda: "latency/p95" in [finding["rule"] for finding in sample.findings()])


def test_the_commands_answers_have_the_fields_that_are_shown(sample):
    sample.edit({"draft.json": "{", "node_modules/left-pad/index.js": ""})
    session = {"host": "python", "key": "manual"}
    held = {"session": session, "tool": "Bash", "command": "git push --force", "hold_s": 0}
    with pytest.raises(KnockonError, match="c1"):
        sample.connection.post("/v1/actions", **held)
    reader = step("reader", "cat la*.txt", ["README.md"], creates=["README.md"])
    plan = text_of([reader, maker("later")], acceptance=["test -f later.txt"])
    sample.connection.post("/v1/plans", text=plan, driver="run")
    sample.connection.post("/v1/plans/latest/wait")
    sample.wait()

    shown = re.findall(r"^// (.*) --json(.*)\n((?:.+\n)+)", block("api: // log").text, re.M)

    assert len(shown) == 5
    for command, is_array, text in shown:
        real = sample.json(*command.split())
        if command == "findings":
            real = [finding for finding in real if finding["path"] == "draft.json"]
        example = json.loads(re.sub(r" // .*", "", text))
        assert_fits(real, [example] if is_array else example, command)


def test_an_export_and_a_message_on_mqtt_have_the_fields_that_are_shown(sample):
    subscriber = sample.broker.subscribe()
    sample.stir()

    message = until(lambda: subscriber.on("signals"))[0]
    header = json.loads((sample.root / "runner.jsonl").read_text().partition("\n")[0])

    assert_fits(message, json.loads(block('mqtt: {"specversion"').text), "message")
    assert_fits(header, example := json.loads(block('fleet: {"format"').text), "header")
    assert (header["format"], header["version"]) == (example["format"], example["version"])


def test_the_settings_for_an_mcp_client_start_a_server_with_the_tools_that_are_named(sample):
    text = block('mcp: { "mcpServers"').text.replace("/path/to/project", str(sample.root))
    servers = json.loads(text)["mcpServers"]
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})

    argv = [servers["knockon"]["command"], *servers["knockon"]["args"]]
    answer = json.loads(subprocess.check_output(argv, input=f"{request}\n", text=True, timeout=60))

    tools = {tool["name"] for tool in answer["result"]["tools"]}
    assert tools == {"findings", "log", "why", "predict", "undo", "plan", "answer"}
    parse(servers["files"]["args"], whole=True)  # To start this one, npx would download it.
