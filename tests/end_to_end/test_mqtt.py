"""Real daemons and commands, with a real broker."""

import json
import os
import signal as os_signal
import subprocess
import sys
from contextlib import closing, contextmanager
from functools import partial

from knockon.exports.mqtt.cloudevents import cloud_event
from knockon.runtime.state import State
from knockon.schemas.events import Event
from knockon.schemas.settings.root import Config
from knockon.schemas.sources import Source
from tests.support.projects import until
from tests.support.publishing import fill, signal


@contextmanager
def following(project, *arguments):
    argv = [sys.executable, "-P", "-m", "knockon", "signals", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell has its background jobs ignore Ctrl-C, and their children would inherit that.
    heed = partial(os_signal.signal, os_signal.SIGINT, os_signal.SIG_DFL)
    with subprocess.Popen(argv, cwd=project.root, text=True, preexec_fn=heed, **pipes) as process:
        try:
            yield process
            process.send_signal(os_signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_a_subscriber_ends_with_all_10000_events_though_broker_and_daemon_are_killed(
    broker, make_project
):
    subscriber = broker.start().subscribe(session="consumer")
    broker.save()
    project = make_project({})
    with closing(State(project.root, project.connection.state, Config())) as state:
        fill(state.log, 10_000)

    project.connection.launch(flags={"mqtt": broker.url})
    until(lambda: len(subscriber.heard) > 2000)
    broker.kill()
    before_the_outage = len(subscriber.heard)
    broker.start()
    until(lambda: len(subscriber.heard) > before_the_outage + 3000)
    project.kill()
    will = until(lambda: [s for s in subscriber.on("status") if s["data"]["state"] == "offline"])
    assert will[-1]["data"]["reason"] == "lost"
    assert max(subscriber.sequences()) < 10_000
    assert project.start().connection.post("/v1/exports/flush", timeout_s=120)["flushed"]

    last = project.connection.get("/v1/status")["exports"][0]["cursor"]
    until(lambda: last in subscriber.sequences())
    assert last > 10_000
    assert set(subscriber.sequences()) == set(range(1, last + 1))


def test_run_has_published_its_whole_log_when_it_exits(broker, make_project):
    broker.start().subscribe(session="consumer").leave()
    project = make_project({})

    project.cli("run", "--mqtt", broker.url, "--", "touch", "new.txt")
    broker.stop()

    subscriber = broker.start().subscribe(session="consumer")
    until(lambda: "stopped" in [status["data"]["reason"] for status in subscriber.on("status")])
    with closing(State(project.root, project.connection.state, Config())) as state:
        assert subscriber.sequences() == list(range(1, state.log.last_seq + 1))


def test_neither_an_agent_nor_a_plans_step_inherits_the_operators_credentials(
    broker, make_project, tmp_path
):
    step = '[[steps]]\nid = "a"\nintent = "Look"\nrun = "env > step.txt"\nin_place = true\n'
    (tmp_path / "plan.toml").write_text(
        f'goal = "g"\nscope = ["**"]\nacceptance = ["true"]\n{step}'
    )
    project = make_project({})
    env = os.environ | {
        "KNOCKON_TOKEN": "hush-token",
        "KNOCKON_MQTT_PASSWORD": "hush-password",
        "KNOCKON_MQTT": broker.start().url.replace("//", "//user:hush-login@"),
        "KNOCKON_NAME": "kept",
    }

    agent = project.cli("run", "--", "env", env=env).stdout
    project.cli("plan", "run", tmp_path / "plan.toml", env=env)

    for seen in (agent, (project.root / "step.txt").read_text()):
        assert "KNOCKON_NAME=kept" in seen
        assert "hush" not in seen


def test_with_the_login_refused_status_says_so_and_signals_come_from_the_daemon(
    broker, make_project
):
    broker.start(users={"me": "another"})
    project = make_project({"a.py": "", "b.py": ""}, only=["syntax"])
    project.start(flags={"mqtt": f"mqtt://me:hunter%402@127.0.0.1:{broker.port}"})
    first = project.edit({"a.py": "def (\n"})
    project.wait()

    status = project.cli("status").stdout
    assert "The broker refused the login. Check the user" in status
    assert "hunter" not in status + (project.connection.state / "daemon.log").read_text()
    (standing,) = project.json("signals")
    assert standing["causes"] == [first.id]
    with following(project, "--follow", "--json") as process:
        assert json.loads(process.stdout.readline())["event"] == "signal.standing"
        project.edit({"a.py": ""})
        cleared = json.loads(process.stdout.readline())
        assert (cleared["event"], cleared["id"]) == ("signal.cleared", standing["id"])


def test_signals_from_a_broker_are_filtered_and_stay_text(broker, make_project):
    def publish(workspace, seq, **fields):
        event = Event(seq=seq, time=0, type="signal.raised", data=signal(**fields))
        topic = f"knockon/v1/{workspace}/signals/{event.data.urgency}"
        broker.publish(topic, cloud_event(Source(store="s", workspace=workspace), event))

    with following(make_project({}), "--mqtt", broker.start().url, "--urgency", "high") as process:
        assert process.stderr.readline() == f"Following {broker.url}. Ctrl-C stops.\n"
        broker.publish("knockon/v1/shop/signals/high", {"id": "x", "data": {"text": 1}})
        publish("shop", 1, urgency="low")
        publish("shop", 2, text="\x1b[2J[bold]<script>\ng9 forged")
        publish("shop", 2, text="a duplicate")
        publish("bank", 3, name="g2", urgency="critical")

        when = "1970-01-01T00:00:00.000+00:00"
        assert [process.stdout.readline() for _ in range(2)] == [
            f"{when} shop g1    high     \\x1b[2J[bold]<script> g9 forged (undo)\n",
            f"{when} bank g2    critical a1 broke a test (undo)\n",
        ]
        assert process.stderr.readline().startswith("Skipped a message with no signal on ")
