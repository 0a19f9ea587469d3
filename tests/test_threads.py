from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from knockon import threads


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, rests=[])

    def sleep(seconds):
        clock.rests.append(round(seconds, 6))
        clock.now += seconds

    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    monkeypatch.setattr(threads, "_claimed_until", 0)
    return clock


def test_background_work_rests_for_a_call_and_gets_a_turn_before_the_next(clock):
    with ThreadPoolExecutor(1) as pool:

        def rests():
            pool.submit(threads.give_way).result()
            return clock.rests

        assert rests() == []
        threads.claim_interpreter(2)
        assert rests() == [2]
        threads.claim_interpreter(3)
        assert rests() == [2]
        clock.now += 1
        assert rests() == [2, 2]


def test_neither_the_loop_nor_the_recorder_ever_rests(clock):
    threads.claim_interpreter(2)

    threads.give_way()
    with ThreadPoolExecutor(1, initializer=threads.exempt_thread) as pool:
        pool.submit(threads.give_way).result()

    assert clock.rests == []
