"""The log on a real broker, through outages of every kind."""

import json
import re
import socket
import subprocess
from datetime import datetime
from urllib.parse import quote

import pytest

from knockon.errors import KnockonError
from knockon.exports.mqtt.broker import pause_s
from knockon.exports.mqtt.cloudevents import cloud_event
from knockon.schemas.events import Event
from knockon.schemas.settings.loading import load_config
from knockon.schemas.sources import Source
from tests.support.brokers import WATERTIGHT, program
from tests.support.publishing import TOPIC, Publishing, fill, settings, signal

PASSWORD = "p@ss/w:örd #1"
LOGIN = f"sidecar:{quote(PASSWORD, safe='')}@"


@pytest.fixture
def publish(watch):
    def start(url, more="", **limits):
        return Publishing(watch({}, only=[], config=settings(url, more)), **limits)

    return start


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Self-signed, so that each certificate is its own CA."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("broker", "client"):
        options = (
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={name} "
            f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        )
        argv = [program("openssl"), *options.split()]
        subprocess.run(argv, cwd=folder, check=True, capture_output=True)
    return folder


def tls(keys):
    return f"cafile {keys}/client.pem\ncertfile {keys}/broker.pem\nkeyfile {keys}/broker.key\n"


def everything(sending):
    return list(range(1, sending.log.last_seq + 1))


def test_an_event_is_a_cloudevent_whose_sequence_sorts_as_text():
    source = Source(store="0b0e5b0c-58a5-4a6e-9d0b-7d8f3c1f2a11", workspace="shop")
    ninth, tenth = (
        cloud_event(source, Event(seq=seq, time=1.5, type="signal.raised", data=signal()))
        for seq in (9, 10)
    )

    assert ninth["sequence"] < tenth["sequence"]
    assert tenth.pop("data")["text"] == "a1 broke a test"
    assert all(re.fullmatch("[a-z0-9]{1,20}", name) for name in tenth)
    assert datetime.fromisoformat(tenth.pop("time")).timestamp() == 1.5
    assert tenth == {
        "specversion": "1.0",
        "id": f"{source.store}:10",
        "source": f"urn:uuid:{source.store}",
        "type": "knockon.signal.raised",
        "subject": "g1",
        "datacontenttype": "application/json",
        "sequence": "000000000000010",
        "workspace": "shop",
    }


def test_every_event_comes_once_and_in_order_and_a_clean_restart_repeats_none(broker, publish):
    subscriber = broker.start().subscribe()
    sending = publish(broker.url)
    fill(sending.log, 120)
    sending.log.append([("signal.raised", signal(text="AKIAABCDEFGHIJKLMNOP <script>"))])
    fill(sending.log, 120)
    sending.flush()
    sending.stop()
    fill(sending.log, 5)
    sending.start()

    sending.until(lambda: sending.log.last_seq in subscriber.sequences())
    assert subscriber.sequences() == everything(sending)
    (raised,) = subscriber.on("signals/high")
    assert [raised] == subscriber.on("events/signal.raised")
    assert raised["data"]["text"] == "[redacted] <script>"
    assert [(s["data"]["state"], s["data"]["reason"]) for s in subscriber.on("status")] == [
        ("online", None),
        ("offline", "stopped"),
        ("online", None),
    ]


def test_a_silent_listener_is_a_fault_until_a_broker_takes_its_place(broker, publish):
    with socket.create_server(("127.0.0.1", broker.port)):
        sending = publish(broker.url, connect_s=0.5)
        assert sending.fault() == (
            "The port is open, but nothing answers. Check that it is an MQTT broker's."
        )
        action = sending.project.edit({"a.py": "x = 1\n"})
    subscriber = broker.start().subscribe()
    sending.flush()
    broker.publish(f"{TOPIC}/observations", {"path": "a.py"})

    (found,) = sending.until(lambda: subscriber.on("events/finding.opened"))
    assert [cause["action"] for cause in found["data"]["causes"]] == [action]
    assert subscriber.sequences() == everything(sending)[: len(subscriber.sequences())]


def test_a_consumer_has_all_100_events_when_the_broker_stops_at_40_and_both_restart(
    broker, publish
):
    subscriber = broker.start().subscribe(session="consumer")
    sending = publish(broker.url)
    fill(sending.log, 40 - sending.log.last_seq)
    sending.flush()
    broker.stop()
    fill(sending.log, 60)
    assert sending.fault()
    sending.stop()
    broker.start()
    sending.start()

    sending.until(lambda: 100 in subscriber.sequences())
    unique = {event["id"]: int(event["sequence"]) for event in subscriber.on("events")}
    assert list(unique.values()) == list(range(1, 101))


def test_what_a_killed_broker_acknowledged_but_had_not_saved_is_sent_again(broker, publish):
    broker.start().subscribe(session="consumer").leave()
    sending = publish(broker.url)
    marks = broker.subscribe("knockon/v1/+/cursor")
    fill(sending.log, 300)
    # The cursor follows the events, and a broker that saved without it would get them all again.
    sending.until(lambda: any(int(mark["sequence"]) for mark in marks.on("cursor")))
    marks.leave()
    broker.save()
    fill(sending.log, 1200)
    sending.flush()
    sending.stop()
    broker.kill()
    broker.start()
    sending.start()
    subscriber = broker.subscribe(session="consumer")

    sending.until(lambda: sending.log.last_seq in subscriber.sequences())
    assert sorted(set(subscriber.sequences())) == everything(sending)
    assert subscriber.sequences().count(1) == 1


