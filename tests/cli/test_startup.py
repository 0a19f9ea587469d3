"""What the quick paths load, and that they behave like the others."""

import io
import json
import os
import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console
from rich.text import Text

from knockon.cli.terminal import harmless, say
from knockon.client.state_folder import state_folder
from knockon.hosts.install.settings import hook_command

THROUGH_TYPER = ("-c", "from knockon.cli.app import run_app; run_app()")
LISTING_MODULES = (
    "import atexit, sys; before = set(sys.modules)\n"
    "atexit.register(lambda: print(*set(sys.modules) - before, file=sys.stderr))\n"
    "from knockon.cli.main import main; main()"
)
STYLES = ("", "bold", "dim", "red", "green", "yellow", "magenta", "cyan", "bold yellow")


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_status_log_and_the_hook_load_little_and_say_what_typer_would(make_project):
    project = make_project(only=["syntax"])
    project.cli("start")
    project.edit({"shop/new.py": "x = 1\n"}, intent="add it")
    project.cli("wait")
    root = str(project.root)

    for words in (["status"], ["log"], ["-C", root, "log", "--json"], ["log", "-C", "shop"]):
        for colours in ("", "1"):
            options = {"cwd": root, "env": os.environ | {"FORCE_COLOR": colours, "TERM": "xterm"}}
            quick = python("-c", LISTING_MODULES, *words, **options)
            loaded = set(quick.stderr.split())
            packages = {name.partition(".")[0] for name in loaded}
            assert packages - sys.stdlib_module_names == {"knockon"}
            assert not packages & {"asyncio", "dataclasses", "http", "logging", "subprocess"}
            layers = {name.split(".")[1] for name in loaded if name.startswith("knockon.")}
            assert layers == {"cli", "client", "errors", "text"}
        assert quick.stdout == python(*THROUGH_TYPER, *words, **options).stdout != ""

    command = hook_command(project.root, state_folder(project.root))
    command = command.replace(" -S ", " -S -X importtime ").replace("2>/dev/null", "")
    call = {"hook_event_name": "PreToolUse", "session_id": "one", "cwd": root, "tool_use_id": "1"}
    call |= {"tool_name": "Read", "tool_input": {"file_path": f"{root}/shop/new.py"}}
    hook = subprocess.run(
        ["sh", "-c", command], input=json.dumps(call), capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in hook.stderr.splitlines()}
    assert "knockon.client.wire" in loaded
    assert not loaded & {"json", "re", "pathlib", "typing", "socket", "site", "knockon.cli"}
    assert project.json("log")[-1]["tool"] == "Read"


def test_the_table_of_commands_loads_neither_the_server_nor_the_reader_of_plans():
    loaded = set(python("-c", LISTING_MODULES, "--version").stderr.split())

    assert "knockon.cli.commands.compare" in loaded
    assert not loaded & {"fastapi", "knockon.runtime", "knockon.adaptation"}


@pytest.mark.parametrize(
    "line", ["status --json", "log --json", "status -C missing", "status -C", "log status"]
)
def test_the_quick_path_fails_as_typer_would(line, tmp_path, throwaway_home):
    (folder := tmp_path / "project").mkdir()

    quick = python("-m", "knockon", *shlex.split(line), cwd=folder)
    usual = python(*THROUGH_TYPER, *shlex.split(line), cwd=folder)

    assert (quick.stdout, quick.stderr) == (usual.stdout, usual.stderr)
    assert quick.returncode == usual.returncode != 0


def test_a_reader_that_leaves_early_gets_no_traceback(tmp_path, throwaway_home):
    (folder := tmp_path / "project").mkdir()
    reader, writer = os.pipe()
    os.close(reader)

    argv = [sys.executable, "-m", "knockon", "status"]
    done = subprocess.run(argv, cwd=folder, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)

    assert (done.returncode, done.stderr) == (1, b"")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    parts=st.lists(st.tuples(st.text("ab é漢\t\n\x1b[]", max_size=12), st.sampled_from(STYLES))),
    terminal=st.booleans(),
    environ=st.sampled_from(
        [{}, {"NO_COLOR": "1"}, {"FORCE_COLOR": "1"}, {"TERM": "dumb"}, {"TTY_COMPATIBLE": "0"}]
    ),
)
def test_lines_are_printed_as_rich_prints_them(parts, terminal, environ):
    ours, theirs = io.StringIO(), io.StringIO()
    ours.isatty = theirs.isatty = lambda: terminal
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", environ)
        patch.setattr(sys, "stdout", ours)
        say(*parts)
    console = Console(file=theirs, soft_wrap=True, highlight=False, _environ=environ)
    console.print(Text.assemble(*((harmless(text), style) for text, style in parts)))

    assert cells(ours.getvalue()) == cells(theirs.getvalue())


def cells(output):
    """Each character with its style, however the runs are divided."""
    console = Console()
    lines = [Text.from_ansi(line) for line in output.split("\n")]
    return [
        [(char, str(line.get_style_at_offset(console, at))) for at, char in enumerate(line.plain)]
        for line in lines
    ]
