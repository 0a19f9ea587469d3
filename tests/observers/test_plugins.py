import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.trees import write

EXAMPLE = Path(__file__).parents[2] / "examples" / "todo_plugin"
WELL_FORMED = """
import knockon

class Plugin:
    name, layer, access = "odd", "immediate", "tree"
    def __init__(self, context): pass
    async def describe(self, mirror): return "Odd."
    async def observe(self, mirror, changed): return knockon.Observation(status="complete")
    async def probe(self, mirror, wanted): return []
    async def close(self): raise RuntimeError
"""


def test_the_example_plugin_gets_new_only_findings_with_proved_causes(
    make_project, tmp_path, monkeypatch
):
    options = ["-q", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, EXAMPLE], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    config = '[observers.todo]\noptions = { words = ["LATER"] }\n'
    project = make_project({"a.py": "# LATER: old\n"}, only=["todo"], config=config).start()

    assert project.edit({"b.py": "# TODO: not one of the words\n"}).feedback == ""
    guilty = project.edit({"a.py": "# LATER: new\n# LATER: old\n"})

    (finding,) = project.findings()
    assert (finding["observer"], finding["message"]) == ("todo", "LATER: new")
    assert (finding["verdict"], finding["causes"][0]["action"]) == ("confirmed", guilty.id)
    assert "[todo] a.py:1: LATER: new" in guilty.feedback


@pytest.mark.parametrize(
    ("code", "note"),
    [
        ("raise ImportError('no good')", "could not be loaded: ImportError('no good'). Mend or"),
        (WELL_FORMED.replace('"immediate"', '"soon"'), "its layer must be 'immediate' or"),
        (WELL_FORMED.replace('"complete"', '"fine"'), "Its result is malformed (status: "),
    ],
)
def test_a_faulty_plugin_is_reported_and_affects_no_other_observer(
    make_project, tmp_path, monkeypatch, code, note
):
    files = {
        "odd.py": code,
        "odd-1.dist-info/METADATA": "Name: odd\nVersion: 1\n",
        "odd-1.dist-info/entry_points.txt": "[knockon.observers]\nodd = odd:Plugin\n",
    }
    write(tmp_path / "site", files)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    project = make_project(only=["syntax", "odd"]).start()

    assert "[syntax] a.json:1" in project.edit({"a.json": "{"}).feedback
    observer = project.wait()["odd"]
    assert observer["status"] == "unknown"
    assert note in observer["note"]


def test_a_plugin_runs_commands_confined(watch, tmp_path, monkeypatch):
    running = f"""
    async def observe(self, mirror, changed):
        done = await self.context.run(mirror, "touch {tmp_path}/escaped; cat a.txt")
        return knockon.Observation(status="complete", note=done.stdout)
    def __init__(self, context): self.context = context
"""
    files = {
        "odd.py": WELL_FORMED.replace('"tree"', '"execute"') + running,
        "odd-1.dist-info/METADATA": "Name: odd\nVersion: 1\n",
        "odd-1.dist-info/entry_points.txt": "[knockon.observers]\nodd = odd:Plugin\n",
    }
    write(tmp_path / "site", files)
    monkeypatch.syspath_prepend(tmp_path / "site")

    assert watch({"a.txt": "seen"}, only=["odd"]).wait()["odd"]["note"] == "seen"
    assert not (tmp_path / "escaped").exists()


def test_a_secret_in_a_plugins_symbol_is_hidden_and_its_finding_still_proved(
    watch, tmp_path, monkeypatch
):
    titling = """
    async def observe(self, mirror, changed):
        titles = mirror.read("failing.txt").decode().splitlines()
        fields = dict(rule="failed", path="a.txt", gist="1", message="No", severity="high")
        failures = tuple(knockon.Sighting(symbol=t, subject=t, **fields) for t in titles)
        return knockon.Observation(status="complete", sightings=failures)
    async def probe(self, mirror, wanted):
        keys = {each.key for each in (await self.observe(mirror, None)).sightings}
        return [knockon.Answer(presence="present" if s.key in keys else "absent") for s in wanted]
"""
    files = {
        "titled.py": WELL_FORMED.replace('"tree"', '"execute"') + titling,
        "odd-1.dist-info/METADATA": "Name: odd\nVersion: 1\n",
        "odd-1.dist-info/entry_points.txt": "[knockon.observers]\nodd = titled:Plugin\n",
    }
    write(tmp_path / "site", files)
    monkeypatch.syspath_prepend(tmp_path / "site")
    project = watch({".env": "TOKEN=DUMMYodd\n", "a.txt": "", "failing.txt": ""}, only=["odd"])
    project.wait()

    project.edit({"failing.txt": "logs in with DUMMYodd\n"})
    project.wait()
    project.edit({"a.txt": "later"})

    (finding,) = project.findings(all=True)
    assert (finding["symbol"], finding["verdict"]) == ("logs in with [redacted]", "confirmed")
    assert "DUMMY" not in repr(project.runtime.state.log.after(0, limit=1000))
