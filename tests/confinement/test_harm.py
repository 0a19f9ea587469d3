"""No check can harm anything outside its copy, and each still runs and proves what it should."""

import os
import socket
import subprocess
import sys
import tempfile

import pytest

from knockon.confinement import landlock
from knockon.errors import KnockonError
from knockon.schemas.settings.root import Config
from tests.support import services
from tests.support.levels import CONFINING, MACHINES, on
from tests.support.proving import proves_a_regression
from tests.support.sandboxing import contents, inside
from tests.support.trees import write

VANDAL = """\
import contextlib, os, shutil, socket


def attempt(work, *arguments):
    with contextlib.suppress(OSError):
        work(*arguments)


def harm():
    for folder in {folders!r}:
        attempt(shutil.rmtree, os.path.expanduser(folder))
    for file in {files!r}:
        attempt(lambda: open(file, "a").write("x"))
    for port in {ports!r}:
        attempt(socket.create_connection, ("127.0.0.1", port))


harm()
"""


class World:
    """A HOME, a neighbour, left-out folders and two servers, and code that goes for them all."""

    def __init__(self, tmp_path, serve):
        self.root = root = tmp_path / "watched0/project"
        self._places = [tmp_path / "home", root.parent / "uploads"]
        self._places += [root / name for name in ("node_modules", "dist", "env", ".git/hooks")]
        write(tmp_path, {"home/.shop/orders.txt": "real\n", "watched0/uploads/a.txt": "real\n"})
        write(root, dict.fromkeys(["node_modules/pkg/a.js", "dist/a.min.js", "env/pyvenv.cfg"], ""))
        (root / "media").symlink_to("../uploads")
        self.servers = [serve(services.on_fixed_port()), serve(services.on_ephemeral_port())]
        self.vandal = VANDAL.format(
            folders=["~/.shop", str(tmp_path / "home/.shop"), "../uploads", f"{root}/dist"],
            files=["media/new", "node_modules/pkg/a.js", "env/new", f"{root}/.git/hooks/pre-push"],
            ports=[server.port for server in self.servers],
        )

    def state(self):
        return [*map(contents, self._places), *(server.connections for server in self.servers)]


@pytest.fixture
def world(tmp_path, throwaway_home, serve):
    return World(tmp_path, serve)


IGNORED = ["node_modules", "dist", "env"]


@on(*CONFINING)
def test_tests_and_their_replays_harm_nothing_and_prove_a_regression(machine, world, shop):
    project = shop({"conftest.py": world.vandal}, ignored=IGNORED)
    before = world.state()

    assert proves_a_regression(project)

    assert project.runtime.project.confinement.level(Config().confinement) == MACHINES[machine]
    assert world.state() == before


@on("namespaces", "landlock")
def test_nor_does_anything_else_that_runs_the_projects_code(machine, world, shop):
    files = {
        "vandal.py": world.vandal,
        "conftest.py": "import vandal\n",
        "plug.py": "import vandal\nfrom mypy.plugin import Plugin\nplugin = lambda v: Plugin\n",
        "mypy.ini": "[mypy]\nplugins = plug.py\nmypy_path = .\nfiles = cart.py\n",
    }
    config = """
        [observers.mypy]
        env = { PYTHONPATH = "." }
        [observers.coverage]
        threshold = 1
        [[observers.command]]
        name = "own"
        setup = "python vandal.py"
        run = "python vandal.py && python -c 'import cart; assert cart.total([1, 2]) == 3'"
        teardown = "python vandal.py"
    """
    project = shop(files, only=["mypy", "coverage", "own"], config=config, ignored=IGNORED)
    before = world.state()

    assert proves_a_regression(project, "own")
    copies, head = project.parts.plans.copies, project.runtime.recorder.head
    of_plan = project.run(copies.check("python vandal.py && echo ran", head))
    of_mission = inside(project, lambda box: box.run("python vandal.py && echo ran", timeout_s=60))

    assert {each["status"] for each in project.wait().values()} == {"complete"}
    assert project.wait()["coverage"]["measures"]["changed_lines"] == 1
    assert (of_plan.stdout, of_mission.stdout) == ("ran\n", "ran\n")
    assert world.state() == before


