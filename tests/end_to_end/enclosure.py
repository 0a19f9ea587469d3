"""Runs a real agent where it can reach nothing but a scripted model.

The agent gets a network namespace with loopback alone and only the variables that it is given. The
model's socket is opened in there and handed out, so the model itself runs in the test's process.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer

MODEL_ADDRESS = ("127.0.0.1", 8080)
_UNSHARE = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-r", "-n"]
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def is_possible():
    try:
        return subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def run_enclosed(argv, *, cwd, env, handler):
    """Run `argv` to its end, while `handler` answers what it sends to `MODEL_ADDRESS`."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = subprocess.Popen(
            [*_UNSHARE, sys.executable, "-I", __file__, str(theirs.fileno()), *argv],
            cwd=cwd,
            env=env,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        theirs.close()
        descriptors = socket.recv_fds(ours, 1, 1)[1]
    assert descriptors, process.communicate()
    with ThreadingHTTPServer(MODEL_ADDRESS, handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = socket.socket(fileno=descriptors[0])
        threading.Thread(target=server.serve_forever, args=[0.05], name="model").start()
        try:
            stdout, stderr = process.communicate(timeout=240)
        finally:
            process.terminate()
            server.shutdown()
    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)


def _enter(channel, argv):
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    with socket.create_server(MODEL_ADDRESS) as listener, socket.socket(fileno=channel) as out:
        socket.send_fds(out, [b"."], [listener.fileno()])
    os.execvp(argv[0], argv)


if __name__ == "__main__":
    _enter(int(sys.argv[1]), sys.argv[2:])
