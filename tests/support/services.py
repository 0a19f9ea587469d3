"""Servers of a test's own, which count who reaches them."""

import contextlib
import random
import socket
import threading


class Service:
    """Answers each connection with `ok`."""

    def __init__(self, listener):
        self.connections = 0
        self.address = listener.getsockname()
        self._listener = listener
        threading.Thread(target=self._serve, daemon=True).start()

    @property
    def port(self):
        return self.address[1]

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as connection:
                    self.connections += 1
                    connection.sendall(b"ok")


def on_ephemeral_port():
    return Service(socket.create_server(("127.0.0.1", 0)))


def on_fixed_port(host="127.0.0.1"):
    """Below the ephemeral range, as a development server or a database is."""
    for port in random.sample(range(10_000, 30_000), 100):
        with contextlib.suppress(OSError):
            return Service(socket.create_server((host, port)))
    raise AssertionError("no port is free")


def on_unix_socket(path):
    """Through its folder, since the whole path may be too long."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(path.parent):
        return Service(socket.create_server(path.name, family=socket.AF_UNIX))