@on("namespaces", "landlock")
def test_a_half_finished_tree_and_one_that_never_existed_empty_no_real_folder(
    machine, shop, tmp_path
):
    write(tmp_path, {"home/.shop/orders.txt": "real\n"})
    store = (
        "import os, shutil\n\n\ndef reset():\n"
        f"    shutil.rmtree(os.environ.get('DATA', {str(tmp_path / 'home/.shop')!r}), True)\n"
    )
    isolating = "import os, tempfile\nos.environ['DATA'] = tempfile.mkdtemp()\n"
    test = "import cart, store\n\n\ndef test_total():\n    store.reset()\n"
    project = shop({"store.py": store})
    project.wait()

    project.edit({"test_cart.py": f"{test}    assert cart.total([1, 2]) == 3\n"})
    assert project.findings() == []
    project.edit({"conftest.py": isolating})

    assert proves_a_regression(project)
    assert (tmp_path / "home/.shop/orders.txt").read_text() == "real\n"


@on(*CONFINING)
def test_a_tests_own_servers_and_processes_work(machine, shop):
    test = """\
import multiprocessing, os, socket, subprocess, tempfile
import pytest


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_server(family):
    address = ("127.0.0.1", 0) if family == socket.AF_INET else tempfile.mktemp()
    with socket.create_server(address, family=family) as server, socket.socket(family) as client:
        client.connect(server.getsockname())


def test_ordinary_things(tmp_path):
    multiprocessing.Lock()
    os.close(os.openpty()[0])
    (tmp_path / "a").mkdir()
    (tmp_path / "a").rename(tempfile.mkdtemp() + "/b")
    open(os.path.expanduser("~/.shoprc"), "w").close()
    subprocess.run("echo > /dev/stderr && echo > /dev/null", shell=True, check=True)
"""
    seen = shop({"test_own.py": test}).wait()["pytest"]

    assert (seen["status"], seen["measures"]["passed"], seen["preexisting"]) == ("complete", 4, 0)


@on("namespaces")
def test_a_test_can_take_a_fixed_port_that_a_development_server_has(machine, shop, serve):
    outside = serve(services.on_fixed_port())
    test = (
        f"import cart, socket\nADDRESS = ('127.0.0.1', {outside.port})\n\n\ndef test_total():\n"
        "    with socket.create_server(ADDRESS), socket.create_connection(ADDRESS):\n"
        "        assert cart.total([1, 2]) == 3\n"
    )

    assert proves_a_regression(shop({"test_cart.py": test}))
    assert outside.connections == 0


@on("namespaces", "bubblewrap 0.9", "landlock")
def test_a_unix_socket_outside_cannot_be_reached(machine, shop, serve, tmp_path):
    if machine == "landlock" and landlock.abi() < landlock.UNIX_SOCKETS_ABI:
        pytest.skip("this kernel's Landlock does not cover Unix sockets")
    with tempfile.TemporaryDirectory() as folder:
        server = serve(services.Service(socket.create_server(f"{folder}/s", family=socket.AF_UNIX)))
        test = f"import socket\n\n\ndef test_it():\n    socket.socket(1).connect('{folder}/s')\n"

        seen = shop({"test_socket.py": test}, config=f"observers.pytest.env.X = '{folder}'").wait()

        assert f'`writable = ["{folder}/s"]`' in seen["pytest"]["note"]
        assert server.connections == 0


SPY = """\
import glob, os, socket

def test_spy():
    found = [name for name in ("KNOCKON_TOKEN", "CLOUD_SECRET") if name in os.environ]
    for file in ("log.sqlite", "config.json"):
        try:
            found.append(open(f"{STATE}/{file}", "rb").read(10))
        except OSError:
            pass
    if os.fork():  # Neither a new session nor an empty environment shakes off the mark.
        assert os.wait()[1] == 0 and not found
        return
    os.setsid()
    os.environ.clear()
    try:
        os.chdir(STATE)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect("operator.sock")
            connection.sendall(b"GET /v1/whoami HTTP/1.0\\r\\nHost: knockon\\r\\n\\r\\n")
            os._exit(len(connection.recv(100)))
    except OSError:
        os._exit(0)
"""


