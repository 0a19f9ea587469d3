"""Two languages in one workspace, with every observer on and no configuration."""

from tests.support import node
from tests.support.uv_workspace import BREAKS, UV_WORKSPACE, uv_sync


def test_a_broken_test_in_each_part_of_a_monorepo_gets_its_own_confirmed_cause(
    make_project, monkeypatch
):
    monkeypatch.delenv("KNOCKON_PYTHON")
    project = make_project(UV_WORKSPACE | node.typescript_workspace("web"), only=None)
    uv_sync(project.root)
    node.install(project.root / "web")
    project.start()
    breaks = BREAKS | {f"web/{node.FAILING_TEST}": (f"web/{node.PRICES}", "* 2", "* 3")}

    guilty = {test: project.replace(*edit, wait_s=0).id for test, edit in breaks.items()}
    project.replace(f"web/{node.CART}", "export", "// The sum, with tax.\nexport", wait_s=0)

    assert {
        f["subject"]: (f["verdict"], [cause["action"] for cause in f["causes"]])
        for f in project.findings()
    } == {test: ("confirmed", [action]) for test, action in guilty.items()}
    observers = project.wait()
    assert [(name, each["note"]) for name, each in observers.items() if not each["checked"]] == []
    assert {observers[name]["status"] for name in ("pytest", "tsc", "vitest")} == {"complete"}
