import asyncio

from knockon.runtime.state import State
from knockon.schemas.records import Feedback
from knockon.schemas.settings.root import Config


def test_a_waiting_subscriber_is_woken_and_a_late_one_misses_nothing(tmp_path):
    state = State(tmp_path, tmp_path / "state", Config())

    async def read(bus, limit):
        texts, cursor = [], 0
        while len(texts) < 20:
            batch = await bus.receive(cursor, limit=limit, wait_s=None)
            assert 0 < len(batch) <= limit
            texts += [event.data.text for event in batch]
            cursor = batch[-1].seq
        return texts

    async def story():
        bus = state.bus
        eager = asyncio.create_task(read(bus, 100))
        for number in range(20):
            await asyncio.sleep(0)
            state.record("feedback.sent", Feedback(session="s1", findings=(), text=str(number)))
        return await eager, await read(bus, 3), await bus.receive(20, limit=1, wait_s=0.01)

    expected = [str(number) for number in range(20)]
    assert asyncio.run(story()) == (expected, expected, [])
    state.close()
