"""Puts a real fault behind a switch, so that something other than its own line can set it off.

The switch is `enabled()` in a new module beside the faulty one. Each function that returns text
here gives one version of that module.
"""

import posixpath
import re
from dataclasses import replace
from pathlib import Path

from benchmarks.support.checkouts import PYTEST_TABLE, REMOVABLE
from benchmarks.support.splices import Read, Splice, parse

WARNING = "old call"


def guarded(fault: Splice, read: Read) -> tuple[Splice, Splice]:
    """The faulty expression, taken only while the switch is on, and the import that it needs."""
    source = parse(fault.path, read(fault.path))
    in_package = "/" in fault.path.removeprefix("src/")
    statement = "from . import _rollout\n" if in_package else "import _rollout\n"
    text = f"(({fault.text}) if _rollout.enabled() else ({fault.original(read)}))"
    return replace(fault, text=text), source.inserting(source.gaps()[0], statement, "rollout")


def beside(fault: Splice, name: str) -> str:
    return posixpath.join(posixpath.dirname(fault.path), name)


def new_file(path: str, text: str) -> Splice:
    return Splice(path, 0, 0, text)


def module(fault: Splice, text: str) -> Splice:
    return new_file(beside(fault, "_rollout.py"), text)


def constant(on: bool) -> str:
    return f"NEW_PATH = {on}\n\n\ndef enabled():\n    return NEW_PATH\n"


def from_json(*, at_import: bool) -> str:
    load = 'json.loads(pathlib.Path(__file__).with_name("rollout.json").read_text())'
    head = "import json\nimport pathlib\n\n"
    if at_import:
        return f'{head}DATA = {load}\n\n\ndef enabled():\n    return DATA["new_path"]\n'
    return f'{head}\ndef enabled():\n    return {load}["new_path"]\n'


def from_ini(depth: int) -> str:
    return f"""\
import configparser
import pathlib

SETTINGS = configparser.ConfigParser()
SETTINGS.read(pathlib.Path(__file__).parents[{depth}] / "settings.ini")


def enabled():
    return SETTINGS.getboolean("rollout", "new_path")
"""


def warning() -> str:
    return (
        f'import warnings\n\n\ndef enabled():\n    warnings.warn("{WARNING}")\n    return False\n'
    )


def warning_filter(pyproject: bytes, action: str) -> Splice:
    """The last of pytest's `filterwarnings`, which is the one that decides."""
    table = pyproject.index(PYTEST_TABLE) + len(PYTEST_TABLE)
    entry = f'"{action}:{WARNING}"'
    if listed := re.compile(rb"filterwarnings = \[[^\]]*?(?=,?\s*\])").search(pyproject, table):
        return Splice("pyproject.toml", listed.end(), listed.end(), f", {entry}")
    return Splice("pyproject.toml", table, table, f"\nfilterwarnings = [{entry}]")


def by_chance(test: str, rolls: Path) -> str:
    """Each execution of `test` uses up one character of `rolls`, and fails on a 1."""
    return f"""\
import os
import pathlib

_ROLLS = pathlib.Path({str(rolls)!r})
_rolled = []


def enabled():
    if os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0] != {test!r}:
        _rolled.clear()
        return False
    if not _rolled:
        rolls = _ROLLS.read_text()
        _ROLLS.write_text(rolls[1:])
        _rolled.append(rolls[0] == "1")
    return _rolled[0]
"""


def on_trial(*, leaks: bool) -> str:
    restore = "" if leaks else "    _active.pop()\n"
    return (
        "_active = []\n\n\ndef enabled():\n    return bool(_active)\n\n\n"
        f"def trial(function):\n    _active.append(function)\n    result = function()\n{restore}"
        "    return result\n"
    )


def trial_test(fault: Splice) -> str:
    name = beside(fault, "_rollout").removeprefix("src/").replace("/", ".")
    return (
        f"def test_a_trial_enables_the_new_path():\n    import {name} as rollout\n\n"
        "    assert rollout.trial(rollout.enabled)\n\n\n"
    )


def needs_package(*, optional: bool) -> str:
    if not optional:
        return f"def enabled():\n    import {REMOVABLE}\n\n    return not {REMOVABLE}.PY3\n"
    return (
        f"try:\n    import {REMOVABLE}\nexcept ImportError:\n    {REMOVABLE} = None\n\n\n"
        f"def enabled():\n    return {REMOVABLE} is None\n"
    )
