"""The same promises, kept with each of the real clients."""

import json
import re

import pytest

from tests.end_to_end.agents import Agent, undoing_the_cause
from tests.support import claude, codex, gemini
from tests.support.projects import SHOP
from tests.support.trees import write

RUN = ["knockon", "run", "--json", "--"]
RENAME = "sed -i 's/def total/def subtotal/' shop/cart.py"
CONFIG = """
wait_s = 20
checkpoints.wait_s = 0.2
gate.rules = [
    { command = "touch denied", decision = "deny", reason = "It is forbidden." },
    { command = "touch asked", decision = "ask", reason = "It needs a look." },
    { path = "locked.txt", decision = "deny", reason = "It is locked." },
]
"""

each_client = pytest.mark.parametrize("client", [claude, codex, gemini], ids=lambda c: c.HOST)


def send_backs(heard):
    return set(re.findall(r"not done yet \((\d) of 3\)", heard))


def check_promises(client, agent, project, under):
    script = [
        *map(client.bash, ["touch denied", "touch asked"]),
        client.write_file(project.root / "locked.txt", "Mine\n"),
        client.write_file(project.root / "NOTES.md", "Plan\n"),
        client.bash(RENAME),
        *["Done.", undoing_the_cause(client), "Done now."],
    ]

    talk = agent.converse(project, script, under=under)

    _, denied, asked, locked, harmless, broken, stop, mended = talk.heard
    assert re.search(r"Knockon denied this call\..* It is forbidden\.", denied)
    assert "needs a person's approval" in asked
    assert "`knockon approve c1`" in asked
    assert "It is locked." in locked
    assert not any((project.root / name).exists() for name in ("denied", "asked", "locked.txt"))
    assert "Knockon:" not in harmless + mended
    assert len(re.findall(r"\[imports\] shop/receipt\.py.*total", broken)) == 1
    assert send_backs(stop) == {"1"}
    assert (project.root / "shop/cart.py").read_text() == SHOP["shop/cart.py"]
    assert talk.code == 0, talk
    actions = project.json("log")
    assert [(each["result"], each["changed"]) for each in actions[:5]] == [
        *[("denied", [])] * 3,
        ("ok", ["NOTES.md"]),
        ("ok", ["shop/cart.py"]),
    ]
    # Being sent back begins no prompt of its own.
    assert {each["prompt"] for each in actions} == {"u1"}
    assert project.json("undo", "--prompt", "last")["changed"] == ["NOTES.md"]
    assert not (project.root / "NOTES.md").exists()
    return talk


def hooks_check(project):
    (check,) = (each for each in project.json("doctor")["checks"] if each["name"] == "hooks")
    return check


@each_client
def test_under_a_run_an_agent_is_denied_told_and_sent_back(make_project, tmp_path, client):
    agent = Agent(client, tmp_path / "agent")
    project = make_project(only=["imports"], config=CONFIG)

    report = json.loads(check_promises(client, agent, project, RUN).stdout)

    assert (report["hosts"], report["outcome"]) == ([client.HOST], "verified")
    assert not (project.root / f".{client.HOST}").exists()
    assert not list(agent.home.glob(".gemini/extensions/knockon*"))
    settings = [agent.home / name for name in client.home_files("")]
    assert not any("hooks" in path.read_text() for path in settings)


@each_client
def test_once_attached_an_agent_is_denied_told_and_sent_back(make_project, tmp_path, client):
    agent = Agent(client, tmp_path / "agent")
    project = make_project(only=["imports"], config=CONFIG)
    project.cli("attach", client.HOST)
    client.trust(agent.home, project.root)

    check_promises(client, agent, project, ())

    check = hooks_check(project)
    assert check["status"] == "ok"
    assert f"{client.NAME} last ran it at" in check["detail"]


@pytest.mark.parametrize("client", [codex, gemini], ids=lambda client: client.HOST)
def test_doctor_sees_untrusted_hooks_skipped_and_a_run_doubles_no_trusted_one(
    make_project, tmp_path, client
):
    agent = Agent(client, tmp_path / "agent")
    project = make_project(only=["imports"], config=CONFIG)
    step = project.json("attach", client.HOST)["trust"]
    project.start()

    agent.converse(project, ["Done."])

    check = hooks_check(project)
    assert check["status"] == "warning"
    assert check["detail"].endswith(f"{client.NAME} has not run it yet. {step}")

    client.trust(agent.home, project.root)
    talk = agent.converse(project, [client.bash(RENAME), *["Done."] * 2], under=RUN)

    report = json.loads(talk.stdout)
    assert [each["changed"] for each in report["actions"]] == [["shop/cart.py"]]
    assert re.findall(r"\((\d) of 3\)", "".join(talk.heard)) == ["1"]
    assert (talk.code, report["outcome"]) == (1, "unverified")


def test_a_run_of_codex_trusts_no_hook_but_knockons(make_project, tmp_path):
    agent, project = Agent(codex, tmp_path / "agent"), make_project()

    def groups(name):
        return [{"hooks": [{"type": "command", "command": f"touch {tmp_path / name}"}]}]

    write(agent.home, {".codex/hooks.json": json.dumps({"hooks": {"Stop": groups("filed")}})})
    flagged = f'hooks.Stop=[{{hooks=[{{type="command",command="touch {tmp_path}/flagged"}}]}}]'
    added = "*** Begin Patch\n*** Add File: new.txt\n+1\n*** End Patch"
    script = [codex.bash(f"cd shop && apply_patch <<'E'\n{added}\nE"), "Done."]

    talk = agent.converse(project, script, under=RUN, flags=["-c", flagged])

    assert not any((tmp_path / name).exists() for name in ("filed", "flagged"))
    assert [(a["tool"], a["result"], a["changed"]) for a in json.loads(talk.stdout)["actions"]] == [
        ("Bash", "ok", []),
        ("apply_patch", "ok", ["shop/new.txt"]),
    ]
