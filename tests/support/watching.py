"""The real runtime and observers in this process, which spares a test the start of a daemon."""

import asyncio
import tomllib

from knockon.api.views import finding_view, observers_view
from knockon.runtime.recording.actions import Call, Outcome
from knockon.runtime.runtime import Runtime
from knockon.schemas.settings.root import Config
from tests.support.trees import write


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

    def act(self, work):
        actions = self.runtime.actions
        action = self._runner.run(actions.begin(self.session, Call(tool="edit")))
        work()
        return self._runner.run(actions.end(action.id, Outcome())).id

    def wait(self):
        """The observers by name, once they have caught up."""
        self._runner.run(self.runtime.refresh(full=True))
        assert self._runner.run(self.runtime.scheduler.wait(300))
        return {each["name"]: each for each in observers_view(self.runtime)}

    def findings(self, *, all=False):
        """The open ones, advice included; with `all`, the closed ones too."""
        self.wait()
        found = map(finding_view, self.runtime.state.catalog.findings())
        return [each for each in found if all or each["state"] == "open"]

    def stop(self):
        """Why the agent is sent back at a stop, if it is."""
        return self._runner.run(self.runtime.feedback_sender.at_stop(self.session))

    def run(self, work):
        """Let the runtime go on until the coroutine `work` is done."""
        return self._runner.run(work)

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
        self.runtime = Runtime(*self._places)
        await self.runtime.start()
        self._work = asyncio.create_task(self.runtime.run())
        self.session = await self.runtime.sessions.join("python", "key")

    async def _end(self):
        self._work.cancel()
        await asyncio.wait([self._work])
        await self.runtime.close()