def test_a_broker_that_forgot_everything_gets_no_more_than_the_window(broker, publish):
    sending = publish(broker.start("").url, "resend = 10", resubscribe_s=0)
    fill(sending.log, 50)
    sending.flush()
    broker.kill()
    subscriber = broker.start("").subscribe()

    sending.until(lambda: sending.log.last_seq in subscriber.sequences())
    assert subscriber.sequences() == everything(sending)[-10:]


@pytest.mark.parametrize("limit", [4000, 20_000])
def test_an_event_that_is_too_large_goes_without_its_data_and_blocks_nothing(
    broker, publish, limit
):
    subscriber = broker.start(f"{WATERTIGHT}max_packet_size {limit}\n").subscribe()
    sending = publish(broker.url)
    fill(sending.log, 20)
    fill(sending.log, 1, "long " * (limit // 4))
    large = sending.log.last_seq
    fill(sending.log, 20)

    sending.until(lambda: sending.log.last_seq in subscriber.sequences())
    assert sorted(set(subscriber.sequences())) == everything(sending)
    (stand_in,) = (event for event in subscriber.on("events") if "data" not in event)
    assert stand_in["dataref"] == f"/v1/events?after={large - 1}&limit=1"


@pytest.mark.parametrize("in_url", [True, False])
def test_it_logs_in_over_tls_and_keeps_the_password_out_of_the_log(
    broker, publish, keys, monkeypatch, in_url
):
    broker.start(f"{tls(keys)}require_certificate true\n", users={"sidecar": PASSWORD})
    if not in_url:
        monkeypatch.setenv("KNOCKON_MQTT_PASSWORD", PASSWORD)
    sending = publish(
        f"mqtts://{LOGIN if in_url else 'sidecar@'}127.0.0.1:{broker.port}",
        'ca_file = "clés/broker.pem"\ncert_file = "clés/client.pem"\nkey_file = "clés/client.key"',
    )
    (sending.project.root / "clés").symlink_to(keys)
    fill(sending.log, 1, f"it is {PASSWORD}")

    sending.flush()
    assert sending.exporter.state().target == f"mqtts://127.0.0.1:{broker.port}"
    texts = [e.data.text for e in sending.log.after(0) if e.type == "feedback.sent"]
    assert texts == ["it is [redacted]"]


def test_a_refused_login_is_a_fault_with_a_remedy(broker, publish):
    broker.start(users={"sidecar": "another"})

    assert publish(f"mqtt://{LOGIN}127.0.0.1:{broker.port}").fault() == (
        "The broker refused the login. Check the user in the URL, and the password there or in "
        "KNOCKON_MQTT_PASSWORD."
    )


@pytest.mark.parametrize(
    ("scheme", "ca", "remedy"),
    [
        ("mqtts", None, "certificate is not trusted: self.signed certificate. Set mqtt.ca_file"),
        ("mqtts", "gone.pem", "gone.pem: No such file or directory. Point mqtt.ca_file at"),
        ("mqtts", "broker.pem", "wants mqtt.cert_file"),
        ("mqtt", None, "wants mqtts://"),
    ],
)
def test_a_mistake_about_tls_is_a_fault_with_a_remedy(broker, publish, keys, scheme, ca, remedy):
    broker.start(f"{tls(keys)}require_certificate true\n")
    more = f'ca_file = "{keys / ca}"' if ca else ""

    sending = publish(f"{scheme}://127.0.0.1:{broker.port}", more, connect_s=0.5)

    assert re.search(remedy, sending.fault())


@pytest.mark.parametrize("url", ["mqtt://me:hunter/2@host", "mqtt://me:12#hunter@h", "me:hunter@h"])
def test_a_bad_url_is_refused_without_showing_its_password(tmp_path, url):
    with pytest.raises(KnockonError, match="with any password percent-encoded") as refusal:
        load_config(tmp_path, {}, {"mqtt": url})

    assert "hunter" not in str(refusal.value)


def test_pauses_grow_to_a_cap_and_differ():
    pauses = [pause_s(10_000) for _ in range(20)]

    assert pause_s(0) <= 0.25
    assert 7.5 <= min(pauses) < max(pauses) <= 15


def test_mosquitto_sub_reads_a_signal(broker, watch):
    argv = [program("mosquitto_sub"), *broker.start().address, "-t", "knockon/v1/+/signals/#"]
    argv += ["-q", "1", "-c", "-i", "operator", "-W", "60"]
    subprocess.run([*argv, "-E"], check=True)
    sending = Publishing(watch({"a.py": ""}, only=["syntax"], config=settings(broker.url)))
    action = sending.project.edit({"a.py": "def (\n"})
    sending.project.wait()
    sending.flush()

    event = json.loads(subprocess.run([*argv, "-C", "1"], check=True, capture_output=True).stdout)
    assert (event["type"], event["data"]["causes"]) == ("knockon.signal.raised", [action])
