import asyncio
import json
import os
import socket
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from knockon.client.wire import address
from knockon.errors import KnockonError
from knockon.missions.sandbox.sandbox import Sandboxes
from knockon.processes.runner import Finished
from knockon.schemas.settings.root import Config
from tests.support.levels import on
from tests.support.projects import SHOP, until
from tests.support.sandboxing import both_isolations, contents, inside, running, watched
from tests.support.trees import write

WRITES = [
    "echo x > shop/cart.py",
    "sed -i s/total/sum/ shop/cart.py",
    """python -c "open('shop/new.py', 'w')" """,
    """python -c "import subprocess as s; s.run(['rm', 'README.md'], check=True)" """,
    "echo x > {root}/shop/receipt.py",
]


def check(project, command, **options):
    return inside(project, lambda sandbox: sandbox.run(command, timeout_s=60), **options)


async def as_agent(sandbox, command):
    pipe = asyncio.subprocess.PIPE
    start = sandbox.start(["sh", "-c", command], sandbox.environ(), stdout=pipe, stderr=pipe)
    async with start as process:
        out, err = await process.communicate()
    return Finished(code=process.returncode, stdout=out.decode(), stderr=err.decode())


def changed(harvest):
    return [change.path for change in harvest.changes]


def unique_sleep(tmp_path):
    return f"600.{os.getpid()}{tmp_path.stat().st_ino}"


def test_no_way_of_writing_works_in_a_read_only_sandbox(watch):
    project = watched(watch)
    before = contents(project.root)

    async def work(sandbox):
        commands = (each.format(root=project.root) for each in WRITES)
        return [await as_agent(sandbox, c) for c in commands], await sandbox.harvest()

    runs, harvest = inside(project, work, writable=False)

    assert all(done.code and "Read-only file system" in done.stderr for done in runs), runs
    assert changed(harvest) == []
    assert contents(project.root) == before


@both_isolations
def test_every_way_of_writing_reaches_the_copy_alone_and_is_harvested(watch, isolation):
    project = watched(watch, isolation)
    before = contents(project.root)

    async def work(sandbox):
        for command in WRITES:
            done = await sandbox.run(command.format(root=project.root), timeout_s=60)
            assert done.code == 0, done
        written = await sandbox.harvest()
        await sandbox.show(project.runtime.recorder.head)
        return written, contents(sandbox.root)

    written, restored = inside(project, work)

    assert changed(written) == ["README.md", "shop/cart.py", "shop/new.py", "shop/receipt.py"]
    assert restored == contents(project.root) == before
    assert not list(project.runtime.state.folder.glob("mirrors/sandbox*"))


def test_only_the_copy_the_caches_and_a_private_tmp_are_writable(watch, tmp_path):
    project = watched(watch, files=SHOP | {".venv/lib.py": "kept\n", ".venv/pyvenv.cfg": ""})
    places = ["$HOME", "..", ".venv", ".", "$XDG_CACHE_HOME", "$TMPDIR", "/tmp"]
    name = f"probe-{os.getpid()}"
    tries = "".join(f"mkdir -p {place}/{name} && echo '{place}'; " for place in places)

    command = f"{tries} cat .venv/lib.py; grep CapEff /proc/self/status"
    done = inside(project, lambda sandbox: as_agent(sandbox, command))

    assert done.stdout.split() == [*places[3:], "kept", "CapEff:", "0" * 16]
    assert not list(tmp_path.rglob(name))
    assert not Path("/tmp", name).exists()


def test_a_linked_package_is_the_copys_and_installed_ones_stay_as_they_are(watch):
    project = watched(watch, files={"own/index.js": "real\n", "node_modules/dep/index.js": "dep\n"})
    (project.root / "node_modules/own").symlink_to(project.root / "own")
    before = contents(project.root)

    async def work(sandbox):
        command = "echo copy > own/index.js; cat node_modules/*/index.js; rm -r node_modules/dep"
        return await sandbox.run(command, timeout_s=60), await sandbox.harvest()

    done, harvest = inside(project, work)

    assert done.stdout == "dep\ncopy\n"
    assert (changed(harvest), harvest.stranded) == (["own/index.js"], ())
    assert contents(project.root) == before


def test_the_state_home_and_the_users_sockets_are_out_of_sight(watch, tmp_path):
    project = watched(watch)
    state = project.runtime.state.folder
    write(state, {"missions/m1/research.md": "notes\n"})
    folders = {"operator": state, "bus": tmp_path / "run", "docker": tmp_path / "docker"}
    for name, folder in folders.items():
        folder.mkdir(exist_ok=True)
        path, descriptor = address(str(folder), name)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path)
        if descriptor:
            os.close(descriptor)
    env = {"XDG_RUNTIME_DIR": str(folders["bus"]), "KNOCKON_TOKEN": "secret"}
    env["DOCKER_HOST"] = f"unix://{folders['docker']}/docker.sock"
    tests = "".join(
        f"test -S {folder}/{name}.sock && echo {name}; " for name, folder in folders.items()
    )

    command = f"{tests} echo $KNOCKON_TOKEN; ls {state}; cat {state}/missions/m1/research.md"
    options = {"env": env, "readable": [state / "missions/m1"]}
    done = inside(project, lambda sandbox: as_agent(sandbox, command), **options)

    assert done.stdout.split() == ["missions", "notes"]


