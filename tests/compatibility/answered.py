"""The part of the public interface that only a daemon shows: JSON answers' fields, and metrics."""

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from knockon.client.connection import Connection
from knockon.exports.prometheus import of_fleet
from knockon.history.fleet.fleet import Fleet
from knockon.store.sqlite import SqliteDriver
from tests.compatibility import stores
from tests.compatibility.declared import words
from tests.compatibility.promises import Listing
from tests.compatibility.story import QUESTIONS, Story

_STORE = stores.FOLDER / "671eae9.json"
_COMMANDS = (
    *QUESTIONS,
    *(
        "status",
        "wait",
        "report --session s2",
        "predict rm\tcart.py",
        "undo a4 --dry-run",
        "exec true",
    ),
    *("export ../log.jsonl", "import ../log.jsonl"),
)
_ROUTES = (
    *("actions", "actions/a3", "attributions", "findings", "findings/f2", "graph", "observers"),
    *("adaptations", "plans", "missions/m1/events", "stats", "whoami", "workspaces", "events"),
)
_BY_NAME = {"data", "measures", "tokens"}
"""Records, which have a schema, and tables whose keys are not fields."""


def answered(scratch: Path) -> Listing:
    """Asks a daemon about a released store, since that has something of everything."""
    root = scratch / "shop"
    root.mkdir()
    env = {
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
        "HOME": str(scratch / "home"),
        "KNOCKON_HOME": str(scratch / "state"),
        "KNOCKON_TOKEN": (token := os.urandom(16).hex()),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    story = Story(Path(sys.executable), root, env)
    with patch.dict(os.environ, env):
        stores.load(_STORE, root, Connection(root).state)
    story.knockon("start", "--http", "0")
    try:
        story.knockon("wait")
        url = urlsplit(story.ask("status")["http"])

        def request(path: str, body: object = None) -> str:
            connection = HTTPConnection(url.netloc)
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            content = None if body is None else json.dumps(body)
            connection.request("POST" if content else "GET", path, content, headers)
            with connection.getresponse() as response:
                text = response.read().decode()
                assert response.status == 200, (path, text)
                return text

        answers = {f"/v1/{route}": json.loads(request(f"/v1/{route}")) for route in _ROUTES}
        answers |= {
            command: json.loads(story.knockon("--json", *command.split(" ")))
            for command in _COMMANDS
        }
        metrics = request("/metrics")
    finally:
        story.knockon("stop")
    fleet = SqliteDriver(scratch / "state/fleet.sqlite")
    metrics += of_fleet(Fleet(fleet)).decode()
    fleet.close()

    fields = defaultdict(list)
    for question, answer in answers.items():
        name = re.sub(r"\b[afms]\d+\b", "ID", re.split(r" --| \.\./| rm| true| HEAD", question)[0])
        for path, key in _keys(answer):
            fields[f"json {name} {path or '.'} has"].append(key)
    return {subject: words(keys) for subject, keys in fields.items()} | dict(_metrics(metrics))


def _keys(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for each in value:
            yield from _keys(each, f"{path}[]")
    elif isinstance(value, dict):
        for key, each in value.items():
            yield path, key
            if key not in _BY_NAME:
                yield from _keys(each, f"{path}.{key}")


def _metrics(text: str) -> Iterator[tuple[str, str]]:
    for name, kind in re.findall(r"^# TYPE (knockon_\w+)(?<!_created) (\w+)", text, re.MULTILINE):
        yield f"metric {name}", kind
        if labels := re.search(rf"^{name}{{(.*)}}", text, re.MULTILINE):
            yield f"metric {name} has", words(re.findall(r'(\w+)="', labels[1]))
