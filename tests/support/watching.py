"""The real runtime and observers in this process, which spares a test the start of a daemon."""

import asyncio
import contextlib
import tomllib

from knockon.api.views import observers_view
from knockon.daemon.build import work
from knockon.history.views import finding_view
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.settings.root import Config
from tests.support.building import built
from tests.support.trees import write

_EDIT = Call(tool="edit")


class Watched:
    """Observers make progress only while one of its methods runs."""

    def __init__(self, folder, files, only, config):
        self.root = folder / "project"
        self.root.mkdir(parents=True, exist_ok=True)
        write(self.root, files)
        self._settings = settings = tomllib.loads(config)
        if only is not None:
            settings.setdefault("observers", {})["only"] = only
        self._places = (self.root, folder / "state" / "project", Config.model_validate(settings))
        self._runner = asyncio.Runner()
        self._runner.run(self._start())

    def edit(self, files):
        """Write files as one action, with `None` to delete one. Returns the action's id."""
        return self.act(lambda: write(self.root, files))

    def replace(self, path, old, new):
        text = (self.root / path).read_text()
        assert old in text
        return self.edit({path: text.replace(old, new)})

    def act(self, change, call=_EDIT):
        action = self.begin(call)
        change()
        self.run(self.calls.end_silently(action, Outcome()))
        return action

    def begin(self, call):
        """The id of a call that is let in. What the agent is told comes with its next feedback."""
        admission = self.run(self.calls.begin(self.session, call))
        assert admission.status == "go", admission.text
        self.runtime.feedback.remember(self.session.id, admission.text)
        return admission.action.id

    def feedback(self, action, wait_s):
        """What the agent would hear if the end of this action were reported again now."""
        return self.run(self.calls.end(action, Outcome(), wait_s=wait_s)).feedback

    def fork(self, track, parent, changes):
        async def fork():
            async with self.runtime.recorder.locked() as recording:
                return recording.fork(track, parent, changes)

        return self.run(fork())

    def wait(self):
        """The observers by name, once they have caught up."""
        self._runner.run(self.runtime.refresher.refresh(full=True))
        assert self._runner.run(self.runtime.scheduler.wait(300))
        return {each["name"]: each for each in observers_view(self.runtime)}

    def findings(self, *, all=False):
        """The open ones, advice included; with `all`, the closed ones too."""
        self.wait()
        found = map(finding_view, self.runtime.state.catalog.findings())
        return [each for each in found if all or each["state"] == "open"]

    def stop(self, message=""):
        """Why the agent is sent back at a stop, if it is."""
        return self._runner.run(self.calls.stop(self.session, message))

    def assess(self):
        """The outcome of the session's work, once the observers have caught up."""
        self.wait()
        return self.run(self.runtime.sessions.assess(self.session))

    def run(self, coroutine):
        """Let the runtime go on until the coroutine is done."""
        return self._runner.run(coroutine)

    def restart(self, meanwhile=lambda: None):
        self._runner.run(self._end())
        meanwhile()
        self._runner.run(self._start())

    def reconfigure(self, config):
        """Restart with these tables too. They take the place of those that it has."""
        settings = self._settings | tomllib.loads(config)
        self._places = (*self._places[:2], Config.model_validate(settings))
        self.restart()

    def close(self):
        self._runner.run(self._end())
        self._runner.close()

    async def _start(self):
        self._closing = contextlib.AsyncExitStack()
        self.parts = parts = await self._closing.enter_async_context(built(*self._places))
        self.runtime, self.calls, self.collector = parts.runtime, parts.calls, parts.collector
        self.loop = asyncio.get_running_loop()
        self._work = asyncio.create_task(work(parts))
        self.session = await self.runtime.sessions.join("python", "key")

    async def _end(self):
        self._work.cancel()
        await asyncio.wait([self._work])
        await self._closing.aclose()
