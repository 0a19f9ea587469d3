import asyncio
import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.settings.root import Config
from tests.support.building import built
from tests.support.disk import in_log, on_disk

PATHS = st.sampled_from(["a", "b", "d", "d/a", "d/e", "d/e/f", "odd \udce9\n"])
CONTENTS = st.lists(st.sampled_from([b"1\n", b"2\n", b"3\r\n", b"\0"]), max_size=4).map(b"".join)
EDITS = st.lists(
    st.tuples(st.just("write"), PATHS, CONTENTS)
    | st.tuples(st.just("write"), PATHS, CONTENTS)
    | st.tuples(st.sampled_from(["rename", "link"]), PATHS, PATHS)
    | st.tuples(st.just("chmod"), PATHS, st.sampled_from([0o700, 0o755]))
    | st.tuples(st.sampled_from(["delete", "mkdir"]), PATHS, st.none()),
    min_size=1,
    max_size=3,
)


class Workspace(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp()).resolve()
        self.root, self.state = self.folder / "project", self.folder / "state/project"
        (self.root / "d").mkdir(parents=True)
        for name in ("a", "d/a"):
            (self.root / name).write_text("1\n2\n")
        self.runner = asyncio.Runner()
        self.run = self.runner.run
        self.run(self.open())

    async def open(self):
        self.closing = contextlib.AsyncExitStack()
        self.parts = await self.closing.enter_async_context(
            built(self.root, self.state, Config(), [])
        )
        self.runtime = self.parts.runtime

    def teardown(self):
        self.run(self.closing.aclose())
        self.runner.close()
        shutil.rmtree(self.folder)

    def change(self, edits):
        for verb, name, argument in edits:
            path = self.root / name
            with contextlib.suppress(OSError):
                if verb == "write":
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(argument)
                elif verb == "rename":
                    path.rename(self.root / argument)
                elif verb == "link":
                    path.symlink_to(argument)
                elif verb == "chmod":
                    path.chmod(argument)
                elif verb == "mkdir":
                    path.mkdir(parents=True)
                elif os.path.isdir(path) and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    @rule(outside=st.just([]) | EDITS, edits=EDITS, regret=st.booleans())
    def act(self, outside, edits, regret):
        self.change(outside)
        before = on_disk(self.root)
        session = self.run(self.runtime.sessions.join("python", "key"))
        action = self.run(self.runtime.actions.begin(session, Call(tool="edit")))
        self.change(edits)
        after = on_disk(self.root)
        ended = self.run(self.runtime.actions.end(action.id, Outcome()))
        differing = {path for path, _ in before.items() ^ after.items()}
        assert set(ended.changed) <= differing
        assert bool(ended.changed) == bool(differing)
        if regret:
            self.run(self.runtime.undoer.undo(action.id))
            assert on_disk(self.root) == before

    @rule(edits=EDITS)
    def change_outside_any_action(self, edits):
        self.change(edits)
        self.run(self.runtime.refresher.refresh())

    @precondition(lambda self: self.runtime.state.catalog.count("action"))
    @rule(pick=st.integers(0, 30), regret=st.booleans())
    def undo(self, pick, regret):
        before = on_disk(self.root)
        action = f"a{pick % self.runtime.state.catalog.count('action') + 1}"
        undone = self.run(self.runtime.undoer.undo(action))
        assert (on_disk(self.root) == before) == bool(undone.refusal)
        if regret and undone.action:
            self.run(self.runtime.undoer.undo(undone.action.id))
            assert on_disk(self.root) == before

    @rule(killed=st.booleans(), meanwhile=st.just([]) | EDITS)
    def restart(self, killed, meanwhile):
        if killed:
            self.runtime.recorder.tracker.close()
            self.runtime.state.close()
        else:
            self.run(self.closing.aclose())
        self.change(meanwhile)
        self.run(self.open())

    @invariant()
    def the_log_alone_rebuilds_the_real_tree(self):
        assert in_log(self.state) == on_disk(self.root)


TestSnapshotsEqualTheRealTree = Workspace.TestCase
TestSnapshotsEqualTheRealTree.settings = settings(
    max_examples=10,
    stateful_step_count=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
