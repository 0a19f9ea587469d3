"""The pytest plugin that runs batches of tests, collecting each only when its turn comes."""

from __future__ import annotations

from collections.abc import Iterator
from time import monotonic
from types import FunctionType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from knockon.observers.pytest.child.channel import Channel
    from knockon.observers.pytest.child.plugin import Reporter


class LazyCollection:
    """Runs the request's batches in place of pytest's own loop.

    A batch has a file, its tests to run or else to leave out, and the names that make them.
    pytest finds the files in its usual way, so the project's rules on what is a test all hold.
    """

    def __init__(self, reporter: Reporter, request: dict[str, Any], channel: Channel) -> None:
        self._reporter = reporter
        self._batches = request["batches"]
        self._channel = channel
        self._deadline = monotonic() + request["budget_s"]
        self._put_off: dict[str, list[Any]] = {}
        self._items: dict[str, list[Any]] = {}
        self._unmade: dict[str, list[tuple[Any, str, object]]] = {}
        self._names: list[str] | None = None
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
    def pytest_pycollect_makeitem(self, collector: Any, name: str, obj: object) -> list[Any] | None:
        return [] if self._puts_off(collector, name, obj) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        self._finding_files = False
        for item in session.items:
            self._items.setdefault(self._reporter.key(item)[0], []).append(item)
        for path, gists, others, names in self._batches:
            if self._is_over():
                break
            self._names = names
            self._collect(session, path)
            items = self._take(path, gists, others=others)
            # With the session as what comes next, its fixtures stay up for the next batch.
            for item, following in zip(items, [*items[1:], session]):  # noqa: B905
                if self._is_over():
                    break
                session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            else:
                if others:
                    self._channel.send("exhausted", path=path)
        self._channel.send("enough")
        return True

    def _is_over(self) -> bool:
        return self._reporter.has_new_failure or monotonic() > self._deadline

    def _collect(self, session: Any, path: str) -> None:
        nodes = self._put_off.pop(path, [])
        for collector, name, obj in self._unmade.pop(path, ()):
            if not self._puts_off(collector, name, obj):
                hook = collector.ihook.pytest_pycollect_makeitem
                made = hook(collector=collector, name=name, obj=obj) or []
                nodes += made if isinstance(made, list) else [made]
        if found := [item for node in nodes for item in _items_of(node)]:
            config = session.config
            config.hook.pytest_collection_modifyitems(session=session, config=config, items=found)
            session.items += found  # Not ours.
            session.testscollected = len(session.items)  # Not ours.
            self._items.setdefault(path, []).extend(found)

    def _puts_off(self, collector: Any, name: str, obj: object) -> bool:
        if self._names is None or name in self._names:
            return False
        if issubclass(type(obj), (type, FunctionType)):
            path = self._reporter.relative(str(collector.path))
            self._unmade.setdefault(path, []).append((collector, name, obj))
            return True
        return False

    def _take(self, path: str, gists: list[str], *, others: bool) -> list[Any]:
        positions = {gist: position for position, gist in enumerate(gists)}
        due, later = [], []
        for item in self._items.get(path, ()):
            position = positions.get(self._reporter.key(item)[1])
            if (position is None) == others:
                due.append((position or 0, item))
            else:
                later.append(item)
        self._items[path] = later
        return [item for _, item in sorted(due, key=lambda pair: pair[0])]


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
