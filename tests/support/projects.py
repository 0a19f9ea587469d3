"""A real project with a real daemon, driven as a user would drive it."""

import json
import os
import signal
import subprocess
import sys
import time

import knockon
from knockon.client.connection import Connection
from knockon.client.state_folder import is_running, last_daemon
from tests.support.trees import write

SHOP = {
    "shop/__init__.py": "",
    "shop/cart.py": "def total(prices: list[int]) -> int:\n    return sum(prices)\n",
    "shop/receipt.py": (
        "from shop.cart import total\n\n\n"
        'def receipt(prices: list[int]) -> str:\n    return f"Total: {total(prices)}"\n'
    ),
    "tests/test_receipt.py": (
        "from shop.receipt import receipt\n\n\n"
        'def test_total():\n    assert receipt([1, 2]) == "Total: 3"\n'
    ),
    "README.md": "# Shop\n",
}


def until(holds, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := holds()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


class Project:
    def __init__(self, root, files, only, config):
        self.root = root
        root.mkdir(parents=True)
        observers = "" if only is None else f"\n[observers]\nonly = {json.dumps(list(only))}\n"
        write(root, {"knockon.toml": config + observers, **files})
        self.connection = Connection(root)
        self.sidecar = knockon.connect(root)

    def cli(self, *arguments, code=0, **options):
        """Run the real command. With `code=None`, any exit code will do."""
        argv = [sys.executable, "-P", "-m", "knockon", *map(str, arguments)]
        options = {"cwd": self.root, "timeout": 180, "errors": "surrogateescape", **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        assert code in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def json(self, *arguments, **options):
        return json.loads(self.cli("--json", *arguments, **options).stdout)

    def start(self, **options):
        self.connection.ensure(**options)
        return self

    def stop(self):
        self.connection.post("/v1/stop")
        assert self.connection.await_end(30)

    def kill(self):
        os.kill(last_daemon(self.connection.state)["pid"], signal.SIGKILL)
        assert self.connection.await_end(30)

    def edit(self, files, *, wait_s=60, **fields):
        """Write files as one action of the library's session."""
        with self.sidecar.action("edit", wait_s=wait_s, **fields) as action:
            write(self.root, files)
        return action

    def replace(self, path, old, new, **fields):
        text = (self.root / path).read_text()
        assert old in text
        return self.edit({path: text.replace(old, new)}, **fields)

    def wait(self):
        """The observers by name, once they have caught up."""
        answer = self.connection.post("/v1/wait", timeout_s=120)
        assert answer["caught_up"]
        return {observer["name"]: observer for observer in answer["observers"]}

    def findings(self, **query):
        self.wait()
        return self.connection.get("/v1/findings", **query)["items"]

    def log(self):
        return self.connection.get("/v1/actions", limit=1000)["items"]

    def undo(self, action, **options):
        return self.connection.post(f"/v1/actions/{action}/undo", **options)

    def git(self, *arguments, cwd=None):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        argv = ["git", *identity, "-c", "init.defaultBranch=main", *map(str, arguments)]
        return subprocess.run(
            argv, cwd=cwd or self.root, check=True, capture_output=True, text=True
        ).stdout

    def close(self):
        if is_running(self.connection.state):
            pid = last_daemon(self.connection.state)["pid"]
            os.kill(pid, signal.SIGCONT)
            os.kill(pid, signal.SIGTERM)
            if not self.connection.await_end(20):
                self.kill()
                raise AssertionError("the daemon did not stop when asked")
