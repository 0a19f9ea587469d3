"""The pytest plugin that follows a plan, importing each test file only when its turn comes."""

from __future__ import annotations

from collections.abc import Iterator
from time import monotonic
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from knockon.observers.short_term.inside.channel import Channel
    from knockon.observers.short_term.inside.plugin import Reporter


class Hurry:
    """Each step names a file, and its tests to run or else those to leave out.

    pytest finds the files in its usual way, so the project's rules on what is a test all hold.
    """

    def __init__(self, reporter: Reporter, request: dict[str, Any], channel: Channel) -> None:
        self._reporter = reporter
        self._steps = request["steps"]
        self._channel = channel
        self._deadline = monotonic() + request["budget_s"]
        self._put_off: dict[str, list[Any]] = {}
        self._items: dict[str, list[Any]] = {}
        self._finding_files = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        if (
            not self._finding_files
            or not isinstance(collector, pytest.Module)
            or collector.path.name == "__init__.py"
            # pytest has to look inside a file for a test that the command line names.
            or any("::" in argument for argument in collector.config.args)
        ):
            return None
        self._put_off.setdefault(self._reporter.relative(str(collector.path)), []).append(collector)
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        self._finding_files = False
        for item in session.items:
            self._items.setdefault(self._reporter.key(item)[0], []).append(item)
        for step in self._steps:
            if self._is_over():
                break
            items = self._due(session, step)
            # With the session as what comes next, its fixtures stay up for the next step.
            for item, following in zip(items, [*items[1:], session]):  # noqa: B905
                if self._is_over():
                    break
                session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        self._channel.send("enough")
        return True

    def _is_over(self) -> bool:
        return self._reporter.surprised or monotonic() > self._deadline

    def _due(self, session: Any, step: dict[str, Any]) -> list[Any]:
        path, gists = step["path"], set(step["gists"])
        if files := self._put_off.pop(path, None):
            found = [item for file in files for item in _items_of(file)]
            config = session.config
            config.hook.pytest_collection_modifyitems(session=session, config=config, items=found)
            session.items += found
            session.testscollected = len(session.items)
            self._items.setdefault(path, []).extend(found)
        due: list[Any] = []
        later: list[Any] = []
        for item in self._items.get(path, ()):
            named = self._reporter.key(item)[1] in gists
            (due if named != step["others"] else later).append(item)
        self._items[path] = later
        return due


def _items_of(node: Any) -> Iterator[Any]:
    if isinstance(node, pytest.Item):
        node.ihook.pytest_itemcollected(item=node)
        yield node
        return
    node.ihook.pytest_collectstart(collector=node)
    report = node.ihook.pytest_make_collect_report(collector=node)
    for child in report.result if report.passed else ():
        yield from _items_of(child)
    node.ihook.pytest_collectreport(report=report)
