"""The MQTT exporter beside a runtime in this process."""

import asyncio
import time

from knockon.exports.mqtt.exporter import MqttExporter
from knockon.schemas.records import Feedback, Signal

TOPIC = "knockon/v1/shop"


def settings(url, more=""):
    return f'name = "shop"\n[mqtt]\nurl = "{url}"\n{more}'


def fill(log, count, text="news"):
    log.append([("feedback.sent", Feedback(session="s1", findings=(), text=text))] * count)


def signal(name="g1", urgency="high", text="a1 broke a test"):
    fields = {"causes": ("a1",), "verdict": "confirmed", "findings": ("f1",), "count": 1}
    return Signal(id=name, urgency=urgency, response="undo", text=text, **fields)


class Publishing:
    """It makes progress only while a method of this, or of the project, runs."""

    def __init__(self, project, **limits):
        self._limits = limits
        self.project = project
        self.log = project.runtime.state.log
        self.start()

    def start(self):
        async def begin():
            self.exporter = MqttExporter(self.project.runtime, **self._limits)
            self._task = asyncio.create_task(self.exporter.run())

        self.project.run(begin())

    def stop(self):
        async def end():
            self._task.cancel()
            await asyncio.wait([self._task], timeout=60)
            assert self._task.cancelled()

        self.project.run(end())

    def until(self, holds):
        async def wait():
            deadline = time.monotonic() + 60
            while not (result := holds()):
                assert not self._task.done(), self._task.exception()
                assert time.monotonic() < deadline, self.exporter.state()
                await asyncio.sleep(0.02)
            return result

        return self.project.run(wait())

    def fault(self):
        return self.until(lambda: self.exporter.state().fault)

    def flush(self):
        state = self.exporter.state
        self.until(lambda: state().cursor == self.log.last_seq and not state().fault)
