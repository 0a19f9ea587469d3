"""A short piece of work that leaves every type of record in a store."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_SETTINGS = """\
name = "shop"
wait_s = 20
observers.only = ["syntax", "pytest"]
checkpoints.wait_s = 0
missions.isolation = "copy"

[[gate.rules]]
command = "touch *"
decision = "ask"
"""
_PLAN = """\
goal = "Publish the rates"
scope = ["*.txt"]
acceptance = ["test -f published.txt"]

[[steps]]
id = "publish"
intent = "Publish them"
touches = ["published.txt"]
creates = ["published.txt"]
run = "grep 19 rat*s.txt > published.txt"

[[steps]]
id = "rates"
intent = "Write them down"
touches = ["rates.txt"]
creates = ["rates.txt"]
run = "echo 19 > rates.txt"
"""
_FILES = {
    "knockon.toml": _SETTINGS,
    "plan.toml": _PLAN,
    "cart.py": "def total(prices):\n    return sum(prices)\n",
    "café menu.txt": "one\r\n",
    "conftest.py": "",
    "motto.txt": "Cheap\n",
    "tests/test_cart.py": (
        "import cart\n\n\ndef test_total():\n    assert cart.total([1, 2]) == 3\n"
    ),
}
_AGENT = "sh -c 'cat > /dev/null; echo Prices include tax. > NOTES.md; echo Done.'"
_MANY_FILES = "mkdir stock; for n in $(seq 101); do echo none > stock/$n.txt; done"
"""One more than an event lists by itself."""

UNDONE = {
    "a4": {"cart.py": _FILES["cart.py"]},
    "a5": {"café menu.txt": "one\r\n"},
    "a6": {"stock": None},
}
"""What undoing each of these actions has to bring back; `None` is nothing."""

QUESTIONS = (
    *("log", "findings --all", "checkpoints --all", "signals", "plan show", "plan replay"),
    *("show a1", "show a4", "show a6", "why f2", "missions", "missions m1", "blame HEAD"),
)


class Story:
    def __init__(self, python: Path, root: Path, env: Mapping[str, str]) -> None:
        self._python = python
        self._root = root
        self._env = env

    def knockon(self, *arguments: str, stdin: str = "", code: int = 0) -> str:
        return self._run(self._python, "-m", "knockon", *arguments, stdin=stdin, code=code)

    def ask(self, command: str) -> Any:
        return json.loads(self.knockon("--json", *command.split()))

    def tell(self) -> None:
        for path, text in _FILES.items():
            (self._root / path).parent.mkdir(parents=True, exist_ok=True)
            (self._root / path).write_bytes(text.encode())
        self._git("init", "-q", "--template=", "-b", "main")
        self._git("remote", "add", "origin", "https://git.example.invalid/shop.git")
        self._commit()
        self.knockon("start")
        self.knockon("wait")

        self._by_hook("Change the motto", "echo Fair > motto.txt")
        self.knockon("gc", "--keep-days", "0")
        self._shell('echo "{" > prices.json')
        self.knockon("undo", "a2")
        self._by_hook("Simplify the total", "sed -i s/sum/max/ cart.py")
        self._shell("printf 'two\\r\\n' >> 'café menu.txt'")
        self._shell(_MANY_FILES)
        self._shell('echo "[" > draft.json')
        self.knockon("accept", "f3", "--note", "It is a draft")
        self.knockon("exec", "--", "touch", "refused", code=1)
        self.knockon("reject", "c1", "--note", "Use echo")
        self.knockon("plan", "run", "plan.toml")
        self.knockon(
            *("mission", "Note the tax", "--single", "--yes", "--agent", _AGENT),
            *("--accept", "test -f NOTES.md"),
        )
        self.knockon("wait")
        self._commit()

    def _shell(self, text: str) -> None:
        self.knockon("exec", "--", "sh", "-c", text)
        self.knockon("wait")

    def _by_hook(self, prompt: str, command: str) -> None:
        def fire(event: str, **fields: object) -> None:
            payload = {"session_id": prompt, "cwd": str(self._root), "hook_event_name": event}
            self.knockon("hook", "claude", stdin=json.dumps(payload | fields))

        call = {"tool_name": "Bash", "tool_use_id": "call", "tool_input": {"command": command}}
        fire("SessionStart", source="startup")
        fire("UserPromptSubmit", prompt=prompt)
        fire("PreToolUse", **call)
        self._run("sh", "-c", command)
        fire("PostToolUse", **call, tool_response={"stdout": "", "stderr": ""})
        self.knockon("wait")
        fire("Stop", stop_hook_active=False)
        fire("SessionEnd", reason="other")

    def _commit(self) -> None:
        self._git("add", "-A")
        self._git("commit", "-qm", "Work")

    def _git(self, *arguments: str) -> None:
        self._run(
            "git", "-c", "user.name=Shop", "-c", "user.email=shop@example.invalid", *arguments
        )

    def _run(self, *argv: str | Path, stdin: str = "", code: int = 0) -> str:
        done = subprocess.run(
            argv, cwd=self._root, env=self._env, input=stdin, capture_output=True, text=True
        )
        if done.returncode != code:
            raise RuntimeError(f"{argv} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout
