"""A project that has the files, tags and servers which the manual's commands take for granted."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

from tests.manual.pages import block
from tests.support.brokers import Mosquitto, program
from tests.support.projects import Project, until
from tests.support.trees import write

_CART = "def total(prices):\n    return sum(prices)\n"
_FILES = {
    ".gitignore": "runs/\n*.jsonl\n",
    "shop/__init__.py": "",
    "shop/cart.py": _CART + "\n" * 10,
    **{f"shop/{name}.py": "from shop.cart import total\n" for name in ("receipt", "stock", "tax")},
    "src/shop/cart.py": "",
    "pytest.ini": "[pytest]\npythonpath = src\n",
    "repro.py": "from shop.cart import mean\n\nmean([])\n",
    "crash.txt": (
        'Traceback (most recent call last):\n  File "/app/shop/cart.py", line 14, in mean\n'
        "    return sum(prices) / len(prices)\nZeroDivisionError: division by zero\n"
    ),
}
_MEAN = "def mean(prices):\n    return sum(prices) / len(prices)\n"
_BEFORE_THE_PLAN = {
    "src/cart.py": _CART,
    "tests/test_cart.py": "import cart\n\n\ndef test_it():\n    assert cart.total([1]) == 1\n",
}
_STAYS = re.compile(r"knockon serve|knockon signals --mqtt|mosquitto_sub")
TOKENS = {"KNOCKON_READ_TOKEN": "for-the-reader", "KNOCKON_AGENT_TOKEN": "for-the-agent"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Sample(Project):
    """The manual's ports are swapped for free ones, so a command reaches only our own servers."""

    def __init__(self, folder):
        for name in ("curl", "jq", "mosquitto_sub", "mosquitto_pub"):
            program(name)
        self.broker = Mosquitto(folder / "broker")
        super().__init__(folder / "shop", _FILES, ["syntax"], 'name = "shop"\nwait_s = 20\n')
        self._folder = folder
        self._port = 0
        self._undoable = ""

    def open(self):
        settings = block("mqtt: persistence true").text
        self.broker.start(re.sub("persistence_location .*", "", settings))
        write(self.root, _BEFORE_THE_PLAN | {"rename.toml": block("plans: goal").text})
        (self.root / "runs").mkdir()
        (self._folder / "home/.curlrc").write_text("fail-with-body\nsilent\nnoproxy = *\n")
        self.git("init", "-q")
        self._release("v1.2")
        self.cli("start", "--mqtt", self.broker.url)
        self.replace("shop/cart.py", "\n" * 11, "\n" * 11 + _MEAN)
        self._release("v1.3")
        self.git("branch", "hotfix")
        self.cli("export", "runner.jsonl")

    def follow(self, session):
        """Runs a block's commands. Gives what each printed, and what the manual says it does."""
        if session.language == "python":
            argv = [sys.executable, "-c", session.text]
            return [(subprocess.check_output(argv, cwd=self.root, text=True), [])]
        self._port = free_port()
        with ExitStack() as afterwards:
            return [(self._run(each, afterwards), shown) for each, shown in session.commands()]

    def stir(self):
        """Makes a signal of high urgency come and go."""
        self.undo(self.edit({"broken.json": "{"}).id)
        self.wait()

    def close(self):
        super().close()
        self.broker.close()

    def _release(self, tag):
        self.git("add", "-A")
        self.git("commit", "-qm", tag)
        self.git("tag", tag)

    def _run(self, command, afterwards):
        command = self._prepared(command, afterwards)
        env = os.environ | {"BROWSER": "true", "COLUMNS": "400", "TOKEN": "for-the-reader"}
        if "$URL" in command:
            env["URL"] = self.connection.post("/v1/listener")["url"]
        argv = ["bash", "-o", "pipefail", "-c", command]
        with open(log := self._folder / "output", "w") as output:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
            process = subprocess.Popen(argv, cwd=self.root, env=env, process_group=0, **pipes)
        afterwards.callback(_end, process)
        if stays := _STAYS.match(command):
            sign = "Serving" if "serve" in stays[0] else "broken.json"

            def has_spoken():
                assert process.poll() is None, log.read_text()
                return sign in log.read_text() or (sign != "Serving" and self.stir())

            until(has_spoken)
        else:
            assert process.wait(120) == 0, (command, log.read_text())
        text = log.read_text()
        log.unlink()
        return text

    def _prepared(self, command, afterwards):
        if command.startswith("knockon start"):
            self.stop()
        if command.startswith(("knockon plan check", "knockon plan load")):
            self.edit(_BEFORE_THE_PLAN)
        if command.startswith("knockon plan load"):
            afterwards.callback(self.cli, "plan", "stop")
        if "a12 --dry-run" in command:
            self._undoable = self.edit({"scratch.txt": "Soon gone\n"}).id
        for old, new in (
            ("undo a12", f"undo {self._undoable}"),
            ("knockon serve", "knockon serve --http 8750"),
            ("8750", str(self._port)),
            ("/srv/mirrors/shop.git", ".git"),
            ("mqtt://localhost:1883", self.broker.url),
        ):
            command = command.replace(old, new)
        return re.sub(r"^mosquitto_\w+", rf"\g<0> {' '.join(self.broker.address)}", command)


def _end(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(30)
