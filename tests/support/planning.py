"""Runs plans in a watched project, and acts as its agent."""

import json

from knockon.adaptation.audit import replay
from knockon.api.plans import plan_view
from knockon.runtime.recording.actions import Call, Outcome
from knockon.schemas.calls import Draft
from tests.support.trees import write

SHOP = {
    "cart.py": "def total(prices):\n    return sum(prices)\n\n\nRATE = 2\n",
    "till.py": "from cart import total\n\n\ndef bill(prices):\n    return total(prices) + 1\n",
    "test_till.py": "import till\n\n\ndef test_bill():\n    assert till.bill([1, 2]) == 4\n",
    "notes.txt": "one\n",
}
BREAK = "sed -i 's/sum(prices)/max(prices)/' cart.py"


def step(name, run=None, touches=(), **more):
    own = {"run": run} if run else {}
    return {"id": name, "intent": f"Do {name}", "touches": list(touches), **own, **more}


def maker(name, **more):
    """A harmless step that writes a file of its own."""
    path = f"{name}.txt"
    return step(name, f"echo {name} >> {path}", [path], creates=[path], **more)


def text_of(steps, **terms):
    contract = {"goal": "Tidy the shop", "scope": ["**"], "acceptance": ["test -f cart.py"]}
    return json.dumps(contract | terms | {"steps": steps})


class Planned:
    def __init__(self, project):
        self.project = project
        self.root = project.root

    @property
    def plans(self):
        return self.project.parts.plans

    def open(self, steps, driver="run", afresh=False, **terms):
        opened = self.project.run(self.plans.open(text_of(steps, **terms), driver, afresh=afresh))
        assert opened.plan, opened.vetted.faults
        return opened

    def run(self, steps, **terms):
        self.open(steps, **terms)
        return self.settle()

    def load(self, steps, **terms):
        self.open(steps, "agent", **terms)
        return self.settle()

    def until(self, holds):
        assert self.project.run(
            self.plans.current.changed.until(lambda: holds(self.plans.current.plan), 90)
        )

    def settle(self):
        """The plan once nothing more happens by itself. Its log must replay to the same."""
        self.plans.plan_loop.wake()
        self.project.run(self.plans.plan_loop.rest(120, wholly=True))
        state = self.project.runtime.state
        scratch = state.folder / f"replay{state.log.last_seq}.sqlite"
        if not scratch.exists():
            audit = replay(state.log, state.blobs, scratch)
            assert audit.differences == ()
            assert audit.decisions == state.catalog.count("adaptation")
        return plan_view(self.project.runtime, self.plans.current, self.plans.current.plan)

    def answer(self, choice):
        checkpoints = self.project.runtime.checkpoints
        (waiting,) = checkpoints.live()
        checkpoints.answer(waiting.id, choice, "")
        return self.settle()

    def edit(self, files, *, announced=True):
        """What the agent hears when it writes these files, by an edit tool or by a script."""
        drafts = tuple(Draft(path=str(self.root / p), content=t) for p, t in files.items() if t)
        call = Call(tool="Write", input=repr(files), paths=tuple(files), drafts=drafts)
        if not announced:
            call = Call(
                tool="Bash", input=repr(files), command="python tidy.py", cwd=str(self.root)
            )
        return self.project.run(self._call(call, lambda: write(self.root, files)))

    def read(self, path):
        return (self.root / path).read_text()

    async def _call(self, call, work):
        calls = self.project.calls
        admission = await calls.begin(self.project.session, call)
        if admission.status != "go":
            return f"REFUSED {admission.text}"
        work()
        return (await calls.end(admission.action.id, Outcome(), wait_s=90)).feedback


def states(view):
    return {each["id"]: each["state"] for each in view["steps"]}


def decisions(view):
    return [(each["kind"], each["trigger"]) for each in view["adaptations"]]
