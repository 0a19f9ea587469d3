"""What Prometheus reads, and the files that are built on it."""

import json
import re
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from knockon.exports.prometheus import MAX_TOOLS, Metrics
from knockon.runtime.recording.actions import Call, Outcome

DOCKER = Path(__file__).parents[2] / "docker"


@pytest.fixture
def project(watch):
    return watch({"a.py": "A = 1\n"}, only=["syntax"])


def scrape(project, metrics):
    text = project.run(metrics.scrape([{"name": "mqtt", "behind": 3}])).decode()
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return {(each.name, *each.labels.values()): each.value for each in samples}


def call(project, tool):
    actions = project.runtime.actions
    action = project.run(actions.begin(project.session, Call(tool=tool)))
    project.run(actions.end(action.id, Outcome()))


def test_a_regression_is_counted_once_from_its_cause_to_its_undo(project):
    metrics = Metrics(project.runtime, 0)
    project.edit({"a.py": "A = (\n"})
    project.wait()
    assert scrape(project, metrics)["knockon_open_findings", "high"] == 1

    project.run(project.runtime.undoer.undo("a1"))
    project.wait()
    values = scrape(project, metrics)

    assert values["knockon_open_findings", "high"] == 0
    assert values["knockon_findings_total", "syntax", "high"] == 1
    assert values["knockon_verdicts_total", "confirmed"] == 1
    assert values["knockon_actions_total", "ok", "edit"] == 1
    counts = ("undos_total", "detection_seconds_count", "fix_seconds_count", "recording")
    assert [values[f"knockon_{name}",] for name in counts] == [1, 1, 1, 1]
    assert values["knockon_export_lag_events", "mqtt"] == 3


def test_a_tools_name_stays_one_label_and_cannot_multiply_the_series(project):
    metrics = Metrics(project.runtime, 0)
    call(project, '<script>"} 1\nknockon_forged 1\x1b\udcff ghp_' + "a1B2" * 9)
    for number in range(MAX_TOOLS + 4):
        call(project, f"tool{number}")

    values = scrape(project, metrics)

    tools = [key[2] for key in values if key[0] == "knockon_actions_total"]
    assert tools[0] == '<script>"} 1?knockon_forged 1?? [redacted]'
    assert (len(tools), values["knockon_actions_total", "ok", "other"]) == (MAX_TOOLS + 1, 5)


def test_the_alerts_the_dashboard_and_the_manual_name_only_metrics_that_exist(project):
    text = project.run(Metrics(project.runtime, 0).scrape([])).decode()
    known = set(re.findall(r"^# TYPE (knockon_\w+)", text, re.MULTILINE))
    rules = yaml.safe_load((DOCKER / "alerts.yaml").read_text())["groups"][0]["rules"]
    panels = json.loads((DOCKER / "dashboard.json").read_text())["panels"]
    queries = [each["expr"] for each in (*rules, *(t for p in panels for t in p["targets"]))]
    manual = (DOCKER.parent / "docs" / "operating.md").read_text()

    used = set(re.findall(r"knockon_\w+", " ".join(queries).replace("_bucket", "")))
    assert used
    assert used <= known
    assert [name for name in known if not name.endswith("_created") and name not in manual] == []
