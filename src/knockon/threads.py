"""Blocking work off the loop, and how it shares the interpreter with a tool call."""

import asyncio
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

_CLAIM_S = 0.01
_TURN_S = 0.001
_BATCH = 200
_SWITCH_S = 0.0005
_claimed_until = 0.0
"""There is one interpreter lock to a process, so this belongs to no object."""


class _Turn(threading.local):
    """Until when the calling thread may go on without a rest."""

    ends = 0.0

    def begin(self, length_s: float) -> None:
        self.ends = time.monotonic() + length_s


_turn = _Turn()


async def in_thread(work: Callable[[], T], executor: Executor | None = None) -> T:
    """Run `work` off the loop. A cancellation takes effect only once it has returned."""
    future = asyncio.get_running_loop().run_in_executor(executor, work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            try:
                await asyncio.wait([future])
            except asyncio.CancelledError:
                continue
        future.exception()
        raise


def take_short_turns() -> None:
    """A thread that does not `give_way` then holds up each of a call's steps only briefly."""
    sys.setswitchinterval(_SWITCH_S)


def claim_interpreter(for_s: float = _CLAIM_S) -> None:
    """Have threads that `give_way` rest for a moment.

    Recording a call lets go of the interpreter hundreds of times, and would have to wait for a busy
    thread each time.
    """
    global _claimed_until
    _claimed_until = time.monotonic() + for_s


def exempt_thread() -> None:
    """The calling thread works for tool calls, so it never rests for one."""
    _turn.begin(math.inf)


def give_way() -> None:
    """For each turn of a long loop. After a rest it goes on a while, so calls cannot starve it."""
    now = time.monotonic()
    is_due = now < _claimed_until and now >= _turn.ends
    if is_due and threading.current_thread() is not threading.main_thread():
        time.sleep(max(0, _claimed_until - now))
        _turn.begin(_TURN_S)


def giving_way(items: Iterable[T]) -> Iterator[T]:
    """For a pass over a whole tree, whose turns are too short to `give_way` in each."""
    rest = iter(items)
    while batch := list(islice(rest, _BATCH)):
        give_way()
        yield from batch
