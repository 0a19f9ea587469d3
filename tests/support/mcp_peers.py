"""Clients and servers for the two sides of `knockon mcp`."""

import json
import os
import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests.end_to_end.agents import require

KNOCKON = [sys.executable, "-P", "-m", "knockon"]
SDK_SERVER = [sys.executable, "-P", str(Path(__file__).with_name("mcp_sdk_server.py"))]
STATELESS = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}

_PACKAGES = Path(__file__).parents[2] / ".cache/clients/filesystem/node_modules"
_PATIENCE_S = 60
_PUPPET = """
import os, socket, sys, threading
end = socket.socket(socket.AF_UNIX)
end.connect("puppet.sock")
def inward():
    while data := os.read(0, 1 << 16):
        end.sendall(data)
    end.shutdown(socket.SHUT_WR)
threading.Thread(target=inward, daemon=True).start()
while data := end.recv(1 << 16):
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
os._exit(7)
"""


def filesystem_server(root):
    script = _PACKAGES / "@modelcontextprotocol/server-filesystem/dist/index.js"
    node = shutil.which("node")
    require(
        node and script.exists(), "The filesystem server is missing; `make clients` installs it"
    )
    return [node, str(script), str(root)]


def sdk_client(project, server=(), **options):
    """The SDK's client, started as a host starts it: from some other folder."""
    from mcp import Client, StdioServerParameters

    argv = [*KNOCKON, "mcp", "-C", str(project.root), *(["--", *server] if server else [])]
    launch = StdioServerParameters(command=argv[0], args=argv[1:], env=dict(os.environ), cwd="/")
    return Client(launch, read_timeout_seconds=_PATIENCE_S, **options)


def text(result):
    return "\n".join(block.text for block in result.content)


class Wire:
    """One end of a stdio transport, for a test that plays a client or a server line by line."""

    def __init__(self, source, sink):
        self._source, self._sink = source, sink
        self._unread = b""

    def write(self, line):
        self._sink.write(line)
        self._sink.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def call(self, id, name, arguments=None, **params):
        params |= {"name": name, "arguments": arguments or {}}
        self.send(id=id, method="tools/call", params=params)

    def line(self):
        """Empty at the end of the stream."""
        while b"\n" not in self._unread:
            assert select.select([self._source], [], [], _PATIENCE_S)[0], "no line came"
            if not (data := os.read(self._source.fileno(), 1 << 20)):
                break
            self._unread += data
        line, end, self._unread = self._unread.partition(b"\n")
        return line + end

    def receive(self):
        return json.loads(self.line())


class Started:
    """`knockon mcp`, with the test as its `client`."""

    def __init__(self, *arguments, cwd):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen([*KNOCKON, *map(str, arguments)], cwd=cwd, **pipes)
        self.client = Wire(self.process.stdout, self.process.stdin)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        assert b"Traceback" not in self.process.communicate(timeout=_PATIENCE_S)[1]

    def hang_up(self):
        self.process.stdin.close()
        self.process.stdin = None

    def wait(self):
        return self.process.wait(_PATIENCE_S)


class Proxied(Started):
    """The proxy, with the test as its `server` too, which exits with 7 on `end_server`."""

    def __init__(self, project):
        folder = project.root.parent
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(folder / "puppet.sock"))
            listener.listen()
            listener.settimeout(_PATIENCE_S)
            puppet = [sys.executable, "-IS", "-c", f"import os; os.chdir({str(folder)!r}){_PUPPET}"]
            super().__init__("-C", project.root, "mcp", "--", *puppet, cwd="/")
            self._end = listener.accept()[0]
        (folder / "puppet.sock").unlink()
        self.server = Wire(self._end, self._end.makefile("wb"))

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self._end.close()

    def end_server(self):
        self._end.shutdown(socket.SHUT_WR)

    def forward(self, id, name, arguments=None, **params):
        """Make a call, and return once the server has it."""
        self.client.call(id, name, arguments, **params)
        assert self.server.receive()["id"] == id

    def ask(self, id, method, params, result):
        """A request that the server answers with `result`. Returns what the client gets."""
        self.client.send(id=id, method=method, params=params)
        assert self.server.receive()["id"] == id
        return self.answer(id, result)

    def answer(self, id, result):
        self.server.send(id=id, result=result)
        reply = self.client.receive()
        assert reply["id"] == id
        return reply["result"]
