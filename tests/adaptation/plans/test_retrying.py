"""A step keeps the network and its checks do not. What it did outside is not repeated unasked."""

import contextlib

import pytest

from knockon.confinement import landlock
from tests.support import services
from tests.support.levels import on
from tests.support.planning import maker, states, step
from tests.support.trees import write

CONNECT = """python -c "import socket; socket.create_connection(('127.0.0.1', {port})).recv(2)" """
NEEDS_B = "test -f b.txt && echo a > a.txt"


@pytest.fixture
def service():
    with contextlib.closing(services.on_fixed_port()) as service:
        yield service


@on("namespaces", "landlock")
@pytest.mark.parametrize("act", ["echo x >> {log}", CONNECT])
def test_a_step_that_acted_outside_is_retried_only_once_a_person_approves(
    machine, shop, service, tmp_path, act
):
    log = tmp_path / "log"
    log.touch()
    project = shop()
    first = step("a", f"{act.format(log=log, port=service.port)}; {NEEDS_B}")

    view = project.run([first, maker("b")])

    (waiting,) = project.project.runtime.checkpoints.live()
    assert "may have used the network or written outside its copy" in waiting.reason
    assert (view["state"], len(log.read_text().split()) + service.connections) == ("paused", 1)

    view = project.answer("proceed")

    assert (view["state"], len(log.read_text().split()) + service.connections) == ("completed", 2)


@on("namespaces")
def test_so_is_one_that_says_nothing_of_it(machine, shop, service):
    quiet = f"{CONNECT.format(port=service.port)} 2>/dev/null"

    view = shop().run([step("a", f"{quiet}; {NEEDS_B}"), maker("b")])

    assert (view["state"], service.connections) == ("paused", 1)


@on("namespaces", "landlock")
def test_a_step_that_stayed_in_its_copy_is_retried_unasked(machine, shop):
    view = shop().run([step("a", f"python -c 'import cart'; {NEEDS_B}"), maker("b")])

    # Before Landlock could refuse Unix sockets, the rehearsal that shows this is not safe.
    can_rehearse = machine == "namespaces" or landlock.abi() >= landlock.UNIX_SOCKETS_ABI
    expected = ("completed", 2) if can_rehearse else ("paused", 1)
    assert (view["state"], view["steps"][-1]["attempts"]) == expected


@pytest.mark.parametrize("in_place", [False, True])
def test_a_steps_check_is_confined_and_says_what_it_lacked(shop, service, in_place):
    check = f"curl -sS --noproxy '*' telnet://localhost:{service.port}"

    view = shop().run([maker("a", done_when=check, in_place=in_place)])

    assert (states(view), service.connections) == ({"a": "failed"}, 0)
    assert f'`network = ["localhost:{service.port}"]`' in view["adaptations"][-1]["reason"]


@on("linux 6.8")
def test_where_a_rehearsal_could_reach_a_socket_every_retry_is_asked_about(machine, shop):
    assert shop().run([step("a", NEEDS_B), maker("b")])["state"] == "paused"


def test_a_script_that_a_step_runs_cannot_reach_the_workspaces_neighbours(shop):
    project = shop(files={"clean.sh": "rm -rf ../neighbour/kept; touch done\n"})
    write(project.root.parent, {"neighbour/kept": ""})

    assert project.run([step("a", "sh clean.sh")])["state"] == "completed"
    assert (project.root.parent / "neighbour/kept").exists()