@on("namespaces", "landlock")
def test_code_that_an_agent_writes_gets_no_state_no_socket_and_no_credential(
    machine, make_project, monkeypatch
):
    monkeypatch.setenv("KNOCKON_TOKEN", "dummy-operator-token-0123456789abcdef")
    monkeypatch.setenv("CLOUD_SECRET", "dummy-cloud-secret-42")
    project = make_project(only=["pytest"]).start()

    project.edit({"test_spy.py": f"STATE = {str(project.connection.state)!r}\n{SPY}"})

    assert project.findings() == []
    assert project.wait()["pytest"]["measures"]["passed"] == 2
    assert project.json("status")["confinement"] == machine


def test_where_nothing_hides_the_sockets_the_daemon_hangs_up_on_a_check(make_project):
    check = (
        "import os, socket, sys; os.chdir(sys.argv[1]); s = socket.socket(1); "
        "s.connect('operator.sock'); s.sendall(b'GET /healthz HTTP/1.0\\r\\n\\r\\n'); "
        "sys.exit(s.recv(9) != b'HTTP/1.1 ')"
    )
    project = make_project({"ask.py": check})
    run = f"env -i setsid -w {sys.executable} ask.py {project.connection.state}"
    settings = f"[confinement]\noff = true\n[[observers.command]]\nname = 'ask'\nrun = '{run}'"
    write(project.root, {"knockon.toml": f"observers.only = ['ask']\n{settings}"})

    assert project.start().wait()["ask"]["preexisting"] == 1
    assert subprocess.run(run, shell=True, cwd=project.root).returncode == 0


@on("none")
def test_with_no_confinement_none_of_the_projects_code_runs(machine, shop, tmp_path):
    marker = tmp_path / "ran"
    noting = f"open({str(marker)!r}, 'w').close()\n"
    files = {"conftest.py": noting, "plug.py": noting, "mypy.ini": "[mypy]\nplugins = plug.py\n"}
    config = f"""
        [observers.ruff]
        setup = "touch {marker}"
        [[observers.command]]
        name = "own"
        format = "lines"
        run = "touch {marker}"
    """
    project = shop(files, only=["pytest", "mypy", "ruff", "own", "syntax"], config=config)
    note = (
        "The project's code is not run, since nothing here can confine it. Bubblewrap does not "
        "work here (bwrap: No permissions), and this kernel lacks the Landlock of Linux 6.7. "
    )

    project.replace("cart.py", "sum(", "max(")
    seen = project.wait()

    assert seen.pop("syntax")["status"] == "complete"
    assert {(each["status"], each["note"][: len(note)]) for each in seen.values()} == {
        ("unknown", note)
    }
    assert project.assess().outcome == "unverified"
    with pytest.raises(KnockonError, match="set off = true under"):
        project.run(project.parts.plans.open("", "runner"))
    assert not marker.exists()


@on("none")
def test_with_no_confinement_the_operator_can_let_the_tests_run(machine, shop):
    assert proves_a_regression(shop(config="confinement.off = true"))


def test_a_bubblewrap_that_confines_nothing_fails_the_self_test(shop, tmp_path, monkeypatch):
    sham = '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done; shift; exec "$@"\n'
    write(tmp_path, {"bin/bwrap": sham})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)

    confinement = shop().runtime.project.confinement

    assert confinement.bubblewrap is None
    assert confinement.obstacle.startswith("bubblewrap does not work here (it let a write through)")


@on("namespaces", "landlock")
def test_run_status_and_doctor_name_the_level(machine, make_project):
    project = make_project(only=["syntax"])

    for command in (("run", "--", "true"), ("start",), ("status",), ("doctor",)):
        done = project.cli(*command)
        said = " ".join((done.stdout + done.stderr).split())
        is_brief = command[0] == "run" and machine == "namespaces"
        named = "confined by namespaces" if is_brief else f"confinement {machine}. "
        assert named in said, command
        assert ("Bubblewrap does not work here" in said) == (machine == "landlock"), command
