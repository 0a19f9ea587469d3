"""The pytest plugin that runs the collected tests again, each time from the same fresh state.

The first run is the ordinary one. Before it, a spare copy of the process is put aside, which
afterwards forks once for each repeat.
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import sys
from collections.abc import Callable, Generator

# Bound now, because tests patch these modules' attributes.
from os import getpid, read, write
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from knockon.observers.pytest.child.channel import Channel

_ALLOWANCE_S = 0.25
# Not 0, which a test that ends the interpreter may give.
_AGREED = 93


class Repeats:
    """Repeats the run until an outcome differs, or the count or the time is used up."""

    def __init__(
        self, is_own: Callable[[str], bool], request: dict[str, Any], channel: Channel
    ) -> None:
        self._is_own = is_own
        self._request = request
        self._channel = channel
        self._begun = monotonic()
        self._random_state = random.getstate()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        if not session.items or not self._may_fork():
            yield
            return
        allowance_s = max(_ALLOWANCE_S, monotonic() - self._begun)
        orders, orders_end = map(self._channel.out_of_the_way, os.pipe())
        done, done_end = map(self._channel.out_of_the_way, os.pipe())
        pid = getpid()
        started = monotonic()
        if (between := os.fork()) == 0:
            try:
                # Forking twice keeps the spare out of sight of tests that wait for children.
                if os.fork() == 0:
                    os.close(orders_end)
                    self._wait_and_repeat(session, orders, allowance_s)
            finally:
                os._exit(0)
        os.close(orders)
        os.close(done_end)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(between, 0)
        outcome = yield
        if outcome.excinfo is None and getpid() == pid:
            with contextlib.suppress(OSError):
                first = [monotonic() - started, self._channel.outcomes.hexdigest()]
                write(orders_end, json.dumps(first).encode())
                # It returns when the spare and its copies are gone.
                read(done, 1)

    def _may_fork(self) -> bool:
        """Not if every copy would share one random draw, or would lack a thread."""
        if random.getstate() != self._random_state or len(sys._current_frames()) > 1:
            return False
        if os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) > 1:
            return False
        for module in list(sys.modules.values()):
            with contextlib.suppress(AttributeError, KeyError, TypeError):
                # An ordinary attribute look-up would wake a lazy module.
                names = object.__getattribute__(module, "__dict__")
                if self._is_own(names["__file__"]) and any(
                    issubclass(type(value), random.Random) for value in names.values()
                ):
                    return False
        return True

    def _wait_and_repeat(self, session: Any, orders: int, allowance_s: float) -> None:
        cost_s, expected = json.loads(read(orders, 1000))
        deadline = monotonic() + allowance_s
        for number in range(2, self._request["repeats"] + 1):
            if monotonic() + cost_s > deadline:
                return
            if (pid := os.fork()) == 0:
                self._repeat(session, number)
                os._exit(_AGREED if self._channel.outcomes.hexdigest() == expected else 1)
            if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != _AGREED:
                return

    def _repeat(self, session: Any, number: int) -> None:
        self._channel.begin_repeat()
        random.seed()
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
        config = session.config
        folder = Path(self._request["folder"])
        if factory := getattr(config, "_tmp_path_factory", None):
            factory._given_basetemp = folder / f"tmp{number}"  # Not ours.
            factory._basetemp = None  # Not ours.
        if cache := getattr(config, "cache", None):
            cache._cachedir = folder / f"cache{number}"  # Not ours.
        for item, following in zip(session.items, [*session.items[1:], None]):  # noqa: B905
            config.hook.pytest_runtest_protocol(item=item, nextitem=following)
