"""The pytest plugin for the part of the baseline's choice of tests that no option can express."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from knockon.observers.pytest.child.plugin import Reporter


class BaselineSelection:
    """Undoes later additions to `collect_ignore`, and drops tests newer than the baseline."""

    def __init__(self, reporter: Reporter, request: dict[str, Any]) -> None:
        self._reporter = reporter
        self._unignored: dict[str, list[str] | None] = request["pin"]["unignored"]
        self._newer: dict[str, list[str]] = request["pin"]["newer"]

    def pytest_plugin_registered(self, plugin: Any) -> None:
        file = getattr(plugin, "__file__", None)
        if not isinstance(file, str) or self._reporter.relative(file) not in self._unignored:
            return
        added = self._unignored[self._reporter.relative(file)]
        for name in ("collect_ignore", "collect_ignore_glob"):
            if entries := getattr(plugin, name, None):
                kept = [e for e in entries if added is not None and not _is_among(e, added)]
                setattr(plugin, name, kept)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [
            item
            for item in items
            if getattr(item, "originalname", item.name)
            not in self._newer.get(self._reporter.relative(str(item.path)), ())
        ]


def _is_among(entry: Any, names: list[str]) -> bool:
    """An entry is often a name joined to the folder of the `conftest.py`."""
    return any(f"/{os.fspath(entry)}".endswith(f"/{name}") for name in names)
