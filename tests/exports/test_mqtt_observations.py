"""Observations that a monitor publishes."""

import asyncio
import json

import pytest

from knockon.exports.mqtt import exporter
from tests.support.levels import writable
from tests.support.projects import SHOP
from tests.support.publishing import TOPIC, Publishing, fill, settings

INBOX = f"{TOPIC}/observations"
SLOW = {"path": "/srv/app/shop/cart.py", "line": 2, "message": "Checkout is slow"}


@pytest.fixture
def sending(broker, watch, tmp_path):
    config = settings(broker.start().url, writable(tmp_path))
    sending = Publishing(watch(SHOP, only=[], config=config))
    sending.flush()
    return sending


def messages(sending, count):
    sending.until(lambda: sending.project.runtime.state.catalog.count("finding") >= count)
    return [finding["message"] for finding in sending.project.findings(all=True)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_remote_observers_finding_is_attributed(broker, sending, encoding):
    culprit = sending.project.replace("shop/cart.py", "sum(prices)", "sum(sorted(prices))")
    sending.project.edit({"README.md": "# Our shop\n"})
    data = SLOW | {"observer": "latency", "rule": "p95", "message": "Café is slow"}
    event = {"specversion": "1.0", "id": "7", "source": "/monitor", "type": "alert", "data": data}
    broker.publish(INBOX, json.dumps(event, ensure_ascii=False).encode(encoding))

    assert messages(sending, 1) == ["Café is slow"]
    (found,) = sending.project.findings()
    assert (found["observer"], found["rule"]) == ("reported", "latency/p95")
    assert (found["subject"], found["line"]) == ("shop/cart.py:2", 2)
    assert [cause["action"] for cause in found["causes"]] == [culprit]


def test_each_reported_line_is_a_finding_whose_first_suspect_wrote_it(broker, sending):
    project = sending.project
    mean = "def mean(xs):\n    return sum(xs) / len(xs)\n"
    first = project.edit({"shop/stats.py": f"{mean}\n\ndef top(xs):\n    return max(xs)\n"})
    second = project.replace("shop/stats.py", "max(xs)", "sorted(xs)[-1]")
    for line in (2, 6, 2, 99):
        broker.publish(INBOX, json.dumps(SLOW | {"path": "shop/stats.py", "line": line}).encode())

    messages(sending, 3)
    suspects = {found["line"]: found["causes"][0]["action"] for found in project.findings()}
    assert (len(project.findings()), suspects[2], suspects[6]) == (3, first, second)


def test_bad_observations_are_rejected_on_a_topic_and_stop_nothing(broker, sending, tmp_path):
    subscriber = broker.subscribe(f"{TOPIC}/rejections")
    marker = tmp_path / "ran"
    bad = [
        ({"command": f"touch {marker}"}, "may not name a command"),
        ({"specversion": "1.0", "id": "7", "data": SLOW | {"command": "true"}}, "name a command"),
        ({"specversion": "1.0", "data_base64": "e30="}, "The CloudEvent has no observation"),
        (b"\xff not JSON", "not a JSON object"),
        (b"[" * 100_000, "not a JSON object"),
        ({"traceback": "x" * exporter.MAX_BYTES}, "over 256 KB"),
        (SLOW | {"severity": "dire"}, "severity: Input should be"),
        (SLOW | {"observer": "\x1b[2J<script>"}, "observer: String should match"),
        ({"AKIAABCDEFGHIJKLMNOP": 1}, "[redacted]: Extra inputs"),
        ({"path": "elsewhere.py"}, "None of the reported files"),
        ({}, "nothing to attribute"),
    ]
    for payload, _ in bad:
        broker.publish(INBOX, payload)
    broker.publish(INBOX, SLOW | {"message": "key AKIAABCDEFGHIJKLMNOP"})

    assert messages(sending, 1) == ["key [redacted]"]
    sending.until(lambda: len(subscriber.heard) == len(bad))
    rejections = [event["data"] for event in subscriber.on("rejections")]
    for (_, reason), rejection in zip(bad, rejections, strict=True):
        assert reason in rejection["error"]
    assert rejections[1]["observation"] == "7"
    assert not marker.exists()


def test_none_is_lost_while_the_daemon_is_down_or_when_it_stops_halfway(broker, sending):
    sending.stop()
    names = [f"{word} is slow" for word in ("Cart", "Login", "Search", "Receipt", "Home", "Help")]
    for name in names:
        broker.publish(INBOX, SLOW | {"message": name})
    sending.start()
    sending.until(lambda: sending.project.runtime.state.catalog.count("finding"))
    sending.stop()
    sending.start()

    assert messages(sending, len(names)) == names


def test_a_retained_observation_is_taken_once(broker, watch):
    subscriber = broker.start().subscribe(f"{TOPIC}/rejections")
    broker.publish(INBOX, {"path": "elsewhere.py"}, "--retain")
    sending = Publishing(watch(SHOP, only=[], config=settings(broker.url)))
    sending.until(lambda: subscriber.heard)
    broker.publish(INBOX, SLOW)
    messages(sending, 1)
    sending.flush()
    sending.stop()
    sending.start()
    fill(sending.log, 1)
    sending.flush()
    broker.publish(INBOX, {})

    sending.until(lambda: "nothing to" in subscriber.on("rejections")[-1]["data"]["error"])
    assert len(subscriber.heard) == 2


def test_a_flood_is_passed_over_and_reported(broker, watch, monkeypatch):
    monkeypatch.setattr(exporter, "MAX_WAITING", 2)
    subscriber = broker.start().subscribe(f"{TOPIC}/rejections")
    sending = Publishing(watch(SHOP, only=[], config=settings(broker.url)))
    sending.flush()
    broker.publish(INBOX, SLOW, "-q", "0", "--repeat", "200")

    assert sending.until(lambda: subscriber.on("rejections"))[0]["data"]["error"].endswith(
        "observations, as 2 were waiting. Send them at QoS 1, or more slowly."
    )
    assert messages(sending, 1) == ["Checkout is slow"]


def test_an_observation_does_not_cut_short_a_check_that_is_running(broker, watch, tmp_path):
    runs, hold = tmp_path / "runs", tmp_path / "hold"
    run = f"echo ran >> {runs}; while test -e {hold}; do sleep 0.05; done"
    check = (
        f'[[observers.command]]\nname = "slow"\nrun = "{run}"\nformat = "exit"\n'
        'layer = "short-term"'
    )
    config = settings(broker.start().url, check + writable(tmp_path))
    sending = Publishing(watch(SHOP, only=["slow"], config=config))
    sending.project.wait()
    sending.flush()
    runs.write_text("")
    hold.touch()
    sending.project.edit({"shop/new.py": ""})
    sending.until(runs.read_text)
    broker.publish(INBOX, SLOW)
    sending.project.run(asyncio.sleep(1))
    hold.unlink()

    assert messages(sending, 1) == ["Checkout is slow"]
    assert runs.read_text() == "ran\n"
