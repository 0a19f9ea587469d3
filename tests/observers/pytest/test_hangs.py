import asyncio
import contextlib
import os
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.benches import key, messages
from tests.support.trees import write

PASSES = "def test_ok():\n    pass\n"
RAISE_IT = "If it is only slow, raise test_timeout_s under [observers.pytest] in knockon.toml."


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


LINGERS = (
    "import subprocess, time\n"
    "def test_waits():\n"
    "    subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
    "    time.sleep(600)\n"
)


def lingering(pid):
    """The worker, its run and that test's detached child, once they are below this process."""
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.cmdline() == ["sleep", "600"]:
                return [process.parent().ppid(), process.ppid(), process.pid]
    return []


def test_a_test_that_hangs_or_kills_python_fails_alone(make_bench):
    source = (
        "import ctypes, itertools, os, pytest, signal\n"
        "def test_spins():\n"
        "    sum(itertools.repeat(0))\n"
        "def test_deaf():\n"
        "    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n"
        "    signal.pause()\n"
        "def test_exits():\n"
        "    os._exit(0)\n"
        "def test_crashes():\n"
        "    ctypes.string_at(0)\n"
        "def test_interrupts():\n"
        "    raise KeyboardInterrupt\n"
    )
    bench = make_bench({"test_a.py": source + PASSES}, test_timeout_s=1)

    seen = bench.observe()

    assert {s.symbol: (s.message, s.line) for s in seen.sightings} == {
        "test_spins": (f"Still running after 1 s at test_a.py:3. {RAISE_IT}", 3),
        "test_deaf": (f"Still running after 1 s. {RAISE_IT}", 4),
        "test_exits": ("The interpreter exited with code 0.", 7),
        "test_crashes": ("The interpreter was killed at test_a.py:10: Segmentation fault.", 10),
        "test_interrupts": ("KeyboardInterrupt", 12),
    }
    assert (seen.status, seen.passed) == ("complete", {key("test_a.py::test_ok")})
    answers = bench.probe("test_a.py::test_exits", "test_a.py::test_ok")
    assert [answer.presence for answer in answers] == ["present", "absent"]


def test_a_hang_at_import_is_that_files_failure(make_bench):
    files = {"lib.py": "while True: pass\n", "test_a.py": "import lib\n", "test_b.py": PASSES}

    seen = make_bench(files, test_timeout_s=1).observe()

    assert messages(seen) == {"test_a.py": f"Still running after 1 s at lib.py:1. {RAISE_IT}"}
    assert (seen.unchecked, seen.passed) == ({"test_a.py"}, {key("test_b.py::test_ok")})


def test_after_three_hangs_slow_tests_are_left_unjudged(make_bench):
    hangs = (
        "import pytest, time\n@pytest.mark.parametrize('n', range(5))\n"
        "def test_hangs(n):\n    time.sleep(600)\n"
    )

    seen = make_bench({"test_a.py": hangs}, test_timeout_s=0.7).observe()

    assert list(messages(seen)) == [f"test_a.py::test_hangs[{n}]" for n in range(3)]
    assert seen.status == "partial"
    assert seen.note.startswith("After 3 hangs, 2 more slow tests were not waited for.")


def test_a_run_past_its_limit_is_partial_and_keeps_what_it_learned(make_bench):
    slow = "import time\ndef test_slow():\n    time.sleep(600)\n"
    bench = make_bench({"test_a.py": PASSES + slow}, timeout_s=2)
    # Start the worker first, so that the limit is not spent on that.
    until(lambda: bench.probe("test_a.py::test_ok")[0].presence == "absent")

    seen = bench.observe()

    assert (seen.status, seen.sightings) == ("partial", ())
    assert seen.passed == {key("test_a.py::test_ok")}
    assert seen.note.startswith("The tests did not finish in 2 s. Raise timeout_s")


def test_a_cancelled_run_leaves_no_process_and_its_tests_stay_due(make_bench):
    last = "def test_last():\n    assert 0\n"
    bench = make_bench({"test_a.py": LINGERS, "test_b.py": last})

    async def cancel_midway():
        run = asyncio.create_task(bench.observer.observe(bench.mirror, None))
        await asyncio.to_thread(until, lambda: lingering(os.getpid()))
        _, *started = lingering(os.getpid())
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
        return started

    started = bench.runner.run(cancel_midway())

    assert all(map(is_gone, started))
    bench.show({"test_a.py": PASSES})
    assert messages(bench.observe()) == {"test_b.py::test_last": "assert 0"}


def test_the_worker_is_kept_until_it_dies_or_the_packages_change(make_bench):
    bench = make_bench({"test_a.py": PASSES})

    def worker():
        assert bench.probe("test_a.py::test_ok")[0].presence == "absent"
        family = psutil.Process().children(recursive=True)
        (found,) = (p for p in family if "worker.py" in "".join(p.cmdline()[1:2]))
        return found.pid

    first = worker()
    assert worker() == first
    psutil.Process(first).kill()
    second = worker()
    write(bench.site, {"installed.py": ""})
    third = worker()
    bench.runner.run(bench.observer.close())

    assert len({first, second, third}) == 3
    assert is_gone(second)
    assert is_gone(third)


def test_nothing_outlives_a_daemon_that_is_killed(tmp_path, bytecode, pytestconfig):
    script = (
        "import pathlib, sys\nfrom tests.support.benches import Bench\n"
        "files = {'test_a.py': sys.argv[3]}\n"
        "env = {'PYTEST_DISABLE_PLUGIN_AUTOLOAD': '1'}\n"
        "Bench(pathlib.Path(sys.argv[1]), files, bytecode=sys.argv[2], env=env).observe()\n"
    )
    argv = [sys.executable, "-c", script, tmp_path, bytecode, LINGERS]
    with subprocess.Popen(argv, cwd=pytestconfig.rootpath) as daemon:
        try:
            until(lambda: lingering(daemon.pid))
            pids = lingering(daemon.pid)
            assert not any(map(is_gone, pids))
        finally:
            daemon.kill()

    until(lambda: all(map(is_gone, pids)))
