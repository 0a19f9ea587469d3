"""Two agents and a person share a workspace, and any of the agents' prompts is undone.

Every line that is written is unique, so the lines on disk show whose work is there.
"""

import asyncio
import contextlib
import itertools
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from knockon.schemas.settings.root import Config
from tests.support.building import built
from tests.support.disk import in_log, on_disk
from tests.support.prompting import Agent, by_hand, texts, undo
from tests.support.trees import write

NAMES = ["a", "b", "d/c", "d/e/f"]
VERBS = ["insert", "insert", "replace", "replace", "drop", "rename", "delete"]
EDITS = st.lists(
    st.tuples(st.sampled_from(VERBS), st.sampled_from(NAMES), st.integers(0, 11)),
    min_size=1,
    max_size=2,
)


class SharedWorkspace(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp()).resolve()
        self.root, self.state = self.folder / "project", self.folder / "state/project"
        self.numbers = itertools.count()
        write(self.root, {name: "".join(self.line() for _ in range(8)) for name in NAMES[:3]})
        self.runner = asyncio.Runner()
        self.run = self.runner.run
        self.run(self.open())
        self.agents = [Agent(self, "one"), Agent(self, "two", host="gemini")]
        self.prompts = [agent.prompt() for agent in self.agents]
        self.written, self.removed = defaultdict(set), defaultdict(set)
        self.taken_back = set()

    async def open(self):
        self.closing = contextlib.AsyncExitStack()
        self.parts = await self.closing.enter_async_context(
            built(self.root, self.state, Config(), [])
        )
        self.runtime = self.parts.runtime

    def teardown(self):
        self.run(self.closing.aclose())
        self.runner.close()
        logged, real = in_log(self.state), on_disk(self.root)
        shutil.rmtree(self.folder)
        assert logged == real

    def line(self):
        return f"line {next(self.numbers)}\n"

    def lines(self):
        return {line for text in texts(self).values() for line in text.splitlines()}

    def change(self, edits):
        for verb, name, place in edits:
            path, other = self.root / name, self.root / NAMES[place % len(NAMES)]
            lines = path.read_text().splitlines(keepends=True) if path.exists() else []
            at = place % (len(lines) or 1)
            if verb == "delete":
                path.unlink(missing_ok=True)
            elif verb != "rename":
                lines[at : at + (verb != "insert")] = [] if verb == "drop" else [self.line()]
                write(self.root, {name: "".join(lines)})
            elif path.exists() and not other.exists():
                other.parent.mkdir(parents=True, exist_ok=True)
                path.rename(other)

    @rule(who=st.integers(0, 1), is_prompted=st.booleans(), calls=st.lists(EDITS, max_size=2))
    def agent_works(self, who, is_prompted, calls):
        agent = self.agents[who]
        if is_prompted:
            self.prompts.append(agent.prompt())
        for edits in calls:
            prompt, before = agent.session.prompt, self.lines()
            agent.act(lambda edits=edits: self.change(edits))
            self.written[prompt] |= self.lines() - before
            self.removed[prompt] |= before - self.lines()

    @rule(edits=EDITS)
    def person_edits(self, edits):
        self.change(edits)
        by_hand(self, {})

    @rule(pick=st.integers(0, 20), regret=st.booleans())
    def undo_a_prompt(self, pick, regret):
        prompt = self.prompts[pick % len(self.prompts)]
        tree, lines = on_disk(self.root), self.lines()
        done = undo(self, prompt=prompt)
        if done["refusal"]:
            assert on_disk(self.root) == tree
            assert bool(done["conflicts"]) <= any("also" in o["request"] for o in done["offers"])
            for offer in done["offers"]:
                assert undo(self, undo(self, **offer["request"])["id"])["complete"]
                assert on_disk(self.root) == tree
            return
        written, removed = self.written[prompt], self.removed[prompt]
        assert lines - written <= self.lines() <= lines | removed
        if prompt not in self.taken_back:
            assert self.lines() == (lines | removed) - written
        if regret:
            assert undo(self, done["id"])["complete"]
            assert on_disk(self.root) == tree
        else:
            self.taken_back.add(prompt)


TestUndoingAPromptKeepsAllOtherWork = SharedWorkspace.TestCase
TestUndoingAPromptKeepsAllOtherWork.settings = settings(
    max_examples=10,
    stateful_step_count=20,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
