import json
import os

from tests.support.trees import write


def test_an_operator_finds_explains_accepts_and_undoes_from_anywhere(make_project, tmp_path):
    project = make_project(only=["syntax"])
    assert "has no history" in project.json("log", code=2)["error"]
    assert project.json("status", code=1)["running"] is False
    started = project.json("-C", project.root / "shop", "start", "--mode", "observe", cwd=tmp_path)
    assert (started["workspace"], started["mode"]) == (str(project.root), "observe")
    assert "`knockon stop` first" in project.cli("start", "--mode", "enforce", code=2).stderr
    project.edit({"shop/cart.py": "def (\n"}, intent="break it")

    assert project.json("wait")["caught_up"]
    listed = project.cli("findings", "-C", project.root, "--json", cwd=tmp_path).stdout
    assert [(f["id"], f["causes"][0]["action"]) for f in json.loads(listed)] == [("f1", "a1")]
    assert project.cli("check", code=1).stdout.endswith("1 finding. `knockon why f1` says more.\n")
    assert "+def (" in project.cli("why", "f1").stdout
    assert project.cli("log").stdout == "a1    edit     break it  → shop/cart.py\n"
    assert project.cli("report").stdout.startswith("# Knockon report: unverified\n")
    assert project.cli("show", "a9", code=2).stderr == (
        "knockon: There is no action 'a9' here; `knockon log` lists them.\n"
    )

    accept = ("accept", "f1", "--note", "meant")
    as_agent = os.environ | {"KNOCKON_RUN": "run"}
    assert "needs the operator role" in project.cli(*accept, env=as_agent, code=2).stderr
    assert project.json(*accept)["state"] == "accepted"
    # What is accepted no longer counts. That pytest is off still does.
    checked = project.json("check", code=1)
    assert (checked["findings"], [each["code"] for each in checked["reasons"]]) == (
        [],
        ["tests-not-run"],
    )

    assert project.cli("undo", "a1", "--dry-run").stdout.endswith("Nothing was written.\n")
    assert (project.root / "shop/cart.py").read_text() == "def (\n"
    assert project.cli("undo", "a1").stdout == (
        "Undid a1 in shop/cart.py.\n`knockon undo a2` brings it back.\n"
    )
    assert project.json("undo", "a1", code=1)["refusal"] == "Nothing of a1 is left to undo."
    assert project.json("doctor")["ok"]
    assert project.json("stop") == {"stopped": True}
    assert project.cli("stop").stdout == "Knockon was not running.\n"


def test_odd_names_survive_and_control_codes_stay_text(make_project):
    project = make_project({})
    name, loud = "caf\udce9 \x1b[2J[red]", "\x1b]0;title\x07 [bold]x[/] \x9b \u202e"
    project.edit(
        {name: loud, "__init__.py": ""}, intent=loud, input=loud, paths=[name, "__init__.py"]
    )
    project.stop()

    assert project.json("log")[0]["changed"] == ["__init__.py", name]
    assert "→ `__init__.py`, caf" in project.start().cli("report", "--all").stdout
    for command in (["log"], ["show", "a1"], ["report", "--all"], ["undo", "a1"]):
        shown = project.cli(*command).stdout
        assert "caf\\xe9 \\x1b[2J[red]" in shown
        assert shown.replace("\n", "").isprintable()
    assert not (project.root / name).exists()
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "[bold]x[/]" in project.cli("log", env=ascii_only).stdout


def test_doctor_names_a_broken_config_and_home_is_no_workspace(make_project, tmp_path):
    project = make_project()
    write(project.root, {"knockon.toml": "mode = \n"})
    checks = {check["name"]: check for check in project.json("doctor", code=1)["checks"]}
    assert checks["config"]["detail"].startswith("knockon.toml is not valid TOML")
    assert checks["daemon"]["status"] == "failed"

    assert "Refusing to use" in project.cli("start", "-C", tmp_path / "home", code=2).stderr
    assert "is not a folder" in project.json("log", "-C", "nowhere", code=2)["error"]
    assert "Take back one action" in project.cli("undo", "--help").stdout
    assert "Say what to undo" in project.cli("undo", code=2).stderr


def test_status_warns_of_a_decline_limit_for_a_misspelt_measure(make_project):
    config = "[observers.complexity]\ndecline = { exces = 5, excess = 5, over_limit = 2 }\n"
    project = make_project(only=["complexity"], config=config)
    project.cli("start")
    project.cli("wait")

    warning = (
        "The `decline` limit for `exces` does nothing, since complexity has never had such a "
        "measure. Its measures: excess, over_limit."
    )
    assert project.json("status")["warnings"] == [warning]
    assert f"\n  {warning}\n" in project.cli("status").stdout