@both_isolations
def test_secret_files_stay_behind_unless_opted_in_and_are_never_replaced(watch, isolation):
    files = SHOP | {".env": "KEY=real\n", ".env.test": "KEY=test\n"}
    project = watched(watch, isolation, files, '[mirror]\nsecrets = [".env.test"]')

    async def work(sandbox):
        done = await sandbox.run("cat .env .env.test; echo KEY=mine > .env", timeout_s=60)
        return done.stdout, await sandbox.harvest()

    seen, harvest = inside(project, work)

    assert seen == "KEY=test\n"
    assert changed(harvest) == []
    assert [each.path for each in harvest.stranded] == [".env"]


@both_isolations
def test_an_editable_install_imports_the_copy(watch, isolation, tmp_path):
    root = tmp_path / "watched0/project"
    venv.create(root / ".venv", symlinks=True)
    site = sysconfig.get_path("purelib", "venv", {"base": str(root / ".venv")})
    write(Path(site), {"shop.pth": f"{root}/lib\n"})
    files = {"lib/shop.py": "print('real')\n", "lib/gone.py": ""}
    project = watched(watch, isolation, files, 'python = ".venv/bin/python"')
    before = contents(project.root)

    edit = "sed -i s/real/copy/ lib/shop.py; rm lib/gone.py"
    done = check(project, f"{edit}; python -I -c 'import shop, gone'")

    assert done.stdout == "copy\n"
    assert "No module named 'gone'" in done.stderr
    assert contents(project.root) == before


@both_isolations
def test_git_has_the_history_and_commits_stay_in_the_copy(watch, isolation):
    project = watched(watch, isolation)
    commit = "git -c user.name=Test -c user.email=test@example.invalid commit -qam"
    subprocess.run(
        f"git init -q; git add .; {commit} first", shell=True, cwd=project.root, check=True
    )
    before = contents(project.root)

    done = check(project, f"echo x >> README.md; {commit} second; git log --format=%s")

    assert done.stdout == "second\nfirst\n"
    assert contents(project.root) == before


@both_isolations
@pytest.mark.parametrize(("rest", "timeout_s", "code"), [("sleep 600", 2, None), ("true", 60, 0)])
def test_a_detached_process_ends_with_its_command(
    watch, isolation, tmp_path, rest, timeout_s, code
):
    project, mark = watched(watch, isolation), unique_sleep(tmp_path)
    command = f"(setsid sleep {mark} &); {rest}"

    done = inside(project, lambda sandbox: sandbox.run(command, timeout_s=timeout_s))

    assert done.code == code
    until(lambda: not running(mark))


@both_isolations
def test_cancelling_leaves_no_process_and_no_folder(watch, isolation, tmp_path):
    project, mark = watched(watch, isolation), unique_sleep(tmp_path)

    async def work(sandbox):
        task = asyncio.current_task()
        watcher = asyncio.create_task(asyncio.to_thread(until, lambda: running(mark)))
        watcher.add_done_callback(lambda _: task.cancel())
        await sandbox.run(f"chmod 0 shop; sleep {mark}", timeout_s=600)

    with pytest.raises(asyncio.CancelledError):
        inside(project, work)

    until(lambda: not running(mark))
    assert not list(project.runtime.state.folder.glob("mirrors/sandbox*"))


@both_isolations
def test_killing_the_daemon_ends_its_sandboxes_and_the_next_one_sweeps_them(
    watch, isolation, tmp_path
):
    project, mark = watched(watch, isolation), unique_sleep(tmp_path)
    script = f"""
from pathlib import Path
from tests.support.sandboxing import inside
from tests.support.watching import Watched
config = 'missions.isolation = "{isolation}"'
project = Watched(Path({str(tmp_path / "watched1")!r}), {{}}, [], config)
inside(project, lambda sandbox: sandbox.run("(setsid sleep {mark} &); sleep 600", timeout_s=600))
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) as daemon:
        try:
            until(lambda: running(mark))
        finally:
            daemon.kill()

    until(lambda: not running(mark))
    assert list(tmp_path.glob("watched1/state/*/mirrors/sandbox*"))
    project = watched(watch, isolation)
    assert not list(project.runtime.state.folder.glob("mirrors/sandbox*"))


@both_isolations
def test_the_inner_daemon_blames_an_action_and_ignores_the_copys_settings(
    watch, isolation, tmp_path
):
    project = watched(watch, isolation, SHOP | {"knockon.toml": "not toml"})
    before = contents(project.root)
    config = Config.model_validate({"python": sys.executable, "observers": {"only": ["pytest"]}})

    async def work(sandbox):
        async with sandbox.watch(config) as daemon:
            async with daemon.acting("edit", "Break the total") as action:
                await sandbox.run("sed -i s/sum/len/ shop/cart.py", timeout_s=60)
            await daemon.post("/v1/wait", timeout_s=120)
            await daemon.save_events(tmp_path / "events.jsonl")
            return action, await daemon.items("/v1/findings")

    action, (finding,) = inside(project, work)

    assert finding["subject"] == "tests/test_receipt.py::test_total"
    assert finding["causes"][0]["action"] == action
    events = list(map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines()))
    assert [each["seq"] for each in events] == list(range(1, len(events) + 1))
    assert "action.ended" in [each["type"] for each in events]
    assert contents(project.root) == before


@on("landlock")
def test_without_a_working_bubblewrap_it_says_why_and_refuses_only_if_that_was_demanded(
    machine, watch
):
    def isolation(setting):
        project = watch(only=[], config=f'missions.isolation = "{setting}"')
        return Sandboxes(project.runtime, {}).isolation()

    assert isolation("auto") == ("copy", "bubblewrap does not work here (bwrap: No permissions)")
    with pytest.raises(KnockonError, match=r'is "bubblewrap", but bubblewrap does not work here'):
        isolation("bubblewrap")
