"""Prompts and their undo, through the command, the library and the MCP tools."""

import json
import subprocess

from tests.support.mcp_peers import Started
from tests.support.trees import write


def test_the_log_shows_prompts_and_an_offered_command_works_as_printed(make_project):
    names = [f"src/{number} file" for number in range(300)]
    project = make_project({"src/f": "1\n", "node_modules/x": ""})
    sidecar = project.sidecar
    sidecar.prompt("Add the files")
    project.edit(dict.fromkeys(names, "x" * 1000) | {"src/f": "2\n"}, input="add")
    write(project.root, {"mine": ""})
    project.wait()
    with sidecar.action("shell", input="clean"):
        subprocess.run(["rm", "-r", "node_modules"], cwd=project.root, check=True)
    sidecar.prompt("Why?")
    sidecar.prompt("Count on")
    project.edit({"src/f": "3\n"}, input="count")

    assert [(each["id"], each["text"], each["actions"]) for each in sidecar.prompts()] == [
        ("u1", "Add the files", ["a1", "a3"]),
        ("u2", "Why?", []),
        ("u3", "Count on", ["a4"]),
    ]
    assert [action["prompt"] for action in project.json("log")] == ["u1", None, "u1", "u3"]
    assert [line.partition("  →")[0] for line in project.cli("log").stdout.splitlines()] == [
        "prompt u1 (s1) Add the files",
        "a1    edit     add",
        "outside any prompt",
        "a2    external changed outside any tool call",
        "prompt u1 (s1, continued) Add the files",
        "a3    shell    clean",
        "prompt u2 (s1) Why?",
        "prompt u3 (s1) Count on",
        "a4    edit     count",
    ]
    assert sidecar.undo(prompt="last", dry_run=True)["changed"] == ["src/f"]

    inside = project.root / "src"
    said = project.cli("undo", "--prompt", "u1", code=1, cwd=inside).stderr.splitlines()
    assert said[2:4] == ["To take back a4 (prompt u3) too:", "  knockon undo --prompt u1 --also a4"]
    assert said[4] == "To undo the rest:"
    preview = subprocess.run(f"{said[5]} --dry-run", shell=True, cwd=inside, capture_output=True)
    assert preview.stdout.decode().splitlines()[-302:] == [
        "Undoing prompt u1 (a1) would change 300 files:",
        *(f"  {name}" for name in sorted(names)),
        "Nothing was written.",
    ]
    done = subprocess.run(said[3], shell=True, cwd=inside, capture_output=True, text=True)
    assert done.returncode == 3
    assert done.stdout.startswith("Partly undid prompt u1 with a4 (a1, a4) in src/0 file, ")
    assert done.stderr == (
        "Cannot bring back node_modules: a3 deleted it, and it was not saved (dependency folder)\n"
    )
    assert [file.read_text() for file in inside.iterdir()] == ["1\n"]
    assert "is not a path in the" in project.cli("undo", "a5", "--path", "..", code=2).stderr


def test_the_mcp_tools_list_prompts_and_undo_one(make_project):
    names = [f"a rather long name for a file, number {number}" for number in range(300)]
    project = make_project({"f": "1\n"})
    project.sidecar.prompt("Add the files")
    project.edit({"f": "2\n"}, input="two")
    project.edit(dict.fromkeys(names, ""))
    project.sidecar.prompt("Count on")
    project.edit({"f": "3\n"}, input="three")
    with Started("mcp", cwd=project.root) as server:

        def use(name, **arguments):
            server.client.call(0, name, arguments)
            return server.client.receive()["result"]["content"][0]["text"]

        listed = use("log").splitlines()
        assert listed[:2] == ["Prompt u1: Add the files", "- a1 edit two (s1), changed f"]
        assert listed[3:] == ["Prompt u2: Count on", "- a3 edit three (s1), changed f"]

        offer = use("undo", prompt="u1").splitlines()[2]
        lead, _, arguments = offer.partition(", call `undo` with ")
        assert lead == "To take back a3 (prompt u2) too"
        arguments = json.loads(arguments.removesuffix("."))
        assert f"{', '.join(sorted(names))}, f. Nothing" in use("undo", **arguments, dry_run=True)
        assert use("undo", **arguments).startswith("Undid prompt u1 with a3 (a1, a2, a3) in ")
    assert (project.root / "f").read_text() == "1\n"


def test_the_command_the_library_and_the_tools_show_and_undo_a_findings_lines(make_project):
    text = "a = {}\n\n\nb = {}\n\n\nc = {}\n"
    check = '[[observers.command]]\nname = "own"\nkind = "tests"\nrun = "grep \'b = 2\' m.py"\n'
    project = make_project({"m.py": text.format(1, 2, 3)}, only=["own"], config=check)
    broken, mended, file = text.format(10, "(", 30), text.format(10, 2, 30), project.root / "m.py"
    project.edit({"m.py": broken})
    project.wait()

    (finding,) = project.findings()
    assert finding["causes"][0]["hunks"] == [{"path": "m.py", "line": 4, "lines": [4]}]
    said = [line.strip() for line in project.cli("why", "f1").stdout.splitlines()]
    assert ["Guilty", "m.py:4"] in [line.split() for line in said]
    assert [line for line in said if line[:2] in ("+a", "+b", "+c")] == ["+b = ("]
    assert said[-1] == "To undo and keep later work: knockon undo f1"
    with Started("mcp", cwd=project.root) as server:
        server.client.call(1, "why", {"finding": "f1"})
        told = server.client.receive()["result"]["content"][0]["text"]
        assert "\nGuilty lines: m.py:4\n" in told
        assert told.endswith("Fix it, or call `undo` on f1, which keeps all but the guilty lines.")
        server.client.call(2, "undo", {"action": "f1", "dry_run": True})
        assert "-b = (\n+b = 2\n" in server.client.receive()["result"]["content"][0]["text"]
    assert project.sidecar.undo("f1", dry_run=True)["actions"] == ["a1"]
    assert file.read_text() == broken

    assert project.cli("undo", "f1").stdout.startswith("Undid f1 in m.py")
    assert file.read_text() == mended
    project.cli("undo", "a2")
    assert file.read_text() == broken
    assert "f9" in project.cli("undo", "f9", code=2).stderr
