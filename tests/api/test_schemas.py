"""The published schemas are current, real messages fit them, and no request crashes a server."""

import json
import os
import re
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path
from typing import get_type_hints
from urllib.request import Request, urlopen

import jsonschema
import pytest

from knockon.client import answers
from knockon.exports.mqtt.cloudevents import cloud_event
from knockon.schemas import plans, records
from knockon.schemas.events import RECORD_TYPES, event_from
from knockon.schemas.sources import Source
from schemas import generate
from tests.end_to_end.agents import require
from tests.support.planning import text_of

TOP = Path(__file__).parents[2]
SCHEMATHESIS = TOP / ".cache/schemathesis"
# No request may wait for news.
FUZZING = """\
[parameters]
"query.wait_s" = 0
"query.hold_s" = 0
"""


def validator(name):
    schema = json.loads((generate.FOLDER / f"{name}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def example(page):
    text = (TOP / "docs" / page).read_text()
    return tomllib.loads(re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1])


@pytest.fixture
def storied(make_project):
    """A daemon with a regression, a plan that adapted, a checkpoint and an undo behind it."""
    config = '[checkpoints]\nwait_s = 0\n[[gate.rules]]\ncommand = "touch *"\ndecision = "ask"\n'
    project = make_project(only=["syntax"], config=config).start()
    project.edit({"shop/cart.py": "def total(:\n"})
    project.cli("exec", "--", "touch", "asked", code=1)
    project.undo("a1")
    step = {"id": "old", "intent": "Write it", "run": "false", "done_when": "test -f README.md"}
    project.connection.post("/v1/plans", text=text_of([step]), driver="run")
    project.connection.post("/v1/plans/latest/wait")
    project.wait()
    project.connection.post("/v1/exports/flush")
    return project


def test_the_files_are_what_make_schemas_writes():
    stale = [n for n, text in generate.files().items() if (generate.FOLDER / n).read_text() != text]

    assert stale == []


def test_the_manuals_examples_fit_their_schemas_and_misspelt_ones_do_not():
    plan, config = example("plans.md"), example("configuration.md")

    validator("plan").validate(plan)
    validator("config").validate(config)
    validator("observation").validate({"traceback": "Traceback", "revision": "abc"})
    assert not validator("plan").is_valid(plan | {"steps": [{"id": "a", "intnet": "b"}]})
    assert not validator("config").is_valid(config | {"mood": "advise"})


def test_real_events_fit_the_schemas_in_both_of_their_forms(storied):
    storied.connection.post("/v1/sessions/s1/end")
    storied.connection.post("/v1/sessions/s2/end")
    storied.cli("gc", "--keep-days", "0")
    events = storied.connection.get("/v1/events", limit=1000)["items"]
    plain, cloud = validator("event"), validator("cloudevent")

    assert {event["type"].partition(".")[0] for event in events} >= RECORD_TYPES.keys() - {
        "mission"
    }
    for event in events:
        plain.validate(event)
        message = cloud_event(Source(store="1", workspace="w"), event_from(event | {"time": 0}))
        cloud.validate(json.loads(json.dumps(message)))
    assert not plain.is_valid(events[0] | {"type": "action.ended"})


def test_real_answers_fit_the_openapi_file(storied):
    document = json.loads((generate.FOLDER / "openapi.json").read_text())
    session = storied.connection.post("/v1/sessions", host="python", key="k")["id"]
    ids = {"action": "a1", "finding": "f1", "plan": "p1", "checkpoint": "c1", "session": session}
    asked = {
        ("post", "/v1/sessions/{session}/prompts"): {"text": "Mend it"},
        ("post", "/v1/sessions/{session}/end"): {},
        ("post", "/v1/predictions"): {"calls": [{"command": "rm shop/cart.py"}]},
        ("post", "/v1/undo"): {"action": "a1", "dry_run": True},
        ("get", "/v1/findings"): {"all": True},
        ("get", "/v1/checkpoints"): {"all": True},
    }
    for path, ways in document["paths"].items():
        if "default" in ways.get("get", {}).get("responses", ()) and not path.endswith("stream"):
            asked.setdefault(("get", path), {})

    for (method, path), fields in asked.items():
        answer = getattr(storied.connection, method)(path.format(**ids), **fields)
        content = document["paths"][path][method]["responses"]["200"]["content"]
        schema = content["application/json"]["schema"] | {"components": document["components"]}
        jsonschema.Draft202012Validator(schema).validate(answer)
    assert len(asked) > 20


@pytest.mark.parametrize(
    ("answer", "record"),
    [
        (answers.Action, records.Action),
        (answers.Prediction, records.Prediction),
        (answers.Finding, records.Finding),
        (answers.Experiment, records.Experiment),
        (answers.Checkpoint, records.Checkpoint),
        (answers.Adaptation, plans.Adaptation),
        (answers.Plan, plans.Plan),
    ],
)
def test_an_answer_has_the_same_choices_as_its_record(answer, record):
    """The client cannot import the records, so it repeats their choices."""
    ours, theirs = get_type_hints(answer), get_type_hints(record)

    for name in ours.keys() & theirs.keys():
        if "Literal" in str(ours[name]):
            assert ours[name] == theirs[name], name


def fuzz(url, token, folder, *options):
    require((SCHEMATHESIS / "bin").exists(), "schemathesis is missing; `make clients` installs it")
    (folder / "schemathesis.toml").write_text(FUZZING)
    done = subprocess.run(
        [
            *(sys.executable, SCHEMATHESIS / "bin/schemathesis", "run", f"{url}/openapi.json"),
            *("--header", f"Authorization: Bearer {token}", "--checks", "not_a_server_error"),
            *("--phases", "fuzzing", "--seed", "1", "--suppress-health-check", "all"),
            *("--max-examples", os.environ.get("FUZZ_EXAMPLES", "12"), "--request-timeout", "90"),
            *("--exclude-path", "/v1/events/stream", *options),
        ],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(SCHEMATHESIS)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 100


def test_schemathesis_finds_no_server_error_in_the_daemon(storied, tmp_path):
    listener = storied.connection.post("/v1/listener")
    # As the operator, these would run generated text as commands, or end the daemon.
    unsafe = ("/v1/missions", "/v1/observations", "/v1/stop")

    excluded = [word for path in unsafe for word in ("--exclude-name", f"POST {path}")]
    fuzz(listener["url"], listener["tokens"]["operator"], tmp_path, *excluded)
    only = ("--include-path", "/v1/observations", "--max-examples", "150")
    fuzz(listener["url"], listener["tokens"]["agent"], tmp_path, *only)

    assert storied.connection.get("/healthz") == {"ok": True}


@contextmanager
def history_server(token):
    argv = [sys.executable, "-m", "knockon", "serve", "--json", "--http", "0"]
    env = os.environ | {"KNOCKON_TOKEN": token}
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            announced = ""
            while not announced.rstrip().endswith("}") or announced.count("{") > announced.count(
                "}"
            ):
                announced += server.stdout.readline() or pytest.fail("It did not start.")
            yield json.loads(announced)["url"]
        finally:
            server.terminate()


def test_schemathesis_finds_no_server_error_in_the_history_server(storied, tmp_path):
    storied.cli("export", tmp_path / "log.jsonl")
    storied.cli("import", tmp_path / "log.jsonl")

    with history_server("for-the-fuzzer") as url:
        fuzz(url, "for-the-fuzzer", tmp_path)


def test_a_planted_secret_is_in_no_answer_and_a_planted_script_is_never_markup(
    make_project, tmp_path
):
    secret, script = "ghp_" + "a1B2" * 9, "<script>alert(1)<!--"
    project = make_project(only=["syntax"]).start()
    command = f"echo 'KEY = ({secret} \"{script}' > '{script}.py'; echo {secret}"
    project.cli("exec", "--intent", f"{script} {secret}", "--", "sh", "-c", command)
    project.wait()
    project.cli("export", tmp_path / "log.jsonl")
    project.cli("import", tmp_path / "log.jsonl")
    listener = project.connection.post("/v1/listener")

    def texts_of(url, token):
        def get(target):
            with urlopen(
                Request(url + target, headers={"Authorization": f"Bearer {token}"})
            ) as got:
                assert got.headers["X-Content-Type-Options"] == "nosniff"
                assert "html" not in got.headers["Content-Type"]
                return got.read().decode()

        paths = json.loads(get("/openapi.json"))["paths"]
        plain = [p for p, ways in paths.items() if "get" in ways and not re.search("{|stream", p)]
        rows = (json.loads(get(f"/v1/{kind}"))["items"][0] for kind in ("actions", "findings"))
        action, finding = (row["global_id"] for row in rows)
        graphs = [f"/v1/graph?around={finding}&format={form}" for form in ("dot", "mermaid")]
        targets = [*plain, *graphs, f"/v1/actions/{action}", f"/v1/findings/{finding}"]
        return {target: get(target) for target in targets}

    texts = texts_of(listener["url"], listener["tokens"]["read"])
    with history_server("for-the-reader") as url:
        texts |= {f"serve {k}": text for k, text in texts_of(url, "for-the-reader").items()}
    texts |= {
        command: project.cli(*command.split()).stdout for command in ("log", "show a1", "why f1")
    }
    texts["export"] = (tmp_path / "log.jsonl").read_text()
    texts["daemon.log"] = (project.connection.state / "daemon.log").read_text()

    assert script in texts["/v1/actions"]
    assert [name for name, text in texts.items() if secret in text] == []
    assert [name for name, text in texts.items() if "mermaid" in name and "<script" in text] == []
