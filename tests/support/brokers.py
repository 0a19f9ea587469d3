"""A real Mosquitto on a free loopback port, and a subscriber that keeps what it hears."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import threading

import paho.mqtt.client as paho

from tests.end_to_end.agents import require
from tests.support.projects import until

WATERTIGHT = "persistence true\nmax_queued_messages 0\n"


def program(name):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    require(found, f"{name} is not installed")
    return found


class Mosquitto:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._program = program("mosquitto")
        self._process = None
        self._subscribers = []

    def start(self, settings=WATERTIGHT, *, users=None):
        """With `users`, a dict of passwords, nobody else may log in."""
        passwords, config = self.folder / "passwords", self.folder / "mosquitto.conf"
        passwords.touch(0o600)
        for user, password in (users or {}).items():
            argv = [program("mosquitto_passwd"), "-b", passwords, user, password]
            subprocess.run(argv, check=True)
        access = f"password_file {passwords}" if users else "allow_anonymous true"
        # As root it would turn into a user who cannot write to the test's folder.
        config.write_text(
            f"user {getpass.getuser()}\npersistence_location {self.folder}/\n{access}\n"
            f"listener {self.port} 127.0.0.1\n{settings}"
        )
        with (self.folder / "log").open("w") as log:
            self._process = subprocess.Popen([self._program, "-c", config], stderr=log)
        until(self._is_listening)
        return self

    def save(self):
        saved = self.folder / "mosquitto.db"
        saved.unlink(missing_ok=True)
        self._process.send_signal(signal.SIGUSR1)
        until(saved.exists)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def subscribe(self, topic="knockon/v1/#", **options):
        self._subscribers.append(Subscriber(self.port, topic, **options))
        return self._subscribers[-1]

    def publish(self, topic, payload, *flags):
        content = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        argv = [program("mosquitto_pub"), *self.address, "-q", "1", "-t", topic, "-s", *flags]
        subprocess.run(argv, input=content, check=True, timeout=60)

    @property
    def address(self):
        return ["-h", "127.0.0.1", "-p", str(self.port)]

    def close(self):
        for subscriber in self._subscribers:
            subscriber.leave()
        if self._process:
            self.kill()

    def _is_listening(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Subscriber:
    """Reconnects by itself. With `session`, the broker queues for it while it is away."""

    def __init__(self, port, topic, *, session=""):
        self.heard = []
        subscribed = threading.Event()
        self._client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2, client_id=session, clean_session=not session
        )
        client.reconnect_delay_set(0.05, 0.1)
        client.on_connect = lambda *_: client.subscribe(topic, qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, message: self.heard.append(
            (message.topic, message.payload)
        )
        client.connect("127.0.0.1", port)
        client.loop_start()
        assert subscribed.wait(60)

    def on(self, part):
        """The documents on `knockon/v1/*/PART` and below, in the order that they came."""
        return [
            json.loads(payload)
            for topic, payload in self.heard[:]
            if f"{topic.split('/', 3)[3]}/".startswith(f"{part}/")
        ]

    def sequences(self):
        return [int(event["sequence"]) for event in self.on("events")]

    def leave(self):
        self._client.disconnect()
        self._client.loop_stop()
