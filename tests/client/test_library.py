import asyncio
import inspect
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import knockon
from knockon.client import wire
from knockon.client.state_folder import is_running
from tests.support.projects import SHOP
from tests.support.trees import write


def test_actions_and_tools_are_recorded_and_bring_feedback(make_project):
    project = make_project(only=["syntax"])

    with knockon.connect(project.root / "shop") as sidecar:
        with sidecar.action("edit", intent="round totals", wait_s=60) as action:
            write(project.root, {"shop/cart.py": "def total(:\n"})

        @sidecar.tool(wait_s=60)
        def write_file(path: str, *, text: str = "") -> int:
            """Write one file.

            It replaces what was there."""
            return (project.root / path).write_text(text)

        assert write_file("bad.json", text="{") == 1
        heard = [sidecar.feedback(), sidecar.feedback()]
        with pytest.raises(FileNotFoundError):
            write_file("no/\udcff")
        with pytest.raises(ValueError, match="wait_s must be"):
            sidecar.action("edit", wait_s=-1)
        with pytest.raises(TypeError, match="is a generator"):
            sidecar.tool(lambda: (yield))

    assert (action.id, action.changed) == ("a1", ["shop/cart.py"])
    assert "a1 (edit: round totals)" in action.feedback
    assert "[syntax] shop/cart.py" in action.feedback
    assert "[syntax] bad.json" in heard[0]
    assert heard[1] == ""
    assert str(inspect.signature(write_file)) == "(path: str, *, text: str = '') -> int"
    _, written, failed = project.log()
    assert (written["tool"], written["intent"]) == ("write_file", "Write one file.")
    assert written["input"] == "'bad.json', text='{'"
    assert (failed["result"], failed["output"][:17]) == ("failed", "FileNotFoundError")
    assert is_running(project.connection.state)


def test_async_actions_end_even_when_cancelled(make_project):
    project = make_project()

    async def work():
        async with knockon.connect(project.root) as sidecar:

            class Touch:
                async def __call__(self, name):
                    write(project.root, {name: ""})

            @sidecar.tool
            async def create(name: str) -> str:
                write(project.root, {name: ""})
                return name

            async def linger(entered):
                async with sidecar.action("linger"):
                    entered.set()
                    await asyncio.Event().wait()

            assert inspect.iscoroutinefunction(create)
            assert await create("one.txt") == "one.txt"
            await sidecar.tool(Touch())("two.txt")
            for while_entering in (True, False):
                entered = asyncio.Event()
                task = asyncio.create_task(linger(entered))
                await (asyncio.sleep(0) if while_entering else entered.wait())
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task
            return project.log()

    assert [(each["tool"], each["result"], each["changed"]) for each in asyncio.run(work())] == [
        ("create", "ok", ["one.txt"]),
        ("Touch", "ok", ["two.txt"]),
        ("linger", "failed", []),
        ("linger", "failed", []),
    ]


def test_nested_and_parallel_actions_each_keep_their_own_changes(make_project):
    project = make_project()
    sidecar, together = project.sidecar, threading.Barrier(4, timeout=60)

    def create(name):
        with sidecar.action("create", paths=project.root / name) as action:
            together.wait()
            write(project.root, {name: ""})
            together.wait()
        return action.changed

    names = [f"{number}.txt" for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(create, names)) == [[name] for name in names]

    with sidecar.action("outer") as outer:
        write(project.root, {"before.txt": ""})
        inner = project.edit({"inner.txt": ""})
        write(project.root, {"after.txt": ""})
    assert (sorted(outer.changed), inner.changed) == (["after.txt", "before.txt"], ["inner.txt"])

    program = (
        "import knockon\nwith knockon.connect().action('child'): open('child.txt', 'w').close()"
    )
    project.cli("exec", "--", sys.executable, "-c", program)

    *_, parent, child = log = project.log()
    assert (parent["changed"], child["changed"]) == ([], ["child.txt"])
    assert not any(action["ambiguous_with"] for action in log)
    assert len({action["session"] for action in log[:6]}) == 1


def test_a_crash_is_ridden_out_and_enforce_denies_once_the_operator_stops(make_project):
    project = make_project(config='mode = "enforce"\n')

    with project.sidecar.action("edit") as action:
        project.kill()
        write(project.root, {"NOTES.md": ""})
    assert action.changed == ["NOTES.md"]

    project.stop()
    with pytest.raises(knockon.Denied, match=r"Did not run edit.*Run `knockon start`\."):
        project.edit({"README.md": "lost"})
    assert (project.root / "README.md").read_text() == SHOP["README.md"]


def test_in_advise_mode_the_work_goes_on_with_a_warning(make_project):
    project = make_project()

    with project.sidecar:
        project.stop()
        with pytest.warns(RuntimeWarning, match="Running edit unrecorded"):
            action = project.edit({"NOTES.md": ""})

    assert (action.id, action.feedback) == (None, "")
    assert (project.root / "NOTES.md").exists()


def test_a_sandbox_that_bars_sockets_is_named_instead_of_waited_out(make_project, monkeypatch):
    project = make_project().start()

    class Barred(socket.socket):
        def connect(self, address):
            raise PermissionError

    monkeypatch.setattr(wire, "_socket", SimpleNamespace(**vars(socket) | {"socket": Barred}))

    with pytest.raises(knockon.KnockonError, match="Run the command outside the sandbox"):
        project.start()


def test_a_session_can_ask_for_its_outcome(make_project):
    project = make_project(only=["syntax"])
    project.edit({"shop/new.py": "ONE = 1\n"})
    assert project.sidecar.outcome()["outcome"] == "verified"

    project.edit({"main.go": "package main\n"})
    found = project.sidecar.outcome()

    assert (found["outcome"], [each["code"] for each in found["reasons"]]) == (
        "unverified",
        ["no-check"],
    )
    assert [(each["path"], each["checks"]) for each in found["files"]] == [
        ("main.go", []),
        ("shop/new.py", ["syntax"]),
    ]
