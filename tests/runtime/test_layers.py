"""Pacing, advice and the synthesizer, with small observers under the real runtime."""

import asyncio
from dataclasses import replace

import pytest

from knockon.observers.protocol import Traits
from knockon.runtime.checking.lane import CpuShare, Pace
from knockon.runtime.checking.signals import decline
from knockon.schemas.observations import Observation, Point
from tests.support.checkers import Checker, eventually, running


class Adviser(Checker):
    """Each bad line scores its length."""

    name = "debt"
    layer = "projected"
    access = "tree"
    traits = Traits(advisory=True, declines={"lines": 4})
    runs = 0

    async def observe(self, mirror, changed):
        self.runs += 1
        lines = len(mirror.read("a.txt").splitlines())
        seen = await super().observe(mirror, changed)
        return Observation(
            status="complete", sightings=seen.sightings, measures=(("lines", lines),)
        )


class Grave(Checker):
    """Only the undo of a serious finding is tried, and so advised."""

    async def observe(self, mirror, changed):
        seen = await super().observe(mirror, changed)
        return replace(seen, sightings=tuple(replace(s, severity="high") for s in seen.sightings))


def standing(driver):
    return list(driver.runtime.findings.signals.open.values())


def test_advice_reaches_subscribers_and_neither_the_agent_nor_its_stop(tmp_path):
    async def scenario():
        async with running(tmp_path, "", Adviser()) as driver:
            await driver.edit("bad\n")
            assert await driver.calls.stop(driver.session) == ""
            assert driver.runtime.findings.live == {}
            await driver.runtime.scheduler.wait(60)

            (signal,) = standing(driver)
            assert (signal.advice, signal.response, signal.causes) == (True, "review", ("a1",))
            assert await driver.edit("bad\n") == ""
            assert await driver.calls.stop(driver.session) == ""
            assert (await driver.runtime.sessions.assess(driver.session)).outcome == "verified"

    asyncio.run(scenario())


def test_advice_over_the_operators_threshold_sends_the_agent_back(tmp_path):
    settings = {"observers": {"debt": {"interrupt_at": 8}}}

    async def scenario():
        async with running(tmp_path, "", Adviser(), **settings) as driver:
            await driver.edit("bad\nbad enough\n")
            return await driver.calls.stop(driver.session)

    reason = asyncio.run(scenario())

    assert "Knockon: 1 new problem in a.txt." in reason
    assert "a.txt:2: bad enough" in reason


def test_one_cause_is_one_signal_across_layers_and_several_in_a_file_are_a_cluster(tmp_path):
    async def scenario():
        async with running(tmp_path, "", Grave(), Adviser()) as driver:
            await driver.edit("bad 1\n")
            await driver.runtime.scheduler.wait(60)
            (signal,) = standing(driver)
            assert signal.layers == ("immediate", "projected")
            assert (signal.response, signal.confidence, signal.advice) == ("fix", 0.99, False)

            await driver.edit("bad 1\nbad 2\n")
            assert [each.kind for each in standing(driver)] == ["findings"] * 2
            await driver.edit("bad 1\nbad 2\nbad 3\n")
            (cluster,) = (each for each in standing(driver) if each.kind == "cluster")
            assert (cluster.subject, cluster.causes) == ("a.txt", ("a1", "a2", "a3"))

    asyncio.run(scenario())


def test_a_slow_decline_is_seen_told_once_over_its_threshold_and_cleared(tmp_path):
    async def scenario():
        async with running(
            tmp_path, "", Adviser(), signals={"decline_interrupt_at": 1.5}
        ) as driver:

            async def grow(lines):
                await driver.runtime.scheduler.wait(60)
                said = await driver.edit("fine\n" * lines)
                await driver.runtime.scheduler.wait(60)
                return said, [(each.kind, each.causes) for each in standing(driver)]

            assert [await grow(lines) for lines in (1, 2, 3)] == [("", [])] * 3
            assert await grow(4) == ("", [("decline", ("a1", "a2", "a3", "a4"))])
            said = [(await grow(lines))[0] for lines in (5, 6, 7, 8)]
            assert said == ["", "", said[2], ""]
            assert said[2].startswith("Knockon: a slow decline. debt's lines has risen from 0 to 6")
            assert await grow(1) == ("", [])

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("values", "is_decline"),
    [
        ((90, 89, 88, 88.5, 87, 86), True),
        ((90, 89.9, 89.8, 80), False),
        ((90, 89.5, 89, 88.5), False),
        ((80, 82, 84, 86), False),
        ((90, 88, 86, 84, 91), False),
    ],
)
def test_one_jump_a_small_drift_and_a_recovery_are_no_slow_decline(values, is_decline):
    points = [Point(snapshot=n, time=n, value=value) for n, value in enumerate(values)]

    found = decline("x", "projected", "y", points, limit=-3, least_steps=3, actions=lambda *_: [])

    assert bool(found) == is_decline


def test_a_burst_is_one_run_of_a_slow_layer(tmp_path):
    adviser = Adviser()

    async def scenario():
        async with running(tmp_path, "", Checker(), adviser) as driver:
            await driver.runtime.scheduler.wait(60)
            for lines in range(1, 11):
                await driver.edit("fine\n" * lines)
            await driver.runtime.scheduler.wait(60)

    asyncio.run(scenario())

    assert adviser.runs == 2


def test_an_agent_that_never_pauses_starves_no_layer(tmp_path):
    class Command(Checker):
        layer = "short-term"
        access = "execute"

        async def observe(self, mirror, changed):
            await asyncio.sleep(0.3)
            return await super().observe(mirror, changed)

    settings = {"observers": {"debt": {"within_s": 1}}}

    async def scenario():
        async with running(tmp_path, "", Command(), Adviser(), **settings) as driver:
            findings = driver.runtime.findings.live
            async with asyncio.timeout(120):
                while {each.observer for each in findings.values()} != {"checker", "debt"}:
                    await driver.edit(f"bad\n{driver.runtime.recorder.head}\n")
                    await asyncio.sleep(0.05)

    asyncio.run(scenario())


def test_what_a_layer_had_not_seen_at_a_restart_is_still_blamed_rightly(tmp_path):
    async def scenario():
        async with running(tmp_path, "bad old\n", Adviser()) as driver:
            await driver.edit("bad old\nbad new\n")
        async with running(tmp_path, "bad old\nbad new\n", Adviser()) as driver:
            await driver.runtime.scheduler.wait(60)
            await eventually(lambda: standing(driver))
            return [
                (f.sighting.message, f.causes[0].action)
                for f in driver.runtime.findings.live.values()
            ]

    assert asyncio.run(scenario()) == [("bad new", "a1")]


def test_a_run_starts_after_quiet_or_at_the_latest_within_its_time():
    pace = Pace(quiet_s=10, within_s=50)

    assert pace.start_at(first_change=100, last_change=105) == 115
    assert pace.start_at(first_change=100, last_change=149) == 150


def test_dear_checks_rest_for_as_long_as_they_ran_and_cheap_ones_go_ahead():
    budget = CpuShare(0.5)

    budget.charge(100, 110)

    assert (budget.free_at(10), budget.free_at(0.01)) == (120, 0)
