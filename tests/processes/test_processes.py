import asyncio
import os
import signal
import subprocess

import psutil
import pytest

from knockon.processes.runner import Finished, Processes
from tests.support.projects import until


@pytest.fixture
def processes(tmp_path):
    return Processes(tmp_path / "notes")


def run(processes, tmp_path, *argv, timeout_s=30, stdin=b""):
    return processes.run(argv, cwd=tmp_path, env=os.environ, timeout_s=timeout_s, stdin=stdin)


async def ends(pid):
    for _ in range(1000):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        await asyncio.sleep(0.01)
    return False


def test_a_run_gives_its_code_and_output_whatever_the_bytes(processes, tmp_path):
    script = "cat; echo trouble >&2; exit 3"

    done = asyncio.run(run(processes, tmp_path, "sh", "-c", script, stdin=b"caf\xe9"))

    assert done == Finished(code=3, stdout="caf\udce9", stderr="trouble\n")
    assert done.excerpt() == "trouble"
    assert not list((tmp_path / "notes").iterdir())


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "No such file or directory"), ("garbage", "Exec format error")]
)
def test_a_program_that_cannot_start_exits_with_127(processes, tmp_path, name, cause):
    (tmp_path / "garbage").write_bytes(b"\0")
    (tmp_path / "garbage").chmod(0o755)

    done = asyncio.run(run(processes, tmp_path, str(tmp_path / name)))

    assert (done.code, done.stderr) == (127, f"{tmp_path / name}: {cause}")


def test_a_run_past_its_deadline_has_no_code(processes, tmp_path):
    assert asyncio.run(run(processes, tmp_path, "sleep", "600", timeout_s=0.05)).code is None


def test_a_background_child_neither_holds_up_a_run_nor_outlives_it(processes, tmp_path):
    done = asyncio.run(run(processes, tmp_path, "sh", "-c", "sleep 600 & echo $!"))

    assert done.code == 0
    assert asyncio.run(ends(int(done.stdout)))


def test_cancelling_ends_even_a_descendant_that_left_the_group(processes, tmp_path):
    note = tmp_path / "pid"
    script = "setsid sh -c 'echo $$ > new; mv new pid; exec sleep 600' & wait"

    async def cancel_midway():
        task = asyncio.create_task(run(processes, tmp_path, "sh", "-c", script))
        while not (note.exists() or task.done()):
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled() and await ends(int(note.read_text()))

    assert asyncio.run(cancel_midway())


def test_output_that_nobody_read_does_not_hold_up_leaving(processes):
    async def leave_unread():
        async with (
            asyncio.timeout(10),
            processes.start(["yes"], stdout=asyncio.subprocess.PIPE, limit=16) as process,
        ):
            await process.stdout.read(1)
            await asyncio.sleep(0.05)
        return process.returncode

    assert asyncio.run(leave_unread()) == -9


def test_orphans_are_ended_but_a_stranger_with_a_reused_id_is_not(processes, tmp_path):
    orphan, stranger = (subprocess.Popen(["sleep", "600"], start_new_session=True) for _ in "ab")
    try:
        notes = tmp_path / "notes"
        (notes / str(orphan.pid)).write_text(str(psutil.Process(orphan.pid).create_time()))
        (notes / str(stranger.pid)).write_text("1000.0")
        (notes / "torn").write_text("")

        processes.end_orphans()

        assert (orphan.wait(30), stranger.poll()) == (-9, None)
        assert not list(notes.iterdir())
    finally:
        for child in (orphan, stranger):
            child.kill()
            child.wait()


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_start_that_is_cancelled_midway_neither_hangs_nor_leaves_a_grandchild(tmp_path, turns):
    noted = tmp_path / "pid"
    argv = ["sh", "-c", f"sleep 600 & echo $! > {noted}.new; mv {noted}.new {noted}; wait"]

    async def use():
        async with Processes(tmp_path).start(argv, stdout=asyncio.subprocess.PIPE):
            await asyncio.Event().wait()

    async def story():
        task = asyncio.create_task(use())
        earlier = set(psutil.Process().children())
        while set(psutil.Process().children()) <= earlier:
            await asyncio.sleep(0)
        for _ in range(turns - 1):
            await asyncio.sleep(0)
        until(noted.exists)  # It holds up the loop, as a busy daemon does.
        task.cancel()
        await asyncio.wait([task], timeout=20)
        grandchild = int(noted.read_text())
        has_ended = task.done() and await ends(grandchild)
        if not has_ended:
            os.kill(grandchild, signal.SIGKILL)
        assert has_ended

    asyncio.run(story())
