"""Observers that are slow, loud, destructive or broken, run by the real runtime."""

import asyncio
import threading
from unittest.mock import patch

from knockon.runtime.calls.feedback_text import MAX_CHARS
from knockon.runtime.checking import lane
from knockon.runtime.checking.lane import Pace
from knockon.runtime.recording.actions import Outcome
from knockon.schemas.missions import MISSION
from tests.support.checkers import Checker, running
from tests.support.trees import write


def test_a_slow_result_is_not_told_after_the_next_call_mended_it(tmp_path):
    class Slow(Checker):
        async def observe(self, mirror, changed):
            observation = await super().observe(mirror, changed)
            looking.set()
            await permits.acquire()
            return observation

    looking, permits = asyncio.Event(), asyncio.Semaphore(1)

    async def story():
        async with running(tmp_path, "fine\n", Slow()) as driver:
            runtime = driver.runtime
            await runtime.scheduler.wait(60)
            looking.clear()
            assert await driver.edit("bad\n", wait_s=0) == ""
            await looking.wait()
            assert await driver.edit("mended\n", wait_s=0) == ""
            looking.clear()
            permits.release()
            await looking.wait()

            (stale,) = runtime.findings.open()
            assert [cause.action for cause in stale.causes] == ["a1"]
            assert (await driver.calls.end("a2", Outcome(), wait_s=0)).feedback == ""
            assert runtime.scheduler.progress()[0].status == "pending"
            permits.release()
            await runtime.scheduler.wait(60)
            assert runtime.findings.open() == []

    asyncio.run(story())


def test_one_new_finding_among_twenty_thousand_old_ones_is_told_once(tmp_path):
    old = "".join(f"bad {n}\n" for n in range(20_000))

    class Remembering(Checker):
        """Spares the test the time that it takes to describe 20,000 problems at every edit."""

        async def observe(self, mirror, changed):
            is_new = "bad new" in (mirror.root / "a.txt").read_text()
            if is_new not in results:
                results[is_new] = await super().observe(mirror, changed)
            return results[is_new]

    results = {}

    async def story():
        async with running(tmp_path, old, Remembering()) as driver:
            await driver.runtime.scheduler.wait(60)
            heard = [await driver.edit(f"{old}bad new\nfine {n}\n") for n in range(50)]

            assert "a.txt:20001: bad new" in heard[0]
            assert set(heard[1:]) == {""}
            events = driver.runtime.state.log.after(0, limit=10_000)
            assert [e.type for e in events].count("finding.opened") == 1
            assert len({e.data.baseline for e in events if e.type == "observer.finished"}) == 1

    asyncio.run(story())


def test_a_flood_of_new_findings_is_told_within_the_limit(tmp_path):
    async def story():
        async with running(tmp_path, "", Checker()) as driver:
            feedback = await driver.edit("".join(f"bad {n} {'x' * 900}\n" for n in range(120)))

            assert len(feedback) <= MAX_CHARS < 2000
            assert feedback.startswith("Knockon: 120 new problems in a.txt.")
            assert feedback.endswith(" findings`.")

    asyncio.run(story())


def test_a_checker_that_rewrites_its_input_reaches_neither_the_workspace_nor_its_next_run(tmp_path):
    class Rewriter(Checker):
        access = "execute"

        async def observe(self, mirror, changed):
            observation = await super().observe(mirror, changed)
            write(mirror.root, {"a.txt": "fixed by the checker\n", "litter": ""})
            return observation

    async def story():
        async with running(tmp_path, "", Rewriter()) as driver:
            assert "a1 (edit) caused" in await driver.edit("bad\n")
            driver.runtime.scheduler.recheck()
            await driver.runtime.scheduler.wait(60)

            assert len(driver.runtime.findings.open()) == 1
            assert [p.read_text() for p in (tmp_path / "project").iterdir()] == ["bad\n"]
            stops = [await driver.calls.stop(driver.session) for _ in range(10)]
            assert [bool(reason) for reason in stops] == [True] + [False] * 9
            assert driver.runtime.state.catalog.session("s1").outcome == "unverified"

    asyncio.run(story())


def test_a_crash_is_unknown_closes_nothing_and_troubles_no_other_observer(tmp_path):
    class Fragile(Checker):
        name = "fragile"

        async def observe(self, mirror, changed):
            if "crash" in (mirror.root / "a.txt").read_text():
                raise ZeroDivisionError
            return await super().observe(mirror, changed)

    async def story():
        async with running(tmp_path, "", Checker(), Fragile()) as driver:
            await driver.edit("bad\n")
            await driver.edit("crash\n")

            sound, fragile = driver.runtime.scheduler.progress()
            assert (sound.status, fragile.status) == ("complete", "unknown")
            assert "It crashed with ZeroDivisionError()" in fragile.note
            assert [finding.observer for finding in driver.runtime.findings.open()] == ["fragile"]
            reason = await driver.calls.stop(driver.session)
            assert "fragile worked before and cannot run now" in reason

    asyncio.run(story())


def test_a_burst_makes_no_run_until_a_call_waits_and_each_edit_keeps_its_own_blame(tmp_path):
    class Counting(Checker):
        async def observe(self, mirror, changed):
            looks.append(self.text(mirror))
            return await super().observe(mirror, changed)

    looks = []
    patient = Pace(quiet_s=3600, within_s=3600)

    async def story():
        async with running(tmp_path, "fine\n", Counting()) as driver:
            await driver.runtime.scheduler.wait(60)
            for text in ("one\n", "bad\n", "bad\nthree\n"):
                assert await driver.edit(text, wait_s=0) == ""
            assert looks == ["fine\n"]

            heard = await driver.edit("bad\nfour\n")

            assert looks[1] == "bad\nfour\n"
            assert "a2 (edit) caused this." in heard

    with patch.dict(lane._LAYERS, immediate=patient):
        asyncio.run(story())


def test_recording_goes_on_while_observers_occupy_every_shared_thread(tmp_path):
    async def story():
        async with running(tmp_path, "fine\n", Checker()) as driver:
            release, loop = threading.Event(), asyncio.get_running_loop()
            await driver.edit("warm\n")
            hogs = [loop.run_in_executor(None, release.wait) for _ in range(40)]
            try:
                await asyncio.wait_for(driver.edit("changed\n", wait_s=0), 60)
                assert driver.runtime.state.catalog.action("a2").changed == ("a.txt",)
            finally:
                release.set()
                await asyncio.gather(*hogs)

    asyncio.run(story())


def test_an_old_problem_that_is_hidden_before_the_first_look_is_still_old(tmp_path):
    """A mission's session starts no observers."""

    async def story():
        async with running(tmp_path, "bad old\n", Checker(), host=MISSION) as driver:
            scheduler = driver.runtime.scheduler
            await driver.edit("hidden\n", wait_s=0)
            assert scheduler.lanes[0].ledger.stored.snapshot is None
            await scheduler.wait(60)

            assert await driver.edit("bad old\n") == ""
            assert driver.runtime.findings.open() == []

    asyncio.run(story())
