"""The pytest plugin that reports what each test reaches, through its fixtures too."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from knockon.observers.pytest.child.call_tracer import Tracer
    from knockon.observers.pytest.child.channel import Channel
    from knockon.observers.pytest.child.plugin import Reporter

    Wrapper = Generator[None, Any, None]
    Locations = set[tuple[str, str]]


class Reach:
    """Traces each test and fixture, and sends what they reached as a bit mask in hexadecimal.

    The bits are numbered as locations turn up, from the request's `locations`.
    """

    def __init__(
        self, tracer: Tracer, reporter: Reporter, request: dict[str, Any], channel: Channel
    ) -> None:
        self._tracer = tracer
        self._reporter = reporter
        self._channel = channel
        self._first: int = request["locations"]
        self._untraced = {(p, g) for p, gists in request.get("untraced", {}).items() for g in gists}
        self._wanted = True
        self._numbers: dict[tuple[str, str], int] = {}
        self._shared: dict[str, Locations] = {}
        self._reached: Locations = set()
        self._tracing = False

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_load_initial_conftests(self) -> Wrapper:
        yield from self._traced()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collection(self) -> Wrapper:
        yield from self._traced()
        self._send("imported", self._reached)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: Any) -> Wrapper:
        self._wanted = (
            not self._channel.repeating and self._reporter.key(item) not in self._untraced
        )
        self._reached = set()
        yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        nested = self._tracing
        if nested:
            self._reached |= self._tracer.stop()
        outer, self._reached = self._reached, set()
        self._tracing = False
        yield from self._traced(wanted=self._wanted or fixturedef.scope != "function")
        if fixturedef.scope != "function":
            # It runs for the first test that needs it, and the others depend on it no less.
            self._shared.setdefault(fixturedef.argname, set()).update(self._reached)
        self._reached |= outer
        if nested:
            self._tracing = True
            self._tracer.start()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Wrapper:
        yield from self._traced(wanted=self._wanted)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: Any) -> Wrapper:
        fixtures = list(getattr(item, "fixturenames", ()))
        yield from self._traced(wanted=self._wanted and bool(fixtures))
        if not self._wanted:
            return
        reached = self._reached.union(*(self._shared.get(name, ()) for name in fixtures))
        name = item.nodeid.partition("::")[2].partition("[")[0].replace("::", ".")
        own = (self._reporter.relative(str(item.path)), name)
        # Without its own function, many a test has the same reach as the next.
        self._send("reached", reached - {own}, own=own in reached)

    def _traced(self, *, wanted: bool = True) -> Wrapper:
        if self._tracing or not wanted:
            yield
            return
        self._tracing = True
        self._tracer.start()
        yield
        self._reached |= self._tracer.stop()
        self._tracing = False

    def _send(self, event: str, locations: Locations, **facts: Any) -> None:
        numbers = self._numbers
        new = [location for location in locations if location not in numbers]
        for location in new:
            numbers[location] = self._first + len(numbers)
        mask = sum(1 << numbers[location] for location in locations)
        self._channel.send(event, new=new, mask=f"{mask:x}", **facts)
