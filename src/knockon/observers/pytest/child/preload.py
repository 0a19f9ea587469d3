"""Does once, in the worker, the parts of pytest's start that no tree has a say in.

This leans on pytest's internals, so any part that meets another shape is simply left out. Each of
the two patches saves more than a tenth of a short run, and a replay makes many of those.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sys
import warnings
from types import ModuleType
from typing import Any

_FIXTURE_MARKS = ("_fixture_function_marker", "_pytestfixturefunction")
_MAX_PATTERNS = 300  # Well within what `re` keeps.


class Preloader:
    """Holds a configuration and compiled patterns, which each forked run inherits."""

    def __init__(self) -> None:
        self._configs: Any = sys.modules["_pytest.config"]
        self._made_for: object = None
        self._config: Any = None
        self._patterns: set[tuple[str, int]] = set()
        with contextlib.suppress(Exception):
            _shorten_search_for_fixtures()

    def prepare(self, args: list[str], cwd: str) -> None:
        """Before the fork: register the built-in plugins and their options. No file is read."""
        if (args, cwd) != self._made_for:
            self._made_for = (args, cwd)
            self._config = None
            with contextlib.suppress(Exception):
                os.chdir(cwd)  # pytest notes where it was started.
                self._config = self._configs.get_config(list(args))

    def hand_over(self) -> None:
        """After the fork: let the next `pytest.main`, and no later one, begin from there."""
        configs, original = self._configs, self._configs.get_config

        def get_config(*arguments: Any, **options: Any) -> Any:
            configs.get_config = original  # Not ours.
            return self._config

        if self._config is not None:
            configs.get_config = get_config  # Not ours.

    def compile_patterns(self, noted: bytes) -> None:
        """Between runs: compile the regular expressions that the last one's imports needed."""
        with contextlib.suppress(ValueError, TypeError), warnings.catch_warnings():
            # One that draws a warning is left for the run, which may make an error of it.
            warnings.simplefilter("error")
            for pattern, flags in json.loads(noted):
                if (pattern, flags) not in self._patterns and len(self._patterns) < _MAX_PATTERNS:
                    self._patterns.add((pattern, flags))
                    with contextlib.suppress(Exception):
                        re.compile(pattern, flags)


def _shorten_search_for_fixtures() -> None:
    """pytest inspects every name in each of its own plugins, though few have any fixtures."""
    manager: Any = sys.modules["_pytest.fixtures"].FixtureManager
    original = manager.parsefactories
    stand_ins = {}
    modules = {name: module for name, module in sys.modules.items() if name.startswith("_pytest.")}
    for name, module in modules.items():
        stand_ins[id(module)] = slim = ModuleType(name)
        vars(slim).update(_fixtures_in(module))
    # If fixtures were marked in some other way, they would all be lost.
    if not _fixtures_in(sys.modules["_pytest.monkeypatch"]):
        return
    without_fixtures = {
        id(kind)
        for name, module in modules.items()
        for kind in vars(module).values()
        if isinstance(kind, type) and kind.__module__ == name
        if not any(map(_fixtures_in, kind.__mro__))
    }

    @functools.wraps(original)
    def parsefactories(self: Any, *arguments: Any, **options: Any) -> None:
        holder = arguments[0] if arguments else options.get("holder")
        # A node is handed over for the sake of the module or class that it stands for.
        if id(type(holder)) in without_fixtures and not hasattr(type(holder), "obj"):
            return
        if slim := stand_ins.get(id(holder)):
            if arguments:
                arguments = (slim, *arguments[1:])
            else:
                options["holder"] = slim
        original(self, *arguments, **options)

    manager.parsefactories = parsefactories  # Not ours.


def _fixtures_in(holder: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(holder).items()
        if any(hasattr(value, mark) for mark in _FIXTURE_MARKS)
    }
